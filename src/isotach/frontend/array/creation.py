"""Functions that make a new array from a shape, a range or a copy."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes, float_checks, views
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.formulas import is_zero, like
from isotach.frontend.array.indexing import as_element, assign, assignable
from isotach.frontend.array.layout import follow_exactly
from isotach.frontend.array.operands import (
    as_array,
    as_dims,
    as_dtype,
    as_index,
    as_operand,
    element,
    fit_into,
    fixed,
    promoted,
    require_shape,
)
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.ufuncs import elementwise
from isotach.frontend.array.values import Array, Scalar, Symbolic, as_scalar, call
from isotach.ir import Expr, build
from isotach.ir.build import op

# Longer lists of plain numbers are bound as arrays instead of being stored one by one.
_MOST_LITERALS = 32


def _filled(builder: Builder, dims: Sequence[Expr], dtype: dtypes.DType, value: Any, order: Any) -> Array:
    if order not in ("C", "F", "K", None):
        raise Unsupported(f"order={order!r} has no compiled form")
    if order == "F" and len(dims) > 1:
        transposed: Array = _filled(builder, dims[::-1], dtype, None, "C").T
        if value is not None:
            assign(builder, transposed, value)
        return transposed
    if value is None:
        return builder.allocate(dims, dtype)
    source = assignable(builder, value, dtype)
    fit_into(builder, source.dims, dims)
    return builder.compute(dims, dtype, lambda point: element(source, dims, point))


@handles(np.ndarray, given=[None])
def _new(value: Any, builder: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    return _filled(builder, as_dims(builder, shape), as_dtype(dtype, float), value, order)


def _new_like(
    value: Any,
    builder: Builder,
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
) -> Array:
    model = as_operand(builder, a)
    dims = model.dims if shape is None else as_dims(builder, shape)
    result = _filled(builder, dims, as_dtype(dtype, model.dtype), value, order)
    if order in ("K", None) and model.ndim == result.ndim:
        follow_exactly(result, model, rule="like")
    return result


for _name, _value in (("empty", None), ("zeros", 0), ("ones", 1)):
    handles(getattr(np, _name))(partial(_new, _value))
    handles(getattr(np, f"{_name}_like"))(partial(_new_like, _value))


@handles(np.full)
def _full(builder: Builder, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    value = as_operand(builder, fill_value)
    return _new(value, builder, shape, as_dtype(dtype, value.dtype), order)


@handles(np.full_like)
def _full_like(builder: Builder, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    return _new_like(as_operand(builder, fill_value), builder, a, dtype, shape=shape)


@handles(np.ndarray.astype, np.astype)
def astype(
    builder: Builder,
    array: Any,
    /,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    *,
    copy: Any = True,
) -> Array | Scalar:
    source, wanted = as_operand(builder, array), as_dtype(dtype, float)
    if not np.can_cast(source.dtype, wanted, casting):
        raise TypeError(
            f"Cannot cast array data from {source.dtype!r} to {wanted!r} according to the rule {casting!r}"
        )
    if order != "K" and isinstance(source, Array):
        return _array(builder, source, wanted, copy=fixed(builder, copy) or None, order=order)
    if source.dtype == wanted and not fixed(builder, copy):
        return source
    float_checks.check_cast(builder, source, wanted)
    result = elementwise(builder, lambda value: value, [source], wanted)
    follow_exactly(result, source, rule="like")
    return result if isinstance(source, Scalar) else as_array(builder, result)


@handles(np.ndarray.copy)
def _copy_method(builder: Builder, array: Any, /, order: Any = "C") -> Any:
    return array if isinstance(array, Scalar) else _array(builder, array, order=order)


@handles(np.copy)
def _copy(builder: Builder, a: Any, order: Any = "K") -> Array:
    return _array(builder, a, order=order)


@handles(np.array)
def _array(
    builder: Builder, object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0
) -> Array:
    copy = fixed(builder, copy)
    if object is None and dtype is not None and as_dtype(dtype, float).kind == "f":
        object = np.nan
    if isinstance(object, range):
        result = _arange(builder, object.start, object.stop, object.step, dtype)
    elif isinstance(object, list | tuple):
        result = _from_nested(builder, object, dtype)
        result = _array(builder, result, order=order) if order == "F" else result
    else:
        source = as_operand(builder, object)
        wanted = as_dtype(dtype, source.dtype)
        if isinstance(source, Scalar) or source.dtype != wanted or copy:
            if copy is False:
                raise ValueError("Unable to avoid copy while creating an array as requested.")
            result = _filled(builder, source.dims, wanted, source, order)
            if order in ("K", None):
                follow_exactly(result, source, rule="like")
        elif order in ("C", "F"):
            result = (
                source
                if views.is_contiguous(source.T if order == "F" else source)
                else _array(builder, source, order=order)
            )
        else:
            result = source
    missing = fixed(builder, ndmin) - result.ndim
    return views.expand_dims(builder, result, tuple(range(missing))) if missing > 0 else result


@handles(np.asarray, np.asanyarray)
def _asarray(builder: Builder, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return _array(builder, a, dtype, copy=copy, order=order)


handles(np.ascontiguousarray)(
    lambda builder, a, dtype=None: _array(builder, a, dtype, copy=None, order="C", ndmin=1)
)
handles(np.asfortranarray)(
    lambda builder, a, dtype=None: _array(builder, a, dtype, copy=None, order="F", ndmin=1)
)


def _leaves(value: Any, place: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(value, list | tuple) and value:
        for position, item in enumerate(value):
            yield from _leaves(item, (*place, position))
    else:
        yield place, value


def _from_nested(builder: Builder, nested: Sequence[Any], dtype: Any) -> Array:
    leaves = list(_leaves(nested))
    if not any(isinstance(leaf, Symbolic | np.ndarray) for _, leaf in leaves):
        literal = np.array(nested, dtype)
        dims = tuple(map(build.const, literal.shape))
        if not 0 < literal.size <= _MOST_LITERALS:
            bound = builder.constant(literal)
            for size, wanted in zip(bound.dims, dims, strict=True):
                builder.unify(size, wanted)
            return views.copied(bound)
        dtype, leaves = literal.dtype, list(np.ndenumerate(literal))
    items = [(place, as_operand(builder, leaf)) for place, leaf in leaves]
    dims = _nested_dims(builder, nested)
    result = builder.allocate(dims, as_dtype(dtype, np.result_type(*(item.dtype for _, item in items))))
    for place, item in items:
        assign(builder, result[(*place, ...)], as_element(builder, item, result.dtype))
    return result


def _nested_dims(builder: Builder, value: Any) -> tuple[Expr, ...]:
    if not isinstance(value, list | tuple):
        return as_operand(builder, value).dims
    message = "setting an array element with a sequence. The requested array has an inhomogeneous shape"
    first, *others = [_nested_dims(builder, item) for item in value] or [()]
    for dims in others:
        require_shape(builder, first, dims, message)
    return (build.const(len(value)), *first)


@handles(np.arange)
def _arange(
    builder: Builder, start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None
) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    first, last, stride = (as_scalar(builder, value) for value in (start, stop, 1 if step is None else step))
    kinds = {value.dtype.kind for value in (first, last, stride)}
    wanted = as_dtype(dtype, np.result_type(np.int64, first.dtype, last.dtype, stride.dtype))
    if wanted.kind not in "iuf" or not kinds <= {"i", "f"} or ("f" in kinds and wanted.kind != "f"):
        raise Unsupported(f"arange of {wanted} has no compiled form with these bounds")
    builder.require(op("not", is_zero(stride.expr)), ZeroDivisionError, "division by zero")
    run = partial(call, builder)
    if "f" in kinds:
        ratio = as_scalar(builder, run(operator.truediv, (run(operator.sub, (last, first)), stride))).expr
        builder.require(op("isfinite", ratio), ValueError, "arange: cannot compute length")
        count = build.index(op("ceil", ratio))
    else:
        low, high, by = (as_index(builder, value) for value in (first, last, stride))
        count = -op("floordiv", low - high, by)
    # As in NumPy, the step is the difference of the first two elements after rounding.
    origin = dtypes.convert(first.expr, wanted)
    second = dtypes.convert(as_scalar(builder, run(operator.add, (first, stride))).expr, wanted)
    delta = second - origin if wanted.kind == "f" else dtypes.convert(stride.expr, wanted)

    def value(point: Point) -> Expr:
        general = origin + dtypes.convert(point[0], wanted) * delta
        return build.blend(op("eq", point[0], build.ONE), second, general) if "f" in kinds else general

    return builder.compute((builder.at_least(builder.steady(count), build.ZERO),), wanted, value)


@handles(np.linspace)
def _linspace(
    builder: Builder,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    ends = as_scalar(builder, start), as_scalar(builder, stop)
    working = promoted(*ends, as_scalar(builder, 1.0))
    if working.kind != "f":
        raise Unsupported("linspace of complex numbers has no compiled form")
    count, endpoint = as_index(builder, num), fixed(builder, endpoint)
    builder.require(build.compare("ge", count, 0), ValueError, "Number of samples must be non-negative.")
    first, last = (dtypes.convert(end.expr, working) for end in ends)
    divisions = count - 1 if endpoint else count
    step = op("div", last - first, dtypes.convert(build.maximum(divisions, 1), working))
    wanted = as_dtype(dtype, working)

    def value(point: Point) -> Expr:
        result = dtypes.convert(point[0], working) * step + first
        if endpoint:
            result = build.blend(op("eq", point[0], build.maximum(divisions, 1)), last, result)
        return op("floor", result) if wanted.kind in "iu" else result

    samples = builder.compute((count,), wanted, value)
    spacing = build.blend(build.compare("gt", divisions, 0), step, like(np.nan, step))
    return (samples, Scalar(builder, spacing, working.type)) if fixed(builder, retstep) else samples


@handles(np.eye, given=["eq"])
@handles(np.tri, given=["le"])
def _banded(comparison: str, builder: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    dims, shift = as_dims(builder, (N, N if M is None else M)), as_index(builder, k)
    return builder.compute(
        dims, as_dtype(dtype, float), lambda point: op(comparison, point[1], point[0] + shift)
    )


handles(np.identity)(lambda builder, n, dtype=None: _banded("eq", builder, n, dtype=dtype))


@handles(np.meshgrid)
def _meshgrid(
    builder: Builder, /, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> Any:
    if indexing not in ("xy", "ij") or not fixed(builder, copy):
        raise Unsupported("meshgrid has no compiled form with these arguments")
    arrays = [as_array(builder, x) for x in xi]
    vectors: list[Array] = [array if array.ndim == 1 else array.flatten() for array in arrays]
    places = list(range(len(vectors)))
    if indexing == "xy" and len(places) > 1:
        places[:2] = 1, 0
    dims = [vectors[place].dims[0] for place in places]

    def grid(vector: Array, place: int) -> Array:
        own = [
            size if dim == place or not fixed(builder, sparse) else build.ONE for dim, size in enumerate(dims)
        ]
        return builder.compute(own, vector.dtype, lambda point: vector.at((point[place],)))

    return tuple(map(grid, vectors, places))


@handles(np.indices)
def _indices(builder: Builder, dimensions: Any, dtype: Any = int) -> Array:
    dims = as_dims(builder, dimensions)
    result = builder.allocate((build.const(len(dims)), *dims), as_dtype(dtype, int))
    for dim in range(len(dims)):
        builder.store(result[dim], operator.itemgetter(dim))
    return result


@handles(np.ix_)
def _ix(builder: Builder, /, *args: Any) -> Any:
    vectors = [as_array(builder, arg) for arg in args]
    if any(vector.ndim != 1 or vector.dtype.kind not in "iu" for vector in vectors):
        raise Unsupported("ix_ compiles for vectors of integers")
    others = (tuple(dim for dim in range(len(args)) if dim != place) for place in range(len(args)))
    return tuple(map(partial(views.expand_dims, builder), vectors, others))
