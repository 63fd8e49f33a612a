"""Where a call puts a stencil: which origins and domain it means, and when they are valid.

Everything here works on IR expressions, so it serves a direct call and a call inside a program alike.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeAlias, TypeVar

from isotach.frontend.gtscript import limits
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.boxes import Span
from isotach.frontend.gtscript.nodes import Access, Variable
from isotach.ir import Expr, build

T = TypeVar("T")
Position: TypeAlias = Sequence[Expr | int]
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
        raise ValueError(f"an origin for all fields has an entry for each of I, J and K, not {len(common)}")
    chosen: dict[str, Sequence[T | int] | None] = {}
    for name in used_fields(stencil):
        own = given.get(name)
        if own is None and common is not None:
            own = [common["IJK".index(axis)] for axis in stencil.field_info[name].axes]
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


def default_domain(stencil: Checked, shapes: Shapes, origins: Shapes) -> tuple[Expr, ...]:
    """The largest domain that every used field has room for."""
    room: dict[str, list[Expr]] = {axis: [] for axis in "IJK"}
    for name in used_fields(stencil):
        info = stencil.field_info[name]
        for axis, size, start in zip(info.axes, shapes[name], origins[name], strict=False):
            room[axis].append(build.index(size) - start - info.boundary["IJK".index(axis)][1])
    least = functools.partial(build.op, "min")
    return tuple(functools.reduce(least, sizes) if sizes else build.ONE for sizes in room.values())


def requirements(
    stencil: Checked, shapes: Shapes | None, origins: Shapes, domain: Position
) -> list[Requirement]:
    """What keeps every unchecked access inside its array, less what is certain. Sizes may be left out."""
    sizes = tuple(map(build.index, domain))
    found = list(_domain_requirements(stencil, sizes))
    for name in used_fields(stencil):
        variable, origin = stencil.parameters[name], tuple(map(build.index, origins[name]))
        shape = None if shapes is None else tuple(map(build.index, shapes[name]))
        found += _field_requirements(variable, shape, origin)
        for dim, name_of_axis in enumerate(variable.axes if variable in stencil.footprints else ""):
            axis = "IJK".index(name_of_axis)
            accesses = stencil.footprints[variable][axis]
            length = None if shape is None else shape[dim]
            found += _axis_requirements(
                accesses, name_of_axis, origin[dim], sizes[axis], length, stencil.least[axis]
            )
    unique: dict[object, Requirement] = {}
    for each in found:
        if each.holds is not build.TRUE:
            unique.setdefault(each if each.holds is build.FALSE else each.holds, each)
    return list(unique.values())


def bounds(span: Span, size: Expr, least: int = 0) -> tuple[Expr, Expr]:
    """The start and stop of a span on an axis of `size >= least` points."""
    low, low_from_end, high, high_from_end = span
    if low <= least + low_from_end:
        start = size + int(low_from_end)
    else:
        start = (
            build.const(low) if low_from_end == -inf else build.maximum(int(low), size + int(low_from_end))
        )
    if high <= least + high_from_end:
        return start, build.const(high)
    stop = size + int(high_from_end)
    return start, stop if high == inf else build.minimum(int(high), stop)


def _domain_requirements(stencil: Checked, domain: tuple[Expr, ...]) -> Iterator[Requirement]:
    for axis, size in zip("IJK", domain, strict=True):
        yield Requirement(build.compare("ge", size, 0), f"the domain is negative along {axis}")
        yield Requirement(build.compare("le", size, limits.POSITION), f"the domain is too large along {axis}")
    if stencil.min_levels:
        message = f"the domain is too small along K: the intervals need at least {stencil.min_levels} levels"
        yield Requirement(build.compare("ge", domain[2], stencil.min_levels), message)


def _field_requirements(
    variable: Variable, shape: tuple[Expr, ...] | None, origin: tuple[Expr, ...]
) -> Iterator[Requirement]:
    name, spatial = variable.name, len(variable.axes)
    for start in origin[:spatial]:
        # Sums of positions must not wrap around.
        message = f"the origin of field '{name}' is out of range"
        yield Requirement(build.compare("le", start, limits.POSITION), message, name)
        yield Requirement(build.compare("ge", start, -limits.POSITION), message, name)
    for dim, size in enumerate(variable.data_dims, spatial):
        message = f"the origin of field '{name}' must be 0 along its data dimensions"
        yield Requirement(build.compare("eq", origin[dim], 0), message, name)
        if shape is not None:
            message = f"field '{name}' must have the data dimensions {variable.data_dims}"
            yield Requirement(build.compare("eq", shape[dim], size), message, name)


def _axis_requirements(
    accesses: Mapping[tuple[Span, int], Access],
    axis: str,
    origin: Expr,
    size: Expr,
    length: Expr | None,
    least: int,
) -> Iterator[Requirement]:
    """Accesses that reach from edge to edge give one bound at each end; others only if they pass those."""
    touched = {span.shifted(offset): access for (span, offset), access in accesses.items()}
    # A region can be empty in a narrow domain, and then asks for nothing.
    certain = [span for span in touched if axis == "K" or (span.low_from_end, span.high) == (-inf, inf)]
    first = min((span for span in certain if span.low > -inf), key=lambda span: span.low, default=None)
    ending = (span for span in certain if span.high_from_end < inf)
    last = max(ending, key=lambda span: span.high_from_end, default=None)
    for span, access in touched.items():
        start, stop = bounds(span, size, least)
        name = access.variable.name
        vacuous = build.FALSE if span in certain else build.compare("ge", start, stop)
        if span is first or first is None or span.lowest(least) < first.low:
            message = f"the origin of field '{name}' is too small along {axis} for the access at {access.loc}"
            yield Requirement(build.op("or", vacuous, build.compare("ge", origin + start, 0)), message, name)
        if length is not None and (span is last or last is None or span.overhang(least) > last.high_from_end):
            message = f"field '{name}' is too small along {axis}, or the domain too large, "
            fits = build.compare("le", origin + stop, length)
            yield Requirement(build.op("or", vacuous, fits), f"{message}for the access at {access.loc}", name)
