"""Arrays with a slice for each step of a time loop, as in `s[t] = f(s[t - 1])`.

To checkpoint one would cost the square of the steps. There is no need: a step that runs again finds its past
in the array as the loop left it, and its own and later slices in the array as the loop found it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from isotach.ir import Block, Expr, For, HostCall, Stmt, Store, box, build, visit
from isotach.ir.affine import difference
from isotach.transforms.differentiation.emission import filled, stage
from isotach.transforms.differentiation.markers import Context


class Trajectory(NamedTuple):
    name: str
    dim: int
    # The indices of the slices that a step uses, and that no earlier one has written.
    unwritten: tuple[Expr, ...]
    # Copies from before the loop, and from after it. Steps run again on the second.
    original: str
    working: str

    def copy(self, target: str, loop: For, context: Context) -> list[Stmt]:
        return filled(context, target, context.shape(self.name), context.element(self.name), loop.loc)

    def resets(self, loop: For, context: Context) -> Iterator[Stmt]:
        """Bring the working copy back to the start of a step."""
        shape, dtype = context.shape(self.name), context.table[self.name].dtype
        axes = list(box(shape))
        point = [axis.var for axis in axes]
        del axes[self.dim]
        for index in self.unwritten:
            point[self.dim] = index
            is_inside = build.all_of(
                (build.compare("ge", index, 0), build.compare("lt", index, shape[self.dim]))
            )
            target, source = (build.load(name, dtype, point) for name in (self.working, self.original))
            yield stage(axes, target, source, loop.loc, is_inside)


def find(name: str, loop: For, again: Block, context: Context) -> Trajectory | None:
    """`again` has all that is done for a step on the way back."""
    inside = list(visit.statements((*again, *loop.body)))
    whole = (s for s in inside if not (isinstance(s, Store) or _only_tells(s, context)))
    if name not in context.shapes or any(name in visit.buffers_named(stmt) for stmt in whole):
        return None
    buffer = context.table[name]
    stores = [stmt.indices for stmt in inside if isinstance(stmt, Store) and stmt.buffer == name]
    loads = [load.args for load in visit.nodes(again) if load.op == "load" and load.value == name]
    for dim in range(buffer.rank):
        found = [_offset(indices[dim], loop) for indices in (*stores, *loads)]
        offsets = [offset for offset in found if offset is not None]
        if offsets == found and len(set(offsets[: len(stores)])) == 1:
            ahead = sorted({n for n in offsets if n == offsets[0] or (n > offsets[0]) != loop.backward})
            copies = [context.temporary("trajectory", buffer.dtype, buffer.rank) for _ in range(2)]
            context.shapes.update(dict.fromkeys(copies, context.shape(name)))
            return Trajectory(name, dim, tuple(loop.axis.var + n for n in ahead), *copies)
    return None


def _offset(index: Expr, loop: For) -> int | None:
    return difference(index.args[0] if index.op == "checked" else index, loop.axis.var)


def _only_tells(stmt: Stmt, context: Context) -> bool:
    """Whether it is a call that writes no buffer, and is never made again."""
    return type(stmt) is HostCall and not stmt.writes and stmt.function not in context.repeatable
