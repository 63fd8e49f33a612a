"""Instances that the program makes. They stay in the trace until Python needs to see them."""

from __future__ import annotations

import collections
import dataclasses
import enum
import inspect
from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    MISSING,
    Keywords,
    Made,
    Value,
    is_exception,
    is_named_tuple,
    retuple,
)
from isotach.frontend.python.memory import constants, contents, datamodel, host, inputs
from isotach.frontend.python.objects import attributes, constant_folding


def construct(t: Trace, cls: type, args: Sequence[Value], kwargs: Keywords) -> Value:
    call = datamodel.entry(t, attributes.class_of(t, cls), "__call__")
    if syntax.is_users(call):
        return t.inline(attributes.special(t, cls, "__call__"), args, kwargs)
    if issubclass(cls, enum.Enum):
        return constant_folding.fold(t, cls, args, kwargs)
    return create(t, cls, *args, **kwargs)


def create(t: Trace, cls: type, /, *args: Value, **kwargs: Value) -> Value:
    """`type.__call__(cls, *args, **kwargs)`."""
    initialise, creator = datamodel.entry(t, cls, "__init__"), datamodel.entry(t, cls, "__new__")
    creator = getattr(creator, "__func__", creator)
    if is_exception(cls) and not any(isinstance(f, FunctionType) for f in (initialise, creator)):
        return host.compute(t, cls, args, kwargs, name=cls.__name__)
    is_generated = isinstance(creator, FunctionType) and creator.__code__.co_filename == "<string>"
    if is_named_tuple(cls) and is_generated and initialise is object.__init__:
        given = inspect.signature(creator).bind(cls, *args, **kwargs).arguments
        defaults = {name: inputs.adopt(t, value, name) for name, value in cls._field_defaults.items()}  # type: ignore[attr-defined]
        return retuple(cls, [(defaults | given)[name] for name in cls._fields])  # type: ignore[attr-defined]
    if cls is SimpleNamespace and not args:
        made = Made(cls, (t.site, cls))
        t.state.slots[made] = dict(kwargs)
        return made
    call = datamodel.lookup(type(cls), "__call__")
    if contents.is_plain_subclass(cls) and isinstance(creator, FunctionType) and type(cls) is type:
        return _array_instance(t, cls, creator, args, kwargs)
    if (
        creator is not object.__new__
        or not (call is vars(type)["__call__"] or syntax.is_users(call))
        or inspect.isabstract(cls)
        or datamodel.entry(t, cls, "__del__") is not MISSING
        or (isinstance(initialise, FunctionType) and syntax.is_library(initialise))
    ):
        raise Unsupported(f"{cls.__name__} has no compiled form")
    return initialised(t, cls, args, kwargs)


def _array_instance(
    t: Trace, cls: type, creator: FunctionType, args: Sequence[Value], kwargs: Keywords
) -> Value:
    made = t.resolve(t.inline(inputs.adopt(t, creator, f"{cls.__name__}.__new__"), (cls, *args), kwargs))
    if not isinstance(made, Made) or made.cls is not cls:
        raise Unsupported(f"{cls.__name__}.__new__ does not compile")
    if datamodel.entry(t, cls, "__init__") is not object.__init__:
        t.inline(attributes.special(t, made, "__init__"), args, kwargs)
    return made


def initialised(t: Trace, cls: type, args: Sequence[Value], kwargs: Keywords) -> Made:
    """A new instance of a class that leaves its making to `object`."""
    made = Made(cls, (t.site, cls))
    t.state.slots[made] = {}
    if datamodel.entry(t, cls, "__init__") is object.__init__ and (args or kwargs):
        raise TypeError(f"{cls.__name__}() takes no arguments")
    t.inline(attributes.special(t, made, "__init__"), args, kwargs)
    return made


def is_generated_init(function: FunctionType) -> bool:
    return function.__name__ == "__init__" and function.__code__.co_filename == "<string>"


def initialise_fields(t: Trace, function: FunctionType, args: Sequence[Value], kwargs: Keywords) -> None:
    """What the `__init__` of a dataclass does. Python makes it from text that it does not keep."""
    instance = args[0]
    owners = (cls for cls in t.type_of(instance).__mro__ if vars(cls).get("__init__") is function)
    cls: Any = next(owners, None)
    if not hasattr(cls, "__dataclass_fields__"):
        raise Unsupported("the source of this __init__ cannot be found")
    signature = inspect.signature(function)
    given = signature.bind(*args, **kwargs).arguments
    stored = {field.name for field in dataclasses.fields(cls)}
    store = object.__setattr__ if cls.__dataclass_params__.frozen else setattr
    passed_on = []
    for name, field in cls.__dataclass_fields__.items():
        value = given.get(name, MISSING) if name in signature.parameters else MISSING
        if value is MISSING and field.default_factory is not dataclasses.MISSING:
            value = t.call(inputs.adopt(t, field.default_factory, name), ())
        elif value is MISSING and field.default is not dataclasses.MISSING:
            value = inputs.adopt(t, field.default, f"{cls.__name__}.{name}")
        if name in stored and value is not MISSING:
            t.call(store, (instance, name, value), used=False)
        elif name in signature.parameters:
            passed_on.append(value)
    if hasattr(cls, "__post_init__"):
        t.call(attributes.get(t, instance, "__post_init__"), passed_on, used=False)


def named_tuple_class(t: Trace, /, *args: Value, **kwargs: Value) -> type:
    """`collections.namedtuple`. The class is made once, where Python would make an equal one on each call."""
    if t.is_dry:
        raise Unsupported("Python will make another class")
    options = {"module": t.frame.globals.sample.get("__name__")} | {
        k: constants.of(t, v) for k, v in kwargs.items()
    }
    key = ("named tuple", t.site, repr(given := constants.of(t, args)), repr(options))
    if key not in t.entry.known:
        t.entry.known[key] = collections.namedtuple(*given, **options)
    cls: type = t.entry.known[key]
    return cls


def fields(t: Trace, value: Value) -> Value:
    cls = value if isinstance(value, type) else t.type_of(value)
    return tuple(inputs.handle(t, field, f"{cls.__name__}.{field.name}") for field in dataclasses.fields(cls))


def replace(t: Trace, instance: Value, /, **changes: Value) -> Value:
    cls = t.type_of(instance)
    own = dataclasses.fields(cls)
    if len(own) != len(cls.__dataclass_fields__) or any(not f.init and f.name in changes for f in own):  # type: ignore[attr-defined]
        raise Unsupported("dataclasses.replace has no compiled form for this class")
    kept = {f.name: attributes.get(t, instance, f.name) for f in own if f.init and f.name not in changes}
    return t.inline(cls, (), kept | changes)
