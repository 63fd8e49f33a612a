"""The statements that exist only while tracing, and their translation into the IR proper."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from isotach.ir import (
    Assign,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    For,
    HostCall,
    If,
    Names,
    Stmt,
    While,
    build,
)
from isotach.ir.types import BOOL

if TYPE_CHECKING:
    from isotach.frontend.python.core.state import Edge, Epoch, Label


@dataclass(frozen=True, slots=True)
class Opening(Stmt):
    """The start of the stretch within which control may jump to a label."""

    label: Label


@dataclass(frozen=True, slots=True)
class Landing(Stmt):
    """Where those jumps lead. It stands in the same block as the opening."""

    label: Label


@dataclass(frozen=True, slots=True)
class Jump(Stmt):
    label: Label
    # It holds the statements that hand values over, which are known only once all jumps are.
    edge: Edge | None


@dataclass(frozen=True, slots=True)
class Refetch(Stmt):
    """The start of an epoch. What it must fetch is known only once the epoch is traced."""

    epoch: Epoch


@dataclass(frozen=True, slots=True)
class Alias(Stmt):
    """Give arrays second names, which a loop may permute while the first ones stay as they are."""

    targets: tuple[str, ...]
    sources: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class StencilCall(HostCall):
    """It becomes a kernel once the trace is finished. Until then there are only operands to look through."""

    lower: Callable[[StencilCall, Names], tuple[Block, tuple[Buffer, ...]]]


@dataclass
class _Loop:
    depth: int
    # The labels that `Break` reaches, and those that `Continue` reaches.
    after: list[Label]
    ends: list[Label]
    # The labels further out for which the body has left the loop with a flag set.
    leaving: list[Label] = field(default_factory=list)


class JumpRemover:
    """Turns forward jumps into `Break`, `Continue`, nothing at all, or flags that skip statements."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._flags: dict[Label, Expr] = {}

    def __call__(self, body: Sequence[Stmt]) -> Block:
        lowered, _ = self._block(body, [], None)
        return lowered

    def _flag(self, label: Label) -> Expr:
        if label not in self._flags:
            self._flags[label] = build.var(self._names.fresh("jumped"), BOOL)
        return self._flags[label]

    def _none_of(self, labels: Iterable[Label]) -> Expr:
        return build.all_of(build.op("not", self._flag(label)) for label in labels)

    def _block(
        self, block: Sequence[Stmt], tail: list[Label], loop: _Loop | None
    ) -> tuple[Block, list[Label]]:
        """`tail` holds the labels right after the block. Gives the labels whose flags may be set after it."""
        # Each run of statements is skipped if the flag of any of its labels is set when the run begins.
        runs: list[tuple[tuple[Label, ...], list[Stmt]]] = [((), [])]
        pending: dict[Label, None] = {}
        for position, stmt in enumerate(block):
            flagged: list[Label] = []
            if isinstance(stmt, Landing):
                pending.pop(stmt.label, None)
            elif isinstance(stmt, Opening):
                # A flag is cleared before the run, since it is tested even if the run is skipped.
                runs.insert(len(runs) - 1, ((), [stmt]))
            elif isinstance(stmt, Jump | If | For | While):
                lowered, flagged = self._statement(stmt, _next_labels(block, position + 1, tail), loop)
                runs[-1][1].extend(lowered)
            else:
                runs[-1][1].append(stmt)
            pending.update(dict.fromkeys(flagged))
            if flagged or tuple(pending) != runs[-1][0]:
                runs.append((tuple(pending), []))
        return tuple(stmt for labels, run in runs for stmt in self._assemble(labels, run)), list(pending)

    def _assemble(self, labels: tuple[Label, ...], run: list[Stmt]) -> list[Stmt]:
        body = [part for s in run for part in (self._opening(s) if isinstance(s, Opening) else (s,))]
        return [If(self._none_of(labels), tuple(body), loc=body[0].loc)] if labels and body else body

    def _opening(self, opening: Opening) -> list[Stmt]:
        """Under flags, nothing else would show that an iteration needs no phi node's value from the last."""
        label = opening.label
        cleared = (self._flags[label], *label.phis) if label in self._flags else ()
        return [Assign(var.value, build.const(0, var.dtype), loc=opening.loc) for var in cleared]

    def _statement(
        self, stmt: Jump | If | For | While, following: list[Label], loop: _Loop | None
    ) -> tuple[Sequence[Stmt], list[Label]]:
        if isinstance(stmt, Jump):
            return self._jump(stmt, following, loop)
        if isinstance(stmt, If):
            then, first = self._block(stmt.then, following, loop)
            orelse, second = self._block(stmt.orelse, following, loop)
            if not then and not orelse and not stmt.condition.can_fail:
                return (), []
            if not then:
                return [If(build.op("not", stmt.condition), orelse, loc=stmt.loc)], second
            return [replace(stmt, then=then, orelse=orelse)], first + second
        inner = _Loop(loop.depth + 1 if loop else 1, following, _trailing_labels(stmt.body))
        body, _ = self._block(stmt.body, [], inner)
        lowered = [_with_condition(replace(stmt, body=body))]
        flagged: list[Label] = []
        for label in dict.fromkeys(inner.leaving):
            onward, still = self._jump(Jump(label, None, loc=stmt.loc), following, loop)
            lowered += [If(self._flag(label), tuple(onward), loc=stmt.loc)] if onward else []
            flagged += still
        return lowered, flagged

    def _jump(self, jump: Jump, following: list[Label], loop: _Loop | None) -> tuple[list[Stmt], list[Label]]:
        label, place = jump.label, jump.loc
        moves = list(jump.edge.moves) if jump.edge else []
        if label in following:
            return moves, []
        if loop is not None and label in loop.ends:
            return [*moves, Continue(loc=place)], []
        if loop is not None and label in loop.after:
            return [*moves, Break(loc=place)], []
        if jump.edge:
            moves.append(Assign(self._flag(label).value, build.TRUE, loc=place))
        if loop is not None and len(label.axes) < loop.depth:
            loop.leaving.append(label)
            return [*moves, Break(loc=place)], []
        return moves, [label]


def _next_labels(block: Sequence[Stmt], position: int, tail: list[Label]) -> list[Label]:
    """The labels that control reaches from `position` without doing anything."""
    labels: list[Label] = []
    for later in range(position, len(block)):
        stmt = block[later]
        if isinstance(stmt, Landing):
            labels.append(stmt.label)
        elif isinstance(stmt, Jump) and stmt.edge and not stmt.edge.moves:
            onward = _next_labels(block, later + 1, tail)
            return labels + onward[onward.index(stmt.label) :] if stmt.label in onward else labels
        else:
            return labels
    return labels + tail


def _trailing_labels(block: Sequence[Stmt]) -> list[Label]:
    labels = []
    for stmt in reversed(block):
        if not isinstance(stmt, Landing):
            break
        labels.append(stmt.label)
    return labels


def _with_condition(loop: For | While) -> Stmt:
    """Turn a test at the top of an endless loop into its condition."""
    if isinstance(loop, While) and loop.body:
        test = loop.body[0]
        if isinstance(test, If) and test.then == (Break(),) and not test.orelse:
            return replace(loop, condition=build.op("not", test.condition), body=loop.body[1:])
    return loop
