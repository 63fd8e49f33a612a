"""A halo update: pack, send, receive, unpack.

Programs trace `HaloUpdate` like any class. The handlers make packing a kernel, and sending a message.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach import labels
from isotach.distributed.devices import on_device
from isotach.distributed.messages import Messages
from isotach.distributed.routes import Route
from isotach.frontend.python.hooks import inlined_as
from isotach.runtime.binding import EXPORTING

if TYPE_CHECKING:
    from isotach.frontend.array import Array
    from isotach.frontend.array.builder import Point
    from isotach.frontend.python.hooks import Scope


class HaloUpdate:
    """An update under way. The values have been taken, so the fields' interiors are free to change."""

    def __init__(self, comm: Any, views: tuple[Any, ...], routes: tuple[Route, ...]) -> None:
        for view in views:
            _require_writable(view)
        self._views = views
        self._routes = routes
        self._packed = tuple([_pack(views[n], routes[n].outgoing) for n in range(len(views))])
        self._messages = None if comm is None else _send(comm, routes, self._packed)
        self._comm = comm
        self._is_done = False

    def wait(self) -> None:
        """Fill the halos. A second call does nothing."""
        if not self._is_done:
            self._is_done = True
            views, routes, received = self._views, self._routes, self._packed
            if self._comm is not None:
                received = tuple([_room_for(views[n], routes[n].incoming) for n in range(len(views))])
                _receive(self._messages, received)
                _link(self._comm, routes, self._packed, received)
            for n in range(len(views)):
                _unpack(views[n], routes[n].incoming, received[n])


@inlined_as(lambda scope: EXPORTING.get())
def is_exported() -> bool:
    """If so, the library's host has the ranks, and knows their neighbours."""
    return False


def _update_in_program(scope: Scope, view: Array, *numbers: Any) -> None:
    scope.host("message", update_by_host, view, *numbers, writes=(view,))


@inlined_as(_update_in_program)
def update_by_host(view: Any, width: int, stagger_i: int, stagger_j: int) -> None:
    raise RuntimeError("only an exported library has a host to update its halos")


class HostsUpdate:
    """`HaloUpdate` in an exported library. The host updates copies, whose halos the fields then get."""

    def __init__(self, fields: tuple[Any, ...], width: int) -> None:
        # For each a view, its stagger, and the extent of what the rank owns.
        self._fields, self._width = fields, width
        self._copies = tuple([field[0].copy() for field in fields])
        self._is_done = False

    def wait(self) -> None:
        if not self._is_done:
            self._is_done = True
            for n in range(len(self._fields)):
                view, stagger, owned = self._fields[n]
                # Points beyond a wall stay as they are now.
                _copy_halo(view, self._copies[n], self._width, owned)
                update_by_host(self._copies[n], self._width, stagger[0], stagger[1])
                _copy_halo(self._copies[n], view, self._width, owned)


def _copy_halo(source: Any, target: Any, width: int, owned: tuple[int, int]) -> None:
    target[:width] = source[:width]
    target[width + owned[0] :] = source[width + owned[0] :]
    target[:, :width] = source[:, :width]
    target[:, width + owned[1] :] = source[:, width + owned[1] :]


def _place(points: Array, row: Point) -> Point:
    """The point of a field that a point of its packed values stands for."""
    from isotach.ir import build

    return (points.at((build.ZERO, row[0])), points.at((build.ONE, row[0])), *row[1:])


@contextmanager
def _named(scope: Scope, name: str) -> Iterator[None]:
    outer, scope.builder.kernel_name = scope.builder.kernel_name, name
    try:
        yield
    finally:
        scope.builder.kernel_name = outer


def _pack_in_program(scope: Scope, view: Array, points: Array) -> Array:
    dims = (points.dims[1], *view.dims[2:])
    with _named(scope, "pack_halo"):
        return scope.builder.compute(dims, view.dtype, lambda row: view.at(_place(points, row)))


def _unpack_in_program(scope: Scope, view: Array, points: Array, values: Array) -> None:
    from isotach.ir import box

    axes = box((points.dims[1], *view.dims[2:]))
    row = tuple(axis.var for axis in axes)
    with _named(scope, "unpack_halo"):
        scope.builder.write(view, axes, _place(points, row), values.at(row))


@inlined_as(lambda scope, view: None)  # a program's binder checks this
def _require_writable(view: Any) -> None:
    if not labels.is_writeable(view):
        raise ValueError("cannot update the halo of a read-only array")
    if view.dtype.hasobject:
        raise TypeError("cannot update the halo of an array of Python objects")


@inlined_as(_pack_in_program)
def _pack(view: Any, points: Any) -> Any:
    if isinstance(view, np.ndarray):
        return view[points[0], points[1]]
    return labels.on_host(on_device(_packing, view, points))


@inlined_as(_unpack_in_program)
def _unpack(view: Any, points: Any, values: Any) -> None:
    if isinstance(view, np.ndarray):
        view[points[0], points[1]] = values
    else:
        on_device(_unpacking, view, points, values)


# A handler stands in only for a call that a program makes, not for the program itself.
def _packing(view: Any, points: Any) -> Any:
    return _pack(view, points)


def _unpacking(view: Any, points: Any, values: Any) -> None:
    _unpack(view, points, values)


@inlined_as(lambda scope, view, points: scope.builder.allocate((points.dims[1], *view.dims[2:]), view.dtype))
def _room_for(view: Any, points: Any) -> Any:
    return np.empty((points.shape[1], *view.shape[2:]), view.dtype)


def _send_in_program(scope: Scope, *args: Any) -> Any:
    return scope.host("message", _send, *args, returns=object, takes_buffers=True)


@inlined_as(_send_in_program)
def _send(comm: Any, routes: tuple[Route, ...], packed: tuple[Any, ...]) -> Messages:
    return Messages(comm, routes, packed)


def _receive_in_program(scope: Scope, messages: Any, received: Any) -> None:
    scope.host("message", _receive, messages, received, writes=received, takes_buffers=True)


@inlined_as(_receive_in_program)
def _receive(messages: Any, received: tuple[Any, ...]) -> None:
    messages.deliver(received)


def exchange(comm: Any, route: Route, packed: Any) -> Any:
    """What the other ranks send for one field, as a function of what this one sends."""
    received = np.empty((route.incoming.shape[1], *packed.shape[1:]), packed.dtype)
    _receive(_send(comm, (route,), (packed,)), (received,))
    _link(comm, (route,), (packed,), (received,))
    return received


def _link_in_program(scope: Scope, comm: Any, *fields: Any) -> None:
    for route, packed, received in zip(*fields, strict=True):
        if scope.builder.linearise:
            scope.builder.linearise(exchange, (comm, route, packed), {}, (received,))


@inlined_as(_link_in_program)
def _link(comm: Any, routes: tuple[Route, ...], packed: tuple[Any, ...], received: tuple[Any, ...]) -> None:
    """Tell a derivative what has come of what."""
