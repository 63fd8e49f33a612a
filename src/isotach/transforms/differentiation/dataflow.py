"""What statements read and write, and the part of a block that some names need."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace

from isotach.analysis.footprints import cover_together, covers, fills_its_box, footprint
from isotach.analysis.stages import Access, Stage, Sweep
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    ObjectRef,
    Parallel,
    Rebind,
    Rewriter,
    Stmt,
    Store,
    While,
    build,
    visit,
    walk,
)
from isotach.transforms.differentiation.emission import filled
from isotach.transforms.differentiation.markers import Context, Linearisation


def memory_of(buffer: str) -> str:
    """Among names, this stands for a buffer's having memory, whatever is in it."""
    return f"#{buffer}"


def names_in(roots: Iterable[Expr]) -> set[str]:
    names: set[str] = set()
    for node in walk(roots):
        if node.op in ("var", "load"):
            names.add(node.value)
        elif node.op == "size":
            names.add(memory_of(node.value[0]))
    return names


def reads(stmt: Stmt) -> set[str]:
    """What a statement needs, but for the blocks of a branch or a loop."""
    inside = list(visit.statements((stmt,))) if isinstance(stmt, Parallel) else [stmt]
    names = names_in(expr for inner in inside for expr in visit.own_exprs(inner))
    names.update(memory_of(inner.buffer) for inner in inside if isinstance(inner, Store))
    if isinstance(stmt, HostCall):
        names.update(operand[0] for operand in stmt.args if not isinstance(operand, Expr))
    return names - point_variables((stmt,)) if isinstance(stmt, Parallel) else names


def point_variables(block: Block) -> set[str]:
    nests = (stmt for stmt in visit.statements(block) if isinstance(stmt, Parallel))
    return {name for nest in nests for name in visit.assigned(nest.body)}


def writes(block: Iterable[Stmt]) -> dict[str, None]:
    names: list[str] = []
    for stmt in visit.statements(block):
        if isinstance(stmt, HostCall):
            names += stmt.writes
            names += (
                result.object if isinstance(result, ObjectRef) else result.value for result in stmt.results
            )
        elif isinstance(stmt, Fetch):
            names += (*stmt.buffers, *(scalar.value for scalar in stmt.scalars), *stmt.objects)
        else:
            names += (stmt.name,) if isinstance(stmt, Assign) else visit.buffers_named(stmt)
    return dict.fromkeys(names)


def mentioned(block: Block) -> set[str]:
    return set(writes(block)).union(*map(reads, visit.statements(block)))


class Slicer:
    """Drops the statements that no live name needs, and those with effects that must not happen twice."""

    def __init__(self, context: Context, keeps_all: bool = False) -> None:
        self._repeatable, self._keeps_all = context.repeatable, keeps_all
        self._facts: dict[int, tuple[Stmt, set[str], dict[str, None]]] = {}

    def __call__(self, block: Block, live: set[str]) -> Block:
        """`live` holds what is needed after the block, and is left with what is needed before."""
        found = [self._statement(stmt, live) for stmt in reversed(block)]
        return tuple(stmt for stmt in reversed(found) if stmt is not None)

    def live_before(self, stmt: Stmt, after: Iterable[str]) -> set[str]:
        live = set(after)
        self._statement(stmt, live)
        return live

    def _statement(self, stmt: Stmt, live: set[str]) -> Stmt | None:
        if id(stmt) not in self._facts:
            self._facts[id(stmt)] = stmt, reads(stmt), writes((stmt,))
        _, read, written = self._facts[id(stmt)]
        if isinstance(stmt, If | For | While):
            return self._control(stmt, read, live)
        if isinstance(stmt, Rebind):
            return stmt if _permute(stmt, live) or self._keeps_all else None
        if isinstance(stmt, Allocate):
            written = {stmt.buffer: None, memory_of(stmt.buffer): None}
        is_call = isinstance(stmt, HostCall) and not isinstance(stmt, Linearisation)
        if (live.isdisjoint(written) and not self._keeps_all) or isinstance(stmt, Fetch):
            return None
        if is_call and isinstance(stmt, HostCall) and stmt.function not in self._repeatable:
            return None
        if not isinstance(stmt, Parallel):
            live.difference_update(written)
        live |= read
        return stmt

    def _control(self, stmt: If | For | While, read: set[str], live: set[str]) -> Stmt | None:
        if isinstance(stmt, If):
            other = set(live)
            stmt = replace(stmt, then=self(stmt.then, live), orelse=self(stmt.orelse, other))
            live |= other
        else:
            count = -1
            while count != (count := len(live)):
                body = self(stmt.body, head := set(live))
                live |= head | read if body else head
            stmt = replace(stmt, body=body)
        if not any(visit.blocks(stmt)):
            return None
        live |= read
        return stmt


def taken_in(block: Block, context: Context) -> set[str]:
    """The names that a block may use before it has made them."""
    live: set[str] = set()
    Slicer(context, keeps_all=True)(block, live)
    return live | set(map(memory_of, live))


def needed_for(block: Block, outputs: Iterable[Expr]) -> set[str]:
    """The names on which the outputs or any branch may depend, in whatever order statements run."""
    makers: dict[str, list[Stmt]] = {}
    pending = names_in(outputs)
    for stmt in visit.outer_statements(block):
        if isinstance(stmt, If | For | While):
            pending |= reads(stmt)
        elif not (isinstance(stmt, HostCall) and stmt.kind == "callback"):
            for name in writes((stmt,)):
                makers.setdefault(name, []).append(stmt)
    needed, seen = set(pending), set()
    while pending:
        for stmt in makers.get(pending.pop(), ()):
            if id(stmt) not in seen:
                seen.add(id(stmt))
                fresh = mentioned((stmt,)) - needed
                needed |= fresh
                pending |= fresh
    return needed


def _permute(stmt: Rebind, live: set[str]) -> bool:
    pairs = list(zip(stmt.targets, stmt.sources, strict=True))
    pairs += [(memory_of(target), memory_of(source)) for target, source in pairs]
    needed = [source for target, source in pairs if target in live]
    live.difference_update(target for target, _ in pairs)
    live.update(needed)
    return bool(needed)


def is_steady(stage: Stage, changing: Container[str]) -> bool:
    """Whether its indices and bounds mean the same wherever they are compared."""
    roots = [*stage.bounds, *(index for access in stage.accesses for index in access.indices or ())]
    affine = names_in(root for root in roots if not root.reads_memory)
    return not any(name in changing or (name[0] == "#" and name[1:] in changing) for name in affine)


def exposed(body: Block, changing: Container[str]) -> set[str]:
    """The buffers of which a block may read an element before it has written that."""
    found: set[str] = set()

    def is_covered(reader: Stage, read: Access, writers: list[Stage]) -> bool:
        if not writers or not is_steady(reader, changing):
            return False
        if any(covers(writer, reader, read) for writer in reversed(writers)):
            return True
        full = [w for w in writers[-8:] if not (set(w.sweeps) & set(reader.sweeps)) and fills_its_box(w)]
        return cover_together([footprint(w, w.stores[0]) for w in full], footprint(reader, read))

    def scan(block: Block, sweeps: tuple[Sweep, ...], writers: dict[str, list[Stage]]) -> None:
        for stmt in block:
            if isinstance(stmt, Parallel):
                stage = Stage(stmt.axes, stmt.body, sweeps, stmt.loc, {})
                found.update(
                    r.buffer for r in stage.reads if not is_covered(stage, r, writers.get(r.buffer, []))
                )
                for store in stage.results if is_steady(stage, changing) else ():
                    writers[store.buffer] = [*writers.get(store.buffer, ()), stage.with_body((store,))]
                continue
            found.update(reads(stmt), stmt.targets if isinstance(stmt, Rebind) else ())
            if isinstance(stmt, For):
                scan(stmt.body, (*sweeps, Sweep(stmt.axis, stmt.backward, stmt.loc)), writers)
            else:
                for inner in visit.blocks(stmt):
                    scan(inner, sweeps, dict(writers))

    scan(body, (), {})
    return found


def renamed(block: Iterable[Stmt], names: Mapping[str, str], context: Context) -> Block:
    """Rename buffers and variables. Sizes that never change are still asked of the first names."""

    def rule(node: Expr) -> Expr:
        if node.op in ("var", "load") and node.value in names:
            return Expr(node.op, node.dtype, node.args, names[node.value])
        if node.op == "size" and node.value[0] in names and node.value[0] not in context.shapes:
            return build.size(names[node.value[0]], node.value[1])
        return node

    def rename(statements: Iterable[Stmt]) -> Iterator[Stmt]:
        for stmt in statements:
            stmt = visit.map_blocks(visit.map_own_exprs(stmt, rewrite), rename)
            if isinstance(stmt, Assign):
                stmt = replace(stmt, name=names.get(stmt.name, stmt.name))
            elif isinstance(stmt, HostCall):
                stmt = replace(
                    stmt, results=tuple(rewrite(r) if isinstance(r, Expr) else r for r in stmt.results)
                )
            yield visit.rename_named(stmt, names)

    rewrite = Rewriter(rule)
    return tuple(rename(block))


def twins(names: Iterable[str], context: Context) -> dict[str, str]:
    """New names for buffers and variables."""
    found = {}
    for name in names:
        buffer = context.table.get(name)
        found[name] = (
            context.temporary("twin", buffer.dtype, buffer.rank) if buffer else context.names.fresh("twin")
        )
        if name in context.shapes:
            context.shapes[found[name]] = context.shapes[name]
    return found


def variables(block: Block) -> dict[str, Expr]:
    return {node.value: node for node in visit.nodes(block) if node.op == "var"}


def rehearsal(block: Block, wanted: set[str], context: Context) -> Block:
    """Compute the `wanted` variables as a block does, and change nothing else."""
    live, loc = set(wanted), block[0].loc
    needed = Slicer(context)(block, live)
    names = {name: twin for name, twin in twins(writes(needed), context).items() if name not in wanted}
    numbers = variables(needed)
    copies: list[Stmt] = []
    for name, twin in names.items():
        if name in context.table and name in live:
            copies += filled(context, twin, context.shape(name), context.element(name), loc)
        elif memory_of(name) in live:
            copies.append(Allocate(twin, context.shape(name), loc=loc))
        elif name in live:
            copies.append(Assign(twin, numbers[name], loc=loc))
    return (*copies, *renamed(needed, names, context))
