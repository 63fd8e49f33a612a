"""The messages of a halo update: one to and from each neighbour, for all fields."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

from isotach.distributed.comm import as_bytes, in_flight, mpi, wait_all
from isotach.distributed.routes import Route
from isotach.distributed.staging import OnDevice, OnHost, staging_for

# A field's position, some rows of its packed values, and their place in a message.
Piece: TypeAlias = tuple[int, slice, Any]
_MOST_SPARES = 16
_ADVICE = "all ranks must update the same fields, in the same order"


def _lay_out(
    staging: OnHost | OnDevice,
    parts: Sequence[dict[int, slice]],
    packed: Sequence[Any],
    given: dict[int, Any],
) -> tuple[dict[int, Any], dict[int, int], list[Piece]]:
    """The memory of a message for each rank, new unless given; its size; and the pieces of all messages."""
    sizes: dict[int, int] = {}
    places = []
    for n, (by_rank, values) in enumerate(zip(parts, packed, strict=True)):
        for rank, rows in by_rank.items():
            shape, offset = (rows.stop - rows.start, *values.shape[1:]), sizes.get(rank, 0)
            sizes[rank] = offset + math.prod(shape) * values.dtype.itemsize
            places.append((n, rows, rank, shape, offset))
    messages = {rank: staging.allocate(size) for rank, size in sizes.items()} | given
    pieces = [
        (n, rows, staging.piece(messages[rank], offset, shape, packed[n].dtype))
        for n, rows, rank, shape, offset in places
    ]
    return messages, sizes, pieces


class _Buffers:
    """Laid out once for each kind of update, since that takes longer than sending them."""

    def __init__(
        self, staging: OnHost | OnDevice, me: int, routes: Sequence[Route], packed: Sequence[Any]
    ) -> None:
        def for_mpi(messages: dict[int, Any], sizes: dict[int, int]) -> dict[int, Any]:
            return {rank: staging.for_mpi(messages[rank], size) for rank, size in sizes.items() if rank != me}

        sent, sizes, self.outgoing = _lay_out(staging, [route.sends for route in routes], packed, {})
        self.outbox = for_mpi(sent, sizes)
        own = {me: sent.get(me)}
        received, sizes, self.incoming = _lay_out(staging, [route.receives for route in routes], packed, own)
        self.inbox = for_mpi(received, sizes)
        self.statuses = [mpi().Status() for _ in range(len(self.inbox) + len(self.outbox))]
        self.size = sum(map(len, (*self.inbox.values(), *self.outbox.values())))
        # Ranks start their updates in one order and messages do not overtake, so tags need not tell them
        # apart. They say what the bytes mean.
        self.fields = ", ".join(f"{values.dtype}{list(values.shape[1:])}" for values in packed)
        self.tag = zlib.crc32(self.fields.encode()) % mpi().COMM_WORLD.Get_attr(mpi().TAG_UB)


class Messages:
    """Sent when made. `packed[n]` has a row for each outgoing point of `routes[n]`."""

    def __init__(self, comm: Any, routes: tuple[Route, ...], packed: Sequence[Any]) -> None:
        self._spares = routes[0].spares if routes else {}
        self._staging = staging = staging_for(packed[0]) if packed else OnHost()
        self._kind = (staging, routes, *[(values.dtype, values.shape) for values in packed])
        buffers = self._spares.pop(self._kind, None) or _Buffers(staging, comm.Get_rank(), routes, packed)
        self._buffers = buffers
        for n, rows, piece in buffers.outgoing:
            staging.put(piece, packed[n], rows)
        # This also ends the copies that the last update made from the inbox.
        staging.wait()
        self._requests = [comm.Irecv(as_bytes(message), rank) for rank, message in buffers.inbox.items()]
        in_flight[self] = buffers.size
        self._requests += [
            comm.Isend(as_bytes(message), rank, buffers.tag) for rank, message in buffers.outbox.items()
        ]

    def deliver(self, received: Sequence[Any]) -> None:
        """Wait for the messages, and fill `received[n]`, which has a row for each incoming point."""
        buffers = self._buffers
        try:
            wait_all(self._requests, buffers.statuses)
        except mpi().Exception as error:
            raise RuntimeError(
                f"a halo update failed ({error.Get_error_string().strip()}): {_ADVICE}"
            ) from error
        del in_flight[self]
        for (rank, message), status in zip(buffers.inbox.items(), buffers.statuses, strict=False):
            if (size := status.Get_elements(mpi().BYTE)) != len(message):
                raise ValueError(f"rank {rank} sent {size} bytes, not {len(message)}: {_ADVICE}")
            if status.Get_tag() != buffers.tag:
                raise ValueError(f"rank {rank} sent other dtypes or levels than {buffers.fields}: {_ADVICE}")
        for n, rows, piece in buffers.incoming:
            self._staging.take(piece, received[n], rows)
        self._spares[self._kind] = buffers
        if len(self._spares) > _MOST_SPARES:
            del self._spares[next(iter(self._spares))]
