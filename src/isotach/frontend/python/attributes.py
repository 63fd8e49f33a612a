"""Attributes, looked up by Python's own rules: descriptors, the instance, the class, then `__getattr__`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python import (
    analysis,
    calls,
    classes,
    containers,
    exceptions,
    frames,
    heap,
    inputs,
    numeric,
)
from isotach.frontend.python.programs import Program
from isotach.frontend.python.signals import Fails, NeedsCaller, Raises, Unknown
from isotach.frontend.python.state import Place, Trace
from isotach.frontend.python.values import (
    MISSING,
    Closure,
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
)
from isotach.runtime.binding import Source

_STORAGE = (MemberDescriptorType, GetSetDescriptorType)
_HEAP_TYPE = 1 << 9


def lookup(cls: type, name: str, after: type | None = None) -> Any:
    """What the class or its bases hold under `name`, or MISSING. `after` is the first argument of `super`."""
    bases = cls.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if name in vars(base):
            return vars(base)[name]
    return MISSING


def _guarded_lookup(t: Trace, cls: type, name: str, after: type | None = None) -> Any:
    """`lookup`, with a guard that notices when the class is patched."""
    entry = lookup(cls, name, after)
    key = (cls, name, after)
    may_change = cls.__flags__ & _HEAP_TYPE and not isinstance(cls, LocalClass)
    if entry is not MISSING and may_change and (key, "is") not in t.entry.known:
        source = Source("constant", cls, cls.__name__)
        if after is None and (type(entry) is FunctionType or _is_property(entry)):
            source = source.attribute(name)
        else:
            source = source.apply(functools.partial(lookup, name=name, after=after))
        inputs.guard_once(t.entry, key, source, "is", entry)
    return entry


def get(t: Trace, owner: Value, name: str) -> Value:
    value = find(t, owner, name)
    if value is MISSING:
        raise Raises(AttributeError(f"'{calls.type_of(t, owner).__name__}' object has no attribute {name!r}"))
    return value


def find(t: Trace, owner: Value, name: str) -> Value:
    """`owner.name`, or MISSING."""
    owner = t.resolve(owner)
    match owner:
        case Made(template=LocalClass() as template):
            return classes.member(t, template, name)
        case StackFrame() | FrameLocals():
            return frames.attribute(t, owner, name)
        case Found() | Made():
            return _of_instance(t, owner, name)
        case Array() | Scalar():
            return numeric.attribute(t, owner, name)
        case ModuleType():
            return _of_module(t, owner, name)
        case Opaque():
            raise Unknown
        case type():
            return _of_class(t, owner, name)
        case Super():
            is_class = isinstance(owner.instance, type)
            cls = owner.instance if is_class else calls.type_of(t, owner.instance)
            entry = _guarded_lookup(t, cls, name, owner.cls)
            return (
                MISSING
                if entry is MISSING
                else _bind(t, entry, None if is_class else owner.instance, cls, name)
            )
        case tuple():
            return _of_tuple(t, owner, name)
        case slice() | Range() if name in ("start", "stop", "step"):
            return getattr(owner, name)
        case Text() | slice():
            return Member(owner, name) if hasattr(calls.type_of(t, owner), name) else MISSING
        case FunctionType():
            return heap.load(t, Place(inputs.handle(t, owner, owner.__name__), "attribute", name))
    if not is_constant(owner):
        raise Unsupported(f"this object's attribute '{name}' has no compiled form")
    value = getattr(owner, name, MISSING)
    if isinstance(value, MethodType):
        return Partial(value.__func__, (value.__self__,))
    return (
        Member(owner, name)
        if callable(value) and not numeric.is_compiled(value)
        else inputs.adopt(t, value, name)
    )


def _of_module(t: Trace, module: ModuleType, name: str) -> Value:
    if module.__name__.partition(".")[0] in ("numpy", "math", "cmath"):
        value = getattr(module, name, MISSING)
        if type(value) in (float, type(None)) or name not in vars(module):
            return inputs.adopt(t, value, f"{module.__name__}.{name}")
    place = Place(inputs.handle(t, vars(module), "globals"), "item", name)
    value = heap.load(t, place, f"{module.__name__}.{name}")
    if value is MISSING and "__getattr__" in vars(module):
        raise Unsupported(f"{module.__name__}.{name} is made on demand")
    return value


def _of_class(t: Trace, cls: type, name: str) -> Value:
    if isinstance(cls, LocalClass):
        return classes.member(t, cls, name)
    entry = lookup(cls, name)
    if name in ("__name__", "__qualname__", "__module__"):
        return getattr(cls, name)
    if hasattr(type(entry), "__get__") and not hasattr(cls, "__members__"):
        return _bind(t, _guarded_lookup(t, cls, name), None, cls, name)
    return heap.load(t, Place(inputs.handle(t, cls, cls.__name__), "attribute", name))


def _of_tuple(t: Trace, owner: tuple[Value, ...], name: str) -> Value:
    fields = getattr(type(owner), "_fields", ())
    if name in fields:
        return owner[fields.index(name)]
    if name in ("_replace", "_asdict", "index", "count"):
        return Member(owner, name)
    entry = _guarded_lookup(t, type(owner), name)
    return MISSING if entry is MISSING else _bind(t, entry, owner, type(owner), name)


def _bind(t: Trace, entry: Any, instance: Value, cls: type, name: str) -> Value:
    """What a class's entry becomes when read through an instance, or through the class if that is None."""
    path = f"{cls.__name__}.{name}"
    if isinstance(cls, LocalClass) and name in vars(cls):
        member = classes.member(t, cls, name)
        return Partial(member, (instance,)) if isinstance(member, Closure) else member
    if isinstance(entry, staticmethod):
        return inputs.adopt(t, entry.__func__, path)
    if isinstance(entry, classmethod):
        return Partial(inputs.adopt(t, entry.__func__, path), (cls,))
    if isinstance(entry, Program) and not entry.leading:
        return (
            inputs.adopt(t, entry, path)
            if instance is None
            else Partial(inputs.adopt(t, entry, path), (instance,))
        )
    if not hasattr(type(entry), "__get__") or isinstance(entry, Program):
        return inputs.adopt(t, entry, path)
    if instance is None and (is_constant(entry) or _is_property(entry)):
        return inputs.adopt(t, entry, path)
    if is_constant(entry):
        is_known = isinstance(entry, FunctionType) or entry.__objclass__ is object
        return Partial(entry, (instance,)) if is_known else _foreign_method(t, entry, instance, name)
    if _is_property(entry) and entry.fget is not None:
        return calls.compiled(t, inputs.adopt(t, entry.fget, path), (instance,), {})
    getter = lookup(type(entry), "__get__")
    if isinstance(getter, FunctionType):
        return calls.compiled(t, getter, (inputs.handle(t, entry, path), instance, cls), {})
    raise Unsupported(f"'{path}' is worked out by code that does not compile")


def _is_property(entry: Any, hook: str = "__get__") -> bool:
    """Whether it is a property, or of a class derived from that which leaves this hook as it is."""
    return lookup(type(entry), hook) is vars(property)[hook]


def _foreign_method(t: Trace, entry: Any, instance: Value, name: str) -> Value:
    is_own = lookup(calls.type_of(t, instance), name) is entry
    return Member(instance, name) if is_own else Partial(entry, (instance,))


def special(t: Trace, owner: Value, name: str) -> Value:
    """The bound special method, which Python looks for in the class alone; or MISSING."""
    cls = calls.type_of(t, owner)
    entry = _guarded_lookup(t, cls, name)
    return MISSING if entry is MISSING or entry is None else _bind(t, entry, owner, cls, name)


def _of_instance(t: Trace, owner: Found | Made, name: str) -> Value:
    def first_try() -> Value:
        if heap.is_intercepted(owner.cls):
            return _call_hook(t, owner, "__getattribute__", name)
        return find_plainly(t, owner, name)

    if lookup(owner.cls, "__getattr__") is MISSING:
        return first_try()
    value = without_raising(t, first_try)
    return _call_hook(t, owner, "__getattr__", name) if value is MISSING else value


def without_raising(t: Trace, look: Callable[[], Value]) -> Value:
    """What `look` finds, or MISSING if it raises AttributeError."""
    return exceptions.caught(t, AttributeError, look, MISSING)


def _call_hook(t: Trace, owner: Found | Made, hook: str, *args: Value) -> Value:
    try:
        return calls.compiled(t, special(t, owner, hook), args, {})
    except Unsupported as why:
        function = lookup(owner.cls, hook)
        if isinstance(function, FunctionType) and analysis.inspects_frames(function.__code__):
            raise NeedsCaller(why.reason, len(t.frames)) from None
        raise


def _is_data_descriptor(entry: Any) -> bool:
    return hasattr(type(entry), "__set__") and not isinstance(entry, _STORAGE)


def find_plainly(t: Trace, owner: Found | Made, name: str) -> Value:
    """`object.__getattribute__(owner, name)`, or MISSING."""
    cls = owner.cls
    entry = lookup(cls, name)
    if name == "__class__":
        return classes.value_of(cls)
    if name == "__dict__" and entry is not MISSING:
        return namespace(t, owner)
    if _is_data_descriptor(entry):
        return _bind(t, _guarded_lookup(t, cls, name), owner, cls, name)
    is_method = hasattr(type(entry), "__get__") and not isinstance(entry, _STORAGE)
    if isinstance(owner, Made):
        if cls not in containers.KINDS and name in t.state.slots[owner]:
            return t.state.slots[owner][name]
        if not is_method:
            return MISSING if isinstance(entry, _STORAGE) or entry is MISSING else _of_class(t, cls, name)
    elif not is_method or _is_shadowed(t, owner, name, entry):
        is_stored = all(isinstance(r, Found) or (r, name) in t.memory.stored for r in owner.roots)
        if is_stored or entry is MISSING or isinstance(entry, _STORAGE):
            return heap.load(t, Place(owner, "attribute", name))
        return _of_class(t, cls, name)
    return _bind(t, _guarded_lookup(t, cls, name), owner, cls, name)


def _own_names(instance: Any) -> Any:
    return object.__getattribute__(instance, "__dict__")


def _has_own(name: str, instance: Any) -> bool:
    return name in _own_names(instance)


def _is_shadowed(t: Trace, owner: Found, name: str, entry: Any) -> bool:
    """Whether the instance has an attribute that hides its class's method. If not, that is guarded."""
    if not owner.cls.__dictoffset__:
        return False
    roots = inputs.entry_roots(owner)
    subjects = [(inputs.identity(root), name) for root in owner.roots]
    t.memory.consulted.update(subjects)
    if any(subject in t.memory.stored for subject in subjects) or any(
        _has_own(name, r.sample) for r in roots
    ):
        return True
    places = [(t.entry, root, root.source) for root in roots]
    if t.state.epoch is not t.entry and roots and isinstance(entry, FunctionType):
        source = inputs.source_now(t, owner)
        places.append((t.state.epoch, owner, source))
    for epoch, subject, source in places:
        if (subject, name, "method") in epoch.known:
            continue
        epoch.known[subject, name, "method"] = True
        if isinstance(entry, FunctionType) and not heap.is_intercepted(owner.cls):
            method = source.attribute(name)
            inputs.guard_once(epoch, (subject, name), method.attribute("__func__"), "is", entry)
            inputs.guard_once(epoch, (subject, name), method.attribute("__self__"), "same", source)
        else:
            inputs.guard_once(
                epoch, (subject, name), source.apply(functools.partial(_has_own, name)), "is", False
            )
    return False


def namespace(t: Trace, owner: Found | Made) -> Found:
    """`vars(owner)`."""
    if isinstance(owner, Made) or heap.is_intercepted(owner.cls):
        raise Unsupported("this object's __dict__ has no compiled form")
    found = heap.load(t, Place(owner, "attribute", "__dict__"))
    if not isinstance(found, Found):
        raise Unknown
    found.owner = owner
    return found


def load_from_namespace(t: Trace, owner: Found, key: Any) -> Value:
    if type(key) is not str or (lookup(owner.cls, key) is not MISSING and not _all_have(t, owner, key)):
        raise Unsupported("this key of an object's __dict__ has no compiled form")
    return heap.load(t, Place(owner, "attribute", key))


def _all_have(t: Trace, owner: Found, key: str) -> bool:
    return not _is_data_descriptor(lookup(owner.cls, key)) and key in containers.keys(t, namespace(t, owner))


def store_in_namespace(t: Trace, owner: Found, key: Any, value: Value) -> None:
    if type(key) is not str or _is_data_descriptor(lookup(owner.cls, key)):
        raise Unsupported("this key of an object's __dict__ has no compiled form")
    store_plainly(t, owner, key, value)


def store(t: Trace, owner: Value, name: str, value: Value) -> None:
    owner = t.resolve(owner)
    if isinstance(owner, ModuleType):
        return heap.store(
            t, Place(inputs.handle(t, vars(owner), "globals"), "item", name), value, operator.setitem
        )
    if isinstance(owner, type | FunctionType) or (isinstance(owner, Made) and owner.template):
        t.memory.note_volatile(name)
        raise Unsupported("an attribute of a class or a function is assigned")
    if isinstance(owner, Array) and name in ("real", "imag"):
        return numeric.call(t, operator.setitem, (get(t, owner, name), ..., value), {})  # type: ignore[no-any-return]
    cls = calls.type_of(t, owner)
    if not isinstance(owner, Found | Made) or cls in containers.KINDS:
        raise Unsupported(f"assigning to this object's '{name}' has no compiled form")
    if isinstance(lookup(cls, "__setattr__"), FunctionType):
        _call_hook(t, owner, "__setattr__", name, value)
    else:
        store_plainly(t, owner, name, value)


def store_plainly(t: Trace, owner: Found | Made, name: str, value: Value) -> None:
    """`object.__setattr__(owner, name, value)`."""
    cls = owner.cls
    entry = lookup(cls, name)
    if _is_data_descriptor(entry):
        held = inputs.handle(t, _guarded_lookup(t, cls, name), f"{cls.__name__}.{name}")
        is_property = _is_property(entry, "__set__")
        setter = entry.fset if is_property else special(t, held, "__set__")
        if setter is None:
            raise Fails(AttributeError(f"property {name!r} has no setter"))
        calls.compiled(t, inputs.adopt(t, setter, name) if is_property else setter, (owner, value), {})
    elif isinstance(entry, GetSetDescriptorType) or not (cls.__dictoffset__ or isinstance(entry, _STORAGE)):
        raise Unsupported(f"assigning to '{cls.__name__}.{name}' has no compiled form")
    elif isinstance(owner, Made):
        t.state.slots[owner] = {**t.state.slots[owner], name: value}
    else:
        is_custom = isinstance(lookup(cls, "__setattr__"), FunctionType)
        heap.store(t, Place(owner, "attribute", name), value, object.__setattr__ if is_custom else setattr)


def holds_already(t: Trace, getter: Callable[..., Any], owner: Value, key: Value, value: Value) -> bool:
    """Whether storing back does nothing, after `owner.key += x` or `owner[key] += x` worked in place."""
    owner = t.resolve(owner)
    if isinstance(owner, Array):
        return isinstance(value, Array) and value.buffer == owner.buffer
    if getter is not getattr:
        return containers.is_container(owner) and not isinstance(key, slice)
    if not isinstance(owner, Found | Made) or isinstance(lookup(owner.cls, "__setattr__"), FunctionType):
        return False
    entry = lookup(owner.cls, key)
    return (entry is MISSING and not hasattr(owner.cls, "__getattr__")) or isinstance(entry, _STORAGE)
