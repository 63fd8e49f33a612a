"""Code that looks at its callers' frames, as checks of who may use an attribute do."""

from __future__ import annotations

from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.escapes import Raises
from isotach.frontend.python.core.state import Local, Trace
from isotach.frontend.python.core.values import MISSING, UNBOUND, FrameLocals, Member, StackFrame, Value
from isotach.frontend.python.memory import constants, names


def current(t: Trace, depth: Value = 0, /) -> StackFrame:
    """`sys._getframe(depth)`. A comprehension has a frame in some versions of Python only, so it has none."""
    position = len(t.frames) - 1 - max(constants.of(t, depth), 0)
    if position < 0 or not all(frame.code.is_own_frame for frame in t.frames[position:]):
        raise Unsupported("it looks at a frame outside the program")
    return StackFrame(t.frames[position])


def attribute(t: Trace, owner: StackFrame | FrameLocals, name: str) -> Value:
    if owner.frame in t.frames:
        match owner, name:
            case StackFrame(), "f_back":
                return current(t, len(t.frames) - t.frames.index(owner.frame))
            case StackFrame(), "f_locals":
                return FrameLocals(owner.frame)
            case FrameLocals(), "get":
                return Member(owner, name)
    raise Unsupported(f"a frame's {name} has no compiled form")


def find(t: Trace, owner: FrameLocals, key: Value) -> Value:
    """The variable of that name, or MISSING."""
    frame, name = owner.frame, constants.of(t, key)
    if name not in frame.code.locals and name not in frame.free_names and not names.local_of(frame, name):
        return MISSING
    # A variable that is no longer needed has been forgotten, though Python would still show it.
    if name in frame.arguments and frame.code.is_stable(name):
        return frame.arguments[name]
    slots = t.state.slots
    if slots.get(Local(frame, name), UNBOUND) is UNBOUND or Local(frame, f"{name}?") in slots:
        raise Unsupported(f"a frame's variable '{name}' has no compiled form")
    return slots[Local(frame, name)]


def get(t: Trace, owner: FrameLocals, key: Value, default: Any = None, /) -> Value:
    value = find(t, owner, key)
    return default if value is MISSING else value


def item(t: Trace, owner: FrameLocals, key: Value) -> Value:
    if (value := find(t, owner, key)) is MISSING:
        raise Raises(KeyError(constants.of(t, key)))
    return value
