"""Walking and rewriting statements."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from isotach.ir.expr import Expr, Rewriter, walk
from isotach.ir.nodes import (
    Accumulate,
    Allocate,
    Assign,
    Axis,
    Block,
    BufferRef,
    Call,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    Operand,
    Parallel,
    Rebind,
    Require,
    Return,
    Stmt,
    Store,
    While,
)

_NESTS = (Parallel, For, While, Kernel)


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    """The blocks directly inside a statement."""
    if isinstance(stmt, If):
        return stmt.then, stmt.orelse
    return (stmt.body,) if isinstance(stmt, _NESTS) else ()


def map_blocks(stmt: Stmt, change: Callable[[Block], Iterable[Stmt]]) -> Stmt:
    if isinstance(stmt, If):
        return replace(stmt, then=tuple(change(stmt.then)), orelse=tuple(change(stmt.orelse)))
    if isinstance(stmt, Parallel):
        return Parallel(stmt.axes, tuple(change(stmt.body)), loc=stmt.loc)
    if isinstance(stmt, _NESTS):
        return replace(stmt, body=tuple(change(stmt.body)))
    return stmt


def outer_statements(block: Block) -> Iterator[Stmt]:
    """Every statement that is in no kernel, parents first."""
    pending = list(reversed(block))
    while pending:
        stmt = pending.pop()
        yield stmt
        if not isinstance(stmt, Kernel):
            for inner in reversed(blocks(stmt)):
                pending += reversed(inner)


def statements(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement at any depth, in source order, parents first."""
    pending = list(block)[::-1]
    while pending:
        stmt = pending.pop()
        yield stmt
        for inner in reversed(blocks(stmt)):
            pending += reversed(inner)


def element(store: Store) -> Expr:
    """The load of what a store writes."""
    return Expr("load", store.value.dtype, store.indices, store.buffer)


def own_exprs(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that a statement evaluates itself, without those of its blocks."""
    match stmt:
        case Accumulate():
            return (*stmt.indices, stmt.value, element(stmt))
        case Store():
            return (*stmt.indices, stmt.value)
        case Assign():
            return (stmt.value,)
        case If() | While() | Require():
            return (stmt.condition,)
        case Parallel():
            return tuple(bound for axis in stmt.axes for bound in (axis.start, axis.stop))
        case For():
            return stmt.axis.start, stmt.axis.stop
        case Allocate():
            return stmt.shape
        case HostCall():
            return tuple(arg for arg in stmt.args if isinstance(arg, Expr))
        case Return(value=Expr() as value):
            return (value,)
        case Call():
            return stmt.function.scalars
    return ()


def nodes(block: Iterable[Stmt]) -> list[Expr]:
    """Every expression node in a block, once."""
    return walk(expr for stmt in statements(block) for expr in own_exprs(stmt))


def can_fail(block: Iterable[Stmt]) -> bool:
    """Whether it holds a check of any kind."""
    return any(isinstance(s, Require) or any(e.can_fail for e in own_exprs(s)) for s in statements(block))


def loads(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(roots, lambda node: not node.reads_memory) if node.op == "load"]


def buffers_read(block: Iterable[Stmt]) -> tuple[str, ...]:
    """The buffers that expressions load from, in order of first use."""
    roots = (expr for stmt in statements(block) for expr in own_exprs(stmt))
    return tuple(dict.fromkeys(node.value for node in loads(roots)))


def buffers_written(block: Iterable[Stmt]) -> tuple[str, ...]:
    """The buffers that stores, library calls and messages change, in order of first use."""
    names: list[str] = []
    for stmt in statements(block):
        if isinstance(stmt, Store):
            names.append(stmt.buffer)
        elif isinstance(stmt, HostCall):
            names += stmt.writes
    return tuple(dict.fromkeys(names))


def buffers_accessed(block: Block) -> tuple[str, ...]:
    """Those that are read, and then the others that are written."""
    return tuple(dict.fromkeys(buffers_read(block) + buffers_written(block)))


def buffers_of(nodes: Iterable[Expr], ops: Container[str] = ("load", "size")) -> list[str]:
    """The buffer of each load or size among the nodes."""
    return [node.value[0] if node.op == "size" else node.value for node in nodes if node.op in ops]


def buffers_sized(roots: Iterable[Expr]) -> list[str]:
    """The buffers whose sizes the expressions ask for."""
    return buffers_of(walk(roots), ("size",))


def buffers_named(stmt: Stmt) -> tuple[str, ...]:
    """The buffers that a statement names outside its expressions and blocks."""
    match stmt:
        case Store() | Allocate():
            return (stmt.buffer,)
        case Rebind():
            return stmt.targets
        case Fetch():
            return stmt.buffers
        case HostCall():
            return tuple(arg.buffer for arg in stmt.args if isinstance(arg, BufferRef))
        case Return(value=BufferRef() as value):
            return (value.buffer,)
        case Call():
            return tuple(buffer.name for buffer in stmt.function.buffers)
    return ()


def map_exprs(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """Apply `change` to every expression of a statement, at any depth."""

    def block(body: Block) -> Block:
        return tuple([map_exprs(inner, change) for inner in body])

    return map_blocks(map_own_exprs(stmt, change), block)


def map_own_exprs(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    def bounds(axis: Axis) -> Axis:
        return Axis(axis.name, change(axis.start), change(axis.stop))

    match stmt:
        case Accumulate():
            return replace(stmt, indices=tuple(map(change, stmt.indices)), value=change(stmt.value))
        case Store():
            return Store(stmt.buffer, tuple(map(change, stmt.indices)), change(stmt.value), loc=stmt.loc)
        case Assign():
            return Assign(stmt.name, change(stmt.value), loc=stmt.loc)
        case If() | While() | Require():
            return replace(stmt, condition=change(stmt.condition))
        case Parallel():
            return Parallel(tuple(map(bounds, stmt.axes)), stmt.body, loc=stmt.loc)
        case For():
            return replace(stmt, axis=bounds(stmt.axis))
        case Allocate():
            return replace(stmt, shape=tuple(map(change, stmt.shape)))
        case HostCall():
            return replace(stmt, args=tuple(change(a) if isinstance(a, Expr) else a for a in stmt.args))
        case Return(value=Expr() as value):
            return replace(stmt, value=change(value))
    return stmt


def map_accesses(
    block: Block, load: Callable[[Expr], Expr], store: Callable[[Store], Iterable[Stmt]]
) -> Block:
    """Replace each load, and then each store."""
    read = Rewriter(lambda node: load(node) if node.op == "load" else node, lambda n: not n.reads_memory)

    def changed(statements: Block) -> Iterator[Stmt]:
        for stmt in statements:
            stmt = map_own_exprs(stmt, read)
            yield from store(stmt) if isinstance(stmt, Store) else (map_blocks(stmt, changed),)

    return tuple(changed(block))


def redirect(block: Block, places: Mapping[Any, Expr]) -> Block:
    """Move elements, given by buffer and indices, each to a variable or to what a load names."""

    def store(stmt: Store) -> Block:
        place = places.get((stmt.buffer, stmt.indices))
        if place is not None and place.op == "var":
            return (Assign(place.value, stmt.value, loc=stmt.loc),)
        return (stmt if place is None else replace(stmt, buffer=place.value, indices=place.args),)

    return map_accesses(block, lambda load: places.get((load.value, load.args), load), store)


def rename_buffers(block: Block, names: Mapping[str, str]) -> Block:
    """Rename buffers wherever they are named. Two names may become one."""

    def rule(node: Expr) -> Expr:
        if node.op in ("load", "checked") and node.value in names:
            return Expr(node.op, node.dtype, node.args, names[node.value])
        if node.op == "size":
            return Expr("size", node.dtype, (), (names.get(node.value[0], node.value[0]), node.value[1]))
        return node

    def rename(stmt: Stmt) -> Stmt:
        return rename_named(map_blocks(map_own_exprs(stmt, rewrite), lambda body: map(rename, body)), names)

    rewrite = Rewriter(rule)
    return tuple(map(rename, block))


def rename_named(stmt: Stmt, names: Mapping[str, str]) -> Stmt:
    """Rename the buffers that a statement names outside its expressions and blocks."""

    def new(name: str) -> str:
        return names.get(name, name)

    def operand(value: Operand) -> Operand:
        return BufferRef(new(value.buffer)) if isinstance(value, BufferRef) else value

    match stmt:
        case Store() | Allocate() if stmt.buffer in names:
            return replace(stmt, buffer=names[stmt.buffer])
        case Rebind():
            return replace(stmt, targets=tuple(map(new, stmt.targets)), sources=tuple(map(new, stmt.sources)))
        case HostCall():
            return replace(stmt, args=tuple(map(operand, stmt.args)), writes=tuple(map(new, stmt.writes)))
        case Fetch():
            return replace(stmt, buffers=tuple(map(new, stmt.buffers)))
        case Return(value=BufferRef() as value):
            return replace(stmt, value=operand(value))
    return stmt


def assigned(block: Block) -> dict[str, str]:
    """The variables that a block assigns, but for those of the points of a `Parallel`."""
    found: dict[str, str] = {}
    for stmt in block:
        if isinstance(stmt, Assign):
            found[stmt.name] = stmt.value.dtype
        elif not isinstance(stmt, Parallel):
            for inner in blocks(stmt):
                found |= assigned(inner)
    return found


def rebound(block: Block) -> set[str]:
    """The variables that a block may give another value, and the buffers that it may give other memory."""
    inside = list(statements(block))
    names = {name for s in inside if not isinstance(s, Store | HostCall) for name in buffers_named(s)}
    values = [value for stmt in inside if isinstance(stmt, HostCall) for value in stmt.results]
    values += (value for stmt in inside if isinstance(stmt, Fetch) for value in stmt.scalars)
    return names.union(assigned(block), (value.value for value in values if isinstance(value, Expr)))


def names_of(roots: Iterable[Expr]) -> set[str]:
    """The variables and buffers that the expressions depend on."""
    found = walk(roots)
    return {node.value for node in found if node.op == "var"}.union(buffers_of(found))


def read_before_assigned(block: Block, assigned: set[str]) -> set[str]:
    """The variables whose value on entry may be read. Adds those certainly assigned to `assigned`."""
    needed: set[str] = set()
    for stmt in block:
        for expr in own_exprs(stmt):
            needed |= expr.free - assigned
        outcomes = [set(assigned) for _ in blocks(stmt)]
        for inner, outcome in zip(blocks(stmt), outcomes, strict=True):
            needed |= read_before_assigned(inner, outcome)
        if isinstance(stmt, Assign):
            assigned.add(stmt.name)
        elif isinstance(stmt, If):
            assigned |= outcomes[0] & outcomes[1]
    return needed
