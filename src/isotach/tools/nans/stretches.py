"""A program cut into stretches: runs of outer statements that call no Python, and so can be run again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotach.backends.interpreter import Frame, Interpreter
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Break,
    Buffer,
    BufferRef,
    Continue,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    Names,
    ObjectRef,
    Operand,
    Parallel,
    Program,
    Rebind,
    Require,
    Return,
    Stmt,
    While,
    build,
    visit,
    walk,
)
from isotach.ir.ops import INEXACT
from isotach.ir.types import FLOATS
from isotach.runtime.binding import Traced
from isotach.runtime.dispatch import Dispatcher
from isotach.tools.subject import bare_dispatcher
from isotach.transforms.loop_outlining import may_outline, mentions


class Stretch:
    """A program of its own, which takes its inputs from a frame and leaves there what others need."""

    def __init__(self, name: str, body: Block, table: Mapping[str, Buffer], everywhere: Counter[str]) -> None:
        here, inside = mentions(body), list(visit.statements(body))
        made = dict.fromkeys(stmt.buffer for stmt in inside if isinstance(stmt, Allocate))
        self.inputs = [name for name in buffers_in(body) if name not in made]
        self.born = [name for name in made if everywhere[name] > here[name]]
        self.read, self.written = visit.buffers_read(body), visit.buffers_written(body)
        outer = [stmt for stmt in visit.outer_statements(body) if isinstance(stmt, Assign)]
        assigned = {stmt.name: build.var(stmt.name, stmt.value.dtype) for stmt in outer}
        own = {stmt.name for stmt in inside if isinstance(stmt, Assign)} - assigned.keys()
        own |= {stmt.axis.name for stmt in inside if isinstance(stmt, For)}
        own |= {axis.name for stmt in inside if isinstance(stmt, Parallel) for axis in stmt.axes}
        certain: set[str] = set()
        needed = visit.read_before_assigned(body, certain) - own
        self.assigned = [var for n, var in assigned.items() if everywhere[n] > here[n] or n in needed]
        scalars = [node for node in visit.nodes(body) if node.op == "var" and node.value in needed]
        scalars += [var for var in self.assigned if var.value not in certain]
        buffers = [Buffer(name, table[name].dtype, table[name].rank) for name in self.inputs]
        buffers += [replace(table[n], kind="result") if n in self.born else table[n] for n in made]
        self.program = Program(name, tuple(buffers), tuple(dict.fromkeys(scalars)), body)
        # For each array that it writes, whether that has been finite in every run so far.
        self.finite: dict[str, bool] = {}
        self._dispatcher: Dispatcher | None = None

    def scalars(self, frame: Frame) -> dict[str, Any]:
        """A variable that no path has assigned yet will not be read either."""
        return {
            var.value: frame.variables.get(var.value, np.dtype(var.dtype).type(0))
            for var in self.program.scalars
        }

    def run(self, frame: Frame, backend: str, fma: bool) -> None:
        arrays = [frame.buffers[name] for name in self.inputs]
        values = (*arrays, *[number.item() for number in self.scalars(frame).values()])
        if self._dispatcher is None:
            operands: tuple[Operand, ...] = (*map(BufferRef, self.born), *self.assigned)
            out = ObjectRef("%outputs")
            ending = (HostCall("library", 0, "outputs", operands, (out,)), Return(out)) if operands else ()
            program = replace(self.program, body=self.program.body + ending)
            self._dispatcher = bare_dispatcher(program, self.inputs, values, backend, fma, (_as_tuple,))
        outputs = self._dispatcher.call(values, {}) or ()
        frame.buffers.update(zip(self.born, outputs, strict=False))
        for var, value in zip(self.assigned, outputs[len(self.born) :], strict=True):
            frame.variables[var.value] = np.dtype(var.dtype).type(value)


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


def buffers_in(body: Block) -> list[str]:
    """The buffers that statements name."""
    names = [name for stmt in visit.statements(body) for name in visit.buffers_named(stmt)]
    nodes = [node for node in visit.nodes(body) if node.op in ("load", "size")]
    return list(dict.fromkeys([*names, *(n.value if n.op == "load" else n.value[0] for n in nodes)]))


class Outline:
    """A program in which each stretch has become one Kernel, for an Interpreter to run."""

    def __init__(self, traced: Traced) -> None:
        self._name, self._table = traced.program.name, traced.program.buffer_table()
        self._names = Names("check.")
        body = tuple(self._hoisted(traced.program.body))
        later = (test for binding in traced.bindings[1:] for test in binding.conditions)
        self._everywhere = mentions((*body, *(Require(test, "", "") for test in later)))
        # By the id of the Kernel that stands for each.
        self.stretches: dict[int, Stretch] = {}
        self.program = replace(traced.program, body=tuple(self._cut(body, in_loop=False)))
        self.liveness = Interpreter(self.program).liveness
        self.stored = frozenset(name for stretch in self.stretches.values() for name in stretch.written)

    def _hoisted(self, block: Block) -> Iterator[Stmt]:
        """Arithmetic moves into assignments, so that stretches do all of it, with the kernels' own bits."""
        for stmt in block:
            before: list[Stmt] = []

            def named(value: Expr, stmt: Stmt = stmt, before: list[Stmt] = before) -> Expr:
                is_float = value.dtype in FLOATS and value.op not in ("var", "const")
                if not is_float and not any(node.op in INEXACT for node in walk((value,))):
                    return value
                before.append(Assign(name := self._names.fresh("value"), value, loc=stmt.loc))
                return build.var(name, value.dtype)

            if isinstance(stmt, If | While | For | HostCall | Return):
                stmt = visit.map_own_exprs(visit.map_blocks(stmt, self._hoisted), named)
            if isinstance(stmt, While) and before:
                leave = If(stmt.condition, (), (Break(),), loc=stmt.loc)
                yield While(build.TRUE, (*before, leave, *stmt.body), loc=stmt.loc)
            else:
                yield from (*before, stmt)

    def _cut(self, block: Block, in_loop: bool) -> Iterator[Stmt]:
        run: list[Stmt] = []
        named: set[str] = set()
        for stmt in block:
            is_plain = self._is_plain(stmt, in_loop)
            # Within a stretch, a name stands for one piece of memory.
            if run and (not is_plain or (isinstance(stmt, Allocate) and stmt.buffer in named)):
                yield self._stretch(tuple(run))
                run, named = [], set()
            if is_plain:
                run.append(stmt)
                named.update(buffers_in((stmt,)))
            else:
                is_inner = in_loop or isinstance(stmt, For | While)
                yield visit.map_blocks(stmt, partial(self._cut, in_loop=is_inner))
        if run:
            yield self._stretch(tuple(run))

    def _stretch(self, body: Block) -> Kernel:
        kernel = Kernel("stretch", body)
        self.stretches[id(kernel)] = Stretch(self._name, body, self._table, self._everywhere)
        return kernel

    def _is_plain(self, stmt: Stmt, in_loop: bool) -> bool:
        if isinstance(stmt, Kernel | Assign | Allocate | Require):
            return True
        inside = list(visit.outer_statements((stmt,)))
        if any(isinstance(other, HostCall | Fetch | Return | Rebind) for other in inside) or _jumps(stmt):
            return False
        # A time loop is checked at each step, so that only one step is ever replayed.
        if not in_loop and any(map(_is_time_loop, inside)):
            return False
        here = mentions((stmt,))
        return all(here[s.buffer] == self._everywhere[s.buffer] for s in inside if isinstance(s, Allocate))


def _is_time_loop(stmt: Stmt) -> bool:
    if not isinstance(stmt, For | While) or (isinstance(stmt, For) and may_outline(stmt)):
        return False
    return any(isinstance(inner, Parallel) for inner in visit.statements(stmt.body))


def _jumps(stmt: Stmt) -> bool:
    """Whether it may leave a loop that is around it."""
    if isinstance(stmt, If):
        return any(map(_jumps, stmt.then + stmt.orelse))
    return isinstance(stmt, Break | Continue)
