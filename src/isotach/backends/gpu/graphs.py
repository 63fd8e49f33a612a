"""CUDA launches that have been made before are gathered, and a run of them that recurs becomes a graph.

A launch is known by all of its arguments, and a graph by its launches, so neither can be stale.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach import log
from isotach.backends.gpu.device import Grid

# Fewer launches than this cost no more one by one.
_SHORTEST = 4
# A loop's run ends with the iteration that makes it this long.
_LONG_ENOUGH = 32
_LONGEST = 2048
# How many launches are remembered, counting those in runs.
_MOST_REMEMBERED = 1 << 17
# Memory that only gathered launches still need stays allocated, so there must not be much of it.
_MOST_NEW_BYTES = 1 << 28

_Launch = Callable[[], None]


class Batch:
    """The launches that one thread has still to give to its current stream."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._makes_graphs = os.environ.get("ISOTACH_CUDA_GRAPHS", "").strip() != "0"
        self._pending: list[_Launch] = []
        # CuPy's pool would hand this out again, to threads whose work comes before the pending launches.
        self._held: list[Any] = []
        self._new_bytes = self._remembered = 0
        self._launches: dict[tuple[Any, ...], _Launch] = {}
        # None for a run that has come only once.
        self._graphs: dict[tuple[_Launch, ...], Any] = {}

    def add(self, function: Any, grid: Grid, memories: Sequence[Any], words: bytes | None) -> None:
        # CuPy passes an int in 64 bits.
        addresses = [0 if memory is None else memory.ptr for memory in memories]
        key, pending = (function, grid, words, *addresses), self._pending
        if (launch := self._launches.get(key)) is None:
            # It passes a NumPy array of one element by value, as a struct.
            struct = () if words is None else (np.frombuffer(words, f"V{len(words)}"),)
            launch = partial(function, grid.blocks, (grid.threads, 1, 1), (*addresses, *struct))
            self.submit()
            launch()
            self._remember(1)
            self._launches[key] = launch
            return
        if len(pending) >= _LONG_ENOUGH and (launch is pending[0] or len(pending) >= _LONGEST):
            self.submit()
        self._pending.append(launch)
        self._held.append(memories)

    def note_allocation(self, size: int) -> None:
        self._new_bytes += size
        if self._new_bytes > _MOST_NEW_BYTES:
            self.submit()

    def submit(self) -> None:
        self._new_bytes = 0
        if not self._pending:
            return
        run, self._pending = self._pending, []
        if len(run) >= _SHORTEST and (graph := self._graph_of(tuple(run))):
            graph.launch()
        else:
            for launch in run:
                launch()
        self._held.clear()

    def _remember(self, count: int) -> None:
        self._remembered += count
        if self._remembered > _MOST_REMEMBERED:
            # CUDA lets a graph that is running come to its end.
            self._remembered, self._launches, self._graphs = count, {}, {}

    def _graph_of(self, run: tuple[_Launch, ...]) -> Any:
        if not self._makes_graphs:
            return None
        if run not in self._graphs:
            self._remember(len(run))
            self._graphs[run] = None
            return None
        try:
            # The user's own capture takes launches, but need not take a graph.
            if self._cuda.get_current_stream().is_capturing():
                return None
            graph = self._graphs[run] = self._graphs[run] or self._capture(run)
        except Exception as error:
            # Nothing of the run has been queued.
            self._makes_graphs = False
            log.warn_once("graphs", f"CUDA graphs cannot be made ({error}), so kernels start one by one.")
            return None
        return graph

    def _capture(self, run: Sequence[_Launch]) -> Any:
        """The default stream cannot capture, and a blocking one would bar other threads from it."""
        with self._cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for launch in run:
                    launch()
            finally:
                graph = stream.end_capture()
        return graph


class Batches(threading.local):
    """A graph must not be used by two threads at once."""

    def __init__(self, cuda: Any) -> None:
        self.own = Batch(cuda)
