"""A program with host calls to the running `Search`: around each stretch, and wherever values are used."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from isotach.errors import Location
from isotach.ir import (
    Assign,
    Block,
    BufferRef,
    Expr,
    Fetch,
    For,
    HostCall,
    Kernel,
    ObjectRef,
    Operand,
    Return,
    Stmt,
    While,
    build,
    visit,
)
from isotach.runtime.binder import unseen_steps
from isotach.runtime.binding import Traced
from isotach.tools.nans.finding import BadNumberError
from isotach.tools.nans.origins import is_tracked
from isotach.tools.nans.search import Search, Session
from isotach.tools.nans.stretches import Outline, Stretch

# Each loop around a statement: where it stands, and the variable that counts its iterations.
_Loops = tuple[tuple[Location | None, Expr], ...]


class _Thread(threading.local):
    search: Search | None = None


_thread = _Thread()


def searched(
    session: Session, backend: str, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`run(args, kwargs)` calls a program that has the probes."""
    outer, _thread.search = _thread.search, (search := Search(session, backend, args, kwargs))
    try:
        result = run(args, kwargs)
    except Exception as error:
        search.unmark()
        if not (session.is_over or isinstance(error, BadNumberError)) and (found := search.before_failure()):
            error.add_note(f"Before this, a bad number was made:\n{found}")
        raise
    finally:
        _thread.search = outer
        search.unmark()
    if not session.is_over:
        search.use((), True)
    return result


def _call(method: Callable[..., None], *values: Any) -> None:
    search = _thread.search
    if search and not search.session.is_over:
        method(search, *values)


def _hold(search: Search, names: list[str], *objects: Any) -> None:
    search.objects.update(zip(names, objects, strict=True))


def with_probes(traced: Traced) -> Traced:
    prober = _Prober(traced)
    body = tuple(prober.block(prober.outline.body, ()))
    # A probe also takes the variables that no path has assigned yet, and which will not be read.
    unset = visit.read_before_assigned(body, {var.value for var in traced.program.scalars})
    outer = [stmt for stmt in visit.outer_statements(body) if isinstance(stmt, Assign)]
    types = {stmt.name: stmt.value.dtype for stmt in outer if stmt.name in unset}
    zeros = [Assign(name, build.cast(build.ZERO, dtype)) for name, dtype in types.items()]
    program = replace(traced.program, body=(*zeros, *body))
    return replace(traced, program=program, functions=tuple(prober.functions))


class _Prober:
    def __init__(self, traced: Traced) -> None:
        self.outline, self.functions = Outline(traced), [*traced.functions]
        self._bindings, self._table = traced.bindings, traced.program.buffer_table()

    def _probe(self, method: Callable[..., None], facts: Iterable[Any], *operands: Operand) -> HostCall:
        self.functions.append(partial(_call, method, *facts))
        return HostCall("library", len(self.functions) - 1, "check", operands)

    def _tracked(self, operands: Iterable[Operand | None]) -> dict[str, Operand]:
        """The buffers and variables among these that can hold NaN, by name."""
        found: dict[str, Operand] = {}
        for operand in operands:
            if isinstance(operand, BufferRef) and is_tracked(self._table[operand.buffer].dtype):
                found[operand.buffer] = operand
            elif isinstance(operand, Expr) and operand.op == "var" and is_tracked(operand.dtype):
                found[operand.value] = operand
        return found

    def _use(self, operands: Iterable[Operand | None], sees_arguments: bool) -> Iterator[Stmt]:
        if (values := self._tracked(operands)) or sees_arguments:
            yield self._probe(Search.use, (list(values), sees_arguments), *values.values())

    def block(self, block: Block, loops: _Loops) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Kernel):
                yield from self._stretch(stmt, loops)
            elif isinstance(stmt, HostCall):
                yield from self._host_call(stmt, loops)
            elif isinstance(stmt, Return):
                yield from (*self._use([stmt.value], False), stmt)
            elif isinstance(stmt, Fetch):
                yield from (*self._objects(stmt), stmt)
            elif isinstance(stmt, For | While):
                count = build.var(self.outline.names.fresh("count"))
                body = self.block(stmt.body, (*loops, (stmt.loc, count)))
                step = Assign(count.value, count + 1), *self._use((), not loops)
                yield from (Assign(count.value, build.const(-1)), replace(stmt, body=(*step, *body)))
            else:
                yield visit.map_blocks(stmt, partial(self.block, loops=loops))

    def _stretch(self, kernel: Kernel, loops: _Loops) -> Block:
        stretch = Stretch(kernel.body, [place for place, _ in loops], self.outline)
        made = self._tracked([*map(BufferRef, stretch.born), *stretch.assigned])
        if not (made or self._tracked(map(BufferRef, stretch.written))):
            return kernel.body
        stretch.operands = [*stretch.inputs, *made]
        arrays = list(map(BufferRef, stretch.inputs))
        numbers = *stretch.reach.parameters, *(count for _, count in loops), *stretch.program.scalars
        before = self._probe(Search.before_stretch, [stretch], *numbers, *arrays)
        return before, *kernel.body, self._probe(Search.after_stretch, [stretch], *arrays, *made.values())

    def _host_call(self, stmt: HostCall, loops: _Loops) -> Iterator[Stmt]:
        if stmt.kind == "library" and stmt.name == "print":
            # Its buffers also have values for the points that do not print.
            yield stmt
            return
        has_outputs = stmt.writes or any(isinstance(result, Expr) for result in stmt.results)
        if stmt.kind != "library" or not has_outputs:
            yield from (*self._use(stmt.args, stmt.kind == "callback"), stmt)
            return
        # It may also work in place, on what a kernel has stored.
        inputs = self._tracked(stmt.args)
        inputs = {n: v for n, v in inputs.items() if n not in stmt.writes or n in self.outline.stored}
        outputs = self._tracked([*map(BufferRef, stmt.writes), *stmt.results])
        facts = stmt, [place for place, _ in loops], list(outputs), self.outline.visible, self._bindings
        yield self._probe(Search.before_library, [list(inputs)], *inputs.values())
        yield stmt
        yield self._probe(Search.after_library, facts, *(count for _, count in loops), *outputs.values())

    def _objects(self, stmt: Fetch) -> Iterator[Stmt]:
        roots = (unseen_steps(source, {})[0] for source, _ in self._bindings[stmt.binding].arrays)
        if names := list(dict.fromkeys(root.key for root in roots if root.step == "object")):
            yield self._probe(_hold, [names], *map(ObjectRef, names))
