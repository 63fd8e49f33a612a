"""The order in which reductions combine their terms. It depends on shapes alone, never on memory layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.complex_formulas import multiply
from isotach.frontend.array.registry import Unsupported
from isotach.frontend.array.values import Array, Scalar
from isotach.ir import Expr, build

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder, Point

LANES = 16
# Up to this constant length, terms are combined one after another, as NumPy does.
_SHORT = 7
# A long vector is reduced in blocks, so that threads can share it and rounding errors stay small.
_BLOCK = 2048


def reduction(builder: Builder, combine: str, size: Expr, term: Callable[[Expr], Expr], lanes: int) -> Expr:
    """Combine `term(n)` for `n` in `[0, size)`."""
    size = builder.facts.canonical(size)
    if size.op == "const" and size.value <= _SHORT:
        return _unrolled(combine, [term(build.const(n)) for n in range(size.value)], term)
    name = builder.names.fresh("r")
    parts = dtypes.parts(term(build.var(name)))
    if len(parts) == 2 and combine != "add":
        raise Unsupported("of the reductions of complex numbers, only sums compile")
    results = [build.reduce(combine, name, build.ZERO, size, part, lanes=lanes) for part in parts]
    return build.complex_(*results) if len(results) == 2 else results[0]


def _unrolled(combine: str, terms: list[Expr], term: Callable[[Expr], Expr]) -> Expr:
    sample = terms[0] if terms else term(build.ZERO)
    if dtypes.is_complex(sample) and combine not in ("add", "mul"):
        raise Unsupported("of the reductions of complex numbers, only sums compile")
    start = build.identity(combine, dtypes.parts(sample)[0].dtype)
    total = dtypes.convert(start, np.dtype(sample.dtype))
    # A sum starts from zero, so that a sum of negative zeros is zero however long it is.
    for position, value in enumerate(terms):
        if position == 0 and combine != "add":
            total = value
        elif not dtypes.is_complex(value):
            total = build.op(combine, total, value)
        elif combine == "mul":
            total = multiply(total, value)
        else:
            total = build.complex_(
                *(a + b for a, b in zip(dtypes.parts(total), dtypes.parts(value), strict=True))
            )
    return total


def fold(
    builder: Builder,
    combine: str,
    dims: Sequence[Expr],
    axes: Sequence[int],
    term: Callable[[Point], Expr],
    along_rows: bool = True,
) -> Array | Scalar:
    """Reduce `term` over `axes` of the box `dims`, from the last axis to the first.

    `along_rows` says that the last axis of the box is the last axis of the arrays that `term` reads.
    """
    sample = term((build.ZERO,) * len(dims))
    dtype = np.dtype(sample.dtype)
    if not axes:
        return builder.value(dims, dtype, term)
    if len(dims) == 1 and _may_be_long(builder, dims[0], sample):
        return _fold_blocks(builder, combine, dims[0], dtype, term)
    for axis in sorted(axes, reverse=True):
        lanes = LANES if axis == len(dims) - 1 and along_rows else 1
        row = partial(_row, builder, combine, term, axis, dims[axis], lanes)
        result = builder.value((*dims[:axis], *dims[axis + 1 :]), dtype, row)
        dims, term = result.dims, result.at
    return result


def _row(
    builder: Builder,
    combine: str,
    term: Callable[[Point], Expr],
    axis: int,
    size: Expr,
    lanes: int,
    point: Point,
) -> Expr:
    return reduction(builder, combine, size, lambda n: term((*point[:axis], n, *point[axis:])), lanes)


def _may_be_long(builder: Builder, size: Expr, term: Expr) -> bool:
    """Rows inside an element loop are left whole, so that the loop can become one kernel."""
    size = builder.facts.canonical(size)
    return size.value > _BLOCK if size.op == "const" else not builder.varies_in_loop(size, term)


def _fold_blocks(
    builder: Builder, combine: str, size: Expr, dtype: dtypes.DType, term: Callable[[Point], Expr]
) -> Array | Scalar:
    def block(point: Point) -> Expr:
        first = point[0] * _BLOCK
        return reduction(
            builder, combine, build.minimum(size - first, _BLOCK), lambda n: term((first + n,)), LANES
        )

    count = build.op("floordiv", size + (_BLOCK - 1), build.const(_BLOCK))
    blocks = builder.compute((count,), dtype, block)
    return builder.value(
        (), dtype, lambda _: reduction(builder, combine, count, lambda n: blocks.at((n,)), LANES)
    )
