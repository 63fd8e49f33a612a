"""What moves values between points: shifts, gathers, reductions and choices by region."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Protocol

from isotach.analysis.ranges import overlap
from isotach.errors import CompileError
from isotach.frontend.mesh.annotations import dtype_of
from isotach.frontend.mesh.arithmetic import Arithmetic, need_index, need_literal, need_value
from isotach.frontend.mesh.dimensions import (
    Dimension,
    DimensionKind,
    FieldOffset,
    flip_staggered,
    is_staggered,
    ordered,
)
from isotach.frontend.mesh.graph import (
    Array,
    Box,
    Displace,
    Gather,
    Graph,
    Limit,
    Node,
    Present,
    Read,
    Shift,
    Table,
)
from isotach.frontend.mesh.values import Displacement, Neighbour, Region, Slot, Value, describe, map_leaves
from isotach.ir import Expr, build
from isotach.ir.types import BOOL, FLOATS, INTEGERS


class Tables(Protocol):
    """The offset provider of a call."""

    def find(self, name: str, dims: tuple[Dimension, ...], source: Dimension | None) -> Table | None:
        """The table of that name, if any. `dims` are for one that does not know its own."""


class Operations(Arithmetic):
    def __init__(self, graph: Graph, tables: Tables) -> None:
        super().__init__(graph)
        self._tables = tables

    def argument(self, array: Array, width: int | None) -> Value:
        """The field in an array. `width` is the length of its local dimension."""
        local = next((dim for dim in array.dims if dim.kind == DimensionKind.LOCAL), None)
        dims = ordered(dim for dim in array.dims if dim != local)
        slots = (None,) if width is None else range(width)
        nodes = tuple(self.graph.node(Read(array, slot), (), dims, array.dtype) for slot in slots)
        return Value(dims, nodes, local, array=array)

    def astype(self, value: Any, dtype: Any, /) -> Any:
        name = dtype_of(dtype)
        if name is None:
            raise CompileError(f"astype needs a type such as float64, not {describe(dtype)}")
        return map_leaves(lambda leaf: self.cast(need_value(leaf), name), value)

    def broadcast(self, value: Any, dims: Any, /) -> Value:
        (field,) = self.unify([value])
        if type(dims) is not tuple or not all(isinstance(dim, Dimension) for dim in dims):
            raise CompileError(f"broadcast needs a tuple of dimensions, not {describe(dims)}")
        if missing := [dim for dim in field.all_dims if dim not in dims]:
            raise CompileError(f"broadcast cannot drop the dimension '{missing[0]}'")
        plain = ordered(dim for dim in dims if dim.kind != DimensionKind.LOCAL)
        field = Value(plain, field.nodes, field.local, field.masks)
        for dim in dims:
            if dim not in field.all_dims:
                field = self._spread(field, dim, self._table(dim.value, (*plain[:1], dim), None))
        return field

    def where(self, mask: Any, if_true: Any, if_false: Any, /) -> Any:
        if not (isinstance(mask, Value) and mask.dtype == BOOL):
            hint = "choose by position with concat_where" if isinstance(mask, Region) else None
            raise CompileError(f"the mask must be boolean, not {describe(mask)}", hint=hint)

        def choose(*pair: Any) -> Value:
            values = self.unify(pair)
            return self.map("where", values[0].dtype, mask, *values)

        return map_leaves(choose, if_true, if_false)

    def concat_where(self, region: Any, inside: Any, outside: Any, /) -> Any:
        if not isinstance(region, Region):
            raise CompileError(
                f"concat_where needs a condition on dimensions such as K > 0, not {describe(region)}",
                hint="choose by a mask with where",
            )
        cut = [limit.dim for box in region.boxes for limit in box.limits]

        def join(first: Node, second: Node) -> Node:
            for box in reversed(region.boxes):
                second = self.graph.concat(box, first, second)
            return second

        def choose(*pair: Any) -> Value:
            value = self.combine(join, *self.unify(pair))
            return replace(value, dims=ordered((*value.dims, *cut)))

        return map_leaves(choose, inside, outside)

    def branch(self, condition: Expr, if_true: Any, if_false: Any) -> Any:
        """A choice by a scalar. The side that is not taken is neither computed nor checked."""
        region = Region((Box(condition=condition),))

        def choose(first: Any, second: Any) -> Any:
            if first is second:
                return first
            weak = need_value(first).weak and need_value(second).weak
            result = self.concat_where(region, *self.unify((first, second), keep_weak=True))
            return replace(result, weak=weak)

        return map_leaves(choose, if_true, if_false)

    def compare_dimension(self, op: str, dim: Dimension, bound: Any) -> Region:
        if dim.kind == DimensionKind.LOCAL:
            raise CompileError(f"the local dimension '{dim}' cannot be compared", hint=f"use field[{dim}(n)]")
        at = need_index(bound, f"what '{dim}' is compared with")
        below, above = (None, at), (at + 1, None)
        ranges: dict[str, list[tuple[Expr | None, Expr | None]]] = {
            "lt": [below],
            "le": [(None, at + 1)],
            "gt": [above],
            "ge": [(at, None)],
            "eq": [(at, at + 1)],
            "ne": [below, above],
        }
        return Region(tuple(Box((Limit(dim, *ends),)) for ends in ranges[op]))

    def step(self, dim: Dimension, amount: Any, sign: int) -> Displacement:
        """`dim + amount`, or `dim - amount`. A half step leads to the staggered dimension."""
        number = amount.scalar if isinstance(amount, Value) else None
        if number is None or number.dtype not in FLOATS:
            return Displacement(dim, dim, need_index(amount, "a shift") * sign)
        if number.op != "const" or number.value % 1 not in (0, 0.5):
            raise CompileError("a shift must be a whole number, or a constant half such as 0.5")
        whole, half = divmod(sign * number.value, 1)
        if not half:
            return Displacement(dim, dim, build.const(whole))
        return Displacement(flip_staggered(dim), dim, build.const(whole + (not is_staggered(dim))))

    def index_offset(self, offset: FieldOffset, index: Any) -> Neighbour | Displacement:
        if len(offset.target) == 2:
            return Neighbour(offset, need_literal(index, "a neighbour's number"))
        return Displacement(offset.source, offset.target[0], need_index(index, "a shift"))

    def as_offset(self, offset: Any, amounts: Any, /) -> Displacement:
        if not (isinstance(offset, FieldOffset) and offset.target == (offset.source,)):
            raise CompileError("as_offset needs an offset along one dimension, such as Koff")
        if need_value(amounts).dtype not in INTEGERS:
            raise CompileError(f"as_offset needs integers, not {describe(amounts)}")
        return Displacement(offset.source, offset.source, amounts)

    def move(self, field: Value, offset: Any) -> Value:
        """`field(offset)`."""
        if isinstance(offset, FieldOffset) and len(offset.target) == 2:
            return self._gather(field, offset, None)
        if isinstance(offset, Neighbour):
            return self._gather(field, offset.offset, offset.slot)
        if not isinstance(offset, Displacement):
            raise CompileError(
                f"a field is shifted by an offset, not by {describe(offset)}",
                hint="write field(K + 1), field(Koff[1]), field(C2E) or field(C2E[0])",
            )
        dims = _renamed(field, offset.source, offset.target)
        if isinstance(offset.amount, Value):
            return self.combine(functools.partial(self._displace, offset.source), field, offset.amount)
        op = Shift(offset.source, offset.target, offset.amount)

        def shift(node: Node) -> Node:
            if op.source not in node.dims or (op.source == op.target and op.offset is build.ZERO):
                return node
            return self.graph.node(op, (node,), _swap(node.dims, op.source, op.target), node.dtype)

        return Value(dims, tuple(map(shift, field.nodes)), field.local, field.masks)

    def _displace(self, dim: Dimension, node: Node, amounts: Node) -> Node:
        if dim not in node.dims:
            return node
        return self.graph.node(Displace(dim), (node, amounts), (*node.dims, *amounts.dims), node.dtype)

    def _table(self, name: str, dims: tuple[Dimension, ...], source: Dimension | None) -> Table:
        table = self._tables.find(name, dims, source)
        if table is None:
            raise ValueError(f"offset_provider has no table named '{name}' (needed at {self.graph.location})")
        return table

    def _gather(self, field: Value, offset: FieldOffset, slot: int | None) -> Value:
        rows, local = offset.target
        dims = _renamed(field, offset.source, rows)
        if field.local and slot is None:
            raise CompileError(
                f"a field cannot have both '{field.local}' and '{local}' as local dimensions",
                hint="reduce the first before you gather",
            )
        table = self._table(offset.value, offset.target, offset.source)
        if slot is not None and not 0 <= slot < table.width:
            raise CompileError(f"'{table.name}' has {table.width} neighbours, so there is no number {slot}")

        def gather(node: Node, slot: int) -> Node:
            new_dims = (*_swap(node.dims, offset.source, rows), rows)
            return self.graph.node(Gather(table, slot, offset.source), (node,), new_dims, node.dtype)

        if slot is None:
            nodes = tuple(gather(field.nodes[0], slot) for slot in range(table.width))
            return Value(dims, nodes, local, self._present(table))
        masks = self._masks(field) if field.local else None
        masks = masks and tuple(gather(mask, slot) for mask in masks)
        return Value(dims, tuple(gather(node, slot) for node in field.nodes), field.local, masks)

    def _present(self, table: Table) -> tuple[Node, ...]:
        if table.skip is None:
            return (self.graph.scalar(build.TRUE),) * table.width
        rows = table.array.dims[:1]
        return tuple(self.graph.node(Present(table, slot), (), rows, BOOL) for slot in range(table.width))

    def _masks(self, field: Value) -> tuple[Node, ...] | None:
        """A field that came through no table is masked by the one named like its local dimension."""
        assert field.local is not None
        if field.masks is not None or not field.dims:
            return field.masks
        table = self._tables.find(field.local.value, (field.dims[0], field.local), None)
        if table is None or table.array.dims[0] not in field.dims:
            return None
        return self._spread(field, field.local, table).masks

    def _spread(self, field: Value, local: Dimension, table: Table) -> Value:
        """`field` at each slot of a table, masked by it."""
        present = self._present(table)
        return self.combine(lambda node, _: node, field, Value((), present, local, present))

    def pick(self, field: Value, slot: Slot) -> Value:
        """`field[E2CDim(0)]`."""
        if field.local != slot.dim:
            raise CompileError(f"'{slot.dim}' is not the local dimension of {describe(field)}")
        if not 0 <= slot.index < len(field.nodes):
            raise CompileError(f"'{slot.dim}' has {len(field.nodes)} slots, so there is no {slot.index}")
        return Value(field.dims, (field.nodes[slot.index],))

    def reduce(self, op: str, field: Any, /, axis: Any) -> Value:
        """Combine the slots in rising order, without the missing neighbours."""
        if not (isinstance(axis, Dimension) and need_value(field).local == axis):
            raise CompileError(
                f"cannot reduce {describe(field)} along {describe(axis)}",
                hint="the axis must be the field's local dimension",
            )
        dtype = field.dtype
        if dtype == BOOL and op == "add":
            raise CompileError("booleans cannot be summed", hint="count them with astype(mask, int32)")
        terms = list(field.nodes)
        neutral = self.graph.scalar(build.identity(op, dtype))
        always = self.graph.scalar(build.TRUE)
        for slot, mask in enumerate(self._masks(field) or ()):
            if mask is not always:
                terms[slot] = self.graph.map("unless missing", dtype, mask, terms[slot], neutral)
        return Value(field.dims, (functools.reduce(functools.partial(self.graph.map, op, dtype), terms),))


def intersect(first: Region, second: Region) -> Region:
    return Region(tuple(_overlap(a, b) for a in first.boxes for b in second.boxes))


def complement(region: Region) -> Region:
    result = Region((Box(),))
    for box in region.boxes:
        below = [Limit(limit.dim, None, limit.start) for limit in box.limits if limit.start is not None]
        above = [Limit(limit.dim, limit.stop, None) for limit in box.limits if limit.stop is not None]
        result = intersect(result, Region(tuple(Box((limit,)) for limit in below + above)))
    return result


def _overlap(first: Box, second: Box) -> Box:
    both = (*first.limits, *second.limits)
    spans = {
        dim: [each[1:] for each in both if each.dim == dim] for dim in ordered(each.dim for each in both)
    }
    return Box(tuple(Limit(dim, *overlap(along)) for dim, along in spans.items()))


def _swap(dims: tuple[Dimension, ...], old: Dimension, new: Dimension) -> tuple[Dimension, ...]:
    return ordered(new if dim == old else dim for dim in dims)


def _renamed(field: Value, source: Dimension, target: Dimension) -> tuple[Dimension, ...]:
    """The dimensions of a field once it is read through an offset."""
    if source not in field.dims:
        raise CompileError(f"this offset reads along '{source}', which {describe(field)} does not have")
    if target != source and target in field.dims:
        raise CompileError(f"this offset leads to '{target}', which {describe(field)} already has")
    return _swap(field.dims, source, target)
