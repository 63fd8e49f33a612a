"""NumPy's element types, and conversion between them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from isotach.frontend.array.registry import Unsupported
from isotach.ir import Expr, build
from isotach.ir.types import COMPLEX_PART, DTYPES

DType: TypeAlias = np.dtype[Any]

PYTHON_NUMBERS = (bool, int, float, complex)
# `dtype.name` is computed afresh on each use, which is slow.
NAMES: dict[DType, str] = {np.dtype(name): name for name in DTYPES}


def supported(dtype: DType) -> DType:
    if dtype not in NAMES:
        raise Unsupported(f"arrays of {dtype} do not compile")
    return dtype


def of_type(kind: type) -> DType:
    if kind not in PYTHON_NUMBERS and not issubclass(kind, np.generic):
        raise Unsupported(f"{kind.__name__} is not a number or an array")
    return supported(np.dtype(kind))


def real_part(dtype: DType) -> DType:
    return np.dtype(COMPLEX_PART[NAMES[dtype]]) if dtype.kind == "c" else dtype


def is_complex(value: Expr) -> bool:
    return value.dtype in COMPLEX_PART


def parts(value: Expr) -> tuple[Expr, ...]:
    return (build.real(value), build.imag(value)) if is_complex(value) else (value,)


def constant(number: Any, dtype: DType) -> Expr:
    return build.const(number, NAMES[supported(dtype)])


def convert(value: Expr, dtype: DType) -> Expr:
    """What `astype` does to one element."""
    name = NAMES[supported(dtype)]
    if value.dtype == name:
        return value
    real, *imag = parts(value)
    if dtype.kind == "c":
        part = COMPLEX_PART[name]
        return build.complex_(build.cast(real, part), build.cast(imag[0] if imag else build.ZERO, part))
    if dtype.kind == "b" and imag:
        return build.op("or", build.cast(real, name), build.cast(imag[0], name))
    if dtype.kind in "iu" and dtype.itemsize < 8 and real.dtype.startswith("float") and name != "int32":
        # NumPy goes through a wide integer, so that -1.0 becomes 255 as a byte.
        real = build.cast(real, "int64")
    return build.cast(real, name)
