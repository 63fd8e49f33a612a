"""Classes that the program defines, as values. They stay in the trace until Python needs one."""

from __future__ import annotations

import weakref
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Closure, LocalClass, Value

# For each real class that a program has made, the mark of the statement that made it.
_marks: weakref.WeakKeyDictionary[type, object] = weakref.WeakKeyDictionary()


def value_of(cls: type) -> Value:
    """The traced value for the class of an instance."""
    return cls._isotach_.value if isinstance(cls, LocalClass) else cls


def member(t: Trace, cls: LocalClass, name: str) -> Value:
    """What the class holds under this name. Once Python has seen it, only its methods are taken to stay."""
    made, members, *_ = cls._isotach_
    if name not in members:
        raise Unsupported(f"'{name}' of a class that the program defines has no compiled form")
    if t.resolve(made) is not made and (t.memory.is_volatile(name) or not isinstance(members[name], Closure)):
        raise Unknown
    return members[name]


def builder(template: LocalClass) -> Any:
    """The function that makes the real class from the names and values of its members."""
    name, (*_, qualified, mark) = template.__name__, template._isotach_

    def build(keys: tuple[str, ...], *values: Any) -> type:
        cls = type(name, (), {**dict(zip(keys, values, strict=True)), "__qualname__": qualified})
        _marks[cls] = mark
        return cls

    return build


def recogniser(template: LocalClass) -> Any:
    """The test for instances of the real classes, of which each run of the statement makes another."""
    mark = template._isotach_.mark
    return lambda instance: _marks.get(type(instance)) is mark
