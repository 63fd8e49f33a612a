"""`array.flags.writeable`, with which models protect their arrays.

The flag of an array that only the program has seen is kept while tracing, and set on the real array when
Python gets it. Any other flag is read on the real array, and setting it leaves the whole call in Python.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.python.core.jumps import Jump
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Member, Value
from isotach.frontend.python.flow import branches
from isotach.frontend.python.memory import host, inputs, protection
from isotach.ir import Allocate, visit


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
    if name != "writeable" or not array.is_whole or not _is_new(t, array) or _has_views(t, array):
        protection.refuse(t)
    is_writeable = branches.truth(t, value)
    t.protected = {buffer: held for buffer, held in t.protected.items() if buffer != array.buffer}
    if is_writeable is False:
        t.protected[array.buffer] = array
    elif is_writeable is not True:
        host.call(t, "library", protection.set_flag, (array, is_writeable), name=name)
        t.protected[array.buffer] = None


def are_all_that_changes(body: Sequence[ast.stmt]) -> bool:
    """Whether the statements can do nothing but set such flags, whatever the values that they meet."""

    def is_harmless(node: ast.AST) -> bool:
        if isinstance(node, ast.Assign):
            return all(ast.unparse(target).endswith(".flags.writeable") for target in node.targets)
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) == "zip"
        return not isinstance(node, ast.stmt) or isinstance(node, ast.For | ast.Try | ast.Pass)

    return all(is_harmless(node) for stmt in body for node in ast.walk(stmt))


def _has_views(t: Trace, array: Array) -> bool:
    found = (leaf for leaf in t.state.leaves() if isinstance(leaf, Array))
    return any(leaf.buffer == array.buffer and not leaf.is_whole for leaf in found)


def _is_new(t: Trace, array: Array) -> bool:
    """Whether every path that makes the array comes here, and Python has not seen it on the way."""
    for stmt in reversed(t.builder.body):
        if isinstance(stmt, Allocate) and stmt.buffer == array.buffer:
            return _is_private(t, array)
        if visit.blocks(stmt) and any(isinstance(inner, Jump) for inner in visit.outer_statements((stmt,))):
            break
    return False
