"""Each rank's part of a field of the whole grid, and how it gets to and from a file."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from isotach import labels
from isotach.backends.gpu import foreign, transfers
from isotach.model.files.netcdf import chunk_shape
from isotach.model.members import Member
from isotach.model.quantity import Quantity

if TYPE_CHECKING:
    from isotach.distributed import Decomposition

Result = TypeVar("Result")
Box = tuple[slice, ...]


class Ranks:
    """The ranks of a grid, or this process alone. An error in any step is raised on all, so none waits."""

    def __init__(self, grid: Decomposition | None) -> None:
        if grid is not None and not hasattr(grid, "topology"):
            raise TypeError(f"grid must be a Decomposition, not {type(grid).__name__}")
        self.grid = grid
        self._several = grid if grid is not None and grid.size > 1 else None

    def results(self, step: Callable[[], Result]) -> list[Result]:
        return self._several._everywhere(step) if self._several else [step()]

    def each(self, step: Callable[[], Result]) -> Result:
        """This rank's result, which does not travel."""
        own: list[Result] = []
        self.results(lambda: own.append(step()))
        return own[0]

    def first(self, step: Callable[..., Any], *args: Any) -> Any:
        """Only rank 0 takes the step. The others get None."""
        return self.each(lambda: None if self._several and self._several.rank else step(*args))

    def gather(self, value: Any) -> Any:
        return self._several.comm.gather(value, root=0) if self._several else [value]

    def agree(self, describe: Callable[[], Mapping[str, Any]]) -> None:
        if self._several:
            first, *others = self.results(describe)
            for rank, other in enumerate(others, 1):
                for name, twin in itertools.zip_longest(first, other):
                    if name != twin or first[name] != other[name]:
                        raise ValueError(
                            f"'{name or twin}' differs between ranks 0 and {rank}, but one file holds only "
                            "fields of the grid and values that all ranks share"
                        )


class Axis(NamedTuple):
    """A dimension of a local array. Positions count from the first point of the whole grid's interior."""

    size: int  # of the whole interior
    before: int  # the widths of the halo
    after: int
    start: int  # of this rank's cells
    stop: int
    cells: int  # of the whole grid; `size` is one more on interfaces
    is_periodic: bool = False

    @property
    def points(self) -> Any:
        return np.arange(self.start - self.before, self.stop + self.size - self.cells + self.after)

    def owns(self, points: Any) -> Any:
        """The last face, and the halo around the whole grid, go with the nearest cell."""
        nearest = points.clip(0, max(self.cells - 1, 0))
        return (nearest >= self.start) & (nearest < self.stop) | (self.cells == 0)

    def is_inside(self, points: Any) -> Any:
        return (points >= 0) & (points < self.size)

    def given(self) -> list[tuple[slice, slice]]:
        """The runs of the interior that this rank supplies: where they lie here, and in the whole."""
        if self.is_periodic and self.size > self.cells:  # the last face is the first again
            last = [(slice(self.before, self.before + 1), slice(self.cells, self.size))]
            return self._replace(size=self.cells).given() + last * (self.start == 0 < self.stop)
        return _runs(self.points, self.is_inside(self.points) & self.owns(self.points))

    def taken(self) -> list[tuple[slice, slice]]:
        """The runs that this rank reads, with its halo where that lies in another block."""
        points = self.points % self.cells if self.is_periodic else self.points
        return _runs(points, self.is_inside(points))


def _runs(points: Any, is_wanted: Any) -> list[tuple[slice, slice]]:
    places = np.flatnonzero(is_wanted)
    runs = np.split(places, np.flatnonzero(np.diff(points[places]) != 1) + 1) if places.size else []
    return [(slice(run[0], run[-1] + 1), slice(points[run[0]], points[run[-1]] + 1)) for run in runs]


@dataclasses.dataclass(frozen=True)
class Part:
    """An array member. Unless it `is_split` among the ranks, each holds all of it."""

    data: Any
    dims: tuple[str, ...]
    axes: tuple[Axis, ...]
    is_split: bool = False

    @classmethod
    def of(cls, quantity: Quantity, grid: Decomposition | None = None) -> Part:
        axes = []
        for dim, origin, extent, length in zip(
            quantity.dims, quantity.origin, quantity.extent, quantity.shape, strict=True
        ):
            halo = origin, length - origin - extent
            if grid is None or (n := horizontal(dim)) is None:
                axes.append(Axis(extent, *halo, 0, extent, extent))
            else:
                cells, start = grid.shape[n], grid.start[n]
                size = cells + labels.is_interface(dim)
                axes.append(Axis(size, *halo, start, start + grid.extent[n], cells, grid.periodic[n]))
        return cls(quantity.data, quantity.dims, tuple(axes), grid is not None)

    @property
    def sizes(self) -> dict[str, int]:
        return {dim: axis.size for dim, axis in zip(self.dims, self.axes, strict=True)}

    @property
    def halo(self) -> tuple[list[int], list[int]]:
        return [axis.before for axis in self.axes], [axis.after for axis in self.axes]

    @property
    def rim_size(self) -> int:
        """The number of points in the halo around the whole grid."""
        return math.prod(a.before + a.size + a.after for a in self.axes) - math.prod(self.sizes.values())

    def on_host(self) -> Any:
        return self.data if isinstance(self.data, np.ndarray) else transfers.to_host(self.data)

    def summary(self) -> object:
        """What all ranks must agree on."""
        digest = None if self.is_split else hashlib.sha256(self.on_host().tobytes()).digest()
        return self.sizes, self.data.dtype, self.halo, digest

    def rim(self) -> tuple[tuple[Any, ...], Any]:
        """The indices of this rank's points in the halo around the whole grid, and their places in that."""
        is_outside = np.zeros(self.data.shape, bool)
        for n, axis in enumerate(self.axes):
            np.moveaxis(is_outside, n, 0)[~axis.is_inside(axis.points)] = True
        indices = np.nonzero(is_outside)
        # A point's place is the number of all points before it, less those of the interior.
        passed, interior, is_level = 0, 0, True
        for axis, index in zip(self.axes, indices, strict=True):
            points = axis.points[index]
            passed = passed * (axis.before + axis.size + axis.after) + points + axis.before
            interior = interior * axis.size + is_level * points.clip(0, axis.size)
            is_level = is_level & axis.is_inside(points)
        return indices, passed - interior

    def send(self, ranks: Ranks, write: Callable[[Box, Any], object], dims: Sequence[str]) -> None:
        """Have rank 0 write the whole interior, with `dims` in that order, one chunk at a time."""
        order = [self.dims.index(dim) for dim in dims]
        data, axes = self.on_host().transpose(order), [self.axes[n] for n in order]
        runs = [
            tuple(zip(*run, strict=True)) or ((), ()) for run in itertools.product(*map(Axis.given, axes))
        ]
        blocks = [(whole, data[*here, ...]) for here, whole in runs]

        def join(box: Box, shares: Iterable[Iterable[tuple[Box, Any]]]) -> None:
            pieces = list(itertools.chain(*shares))
            chunk = pieces[0][1]
            if len(pieces) > 1:
                chunk = np.empty([span.stop - span.start for span in box], data.dtype)
                for place, values in pieces:
                    chunk[place] = values
            write(box, chunk)

        for box in _chunks([axis.size for axis in axes], data.dtype):
            share = list(_within(box, blocks))
            ranks.first(join, box, ranks.gather(share) if self.is_split else [share])

    def send_rim(self, ranks: Ranks, write: Callable[[Any], object]) -> None:
        indices, places = self.rim()
        is_own = np.all(
            [a.owns(a.points)[index] for a, index in zip(self.axes, indices, strict=True)], axis=0
        )
        share = places[is_own], self.on_host()[indices][is_own]

        def join(shares: list[tuple[Any, Any]]) -> None:
            rim = np.empty(self.rim_size, self.data.dtype)
            for where, values in shares:
                rim[where] = values
            write(rim)

        ranks.first(join, ranks.gather(share) if self.is_split else [share])


def _chunks(shape: Sequence[int], dtype: Any) -> Iterable[Box]:
    pairs = zip(shape, chunk_shape(shape, dtype), strict=True)
    return itertools.product(
        *([slice(n, min(n + by, size)) for n in range(0, size, by)] for size, by in pairs)
    )


def _within(box: Box, blocks: Iterable[tuple[Box, Any]]) -> Iterator[tuple[Box, Any]]:
    """What the blocks have inside the box, and where in it."""
    for block, values in blocks:
        spans = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, block, strict=True)]
        if all(start < stop for start, stop in spans):
            there, here = (
                tuple(
                    slice(start - s.start, stop - s.start)
                    for (start, stop), s in zip(spans, frame, strict=True)
                )
                for frame in (box, block)
            )
            yield there, values[*here, ...]


def horizontal(dim: str) -> int | None:
    return {"I": 0, "J": 1}.get(labels.axis_of(dim) or "")


def is_numeric_array(value: Any) -> bool:
    is_array = isinstance(value, Quantity | np.ndarray) or foreign.is_device_array(value)
    return is_array and value.dtype.char in "?bhilqBHILQefdFD"


def parts_of(ranks: Ranks, members: Sequence[Member]) -> dict[str, Part]:
    """The parts of these arrays and numbers. One is split if it suits the block of every rank."""
    local = ranks.each(lambda: {m.name: _local(m, ranks.grid) for m in members})
    ranks.agree(partial(dict.fromkeys, local))
    fits = ranks.results(lambda: [part is not None for part in local.values()])
    is_split = map(all, zip(*fits, strict=True))
    return ranks.each(
        lambda: {
            member.name: (split and local[member.name]) or _whole(member, ranks.grid)
            for member, split in zip(members, is_split, strict=True)
        }
    )


def _labelled(member: Member, halo: int | None = None) -> Quantity:
    """A quantity as it is. Any other array gets dimensions; with a halo, the first two are the grid's."""
    if isinstance(member.value, Quantity):
        return member.value
    data = member.value if foreign.is_device_array(member.value) else np.asarray(member.value)
    dims = tuple(member.declared.get("dims", ()))
    if len(dims) != data.ndim:
        dims = tuple(f"{member.name}_{n}" for n in range(data.ndim))
    if halo is None:
        return Quantity(data, dims)
    origin = [halo * (n < 2) for n in range(data.ndim)]
    extent = [size - 2 * width for size, width in zip(data.shape, origin, strict=True)]
    return Quantity(data, ("i", "j", *dims[2:]), "", origin, extent)


def _suits(quantity: Quantity, cells: Sequence[int]) -> list[bool]:
    """For each horizontal dimension, whether it spans that many cells."""
    pairs = zip(quantity.dims, quantity.extent, strict=True)
    return [
        size == cells[n] + labels.is_interface(d) for d, size in pairs if (n := horizontal(d)) is not None
    ]


def _local(member: Member, grid: Decomposition | None) -> Part | None:
    if grid is None:
        return None
    is_bare = not isinstance(member.value, Quantity) and np.shape(member.value)[:2] == grid.local_shape
    quantity = _labelled(member, grid.halo if is_bare else None)
    suits = _suits(quantity, grid.extent)
    return Part.of(quantity, grid) if suits and all(suits) else None


def _whole(member: Member, grid: Decomposition | None) -> Part:
    quantity = _labelled(member)
    if grid is not None and not all(_suits(quantity, grid.shape)):
        raise ValueError(
            f"'{member.name}' has the extent {quantity.extent} along {quantity.dims}, which suits neither "
            f"every rank's block (here {grid.extent}) nor the whole grid {grid.shape}"
        )
    return Part.of(quantity)
