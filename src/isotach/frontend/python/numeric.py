"""The way into the array layer, and working out now what is the same in every call."""

from __future__ import annotations

import builtins
import enum
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Symbolic, Unsupported, supports
from isotach.frontend.array import call as call_array
from isotach.frontend.python import (
    analysis,
    attributes,
    calls,
    constants,
    containers,
    datamodel,
    heap,
    inputs,
    series,
    strings,
    subclasses,
)
from isotach.frontend.python.signals import Unknown
from isotach.frontend.python.state import Place, Trace
from isotach.frontend.python.values import (
    MISSING,
    NUMBER_TYPES,
    Either,
    Found,
    Keywords,
    Made,
    Member,
    Opaque,
    Range,
    Series,
    Text,
    Value,
    is_constant,
    is_definition,
    parts,
    retuple,
)

_PURE_BUILTINS = [
    "abs",
    "bin",
    "chr",
    "complex",
    "divmod",
    "float",
    "frozenset",
    "hex",
    "int",
    "oct",
    "ord",
    "pow",
    "round",
]
# Their results depend on the types of arrays at most.
_ABOUT_TYPES = (np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast)
_PURE = frozenset({*(getattr(builtins, name) for name in _PURE_BUILTINS), *_ABOUT_TYPES, *NUMBER_TYPES})
_CONSTRUCTORS = ("__new__", "__new_member__", "__init__", "__init_subclass__", "__class_getitem__")
_INTERFACES = ("__array_interface__", "__array_struct__", "__cuda_array_interface__")
# With any of these, NumPy lets an object have its own say.
_OVERRIDES = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__")


def is_pure(function: Any) -> bool:
    """Whether it gives equal results for equal plain values, and does nothing else."""
    module = getattr(function, "__module__", None)
    return function in _PURE or isinstance(function, np.ufunc) or module in ("math", "cmath", "_operator")


def is_compiled(function: Any) -> bool:
    return is_definition(function) and (isinstance(function, type) or supports(function))


def is_enumeration(cls: type) -> bool:
    return issubclass(cls, enum.Enum)


def fold(t: Trace, function: Callable[..., Any], args: Sequence[Value], kwargs: Keywords) -> Value:
    """Call a pure function now, on the values that guards then require of every call."""
    given = [constants.of(t, arg, eagerly=False) for arg in args]
    named = {name: constants.of(t, arg, eagerly=False) for name, arg in kwargs.items()}
    require_inert(t, (*given, *named.values()))
    if isinstance(function, type):
        _require_no_hooks(t, function)
    with np.errstate(all="ignore"):
        result = function(*given, **named)
    if isinstance(result, np.finfo | np.iinfo):
        return inputs.handle(t, result, f"{type(result).__name__}({result.dtype})")
    result = traced(t, result)
    if not (is_constant(result) or isinstance(result, Made)):
        raise Unsupported(f"{function.__name__} has no compiled form with these arguments")
    return result


def require_inert(t: Trace, value: Any) -> None:
    """Refuse a constant whose class has the user's special methods, which may answer otherwise later."""
    if isinstance(value, tuple | list | frozenset):
        for item in value:
            require_inert(t, item)
    if type(value) not in NUMBER_TYPES:
        _require_no_hooks(t, type(value))


def _require_no_hooks(t: Trace, cls: type) -> None:
    datamodel.watch(t, cls)
    for base in datamodel.changeable_bases(cls):
        for name, member in vars(base).items():
            is_hook = (name.startswith("__") and name not in _CONSTRUCTORS) or name == "_missing_"
            if is_hook and analysis.is_users(member) and not _is_generated(member):
                raise Unsupported(f"{base.__name__}.{name} would have to run while compiling")


def _is_generated(member: Any) -> bool:
    return isinstance(member, FunctionType) and member.__code__.co_filename == "<string>"


def is_array_getter(function: Any) -> bool:
    """Whether it is xarray's `values`, which is `np.asarray` of the object."""
    module = str(getattr(function, "__module__", ""))
    return module.startswith("xarray.") and function.__qualname__ in ("DataArray.values", "Variable.values")


def traced(t: Trace, result: Any) -> Value:
    """The traced value for what the array layer or a pure function gave."""
    if type(result) is list:
        return containers.make(t, [traced(t, item) for item in result])
    return (
        retuple(type(result), [traced(t, item) for item in result]) if isinstance(result, tuple) else result
    )


def call(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    is_plain = is_pure(function) and not any(
        type(arg) in (tuple, range) for arg in args if isinstance(function, np.ufunc)
    )
    if is_plain and all(map(is_constant, args)) and all(map(is_constant, kwargs.values())):
        return fold(t, function, args, kwargs)
    if function in _ABOUT_TYPES:
        return fold(t, function, [arg.dtype if isinstance(arg, Symbolic) else arg for arg in args], kwargs)
    given = [operand(t, arg) for arg in args]
    if is_pure(function) and any(
        isinstance(a, Array) or (isinstance(a, Scalar) and not a.is_python) for a in given
    ):
        # To NumPy, only Python's own integers take the type of what they meet.
        given = [np.int64(arg) if isinstance(arg, enum.IntEnum) else arg for arg in given]
    named = {name: operand(t, arg) for name, arg in kwargs.items()}
    return traced(t, call_array(t.builder, function, given, named))


def operand(t: Trace, value: Value) -> Any:
    """A traced value as the array layer takes it."""
    if isinstance(value, Symbolic) or is_constant(value):
        return value
    value = t.resolve(value)
    match value:
        case Scalar():
            return value
        case Either():
            return t.one_type(value)
        case tuple():
            return tuple([operand(t, item) for item in value])
        case slice():
            return slice(*[operand(t, part) for part in parts(value)])
        case Range() | Text() | Found(cls=builtins.str):
            return constants.of(t, value)
        case Series() | Found(cls=builtins.list) | Made(cls=builtins.list):
            return [operand(t, item) for item in series.items(t, value)]
        case Opaque():
            raise Unknown
    cls = calls.type_of(t, value)
    if heap.is_array_like(cls) and not any(hasattr(cls, name) for name in _OVERRIDES):
        return array_of(t, value)
    what = (
        f"an array of {inputs.settle(t, value, 'equal', 'dtype')}"
        if cls is np.ndarray
        else f"a {cls.__name__}"
    )
    raise Unsupported(f"{what} is not something that compiled code can compute with")


def array_of(t: Trace, value: Value) -> Array:
    """`np.asarray(value)`, for an object that has memory to share."""
    value = t.resolve(value)
    if isinstance(value, Array):
        return value
    if subclasses.is_instance(value):
        return subclasses.array_of(t, value)
    cls = calls.type_of(t, value)
    found = None
    if isinstance(value, Found | Made) and cls is not np.ndarray and heap.is_array_like(cls):
        found = _array_inside(t, value)
        if found is None and isinstance(value, Found):
            found = _array_seen_by_numpy(t, value)
    if not isinstance(found, Array):
        raise Unsupported(f"this {cls.__name__} is not an array that compiled code can use")
    return found


def _array_inside(t: Trace, value: Found | Made) -> Value:
    """Following the object's own code to its array lets the program see that array being swapped."""
    if (name := getattr(value.cls, "__isotach_array__", None)) is not None:
        return attributes.get(t, value, name)
    callbacks = len(t.callbacks)
    try:
        with t.attempt():
            if not hasattr(value.cls, "__array_interface__"):
                found = calls.compiled(t, attributes.special(t, value, "__array__"), (), {})
            else:
                found = attributes.get(t, value, "__array_interface__")
                found = found.owner if isinstance(found, Member) and found.name in _INTERFACES else None
            if len(t.callbacks) > callbacks or not isinstance(found, Array):
                raise Unsupported("no array was found")
            return found
    except Unsupported:
        return None


def _array_seen_by_numpy(t: Trace, value: Found) -> Value:
    for root in inputs.entry_roots(value):
        first, second = np.asarray(root.sample), np.asarray(root.sample)
        if first.size and first.ctypes.data != second.ctypes.data:
            return None
    if any(
        type(slot) is Place and slot.step == "attribute" and isinstance(held, Array | Found)
        for slot, held in t.state.slots.items()
    ):
        t.refetch()
    return heap.load(t, Place(value, "apply", np.asarray))


def attribute(t: Trace, owner: Array | Scalar, name: str) -> Value:
    cls = calls.type_of(t, owner)
    entry = datamodel.lookup(cls, name)
    if entry is MISSING:
        return MISSING
    if name == "__class__":
        return cls
    if name in _INTERFACES or callable(entry) or (name == "flags" and isinstance(owner, Array)):
        return Member(owner, name)
    if name.startswith("_") or name in ("base", "data", "flags", "flat", "strides", "ctypes"):
        raise Unsupported(f".{name} has no compiled form")
    if name in ("real", "imag") and isinstance(owner, Scalar) and owner.type is complex:
        return Scalar(t.builder, owner.parts[name == "imag"], float)
    return getattr(owner, name)


def method(t: Trace, owner: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    if isinstance(owner, Symbolic):
        if name == "__array__":
            return call(t, np.asarray, (owner, *args), kwargs)
        function = (
            getattr(operator, name, None) if name.startswith("__") else getattr(type(owner), name, None)
        )
        if name.startswith("__") and function is not None:
            return calls.compiled(t, function, (owner, *args), kwargs)
        bound = owner.__getattr__(name)
        return traced(
            t, bound(*[operand(t, arg) for arg in args], **{k: operand(t, v) for k, v in kwargs.items()})
        )
    if isinstance(owner, tuple) and name in ("_replace", "_asdict") and not args:
        named = dict(zip(owner._fields, owner, strict=True))  # type: ignore[attr-defined]
        if name == "_asdict":
            return containers.make(t, named)
        return calls.compiled(t, type(owner), (), named | kwargs)
    cls = calls.type_of(t, owner)
    if cls is str:
        return strings.method(t, owner, name, args, kwargs)
    if isinstance(owner, tuple | slice) or (is_constant(owner) and not is_definition(owner)):
        return fold(t, getattr(constants.of(t, owner), name), args, kwargs)
    raise Unsupported(f"{cls.__name__}.{name} has no compiled form")
