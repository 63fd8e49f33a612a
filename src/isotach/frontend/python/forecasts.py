"""What a callback will give back and what it will change, told without running it.

Python code is traced, and the trace thrown away. NumPy's functions are tried on small stand-ins. A forecast
is checked when the program runs, like any other guard.
"""

from __future__ import annotations

import operator
import random
import signal
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.array.dtypes import NAMES
from isotach.frontend.array.layout import Layout
from isotach.frontend.python import (
    analysis,
    assignments,
    attributes,
    callbacks,
    calls,
    datamodel,
    flags,
    heap,
    host,
    inputs,
    interrupts,
    loggers,
    subclasses,
)
from isotach.frontend.python.likeness import (
    NO_VALUE,
    Like,
    LikeArray,
    LikeConstant,
    LikeNumber,
    LikeParts,
    join,
    like_of,
)
from isotach.frontend.python.signals import Ambiguous, Ended, Fails, Signal, as_reason
from isotach.frontend.python.state import ANY_NAME, Trace, deleted
from isotach.frontend.python.values import (
    NUMBER_TYPES,
    Closure,
    Either,
    Found,
    Keywords,
    Made,
    Member,
    Opaque,
    Partial,
    Value,
    is_constant,
    is_named_tuple,
    leaves,
    parts,
)

_BUDGET = 600
_SET_FILTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)
# Functions and methods that change none of their arguments.
_ONLY_LOOKS = frozenset(
    {
        "getattr",
        "getitem",
        "get",
        "keys",
        "values",
        "items",
        "copy",
        "iter",
        "next",
        "_Iterator",
        "repr",
        "str",
    }
    | {"format", "dump", "dumps", "list", "tuple", "dict", "set", "sorted", "min", "max", "sum", "id", "type"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "asdict", "vars", "dir", "hash"}
)
_RESULTS: dict[Any, type] = {
    **dict.fromkeys((time.time, time.perf_counter, time.monotonic, time.process_time, float), float),
    **dict.fromkeys((time.time_ns, time.perf_counter_ns, time.monotonic_ns, len, int, operator.index), int),
    **dict.fromkeys((bool, isinstance, hasattr, callable, operator.contains, operator.not_), bool),
}
# NumPy's functions whose results' types do not follow from their arguments' types, or that have effects.
_UNFORESEEABLE = frozenset(
    [
        "eig",
        "eigvals",
        "roots",
        "poly",
        "polyfit",
        "real_if_close",
        "squeeze",
        "cov",
        "corrcoef",
        "lstsq",
        "apply_along_axis",
        "apply_over_axes",
        "piecewise",
        "save",
        "savez",
        "savez_compressed",
        "savetxt",
        "min_scalar_type",
        "split",
        "array_split",
        "hsplit",
        "vsplit",
        "dsplit",
        "unstack",
        "trim_zeros",
    ]
)


class Forecast(NamedTuple):
    like: Like = None
    # Whether the arrays in it are newly made.
    is_new: bool = False


def of_call(
    t: Trace, function: Value, args: Sequence[Value], kwargs: Keywords, why: Unsupported | None, used: bool
) -> Forecast:
    real = calls.real_function(t, function)
    if isinstance(why, Fails):
        return Forecast()
    name = callbacks.name_of(t, function)
    _note_known_effects(t, function, real, name, args, kwargs)
    if real is print:
        return Forecast(LikeConstant(None))
    if isinstance(real, type | type(len)) and real in _RESULTS:
        return Forecast(LikeNumber(_RESULTS[real]))
    stand_in = _stand_in(t, function, args)
    if stand_in is not None:
        return _for_each_type(t, partial(_by_trial, t, stand_in, args, kwargs)) if used else Forecast()
    is_python = isinstance(real, FunctionType) and not analysis.is_library(real)
    if not t.is_dry and (is_python or isinstance(function, Closure | Found)):
        with suppress(Unsupported):
            blind_spots = t.blind_spots
            forecast = Forecast(study(t, lambda: calls.compiled(t, function, args, kwargs)))
            if t.blind_spots > blind_spots:
                _note_reached(t, function, args, is_studied=True)
            return forecast
    if not is_python and not isinstance(function, Closure):
        _note_exposure(t, function, name, args, kwargs)
    if is_python or real is next:
        _note_reached(t, function, args)
    return Forecast()


def _note_known_effects(
    t: Trace, function: Value, real: object, name: str, args: Sequence[Value], kwargs: Keywords
) -> None:
    """What the functions of Python and NumPy change, which no study can look into."""
    if name in loggers.FUNCTIONS:
        t.memory.note_volatile(name)
    if name == "setflags":
        with suppress(Unsupported):
            flags.refuse(t)
    if real is np.seterr and any(mode not in (None, "ignore", "warn") for mode in _modes(args, kwargs)):
        t.obstacle = "it asks NumPy to act on floating-point errors"
    if any(real is known for known in _SET_FILTERS):
        _note_filter(t, args, kwargs)
    if real is signal.signal and len(args) == 2:
        handler = calls.real_function(t, args[1])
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
            if "delattr" in name:
                t.memory.note_volatile(deleted(given[1]))
            if isinstance(given[0], type) and name not in ("getattr", "hasattr"):
                attributes.note_class_store(t, given[0], given[1], given[-1])


def _note_filter(t: Trace, args: Sequence[Value], kwargs: Keywords) -> None:
    """A filter that makes warnings raise does as `seterr` does, unless a callback keeps it to itself."""
    action = args[0] if args else kwargs.get("action", "default")
    classes = [value for value in (*args, *kwargs.values()) if isinstance(value, type)]
    is_contained = t.is_dry and (t.cleanups or (not args and "action" in kwargs))
    may_raise = action == "error" if type(action) is str else action is not None
    if may_raise and not is_contained and all(issubclass(RuntimeWarning, cls) for cls in classes):
        t.obstacle = "it may turn NumPy's floating-point warnings into errors"


def _note_reached(t: Trace, function: Value, args: Sequence[Value], is_studied: bool = False) -> None:
    """Go by the text of all that the call may run. A study has seen what it could of stores to any name."""
    found = [leaf for leaf in map(t.resolve, leaves((function, *args))) if isinstance(leaf, Found)]
    samples = [root.sample for leaf in found for root in inputs.entry_roots(leaf)]
    for code in assignments.reached(calls.real_function(t, function), samples):
        note_stores(t, code, but=ANY_NAME if is_studied else None)


def _modes(args: Sequence[Value], kwargs: Keywords) -> list[Any]:
    return [mode if is_constant(mode) else "unknown" for mode in (*args, *kwargs.values())]


def _may_cache(t: Trace, name: str, args: Sequence[Value]) -> bool:
    if name not in ("getattr", "hasattr") or len(args) < 2 or type(args[1]) is not str:
        return False
    owner = t.resolve(args[0])
    return isinstance(owner, Found) and not datamodel.reads_storage(owner.cls, args[1])


class _Studied(Signal):
    def __init__(self, like: Like) -> None:
        self.like = like


def study(t: Trace, run: Callable[[], Value]) -> Like:
    """Trace `run` only to learn from it. Raises Unsupported if it cannot be traced."""
    outer = t.budget, t.loops, t.cleanups, t.handlers, t.raises
    t.budget, t.loops, t.cleanups, t.handlers = _BUDGET if t.budget is None else t.budget, [], [], ()
    try:
        with t.attempt():
            # What is read from here on lands in a binding that will never run.
            t.refetch()
            with suppress(Ended):
                raise _Studied(_like_of_result(t, run()))
            raise _Studied(None)
    except _Studied as studied:
        return studied.like
    except Exception as error:
        raise Unsupported(as_reason(error).reason) from None
    finally:
        t.budget, t.loops, t.cleanups, t.handlers, t.raises = outer


def _like_of_result(t: Trace, value: Value) -> Like:
    for made in host.virtual_parts(t, value):
        host.realise(t, made)
    return like_of(t, value)


def note_stores(t: Trace, code: CodeType, but: str | None = None) -> None:
    """Expect no more of any attribute, variable or key that this code assigns than its type."""
    for name in (
        *assignments.in_code(code),
        *(name for name in loggers.FUNCTIONS if name in code.co_names),
    ):
        if name != but:
            t.memory.note_volatile(name)


def _note_exposure(t: Trace, function: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> None:
    """Code that is not studied may change the objects that it is handed, unless it is known only to look."""
    module = str(getattr(calls.real_function(t, function), "__module__", "")).partition(".")[0]
    if name in _ONLY_LOOKS or module in ("numpy", "logging", "warnings", "copy", "math"):
        return
    if name in ("setattr", "__setattr__") and any(type(arg) is str for arg in args[:2]):
        return
    for leaf in map(t.resolve, leaves((function, *args, *kwargs.values()))):
        if isinstance(leaf, Found) and leaf.cls is not FunctionType:
            heap.note_exposed(t, leaf)


def _stand_in(t: Trace, function: Value, args: Sequence[Value]) -> Callable[..., Any] | None:
    """A function with results of the same types that is harmless to call, if there is one."""
    real = calls.real_function(t, function)
    owner, name = getattr(real, "__self__", None), getattr(real, "__name__", "")
    cls: type = type(owner)
    if isinstance(function, Member):
        name, held = function.name, t.resolve(function.owner)
        if isinstance(held, Array | Scalar) and name in (
            "round",
            "conjugate",
            "is_integer",
            "view",
            "compress",
            "argpartition",
        ):
            return getattr(small(t, held), name)  # type: ignore[no-any-return]
        cls = held.cls if isinstance(held, Found) else cls
    elif isinstance(function, Partial):
        cls = (
            function.args[0].cls
            if function.keywords is None and isinstance(function.args[0], Found)
            else object
        )
        real = None
    if (
        cls in (np.random.Generator, np.random.RandomState, random.Random)
        if "numpy.random" in _loaded()
        else cls is random.Random
    ):
        fresh = np.random.default_rng(0) if cls.__name__ == "Generator" else cls(0)
        return None if name in ("choice", "shuffle") else getattr(fresh, name, None)
    if isinstance(real, np.ufunc) or isinstance(owner, np.ufunc) or real is round:
        return real  # type: ignore[return-value]
    module = str(getattr(real, "__module__", ""))
    if module in ("math", "cmath") or (
        type(real) is type(np.sum) and "scimath" not in module and "emath" not in module
    ):
        return None if name in _UNFORESEEABLE else real  # type: ignore[return-value]
    is_operator = (
        module == "_operator" and real is not operator.pow and any(isinstance(arg, Array) for arg in args)
    )
    is_creator = module.startswith("numpy") and name in (
        "fftfreq",
        "rfftfreq",
        "geomspace",
        "logspace",
        "tri",
    )
    return real if is_operator or is_creator else None  # type: ignore[return-value]


def _loaded() -> Any:
    import sys

    return sys.modules


def small(t: Trace, value: Value) -> Any:
    """A real value of the same type, on which NumPy can be tried."""
    value = t.resolve(value)
    if subclasses.is_instance(value):
        return small(t, subclasses.array_of(t, value)).view(value.cls)
    if isinstance(value, Array):
        return np.ones([min(t.builder.example(size) or 4, 4) for size in value.dims], value.dtype)
    if isinstance(value, Either):
        value = t.one_type(value)
    if isinstance(value, Scalar):
        example = t.builder.example(value.expr) if len(value.parts) == 1 else None
        return value.type(1 if example is None else example)
    if isinstance(value, tuple | slice):
        items = [small(t, part) for part in parts(value)]
        return tuple(items) if isinstance(value, tuple) else slice(*items)
    if not is_constant(value) or isinstance(value, FunctionType | Made):
        raise Unsupported("it has no stand-in")
    return value


def _for_each_type(t: Trace, trial: Callable[[], Forecast]) -> Forecast:
    try:
        return trial()
    except Ambiguous as ambiguous:
        number, outer = ambiguous.number, t.narrowed
    like: Like = NO_VALUE
    is_new = True
    for side in number.sides:
        t.narrowed = outer | {number: side}
        found = _for_each_type(t, trial)
        like, is_new = join(t, like, found.like), is_new and found.is_new
    t.narrowed = outer
    return Forecast(like, is_new)


def _by_trial(t: Trace, function: Callable[..., Any], args: Sequence[Value], kwargs: Keywords) -> Forecast:
    try:
        given, named = small(t, tuple(args)), {name: small(t, value) for name, value in kwargs.items()}
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*given, **named)
    except Ambiguous:
        raise
    except Exception:
        return Forecast()
    is_new = (
        isinstance(result, np.ndarray)
        and result.base is None
        and not any(result is arg for arg in (*given, *named.values()))
    )
    # NumPy takes the order of a result from its operands, unless it is told one.
    is_plain = "order" not in named and all(np.ndim(arg) < 2 for arg in given if isinstance(arg, np.ndarray))
    return Forecast(_like_real(result, is_plain), is_new)


def _like_real(value: Any, is_plain: bool) -> Like:
    cls = type(value)
    if cls in NUMBER_TYPES:
        return LikeNumber(cls)
    if cls is np.ndarray and value.dtype in NAMES:
        layout = Layout.contiguous(value.ndim) if is_plain and value.flags.c_contiguous else None
        return LikeArray(value.dtype, value.ndim, None, layout, layout is not None)
    if cls is tuple or is_named_tuple(cls):
        return LikeParts(cls, tuple(_like_real(item, is_plain) for item in value))
    return None
