"""Reads that a choice guards, and that may therefore leave their field along a vertical dimension."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from isotach.analysis.ranges import Extent, hull, overlap
from isotach.frontend.mesh.dimensions import Dimension, DimensionKind
from isotach.frontend.mesh.graph import (
    Concat,
    Displace,
    Gather,
    Map,
    Node,
    Present,
    Read,
    Scan,
    Shift,
    reachable,
)
from isotach.ir import Expr


def vertical(dims: Iterable[Dimension]) -> tuple[Dimension, ...]:
    return tuple(dim for dim in dims if dim.kind == DimensionKind.VERTICAL)


def guarded_operands(node: Node) -> tuple[int, ...]:
    """The positions of the operands whose values count only where something chooses them."""
    if isinstance(node.op, Map) and node.op.op == "where":
        return 1, 2
    if not isinstance(node.op, Scan):
        return ()
    certain = _certain_variables(node.op.results)
    return tuple(position for position, name in enumerate(node.op.parameters) if name not in certain)


def _certain_variables(roots: Sequence[Expr]) -> set[str]:
    """The variables that are evaluated whichever way the choices go."""
    seen: set[Expr] = set()
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.args[:1] if node.op in ("blend", "select") else node.args
    return {node.value for node in seen if node.op == "var"}


def may_guard_a_shift(nodes: Sequence[Node]) -> bool:
    shifts = any(isinstance(node.op, Shift) and vertical([node.op.source]) for node in nodes)
    return shifts and any(map(guarded_operands, nodes))


def extent(field: Node, dim: Dimension) -> Extent:
    """A range along a dimension, outside which `field` has no value at all."""
    known: dict[tuple[Node, Dimension], Extent] = {}
    for node in reversed(reachable([field])):
        for along in node.dims if dim.kind != DimensionKind.VERTICAL else vertical(node.dims):
            known[node, along] = _extent(node, along, lambda *key: known.get(key, (None, None)))
    return known[field, dim]


def _extent(node: Node, dim: Dimension, of: Callable[[Node, Dimension], Extent]) -> Extent:
    operands = [of(arg, dim) for arg in node.args]
    match op := node.op:
        case Read():
            position = op.array.dims.index(dim)
            return op.array.starts[position], op.array.starts[position] + op.array.sizes[position]
        case Shift() if dim == op.target:
            start, stop = of(node.args[0], op.source)
            return start and start - op.offset, stop and stop - op.offset
        case Displace() if dim == op.dim:
            return operands[1]
        case Gather() | Present() if dim == op.table.array.dims[0]:
            table = op.table.array
            return table.starts[0], table.starts[0] + table.sizes[0]
        case Concat():
            limits = [(limit.start, limit.stop) for limit in op.box.limits if limit.dim == dim]
            return hull(overlap([operands[0], *limits]), operands[1])
        case Map(op="where"):
            return overlap([operands[0], hull(*operands[1:])])
    guarded = guarded_operands(node)
    return overlap([span for position, span in enumerate(operands) if position not in guarded])
