"""Scheduled statements as C, for every dialect."""

from __future__ import annotations

from collections.abc import Mapping

from isotach.analysis.stages import Overlaps, Stage
from isotach.backends.c import Printer
from isotach.backends.c.values import Memory, Scope, ValueWriter
from isotach.errors import InternalError
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Break,
    Continue,
    For,
    If,
    Parallel,
    Require,
    Stmt,
    Store,
    While,
    visit,
)
from isotach.ir.types import INDEX
from isotach.schedule.rows import vectorises


class StatementWriter(ValueWriter):
    def __init__(
        self, printer: Printer, memory: Mapping[str, Memory], variables: Mapping[str, str], overlaps: Overlaps
    ) -> None:
        super().__init__(printer, memory, variables)
        self._overlaps = overlaps

    def short_loop(self) -> list[str]:
        """The lines that come before a loop that seldom takes many passes."""
        return []

    def poll(self, loop: While) -> list[str]:
        """The lines by which an iteration looks for Ctrl-C. What they need ahead of the loop is emitted."""
        return []

    def declare(self, block: Block) -> None:
        """Declare the variables that a block assigns, but for those of its rows."""
        for name, dtype in _assigned(block).items():
            self.variables[name] = self.fresh("x")
            zero = "{0}" if dtype.startswith("complex") else "0"
            self.line(f"{self.printer.type(dtype)} {self.variables[name]} = {zero};")

    def block(self, block: Block) -> None:
        for stmt in block:
            self.statement(stmt)

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Assign():
                self.line(f"{self.variables[stmt.name]} = {self.value(stmt.value)};")
                self.forget(variables=(stmt.name,))
            case Store():
                value = self.value(stmt.value)
                self.line(f"{self.element(stmt.buffer, stmt.indices)} = {value};")
                self.forget(buffers=(stmt.buffer, *self._overlaps.get(stmt.buffer, ())))
                self.recall(stmt.buffer, stmt.indices, stmt.value.dtype, value)
            case Require():
                self.line(f"if (!{self.value(stmt.condition)}) {self.fail(stmt.message)}")
            case If():
                self._branch(stmt)
            case While():
                poll = self.poll(stmt)
                with self.scope(*self.short_loop(), "while (1)", scope=self._scope(stmt.body, is_loop=True)):
                    self.line(f"if (!{self.value(stmt.condition)}) break;")
                    self.scopes[-1].lines += poll
                    self.block(stmt.body)
            case For():
                header = self.loop_header(stmt.axis, stmt.backward)
                with self.scope(header, scope=self._scope(stmt.body, stmt.axis.name, is_loop=True)):
                    self.block(stmt.body)
            case Parallel():
                self.row(stmt)
            case Break() | Continue():
                self.line("break;" if isinstance(stmt, Break) else "continue;")
            case _:
                raise InternalError(f"a schedule holds a {type(stmt).__name__}")

    def _branch(self, stmt: If) -> None:
        halves: list[str] = []
        with self.scope(f"if ({self.value(stmt.condition)})", scope=self._scope(stmt.then), into=halves):
            self.block(stmt.then)
        if stmt.orelse:
            with self.scope("else", scope=self._scope(stmt.then + stmt.orelse), into=halves):
                self.block(stmt.orelse)
        self.scopes[-1].lines += halves

    def _scope(self, body: Block, *axes: str, is_loop: bool = False, certain: bool = False) -> Scope:
        inside = list(visit.statements(body))
        variables = {*axes, *(stmt.name for stmt in inside if isinstance(stmt, Assign))}
        stored = {stmt.buffer for stmt in inside if isinstance(stmt, Store)}
        buffers = stored.union(*(self._overlaps.get(name, ()) for name in stored))
        return Scope(variables, buffers, certain, is_loop)

    def loop_header(self, axis: Axis, backward: bool = False) -> str:
        start, stop = self.value(axis.start), self.value(axis.stop)
        kind, name = self.printer.type(INDEX), self.fresh("i")
        self.variables[axis.name] = name
        if backward:
            return f"for ({kind} {name} = {stop} - 1, {name}_end = {start}; {name} >= {name}_end; {name}--)"
        return f"for ({kind} {name} = {start}, {name}_end = {stop}; {name} < {name}_end; {name}++)"

    def row(self, row: Parallel) -> None:
        """A loop over one axis, or a single point."""
        outer = dict(self.variables)
        if row.axes:
            self._vector_row(row)
        else:
            with self.scope(scope=self._scope(row.body)):
                self._point(row.body)
        self.variables = outer

    def _point(self, body: Block) -> None:
        self.declare(body)
        self.block(body)

    def _vector_row(self, row: Parallel) -> None:
        (axis,) = row.axes
        start, stop = self.value(axis.start), self.value(axis.stop)
        plain = vectorises(Stage(row.axes, row.body, (), None, {}))
        name = self.variables[axis.name] = self.fresh("i")
        header = f"for ({self.printer.type(INDEX)} {name} = {start}; {name} < {stop}; {name}++)"
        scope = self._scope(row.body, axis.name, is_loop=True, certain=plain)
        # Loads that are the same along the row move out of it, but never out of an empty one.
        pragma = self.vector_loop() if plain else []
        with self.scope(f"if ({start} < {stop})"), self.scope(*pragma, header, scope=scope):
            self._point(row.body)


def _assigned(block: Block) -> dict[str, str]:
    found: dict[str, str] = {}
    for stmt in block:
        if isinstance(stmt, Assign):
            found[stmt.name] = stmt.value.dtype
        elif not isinstance(stmt, Parallel):
            for inner in visit.blocks(stmt):
                found |= _assigned(inner)
    return found
