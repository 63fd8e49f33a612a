"""Name and number the axes of stages alike, since only axes of one name fuse, and best at offset zero."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from isotach.analysis.footprints import fills_its_box
from isotach.analysis.regions import Region, map_regions
from isotach.analysis.stages import Access, Stage, Sweep, units
from isotach.ir import Axis, Expr, Program, Rewriter, axis_name, build, substitution, visit
from isotach.ir.affine import affine, difference

# An axis's new name, and what is added to the new variable to give the old.
_Moves = Mapping[str, tuple[str, int]]


def align_axes(program: Program) -> Program:
    return map_regions(program, align)


def align(region: Region) -> None:
    has_sweeps = any(stage.sweeps for stage in region.stages)
    stages = _like_the_widest(region.stages) if has_sweeps else _with_edge_axes(region)
    readers: dict[str, list[tuple[Stage, Access]]] = {}
    for number in reversed(range(len(stages))):
        stage = stages[number]
        if stage.store and stage.store.buffer in region.private:
            moves = _towards_readers(stage, readers.get(stage.store.buffer, ()))
        else:
            moves = {name: (new, 0) for name, new in _after_dimensions([stage], stage.axes).items()}
        stage = stages[number] = _moved(stage, moves, stage.sweeps)
        for read in stage.reads:
            if read.buffer in region.private:
                readers.setdefault(read.buffer, []).append((stage, read))
    region.stages = [stage for unit in units(stages) for stage in _with_named_sweep(unit, region)]


def _like_the_widest(stages: list[Stage]) -> list[Stage]:
    """In a loop over a leading axis, a plane such as a flux takes the axes of the fields that it meets."""
    if all(sweep.axis.name in _USUAL for stage in stages for sweep in stage.sweeps):
        return stages

    def rank(stage: Stage) -> int:
        return max((len(store.indices or ()) for store in stage.stores), default=0)

    def dimensions(stage: Stage) -> Iterator[tuple[tuple[str, int], str]]:
        for buffer, indices in stage.accesses:
            for dim, index in enumerate(indices or ()):
                yield from (((buffer, dim), a.name) for a in stage.axes if a.var in affine(index).terms)

    widest, stages = max(map(rank, stages)), list(stages)
    names = dict(
        pair for stage in stages if stage.sweeps and rank(stage) == widest for pair in dimensions(stage)
    )
    for number, stage in enumerate(stages):
        moves = {own: (names[place], 0) for place, own in dimensions(stage) if place in names}
        if rank(stage) < widest and len(moves) == len(stage.axes):
            stages[number] = _moved(stage, moves, stage.sweeps)
            names = dict(dimensions(stages[number])) | names
    return stages


def _with_edge_axes(region: Region) -> list[Stage]:
    """A store to one row gets an axis of length 1 across the rows, so that it can join its neighbours."""
    present = {axis.name for stage in region.stages if len(stage.axes) > 1 for axis in stage.axes}
    written = {write.buffer for stage in region.stages for write in stage.writes}

    def widened(stage: Stage) -> Stage:
        store = stage.store
        if not (store and stage.axes and len(store.indices) > len(stage.axes)) or stage.has_loops:
            return stage
        dim = (region.table[store.buffer].order or (0,))[0]
        row, name = store.indices[dim], axis_name(dim)
        if name not in present or stage.axis(name) or stage.can_fail:
            return stage
        if row.reads_memory or not row.free.isdisjoint(stage.local_names):
            return stage

        def along(indices: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
            gap = difference(indices[dim], row) if len(indices) == len(store.indices) else None
            return None if gap is None else (*indices[:dim], build.var(name) + gap, *indices[dim + 1 :])

        def rule(node: Expr) -> Expr:
            tied = node.op == "load" and node.value in written
            return build.load(node.value, node.dtype, along(node.args) or node.args) if tied else node

        if any(read.buffer in written and not along(read.indices or ()) for read in stage.reads):
            return stage
        moved = replace(store, indices=along(store.indices) or (), value=Rewriter(rule)(store.value))
        return Stage((Axis(name, row, row + 1), *stage.axes), (moved,), (), stage.loc, stage.overlaps)

    return list(map(widened, region.stages))


def _towards_readers(stage: Stage, readers: Sequence[tuple[Stage, Access]]) -> _Moves:
    """A temporary is computed along the axes on which it is read, and if possible at the same points."""
    assert stage.store is not None
    moves = {}
    for dim, stored in enumerate(stage.store.indices):
        wanted = dict.fromkeys((read.indices[dim], reader.axes) for reader, read in readers if read.indices)
        for axis in (axis for axis in stage.axes if axis.name in stored.free):
            found = [
                (theirs.name, shift)
                for index, axes in wanted
                for theirs in axes
                if theirs.name in index.free
                and (shift := difference(index - theirs.var, stored - axis.var)) is not None
            ]
            if found and len(found) == len(wanted) and len({name for name, _ in found}) == 1:
                shifts = [shift for _, shift in found]
                move = found[0][0], max(min(shifts), min(max(shifts), 0))
                if move != (axis.name, 0):
                    moves[axis.name] = move
    return moves if moves and fills_its_box(stage, len(stage.sweeps)) else {}


def _after_dimensions(stages: Sequence[Stage], axes: Sequence[Axis]) -> dict[str, str]:
    """For the variables of absorbed loops, the usual name of the dimension along which they store."""
    names = {}
    for axis in axes:
        dims = {
            dim
            for stage in stages
            for store in stage.stores
            for dim, index in enumerate(store.indices or ())
            if axis.name in index.free and axis.var in affine(index).terms
        }
        if len(dims) == 1 and axis.name not in _USUAL:
            names[axis.name] = axis_name(dims.pop())
    return names


_USUAL = frozenset(map(axis_name, range(32)))


def _with_named_sweep(unit: list[Stage], region: Region) -> list[Stage]:
    if not unit[0].sweeps or any(len(stage.sweeps) > 1 for stage in unit):
        return unit
    (sweep,) = unit[0].sweeps
    visible = [stage for stage in unit if any(store.buffer not in region.private for store in stage.stores)]
    name = _after_dimensions(visible or unit, [sweep.axis]).get(sweep.axis.name)
    if name is None or any(name in stage.local_names for stage in unit):
        return unit
    renamed = (replace(sweep, axis=sweep.axis._replace(name=name)),)
    return [_moved(stage, {sweep.axis.name: (name, 0)}, renamed) for stage in unit]


def _moved(stage: Stage, moves: _Moves, sweeps: tuple[Sweep, ...]) -> Stage:
    if not moves:
        return stage
    names = [moves.get(axis.name, (axis.name, 0))[0] for axis in stage.axes]
    others = {
        *(sweep.axis.name for sweep in sweeps),
        *stage.local_names.difference(a.name for a in stage.axes),
    }
    if len(set(names)) < len(names) or not others.isdisjoint(names):
        return stage
    move = substitution({old: build.var(new) + shift for old, (new, shift) in moves.items()})
    shifts = [moves.get(axis.name, ("", 0))[1] for axis in stage.axes]
    axes = tuple(
        Axis(name, move(axis.start) - shift, move(axis.stop) - shift)
        for axis, name, shift in zip(stage.axes, names, shifts, strict=True)
    )
    body = tuple(visit.map_exprs(stmt, move) for stmt in stage.body)
    return Stage(axes, body, sweeps, stage.loc, stage.overlaps)
