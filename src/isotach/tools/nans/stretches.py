"""A program cut into stretches: runs of outer statements that call no Python, and so can be run again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Break,
    Buffer,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    Names,
    Parallel,
    Program,
    Rebind,
    Require,
    Return,
    Stmt,
    Store,
    While,
    build,
    visit,
    walk,
)
from isotach.ir.groups import rebound_together
from isotach.ir.ops import INEXACT
from isotach.ir.types import FLOATS
from isotach.runtime.binding import Traced
from isotach.tools.nans.reach import Reach
from isotach.transforms.loop_outlining import may_outline
from isotach.transforms.parallelisation import mentions
from isotach.transforms.structuring import jumps


class Stretch:
    """As a program of its own, and with what its runs so far have shown."""

    def __init__(self, body: Block, loops: Sequence[Location | None], outline: Outline) -> None:
        table, everywhere = outline.table, outline.everywhere
        self.loops, self.bindings, self.visible = loops, outline.traced.bindings, outline.visible
        here, inside = mentions(body), list(visit.statements(body))
        made = dict.fromkeys(stmt.buffer for stmt in inside if isinstance(stmt, Allocate))
        self.inputs = [name for name in buffers_in(body) if name not in made]
        self.read, self.written = visit.buffers_read(body), visit.buffers_written(body)
        self.born = [name for name in made if everywhere[name] > here[name] and name in self.written]
        # Only of these does a replay need what they held before.
        self.overwritten = _overwritten(body, set())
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
        self.program = Program(outline.traced.program.name, tuple(buffers), (*dict.fromkeys(scalars),), body)
        # The names of the values that its second probe takes.
        self.operands: list[str] = []
        self.reach = Reach(self.program, set(self.inputs))
        self.boxes = lru_cache(maxsize=256)(self.reach.boxes)
        self.has_only_arguments = all(table[name].kind == "argument" for name in self.inputs)
        # A `Watch` for each set of bounds and arrays.
        self.watches: dict[Any, Any] = {}
        # Whether old NaNs are to be marked before the next run, and whether any run has left one alone.
        self.needs_marks, self.keeps_nans = True, False


def _overwritten(block: Block, read: set[str]) -> set[str]:
    """The buffers that may be stored to after they have been read. Adds to `read`."""
    found: set[str] = set()
    for stmt in block:
        if isinstance(stmt, For | While):
            read.update(visit.buffers_read((stmt,)))
        read.update(load.value for load in visit.loads(visit.own_exprs(stmt)))
        if isinstance(stmt, Store) and stmt.buffer in read:
            found.add(stmt.buffer)
        for inner in visit.blocks(stmt):
            found |= _overwritten(inner, read)
    return found


def buffers_in(body: Block) -> list[str]:
    """The buffers that statements name."""
    names = [name for stmt in visit.statements(body) for name in visit.buffers_named(stmt)]
    return list(dict.fromkeys(names + visit.buffers_of(visit.nodes(body))))


class Outline:
    """A program's body in which each stretch has become one Kernel."""

    def __init__(self, traced: Traced) -> None:
        self.traced, self.table = traced, traced.program.buffer_table()
        self.names = Names("check.")
        body = tuple(self._hoisted(traced.program.body))
        later = (test for binding in traced.bindings[1:] for test in binding.conditions)
        self.everywhere = mentions((*body, *(Require(test, "", "") for test in later)))
        self.body = tuple(self._cut(body, in_loop=False))
        self.stored = frozenset(stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Store))
        # The buffers that may hold the caller's arrays.
        arguments = frozenset(name for name, buffer in self.table.items() if buffer.kind == "argument")
        swapped = rebound_together(list(visit.outer_statements(body)))
        self.visible = arguments.union(*(group for group in swapped if not arguments.isdisjoint(group)))

    def _hoisted(self, block: Block) -> Iterator[Stmt]:
        """Arithmetic moves into assignments, so that stretches do all of it."""
        for stmt in block:
            before: list[Stmt] = []

            def named(value: Expr, stmt: Stmt = stmt, before: list[Stmt] = before) -> Expr:
                is_float = value.dtype in FLOATS and value.op not in ("var", "const")
                if not is_float and not any(node.op in INEXACT for node in walk((value,))):
                    return value
                before.append(Assign(name := self.names.fresh("value"), value, loc=stmt.loc))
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
                yield Kernel("stretch", tuple(run))
                run, named = [], set()
            if is_plain:
                run.append(stmt)
                named.update(buffers_in((stmt,)))
            else:
                is_inner = in_loop or isinstance(stmt, For | While)
                yield visit.map_blocks(stmt, partial(self._cut, in_loop=is_inner))
        if run:
            yield Kernel("stretch", tuple(run))

    def _is_plain(self, stmt: Stmt, in_loop: bool) -> bool:
        if isinstance(stmt, Kernel | Assign | Allocate | Require):
            return True
        inside = list(visit.outer_statements((stmt,)))
        if any(isinstance(other, HostCall | Fetch | Return | Rebind) for other in inside) or jumps((stmt,)):
            return False
        # A time loop is checked at each step, so that only one step is ever replayed.
        if not in_loop and any(map(_is_time_loop, inside)):
            return False
        here = mentions((stmt,))
        return all(here[s.buffer] == self.everywhere[s.buffer] for s in inside if isinstance(s, Allocate))


def _is_time_loop(stmt: Stmt) -> bool:
    if not isinstance(stmt, For | While) or (isinstance(stmt, For) and may_outline(stmt)):
        return False
    return any(isinstance(inner, Parallel) for inner in visit.statements(stmt.body))
