"""Which terms of a formula can wait until after a statement in its middle, and so need not be stored."""

from __future__ import annotations

from collections.abc import Sequence

from isotach.ir import Allocate, Assign, Block, Buffer, Expr, HostCall, If, Kernel, Require, Stmt, visit
from isotach.ir.groups import connected

# In place of a statement's identity, for all that cannot move.
_STAYS = 0


def is_transparent(stmt: Stmt) -> bool:
    """Whether it names all that it writes, and nobody could tell what work comes before it."""
    if isinstance(stmt, HostCall):
        is_clock = not stmt.args and any(isinstance(result, Expr) for result in stmt.results)
        return stmt.kind == "library" and not is_clock
    if isinstance(stmt, If):
        return all(map(is_transparent, stmt.then + stmt.orelse))
    return isinstance(stmt, Allocate | Assign | Require | Kernel)


def independent_terms(
    allocations: Sequence[Allocate],
    kernels: Sequence[Kernel],
    past: Block,
    live: set[str],
    table: dict[str, Buffer],
) -> set[int]:
    """The identities of the statements that only make live temporaries, and share none with the others."""
    block, made = (*allocations, *kernels, *past), {stmt.buffer for stmt in allocations}
    written = set(visit.buffers_written(block))
    changed = written | visit.rebound(block)
    visible = [table[name] for name in written if table[name].kind != "temporary"]
    links: list[list[int | str]] = [[_STAYS, *map(id, past)]]
    for stmt in block:
        nodes, own = visit.nodes((stmt,)), visit.buffers_written((stmt,))
        loaded, variables = visit.buffers_of(nodes, ("load",)), (n.value for n in nodes if n.op == "var")
        named = (name for inner in visit.statements((stmt,)) for name in visit.buffers_named(inner))
        names = changed.intersection((*own, *loaded, *variables, *named))
        names |= made.intersection(visit.buffers_of(nodes, ("size",))) | visit.rebound((stmt,))
        must_stay = (
            any(name not in made or table[name].kind != "temporary" for name in own)
            or any(table[name].may_overlap(other) for name in loaded for other in visible)
            or visit.can_fail((stmt,))
        )
        links.append([id(stmt), *names, *[_STAYS] * must_stay])
    groups = (group for group in connected(links) if _STAYS not in group and live.intersection(group))
    return {n for group in groups if made.intersection(group) <= written for n in group if isinstance(n, int)}
