"""Callbacks inside a derivative. Each runs once, and is watched, so that none is on a differentiated path."""

from __future__ import annotations

import ctypes
import io
import mmap
from array import ArrayType
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from operator import is_
from typing import Any

import numpy as np

from isotach import labels
from isotach.backends.base import KeepsArrays, View
from isotach.derivatives.journal import JOURNAL, POSITION, Journal, Recorder, Role
from isotach.derivatives.pointers import Held, PointsTo, Real, operand_names
from isotach.derivatives.reach import Reach, members
from isotach.derivatives.sharing import view_of
from isotach.errors import CompileError, Location
from isotach.frontend.python.memory import write_backs
from isotach.ir import (
    Assign,
    Block,
    BufferRef,
    Expr,
    For,
    HostCall,
    Kernel,
    ObjectRef,
    Stmt,
    While,
    build,
    visit,
)
from isotach.ir.derivatives import is_continuous
from isotach.runtime import layout
from isotach.transforms.differentiation import Context, Flow
from isotach.transforms.differentiation.activity import no_derivative
from isotach.transforms.differentiation.dataflow import needed_for

# The methods of a container that put something in it.
_ADDING = frozenset({"append", "extend", "insert", "update", "setdefault", "__setitem__"})
# These keep numbers as bytes, so nothing shows whether a callback has left one there.
_PACKED = (ArrayType, bytearray, io.BytesIO, mmap.mmap, ctypes.Array, ctypes.Structure)
# The library calls that only pass objects on, or tell their size.
_PASSING = frozenset({"carry", "release", "result", "list", "dict", "len", "is", "in"})
_LEFT = "a callback that can reach an input has changed its operand"


def _owner(array: Any) -> Any:
    return array.base if isinstance(array, np.ndarray) and array.base is not None else array


def _shares(array: Any, others: Iterable[Any]) -> bool:
    view = view_of(array)
    return any(other is array or layout.may_share(view, view_of(other)) for other in others)


def _is_unchanged(array: Any, saved: Any) -> bool:
    return bool(np.array_equal(labels.on_host(array), saved, equal_nan=saved.dtype.kind in "fc"))


def _changed(before: dict[Any, Any], after: dict[Any, Any]) -> set[Any]:
    if len(before) == len(after) and all(map(is_, before.values(), after.values())):
        return set()
    return {
        key for key in before.keys() | after.keys() if before.get(key, before) is not after.get(key, after)
    }


def _can_be_locked(array: np.ndarray[Any, Any]) -> bool:
    """NumPy never makes an array writable again if it borrows its memory, as from PyTorch."""
    with suppress(ValueError):
        array.flags.writeable = True
        return True
    return False


@dataclass(frozen=True)
class _Watched:
    function: Callable[..., Any]
    name: str
    reason: str
    location: Location | None
    # Whether an operand depends on an input, and whether an output varies with the result.
    is_given_varied: bool
    is_useful: bool
    # How many arrays come before the operands. The program takes up what the callback makes of those.
    followed: int

    # The attributes and keys by which the program finds what an output varies with.
    keys: frozenset[Any]
    # The names that its operands vary with, and those that vary with its result.
    sources: frozenset[str]
    targets: frozenset[str]

    def __call__(self, journal: Journal, *values: Any) -> Any:
        followed, operands = list(map(view_of, values[: self.followed])), values[self.followed :]
        reach = Reach((self.function, *operands))
        objects, arrays = reach.objects, reach.arrays()
        near = [(array, role) for array, role in journal.watched() if _shares(array, arrays)]
        is_varied = self.is_given_varied or any(role.is_varied for _, role in near)
        is_varied = is_varied or not journal.varied.isdisjoint(
            (*self.sources, *(role.path for _, role in near))
        )
        is_varied = is_varied or not journal.tainted.keys().isdisjoint(
            (*objects, *(id(_owner(a)) for a in arrays))
        )
        is_varied = is_varied or any(
            reach.can_read(owner, key) for (_, key), owner in journal.holders.items()
        )
        if is_varied and self.is_useful:
            raise self._error()
        fixed = [
            (array, np.array(labels.on_host(array)))
            for array, role in near
            if (is_varied and role.is_useful) or (role.is_needed and view_of(array) not in followed)
        ]
        held = {key: members(value) for key, value in objects.items() if is_varied}
        active = [array for array, role in near if is_varied and role.is_useful and role.is_needed]
        with self._read_only([a for a in arrays if isinstance(a, np.ndarray) and _shares(a, active)]):
            result = self.function(*operands)
        changes = {key: _changed(before, members(objects[key])) for key, before in held.items()}
        if not all(map(self.keys.isdisjoint, changes.values())) or not all(starmap(_is_unchanged, fixed)):
            raise self._error()
        journal.tainted |= {key: objects[key] for key, changed in changes.items() if changed}
        if is_varied:
            journal.varied |= self.targets
            journal.tainted |= {key: value for key, value in objects.items() if isinstance(value, _PACKED)}
            open_ = (_owner(a) for a in arrays if view_of(a).writeable and not _shares(a, active))
            journal.tainted |= {id(owner): owner for owner in open_}
        return result

    def _error(self) -> CompileError:
        return no_derivative(self.name, self.location, self.reason)

    @contextmanager
    def _read_only(self, arrays: list[np.ndarray[Any, Any]]) -> Iterator[None]:
        """A write may leave every value as it is, and still have a derivative."""
        writable = [array for array in arrays if array.flags.writeable]
        if not all(map(_can_be_locked, writable)):
            raise CompileError(
                f"{self.name!r} is given an array on borrowed memory, whose changes cannot be watched",
                self.location,
                hint="pass the view array[...] in its place",
            )
        for array in writable:
            array.flags.writeable = False
        try:
            yield
        except ValueError as error:
            if writable and "read-only" in str(error):
                raise self._error() from error
            raise
        finally:
            for array in sorted(writable, key=lambda array: isinstance(array.base, np.ndarray)):
                array.flags.writeable = True


def watched(
    body: Block,
    inputs: list[Expr],
    outputs: list[Expr],
    views: Mapping[str, View],
    points_to: PointsTo,
    context: Context,
    recorder: Recorder,
    uncertain: Container[str],
    found_by: Mapping[str, Iterable[Any]],
    is_forward: bool,
    holders: Sequence[tuple[ObjectRef, Any]],
) -> tuple[Block, Block]:
    """The statements that open the journal, if it is needed, and the program with each callback watched.

    `holders` has the object and the key of each input that is a number in an object.
    """
    flow, written = Flow(body, context), set(visit.buffers_written(body))
    varied, useful = flow.varied(inputs), flow.useful(outputs)
    needed = needed_for(body, outputs)
    roles = {
        name: Role(name, name in varied, name in useful, name in written)
        for name in needed | varied
        if name in context.table
    }
    if is_forward:
        # Each of the caller's arrays that gets written is an output of the tangent-linear model.
        for name in views:
            if is_continuous(context.table[name].dtype):
                role = roles.get(name) or Role(name, False, False, False, is_needed=False)
                roles[name] = role._replace(is_useful=True)

    keys = frozenset(key for name, own in found_by.items() if name in useful for key in own)

    def made_by(call: HostCall) -> frozenset[str]:
        return frozenset(flow.onward(operand_names(call.results)))

    calls = [stmt for stmt in visit.outer_statements(body) if isinstance(stmt, HostCall)]
    has_callbacks = any(call.kind == "callback" for call in calls)
    # Only the run tells whether these depend on an input, through what a callback can reach.
    sources = (call for call in calls if type(call) is HostCall and call.function not in context.repeatable)
    doubtful = flow.onward(name for call in sources for name in operand_names(call.results))

    def reached(call: HostCall) -> list[str]:
        """The buffers that it can get at in this call."""
        targets = [
            target
            for arg in call.args
            if isinstance(arg, ObjectRef)
            for target in points_to.of_name(arg.object)
        ]
        roots = (context.functions[call.function], *(t.value for t in targets if isinstance(t, Real)))
        near = list(map(view_of, Reach(roots).arrays()))
        names = [
            *visit.buffers_named(call),
            *(t.buffer for t in targets if isinstance(t, Held) and t.buffer in views),
        ]
        names += (
            name for name, view in views.items() if any(layout.may_share(view, other) for other in near)
        )
        return [name for name in dict.fromkeys(names) if name in roles]

    def callback(call: HostCall, in_loop: bool) -> Iterator[Stmt]:
        is_given_varied, near = not varied.isdisjoint(operand_names(call.args)), reached(call)
        is_varied = is_given_varied or not varied.isdisjoint(near)
        is_useful = any(isinstance(result, ObjectRef) and result.object in useful for result in call.results)
        if is_varied and is_useful:
            raise no_derivative(call.name, call.loc, call.reason)
        followed = [
            name
            for name in near
            if name in needed
            and name not in uncertain
            and not (is_varied and name in useful)
            and (name not in views or views[name].writeable)
        ]
        own = _Watched(
            context.functions[call.function],
            call.name,
            call.reason,
            call.loc,
            is_given_varied,
            is_useful,
            len(followed),
            keys,
            operand_names(call.args),
            made_by(call),
        )
        recorder.is_used = True
        operands = (JOURNAL, *map(BufferRef, followed), *call.args)
        yield replace(call, function=context.function(own), args=operands, writes=tuple(followed))
        yield from recorder.arrays(followed * in_loop, followed, call.loc)

    def noted(call: HostCall) -> Iterator[Stmt]:
        """Tell the journal where the call has put a number or an object that depends on an input."""
        names = operand_names(arg for arg in call.args if not isinstance(arg, BufferRef))
        if varied.isdisjoint(names) and doubtful.isdisjoint(names):
            return
        note: Callable[..., None]
        if write_backs.is_store(call):
            note, operands = partial(_note_stores, context.functions[call.function]), call.args
        elif call.name in _ADDING:
            note, operands = partial(Journal.hold, key=None), call.args[:1]
        else:
            return
        note = partial(_if_varied, names, note) if varied.isdisjoint(names) else note
        yield recorder.call(note, "hold", operands, call.loc)

    def looked_into(call: HostCall) -> Iterator[Stmt]:
        """Ask the journal whether a callback has left something that varies in what the call reads."""
        if call.results and (given := [arg for arg in call.args if isinstance(arg, ObjectRef)]):
            error = not useful.isdisjoint(operand_names(call.results)) and no_derivative(
                call.name, call.loc, _LEFT
            )
            yield recorder.call(partial(_take_out, error or None, made_by(call)), "look", given, call.loc)

    def rewritten(block: Block, in_loop: bool) -> Iterator[Stmt]:
        for stmt in block:
            if type(stmt) is not HostCall or stmt.function in context.repeatable | recorder.own:
                inner = partial(rewritten, in_loop=in_loop or isinstance(stmt, For | While))
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, inner)
                continue
            for name in visit.buffers_named(stmt) if has_callbacks else ():
                if name in roles and name not in views:
                    yield recorder.call(partial(_watch, roles[name]), "watch", (BufferRef(name),), stmt.loc)
            if has_callbacks and stmt.kind == "library" and stmt.name not in _PASSING:
                yield from looked_into(stmt)
            yield from callback(stmt, in_loop) if stmt.kind == "callback" else (stmt,)
            yield from noted(stmt) if has_callbacks and stmt.kind == "library" else ()

    body = tuple(rewritten(body, False))
    if not recorder.is_used:
        return (), body
    given, loc = [name for name in views if name in roles], body[0].loc
    start = context.function(KeepsArrays(partial(Journal, [roles[name] for name in given])))
    journal = HostCall("library", start, "journal", tuple(map(BufferRef, given)), (JOURNAL,), loc=loc)
    held = (
        recorder.call(partial(Journal.hold, key=key), "hold", (owner,), loc)
        for owner, key in holders
        if has_callbacks
    )
    return (journal, Assign(POSITION.value, build.ZERO, loc=loc), *held), body


def _take_out(error: CompileError | None, targets: frozenset[str], journal: Journal, *operands: Any) -> None:
    if any(isinstance(given, list | dict) and id(given) in journal.tainted for given in operands):
        if error:
            raise error.with_traceback(None)
        journal.varied |= targets


def _if_varied(names: frozenset[str], note: Callable[..., None], journal: Journal, *operands: Any) -> None:
    if not journal.varied.isdisjoint(names):
        note(journal, *operands)


def _note_stores(store: Any, journal: Journal, *operands: Any) -> None:
    for owner, key, value in write_backs.described(store, operands, None):
        if not isinstance(value, int | np.ndarray):
            journal.hold(owner, key)


def _watch(role: Role, journal: Journal, array: Any) -> None:
    journal.watch(role, array)
