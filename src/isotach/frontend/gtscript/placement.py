"""Where a call puts a stencil: which origins and domain it means, and when they are valid.

Everything here works on IR expressions, so it serves a direct call and a call inside a program alike.
"""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeAlias, TypeVar

from isotach.analysis.boxes import Span
from isotach.analysis.ranges import Index, extreme, not_above, plus
from isotach.frontend.gtscript import limits
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.nodes import Access, Variable
from isotach.ir import Expr, build

T = TypeVar("T")
Position: TypeAlias = Sequence[Index]
Shapes: TypeAlias = Mapping[str, Position]


class FieldView(NamedTuple):
    """An argument for a field: its dimensions are the field's axes and then its data dimensions."""

    buffer: str
    shape: tuple[Expr, ...]
    # From indices into the view to indices into the buffer, where they differ.
    to_buffer: Callable[[tuple[Expr, ...]], tuple[Expr, ...]] | None = None


class Requirement(NamedTuple):
    """What must hold for a call to be valid; the message suits a ValueError."""

    holds: Expr
    message: str
    field: str | None = None


def used_fields(stencil: Checked) -> list[str]:
    """The fields that a call must supply. The others may be anything, such as None."""
    return [name for name, info in stencil.field_info.items() if info.access]


def used_scalars(stencil: Checked) -> list[str]:
    return [name for name, info in stencil.parameter_info.items() if info.access]


def _refuse_misspelt(field: str, strays: list[str]) -> None:
    """Other keys are allowed, since models share one dict of origins among their stencils."""
    if close := difflib.get_close_matches(field, [key for key in strays if key != "_all_"], 1, 0.8):
        raise ValueError(f"origin has an entry for {close[0]!r}, but none for the field '{field}'")


def choose_origins(
    stencil: Checked,
    origin: Mapping[str, Sequence[T] | None] | Sequence[T] | None,
    attached: Callable[[str], Sequence[T] | None] = lambda name: None,
) -> dict[str, tuple[T | int, ...]]:
    """The origin of each used field, with one entry for each of its dimensions.

    `origin` is what the call passed. `attached(name)` gives a field's `__gt_origin__`, and is asked only
    where the call says nothing. The entries are only moved about, so they may be of any type.
    """
    given = origin if isinstance(origin, Mapping) else {"_all_": origin}
    common = given.get("_all_")
    if common is not None and len(common) != 3:
        _check_common_length(stencil, len(common))
    chosen: dict[str, Sequence[T | int] | None] = {}
    for name in used_fields(stencil):
        own = given.get(name)
        if own is None and common is not None:
            info = stencil.field_info[name]
            own = [common["IJK".index(axis)] for axis in info.axes]
            own += common[3:] if len(common) == 3 + len(info.data_dims) else ()
        if own is None:
            _refuse_misspelt(name, [key for key in given if key not in stencil.parameters])
        chosen[name] = attached(name) if own is None else own
    halo = dict.fromkeys("IJK", 0)
    for name in (name for name, own in chosen.items() if own is None):
        info = stencil.field_info[name]
        for axis in info.axes:
            halo[axis] = max(halo[axis], info.boundary["IJK".index(axis)][0])
    origins: dict[str, tuple[T | int, ...]] = {}
    for name, entries in chosen.items():
        info = stencil.field_info[name]
        entries = [halo[axis] for axis in info.axes] if entries is None else entries
        if len(entries) not in (info.domain_ndim, info.ndim):
            axes = ", ".join(info.axes) or "none"
            raise ValueError(
                f"the origin of field '{name}' has {len(entries)} entries, but its axes are {axes}"
            )
        origins[name] = (*entries, *[0] * (info.ndim - len(entries)))
    return origins


def _check_common_length(stencil: Checked, length: int) -> None:
    """It may stop before axes that no field has, or go on into data dimensions that some field has."""
    infos = [stencil.field_info[name] for name in used_fields(stencil)]
    if length < 3:
        fits = not any(axis in "IJK"[length:] for info in infos for axis in info.axes)
    else:
        fits = any(len(info.data_dims) == length - 3 for info in infos)
    if not fits:
        raise ValueError(f"an origin for all fields has an entry for each of I, J and K, not {length}")


def default_domain(stencil: Checked, shapes: Shapes, origins: Shapes, ends: Shapes) -> tuple[Expr, ...]:
    """The largest domain that every used field has room for, with no more levels than the tallest has.

    `ends` says where the interior of each quantity ends. That bounds the domain if the quantity is written,
    or along an axis that no written quantity has.
    """
    return tuple(build.index(_default_size(stencil, axis, shapes, origins, ends)) for axis in "IJK")


def _default_size(stencil: Checked, axis: str, shapes: Shapes, origins: Shapes, ends: Shapes) -> Index:
    infos = {name: stencil.field_info[name] for name in used_fields(stencil)}
    dims = {name: info.axes.index(axis) for name, info in infos.items() if axis in info.axes}
    if not dims:
        return 1
    # Each limit is a field, an index at which it ends, and how far past the domain it is used.
    reaches = {name: infos[name].boundary["IJK".index(axis)][1] for name in dims}
    stops = [(name, shapes[name][dim], reaches[name]) for name, dim in dims.items()]
    quantities = [name for name in dims if name in ends]
    for name in [name for name in quantities if name in stencil.write_reaches] or quantities:
        reach = stencil.write_reaches.get(name, min(reaches[name], 0)) if axis == "K" else 0
        stops.append((name, ends[name][dims[name]], reach))
    # Fields mostly share their origin and halo, so these come off the least of their sizes.
    groups: dict[Index, list[Index]] = {}
    for name, stop, reach in stops:
        groups.setdefault(plus(origins[name][dims[name]], reach), []).append(stop)
    rooms = [extreme("min", group) - margin for margin, group in groups.items()]
    if axis == "K" and not any(reach >= 0 for name, _, reach in stops[len(dims) if quantities else 0 :]):
        # Intervals that stop short leave room for a level that no field has, which would move them all up.
        levels = [ends.get(name, shapes[name])[dim] - origins[name][dim] for name, dim in dims.items()]
        rooms.append(extreme("max", levels))
    return extreme("min", rooms)


def requirements(
    stencil: Checked, shapes: Shapes | None, origins: Shapes, domain: Position
) -> list[Requirement]:
    """What keeps every unchecked access inside its array, less what is certain. Sizes may be left out."""
    found = _Requirements()
    for letter, size in zip("IJK", domain, strict=True):
        found.add(not_above(0, size), f"the domain is negative along {letter}")
        found.add(not_above(size, limits.POSITION), f"the domain is too large along {letter}")
    if stencil.min_levels:
        message = f"the domain is too small along K: the intervals need at least {stencil.min_levels} levels"
        found.add(not_above(stencil.min_levels, domain[2]), message)
    for name in used_fields(stencil):
        variable, origin = stencil.parameters[name], origins[name]
        shape = None if shapes is None else shapes[name]
        found.add_field(variable, shape, origin)
        for dim, letter in enumerate(variable.axes if variable in stencil.footprints else ""):
            axis = "IJK".index(letter)
            along = _FieldAxis(
                letter, origin[dim], domain[axis], shape[dim] if shape else None, stencil.least[axis]
            )
            found.add_accesses(stencil.footprints[variable][axis], along)
    return list(found.unique.values())


class _FieldAxis(NamedTuple):
    """One axis of one field."""

    axis: str
    origin: Index
    domain: Index
    length: Index | None
    least: int


class _Requirements:
    def __init__(self) -> None:
        self.unique: dict[object, Requirement] = {}

    def add(self, holds: Expr, message: str, field: str | None = None, access: Access | None = None) -> None:
        key = (field, message) if holds is build.FALSE else holds
        if holds is not build.TRUE and key not in self.unique:
            where = "" if access is None else f" for the access at {access.loc}"
            self.unique[key] = Requirement(holds, message + where, field)

    def add_field(self, variable: Variable, shape: Position | None, origin: Position) -> None:
        name, spatial = variable.name, len(variable.axes)
        # Sums of positions must not wrap around.
        message = f"the origin of field '{name}' is out of range"
        for start in origin[:spatial]:
            self.add(not_above(start, limits.POSITION), message, name)
            self.add(not_above(-limits.POSITION, start), message, name)
        for dim, size in enumerate(variable.data_dims, spatial):
            message = f"the origin of field '{name}' must be 0 along its data dimensions"
            self.add(build.compare("eq", origin[dim], 0), message, name)
            if shape is not None:
                message = f"field '{name}' must have the data dimensions {variable.data_dims}"
                self.add(build.compare("eq", shape[dim], size), message, name)

    def add_accesses(self, accesses: Mapping[tuple[Span, int], Access], along: _FieldAxis) -> None:
        axis, origin, size, length, least = along
        for key, is_lower, edge, is_empty in _edges(tuple(accesses), axis, origin, size, least):
            if is_lower:
                holds = not_above(0, edge)
            elif length is not None:
                holds = not_above(edge, length)
            else:
                continue
            if holds is build.TRUE:
                continue
            access = accesses[key]
            name = access.variable.name
            message = (
                f"the origin of field '{name}' is too small along {axis}"
                if is_lower
                else f"field '{name}' is too small along {axis}, or the domain too large,"
            )
            self.add(holds if is_empty is None else build.op("or", is_empty, holds), message, name, access)


class _Edge(NamedTuple):
    """The first index that an access touches, or one past the last."""

    access: tuple[Span, int]
    is_lower: bool
    position: Index
    # A region can be empty in a narrow domain, and then asks for nothing.
    is_empty: Expr | None


@functools.lru_cache(maxsize=1024, typed=True)
def _edges(
    accesses: tuple[tuple[Span, int], ...], axis: str, origin: Index, size: Index, least: int
) -> tuple[_Edge, ...]:
    """Accesses from edge to edge give one bound at each end; others only if they pass those."""
    touched = {span.shifted(offset): (span, offset) for span, offset in accesses}
    certain = [span for span in touched if axis == "K" or (span.low_from_end, span.high) == (-inf, inf)]
    low = min([span.low for span in certain if span.low > -inf], default=inf)
    high = max([span.high_from_end for span in certain if span.high_from_end < inf], default=-inf)
    edges = []
    for span, access in touched.items():
        start, stop = span.bounds(size, least)
        is_certain = span in certain
        is_empty = None if is_certain else not_above(stop, start)
        if span.lowest(least) < low or (is_certain and span.low == low):
            edges.append(_Edge(access, True, plus(origin, start), is_empty))
        if span.overhang(least) > high or (is_certain and span.high_from_end == high):
            edges.append(_Edge(access, False, plus(origin, stop), is_empty))
    return tuple(edges)
