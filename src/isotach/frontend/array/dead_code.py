"""Dead-code elimination: dropping what a trace made only in case it was needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from isotach.ir import Allocate, Assign, Block, Buffer, Expr, Kernel, Require, Stmt, Store, visit, walk


def eliminate(
    body: Block, buffers: Mapping[str, Buffer], keeps_checks: bool = False
) -> tuple[Block, tuple[Buffer, ...]]:
    """`body` without the temporaries and variables that nothing uses, and the buffers that remain."""
    makers: dict[str, list[Stmt]] = {}
    pending: list[Stmt] = []
    for stmt in visit.outer_statements(body):
        made = None if keeps_checks and _checks_indices(stmt) else _made_by(stmt, buffers)
        for name in made or ():
            makers.setdefault(name, []).append(stmt)
        if made is None:
            pending.append(stmt)
    live = {id(stmt) for stmt in pending}
    used: set[str] = set()
    seen: set[Expr] = set()
    while pending:
        for name in names_used(pending.pop(), seen):
            used.add(name)
            fresh = [stmt for stmt in makers.pop(name, ()) if id(stmt) not in live]
            live.update(map(id, fresh))
            pending += fresh

    def sweep(block: Block) -> Iterable[Stmt]:
        return [s if isinstance(s, Kernel) else visit.map_blocks(s, sweep) for s in block if id(s) in live]

    kept = (buffer for buffer in buffers.values() if buffer.kind == "argument" or buffer.name in used)
    return tuple(sweep(body)), tuple(kept)


def _checks_indices(stmt: Stmt) -> bool:
    inside = visit.statements(stmt.body) if isinstance(stmt, Kernel) else ()
    return any(expr.can_fail for inner in inside for expr in visit.own_exprs(inner))


def _made_by(stmt: Stmt, buffers: Mapping[str, Buffer]) -> list[str] | None:
    """The temporaries and variables that are all that a statement changes; None if it does more."""
    if isinstance(stmt, Assign):
        return [stmt.name]
    if isinstance(stmt, Allocate):
        return [stmt.buffer]
    if not isinstance(stmt, Kernel):
        return None
    inside = list(visit.statements(stmt.body))
    written = [inner.buffer for inner in inside if isinstance(inner, Store)]
    if any(isinstance(inner, Require) for inner in inside):
        return None
    return written if all(buffers[name].kind == "temporary" for name in written) else None


def names_used(stmt: Stmt, seen: set[Expr], counts_sizes: bool = True) -> Iterator[str]:
    """The buffers and variables that a statement or kernel mentions, but for those in expressions `seen`."""
    inside = list(visit.statements([stmt])) if isinstance(stmt, Kernel) else [stmt]
    nodes = walk((expr for inner in inside for expr in visit.own_exprs(inner)), seen.__contains__)
    seen.update(nodes)
    yield from (node.value for node in nodes if node.op in ("var", "load"))
    yield from (node.value[0] for node in nodes if node.op == "size" and counts_sizes)
    for inner in inside:
        yield from visit.buffers_named(inner)
