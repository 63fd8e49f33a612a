"""Connected components, and the buffers that swaps connect."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from isotach.ir.nodes import Rebind, Stmt

_T = TypeVar("_T")


def connected(links: Iterable[Iterable[_T]]) -> list[list[_T]]:
    """The groups that arise when the members of each link are joined, in order of first mention."""
    group_of: dict[_T, list[_T]] = {}
    for link in links:
        joined: list[_T] = []
        for member in link:
            group = group_of.setdefault(member, [member])
            if not joined:
                joined = group
            elif group is not joined:
                joined += group
                group_of.update(dict.fromkeys(group, joined))
    return list({id(group): group for group in group_of.values()}.values())


def rebound_together(statements: Iterable[Stmt]) -> list[list[str]]:
    """The groups of buffers that may come to stand for each other's memory."""
    swaps = (zip(stmt.targets, stmt.sources, strict=True) for stmt in statements if isinstance(stmt, Rebind))
    return connected(pair for pairs in swaps for pair in pairs)
