"""Merges the floating-point checks between two visible effects, so that the operations still fuse.

An infinity or a NaN survives most arithmetic. So only the last results are tested, and the checks of single
operations run where one of those is not finite, on values that they compute again.
"""

from __future__ import annotations

from collections.abc import Iterator

from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Expr,
    For,
    If,
    Kernel,
    Parallel,
    Require,
    Rewriter,
    Stmt,
    Store,
    build,
    visit,
)
from isotach.ir.types import INDEX

# How many of an operation's first operands make its result not finite if they are not.
_PASS_ON = {"add": 2, "sub": 2, "mul": 2, "div": 1, "neg": 1, "abs": 1, "sqrt": 1, "log": 1}
_Axes = tuple[Axis, ...]


def merged(block: Block) -> Block:
    return tuple(_merged(block))


def _merged(block: Block) -> Iterator[Stmt]:
    run = _Run()
    for stmt in block:
        axes, inner = _at_a_point(stmt)
        if _is_check(inner):
            assert isinstance(inner, If)
            run.checks.setdefault(axes, (stmt, []))[1].append(inner)
            run.variables.update(*(node.free for node in visit.nodes((stmt,))))
            continue
        if not run.may_pass(stmt, axes, inner):
            yield from run.statements()
            run = _Run()
        yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, _merged)
    yield from run.statements()


def _at_a_point(stmt: Stmt) -> tuple[_Axes, Stmt]:
    match stmt:
        case Kernel(body=(Parallel(axes=axes, body=(inner,)),)):
            return axes, inner
    return (), stmt


def _is_check(stmt: Stmt) -> bool:
    match stmt:
        case If(then=(Require(error="RuntimeWarning"), *_), orelse=(), condition=condition):
            return condition.op == "not" and condition.args[0].op == "isfinite"
    return False


class _Run:
    def __init__(self) -> None:
        # By their axes: the statement that held the first of them, and the checks.
        self.checks: dict[_Axes, tuple[Stmt, list[If]]] = {}
        self.variables: set[str] = set()
        self._unwritten: set[str] = set()
        # For each element of a new array, its value.
        self._values: dict[_Axes, dict[Expr, Expr]] = {}

    def may_pass(self, stmt: Stmt, axes: _Axes, inner: Stmt) -> bool:
        """Whether the checks so far may wait until after the statement."""
        if isinstance(stmt, Allocate):
            self._unwritten.add(stmt.buffer)
            return True
        if isinstance(stmt, Assign):
            return stmt.name not in self.variables and not stmt.value.can_fail
        if not isinstance(inner, Store) or inner.buffer not in self._unwritten or inner.value.can_fail:
            return False
        self._unwritten.remove(inner.buffer)
        self.variables.update(inner.value.free)
        if not inner.value.dtype.startswith("complex"):
            element = build.load(inner.buffer, inner.value.dtype, inner.indices)
            self._values.setdefault(axes, {})[element] = inner.value
        return True

    def statements(self) -> Iterator[Stmt]:
        for axes, (first, checks) in self.checks.items():
            test = _one_check(checks, self._values.get(axes, {}))
            if isinstance(first, Kernel):
                # A loop of one trip or none stays one stage. An `If` would become a stage for each test.
                trips = Axis("%suspect", build.ZERO, build.cast(test.condition, INDEX))
                once = For(trips, test.then, loc=test.loc)
                yield Kernel(first.name, (Parallel(axes, (once,), loc=test.loc),), loc=test.loc)
            else:
                yield test


def _one_check(checks: list[If], values: dict[Expr, Expr]) -> If:
    results = dict.fromkeys(check.condition.args[0].args[0] for check in checks)
    covered: set[Expr] = set()
    pending = list(results)
    while pending:
        node = pending.pop()
        sources = (values[node],) if node in values else node.args[: _PASS_ON.get(node.op, 0)]
        pending += [source for source in sources if source not in covered]
        covered.update(sources)
    stored = {value: element for element, value in values.items()}
    last = (stored.get(result, result) for result in results if result not in covered)
    is_odd = build.op("not", build.all_of(build.op("isfinite", result) for result in last))
    anew: dict[Expr, Expr] = {}
    expand = Rewriter(lambda node: anew.get(node, node))
    for element, value in values.items():
        anew[element] = expand(value)
    tests = tuple(visit.map_exprs(test, expand) for check in checks for test in check.then)
    return If(is_odd, tests, loc=checks[0].loc)
