"""Statements, buffers and programs. docs/ir.md gives their meaning."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from isotach.errors import Location
from isotach.ir import build
from isotach.ir.expr import Expr
from isotach.ir.types import DType

BufferKind: TypeAlias = Literal["argument", "temporary", "result"]
HostKind: TypeAlias = Literal["callback", "library", "message"]
# The epoch of a result that is never accessed once a binding may have found it.
FRESH = -1


@dataclass(frozen=True, slots=True)
class Buffer:
    """An array, indexed from zero in each dimension."""

    name: str
    dtype: DType
    rank: int
    # "argument": the caller's. "result": made here, and seen by Python. "temporary": made here, and not.
    kind: BufferKind = "argument"
    # Dimensions from the longest stride to the shortest. None leaves it to the binder or the passes.
    order: tuple[int, ...] | None = None
    # Whether the last dimension in `order` has a stride of one element.
    dense: bool = False
    # Which binding found an argument: 0 at entry, n for `Fetch(n)`. A result may be `FRESH`.
    epoch: int = 0
    # Arguments of one epoch that may share memory have the same number here; 0 shares with none.
    overlap: int = 0

    def may_overlap(self, other: Buffer) -> bool:
        """Whether two differently named buffers may share an element."""
        if (
            self.name == other.name
            or "temporary" in (self.kind, other.kind)
            or FRESH in (self.epoch, other.epoch)
        ):
            return False
        if self.epoch != other.epoch:
            return True
        return self.overlap == other.overlap != 0


class Axis(NamedTuple):
    """A variable that takes each value in `[start, stop)`. The bounds are evaluated once, on entry."""

    name: str
    start: Expr
    stop: Expr

    @property
    def var(self) -> Expr:
        return build.var(self.name)


def axis_name(dim: int) -> str:
    """The name for an axis along dimension `dim` of what is written. Only axes of one name are fused."""
    return "%" + ("ijklmn"[dim] if dim < 6 else f"x{dim}")


def box(dims: Iterable[Expr]) -> tuple[Axis, ...]:
    """The axes that cover an array of these sizes."""
    return tuple(Axis(axis_name(dim), build.ZERO, size) for dim, size in enumerate(dims))


class BufferRef(NamedTuple):
    """A whole buffer, as a host call takes it."""

    buffer: str


class ObjectRef(NamedTuple):
    """A Python object that the program only passes along."""

    object: str
    # Keeps this apart from a BufferRef of the same name, as tuples compare by content.
    opaque: bool = True


Operand: TypeAlias = Expr | BufferRef | ObjectRef


@dataclass(frozen=True, slots=True)
class Stmt:
    loc: Location | None = field(default=None, compare=False, repr=False, kw_only=True)


Block: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True, slots=True)
class Assign(Stmt):
    name: str
    value: Expr


@dataclass(frozen=True, slots=True)
class Store(Stmt):
    buffer: str
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, slots=True)
class Accumulate(Store):
    """Combine the value with the element. Points that name one element do so in row-major order."""

    op: str = "add"


@dataclass(frozen=True, slots=True)
class Require(Stmt):
    """Raise the built-in exception named `error` unless the condition holds."""

    condition: Expr
    error: str
    message: str


@dataclass(frozen=True, slots=True)
class If(Stmt):
    condition: Expr
    then: Block
    orelse: Block = ()
    # The promise that all unchecked accesses of both branches are in bounds whichever is taken.
    eager: bool = False


@dataclass(frozen=True, slots=True)
class While(Stmt):
    condition: Expr
    body: Block


@dataclass(frozen=True, slots=True)
class For(Stmt):
    """One value of the axis after another."""

    axis: Axis
    body: Block
    backward: bool = False


@dataclass(frozen=True, slots=True)
class Break(Stmt):
    pass


@dataclass(frozen=True, slots=True)
class Continue(Stmt):
    pass


@dataclass(frozen=True, slots=True)
class Parallel(Stmt):
    """All points of a box in lockstep: each statement reads all that it needs, then writes."""

    axes: tuple[Axis, ...]
    body: Block


@dataclass(frozen=True, slots=True)
class Allocate(Stmt):
    """Give a buffer fresh memory, of undefined contents. Negative sizes count as zero."""

    buffer: str
    shape: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Kernel(Stmt):
    """The unit of compilation."""

    name: str
    body: Block
    # Where operations stand in the source, for a front end that makes one statement of many lines.
    places: tuple[tuple[Expr, Location], ...] = field(default=(), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Rebind(Stmt):
    """Permute which memory the names stand for: `targets[n]` gets what `sources[n]` had."""

    targets: tuple[str, ...]
    sources: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class HostCall(Stmt):
    """Call the Python function with number `function`, and bind what it returns to `results`."""

    kind: HostKind
    function: int
    name: str
    args: tuple[Operand, ...] = ()
    # Variables and objects. With exactly one, it is the returned value; with more, the items of it.
    results: tuple[Expr | ObjectRef, ...] = ()
    # The buffers among `args` that a library call or a message changes. A callback may change anything.
    writes: tuple[str, ...] = ()
    # Why a callback stays in Python.
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Fetch(Stmt):
    """Run the binding with number `binding`, which finds these arguments and scalars afresh."""

    binding: int
    buffers: tuple[str, ...] = ()
    scalars: tuple[Expr, ...] = ()
    objects: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Return(Stmt):
    value: Operand | None = None


@dataclass(frozen=True)
class Program:
    name: str
    # Every buffer that the body names.
    buffers: tuple[Buffer, ...]
    # The variables and objects that are bound at entry.
    scalars: tuple[Expr, ...]
    body: Block
    objects: tuple[str, ...] = ()

    def buffer_table(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self.buffers}


@dataclass(frozen=True, slots=True)
class Call(Stmt):
    """Run a function on the buffers and variables of the names that it declares. Only passes make these."""

    function: Program


class Names:
    """Fresh names for one compilation, numbered in the order asked. `%` starts no access path."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, 0) + 1
        return f"%{self._prefix}{stem}.{self._counts[stem]}"
