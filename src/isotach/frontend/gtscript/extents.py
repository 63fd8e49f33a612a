"""How far past the domain each statement runs and each variable is needed, found from last to first."""

from __future__ import annotations

from math import inf

from isotach.analysis.boxes import Span
from isotach.errors import CompileError
from isotach.frontend.gtscript.nodes import NO_EXTENT, NO_MASK, Access, Extent, IntervalBlock, Use, Variable

# A region's bound this far out stands for no bound at all.
_FAR = 10_000


def infer_extents(blocks: list[IntervalBlock]) -> dict[Variable, Extent]:
    """Set each stage's extent, drop its uses in far-away regions, and return each variable's extent."""
    extents: dict[Variable, Extent] = {}
    # For each variable, a read at an offset that its extent goes back to.
    causes: dict[Variable, Access] = {}
    writes: dict[Variable, Access] = {}
    for block in reversed(blocks):
        for stage in reversed(block.stages):
            extent, cause = NO_EXTENT, None
            for use in stage.uses:
                if use.is_write:
                    variable = use.access.variable
                    writes[variable] = use.access
                    extent = _union(extent, extents.setdefault(variable, NO_EXTENT))
                    cause = cause or causes.get(variable)
            stage.extent, live = extent, []
            for use in stage.uses:
                if (reach := _reach(use, extent)) is None:
                    continue
                live.append(use)
                variable = use.access.variable
                known = extents.get(variable)
                if reach != known:
                    extents[variable] = reach if known is None else _union(known, reach)
                    if reach != NO_EXTENT:
                        causes.setdefault(
                            variable, use.access if use.access.is_sideways else cause or use.access
                        )
            stage.uses = live
    for variable, write in reversed(writes.items()):
        if variable.is_parameter and extents[variable] != NO_EXTENT:
            raise _written_with_extent(write, causes[variable])
    return extents


def _written_with_extent(write: Access, cause: Access) -> CompileError:
    name, other = write.variable.name, cause.variable.name
    message = f"the parameter '{name}' is written at {write.loc}, but is also needed outside the domain, "
    message += (
        "being read here at an offset" if cause.variable is write.variable else f"for this read of '{other}'"
    )
    hint = f"work on a temporary, and assign '{name}' from it in a statement of its own"
    return CompileError(message, cause.loc, hint)


def _union(a: Extent, b: Extent) -> Extent:
    return a if a == b else (min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3]))


def _reach(use: Use, extent: Extent) -> Extent | None:
    di, dj, _ = use.access.offset
    if use.mask is NO_MASK:
        return (extent[0] + di, extent[1] + di, extent[2] + dj, extent[3] + dj) if di or dj else extent
    along_i = _masked_reach(use.mask[0], extent[0], extent[1], di)
    along_j = _masked_reach(use.mask[1], extent[2], extent[3], dj)
    return along_i + along_j if along_i and along_j else None


def _masked_reach(span: Span, low: int, high: int, offset: int) -> tuple[int, int] | None:
    """An access in a region counts only as far as it sticks out past the edge that the region is tied to."""
    starts_at_end, stops_at_start = span.low_from_end > -_FAR, span.high < _FAR
    if stops_at_start and not starts_at_end and span.low < low and span.high <= low:
        return None
    if starts_at_end and not stops_at_start and span.high_from_end > high and span.low_from_end > high:
        return None
    lowest = inf if starts_at_end else max(low, span.low) + offset
    highest = -inf if stops_at_start else min(high, span.high_from_end) + offset
    return int(min(lowest, 0)), int(max(highest, 0))
