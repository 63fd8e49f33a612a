"""A stencil after inlining and typing. It is analysed once, and turned into IR for each placement."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from isotach.analysis.boxes import EVERYWHERE, Bound, Box, Span
from isotach.errors import Location
from isotach.frontend.printing import Message
from isotach.ir.types import DType

if TYPE_CHECKING:
    from isotach.frontend.gtscript.scope import Frame


@dataclass(eq=False, slots=True)
class Variable:
    """A parameter or a temporary. A scalar has no axes and no data dimensions."""

    name: str
    dtype: DType
    axes: str
    data_dims: tuple[int, ...]
    # "copy" is a temporary that holds an argument or the result of a function.
    kind: Literal["field", "scalar", "temporary", "copy"]
    loc: Location

    @property
    def is_parameter(self) -> bool:
        return self.kind in ("field", "scalar")


@dataclass(eq=False, slots=True)
class Number:
    value: float
    dtype: DType


@dataclass(eq=False, slots=True)
class Level:
    """The current level, counted from the start of the domain or from one past its end."""

    dtype: DType
    from_end: bool = False


@dataclass(eq=False, slots=True)
class Counter:
    """The variable of a loop that is not unrolled."""

    name: str
    dtype: DType


@dataclass(eq=False, slots=True)
class Operation:
    """An operation of the IR, or "cast" or "choose"."""

    op: str
    dtype: DType
    args: tuple[Value, ...]
    # A float32 to an integer power is carried on in float64, though it is typed as float32.
    widened: bool = False


@dataclass(eq=False, slots=True)
class Access:
    """One element of a variable, relative to the current point."""

    variable: Variable
    dtype: DType
    node: ast.AST
    frame: Frame
    # Whether some condition decides if it happens.
    guarded: bool
    offset: tuple[int, int, int] = (0, 0, 0)
    # A K offset found at run time, or with `absolute` the level itself.
    level: Value | None = None
    absolute: bool = False
    index: tuple[int | Value, ...] = ()

    @property
    def loc(self) -> Location:
        return self.frame.locate(self.node)

    @property
    def is_sideways(self) -> bool:
        return self.offset[0] != 0 or self.offset[1] != 0

    @property
    def computed_parts(self) -> list[Value]:
        """The indices that are found, and checked, at run time."""
        parts: list[Value] = [] if self.level is None else [self.level]
        return parts + [part for part in self.index if not isinstance(part, int)] if self.index else parts


Value: TypeAlias = Number | Level | Counter | Operation | Access


class Tensor(NamedTuple):
    """The components of an expression over data dimensions, in row-major order."""

    shape: tuple[int, ...]
    items: list[Value]


def accesses_in(values: Iterable[Value]) -> list[Access]:
    """Every access under `values`, from left to right."""
    found = []
    seen: set[Operation] = set()
    pending = list(values)[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, Operation):
            if value not in seen:
                seen.add(value)
                pending += value.args[::-1]
        elif isinstance(value, Access):
            found.append(value)
            if value.index or value.level is not None:
                pending += value.computed_parts
    return found


class Statement:
    """`reads` are the accesses that it makes itself, without those of the statements inside it."""

    __slots__ = ("evaluated", "loc", "reads")

    def __init__(self, loc: Location, *evaluated: Value) -> None:
        self.loc, self.evaluated = loc, evaluated
        self.reads = accesses_in(evaluated)

    @property
    def bodies(self) -> tuple[list[Statement], ...]:
        return ()


class Assignment(Statement):
    """With no index, a target that has data dimensions gets the value in every component."""

    __slots__ = ("target", "value")

    def __init__(self, loc: Location, target: Access, value: Value) -> None:
        super().__init__(loc, value, *target.computed_parts)
        self.target, self.value = target, value


class Print(Statement):
    __slots__ = ("message",)

    def __init__(self, loc: Location, message: Message[Value]) -> None:
        super().__init__(loc, *message.values)
        self.message = message


class Branch(Statement):
    __slots__ = ("condition", "orelse", "then")

    def __init__(
        self, loc: Location, condition: Value, then: list[Statement], orelse: list[Statement]
    ) -> None:
        super().__init__(loc, condition)
        self.condition, self.then, self.orelse = condition, then, orelse

    @property
    def bodies(self) -> tuple[list[Statement], ...]:
        return self.then, self.orelse


class Compound(Statement):
    __slots__ = ("body",)

    def __init__(self, loc: Location, body: list[Statement], *evaluated: Value) -> None:
        super().__init__(loc, *evaluated)
        self.body = body

    @property
    def bodies(self) -> tuple[list[Statement], ...]:
        return (self.body,)


class WhileLoop(Compound):
    __slots__ = ("condition",)

    def __init__(self, loc: Location, condition: Value, body: list[Statement]) -> None:
        super().__init__(loc, body, condition)
        self.condition = condition


class CountedLoop(Compound):
    __slots__ = ("counter", "start", "step", "stop")

    def __init__(
        self, loc: Location, counter: Counter, start: Value, stop: Value, step: int, body: list[Statement]
    ) -> None:
        super().__init__(loc, body, start, stop)
        self.counter, self.start, self.stop, self.step = counter, start, stop, step


# A part of the horizontal plane: a span along I and one along J.
Mask: TypeAlias = tuple[Span, Span]
NO_MASK: Mask = (EVERYWHERE, EVERYWHERE)


class Region(Compound):
    __slots__ = ("mask",)

    def __init__(self, loc: Location, mask: Mask, body: list[Statement]) -> None:
        super().__init__(loc, body)
        self.mask = mask


class Use(NamedTuple):
    """An access, with what surrounds it in its top-level statement."""

    access: Access
    is_write: bool
    mask: Mask
    # The outermost loop that repeats it.
    loop: Statement | None


# How far past the domain something reaches: lowest and highest offset along I, then along J.
Extent: TypeAlias = tuple[int, int, int, int]
NO_EXTENT: Extent = (0, 0, 0, 0)


@dataclass(eq=False, slots=True)
class StencilStage:
    """A top-level statement of a block, with all that the analyses find out about it."""

    statement: Statement
    uses: list[Use]
    extent: Extent = NO_EXTENT
    # Points of temporaries to set to zero just before it.
    zeroed: list[tuple[Variable, Box]] = field(default_factory=list)

    @staticmethod
    def of(statement: Statement) -> StencilStage:
        uses: list[Use] = []
        _collect_uses(statement, NO_MASK, None, uses)
        return StencilStage(statement, uses)

    def box(self, levels: Span) -> Box:
        """The points at which it runs."""
        west, east, south, north = self.extent
        return Span(west, high_from_end=east), Span(south, high_from_end=north), levels


def narrowed(mask: Mask, by: Mask) -> Mask:
    return mask[0].meet(by[0]), mask[1].meet(by[1])


def _collect_uses(statement: Statement, mask: Mask, loop: Statement | None, uses: list[Use]) -> None:
    if isinstance(statement, WhileLoop):
        loop = loop or statement
    uses += [Use(access, False, mask, loop) for access in statement.reads]
    if isinstance(statement, Assignment):
        uses.append(Use(statement.target, True, mask, loop))
        return
    if isinstance(statement, CountedLoop):
        loop = loop or statement
    elif isinstance(statement, Region):
        mask = narrowed(mask, statement.mask)
    for body in statement.bodies:
        for inner in body:
            _collect_uses(inner, mask, loop, uses)


Order: TypeAlias = Literal["PARALLEL", "FORWARD", "BACKWARD"]


@dataclass(eq=False, slots=True)
class IntervalBlock:
    order: Order
    start: Bound
    stop: Bound
    loc: Location
    stages: list[StencilStage] = field(default_factory=list)
    # Whether the compiler made it, to give declared temporaries their first value or to hold a bound.
    implicit: bool = False

    @property
    def levels(self) -> Span:
        return Span.between(self.start, self.stop)

    @property
    def is_one_level(self) -> bool:
        return self.stop == (self.start.from_end, self.start.offset + 1)
