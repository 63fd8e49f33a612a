"""Lists to which each iteration of a counted loop appends a number or an array.

The items go into the rows of one array, so the loop needs no Python. Where the code only reads the list
as it would read an array, that array takes the list's place. Otherwise Python makes the list after the loop.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.array.layout import follow, memory_order
from isotach.frontend.array.operands import as_operand
from isotach.frontend.python.core.state import Local, Snapshots, State, Trace, holding
from isotach.frontend.python.core.values import Made, Value, is_number, leaves, to_index
from isotach.frontend.python.interpreter import expressions, list_uses
from isotach.frontend.python.memory import contents, host
from isotach.frontend.python.objects import attributes, containers, series
from isotach.ir import Axis, Expr, Stmt, build


@dataclass
class Collection:
    """One list, while one loop is traced."""

    local: Local
    made: Made
    # What the list holds before the loop.
    first: list[Value]
    loop: ast.For
    # The statement that appends.
    stmt: ast.stmt
    position: Expr
    count: Expr
    # How many buffers came before the loop's body.
    older: int
    # Whether the loop takes items from it, as in `h.append(2 * h[-1])`.
    is_read: bool
    # Starts again with the first iteration taken out, if that is still allowed.
    peel: Callable[[], None]
    # None for as long as the items go to the list itself.
    rows: Array | None = None
    item_type: type = object
    # Whether the rows take the list's place after the loop.
    is_array: bool = False
    has_appended: bool = False
    uses: list_uses.Uses = field(default_factory=list_uses.Uses)
    allocation: list[Stmt] = field(default_factory=list)

    def enter(self, t: Trace) -> bool:
        """Whether it can be collected. The loop may read it first, so its last item stands for the others."""
        if not (self.is_read and self.first and _is_plain(t, self.first[-1])):
            return True
        self._begin(t, self.first[-1], self._may_copy(t, self._shared(t)))
        return self.rows is not None

    def _place(self, t: Trace) -> Hashable:
        return t.frame.site, self.stmt.lineno, self.stmt.col_offset

    def _shared(self, t: Trace) -> list[Value]:
        live = t.frame.code.live_after(self.stmt)
        return [value for value in self.first if not _is_private(t, value, 0, live, holders=1)]

    def _may_copy(self, t: Trace, shared: Sequence[Value]) -> bool:
        return not shared or (self._place(t) not in t.refuted and all(isinstance(v, Array) for v in shared))

    def append(self, t: Trace, stmt: ast.Expr) -> None:
        assert isinstance(stmt.value, ast.Call)
        item = expressions.evaluate(t, stmt.value.args[0])
        is_private = _is_private(t, item, self.older, t.frame.code.live_after(stmt))
        shared = self._shared(t) if is_private else [*self._shared(t), item]
        may_copy = self._may_copy(t, shared)
        if self.rows is None and _is_plain(t, item) and (may_copy or is_private):
            self._begin(t, item, may_copy)
        if self.rows is None:
            t.call(attributes.get(t, self.made, "append"), (item,), used=False)
            return
        is_alike = t.type_of(item) is self.item_type and _is_like(t, item, self.rows, 1)
        if not is_alike and self.is_read:
            self.peel()
        if not is_alike or (self.is_array and not may_copy):
            raise Unsupported("the items of a list differ in type")
        growing = (other.rows for loop in t.loops for other in loop.lists.values())
        if isinstance(item, Array) and any(
            rows is not None and rows.buffer == item.buffer for rows in growing
        ):
            raise Unsupported("an item of a growing list is appended again")
        if self.is_array and shared:
            earlier = t.snapshots.get(
                self.rows.buffer, Snapshots(self._place(t), frozenset(), len(self.first))
            )
            buffers = earlier.items.union(value.buffer for value in shared)
            t.snapshots[self.rows.buffer] = Snapshots(earlier.place, buffers, earlier.fills + 1)
        self._store(t, self.position + len(self.first), item)
        self.has_appended = True

    def _store(self, t: Trace, position: Expr | int, item: Value) -> None:
        t.inline(operator.setitem, (self.rows, t.number(build.index(position)), _row(t, item)), {})

    def item(self, t: Trace, key: Value) -> Value:
        """`list[key]`, inside the loop."""
        if self.rows is None:
            self.peel()
            raise Unsupported("a list is read before the type of its items is known")
        if type(key) is int and 0 <= key < len(self.first) and is_number(self.first[key]):
            return self.first[key]
        length, index = self.position + len(self.first) + self.has_appended, to_index(series.as_int(t, key))
        if not t.builder.shapes.prove(build.compare("ge", index, 0)):
            index = build.blend(build.compare("lt", index, 0), index + length, index)
        inside = build.op("and", build.compare("ge", index, 0), build.compare("lt", index, length))
        t.builder.require(inside, IndexError, "list index out of range")
        others = [n + 1 for n, value in enumerate(self.first) if t.type_of(value) is not self.item_type]
        if others and not t.builder.shapes.prove(build.compare("ge", index, others[-1])):
            self.peel()
            raise Unsupported("the items of a list differ in type")
        if issubclass(self.item_type, list | tuple):
            raise Unsupported("a list of lists is read as it grows")
        row = t.inline(operator.getitem, (self.rows, t.number(index)), {})
        return (
            row
            if issubclass(self.item_type, np.ndarray | np.generic)
            else t.inline(self.item_type, (row,), {})
        )

    def _begin(self, t: Trace, item: Value, may_copy: bool) -> None:
        row, self.item_type = as_operand(t.builder, _row(t, item)), t.type_of(item)
        self.uses = list_uses.Uses(tells_identity=list_uses.tells_identity(t, self.loop.body))
        # Whatever the loop reads from a list of arrays, it may keep.
        lends_rows = self.is_read and isinstance(item, Array)
        self.uses.follow(t, self.local.name, list_uses.around(t.frame.code, self.loop)[1], not lends_rows)
        uses, items = self.uses.kinds, (*self.first, item)
        if lends_rows:
            uses["iteration"] += 1
        may_be_array = (
            may_copy
            and all(_fits(t, value, row) for value in self.first)
            and "other" not in uses
            and (not uses["iteration"] + uses["result"] or self._can_be_rows(t, items))
            # NumPy checks the range of Python's integers as it converts them.
            and (issubclass(self.item_type, np.ndarray | np.generic) or row.dtype.kind in "fc")
            and all(map(t.is_fixed, row.dims))
            and bool(self.first or t.builder.decide(build.compare("gt", self.count, 0)))
        )
        # A conversion gives C's order whatever the items have, and the other uses keep theirs.
        ordered = items if may_be_array and uses.keys() - {"conversion"} else ()
        orders = _orders(ordered, row.ndim, "conversion" in uses)
        self.is_array = may_be_array and len(orders) == 1
        if not (self.is_array or is_number(item)):
            return
        with t.builder.block() as self.allocation:
            length = build.maximum(self.count, 0) + len(self.first)
            self.rows = t.builder.allocate((length, *row.dims), row.dtype)
            if self.is_array:
                follow(self.rows, outermost=(0, *(dim + 1 for dim in orders.pop())))
            for position, value in enumerate(self.first if self.is_read else ()):
                if self.is_array or t.type_of(value) is self.item_type:
                    self._store(t, position, value)

    def _can_be_rows(self, t: Trace, items: Sequence[Value]) -> bool:
        """Whether the rows that they are stored in would behave as they do."""
        return (
            all(
                t.type_of(item) is self.item_type
                and (bool(item.dims) if isinstance(item, Array) else issubclass(self.item_type, np.generic))
                for item in items
            )
            and not self.uses.tells_identity
        )

    def finish(self, t: Trace) -> None:
        """After the loop."""
        if self.rows is None or (made := t.state.slots.get(self.local)) is None:
            return
        if self.is_array:
            for position, value in enumerate(() if self.is_read else contents.of(t, made)):
                self._store(t, position, value)
            t.state.slots[self.local] = self.rows
            # If only one row is taken, to be returned, it is copied, or it would keep the others alive.
            copies = self.uses.kinds["result"] == 1 and not self.uses.kinds["iteration"]
            for frame, name in self.uses.variables:
                frame.listed[name] = copies and self.rows.buffer not in t.snapshots
            return
        new = t.inline(operator.getitem, (self.rows, slice(len(self.first), None)), {})
        is_numpys = issubclass(self.item_type, np.generic)
        items = host.compute(t, list if is_numpys else np.ndarray.tolist, (new,), name="list")
        containers.change_in_python(t, host.realise(t, made), "extend", (items,), {})


def of(t: Trace, loop: ast.For, axis: Axis, backward: bool, peel: Callable[[], None]) -> list[Collection]:
    found, position = [], axis.stop - 1 - axis.var if backward else axis.var - axis.start
    for stmt, name in () if t.is_dry else list_uses.collected(t.frame.code, loop).items():
        made = t.state.slots.get(local := Local(t.frame, name))
        if isinstance(made, Made) and isinstance(first := t.state.slots[made], list):
            count, older = axis.stop - axis.start, len(t.builder.buffers)
            is_read = len(list_uses.mentions(name, loop.body)) > 1
            found.append(Collection(local, made, first, loop, stmt, position, count, older, is_read, peel))
    return [collection for collection in found if collection.enter(t)]


def _orders(items: Sequence[Value], rank: int, with_plain: bool) -> set[tuple[int, ...]]:
    """The orders in memory of some items; none if one is unknown."""
    plain = tuple(range(rank))
    with suppress(Unsupported):
        found = {
            tuple(memory_order(item, may_guess=True)) if isinstance(item, Array) else plain for item in items
        }
        return found | {plain} if with_plain or not found else found
    return set()


def _members(t: Trace, item: Value) -> Sequence[Value] | None:
    is_list = isinstance(item, Made) and isinstance(t.state.slots[item], list)
    return t.state.slots[item] if is_list else item if type(item) is tuple else None


def _is_plain(t: Trace, item: Value) -> bool:
    """Whether it is a number, an array, or a row of numbers."""
    return isinstance(item, Array) or all(map(is_number, _members(t, item) or [item]))


def _row(t: Trace, item: Value) -> Value:
    return item if _members(t, item) is None else t.inline(np.array, (item,), {})


def _is_like(t: Trace, item: Value, other: Any, skipped: int = 0) -> bool:
    row, dims = as_operand(t.builder, _row(t, item)), other.dims[skipped:]
    return row.dtype == other.dtype and len(row.dims) == len(dims) and t.same_sizes(row.dims, dims)


def _fits(t: Trace, item: Value, row: Any) -> bool:
    """Whether it converts to the same type as the row, as the 0 does in `[0, 0.5]`."""
    is_widened = type(item) is int and abs(item) < 2**53 and not row.dims and row.dtype == np.float64
    return is_widened or (_is_plain(t, item) and _is_like(t, item, row))


def _is_private(t: Trace, item: Value, older: int, live: Container[str], holders: int = 0) -> bool:
    """Whether it is plain, and only so many hold it. An array must come after the `older` buffers."""
    if not isinstance(item, Array | Made) or not _is_plain(t, item):
        return _is_plain(t, item)
    slots = t.state.slots.items()
    state = State(
        {s: value for s, value in slots if type(s) is not Local or s.frame is not t.frame or s.name in live},
        t.state.epoch,
    )
    if (counts := state.holders()) is None or counts[holding(item)] != holders:
        return False
    # The caller may still be using what it has passed.
    if any(holding(leaf) == holding(item) for leaf in leaves(tuple(t.frame.arguments.values()))):
        return False
    if isinstance(item, Made):
        return True
    made = {b.name for b in islice(t.builder.buffers.values(), older, None) if b.kind == "temporary"}
    return item.writable and item.buffer in made.difference(t.aliases, t.aliased_temporaries, t.protected)
