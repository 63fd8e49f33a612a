"""After which statement the memory of each buffer is needed no longer."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from isotach.ir import Allocate, Block, Buffer, For, Kernel, Parallel, Stmt, While, visit, walk


class Liveness:
    """The last uses of `buffers` in `body`. A Kernel or Parallel in it counts as one statement.

    A buffer that each iteration of a loop allocates afresh dies within the iteration, unless it is `reused`.
    Without `sizes_count`, a buffer's sizes are taken to outlive its memory.
    """

    def __init__(
        self, body: Block, buffers: Iterable[str], *, reused: Container[str] = (), sizes_count: bool = True
    ) -> None:
        # Holding the body keeps the ids below from being used again.
        self._body = body
        self._reused, self._sizes_count = reused, sizes_count
        self._within: dict[int, dict[str, None]] = {}
        # By block and position, since one statement may stand in several places.
        self._dead: dict[tuple[int, int], list[str]] = {}
        if names := list(buffers):
            self._settle(body, names, in_loop=False)

    @classmethod
    def of_temporaries(cls, body: Block, table: Mapping[str, Buffer]) -> Liveness:
        made = dict.fromkeys(stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Allocate))
        return cls(body, [name for name in made if table[name].kind == "temporary"])

    def statements(self, block: Block) -> Iterator[tuple[Stmt, Sequence[str]]]:
        """Each statement of the body or of a block in it, and the buffers that are dead once it has run."""
        for position, stmt in enumerate(block):
            yield stmt, self._dead.get((id(block), position), ())

    def _settle(self, block: Block, names: list[str], in_loop: bool) -> list[str]:
        """Find where the buffers die that only this block uses. Gives those that outlive an iteration."""
        users: dict[str, list[int]] = {name: [] for name in names}
        for position, stmt in enumerate(block):
            for name in self._uses(stmt):
                if name in users:
                    users[name].append(position)
        pending = {name: positions for name, positions in users.items() if positions}
        for stmt in block:
            for part in () if isinstance(stmt, Kernel | Parallel) else visit.blocks(stmt):
                others = self._uses_outside(stmt, part)
                local = [n for n in self._uses(stmt) if len(pending.get(n, ())) == 1 and n not in others]
                left = self._settle(part, local, in_loop or isinstance(stmt, For | While))
                for name in set(local).difference(left):
                    del pending[name]
        carried = []
        for name, positions in pending.items():
            if in_loop and (name in self._reused or not self._starts_afresh(block[positions[0]], name)):
                carried.append(name)
            else:
                self._dead.setdefault((id(block), positions[-1]), []).append(name)
        return carried

    def _starts_afresh(self, stmt: Stmt, name: str) -> bool:
        return isinstance(stmt, Allocate) and stmt.buffer == name and name not in self._evaluated(stmt)

    def _evaluated(self, stmt: Stmt) -> list[str]:
        """The buffers that a statement's own expressions need."""
        roots = visit.own_exprs(stmt)
        return visit.buffers_of(walk(roots) if self._sizes_count else visit.loads(roots))

    def _uses(self, stmt: Stmt) -> dict[str, None]:
        if id(stmt) not in self._within:
            self._within[id(stmt)] = self._uses_outside(stmt, None)
        return self._within[id(stmt)]

    def _uses_outside(self, stmt: Stmt, part: Block | None) -> dict[str, None]:
        """What the statement needs, but for one of its blocks."""
        inner = (child for block in visit.blocks(stmt) if block is not part for child in block)
        nested = (name for child in inner for name in self._uses(child))
        return dict.fromkeys([*self._evaluated(stmt), *visit.buffers_named(stmt), *nested])
