"""The order of axes that suits the memory, and layouts for new buffers that suit that order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from isotach.analysis.cost import COMPONENTS, THIN, cost
from isotach.analysis.regions import find_regions
from isotach.analysis.stages import Stage
from isotach.ir import Buffer, BufferRef, Expr, HostCall, Program, visit
from isotach.ir.affine import affine, difference
from isotach.ir.groups import rebound_together

# A depth beyond any buffer's.
_OUTERMOST = 64.0
_HEAVY_PER_ACCESS = 20


def _thin_axes(stages: Sequence[Stage]) -> set[str]:
    """Those along which the stages are a slice, and so no loop is worth having inside another."""
    lengths: dict[str, set[int]] = {}
    for stage in stages:
        for axis in stage.all_axes:
            lengths.setdefault(axis.name, set()).add(difference(axis.stop, axis.start) or THIN + 1)
    swept = {sweep.axis.name for stage in stages for sweep in stage.sweeps}
    thin = {name for name, own in lengths.items() if 1 in own and max(own) <= THIN}
    short = {name for name, own in lengths.items() if max(own) <= COMPONENTS}
    if short - thin and len(short) < len(lengths) and _dwarfs_gathers(stages):
        thin |= short
    return thin - swept


def _dwarfs_gathers(stages: Sequence[Stage]) -> bool:
    """Whether the work is so heavy that full vectors matter more than contiguous ones."""
    accesses = sum(len(stage.accesses) for stage in stages)
    return sum(cost(stage.nodes) for stage in stages) >= _HEAVY_PER_ACCESS * accesses


def _depths(stages: Sequence[Stage], table: Mapping[str, Buffer], thin: Collection[str]) -> dict[str, float]:
    """For each axis, how far from the contiguous dimension the buffers that know their layout put it."""
    totals: dict[str, list[float]] = {}
    seen = set()
    for stage in stages:
        names = [axis.name for axis in stage.all_axes]
        for access in stage.accesses:
            order = table[access.buffer].order
            if order is None or access.indices is None or access in seen:
                continue
            seen.add(access)
            placed = [
                (name, depth + 0.5 * _is_indirect(access.indices[dim], name))
                for depth, dim in enumerate(reversed(order))
                for name in names
                if name in access.indices[dim].free
            ]
            # A field of fewer axes is smaller, and says less about the order.
            weight = 8.0 ** len({name for name, _ in placed}) * (1.5 if access in stage.stores else 1.0)
            for name, depth in placed:
                total = totals.setdefault(name, [0.0, 0.0])
                total[0] += weight * depth
                total[1] += weight
    return {name: depth / weight + _OUTERMOST * (name in thin) for name, (depth, weight) in totals.items()}


def _is_indirect(index: Expr, name: str) -> bool:
    return not any(term.op == "var" and term.value == name for term in affine(index).terms)


def axis_order(stages: Sequence[Stage], table: Mapping[str, Buffer]) -> list[str]:
    """The names of all axes and sweeps, from the longest stride to the shortest."""
    depths = _depths(stages, table, _thin_axes(stages))
    names = dict.fromkeys(axis.name for stage in stages for axis in stage.all_axes)
    widest = max((stage.all_axes for stage in stages), key=len, default=())
    default = {axis.name: len(widest) - 1.0 - place for place, axis in enumerate(widest)}
    return sorted(names, key=lambda name: -depths.get(name, default.get(name, 0.0) + 8 * bool(depths)))


def vector_axis(stages: Sequence[Stage], order: Sequence[str]) -> str | None:
    """The innermost axis that is nowhere a sweep."""
    swept = {sweep.axis.name for stage in stages for sweep in stage.sweeps}
    return next((name for name in reversed(order) if name not in swept), None)


def neighbour_rows(stage: Stage, table: Mapping[str, Buffer]) -> set[str]:
    """The axes along which it loads contiguous rows that a table picks.

    Beside a sweep along one of them, each such load would be a gather, as no transposed copy holds it.
    """
    found: set[str] = set()
    for name, indices in stage.reads:
        if indices and (order := table[name].order) and not (along := indices[order[-1]]).reads_memory:
            picks = (index.free for index in indices if index.reads_memory)
            if any(free & stage.local_names and free.isdisjoint(along.free) for free in picks):
                found.update(axis.name for axis in stage.axes if axis.name in along.free)
    return found


def _suited_orders(
    stages: Sequence[Stage], table: Mapping[str, Buffer], complete: bool
) -> Iterator[tuple[str, tuple[int, ...]]]:
    """For buffers that have no order yet, the one in which the stages meet their elements."""
    prevailing, thin = None, _thin_axes(stages)
    for stage in stages:
        unsettled = [a for a in stage.accesses if a.indices is not None and table[a.buffer].order is None]
        if not unsettled:
            continue
        depths = _depths([stage], table, thin)
        if len(depths) < len(stage.all_axes):
            depths = prevailing = prevailing or _depths(stages, table, thin)
        for access in unsettled:
            found = [[depths[n] for n in depths if n in index.free] for index in access.indices or ()]
            if all(found) if complete else sum(map(bool, found)) > 1:
                keys = [min(values, default=99.0) for values in found]
                yield access.buffer, tuple(sorted(range(len(keys)), key=lambda dim: -keys[dim]))


def choose_layouts(program: Program) -> Program:
    """Lay each temporary out like the buffers that it is computed from or into."""
    table = program.buffer_table()

    def settle(name: str, order: tuple[int, ...] | None = None) -> None:
        buffer = table[name]
        if buffer.order is None:
            order = tuple(range(buffer.rank)) if order is None else order
            table[name] = replace(buffer, order=order, dense=buffer.kind != "argument")

    swapped = rebound_together(visit.outer_statements(program.body))
    for group in swapped:
        leader = min(group, key=lambda name: (table[name].kind != "argument", table[name].order is None))
        settle(leader)
        dense = all(table[name].dense for name in group if table[name].kind == "argument")
        # A result keeps the order that Python expects of it, and then the code must serve any strides.
        own = {
            name: table[name].order for name in group if table[name].kind == "result" and table[name].order
        }
        dense &= all(order == table[leader].order for order in own.values())
        for name in group:
            table[name] = replace(table[name], order=own.get(name, table[leader].order), dense=dense)
    for buffer in program.buffers:
        if buffer.kind != "temporary":
            settle(buffer.name)
    for stmt in visit.statements(program.body):
        if isinstance(stmt, HostCall):
            for operand in stmt.args:
                if isinstance(operand, BufferRef):
                    settle(operand.buffer)
    regions = find_regions(program)[0]
    # An access that runs along every dimension says the most, so those have the first word.
    for complete in (True, False):
        for region in regions:
            for name, order in _suited_orders(region.stages, table, complete):
                settle(name, order)
    for name in table:
        settle(name)
        if table[name].kind != "argument" and not any(name in group for group in swapped):
            table[name] = replace(table[name], dense=True)
    return replace(program, buffers=tuple(table.values()))
