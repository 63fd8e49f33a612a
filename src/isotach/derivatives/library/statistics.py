"""Covariances, quantiles and fits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from isotach.derivatives.library.algebra import (
    unless_idle,
)
from isotach.derivatives.library.table import Evaluated, Rules, define


def _variables(call: Evaluated, arrays: Sequence[Any]) -> Any:
    """A row for each, less its mean."""
    rows = np.vstack([array if call.keywords["rowvar"] else array.T for array in arrays])
    return rows - rows.mean(1, keepdims=True)


def _standardised(is_correlation: bool, call: Evaluated) -> tuple[Any, Callable[[Any], Any]]:
    """The rows whose products with each other are the result, and their derivative, which is symmetric."""
    rows, options = _variables(call, call.args), call.keywords
    if not is_correlation:
        lost = options["ddof"] if options.get("ddof") is not None else not options.get("bias")
        scale = np.sqrt(rows.shape[1] - lost)
        return rows / scale, lambda x: x / scale
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    units = rows / lengths
    return units, lambda x: (x - units * (units * x).sum(1, keepdims=True)) / lengths


@np.errstate(all="ignore")
def _covariance_forward(is_correlation: bool, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    rows, scaled = _standardised(is_correlation, call)
    given = [np.zeros(a.shape) if t is None else t for a, t in zip(call.args, tangents, strict=False)]
    half = scaled(_variables(call, given)) @ rows.T
    return ((half + half.T).reshape(call.results[0].shape),)


@np.errstate(all="ignore")
def _covariance_reverse(is_correlation: bool, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    rows, scaled = _standardised(is_correlation, call)
    g = np.atleast_2d(adjoints[0] + adjoints[0].T)
    is_used = g.any(1, keepdims=True)
    found = unless_idle(scaled(g @ unless_idle(rows, is_used)), is_used)
    found = found - found.mean(1, keepdims=True)
    turn = np.asarray if call.keywords["rowvar"] else np.transpose
    parts = np.split(found, [len(np.atleast_2d(turn(call.args[0])))])
    return [turn(part).reshape(array.shape) for part, array in zip(parts, call.args, strict=False)]


def _neighbours(name: str, call: Evaluated) -> tuple[Any, ...]:
    """For each result, the places of the two elements around it, the second's weight, and all its places."""
    array, axis = call.args[0], call.keywords["axis"]
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    places = np.moveaxis(np.arange(array.size).reshape(array.shape), axes, range(len(axes)))
    places = places.reshape(math.prod(places.shape[: len(axes)]), math.prod(places.shape[len(axes) :]))
    values = array.ravel()[places]
    places = np.take_along_axis(places, np.argsort(values, 0, kind="stable"), 0)
    counts = np.maximum((values == values).sum(0), 1)
    levels = np.reshape(call.args[1:] or 0.5, (-1, 1)) / (100 if "percentile" in name else 1)
    low, weight = np.divmod(levels * (counts - 1), 1)
    around = (np.take_along_axis(places, np.minimum(at, counts - 1).astype(int), 0) for at in (low, low + 1))
    return *(part.reshape(call.results[0].shape) for part in (*around, weight)), places


def _quantile_forward(name: str, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (low, high, weight, _), flat = _neighbours(name, call), tangents[0].ravel()
    found = flat[low] + weight * unless_idle(flat[high] - flat[low], weight)
    return (np.where(np.isnan(call.results[0]), np.nan, found),)


def _quantile_reverse(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (low, high, weight, places), (g,), array = _neighbours(name, call), adjoints, call.args[0]
    found = np.bincount(np.ravel([low, high]), np.ravel([g * (1 - weight), g * weight]), array.size)
    found, is_lost = found.astype(float), np.ravel(np.isnan(call.results[0]) & (g != 0))
    found[places[:, np.flatnonzero(is_lost) % places.shape[1]]] = np.nan
    return (found.reshape(array.shape),)


def _fit_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    """The scales and the cut-off are those of `np.polyfit`."""
    points, _, degree = call.args
    powers = np.vander(points + 0.0, degree + 1)
    scales = np.linalg.norm(powers, axis=0)
    inverse = np.linalg.pinv(powers / scales, len(points) * np.finfo(powers.dtype).eps)
    return None, (inverse.T / scales) @ adjoints[0]


for _routine, _is_correlation in ((np.cov, False), (np.corrcoef, True)):
    define(
        _routine,
        Rules(
            partial(_covariance_forward, _is_correlation),
            partial(_covariance_reverse, _is_correlation),
            is_real=True,
        ),
    )
for _name in (form + kind for form in ("", "nan") for kind in ("median", "percentile", "quantile")):
    define(
        getattr(np, _name),
        Rules(
            partial(_quantile_forward, _name), partial(_quantile_reverse, _name), covered=(0,), is_real=True
        ),
    )
define(
    np.polyfit,
    Rules(
        lambda call, t: (np.polyfit(call.args[0], t[1], call.args[2]),),
        _fit_reverse,
        is_linear=True,
        covered=(1,),
        is_real=True,
    ),
)
