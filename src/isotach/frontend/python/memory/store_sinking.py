"""Stores to Python's objects wait for the kernels that follow them, where nothing could tell.

The kernels on either side of `self.u = ...` then fuse, and an array that is stored only to be replaced
stays a temporary.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from isotach.frontend.array import Builder
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.memory import protection, write_backs
from isotach.ir import Allocate, Assign, Block, Expr, HostCall, Kernel, Stmt, While, visit


def sunk(t: Trace, body: Block) -> Block:
    replaced: set[str] = set()

    def rewrite(block: Block) -> Iterator[Stmt]:
        waiting = _Waiting(t, replaced)
        for stmt in block:
            if waiting.take(stmt):
                continue
            if not waiting.lets_pass(stmt):
                yield from waiting.statements()
                waiting = _Waiting(t, replaced)
            yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, rewrite)
        yield from waiting.statements()

    body = tuple(rewrite(body))
    return _without_unseen(t.builder, body, replaced) if replaced else body


def _sets_flag(stmt: Stmt) -> TypeGuard[HostCall]:
    return isinstance(stmt, HostCall) and protection.is_store(stmt) and not stmt.results


class _Waiting:
    """Stores that are not yet made. An exception or Ctrl-C finds all as it was before the first of them."""

    def __init__(self, t: Trace, replaced: set[str]) -> None:
        self._buffers, self._places, self._replaced = t.builder.buffers, t.memory.destinations, replaced
        self._flags: list[HostCall] = []
        self._stores: list[HostCall] = []
        # The latest store to each name, whose owner may be another name for any other's.
        self._latest: dict[str, int] = {}
        self._needs: set[str] = set()
        self._unseen: set[str] = set()

    def statements(self) -> list[HostCall]:
        return self._flags + self._stores

    def take(self, stmt: Stmt) -> bool:
        if not isinstance(stmt, HostCall) or not (_sets_flag(stmt) or write_backs.is_store(stmt)):
            return False
        numbers = [arg for arg in stmt.args if isinstance(arg, Expr)]
        # A constant may be a flag that another thread waits for.
        is_constant = not (numbers or visit.buffers_named(stmt))
        if is_constant or any(number.reads_memory or number.can_fail for number in numbers):
            return False
        self._needs.update(visit.names_of(numbers), visit.buffers_named(stmt))
        if write_backs.is_store(stmt):
            self._add_store(stmt)
        else:
            self._flags.append(stmt)
        return True

    def _add_store(self, store: HostCall) -> None:
        place = self._places[store.function]
        earlier = self._latest.get(place.key) if isinstance(place.key, str) else None
        if earlier is not None and self._places[self._stores[earlier].function] == place:
            self._replaced.update(visit.buffers_named(self._stores[earlier]))
            # In the earlier one's position, since that decides the order of a dict's keys.
            self._stores[earlier] = store
            return
        if isinstance(place.key, str):
            self._latest[place.key] = len(self._stores)
        else:
            self._latest.clear()
        self._stores.append(store)

    def lets_pass(self, stmt: Stmt) -> bool:
        """Whether the statement cannot fail, and changes nothing that Python sees or the stores need."""
        if not (self._flags or self._stores) or type(stmt) not in (Allocate, Assign, Kernel):
            return False
        if visit.can_fail((stmt,)) or any(isinstance(inner, While) for inner in visit.statements((stmt,))):
            return False
        if isinstance(stmt, Allocate):
            self._unseen.add(stmt.buffer)
        written = set(visit.buffers_written((stmt,))) - self._unseen
        is_private = all(self._buffers[name].kind == "temporary" for name in written)
        return is_private and self._needs.isdisjoint(visit.rebound((stmt,)))


def _without_unseen(builder: Builder, body: Block, replaced: set[str]) -> Block:
    """Make temporaries of the results that no longer reach Python."""
    outer = (s for s in visit.outer_statements(body) if not (isinstance(s, Allocate) or _sets_flag(s)))
    unseen = replaced.difference(*map(visit.buffers_named, outer))
    unseen = {name for name in unseen if builder.buffers[name].kind == "result"}
    for name in unseen:
        builder.buffers[name] = replace(builder.buffers[name], kind="temporary")

    def rewrite(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if not (_sets_flag(stmt) and unseen.issuperset(visit.buffers_named(stmt))):
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, rewrite)

    return tuple(rewrite(body))
