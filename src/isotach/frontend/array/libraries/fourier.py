"""Fourier, sine and cosine transforms."""

from __future__ import annotations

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
    fixed,
)
from isotach.frontend.array.registry import Unsupported, handles, handles_optional
from isotach.frontend.array.values import call
from isotach.ir import build
from isotach.ir.build import op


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
    sample = function(small(array, 2), None, axes, norm)
    result = run(builder, function, (array, lengths, axes, norm), {}, sample, dims)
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
    sample = function(small(array, 2), kind, **options)
    return run(builder, function, (array, kind), options, sample, array.dims)


def _in_numpy(function: Any, builder: Builder, /, *args: Any, **options: Any) -> Any:
    return call(builder, getattr(np.fft, function.__name__), args, options)


for _name in ("dct", "idct", "dst", "idst"):
    for _suffix in ("", "n"):
        handles_optional("scipy.fft", _name + _suffix, _real_transform)
for _name in ("fftfreq", "rfftfreq", "fftshift", "ifftshift"):
    handles_optional("scipy.fft", _name, _in_numpy)
