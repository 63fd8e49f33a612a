"""Sums, extremes, statistics and running totals along axes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes, masks, views
from isotach.frontend.array.builder import Builder, Point, parallel
from isotach.frontend.array.indexing import assign
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import (
    as_array,
    as_axes,
    as_axis,
    as_operand,
    as_target,
    element,
    fit_into,
    fixed,
    require_shape,
)
from isotach.frontend.array.positions import first_extreme
from isotach.frontend.array.reduction_order import accumulator, fold
from isotach.frontend.array.registry import Unsupported, handles, handles_ufunc_method
from isotach.frontend.array.ufuncs import as_where, formula_of
from isotach.frontend.array.values import Array, Scalar, as_scalar, call, product
from isotach.ir import Axis, Expr, For, box, build

COMBINERS: dict[np.ufunc, str] = {
    np.add: "add",
    np.multiply: "mul",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_and: "and",
    np.logical_or: "or",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
}
_ON_BOOLEANS = {"add": "or", "mul": "and", "min": "and", "max": "or"}


def combiner(name: str, dtype: dtypes.DType) -> str:
    return _ON_BOOLEANS.get(name, name) if dtype.kind == "b" else name


def deliver(builder: Builder, result: Any, out: Any) -> Any:
    """`result`, or `out` once that holds it."""
    if out is None:
        return result
    target, source = as_target(builder, out), as_operand(builder, result)
    if source.dtype != target.dtype:
        raise Unsupported("`out=` has another dtype than the result")
    require_shape(builder, target.dims, source.dims, "the output has the wrong shape")
    assign(builder, target, source)
    return target


def _kept(builder: Builder, result: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    return views.with_axes(builder, result, axes) if axes and fixed(builder, keepdims) else result


def _require_elements(builder: Builder, array: Array, axes: tuple[int, ...], name: str) -> None:
    for axis in axes:
        message = f"zero-size array to reduction operation {name} which has no identity"
        builder.require(build.compare("gt", array.dims[axis], 0), ValueError, message)


@handles_ufunc_method("reduce")
def reduce(
    ufunc: np.ufunc,
    builder: Builder,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if ufunc not in COMBINERS:
        raise Unsupported(f"{ufunc.__name__}.reduce has no compiled form")
    source, mask = as_array(builder, array), as_where(builder, where)
    axes = as_axes(builder, axis, source.ndim) if source.dims else ()
    wanted = dtypes.supported(ufunc.reduce(np.ones(1, source.dtype), dtype=dtype).dtype)
    name = combiner(COMBINERS[ufunc], wanted)
    if ufunc.identity is None and initial is None:
        if mask is not None:
            raise ValueError(f"{ufunc.__name__} has no identity, so a where mask needs an initial value")
        _require_elements(builder, source, axes, ufunc.__name__)
    over = axes
    if mask is not None:
        fit_into(builder, mask.dims, source.dims)
    elif axes and (selection := masks.selection_of(builder, source)):
        source, mask, over = selection.values, selection.mask.array, tuple(range(selection.values.ndim))
    elif source.ndim == 1 == len(axes) and name not in ("add", "mul"):
        source = views.unflattened(source)
        over = tuple(range(source.ndim))
    wide = accumulator(builder, name, wanted, [source.dims[dim] for dim in over])
    neutral = dtypes.convert(build.identity(name, dtypes.real_part(wide).name), wide)

    def term(point: Point) -> Expr:
        value = dtypes.convert(dtypes.convert(source.at(point), wanted), wide)
        return value if mask is None else build.blend(element(mask, source.dims, point), value, neutral)

    result = fold(builder, name, source.dims, over, term, source.row_axis, narrow=wanted)
    kept = iter(range(source.ndim))
    follow(result, source, axes=[None if dim in over else next(kept) for dim in range(source.ndim)])
    if initial is not None:
        result = call(builder, ufunc, (call(builder, wanted.type, (initial,)), result))
    return deliver(builder, _kept(builder, result, axes, keepdims), out)


@handles(np.sum, given=[np.add])
@handles(np.prod, given=[np.multiply])
def _total(ufunc: np.ufunc, builder: Builder, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return call(builder, ufunc.reduce, (a, axis, *args), options)


@handles(np.min, np.amin, given=[np.minimum])
@handles(np.max, np.amax, given=[np.maximum])
@handles(np.all, given=[np.logical_and])
@handles(np.any, given=[np.logical_or])
def _untyped(ufunc: np.ufunc, builder: Builder, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return call(builder, ufunc.reduce, (a, axis, None, *args), options)


@handles(np.ptp)
def _ptp(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    ends = [reduce(ufunc, builder, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum)]
    return call(builder, np.subtract, ends)


@handles(np.count_nonzero)
def _count_nonzero(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = reduce(np.add, builder, as_array(builder, a).astype(bool, copy=False), axis, keepdims=keepdims)
    is_python = (
        axis is None
        and isinstance(count, Scalar)
        and not isinstance(np.count_nonzero(np.ones(1)), np.integer)
    )
    return Scalar(builder, count.expr, int) if is_python else count


def _averaging_type(array: Array, dtype: Any) -> Any:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise Unsupported("a mean is asked for in integers")
    return np.float64 if dtype is None and array.dtype.kind in "biu" else dtype


def _count(builder: Builder, array: Array, axis: Any) -> Scalar:
    return Scalar(builder, product([array.dims[dim] for dim in as_axes(builder, axis, array.ndim)]), np.intp)


def _divided(builder: Builder, total: Any, count: Any) -> Any:
    return call(builder, np.astype, (call(builder, np.divide, (total, count)), total.dtype), {"copy": False})


@handles(np.mean)
def _mean(
    builder: Builder, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    array = as_array(builder, a)
    total = reduce(np.add, builder, array, axis, _averaging_type(array, dtype), keepdims=keepdims)
    return deliver(builder, _divided(builder, total, _count(builder, array, axis)), out)


def _squared_magnitude(builder: Builder, value: Any) -> Any:
    if value.dtype.kind == "c":
        return value.real * value.real + value.imag * value.imag
    return call(builder, np.multiply, (value, value))


@handles(np.var, given=[False])
@handles(np.std, given=[True])
def _spread(
    root: bool,
    builder: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    array = as_array(builder, a)
    mean = _mean(builder, array, axis, dtype, keepdims=axis is not None)
    squares = _squared_magnitude(builder, call(builder, np.subtract, (array, mean)))
    total = reduce(np.add, builder, squares, axis, _averaging_type(array, dtype), keepdims=keepdims)
    freedom = call(builder, np.maximum, (_count(builder, array, axis) - ddof, 0))
    variance = _divided(builder, total, freedom)
    return deliver(builder, call(builder, np.sqrt, (variance,)) if root else variance, out)


@handles(np.average)
def _average(
    builder: Builder, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False
) -> Any:
    if weights is None:
        return _mean(builder, a, axis, keepdims=keepdims)
    array, weight = as_array(builder, a), as_array(builder, weights)
    axes = as_axes(builder, axis, array.ndim)
    if weight.ndim == 1 == len(axes):
        weight = views.expand_dims(
            builder, weight, tuple(dim for dim in range(array.ndim) if dim not in axes)
        )
        require_shape(
            builder, [weight.dims[axes[0]]], [array.dims[axes[0]]], "the weights do not fit the axis"
        )
    elif weight.ndim == array.ndim == len(axes) or all(map(builder.unify, weight.dims, array.dims)):
        require_shape(builder, weight.dims, array.dims, "the weights do not fit the array")
    else:
        raise Unsupported("the weights have another shape than the array")
    dtype = np.result_type(array.dtype, weight.dtype, *[np.float64] * (array.dtype.kind in "biu"))
    scale = as_operand(builder, reduce(np.add, builder, weight, axis, dtype, keepdims=keepdims))
    message = "Weights sum to zero, can't be normalized"
    builder.require_each(
        scale.dims, lambda at: dtypes.convert(scale.at(at), np.dtype(bool)), ZeroDivisionError, message
    )
    weighted = call(builder, np.multiply, (array, weight), {"dtype": dtype})
    return reduce(np.add, builder, weighted, axis, keepdims=keepdims) / scale


@handles(np.argmin, given=["min"])
@handles(np.argmax, given=["max"])
def _position_of(
    name: str, builder: Builder, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    """The first position of the extreme, which is the first NaN if there is one."""
    array = as_array(builder, a)
    axes = as_axes(builder, None if axis is None else operator.index(fixed(builder, axis)), array.ndim)
    _require_elements(builder, array, axes, f"arg{name}")
    position = first_extreme(builder, combiner(name, array.dtype), array, axes)
    return deliver(builder, _kept(builder, position, axes, keepdims), out)


@handles_ufunc_method("accumulate")
def _accumulate(
    ufunc: np.ufunc, builder: Builder, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    if ufunc not in COMBINERS:
        raise Unsupported(f"{ufunc.__name__}.accumulate has no compiled form")
    source = as_array(builder, array)
    axis = as_axis(builder, axis, source.ndim)
    wanted = dtypes.supported(ufunc.accumulate(np.ones(1, source.dtype), dtype=dtype).dtype)
    formula, size = formula_of(ufunc, wanted), source.dims[axis]
    result = builder.allocate(source.dims, wanted)
    follow(result, source)
    across = [other for dim, other in enumerate(box(source.dims)) if dim != axis]

    def sweep(start: Expr, stop: Expr, value: Callable[[Point, Point], Expr]) -> For:
        along = Axis(builder.names.fresh("n"), start, stop)
        others = [other.var for other in across]
        here, before = ((*others[:axis], at, *others[axis:]) for at in (along.var, along.var - 1))
        return For(along, (parallel(across, result.set(here, value(here, before))),), loc=builder.location)

    def joined(here: Point, before: Point) -> Expr:
        return formula(result.at(before), dtypes.convert(source.at(here), wanted))

    first = sweep(build.ZERO, builder.at_most(build.ONE, size), lambda here, _: source.at(here))
    builder.kernel(first, sweep(build.ONE, size, joined))
    return deliver(builder, result, out)


@handles(np.cumsum, given=[np.add])
@handles(np.cumprod, given=[np.multiply])
def _running(
    ufunc: np.ufunc, builder: Builder, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    array = as_array(builder, a)
    return _accumulate(ufunc, builder, array.ravel() if axis is None else array, axis or 0, dtype, out)


def _without_nan(builder: Builder, a: Any, filler: float) -> tuple[Array, Any]:
    """The array with `filler` for each NaN, and where it has numbers."""
    array = as_array(builder, a)
    present = call(builder, np.equal, (array, array))
    return (call(builder, np.where, (present, array, filler)) if array.dtype.kind in "fc" else array), present


@handles(np.nansum)
def _nansum(builder: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(np.add, builder, _without_nan(builder, a, 0)[0], axis, dtype, keepdims=keepdims)


@handles(np.nancumsum)
def _nancumsum(builder: Builder, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return call(builder, np.cumsum, (_without_nan(builder, a, 0)[0], axis, dtype))


@handles(np.nanmean)
def _nanmean(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array, present = _without_nan(builder, a, 0)
    total = reduce(np.add, builder, array, axis, _averaging_type(array, None), keepdims=keepdims)
    return _divided(builder, total, reduce(np.add, builder, present, axis, keepdims=keepdims))


@handles(np.nanvar, given=[False])
@handles(np.nanstd, given=[True])
def _nan_spread(root: bool, builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array, present = _without_nan(builder, a, 0)
    if array.dtype.kind not in "fc":
        return _spread(root, builder, array, axis, keepdims=keepdims)
    mean = _nanmean(builder, a, axis, keepdims=axis is not None)
    squares = _squared_magnitude(builder, call(builder, np.where, (present, array - mean, 0)))
    total = reduce(np.add, builder, squares, axis, keepdims=keepdims)
    variance = _divided(builder, total, reduce(np.add, builder, present, axis, keepdims=keepdims))
    return call(builder, np.sqrt, (variance,)) if root else variance


@handles(np.nanmin, given=[np.minimum, np.inf])
@handles(np.nanmax, given=[np.maximum, -np.inf])
def _nan_extreme(
    ufunc: np.ufunc, filler: float, builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    array, _ = _without_nan(builder, a, filler)
    extreme = reduce(ufunc, builder, array, axis, keepdims=keepdims)
    if array.dtype.kind != "f":
        return extreme
    # A second test for NaN costs less than keeping the first.
    found = reduce(np.logical_or, builder, call(builder, np.equal, (a, a)), axis, keepdims=keepdims)
    result = call(builder, np.where, (found, extreme, np.nan))
    return result if result.dims else as_scalar(builder, result)


@handles(np.allclose)
def _allclose(builder: Builder, /, *args: Any, **options: Any) -> Any:
    return call(
        builder, bool, (reduce(np.logical_and, builder, call(builder, np.isclose, args, options), None),)
    )


@handles(np.array_equal)
def _array_equal(builder: Builder, a1: Any, a2: Any) -> Any:
    a, b = as_array(builder, a1), as_array(builder, a2)
    alike = [builder.unify(m, n) for m, n in zip(a.dims, b.dims, strict=False)]
    if a.ndim != b.ndim or False in alike:
        return False
    if None in alike:
        raise Unsupported("whether the shapes are equal is known only when the program runs")
    return call(builder, bool, (reduce(np.logical_and, builder, a == b, None),))


@handles(np.trace)
def _trace(
    builder: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None
) -> Any:
    return reduce(np.add, builder, views.diagonal(builder, a, offset, axis1, axis2), -1, dtype)


@handles(np.linalg.norm)
def _norm(builder: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, order = as_array(builder, x), fixed(builder, ord)
    array = array if array.dtype.kind in "fc" else array.astype(float)
    rank = len(as_axes(builder, axis, array.ndim))
    if (order is None and (axis is None or rank < 3)) or (order, rank) in ((2, 1), ("fro", 2)):
        squares = reduce(np.add, builder, _squared_magnitude(builder, array), axis, keepdims=keepdims)
        return call(builder, np.sqrt, (squares,))
    ufunc = {1: np.add, np.inf: np.maximum, -np.inf: np.minimum}.get(order)
    if rank == 2 and order in (1, np.inf) and not fixed(builder, keepdims):
        summed, other = as_axes(builder, axis, array.ndim)[:: 1 if order == 1 else -1]
        return abs(array).sum(summed).max(other - (other > summed), initial=0)
    if rank != 1 or type(order) not in (int, float) or order == 0:
        raise Unsupported(f"the norm of order {order} has no compiled form")
    if ufunc is None:
        return (abs(array) ** order).sum(axis, keepdims=keepdims) ** (1 / order)
    return reduce(ufunc, builder, abs(array), axis, keepdims=keepdims, initial=0 if order == np.inf else None)
