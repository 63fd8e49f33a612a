"""NumPy routines that are best left to their libraries: LAPACK, FFTs, sorting, searching and ranking.

Their results' shapes follow from their operands', so they run between kernels without being callbacks.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from isotach.frontend.array import tables
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.host import library_call
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import (
    as_array,
    as_axes,
    as_axis,
    as_index,
    as_items,
    as_operand,
    broadcast,
    fixed,
)
from isotach.frontend.array.registry import Unsupported, handles, handles_optional
from isotach.frontend.array.ufuncs import kind_of, loop_types
from isotach.frontend.array.values import Array, Scalar, as_scalar, call, product
from isotach.ir import Expr, build
from isotach.ir.build import op

Dims: TypeAlias = Sequence[Expr]


def _run(
    builder: Builder, function: Any, args: Sequence[Any], options: Any, sample: Any, *shapes: Dims
) -> Any:
    """Call `function` for results of these shapes. `sample`, a result for small operands, gives types."""
    samples = sample if isinstance(sample, tuple) else (sample,)
    outputs = [builder.allocate(dims, item.dtype) for dims, item in zip(shapes, samples, strict=True)]
    library_call(builder, function, args, outputs, options)
    results = [output if output.dims else as_scalar(builder, output) for output in outputs]
    return getattr(type(sample), "_make", tuple)(results) if isinstance(sample, tuple) else results[0]


def _small(array: Array, length: int = 1) -> Any:
    return np.ones((length,) * array.ndim, array.dtype)


def _matrices(builder: Builder, a: Any) -> Array:
    array = as_array(builder, a)
    if array.ndim < 2:
        raise np.linalg.LinAlgError("Array must be at least two-dimensional")
    return array


def _on_square(
    function: Any, dropped: tuple[int, ...], builder: Builder, a: Any, /, *args: Any, **options: Any
) -> Any:
    """A function of square matrices. Each of its results lacks `dropped` of their two axes."""
    array = _matrices(builder, a)
    if builder.unify(*array.dims[-2:]) is False:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    args, options = fixed(builder, args), {name: fixed(builder, value) for name, value in options.items()}
    shapes = [array.dims[: array.ndim - count] for count in dropped]
    return _run(
        builder, function, (array, *args), options, function(_small(array), *args, **options), *shapes
    )


_SQUARE = {"inv": (0,), "cholesky": (0,), "det": (2,), "slogdet": (2, 2), "eigvalsh": (1,), "eigh": (1, 0)}
for _name, _dropped in _SQUARE.items():
    handles(getattr(np.linalg, _name))(partial(_on_square, getattr(np.linalg, _name), _dropped))


@handles(np.linalg.solve)
def _solve(builder: Builder, a: Any, b: Any) -> Any:
    matrix, right = _matrices(builder, a), as_array(builder, b)
    sample = np.linalg.solve(_small(matrix), _small(right))
    dims = (*broadcast(builder, matrix.dims[:-2], right.dims[:-2]), *right.dims[-2:])
    return _run(builder, np.linalg.solve, (matrix, right), {}, sample, dims)


def _solve_in_scipy(function: Any, builder: Builder, a: Any, b: Any) -> Any:
    matrix, right = as_array(builder, a), as_array(builder, b)
    is_system = matrix.ndim == 2 and right.ndim in (1, 2) and builder.unify(matrix.dims[0], right.dims[0])
    if not (is_system and builder.decide(build.compare("gt", right.dims[0], 1))):
        raise Unsupported("SciPy's solve compiles for one system of several equations")
    sample = function(np.eye(2, dtype=matrix.dtype), _small(right, 2))
    return _run(builder, function, (matrix, right), {}, sample, right.dims)


handles_optional("scipy.linalg", "solve", _solve_in_scipy)


@handles(np.linalg.pinv)
def _pinv(builder: Builder, a: Any) -> Any:
    matrix = _matrices(builder, a)
    return _run(builder, np.linalg.pinv, (matrix,), {}, np.linalg.pinv(_small(matrix)), matrix.mT.dims)


@handles(np.linalg.qr)
def _qr(builder: Builder, a: Any) -> Any:
    matrix = _matrices(builder, a)
    *batch, rows, columns = matrix.dims
    rank = build.minimum(rows, columns)
    sample = np.linalg.qr(_small(matrix))
    return _run(builder, np.linalg.qr, (matrix,), {}, sample, (*batch, rows, rank), (*batch, rank, columns))


@handles(np.linalg.svd)
def _svd(builder: Builder, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    matrix, flags = _matrices(builder, a), fixed(builder, (full_matrices, compute_uv))
    *batch, rows, columns = matrix.dims
    rank = build.minimum(rows, columns)
    left, right = (rows, columns) if flags[0] else (rank, rank)
    shapes = [(*batch, rows, left), (*batch, rank), (*batch, right, columns)]
    sample = np.linalg.svd(_small(matrix), *flags)
    return _run(builder, np.linalg.svd, (matrix, *flags), {}, sample, *(shapes if flags[1] else shapes[1:2]))


def _transform(function: Any, builder: Builder, a: Any, lengths: Any, axes: Any, norm: Any) -> Any:
    array, name = as_array(builder, a), function.__name__
    if lengths is not None and axes is None:
        raise Unsupported(f"{name} is given lengths without axes")
    places, dims = as_axes(builder, axes, array.ndim), list(array.dims)
    if not places:
        raise Unsupported(f"{name} along no axis may return its operand")
    if name.startswith("irfft"):
        dims[places[-1]] = (dims[places[-1]] - 1) * 2
        if function is not getattr(np.fft, name) and not builder.decide(
            build.compare("gt", dims[places[-1]], 0)
        ):
            raise Unsupported(f"SciPy's {name} compiles for two frequencies or more")
    for place, length in zip(places, () if lengths is None else as_items(lengths), strict=False):
        dims[place] = as_index(builder, length)
        if not builder.decide(build.compare("gt", dims[place], 0)):
            raise Unsupported(f"a length that is given to {name} may not be positive")
    if name.startswith("rfft"):
        dims[places[-1]] = op("floordiv", dims[places[-1]], build.const(2)) + 1
    axes = fixed(builder, axes)
    sample = function(_small(array, 2), None, axes, norm)
    result = _run(builder, function, (array, lengths, axes, norm), {}, sample, dims)
    if function is getattr(np.fft, name):
        follow(result, array, rule="like")
    return result


def _transform_one(
    function: Any, builder: Builder, a: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Any:
    return _transform(function, builder, a, n, axis, norm)


def _transform_two(
    function: Any, builder: Builder, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Any:
    return _transform(function, builder, a, s, axes, norm)


def _transform_all(
    function: Any, builder: Builder, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Any:
    return _transform(function, builder, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _handler in (("", _transform_one), ("2", _transform_two), ("n", _transform_all)):
        handles(getattr(np.fft, _name + _suffix))(partial(_handler, getattr(np.fft, _name + _suffix)))
        handles_optional("scipy.fft", _name + _suffix, _handler)


def _real_transform(function: Any, builder: Builder, x: Any, /, type: Any = 2, **options: Any) -> Any:
    """SciPy's sine and cosine transforms."""
    if not options.keys() <= {"axis", "axes", "norm"}:
        raise Unsupported(f"{function.__name__} has no compiled form with these arguments")
    array, kind = as_array(builder, x), fixed(builder, type)
    options = {name: fixed(builder, value) for name, value in options.items()}
    if not as_axes(builder, options.get("axes"), array.ndim):
        raise Unsupported(f"{function.__name__} along no axis returns its operand")
    sample = function(_small(array, 2), kind, **options)
    return _run(builder, function, (array, kind), options, sample, array.dims)


def _in_numpy(function: Any, builder: Builder, /, *args: Any, **options: Any) -> Any:
    return call(builder, getattr(np.fft, function.__name__), args, options)


for _name in ("dct", "idct", "dst", "idst"):
    for _suffix in ("", "n"):
        handles_optional("scipy.fft", _name + _suffix, _real_transform)
for _name in ("fftfreq", "rfftfreq", "fftshift", "ifftshift"):
    handles_optional("scipy.fft", _name, _in_numpy)


@handles(np.sort, given=[np.sort])
@handles(np.argsort, given=[np.argsort])
def _sorted(
    function: Any, builder: Builder, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    array = as_array(builder, a)
    options = {
        "axis": None if axis is None else as_axis(builder, axis, array.ndim),
        "kind": kind,
        "stable": stable,
    }
    dims = (product(array.dims),) if axis is None else array.dims
    result = _run(builder, function, (array,), options, function(_small(array), **options), dims)
    if function is np.sort:
        follow(result, array, rule="like")
    return result


def _searched(
    builder: Builder, function: Any, args: Sequence[Any], table: Array, keys: Any, is_right: Any
) -> Any:
    steps = (
        tables.steps_for(builder, keys, table) if isinstance(keys, Array) and type(is_right) is bool else None
    )
    if steps is None:
        return _run(builder, function, args, {}, np.intp(), keys.dims if isinstance(keys, Array) else ())
    found = partial(tables.place, table, steps=steps, is_right=is_right)
    return tables.if_sorted(builder, function, args, table, keys, np.intp, found)


@handles(np.searchsorted)
def _searchsorted(builder: Builder, a: Any, v: Any, side: Any = "left") -> Any:
    table, keys = as_array(builder, a), v if isinstance(v, Scalar | int | float) else as_array(builder, v)
    is_right = {"left": False, "right": True}.get(side)
    return _searched(builder, np.searchsorted, (table, keys, side), table, keys, is_right)


@handles(np.digitize)
def _digitize(builder: Builder, x: Any, bins: Any, right: Any = False) -> Any:
    keys, table = as_array(builder, x), as_array(builder, bins)
    is_right = not right if type(right) is bool else None
    return _searched(builder, np.digitize, (keys, table, right), table, keys, is_right)


@handles(np.interp)
def _interp(
    builder: Builder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    keys, table, values = arrays = [as_array(builder, value) for value in (x, xp, fp)]
    sample, args = np.interp(*map(_small, arrays)), (*arrays, left, right, period)
    are_plain = all(
        end is None or type(end) is float or (isinstance(end, Scalar) and end.dtype.kind == "f")
        for end in (left, right)
    )
    # A vector of keys is mostly a sorted coordinate, for which NumPy hardly has to search.
    is_field = are_plain and period is None and values.dtype.kind == "f" and keys.ndim > 1
    steps = (
        tables.steps_for(builder, keys, table)
        if is_field and builder.unify(*table.dims, *values.dims)
        else None
    )
    if steps is None:
        return _run(builder, np.interp, args, {}, sample, keys.dims)
    below, above = (
        tables.double(values, at) if end is None else build.cast(as_scalar(builder, end).expr, "float64")
        for end, at in ((left, build.ZERO), (right, values.dims[0] - 1))
    )
    found = partial(tables.interpolated, xp=table, fp=values, left=below, right=above, steps=steps)
    return tables.if_sorted(builder, np.interp, args, table, keys, np.float64, found)


@handles(np.convolve, given=[np.convolve, "full"])
@handles(np.correlate, given=[np.correlate, "valid"])
def _sliding(function: Any, default: str, builder: Builder, a: Any, v: Any, mode: Any = None) -> Any:
    first, second, mode = as_array(builder, a), as_array(builder, v), mode or default
    if first.ndim != 1 or second.ndim != 1 or mode not in ("full", "same", "valid"):
        raise Unsupported(f"{function.__name__} compiles for two vectors")
    longer, shorter = builder.at_least(*first.dims, *second.dims), builder.at_most(*second.dims, *first.dims)
    size = {"full": longer + shorter - 1, "same": longer, "valid": longer - shorter + 1}[mode]
    return _run(
        builder, function, (first, second, mode), {}, function(_small(first), _small(second)), (size,)
    )


@handles(np.ndarray.sort)
def _sort_in_place(builder: Builder, array: Any, /, axis: Any = -1, kind: Any = None) -> None:
    array[...] = _sorted(np.sort, builder, array, operator.index(fixed(builder, axis)), kind)


@handles(np.isin)
def _isin(builder: Builder, element: Any, test_elements: Any, *, invert: Any = False) -> Array:
    values = as_array(builder, element)
    found = _run(
        builder,
        np.isin,
        (values, as_array(builder, test_elements)),
        {"invert": invert},
        np.True_,
        values.dims,
    )
    return as_array(builder, found)


@handles(np.linalg.matrix_power)
def _matrix_power(builder: Builder, a: Any, n: Any) -> Any:
    matrix = _matrices(builder, a)
    if matrix.dtype.kind not in "fc" or not builder.decide(build.compare("ne", as_index(builder, n), 1)):
        raise Unsupported("matrix_power compiles for floats, and a power that is known not to be one")
    return _run(builder, np.linalg.matrix_power, (matrix, n), {}, _small(matrix), matrix.dims)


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
    result = _run(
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
        _small(array), *(_small(q) if isinstance(q, Array) else q.type(1) for q in given), **options
    )
    dims = [*(size for q in given for size in q.dims), *dims]
    result = _run(builder, function, (array, *given), options, sample, dims)
    if function is np.median and len(axes) == 1:
        kept = iter(range(array.ndim))
        places = [
            None if dim in axes and not options["keepdims"] else next(kept) for dim in range(array.ndim)
        ]
        follow(result, array, axes=places)
    return result


def _median(function: Any, builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _ranked(function, builder, a, (), axis, keepdims)


def _quantile(
    function: Any, builder: Builder, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    if as_array(builder, a).dtype.kind != "f":
        raise Unsupported(f"{function.__name__} compiles for floats")
    return _ranked(function, builder, a, (q,), axis, keepdims)


for _function in (np.median, np.nanmedian):
    handles(_function)(partial(_median, _function))
for _name in ("percentile", "quantile"):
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
        **{name: _small(array) for name, array in arrays.items()},
    )
    options = {**arrays, "bins": edges, "range": limits, "density": density}
    return _run(builder, np.histogram, (), options, sample, (count,), (count + 1,))


def _special(ufunc: np.ufunc, builder: Builder, /, *args: Any) -> Any:
    if len(args) != ufunc.nin or ufunc.signature or ufunc.nout > 1:
        raise Unsupported(f"{ufunc.__name__} has no compiled form with these arguments")
    operands = [as_operand(builder, arg) for arg in args]
    if all(isinstance(x, Scalar) for x in operands) and builder.varies_in_loop(*(x.at(()) for x in operands)):
        raise Unsupported(f"{ufunc.__name__} is called for one element at a time")
    sample = np.empty((), loop_types(ufunc, (*map(kind_of, operands), None), None, "same_kind")[-1])
    result = _run(builder, ufunc, operands, {}, sample, broadcast(builder, *(x.dims for x in operands)))
    follow(result, *operands)
    return result


handles_optional("scipy.special", None, _special)
