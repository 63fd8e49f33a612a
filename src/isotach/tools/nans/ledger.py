"""The bad numbers that have been made and not used yet, which may outlast a call in an array's halo."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from isotach.tools.nans.finding import Finding
from isotach.tools.nans.origins import NONE


class Ledger:
    def __init__(self) -> None:
        # The next origin to give out.
        self.next = 0
        # The shadows of the caller's arrays, by their ids. They follow the memory through swaps and calls.
        self._kept: dict[int, tuple[weakref.ref[Any], Any]] = {}
        self._running: list[Mapping[str, Any]] = []
        self._sources: list[tuple[range, Callable[[int], Finding]]] = []

    @contextmanager
    def call(self, shadows: Mapping[str, Any]) -> Iterator[None]:
        """While a call runs that has these shadows. Its callbacks may make further calls."""
        self._running.append(shadows)
        try:
            yield
        finally:
            self._running.pop()

    def add(self, count: int, explain: Callable[[int], Finding]) -> int:
        """Give out origins, and say which is the first."""
        self._sources.append((range(self.next, self.next + count), explain))
        self.next += count
        return self.next - count

    def finding(self, origin: int) -> Finding:
        return next(explain(origin) for origins, explain in self._sources if origin in origins)

    def keep(self, array: Any, shadow: Any) -> None:
        self._kept[id(array)] = weakref.ref(array), shadow

    def take(self, array: Any) -> Any:
        """The shadow that was kept for an array, or None."""
        reference, shadow = self._kept.pop(id(array), (None, None))
        return shadow if reference and reference() is array else None

    def prune(self) -> None:
        """Checkpoints are large, so keep only those that some shadow points to."""
        self._kept = {key: entry for key, entry in self._kept.items() if entry[0]() is not None}
        living = [shadow for _, shadow in self._kept.values()]
        living += [shadow for shadows in self._running for shadow in shadows.values()]
        origins = np.unique(np.concatenate([s[s != NONE] for s in living] or [[NONE]]))
        self._sources = [
            (span, explain)
            for span, explain in self._sources
            if np.searchsorted(origins, span.start) < np.searchsorted(origins, span.stop)
        ]
