"""`print` in stencils and operators. Kernels note values in temporaries, and a host call then writes them.

So the lines have one order, whatever the threads, the layout or the back end.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from isotach.errors import CompileError, Location
from isotach.ir import BufferRef, Expr, HostCall, Operand
from isotach.ir.types import DType

# For each `print` in each call, and for each point in a loop.
MOST_LINES = 100
MOST_REPEATS = 16

T = TypeVar("T")
# Adds a function to those that host calls count, and gives its number.
Register: TypeAlias = Callable[[Callable[..., Any]], int]


class Functions(list[Callable[..., Any]]):
    def add(self, function: Callable[..., Any]) -> int:
        self.append(function)
        return len(self) - 1


class Shown(NamedTuple, Generic[T]):
    """A number that is known at run time."""

    value: T
    dtype: DType


class Message(NamedTuple, Generic[T]):
    """Each value comes with its format, and follows one of the texts. One more text ends the line."""

    texts: tuple[str, ...]
    formats: tuple[str, ...]
    values: tuple[T, ...]


def joined(groups: Iterable[Iterable[Any]], separator: str, brackets: str = "") -> list[Any]:
    pieces = [piece for group in groups for piece in (separator, *group)]
    return [brackets[:1], *pieces[1:], brackets[1:]]


def read_message(
    call: ast.Call,
    read: Callable[[ast.expr], Sequence[str | Shown[T]]],
    locate: Callable[[ast.AST], Location],
) -> Message[T]:
    """`read` gives the pieces that show an expression."""

    def text(node: ast.expr, what: str) -> str:
        found = [piece for piece, _ in pieces(node)]
        if not all(isinstance(piece, str) for piece in found):
            raise CompileError(f"{what} must be constant text", locate(node))
        return "".join(map(str, found))

    def pieces(node: ast.expr) -> Iterator[tuple[str | Shown[T], str]]:
        match node:
            case ast.JoinedStr():
                for part in node.values:
                    yield from pieces(part)
            case ast.FormattedValue():
                spec = text(node.format_spec, "a format") if node.format_spec else ""
                shown = read(node.value)
                for piece in shown:
                    try:
                        if not isinstance(piece, str):
                            format(np.dtype(piece.dtype).type(0), spec)
                        elif len(shown) == 1:
                            piece = format(piece, spec)
                    except (TypeError, ValueError) as error:
                        raise CompileError(
                            f"this format does not suit its value: {error}", locate(node.value)
                        ) from None
                    yield piece, spec
            case _:
                yield from ((piece, "") for piece in read(node))

    separator = " "
    for keyword in call.keywords:
        if keyword.arg == "sep":
            separator = text(keyword.value, "'sep'")
        elif keyword.arg != "flush":
            hint = "each point writes a line to standard output; choose points with an 'if'"
            raise CompileError(
                "print() takes no keywords here but sep and flush", locate(keyword.value), hint
            )
    texts, formats, values = [""], [], []
    for position, argument in enumerate(call.args):
        texts[-1] += separator * bool(position)
        for piece, spec in pieces(argument):
            if isinstance(piece, str):
                texts[-1] += piece
            else:
                texts.append("")
                formats.append(spec)
                values.append(piece.value)
    return Message(tuple(texts), tuple(formats), tuple(values))


@dataclass(frozen=True)
class _Writer:
    texts: tuple[str, ...]
    formats: tuple[str, ...]
    place: str
    axes: tuple[str, ...]

    def __call__(self, counts: Any, *operands: Any) -> None:
        origin, values = operands[: counts.ndim], operands[counts.ndim :]
        if not (total := int(counts.sum())):
            return
        points = map(tuple, np.argwhere(counts)[:MOST_LINES])
        turns = ((point, turn) for point in points for turn in range(min(int(counts[point]), MOST_REPEATS)))
        lines = []
        for point, turn in islice(turns, MOST_LINES):
            numbers = [each[point] if each.ndim == counts.ndim else each[(turn, *point)] for each in values]
            shown = [
                format(n, spec) if spec else str(n) for n, spec in zip(numbers, self.formats, strict=True)
            ]
            text = "".join(map("".join, zip(self.texts, [*shown, ""], strict=True)))
            indices = ", ".join(f"{a}={at + n}" for a, at, n in zip(self.axes, origin, point, strict=True))
            lines.append(f"{self.place}{f' [{indices}]' if indices else ''}: {text}\n")
        if total > len(lines):
            lines.append(f"{self.place}: {total - len(lines)} more not shown\n")
        # At once, so that the lines of several ranks do not mix.
        print("".join(lines), end="", flush=True)


def write(
    message: Message[Any],
    location: Location,
    origin: dict[str, Expr],
    counts: str,
    values: Sequence[str],
    register: Register,
) -> HostCall:
    """`counts` says how often each point has printed, and `origin` gives the first one's indices.

    In a loop, the buffers of `values` have a leading dimension of MOST_REPEATS.
    """
    place = f"{os.path.basename(location.file)}:{location.line}"
    number = register(_Writer(message.texts, message.formats, place, tuple(origin)))
    operands: tuple[Operand, ...] = (BufferRef(counts), *origin.values(), *map(BufferRef, values))
    return HostCall("library", number, "print", operands, loc=location)
