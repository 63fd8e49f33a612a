"""How the points of stages depend on each other along an axis."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from isotach.analysis.footprints import disjoint
from isotach.analysis.stages import Access, Stage
from isotach.ir import Expr
from isotach.ir.affine import affine, difference

# Recurrences that widen on every round never settle; real chains settle in two or three.
_MOST_ROUNDS = 8
# Redundant work and ring buffers grow with the reach, so fusing further than this does not pay.
MOST_REACH = 16


class Track(NamedTuple):
    """How a dimension follows an axis. Accesses on one track are a constant distance apart."""

    dim: int
    scale: int
    rest: frozenset[tuple[Expr, int]]
    remainder: int


class Position(NamedTuple):
    track: Track
    offset: int


@lru_cache(maxsize=1 << 15)
def _positions(indices: tuple[Expr, ...], axis: str) -> tuple[tuple[Position, frozenset[str]], ...]:
    found = []
    for dim, index in enumerate(indices):
        if axis not in index.free or index.reads_memory:
            continue
        form = affine(index)
        rest = {term: factor for term, factor in form.terms.items() if term.op != "var" or term.value != axis}
        if len(rest) < len(form.terms):
            (scale,) = (factor for term, factor in form.terms.items() if term not in rest)
            offset, remainder = divmod(form.constant, scale)
            track = Track(dim, scale, frozenset(rest.items()), remainder)
            found.append((Position(track, offset), frozenset().union(*(term.free for term in rest))))
    return tuple(found)


def position(access: Access, axis: str, varying: Collection[str]) -> Position | None:
    """Where an access lies along an axis, if an index is that axis plus something that is not `varying`."""
    if access.indices is not None:
        for found, others in _positions(access.indices, axis):
            if others.isdisjoint(varying):
                return found
    return None


def varying_names(stages: Iterable[Stage]) -> frozenset[str]:
    names: set[str] = set()
    for stage in stages:
        names |= stage.local_names
        names.update(sweep.axis.name for sweep in stage.sweeps)
    return frozenset(names)


def same_point(stage: Stage, a: Access, b: Access) -> bool:
    """Whether two accesses of a stage can only meet when one point makes both."""
    for axis in stage.axes:
        mine = position(a, axis.name, stage.local_names)
        apart = mine is None or mine != position(b, axis.name, stage.local_names)
        if apart and difference(axis.stop, axis.start) != 1:
            return False
    return a.indices is not None and b.indices is not None if stage.axes else True


def same_or_apart(a: Access, b: Access, varying: Collection[str] = ()) -> bool:
    """Whether one point's two accesses are certainly to one element, or certainly to two."""
    if a.indices is None or b.indices is None:
        return False
    if a == b:
        return not any(index.reads_memory for index in a.indices)
    pairs = zip(a.indices, b.indices, strict=True)
    return any(not x.reads_memory and x.free.isdisjoint(varying) and difference(x, y) for x, y in pairs)


def writes_by_buffer(stage: Stage) -> dict[str, list[Access]]:
    written: dict[str, list[Access]] = {}
    for write in stage.writes:
        written.setdefault(write.buffer, []).append(write)
    return written


def hazards(stage: Stage) -> list[Access]:
    """The accesses through which one point of a stage may meet what another writes."""
    written, fixed = writes_by_buffer(stage), len(stage.sweeps)
    return [
        access
        for access in stage.stores + stage.reads
        if not all(
            same_point(stage, write, access) or disjoint(stage, write, stage, access, fixed)
            for write in written.get(access.buffer, ())
        )
    ]


def offsets(stages: Sequence[Stage], axis: str) -> list[dict[str, Reach]] | None:
    """Per stage, the offsets along `axis` at which it touches each buffer that the stages write.

    None unless every stage has that parallel axis and each such buffer stays on one track.
    """
    varying = varying_names(stages)
    written = {write.buffer for stage in stages for write in stage.writes}
    tracks: dict[str, Track] = {}
    found = []
    for stage in stages:
        own = stage.axis(axis)
        if own is None or any(b.reads_memory or b.free & varying for b in (own.start, own.stop)):
            return None
        reaches: dict[str, Reach] = {}
        for number, access in enumerate(stage.accesses):
            if access.buffer in written:
                at = position(access, axis, varying)
                if at is None or tracks.setdefault(access.buffer, at.track) != at.track:
                    return None
                reach = Reach(at.offset, at.offset, number < len(stage.writes))
                reaches[access.buffer] = reach.union(reaches.get(access.buffer, reach))
        found.append(reaches)
    return found


class Reach(NamedTuple):
    low: int
    high: int
    writes: bool = False

    def union(self, other: Reach) -> Reach:
        return Reach(min(self.low, other.low), max(self.high, other.high), self.writes or other.writes)


def halos(stages: Sequence[Stage], axis: str, private: Collection[str]) -> list[Reach] | None:
    """How far past a tile each stage must run so that tiles along `axis` need nothing from each other.

    Each tile has its own copy of the `private` buffers. None if the stages cannot be tiled so.
    """
    if len(stages) == 1 and not stages[0].sweeps:
        own = stages[0].axis(axis)
        return [Reach(0, 0)] if own and not (own.start.reads_memory or own.stop.reads_memory) else None
    touched = offsets(stages, axis)
    if touched is None:
        return None
    grown = _grow(stages, touched, private)
    if grown is None:
        return None
    owners: dict[str, int] = {}
    for halo, reaches in zip(grown, touched, strict=True):
        for buffer, reach in reaches.items():
            stays_home = halo[:2] == (0, 0) and reach.low == reach.high == owners.setdefault(
                buffer, reach.low
            )
            if buffer not in private and not stays_home:
                return None
    return grown


def _grow(
    stages: Sequence[Stage], touched: list[dict[str, Reach]], private: Collection[str]
) -> list[Reach] | None:
    grown = [Reach(0, 0)] * len(stages)
    carried: dict[str, Reach] = {}
    for _ in range(_MOST_ROUNDS):
        needed: dict[str, Reach] = {}
        before = list(grown)
        for number in reversed(range(len(stages))):
            stage, halo = stages[number], grown[number]
            for buffer, reach in touched[number].items():
                # Within a sweep, an earlier stage reads on its next iteration what a later one wrote.
                for need in (needed.get(buffer), carried.get(buffer) if stage.sweeps else None):
                    if need and reach.writes and buffer in private:
                        halo = halo.union(Reach(need.low - reach.high, need.high - reach.low))
            grown[number] = halo
            for buffer in dict.fromkeys(
                read.buffer for read in stage.reads if read.buffer in touched[number]
            ):
                reach = touched[number][buffer]
                need = Reach(halo.low + reach.low, halo.high + reach.high)
                needed[buffer] = need.union(needed.get(buffer, need))
                if stage.sweeps and _written_later(stages, touched, number, buffer):
                    carried[buffer] = need.union(carried.get(buffer, need))
        if any(max(-halo.low, halo.high) > MOST_REACH for halo in grown):
            return None
        if (grown == before and _ > 0) or not carried:
            return grown
    return None


def _written_later(
    stages: Sequence[Stage], touched: list[dict[str, Reach]], reader: int, buffer: str
) -> bool:
    """Whether the reader's sweep holds a write of `buffer` that its next iteration may see."""
    sweep = stages[reader].sweeps[0]
    for number in range(reader, len(stages)):
        if stages[number].sweeps[:1] != (sweep,):
            break
        if buffer in touched[number] and touched[number][buffer].writes:
            return True
    return False


def margins(stages: Sequence[Stage], axis: str, private: Collection[str]) -> list[Reach] | None:
    """How far from each end of its share along `axis` each stage must stop, to need no other thread.

    The strips that are left between the shares are filled in after a barrier. Nothing is computed twice,
    so this also suits updates in place. `low` is the margin at the start and `high` that at the end.
    """
    if any(stage.sweeps or stage.can_fail for stage in stages):
        return None
    touched = offsets(stages, axis)
    if touched is None:
        return None
    late = [all(write.buffer in private for write in stage.writes) for stage in stages]
    lows = _margins(touched, late)
    highs = _margins(
        [{name: Reach(-r.high, -r.low, r.writes) for name, r in t.items()} for t in touched], late
    )
    return None if max(lows + highs, default=0) > MOST_REACH else list(map(Reach, lows, highs))


def _margins(touched: Sequence[Mapping[str, Reach]], late: Sequence[bool]) -> list[int]:
    """At the start of a share: the least margins, but the greatest for the `late` stages.

    Those make temporaries, which then seldom have to be kept from before the barrier until after it.
    """
    found = []
    # Per buffer, where the elements begin that earlier stages are done with, and have written.
    done: dict[str, int] = {}
    written: dict[str, int] = {}
    for reaches in touched:
        needs = (
            earlier[name] - reach.low
            for name, reach in reaches.items()
            if name in (earlier := done if reach.writes else written)
        )
        found.append(max((0, *needs)))
        for name, reach in reaches.items():
            for earlier in (done, written) if reach.writes else (done,):
                earlier[name] = max(earlier.get(name, found[-1] + reach.high), found[-1] + reach.high)
    # Per buffer, the first element that later stages touch, and write.
    wanted: dict[str, int] = {}
    changed: dict[str, int] = {}
    for number, reaches in reversed(list(enumerate(touched))):
        if late[number]:
            limits = (
                later[name] - reach.high
                for name, reach in reaches.items()
                if name in (later := wanted if reach.writes else changed)
            )
            found[number] = min(limits, default=found[number])
        for name, reach in reaches.items():
            for later in (wanted, changed) if reach.writes else (wanted,):
                later[name] = min(later.get(name, found[number] + reach.low), found[number] + reach.low)
    return found
