"""Effect inference: what a callback will give back and what it will change, told without running it.

Python code is traced, and the trace thrown away. NumPy's functions are tried on small stand-ins. What is
inferred is checked when the program runs, like any other guard.
"""

from __future__ import annotations

import operator
import signal
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.array.dtypes import NAMES
from isotach.frontend.array.layout import Layout
from isotach.frontend.python import syntax
from isotach.frontend.python.core.abstract_values import (
    NO_VALUE,
    Abstract,
    AbstractArray,
    AbstractConstant,
    AbstractNumber,
    AbstractObject,
    AbstractParts,
    abstract_of,
    join,
)
from isotach.frontend.python.core.escapes import Ambiguous, Ended, Fails, Signal, as_reason
from isotach.frontend.python.core.knowledge import ANY_NAME, deleted
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    NUMBER_TYPES,
    Closure,
    Found,
    Keywords,
    Opaque,
    Partial,
    Value,
    is_constant,
    is_named_tuple,
    leaves,
    name_of,
    real_function,
)
from isotach.frontend.python.interpreter import interrupts
from isotach.frontend.python.memory import bytecode, datamodel, heap, host, inputs, lifetimes, protection
from isotach.frontend.python.objects import attributes, intrinsics, stand_ins
from isotach.runtime.float_errors import HEEDED

_BUDGET = 600
_SET_FILTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)
_WATCHERS = (weakref.ref, weakref.proxy, weakref.finalize)
_SCOPED = (warnings.catch_warnings, np.errstate)
_SILENCERS = (*_SET_FILTERS, warnings.resetwarnings, np.seterr, np.errstate)
# Functions and methods that change none of their arguments.
_ONLY_LOOKS = frozenset(
    {"getattr", "__getattribute__", "getitem", "get", "keys", "values", "items", "copy", "iter", "next"}
    | {"repr", "str"}
    | {"format", "dump", "dumps", "list", "tuple", "dict", "set", "sorted", "min", "max", "sum", "id", "type"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "asdict", "vars", "dir", "hash"}
)
# Functions that only look at a value, and the types of their results.
CONVERSIONS: dict[Any, type] = {int: int, len: int, operator.index: int, float: float}
CONVERSIONS |= {bool: bool, isinstance: bool}
_RESULTS: dict[Any, type] = {
    **CONVERSIONS,
    **intrinsics.CLOCKS,
    **dict.fromkeys((hasattr, callable, operator.contains, operator.not_), bool),
}


class Inferred(NamedTuple):
    abstract: Abstract = None
    # Whether the arrays in it are newly made.
    is_new: bool = False


def of_call(
    t: Trace, function: Value, args: Sequence[Value], kwargs: Keywords, why: Unsupported | None, used: bool
) -> Inferred:
    real = real_function(function)
    if isinstance(why, Fails):
        return Inferred()
    name = name_of(function)
    _note_known_effects(t, function, real, name, args, kwargs)
    if real is print:
        return Inferred(AbstractConstant(None))
    if isinstance(real, type | type(len)) and real in _RESULTS:
        return Inferred(AbstractNumber(_RESULTS[real]))
    if cls := stand_ins.generator_made_by(real):
        return Inferred(AbstractObject(cls, (t.site,)))
    stand_in = stand_ins.function_for(t, function, args)
    if stand_in is not None:
        return _for_each_type(t, partial(_by_trial, t, stand_in, args, kwargs)) if used else Inferred()
    is_python = isinstance(real, FunctionType) and not syntax.is_library(real)
    if not t.is_dry and (is_python or isinstance(function, Closure | Found)):
        with suppress(Unsupported):
            blind_spots = t.blind_spots
            inferred = Inferred(study(t, lambda: t.inline(function, args, kwargs)))
            if t.blind_spots > blind_spots:
                _note_reached(t, function, args, is_studied=True)
            return inferred
    if not is_python and not isinstance(function, Closure):
        _note_exposure(t, function, name, args, kwargs)
    if is_python or real is next:
        _note_reached(t, function, args)
    return Inferred()


def _note_known_effects(
    t: Trace, function: Value, real: object, name: str, args: Sequence[Value], kwargs: Keywords
) -> None:
    """What the functions of Python and NumPy change, which no study can look into."""
    if name in bytecode.LOGGING:
        t.memory.note_volatile(name)
    if name == "setflags":
        with suppress(Unsupported):
            protection.refuse(t)
    if real is np.seterr and any(mode not in (None, "ignore", "warn") for mode in _modes(args, kwargs)):
        t.obstacle = "it asks NumPy to act on floating-point errors"
    # A callback that is inside a `with` or `try` will put them back.
    is_silencer = any(real is known for known in _SILENCERS)
    if t.traps and is_silencer and not (t.is_dry and (t.cleanups or real in _SCOPED)):
        t.obstacle = "it changes which floating-point warnings are errors"
    is_new = bool(args) and (not t.is_dry or isinstance(args[0], Array))
    if (is_new and any(real is known for known in _WATCHERS)) or (
        isinstance(real, type) and lifetimes.finalizer_stores(real)
    ):
        t.obstacle = lifetimes.OBSTACLE
    if any(real is known for known in _SET_FILTERS):
        _note_filter(t, args, kwargs)
    if real is signal.signal and len(args) == 2:
        handler = real_function(args[1])
        t.memory.installed |= interrupts.stored_by(handler)
        for container in interrupts.resized_by(handler):
            heap.note_resized(t, inputs.handle(t, container, "a signal handler's container"))
    if real is operator.setitem and type(args[1]) is str and isinstance(t.resolve(args[0]), Opaque):
        t.memory.note_volatile(args[1])  # The container may be an object's `__dict__`.
    inner = real.func if type(real) is partial else real
    if inner is exec or inner is eval or (inner is setattr and inner is not real):
        t.memory.note_volatile(ANY_NAME)
    # Code that does not compile may store an attribute when it is read, as `cached_property` does.
    if name in ("setattr", "__setattr__", "delattr", "__delattr__") or _may_cache(t, name, args):
        given = (*(function.args if isinstance(function, Partial) else ()), *args)
        if len(given) > 1 and isinstance(given[1], str):
            t.memory.note_volatile(given[1])
            if isinstance(given[0], Found) and given[0].cls in weakref.ProxyTypes and "setattr" in name:
                t.memory.note_volatile(ANY_NAME)  # The hooks of what it stands for cannot be studied.
            if isinstance(owner := t.resolve(given[0]), Found) and name not in ("getattr", "hasattr"):
                hook = datamodel.lookup(owner.cls, given[1])
                if datamodel.is_data_descriptor(hook) and not isinstance(hook, datamodel.SLOTS):
                    heap.note_exposed(t, owner)  # A setter may store to any attribute.
            if "delattr" in name:
                t.memory.note_volatile(deleted(given[1]))
            if isinstance(given[0], type) and name not in ("getattr", "hasattr"):
                attributes.note_class_store(t, given[0], given[1], given[-1])


def _note_filter(t: Trace, args: Sequence[Value], kwargs: Keywords) -> None:
    """A filter that makes warnings count does as `seterr` does, unless a callback keeps it to itself."""
    action = args[0] if args else kwargs.get("action", "default")
    classes = [value for value in (*args, *kwargs.values()) if isinstance(value, type)]
    is_contained = t.is_dry and (t.cleanups or (not args and "action" in kwargs))
    may_count = action in HEEDED if type(action) is str else action is not None
    if may_count and not is_contained and all(issubclass(RuntimeWarning, cls) for cls in classes):
        t.obstacle = "it may raise or record NumPy's floating-point warnings"


def _note_reached(t: Trace, function: Value, args: Sequence[Value], is_studied: bool = False) -> None:
    """Go by the text of all that the call may run. A study has seen what it could of stores to any name."""
    found = [leaf for leaf in map(t.resolve, leaves((function, *args))) if isinstance(leaf, Found)]
    samples = [root.sample for leaf in found for root in leaf.entry_roots]
    for code in bytecode.reached(real_function(function), samples):
        bytecode.note_stores(t, code, but=ANY_NAME if is_studied else None)


def _modes(args: Sequence[Value], kwargs: Keywords) -> list[Any]:
    return [mode if is_constant(mode) else "unknown" for mode in (*args, *kwargs.values())]


def _may_cache(t: Trace, name: str, args: Sequence[Value]) -> bool:
    if name not in ("getattr", "hasattr") or len(args) < 2 or type(args[1]) is not str:
        return False
    owner = t.resolve(args[0])
    return isinstance(owner, Found) and not datamodel.reads_storage(owner.cls, args[1])


class _Studied(Signal):
    def __init__(self, abstract: Abstract) -> None:
        self.abstract = abstract


def study(t: Trace, run: Callable[[], Value]) -> Abstract:
    """Trace `run` only to learn from it. Raises Unsupported if it cannot be traced."""
    outer = t.budget, t.loops, t.cleanups, t.handlers, t.raises
    t.budget, t.loops, t.cleanups, t.handlers = _BUDGET if t.budget is None else t.budget, [], [], ()
    budget = t.budget
    try:
        while True:
            try:
                with t.memory.stretch() as stretch, t.attempt():
                    # What is read from here on lands in a binding that will never run.
                    t.refetch()
                    with suppress(Ended):
                        raise _Studied(_abstract_result(t, run()))
                    raise _Studied(None)
            except _Studied as studied:
                if not stretch.is_stale:
                    return studied.abstract
            t.budget = budget
    except Exception as error:
        raise Unsupported(as_reason(error).reason) from None
    finally:
        t.budget, t.loops, t.cleanups, t.handlers, t.raises = outer


def _abstract_result(t: Trace, value: Value) -> Abstract:
    for made in host.virtual_parts(t, value):
        host.realise(t, made)
    return abstract_of(t, value)


def _note_exposure(t: Trace, function: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> None:
    """Code that is not studied may change the objects that it is handed, unless it is known only to look."""
    module = str(getattr(real_function(function), "__module__", "")).partition(".")[0]
    if name in _ONLY_LOOKS or module in ("numpy", "logging", "warnings", "copy", "math"):
        return
    if name in ("setattr", "__setattr__") and any(type(arg) is str for arg in args[:2]):
        return
    for leaf in map(t.resolve, leaves((function, *args, *kwargs.values()))):
        if isinstance(leaf, Found) and leaf.cls is not FunctionType:
            heap.note_exposed(t, leaf)


def _for_each_type(t: Trace, trial: Callable[[], Inferred]) -> Inferred:
    try:
        return trial()
    except Ambiguous as ambiguous:
        number = ambiguous.number
    abstract: Abstract = NO_VALUE
    is_new = True
    for side in number.sides:
        with setting(t, narrowed=t.narrowed | {number: side}):
            found = _for_each_type(t, trial)
        abstract, is_new = join(t, abstract, found.abstract), is_new and found.is_new
    return Inferred(abstract, is_new)


def _by_trial(t: Trace, function: Callable[..., Any], args: Sequence[Value], kwargs: Keywords) -> Inferred:
    try:
        given, named = (
            stand_ins.small(t, tuple(args)),
            {name: stand_ins.small(t, value) for name, value in kwargs.items()},
        )
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*given, **named)
    except Ambiguous:
        raise
    except (Exception, stand_ins.Overridden):
        return Inferred()
    is_new = (
        isinstance(result, np.ndarray)
        and result.base is None
        and not any(result is arg for arg in (*given, *named.values()))
    )
    # NumPy takes the order of a result from its operands, unless it is told one.
    is_plain = "order" not in named and all(np.ndim(arg) < 2 for arg in given if isinstance(arg, np.ndarray))
    return Inferred(_abstract_real(result, is_plain), is_new)


def _abstract_real(value: Any, is_plain: bool) -> Abstract:
    cls = type(value)
    if cls in NUMBER_TYPES:
        return AbstractNumber(cls)
    if cls is np.ndarray and value.dtype in NAMES:
        layout = Layout.contiguous(value.ndim) if is_plain and value.flags.c_contiguous else None
        return AbstractArray(value.dtype, value.ndim, None, layout, layout is not None)
    if cls is tuple or is_named_tuple(cls):
        return AbstractParts(cls, tuple(_abstract_real(item, is_plain) for item in value))
    return None
