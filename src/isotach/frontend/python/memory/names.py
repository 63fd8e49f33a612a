"""Variables: locals, those of enclosing functions, globals and built-ins."""

from __future__ import annotations

import builtins
from contextlib import suppress
from types import FunctionType

from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.python.core.escapes import Ended, Fails, Unknown
from isotach.frontend.python.core.state import Frame, HeapSlot, Local, Trace, flag_of
from isotach.frontend.python.core.values import MISSING, UNBOUND, Found, OneOf, Value
from isotach.frontend.python.memory import heap, inputs
from isotach.ir import Require, build


def local_of(frame: Frame | None, name: str) -> Local | None:
    """The variable that `name` means, if it belongs to a call that is being traced."""
    while frame is not None and name not in frame.code.globals:
        if name in frame.code.locals:
            return Local(frame, name)
        frame = frame.parent
    return None


def cell_of(t: Trace, frame: Frame, name: str) -> Found | None:
    """The real closure cell that `name` means, if any."""
    function = frame.function
    if name not in frame.free_names or name in frame.code.globals:
        return None
    position = frame.free_names.index(name)
    if type(function) is FunctionType:
        assert function.__closure__ is not None
        return inputs.handle(t, function.__closure__[position], name)
    cell = heap.load_fixed(t, HeapSlot(function, "attribute", "__closure__"))[position]
    if not isinstance(cell, Found):
        raise Unknown
    return cell


def load(t: Trace, name: str) -> Value:
    frame = t.frame
    if (local := local_of(frame, name)) is not None:
        return _load_local(t, local)
    if (cell := cell_of(t, frame, name)) is not None:
        value = heap.load(t, HeapSlot(cell, "attribute", "cell_contents"), name)
    elif name == "__debug__":
        return __debug__
    elif name in vars(builtins) and name not in frame.globals.sample:
        heap.load_at_entry(t, HeapSlot(frame.globals, "item", name))
        value = heap.load_at_entry(
            t, HeapSlot(inputs.handle(t, vars(builtins), "builtins"), "item", name), name
        )
    else:
        value = heap.load(t, HeapSlot(frame.globals, "item", name), name)
    if value is MISSING:
        raise Fails(NameError(f"name {name!r} is not defined"))
    return value


def peek(t: Trace, name: str) -> Value:
    """What a name holds, for code that has not come to read it; None if it may have no value yet."""
    if (local := local_of(t.frame, name)) is not None:
        return t.state.slots[local] if is_bound(t, local) is True else None
    with suppress(Unsupported), t.attempt():
        return load(t, name)
    return None


def is_bound(t: Trace, local: Local) -> Value:
    slots = t.state.slots
    return slots.get(local, UNBOUND) is not UNBOUND and slots.get(flag_of(local), True)


def _load_local(t: Trace, local: Local) -> Value:
    has_value = is_bound(t, local)
    t.state.slots.pop(flag_of(local), None)
    message = f"cannot access local variable {local.name!r} where it is not associated with a value"
    if has_value is False and t.loops and not t.is_dry:
        # A later iteration may have bound it, which only the other paths can tell.
        t.builder.emit(Require(build.FALSE, "UnboundLocalError", message))
        raise Ended
    if has_value is False:
        raise Fails(UnboundLocalError(message))
    if isinstance(has_value, Scalar):
        t.builder.require(has_value.expr, UnboundLocalError, message)
    value = t.state.slots[local]
    return t.state.slots.get(value, value) if type(value) is OneOf else value


def delete(t: Trace, name: str) -> None:
    local = local_of(t.frame, name)
    if local is None:
        raise Unsupported(f"'{name}' is deleted, and is no local variable")
    _load_local(t, local)
    del t.state.slots[local]
