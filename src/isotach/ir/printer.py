"""IR as text for people. A subexpression that a statement uses twice is named, so length follows nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from isotach.errors import InternalError, Location
from isotach.ir import build, visit
from isotach.ir.expr import Expr, walk
from isotach.ir.nodes import (
    Accumulate,
    Allocate,
    Assign,
    Block,
    Break,
    Buffer,
    BufferRef,
    Continue,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    ObjectRef,
    Operand,
    Parallel,
    Program,
    Rebind,
    Require,
    Return,
    Stmt,
    Store,
    While,
)

# Symbol and precedence.
_INFIX = {
    "or": ("|", 1),
    "xor": ("^", 1),
    "and": ("&", 1),
    "eq": ("==", 2),
    "ne": ("!=", 2),
    "lt": ("<", 2),
    "le": ("<=", 2),
    "gt": (">", 2),
    "ge": (">=", 2),
    "add": ("+", 3),
    "sub": ("-", 3),
    "mul": ("*", 4),
    "div": ("/", 4),
    "floordiv": ("//", 4),
    "mod": ("%", 4),
}
_ATOM = 5
# A longer subexpression gets a line of its own.
_LONGEST = 100
# A shorter one is repeated in place of being named.
_SHORTEST = 28


class Line(NamedTuple):
    text: str
    location: Location | None


def format_program(program: Program) -> str:
    return "".join(line.text + "\n" for line in lines(program))


def format_block(block: Iterable[Stmt]) -> str:
    return "".join(line.text + "\n" for line in _Printer().block(tuple(block), ""))


def format_expr(root: Expr) -> str:
    """One line, with the names of its shared parts defined at the end."""
    definitions, texts = _Printer().expressions((root,))
    return texts[root] + (f" where {'; '.join(definitions)}" if definitions else "")


def lines(program: Program) -> list[Line]:
    """The text of a program, each line with the place in the user's source that it came from."""
    head = [f"program {_plain(program.name)}:"]
    head += [f"  {_declaration(buffer)}" for buffer in program.buffers]
    head += [f"  scalar {_plain(scalar.value)}: {scalar.dtype}" for scalar in program.scalars]
    head += [f"  object {_plain(name)}" for name in program.objects]
    return [*(Line(text, None) for text in head), *_Printer().block(program.body, "  ")]


def _plain(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_plain, names))


def _declaration(buffer: Buffer) -> str:
    facts = [f"{buffer.kind} {_plain(buffer.name)}: {buffer.dtype}[{', '.join(':' * buffer.rank)}]"]
    facts += [f"order={list(buffer.order)}"] if buffer.order else []
    facts += ["dense"] if buffer.dense else []
    facts += [f"epoch={buffer.epoch}"] if buffer.epoch else []
    facts += [f"overlap={buffer.overlap}"] if buffer.overlap else []
    return " ".join(facts)


def _constant(node: Expr) -> str:
    if node.dtype in ("bool", "int64", "float64"):
        return repr(node.value)
    return f"{node.dtype}({np.dtype(node.dtype).type(node.value)!s})"


def _phrase(node: Expr, args: list[tuple[str, int]]) -> tuple[str, int]:
    """The text of a node and its precedence, from those of its operands."""
    texts = [text for text, _ in args]
    if node.op in _INFIX:
        symbol, level = _INFIX[node.op]
        (left, left_level), (right, right_level) = args
        if node.op == "add" and node.dtype == "int64" and node.args[1].op == "const" and right[0] == "-":
            symbol, right = "-", right[1:]
        chains = left_level == level and (level > 2 or (level == 1 and node.args[0].op == node.op))
        left = left if left_level > max(level, 2) or chains else f"({left})"
        return f"{left} {symbol} {right if right_level > max(level, 2) else f'({right})'}", level
    match node.op:
        case "const":
            return _constant(node), _ATOM
        case "var":
            return _plain(node.value), _ATOM
        case "size":
            return f"size({_plain(node.value[0])}, {node.value[1]})", _ATOM
        case "load":
            return f"{_plain(node.value)}[{', '.join(texts)}]", _ATOM
        case "checked":
            texts.append(repr(node.value))
        case "reduce":
            combine, name, lanes = node.value
            text = f"reduce {combine} {_plain(name)} in [{texts[0]}, {texts[1]})"
            text += f" in {lanes} lanes" if lanes > 1 else ""
            text += "" if node.args[2] is build.TRUE else f" where {texts[2]}"
            return f"{text} of {texts[3]}", 0
    return f"{node.dtype if node.op == 'cast' else node.op}({', '.join(texts)})", _ATOM


class _Printer:
    def __init__(self) -> None:
        self._named = 0

    def expressions(self, roots: tuple[Expr, ...]) -> tuple[list[str], dict[Expr, str]]:
        """Definitions of names, and the text of each root. Names imply no order of evaluation."""
        nodes = walk(roots)
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        phrases: dict[Expr, tuple[str, int]] = {}
        definitions = []
        for node in nodes:
            text, _ = phrases[node] = _phrase(node, [phrases[arg] for arg in node.args])
            limit = _SHORTEST if uses[node] > 1 else None if node in roots else _LONGEST
            if node.args and limit is not None and len(text) > limit:
                self._named += 1
                definitions.append(f"${self._named} = {text}")
                phrases[node] = f"${self._named}", _ATOM
        return definitions, {root: phrases[root][0] for root in roots}

    def block(self, block: Block, indent: str) -> Iterator[Line]:
        for stmt in block:
            definitions, texts = self.expressions(visit.own_exprs(stmt))
            yield from (Line(f"{indent}let {definition}", stmt.loc) for definition in definitions)
            yield Line(indent + _heading(stmt, texts), stmt.loc)
            for position, inner in enumerate(visit.blocks(stmt)):
                if position and inner:
                    yield Line(f"{indent}else:", stmt.loc)
                yield from self.block(inner, indent + "  ")


def _heading(stmt: Stmt, texts: dict[Expr, str]) -> str:
    def operands(items: Iterable[Operand]) -> str:
        return ", ".join(map(operand, items))

    def operand(item: Operand) -> str:
        if isinstance(item, BufferRef | ObjectRef):
            return _plain(item[0])
        return texts[item] if item in texts else _plain(item.value)

    match stmt:
        case Store():
            sign = f"{_INFIX.get(stmt.op, (stmt.op,))[0]}=" if isinstance(stmt, Accumulate) else "="
            return f"{_plain(stmt.buffer)}[{operands(stmt.indices)}] {sign} {texts[stmt.value]}"
        case Assign():
            return f"{_plain(stmt.name)} = {texts[stmt.value]}"
        case Require():
            return f"require {texts[stmt.condition]} else {stmt.error}({stmt.message!r})"
        case If():
            return f"{'eager ' if stmt.eager else ''}if {texts[stmt.condition]}:"
        case While():
            return f"while {texts[stmt.condition]}:"
        case For() | Parallel():
            axes = (stmt.axis,) if isinstance(stmt, For) else stmt.axes
            ranges = ", ".join(f"{_plain(a.name)} in [{texts[a.start]}, {texts[a.stop]})" for a in axes)
            if isinstance(stmt, Parallel):
                return f"parallel {ranges}:"
            return f"for {ranges}{' backward' if stmt.backward else ''}:"
        case Break() | Continue():
            return type(stmt).__name__.lower()
        case Allocate():
            return f"allocate {_plain(stmt.buffer)}[{operands(stmt.shape)}]"
        case Kernel():
            return f"kernel {_plain(stmt.name)}:"
        case Rebind():
            return f"rebind {_names(stmt.targets)} = {_names(stmt.sources)}"
        case HostCall():
            text = f"{stmt.kind} {_plain(stmt.name)}({operands(stmt.args)})"
            text += f" -> {operands(stmt.results)}" if stmt.results else ""
            text += f" writes {_names(stmt.writes)}" if stmt.writes else ""
            return text + (f"  # {_plain(stmt.reason)}" if stmt.reason else "")
        case Fetch():
            names = (*stmt.buffers, *(scalar.value for scalar in stmt.scalars), *stmt.objects)
            return f"fetch {stmt.binding}: {_names(names)}"
        case Return():
            return "return" if stmt.value is None else f"return {operand(stmt.value)}"
    raise InternalError(f"{type(stmt).__name__} is no statement of the IR")
