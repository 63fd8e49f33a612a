"""What the names of an operator stand for while it is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from isotach.errors import CompileError
from isotach.frontend.mesh.dimensions import Dimension, FieldOffset, ordered, spelled
from isotach.frontend.mesh.graph import Array, Box, Node, Scalar
from isotach.ir import Expr
from isotach.ir.types import DType


@dataclass(frozen=True, eq=False)
class Value:
    """A field, or with no dimensions a scalar."""

    # Without the local dimension. A broadcast field has more of them than its nodes.
    dims: tuple[Dimension, ...]
    # One for each slot of the local dimension, or just one.
    nodes: tuple[Node, ...]
    local: Dimension | None = None
    # For each slot, whether the neighbour exists. None where no table has said yet.
    masks: tuple[Node, ...] | None = None
    # A Python number, which takes the type of what it meets.
    weak: bool = False
    # For an argument: where it is stored, and the part that a slice selected.
    array: Array | None = None
    window: tuple[tuple[Expr, Expr], ...] | None = None

    @property
    def dtype(self) -> DType:
        return self.nodes[0].dtype

    @property
    def all_dims(self) -> tuple[Dimension, ...]:
        return ordered((*self.dims, self.local)) if self.local else self.dims

    @property
    def scalar(self) -> Expr | None:
        op = self.nodes[0].op
        return op.value if isinstance(op, Scalar) and not self.all_dims else None

    def at(self, slot: int) -> Node:
        return self.nodes[slot if self.local else 0]


@dataclass(frozen=True)
class Record:
    """A named tuple or a dataclass."""

    kind: type
    names: tuple[str, ...]
    items: tuple[Any, ...]


@dataclass(frozen=True)
class Region:
    """What comparing a dimension gives: a union of boxes."""

    boxes: tuple[Box, ...]


@dataclass(frozen=True)
class Neighbour:
    """`E2C[0]`."""

    offset: FieldOffset
    slot: int


@dataclass(frozen=True)
class Displacement:
    """`K + 1` or `Koff[1]`; with a field for its amount, `as_offset(Koff, field)`."""

    source: Dimension
    target: Dimension
    amount: Expr | Value


@dataclass(frozen=True)
class Slot:
    """`E2CDim(0)`."""

    dim: Dimension
    index: int


@dataclass(frozen=True)
class Undefined:
    """Stands for a name that cannot be used, and says why."""

    reason: str


def items_of(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, Record):
        return value.items
    return value if type(value) is tuple else None


def leaves(value: Any) -> Iterator[Any]:
    items = items_of(value)
    if items is None:
        yield value
    else:
        for item in items:
            yield from leaves(item)


def map_leaves(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """Apply `function` to the matching leaves of tuples of one shape."""
    parts = [items_of(value) for value in (first, *rest)]
    if all(part is None for part in parts):
        return function(first, *rest)
    if any(part is None or len(part) != len(parts[0] or ()) for part in parts):
        raise CompileError(f"{describe(first)} does not match {describe(rest[-1])}")
    items = tuple(map_leaves(function, *group) for group in zip(*(p or () for p in parts), strict=True))
    return Record(first.kind, first.names, items) if isinstance(first, Record) else items


def describe(value: Any) -> str:
    if isinstance(value, Value):
        if value.weak:
            return "a Python float" if value.dtype == "float64" else "a Python int"
        on = spelled(value.all_dims)
        return f"a field of {value.dtype} on {on}" if value.all_dims else f"a scalar of {value.dtype}"
    if (items := items_of(value)) is not None:
        return f"a tuple of {len(items)}"
    if isinstance(value, Dimension):
        return f"the dimension '{value}'"
    if isinstance(value, FieldOffset | Neighbour | Displacement):
        return "an offset"
    return "a condition on a dimension" if isinstance(value, Region) else f"a {type(value).__name__}"
