"""Scatter-adds and sparse products. Each element takes its terms in the order in which they are given."""

from __future__ import annotations

from typing import Any

from isotach.frontend.array import compressed, segments
from isotach.lazy.constants import Constant
from isotach.lazy.graph import Lazy, LazyArray, record
from isotach.lazy.sources import as_lazy
from isotach.lazy.trial import leaves


def add_at(array: Any, indices: Any, values: Any) -> LazyArray:
    """What `array` would hold after `np.add.at(array, indices, values)`."""
    return _apply(segments.added_at, array, indices, values)


def csr_matmul(values: Any, columns: Any, row_starts: Any, x: Any) -> LazyArray:
    """The product of a matrix in compressed sparse rows with the first axis of `x`."""
    return _apply(compressed.csr_matmul, values, columns, row_starts, x)


def _apply(function: Any, *args: Any) -> LazyArray:
    first = next((leaf for leaf in leaves(args) if isinstance(leaf, Lazy)), None)
    return as_lazy(
        first.apply(function, args, {}) if isinstance(first, Constant) else record(function, args, {})
    )
