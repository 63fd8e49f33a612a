"""Python's operators on anything: numbers and arrays, sequences, text, and objects with special methods."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from isotach.frontend.array import INDEXERS, Array, Scalar, Symbolic, Unsupported
from isotach.frontend.array.protocol import BINARY_OPERATORS
from isotach.frontend.array.values import as_scalar
from isotach.frontend.operators import MIRRORED
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Fails, Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    MISSING,
    Closure,
    Either,
    Found,
    FrameLocals,
    Made,
    Opaque,
    Range,
    Series,
    StackFrame,
    Value,
    is_constant,
    is_container,
    is_number,
    is_text,
    to_index,
)
from isotach.frontend.python.flow import alternatives, branches
from isotach.frontend.python.memory import constants, contents, datamodel, host, inputs
from isotach.frontend.python.objects import (
    attributes,
    constant_folding,
    containers,
    frames,
    iterators,
    numeric,
    series,
    strings,
)
from isotach.ir import build
from isotach.runtime.binding import Source

# By any of these, NumPy takes an object for an array.
_LIKE_ARRAYS = (
    *("__getitem__", "__getattr__", "__buffer__", "__array__", "__array_ufunc__"),
    *("__array_interface__", "__array_struct__", "__array_priority__"),
)
_RETURNS: dict[str, type] = {"bool": bool, "int": int, "index": int, "float": float}


def _own_method(t: Trace, value: Value, name: str) -> Value:
    """The object's special method; MISSING for a built-in one, or for a library's on a constant."""
    if not isinstance(value, tuple) and not attributes.is_object(value):
        return MISSING
    found = datamodel.entry(t, attributes.class_of(t, value), name)
    if found is MISSING or isinstance(found, WrapperDescriptorType | MethodDescriptorType):
        return MISSING
    if found is None:
        raise Fails(TypeError(f"{name} is switched off"))
    return (
        MISSING if is_constant(value) and not syntax.is_users(found) else attributes.special(t, value, name)
    )


def _is_sequence(value: Value) -> bool:
    return isinstance(value, tuple) or (isinstance(value, Found | Made) and value.cls is list)


def binary(name: str, in_place: bool, t: Trace, a: Value, b: Value, /) -> Value:
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if (isinstance(a, Symbolic) or is_number(a)) and (isinstance(b, Symbolic) or is_number(b)):
        return numeric.call(t, function, (a, b), {})
    if name in ("eq", "ne") and (holds := alternatives.compared(t, a, b, by_identity=False)) is not None:
        return holds if name == "eq" else branches.negation(t, holds)
    if isinstance(a, Opaque) or isinstance(b, Opaque):
        raise Unknown
    if (result := _by_methods(t, name, in_place, a, b)) is not NotImplemented:
        return result
    if is_constant(a) and is_constant(b):
        return constant_folding.fold(t, function, (a, b), {})
    if is_text(a) and (name == "mod" or (name == "add" and is_text(b))):
        return strings.text(t, function, (a, b))
    if isinstance(a, Array) or isinstance(b, Array):
        return numeric.call(t, function, (a, b), {})
    if name in ("add", "mul") and (_is_sequence(a) or _is_sequence(b)):
        return _sequence_arithmetic(t, function, a, b)
    if name == "or" and t.type_of(a) is t.type_of(b) is dict and not in_place:
        return contents.make(t, {**contents.of(t, a), **contents.of(t, b)})
    if name in ("eq", "ne"):
        holds = _equal(t, a, b)
        return holds if name == "eq" else branches.negation(t, holds)
    if name in MIRRORED and all(is_text(side) or isinstance(side, tuple) for side in (a, b)):
        return constant_folding.fold(t, function, (a, b), {})
    raise Unsupported(f"this operator has no compiled form for a {t.type_of(a).__name__}")


def _by_methods(t: Trace, name: str, in_place: bool, a: Value, b: Value) -> Value:
    mirrored = MIRRORED.get(name, f"r{name}")
    ways = [(a, name, b), (b, mirrored, a)]
    # An object's own method is traced once, and takes the number as it is.
    is_passed_on = isinstance(b, Either) and attributes.is_object(a)
    first, second = t.type_of(a), t.type_of(b.widest if is_passed_on else b)
    # NumPy would treat the object as an array, unless it asks otherwise, as a sparse matrix does.
    is_deferred = name == "matmul" and not in_place and str(second.__module__).startswith("scipy.sparse.")
    if isinstance(a, Symbolic) and not (isinstance(a, Scalar) and a.is_python) and not is_deferred:
        return _handed_on(t, mirrored, a, b) if name not in MIRRORED and not in_place else NotImplemented
    if first is second and name not in MIRRORED:
        ways.pop()
    elif first is not second and first in datamodel.mro_of(second):
        own, inherited = (datamodel.entry(t, cls, f"__{mirrored}__") for cls in (second, first))
        if name in MIRRORED or own is not inherited:
            ways.reverse()
    for owner, method, other in [(a, f"i{name}", b)] * in_place + ways:
        found = _own_method(t, owner, f"__{method}__")
        if found is not MISSING:
            result = t.inline(found, (other,), {})
            if isinstance(result, Opaque):
                raise Unknown
            if result is not NotImplemented:
                return result
    return NotImplemented


def _handed_on(t: Trace, method: str, a: Symbolic, b: Value) -> Value:
    """NumPy leaves an operator to an object that asks for that. One that is no array gets a Python number."""
    if (found := _own_method(t, b, f"__{method}__")) is MISSING or isinstance(b, tuple):
        return NotImplemented
    entry = partial(datamodel.entry, t, cls := t.type_of(b))
    if entry("__array_ufunc__") is not None and not (isinstance(a, Scalar) and method == "rmatmul"):
        is_pythons = len(datamodel.changeable_bases(cls)) == len(datamodel.mro_of(cls)) - 1
        is_plain = is_pythons and all(entry(name) is MISSING for name in _LIKE_ARRAYS)
        if not (is_plain and isinstance(a, Scalar) and a.dtype == np.float64):
            return NotImplemented
        a = t.inline(float, (a,), {})
    if isinstance(result := t.inline(found, (a,), {}), Opaque) or result is NotImplemented:
        raise Unknown
    return result


def _sequence_arithmetic(t: Trace, function: Any, a: Value, b: Value) -> Value:
    if function is operator.iadd and t.type_of(a) is list:
        containers.method(t, a, "extend", (b,), {})
        return a
    if function is operator.imul and t.type_of(a) is list:
        raise Unsupported("a list is repeated in place")

    def plain(value: Value) -> Any:
        if _is_sequence(value):
            return value if isinstance(value, tuple) else list(series.items(t, value))
        if t.type_of(value) not in (int, bool):
            raise Unsupported("this operator has no compiled form for a sequence and a number")
        return contents.count_of(t, value)

    result = function(plain(a), plain(b))
    return contents.make(t, result) if isinstance(result, list) else result


def _equal(t: Trace, a: Value, b: Value) -> Value:
    first, second = t.type_of(a), t.type_of(b)
    if _is_sequence(a) and _is_sequence(b):
        ours, theirs = series.items(t, a), series.items(t, b)
        if len(ours) != len(theirs) or (first is list) != (second is list):
            return False
        return _fold_truths(t, "and", [_matches(t, x, y) for x, y in zip(ours, theirs, strict=True)])
    plain = [is_text(side) or is_constant(side) or isinstance(side, Range) for side in (a, b)]
    if all(plain):
        return constant_folding.fold(t, operator.eq, (a, b), {})
    kinds = [is_number(side) or _is_sequence(side) for side in (a, b)]
    if any(kinds) and (a is None or b is None or str in (first, second)):
        return False
    if all(
        datamodel.entry(t, cls, "__eq__") in (object.__eq__, type(None).__eq__) for cls in (first, second)
    ):
        return is_(t, a, b)
    if (isinstance(a, Scalar) and is_constant(b) and not isinstance(b, tuple)) or (
        isinstance(b, Scalar) and is_constant(a) and not isinstance(a, tuple)
    ):
        return numeric.call(t, operator.eq, (a, b), {})
    raise Unsupported(f"comparing a {first.__name__} with a {second.__name__} has no compiled form")


def _matches(t: Trace, a: Value, b: Value) -> Value:
    """How containers compare their items: an object equals itself."""
    a, b = t.resolve(a), t.resolve(b)
    if isinstance(a, Array) or isinstance(b, Array):
        raise Unsupported("containers that hold arrays are compared")
    return True if a is b else branches.truth(t, binary("eq", False, t, a, b))


def _fold_truths(t: Trace, name: str, truths: list[Value]) -> Value:
    tests = (as_scalar(t.builder, holds).expr for holds in truths)
    result = build.all_of(tests) if name == "and" else build.any_of(tests)
    return result.value if result.op == "const" else Scalar(t.builder, result, bool)


def _result_of(t: Trace, method: Value, name: str) -> Value:
    """Call a special method. Python insists on the types that some of them return."""
    result = t.inline(method, (), {})
    if (cls := _RETURNS.get(name)) is None:
        return result
    if not issubclass(t.type_of(result), cls):
        raise Fails(TypeError(f"__{name}__ must return {cls.__name__}, not {t.type_of(result).__name__}"))
    return result if t.type_of(result) is cls else t.inline(cls, (result,), {})


def unary(function: Callable[[Any], Any], name: str, t: Trace, value: Value, /) -> Value:
    method = _own_method(t, value, f"__{name}__")
    if method is not MISSING:
        return _result_of(t, method, name)
    if isinstance(value, Found | Made) and not is_text(value):
        raise Unsupported(f"{function.__name__} has no compiled form for a {value.cls.__name__}")
    return numeric.call(t, function, (numeric.operand(t, value),), {})


def is_(t: Trace, a: Value, b: Value, /) -> Value:
    if a is b or (is_constant(a) and is_constant(b)):
        return a is b
    if (holds := alternatives.compared(t, a, b, by_identity=True)) is not None:
        return holds
    if not isinstance(a, Opaque) and not isinstance(b, Opaque):
        if isinstance(a, StackFrame) and isinstance(b, StackFrame):
            return a.frame is b.frame
        if t.type_of(a) is not t.type_of(b) or any(isinstance(v, Made | Closure) for v in (a, b)):
            return False
        if t.type_of(a) is bool:
            return numeric.call(t, operator.eq, (a, b), {})
        (first, one), (second, other) = _at_entry(t, a), _at_entry(t, b)
        if first and second:
            inputs.guard_once(t.entry, (first, second), first, "same" if one is other else "distinct", second)
            return one is other
    return host.compute_number(t, bool, operator.is_, (a, b), "is")


def _at_entry(t: Trace, value: Value) -> tuple[Source | None, Any]:
    if isinstance(value, Found) and value.epoch is t.entry and not value.born:
        return value.source, value.sample
    if isinstance(value, Array) and value.is_whole:
        return t.memory.arrays.get(value.buffer, (None, None))
    return (Source("constant", value, repr(value)), value) if is_constant(value) else (None, None)


def contains(t: Trace, container: Value, item: Value, /) -> Value:
    if isinstance(container, FrameLocals):
        return frames.find(t, container, item) is not MISSING
    if (method := _own_method(t, container, "__contains__")) is not MISSING:
        return branches.truth(t, t.inline(method, (item,), {}))
    if is_container(container) and container.cls is not list:
        return containers.contains(t, container, item)
    if isinstance(container, Range | range) and t.type_of(item) is int and type(container.step) is int:
        offset, step = to_index(item) - to_index(container.start), container.step
        room = (to_index(container.stop) - to_index(item)) * (1 if step > 0 else -1)
        tests = [build.compare("ge", offset * (1 if step > 0 else -1), 0), build.compare("gt", room, 0)]
        tests += [build.compare("eq", build.op("mod", offset, build.const(step)), 0)] * (abs(step) > 1)
        return _fold_truths(t, "and", [Scalar(t.builder, test, bool) for test in tests])
    if _is_sequence(container) or isinstance(container, Series | frozenset):
        members = (
            sorted(container, key=repr)
            if isinstance(container, frozenset)
            else iterators.items_early(t, container, may_stop=True)
        )
        return _fold_truths(t, "or", [_matches(t, item, member) for member in members])
    if is_text(container) or is_constant(container):
        return constant_folding.fold(t, operator.contains, (container, item), {})
    if (
        isinstance(container, Found)
        and container.cls is set
        and is_constant(key := containers.key_of(t, item))
    ):
        return containers.contains(t, container, key)
    raise Unsupported(f"`in` has no compiled form for a {t.type_of(container).__name__}")


def get_item(t: Trace, owner: Value, key: Value, /) -> Value:
    if isinstance(owner, Symbolic):
        return numeric.call(t, operator.getitem, (owner, key), {})
    if isinstance(owner, FrameLocals):
        return frames.item(t, owner, key)
    if isinstance(owner, Found) and owner.cls is type(np.s_):
        as_tuple = constants.of(t, attributes.get(t, owner, "maketuple"))
        return (key,) if as_tuple and not isinstance(key, tuple) else key
    if isinstance(owner, Found) and owner.cls in INDEXERS:
        return numeric.call(t, INDEXERS[owner.cls], (key,), {})
    if (method := _own_method(t, owner, "__getitem__")) is not MISSING:
        return t.inline(method, (key,), {})
    if isinstance(owner, tuple) or is_container(owner):
        return containers.get_item(t, owner, key)
    if isinstance(owner, Range | range) and not isinstance(key, slice):
        numbers = series.of(t, owner)
        position, size = to_index(series.as_int(t, key)), to_index(numbers.size())
        inside = build.op("and", build.compare("ge", position, -size), build.compare("lt", position, size))
        t.builder.require(inside, IndexError, "range object index out of range")
        return numbers.get(t.number(build.op("mod", position, size)))
    if is_text(owner) or is_constant(owner) or isinstance(owner, Range):
        return constant_folding.fold(t, operator.getitem, (owner, key), {})
    raise Unsupported(f"indexing a {t.type_of(owner).__name__} has no compiled form")


def set_item(t: Trace, owner: Value, key: Value, value: Value, /) -> None:
    if isinstance(owner, Symbolic):
        numeric.call(t, operator.setitem, (owner, key, value), {})
    elif (method := _own_method(t, owner, "__setitem__")) is not MISSING:
        t.inline(method, (key, value), {})
    elif is_container(owner):
        containers.set_item(t, owner, key, value)
    else:
        raise Unsupported(f"assigning to an item of a {t.type_of(owner).__name__} has no compiled form")


def delete_item(t: Trace, owner: Value, key: Value, /) -> None:
    if not is_container(owner):
        raise Unsupported(f"deleting an item of a {t.type_of(owner).__name__} has no compiled form")
    containers.method(t, owner, "__delitem__", (key,), {})


def length(t: Trace, value: Value, /) -> Value:
    if is_container(value):
        return contents.size(t, value)
    if (method := _own_method(t, value, "__len__")) is not MISSING:
        size = t.inline(operator.index, (t.inline(method, (), {}),), {})
        t.builder.require(build.compare("ge", to_index(size), 0), ValueError, "__len__() should return >= 0")
        return size
    if isinstance(value, Symbolic):
        return numeric.call(t, len, (value,), {})
    if isinstance(value, Series) and not value.is_view:
        raise Fails(TypeError("an iterator has no len()"))
    return len(value) if isinstance(value, frozenset) else series.of(t, value).size()


def truth(t: Trace, value: Value = False, /) -> Value:
    if isinstance(value, Symbolic):
        return numeric.call(t, bool, (value,), {})
    if (method := _own_method(t, value, "__bool__")) is not MISSING:
        return truth(t, _result_of(t, method, "bool"))
    cls = t.type_of(value)
    has_bool, has_length = (datamodel.entry(t, cls, name) is not MISSING for name in ("__bool__", "__len__"))
    if (isinstance(value, tuple) or is_constant(value)) and (
        has_bool or _own_method(t, value, "__len__") is MISSING
    ):
        return bool(value)
    if has_length and (cls is range or not has_bool):
        return truth(t, length(t, value))
    if has_bool:
        raise Unsupported(f"the truth of a {cls.__name__} has no compiled form")
    return True


HANDLERS: dict[Any, Callable[..., Value]] = {
    operator.is_: is_,
    operator.is_not: lambda t, a, b: branches.negation(t, is_(t, a, b)),
    operator.not_: lambda t, value: branches.negation(t, value),
    operator.contains: contains,
    operator.getitem: get_item,
    operator.setitem: set_item,
    operator.delitem: delete_item,
    len: length,
    bool: truth,
    operator.truth: truth,
    abs: partial(unary, abs, "abs"),
}
ARITHMETIC = frozenset(getattr(operator, f"__{i}{name}__") for name in BINARY_OPERATORS for i in ("", "i"))
ON_NUMBERS = ARITHMETIC | {abs, *(getattr(operator, name) for name in (*MIRRORED, "neg", "pos", "invert"))}
for _name in (*BINARY_OPERATORS, *MIRRORED):
    HANDLERS[getattr(operator, f"__{_name}__")] = partial(binary, _name, False)
for _name in BINARY_OPERATORS:
    HANDLERS[getattr(operator, f"__i{_name}__")] = partial(binary, _name, True)
for _name in ("neg", "pos", "invert", "index"):
    HANDLERS[getattr(operator, _name)] = partial(unary, getattr(operator, _name), _name)
