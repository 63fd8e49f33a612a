"""Which rank holds which points. Halo exchange knows the shape of the world only through `Topology`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pair: TypeAlias = tuple[int, int]
# For I and J: 1 if a field lies on the faces between cells along that axis, else 0.
Stagger: TypeAlias = Pair
Indices: TypeAlias = NDArray[np.int64]


class Block(NamedTuple):
    """A rank's cells, counted from the corner of the whole grid."""

    start: Pair
    extent: Pair


class Topology(Protocol):
    """Points are counted from the corner of a rank's block, so those of its halo may be negative."""

    def block(self, rank: int) -> Block: ...

    def owners(self, rank: int, i: Indices, j: Indices, stagger: Stagger) -> tuple[Indices, Indices, Indices]:
        """The rank that owns each of a rank's points, or -1 beyond a wall, and the point's place there."""

    def owned(self, rank: int, stagger: Stagger) -> Pair:
        """The extent of what a rank owns. A face between two blocks belongs to only one."""

    def edges(self, rank: int) -> tuple[tuple[int | None, int | None], ...]:
        """For I and J, the cells from the block to the physical edge before and after it, if any."""


@dataclass(frozen=True)
class Rectangle:
    """A plane cut into `layout` blocks, numbered along I first. Their widths differ by one cell at most."""

    shape: Pair
    periodic: tuple[bool, bool]
    layout: Pair

    def _cuts(self, axis: int) -> Indices:
        width, spare = divmod(self.shape[axis], self.layout[axis])
        places = np.arange(self.layout[axis] + 1)
        return width * places + np.minimum(places, spare)

    def _span(self, rank: int, axis: int) -> Pair:
        place = divmod(rank, self.layout[0])[1 - axis]
        start, stop = self._cuts(axis)[place : place + 2].tolist()
        return start, stop

    def block(self, rank: int) -> Block:
        (west, east), (south, north) = self._span(rank, 0), self._span(rank, 1)
        return Block((west, south), (east - west, north - south))

    def owners(self, rank: int, i: Indices, j: Indices, stagger: Stagger) -> tuple[Indices, Indices, Indices]:
        start = self.block(rank).start
        column, i = self._locate(0, start[0] + i, stagger[0])
        row, j = self._locate(1, start[1] + j, stagger[1])
        return np.where((column < 0) | (row < 0), -1, column + self.layout[0] * row), i, j

    def _locate(self, axis: int, points: Indices, stagger: int) -> tuple[Any, Any]:
        size, cuts = self.shape[axis], self._cuts(axis)
        if self.periodic[axis]:
            points = points % size
        places = np.searchsorted(cuts, points.clip(0, size - 1), side="right") - 1
        return np.where((points >= 0) & (points < size + stagger), places, -1), points - cuts[places]

    def owned(self, rank: int, stagger: Stagger) -> Pair:
        return self._owned(rank, 0, stagger[0]), self._owned(rank, 1, stagger[1])

    def _owned(self, rank: int, axis: int, stagger: int) -> int:
        start, stop = self._span(rank, axis)
        ends_at_wall = start < stop == self.shape[axis] and not self.periodic[axis]
        return stop - start + stagger * ends_at_wall

    def edges(self, rank: int) -> tuple[tuple[int | None, int | None], ...]:
        spans = self._span(rank, 0), self._span(rank, 1)
        return tuple(
            (None, None) if periodic else (start, size - stop)
            for (start, stop), size, periodic in zip(spans, self.shape, self.periodic, strict=True)
        )


def best_layout(shape: Pair, ranks: int) -> Pair:
    """The layout with the fewest idle ranks, then the shortest cuts, then the longest rows."""

    def cost(layout: Pair) -> Pair:
        busy = min(layout[0], shape[0]) * min(layout[1], shape[1])
        return -busy, layout[0] * shape[1] + layout[1] * shape[0]

    return min(((n, ranks // n) for n in range(1, ranks + 1) if ranks % n == 0), key=cost)
