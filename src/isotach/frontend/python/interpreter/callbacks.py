"""Calls that stay in Python. Each is a barrier, after which everything outside is found afresh."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Unsupported, supports
from isotach.frontend.python.core.abstract_values import (
    Abstract,
    AbstractArray,
    AbstractConstant,
    AbstractNumber,
    AbstractParts,
)
from isotach.frontend.python.core.escapes import Defer, Deferred, Fails, Marked, Unknown
from isotach.frontend.python.core.jumps import StencilCall
from isotach.frontend.python.core.state import Callback, Trace
from isotach.frontend.python.core.values import (
    Found,
    Keywords,
    Made,
    Member,
    Opaque,
    Value,
    leaves,
    name_of,
    real_function,
)
from isotach.frontend.python.interpreter import effects
from isotach.frontend.python.memory import host, inputs
from isotach.frontend.python.objects import operators
from isotach.ir import For, HostCall, Kernel, Parallel, Stmt, While, visit
from isotach.runtime.binding import Source

# What a host call costs, in operations of plain Python on numbers.
_CROSSINGS = {"callback": 25, "library": 10}
# What it costs to index or extend a list, in nodes of a loop that has the checks of its indices among them.
_LIST_CROSSINGS = {"library": 40}


def call(
    t: Trace,
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords,
    why: Unsupported | None,
    *,
    name: str = "",
    used: bool = True,
) -> Value:
    """Have Python make the call. `why` is None if the user asked for that."""
    name = name or name_of(function)
    inside = [t.resolve(leaf) for leaf in leaves((function, *args, *kwargs.values()))]
    real = real_function(function)
    if isinstance(why, Unknown):
        t.blind_spots += 1
        if isinstance(real, type | type(len)) and real in effects.CONVERSIONS and _follows_a_callback(t):
            return host.compute_number(t, effects.CONVERSIONS[real], real, args, name)
        key = args[-1] if args else None
        is_sliced = any(isinstance(part, slice) for part in (key if type(key) is tuple else (key,)))
        _defer_if_worthwhile(t, _as_numpys(function, inside) if used else function, inside, is_sliced)
    t.prepare_loops()
    for leaf in inside:
        if isinstance(leaf, Made):
            host.realise(t, leaf)
    inferred = effects.of_call(t, function, args, kwargs, why, used)
    result = emit(t, function, args, kwargs, why, name, inferred.abstract if used else AbstractConstant(None))
    if isinstance(result, Opaque):
        result.maker = real
    if inferred.is_new:
        t.fresh.update(leaf.buffer for leaf in leaves(result) if isinstance(leaf, Array))
    return result


def call_for_items(
    t: Trace, function: Value, args: Sequence[Value], why: Unsupported, name: str, types: Sequence[type]
) -> Any:
    """A callback that gives a tuple with items of these types; `object` stands for any."""
    abstract = AbstractParts(tuple, tuple(None if cls is object else AbstractNumber(cls) for cls in types))
    return emit(t, function, args, {}, why, name, abstract)


def emit(
    t: Trace,
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords,
    why: Unsupported | None,
    name: str,
    abstract: Abstract,
) -> Value:
    """Emit the callback, and give its result, which is expected to be as `abstract` says."""
    result = None if abstract == AbstractConstant(None) else host.new_object(t)
    reason = (why or Marked()).reason
    host.call(
        t, "callback", function, args, kwargs, name=name, results=(result,) if result else (), reason=reason
    )
    t.callbacks.append(Callback(name, t.builder.location, why, len(t.builder.functions) - 1))
    if result and not t.is_dry and not isinstance(abstract, AbstractNumber | AbstractArray):
        t.mortal.append(result.object)
    t.refetch()
    return inputs.fetch(t, Source("object", result.object, f"{name}()"), abstract) if result else None


def prefer_python(t: Trace, body: Sequence[Stmt], earlier: int, is_loop: bool = False) -> None:
    """Refuse code that computes nothing between its callbacks, and a loop that loses by them."""
    reasons = [callback.why for callback in t.callbacks[earlier:]]
    if None in reasons:
        return
    first = next((why for why in reasons if not isinstance(why, Unknown | Fails)), None)
    if first and not any(isinstance(stmt, Kernel | StencilCall) for stmt in visit.statements(body)):
        raise Unsupported(first.reason)
    must_compile = t.is_strict or t.builder.linearise or any(isinstance(why, Deferred) for why in reasons)
    if is_loop and not must_compile and _is_faster_in_python(body, _CROSSINGS):
        raise Unsupported(next((why.reason for why in reasons if why), ""))


def prefer_python_for_lists(t: Trace, body: Sequence[Stmt]) -> None:
    """Refuse an outermost loop that loses by going to Python for the items of a list, or to add them."""
    uses_list = any(isinstance(stmt, HostCall) and stmt.name in ("item", "append") for stmt in body)
    may_stay = not (t.loops or t.is_strict or t.builder.linearise)
    if uses_list and may_stay and _is_faster_in_python(body, _LIST_CROSSINGS):
        raise Unsupported("a loop over numbers is faster in Python where it indexes or extends a list")


def _is_faster_in_python(body: Sequence[Stmt], costs: dict[str, int]) -> bool:
    """Whether it works on numbers only, and its host calls cost more than Python takes for all of it."""
    for stmt in visit.statements(body):
        if isinstance(stmt, For | While | StencilCall) or (isinstance(stmt, Parallel) and stmt.axes):
            return False
    nodes = visit.nodes(body)
    crossings = sum(costs.get(stmt.kind, 0) for stmt in body if isinstance(stmt, HostCall))
    return crossings > len(nodes) and not any(node.op == "reduce" for node in nodes)


def _follows_a_callback(t: Trace) -> bool:
    """Whether memory is still as the last callback left it, so that Python may look without a barrier."""
    for stmt in reversed(t.builder.body):
        if isinstance(stmt, HostCall) and stmt.kind == "callback":
            return True
        if isinstance(stmt, Kernel) or visit.blocks(stmt) or (isinstance(stmt, HostCall) and stmt.writes):
            return False
    return False


def _as_numpys(function: Value, operands: list[Value]) -> Value:
    """In `xp.exp(array)`, an object of unknown type is likely to be NumPy, or to stand in for it."""
    if isinstance(function, Member) and any(isinstance(leaf, Array) for leaf in operands):
        own = vars(np).get(function.name)
        return own if callable(own) and supports(own) else function
    return function


def _defer_if_worthwhile(t: Trace, function: Value, operands: list[Value], is_sliced: bool) -> None:
    """Where a value of unknown type meets arrays or a loop, compile from there on once it is known."""
    born = max((leaf.born for leaf in operands if isinstance(leaf, Opaque)), default=None)
    if born is None or isinstance(function, Member | Opaque):
        return
    real = real_function(function)
    is_numpy = str(getattr(real, "__module__", "")).startswith("numpy") or isinstance(real, np.ufunc)
    is_operator = isinstance(real, type | type(len)) and real in operators.HANDLERS
    computes = any(isinstance(leaf, Array) for leaf in operands) or (is_numpy and supports(real))
    computes = computes or (real is operator.getitem and is_sliced)
    repeats = is_operator and any(loop.born >= born for loop in t.loops)
    if computes or repeats or (is_operator and real in operators.ARITHMETIC) or isinstance(function, Found):
        defer(t, born)


def defer(t: Trace, born: int) -> None:
    """Start again from the outermost statement that began after the moment `born`, if there is one."""
    for depth, running in enumerate(t.running):
        if running.clock >= born and running.can_defer:
            raise Defer(depth)
