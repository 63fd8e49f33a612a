"""Lists to which each iteration of a counted loop appends a number or an array.

The items go into the rows of one array, so the loop needs no Python. Where the function only reads the list
as it would read an array, that array takes the list's place. Otherwise Python makes the list after the loop.
"""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.array.layout import follow, memory_order
from isotach.frontend.array.operands import as_operand
from isotach.frontend.python import syntax
from isotach.frontend.python.core.state import Local, Snapshots, State, Trace, holding
from isotach.frontend.python.core.values import Made, Value, is_number, leaves
from isotach.frontend.python.interpreter import expressions
from isotach.frontend.python.interpreter.comprehensions import CONVERSIONS, ROWS
from isotach.frontend.python.memory import contents, host
from isotach.frontend.python.objects import attributes, containers
from isotach.ir import Axis, Expr, Stmt, build

# They see the items one by one with their types, or only count them.
_ITERATIONS = (len, sum, zip, enumerate, reversed)


@dataclass
class Collection:
    """One list, while one loop is traced."""

    local: Local
    # What the list holds before the loop.
    first: list[Value]
    # The statements after the loop, to the end of its block.
    later: Sequence[ast.stmt]
    position: Expr
    count: Expr
    # How many buffers came before the loop's body.
    older: int
    rows: Array | None = None
    item_type: type = object
    is_array: bool = False
    # Whether the one item that is taken is a copy. A row that is returned would keep all the others alive.
    copies: bool = False
    allocation: list[Stmt] = field(default_factory=list)

    def append(self, t: Trace, stmt: ast.Expr) -> None:
        assert isinstance(stmt.value, ast.Call)
        item = expressions.evaluate(t, stmt.value.args[0])
        place, live = (t.frame.site, stmt.lineno, stmt.col_offset), t.frame.code.live_after(stmt)
        shared = [value for value in self.first if not _is_private(t, value, 0, live, holders=1)]
        shared += [item] * (not _is_private(t, item, self.older, live))
        may_copy = place not in t.refuted and all(isinstance(value, Array) for value in shared)
        if self.rows is None and _is_plain(t, item) and (may_copy or not any(s is item for s in shared)):
            self._begin(t, item, may_copy or not shared)
        if self.rows is None:
            t.call(attributes.get(t, t.state.slots[self.local], "append"), (item,), used=False)
            return
        is_alike = t.type_of(item) is self.item_type and _is_like(t, item, self.rows, 1)
        if not is_alike or (self.is_array and shared and not may_copy):
            raise Unsupported("the items of a list differ in type")
        if self.is_array and shared:
            earlier = t.snapshots.get(self.rows.buffer, Snapshots(place, frozenset(), len(self.first)))
            buffers = earlier.items.union(value.buffer for value in shared)
            t.snapshots[self.rows.buffer] = Snapshots(place, buffers, earlier.fills + 1)
        position = t.number(self.position + len(self.first))
        t.inline(operator.setitem, (self.rows, position, _row(t, item)), {})

    def _begin(self, t: Trace, item: Value, may_copy: bool) -> None:
        row, self.item_type = as_operand(t.builder, _row(t, item)), t.type_of(item)
        uses, items = Counter(_uses(t, self.local.name, self.later)), (*self.first, item)
        self.copies = uses["result"] == 1 and not uses["iteration"]
        may_be_array = (
            may_copy
            and all(_is_plain(t, value) and _is_like(t, value, row) for value in self.first)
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
        if self.is_array or is_number(item):
            with t.builder.block() as self.allocation:
                length = build.maximum(self.count, 0) + len(self.first)
                self.rows = t.builder.allocate((length, *row.dims), row.dtype)
            if self.is_array:
                follow(self.rows, outermost=(0, *(dim + 1 for dim in orders.pop())))

    def _can_be_rows(self, t: Trace, items: Sequence[Value]) -> bool:
        """Whether the rows that they are stored in would behave as they do."""
        nodes = (node for stmt in self.later for node in ast.walk(stmt))
        return all(
            t.type_of(item) is self.item_type
            and (bool(item.dims) if isinstance(item, Array) else issubclass(self.item_type, np.generic))
            for item in items
        ) and not any(_tells_identity(t, node) for node in nodes)

    def finish(self, t: Trace) -> None:
        """After the loop."""
        if self.rows is None or (made := t.state.slots.get(self.local)) is None:
            return
        if self.is_array:
            for position, value in enumerate(contents.of(t, made)):
                t.inline(operator.setitem, (self.rows, position, _row(t, value)), {})
            t.state.slots[self.local] = self.rows
            t.frame.listed[self.local.name] = self.copies and self.rows.buffer not in t.snapshots
            return
        new = t.inline(operator.getitem, (self.rows, slice(len(self.first), None)), {})
        is_numpys = issubclass(self.item_type, np.generic)
        items = host.compute(t, list if is_numpys else np.ndarray.tolist, (new,), name="list")
        containers.change_in_python(t, host.realise(t, made), "extend", (items,), {})


def of(t: Trace, loop: ast.For, axis: Axis, backward: bool) -> dict[ast.stmt, Collection]:
    """The statements of a loop's body that append to a list of which nothing else knows until its end."""
    code, found = t.frame.code, dict[ast.stmt, Collection]()
    appends = {stmt: name for stmt in loop.body if (name := _appended_to(stmt))}
    if not appends or t.is_dry or syntax.jumps_in(loop.body):
        return found
    statements = [n for n in syntax.own_nodes(code.body) if isinstance(n, ast.stmt)]
    blocks = [code.body, *(block for stmt in statements for block in syntax.blocks_of(stmt))]
    block = next((block for block in blocks if loop in block), [loop])
    earlier, later = block[: block.index(loop)], block[block.index(loop) + 1 :]
    for stmt, name in appends.items():
        local = Local(t.frame, name)
        made = t.state.slots.get(local)
        expected = 2 + sum(_appended_to(other) == name for other in earlier) + len(_mentions(name, later))
        if (
            isinstance(made, Made)
            and isinstance(first := t.state.slots[made], list)
            and name not in code.captured
            and any(_starts(other, name) for other in earlier)
            and len(_mentions(name, code.body)) == expected
        ):
            position = axis.stop - 1 - axis.var if backward else axis.var - axis.start
            found[stmt] = Collection(
                local, first, later, position, axis.stop - axis.start, len(t.builder.buffers)
            )
    return found


def _orders(items: Sequence[Value], rank: int, with_plain: bool) -> set[tuple[int, ...]]:
    """The orders in memory of some items; none if one is unknown."""
    plain = tuple(range(rank))
    with suppress(Unsupported):
        found = {
            tuple(memory_order(item, may_guess=True)) if isinstance(item, Array) else plain for item in items
        }
        return found | {plain} if with_plain or not found else found
    return set()


def _appended_to(stmt: ast.stmt) -> str | None:
    match stmt:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item], [])):
            return None if isinstance(item, ast.Starred) else name
    return None


def _starts(stmt: ast.stmt, name: str) -> bool:
    """Whether it binds the name to a list that is written out."""
    match stmt:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = list(zip(targets, values, strict=True))
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            pairs = [(target, value)]
        case _:
            return False
    is_plain = not any(isinstance(node, ast.Starred) for pair in pairs for node in pair)
    return is_plain and any(_mentions(name, [a]) == [a] and isinstance(b, ast.List) for a, b in pairs)


def _mentions(name: str, roots: Sequence[ast.AST]) -> list[ast.Name]:
    return [n for root in roots for n in ast.walk(root) if isinstance(n, ast.Name) and n.id == name]


def _uses(t: Trace, name: str, later: Sequence[ast.stmt]) -> Iterator[str]:
    """The kind of each use of a variable."""
    parents = {
        child: node for stmt in later for node in ast.walk(stmt) for child in ast.iter_child_nodes(node)
    }
    mentions = _mentions(name, later)

    def happens_once(node: ast.AST) -> bool:
        while node in parents:
            node = parents[node]
            if isinstance(node, ast.For | ast.While) or hasattr(node, "generators"):
                return False
        return len(mentions) == 1

    node: ast.expr
    for node in mentions:
        parent = parents[node]
        if isinstance(parent, ast.Subscript) and isinstance(parent.slice, ast.Slice) and parent.value is node:
            # A slice is a list again, and goes where the whole one could.
            node, parent = parent, parents[parent]
            if not isinstance(node.ctx, ast.Load) or isinstance(parent, ast.Subscript):
                yield "other"
        if isinstance(parent, ast.List | ast.Tuple) and _receiver(t, parents.get(parent), parent) is np.array:
            yield "conversion"
            continue
        function = _receiver(t, parent, node)
        # Without a copy, a second use would see what was written to the first.
        if (
            any(function is f for f in CONVERSIONS)
            or (function is np.asarray and happens_once(node))
            or (name == ROWS and not t.frame.code.is_own_frame)
        ):
            yield "stacking" if function is np.stack or function is np.vstack else "conversion"
        elif any(function is f for f in _ITERATIONS) or getattr(parent, "iter", None) is node:
            yield "iteration"
        elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load) and parent.value is node:
            user = parents[parent]
            is_result = isinstance(parents[user] if isinstance(user, ast.Tuple) else user, ast.Return)
            yield "result" if is_result else "iteration"
        else:
            yield "other"


def _tells_identity(t: Trace, node: ast.AST) -> bool:
    """A row is another object each time that it is taken."""
    if isinstance(node, ast.Compare) and any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
        return sum(not isinstance(side, ast.Constant) for side in (node.left, *node.comparators)) > 1
    return isinstance(node, ast.Call) and _definition(t, node.func) is id


def _definition(t: Trace, named: ast.expr) -> Any:
    """What a name such as `len` or `np.array` stands for; None if that cannot be told yet."""
    root, code, found = named.value if isinstance(named, ast.Attribute) else named, t.frame.code, None
    if isinstance(root, ast.Name) and (root.id not in code.locals or code.is_stable(root.id)):
        with suppress(Unsupported), t.attempt():
            found = expressions.evaluate(t, root)
    if isinstance(named, ast.Attribute):
        return getattr(np, named.attr, None) if found is np else None
    return found


def _receiver(t: Trace, call: ast.AST | None, operand: ast.AST) -> Any:
    """The function that gets an operand, if that is known and no option tells a list from an array."""
    if not isinstance(call, ast.Call) or operand not in call.args:
        return None
    function = _definition(t, call.func)
    if function is np.array or function is np.asarray:
        options = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        types = [_definition(t, option) for option in options]
        if not all(isinstance(cls, type) and issubclass(cls, float | complex | np.inexact) for cls in types):
            return None
    return function if function is zip or operand is call.args[0] else None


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
    return item.buffer in made.difference(t.aliases, t.aliased_temporaries)
