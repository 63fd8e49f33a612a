"""SciPy's builders of matrices, in terms of array operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import as_array, require_equal
from isotach.frontend.array.reduction_order import fold
from isotach.frontend.array.registry import Unsupported, handles_optional
from isotach.frontend.array.values import Array, call
from isotach.ir import build


def _by_diagonals(function: Any, builder: Builder, c: Any, r: Any = None) -> Array:
    """A Toeplitz or circulant matrix."""
    column, row = as_array(builder, c), as_array(builder, c if r is None else r)
    if {column.ndim, row.ndim} != {1} or not builder.decide(build.compare("gt", row.dims[0], 0)):
        raise Unsupported(f"{function.__name__} compiles for vectors that are not empty")
    above = row[1:] if function.__name__ == "circulant" else (row.conj() if r is None else row)[:0:-1]
    # In reverse, so that each row is a plain copy.
    values = call(builder, np.concatenate, ((column[::-1], above[::-1]),))
    return builder.compute(
        (*column.dims, *row.dims), values.dtype, lambda at: values.at((at[1] - at[0] + column.dims[0] - 1,))
    )


def _block_diag(function: Any, builder: Builder, /, *arrs: Any) -> Array:
    blocks = [call(builder, np.atleast_2d, (as_array(builder, block),)) for block in arrs]
    if {block.ndim for block in blocks} != {2}:
        raise Unsupported("block_diag compiles for single matrices")
    shape = tuple(sum(block.shape[axis] for block in blocks) for axis in (0, 1))
    whole: Array = call(builder, np.zeros, (shape, np.result_type(*(block.dtype for block in blocks))))
    rest = whole
    for block in blocks:
        rows, columns = block.shape
        rest[:rows, :columns] = block
        rest = rest[rows:, columns:]
    return whole


def _cdist(function: Any, builder: Builder, XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = as_array(builder, XA), as_array(builder, XB)
    is_plain = {a.ndim, b.ndim} == {2} and "c" not in (a.dtype.kind, b.dtype.kind)
    if not is_plain or metric not in ("euclidean", "sqeuclidean"):
        raise Unsupported("cdist compiles for the Euclidean distances of real points, and their squares")
    require_equal(builder, a.dims[1], b.dims[1], "XA and XB must have the same number of columns")
    terms = (a.astype(float)[:, None] - b) ** 2
    # One after another, as SciPy adds them.
    squares = fold(builder, "add", terms.dims, (2,), terms.at, row_axis=None)
    result = call(builder, np.sqrt, (squares,)) if metric == "euclidean" else squares
    follow(result)
    return result


for _name in ("toeplitz", "circulant"):
    handles_optional("scipy.linalg", _name, _by_diagonals)
handles_optional("scipy.linalg", "block_diag", _block_diag)
handles_optional("scipy.spatial.distance", "cdist", _cdist)
