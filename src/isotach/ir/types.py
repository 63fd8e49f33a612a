"""Element types. They are NumPy's names as plain strings, so they compare, hash and save for free."""

from __future__ import annotations

from typing import TypeAlias

DType: TypeAlias = str

BOOL = "bool"
INDEX = "int64"
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float32", "float64")
REALS = (BOOL, *INTEGERS, *FLOATS)
# Complex numbers are only stored and loaded; front ends do their arithmetic on pairs of floats.
COMPLEX_PART = {"complex64": "float32", "complex128": "float64"}
DTYPES = (*REALS, *COMPLEX_PART)

ITEMSIZE = {
    name: 1 if name == BOOL else int(name.lstrip("abcdefghijklmnopqrstuvwxyz")) // 8 for name in DTYPES
}


def integer_limits(dtype: DType) -> tuple[int, int]:
    """The smallest and the largest value of an integer type."""
    bits = 8 * ITEMSIZE[dtype]
    return (0, (1 << bits) - 1) if dtype in UNSIGNED else (-(1 << bits - 1), (1 << bits - 1) - 1)


def wrap_integer(value: int, dtype: DType) -> int:
    low, high = integer_limits(dtype)
    return (value - low) % (high - low + 1) + low


def part_size(dtype: DType) -> int:
    """The bytes of a real number, or of each part of a complex one."""
    return ITEMSIZE[COMPLEX_PART.get(dtype, dtype)]
