"""Stores through a table of indices, with a thread for each entry. The last entry to name an element wins."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from isotach.analysis.dependence import varying_names
from isotach.analysis.stages import Stage, units
from isotach.ir import Axis, Block, Buffer, Expr, If, Store, build, visit
from isotach.ir.types import INDEX
from isotach.schedule.gpu.columns import is_plain


class Scatters:
    """The passes leave such a store in a sweep, which one thread would have to run.

    Here each entry first claims its element, by an atomic maximum of its number in a buffer of `claims`. Then
    the entries whose claims have stood do their stores.
    """

    def __init__(self, shapes: dict[str, tuple[Expr, ...]], table: dict[str, Buffer]) -> None:
        self._shapes, self._table = shapes, table
        self.claims: list[str] = []

    def spread(self, stages: list[Stage]) -> list[Stage]:
        written = {write.buffer for stage in stages for write in stage.writes}
        clearing, claiming, rest = [], [], []
        for unit in units(stages):
            found = _scatter_in(unit[0]) if len(unit) == 1 else None
            if found is None:
                rest += unit
                continue
            clear, claim, store = self._three_steps(unit[0], *found)
            # Steps that depend on nothing in the kernel go first, where they share their launches.
            if written.isdisjoint(read.buffer for read in clear.reads):
                clearing.append(clear)
                claiming.append(claim)
            else:
                rest += [clear, claim]
            rest.append(store)
        return clearing + claiming + rest

    def _three_steps(self, stage: Stage, store: Store, mask: Expr) -> tuple[Stage, Stage, Stage]:
        swept = tuple(sweep.axis for sweep in stage.sweeps)
        dims = [dim for dim, index in enumerate(store.indices) if _mentions([index], swept)]
        if mask is build.TRUE and not _mentions((store.indices[dim] for dim in dims), stage.axes):
            # Each entry writes a whole row, so one claim serves it.
            has_rows = build.all_of(build.compare("lt", axis.start, axis.stop) for axis in stage.axes)
            axes = (swept[0]._replace(stop=build.blend(has_rows, swept[0].stop, swept[0].start)), *swept[1:])
        else:
            axes, dims = stage.all_axes, list(range(len(store.indices)))
        name = f"claims{len(self.claims)}"
        self.claims.append(name)
        self._table[name] = Buffer(name, INDEX, len(dims), "temporary")
        shape = self._shapes.get(store.buffer)
        self._shapes[name] = tuple(shape[dim] if shape else build.size(store.buffer, dim) for dim in dims)
        owner, number = build.load(name, INDEX, (store.indices[dim] for dim in dims)), build.ZERO
        for axis in swept:
            number = number * (axis.stop - axis.start) + (axis.var - axis.start)

        def step(over: tuple[Axis, ...], body: Block) -> Stage:
            return replace(
                stage, axes=over, sweeps=(), body=body if mask is build.TRUE else (If(mask, body),)
            )

        return (
            step(axes, (Store(name, owner.args, build.ZERO),)),
            step(axes, (Store(name, owner.args, build.op("max", owner, number)),)),
            step(stage.all_axes, (If(build.op("eq", owner, number), (store,)),)),
        )


def _mentions(roots: Iterable[Expr], axes: Iterable[Axis]) -> bool:
    names = {axis.name for axis in axes}
    return any(root.free & names for root in roots)


def _scatter_in(stage: Stage) -> tuple[Store, Expr] | None:
    """The store and its mask, if all that orders the iterations of a sweep is which of them writes last."""
    varying = varying_names([stage])
    if not stage.sweeps or stage.can_fail or any(sweep.backward for sweep in stage.sweeps):
        return None
    if not all(is_plain(axis, varying) for axis in stage.all_axes):
        return None
    match stage.body:
        case (Store() as store,):
            mask = build.TRUE
        case (If(condition=mask, then=(Store() as store,), orelse=()),):
            pass
        case _:
            return None
    gathered = (index for load in visit.loads(store.indices) for index in load.args)
    is_apart = {write.buffer for write in stage.writes}.isdisjoint(read.buffer for read in stage.reads)
    return (store, mask) if is_apart and _mentions(gathered, (s.axis for s in stage.sweeps)) else None
