"""The state of one trace: where it is, what each variable holds, and what the bindings must find."""

from __future__ import annotations

import ast
import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from isotach.errors import Location
from isotach.frontend.array import Array, Builder, Scalar, Unsupported
from isotach.frontend.python.core.escapes import Ambiguous, Ended, Retrace, Unknown
from isotach.frontend.python.core.jumps import Refetch
from isotach.frontend.python.core.knowledge import Memory
from isotach.frontend.python.core.values import (
    Closure,
    Either,
    Found,
    FrameLocals,
    Keywords,
    Made,
    Member,
    OneOf,
    Opaque,
    Partial,
    Range,
    Series,
    StackFrame,
    Super,
    Text,
    Value,
    leaves,
    variables,
)
from isotach.ir import Expr, Stmt, visit
from isotach.runtime.binding import ArrayInput, Guard, ObjectInput, ScalarInput, Source, Step
from isotach.runtime.float_errors import Traps

if TYPE_CHECKING:
    from isotach.frontend.python.syntax import Code
    from isotach.runtime.binder import Finder
    from isotach.runtime.binding import Traced

_TYPES: dict[type, type] = {
    Array: np.ndarray,
    Text: str,
    Range: range,
    Closure: FunctionType,
    Super: super,
    StackFrame: FrameType,
}


@dataclass(eq=False)
class Epoch:
    """The stretch between two moments at which Python may have changed anything. It has one binding."""

    number: int
    born: int
    guards: list[Guard] = field(default_factory=list)
    arrays: list[ArrayInput] = field(default_factory=list)
    scalars: list[ScalarInput] = field(default_factory=list)
    objects: list[ObjectInput] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)
    # What has been read or guarded already.
    known: dict[Hashable, Any] = field(default_factory=dict)
    # What the program has stored, on each way out of the epoch.
    stores: list[dict[HeapSlot, Value]] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """One call being traced."""

    code: Code
    # The real function whose globals and cells it sees: itself, or the one that it was defined in.
    function: Value
    globals: Found
    free_names: tuple[str, ...]
    # The frame that it was defined in, if the program defined it.
    parent: Frame | None
    caller: Location | None
    # The calls that led here. It is the same each time that a loop around them is traced.
    site: tuple[Any, ...]
    # How many run-time branches, loops and pending jumps enclose it.
    depth: tuple[int, int, int]
    # Where `return` leads, or None if it ends the program.
    exit: Label | None = None
    # Where `break` and `continue` lead, innermost last.
    loops: list[tuple[Label, Label]] = field(default_factory=list)
    # For a generator, what traces the block of the `with` or `for` that it serves.
    at_yield: Callable[[Value], None] | None = None
    # Whether it has come to code that stands for a generator expression.
    in_generator: bool = False
    # The call that it has begun last, and the function.
    calling: tuple[ast.Call, Value] | None = None
    # What its parameters were given.
    arguments: dict[str, Value] = field(default_factory=dict)
    # The variables that nothing will read again. In Python they still keep their objects alive.
    dead: dict[str, Value] = field(default_factory=dict)
    # The variables in which an array may stand for the list of its rows, and whether rows are copied out.
    listed: dict[str, bool] = field(default_factory=dict)


class Snapshots(NamedTuple):
    place: Hashable
    # The buffers of the list's items, and the number of stores that copy them.
    items: frozenset[str]
    fills: int


class Local(NamedTuple):
    frame: Frame
    name: str


def flag_of(local: Local) -> Local:
    """The slot that says whether a variable is bound, where that depends on the path taken."""
    return Local(local.frame, local.name + "?")


class HeapSlot(NamedTuple):
    """An attribute or item of an object outside the program."""

    owner: Found
    step: Step
    key: Any


# The value that a jump carries has the slot None. That of a OneOf has its case, once a branch settles it.
Slot: TypeAlias = Local | HeapSlot | Made | OneOf | None


def holding(value: Value) -> Hashable:
    """What a value keeps alive: an array's buffer, an object of the program's, or None."""
    return value.buffer if isinstance(value, Array) else value if isinstance(value, Made) else None


@dataclass(eq=False)
class State:
    """What is known at one point of the program.

    A HeapSlot is here only if the program has stored to it in this epoch. A Made holds a list or dict of
    traced values, which is never changed in place, or else what stands for it since Python has seen it.
    """

    slots: dict[Slot, Value]
    epoch: Epoch

    def copy(self) -> State:
        return State(self.slots.copy(), self.epoch)

    def leaves(self) -> Iterator[Value]:
        """All that the program's variables and its own objects hold."""
        for slot, value in self.slots.items():
            if type(slot) is not HeapSlot:
                items = value.values() if type(value) is dict else value if type(value) is list else [value]
                yield from leaves(tuple(items))

    def holders(self) -> Counter[Hashable] | None:
        """How often each buffer or new object is held. None if a function's defaults hide that."""
        held = list(self.leaves())
        if any(isinstance(leaf, Closure) and (leaf.defaults or leaf.keyword_defaults) for leaf in held):
            return None
        return Counter(map(holding, held))

    def forget_stores(self) -> None:
        self.epoch.stores.append(
            {slot: value for slot, value in self.slots.items() if type(slot) is HeapSlot}
        )
        self.slots = {slot: value for slot, value in self.slots.items() if type(slot) is not HeapSlot}


@dataclass(eq=False)
class Label:
    """A point that jumps lead to."""

    frame: Frame | None
    # The variables of the run-time loops around it, and the number of clean-ups pending there.
    axes: tuple[str, ...]
    cleanups: int
    first_edge: int
    # Which variables of `frame` still matter there; all, if None.
    live: Callable[[], frozenset[str]] | None = None
    # The variables that every path to it assigns, and that have no value before.
    phis: tuple[Expr, ...] = ()


class Handler(NamedTuple):
    """An `except` clause."""

    classes: Any
    label: Label


@dataclass(eq=False)
class Edge:
    """One way to a label."""

    label: Label
    state: State
    axes: tuple[str, ...]
    moves: list[Stmt] = field(default_factory=list)


@dataclass(eq=False)
class Plan:
    """What earlier attempts have taught about a loop or a branch."""

    refetch: bool = False
    unroll: bool = False
    # Whether unrolling has been tried and has failed.
    rolled: bool = False
    # For a branch: whether to follow one side only.
    specialise: bool = False
    # For a statement: whether it can be left to be compiled when it is reached.
    can_defer: bool = True


class GrowingList(Protocol):
    local: Local
    stmt: ast.stmt
    rows: Array | None

    def append(self, t: Trace, stmt: ast.Expr) -> None: ...

    def item(self, t: Trace, key: Value) -> Value: ...


@dataclass(eq=False)
class Loop:
    """A run-time loop being traced."""

    plan: Plan
    axis: str = ""
    born: int = 0
    # Whether it makes a small, constant number of iterations.
    short: bool = False
    # The variables whose values change from iteration to iteration.
    carried: set[str] = field(default_factory=set)
    # The lists whose items it stores in the rows of an array.
    lists: dict[Made, GrowingList] = field(default_factory=dict)
    # What the slots held before it began.
    before: Sequence[Value] = ()
    # The long sequences that it indexes, by identity: their items, and the real tuple that is made before it.
    tables: dict[int, tuple[Sequence[Value], Value]] = field(default_factory=dict)

    def unroll(self, eagerly: bool) -> None:
        """Start again with the loop unrolled, unless that has failed; only a short one, if not `eagerly`."""
        if not self.plan.rolled and (eagerly or self.short):
            self.plan.unroll = True
            raise Retrace(self)


class Read(NamedTuple):
    """A look at an object outside the program."""

    epoch: Epoch
    place: HeapSlot
    source: Source
    value: Value
    # Whether the value is what the program had stored there.
    is_stored: bool = False


class LoopStart(NamedTuple):
    location: Location | None
    plan: Plan
    epoch: Epoch
    # How many reads came before it.
    reads: int
    # What the program has stored in Python's objects whenever an iteration begins.
    stored: dict[HeapSlot, Value]
    # The variables that pass from one iteration to the next.
    carried: set[str]


class Callback(NamedTuple):
    name: str
    location: Location | None
    # None for one that the user asked for.
    why: Unsupported | None
    # Its number among the builder's functions.
    function: int

    @property
    def cause(self) -> str:
        assert self.why is not None
        return f"'{self.name}'" + (f" at {self.location}" if self.location else "") + f": {self.why.reason}"


class Running(NamedTuple):
    """A statement being traced."""

    clock: int
    can_defer: bool


class Trace(ABC):
    """Tracing is recursive: an operation may run the user's code. It does so through the abstract methods."""

    def __init__(
        self,
        name: str,
        compile_later: Callable[[], Callable[..., Any]],
        refuted: set[Hashable],
        is_strict: bool,
        traps: Traps | None,
    ) -> None:
        self.builder = Builder(name)
        self.is_strict = is_strict
        # The floating-point warnings that the caller minds at this point.
        self.traps = traps
        # Makes a program that calls its first argument with the others.
        self.compile_later = compile_later
        # Where each array was fetched whose order in memory is a guess.
        self.guessed_orders: dict[str, Hashable] = {}
        # The arrays whose rows stand for a list of arrays that others hold too.
        self.snapshots: dict[str, Snapshots] = {}
        # The places at which an earlier trace found one of those guesses wrong.
        self.refuted = refuted
        self.entry = Epoch(0, 0)
        self.epochs = [self.entry]
        self.state = State({}, self.entry)
        # Ticks whenever a value comes from Python at run time.
        self.clock = 0
        self.frames: list[Frame] = []
        self.running: list[Running] = []
        self.loops: list[Loop] = []
        self.cleanups: list[Callable[[], None]] = []
        # The clauses that an exception would meet, in order.
        self.handlers: tuple[Handler, ...] = ()
        self.edges: list[Edge] = []
        self.callbacks: list[Callback] = []
        # The names of the objects that may be, or hold, a callback's result of unknown type.
        self.mortal: list[str] = []
        # How many of the first of those no variable has ever held.
        self.never_held = 0
        self.reads: list[Read] = []
        self.loop_starts: list[LoopStart] = []
        # Whether a test is being traced that may end a run-time loop.
        self.may_end_loop = False
        self.plans: dict[Hashable, Plan] = {}
        # How many run-time branches enclose this point.
        self.branch_depth = 0
        # What stands for each number in the case that an operation on it is being traced for.
        self.narrowed: dict[Either, Scalar] = {}
        # The variables on which it depends which of those cases runs.
        self.tested: set[str] = set()
        self.recursive_calls = 0
        # The class of each exception that a traced `raise` makes, or None where that is unknown.
        self.raises: tuple[type[BaseException] | None, ...] = ()
        # How many times a study has met code of which it cannot tell what it calls.
        self.blind_spots = 0
        # The variables that stand for the numbers of frozen stencils.
        self.shared: dict[Hashable, Expr] = {}
        # While a callback is only being studied: how many more statements may be looked at.
        self.budget: int | None = None
        self.memory = Memory()
        # For the second name of an array, the first names of all that its loop permutes.
        self.aliases: dict[str, tuple[str, ...]] = {}
        # The buffers that Python gets to see, and the temporaries that were given a second name.
        self.escaped: set[str] = set()
        # The arrays from callbacks that share memory with no other.
        self.fresh: set[str] = set()
        self.aliased_temporaries: list[str] = []
        # The buffers that the program has made read-only, with their arrays; None where it may have.
        # It is replaced and never changed, so that an attempt can be taken back.
        self.protected: dict[str, Array | None] = {}
        # Why the whole call must run in Python, where no callback could stand for a part of it.
        self.obstacle = ""
        # What makes the finished program of one that asks for derivatives.
        self.finish: Callable[[Trace, Traced, Finder], Traced] | None = None
        self._paths: dict[str, int] = {}

    @abstractmethod
    def call(
        self,
        function: Value,
        args: Sequence[Value],
        kwargs: Keywords | None = None,
        *,
        used: bool = True,
        is_tail: bool = False,
    ) -> Value:
        """`function(*args, **kwargs)`, compiled or called back. With `is_tail`, `return` ends the program."""

    @abstractmethod
    def inline(
        self, function: Value, args: Sequence[Value], kwargs: Keywords, is_tail: bool = False
    ) -> Value:
        """Like `call`, but it raises where that would make this very call a callback."""

    @abstractmethod
    def block(self, body: Sequence[ast.stmt]) -> None:
        """Trace statements of the present function."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def is_dry(self) -> bool:
        return self.budget is not None

    @property
    def in_generator(self) -> bool:
        return any(frame.at_yield or frame.in_generator for frame in self.frames)

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(loop.axis for loop in self.loops)

    @property
    def site(self) -> Hashable:
        place = self.builder.location
        return (self.frame.site if self.frames else ()), place and (
            place.line,
            place.column,
            place.end_column,
        )

    def plan(self, node: Hashable) -> Plan:
        return self.plans.setdefault((self.frame.site, node, self.is_dry), Plan())

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def name_for(self, path: str, epoch: Epoch) -> str:
        """A name for what the binding of `epoch` finds at `path`."""
        suffix = f"@{epoch.number}" if epoch.number else ""
        count = self._paths[path + suffix] = self._paths.get(path + suffix, 0) + 1
        return f"{path}#{count}{suffix}" if count > 1 else path + suffix

    def resolve(self, value: Value) -> Value:
        """The value itself, or what stands for a Made that Python has seen or for an Either of known type."""
        if type(value) is Either:
            return self.narrowed.get(value, value)
        if type(value) is Made and not isinstance(self.state.slots[value], list | dict):
            return self.state.slots[value]
        return value

    def one_type(self, number: Either) -> Scalar:
        """The number in the case being traced. Without one, the call that asks is traced for each."""
        if number not in self.narrowed:
            raise Ambiguous(number)
        return self.narrowed[number]

    def type_of(self, value: Value) -> type:
        if isinstance(value, Found | Made):
            return value.cls
        if isinstance(value, Scalar):
            return value.type
        if isinstance(value, Partial):
            return MethodType if value.keywords is None else functools.partial
        if isinstance(value, Opaque):
            raise Unknown
        if isinstance(value, Either):
            return self.one_type(value).type
        if isinstance(value, Member | Series | FrameLocals):
            raise Unsupported("the type of a method, an iterator or a frame's variables is needed")
        return _TYPES.get(type(value), type(value))

    def number(self, index: Expr) -> Value:
        """An index as Python code sees it."""
        return index.value if index.op == "const" else Scalar(self.builder, index, int)

    def unroll_around(self, value: Value, eagerly: bool) -> None:
        """Start again with the innermost loop unrolled that `value` follows, if there is one."""
        if loop := self.loop_behind(set(variables(value))):
            loop.unroll(eagerly)

    def loop_behind(self, names: Set[str]) -> Loop | None:
        """The innermost loop that changes one of the variables."""
        changing = (loop for loop in self.loops[::-1] if not names.isdisjoint((loop.axis, *loop.carried)))
        return next(changing, None)

    def new_epoch(self) -> Epoch:
        self.epochs.append(Epoch(len(self.epochs), self.tick()))
        return self.epochs[-1]

    def prepare_loops(self) -> None:
        """See to it that each iteration of the enclosing loops begins by finding everything afresh."""
        unprepared = [loop for loop in self.loops if not loop.plan.refetch]
        for loop in unprepared:
            loop.plan.refetch = True
        if unprepared:
            raise Retrace(unprepared[0])

    def refetch(self) -> None:
        """From here on, find everything outside the program afresh."""
        self.prepare_loops()
        self.state.forget_stores()
        self.state.epoch = self.new_epoch()
        self.builder.emit(Refetch(self.state.epoch))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back all that is traced inside if it ends in an exception. Guards stay: they led there."""
        state, location, protected = self.state.copy(), self.builder.location, self.protected
        edges, callbacks = len(self.edges), len(self.callbacks)
        reads, loops = len(self.reads), len(self.loop_starts)
        ended = None
        try:
            with self.builder.attempt():
                try:
                    yield
                except Ended as signal:
                    ended = signal
        except BaseException:
            self.state, self.builder.location, self.protected = state, location, protected
            del self.edges[edges:], self.callbacks[callbacks:], self.reads[reads:], self.loop_starts[loops:]
            raise
        if ended:
            raise ended

    @contextmanager
    def without_effects(self, subject: str) -> Iterator[None]:
        """Refuse what is traced inside if it calls Python, or changes what was there before."""
        has_changed = self.watch()
        yield
        if has_changed():
            raise Unsupported(f"{subject} calls Python, or changes something")

    def watch(self) -> Callable[[], bool]:
        """A test, for this same block, of whether Python has run since now or something has changed."""
        callbacks, slots = len(self.callbacks), self.state.slots.copy()
        older, first = set(self.builder.buffers), len(self.builder.body)
        return lambda: (
            len(self.callbacks) > callbacks
            or not older.isdisjoint(visit.buffers_written(self.builder.body[first:]))
            or any(
                slots[s] is not v if s in slots else type(s) is HeapSlot for s, v in self.state.slots.items()
            )
        )

    def is_fixed(self, value: Expr) -> bool:
        """Whether the entry binding alone determines `value`."""
        return self.builder.shapes.epoch(value) == 0

    def same_sizes(self, first: Sequence[Expr], second: Sequence[Expr]) -> bool:
        return all(a is b or self.builder.unify(a, b) for a, b in zip(first, second, strict=True))
