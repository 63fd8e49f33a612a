"""The messages of a halo update: one to and from each neighbour, for all fields."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from isotach.distributed.comm import mpi, wait_all
from isotach.distributed.routes import Route

# A field's position, some rows of its packed values, and their place in a message.
Piece: TypeAlias = tuple[int, slice, Any]
# Ranks start their updates in one order and messages do not overtake, so one tag serves all.
_TAG = 0
_MOST_SPARES = 16
_ADVICE = "all ranks must update the same fields, in the same order"


def _lay_out(
    parts: Sequence[dict[int, slice]], packed: Sequence[Any], given: dict[int, Any]
) -> tuple[dict[int, Any], list[Piece]]:
    """The bytes of a message for each rank, new unless given, and the pieces that they consist of."""
    sizes: dict[int, int] = {}
    places = []
    for n, (by_rank, values) in enumerate(zip(parts, packed, strict=True)):
        for rank, rows in by_rank.items():
            shape, offset = (rows.stop - rows.start, *values.shape[1:]), sizes.get(rank, 0)
            sizes[rank] = offset + math.prod(shape) * values.itemsize
            places.append((n, rows, rank, shape, offset))
    messages = {rank: np.empty(size, np.uint8) for rank, size in sizes.items()} | given
    return messages, [
        (n, rows, np.ndarray(shape, packed[n].dtype, messages[rank], offset))
        for n, rows, rank, shape, offset in places
    ]


class _Buffers:
    """Laid out once for each kind of update, since that takes longer than sending them."""

    def __init__(self, me: int, routes: Sequence[Route], packed: Sequence[Any]) -> None:
        self.outbox, self.outgoing = _lay_out([route.sends for route in routes], packed, {})
        own = {me: self.outbox.pop(me, None)}
        self.inbox, self.incoming = _lay_out([route.receives for route in routes], packed, own)
        del self.inbox[me]
        self.statuses = [mpi().Status() for _ in range(len(self.inbox) + len(self.outbox))]


class Messages:
    """Sent when made. `packed[n]` has a row for each outgoing point of `routes[n]`."""

    def __init__(self, comm: Any, routes: tuple[Route, ...], packed: Sequence[Any]) -> None:
        self._spares = routes[0].spares if routes else {}
        self._kind = (routes, *[(values.dtype, values.shape) for values in packed])
        buffers = self._spares.pop(self._kind, None) or _Buffers(comm.Get_rank(), routes, packed)
        self._buffers = buffers
        self._requests = [comm.Irecv(message, rank, _TAG) for rank, message in buffers.inbox.items()]
        _in_flight[self] = None
        for n, rows, place in buffers.outgoing:
            place[...] = packed[n][rows]
        self._requests += [comm.Isend(message, rank, _TAG) for rank, message in buffers.outbox.items()]

    def deliver(self, received: Sequence[Any]) -> None:
        """Wait for the messages, and fill `received[n]`, which has a row for each incoming point."""
        buffers = self._buffers
        try:
            wait_all(self._requests, buffers.statuses)
        except mpi().Exception as error:
            raise RuntimeError(
                f"a halo update failed ({error.Get_error_string().strip()}): {_ADVICE}"
            ) from error
        del _in_flight[self]
        for (rank, message), status in zip(buffers.inbox.items(), buffers.statuses, strict=False):
            if status.Get_count() != message.size:
                raise ValueError(
                    f"rank {rank} sent {status.Get_count()} bytes, not {message.size}: {_ADVICE}"
                )
        for n, rows, place in buffers.incoming:
            received[n][rows] = place
        self._spares[self._kind] = buffers
        if len(self._spares) > _MOST_SPARES:
            del self._spares[next(iter(self._spares))]


# MPI reads and writes the buffers until the messages end, even if the user drops the handle.
_in_flight: dict[Messages, None] = {}
