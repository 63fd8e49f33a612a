"""When a plan is done with each buffer that it allocates."""

from __future__ import annotations

from collections.abc import Container, Mapping

from isotach.ir import Allocate, Block, Buffer, For, Kernel, Rebind, Stmt, While, visit
from isotach.runtime.contract import exposed_buffers


def releases(body: Block, table: Mapping[str, Buffer], pooled: Container[str]) -> dict[int, list[str]]:
    """By the id of a statement, the buffers whose memory nothing needs once it has run.

    One that is not `pooled` is kept until its loops end, so that the next pass can use its array again.
    """
    made = [name for name, buffer in table.items() if buffer.kind != "argument"]
    uses = _Uses()
    found: dict[int, list[str]] = {}

    def settle(block: Block, names: list[str], in_loop: bool) -> list[str]:
        """Release the buffers that only this block uses. Gives those that outlive a pass of a loop."""
        users: dict[str, list[Stmt]] = {name: [] for name in names}
        for stmt in block:
            for name in uses.within(stmt):
                if name in users:
                    users[name].append(stmt)
        pending = {name: stmts for name, stmts in users.items() if stmts}
        for stmt in block:
            inner = visit.blocks(stmt) if not isinstance(stmt, Kernel) else ()
            alone = [name for name in uses.within(stmt) if inner and len(pending.get(name, ())) == 1]
            for part in inner:
                others = uses.outside(stmt, part)
                local = [name for name in alone if name not in others]
                left = settle(part, local, in_loop or isinstance(stmt, For | While))
                for name in set(local).difference(left):
                    pending.pop(name, None)
        carried = []
        for name, stmts in pending.items():
            starts_afresh = isinstance(stmts[0], Allocate) and stmts[0].buffer == name
            if in_loop and not (starts_afresh and name in pooled):
                carried.append(name)
            else:
                found.setdefault(id(stmts[-1]), []).append(name)
        return carried

    settle(body, made, False)
    return found


class _Uses:
    """The buffers whose memory a statement needs. Sizes outlive the memory, so they do not count."""

    def __init__(self) -> None:
        self._within: dict[int, dict[str, None]] = {}

    def _own(self, stmt: Stmt) -> list[str]:
        names = [node.value for node in visit.loads(visit.own_exprs(stmt))] + exposed_buffers([stmt])
        if isinstance(stmt, Allocate):
            names.append(stmt.buffer)
        return [*names, *stmt.targets] if isinstance(stmt, Rebind) else names

    def within(self, stmt: Stmt) -> dict[str, None]:
        if id(stmt) not in self._within:
            self._within[id(stmt)] = self.outside(stmt, None)
        return self._within[id(stmt)]

    def outside(self, stmt: Stmt, part: Block | None) -> dict[str, None]:
        """What the statement needs, but for one of its blocks."""
        inner = (child for block in visit.blocks(stmt) if block is not part for child in block)
        return dict.fromkeys([*self._own(stmt), *(name for child in inner for name in self.within(child))])
