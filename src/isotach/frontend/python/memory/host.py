"""Calls from the compiled program into Python, and the real objects that traced values become there."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from isotach.backends.base import External, Rebuild
from isotach.frontend.array import Array, Scalar, Symbolic, Unsupported
from isotach.frontend.array import host as arrays
from isotach.frontend.python.core import local_classes, unions
from isotach.frontend.python.core.abstract_values import foresee
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    HELD_ARRAY,
    UNBOUND,
    Closure,
    Either,
    Found,
    HostObject,
    Keywords,
    Made,
    Member,
    OneOf,
    Partial,
    Range,
    Series,
    Super,
    Text,
    Value,
    is_constant,
    is_traced,
    leaves,
    parts,
    retuple,
)
from isotach.frontend.python.memory import inputs, outlining, protection
from isotach.ir import BufferRef, Expr, HostCall, ObjectRef, Operand
from isotach.ir.nodes import HostKind
from isotach.runtime.binding import EXPORTING, Source


class Packer(arrays.Packer):
    """Gathers a host call's operands from any traced values."""

    def __init__(self, t: Trace, escape: bool = True) -> None:
        super().__init__(t.builder, escape)
        self._t = t
        self._open: list[Value] = []

    def pack(self, value: Value) -> Rebuild:
        t = self._t
        value = realise(t, value) if isinstance(value, Made) else value
        if isinstance(value, Array) and self._escape:
            protection.hand_over(t, value)
            t.escaped.add(value.buffer)
        if isinstance(value, Symbolic) or not is_traced(value):
            return super().pack(value)
        match value:
            case Found(source=Source(step="constant", key=real)):
                return lambda _: real
            case Found():
                return self._operand(inputs.hold(t, value))
            case OneOf():
                return self.applied(lambda tag, *cases: cases[tag], parts(value))
            case HostObject():
                return self._operand(ObjectRef(value.name))
            case Series():
                raise Unsupported("an iterator is handed to Python")
            case Closure():
                return self._closure(value)
            case Either() if EXPORTING.get():
                return self.applied(unions.Varying, [unions.in_common_type(t.builder, value)])
            case _ if is_constant(value):
                return lambda _: value
        if type(value) is tuple:
            return arrays.gathered(tuple, [self.pack(item) for item in value])
        return self.applied(_maker(value), parts(value))

    def applied(self, function: Callable[..., Any], args: Sequence[Value]) -> Rebuild:
        members = [self.pack(arg) for arg in args]
        return lambda values: function(*[member(values) for member in members])

    def _closure(self, closure: Closure) -> Rebuild:
        if any(closure is other for other in self._open):
            raise Unsupported("a recursive local function is handed to Python")
        self._open.append(closure)
        rebuild = self.applied(*outlining.closure_maker(self._t, closure))
        self._open.pop()
        return rebuild


def _maker(value: Value) -> Callable[..., Any]:
    """The function that puts a value together from its `parts`."""
    match value:
        case tuple():
            cls = type(value)
            return lambda *items: retuple(cls, items)
        case slice():
            return slice
        case Range():
            return range
        case Text():
            return value.function
        case Either():
            return unions.real
        case Member(name=name):
            return lambda owner: getattr(owner, name)
        case Super(cls=cls):
            return functools.partial(super, cls)
        case Partial(keywords=keywords):
            return MethodType if keywords is None else with_keywords(functools.partial, tuple(keywords))
    raise Unsupported(f"a {type(value).__name__} cannot be handed to Python")


def with_keywords(function: Callable[..., Any], names: tuple[str, ...]) -> Callable[..., Any]:
    """`function`, taking the arguments of these names as its last positional ones."""
    if not names:
        return function
    cut = -len(names)
    return lambda *args: function(*args[:cut], **dict(zip(names, args[cut:], strict=True)))


def call(
    t: Trace,
    kind: HostKind,
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords | None = None,
    *,
    name: str,
    results: Sequence[Expr | ObjectRef] = (),
    writes: Sequence[Array] = (),
    reason: str = "",
    escape: bool = True,
    takes_buffers: bool = False,
) -> None:
    """Emit a call of `function`, which is a traced value or one of the evaluator's own callables."""
    packer, kwargs = Packer(t, escape), kwargs or {}
    if not callable(function):
        function, args = operator.call, (function, *args)
    arguments = arrays.gathered(tuple, [packer.pack(arg) for arg in (*args, *kwargs.values())])
    if t.in_generator and (kind == "callback" or name == "raise"):
        function = functools.partial(in_generator, function)
    number = t.builder.function(External(function, arguments, tuple(kwargs), takes_buffers=takes_buffers))
    if any(isinstance(given, ObjectRef) and given.object in t.mortal for given in packer.operands):
        t.mortal += (result.object for result in results if isinstance(result, ObjectRef))
    written = tuple(dict.fromkeys(array.buffer for array in writes))
    t.builder.emit(HostCall(kind, number, name, tuple(packer.operands), tuple(results), written, reason))


class GeneratorScope:
    """It does to a StopIteration what a generator's frame does."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, StopIteration):
            raise RuntimeError("generator raised StopIteration") from error


def in_generator(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with GeneratorScope():
        return function(*args, **kwargs)


def new_object(t: Trace) -> ObjectRef:
    return ObjectRef(t.builder.names.fresh("object"))


def compute(
    t: Trace, function: Value, args: Sequence[Value], kwargs: Keywords | None = None, *, name: str
) -> HostObject:
    """The result of a function that runs no user code."""
    result = new_object(t)
    call(t, "library", function, args, kwargs, name=name, results=(result,))
    return HostObject(t.tick(), name=result.object)


def compute_number(t: Trace, cls: type, function: Value, args: Sequence[Value], name: str) -> Scalar:
    result = t.builder.variable(cls)
    call(t, "library", function, args, name=name, results=(result.expr,))
    return result


def operand(t: Trace, value: Value) -> Operand | None:
    """One operand that Python sees as `value`."""
    if isinstance(value, Made):
        value = realise(t, value)
    if value is None:
        return None
    if isinstance(value, Scalar) and value.type in (bool, int, float):
        return value.expr
    if isinstance(value, Array) and value.is_whole:
        protection.hand_over(t, value)
        t.builder.escape(value)
        t.escaped.add(value.buffer)
        return BufferRef(value.buffer)
    if isinstance(value, Found):
        return inputs.hold(t, value)
    held = value if isinstance(value, HostObject) else compute(t, same, (value,), name="result")
    return ObjectRef(held.name)


def same(value: Any) -> Any:
    return None if value is UNBOUND else value


def virtual_parts(t: Trace, value: Value) -> list[Made]:
    """What handing `value` to Python would make real, closures aside."""
    return [leaf for leaf in leaves(value) if isinstance(t.resolve(leaf), Made)]


def virtual_members(t: Trace, made: Made) -> list[Made]:
    held = t.state.slots[made]
    return virtual_parts(t, tuple(held.values() if isinstance(held, dict) else held))


def realise(t: Trace, made: Made) -> Value:
    """Build the real object here, unless that is done. From then on Python owns it."""
    contents = t.state.slots[made]
    if contents is UNBOUND:
        raise Unsupported("an object that holds itself is handed to Python")
    if not isinstance(contents, list | dict):
        return contents
    foresee(t, made)
    t.state.slots[made] = UNBOUND
    name = made.cls.__name__
    if isinstance(contents, list):
        built = compute(t, _list, contents, name=name)
    elif made.template is not None:
        built = compute(
            t, local_classes.builder(made.template), (tuple(contents), *contents.values()), name="class"
        )
        t.state.slots[made] = built
        return built
    elif made.cls is dict:
        built = compute(t, _dict, (tuple(contents), *contents.values()), name=name)
    else:
        built = compute(
            t, instance, (local_classes.value_of(made.cls), tuple(contents), *contents.values()), name=name
        )
    source = Source("object", built.name, f"{name}()")
    real = t.state.slots[made] = Found(
        made.cls, source, t.state.epoch, (made.site,), name=built.name, born=built.born
    )
    return real


def is_builder(routine: Any) -> bool:
    """Whether it only puts its arguments together, and runs none of the user's code."""
    return routine in (same, _list, _dict, instance)


def _list(*items: Any) -> list[Any]:
    return list(items)


def _dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def instance(cls: type, names: tuple[str, ...], *values: Any) -> Any:
    members = dict(zip(names, values, strict=True))
    array = members.pop(HELD_ARRAY, None)
    made = cls.__new__(cls) if array is None else array.view(cls)  # type: ignore[call-overload]
    if array is not None:
        # The trace knows what `__array_finalize__` made of the true parent.
        getattr(made, "__dict__", {}).clear()
    for name, value in members.items():
        object.__setattr__(made, name, value)
    return made
