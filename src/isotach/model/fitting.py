"""Where an array goes in a quantity whose halo may be another."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach import labels

Counts = tuple[int, ...]


def overlap(
    given: labels.Labelled, origin: Counts, extent: Counts, shape: Counts, what: str
) -> tuple[Any, Any]:
    """The index of the points that `given` has values for, and those values. The interiors line up.

    An array that marks no interior must have the whole shape, or that of the interior.
    """
    sizes = tuple(given.data.shape)
    if given.origin is None:
        if sizes not in (shape, extent):
            raise ValueError(
                f"{what} has the shape {sizes}, but must have {shape}, or {extent} without the halo"
            )
        starts = origin if sizes == shape else (0,) * len(sizes)
    else:
        starts = given.origin
        # A mesh field does not say where its interior ends, but has no more halo after it than before.
        spans = zip(starts, extent, sizes, strict=True)
        covers = all(0 <= size - start - length <= start for start, length, size in spans)
        if not (covers if given.extent is None else given.extent == extent):
            has = f"the extent {given.extent}" if given.extent else f"the origin {starts} in a shape {sizes}"
            raise ValueError(f"{what} has {has}, but must have the extent {extent}")
    if (starts, sizes) == (origin, shape):
        return ..., given.data
    here, there = [], []
    for start, size, own_start, own_size in zip(starts, sizes, origin, shape, strict=True):
        before, after = min(start, own_start), min(size - start, own_size - own_start)
        here.append(slice(own_start - before, own_start + after))
        there.append(slice(start - before, start + after))
    return tuple(here), given.data[tuple(there)]


def adoptable(
    value: Any, dims: tuple[str, ...], units: str, geometry: tuple[Counts, ...], dtype: Any, what: str
) -> Any:
    """A view of `value` that can be the data of a quantity with this origin, extent and shape."""
    if isinstance(value, list | tuple):
        raise TypeError(f"{what} is a {type(value).__name__}, which has no memory to share")
    given, (origin, extent, shape) = labels.arranged(value, dims, units, what), geometry
    if given.data.dtype != dtype:
        raise TypeError(f"{what} has the dtype {given.data.dtype}, but must have {np.dtype(dtype)}")
    view = given.data if given.origin is None else overlap(given, origin, extent, shape, what)[1]
    if view.shape != shape:
        has = f"the shape {given.data.shape}" + (f" and the origin {given.origin}" if given.origin else "")
        raise ValueError(f"{what} has {has}, but must have the shape {shape}, with its halo, from {origin}")
    return view
