"""How C, CUDA and OpenCL spell types, literals and built-in functions."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from isotach.ir.types import BOOL, FLOATS, INTEGERS, ITEMSIZE, SIGNED, UNSIGNED, DType, integer_limits

_NARROW_INTEGERS = {1: "char", 2: "short", 4: "int"}


_VECTORS = {
    "float64": "vdouble",
    "int64": "vlong",
    "uint64": "vulong",
    BOOL: "vmask",
    "float32": "vfloat",
    "int32": "vint",
    "uint32": "vuint",
    "complex64": "vcomplex64",
    "complex128": "vcomplex128",
}


@dataclass(frozen=True)
class Dialect:
    name: str
    boolean: str
    # Whether signed arithmetic wraps.
    wraps: bool
    # What stands before the type of an element in main and in shared memory.
    spaces: tuple[str, str]
    # The 64-bit integer type, and the suffix of its literals.
    long: str
    long_suffix: str
    # Patterns for a maths function's name, and for infinity and NaN, in `float32` and in `float64`.
    functions: tuple[str, str]
    infinities: tuple[str, str]
    nans: tuple[str, str]

    def vector(self, dtype: DType) -> str:
        return _VECTORS[dtype]

    def _element(self, dtype: DType) -> str:
        return self.type("uint8" if dtype == BOOL else dtype)

    def array(self, pointer: DType, name: str, length: str) -> str:
        dtype, _, space = pointer.partition("*")
        return f"{'SHARED ' * (space == 'shared')}{self._element(dtype)} {name}[{length}]"

    def type(self, dtype: DType) -> str:
        dtype, is_pointer, space = dtype.partition("*")
        if is_pointer:
            return f"{'' if space == 'private' else self.spaces[space == 'shared']}{self._element(dtype)} *"
        if dtype in FLOATS:
            return "float" if dtype == "float32" else "double"
        if dtype == BOOL:
            return self.boolean
        if dtype not in INTEGERS:
            return dtype  # The headers define it.
        name = _NARROW_INTEGERS.get(ITEMSIZE[dtype], self.long)
        return f"unsigned {name}" if dtype in UNSIGNED else "signed char" if name == "char" else name

    def function(self, name: str, dtype: DType) -> str:
        return self.functions[FLOATS.index(dtype)].format(name)

    def literal(self, value: float, dtype: DType) -> str:
        """A number of exactly this type, safe to use as an operand."""
        if dtype in FLOATS:
            text = self._magnitude(abs(value), dtype)
            return f"(-{text})" if math.copysign(1, value) < 0 else text
        if dtype == BOOL or ITEMSIZE[dtype] < 4:
            return f"(({self.type(dtype)}){int(value)})"
        suffix = ("U" if dtype in UNSIGNED else "") + (self.long_suffix if ITEMSIZE[dtype] == 8 else "")
        if dtype in SIGNED and value == integer_limits(dtype)[0]:
            return f"({value + 1}{suffix} - 1)"
        return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"

    def _magnitude(self, value: float, dtype: DType) -> str:
        if not math.isfinite(value):
            return (self.infinities if value == math.inf else self.nans)[FLOATS.index(dtype)]
        if dtype == "float64":
            return repr(float(value))
        # Some compilers read a float literal as a double first.
        shortest = str(np.float32(value))
        return f"{shortest if np.float32(float(shortest)) == np.float32(value) else repr(float(value))}f"


C = Dialect(
    name="c",
    boolean="_Bool",
    wraps=True,
    spaces=("", ""),
    long="long",
    long_suffix="L",
    functions=("__builtin_{}f", "__builtin_{}"),
    infinities=("__builtin_inff()", "__builtin_inf()"),
    nans=('__builtin_nanf("")', '__builtin_nan("")'),
)
CUDA = Dialect(
    name="cuda",
    boolean="bool",
    wraps=False,
    spaces=("", ""),
    long="long long",
    long_suffix="LL",
    functions=("{}f", "{}"),
    infinities=("__int_as_float(0x7f800000)", "__longlong_as_double(0x7ff0000000000000LL)"),
    nans=("__int_as_float(0x7fc00000)", "__longlong_as_double(0x7ff8000000000000LL)"),
)
OPENCL = Dialect(
    name="opencl",
    boolean="bool",
    wraps=False,
    spaces=("__global ", "__local "),
    long="long",
    long_suffix="L",
    functions=("{}", "{}"),
    infinities=("as_float(0x7f800000)", "as_double(0x7ff0000000000000L)"),
    nans=("as_float(0x7fc00000)", "as_double(0x7ff8000000000000L)"),
)
