"""What keeps a long kernel quick to compile and in cache: a function for each row, and shared scratch.

A C compiler's time grows much faster than a function's length, and than the number of values alive in it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from isotach.backends.c import Printer
from isotach.backends.cpu.rows import RowWriter
from isotach.ir import Block, Buffer, Expr, For, Parallel, Stmt, While, visit
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import Schedule
from isotach.schedule.pieces import PIECES
from isotach.schedule.scratch import Scratch

# Up to this many rows, one function compiles about as quickly, and spares the calls.
_MOST_ROWS = 6
_NAME = re.compile(r"\b[A-Za-z_]\w*")


def _rows(block: Block) -> list[Parallel]:
    return [stmt for stmt in visit.statements(block) if isinstance(stmt, Parallel)]


def _turns(block: Block) -> Iterator[Stmt]:
    """The rows in order. Loops that take turns on the pieces of one row count as one."""
    for stmt in block:
        if isinstance(stmt, Parallel) or (isinstance(stmt, For) and stmt.axis.name == PIECES):
            yield stmt
        else:
            for inner in visit.blocks(stmt):
                yield from _turns(inner)


def hosts(body: Block, scratch: Sequence[Scratch], short_lived: Collection[str]) -> dict[str, str]:
    """For each temporary that can take over the memory of an earlier one, that one's name."""
    kinds = {
        buffer.name: (buffer.dtype, buffer.order, dimensions)
        for buffer, dimensions in scratch
        if buffer.name in short_lived
    }
    if len(kinds) < 2:
        return {}
    uses = [
        [
            name
            for name in dict.fromkeys(visit.buffers_written((row,)) + visit.buffers_read((row,)))
            if name in kinds
        ]
        for row in _turns(body)
    ]
    last = {name: number for number, names in enumerate(uses) for name in names}
    found: dict[str, str] = {}
    vacant: dict[Hashable, list[str]] = {}
    for number, names in enumerate(uses):
        for name in names:
            if name not in found:
                found[name] = (vacant.get(kinds[name]) or [name]).pop()
        for name in names:
            if last[name] == number:
                vacant.setdefault(kinds[name], []).append(found[name])
    return {name: host for name, host in found.items() if host != name}


class RowFunctionWriter(RowWriter):
    """Prints a row as usual, so that values move out of it, and then turns what is left into a function."""

    def __init__(
        self, printer: Printer, table: Mapping[str, Buffer], plan: Schedule, choices: Choices
    ) -> None:
        super().__init__(printer, table, plan, choices)
        self.functions: list[str] = []
        rows = [row for row in _rows(plan.body) if len(row.axes) == 1]
        # A search needs all the registers for itself, and the bounds of strips leave too few.
        searches = any(isinstance(stmt, While) for stmt in visit.statements(rows))
        self._is_long = searches or plan.phases > 1 or len(rows) > _MOST_ROWS
        # The C type of each name that holds a value.
        self._types: dict[str, str] = {}
        # While a row is being printed: the depth of its function, and the names that this declares.
        self._depth = 0
        self._own: set[str] = set()

    def fresh(self, stem: str = "t") -> str:
        name = super().fresh(stem)
        self._own.add(name)
        return name

    def _define(self, key: Hashable, kind: str, text: str, depth: int) -> None:
        super()._define(key, kind, text, depth)
        if depth < self._depth:
            self._own.remove(self._values[key].text)

    def _remember(self, key: Hashable, text: str, depth: int) -> None:
        super()._remember(key, text, depth)
        if not self._is_long:
            return
        if isinstance(key, tuple):
            memory = self.memory[key[0]]
            self._types[text] = self._types[memory.pointer] = f"{self.printer.storage_type(memory.dtype)} *"
        elif isinstance(key, Expr) and key.op != "const":
            name, is_element, _ = text.partition("[")
            self._types[name] = f"{self.printer.type(key.dtype)} {'*' * bool(is_element)}"

    def row(self, row: Parallel) -> None:
        if not self._is_long or len(row.axes) != 1 or self._depth:
            return super().row(row)
        self._depth, self._own = len(self.scopes), set()
        lines: list[str] = []
        with self.scope(scope=self._scope(row.body, certain=True), into=lines):
            super().row(row)
        self._depth = 0
        body = "\n".join(lines[1:-1])
        taken = [
            name
            for name in dict.fromkeys(_NAME.findall(body))
            if name in self._types and name not in self._own
        ]
        function = f"row{len(self.functions)}"
        parameters = ", ".join(self._types[name] + name for name in taken) or "void"
        self.functions.append(
            f"__attribute__((noinline)) static long {function}({parameters}) {{\n{body}\n  return 0;\n}}\n"
        )
        call = f"{function}({', '.join(taken)})"
        self.line(
            f"{{ long failure = {call}; if (failure) return failure; }}" if "return " in body else f"{call};"
        )
        return None
