"""Attributes, by Python's own rules: the class's hook, descriptors, the instance, the class, `__getattr__`.

The same rules serve instances, members of enums, modules, functions and classes.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable
from types import FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported, supports
from isotach.frontend.python import hooks, syntax
from isotach.frontend.python.core import local_classes
from isotach.frontend.python.core.escapes import Fails, NeedsCaller, Raises, Unknown
from isotach.frontend.python.core.knowledge import ANY_NAME
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import (
    ARRAY_INTERFACES,
    CONTAINERS,
    MISSING,
    Closure,
    Either,
    Found,
    FrameLocals,
    LocalClass,
    Made,
    Member,
    Opaque,
    Partial,
    Range,
    StackFrame,
    Super,
    Text,
    Value,
    is_constant,
    is_container,
    is_definition,
    is_number,
)
from isotach.frontend.python.flow import exceptions
from isotach.frontend.python.memory import contents, datamodel, heap, inputs, protection, write_backs
from isotach.frontend.python.memory.datamodel import SLOTS, entry
from isotach.frontend.python.objects import flags, frames, subclasses
from isotach.runtime.binding import Source

# Constants that have attributes of their own, which may change.
_WITH_STORAGE = (enum.Enum, ModuleType, type, FunctionType)
_NUMBER_MODULES = ("numpy", "math", "cmath")
_ASSIGNABLE = ("shape", "dtype", "strides", "data", "flat", "real", "imag", "__class__")


def is_object(value: Value) -> bool:
    return isinstance(value, Found | Made) or issubclass(type(value), _WITH_STORAGE)


def _is_class(value: Value) -> bool:
    return issubclass(type(value), type)


def _held(t: Trace, owner: Value) -> Found | Made:
    """The object, as the heap knows it."""
    if isinstance(owner, Found | Made):
        return owner
    if isinstance(owner, enum.Enum):
        return inputs.handle(
            t, owner, f"{datamodel.name_of(type(owner))}.{datamodel.stored('_name_', owner)}"
        )
    return inputs.handle(t, owner, str(datamodel.stored("__name__", owner)))


def class_of(t: Trace, owner: Value) -> type:
    """The type of any value. That of an object is guarded once more, as `__class__` can be assigned."""
    if is_object(owner) and isinstance(found := _held(t, owner), Found):
        inputs.guard_class(t, found)
    return t.type_of(owner)


def get(t: Trace, owner: Value, name: str) -> Value:
    value = find(t, owner, name)
    if value is MISSING:
        raise Raises(AttributeError(f"'{t.type_of(owner).__name__}' object has no attribute {name!r}"))
    return value


def find(t: Trace, owner: Value, name: str) -> Value:
    """`owner.name`, or MISSING."""
    owner = t.resolve(owner)
    if isinstance(owner, Made) and owner.template:
        return local_classes.member(t, owner.template, name)
    if is_object(owner):
        return _of_object(t, owner, name)
    if (array := flags.array_of(owner)) is not None:
        return flags.get(t, array, name)
    match owner:
        case StackFrame() | FrameLocals():
            return frames.attribute(t, owner, name)
        case Array() | Scalar():
            return _of_numeric(t, owner, name)
        case Either():
            return _of_numeric(t, t.one_type(owner), name)
        case Opaque():
            raise Unknown
        case Super():
            return _of_super(t, owner, name)
        case tuple():
            return _of_tuple(t, owner, name)
        case slice() | Range() if name in ("start", "stop", "step"):
            return getattr(owner, name)
        case Text() | slice():
            return Member(owner, name) if hasattr(t.type_of(owner), name) else MISSING
    if not is_constant(owner):
        raise Unsupported(f"this object's attribute '{name}' has no compiled form")
    value = getattr(owner, name, MISSING)
    if isinstance(value, MethodType):
        return Partial(value.__func__, (value.__self__,))
    is_compiled = is_definition(value) and (isinstance(value, type) or supports(value))
    return Member(owner, name) if callable(value) and not is_compiled else inputs.adopt(t, value, name)


def _of_object(t: Trace, owner: Value, name: str) -> Value:
    cls = class_of(t, owner)

    def first_try() -> Value:
        if datamodel.is_standard(entry(t, cls, "__getattribute__"), "__getattribute__"):
            return find_plainly(t, owner, name)
        return _call_hook(t, owner, "__getattribute__", name)

    if entry(t, cls, "__getattr__") is MISSING:
        return first_try()
    value = without_raising(t, first_try)
    return _call_hook(t, owner, "__getattr__", name) if value is MISSING else value


def without_raising(t: Trace, look: Callable[[], Value]) -> Value:
    """What `look` finds, or MISSING if it raises AttributeError."""
    return exceptions.caught(t, AttributeError, look, MISSING)


def _call_hook(t: Trace, owner: Value, hook: str, *args: Value) -> Value:
    function = entry(t, t.type_of(owner), hook)
    if not isinstance(function, FunctionType):
        raise Unsupported(f"a {t.type_of(owner).__name__} has a {hook} that does not compile")
    try:
        return t.inline(special(t, owner, hook), args, {})
    except Unsupported as why:
        if syntax.inspects_frames(function.__code__):
            raise NeedsCaller(why.reason, len(t.frames)) from None
        raise


def find_plainly(t: Trace, owner: Value, name: str) -> Value:
    """What the `__getattribute__` of `object`, or of modules or classes, finds; or MISSING."""
    cls = t.type_of(owner)
    found = entry(t, cls, name)
    if found is vars(object)["__class__"]:
        return local_classes.value_of(cls)
    if isinstance(found, SLOTS) and found.__objclass__ is np.ndarray:
        if not contents.is_array_subclass(owner):
            raise Unsupported(f"a {datamodel.name_of(cls)} has its own say in NumPy's operations")
        return subclasses.attribute(t, owner, name)
    if name == "__dict__" and isinstance(found, SLOTS):
        return namespace(t, owner)
    if datamodel.is_data_descriptor(found) and datamodel.has_getter(found):
        return _bind(t, found, owner, cls, name)
    if _is_class(owner) and not isinstance(found, SLOTS):
        own = _in_class(t, owner, name, None)
    else:
        own = _own(t, owner, name, found)
    if own is not MISSING or isinstance(found, SLOTS):
        return own
    if found is MISSING and isinstance(owner, ModuleType) and _own(t, owner, "__getattr__") is not MISSING:
        raise Unsupported(f"{_held(t, owner).source.path}.{name} is made on demand")  # type: ignore[union-attr]
    return _in_class(t, cls, name, owner)


def _own(t: Trace, owner: Value, name: str, in_class: Any = MISSING) -> Value:
    """What the object itself holds. Where that saves a guard, a plain value of its class may stand in."""
    held = _held(t, owner)
    if isinstance(held, Made):
        if name in ("__weakref__", "__dict__"):
            raise Unsupported(f"this object's {name} has no compiled form")
        return MISSING if held.cls in CONTAINERS else t.state.slots[held].get(name, MISSING)
    if isinstance(owner, ModuleType) and not isinstance(in_class, SLOTS):
        return _of_module(t, owner, held.source.path, name)
    if datamodel.has_getter(in_class) and not isinstance(in_class, SLOTS):
        may_hold = _is_shadowed(t, held, name)
    else:
        is_stored = all(isinstance(r, Found) or (r, name) in t.memory.stored for r in held.roots)
        may_hold = is_stored or in_class is MISSING or isinstance(in_class, SLOTS)
        if not may_hold:
            _require_absent(t, held, name)
    return heap.load(t, HeapSlot(held, "attribute", name)) if may_hold else MISSING


def _require_absent(t: Trace, owner: Found, name: str) -> None:
    """An object that the program made lacks this attribute, unless Python has added it since."""
    if owner.entry_roots or t.memory.is_volatile(name) or t.memory.is_volatile(ANY_NAME):
        raise Unsupported(f"'{owner.source.path}' may or may not have {name!r} by then")
    if owner.epoch is not t.state.epoch or owner.source.step != "object":
        absent = inputs.source_now(t, owner).apply(datamodel.own_attributes).apply(heap.contains(name))
        inputs.guard_once(t.state.epoch, (owner, name, "absent"), absent, "is", False)


def _of_module(t: Trace, module: ModuleType, path: str, name: str) -> Value:
    names = datamodel.own_attributes(module)
    if path.partition(".")[0] in _NUMBER_MODULES:
        value = getattr(module, name, MISSING)  # NumPy imports its packages when they are first asked for
        if type(value) is float:
            # As a literal, it folds with its neighbours.
            source = Source("item", name, f"{path}.{name}", Source("constant", names, path))
            inputs.guard_once(t.entry, (path, name), source, "is", value)
            return value
    return heap.load(t, HeapSlot(inputs.handle(t, names, "globals"), "item", name), f"{path}.{name}")


def _in_class(t: Trace, cls: type, name: str, instance: Value, after: type | None = None) -> Value:
    """What the class holds, read through an instance, or through the class if that is None."""
    found = entry(t, cls, name, after)
    if found is MISSING or datamodel.has_getter(found) or isinstance(cls, LocalClass):
        return found if found is MISSING else _bind(t, found, instance, cls, name)
    return heap.load(t, HeapSlot(_held(t, datamodel.holder(cls, name, after)), "attribute", name))  # type: ignore[arg-type]


def _of_super(t: Trace, owner: Super, name: str) -> Value:
    instance = t.resolve(owner.instance)
    if _is_class(instance) and owner.cls in datamodel.mro_of(instance):
        return _in_class(t, instance, name, None, owner.cls)
    return _in_class(t, t.type_of(instance), name, instance, owner.cls)


def _of_tuple(t: Trace, owner: tuple[Value, ...], name: str) -> Value:
    cls = type(owner)
    found = entry(t, cls, name)
    if type(found).__name__ == "_tuplegetter":
        return found.__get__(owner)
    if name in ("_replace", "_asdict", "index", "count") and not syntax.is_users(found):
        return Member(owner, name)
    return cls if name == "__class__" else _in_class(t, cls, name, owner)


def _bind(t: Trace, found: Any, instance: Value, cls: type, name: str) -> Value:
    """What a class's entry becomes when read through an instance, or through the class if that is None."""
    path = f"{datamodel.name_of(cls)}.{name}"
    if isinstance(cls, LocalClass) and name in vars(cls):
        member = local_classes.member(t, cls, name)
        return Partial(member, (instance,)) if isinstance(member, Closure) else member
    if type(found) is staticmethod:
        return inputs.adopt(t, found.__func__, path)
    if type(found) is classmethod and not datamodel.is_property(found.__func__):
        return Partial(inputs.adopt(t, found.__func__, path), (cls,))
    if isinstance(found, hooks.Wrapper) and not found.leading and instance is not None:
        return Partial(inputs.adopt(t, found, path), (instance,))
    if not datamodel.has_getter(found) or isinstance(found, hooks.Wrapper):
        return inputs.adopt(t, found, path)
    if isinstance(found, enum.property) and (instance is None or found is vars(enum.Enum).get(name)):
        # A member, its name and its value are fixed for good.
        return inputs.adopt(t, found.__get__(instance, cls), path)
    if instance is None and (is_constant(found) or datamodel.is_property(found)):
        return inputs.adopt(t, found, path)
    if is_constant(found):
        return _method(t, found, instance, name)
    if datamodel.is_property(found) and found.fget is not None:
        if _is_array_getter(found.fget):
            return t.inline(np.asarray, (instance,), {})
        return t.inline(inputs.adopt(t, found.fget, path), (instance,), {})
    getter = entry(t, type(found), "__get__")
    if isinstance(getter, FunctionType):
        return t.inline(getter, (inputs.handle(t, found, path), instance, cls), {})
    raise Unsupported(f"'{path}' is worked out by code that does not compile")


def _method(t: Trace, function: Any, instance: Value, name: str) -> Value:
    if name in ("__getattribute__", "__setattr__") and datamodel.is_standard(function, name):
        return (
            Partial(vars(object)[name], (instance,))
            if not _is_class(instance)
            else Partial(function, (instance,))
        )
    if isinstance(function, FunctionType) or function.__objclass__ is object:
        return Partial(function, (instance,))
    is_own = datamodel.lookup(t.type_of(instance), name) is function and not _is_class(instance)
    return Member(instance, name) if is_own else Partial(function, (instance,))


def special(t: Trace, owner: Value, name: str) -> Value:
    """The bound special method, which Python looks for in the class alone; or MISSING."""
    cls = class_of(t, owner)
    found = entry(t, cls, name)
    return MISSING if found is MISSING or found is None else _bind(t, found, owner, cls, name)


def _is_shadowed(t: Trace, owner: Found, name: str) -> bool:
    """Whether the instance has an attribute that hides its class's method. If not, that is guarded."""
    getter = datamodel.dict_getter(owner.cls)
    if getter is None:
        return False
    roots = owner.entry_roots
    subjects = [(inputs.identity(root), name) for root in owner.roots]
    t.memory.consult(*subjects)
    if any(subject in t.memory.stored for subject in subjects) or any(
        name in getter(r.sample) for r in roots
    ):
        return True
    places = [(t.entry, root, root.source) for root in roots]
    if t.state.epoch is not t.entry:
        found = datamodel.lookup(owner.cls, name)
        if isinstance(found, functools.cached_property):
            raise Unsupported(f"'{owner.source.path}' may have worked out {name!r} by then")
        if not isinstance(found, FunctionType) and (
            t.memory.is_volatile(name) or t.memory.is_volatile(ANY_NAME)
        ):
            return True
    if t.state.epoch is not t.entry and roots:
        source = inputs.source_now(t, owner)
        places.append((t.state.epoch, owner, source))
    for epoch, subject, source in places:
        if (subject, "attributes") not in epoch.known:
            epoch.known[subject, "attributes"] = source.apply(getter)
        present = epoch.known[subject, "attributes"].apply(heap.contains(name))
        inputs.guard_once(epoch, (subject, name, "method"), present, "is", False)
    return False


def namespace(t: Trace, owner: Value) -> Found:
    """`vars(owner)`."""
    held = _held(t, owner)
    if isinstance(owner, ModuleType):
        return inputs.handle(t, datamodel.own_attributes(owner), "globals")
    if isinstance(held, Made) or _is_class(owner):
        raise Unsupported("this object's __dict__ has no compiled form")
    found = heap.load(t, HeapSlot(held, "attribute", "__dict__"))
    if not isinstance(found, Found):
        raise Unknown
    found.owner = held
    return found


def store_in_namespace(t: Trace, owner: Found, key: Any, value: Value) -> None:
    if type(key) is not str or datamodel.takes_stores(entry(t, owner.cls, key)):
        raise Unsupported("this key of an object's __dict__ has no compiled form")
    store_plainly(t, owner, key, value)


def store(t: Trace, owner: Value, name: str, value: Value) -> None:
    owner = t.resolve(owner)
    if isinstance(owner, Array) and name in ("real", "imag"):
        return t.inline(operator.setitem, (get(t, owner, name), ..., value), {})  # type: ignore[no-any-return]
    # Some of the classes that count as arrays, such as `memmap`, take any attribute.
    is_closed = isinstance(owner, Scalar) or (
        isinstance(owner, Array) and t.memory.array_types <= {np.ndarray}
    )
    if is_closed and name not in _ASSIGNABLE:
        raise Raises(AttributeError(f"{name!r} cannot be assigned"))
    if isinstance(owner, Array) and name != "flat":
        protection.refuse_reshaping(t)
    if (array := flags.array_of(owner)) is not None:
        return flags.store(t, array, name, value)
    cls = class_of(t, owner)
    if not is_object(owner) or cls in CONTAINERS:
        raise Unsupported(f"assigning to this object's '{name}' has no compiled form")
    if _is_class(owner) or cls is type:
        note_class_store(t, owner, name, value)
    if datamodel.is_standard(entry(t, cls, "__setattr__"), "__setattr__"):
        store_plainly(t, owner, name, value)
    else:
        _call_hook(t, owner, "__setattr__", name, value)


def note_class_store(t: Trace, cls: Value, name: str, value: Value) -> None:
    """Python stores to classes itself. Unless that replaces a number, it must also look up from then on."""
    t.memory.note_volatile(name)
    old = datamodel.own_attributes(cls).get(name) if _is_class(cls) else None
    if not (is_number(old) and is_number(value)):
        t.memory.note_volatile(datamodel.in_a_class(name))


def store_plainly(t: Trace, owner: Value, name: str, value: Value) -> None:
    """What the `__setattr__` of `object`, or of modules or classes, does."""
    held = _held(t, owner)
    cls, found = held.cls, entry(t, held.cls, name)
    if datamodel.is_data_descriptor(found):
        return _set_through(t, found, owner, name, value)
    has_room = datamodel.dict_getter(cls) is not None or isinstance(found, SLOTS)
    if issubclass(cls, type | FunctionType) or isinstance(found, GetSetDescriptorType) or not has_room:
        raise Unsupported(f"assigning to '{name}' of a {datamodel.name_of(cls)} has no compiled form")
    if isinstance(held, Made):
        t.state.slots[held] = {**t.state.slots[held], name: value}
    elif isinstance(owner, ModuleType) and not isinstance(found, SLOTS):
        write_backs.store(t, HeapSlot(namespace(t, owner), "item", name), value, operator.setitem)
    else:
        hooks = (datamodel.lookup(base, "__setattr__") for base in datamodel.mro_of(cls))
        write = next(hook for hook in hooks if datamodel.is_standard(hook, "__setattr__"))
        write_backs.store(t, HeapSlot(held, "attribute", name), value, write)


def _set_through(t: Trace, descriptor: Any, owner: Value, name: str, value: Value) -> None:
    if not datamodel.is_property(descriptor, "__set__"):
        setter = special(t, inputs.handle(t, descriptor, f"{t.type_of(owner).__name__}.{name}"), "__set__")
    else:
        setter = MISSING if descriptor.fset is None else inputs.adopt(t, descriptor.fset, name)
    if setter is MISSING:
        raise Fails(AttributeError(f"{name!r} cannot be assigned"))
    t.inline(setter, (owner, value), {})


def holds_already(t: Trace, getter: Callable[..., Any], owner: Value, key: Value, value: Value) -> bool:
    """Whether storing back does nothing, after `owner.key += x` or `owner[key] += x` worked in place."""
    owner = t.resolve(owner)
    if isinstance(owner, Array):
        return isinstance(value, Array) and value.buffer == owner.buffer
    if getter is not getattr:
        return is_container(owner) and not isinstance(key, slice)
    if not isinstance(owner, Found | Made) or not datamodel.reads_storage(owner.cls, key):
        return False
    found = entry(t, owner.cls, key)
    is_plain = datamodel.is_standard(entry(t, owner.cls, "__setattr__"), "__setattr__")
    return is_plain and (found is MISSING or isinstance(found, SLOTS))


def _of_numeric(t: Trace, owner: Array | Scalar, name: str) -> Value:
    cls = t.type_of(owner)
    entry = datamodel.lookup(cls, name)
    if entry is MISSING:
        return MISSING
    if name == "__class__":
        return cls
    if name in ("resize", "__setstate__") and isinstance(owner, Array):
        protection.refuse_reshaping(t)
    if name in ARRAY_INTERFACES or callable(entry) or (name == "flags" and isinstance(owner, Array)):
        return Member(owner, name)
    if name.startswith("_") or name in ("base", "data", "flags", "flat", "strides", "ctypes"):
        raise Unsupported(f".{name} has no compiled form")
    if name in ("real", "imag") and isinstance(owner, Scalar) and owner.type is complex:
        return Scalar(t.builder, owner.parts[name == "imag"], float)
    return getattr(owner, name)


def _is_array_getter(function: Any) -> bool:
    """Whether it is xarray's `values`, which is `np.asarray` of the object."""
    module = str(getattr(function, "__module__", ""))
    return module.startswith("xarray.") and function.__qualname__ in ("DataArray.values", "Variable.values")
