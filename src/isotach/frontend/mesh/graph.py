"""Fields as a graph of pure operations, with no ranges yet.

Neighbour slots are unrolled before they get here, so no node has a local dimension.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from isotach.errors import Location
from isotach.frontend.mesh.dimensions import Dimension, ordered
from isotach.ir import Expr, build
from isotach.ir.types import DType


class Array(NamedTuple):
    """The buffer behind a field argument."""

    # What messages call it.
    label: str
    buffer: str
    dtype: DType
    dims: tuple[Dimension, ...]
    # The position of the first element along each dimension, and how many there are.
    starts: tuple[Expr, ...]
    sizes: tuple[Expr, ...]
    # The buffer's indices for indices that count from the first element, where the two differ.
    locate: Callable[[tuple[Expr, ...]], tuple[Expr, ...]] = tuple


class Table(NamedTuple):
    """For each point along `array.dims[0]`, its neighbours' positions."""

    name: str
    array: Array
    width: int
    skip: int | None


class Limit(NamedTuple):
    """A half-open range along one dimension. None leaves that end open."""

    dim: Dimension
    start: Expr | None
    stop: Expr | None


class Box(NamedTuple):
    """The points within all limits, provided that a scalar condition holds."""

    limits: tuple[Limit, ...] = ()
    condition: Expr = build.TRUE


class Scalar(NamedTuple):
    value: Expr


class Read(NamedTuple):
    array: Array
    # The position along the array's local dimension, if it has one.
    slot: int | None


class Map(NamedTuple):
    """An element-wise operation; see `apply`."""

    op: str


class Shift(NamedTuple):
    """At position `n` of `target`, the operand at position `n + offset` of `source`."""

    source: Dimension
    target: Dimension
    offset: Expr


class Displace(NamedTuple):
    """The first operand, shifted along `dim` by the second."""

    dim: Dimension


class Gather(NamedTuple):
    """The operand at one neighbour, which lies along `source`."""

    table: Table
    slot: int
    source: Dimension


class Present(NamedTuple):
    """Whether a neighbour exists."""

    table: Table
    slot: int


class Concat(NamedTuple):
    """The first operand inside the box and the second outside. Each need exist only there."""

    box: Box


class Scan(NamedTuple):
    """A recurrence along `axis`. `results` are in terms of the variables `carry` and `parameters`."""

    axis: Dimension
    forward: bool
    init: tuple[Expr, ...]
    carry: tuple[str, ...]
    # One for each operand.
    parameters: tuple[str, ...]
    results: tuple[Expr, ...]


class Scanned(NamedTuple):
    """One result of a scan."""

    item: int


Operation = Scalar | Read | Map | Shift | Displace | Gather | Present | Concat | Scan | Scanned


@dataclass(eq=False, slots=True)
class Node:
    op: Operation
    args: tuple[Node, ...]
    # The dimensions along which it varies.
    dims: tuple[Dimension, ...]
    dtype: DType
    # Operands have lower numbers than their users.
    number: int
    location: Location | None
    # Whether evaluating it can raise, so that it must stay behind whatever guards it.
    can_fail: bool
    # The user's name for it.
    name: str = ""


class Graph:
    """Makes nodes; equal ones are made once."""

    def __init__(self) -> None:
        self.location: Location | None = None
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def node(self, op: Operation, args: tuple[Node, ...], dims: Iterable[Dimension], dtype: DType) -> Node:
        key = (type(op), op, args, dtype)
        if key not in self._nodes:
            fails = isinstance(op, Displace) or (not isinstance(op, Scan) and any(a.can_fail for a in args))
            self._nodes[key] = Node(op, args, ordered(dims), dtype, len(self._nodes), self.location, fails)
        return self._nodes[key]

    def scalar(self, value: Expr) -> Node:
        return self.node(Scalar(value), (), (), value.dtype)

    def map(self, op: str, dtype: DType, *args: Node) -> Node:
        values = [arg.op.value for arg in args if isinstance(arg.op, Scalar)]
        if len(values) == len(args):
            return self.scalar(apply(op, dtype, values))
        if op == "cast" and args[0].dtype == dtype:
            return args[0]
        return self.node(Map(op), args, dims_of(args), dtype)

    def concat(self, box: Box, inside: Node, outside: Node) -> Node:
        if box.condition is build.FALSE:
            return outside
        if inside is outside or box == Box():
            return inside
        if not (box.limits or inside.dims or outside.dims):
            return self.map("where", inside.dtype, self.scalar(box.condition), inside, outside)
        if isinstance(inside.op, Concat) and inside.op.box == box:
            inside = inside.args[0]
        if isinstance(outside.op, Concat) and outside.op.box == box:
            outside = outside.args[1]
        dims = [*inside.dims, *outside.dims, *(limit.dim for limit in box.limits)]
        return self.node(Concat(box), (inside, outside), dims, inside.dtype)


def dims_of(nodes: Iterable[Node]) -> list[Dimension]:
    return [dim for node in nodes for dim in node.dims]


def apply(op: str, dtype: DType, args: list[Expr]) -> Expr:
    """An operation of the IR, or "cast", or "where", or "unless missing", which is a `where` on `Present`."""
    if op == "cast":
        return build.cast(args[0], dtype)
    if op == "where" and args[1:] == [build.TRUE, build.FALSE]:
        return args[0]
    return build.blend(*args) if op in ("where", "unless missing") else build.op(op, *args)


def reachable(roots: Iterable[Node], follow: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """The roots and all below them, users before operands. `follow` says whose operands count."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        node = pending.pop()
        for arg in node.args if follow(node) else ():
            if arg not in found:
                found[arg] = None
                pending.append(arg)
    return sorted(found, key=lambda node: -node.number)
