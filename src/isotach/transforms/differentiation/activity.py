"""Activity analysis: which buffers and variables both depend on an input and reach an output."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from isotach.errors import CompileError, Location
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    BufferRef,
    Expr,
    HostCall,
    ObjectRef,
    Operand,
    Rebind,
    Stmt,
    Store,
    visit,
)
from isotach.ir.derivatives import is_continuous, operands
from isotach.transforms.differentiation.markers import Boundary, Context, Dependence, Linearisation


def leaves(roots: Iterable[Expr]) -> list[str]:
    """The buffers and variables that expressions vary with."""
    pending = [root for root in roots if is_continuous(root.dtype)]
    seen = dict.fromkeys(pending)
    while pending:
        fresh = [arg for arg in operands(pending.pop()) if arg not in seen]
        seen.update(dict.fromkeys(fresh))
        pending += fresh
    return [node.value for node in seen if node.op in ("load", "var")]


class Flow:
    """Which names the value of each goes into, anywhere in a block. `is_cut` leaves calls out."""

    def __init__(
        self, block: Block, context: Context, is_cut: Callable[[HostCall], bool] = lambda call: False
    ) -> None:
        self._context = context
        self._onward: dict[str, set[str]] = {}
        self._back: dict[str, set[str]] = {}
        # The calls that have no rule, each with what goes in and what comes out.
        self._opaque: list[tuple[HostCall, list[str], list[str]]] = []
        seeds: dict[int, list[str]] = {}
        for stmt, ruled in _with_ruled(list(visit.statements(block))):
            if isinstance(stmt, Assign):
                self._link(leaves([stmt.value]), [stmt.name])
            elif isinstance(stmt, Store) and stmt.buffer not in ruled:
                self._link(leaves([stmt.value]), [stmt.buffer])
            elif isinstance(stmt, Rebind):
                for target, source in zip(stmt.targets, stmt.sources, strict=True):
                    self._link([source], [target])
            elif isinstance(stmt, Boundary):
                # What another derivative gives varies with its outputs, and with what it is seeded by.
                given = seeds.setdefault(stmt.function, [])
                given += self._names(stmt.args)
                self._link([name for name in given if name not in stmt.writes], list(stmt.writes))
            elif isinstance(stmt, HostCall) and not is_cut(stmt):
                self._call(stmt, ruled)

    def _names(self, given: Iterable[Operand]) -> list[str]:
        found: list[str] = []
        for operand in given:
            if isinstance(operand, Expr):
                found += leaves([operand])
            elif isinstance(operand, ObjectRef) or is_continuous(self._context.table[operand.buffer].dtype):
                found.append(operand[0])
        return found

    def _call(self, call: HostCall, ruled: frozenset[str]) -> None:
        sources, targets = self._names(call.args), self._names((*map(BufferRef, call.writes), *call.results))
        if isinstance(call, Dependence):
            sources, targets = list(call.sources), list(call.targets)
        if not isinstance(call, Linearisation):
            targets = [name for name in targets if name not in ruled]
            self._opaque.append((call, sources, targets))
        self._link([name for name in sources if name not in call.writes], targets)

    def _link(self, sources: list[str], targets: list[str]) -> None:
        for name in sources:
            self._onward.setdefault(name, set()).update(targets)
        for name in targets:
            self._back.setdefault(name, set()).update(sources)

    def varied(self, inputs: Iterable[Expr], through: Callable[[str], bool] = lambda name: True) -> set[str]:
        return _reached(leaves(inputs), self._onward, through)

    def onward(self, names: Iterable[str]) -> set[str]:
        return _reached(list(names), self._onward, lambda name: True)

    def useful(self, outputs: Iterable[Expr]) -> set[str]:
        return _reached(leaves(outputs), self._back, lambda name: True)

    def active(self, inputs: Iterable[Expr], outputs: Iterable[Expr]) -> frozenset[str]:
        """Raises if a call with no rule lies between them."""
        active = frozenset(self.varied(inputs) & self.useful(outputs))
        for call, sources, targets in sorted(self._opaque, key=lambda item: _blamelessness(item[0])):
            if not (active.isdisjoint(sources) or active.isdisjoint(targets)):
                raise no_derivative(call.name, call.loc, call.reason)
        return active


def _with_ruled(statements: list[Stmt]) -> Iterator[tuple[Stmt, frozenset[str]]]:
    """Each with the new buffers whose rule is yet to come. It stands for all that fills them."""
    found, ruled = [], frozenset[str]()
    for stmt in reversed(statements):
        found.append((stmt, ruled))
        if isinstance(stmt, Linearisation):
            ruled = ruled.union(stmt.writes)
        elif isinstance(stmt, Allocate):
            ruled -= {stmt.buffer}
    return reversed(found)


def _blamelessness(call: HostCall) -> tuple[bool, bool]:
    """A callback is a better culprit than the place where its result is found, and that than the rest."""
    return call.kind != "callback", not isinstance(call, Dependence)


def no_derivative(name: str, location: Location | None, reason: str = "") -> CompileError:
    why = f" It stays in Python because {reason}." if reason else ""
    return CompileError(
        f"'{name}' has no derivative, but an output depends on an input through it.{why}",
        location,
        "give a function that does this its rules with isotach.custom_derivative. Where Python only supplies "
        "a constant, make its type known: use float(value), or copy it with array[...] = value",
    )


def _reached(starts: list[str], edges: dict[str, set[str]], through: Callable[[str], bool]) -> set[str]:
    found = set(starts)
    while starts:
        fresh = set(filter(through, edges.get(starts.pop(), set()) - found))
        found |= fresh
        starts += fresh
    return found
