"""Bringing real values into a trace: each becomes an input of a binding, or a guard."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from types import MethodType
from typing import Any

import numpy as np

from isotach.backends.gpu import foreign
from isotach.backends.gpu.device import Managed
from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core import local_classes
from isotach.frontend.python.core.abstract_values import (
    Abstract,
    AbstractArray,
    AbstractConstant,
    AbstractEither,
    AbstractNumber,
    AbstractObject,
    AbstractParts,
)
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import Epoch, Trace
from isotach.frontend.python.core.values import (
    NUMBER_TYPES,
    Either,
    Found,
    HostObject,
    LocalClass,
    Partial,
    Range,
    Value,
    identical,
    is_constant,
    is_definition,
    is_label,
    is_named_tuple,
    retuple,
)
from isotach.frontend.python.memory import datamodel
from isotach.ir import ObjectRef, build
from isotach.runtime.binding import EXPORTING, ArrayInput, Guard, ObjectInput, ScalarInput, Source, Test

_LONGEST_TUPLE = 1024
_BOUNDS = ("start", "stop", "step")
_BY_CONTENT = (bytes, frozenset, np.dtype)


def wrap(t: Trace, source: Source, sample: Any) -> Value:
    """The traced value for `sample`, which `source` finds at entry."""
    cls, guards = type(sample), t.entry.guards
    if cls in NUMBER_TYPES and (cls is not int or -(2**63) <= sample < 2**63):
        scalar = t.builder.scalar(t.name_for(source.path, t.entry), sample)
        _bind_number(t.entry, source, scalar, (cls,))
        return scalar
    if sample is None or sample is Ellipsis or is_definition(sample) or issubclass(cls, enum.Enum):
        guards.append(Guard(source, "is", sample))
        return sample
    if cls is int or issubclass(cls, _BY_CONTENT) or is_label(sample):
        guards.append(Guard(source, "equal", sample))
        return sample
    guards.append(Guard(source, "type", cls))
    datamodel.watch(t, cls)
    if is_array(sample):
        return _wrap_array(t, source, sample)
    if (cls is tuple or is_named_tuple(cls)) and len(sample) <= _LONGEST_TUPLE:
        guards.append(Guard(source, "length", len(sample)))
        return retuple(cls, [wrap(t, _member(source, cls, n), item) for n, item in enumerate(sample)])
    if cls in (slice, range):
        bounds = [wrap(t, source.attribute(name), getattr(sample, name)) for name in _BOUNDS]
        return slice(*bounds) if cls is slice else Range(*bounds)
    if cls is MethodType:
        function = wrap(t, source.attribute("__func__"), sample.__func__)
        return Partial(function, (wrap(t, source.attribute("__self__"), sample.__self__),))
    return _found_at_entry(t, source, sample)


def is_array(value: Any) -> bool:
    if type(value) in (np.ndarray, np.memmap, Managed):
        return True
    # An object that holds an array in Python is looked into like any other.
    return not isinstance(
        getattr(type(value), "__array_interface__", None), property
    ) and foreign.is_device_array(value)


def _member(source: Source, cls: type, position: int) -> Source:
    if cls is tuple:
        return source.item(position)
    return Source("item", position, f"{source.path}.{cls._fields[position]}", source)  # type: ignore[attr-defined]


def _found_at_entry(t: Trace, source: Source, sample: Any) -> Found:
    found = Found(type(sample), source, t.entry, sample=sample)
    found.roots = (found,)
    return found


def _wrap_array(t: Trace, source: Source, sample: np.ndarray[Any, Any]) -> Value:
    try:
        array = t.builder.argument(t.name_for(source.path, t.entry), foreign.stand_in(sample))
    except Unsupported:
        t.entry.guards.append(Guard(source.attribute("dtype"), "equal", sample.dtype))
        return _found_at_entry(t, source, sample)
    t.entry.arrays.append(ArrayInput(source, array.buffer))
    t.memory.arrays[array.buffer] = source, sample
    t.memory.array_types.add(type(sample))
    return array


def _bind_number(epoch: Epoch, source: Source, scalar: Scalar, types: tuple[type, ...]) -> None:
    if len(scalar.parts) == 1:
        epoch.scalars.append(ScalarInput(source, scalar.expr, types))
        return
    epoch.guards.append(Guard(source, "predicate", lambda number: type(number) in types))
    for name, part in zip(("real", "imag"), scalar.parts, strict=True):
        epoch.scalars.append(ScalarInput(source.attribute(name), part, (float, np.float32, np.float64, int)))


def bind_again(t: Trace, source: Source, number: Scalar) -> Scalar:
    """A second variable for a real number that the present binding finds."""
    epoch, example = t.state.epoch, t.builder.example(number.expr)
    name = t.name_for(source.path, epoch)
    scalar = t.builder.scalar(name, number.type(example or 0), epoch.number, known=example is not None)
    _bind_number(epoch, source, scalar, (number.type,))
    if number.expr.value in t.memory.twins:
        t.memory.twins[name] = t.memory.twins[number.expr.value]
    return scalar


def handle(t: Trace, real: Any, path: str) -> Found:
    """A real object whose identity is already certain."""
    if id(real) not in t.memory.constants:
        t.memory.constants[id(real)] = _found_at_entry(t, Source("constant", real, path), real)
    return t.memory.constants[id(real)]


def adopt(t: Trace, real: Any, path: str) -> Value:
    """The traced value for a real one whose identity is already certain."""
    if type(real) is tuple:
        return tuple(adopt(t, item, f"{path}[{position}]") for position, item in enumerate(real))
    if is_constant(real):
        return real
    key = ("adopted", id(real))
    if key not in t.entry.known:
        t.entry.known[key] = wrap(t, Source("constant", real, path), real)
    return t.entry.known[key]


def fetch(t: Trace, source: Source, abstract: Abstract) -> Value:
    """The traced value for what `source` finds in the present epoch, which `abstract` should describe."""
    epoch = t.state.epoch
    match abstract:
        case AbstractConstant(value=value):
            by_content = isinstance(value, (str, int, *_BY_CONTENT)) and not isinstance(value, enum.Enum)
            epoch.guards.append(Guard(source, "equal" if by_content else "is", value))
            return value
        case AbstractNumber():
            return _fetch_number(t, source, abstract)
        case AbstractEither():
            return _fetch_either(t, source, abstract)
        case AbstractArray() if (
            abstract.is_order_known or abstract.rank < 2 or (t.site, source.path) not in t.refuted
        ):
            return _fetch_array(t, source, abstract)
        case AbstractObject() if not (
            datamodel.can_change_class(abstract.cls) and t.memory.is_volatile("__class__")
        ):
            if isinstance(abstract.cls, LocalClass):
                epoch.guards.append(Guard(source, "predicate", local_classes.recogniser(abstract.cls)))
            else:
                epoch.guards.append(Guard(source, "type", abstract.cls))
            name = source.key if source.step == "object" else None
            return Found(abstract.cls, source, epoch, abstract.roots, name=name, born=epoch.born)
        case AbstractParts():
            return _fetch_parts(t, source, abstract)
    if source.step == "object":
        return HostObject(epoch.born, name=source.key)
    name = t.name_for(source.path, epoch)
    epoch.objects.append(ObjectInput(source, name))
    t.mortal += [name] * (not t.is_dry)
    return HostObject(epoch.born, name=name)


def _fetch_number(t: Trace, source: Source, abstract: AbstractNumber) -> Value:
    epoch, builder = t.state.epoch, t.builder
    twin = abstract.twin[0] if abstract.twin and len(abstract.twin) == 1 and not t.is_dry else None
    example = builder.shapes.example(twin) if twin and (twin.op != "const" or abstract.is_pinned) else None
    name = t.name_for(source.path, epoch)
    scalar = builder.scalar(name, abstract.type(example or 0), epoch.number, known=example is not None)
    _bind_number(epoch, source, scalar, (abstract.type,))
    if twin is None or example is None:
        return scalar
    if abstract.is_pinned:
        epoch.conditions.append(build.op("eq", scalar.expr, twin))
        return twin.value if twin.op == "const" else Scalar(builder, twin, int)
    t.memory.twins[name] = twin
    return scalar


def _fetch_either(t: Trace, source: Source, abstract: AbstractEither) -> Value:
    epoch, types = t.state.epoch, [side.type for side in abstract.sides]
    if EXPORTING.get():
        # A library holds it in one type, and export refuses the programs that could tell.
        return _fetch_number(t, source, AbstractNumber(types[-1]))

    def bound(cls: type, read: Callable[[Any], Any]) -> Scalar:
        scalar = t.builder.scalar(t.name_for(source.path, epoch), cls(0), epoch.number, known=False)
        _bind_number(epoch, source.apply(read), scalar, (cls,))
        return scalar

    epoch.guards.append(Guard(source, "predicate", lambda number: type(number) in types))
    widest = bound(types[-1], types[-1])
    tests = tuple(bound(bool, partial(_has_type, cls)) for cls in types[:-1])
    return Either(tests, (*(bound(cls, partial(_if_of_type, cls)) for cls in types[:-1]), widest))


def _has_type(cls: type, number: Any) -> bool:
    return type(number) is cls


def _if_of_type(cls: type, number: Any) -> Any:
    return number if type(number) is cls else cls(0)


def _fetch_array(t: Trace, source: Source, abstract: AbstractArray) -> Array:
    epoch, builder = t.state.epoch, t.builder
    name = t.name_for(source.path, epoch)
    array = builder.fetched(name, abstract.dtype, abstract.rank, epoch.number, abstract.dims)
    if abstract.layout is not None:
        builder.layouts[name] = abstract.layout
    builder.layout_sources[name] = abstract.buffers
    if not abstract.is_order_known and abstract.rank > 1:
        t.guessed_orders[name] = t.site, source.path
    is_usual = t.memory.array_types <= {np.ndarray}
    epoch.guards.append(
        Guard(source, "type", np.ndarray) if is_usual else Guard(source, "predicate", is_array)
    )
    epoch.arrays.append(ArrayInput(source, name))
    if abstract.dims is not None:
        epoch.conditions += [
            build.op("eq", build.size(name, n), size) for n, size in enumerate(abstract.dims)
        ]
    return array


def _fetch_parts(t: Trace, source: Source, abstract: AbstractParts) -> Value:
    cls, guards = abstract.cls, t.state.epoch.guards
    real: dict[type, type] = {Range: range, Partial: MethodType}
    guards.append(Guard(source, "type", real.get(cls, cls)))
    if issubclass(cls, tuple):
        guards.append(Guard(source, "length", len(abstract.parts)))
        return retuple(
            cls, [fetch(t, _member(source, cls, n), part) for n, part in enumerate(abstract.parts)]
        )
    names = ("__func__", "__self__") if cls is Partial else _BOUNDS
    found = [fetch(t, source.attribute(name), part) for name, part in zip(names, abstract.parts, strict=True)]
    return Partial(found[0], (found[1],)) if cls is Partial else cls(*found)


def hold(t: Trace, found: Found) -> ObjectRef:
    """Have the running program keep the object, whatever becomes of the path that it was found by."""
    if found.name is None:
        found.name = t.name_for(found.source.path, found.epoch)
        found.epoch.objects.append(ObjectInput(found.source, found.name))
    return ObjectRef(found.name)


def source_now(t: Trace, found: Found) -> Source:
    """How the binding of the present epoch reaches the object."""
    if found.born > t.state.epoch.born:
        t.refetch()
    epoch = t.state.epoch
    if found.epoch is epoch or found.source.parent is None:
        return found.source
    if found not in epoch.known:
        epoch.known[found] = Source("object", hold(t, found).object, found.source.path)
    source: Source = epoch.known[found]
    return source


def _storage_getter(cls: type) -> Callable[[Any], Any] | None:
    return None if issubclass(cls, list | dict | type) else datamodel.dict_getter(cls)


def storage(root: Found) -> Any:
    """What holds the object's contents: its `__dict__`, which other objects may share, or else itself."""
    getter = _storage_getter(root.cls)
    return getter(root.sample) if getter else root.sample


def storage_source(root: Found) -> Source:
    getter = _storage_getter(root.cls)
    return root.source.apply(getter) if getter else root.source


def identity(root: Hashable) -> Hashable:
    if not isinstance(root, Found):
        return root
    root.identity = root.identity or id(storage(root))
    return root.identity


def guard_class(t: Trace, found: Found) -> None:
    """Guard the class of an object that was found earlier, or that is a constant."""
    if not datamodel.can_change_class(found.cls):
        return
    if found.source.step == "constant":
        guard_once(t.entry, found, found.source, "type", found.cls)
    if t.state.epoch is not found.epoch and not found.born > t.state.epoch.born:
        if t.memory.is_volatile("__class__"):
            raise Unknown
        guard_once(t.state.epoch, found, source_now(t, found), "type", found.cls)


def guard_once(epoch: Epoch, subject: Hashable, source: Source, test: Test, expected: Any) -> None:
    if (subject, test) not in epoch.known:
        epoch.known[subject, test] = True
        epoch.guards.append(Guard(source, test, expected))


def is_writeable(t: Trace, buffer: str) -> bool:
    """Whether the array is one found at entry, which a guard then requires to be writeable."""
    if buffer not in t.memory.arrays:
        return False
    source, sample = t.memory.arrays[buffer]
    if not isinstance(sample, np.ndarray):
        return True
    flag = source.attribute("flags").attribute("writeable")
    guard_once(t.entry, (source, "writeable"), flag, "is", sample.flags.writeable)
    return bool(sample.flags.writeable)


def settle(t: Trace, found: Found, test: Test, attribute: str = "") -> Any:
    """The object, one of its attributes, or its keys, with guards that keep the answer true."""
    roots = found.entry_roots
    if len(roots) < len(found.roots) or (t.is_dry and test != "is"):
        raise Unknown
    view = attrgetter(attribute) if attribute else tuple if test == "keys" else lambda sample: sample
    expected, *others = (view(root.sample) for root in roots)
    if test == "keys" and not is_constant(expected):
        raise Unsupported(f"the keys of '{found.source.path}' are not plain values")
    if not all(other is expected or (test != "is" and identical(other, expected)) for other in others):
        raise Unsupported(f"'{found.source.path}' is not the same in every iteration")
    places = [(t.entry, root, root.source) for root in roots]
    if test == "keys":
        source = source_now(t, found)
        places.append((t.state.epoch, found, source))
    elif found.epoch is not t.entry:
        places.append((found.epoch, found, found.source))
    for epoch, subject, source in places:
        if source.step == "constant" and test == "is" and not attribute:
            continue
        guard_once(
            epoch, (subject, attribute), source.attribute(attribute) if attribute else source, test, expected
        )
    return expected


def pin(t: Trace, scalar: Scalar, eagerly: bool, what: str = "a number that is needed") -> Any:
    examples = [t.builder.example(part) for part in scalar.parts]
    if t.is_dry or any(example is None or example != example for example in examples):
        t.unroll_around(scalar, eagerly)
        raise Unsupported(f"{what} is known only when the program runs")
    for part, example in zip(scalar.parts, examples, strict=True):
        t.builder.decide(build.op("eq", part, build.const(example, part.dtype)))
        if isinstance(example, float) and example == 0:
            t.builder.decide(build.op("signbit", part))
    return scalar.type(complex(*examples) if len(examples) == 2 else examples[0])
