"""The names of dimensions, as NDSL spells them now and spelt them before. Any other is a data dimension."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from isotach.labels import axis_of

I_DIM, I_INTERFACE_DIM = "i", "i_interface"
J_DIM, J_INTERFACE_DIM = "j", "j_interface"
K_DIM, K_INTERFACE_DIM = "k", "k_interface"
X_DIM, X_INTERFACE_DIM = "x", "x_interface"
Y_DIM, Y_INTERFACE_DIM = "y", "y_interface"
Z_DIM, Z_INTERFACE_DIM = "z", "z_interface"


def checked_dims(dims: Iterable[str]) -> tuple[str, ...]:
    names = (dims,) if isinstance(dims, str) else tuple(dims)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"dims must be names such as ('i', 'j', 'k'), not {names!r}")
    meanings = [axis_of(name) or name for name in names]
    if any(meanings[n] in meanings[:n] for n in range(len(names))):
        raise ValueError(f"dims {names} name one axis twice")
    return names


def stencil_axes(dims: tuple[str, ...]) -> tuple[str, ...]:
    """What stencils call each dimension: "I", "J", "K", and "0", "1", ... for data dimensions."""
    data_dims = [dim for dim in dims if not axis_of(dim)]
    return tuple(axis_of(dim) or str(data_dims.index(dim)) for dim in dims)


def counts(values: Any, length: int, what: str) -> tuple[int, ...]:
    """`values` as that many integers, none negative."""
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{what} must be {length} integers, not {values!r}") from None
    if len(numbers) != length or any(number < 0 for number in numbers):
        raise ValueError(f"{what} must be {length} integers, none negative, not {numbers}")
    return numbers
