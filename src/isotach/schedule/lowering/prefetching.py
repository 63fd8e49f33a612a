"""Which cache lines a row asks for on behalf of the next iteration of the loop around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from isotach.analysis.cost import cost
from isotach.analysis.stages import Access, Overlaps, Stage
from isotach.ir import Axis, Block, Buffer, Expr, For, Parallel, build, substitution, visit
from isotach.ir.affine import affine
from isotach.ir.loops import Instruction, instructions
from isotach.schedule.scratch import STRIPS

# More prefetches in one loop crowd out its own loads, unless it has this much work for each.
_MOST_PREFETCHES, _WORK_PER_PREFETCH = 12, 8
# In vector additions: a row that has time to fetch for the others of its loop, which would only wait.
_HEAVY = 200
# In iterations: how early a light row asks for one that lies a whole plane away, on a page of its own.
_ACROSS_PLANES = 3
# In instructions: about how long a call or a branch takes.
_DETOUR = 25

# The accesses of a row that are worth asking for.
Wanted = Callable[[Stage], Sequence[Access]]


class _Leader(NamedTuple):
    lead: int
    access: Access


class Prefetcher:
    """For each argument, what the next iteration is the first to want. The hardware finds that out late."""

    def __init__(self, loop: For, table: Mapping[str, Buffer], overlaps: Overlaps, wanted: Wanted) -> None:
        self.axis, self.step = loop.axis, -1 if loop.backward else 1
        self._table, self._wanted = table, wanted
        self._asked: set[tuple[str, int]] = set()
        self._shares: dict[int, list[Access]] = {}
        rows = {id(row): Stage(row.axes, row.body, (), None, overlaps) for row in _rows(loop.body)}
        heavy = {key: work for key, row in rows.items() if (work := cost(row.nodes)) >= _HEAVY}
        if heavy:
            found = [self.ahead(leader.access) for leader in self._leaders(list(rows.values()))]
            ends = [round(len(found) * work / sum(heavy.values())) for work in accumulate(heavy.values())]
            self._shares = {key: found[a:b] for key, (a, b) in zip(heavy, pairwise([0, *ends]), strict=True)}

    def share(self, row: Parallel) -> list[Access]:
        """What a heavy row fetches for the whole loop."""
        return self._shares.get(id(row), [])

    def own(self, row: Stage) -> list[Access]:
        """What a row fetches for itself, in a loop with no heavy one."""
        if self._shares:
            return []
        most = max(_MOST_PREFETCHES, int(cost(row.nodes) / _WORK_PER_PREFETCH))
        leaders = self._leaders([row])[:most]
        fresh = (access for lead, access in leaders if self.is_new(access.buffer, lead))
        return [self.ahead(access, _ACROSS_PLANES if self._skips_rows(access) else 1) for access in fresh]

    def is_new(self, buffer: str, lead: int = 0) -> bool:
        """True only the first time that it is asked."""
        count = len(self._asked)
        self._asked.add((buffer, lead))
        return len(self._asked) > count

    def ahead(self, access: Access, iterations: int = 1) -> Access:
        move = substitution({self.axis.name: self.axis.var + self.step * iterations})
        return access._replace(indices=tuple(map(move, access.indices or ())))

    def _skips_rows(self, access: Access) -> bool:
        order = self._table[access.buffer].order or ()
        return len(order) > 2 and self.axis.name not in (access.indices or ())[order[-2]].free

    def _leaders(self, rows: Sequence[Stage]) -> list[_Leader]:
        leaders: dict[str, _Leader] = {}
        for row in rows:
            inner_names = row.local_names - {row.axes[0].name}
            for name, indices in self._wanted(row):
                guess = tuple(_at_own_level(index, self.axis, inner_names) for index in indices or ())
                along = [index for index in guess if self.axis.name in index.free]
                if along and all(is_plain(index, inner_names) for index in guess):
                    lead = self.step * affine(along[0]).constant
                    if name not in leaders or lead > leaders[name].lead:
                        leaders[name] = _Leader(lead, Access(name, guess))
        return list(leaders.values())


def spread(body: list[Instruction], count: int) -> None:
    """Space the last `count` instructions evenly among the others. In a burst they would fill the queue."""
    work, extra = body[: len(body) - count], body[len(body) - count :]
    times = [0, *accumulate(map(_duration, work))]
    timed = [(times[-1] * n / count, node) for n, node in enumerate(extra)]
    timed += zip(times, work, strict=False)
    body[:] = [node for _, node in sorted(timed, key=lambda pair: pair[0])]


def _duration(node: Instruction) -> int:
    return _DETOUR if node.op == "call" else min(sum(1 for _ in instructions((node,))), _DETOUR)


def _rows(block: Block) -> Iterator[Parallel]:
    """Those of one iteration, without the ones in inner loops."""
    for stmt in block:
        if isinstance(stmt, Parallel):
            yield from [stmt] * (len(stmt.axes) == 1)
        elif not isinstance(stmt, For) or stmt.axis.name == STRIPS:
            for inner in visit.blocks(stmt):
                yield from _rows(inner)


def is_plain(index: Expr, inner_names: frozenset[str]) -> bool:
    """Whether it can be worked out ahead of its row."""
    return not (index.reads_memory or index.can_fail) and index.free.isdisjoint(inner_names)


def _at_own_level(index: Expr, loop: Axis, inner_names: frozenset[str]) -> Expr:
    """A variable offset mostly stays near the point's own level, so the next one is what to ask for."""
    if index.op != "checked":
        return index
    form = affine(index.args[0])
    plain = {term: factor for term, factor in form.terms.items() if is_plain(term, inner_names)}
    if not plain or len(plain) == len(form.terms):
        return index.args[0] if plain else index
    ahead = form.constant * (loop.var in plain) + 1
    return sum((term * factor for term, factor in plain.items()), build.const(ahead))
