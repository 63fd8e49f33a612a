"""Give each independent value of a temporary its own buffer, and drop what is never read."""

from __future__ import annotations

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
from isotach.ir import Allocate, Block, Kernel, Names, Program, Stmt, build, visit

# A temporary written more often than this without a full overwrite is left as one value.
_MOST_PARTIAL_WRITES = 24
# So many writes are tried for whether they overwrite together what none does alone.
_MOST_PIECES = 5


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
        self._parent: dict[tuple[str, int, bool], tuple[str, int, bool]] = {}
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

    def _root(self, key: tuple[str, int, bool]) -> tuple[str, int, bool]:
        while (parent := self._parent.get(key, key)) != key:
            self._parent[key] = key = self._parent.get(parent, parent)
        return key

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
                and _is_full_box(stages[number])
                and not shared_sweeps(stages[number], stage)
            ):
                pieces.append(footprint(stages[number], stages[number].stores[0]))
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
        if stage.store is None:
            sources += [reader] if any(store.buffer == name for store in stage.stores) else []
        mine = self._root((name, reader, False))
        for number in sources:
            self._parent[self._root((name, number, True))] = mine

    @staticmethod
    def _may_meet(writer: Stage, reader: Stage, read: Access) -> bool:
        return not all(
            disjoint(writer, store, reader, read) for store in writer.stores if store.buffer == read.buffer
        )

    def rename(self, seen: set[str], names: Names) -> Iterator[Stmt]:
        region = self._region
        chosen: dict[tuple[str, int, bool], str] = {}
        kept = {name for name in region.private if len(self._writers.get(name, ())) <= 1}

        def new_names(number: int, accesses: tuple[Access, ...], written: bool) -> dict[str, str]:
            found = {}
            for name in dict.fromkeys(access.buffer for access in accesses):
                if name not in seen and name not in kept:
                    root = self._root((name, number, written))
                    if root not in chosen:
                        chosen[root] = self._twin(name, names)
                    found[name] = chosen[root]
            return found

        for number, stage in enumerate(region.stages):
            read, written = new_names(number, stage.reads, False), new_names(number, stage.stores, True)
            if read or written:
                region.stages[number] = _renamed(stage, read, written)
        return region.statements()

    def _twin(self, name: str, names: Names) -> str:
        region = self._region
        twin = names.fresh("value")
        region.table[twin] = replace(region.table[name], name=twin)
        if name in region.allocations:
            region.allocations[twin] = replace(region.allocations[name], buffer=twin)
        else:
            shape = tuple(build.size(name, dim) for dim in range(region.table[name].rank))
            region.allocations[twin] = Allocate(twin, shape, loc=region.kernel.loc)
        return twin


def _is_full_box(stage: Stage) -> bool:
    return fills_its_box(stage) and not any(bound.reads_memory for bound in stage.bounds)


def _renamed(stage: Stage, read: dict[str, str], written: dict[str, str]) -> Stage:
    if stage.store is None:
        return stage.with_body(visit.rename_buffers(stage.body, read | written))
    (store,) = visit.rename_buffers(stage.body, read) if read else stage.body
    return stage.with_body((replace(store, buffer=written.get(stage.store.buffer, stage.store.buffer)),))  # type: ignore[call-arg]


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
        own = [read.buffer for read in stage.reads]
        if (
            stage.stores
            and not stage.can_fail
            and all(
                (store.buffer not in seen and readers.get(store.buffer, 0) == own.count(store.buffer))
                or (
                    store.buffer in overwriter
                    and not stage.sweeps
                    and covers(overwriter[store.buffer], stage, store)
                )
                for store in stage.stores
            )
        ):
            for name in own:
                readers[name] -= 1
            continue
        kept.append(stage)
        if stage.store and not stage.sweeps and not any(stage.overlaps.values()):
            overwriter[stage.store.buffer] = stage
        if stage.can_fail:
            overwriter.clear()
        for name in own:
            overwriter.pop(name, None)
    region.stages = kept[::-1]


def drop_unused_buffers(program: Program) -> Program:
    used = handed_out(program) | {*visit.buffers_read(program.body), *visit.buffers_written(program.body)}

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
