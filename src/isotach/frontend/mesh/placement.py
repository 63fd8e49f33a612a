"""Chooses the fields that get a temporary. The passes may still recompute them where that is cheaper."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from isotach.frontend.mesh.dimensions import DimensionKind
from isotach.frontend.mesh.graph import Box, Concat, Gather, Map, Node, Scan, Shift, Table, reachable
from isotach.ir.types import BOOL, DType


class Placement(NamedTuple):
    # Users come before their operands.
    stored: dict[Node, None]
    # The choices by region whose sides are stored straight into their one user's memory.
    spliced: dict[Node, None]
    # The slots of each table through which a field is gathered.
    slots: dict[tuple[Node, Table], tuple[int, ...]]
    # Masks are stored as wide as the numbers beside them: a byte would force 64 lanes on their loops.
    mask: DType

    def stored_as(self, node: Node) -> DType:
        return self.mask if node.dtype == BOOL else node.dtype


def place(outputs: Sequence[Node]) -> Placement:
    """Store what is shifted, gathered, scanned or put together from regions, or used by several stores."""
    nodes = reachable(outputs)
    placement = Placement({}, {}, {}, "int64" if any(node.dtype == "float64" for node in nodes) else "int32")
    # For each node, the stores that would evaluate it; and whether it would be the whole of each one's value.
    stores: dict[Node, dict[Hashable, None]] = {}
    whole: dict[Node, list[bool]] = {}
    moved: dict[Node, None] = {}
    for position, node in enumerate(outputs):
        stores.setdefault(node, {})[position] = None
        whole.setdefault(node, []).append(True)
    for node in nodes:
        op = node.op
        sides = isinstance(op, Concat) and not node.can_fail
        shared = isinstance(op, Map) and not node.can_fail and (node in moved or len(stores[node]) > 1)
        if sides and whole[node] == [True]:
            placement.spliced[node] = None
        elif sides or shared or isinstance(op, Scan):
            placement.stored[node] = None
        if isinstance(op, Gather):
            key = (node.args[0], op.table)
            placement.slots[key] = tuple(sorted((*placement.slots.get(key, ()), op.slot)))
        for position, arg in enumerate(node.args):
            own = sides or node in placement.stored
            stores.setdefault(arg, {}).update({(node, position * sides): None} if own else stores[node])
            one_part = isinstance(op, Concat) and (position == 0 or _parts_outside(op.box) == 1)
            whole.setdefault(arg, []).append(sides and one_part)
            if isinstance(op, Shift | Gather | Scan) or _is_column(arg) != _is_column(node):
                moved[arg] = None
    return placement


def _parts_outside(box: Box) -> int:
    ends = sum((limit.start is not None) + (limit.stop is not None) for limit in box.limits)
    return ends + (box.condition.op != "const")


def _is_column(node: Node) -> bool:
    """A profile that all columns share is worth computing once."""
    return all(dim.kind == DimensionKind.VERTICAL for dim in node.dims)
