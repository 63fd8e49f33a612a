"""Copy coalescing: the copy of a temporary that is needed no more takes over its memory.

Code in the functional style, which copies an array for each update, then updates it in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from isotach.analysis.liveness import Liveness
from isotach.ir import Allocate, Block, Expr, Kernel, Parallel, Program, Stmt, Store, build, visit


def coalesce_copies(program: Program) -> Program:
    table, outer = program.buffer_table(), list(visit.outer_statements(program.body))
    copies = [found for pair in pairwise(outer) if (found := _copy(*pair))]
    copies = [(source, target) for source, target in copies if table[source].kind == "temporary"]
    if not copies:
        return program
    allocations = Counter(stmt.buffer for stmt in outer if isinstance(stmt, Allocate))
    # Library calls and swaps rely on the layouts of their buffers.
    pinned = {name for s in outer if not isinstance(s, Allocate) for name in visit.buffers_named(s)}
    liveness = Liveness(program.body, [name for pair in copies for name in pair if allocations[name] == 1])
    heirs: dict[str, str] = {}

    def coalesced(block: Block) -> Iterator[Stmt]:
        deaths = [dead for _, dead in liveness.statements(block)]
        local = {name for dead in deaths for name in dead}
        # The allocations whose shapes still mean what they did.
        shapes: dict[str, tuple[Expr, ...]] = {}
        needs: dict[str, set[str]] = {}
        place = 0
        while place < len(block):
            stmt = block[place]
            if isinstance(stmt, Allocate) and (found := _copy(*block[place : place + 2])):
                source, target = found
                is_free = source in deaths[place + 1] and source not in pinned and target in local
                if is_free and table[source].kind == "temporary" and shapes.get(source) == stmt.shape:
                    heirs[source], shapes[target], needs[target] = target, shapes.pop(source), needs[source]
                    place += 2
                    continue
            if shapes and (bound := visit.rebound((stmt,))):
                shapes = {name: shape for name, shape in shapes.items() if needs[name].isdisjoint(bound)}
            if isinstance(stmt, Allocate) and stmt.buffer in local and not visit.loads(stmt.shape):
                shapes[stmt.buffer], needs[stmt.buffer] = stmt.shape, visit.names_of(stmt.shape)
            yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, coalesced)
            place += 1

    body = tuple(coalesced(program.body))
    for source in reversed(heirs):
        heirs[source] = heirs.get(heirs[source], heirs[source])
    buffers = tuple(buffer for buffer in program.buffers if buffer.name not in heirs)
    return replace(program, buffers=buffers, body=visit.rename_buffers(body, heirs)) if heirs else program


def _copy(*pair: Stmt) -> tuple[str, str] | None:
    """The source and the target, if the statements make a buffer and fill it with another's elements."""
    match pair:
        case (
            Allocate(buffer=name, shape=shape),
            Kernel(body=(Parallel(axes=axes, body=(Store(value=Expr(op="load") as load) as store,)),)),
        ) if type(store) is Store and store.buffer == name != load.value:
            is_whole = [(axis.start, axis.stop) for axis in axes] == [(build.ZERO, size) for size in shape]
            if is_whole and store.indices == load.args == tuple(axis.var for axis in axes):
                return load.value, name
    return None
