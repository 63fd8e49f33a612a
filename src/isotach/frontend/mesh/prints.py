"""`print` in operators: its values are the outputs of an assignment of their own, ahead of the real one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from isotach.analysis.ranges import overlap
from isotach.errors import CompileError, Location
from isotach.frontend import printing
from isotach.frontend.mesh.dimensions import Dimension, ordered
from isotach.frontend.mesh.graph import Array, Node, dims_of
from isotach.frontend.mesh.guards import extent
from isotach.frontend.mesh.outputs import Assignment, Output, Span
from isotach.frontend.mesh.values import Value, describe, items_of
from isotach.frontend.printing import Message, Shown
from isotach.ir import Allocate, Buffer, Expr, If, Names, build


class Print(NamedTuple):
    message: Message[Node]
    # The points at which it prints, provided that the conditions hold.
    mask: Node
    conditions: tuple[Expr, ...]
    location: Location
    # Those of the call that it belongs to.
    outputs: Sequence[Output] = ()


def pieces(value: Any) -> list[str | Shown[Node]]:
    if isinstance(value, str):
        return [value]
    if (items := items_of(value)) is not None:
        return printing.joined(map(pieces, items), ", ", "()")
    if not isinstance(value, Value):
        raise CompileError(f"{describe(value)} cannot be printed", hint="print fields, numbers and text")
    slots = [[Shown(node, node.dtype)] for node in value.nodes]
    return printing.joined(slots, ", ", "[]") if value.local else [*slots[0]]


def as_assignment(each: Print, names: Names, register: printing.Register) -> Assignment:
    nodes, loc = (each.mask, *each.message.values), each.location
    box = dict(_box(each, nodes))
    starts, sizes = tuple(start for start, _ in box.values()), tuple(b - a for a, b in box.values())
    buffers = tuple(Buffer(names.fresh("printed"), node.dtype, len(box), "temporary") for node in nodes)
    outputs = tuple(
        Output(node, Array("print", buffer.name, node.dtype, tuple(box), starts, sizes), None, box)
        for node, buffer in zip(nodes, buffers, strict=True)
    )
    mask, *values = (buffer.name for buffer in buffers)
    call = printing.write(
        each.message, loc, dict(zip(map(str, box), starts, strict=True)), mask, values, register
    )
    runs = build.all_of([*each.conditions, *(build.compare("gt", size, 0) for size in sizes)])
    shape = tuple(build.maximum(size, 0) for size in sizes)
    before = tuple(Allocate(buffer.name, shape, loc=loc) for buffer in buffers)
    return Assignment("print", outputs, each.conditions, loc, buffers, before, (If(runs, (call,), loc=loc),))


def _box(each: Print, nodes: Sequence[Node]) -> Iterator[tuple[Dimension, Span]]:
    """Where all the nodes have values, within the domain of the first output along each dimension."""
    for dim in ordered(dims_of(nodes)):
        domains = [output.box[dim] for output in each.outputs if dim in output.box]
        start, stop = overlap([*domains[:1], *(extent(node, dim) for node in nodes if dim in node.dims)])
        if start is None or stop is None:
            hint = "print an argument that lies along it too"
            raise CompileError(f"what is printed has no end along '{dim}'", each.location, hint)
        yield dim, (start, stop)
