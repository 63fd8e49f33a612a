"""What the labels of an array mean: the names of its dimensions, its units and its mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

_INTERFACE = "_interface"
_GRID = {
    letter + suffix: letters[0] + suffix
    for letters in ("ix", "jy", "kz")
    for letter in letters
    for suffix in ("", _INTERFACE)
}


def canonical(dim: str) -> str:
    """One spelling for all names of a dimension: in lower case, with i, j and k for x, y and z."""
    return _GRID.get(dim.lower(), dim.lower())


def axis_of(dim: str) -> str | None:
    """The grid's axis, "I", "J" or "K", along which the dimension runs. A data dimension has none."""
    return canonical(dim)[0].upper() if dim.lower() in _GRID else None


def is_interface(dim: str) -> bool:
    """Whether the dimension counts the faces between cells, of which there is one more."""
    return dim.lower() in _GRID and dim.lower().endswith(_INTERFACE)


def axis_order(
    dims: Sequence[str], wanted: Sequence[str], what: str, *, is_strict: bool = True
) -> tuple[int, ...]:
    """For each of `wanted`, its position in `dims`: what `transpose` takes.

    Without `is_strict`, names that say nothing, such as "dim_0" or "level", take the places that are left, in
    order. Several of them may not be moved onto axes of the grid, which would be a guess.
    """
    order: list[int | None] = [None] * len(wanted)
    left = list(range(len(dims)))
    for spell in (str, canonical):  # two names may differ only in case
        for place, name in enumerate(wanted):
            matches = [n for n in left if spell(dims[n]) == spell(name)]
            if order[place] is None and len(matches) == 1:
                order[place] = left.pop(left.index(matches[0]))
    free = [place for place, n in enumerate(order) if n is None]
    known = {*map(canonical, wanted), *_GRID}
    is_guess = len(left) > 1 and left != free and not all(wanted[place].isdecimal() for place in free)
    if len(dims) != len(wanted) or is_guess or any(is_strict or canonical(dims[n]) in known for n in left):
        raise ValueError(f"{what} has the dimensions {tuple(dims)}, but must have {tuple(wanted)}")
    return tuple(left.pop(0) if n is None else n for n in order)


def require_units(units: str, wanted: str, what: str) -> None:
    """Refuse units that are not `wanted` in some spelling. Either may be "", which says nothing."""
    if units and wanted and units != wanted and not _are_same_units(units, wanted):
        raise ValueError(f"{what} has the units {units!r}, but must have {wanted!r}")


@functools.lru_cache(256)
def _are_same_units(first: str, second: str) -> bool:
    import cf_units

    with cf_units.suppress_errors():
        try:
            return bool(cf_units.Unit(first) == cf_units.Unit(second))
        except ValueError:  # a name that UDUNITS lacks equals only itself
            return False


def has_masked_points(value: Any) -> bool:
    """Also where a list holds masked arrays, since NumPy drops their masks when it stacks them."""
    if isinstance(value, list | tuple):
        return any(map(has_masked_points, value))
    # NumPy loads `ma` only when it is asked for.
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def require_unmasked(value: Any, what: str) -> None:
    if has_masked_points(value):
        raise TypeError(
            f"{what} has masked points, and its mask would be lost; "
            "give them a value first, as with .filled(np.nan)"
        )
