"""The order in which reductions combine their terms. It depends on shapes alone, never on memory layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.complex_formulas import COMPLEX_FORMULAS
from isotach.frontend.array.registry import Unsupported
from isotach.frontend.array.values import Array, Scalar
from isotach.ir import Expr, build
from isotach.ir.build import LANES
from isotach.ir.types import FLOATS

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder, Point

# Up to this constant number of terms, they are written out and combined one after another.
SHORT = 24
# A long vector is reduced in blocks, so that threads can share it and rounding errors stay small.
_BLOCK = 2048


def reduction(
    builder: Builder,
    combine: str,
    stop: Expr,
    term: Callable[[Expr], Expr],
    lanes: int,
    start: Expr = build.ZERO,
) -> Expr:
    """Combine `term(n)` for `n` in `[start, stop)`."""
    name = builder.names.fresh("r")
    parts = dtypes.parts(term(build.var(name)))
    if len(parts) == 2 and combine != "add":
        raise Unsupported("of the reductions of complex numbers, only sums compile")
    results = [build.reduce(combine, name, start, stop, part, lanes=lanes) for part in parts]
    return build.complex_(*results) if len(results) == 2 else results[0]


def _written_out(combine: str, term: Callable[[Point], Expr], lengths: dict[int, int], point: Point) -> Expr:
    """The reduction at `point` over axes of constant, positive `lengths`."""

    def value(positions: tuple[int, ...]) -> Expr:
        indices = list(point)
        for axis, position in zip(lengths, positions, strict=True):
            indices.insert(axis, build.const(position))
        return term(tuple(indices))

    terms = [value(positions) for positions in np.ndindex(*lengths.values())]
    if not dtypes.is_complex(terms[0]):
        # As in NumPy, a sum of negative zeros is positive.
        start = [build.const(0, terms[0].dtype)] * (combine == "add" and terms[0].dtype in FLOATS)
        return reduce(partial(build.op, combine), start + terms)
    if combine not in ("add", "mul"):
        raise Unsupported("of the reductions of complex numbers, only sums compile")
    return reduce(COMPLEX_FORMULAS[np.add if combine == "add" else np.multiply], terms)


def fold(
    builder: Builder,
    combine: str,
    dims: Sequence[Expr],
    axes: Sequence[int],
    term: Callable[[Point], Expr],
    row_axis: int | None = -1,
    most_written_out: int = SHORT,
    narrow: dtypes.DType | None = None,
    in_one_piece: bool = False,
) -> Array | Scalar:
    """Reduce `term` over `axes` of the box `dims`, from the last axis to the first.

    `row_axis` is the axis of the box, if any, that runs along the rows of the arrays that `term` reads.
    `narrow` is a type to round the result to. A long vector is cut into blocks, unless `in_one_piece`.
    """
    sample = term((build.ZERO,) * len(dims))
    dtype = np.dtype(sample.dtype)
    final = dtype if narrow is None else narrow
    if not axes:
        return builder.value(dims, final, term)
    if len(dims) == 1 and not in_one_piece and may_be_long(builder, dims[0], sample):
        blocks = in_blocks(builder, combine, dims[0], term)
        return builder.value((), final, partial(_row, builder, combine, blocks.at, 0, blocks.dims[0], LANES))
    pending = sorted(axes)
    while True:
        short = _short_axes(builder, dims, pending, most_written_out)
        if short:
            done, row = list(short), partial(_written_out, combine, term, short)
        else:
            done = pending[-1:]
            lanes = LANES if len(dims) == 1 or row_axis in (done[0], done[0] - len(dims)) else 1
            row = partial(_row, builder, combine, term, done[0], dims[done[0]], lanes)
        kept = [size for axis, size in enumerate(dims) if axis not in done]
        result = builder.value(kept, final if done == pending else dtype, row)
        dims, term, pending = result.dims, result.at, pending[: -len(done)]
        row_axis = -1
        if not pending:
            return result


def accumulator(builder: Builder, combine: str, dtype: dtypes.DType, dims: Sequence[Expr]) -> dtypes.DType:
    """The type to combine a box of terms in.

    A long sum in single precision drifts, and NumPy's cure, pairing terms as they lie in memory, would tie
    the result to the layout.
    """
    is_short = len(_short_axes(builder, dims, range(len(dims)), SHORT)) == len(dims)
    return (
        np.result_type(dtype, np.float64)
        if combine == "add" and dtype.kind in "fc" and not is_short
        else dtype
    )


def _short_axes(builder: Builder, dims: Sequence[Expr], axes: Sequence[int], most: int) -> dict[int, int]:
    """The last few of `axes`, with their lengths, if together they have few terms."""
    short: dict[int, int] = {}
    for axis in reversed(axes):
        size = builder.shapes.canonical(dims[axis])
        if size.op != "const" or not 0 < size.value * math.prod(short.values()) <= most:
            break
        short = {axis: size.value, **short}
    return short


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


def may_be_long(builder: Builder, size: Expr, term: Expr) -> bool:
    """Rows inside an element loop are left whole, so that the loop can become one kernel."""
    size = builder.shapes.canonical(size)
    return size.value > _BLOCK if size.op == "const" else not builder.varies_in_loop(size, term)


def in_blocks(builder: Builder, combine: str, size: Expr, term: Callable[[Point], Expr]) -> Array:
    """The reduction of each block of a vector."""

    def block(point: Point) -> Expr:
        start, length = block_at(point[0], size)
        return reduction(builder, combine, length, lambda n: term((start + n,)), LANES)

    count = build.op("floordiv", size + (_BLOCK - 1), build.const(_BLOCK))
    return builder.compute((count,), np.dtype(term((build.ZERO,)).dtype), block)


def block_at(number: Expr, size: Expr) -> tuple[Expr, Expr]:
    """Where a block of a vector starts, and its length."""
    return number * _BLOCK, build.minimum(size - number * _BLOCK, _BLOCK)
