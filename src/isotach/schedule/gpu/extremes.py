"""Scalar code that takes the least or greatest of many integers, as the check of a neighbour table does.

Any order gives the same result, so threads share out the terms, and two more launches combine their results.
"""

from __future__ import annotations

from collections.abc import Iterator

from isotach.analysis.footprints import always_evaluated
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    Names,
    Parallel,
    Rewriter,
    Stmt,
    Store,
    build,
    substitute,
    visit,
)
from isotach.ir.affine import difference
from isotach.ir.types import INTEGERS
from isotach.schedule.gpu.functions import MOST_THREADS, Launch

# The threads of the first launch, and of the second. Each of the latter combines `_FAN` results.
_FAN = 128
_THREADS = _FAN * _FAN


def is_search(body: Block) -> bool:
    """Whether this is straight-line code that cannot fail, with such a reduction in it."""
    body = _flattened(body)
    if not all(isinstance(stmt, Assign | Store) for stmt in body):
        return False
    can_fail = any(root.can_fail for stmt in body for root in visit.own_exprs(stmt))
    return not can_fail and any(map(_extremes, body))


def _flattened(body: Block) -> Block:
    """With the stores of single points in the open."""

    def is_point(stmt: Parallel) -> bool:
        return not stmt.axes and all(isinstance(inner, Store) for inner in stmt.body)

    return tuple(
        s for own in body for s in (own.body if isinstance(own, Parallel) and is_point(own) else (own,))
    )


def _extremes(stmt: Stmt) -> list[Expr]:
    assert isinstance(stmt, Assign | Store)
    return [node for node in always_evaluated(stmt.value) if node.op == "reduce" and _is_worth_sharing(node)]


def _is_worth_sharing(node: Expr) -> bool:
    length = difference(node.args[1], node.args[0])
    return node.value[0] in ("min", "max") and node.dtype in INTEGERS and (length is None or length > _FAN)


class Search:
    """The launches of code that `is_search`. Its scratch is added to `table` and `shapes`."""

    def __init__(self, table: dict[str, Buffer], shapes: dict[str, tuple[Expr, ...]]) -> None:
        self._table, self._shapes, self._names = table, shapes, Names("search.")
        self._thread = build.var(self._names.fresh("thread"))
        # What each of the next three launches does.
        self._first: list[Stmt] = []
        self._second: list[Stmt] = []
        self._last: list[Stmt] = []

    def launches(self, body: Block) -> Iterator[Launch]:
        for stmt in self._in_memory(_flattened(body)):
            nodes = _extremes(stmt)
            read = visit.buffers_read(Assign("", node) for node in nodes)
            if not set(read).isdisjoint(visit.buffers_written(self._last)):
                yield from self._flush()
            shared = {node: self._shared(node) for node in nodes}
            self._last.append(visit.map_exprs(stmt, _replacing(shared)))
        yield from self._flush()

    def _scratch(self, dtype: str, length: int) -> str:
        name = f"found{len(self._table)}"
        self._table[name], self._shapes[name] = Buffer(name, dtype, 1, "temporary"), (build.const(length),)
        return name

    def _in_memory(self, body: Block) -> Iterator[Stmt]:
        """Variables would not outlive a launch."""
        held: dict[Expr, Expr] = {}
        for original in body:
            stmt = visit.map_exprs(original, _replacing(held))
            if isinstance(stmt, Assign):
                dtype = stmt.value.dtype
                name = self._scratch(dtype, 1)
                held[build.var(stmt.name, dtype)] = build.load(name, dtype, (build.ZERO,))
                stmt = Store(name, (build.ZERO,), stmt.value, loc=stmt.loc)
            yield stmt

    def _shared(self, node: Expr) -> Expr:
        """Neighbouring threads take neighbouring terms, so that their loads coalesce."""
        (start, stop, mask, body), (combine, name, _), thread = node.args, node.value, self._thread
        many, few = self._scratch(node.dtype, _THREADS), self._scratch(node.dtype, _FAN)
        term = {name: start + build.var(name) * _THREADS + thread}
        count = build.op("floordiv", stop - start - thread + (_THREADS - 1), build.const(_THREADS))
        own = build.reduce(combine, name, build.ZERO, count, substitute(body, term), substitute(mask, term))

        def combined(buffer: str, index: Expr) -> Expr:
            value = build.load(buffer, node.dtype, (index,))
            return build.reduce(combine, name, build.ZERO, build.const(_FAN), value)

        self._first.append(Store(many, (thread,), own))
        self._second.append(Store(few, (thread,), combined(many, build.var(name) * _FAN + thread)))
        return combined(few, build.var(name))

    def _flush(self) -> Iterator[Launch]:
        name = self._thread.value
        for body, count in ((self._first, _THREADS), (self._second, _FAN)):
            if body:
                box = (Axis(name, build.ZERO, build.const(count)),)
                yield Launch(tuple(body), min(count, MOST_THREADS), (name,), (box,))
        yield Launch(tuple(self._last))
        self._first, self._second, self._last = [], [], []


def _replacing(nodes: dict[Expr, Expr]) -> Rewriter:
    return Rewriter(lambda node: nodes.get(node, node))
