"""Covariances, quantiles, histograms and fits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.layout import follow
from isotach.frontend.array.libraries.calls import run, small
from isotach.frontend.array.operands import (
    as_array,
    as_axes,
    as_index,
    as_items,
    as_operand,
    fixed,
)
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.values import Array, Scalar, as_scalar
from isotach.ir import build


@handles(np.cov, given=[np.cov])
@handles(np.corrcoef, given=[np.corrcoef])
def _covariance(
    function: Any, builder: Builder, m: Any, y: Any = None, rowvar: Any = True, **options: Any
) -> Any:
    arrays, rowvar = [as_array(builder, data) for data in (m, y) if data is not None], fixed(builder, rowvar)
    if not options.keys() <= {"bias", "ddof", "dtype"} or any(array.ndim not in (1, 2) for array in arrays):
        raise Unsupported(f"{function.__name__} has no compiled form with these arguments")
    # NumPy treats a single row or column apart.
    if not all(builder.decide(build.compare("gt", size, 1)) for array in arrays for size in array.dims):
        raise Unsupported(f"{function.__name__} compiles for two or more variables and observations")
    count = sum((array.dims[not rowvar] if array.ndim == 2 else build.ONE for array in arrays), build.ZERO)
    sample = np.zeros((), options.get("dtype") or np.result_type(float, *(array.dtype for array in arrays)))
    result = run(
        builder,
        function,
        arrays,
        {"rowvar": rowvar, **options},
        sample,
        () if count is build.ONE else (count, count),
    )
    return as_array(builder, result) if function is np.cov else result


def _ranked(function: Any, builder: Builder, a: Any, levels: Sequence[Any], axis: Any, keepdims: Any) -> Any:
    array, options = (
        as_array(builder, a),
        {"axis": fixed(builder, axis), "keepdims": fixed(builder, keepdims)},
    )
    axes, given = as_axes(builder, axis, array.ndim), [as_operand(builder, level) for level in levels]
    dims = [
        build.ONE if dim in axes else size
        for dim, size in enumerate(array.dims)
        if options["keepdims"] or dim not in axes
    ]
    sample = function(
        small(array), *(small(q) if isinstance(q, Array) else q.type(1) for q in given), **options
    )
    dims = [*(size for q in given for size in q.dims), *dims]
    result = run(builder, function, (array, *given), options, sample, dims)
    if function is np.median and len(axes) == 1:
        kept = iter(range(array.ndim))
        places = [
            None if dim in axes and not options["keepdims"] else next(kept) for dim in range(array.ndim)
        ]
        follow(result, array, axes=places)
    elif "nan" in function.__name__ and len(axes) == 1 and given and given[0].ndim == 1:
        follow(result, outermost=(*range(1, len(dims)), 0))
    return result


def _median(function: Any, builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _ranked(function, builder, a, (), axis, keepdims)


def _quantile(
    function: Any, builder: Builder, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    array = as_array(builder, a)
    if array.dtype.kind != "f":
        raise Unsupported(f"{function.__name__} compiles for floats")
    # For an empty array, these drop the axes of the levels.
    if "nan" in function.__name__ and not all(builder.decide(build.compare("gt", n, 0)) for n in array.dims):
        raise Unsupported(f"{function.__name__} compiles for an array that is not empty")
    result = _ranked(function, builder, array, (q,), axis, keepdims)
    if "nan" in function.__name__ and result.dtype != array.dtype:
        raise Unsupported(f"the type that {function.__name__} gives depends on where the array has NaN")
    return result


for _function in (np.median, np.nanmedian):
    handles(_function)(partial(_median, _function))
for _name in ("percentile", "quantile", "nanpercentile", "nanquantile"):
    handles(getattr(np, _name))(partial(_quantile, getattr(np, _name)))


@handles(np.histogram)
def _histogram(
    builder: Builder, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    arrays = {"a": as_array(builder, a)} | (
        {} if weights is None else {"weights": as_array(builder, weights)}
    )
    edges, density = as_operand(builder, bins), fixed(builder, density)
    if edges.ndim > 1 or not (edges.dims or isinstance(edges, Scalar)):
        raise Unsupported("histogram compiles for a number of bins or a vector of edges")
    count = edges.dims[0] - 1 if edges.dims else as_index(builder, edges)
    builder.require(build.compare("gt", count, 0), ValueError, "there must be at least one bin")
    limits = None if range is None else [as_scalar(builder, limit) for limit in as_items(range)]
    sample = np.histogram(
        bins=np.arange(2).astype(edges.dtype) if edges.dims else 1,
        range=(limits[0].type(0), limits[-1].type(1)) if limits else None,
        density=density,
        **{name: small(array) for name, array in arrays.items()},
    )
    options = {**arrays, "bins": edges, "range": limits, "density": density}
    return run(builder, np.histogram, (), options, sample, (count,), (count + 1,))


@handles(np.polyfit)
def _polyfit(builder: Builder, x: Any, y: Any, deg: Any) -> Any:
    points, values, degree = as_array(builder, x), as_array(builder, y), fixed(builder, deg)
    if points.ndim != 1 or values.ndim not in (1, 2) or type(degree) is not int or degree < 0:
        raise Unsupported("polyfit compiles for a vector of points, and a vector or a matrix of values")
    sample = np.polyfit(small(points), small(values), 0)
    dims = (build.const(degree + 1), *values.dims[1:])
    return run(builder, np.polyfit, (points, values, degree), {}, sample, dims)
