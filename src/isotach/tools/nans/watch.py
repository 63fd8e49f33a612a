"""Whether a stretch has left a bad number in an array, at the cost of one or two passes over it."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.tools.subject import to_host

_PAYLOAD = 0xFFFF
_FIRST_MARK = 0x5A00


def on_host(value: Any) -> Any:
    """A number, or an array from the host or from a device."""
    return value if isinstance(value, np.generic) else to_host(value)


def is_finite(value: Any) -> bool:
    return np.dtype(value.dtype).kind not in "fc" or bool(np.isfinite(on_host(value)).all())


class Watch:
    """An array that is about to be written.

    The NaNs that it holds, in its halo or from an earlier run, get a mark in their payload for the while.
    So those that were left alone can be told from new ones in the same places. Unmarked ones only cost a
    replay, so an array that is unlikely to hold any is spared the first pass.
    """

    def __init__(self, array: Any, number: int, may_hold_nans: bool) -> None:
        self._array = array
        self._old: Any = None
        is_markable = isinstance(array, np.ndarray) and array.dtype.kind == "f"
        if may_hold_nans and is_markable and not is_finite(array):
            self._bits = array.view(f"u{array.itemsize}")
            self._where = np.isnan(array)
            self._old = self._bits[self._where]
            self._marked = (self._old | _PAYLOAD) ^ (_PAYLOAD ^ (_FIRST_MARK + number % 0x8000))
            self._bits[self._where] = self._marked

    @property
    def has_marks(self) -> bool:
        return self._old is not None

    def end(self) -> bool:
        """Take the marks off, and say whether any other bad number is there."""
        if self._old is None:
            return not is_finite(self._array)
        now = self._bits[self._where]
        kept = now == self._marked
        self._bits[self._where] = np.where(kept, self._old, now)
        return bool(self._array.size - np.count_nonzero(np.isfinite(self._array)) > np.count_nonzero(kept))
