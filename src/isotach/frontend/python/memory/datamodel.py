"""Classes as Python consults them, and the plain storage of objects. Nothing here runs a user's code.

Whatever the tracer asks of a class goes through `entry`, which guards the answer, an absence too.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import Epoch, Trace
from isotach.frontend.python.core.values import MISSING, LocalClass
from isotach.runtime.binding import Guard, Source

# Descriptors that only read or write a field of the object.
SLOTS = (MemberDescriptorType, GetSetDescriptorType)
_IMMUTABLE = 1 << 8
# The numbers of tp_getattro and tp_setattro in Python's stable interface.
_TYPE_SLOTS = {"__getattribute__": 58, "__setattr__": 69}
_type_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)
# These pass over a metaclass's hooks.
mro_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
_namespace_of: Callable[[type], Mapping[str, Any]] = vars(type)["__dict__"].__get__
_flags_of: Callable[[type], int] = vars(type)["__flags__"].__get__
name_of: Callable[[type], str] = vars(type)["__name__"].__get__


def _bases(cls: type, after: type | None) -> tuple[type, ...]:
    bases = mro_of(cls)
    return bases[next(n for n, base in enumerate(bases) if base is after) + 1 :] if after else bases


def holder(cls: type, name: str, after: type | None = None) -> type | None:
    """The first of the class and its bases that holds `name`. `after` is the first argument of `super`."""
    return next((base for base in _bases(cls, after) if name in _namespace_of(base)), None)


def lookup(cls: type, name: str, after: type | None = None) -> Any:
    """What that class holds under `name`, or MISSING. Nothing keeps the answer true."""
    for base in _bases(cls, after):
        if (found := _namespace_of(base).get(name, MISSING)) is not MISSING:
            return found
    return MISSING


def _may_change(cls: type) -> bool:
    is_ours = str(_namespace_of(cls).get("__module__")).startswith("isotach.")
    return not (_flags_of(cls) & _IMMUTABLE or isinstance(cls, LocalClass) or is_ours)


def changeable_bases(cls: type) -> list[type]:
    return list(filter(_may_change, mro_of(cls)))


def can_change_class(cls: type) -> bool:
    """Whether `__class__` of an instance can be assigned."""
    return cls is ModuleType or _may_change(cls)


def _namespace_source(t: Trace, cls: type) -> Source:
    key = ("namespace", id(cls))
    if key not in t.entry.known:
        t.entry.known[key] = Source("constant", _namespace_of(cls), name_of(cls))
        t.entry.guards.append(Guard(t.entry.known[key], "keys", tuple(_namespace_of(cls))))
    source: Source = t.entry.known[key]
    return source


def watch(t: Trace, cls: type) -> None:
    """Guard, at entry, which bases the class has and which names they hold."""
    if ("watched", id(cls)) not in t.entry.known:
        t.entry.known["watched", id(cls)] = cls
        if _may_change(cls):
            t.entry.guards.append(
                Guard(Source("constant", cls, name_of(cls)).apply(mro_of), "is", mro_of(cls))
            )
        for base in changeable_bases(cls):
            _namespace_source(t, base)


def entry(t: Trace, cls: type, name: str, after: type | None = None) -> Any:
    """`lookup`, guarded. Of a value that is no descriptor only the type is, since the rest is data."""
    epoch, key = t.state.epoch, ("entry", id(cls), name, id(after))
    if epoch is not t.entry and t.memory.is_volatile(in_a_class(name)) and changeable_bases(cls):
        raise Unknown
    if key not in epoch.known:
        watch(t, cls)
        for each in dict.fromkeys((t.entry, epoch)):
            _guard_entry(t, each, _bases(cls, after), name)
        epoch.known[key] = lookup(cls, name, after)
    return epoch.known[key]


def _guard_entry(t: Trace, epoch: Epoch, bases: tuple[type, ...], name: str) -> None:
    for base in bases:
        namespace = _namespace_of(base)
        found = namespace.get(name, MISSING)
        if _may_change(base) and ("in class", id(base), name) not in epoch.known:
            epoch.known["in class", id(base), name] = True
            path = f"{name_of(base)}.{name}"
            held = Source("item", name, path, _namespace_source(t, base))
            if found is MISSING and epoch is not t.entry:
                epoch.guards.append(
                    Guard(Source("constant", name, path).apply(namespace.__contains__), "is", False)
                )
            elif is_descriptor(found) or (found is not MISSING and name.startswith("__")):
                epoch.guards.append(Guard(held, "is", found))
            elif found is not MISSING and epoch is t.entry:
                epoch.guards.append(Guard(held, "type", type(found)))
        if found is not MISSING:
            if epoch is t.entry and type(found) is not FunctionType:
                watch(t, type(found))
            return


def in_a_class(name: str) -> str:
    """The volatile name that says that a class gains this entry in mid-call, or gets another descriptor."""
    return f"class {name}"


def is_descriptor(value: Any) -> bool:
    return any(lookup(type(value), hook) is not MISSING for hook in ("__get__", "__set__", "__delete__"))


def has_getter(value: Any) -> bool:
    return lookup(type(value), "__get__") is not MISSING


def is_data_descriptor(value: Any) -> bool:
    """Whether it comes before the instance's own attribute, and is more than a slot."""
    takes_stores = any(lookup(type(value), hook) is not MISSING for hook in ("__set__", "__delete__"))
    return takes_stores and not isinstance(value, SLOTS)


def is_property(value: Any, hook: str = "__get__") -> bool:
    """Whether it is a property, or of a class derived from that which leaves this hook as it is."""
    return lookup(type(value), hook) is vars(property)[hook]


def is_standard(hook: Any, name: str) -> bool:
    """Whether a `__getattribute__` or `__setattr__` is that of `object`, or of modules or classes."""
    if type(hook) is not WrapperDescriptorType or hook.__name__ != name:
        return False
    return _slot(hook.__objclass__, name) in [
        _slot(cls, name) for cls in (object, ModuleType, type, threading.local)
    ]


@functools.cache
def _slot(cls: type, name: str) -> int:
    return int(_type_slot(cls, _TYPE_SLOTS[name]))


def dict_getter(cls: type) -> Callable[[Any], Any] | None:
    """What gives the `__dict__` of an instance, or None if it has none."""
    if cls is threading.local:
        return vars
    if issubclass(cls, threading.local):
        raise Unsupported(f"a {name_of(cls)} is made anew in each thread")
    for base in mro_of(cls):
        if isinstance(found := _namespace_of(base).get("__dict__"), SLOTS):
            return found.__get__
    if lookup(cls, "__dict__") is not MISSING:
        raise Unsupported(f"a {name_of(cls)} hides where it keeps its attributes")
    return None


def own_attributes(owner: Any) -> Mapping[str, Any]:
    getter = dict_getter(type(owner))
    return getter(owner) if getter else {}


def stored(name: str, owner: Any) -> Any:
    """What a slot or the object's `__dict__` holds, or else a plain value of its class; or MISSING."""
    default = lookup(type(owner), name)
    if isinstance(default, SLOTS):
        try:
            return default.__get__(owner)
        except (AttributeError, ValueError):
            return MISSING
    return own_attributes(owner).get(name, MISSING if has_getter(default) else default)


def held(name: str, owner: Any) -> Any:
    """As `stored`, but ten times quicker, for an instance whose class is guarded to have no such entry."""
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def reader(cls: type, name: str) -> Callable[[Any], Any]:
    """What finds the attribute in an instance of the class, and calls no hook."""
    is_plain = not issubclass(cls, type | threading.local) and lookup(cls, name) is MISSING
    return functools.partial(held if is_plain else stored, name)


def reads_storage(cls: type, name: str) -> bool:
    """Whether `getattr` can only give what `stored` gives, or fail, for any instance of the class."""
    default = lookup(cls, name)
    return (
        is_standard(lookup(cls, "__getattribute__"), "__getattribute__")
        and lookup(cls, "__getattr__") is MISSING
        and not issubclass(cls, ModuleType)
        and (isinstance(default, SLOTS) or not has_getter(default))
    )


def takes_stores(found: Any) -> bool:
    return is_data_descriptor(found) or isinstance(found, SLOTS)
