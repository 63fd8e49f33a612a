"""`array.flags.writeable`, with which models protect their arrays.

The flag of an array that only the program has seen is kept while tracing, and set on the real array when
Python gets it. Any other flag is read or set on the real array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.python import branches, host, inputs
from isotach.frontend.python.lowering import Jump
from isotach.frontend.python.state import Trace
from isotach.frontend.python.values import Member, Value
from isotach.ir import Allocate, BufferRef, HostCall, Stmt, visit


def array_of(value: Value) -> Array | None:
    """The array, if the value is its `flags`."""
    is_flags = isinstance(value, Member) and value.name == "flags" and isinstance(value.owner, Array)
    return value.owner if is_flags else None


def _is_private(t: Trace, array: Array) -> bool:
    return t.builder.buffers[array.buffer].kind == "temporary"


def get(t: Trace, array: Array, name: str) -> Value:
    if name != "writeable":
        raise Unsupported(f".flags.{name} has no compiled form")
    if not array.writable:
        return False
    if not t.memory.is_volatile(name):
        if array.buffer in t.memory.arrays:
            return inputs.is_writeable(t, array.buffer)
        if array.buffer in t.protected and t.protected[array.buffer] is not None:
            return False
        if _is_private(t, array):
            return True
    return host.compute_number(t, bool, lambda real: real.flags.writeable, (array,), name)


def store(t: Trace, array: Array, name: str, value: Value) -> None:
    if name != "writeable" or not array.is_whole or not _is_new(t, array):
        raise Unsupported("only the flag of a new array can be set")
    is_writeable = branches.truth(t, value)
    t.protected = {buffer: held for buffer, held in t.protected.items() if buffer != array.buffer}
    if is_writeable is False:
        t.protected[array.buffer] = array
    elif is_writeable is not True:
        host.call(t, "library", _set, (array, is_writeable), name=name)
        t.protected[array.buffer] = None


def _is_new(t: Trace, array: Array) -> bool:
    """Whether every path that makes the array comes here, and Python has not seen it on the way."""
    for stmt in reversed(t.builder.body):
        if isinstance(stmt, Allocate) and stmt.buffer == array.buffer:
            return _is_private(t, array)
        if visit.blocks(stmt) and any(isinstance(inner, Jump) for inner in visit.outer_statements((stmt,))):
            break
    return False


def is_store(stmt: Stmt) -> bool:
    """Whether it sets the flag of a new array, which cannot fail and which nothing else can see."""
    return isinstance(stmt, HostCall) and (stmt.kind, stmt.name) == ("library", "writeable")


def _set(real: Any, is_writeable: bool) -> None:
    real.flags.writeable = is_writeable


def hand_over(t: Trace, array: Array) -> None:
    """Python is about to see the array."""
    if (whole := t.protected.get(array.buffer)) is not None:
        t.builder.escape(whole)
        t.escaped.add(whole.buffer)
        number = t.builder.function(lambda real: _set(real, False))
        t.builder.emit(HostCall("library", number, "writeable", (BufferRef(whole.buffer),)))


def refuse_writes(t: Trace, before: dict[str, Any], body: Sequence[Stmt]) -> None:
    """Leave it to Python to raise, if these statements write an array that may be read-only."""
    if any(buffer in before and buffer in t.protected for buffer in visit.buffers_written(body)):
        raise Unsupported("the array may be read-only")
