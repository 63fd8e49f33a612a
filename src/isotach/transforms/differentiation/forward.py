"""Forward mode: each statement is preceded by the same statement on tangents."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.analysis.footprints import always_evaluated
from isotach.ir import (
    Accumulate,
    Allocate,
    Assign,
    Block,
    BufferRef,
    Expr,
    HostCall,
    If,
    Kernel,
    Parallel,
    Rebind,
    Stmt,
    Store,
    build,
    derivatives,
    substitute,
    visit,
    walk,
)
from isotach.transforms.differentiation.activity import leaves
from isotach.transforms.differentiation.dataflow import writes
from isotach.transforms.differentiation.emission import filled, joined, parts, stage, total, zero
from isotach.transforms.differentiation.markers import Boundary, Context, Linearisation


def forward(begin: Boundary, body: Block, end: Boundary, active: frozenset[str], context: Context) -> Block:
    tangents = _Tangents(active, context)
    return (*tangents.seeds(begin, body, end), *tangents.block(body), *tangents.results(end))


class _Tangents:
    def __init__(self, active: frozenset[str], context: Context) -> None:
        self._active, self._context = active, context
        self._names: dict[str, str] = {}
        self._known: dict[Expr, Expr | None] = {}
        # The values that the present statement computes ahead, and the reductions that may do so.
        self._ahead: list[Stmt] = []
        self._unguarded: set[Expr] = set()

    def _name(self, name: str) -> str:
        if name not in self._names:
            context, buffer = self._context, self._context.table.get(name)
            self._names[name] = (
                context.temporary("tangent", buffer.dtype, buffer.rank)
                if buffer
                else context.names.fresh("tangent")
            )
        return self._names[name]

    def seeds(self, begin: Boundary, body: Block, end: Boundary) -> Iterator[Stmt]:
        context, loc, whole = self._context, begin.loc, (begin, *body, end)
        inside = list(visit.statements(body))
        made = {stmt.buffer for stmt in inside if isinstance(stmt, Allocate)} | context.adjoints
        inputs = leaves(port.element for port in begin.ports)
        for name in dict.fromkeys(visit.buffers_read(whole) + visit.buffers_written(body) + _handed(inside)):
            if name in self._active and (name not in made or name in inputs):
                allocate, clear = filled(
                    context, self._name(name), context.shape(name), zero(context.table[name].dtype), loc
                )
                yield from (allocate, Kernel("tangent", (clear,), loc=loc))
        private = writes(stmt for stmt in inside if isinstance(stmt, Kernel))
        for node in visit.nodes(whole):
            if node.op == "var" and node.value in self._active and node.value not in private:
                yield Assign(self._name(node.value), zero(node.dtype), loc=loc)
        for port in begin.ports:
            if (element := self._of(port.element)) is None:
                continue
            value = joined([a + b for a, b in zip(parts(element), parts(port.partner), strict=True)])
            if element.op == "var":
                yield Assign(element.value, value, loc=loc)
            else:
                yield Kernel("tangent", (stage(port.axes, element, value, loc),), loc=loc)

    def results(self, end: Boundary) -> Iterator[Stmt]:
        for port in end.ports:
            value = self._of(port.element) or zero(port.element.dtype)
            yield Kernel("tangent", (stage(port.axes, port.partner, value, end.loc),), loc=end.loc)

    def block(self, block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Parallel) and any(
                isinstance(s, Accumulate) for s in visit.statements(stmt.body)
            ):
                yield from self._accumulation(stmt)
            elif isinstance(stmt, Linearisation):
                yield stmt
                yield from self._call(stmt)
            elif isinstance(stmt, Kernel) and _is_one_term(stmt):
                # In kernels of their own, the terms of a long formula are still known as such, and fuse.
                if not self._active.isdisjoint(visit.buffers_written((stmt,))):
                    yield visit.map_blocks(stmt, self._alone)
                yield stmt
            else:
                yield from self._before(stmt)
                yield visit.map_blocks(stmt, self.block)

    def _alone(self, block: Block) -> Iterator[Stmt]:
        """The tangents of a block's stores, without those stores."""
        for stmt in block:
            yield from (
                self._before(stmt) if isinstance(stmt, Store) else (visit.map_blocks(stmt, self._alone),)
            )

    def _before(self, stmt: Stmt) -> Iterator[Stmt]:
        match stmt:
            case Assign() if stmt.name in self._active:
                value = self._evaluated(stmt.value)
                yield from (*self._ahead, replace(stmt, name=self._name(stmt.name), value=value))
            case Store() if stmt.buffer in self._active:
                value = self._evaluated(stmt.value)
                yield from (*self._ahead, replace(stmt, buffer=self._name(stmt.buffer), value=value))
            case Allocate() if stmt.buffer in self._active:
                yield replace(stmt, buffer=self._name(stmt.buffer))
            case Rebind():
                yield from self._swap(stmt)
            case HostCall():
                yield from self._cleared(stmt)

    def _swap(self, stmt: Rebind) -> Iterator[Stmt]:
        pairs = [pair for pair in zip(stmt.targets, stmt.sources, strict=True) if pair[0] in self._active]
        if pairs:
            targets, sources = (tuple(map(self._name, names)) for names in zip(*pairs, strict=True))
            yield Rebind(targets, sources, loc=stmt.loc)

    def _cleared(self, call: HostCall) -> Iterator[Stmt]:
        """What a call makes of inactive operands has no tangent."""
        context = self._context
        for result in call.results:
            if isinstance(result, Expr) and result.value in self._active:
                yield Assign(self._name(result.value), zero(result.dtype), loc=call.loc)
        for name in call.writes:
            if name in self._active:
                clear = filled(
                    context, self._name(name), context.shape(name), zero(context.table[name].dtype), call.loc
                )
                yield Kernel("tangent", (clear[1],), loc=call.loc)

    def _accumulation(self, nest: Parallel) -> Iterator[Stmt]:
        def on_tangents(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, Accumulate):
                    value = self._of(stmt.value) or zero(stmt.value.dtype)
                    yield replace(stmt, buffer=self._name(stmt.buffer), value=value)
                else:
                    yield visit.map_blocks(stmt, on_tangents)

        if not self._active.isdisjoint(visit.buffers_written(nest.body)):
            yield visit.map_blocks(nest, on_tangents)
        yield nest

    def _call(self, call: Linearisation) -> Iterator[Stmt]:
        context = self._context
        inputs = set(visit.buffers_named(call)).difference(call.writes)
        if self._active.isdisjoint(call.writes) or self._active.isdisjoint(inputs):
            yield from self._cleared(call)
            return
        for name in call.writes:
            if name not in self._active:
                yield Allocate(self._name(name), context.shape(name), loc=call.loc)
        names = [name for name in visit.buffers_named(call) if name in self._active or name in call.writes]
        yield from call.rule.forward(call, {name: self._name(name) for name in names}, context)

    def _evaluated(self, value: Expr) -> Expr:
        self._ahead, self._unguarded = [], {node for node in always_evaluated(value) if node.op == "reduce"}
        tangent = self._of(value) or zero(value.dtype)
        if self._ahead:  # The variables that hold those values are this statement's.
            self._known = {}
        self._unguarded = set()
        return tangent

    def _of(self, root: Expr) -> Expr | None:
        known = self._known
        for node in walk((root,), known.__contains__):
            known[node] = self._tangent(node) if derivatives.is_continuous(node.dtype) else None
        return known[root]

    def _tangent(self, node: Expr) -> Expr | None:
        if node.op in ("var", "load"):
            return (
                Expr(node.op, node.dtype, node.args, self._name(node.value))
                if node.value in self._active
                else None
            )
        known = self._known
        if not any(known[arg] for arg in derivatives.operands(node)):
            return None
        if sides := derivatives.choice(node):
            choose = build.select if node.op == "select" else build.blend
            return choose(sides[0], *(known[side] or zero(node.dtype) for side in sides[1:]))
        if node.op in derivatives.PARTIALS:
            tangents = enumerate(
                (t := known[arg]) and build.blend(derivatives.has_effect(node, arg), t, zero(t.dtype))
                for arg in node.args
            )
            return total(
                derivatives.scaled(node, position, t, self._context.is_inner) for position, t in tangents if t
            )
        if node.op == "reduce":
            return self._reduction(node)
        return build.rebuild(node, tuple(known[arg] or zero(arg.dtype) for arg in node.args))

    def _reduction(self, node: Expr) -> Expr:
        def keep(value: Expr) -> Expr:
            variable = self._context.variable("reduced", value.dtype if node in self._unguarded else "int64")
            if node in self._unguarded:
                self._ahead.append(Assign(variable.value, value))
                return variable
            # It stays inside another reduction over the same variable, and so needs one of its own.
            args = tuple(substitute(arg, {value.value.var: variable}) for arg in value.args)
            return Expr("reduce", value.dtype, args, value.value._replace(var=variable.value))

        start, stop, mask, term = node.args
        tangent, weight = self._known[term], derivatives.weight(node, keep)
        assert tangent is not None
        if weight is not None:
            tangent = derivatives.unless_idle(weight, weight * tangent, self._context.is_inner)
        return build.reduce("add", node.value.var, start, stop, tangent, mask, node.value.lanes)


def _is_one_term(kernel: Kernel) -> bool:
    kinds = [type(stmt) for stmt in visit.statements(kernel.body)]
    return kinds in ([Store], [Parallel, Store], [Parallel, If, Store])


def _handed(statements: list[Stmt]) -> tuple[str, ...]:
    """The buffers that statements take whole."""
    swapped = (name for stmt in statements if isinstance(stmt, Rebind) for name in stmt.targets)
    calls = (stmt for stmt in statements if isinstance(stmt, Linearisation))
    return (*swapped, *(arg.buffer for call in calls for arg in call.args if isinstance(arg, BufferRef)))
