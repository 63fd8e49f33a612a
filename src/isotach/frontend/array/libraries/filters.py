"""Convolutions, and the filters and interpolation of `scipy.ndimage`."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.libraries.calls import by_name, run, small
from isotach.frontend.array.operands import (
    as_array,
    as_axes,
    fixed,
)
from isotach.frontend.array.registry import Unsupported, handles, handles_optional
from isotach.ir import build


@handles(np.convolve, given=[np.convolve, "full"])
@handles(np.correlate, given=[np.correlate, "valid"])
def _sliding(function: Any, default: str, builder: Builder, a: Any, v: Any, mode: Any = None) -> Any:
    first, second, mode = as_array(builder, a), as_array(builder, v), mode or default
    if first.ndim != 1 or second.ndim != 1 or mode not in ("full", "same", "valid"):
        raise Unsupported(f"{function.__name__} compiles for two vectors")
    longer, shorter = builder.at_least(*first.dims, *second.dims), builder.at_most(*second.dims, *first.dims)
    size = {"full": longer + shorter - 1, "same": longer, "valid": longer - shorter + 1}[mode]
    return run(builder, function, (first, second, mode), {}, function(small(first), small(second)), (size,))


def _convolve2d(function: Any, builder: Builder, /, *args: Any, **named: Any) -> Any:
    given = by_name(function, args, named)
    field, kernel = operands = [as_array(builder, given.pop(name)) for name in ("in1", "in2")]
    if {field.ndim, kernel.ndim} != {2} or given["mode"] not in ("full", "same", "valid"):
        raise Unsupported("convolve2d compiles for two matrices")
    pairs = list(zip(field.dims, kernel.dims, strict=True))
    if not all(builder.decide(build.compare("ge", size, width)) for size, width in pairs):
        raise Unsupported("convolve2d compiles for a kernel that is no larger than the field")
    growth = {"full": 1, "same": 0, "valid": -1}[given["mode"]]
    dims = [size + (width - 1) * growth for size, width in pairs]
    return run(builder, function, operands, given, function(small(field), small(kernel)), dims)


def _filter(function: Any, builder: Builder, /, *args: Any, **named: Any) -> Any:
    """The result is like the input. Widths and weights stay data, so they may change between calls."""
    given = by_name(function, args, named)
    field = as_array(builder, given.pop("input"))
    operands = (field, as_array(builder, given.pop("weights"))) if "weights" in given else (field,)
    given = {name: tuple(value) if type(value) is list else value for name, value in given.items()}
    is_real = all(array.dtype.kind != "c" for array in operands)
    axes = as_axes(builder, given.get("axes"), field.ndim)
    if given["output"] is not None or not (is_real and axes and axes == tuple(sorted(axes))):
        raise Unsupported(f"{function.__name__} has no compiled form with these arguments")
    return run(builder, function, operands, given, small(field), field.dims)


def _map_coordinates(function: Any, builder: Builder, /, *args: Any, **named: Any) -> Any:
    given = by_name(function, args, named)
    field, points = operands = [as_array(builder, given.pop(name)) for name in ("input", "coordinates")]
    given["order"] = fixed(builder, given["order"])
    if given["output"] is not None or given["order"] not in (0, 1):
        raise Unsupported("map_coordinates compiles for the orders 0 and 1, without an output")
    return run(builder, function, operands, given, small(field), points.dims[1:])


LINEAR_FILTERS = [
    *(
        name + form
        for name in ("correlate", "convolve", "gaussian_filter", "uniform_filter")
        for form in ("", "1d")
    ),
    "laplace",
    "sobel",
    "prewitt",
]
for _name in (*LINEAR_FILTERS, "minimum_filter", "maximum_filter", "median_filter", "percentile_filter"):
    handles_optional("scipy.ndimage", _name, _filter)
handles_optional("scipy.ndimage", "map_coordinates", _map_coordinates)
handles_optional("scipy.signal", "convolve2d", _convolve2d)
