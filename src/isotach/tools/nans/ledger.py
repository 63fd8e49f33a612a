"""The bad numbers that have been made and not used yet, which may outlast a call in an array's halo."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import View
from isotach.backends.gpu.foreign import any_view
from isotach.runtime import layout
from isotach.tools.nans.finding import Finding
from isotach.tools.nans.origins import NONE
from isotach.tools.nans.owners import base_of

# The bits of an origin above these count the runs that have left bad numbers.
_RUN_BITS = 38
_runs, _clock = itertools.count(), itertools.count()


def fresh_origins() -> int:
    """The first of the origins of one run."""
    return (next(_runs) % (NONE >> _RUN_BITS)) << _RUN_BITS


class Origin(NamedTuple):
    number: int
    explain: Callable[[int], Finding]

    @classmethod
    def of(cls, finding: Finding) -> Origin:
        return cls(fresh_origins(), lambda _: finding)


class Origins:
    """An origin for each element of an array, and for each run among them a way to its findings."""

    def __init__(self, numbers: Any, among: Sequence[Origins | Origin] = ()) -> None:
        self.numbers = numbers
        known: dict[int, Callable[[int], Finding]] = {}
        for each in among:
            known |= {each.number >> _RUN_BITS: each.explain} if isinstance(each, Origin) else each._runs
        # What explains a run is large, so no other is kept.
        runs = np.unique(numbers[numbers != NONE] >> _RUN_BITS).tolist()
        self._runs: dict[int, Callable[[int], Finding]] = {run: known[run] for run in runs}

    def first(self, points: Any) -> Origin | None:
        number = int(self.numbers[points].min(initial=NONE))
        return None if number == NONE else Origin(number, self._runs[number >> _RUN_BITS])


class Run:
    """A run that left bad numbers. Their origins are worked out only when one is asked for."""

    def __init__(self, work_out: Callable[[], Mapping[str, Origins]], weight: int = 0) -> None:
        self._work_out: Callable[[], Mapping[str, Origins]] | None = work_out
        # The bytes that wait for this, with those of the longest chain of runs before it.
        self.weight = weight

    def origins(self) -> Mapping[str, Origins]:
        """By the name of each output, for the points of its layer."""
        if self._work_out:
            self._origins, self._work_out, self.weight = self._work_out(), None, 0
        return self._origins


class Layer(NamedTuple):
    """The points of one of a run's outputs that were bad when it ended."""

    run: Run
    name: str
    points: Any
    # When it was last added to a taint.
    time: int = 0

    def seen_through(self, own: View, other: View, wanted: Any) -> Layer:
        """The part at the `wanted` points of another view of the same memory."""
        places = _offsets(self.points, own) + (own.address - other.address)
        order, sought = np.argsort(places), _offsets(wanted, other)
        points, is_there = np.zeros_like(wanted), np.isin(sought, places)
        points[wanted] = is_there
        taken = order[np.searchsorted(places[order], sought[is_there])]

        def work_out() -> dict[str, Origins]:
            origins = self.run.origins()[self.name]
            return {self.name: Origins(origins.numbers[taken], [origins])}

        return self._replace(run=Run(work_out, self.run.weight), points=points)


def _offsets(points: Any, view: View) -> Any:
    return np.argwhere(points) @ np.array(view.strides, np.int64)


def covering(layers: Iterable[Layer], points: Any) -> list[Layer]:
    """The layers that show at these points, in the order of time."""
    shown = []
    for layer in sorted(layers, key=lambda layer: -layer.time):
        if (points & layer.points).any():
            shown.append(layer)
            points = points & ~layer.points
    return shown[::-1]


def first_in(layers: Sequence[Layer], points: Any) -> Origin | None:
    return overlaid(layers, points.shape).first(points) if layers else None


def overlaid(layers: Sequence[Layer], shape: tuple[int, ...]) -> Origins:
    """The last layer lies on top."""
    numbers, among = np.full(shape, NONE), [layer.run.origins()[layer.name] for layer in layers]
    for layer, origins in zip(layers, among, strict=True):
        numbers[layer.points] = origins.numbers
    return Origins(numbers, among)


class Taint:
    """What has left bad numbers in an array or a variable. They may have been overwritten since."""

    def __init__(self) -> None:
        # The newest of each writer.
        self.layers: dict[Hashable, Layer] = {}
        # The subscript of what is no halo.
        self.interior: Any = ...

    def add(self, writer: Hashable, layer: Layer) -> None:
        self.layers[writer] = layer._replace(time=next(_clock))

    def inside(self, points: Any) -> Any:
        """Those that are not in the halo."""
        inside = np.zeros_like(points)
        inside[self.interior] = points[self.interior]
        return inside


class Ledger:
    """Taints follow an array through swaps, callbacks and calls, and go with its memory."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, View], tuple[weakref.ref[Any], Taint]] = {}

    def get(self, array: Any) -> Taint | None:
        entry = self._entries and self._entries.get(_key(array))
        return entry[1] if entry else None

    def layers(self, array: Any, bad_points: Callable[[], Any]) -> list[Layer]:
        """Those that show at the array's bad points, through whichever view they were written."""
        view = _key(array)[1]
        near = [(own, t) for (_, own), (_, t) in list(self._entries.items()) if layout.may_share(own, view)]
        if not near or not (points := bad_points()).any():
            return []
        every = [
            layer if own == view else layer.seen_through(own, view, points)
            for own, taint in near
            for layer in taint.layers.values()
        ]
        return covering(every, points)

    def open(self, array: Any) -> Taint:
        entries, key = self._entries, _key(array)
        if key not in entries:
            entries[key] = weakref.ref(base_of(array), lambda _: entries.pop(key, None)), Taint()
        return entries[key][1]

    def drop(self, array: Any) -> None:
        self._entries.pop(_key(array), None)


def _key(array: Any) -> tuple[int, View]:
    return id(base_of(array)), any_view(array)._replace(writeable=True)
