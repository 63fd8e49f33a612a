"""The one way in for arrays with labels: names of dimensions, an origin, units or a mask.

Quantities, xarray's arrays, mesh fields and masked arrays are told by their attributes, so none is imported.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isotach.errors import IsotachWarning
from isotach.plugins import recognition

_INTERFACE = "_interface"
_NO_UNITS = ("", "unknown")
# The chains of attributes that may lead to the names of an array's dimensions. The first that does counts.
DIMS_AT = (("__gt_dims__",), ("dims",), ("domain", "dims"), ("dimensions",))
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


def stencil_order(dims: Sequence[str]) -> tuple[int, ...]:
    """The positions of the dimensions in the order I, J, K, data."""
    return tuple(sorted(range(len(dims)), key=lambda position: axis_of(dims[position]) or "data"))


def axis_order(
    dims: Sequence[str], wanted: Sequence[str], what: str, *, is_strict: bool = True
) -> tuple[int, ...]:
    """For each of `wanted`, its position in `dims`: what `transpose` takes.

    Without `is_strict`, names that say nothing, such as "dim_0" or "level", take the places that are left, in
    order. Several may move only to places that have a number for a name; else it would be a guess. To leave
    them where they are is a guess too, as ("lev", "lat", "lon") shows, but GT4Py does, so that only warns.
    """
    order: list[int | None] = [None] * len(wanted)
    left = list(range(len(dims)))
    for spell in (str, canonical):  # two names may differ only in case
        for place, name in enumerate(wanted):
            matches = [n for n in left if spell(dims[n]) == spell(name)]
            if order[place] is None and len(matches) == 1:
                order[place] = left.pop(left.index(matches[0]))
    free = [place for place, n in enumerate(order) if n is None]
    if len(dims) != len(wanted) or (left and (is_strict or not _may_fill(dims, left, wanted, free))):
        raise ValueError(f"{what} has the dimensions {tuple(dims)}, but must have {tuple(wanted)}")
    if sum(not dims[n].startswith("dim_") for n in left) > 1 and any(axis_of(wanted[n]) for n in free):
        message = f"{what} has the dimensions {tuple(dims)}, which are taken for {tuple(wanted)} by position"
        warnings.warn(f"{message}; rename them to say which is which", IsotachWarning, stacklevel=2)
    return tuple(left.pop(0) if n is None else n for n in order)


def _may_fill(dims: Sequence[str], left: list[int], wanted: Sequence[str], free: list[int]) -> bool:
    for n, place in zip(left, free, strict=True):
        if axis_of(dims[n]) and (wanted[place].isdecimal() or axis_of(wanted[place])):
            return False
    return len(left) == 1 or left == free or all(wanted[place].isdecimal() for place in free)


def order_of_axes(
    dims: Sequence[str], wanted: Sequence[str], what: str, *, is_strict: bool = False
) -> tuple[int, ...]:
    """`axis_order` for kernels, to which the cells and the faces along an axis are alike."""
    given, own = ([axis_of(dim) or dim for dim in names] for names in (dims, wanted))
    if sorted(dims) == sorted(wanted):
        given, own = list(dims), list(wanted)
    return axis_order(given, own, what, is_strict=is_strict)


def require_units(units: str, wanted: str, what: str) -> None:
    """Refuse units that are not `wanted` in some spelling. Either may be "" or "unknown"."""
    if (
        units != wanted
        and units not in _NO_UNITS
        and wanted not in _NO_UNITS
        and not _are_same_units(units, wanted)
    ):
        raise ValueError(f"{what} has the units {units!r}, but must have {wanted!r}")


@functools.lru_cache(256)
def _are_same_units(first: str, second: str) -> bool:
    try:
        import cf_units
    except ImportError as error:  # it has no wheel for some platforms
        raise ImportError(
            f"comparing the units {first!r} and {second!r} needs cf-units: "
            "install it, as from conda-forge, or spell them alike"
        ) from error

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


def is_quantity(cls: type) -> bool:
    """Whether its `origin` and `extent` mark an interior, in the order of the array's dimensions."""
    return (hasattr(cls, "__isotach_array__") and hasattr(cls, "extent")) or recognition.is_quantity(cls)


def is_mesh_field(cls: type) -> bool:
    return hasattr(cls, "ndarray") and hasattr(cls, "domain")


def holding_attribute(cls: type) -> str | None:
    """Where a quantity or a mesh field keeps its array."""
    if is_mesh_field(cls):
        return "ndarray"
    return getattr(cls, "__isotach_array__", None) or ("_data" if recognition.is_quantity(cls) else None)


def label(value: Any, name: str) -> Any:
    """`getattr(value, name, None)`. xarray's own search is slow, and may find a coordinate."""
    cls = type(value)
    if cls.__module__.startswith("xarray.") and not hasattr(cls, name):
        return value.attrs.get(name)
    return getattr(value, name, None)


def array_of(value: Any, what: str = "an array") -> Any:
    """The plain array behind `value`, which may be on a GPU. It is a view where there can be one."""
    if not isinstance(value, np.ndarray):
        from isotach.backends.gpu.foreign import is_device_array

        if (held := label(value, holding_attribute(type(value)) or "ndarray")) is not None:
            value = held
        if is_device_array(value):
            return value
        require_unmasked(value, what)
        value = np.asanyarray(value)
    require_unmasked(value, what)
    return np.asarray(value)


def on_host(array: Any) -> NDArray[Any]:
    """The array itself, or a copy of one that is on a GPU."""
    if isinstance(array, np.ndarray):
        return array
    from isotach.backends.gpu.transfers import to_host

    return to_host(array)


def assign(array: Any, values: Any) -> None:
    """`array[...] = values`, where either may be on a GPU."""
    from isotach.backends.gpu import transfers

    transfers.assign(array, values)


def is_writeable(array: Any) -> bool:
    """CuPy's `flags` do not say."""
    from isotach.backends.gpu.foreign import describe

    return bool(array.flags.writeable if isinstance(array, np.ndarray) else describe(array).writeable)


def name_of(dim: Any) -> str:
    """The name of a dimension, of a stencil's axis or of a mesh's `Dimension`."""
    name = dim if type(dim) is str else str(getattr(dim, "__gt_axis_name__", getattr(dim, "value", dim)))
    return name[0] if name in ("IDim", "JDim", "KDim") else name


def paths_to_dims(cls: type) -> Sequence[tuple[str, ...]]:
    # Our quantity has `__gt_dims__` too, but those do not say which are interfaces.
    return DIMS_AT[1:] if hasattr(cls, "__isotach_array__") and hasattr(cls, "dims") else DIMS_AT


def dims_of(value: Any) -> tuple[str, ...] | None:
    for path in paths_to_dims(type(value)):
        found = value
        for name in path:
            found = label(found, name)
        if isinstance(found, tuple) or (found is not None and path is DIMS_AT[0]):
            return tuple(map(name_of, found))
    return None


def origin_of_field(field: Any) -> tuple[int, ...] | None:
    """The index of a mesh field's position 0. One that starts there is like a plain array, and has none."""
    origin = tuple(-span.start for span in field.domain.ranges)
    return origin if any(origin) else None


def exchanged(order: Sequence[int], length: int) -> list[tuple[int, int]]:
    """The entries of a `__gt_origin__` that must be equal for it to mean the same in either order."""
    return [(a, b) for a, b in enumerate(order) if a != b and max(a, b) < length]


def require_either_order(origin: tuple[int, ...], order: Sequence[int], what: str) -> None:
    if any(origin[a] != origin[b] for a, b in exchanged(order, len(origin))):
        raise ValueError(
            f"{what} is transposed, so its __gt_origin__ {origin} could be in the order of its own "
            "dimensions or in the order I, J, K; pass origin=, or use an isotach.Quantity"
        )


class Labelled(NamedTuple):
    """An array and what is known of it. Only one with a halo has an origin."""

    data: Any
    dims: tuple[str, ...] | None = None
    units: str = ""
    origin: tuple[int, ...] | None = None
    extent: tuple[int, ...] | None = None


def read(value: Any, what: str) -> Labelled:
    data, origin, extent = array_of(value, what), None, None
    if is_quantity(type(value)):
        if tuple(value.extent) != data.shape:
            origin, extent = tuple(value.origin), tuple(value.extent)
    elif is_mesh_field(type(value)):
        origin = origin_of_field(value)
    elif any(attached := tuple(label(value, "__gt_origin__") or ())):
        origin = (*attached, *[0] * (data.ndim - len(attached)))
        require_either_order(attached, stencil_order(dims_of(value) or ()), what)
    units = label(value, "units")
    return Labelled(data, dims_of(value), "" if units is None else str(units), origin, extent)


def arranged(value: Any, dims: Sequence[str], units: str, what: str, *, by_axis: bool = False) -> Labelled:
    """A view of `value` with these dimensions and units, if its labels allow that.

    `by_axis` is for a result that does not tell cells from faces.
    """
    given = read(value, what)
    require_units(given.units, units, what)
    if given.dims is None:
        return given
    if by_axis:
        order = order_of_axes(given.dims, dims, what)
    else:
        order = axis_order(given.dims, dims, what, is_strict=is_quantity(type(value)))
    if order == tuple(range(len(order))):
        return given._replace(dims=tuple(dims))
    origin, extent = (each and tuple(each[n] for n in order) for each in (given.origin, given.extent))
    return Labelled(given.data.transpose(order), tuple(dims), given.units, origin, extent)
