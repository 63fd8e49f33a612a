"""In a loop of products with one matrix, take several at once, so that they share the matrix's loads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from isotach.analysis.footprints import always_evaluated
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    Kernel,
    Names,
    Parallel,
    Program,
    Require,
    Rewriter,
    Stmt,
    Store,
    build,
    substitute,
    substitution,
    visit,
    walk,
)
from isotach.ir.affine import at_most, difference
from isotach.transforms.repeats import has_steady_bounds, in_bunches

_AT_ONCE = 4


class _Product(NamedTuple):
    node: Expr
    # In terms of the loop's variable alone, at points that count from zero up to `length`.
    value: Expr
    length: Expr
    drift: int
    # The checks that a pass meets before it gets here.
    met: Expr


def batch_products(program: Program) -> Program:
    table, names = program.buffer_table(), Names("batch.")

    def batched(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            found = _Batcher(stmt, table, names).batched() if isinstance(stmt, For) else None
            yield found or (stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, batched))

    body = tuple(batched(program.body))
    return replace(program, buffers=tuple(table.values()), body=body)


class _Batcher:
    def __init__(self, loop: For, table: dict[str, Buffer], names: Names) -> None:
        self._loop, self._table, self._names = loop, table, names

    def batched(self) -> For | None:
        loop = self._loop
        if not all(isinstance(stmt, Allocate | Assign | Kernel | Require) for stmt in loop.body):
            return None
        if not has_steady_bounds(loop):
            return None
        # The variables that follow from the loop's own, and the checks that a pass has met so far.
        values: dict[str, Expr] = {}
        met = build.TRUE
        for place, stmt in enumerate(loop.body):
            if isinstance(stmt, Assign):
                value = substitute(stmt.value, values)
                values.pop(stmt.name, None)
                values |= {stmt.name: value} if self._is_known_ahead(value) else {}
            elif isinstance(stmt, Require):
                met = build.op("and", met, substitute(stmt.condition, values))
            elif isinstance(stmt, Kernel) and all(isinstance(nest, Parallel) for nest in stmt.body):
                for number, nest in enumerate(stmt.body):
                    assert isinstance(nest, Parallel)
                    if product := self._product(nest, values, met):
                        return self._ahead(place, number, product)
        return None

    def _is_known_ahead(self, value: Expr, may_read: bool = False) -> bool:
        """Whether no pass of the loop changes what the value depends on, but for the loop's variable."""
        body = self._loop.body
        if value.can_fail or (value.reads_memory and not may_read):
            return False
        if any(isinstance(stmt, Assign) and stmt.name in value.free for stmt in body):
            return False
        fresh = [stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Allocate)]
        changed = [self._table[name] for name in (*visit.buffers_written(body), *fresh)]
        return not any(
            (node.op == "size" and node.value[0] in fresh)
            or (node.op == "load" and any(index.reads_memory for index in node.args))
            or (
                node.op == "load"
                and any(node.value == b.name or b.may_overlap(self._table[node.value]) for b in changed)
            )
            for node in walk((value,))
        )

    def _product(self, nest: Parallel, values: dict[str, Expr], met: Expr) -> _Product | None:
        """A reduction of the nest over a matrix that the passes share, and that can be taken early."""
        store = nest.body[0] if len(nest.body) == 1 else None
        if len(nest.axes) != 1 or not isinstance(store, Store):
            return None
        (axis,), step = nest.axes, self._loop.axis
        length = substitute(axis.stop - axis.start, values)
        for node in always_evaluated(store.value):
            if node.op != "reduce" or node.args[2] is not build.TRUE:
                continue
            value = substitute(substitute(node, {axis.name: axis.start + axis.var}), values)
            if (
                not any(bound.free & {step.name, axis.name} for bound in value.args[:2])
                and self._is_known_ahead(value, may_read=True)
                and all(map(self._is_known_ahead, (met, length)))
                and (drift := _drift(value, axis.name, step.name)) is not None
                and at_most(substitute(length, {step.name: step.var + 1}) + drift, length)
            ):
                return _Product(node, value, length, drift, met)
        return None

    def _ahead(self, place: int, number: int, product: _Product) -> For:
        loop, name, step = self._loop, self._names.fresh("products"), self._loop.axis
        kernel = loop.body[place]
        assert isinstance(kernel, Kernel)
        nest = kernel.body[number]
        assert isinstance(nest, Parallel)
        (axis,), loc = nest.axes, nest.loc
        bunches, passes = in_bunches(step, _AT_ONCE, self._names.fresh("number"))
        at_first = substitution({step.name: passes.start})
        runs = build.all_of(
            (product.met, build.op("lt", step.var, step.stop), build.op("gt", product.length, build.ZERO))
        )
        # All take the first pass's part of the matrix. One that will not run takes its other factors too.
        whole = Axis(axis.name, build.ZERO, at_first(build.blend(runs, product.length, build.ZERO)))
        shared = Rewriter(lambda n: at_first(n) if n.op == "load" and axis.name in n.free else n)(
            product.value
        )
        nests = []
        for turn in range(_AT_ONCE):
            own = passes.start + turn
            value = substitute(
                shared, {step.name: build.blend(substitute(runs, {step.name: own}), own, passes.start)}
            )
            nests.append(
                Parallel((whole,), (Store(name, (build.const(turn), axis.var), value, loc=loc),), loc=loc)
            )
        self._table[name] = Buffer(name, product.node.dtype, 2, "temporary", (0, 1), True)
        done = step.var - passes.start
        taken = build.load(name, product.node.dtype, (done, axis.var - axis.start + done * product.drift))
        nest = visit.map_exprs(nest, Rewriter(lambda node: taken if node is product.node else node))
        later = replace(kernel, body=(*kernel.body[:number], nest, *kernel.body[number + 1 :]))
        body = (
            Allocate(name, (build.const(_AT_ONCE), whole.stop), loc=loc),
            replace(kernel, body=tuple(nests)),
            replace(loop, axis=passes, body=(*loop.body[:place], later, *loop.body[place + 1 :])),
        )
        return For(bunches, body, loc=loop.loc)


def _drift(product: Expr, axis: str, step: str) -> int | None:
    """By how many points the matrix moves along the axis with each step, if the axis does nothing else."""
    outside = walk((product.args[3],), lambda node: node.op == "load")
    if any(node.op in ("select", "reduce") or (node.op == "var" and node.value == axis) for node in outside):
        return None
    moving = [load for load in visit.loads((product,)) if axis in load.free]
    if not any(product.value.var in load.free for load in moving):
        return None
    for drift in (0, 1):
        moved = substitution({step: build.var(step) + 1, axis: build.var(axis) - drift})
        pairs = ((index, moved(index)) for load in moving for index in load.args)
        if all(difference(*pair) == 0 for pair in pairs):
            return drift
    return None
