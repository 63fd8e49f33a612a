"""A horizontal grid shared out among ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from isotach import labels, storage
from isotach.distributed import fields
from isotach.distributed.comm import assembled, communicator, private, receive, send
from isotach.distributed.halo import HaloUpdate, HostsUpdate, is_exported, update_by_host
from isotach.distributed.reductions import global_extreme, global_sum
from isotach.distributed.routes import find_routes
from isotach.distributed.topology import Pair, Rectangle, Stagger, Topology, best_layout
from isotach.frontend.python.hooks import Scope, callback, inlined_as
from isotach.model import Quantity, QuantityFactory, dimensions

Result = TypeVar("Result")
# How far off an anchor lies on a rank that is nowhere near that edge, as in NDSL.
_FAR = 32767


def _zeros_in_program(scope: Scope, grid: Any, *trailing: Any, dtype: Any = np.float64) -> Any:
    return scope.call(np.zeros, (*scope.get(grid, "local_shape"), *trailing), dtype)


def _gather_in_program(scope: Scope, grid: Any, local: Any) -> Any:
    share = scope.call(scope.get(grid, "_share_of"), local)
    return scope.host("message", Decomposition._collect, grid, share, returns=object)


class Decomposition:
    """A grid of `shape` cells cut into one block for each rank, with `halo` points around every block.

    A local field is an array whose shape starts with `local_shape`, or a Quantity with the block's extent.
    All ranks must make the same calls in the same order, this one included.
    """

    def __init__(
        self,
        shape: Sequence[int],
        halo: int = 3,
        periodic: bool | Sequence[bool] = (True, True),
        comm: Any = None,
        layout: Sequence[int] | None = None,
    ) -> None:
        self.comm = communicator(comm)
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._comm = private(self.comm)
        self._neighbours = self._comm if self.size > 1 else None
        settings = self._everywhere(lambda: _settings(shape, halo, periodic, layout, self.size))
        if any(other != settings[0] for other in settings):
            differing = " and ".join(map(str, dict.fromkeys(settings)))
            raise ValueError(f"the ranks disagree on (shape, halo, periodic, layout): {differing}")
        self.shape, self.halo, self.periodic, self.layout = settings[0]
        self.topology: Topology = Rectangle(self.shape, self.periodic, self.layout)
        self.start, self.extent = self.topology.block(self.rank)
        self.local_shape = (self.extent[0] + 2 * self.halo, self.extent[1] + 2 * self.halo)
        self.origin = (self.halo, self.halo, 0)
        faces = self.topology.owned(self.rank, (1, 1))
        self._owns_last_face = (faces[0] - self.extent[0], faces[1] - self.extent[1])
        self._routes = find_routes(self.topology, self.halo, self._comm)

    def _everywhere(self, check: Callable[[], Result]) -> list[Result]:
        """Every rank's result. If any rank finds fault with its arguments, all raise, so that none waits."""
        try:
            outcome: Any = check()
        except Exception as error:
            outcome = error
        outcomes: list[Result] = assembled(self._comm).allgather(outcome)
        for rank, other in enumerate(outcomes):
            if isinstance(other, Exception):
                raise other if self.size == 1 else type(other)(f"on rank {rank}: {other}")
        return outcomes

    def factory(self, nz: int = 1, **options: Any) -> QuantityFactory:
        """A factory of this rank's quantities."""
        return QuantityFactory((*self.extent, nz), self.halo, **options)

    @inlined_as(_zeros_in_program)
    def zeros(self, *trailing: int, dtype: DTypeLike = np.float64) -> Any:
        """A local array, with any further dimensions such as levels."""
        aligned = (self.halo, self.halo, *(0 for _ in trailing))
        return storage.zeros((*self.local_shape, *trailing), dtype, aligned_index=aligned)

    def anchors(self, reach: int | None = None) -> dict[str, Any]:
        """Externals for regions: the grid's first and last cells (`i_start`, `i_end`, `j_start`, `j_end`).

        An edge `reach` or more cells from this block, or a periodic one, is put far away. So all such ranks
        share their kernels. No region, with the extent of its statement, may reach that far from its anchor.
        """
        from isotach.gtscript import I, J

        nearest = max(2 * self.halo, 4) if reach is None else max(reach, 1)
        externals: dict[str, Any] = {}
        for name, axis, edges in zip("ij", (I, J), self.topology.edges(self.rank), strict=True):
            before, after = (_FAR if gap is None or gap >= nearest else gap for gap in edges)
            externals |= {f"{name}_start": axis[0] - before, f"{name}_end": axis[-1] + after}
            externals |= {f"local_{name}s": axis[0], f"local_{name}e": axis[-1]}
        return externals

    def start_halo(self, *local: Any) -> HaloUpdate | HostsUpdate:
        """Send the fields' borders, in one message to each neighbour. The result's `wait` fills the halos."""
        if is_exported():
            parts = [fields.with_halo(field, self.extent, self.halo) for field in local]
            return HostsUpdate(tuple([(*part, self._owned(part[1])) for part in parts]), self.halo)
        views, routes = [], []
        for field in local:
            view, stagger = fields.with_halo(field, self.extent, self.halo)
            views.append(view)
            routes.append(self._routes[stagger[0] + 2 * stagger[1]])
        return HaloUpdate(self._neighbours, tuple(views), tuple(routes))

    def update_halo(self, *local: Any) -> None:
        """Fill the halos, corners included. Points beyond a wall are left as they are."""
        if is_exported():
            for field in local:
                view, stagger = fields.with_halo(field, self.extent, self.halo)
                update_by_host(view, self.halo, stagger[0], stagger[1])
        else:
            self.start_halo(*local).wait()

    def _owned(self, stagger: Stagger) -> Pair:
        return (
            self.extent[0] + (self._owns_last_face[0] if stagger[0] else 0),
            self.extent[1] + (self._owns_last_face[1] if stagger[1] else 0),
        )

    def interior(self, local: Any) -> Any:
        """A view of a local field without its halo."""
        local = fields.accepted(local, self.extent, self.halo)
        return (
            local.field if isinstance(local, Quantity) else fields.interior(local, self.extent, self.halo)[0]
        )

    def sum(self, local: Any) -> Any:
        """The exact sum over all ranks' interiors, rounded once, as a Python number on every rank."""
        return global_sum(self._comm, self._share_of(local)[0])

    def max(self, local: Any) -> Any:
        return global_extreme(self._comm, self._share_of(local)[0], "max")

    def min(self, local: Any) -> Any:
        return global_extreme(self._comm, self._share_of(local)[0], "min")

    @callback  # only rank 0 knows what it will return
    def scatter(self, whole: Any) -> Any:
        """Each rank's part of rank 0's array or Quantity, with halos filled; beyond a wall they are zero."""
        plane: Any = None
        stagger = (0, 0)

        def describe() -> Any:
            nonlocal plane, stagger, whole
            if self.rank:
                return None
            if whole is None:
                raise ValueError("scatter needs the whole field on rank 0, but got None")
            whole = labels.array_of(whole) if isinstance(whole, list | tuple) else whole
            whole = fields.accepted(whole, self.shape, 0)
            plane, stagger = fields.interior(whole, self.shape, 0)
            if plane.dtype.kind not in "biufc":
                raise TypeError(f"cannot scatter values of dtype {plane.dtype}")
            plane = labels.on_host(plane)
            return (whole.dims, whole.units, whole.attrs) if isinstance(whole, Quantity) else None

        names = self._everywhere(describe)[0]
        for rank in range(1, self.size) if plane is not None else ():
            send(self._comm, plane[self._slices(rank, stagger)], rank)
        part = receive(self._comm, 0) if plane is None else plane[self._slices(0, stagger)]
        local = self._surrounded(part, names)
        self.update_halo(local)
        return local

    def _slices(self, rank: int, stagger: Stagger) -> tuple[slice, ...]:
        spans = zip(*self.topology.block(rank), stagger, strict=True)
        return tuple(slice(start, start + length + extra) for start, length, extra in spans)

    def _surrounded(self, part: Any, names: tuple[tuple[str, ...], str, dict[str, Any]] | None) -> Any:
        origin = (self.halo, self.halo, *(0 for _ in part.shape[2:]))
        shape = [length + 2 * halo for length, halo in zip(part.shape, origin, strict=True)]
        data = storage.zeros(shape, part.dtype, aligned_index=origin)
        data[self.halo : self.halo + part.shape[0], self.halo : self.halo + part.shape[1]] = part
        if names is None:
            return data
        dims, units, attrs = names
        ordered = [dims[n] for n in labels.stencil_order(dims)]
        return Quantity(data, ordered, units, origin, part.shape, attrs=attrs).transpose(dims)

    @inlined_as(_gather_in_program)
    def gather(self, local: Any) -> Any:
        """On rank 0 an array of all ranks' interiors, with the field's order of dims; elsewhere None."""
        self._everywhere(lambda: self._share_of(local)[1])
        return self._collect(self._share_of(local))

    def _share_of(self, local: Any) -> tuple[Any, Stagger, tuple[int, ...]]:
        local = fields.accepted(local, self.extent, self.halo)
        view, stagger = fields.interior(local, self.extent, self.halo)
        ni, nj = self._owned(stagger)
        order = fields.horizontal_first(local.dims)[0] if isinstance(local, Quantity) else ()
        return view[:ni, :nj], stagger, order

    def _collect(self, share: tuple[Any, Stagger, tuple[int, ...]]) -> Any:
        own, stagger, order = share
        kinds = self._everywhere(lambda: (own.shape[2:], own.dtype, stagger))
        if any(kind != kinds[0] for kind in kinds):
            raise ValueError("the ranks gather fields of different dtypes or dimensions")
        if self.rank:
            return send(self._comm, labels.on_host(own), 0)
        whole = np.empty((self.shape[0] + stagger[0], self.shape[1] + stagger[1], *own.shape[2:]), own.dtype)
        for rank in range(self.size):
            part = receive(self._comm, rank) if rank else labels.on_host(own)
            i, j = self.topology.block(rank).start
            whole[i : i + part.shape[0], j : j + part.shape[1]] = part
        # Along a periodic axis the last face is the first again.
        if stagger[0] and self.periodic[0]:
            whole[-1] = whole[0]
        if stagger[1] and self.periodic[1]:
            whole[:, -1] = whole[:, 0]
        return whole.transpose(np.argsort(order)) if order else whole

    def __repr__(self) -> str:
        return (
            f"Decomposition({self.shape}, halo={self.halo}, periodic={self.periodic}, layout={self.layout}; "
            f"rank {self.rank} holds {self.extent} from {self.start})"
        )


def _settings(
    shape: Any, halo: Any, periodic: Any, layout: Any, ranks: int
) -> tuple[Pair, int, tuple[bool, bool], Pair]:
    nx, ny = dimensions.counts(shape, 2, "the shape (nx, ny)")
    if not nx or not ny:
        raise ValueError(f"the grid needs at least one cell each way, not {(nx, ny)}")
    (width,) = dimensions.counts([halo], 1, "halo")
    flags = np.asarray(periodic)
    if flags.dtype.kind not in "bi" or flags.shape not in ((), (2,)):
        raise TypeError(f"periodic must be True or False for each of I and J, not {periodic!r}")
    along_i, along_j = map(bool, np.broadcast_to(flags, 2))
    columns, rows = best_layout((nx, ny), ranks) if layout is None else dimensions.counts(layout, 2, "layout")
    if columns * rows != ranks:
        raise ValueError(f"the layout {(columns, rows)} is for {columns * rows} ranks, but there are {ranks}")
    return (nx, ny), width, (along_i, along_j), (columns, rows)
