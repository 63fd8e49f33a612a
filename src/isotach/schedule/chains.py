"""Where a row's values are best cut apart: at a long chain, a library call, or a costly side of a blend."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from isotach.analysis.cost import cost
from isotach.ir import Expr, walk
from isotach.ir.ops import LIBM
from isotach.ir.types import COMPLEX_PART, INDEX

# In cycles: the longest link, and the longest chain that is redone in a later loop and not kept for it.
_LONGEST_LINK = 60
_WORTH_REDOING = 8
# A chain no longer than this many cycles for each unit of the row's work is hidden by that work.
_HIDDEN_CYCLES = 1.25
# In vector additions: the least work of a link for each value that it keeps, and of a side that is skipped;
# and the most of a condition that is worked out anew in each loop.
_WORK_PER_VALUE = 5
_WORTH_SKIPPING = 30
_CHEAP_CONDITION = 10
SLOW = {
    **dict.fromkeys((*LIBM, "pow"), 100),
    "div": 14,
    "sqrt": 20,
    "exp": 55,
    "log": 65,
    "log_tail": 55,
    "log_end": 20,
    "pow_power": 20,
    "pow_rest": 16,
    "pow_end": 50,
}
_LATENCIES = {
    **dict.fromkeys(("const", "var", "size", "load", "complex"), 0),
    **dict.fromkeys(("add", "sub", "mul", "cast", "real", "imag", "floor", "ceil", "trunc", "rint"), 4),
    **SLOW,
}


class Side(NamedTuple):
    """Work that only the points need at which `condition` is `holds`."""

    condition: Expr
    holds: bool
    # The blends that choose it, and the work of the row besides it.
    blends: list[Expr]
    rest: float
    # What an earlier loop has to compute first.
    inputs: list[Expr]


class Chains:
    """The values that vary along a row, and how many cycles each takes to be ready."""

    def __init__(self, roots: Sequence[Expr], axis: str) -> None:
        self._roots = roots
        self._nodes = walk(roots, lambda node: axis not in node.free)
        self._ready: dict[Expr, int] = {}
        for node in self._nodes:
            own = 0 if node.dtype == INDEX and not node.reads_memory else _LATENCIES.get(node.op, 2)
            self._ready[node] = self._start(node) + own
        self.calls = [node for node in self._nodes if node.op in LIBM]

    def _start(self, node: Expr) -> int:
        return max((self._ready.get(arg, 0) for arg in node.args), default=0)

    def _below(self, roots: Iterable[Expr]) -> list[Expr]:
        return walk(roots, lambda node: node not in self._ready)

    def _is_worth_keeping(self, node: Expr) -> bool:
        return self._ready.get(node, 0) > _WORTH_REDOING

    def _outputs(self, early: Collection[Expr]) -> list[Expr]:
        """Those of `early` that the rest of the row uses, unless they are cheap to redo."""
        later = walk(self._roots, lambda node: node not in self._ready or node in early)
        used = dict.fromkeys((*self._roots, *(arg for node in later for arg in node.args)))
        return [node for node in used if node in early and self._is_worth_keeping(node)]

    def first_link(self, least: int) -> list[Expr]:
        """What a loop ahead of the rest should compute, if any. A chain under `least` cycles stays whole."""
        if not self.calls and max(self._ready.values(), default=0) < max(
            least, _HIDDEN_CYCLES * cost(self._nodes)
        ):
            return []
        early: dict[Expr, None] = {}

        def are_known(values: Iterable[Expr]) -> bool:
            return all(value in early or value not in self._ready for value in values)

        for node in self._nodes:
            fits = self._ready[node] <= _LONGEST_LINK or self._start(node) <= 2 * _WORTH_REDOING
            if fits and node.op not in (*LIBM, "complex") and are_known(node.args):
                early[node] = None
        outputs = self._outputs(early)
        if self.calls:
            operands = (arg for call in self.calls if are_known(call.args) for arg in call.args)
            return list(dict.fromkeys((*operands, *outputs)))
        return [] if are_known(self._roots) or cost(early) < _WORK_PER_VALUE * len(outputs) else outputs

    def costly_side(self) -> Side | None:
        """The costliest work that only one side of the blends on some condition needs."""
        best, most = None, _WORTH_SKIPPING - 1.0
        blends: dict[Expr, list[Expr]] = {}
        for node in self._nodes:
            if node.op == "blend" and node.args[0] in self._ready:
                blends.setdefault(node.args[0], []).append(node)
        for condition, alike in blends.items():
            for place in (1, 2):
                below = self._below(blend.args[place] for blend in alike)
                if cost(below) > most:
                    always = self._needed_without(condition, place)
                    if cost(own := [node for node in below if node not in always]) > most:
                        best, most = (condition, place, own), cost(own)
        if best is None:
            return None
        condition, place, own = best
        choosing = [blend for blend in blends[condition] if blend.args[place] in own]
        early = dict.fromkeys(self._below([condition]))
        if not early.keys().isdisjoint(own) or any(blend.dtype in COMPLEX_PART for blend in choosing):
            return None
        rest = cost(self._nodes) - most
        if rest > most:
            return None
        inputs = (
            [] if cost(early) <= _CHEAP_CONDITION else list(dict.fromkeys((condition, *self._outputs(early))))
        )
        return Side(condition, place == 1, choosing, rest, inputs or self._shared(choosing, own))

    def _shared(self, blends: Sequence[Expr], own: Collection[Expr]) -> list[Expr]:
        """What the blends need besides the side, if that is too much to print on both sides of a branch."""
        tied, free = set(own), dict[Expr, None]()
        for node in self._below(blends):
            if node in tied or not tied.isdisjoint(node.args):
                tied.add(node)
            else:
                free[node] = None
        return self._outputs(free) if cost(free) > 2 * _CHEAP_CONDITION else []

    def _needed_without(self, condition: Expr, place: int) -> set[Expr]:
        found: set[Expr] = set()
        pending = list(self._roots)
        while pending:
            node = pending.pop()
            if node in self._ready and node not in found:
                found.add(node)
                skipped = place if node.op == "blend" and node.args[0] is condition else -1
                pending += (arg for number, arg in enumerate(node.args) if number != skipped)
        return found
