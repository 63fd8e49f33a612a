"""`isinstance` and `issubclass`, which a metaclass may answer, and for which an object may claim a class."""

from __future__ import annotations

import abc
import typing
from functools import partial
from types import UnionType
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import MISSING, LocalClass, Made, Value
from isotach.frontend.python.flow import branches
from isotach.frontend.python.memory import constants, datamodel, inputs
from isotach.frontend.python.objects import attributes
from isotach.runtime.binding import Source


def is_instance(t: Trace, value: Value, wanted: Value, /) -> Value:
    return _any_of(t, wanted, partial(_is_instance, t, value))


def is_subclass(t: Trace, cls: Value, wanted: Value, /) -> Value:
    return _any_of(t, wanted, partial(_is_subclass, t, _real(t, cls)))


def _real(t: Trace, cls: Value) -> Any:
    cls = t.resolve(cls)
    return cls.template if isinstance(cls, Made) and cls.template else constants.of(t, cls)


def _any_of(t: Trace, wanted: Value, test: Any) -> Value:
    """Python tries the members of a tuple or union in order, and stops at the first that fits."""
    wanted = wanted if type(wanted) is tuple else _real(t, wanted)
    origin: object = typing.get_origin(wanted)
    if origin in (UnionType, typing.Union):
        wanted = wanted.__args__
    if type(wanted) is not tuple:
        if not issubclass(type(wanted), type):
            raise Unsupported("what is tested for is no class")
        return test(wanted)
    for position, member in enumerate(wanted):
        holds = _any_of(t, member, test)
        if position == len(wanted) - 1 or constants.of(t, holds):
            return holds if position == len(wanted) - 1 else True
    return False


def _is_instance(t: Trace, value: Value, wanted: type) -> Value:
    cls = attributes.class_of(t, value)
    if cls is wanted:
        return True
    hook = datamodel.entry(t, type(wanted), "__instancecheck__")
    if hook is vars(type)["__instancecheck__"]:
        return _derives(t, cls, wanted) or _derives(t, _claimed(t, value, cls), wanted)
    if hook is vars(abc.ABCMeta)["__instancecheck__"]:
        if _claimed(t, value, cls) is not cls:
            raise Unsupported("an object claims another class")
        return _is_subclass(t, cls, wanted)
    return _ask(t, wanted, "__instancecheck__", value)


def _claimed(t: Trace, value: Value, cls: type) -> Any:
    """`value.__class__`."""
    if not attributes.is_object(value):
        return cls
    claimed = attributes.without_raising(t, lambda: attributes.find(t, value, "__class__"))
    claimed = cls if claimed is MISSING else _real(t, claimed)
    return claimed if issubclass(type(claimed), type) else cls


def _is_subclass(t: Trace, cls: Any, wanted: type) -> Value:
    if not issubclass(type(cls), type):
        raise Unsupported("what is tested is no class")
    hook = datamodel.entry(t, type(wanted), "__subclasscheck__")
    if hook is vars(type)["__subclasscheck__"]:
        return _derives(t, cls, wanted)
    if isinstance(cls, LocalClass):
        raise Unsupported("a metaclass is asked about a class that the program defines")
    if hook is not vars(abc.ABCMeta)["__subclasscheck__"]:
        return _ask(t, wanted, "__subclasscheck__", cls)
    # The class remembers its answers, so asking again runs no hook; but another class may be registered.
    answer = issubclass(cls, wanted)
    source = Source("constant", cls, f"issubclass({cls.__name__}, {wanted.__name__})")
    for epoch in (t.entry, t.state.epoch):
        inputs.guard_once(epoch, (id(cls), id(wanted)), source.apply(partial(hook, wanted)), "is", answer)
    return answer


def _derives(t: Trace, cls: type, wanted: type) -> bool:
    datamodel.watch(t, cls)
    return any(base is wanted for base in datamodel.mro_of(cls))


def _ask(t: Trace, wanted: type, hook: str, value: Value) -> Value:
    return branches.truth(t, t.inline(attributes.special(t, wanted, hook), (value,), {}))
