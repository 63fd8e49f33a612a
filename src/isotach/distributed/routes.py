"""Where each point of a halo comes from, and the messages that carry the values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotach.distributed.comm import mpi, wait_all
from isotach.distributed.topology import Indices, Stagger, Topology

# By `stagger_i + 2 * stagger_j`.
STAGGERS = ((0, 0), (1, 0), (0, 1), (1, 1))
# Ranks start their updates in one order and messages do not overtake, so one tag serves all.
_TAG = 0


@dataclass(frozen=True)
class Route:
    """Points as two rows of indices, I and J, that count from the outer corner of the halo.

    Listing the points keeps the kernels that pack them the same on every rank, whatever its neighbours.
    """

    outgoing: Indices
    incoming: Indices
    # Which of those points go to each rank, and come from it. A rank may be its own neighbour.
    sends: dict[int, slice]
    receives: dict[int, slice]


def find_routes(topology: Topology, halo: int, comm: Any) -> tuple[Route, ...]:
    """A route for each stagger. Every rank tells the owners which points it needs."""
    needs = [_needs(topology, comm.Get_rank(), halo, stagger) for stagger in STAGGERS]
    asked = comm.alltoall(
        [[need[rank][0] if rank in need else None for need in needs] for rank in range(comm.Get_size())]
    )
    routes = []
    for number, need in enumerate(needs):
        wanted = {rank: lists[number] for rank, lists in enumerate(asked) if lists[number] is not None}
        outgoing, sends = _joined(wanted)
        incoming, receives = _joined({rank: here for rank, (_, here) in need.items()})
        routes.append(Route(outgoing, incoming, sends, receives))
    return tuple(routes)


def _needs(topology: Topology, rank: int, halo: int, stagger: Stagger) -> dict[int, tuple[Indices, Indices]]:
    """By owner, the points that this rank holds but does not own: their indices there, and here."""
    extent, owned = topology.block(rank).extent, topology.owned(rank, stagger)
    i, j = (np.arange(-halo, n + extra + halo) for n, extra in zip(extent, stagger, strict=True))
    inside_i, inside_j = (i >= 0) & (i < owned[0]), (j >= 0) & (j < owned[1])
    strips = np.meshgrid(i, j[~inside_j]), np.meshgrid(i[~inside_i], j[inside_j])
    here = np.concatenate([np.reshape(strip, (2, -1)) for strip in strips], axis=1)
    owners, *there = topology.owners(rank, here[0], here[1], stagger)
    return {
        owner: (np.compress(owners == owner, there, 1) + halo, np.compress(owners == owner, here, 1) + halo)
        for owner in np.unique(owners[owners >= 0]).tolist()
    }


def _joined(points: dict[int, Indices]) -> tuple[Indices, dict[int, slice]]:
    parts, start = {}, 0
    for rank, indices in points.items():
        parts[rank] = slice(start, start + indices.shape[1])
        start = parts[rank].stop
    table = np.concatenate([np.empty((2, 0), np.int64), *points.values()], axis=1)
    table.flags.writeable = False
    return table, parts


class Messages:
    """One message to and from each neighbour, for all fields. `packed[n]` has a row per outgoing point."""

    def __init__(self, comm: Any, routes: Sequence[Route], packed: Sequence[Any]) -> None:
        outbox: dict[int, list[bytes]] = {}
        sizes: dict[int, int] = {}
        for route, values in zip(routes, packed, strict=True):
            row = values.itemsize * math.prod(values.shape[1:])
            for rank, part in route.sends.items():
                outbox.setdefault(rank, []).append(values[part].tobytes())
            for rank, part in route.receives.items():
                sizes[rank] = sizes.get(rank, 0) + row * (part.stop - part.start)
        me = comm.Get_rank()
        self._routes = routes
        self._sent = {rank: b"".join(pieces) for rank, pieces in outbox.items()}
        self._expected = {rank: np.empty(size, np.uint8) for rank, size in sizes.items() if rank != me}
        self._requests = [comm.Irecv(buffer, rank, _TAG) for rank, buffer in self._expected.items()]
        self._requests += [comm.Isend(data, rank, _TAG) for rank, data in self._sent.items() if rank != me]
        self._inbox: dict[int, Any] = {**self._expected, me: self._sent.get(me)}
        _in_flight[self] = None

    def deliver(self, received: Sequence[Any]) -> None:
        """Wait for the messages, and fill `received[n]`, which has a row for each incoming point."""
        self._wait()
        offsets = dict.fromkeys(self._inbox, 0)
        for route, values in zip(self._routes, received, strict=True):
            for rank, part in route.receives.items():
                rows = values[part]
                rows[...] = np.ndarray(rows.shape, rows.dtype, self._inbox[rank], offsets[rank])
                offsets[rank] += rows.nbytes

    def _wait(self) -> None:
        library = mpi()
        statuses = [library.Status() for _ in self._requests]
        advice = "all ranks must update the same fields, in the same order"
        try:
            wait_all(self._requests, statuses)
        except library.Exception as error:
            raise RuntimeError(
                f"a halo update failed ({error.Get_error_string().strip()}): {advice}"
            ) from error
        del _in_flight[self]
        for (rank, buffer), status in zip(self._expected.items(), statuses, strict=False):
            if status.Get_count() != buffer.size:
                raise ValueError(f"rank {rank} sent {status.Get_count()} bytes, not {buffer.size}: {advice}")


# MPI reads and writes the buffers until the messages end, even if the user drops the handle.
_in_flight: dict[Messages, None] = {}
