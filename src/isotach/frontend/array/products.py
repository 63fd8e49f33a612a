"""Sums of products: `einsum`, `@`, `dot` and their kin. Those of two large matrices go to BLAS."""

from __future__ import annotations

import string
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from isotach.frontend.array import dtypes, views
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.host import library_call
from isotach.frontend.array.layout import Model, follow, set_model
from isotach.frontend.array.operands import (
    as_array,
    as_axes,
    as_dtype,
    as_items,
    broadcast,
    fixed,
    promoted,
    require_equal,
    stretched,
)
from isotach.frontend.array.reduction_order import SHORT, fold
from isotach.frontend.array.reductions import combiner, deliver
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.ufuncs import formula_of
from isotach.frontend.array.values import Array, Scalar, ViewOp, call, product, view_point
from isotach.ir import Expr, build

# A product whose summed axis has a constant length up to this is cheaper as a loop than as a library call.
_SHORT = 4
# A matrix of up to this many elements stays in the first cache, and up to this many terms are written out.
_SMALL_MATRIX = 4096
_MOST_TERMS = 96
_TINY = 8
# The length that each axis is taken to have when the order of an einsum is chosen.
_TYPICAL = 16


class Factor(NamedTuple):
    array: Array
    labels: tuple[Hashable, ...]


def contract(
    builder: Builder, factors: Sequence[Factor], output: Sequence[Hashable], dtype: dtypes.DType
) -> Array | Scalar:
    """Sum the product of `factors` over all labels but those of `output`."""
    sizes = _sizes(builder, factors)
    labels = [*output, *(label for label in sizes if label not in output)]
    multiply = formula_of(np.multiply, dtype)
    are_operators = [_is_operator(builder, factor, output) for factor in factors]
    factors = [
        _with_last(builder, factor, output[-1]) if is_operator else factor
        for factor, is_operator in zip(factors, are_operators, strict=True)
    ]

    def term(point: Point) -> Expr:
        at = dict(zip(labels, point, strict=True))

        def value(factor: Factor) -> Expr:
            dims, place = [sizes[name] for name in factor.labels], tuple(at[name] for name in factor.labels)
            return dtypes.convert(factor.array.at(stretched(factor.array, dims, place)), dtype)

        return reduce(multiply, map(value, factors))

    # The order of a sum follows the program's text alone: lanes suit a label that runs along all rows.
    matrices = [factor for factor in factors if factor.array.ndim > 1 and labels[-1] in factor.labels]
    along_rows = all(factor.labels[factor.array.row_axis] == labels[-1] for factor in matrices)
    summed = range(len(output), len(labels))
    dims, most = [sizes[label] for label in labels], _MOST_TERMS if any(are_operators) else SHORT
    return fold(builder, combiner("add", dtype), dims, summed, term, -1 if along_rows else None, most)


def _is_small(builder: Builder, array: Array) -> bool:
    size = builder.shapes.canonical(product(array.dims))
    return builder.immutable and size.op == "const" and 0 < size.value <= _SMALL_MATRIX


def _is_operator(builder: Builder, factor: Factor, output: Sequence[Hashable]) -> bool:
    """Whether it is a small matrix that acts on every row, as finite elements apply theirs."""
    labels = factor.labels
    acts_on_rows = len(output) > 1 and labels.count(output[-1]) == 1 and output[0] not in labels
    return acts_on_rows and len(labels) > 1 and _is_small(builder, factor.array)


def _with_last(builder: Builder, factor: Factor, label: Hashable) -> Factor:
    """The factor with that axis contiguous, so that vectors along the result's rows load it whole."""
    order = sorted(range(factor.array.ndim), key=lambda axis: factor.labels[axis] == label)
    array = builder.packed(views.permuted(factor.array, order))
    return Factor(array, tuple(factor.labels[axis] for axis in order))


def _sizes(builder: Builder, factors: Sequence[Factor]) -> dict[Hashable, Expr]:
    sizes: dict[Hashable, Expr] = {}
    for array, labels in factors:
        for label, size in zip(labels, array.dims, strict=True):
            require_equal(
                builder, size, array.dims[labels.index(label)], "the axes of a diagonal differ in length"
            )
            (sizes[label],) = broadcast(builder, (sizes.get(label, size),), (size,))
    return sizes


def _labels(subscripts: str, rank: int | None, batch: int = 0) -> tuple[Hashable, ...]:
    """Letters, and negative numbers for the axes that an ellipsis stands for."""
    before, ellipsis, after = subscripts.partition("...")
    if not set(before + after) <= set(string.ascii_letters):
        raise ValueError(f"invalid subscripts {subscripts!r} in einstein sum")
    hidden = batch if rank is None else rank - len(before + after)
    if hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"the subscripts {subscripts!r} do not fit the dimensions of their operand")
    return (*before, *range(-hidden, 0), *after)


@handles(np.einsum)
def _einsum(
    builder: Builder,
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    optimize: Any = False,
) -> Any:
    if not isinstance(subscripts, str):
        raise Unsupported("einsum compiles with its subscripts as a string")
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    arrays = [as_array(builder, operand) for operand in operands]
    if inputs.count(",") + 1 != len(arrays):
        raise ValueError("the number of operands does not match the einstein sum's subscripts")
    factors = [Factor(a, _labels(text, a.ndim)) for a, text in zip(arrays, inputs.split(","), strict=True)]
    batch = max(sum(isinstance(label, int) for label in factor.labels) for factor in factors)
    if not arrow:
        result = "..." + "".join(sorted(c for c in string.ascii_letters if inputs.count(c) == 1))
    output = _labels(result, None, batch)
    if any(output.count(c) > 1 or (isinstance(c, str) and c not in inputs) for c in output):
        raise ValueError("an output subscript is repeated, or never appears in an input")
    wanted = as_dtype(dtype, promoted(*arrays))
    if not all(np.can_cast(array.dtype, wanted) for array in arrays):
        raise TypeError(f"the operands of einsum cannot be cast safely to {wanted}")
    if len(factors) == 1 and output and out is None and set(factors[0].labels) == set(output):
        return _rearranged(builder, factors[0], output, subscripts)
    summed = sorted({label for factor in factors for label in factor.labels} - set(output), key=str)
    places = {label: place for place, label in enumerate((*output, *summed))}
    sources = tuple((array, [*map(places.get, labels)]) for array, labels in factors)
    model = Model(len(output), sources, summed=len(summed))
    if len(factors) > 2:
        sizes = _sizes(builder, factors)
        factors = [_without_broadcasts(builder, factor, sizes) for factor in factors]
    while len(factors) > 2 and (pair := _best_pair(factors, output)):
        rest = [factor for place, factor in enumerate(factors) if place not in pair]
        joined = [factors[place] for place in pair]
        kept = _needed(joined, rest, output)
        factors = [*rest, Factor(as_array(builder, contract(builder, joined, kept, wanted)), kept)]
    total = contract(builder, factors, output, wanted)
    set_model(total, model)
    return deliver(builder, total, out)


def _rearranged(builder: Builder, factor: Factor, output: Sequence[Hashable], subscripts: str) -> Array:
    """Without a sum, `einsum` gives a view."""
    sizes, variables = _sizes(builder, [factor]), view_point(len(output))
    point = [variables[output.index(label)] for label in factor.labels]
    return factor.array.view(
        [sizes[label] for label in output], point, ViewOp(partial(np.einsum, subscripts))
    )


def _needed(
    joined: Sequence[Factor], rest: Sequence[Factor], output: Sequence[Hashable]
) -> tuple[Hashable, ...]:
    own = dict.fromkeys(label for factor in joined for label in factor.labels)
    later = dict.fromkeys((*output, *(label for factor in rest for label in factor.labels)))
    # Its rows run along those of the result, if they can.
    return tuple(
        sorted((label for label in later if label in own), key=lambda label: label in output[1:][-1:])
    )


def _without_broadcasts(builder: Builder, factor: Factor, sizes: dict[Hashable, Expr]) -> Factor:
    """A factor does not vary along an axis that is stretched, so a sum over that axis can go first."""
    canonical = builder.shapes.canonical
    kept = [
        canonical(size) is not build.ONE or canonical(sizes[label]) is build.ONE
        for label, size in zip(factor.labels, factor.array.dims, strict=True)
    ]
    if all(kept):
        return factor
    view = factor.array[(*(slice(None) if is_kept else 0 for is_kept in kept), ...)]
    return Factor(view, tuple(compress(factor.labels, kept)))


def _work(factors: Sequence[Sequence[Hashable]], output: Sequence[Hashable]) -> int:
    """Operations and stores, if all axes were of one length. A sum's order must not follow the sizes."""
    loops = len({label for labels in factors for label in labels})
    operations = len(factors) - 1 + (loops > len(output))
    return int(operations * _TYPICAL**loops + _TYPICAL ** len(output))


def _best_pair(factors: Sequence[Factor], output: Sequence[Hashable]) -> tuple[int, int] | None:
    """The two factors that it pays best to multiply first, if any."""
    best, least = None, _work([factor.labels for factor in factors], output)
    for pair in combinations(range(len(factors)), 2):
        joined = [factors[place] for place in pair]
        rest = [factor for place, factor in enumerate(factors) if place not in pair]
        kept = _needed(joined, rest, output)
        # An outer product might not fit in memory.
        is_outer = len(kept) == len({*joined[0].labels, *joined[1].labels}) and all(
            set(kept) != set(factor.labels) for factor in joined
        )
        work = _work([f.labels for f in joined], kept) + _work([kept, *(f.labels for f in rest)], output)
        if work < least and not is_outer:
            best, least = pair, work
    return best


def _suits_loops(builder: Builder, a: Array, b: Array, dtype: dtypes.DType) -> bool:
    depth = builder.shapes.canonical(a.dims[-1])
    if dtype.kind not in "fc" or (depth.op == "const" and depth.value <= _SHORT):
        return True
    if depth.op == "const" and depth.value <= SHORT and b.ndim <= 2 and _is_small(builder, b):
        return True
    # A product with a vector reads each element once, so BLAS gains nothing and fusion is lost.
    corners = [array.at((build.ZERO,) * array.ndim) for array in (a, b)]
    if min(a.ndim, b.ndim) == 1:
        return dtype.kind == "f" or a.ndim == b.ndim or builder.varies_in_loop(*a.dims, *b.dims, *corners)
    # In a loop over tiny matrices, a library call would cost more than the product, and end the kernel.
    are_tiny = build.all_of(build.compare("le", size, _TINY) for size in (*a.dims[-2:], b.dims[-1]))
    return builder.varies_in_loop(*corners) and bool(builder.decide(are_tiny))


@handles(np.matmul, np.linalg.matmul)
def _matmul(builder: Builder, x1: Any, x2: Any, /, out: Any = None) -> Any:
    a, b = as_array(builder, x1), as_array(builder, x2)
    if not a.dims or not b.dims:
        raise ValueError("matmul: an operand does not have enough dimensions")
    require_equal(builder, a.dims[-1], b.dims[max(b.ndim - 2, 0)], "shapes are not aligned", a.dims, b.dims)
    batch, dtype = broadcast(builder, a.dims[:-2], b.dims[:-2]), promoted(a, b)
    if a.ndim > 1 and b.ndim == 2 and builder.shapes.canonical(b.dims[1]) is build.ONE:
        return deliver(builder, _matmul(builder, a, b[:, 0])[..., None], out)
    rows, columns = ("i",) * (a.ndim > 1), ("j",) * (b.ndim > 1)
    if _suits_loops(builder, a, b, dtype):
        left = Factor(a, (*range(2 - a.ndim, 0), *rows, "k"))
        right = Factor(b, (*range(2 - b.ndim, 0), "k", *columns))
        result = contract(builder, (left, right), (*range(-len(batch), 0), *rows, *columns), dtype)
    else:
        result = builder.allocate((*batch, *a.dims[-2:-1], *b.dims[1:][-1:]), dtype)
        library_call(builder, np.matmul, (a, b), (result,))
    return deliver(builder, result, out)


@handles(np.dot)
def _dot(builder: Builder, a: Any, b: Any, out: Any = None) -> Any:
    left, right = as_array(builder, a), as_array(builder, b)
    if not left.dims or not right.dims:
        scaled = left * right
        if isinstance(scaled, Array):
            follow(scaled)
        return deliver(builder, scaled, out)
    if right.ndim > 2 and left.ndim > 1:
        return deliver(builder, _tensordot(builder, left, right, (-1, -2)), out)
    return _matmul(builder, left, right, out)


@handles(np.linalg.multi_dot)
def _multi_dot(builder: Builder, arrays: Any) -> Any:
    """Three factors take NumPy's order, which is the cheaper."""
    factors = [as_array(builder, array) for array in arrays] if isinstance(arrays, list | tuple) else []
    if len(factors) == 2:
        return _dot(builder, *factors)
    if len(factors) != 3 or factors[1].ndim != 2 or not {factors[0].ndim, factors[2].ndim} <= {1, 2}:
        raise Unsupported("multi_dot compiles for two or three factors")
    a, b, c = factors
    rows, (inner, outer), columns = (build.ONE, *a.dims)[-2], b.dims, (*c.dims, build.ONE)[1]
    is_from_left = builder.decide(
        build.op("lt", rows * outer * (inner + columns), inner * columns * (rows + outer))
    )
    if is_from_left is None:
        raise Unsupported("the order of multi_dot is known only when the program runs")
    return _dot(builder, _dot(builder, a, b), c) if is_from_left else _dot(builder, a, _dot(builder, b, c))


@handles(np.tensordot, np.linalg.tensordot)
def _tensordot(builder: Builder, a: Any, b: Any, axes: Any = 2) -> Array:
    left, right, axes = as_array(builder, a), as_array(builder, b), fixed(builder, axes)
    first, second = axes if isinstance(axes, tuple) else (tuple(range(-axes, 0)), tuple(range(axes)))
    summed = as_axes(builder, as_items(first), left.ndim), as_axes(builder, as_items(second), right.ndim)
    pairs = list(zip(*summed, strict=True))
    for i, j in pairs:
        require_equal(builder, left.dims[i], right.dims[j], "shape-mismatch for sum")
    rows = [axis for axis in range(left.ndim) if axis not in summed[0]]
    columns = [axis for axis in range(right.ndim) if axis not in summed[1]]
    dims = [*(left.dims[axis] for axis in rows), *(right.dims[axis] for axis in columns)]
    dtype = promoted(left, right)
    if dtype.kind in "fc" and rows and columns and pairs:
        result = builder.allocate(dims, dtype)
        library_call(builder, np.tensordot, (left, right, summed), (result,))
        return result
    labels = tuple(dict(zip(summed[1], summed[0], strict=True)).get(j, ~j) for j in range(right.ndim))
    factors = Factor(left, tuple(range(left.ndim))), Factor(right, labels)
    return as_array(builder, contract(builder, factors, [*rows, *(~j for j in columns)], dtype))


@handles(np.inner)
def _inner(builder: Builder, a: Any, b: Any, /) -> Any:
    left, right = as_array(builder, a), as_array(builder, b)
    return _dot(builder, left, right.mT if right.ndim > 1 and left.dims else right)


def _conjugated(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array


@handles(np.vdot)
def _vdot(builder: Builder, a: Any, b: Any, /) -> Any:
    return _matmul(builder, _conjugated(as_array(builder, a)).ravel(), as_array(builder, b).ravel())


@handles(np.vecdot, np.linalg.vecdot)
def _vecdot(builder: Builder, x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (views.moveaxis(builder, x, axis, -1) for x in (x1, x2))
    require_equal(builder, a.dims[-1], b.dims[-1], "vecdot: the vectors differ in length")
    return _einsum(builder, "...k,...k->...", _conjugated(a), b)


@handles(np.outer, np.linalg.outer)
def _outer(builder: Builder, a: Any, b: Any, out: Any = None) -> Any:
    left, right = (x if x.ndim == 1 else x.flatten() for x in (as_array(builder, a), as_array(builder, b)))
    return call(builder, np.multiply, (left[:, None], right), {"out": out})
