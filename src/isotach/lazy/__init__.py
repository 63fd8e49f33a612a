"""Arrays that record NumPy's operations, to be compiled as one program on each rank. See docs/lazy.md."""

from isotach.distributed.comm import SingleRank
from isotach.lazy.constants import Constant, constant
from isotach.lazy.functions import function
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
    placeholder_like,
    receive,
    send,
    size,
    zeros,
)
from isotach.lazy.sparse import add_at, csr_matmul

__all__ = [
    "Constant",
    "LazyArray",
    "LazyProgram",
    "SingleRank",
    "Size",
    "add_at",
    "arange",
    "compile",
    "constant",
    "csr_matmul",
    "data",
    "eye",
    "full",
    "function",
    "linspace",
    "ones",
    "placeholder",
    "placeholder_like",
    "receive",
    "send",
    "size",
    "zeros",
]
