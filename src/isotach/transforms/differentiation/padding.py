"""Margins of zeros around the terms of a gather, so that its points need not each test for each term."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.analysis.dependence import MOST_REACH
from isotach.ir import Allocate, Axis, Block, Expr, Parallel, Stmt, Store, build, visit
from isotach.ir.affine import affine
from isotach.transforms.differentiation.emission import zero


class Padding:
    def __init__(self) -> None:
        # For each buffer that one stage fills, the margins before and after it along each axis of that.
        self._margins: dict[str, list[list[int]]] = {}

    def offer(self, name: str, axes: int) -> None:
        self._margins[name] = [[0, 0] for _ in range(axes)]

    def widen(self, term: Expr, index: Expr, side: int, gap: int | None) -> bool:
        """Make a term, which is zero where its one buffer is, reach `gap` further along an index."""
        load, *others = visit.loads((term,)) or [term]
        if others or load.op != "load" or gap is None or gap > MOST_REACH:
            return False
        for margins, own in zip(self._margins.get(load.value, ()), load.args, strict=False):
            if affine(own).terms.get(index) == 1:
                margins[side] = max(margins[side], gap)
                return True
        return False

    def applied(self, block: Block) -> Block:
        padded = {name: margins for name, margins in self._margins.items() if any(map(any, margins))}

        def moved(name: str, indices: tuple[Expr, ...], sides: int = 1) -> tuple[Expr, ...]:
            margins = padded.get(name, [])
            return (
                *(i + sum(m[:sides]) for i, m in zip(indices, margins, strict=False)),
                *indices[len(margins) :],
            )

        def widened(statements: Block) -> Iterator[Stmt]:
            for stmt in statements:
                if isinstance(stmt, Allocate):
                    stmt = replace(stmt, shape=moved(stmt.buffer, stmt.shape, sides=2))
                elif isinstance(stmt, Parallel):
                    store = stmt.body[0]
                    if isinstance(store, Store) and store.buffer in padded:
                        stmt = _widened(
                            stmt,
                            replace(store, indices=moved(store.buffer, store.indices)),
                            padded[store.buffer],
                        )
                else:
                    stmt = visit.map_blocks(stmt, widened)
                yield stmt

        def load(node: Expr) -> Expr:
            return build.load(node.value, node.dtype, moved(node.value, node.args))

        return tuple(widened(visit.map_accesses(block, load, lambda store: (store,))))


def _widened(nest: Parallel, store: Store, margins: list[list[int]]) -> Stmt:
    axes, tests = [], []
    for axis, (before, after) in zip(nest.axes, margins, strict=True):
        axes.append(Axis(axis.name, axis.start - before, axis.stop + after))
        tests += [build.compare("ge", axis.var, axis.start)] * bool(before)
        tests += [build.compare("lt", axis.var, axis.stop)] * bool(after)
    value = build.select(build.all_of(tests), store.value, zero(store.value.dtype))
    return Parallel(tuple(axes), (replace(store, value=value),), loc=nest.loc)
