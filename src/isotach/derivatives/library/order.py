"""Sorting, repeating and interpolating, which pick elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.derivatives.library.algebra import (
    again,
    in_scipy,
    total,
    unless_idle,
)
from isotach.derivatives.library.table import Evaluated, Rules, define


def _order(call: Evaluated) -> tuple[Any, Any]:
    return np.argsort(call.args[0], call.keywords["axis"], kind="stable"), call.keywords["axis"]


def _unsorted(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    order, axis = _order(call)
    return (np.take_along_axis(adjoints[0], np.argsort(order, axis), axis).reshape(call.args[0].shape),)


def _repeated(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    a, counts, axis = call.args
    found = np.zeros(a.shape, a.dtype)
    np.add.at(
        np.moveaxis(found, axis, 0),
        np.repeat(np.arange(a.shape[axis]), counts),
        np.moveaxis(adjoints[0], axis, 0),
    )
    return (found,)


def _interpolation(call: Evaluated) -> tuple[Any, ...]:
    """For each point the nodes around it, the weight of the second, and the slope; then those outside."""
    x, nodes, values, left, right, period = call.args
    places = np.arange(len(nodes))
    if period is not None:
        x, nodes = x % abs(period), nodes % abs(period)
        places = np.pad(np.argsort(nodes), 1, "wrap")
        nodes, values = nodes[places].astype(float), values[places]
        nodes[[0, -1]] += -abs(period), abs(period)
    low = np.clip(np.searchsorted(nodes, x, "right") - 1, 0, len(nodes) - 1)
    high = np.minimum(low + 1, len(nodes) - 1)
    width = np.where((x >= nodes[0]) & (high > low), nodes[high] - nodes[low], np.inf)
    outside = (x < nodes[0]) & (left is not None), (x > nodes[-1]) & (right is not None)
    return places[low], places[high], (x - nodes[low]) / width, (values[high] - values[low]) / width, *outside


def _interp_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    low, high, weight, slope, is_left, is_right = _interpolation(call)
    dx, nodes, values, left, right = (
        np.zeros(np.shape(a)) if t is None else t for a, t in zip(call.args, tangents[:5], strict=False)
    )
    inside = (
        slope * dx
        + (1 - weight) * (values[low] - slope * nodes[low])
        + weight * (values[high] - slope * nodes[high])
    )
    return (np.where(is_left, left, np.where(is_right, right, inside)),)


def _interp_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    low, high, weight, slope, is_left, is_right = _interpolation(call)
    g = np.where(is_left | is_right, 0.0, adjoints[0])
    weight, slope = unless_idle(weight, g), unless_idle(slope, g)

    def spread(x: Any) -> Any:
        pairs = (low, x * (1 - weight)), (high, x * weight)
        return sum(np.bincount(np.ravel(at), np.ravel(part), len(call.args[1])) for at, part in pairs)

    return g * slope, spread(-g * slope), spread(g), adjoints[0][is_left].sum(), adjoints[0][is_right].sum()


def _cell(call: Evaluated, x: Any, size: int) -> tuple[list[Any], list[Any]]:
    """Along one axis, the nodes around each point, or -1 for the fill value, and their weights."""
    mode, low, high = call.keywords["mode"], np.floor(x), np.floor(x) + 1

    def node(at: Any, order: int = 0) -> Any:
        sample = in_scipy("scipy.ndimage.map_coordinates")
        return sample(np.arange(size), [at], float if order else int, order, mode, -1)

    if call.keywords["order"] == 0:
        return [node(x)], [np.ones(x.shape)]
    if mode in ("wrap", "constant"):
        # These jump at the ends, so the last node belongs to the cell before it.
        x = node(x, 1)
        low = np.minimum(np.floor(x), max(size - 2, 0))
        high = np.where(x < 0, low, np.minimum(low + 1, size - 1))
    return [node(low), node(high)], [1 - (x - low), x - low]


def _corners(call: Evaluated) -> tuple[Any, Any, list[Any]]:
    """The field with the fill value at its ends, the cells' corners in that, and each axis's weights.

    The corners lie along leading axes, one for each of the field's.
    """
    field, points = call.args
    padded = np.pad(field.astype(float), (0, 1), constant_values=call.keywords["cval"])
    cells = enumerate(map(partial(_cell, call), points.astype(float), field.shape))
    nodes, weights = zip(
        *(
            [np.expand_dims(part, np.delete(range(field.ndim), n).tolist()) for part in cell]
            for n, cell in cells
        ),
        strict=True,
    )
    return padded, np.ravel_multi_index(nodes, padded.shape, "wrap"), list(weights)


def _by_points(call: Evaluated, given: Any, padded: Any, places: Any, weights: list[Any]) -> Any:
    """The result's slope along each axis, times `given`."""
    values, axes = padded.ravel()[places], tuple(range(padded.ndim))
    slopes = [(np.diff(values, axis=n) * math.prod(weights[:n] + weights[n + 1 :])).sum(axes) for n in axes]
    return given * unless_idle(np.where(np.isfinite(call.args[1]).all(0), slopes, np.nan), given)


@np.errstate(invalid="ignore")
def _mapped_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    sample = partial(in_scipy("scipy.ndimage.map_coordinates"), **call.keywords | {"cval": 0.0})
    by_field = sample(tangents[0], call.args[1]) if call.varies[0] else None
    return (
        total(by_field, _by_points(call, tangents[1], *_corners(call)).sum(0) if call.varies[1] else None),
    )


@np.errstate(invalid="ignore")
def _mapped_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (g,), (padded, places, weights) = adjoints, _corners(call)
    found = np.bincount(places.ravel(), (g * unless_idle(math.prod(weights), g)).ravel(), padded.size)
    by_field = found.reshape(padded.shape)[(slice(-1),) * padded.ndim]
    return by_field, _by_points(call, g, padded, places, weights) if call.varies[1] else None


define("scipy.ndimage.map_coordinates", Rules(_mapped_forward, _mapped_reverse, covered=(0, 1), is_real=True))
define(np.sort, Rules(lambda call, t: (np.take_along_axis(t[0], *_order(call)),), _unsorted))
define(np.repeat, Rules(partial(again, np.repeat), _repeated, is_linear=True))
define(np.interp, Rules(_interp_forward, _interp_reverse, covered=(0, 1, 2, 3, 4), is_real=True))
