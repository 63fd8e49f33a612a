"""Stores to Python's objects. Neighbouring ones become one call, so that Ctrl-C cannot split a swap."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, starmap
from typing import Any

from isotach.backends.base import KeepsArrays
from isotach.frontend.array import Array
from isotach.frontend.python import host
from isotach.frontend.python.state import Trace
from isotach.frontend.python.values import Value
from isotach.ir import Block, HostCall, Kernel, Stmt, visit

_NAME = "write back"


@dataclass(frozen=True)
class _Stores:
    # For each store, how many of the call's operands are its own, and what makes `(write, *args)` of them.
    parts: tuple[tuple[int, host.Rebuild], ...]
    # Whether the values are all arrays, whose contents a store does not look at.
    only_arrays: bool
    key: Any = None

    def __call__(self, *operands: Any) -> None:
        calls, start = [], 0
        for count, prepare in self.parts:
            calls.append(prepare(operands[start : start + count]))
            start += count
        # No byte code runs between these calls, and so no signal handler.
        deque(starmap(operator.call, calls), 0)


def emit(t: Trace, write: Callable[[Any, Any, Any], None], owner: Value, key: Value, value: Value) -> None:
    packer = host.Packer(t)
    prepare = packer.applied(lambda *args: (write, *args), (owner, key, value))
    stores = _Stores(((len(packer.operands), prepare),), isinstance(value, Array), key)
    t.builder.emit(HostCall("library", t.builder.function(stores), _NAME, tuple(packer.operands)))


def is_store(stmt: Stmt) -> bool:
    return isinstance(stmt, HostCall) and stmt.kind == "library" and stmt.name == _NAME


def keys(block: Block, functions: Sequence[Any]) -> frozenset[Any]:
    """The attributes and keys that the block stores to, before it is `joined`."""
    calls = (stmt for stmt in visit.outer_statements(block) if isinstance(stmt, HostCall))
    return frozenset(functions[call.function].key for call in calls if is_store(call))


def joined(block: Block, functions: list[Callable[..., Any]]) -> Block:
    """The block with each run of stores made one call, whose function is added to `functions`."""

    def one_call(run: Sequence[Any]) -> Stmt:
        each: list[Any] = [functions[stmt.function] for stmt in run]
        stores = _Stores(tuple(part for s in each for part in s.parts), all(s.only_arrays for s in each))
        functions.append(KeepsArrays(stores) if stores.only_arrays else stores)
        operands = tuple(operand for stmt in run for operand in stmt.args)
        return HostCall("library", len(functions) - 1, _NAME, operands, loc=run[0].loc)

    def rewrite(body: Block) -> Iterator[Stmt]:
        for are_stores, run in groupby(body, is_store):
            if are_stores:
                yield one_call(list(run))
            else:
                yield from (s if isinstance(s, Kernel) else visit.map_blocks(s, rewrite) for s in run)

    return tuple(rewrite(block))
