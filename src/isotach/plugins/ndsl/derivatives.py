"""Halo updates inside derivatives: NDSL's packing is traced, and Isotach's messages can run backwards."""

from __future__ import annotations

import functools
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from ndsl.constants import EAST, HORIZONTAL_DIMS, INTERFACE_DIMS, NORTH, SOUTH, WEST
from ndsl.dsl.dace.wrapped_halo_exchange import WrappedHaloUpdater
from ndsl.halo.updater import HaloUpdater, on_c_grid
from ndsl.utils import safe_assign_array

from isotach.distributed.comm import private
from isotach.distributed.halo import exchange
from isotach.distributed.routes import Route
from isotach.frontend.array import Unsupported
from isotach.frontend.python.hooks import Scope, differentiate_as, inlined_as

_STAGGERED = tuple(dim for dim in HORIZONTAL_DIMS if dim in INTERFACE_DIMS)
# For each neighbour, its rank and how many numbers pass.
_Sizes: TypeAlias = tuple[tuple[int, int], ...]


@functools.cache
def _route(sends: _Sizes, receives: _Sizes) -> Route:
    def parts(sizes: _Sizes) -> dict[int, slice]:
        ends = pairwise(accumulate((size for _, size in sizes), initial=0))
        return {rank: slice(*span) for (rank, _), span in zip(sizes, ends, strict=True)}

    if any(len(dict(sizes)) < len(sizes) for sizes in (sends, receives)):
        raise Unsupported("one rank is the neighbour on two sides")
    # Only the number of the points counts, since NDSL knows where they lie.
    outgoing, incoming = (np.empty((0, sum(n for _, n in sizes)), np.int64) for sizes in (sends, receives))
    return Route(outgoing, incoming, parts(sends), parts(receives))


def _transfer_in_program(scope: Scope, comm: Any, sends: Any, receives: Any, packed: Any) -> Any:
    theirs = scope.constant(comm)
    own = getattr(theirs, "_comm", theirs)
    if not hasattr(own, "Get_attr"):
        raise Unsupported(f"{type(theirs).__name__} is not a communicator of MPI's")
    return scope.call(exchange, private(own), _route(scope.constant(sends), scope.constant(receives)), packed)


@inlined_as(_transfer_in_program)
def _transfer(comm: Any, sends: _Sizes, receives: _Sizes, packed: Any) -> Any:
    raise RuntimeError("the derivative of a halo update needs NDSL's MPIComm")


def _exchange(comm: Any, outgoing: list[tuple[int, Any]], incoming: list[tuple[int, Any]]) -> None:
    sends = tuple([(rank, values.size) for rank, values in outgoing])
    receives = tuple([(rank, values.size) for rank, values in incoming])
    received = _transfer(comm, sends, receives, np.concatenate([values.ravel() for _, values in outgoing]))
    start = 0
    for _, values in incoming:
        values[...] = received[start : start + values.size].reshape(values.shape)
        start += values.size


def _pack(updater: Any, x: Any, y: Any) -> None:
    for transformer in updater._transformers.values():
        transformer.async_pack(x, y)


def _deliver(updater: Any, x: Any, y: Any) -> None:
    if updater._inflight_x_quantities is not None:
        raise RuntimeError("a halo update must start inside the derivative that waits for it")
    transformers = updater._transformers
    outgoing = [(rank, each._pack_buffer.array) for rank, each in transformers.items()]
    incoming = [(rank, each._unpack_buffer.array) for rank, each in transformers.items()]
    _exchange(updater._comm.comm, outgoing, incoming)
    for transformer in transformers.values():
        transformer.async_unpack(x, y)


def _update(self: Any, quantities_x: Any, quantities_y: Any = None) -> None:
    _pack(self, quantities_x, quantities_y)
    _deliver(self, quantities_x, quantities_y)


def _quantities(wrapped: Any) -> list[Any]:
    state = wrapped._state
    return [
        None if names is None else [state[n] if isinstance(state, dict) else getattr(state, n) for n in names]
        for names in (wrapped._qtx_x_names, wrapped._qtx_y_names)
    ]


def _start(self: Any) -> None:
    _pack(self._updater, *_quantities(self))


def _wait(self: Any) -> None:
    _deliver(self._updater, *_quantities(self))


def _start_and_wait(self: Any) -> None:
    _update(self._updater, *_quantities(self))


def _edge(quantity: Any, position: int) -> Any:
    """The first or last row of points on the interfaces, which a neighbour has too."""
    index = [
        (start, start + size - 1)[position] if dim in _STAGGERED else slice(start, start + size)
        for dim, start, size in zip(quantity.dims, quantity.origin, quantity.extent, strict=True)
    ]
    return quantity._data[tuple(index)]


def _interface(self: Any) -> None:
    ((x,), (y,)), sides = _quantities(self), self._comm.boundaries
    if not on_c_grid(x, y):
        raise ValueError("the vector must be on a C grid")
    south, west = _edge(x, 0), _edge(y, 0)
    # As seen from the neighbour, an edge may run backwards, and a component point the other way.
    turns = sides[SOUTH].n_clockwise_rotations
    south = (south[::-1] if turns in (2, 3) else south) * (-1 if turns in (2, 3) else 1)
    turns = sides[WEST].n_clockwise_rotations
    west = (west[::-1] if turns in (1, 2) else west) * (-1 if turns in (1, 2) else 1)
    outgoing = [(sides[SOUTH].to_rank, south), (sides[WEST].to_rank, west)]
    _exchange(
        self._comm.comm, outgoing, [(sides[NORTH].to_rank, _edge(x, -1)), (sides[EAST].to_rank, _edge(y, -1))]
    )


def _assign(to_array: Any, from_array: Any) -> None:
    to_array[:] = from_array


def install() -> None:
    # Its `except` clause, which is for arrays on two devices, would stay in Python after any callback.
    differentiate_as(safe_assign_array, _assign)
    differentiate_as(HaloUpdater.update, _update)
    for name, other in {
        "start": _start,
        "wait": _wait,
        "update": _start_and_wait,
        "interface": _interface,
    }.items():
        differentiate_as(getattr(WrappedHaloUpdater, name), other)
