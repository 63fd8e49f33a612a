"""As much of an array's strides as decides whether NumPy can reshape it without a copy."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from isotach.ir import Expr, build


class Layout(NamedTuple):
    # Dimensions from the shortest stride to the longest.
    order: tuple[int, ...]
    # Whether each of them follows on from the one before without a gap.
    tight: tuple[bool, ...]

    @classmethod
    def contiguous(cls, rank: int) -> Layout:
        return cls(tuple(reversed(range(rank))), (True,) * rank)

    @classmethod
    def of(cls, array: np.ndarray[Any, Any]) -> Layout:
        if array.flags.c_contiguous:
            return cls.contiguous(array.ndim)
        strides, shape = array.strides, array.shape
        order = sorted(range(array.ndim), key=lambda dim: (abs(strides[dim]), -dim))
        follows = (strides[outer] == strides[inner] * shape[inner] for inner, outer in pairwise(order))
        return cls(tuple(order), (strides[order[0]] == array.itemsize, *follows))

    def describes(self, array: Any) -> bool:
        return Layout.of(np.asarray(array)) == self

    def strides(self, dims: Sequence[Expr]) -> list[Expr]:
        """Strides in elements of some array with this layout."""
        strides = [build.ZERO] * len(dims)
        span = build.ONE
        for dim, tight in zip(self.order, self.tight, strict=True):
            strides[dim] = span if tight else span * 2 + 1
            span = strides[dim] * dims[dim]
        return strides
