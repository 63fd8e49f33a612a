"""Where each point of a halo comes from."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from isotach.distributed.topology import Indices, Stagger, Topology

# By `stagger_i + 2 * stagger_j`.
STAGGERS = ((0, 0), (1, 0), (0, 1), (1, 1))


@dataclass(frozen=True, eq=False)
class Route:
    """Points as two rows of indices, I and J, that count from the outer corner of the halo.

    Listing the points keeps the kernels that pack them the same on every rank, whatever its neighbours.
    """

    outgoing: Indices
    incoming: Indices
    # Which of those points go to each rank, and come from it. A rank may be its own neighbour.
    sends: dict[int, slice]
    receives: dict[int, slice]
    # Message buffers that are free to use again, for updates whose first field takes this route.
    spares: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def backwards(self) -> Route:
        """From each halo to the owners of its points, as adjoints go."""
        return Route(self.incoming, self.outgoing, self.receives, self.sends)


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
