"""From a finished trace with boundaries in it to the program that computes the derivatives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from isotach.backends.base import External, View
from isotach.derivatives import callbacks, ranks, sharing
from isotach.derivatives.fetches import Resolver, Unchanged
from isotach.derivatives.hidden import HiddenInputs
from isotach.derivatives.journal import Recorder
from isotach.derivatives.pointers import PointsTo
from isotach.errors import InternalError
from isotach.frontend.array import dead_code
from isotach.frontend.python.core.state import Trace
from isotach.ir import Block, Expr, Fetch, HostCall, Kernel, Names, ObjectRef, Require, Stmt, visit
from isotach.runtime.binder import Finder
from isotach.runtime.binding import ObjectInput, Traced
from isotach.transforms import differentiation
from isotach.transforms.differentiation import (
    DEFAULT_MEMORY,
    Boundary,
    Budget,
    Context,
    Dependence,
    Flow,
    Linearisation,
)
from isotach.transforms.differentiation.activity import leaves
from isotach.transforms.differentiation.dataflow import mentioned


@dataclass(frozen=True, slots=True, kw_only=True)
class Asked(Boundary):
    is_forward: bool
    memory: int | None


def unreachable(*_: Any) -> NoReturn:
    raise InternalError("a derivative's marker was left in the program")


def finish(t: Trace, traced: Traced, find: Finder, is_whole: bool = False) -> Traced:
    """`is_whole` says that the call is a derivative's own, not that of a program which calls one."""
    program, functions = traced.program, list(traced.functions)
    outer = list(visit.outer_statements(program.body))
    boundaries = [stmt for stmt in outer if isinstance(stmt, Asked)]
    if not boundaries:
        return traced
    repeatable = {s.function for s in outer if type(s) is HostCall and _only_computes(s, functions)}
    context = Context(program.buffer_table(), Names("d."), repeatable, functions)
    views = {name: sharing.view_of(find(source)) for source, name in traced.bindings[0].arrays}
    shapes = {name: tuple(map(t.builder.shapes.canonical, context.shape(name))) for name in views}
    context.shapes = dict(shapes)
    first = {boundary.function: boundary for boundary in reversed(boundaries)}
    inputs = {name for boundary in first.values() for name in leaves(port.element for port in boundary.ports)}
    hidden = HiddenInputs(t, traced, find, inputs, context)
    if _passes_through_python(outer, context, is_whole):
        traced = _closed(t, traced, find, inputs, views, context, is_whole)
    traced = sharing.with_numbers_joined(traced, inputs, find)
    traced = sharing.with_arrays_joined(traced, inputs, views, context)
    program = traced.program
    # Inner ones end first, and so an outer one sees what has become of them.
    ends = [boundary for boundary in boundaries if boundary is not first[boundary.function]]
    for end in {end.function: end for end in ends}.values():
        program, context.shapes = replace(program, buffers=tuple(context.table.values())), dict(shapes)
        context.is_inner = end.function != ends[-1].function
        checked = partial(hidden.checked, is_forward=end.is_forward)
        program = differentiation.between(program, end.function, context, checked)
        if end.is_forward:
            program = differentiation.tangent_linear(program, end.function, context)
            continue
        program = differentiation.between(
            program, end.function, context, partial(ranks.counted_once, context)
        )
        budget = Budget(end.memory or DEFAULT_MEMORY, end.memory is None, partial(ranks.agree, context))
        program = differentiation.adjoint(program, end.function, context, budget)
    body = _without_markers(program.body)
    body, buffers = dead_code.eliminate(body, context.table)
    program = replace(program, buffers=buffers, body=body)
    results = frozenset(name for end in ends for name in end.writes)
    # A step that runs again must read what it read before, so no loop takes over another thread's numbers.
    traced = replace(traced, program=program, functions=tuple(functions), polls={}, recycled=results)
    return _holding(traced, hidden.held)


def _passes_through_python(outer: list[Stmt], context: Context, is_whole: bool) -> bool:
    if is_whole:
        return any(isinstance(stmt, Fetch) or _tells(stmt, context) for stmt in outer)
    # Inside a program a derivative has no callbacks, but the arrays that a loop swaps may be fetched.
    fetched = {name for stmt in outer if isinstance(stmt, Fetch) for name in stmt.buffers}
    places = [place for place, stmt in enumerate(outer) if isinstance(stmt, Asked)]
    return not fetched.isdisjoint(mentioned(tuple(outer[places[0] : places[-1] + 1])))


def _closed(
    t: Trace,
    traced: Traced,
    find: Finder,
    inputs: set[str],
    views: dict[str, View],
    context: Context,
    is_whole: bool,
) -> Traced:
    """The program with all that passes through Python followed, recorded or watched."""
    points_to, recorder = PointsTo(t, traced, find), Recorder(context)
    resolver = Resolver(traced, points_to, inputs, views, context, recorder)
    first, body = resolver.resolved()
    # Where there are several derivatives, what matters to one of them counts.
    given, wanted = list[Expr](), list[Expr]()
    for stmt in visit.outer_statements(body):
        if isinstance(stmt, Asked):
            (wanted if stmt.writes else given).extend(port.element for port in stmt.ports)
    whole = (*first, *body)
    active = Flow(whole, context).active(given, wanted)
    whole = _with_checks(whole, active)
    traced, holders = _with_holders(traced, inputs, context)
    journal, whole = callbacks.watched(
        whole,
        given,
        wanted,
        views,
        points_to,
        context,
        recorder,
        resolver.aliases.groups,
        resolver.keys(),
        is_whole and next(stmt for stmt in body if isinstance(stmt, Asked)).is_forward,
        holders,
    )
    first, body = whole[: len(first)], tuple(resolver.aliases.with_originals(whole[len(first) :]))
    start = next(place + 1 for place, stmt in enumerate(body) if isinstance(stmt, Asked)) if is_whole else 0
    return replace(
        traced, program=replace(traced.program, body=(*journal, *body[:start], *first, *body[start:]))
    )


def _with_holders(
    traced: Traced, inputs: set[str], context: Context
) -> tuple[Traced, list[tuple[ObjectRef, Any]]]:
    """Bind the object that holds each input that is a number, since a callback may read it there."""
    holders, objects = [], []
    for source, variable, _ in traced.bindings[0].scalars:
        if variable.value in inputs and source.parent is not None:
            objects.append(ObjectInput(source.parent, name := context.names.fresh("holder")))
            holders.append((ObjectRef(name), sharing.key_of(source)))
    return _holding(traced, objects), holders


def _holding(traced: Traced, objects: list[ObjectInput]) -> Traced:
    entry, *later = traced.bindings
    program = replace(traced.program, objects=(*traced.program.objects, *(own.name for own in objects)))
    return replace(
        traced, program=program, bindings=(replace(entry, objects=(*entry.objects, *objects)), *later)
    )


def _tells(stmt: Stmt, context: Context) -> bool:
    """Whether it is a call that cannot be made again, and of which the program may learn something."""
    if type(stmt) is not HostCall or stmt.function in context.repeatable:
        return False
    return stmt.kind == "callback" or any(isinstance(result, Expr) for result in stmt.results)


def _only_computes(call: HostCall, functions: list[Any]) -> bool:
    function = functions[call.function]
    moves_data = (
        call.kind == "message"
        or bool(call.writes)
        or (isinstance(function, External) and function.takes_buffers)
    )
    return moves_data and call.kind != "callback"


def _with_checks(block: Block, active: frozenset[str]) -> Block:
    return tuple(
        Require(stmt.condition, stmt.error, stmt.message, loc=stmt.loc)
        if isinstance(stmt, Unchanged)
        else visit.map_blocks(stmt, partial(_with_checks, active=active))
        for stmt in block
        if not isinstance(stmt, Unchanged) or stmt.subject in active
    )


def _without_markers(block: Block) -> Block:
    return tuple(
        stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, _without_markers)
        for stmt in block
        if not isinstance(stmt, Boundary | Linearisation | Dependence)
    )
