"""A rank's part of a field, checked and seen with I and J first.

Programs trace these functions too. What they could not trace, or only with a callback, has a handler.
"""

from __future__ import annotations

from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach import labels
from isotach.backends.gpu.foreign import is_device_array
from isotach.frontend.python.hooks import inlined_as
from isotach.model.quantity import Quantity

if TYPE_CHECKING:
    from isotach.distributed.topology import Pair, Stagger
    from isotach.frontend.python.hooks import Scope


def _horizontal_first_in_program(scope: Scope, dims: Any) -> tuple[tuple[int, ...], Stagger]:
    return horizontal_first(scope.constant(dims))


@inlined_as(_horizontal_first_in_program)
def horizontal_first(dims: tuple[str, ...]) -> tuple[tuple[int, ...], Stagger]:
    """The order of dimensions that starts with I and J, and the stagger along those two."""
    order = labels.stencil_order(dims)
    if [labels.axis_of(dims[n]) for n in order[:2]] != ["I", "J"]:
        raise ValueError(f"a distributed quantity needs both horizontal dimensions, but this one has {dims}")
    return order, (int(labels.is_interface(dims[order[0]])), int(labels.is_interface(dims[order[1]])))


def _require_shape(scope: Scope, what: str, shape: tuple[Any, ...], wanted: tuple[Any, ...]) -> None:
    from isotach.frontend.array.operands import as_index
    from isotach.ir import build

    message = f"{what} does not suit this rank's block and halo"
    if len(shape) < 2:
        raise ValueError(message)
    for pair in zip(shape, wanted, strict=False):
        size, other = (as_index(scope.builder, number) for number in pair)
        scope.builder.require(build.compare("eq", size, other), ValueError, message)


@inlined_as(_require_shape)
def require_shape(what: str, shape: tuple[int, ...], wanted: Pair) -> None:
    if shape[:2] != wanted:
        raise ValueError(f"{what} is {shape}, but on this rank it must start with {wanted}")


def accepted(field: Any, extent: Pair, halo: int) -> Any:
    """Any array-like as a plain array with I and J first or, if its names say which those are, a Quantity."""
    if type(field) is np.ndarray or isinstance(field, Quantity):
        return field
    what = "a distributed field"
    if isinstance(field, np.ndarray):
        return labels.array_of(field, what)
    if not (hasattr(field, "__array__") or hasattr(field, "__array_interface__") or is_device_array(field)):
        raise TypeError(f"{what} must be an array or a Quantity, not {type(field).__name__}")
    data, dims, units, origin, interior = labels.read(field, what)
    if dims is None:
        return data
    if not labels.is_quantity(type(field)) and not {"I", "J"} <= {labels.axis_of(dim) for dim in dims}:
        return labels.arranged(field, ("i", "j", *dims[2:]), "", what, by_axis=True).data
    if interior is None:
        origin, interior = _block_in(data.shape, dims, origin, extent, halo)
    attrs = {name: value for name, value in getattr(field, "attrs", {}).items() if name != "units"}
    return Quantity(data, dims, units, origin, interior, attrs=attrs)


def _block_in(
    shape: tuple[int, ...], dims: tuple[str, ...], origin: tuple[int, ...] | None, extent: Pair, halo: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The origin and extent of the block in an array that has its shape, or that and a halo."""
    (i, j, *_), stagger = horizontal_first(dims)
    lengths = {i: extent[0] + stagger[0], j: extent[1] + stagger[1]}
    block = tuple(map(lengths.get, range(len(shape)), shape))
    if origin is None:
        halos = {} if block == shape else {i: halo, j: halo}
        origin = tuple(map(halos.get, range(len(shape)), repeat(0)))
    if shape != tuple(length + 2 * start for length, start in zip(block, origin, strict=True)):
        raise ValueError(f"a field on {dims} is {shape}, but must be {block}, or that with a halo")
    return origin, block


def with_halo(field: Any, extent: Pair, halo: int) -> tuple[Any, Stagger]:
    """A view of the block and exactly `halo` points around it, and the field's stagger."""
    field = accepted(field, extent, halo)
    if not isinstance(field, Quantity):
        require_shape("the shape of an array", field.shape, (extent[0] + 2 * halo, extent[1] + 2 * halo))
        return field, (0, 0)
    order, stagger = horizontal_first(field.dims)
    ni, nj = extent[0] + stagger[0], extent[1] + stagger[1]
    require_shape("the extent of a quantity", (field.extent[order[0]], field.extent[order[1]]), (ni, nj))
    i, j = field.origin[order[0]], field.origin[order[1]]
    view = field.data.transpose(order)[i - halo : i + ni + halo, j - halo : j + nj + halo]
    require_shape("the shape of a quantity, with its halo,", view.shape, (ni + 2 * halo, nj + 2 * halo))
    return view, stagger


def interior(field: Any, extent: Pair, halo: int) -> tuple[Any, Stagger]:
    """A view of the block alone. A quantity's own origin counts, so it needs no halo."""
    field = accepted(field, extent, halo)
    if isinstance(field, Quantity):
        order, stagger = horizontal_first(field.dims)
        view = field.field.transpose(order)
        require_shape(
            "the extent of a quantity", view.shape, (extent[0] + stagger[0], extent[1] + stagger[1])
        )
        return view, stagger
    view, stagger = with_halo(field, extent, halo)
    return view[halo : halo + extent[0], halo : halo + extent[1]], stagger
