"""Boolean masks.

`a[m]` is an ordinary array of run-time length. While nothing that it came from is overwritten, it is also
known as "these values, where this mask holds", so that `a[m] = f(b[m])` needs no packing at all. Whichever
form goes unused is dropped when the trace is finished.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from isotach.frontend.array.reduction_order import fold
from isotach.frontend.array.values import Array, Scalar, product
from isotach.ir import Assign, Axis, For, If, Stmt, axis_name, build, visit
from isotach.ir.types import INDEX

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder


@dataclass(frozen=True, eq=False)
class Mask:
    array: Array
    # The indices at which it holds, one array for each dimension, as `np.nonzero` gives them.
    positions: tuple[Array, ...]


class Selection(NamedTuple):
    mask: Mask
    values: Array


def mask_of(builder: Builder, array: Array) -> Mask:
    """The same Mask for as long as `array`, or an array computed in the same way, has the same contents."""
    value = builder.recall(("definition", array.buffer)) if array.is_whole else None
    value = value or array.at(tuple(build.var(axis_name(dim)) for dim in range(array.ndim)))
    canonical = builder.shapes.canonical
    key = ("mask", canonical(value), array.ndim)
    mask: Mask | None = builder.recall(key)
    # The sizes are compared now, as they may have been found equal to others since.
    if mask is None or [*map(canonical, mask.array.dims)] != [*map(canonical, array.dims)]:
        mask = Mask(array, nonzero(builder, array))
        builder.remember(key, mask, (array.buffer, *(load.value for load in visit.loads([value]))))
    return mask


def nonzero(builder: Builder, array: Array) -> tuple[Array, ...]:
    """The positions at which a boolean array holds."""
    everywhere = tuple(range(array.ndim))
    total = fold(builder, "add", array.dims, everywhere, lambda point: build.cast(array.at(point), INDEX))
    count = total.at(())
    if count.op == "var":
        builder.shapes.confine(count, build.ZERO, product(array.dims))
    positions = tuple(builder.allocate((count,), INDEX) for _ in array.dims)
    axes = [Axis(builder.names.fresh("n"), build.ZERO, size) for size in array.dims]
    found, here = build.var(builder.names.fresh("found")), builder.location
    record = [target.set((found,), axis.var) for target, axis in zip(positions, axes, strict=True)]
    holds = array.at(tuple(axis.var for axis in axes))
    scan: Stmt = If(holds, (*record, Assign(found.value, found + 1, loc=here)), loc=here)
    for axis in reversed(axes):
        scan = For(axis, (scan,), loc=here)
    builder.kernel(Assign(found.value, build.ZERO, loc=here), scan)
    return positions


def select(builder: Builder, mask: Mask, values: Array) -> Array:
    """`values[mask]`, for a mask of the same shape."""
    packed = builder.compute(
        mask.positions[0].dims,
        values.dtype,
        lambda point: values.at(tuple(p.at(point) for p in mask.positions)),
    )
    note_selection(builder, packed, Selection(mask, values))
    return packed


def note_selection(builder: Builder, packed: Array, selection: Selection) -> None:
    buffers = (packed.buffer, selection.mask.array.buffer, selection.values.buffer)
    builder.remember(("selection", packed.buffer), selection, buffers)


def selection_of(builder: Builder, operand: Array | Scalar) -> Selection | None:
    if not isinstance(operand, Array) or not operand.is_whole:
        return None
    selection: Selection | None = builder.recall(("selection", operand.buffer))
    return selection


def unpacked(
    builder: Builder, operands: Sequence[Array | Scalar]
) -> tuple[Mask, list[Array | Scalar]] | None:
    """If the operands are numbers and selections by one mask: that mask, and their values everywhere."""
    mask = None
    values: list[Array | Scalar] = []
    for operand in operands:
        selection = selection_of(builder, operand)
        if operand.dims and (selection is None or (mask or selection.mask) is not selection.mask):
            return None
        mask = selection.mask if selection else mask
        values.append(selection.values if selection else operand)
    return (mask, values) if mask else None
