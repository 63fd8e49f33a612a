"""One trace from start to end: a call's real arguments in, a program and its bindings out."""

from __future__ import annotations

import inspect
import operator
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from isotach import log
from isotach.errors import CompileError
from isotach.frontend.array import Unsupported, check_merging
from isotach.frontend.array.layout import lay_out
from isotach.frontend.python.core.escapes import Deferred, Ended, Fails, Unknown
from isotach.frontend.python.core.jumps import JumpRemover, Refetch, StencilCall
from isotach.frontend.python.core.state import Epoch, Trace
from isotach.frontend.python.core.values import Keywords, Value
from isotach.frontend.python.flow import rebinding, snapshots
from isotach.frontend.python.interpreter import callbacks, calls, interrupts, statements
from isotach.frontend.python.memory import (
    aliasing,
    heap,
    host,
    inputs,
    lifetimes,
    polls,
    protection,
    store_sinking,
    write_backs,
)
from isotach.frontend.python.slowness import Watch
from isotach.ir import (
    Block,
    Buffer,
    Fetch,
    For,
    Kernel,
    Program,
    Return,
    Stmt,
    While,
    build,
    substitution,
    visit,
)
from isotach.runtime.binder import Finder
from isotach.runtime.binding import ArrayInput, Binding, Guard, Source, Traced
from isotach.runtime.collector import collector_paused
from isotach.runtime.float_errors import Traps

_RECURSION_LIMIT = 20_000
_tracing = threading.RLock()


class _Interpreter(Trace):
    call, inline, block = calls.call, calls.inline, statements.block


def trace(
    function: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    strict: bool,
    compile_later: Callable[[], Callable[..., Any]],
    watch: Watch,
    is_block: bool,
    traps: Traps | None,
) -> Traced:
    labels = _labels(function, name, args, kwargs)

    def attempt(refuted: set[Hashable], obstacle: str = "") -> Trace:
        t = _Interpreter(name, compile_later, refuted, strict, traps)
        t.memory.interrupted, t.memory.resized_by_signals = interrupts.effects()
        values, named = _arguments(t, labels, args, kwargs)
        with suppress(Ended):
            if obstacle:  # Not even a study may look, or the binding would hold what it has seen.
                result = callbacks.emit(t, function, values, named, Unsupported(obstacle), name, None)
            else:
                result = t.call(function, values, named, is_tail=True)
            t.builder.emit(Return(host.operand(t, result)))
        return t

    def finished() -> Traced:
        t = attempt(set())
        while guesses := (_guesses_seen(t) | snapshots.refuted(t)) - t.refuted:
            t = attempt(t.refuted | guesses)
        guards = list(lifetimes.guards(t))
        if any(guard.expected for guard in guards):
            t = attempt(set(), lifetimes.OBSTACLE)
        elif t.obstacle == protection.RESHAPES:
            t = attempt(set(), t.obstacle)
        t.entry.guards += guards
        _report(t, strict)
        _watch_callbacks(t, watch, is_block)
        return _transformed(t, name, args, kwargs)

    with _room_to_recurse():  # By its end the trace is garbage.
        return finished()


def trace_by(
    run: Callable[[Trace, list[Value], Keywords], Value],
    name: str,
    labels: Sequence[str],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    compile_later: Callable[[], Callable[..., Any]],
) -> Traced:
    """Trace a handler that is the whole call. Its errors are the call's, as Python cannot stand in for it."""
    with _room_to_recurse():
        refuted: set[Hashable] = set()
        while True:
            t = _Interpreter(name, compile_later, refuted, is_strict=False, traps=None)
            values, named = _arguments(t, labels, args, kwargs)
            with suppress(Ended):
                t.builder.emit(Return(host.operand(t, run(t, values, named))))
            if not (guesses := snapshots.refuted(t) - refuted):
                return _transformed(t, name, args, kwargs)
            refuted = refuted | guesses


def _arguments(
    t: Trace, labels: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Value], Keywords]:
    values = [inputs.wrap(t, Source("argument", n, labels[n]), arg) for n, arg in enumerate(args)]
    return values, {key: inputs.wrap(t, Source("argument", key, key), arg) for key, arg in kwargs.items()}


def _transformed(t: Trace, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
    traced = _finish(t, name)
    return t.finish(t, traced, Finder(args, kwargs, {})) if t.finish else traced


def _guesses_seen(t: Trace) -> set[Hashable]:
    """Where the guess at an array's order would show in a new array that Python gets."""
    builder = t.builder
    for name in [
        name for name, buffer in builder.buffers.items() if name in t.escaped and buffer.kind != "argument"
    ]:
        lay_out(builder, name)
    return {place for name, place in t.guessed_orders.items() if name in builder.followed}


@contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Each call in the user's code takes dozens of frames to trace."""
    with _tracing, collector_paused(keeps_all=False):
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def _labels(function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """The name of each positional argument. Raises TypeError if the function does not take these."""
    if function is operator.call:
        target = args[0]
        if isinstance(target, FunctionType):
            return [target.__name__, *_labels(target, name, args[1:], kwargs)]
        function = type(target).__call__
    names, rest = ["self"], "args"
    if isinstance(function, FunctionType):
        try:
            own = inspect.Signature.from_callable(function, follow_wrapped=False)
            own.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}(): {error}") from None
        except ValueError:
            pass
        code = getattr(inspect.unwrap(function), "__code__", function.__code__)
        names = list(code.co_varnames[: code.co_argcount])
        if code.co_flags & inspect.CO_VARARGS:
            rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
    return names + [f"{rest}[{n}]" for n in range(len(args) - len(names))]


def _report(t: Trace, strict: bool) -> None:
    hint = "mark the function with @isotach.callback to run it in Python, or leave out strict=True"
    for name, location, why, number in t.callbacks:
        if strict and isinstance(why, Fails):
            error = CompileError(
                f"'{name}' cannot be compiled: tracing found that {why.reason}", location, hint
            )
            t.builder.functions[number] = partial(_must_raise, t.builder.functions[number], error)
        # What follows from another callback's result, or merely raises, is no fault of its own.
        if why is None or isinstance(why, Unknown | Fails):
            continue
        if strict:
            raise CompileError(f"'{name}' cannot be compiled: {why.reason}", location, hint)
        log.info(f"{location}: '{name}' stays in Python: {why.reason}")


def _must_raise(callback: Callable[..., Any], error: CompileError, *args: Any) -> None:
    """Only running it tells Python's own error from one of the tracer's."""
    callback(*args)
    raise error


def _watch_callbacks(t: Trace, watch: Watch, is_block: bool) -> None:
    unmarked = [each for each in t.callbacks if each.why and not isinstance(each.why, Deferred | Fails)]
    if not unmarked:
        return
    functions = t.builder.functions
    for callback in unmarked:
        functions[callback.function] = watch.timed(functions[callback.function], callback.cause)
    first = next((each for each in unmarked if not isinstance(each.why, Unknown)), None)
    # What only follows from a marked callback's result is no sign that compiling has failed.
    has_kernels = is_block or first is None or any(isinstance(each.why, Deferred) for each in t.callbacks)
    has_kernels = has_kernels or any(
        isinstance(s, Kernel | StencilCall) for s in visit.outer_statements(tuple(t.builder.body))
    )
    watch.traced((first or unmarked[0]).cause, has_kernels)


def _finish(t: Trace, name: str) -> Traced:
    builder = t.builder
    body = lifetimes.released(t, _with_fetches(JumpRemover(builder.names)(builder.body)))
    body, alone = rebinding.resolve_aliases(t, body)
    if body and body[-1] == Return():
        body = body[:-1]
    body, buffers = builder.finish(store_sinking.sunk(t, body))
    if t.traps is not None:
        body = check_merging.merged(body)
    fetched = {stmt.binding for stmt in visit.outer_statements(body) if isinstance(stmt, Fetch)}
    t.entry.guards += heap.alias_guards(t)
    if t.memory.read and any(isinstance(stmt, For | While) for stmt in visit.outer_statements(body)):
        handlers = Source("constant", None, "the signal handlers").apply(interrupts.effects)
        t.entry.guards.append(
            Guard(handlers, "predicate", (t.memory.interrupted, t.memory.resized_by_signals).__eq__)
        )
    t.entry.arrays += [ArrayInput(Source("constant", real, n), n) for n, real in builder.constants.items()]
    # Epochs that were traced and then taken back leave no mark, not even a gap in the numbers.
    epochs = [epoch for epoch in t.epochs if epoch is t.entry or epoch.number in fetched]
    numbers = {epoch.number: number for number, epoch in enumerate(epochs)}
    bound = {array.buffer for epoch in epochs for array in epoch.arrays}
    kept = tuple(
        replace(buffer, epoch=numbers.get(buffer.epoch, 0))
        for buffer in buffers
        if buffer.kind != "argument" or buffer.name in bound
    )
    stored = write_backs.keys(t, body)
    body, temporaries = _completed(t, write_backs.joined(body, builder.functions), numbers)
    program = Program(
        name,
        (*kept, *temporaries),
        tuple(scalar.var for scalar in t.entry.scalars),
        body,
        tuple(held.name for held in t.entry.objects),
    )
    _anticipate(t, epochs[1:])
    conditions = {epoch: _conditions(t, epoch) for epoch in epochs}
    looks = polls.plan(t, name, conditions)
    bindings = tuple(_binding(t, epoch, conditions[epoch]) for epoch in epochs)
    return Traced(
        program,
        bindings,
        tuple(builder.functions),
        orders={name: builder.layouts[name].order[::-1] for name in bound if name in builder.layouts},
        fresh=alone | t.fresh,
        aliased=aliasing.aliased(t) if len(epochs) > 1 else (),
        stored_keys=stored,
        polls=looks,
    )


def _anticipate(t: Trace, later: list[Epoch]) -> None:
    """Require at entry what later bindings will, so that they fail only if a callback changes something."""
    at_entry, layouts, guarded = substitution(t.memory.twins), t.builder.layouts, t.builder.layout_guards
    for epoch in later:
        t.entry.conditions += map(at_entry, t.builder.conditions(epoch.number))
        for name in (array.buffer for array in epoch.arrays if array.buffer in guarded):
            guarded.update(
                {first: guarded[name] for first in t.memory.arrays if layouts[first] is layouts.get(name)}
            )


def _conditions(t: Trace, epoch: Epoch) -> tuple[Any, ...]:
    own = (*epoch.conditions, *t.builder.conditions(epoch.number))
    return tuple(condition for condition in dict.fromkeys(own) if condition is not build.TRUE)


def _binding(t: Trace, epoch: Epoch, conditions: tuple[Any, ...]) -> Binding:
    layouts = t.builder.layout_guards
    guards = [Guard(source, "predicate", layouts[name]) for source, name in epoch.arrays if name in layouts]
    found = tuple(epoch.arrays), tuple(epoch.scalars), tuple(epoch.objects)
    return Binding((*epoch.guards, *guards), *found, conditions)


def _with_fetches(block: Block) -> Block:
    def rewrite(body: Block) -> Iterator[Stmt]:
        for stmt in body:
            if not isinstance(stmt, Refetch):
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, rewrite)
                continue
            epoch = stmt.epoch
            if epoch.guards or epoch.arrays or epoch.scalars or epoch.objects:
                yield Fetch(
                    epoch.number,
                    tuple(array.buffer for array in epoch.arrays),
                    tuple(scalar.var for scalar in epoch.scalars),
                    tuple(held.name for held in epoch.objects),
                    loc=stmt.loc,
                )

    return tuple(rewrite(block))


def _completed(t: Trace, block: Block, numbers: dict[int, int]) -> tuple[Block, list[Buffer]]:
    """The block with its bindings' final numbers and its stencils in full, and their temporaries."""
    temporaries: list[Buffer] = []

    def complete(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            match stmt:
                case Fetch():
                    yield replace(stmt, binding=numbers[stmt.binding])
                case StencilCall():
                    body, own = stmt.lower(stmt, t.builder.names)
                    temporaries.extend(own)
                    yield from body
                case _:
                    yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, complete)

    return tuple(complete(block)), temporaries
