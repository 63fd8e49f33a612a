"""Regular kernels together with the allocations just before them, as the middle passes see them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from isotach.analysis.stages import Stage, find_overlaps, is_regular, may_share, to_block, to_stages
from isotach.ir import (
    Allocate,
    Block,
    Buffer,
    Kernel,
    Names,
    Program,
    Stmt,
    build,
    visit,
)


@dataclass
class Region:
    kernel: Kernel
    # The buffers whose contents are undefined on entry, by name.
    allocations: dict[str, Allocate]
    stages: list[Stage]
    # Those of them that nothing outside the kernel touches.
    private: set[str]
    # All the program's buffers. A pass may add to it.
    table: dict[str, Buffer]

    def twin(self, name: str, names: Names) -> str:
        """Allocate a new buffer like that one."""
        twin = names.fresh("value")
        self.table[twin] = replace(self.table[name], name=twin)
        if name in self.allocations:
            self.allocations[twin] = replace(self.allocations[name], buffer=twin)
        else:
            shape = tuple(build.size(name, dim) for dim in range(self.table[name].rank))
            self.allocations[twin] = Allocate(twin, shape, loc=self.kernel.loc)
        return twin

    def statements(self) -> Iterator[Stmt]:
        yield from self.allocations.values()
        if self.stages:
            yield replace(self.kernel, body=to_block(self.stages))


def handed_out(program: Program) -> set[str]:
    """The buffers whose contents something other than a regular kernel can see."""
    names = {buffer.name for buffer in program.buffers if buffer.kind != "temporary"}
    for stmt in visit.outer_statements(program.body):
        names.update(load.value for load in visit.loads(visit.own_exprs(stmt)))
        if not isinstance(stmt, Allocate | Kernel):
            names.update(visit.buffers_named(stmt))
        elif isinstance(stmt, Kernel) and not all(map(is_regular, stmt.body)):
            names.update(visit.buffers_accessed(stmt.body))
    return names


def measured(block: Block) -> set[str]:
    """The buffers whose sizes are asked for."""
    roots = dict.fromkeys(expr for stmt in visit.statements(block) for expr in visit.own_exprs(stmt))
    return set(visit.buffers_sized(roots))


def find_regions(
    program: Program,
) -> tuple[list[Region], Callable[[Callable[[Region], Iterable[Stmt]]], Program]]:
    """The regions in order, and a function that rebuilds the program with each replaced by statements."""
    table = program.buffer_table()
    sharing = may_share(table)
    regions: dict[int, Region] = {}

    def scan(block: Block) -> None:
        fresh: dict[str, Allocate] = {}
        for stmt in block:
            if isinstance(stmt, Allocate) and stmt.buffer not in fresh:
                fresh[stmt.buffer] = stmt
                continue
            if isinstance(stmt, Kernel) and all(map(is_regular, stmt.body)):
                stages = to_stages(stmt.body, find_overlaps(stmt.body, sharing))
                regions[id(stmt)] = Region(stmt, fresh, stages, set(), table)
            elif not isinstance(stmt, Kernel):
                for inner in visit.blocks(stmt):
                    scan(inner)
            fresh = {}

    body = tuple(_distinct(program.body))
    scan(body)
    users: dict[str, int] = {}
    for region in regions.values():
        for name in {access.buffer for stage in region.stages for access in stage.accesses}:
            users[name] = users.get(name, 0) + 1
    seen = handed_out(program)
    for region in regions.values():
        touched = {access.buffer for stage in region.stages for access in stage.accesses}
        region.private = {name for name in region.allocations if name in touched and users[name] == 1} - seen
    taken = {key: len(region.allocations) for key, region in regions.items()}

    def rebuild(change: Callable[[Region], Iterable[Stmt]]) -> Program:
        def block(statements: Block) -> list[Stmt]:
            out: list[Stmt] = []
            for stmt in statements:
                if id(stmt) in regions:
                    del out[len(out) - taken[id(stmt)] :]
                    out += change(regions[id(stmt)])
                else:
                    out.append(stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, block))
            return out

        changed = tuple(block(body))
        return replace(program, buffers=tuple(table.values()), body=changed)

    return list(regions.values()), rebuild


def _distinct(block: Block) -> Iterator[Stmt]:
    """The same block with no Kernel object in two places, so that identity tells them apart."""
    for stmt in block:
        yield replace(stmt) if isinstance(stmt, Kernel) else visit.map_blocks(stmt, _distinct)


def map_regions(program: Program, change: Callable[[Region], None]) -> Program:
    """Let `change` edit each region in place."""

    def edited(region: Region) -> Iterator[Stmt]:
        change(region)
        return region.statements()

    return find_regions(program)[1](edited)
