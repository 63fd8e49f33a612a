"""Whether a stretch has left new bad numbers in its arrays, and what it started from."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach import backends
from isotach.backends.base import host_view
from isotach.runtime import layout
from isotach.tools.cutout.reproducer import without_repeats
from isotach.tools.nans.boxes import Boxes, Memory
from isotach.tools.nans.origins import is_tracked
from isotach.tools.nans.replay import cloned
from isotach.tools.subject import to_host

if TYPE_CHECKING:
    from isotach.tools.nans.stretches import Stretch

_PAYLOAD = 0xFFFF
_FIRST_MARK = 0x5A00
_MOST_WATCHES = 256


def is_number(value: Any) -> bool:
    return isinstance(value, float | complex | np.generic)


def bad_points(value: Any) -> Any:
    """Of a number, or of an array on the host or on a device."""
    return np.asarray(~np.isfinite(value if is_number(value) else to_host(value)))


class Watch:
    """What to scan and to save when a stretch runs on certain arrays, with certain bounds."""

    def __init__(
        self, stretch: Stretch, parameters: tuple[Any, ...], arrays: Sequence[Any], backend: str
    ) -> None:
        names = stretch.inputs
        self._boxes = {names.index(name): boxes for name, boxes in stretch.boxes(parameters).items()}
        written = [position in self._boxes for position in range(len(names))]
        pairs = layout.conflicts([host_view(array) for array in arrays], written)
        self._shared = {position for pair in pairs for position in pair}
        every = [(position, box) for position, boxes in self._boxes.items() for box in boxes]
        tracked = [(n, box) for n, box in every if is_tracked(arrays[n].dtype.name)]
        needed = [(n, box) for n, box in every if names[n] in stretch.overwritten or n in self._shared]
        may_compile = backend != backends.REFERENCE
        self.scanned, self.saved = Boxes(arrays, tracked, may_compile), Boxes(arrays, needed, may_compile)
        self._references: list[Any] = []

    def keep(self, watches: dict[Any, Watch], key: Any, arrays: Sequence[Any]) -> None:
        """For as long as all the arrays live."""
        if len(watches) >= _MOST_WATCHES:
            watches.clear()
        self._references = [weakref.ref(array, lambda _: watches.pop(key, None)) for array in arrays]
        watches[key] = self

    def written(self, position: int, points: Any) -> Any:
        """Those of an array's points that the stretch may have written."""
        inside = np.zeros_like(points)
        for box in self._boxes[position]:
            inside[box] = points[box]
        return inside

    def start(self, names: Sequence[str], arrays: Sequence[Any], memory: Memory) -> dict[str, Any]:
        """Copies of the arrays, as a replay needs to find them."""
        pairs = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True)}
        copies = cloned(pairs) if self._shared else {name: _copy(array) for name, array in pairs.items()}
        self.saved.restore(arrays, memory, list(copies.values()))
        return copies


def _copy(array: Any) -> Any:
    copy = array[without_repeats(array.strides)].copy("K")
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


class Marks:
    """The NaNs in an array that is about to be written get a mark in their payload for the while.

    So those that were left alone can be told from new ones in the same places. Unmarked ones only cost time.
    """

    def __init__(self, array: Any, number: int) -> None:
        array = np.asarray(array)
        self._bits, self._where = array.view(f"u{array.itemsize}"), np.isnan(array)
        self._old = self._bits[self._where]
        self._marked = (self._old | _PAYLOAD) ^ (_PAYLOAD ^ (_FIRST_MARK + number % 0x8000))
        self._bits[self._where] = self._marked

    def remove(self) -> Any:
        """Gives the points that were left alone."""
        now, points = self._bits[self._where], self._where.copy("K")
        points[self._where] = kept = now == self._marked
        self._bits[self._where] = np.where(kept, self._old, now)
        return points
