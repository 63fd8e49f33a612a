"""Arrays that record NumPy's operations, to be compiled as one program on each rank. See docs/lazy.md."""

from isotach.lazy.graph import LazyArray, Size
from isotach.lazy.program import LazyProgram, compile
from isotach.lazy.sources import (
    arange,
    data,
    eye,
    full,
    linspace,
    ones,
    placeholder,
    receive,
    send,
    size,
    zeros,
)

__all__ = [
    "LazyArray",
    "LazyProgram",
    "Size",
    "arange",
    "compile",
    "data",
    "eye",
    "full",
    "linspace",
    "ones",
    "placeholder",
    "receive",
    "send",
    "size",
    "zeros",
]
