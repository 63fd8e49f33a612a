"""A list that is collected in the rows of an array has copies of its items, where Python has the items.

That is the same if neither changes while the list is in use, which only the finished trace shows.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from isotach.frontend.python.core.jumps import Alias, JumpRemover, Refetch
from isotach.frontend.python.core.state import Snapshots, Trace
from isotach.frontend.python.flow import rebinding
from isotach.ir import Allocate, HostCall, Names, Rebind, Return, Stmt, Store, visit
from isotach.ir.groups import connected


def refuted(t: Trace) -> set[Hashable]:
    """The places of the lists whose items must not be copied after all."""
    if not t.snapshots:
        return set()
    statements = list(visit.statements(JumpRemover(Names())(t.builder.body)))
    swaps = (stmt for stmt in statements if isinstance(stmt, Alias | Rebind))
    groups = connected(pair for stmt in swaps for pair in zip(stmt.targets, stmt.sources, strict=True))
    names = {name: group for group in groups for name in group}
    found: set[Hashable] = set()
    for start, stmt in enumerate(statements):
        if isinstance(stmt, Allocate) and (own := t.snapshots.get(stmt.buffer)):
            rows, items = set(names.get(stmt.buffer, (stmt.buffer,))), _stood_for(t, own.items, names)
            # To the end of the last statement that uses the list, which may be a loop.
            users = (
                (n, s) for n, s in enumerate(statements[start:], start) if not rows.isdisjoint(_touched(s))
            )
            stop = max(n + sum(1 for _ in visit.statements((s,))) for n, s in users)
            window = statements[start:stop]
            if _is_changed(window, rows, items, own) or _may_change(
                t, window, statements[:stop], rows, items
            ):
                found.add(own.place)
    return found


def _stood_for(t: Trace, items: Iterable[str], names: Mapping[str, Sequence[str]]) -> set[str]:
    """All names of these buffers. An item may be a row of another list, and then it is that list's item."""
    found, pending = set[str](), list(items)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += (*names.get(name, ()), *(t.snapshots[name].items if name in t.snapshots else ()))
    return found


def _touched(stmt: Stmt) -> Iterator[str]:
    yield from visit.buffers_read((stmt,))
    for inner in visit.statements((stmt,)):
        yield from inner.sources if isinstance(inner, Alias) else visit.buffers_named(inner)


def _is_changed(window: Sequence[Stmt], rows: set[str], items: set[str], own: Snapshots) -> bool:
    """A new array may be filled until it is appended, or is carried into the next iteration."""
    unseen, fills = set[str](), 0
    for stmt in (stmt for stmt in window if not visit.blocks(stmt)):
        written = set(visit.buffers_written((stmt,)))
        if isinstance(stmt, Allocate):
            unseen.add(stmt.buffer)
        elif isinstance(stmt, Rebind):
            unseen.difference_update(stmt.sources)
        elif isinstance(stmt, Store) and stmt.buffer in rows:
            fills += 1
            unseen -= own.items
        elif written & rows or written & items - unseen:
            return True
    return fills > own.fills


def _may_change(
    t: Trace, window: Sequence[Stmt], before: Sequence[Stmt], rows: set[str], items: set[str]
) -> bool:
    """Whether Python can get at one of them, or it may share memory with an array that is written."""

    def are_callers(names: Sequence[str] | set[str]) -> bool:
        everything = (
            other for name in names for other in (name, *rebinding.possible_origins(t, name, set()))
        )
        return any(t.builder.buffers[name].kind == "argument" for name in everything)

    handed = {name for stmt in before if _hands_over(stmt) for name in visit.buffers_named(stmt)}
    runs_python = any(
        isinstance(s, Refetch) or (isinstance(s, HostCall) and s.kind == "callback") for s in window
    )
    if are_callers(items) and are_callers([*visit.buffers_written(window)]):
        return True
    return bool(rows & handed) or (runs_python and (are_callers(items) or bool(items & handed)))


def _hands_over(stmt: Stmt) -> bool:
    computes = isinstance(stmt, HostCall) and stmt.kind != "callback" and stmt.writes
    return isinstance(stmt, HostCall | Return) and not computes
