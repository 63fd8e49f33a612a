"""Fuse stages into loops, one axis at a time from the outside in.

Stages share a loop when all that ties them is a constant distance along its axis. A stage that needs
values from ahead runs that many iterations late, and a temporary then needs only the rows in between.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from isotach.analysis.cost import is_thin
from isotach.analysis.dependence import Track, position, varying_names
from isotach.analysis.stages import Stage, Sweep, units
from isotach.ir import Axis, Expr, For, If, Stmt, build, substitution, visit
from isotach.ir.affine import at_most
from isotach.schedule.rows import Guarded, RowMaker
from isotach.schedule.slabs import SlabMaker

_MOST_SKEW = 64
# So many corners in a row end a loop, and run between it and the next.
_CROWD = 9


class _Use(NamedTuple):
    """How some stages touch a buffer along one axis. Without a track, the offsets mean nothing."""

    track: Track | None
    low: int
    high: int
    writes: bool

    def union(self, other: _Use) -> _Use:
        track = self.track if self.track == other.track else None
        return _Use(track, min(self.low, other.low), max(self.high, other.high), self.writes or other.writes)


class _Unit(NamedTuple):
    """Stages that enter a loop together."""

    members: list[Guarded]
    uses: dict[str, _Use]
    # Whether the loop is their own sweep, and which way it runs.
    backward: bool | None


class LoopMaker:
    def __init__(
        self,
        stages: Sequence[Stage],
        order: Sequence[str],
        vector: str | None,
        private: Collection[str],
        row_work: float,
        slabs: SlabMaker | None = None,
        apart: Collection[str] = (),
    ) -> None:
        """Along the axes in `apart`, no two stages share a loop that need not."""
        self._apart = apart
        self._order, self._vector, self._slabs = order, vector, slabs
        self._varying = varying_names(stages)
        axes = dict.fromkeys(axis for stage in stages for axis in stage.all_axes)
        self._long_axes = {axis.name for axis in axes if not is_thin(axis)}
        self._users = Counter(
            name
            for stage in stages
            for name in {access.buffer for access in stage.accesses}
            if name in private
        )
        # Temporaries whose values do not outlive one iteration of the loops made so far.
        self.short_lived = set(self._users)
        self.rows = RowMaker(self._users, self.short_lived, row_work)
        # For each temporary and dimension, how many neighbouring indices are alive at once.
        self.windows: dict[str, dict[int, int]] = {}

    def nest(self, items: list[Guarded]) -> list[Stmt]:
        slabs = self._slabs
        if slabs is None or not slabs.fits(items):
            return self._nest(items)
        before, items, after = slabs.stage(items)
        self._slabs = None
        loops = self._nest(items)
        self._slabs = slabs
        return before + loops + after

    def _nest(self, items: list[Guarded]) -> list[Stmt]:
        out: list[Stmt] = []
        pending = self._units(items)
        start = 0
        while start < len(pending):
            stop = start
            while stop < len(pending) and self._is_row(pending[stop], self._vector):
                stop += 1
            if stop > start:
                out += self.rows.make([item for unit in pending[start:stop] for item in unit])
                start = stop
                continue
            axis, run = self._longest_run(pending, start)
            run = self._without_deferred(axis, run, pending, start)
            start += len(run)
            members = [item for unit in run for item in unit.members]
            out += self.rows.make(members) if self._is_row(members, axis) else self._loop(axis, run)
        return out

    @staticmethod
    def _units(items: list[Guarded]) -> list[list[Guarded]]:
        rest = iter(items)
        return [[next(rest) for _ in unit] for unit in units([item.stage for item in items])]

    @staticmethod
    def _is_row(items: list[Guarded], axis: str | None) -> bool:
        return not any(
            item.stage.sweeps or any(own.name != axis for own in item.stage.axes) for item in items
        )

    def _longest_run(self, pending: list[list[Guarded]], start: int) -> tuple[str, list[_Unit]]:
        axis, first = next(
            (name, unit)
            for name in self._order
            if name != self._vector and (unit := self._along(pending[start], name)) is not None
        )
        run, seen, backward = [first], dict(first.uses), first.backward
        # A sweep that belongs outside this loop does not join it.
        outer = self._order[: self._order.index(axis)]
        joins = axis not in self._apart and self._has_plain_bounds(first, axis)
        joins = joins and not self._is_corner(pending[start], axis)
        for number in range(start + 1, len(pending) if joins else 0):
            ahead = pending[number : number + _CROWD]
            if len(ahead) == _CROWD and all(self._is_corner(unit, axis) for unit in ahead):
                break
            unit = self._along(pending[number], axis)
            if (
                unit is None
                or any(sweep.axis.name in outer for sweep in unit.members[0].stage.sweeps[:1])
                or not self._has_plain_bounds(unit, axis)
                or {backward, unit.backward} == {True, False}
                or (self._slabs and self._slabs.spoils(axis, first.members, unit.members))
            ):
                break
            joint = {name: use.union(seen[name]) for name, use in unit.uses.items() if name in seen}
            if any(
                use.writes and (use.track is None or use.high - use.low > _MOST_SKEW)
                for use in joint.values()
            ):
                break
            seen |= unit.uses | joint
            backward = unit.backward if backward is None else backward
            run.append(unit)
        return axis, run

    def _without_deferred(
        self, axis: str, run: list[_Unit], pending: list[list[Guarded]], start: int
    ) -> list[_Unit]:
        """Leave to the next loop the units that only feed later ones, and reorder `pending` to match."""
        stop = start + len(run)
        if len(run) == 1 or stop == len(pending) or self._is_row(pending[stop], self._vector):
            return run
        later = {a.buffer for unit in pending[stop:] for item in unit for a in item.stage.accesses}
        if not (deferred := _best_to_defer(run, later, self._users)):
            return run
        kept, moved = ([u for n, u in enumerate(run) if (n in deferred) == side] for side in (False, True))
        reordered = [unit.members for unit in (*kept, *moved)] + pending[stop:]
        next_axis, next_run = self._longest_run(reordered, len(kept))
        if next_axis != axis or len(next_run) <= len(moved):
            return run
        pending[start:] = reordered
        return kept

    def _is_corner(self, unit: list[Guarded], axis: str) -> bool:
        """Whether it updates a few rows of an argument. Each such skews a loop, and adds a test to it."""
        stage = unit[0].stage
        if axis not in self._long_axes or stage.sweeps or any(w.buffer in self._users for w in stage.writes):
            return False
        own = stage.axis(axis)
        return own is not None and is_thin(own)

    def _along(self, members: list[Guarded], axis: str) -> _Unit | None:
        """The stages as a unit of a loop along `axis`, if that loop may be their outermost."""
        sweeps = members[0].stage.sweeps
        own_sweep = bool(sweeps) and sweeps[0].axis.name == axis
        if not own_sweep and not all(item.stage.axis(axis) for item in members):
            return None
        uses: dict[str, _Use] = {}
        for item in members:
            for number, access in enumerate(item.stage.accesses):
                at = position(access, axis, self._varying)
                writes = number < len(item.stage.writes)
                use = _Use(at.track, at.offset, at.offset, writes) if at else _Use(None, 0, 0, writes)
                uses[access.buffer] = use.union(uses.get(access.buffer, use))
        unit = _Unit(members, uses, sweeps[0].backward if own_sweep else None)
        if sweeps and not own_sweep:
            columns_apart = all(use.track and use.low == use.high for use in uses.values() if use.writes)
            return unit if columns_apart and self._has_plain_bounds(unit, axis) else None
        return unit

    @staticmethod
    def _has_plain_bounds(unit: _Unit, axis: str) -> bool:
        for item in unit.members:
            own = _range(item.stage, axis)
            unbound = [other.name for other in item.stage.all_axes]
            if any(
                b.reads_memory or b.can_fail or not b.free.isdisjoint(unbound) for b in (own.start, own.stop)
            ):
                return False
        return True

    def _loop(self, axis: str, run: list[_Unit]) -> list[Stmt]:
        backward = any(unit.backward for unit in run)
        delays = self._delays(run, -1 if backward else 1)
        self._fold(run, delays)
        placed = [(item, delay) for unit, delay in zip(run, delays, strict=True) for item in unit.members]
        ranges = [_range(item.stage, axis) for item, _ in placed]
        starts = [own.start + delay for own, (_, delay) in zip(ranges, placed, strict=True)]
        stops = [own.stop + delay for own, (_, delay) in zip(ranges, placed, strict=True)]
        loop = hull(axis, starts, stops)
        common = [guard for guard in placed[0][0].guards if all(guard in item.guards for item, _ in placed)]
        inner: list[Guarded] = []
        sweeps: dict[tuple[int, int], Sweep] = {}
        for (item, delay), start, stop in zip(placed, starts, stops, strict=True):
            guards = [guard for guard in item.guards if guard not in common]
            if not at_most(start, loop.start):
                guards.append(build.op("ge", loop.var, start))
            if not at_most(loop.stop, stop):
                guards.append(build.op("lt", loop.var, stop))
            inner.append(Guarded(_inside(item.stage, axis, delay, sweeps), tuple(guards)))
        nest: Stmt = For(loop, tuple(self.nest(inner)), backward, loc=placed[0][0].stage.loc)
        # A loop in which nothing would run may still be long.
        wanted = dict.fromkeys(build.all_of(g for g in item.guards if g not in common) for item, _ in placed)
        if build.TRUE not in wanted:
            common.append(reduce(partial(build.op, "or"), wanted))
        return [If(build.all_of(common), (nest,)) if common else nest]

    @staticmethod
    def _delays(run: list[_Unit], sign: int) -> list[int]:
        """What to add to each unit's coordinate to get the loop's: producers run as late as they may."""
        # Per buffer, how soon after the loop passes an element later units touch it, and write it.
        first_touch: dict[str, int] = {}
        first_write: dict[str, int] = {}
        delays = []
        for unit in reversed(run):
            spans = {name: sorted((sign * use.low, sign * use.high)) for name, use in unit.uses.items()}
            limits = [
                later[name] + spans[name][0]
                for name, use in unit.uses.items()
                if name in (later := first_touch if use.writes else first_write)
            ]
            delay = min(limits, default=0)
            delays.append(sign * delay)
            for name, use in unit.uses.items():
                for later in (first_touch, first_write) if use.writes else (first_touch,):
                    later[name] = min(later.get(name, delay - spans[name][1]), delay - spans[name][1])
        return delays[::-1]

    def _fold(self, run: list[_Unit], delays: list[int]) -> None:
        present = Counter(
            name for unit in run for item in unit.members for name in {a.buffer for a in item.stage.accesses}
        )
        lives: dict[str, _Use] = {}
        for unit, delay in zip(run, delays, strict=True):
            for name, use in unit.uses.items():
                if name in self.short_lived:
                    moved = use._replace(low=use.low - delay, high=use.high - delay)
                    lives[name] = moved.union(lives.get(name, moved))
        for name, life in lives.items():
            foldable = present[name] == self._users[name] and life.track is not None and life.track.scale == 1
            if foldable and life.track is not None and life.high - life.low <= 2 * _MOST_SKEW:
                self.windows.setdefault(name, {})[life.track.dim] = life.high - life.low + 1
            if not foldable or life.high > life.low:
                self.short_lived.discard(name)


def _best_to_defer(run: Sequence[_Unit], later: Collection[str], private: Collection[str]) -> set[int]:
    """The units that can follow the rest of the run, and then leave least to carry over to `later` users."""
    if any(item.stage.can_fail for unit in run for item in unit.members):
        return set()
    users = Counter(name for unit in run for name, use in unit.uses.items() if use.track)
    wanted = set(later)

    def carried(name: str) -> int:
        """A temporary must be both stored and loaded again."""
        return (1 + (name in private)) * (users[name] > 0 and name in wanted)

    deferred: list[int] = []
    # The buffers of the units that stay, and whether they write them.
    passed: dict[str, bool] = {}
    saved = most = count = 0
    for number in reversed(range(len(run))):
        uses = run[number].uses
        feeds = any(use.writes and name in private and name in wanted for name, use in uses.items())
        is_tied = any(name in passed and (use.writes or passed[name]) for name, use in uses.items())
        if is_tied or not feeds or len(deferred) + 1 == len(run):
            passed |= {name: use.writes or passed.get(name, False) for name, use in uses.items()}
            continue
        saved += sum(map(carried, uses))
        users.subtract(name for name, use in uses.items() if use.track)
        wanted.update(uses)
        saved -= sum(map(carried, uses))
        deferred.append(number)
        if saved > most:
            most, count = saved, len(deferred)
    return set(deferred[:count])


def hull(name: str, starts: Sequence[Expr], stops: Sequence[Expr]) -> Axis:
    """The shortest range that holds all the given ones."""
    return Axis(name, _extreme(starts, "min"), _extreme(stops, "max"))


def _extreme(values: Sequence[Expr], which: str) -> Expr:
    def beats(a: Expr, b: Expr) -> bool:
        return at_most(a, b) if which == "min" else at_most(b, a)

    kept: list[Expr] = []
    for value in dict.fromkeys(values):
        if not any(beats(other, value) for other in kept[:8]):
            kept = [other for other in kept[:8] if not beats(value, other)] + kept[8:] + [value]
    result = kept[0]
    for value in kept[1:]:
        result = build.op(which, result, value)
    return result


def _range(stage: Stage, axis: str) -> Axis:
    return next(own for own in stage.all_axes if own.name == axis)


def _inside(stage: Stage, axis: str, delay: int, moved_sweeps: dict[tuple[int, int], Sweep]) -> Stage:
    """A stage as one iteration of the loop along `axis` sees it."""
    axes = tuple(own for own in stage.axes if own.name != axis)
    sweeps = stage.sweeps if len(axes) < len(stage.axes) else stage.sweeps[1:]
    if not delay:
        return stage.within(axes, sweeps)
    move = substitution({axis: build.var(axis) - delay})

    def moved(own: Axis) -> Axis:
        return Axis(own.name, move(own.start), move(own.stop))

    return replace(
        stage,
        axes=tuple(map(moved, axes)),
        sweeps=tuple(moved_sweeps.setdefault((id(s), delay), replace(s, axis=moved(s.axis))) for s in sweeps),
        body=tuple(visit.map_exprs(stmt, move) for stmt in stage.body),
    )
