"""Transforms, convolutions and filters, which are linear in a field."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from isotach.derivatives.library.algebra import (
    again,
    bilinear,
    conjugate,
    in_scipy,
    total,
    unless_idle,
)
from isotach.derivatives.library.table import Evaluated, Rules, define
from isotach.frontend.array.libraries.filters import LINEAR_FILTERS

# For the boundary conditions of SciPy's filters, the modes of `np.pad`. Any other is a constant.
_PADDINGS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "symm": "symmetric",
    "symmetric": "symmetric",
}
_PADDINGS |= {"mirror": "reflect", "nearest": "edge", "wrap": "wrap", "grid-wrap": "wrap", "circular": "wrap"}


def _again_in_scipy(name: str, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    return again(in_scipy(name), call, tangents)


def _transform(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, lengths, axes, norm), (g,) = call.args, adjoints
    given = None if lengths is None else np.atleast_1d(lengths)
    axes = list(range(a.ndim) if axes is None else np.atleast_1d(axes))
    other: Any = {"backward": "forward", "forward": "backward", "ortho": "ortho"}[norm or "backward"]
    for place, axis in enumerate(axes[::-1] if "irfft" in name else axes):
        is_real = "rfft" in name and place == (0 if "irfft" in name else len(axes) - 1)
        if is_real and "irfft" in name:
            length = g.shape[axis]
            g = np.moveaxis(np.fft.rfft(g, axis=axis, norm=other), axis, 0)
            g[1 : (length + 1) // 2] *= 2
            g = np.moveaxis(g, 0, axis)
        else:
            length = (a.shape[axis] if given is None else given[-1]) if is_real else None
            g = (np.fft.fft if name[0] == "i" else np.fft.ifft)(g, length, axis, other)
        g = np.moveaxis(g, axis, 0)[: a.shape[axis]]
        g = np.moveaxis(np.pad(g, [(0, a.shape[axis] - len(g))] + [(0, 0)] * (g.ndim - 1)), 0, axis)
    return (g,)


def _real_transform(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    """Types 2 and 3 are each other's transposes, and 1 and 4 their own, but for the weights at the ends."""
    (_, kind), (g,), options = call.args, adjoints, call.keywords
    other = {2: 3, 3: 2}.get(kind, kind)
    axes = options.get("axes") if name.endswith("n") else options.get("axis", -1)

    def weighted(x: Any, kind: int, factor: float) -> Any:
        halved = 2 if name.startswith("i") else 3
        ends = {1: [0, -1], halved: [0]} if "dct" in name else {halved: [-1]}
        x = x.copy()
        for axis in range(x.ndim) if axes is None else np.atleast_1d(axes):
            np.moveaxis(x, axis, 0)[ends.get(kind, [])] *= 1 if options.get("norm") == "ortho" else factor
        return x

    return (weighted(in_scipy(f"scipy.fft.{name}")(weighted(g, other, 2.0), other, **options), kind, 0.5),)


def _sliding(is_correlation: bool, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, v, _), (g,) = call.args, adjoints
    v = conjugate(v)[::-1] if is_correlation else v
    spare = len(a) + len(v) - 1 - len(g)
    # NumPy centres the shorter vector, and which that is decides where an odd point goes.
    before = (spare + (is_correlation and len(a) < len(v))) // 2
    full = np.pad(g, (before, spare - before))
    dv = np.correlate(full, a, "valid")
    return np.correlate(full, v, "valid"), conjugate(dv)[::-1] if is_correlation else dv


def _padded(field: Any, widths: Any, boundary: str, fill: Any) -> Any:
    """A field extended past its boundaries, as SciPy extends it."""
    options: Any = {"mode": _PADDINGS[boundary]} if boundary in _PADDINGS else {"constant_values": fill}
    return np.pad(field, widths, **options)


def _folded(padded: Any, widths: Sequence[int], modes: Sequence[str]) -> Any:
    """The adjoint of extending a field past its boundaries."""
    for axis, (width, mode) in enumerate(zip(widths, modes, strict=True)):
        rows, size = np.moveaxis(padded, axis, 0), padded.shape[axis] - 2 * width
        if width and size and mode in _PADDINGS:
            sources = np.pad(np.arange(size), width, _PADDINGS[mode])  # type: ignore[call-overload]
            for row in (*range(width), *range(size + width, len(rows))):
                rows[width + sources[row]] += rows[row]
        padded = np.moveaxis(rows[width : width + size], 0, axis)
    return padded


def _filter_forward(name: str, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (field, *weights), apply = call.args, partial(in_scipy(name), **call.keywords)
    by_field = apply(tangents[0], *weights, cval=0.0) if call.varies[0] else None
    if not (weights and call.varies[1]):
        return (by_field,)
    # SciPy takes weights that differ by less than 2e-16 for equal, whatever their size.
    scale = np.frexp(abs(tangents[1]).max())[1]
    return (total(by_field, np.ldexp(apply(field, np.ldexp(tangents[1], -scale)), scale)),)


def _filter_reverse(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    """Away from the boundaries, a filter's transpose is its mirror image."""
    weights, (g,), options = call.args[1:], adjoints, call.keywords
    apply = partial(in_scipy(name), **options)
    reach = weights[0].shape if weights else options.get("size", 1)
    if "sigma" in options:
        reach = np.fmax(
            np.multiply(options["truncate"], options["sigma"]) + 0.5, np.array(options["radius"], float)
        )
    axes = options["axis"] if name.endswith("1d") else options.get("axes")
    axes = list(range(g.ndim) if axes is None else normalize_axis_tuple(axes, g.ndim))
    widths, modes = np.zeros(g.ndim, int), np.empty(g.ndim, object)
    widths[axes], modes[axes] = reach, options["mode"]
    mirrored = np.flip(np.pad(g, widths[:, None]))
    spread = np.flip(apply(mirrored, *weights, mode="constant", cval=0.0))
    found = [_folded(spread, widths.tolist(), modes.tolist())]
    if weights and call.varies[1]:
        found.append(_by_weights(name, call, g, axes))
    return found


def _by_weights(name: str, call: Evaluated, g: Any, axes: Sequence[int]) -> Any:
    """Each weight multiplies the field at one offset."""
    (field, weights), options = call.args, call.keywords
    sizes, origins = np.ones(g.ndim, int), np.zeros(g.ndim, int)
    sizes[axes], origins[axes] = weights.shape, options["origin"]
    centres, step = sizes // 2 + origins, -1 if "convolve" in name else 1
    widths = np.c_[centres, sizes - 1 - centres][:, ::step]
    padded = (
        _padded(field, widths, options["mode"], options["cval"])
        if g.size
        else np.zeros(widths.sum(1) + g.shape)
    )
    is_finite, windows = np.isfinite(padded).all(), sliding_window_view(padded, g.shape)
    shifted = (windows[offset] for offset in np.ndindex(*sizes))
    sums = [np.vdot(g, part if is_finite else unless_idle(part, g)) for part in shifted]
    return np.reshape(sums[::step], weights.shape)


def _convolve2d_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (field, kernel), convolve = call.args, partial(in_scipy("scipy.signal.convolve2d"), **call.keywords)
    by_field = None if tangents[0] is None else convolve(tangents[0], kernel, fillvalue=0)
    return (total(by_field, None if tangents[1] is None else convolve(field, tangents[1])),)


def _convolve2d_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (field, kernel), (g,), options = call.args, adjoints, call.keywords
    convolve, widths = in_scipy("scipy.signal.convolve2d"), np.subtract(kernel.shape, 1)
    spare = field.shape + widths - g.shape
    full = np.pad(g, np.c_[spare // 2, spare - spare // 2])
    padded = _padded(field, widths[:, None], options["boundary"], options["fillvalue"])
    by_field = _folded(convolve(full, np.flip(kernel)), widths.tolist(), [options["boundary"]] * 2)
    return by_field, convolve(np.flip(padded), full, "valid") if call.varies[1] else None


for _name in (kind + form for kind in ("fft", "ifft", "rfft", "irfft") for form in ("", "2", "n")):
    _routine, _whole, _reverse = getattr(np.fft, _name), f"scipy.fft.{_name}", partial(_transform, _name)
    define(_routine, Rules(partial(again, _routine), _reverse, is_linear=True))
    define(_whole, Rules(partial(_again_in_scipy, _whole), _reverse, is_linear=True))
for _name in (kind + form for kind in ("dct", "idct", "dst", "idst") for form in ("", "n")):
    _whole = f"scipy.fft.{_name}"
    define(_whole, Rules(partial(_again_in_scipy, _whole), partial(_real_transform, _name), is_linear=True))
for _whole in map("scipy.ndimage.{}".format, LINEAR_FILTERS):
    _rules = Rules(partial(_filter_forward, _whole), partial(_filter_reverse, _whole), covered=(0, 1))
    _has_weights = _whole.removesuffix("1d").endswith(("correlate", "convolve"))
    define(_whole, _rules if _has_weights else _rules._replace(is_linear=True, covered=(0,)))
define(np.convolve, Rules(partial(bilinear, np.convolve), partial(_sliding, False)))
define(np.correlate, Rules(partial(bilinear, np.correlate), partial(_sliding, True)))
define(
    "scipy.signal.convolve2d", Rules(_convolve2d_forward, _convolve2d_reverse, covered=(0, 1), is_real=True)
)
