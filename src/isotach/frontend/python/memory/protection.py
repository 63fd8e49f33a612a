"""New arrays that the program has made read-only. The flag is set on the real array when Python gets it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.ir import BufferRef, HostCall, Stmt, visit

RESHAPES = "it changes the shape or type of an array in place"


def refuse(t: Trace) -> NoReturn:
    """Each view has a flag of its own, and Python is given a new view each time."""
    t.memory.note_volatile("writeable")
    if not t.is_dry:
        t.obstacle = "it sets the flags of an array that is not new"
    raise Unsupported("only the flag of a new array can be set")


def refuse_reshaping(t: Trace) -> NoReturn:
    """Every function that holds the array would go on with its old shape, or its old memory."""
    t.obstacle = RESHAPES
    raise Unsupported(RESHAPES)


def keep_from_python(t: Trace, reshaped: Iterable[Any]) -> None:
    """Code that is left to Python assigns the `shape` of these."""
    if any(isinstance(value, Array) for value in reshaped):
        refuse_reshaping(t)


def is_store(stmt: Stmt) -> bool:
    """Whether it sets the flag of a new array, which cannot fail and which nothing else can see."""
    return type(stmt) is HostCall and (stmt.kind, stmt.name) == ("library", "writeable")


def set_flag(real: Any, is_writeable: bool) -> None:
    real.flags.writeable = is_writeable


def hand_over(t: Trace, array: Array) -> None:
    """Python is about to see the array."""
    if (whole := t.protected.get(array.buffer)) is not None:
        if t.memory.is_volatile("writeable"):
            refuse(t)
        t.builder.escape(whole)
        t.escaped.add(whole.buffer)
        number = t.builder.function(lambda real: set_flag(real, False))
        t.builder.emit(HostCall("library", number, "writeable", (BufferRef(whole.buffer),)))


def refuse_writes(t: Trace, before: dict[str, Any], body: Sequence[Stmt]) -> None:
    """Leave it to Python to raise, if these statements write an array that may be read-only."""
    if any(buffer in before and buffer in t.protected for buffer in visit.buffers_written(body)):
        raise Unsupported("the array may be read-only")
