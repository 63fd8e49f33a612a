"""The items of `with` statements: `computation(...)`, `interval(...)` and `horizontal(...)`."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple, cast

from isotach.analysis.boxes import Bound, Span
from isotach.frontend.gtscript import limits
from isotach.frontend.gtscript.definitions import MISSING
from isotach.frontend.gtscript.language import AXES, AxisIndex
from isotach.frontend.gtscript.nodes import Mask, Order
from isotach.frontend.gtscript.scope import Frame, is_integer

FIRST, PAST_LAST = Bound(False, 0), Bound(True, 0)
WITH_HINT = "write 'with computation(PARALLEL), interval(...):'"
_REGION_HINT = "write horizontal(region[I[0], :], region[:, J[-1] - 1 :])"


class Interval(NamedTuple):
    """A bound that is found at run time is given as its expression."""

    start: Bound | ast.expr
    stop: Bound | ast.expr


def last_name(node: ast.expr) -> str | None:
    """`x` for both `x` and `module.x`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def is_call_of(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) == name


def only_argument(node: ast.expr, frame: Frame) -> ast.expr:
    assert isinstance(node, ast.Call)
    if len(node.args) != 1 or node.keywords:
        raise frame.error(f"{last_name(node.func)}() takes exactly one argument", node, "give one condition")
    return node.args[0]


def read_items(node: ast.With, frame: Frame) -> dict[str, ast.Call]:
    items: dict[str, ast.Call] = {}
    for item in node.items:
        call = item.context_expr
        name = last_name(call.func) if isinstance(call, ast.Call) else None
        if not isinstance(call, ast.Call) or name not in ("computation", "interval", "horizontal"):
            raise frame.error("'with' takes only computation(), interval() and horizontal()", call, WITH_HINT)
        if item.optional_vars is not None:
            raise frame.error(f"{name}() gives no value", item.optional_vars, "leave out 'as'")
        if name in items:
            raise frame.error(f"{name}() is given twice", call, "remove one")
        items[name] = call
    return items


def read_order(call: ast.Call, frame: Frame) -> Order:
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "order")]
    name = last_name(given[0]) if len(given) == len(call.args) + len(call.keywords) == 1 else None
    if name not in ("PARALLEL", "FORWARD", "BACKWARD"):
        raise frame.error("computation() takes one of PARALLEL, FORWARD and BACKWARD", call, WITH_HINT)
    return cast(Order, name)


def read_interval(call: ast.Call, frame: Frame) -> Interval:
    keywords = call.keywords[:: -1 if [each.arg for each in call.keywords] == ["end", "start"] else 1]
    args = [*call.args, *(keyword.value for keyword in keywords)]
    if len(args) == 1 and isinstance(args[0], ast.Constant) and args[0].value is ...:
        return Interval(FIRST, PAST_LAST)
    if len(args) not in (1, 2) or (len(args) == 1 and keywords):
        raise frame.error("interval() takes '...', one level, or a start and an end", call, WITH_HINT)
    for arg in args:
        if any(name == "K" for name, _ in _anchors(arg)):
            raise frame.error("K[...] cannot be written in an interval", arg, "use 0, -1 and so on")
    values = [frame.constant(arg) for arg in args]
    if values[0] is None:
        raise frame.error("an interval cannot start at None", args[0], "write 0")
    if len(args) == 1:
        return Interval(*_one_point(values[0], args[0], frame, "write interval(-1, None)"))
    start = args[0] if values[0] is MISSING else _bound(values[0], args[0], frame)
    stop = args[1] if values[1] is MISSING else PAST_LAST if values[1] is None else None
    stop = stop or _bound(values[1], args[1], frame)
    if isinstance(start, Bound) and isinstance(stop, Bound) and stop <= start:
        hint = "it covers start <= k < end; negative bounds count from the top, and None is the top"
        raise frame.error("the interval ends before it starts, so it is empty", call, hint)
    return Interval(start, stop)


def read_masks(call: ast.Call, frame: Frame) -> list[Mask]:
    if call.keywords or not call.args:
        raise frame.error("horizontal() takes one or more regions", call, _REGION_HINT)
    masks = []
    for arg in call.args:
        if not (isinstance(arg, ast.Subscript) and last_name(arg.value) == "region"):
            raise frame.error("horizontal() takes only region[...]", arg, _REGION_HINT)
        if not (isinstance(arg.slice, ast.Tuple) and len(arg.slice.elts) == 2):
            raise frame.error("a region has one entry for I and one for J", arg, _REGION_HINT)
        masks.append((_span("I", arg.slice.elts[0], frame), _span("J", arg.slice.elts[1], frame)))
    return masks


def _span(axis: str, node: ast.expr, frame: Frame) -> Span:
    for name, anchor in _anchors(node):
        if name != axis or frame.constant(anchor.slice) not in (0, -1):
            message = f"this entry of a region must be anchored at {axis}[0] or {axis}[-1]"
            raise frame.error(message, anchor, f"add or subtract, as in {axis}[0] + 1")
    if not isinstance(node, ast.Slice):
        return Span.between(*_one_point(frame.constant(node), node, frame, f"write {axis}[-1]"))
    if node.step is not None:
        raise frame.error("a region cannot have a step", node.step, "list several regions")
    start, stop = (
        None if part is None or (value := frame.constant(part)) is None else _bound(value, part, frame)
        for part in (node.lower, node.upper)
    )
    if start and stop and stop < start:
        raise frame.error("the region ends before it starts", node, "exchange its bounds")
    return Span.between(start, stop)


def _anchors(node: ast.expr) -> list[tuple[str, ast.Subscript]]:
    """The places where the text indexes an axis, as in `I[0]`."""
    if isinstance(node, ast.Constant | ast.Name):
        return []
    return [
        (part.value.id, part)
        for part in ast.walk(node)
        if isinstance(part, ast.Subscript) and isinstance(part.value, ast.Name) and part.value.id in AXES
    ]


def _one_point(value: Any, node: ast.expr, frame: Frame, hint: str) -> tuple[Bound, Bound]:
    if is_integer(value) and value == -1:
        raise frame.error("a lone -1 would be the empty range from -1 to 0", node, hint)
    start = _bound(value, node, frame)
    return start, Bound(start.from_end, start.offset + 1)


def _bound(value: Any, node: ast.expr, frame: Frame) -> Bound:
    if isinstance(value, AxisIndex):
        bound = Bound(value.index < 0, value.index + value.offset)
    elif is_integer(value) or isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        bound = Bound(bool(value < 0), int(value))
    else:
        found = "known only at run time" if value is MISSING else repr(value)
        message = f"this bound must be a constant integer or an anchor, but it is {found}"
        raise frame.error(message, node, "use a number, an external or a global constant")
    if abs(bound.offset) > limits.POSITION:
        raise frame.error("this bound is too far from the domain", node, "leave it out, or use None")
    return bound
