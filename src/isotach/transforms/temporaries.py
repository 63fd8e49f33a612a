"""Give each independent value of a temporary its own buffer, and drop what is never read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from isotach.analysis.footprints import (
    Span,
    cover_together,
    covers,
    disjoint,
    fills_its_box,
    footprint,
    unwritten_in_sweep,
)
from isotach.analysis.regions import Region, find_regions, handed_out, measured
from isotach.analysis.stages import Access, Stage, shared_sweeps
from isotach.ir import Allocate, Block, Kernel, Names, Program, Stmt, Store, visit
from isotach.ir.groups import connected

# A temporary written more often than this without a full overwrite is left as one value.
_MOST_PARTIAL_WRITES = 24
# So many writes are tried for whether they overwrite together what none does alone.
_MOST_PIECES = 5

# A buffer, the number of a stage, and whether that stores in it or reads it.
_Use = tuple[str, int, bool]


def split_temporaries(program: Program, prefix: str = "web.") -> Program:
    """A reused name then ties no values together, and scratch that kernels share becomes each one's own."""
    regions, rebuild = find_regions(program)
    seen = handed_out(program)
    webs = {id(region): _Webs(region, seen) for region in regions}
    for region in regions:
        seen |= webs[id(region)].exposed - region.private
    names = Names(prefix)
    return rebuild(lambda region: webs[id(region)].rename(seen, names))


class _Webs:
    """Joins each stage that reads a temporary with the stages whose stores it may see."""

    def __init__(self, region: Region, seen: set[str]) -> None:
        self._region = region
        self._links: list[list[_Use]] = []
        # The temporaries of which a value from before the kernel may be read.
        self.exposed: set[str] = set()
        self._writers: dict[str, list[int]] = {}
        for number, stage in enumerate(region.stages):
            for name in dict.fromkeys(store.buffer for store in stage.stores):
                self._writers.setdefault(name, []).append(number)
        earlier: dict[str, int] = {}
        for number, stage in enumerate(region.stages):
            for read in stage.reads:
                if read.buffer not in seen:
                    self._link(number, read, earlier.get(read.buffer, 0))
            for name in {store.buffer for store in stage.stores}:
                earlier[name] = earlier.get(name, 0) + 1

    def _link(self, reader: int, read: Access, earlier: int) -> None:
        stages, name = self._region.stages, read.buffer
        stage, writers = stages[reader], self._writers.get(name, [])
        sources: list[int] = []
        settled_in = 0
        pieces: list[list[Span | None]] = []
        for step in range(earlier):
            number = writers[earlier - 1 - step]
            careful = step < _MOST_PARTIAL_WRITES
            if careful and covers(stages[number], stage, read):
                sources.append(number)
                settled_in = shared_sweeps(stages[number], stage)
                break
            if not careful or self._may_meet(stages[number], stage, read):
                sources.append(number)
            if (
                step < _MOST_PIECES
                and (box := _full_box(stages[number], name))
                and not shared_sweeps(stages[number], stage)
            ):
                pieces.append(box)
                nearby = [stages[n] for n in writers[max(earlier - _MOST_PIECES, 0) : earlier + _MOST_PIECES]]
                if cover_together(pieces, unwritten_in_sweep(stage, read, nearby)):
                    break
        else:
            self.exposed.add(name)
        if settled_in < len(stage.sweeps):
            for number in writers[earlier:]:
                if shared_sweeps(stages[number], stage) <= settled_in:
                    break
                sources.append(number)
        if not stage.results:
            sources += [reader] if any(store.buffer == name for store in stage.stores) else []
        self._links.append([*((name, number, True) for number in sorted(sources)), (name, reader, False)])

    @staticmethod
    def _may_meet(writer: Stage, reader: Stage, read: Access) -> bool:
        return not all(
            disjoint(writer, store, reader, read) for store in writer.stores if store.buffer == read.buffer
        )

    def rename(self, seen: set[str], names: Names) -> Iterator[Stmt]:
        region = self._region
        roots = {use: web[0] for web in connected(self._links) for use in web}
        chosen: dict[_Use, str] = {}
        kept = {name for name in region.private if len(self._writers.get(name, ())) <= 1}

        def new_names(number: int, accesses: tuple[Access, ...], written: bool) -> dict[str, str]:
            found = {}
            for name in dict.fromkeys(access.buffer for access in accesses):
                if name not in seen and name not in kept:
                    root = roots.get(use := (name, number, written), use)
                    if root not in chosen:
                        chosen[root] = region.twin(name, names)
                    found[name] = chosen[root]
            return found

        for number, stage in enumerate(region.stages):
            read, written = new_names(number, stage.reads, False), new_names(number, stage.stores, True)
            if read or written:
                region.stages[number] = _renamed(stage, read, written)
        return region.statements()


def _full_box(stage: Stage, buffer: str) -> list[Span | None] | None:
    store = stage.result(buffer)
    if store is None or not fills_its_box(stage, 0, buffer) or any(b.reads_memory for b in stage.bounds):
        return None
    return footprint(stage, Access(buffer, store.indices))


def _renamed(stage: Stage, read: dict[str, str], written: dict[str, str]) -> Stage:
    if not stage.results:
        return stage.with_body(visit.rename_buffers(stage.body, read | written))
    body, count = visit.rename_buffers(stage.body, read) if read else stage.body, len(stage.results)
    targets = (written.get(store.buffer, store.buffer) for store in stage.results)
    stores = (replace(store, buffer=name) for store, name in zip(body[-count:], targets, strict=True))  # type: ignore[call-arg]
    return stage.with_body((*body[:-count], *stores))


def remove_dead_stores(program: Program) -> Program:
    """Drop stages whose stores nothing can read, then the allocations that nothing names."""
    regions, rebuild = find_regions(program)
    seen = handed_out(program)
    readers: dict[str, int] = {}
    for region in regions:
        for stage in region.stages:
            for read in stage.reads:
                readers[read.buffer] = readers.get(read.buffer, 0) + 1
    for region in reversed(regions):
        _sweep_up(region, seen, readers)
    return drop_unused_buffers(rebuild(Region.statements))


def _sweep_up(region: Region, seen: set[str], readers: dict[str, int]) -> None:
    overwriter: dict[str, Stage] = {}
    kept: list[Stage] = []
    for stage in reversed(region.stages):
        own = Counter(read.buffer for read in stage.reads)
        dead = [
            store
            for store in stage.stores
            if (
                store.buffer not in seen
                and readers.get(store.buffer, 0) == own[store.buffer] * (len(stage.stores) == 1)
            )
            or (
                store.buffer in overwriter
                and not stage.sweeps
                and covers(overwriter[store.buffer], stage, store)
            )
        ]
        if dead and len(dead) == len(stage.stores) and not stage.can_fail:
            for name, count in own.items():
                readers[name] -= count
            continue
        if dead and len(stage.results) > 1:
            stage = stage.with_body(
                s for s in stage.body if not (isinstance(s, Store) and (s.buffer, s.indices) in dead)
            )
        kept.append(stage)
        if not stage.sweeps and not any(stage.overlaps.values()):
            overwriter |= {store.buffer: stage for store in stage.results}
        if stage.can_fail:
            overwriter.clear()
        for name in own:
            overwriter.pop(name, None)
    region.stages = kept[::-1]


def drop_unused_buffers(program: Program) -> Program:
    used = handed_out(program) | set(visit.buffers_accessed(program.body))

    def pruned(block: Block, needed: set[str]) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Kernel):
                yield stmt
            elif not isinstance(stmt, Allocate) or stmt.buffer in needed:
                yield visit.map_blocks(stmt, lambda inner: pruned(inner, needed))

    body, needed = program.body, None
    while needed != (needed := used | measured(body)):
        body = tuple(pruned(body, needed))
    needed |= {stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Allocate)}
    return replace(program, buffers=tuple(b for b in program.buffers if b.name in needed), body=body)
