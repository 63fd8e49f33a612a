"""Kernels that can fail, without a wait for each.

The device holds two statuses. Launches that can fail report to each in turn, and every launch first looks at
the other: if that holds a failure, it copies it and does nothing else. The kernels' side is in their headers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from isotach.backends.gpu.device import Device, Pointer

# What a status holds until a thread reports a lower number: its launch's, times this, plus its failure's.
_NO_FAILURE = 0x7FFFFFFF
_FAILURES = 1 << 20
_MOST_NUMBERS = _NO_FAILURE // _FAILURES - 1
# So that a long loop ends soon after it has failed.
_MOST_UNCHECKED = 100_000

# Given the number of a failure, which counts from 1.
Fail = Callable[[int], None]


class Failures:
    """The launches from the first that can fail to the next look at the statuses."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._numbers: dict[Fail, int] = {}
        self._turn = self._launches = 0
        try:
            self.statuses: Any = device.clean_statuses.pop()
        except IndexError:
            self.statuses = device.holding(np.full(2, _NO_FAILURE, np.int32).tobytes())

    def ticket(self, fail: Fail | None) -> int:
        """The word that tells the next launch what to report, and in its lowest bit where."""
        turn, number = self._turn, 1
        self._launches += 1
        if fail:
            self._turn, number = 1 - turn, self._numbers.setdefault(fail, len(self._numbers) + 1)
        return 2 * number * _FAILURES + turn

    def is_due(self) -> bool:
        return self._launches >= _MOST_UNCHECKED or len(self._numbers) >= _MOST_NUMBERS

    def check(self) -> None:
        """Wait, and pass on the first failure. This ends the object's use."""
        statuses = np.empty(2, np.int32)
        self._device.download(Pointer(self.statuses), statuses.view(np.uint8))
        if (status := min(statuses.tolist())) == _NO_FAILURE:
            self._device.clean_statuses.append(self.statuses)
        else:
            number, failure = divmod(status, _FAILURES)
            list(self._numbers)[number - 1](failure)
