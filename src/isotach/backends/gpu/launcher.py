"""A loaded kernel: from buffers and scalars to scratch, grids and launches."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from isotach.backends import reference
from isotach.backends.base import OUT_OF_MEMORY
from isotach.backends.gpu.device import Device, DeviceArray, Grid
from isotach.backends.gpu.failures import Fail, Failures
from isotach.backends.gpu.foreign import dense_strides
from isotach.backends.gpu.grids import Box, cover
from isotach.backends.gpu.memory import Residency, Resident
from isotach.cache import Entry
from isotach.ir import serial
from isotach.ir.types import FLOATS, ITEMSIZE

# Long rows of scratch start on a multiple of this many elements.
_ROW_STEP = 16
_REMEMBERED_SIZES = 64
_REMEMBERED_CALLS = 256

_RecipeStep = Mapping[str, Any]


class _Launch(NamedTuple):
    step: _RecipeStep
    grid: Grid
    # The words that come before those of the buffers, and after.
    loops: bytes
    ranges: bytes


class _Geometry(NamedTuple):
    """All that follows from the sizes of one call."""

    # The bytes and the words of each scratch buffer.
    scratch: list[tuple[int, bytes]]
    launches: list[_Launch]


def _words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


@lru_cache(1 << 12)
def _layout(offset: int, strides: tuple[int, ...], itemsize: int) -> bytes:
    return _words((offset, *[stride // itemsize for stride in strides]))


_UNWATCHED = _words((0,))


class Launcher:
    def __init__(self, open_device: Callable[[], Device], entry: Entry) -> None:
        self._open, self._entry = open_device, entry
        self._recipe = recipe = entry.facts["recipe"]
        self._functions: dict[Device, Mapping[str, Any]] = {}
        self._load(open_device())
        self._writes = [is_written for _, is_written in recipe["arguments"]]
        self._decoder = serial.Decoder(recipe["nodes"])
        shaping = {payload for op, _, payload, *_ in recipe["nodes"] if op == "var"}
        self._shaping = [n for n, (name, _) in enumerate(recipe["scalars"]) if name in shaping]
        sized = {payload[0] for op, _, payload, *_ in recipe["nodes"] if op == "size"}
        self._sized = {name: n for n, (name, _) in enumerate(recipe["arguments"]) if name in sized}
        codes = (
            "d" if dtype in FLOATS else "Q" if dtype == "uint64" else "q" for _, dtype in recipe["scalars"]
        )
        self._scalars = struct.Struct("".join(codes))
        self._geometry = lru_cache(_REMEMBERED_SIZES)(self._work_out)
        self._prepared = lru_cache(_REMEMBERED_CALLS)(self._prepare)

    def _load(self, device: Device) -> Mapping[str, Any]:
        names = [step["name"] for step in _leaves(self._recipe["steps"])]
        return self._functions.setdefault(device, device.load(self._entry, names))

    def __call__(self, buffers: Sequence[Any], scalars: Sequence[Any]) -> int:
        numbers = [value.item() if isinstance(value, np.generic) else value for value in scalars]
        are_resident = bool(buffers) and isinstance(buffers[0], Resident)
        residency, statuses = buffers[0].residency if are_resident else Residency(self._open()), [0]
        try:
            residents = buffers if are_resident else list(map(residency.adopt, buffers))
            self.queue(residency, residents, numbers, lambda status: statuses.append(status))
            residency.check()
        finally:
            if not are_resident:
                residency.flush()
        return statuses[-1]

    def queue(
        self, residency: Residency, buffers: Sequence[Resident], numbers: Sequence[Any], fail: Fail
    ) -> None:
        """`fail` may be called as late as `residency.check`."""
        shapes = tuple([buffers[n].shape for n in self._sized.values()]) if self._sized else ()
        device, memories, layouts = residency.device, [], []
        scratch, launches = self._geometry(device, tuple([numbers[n] for n in self._shaping]), shapes)
        if not launches:
            return
        if residency.failures and residency.failures.is_due():
            residency.check()
        functions = self._functions.get(device) or self._load(device)
        for buffer, is_written in zip(buffers, self._writes, strict=True):
            memory, offset = buffer.pointer(is_written)
            memories.append(memory)
            layouts.append(_layout(offset, buffer.strides, buffer.dtype.itemsize))
        try:
            for size, layout in scratch:
                memories.append(residency.take(size))
                layouts.append(layout)
        except MemoryError:
            return fail(OUT_OF_MEMORY)
        head = self._scalars.pack(*numbers)
        for step, grid, loops, ranges in launches:
            statuses, ticket = None, _UNWATCHED
            if residency.failures or step["can_fail"]:
                watched = residency.failures = residency.failures or Failures(device)
                statuses = watched.statuses
                ticket = _words((watched.ticket(fail if step["can_fail"] else None),))
            used = [*map(memories.__getitem__, step["buffers"]), statuses]
            words = b"".join((ticket, head, loops, *map(layouts.__getitem__, step["buffers"]), ranges))
            function = functions[step["name"]]
            if step["words_in_memory"]:
                device.launch(function, grid, [*used, device.holding(words)], None)
            else:
                device.launch(function, grid, used, words)
        for size, _ in reversed(scratch):
            residency.give(size, memories.pop())

    def queue_alone(self, device: Device, arrays: tuple[DeviceArray, ...], numbers: Sequence[Any]) -> bool:
        """The short way for a whole call on arrays that have a `start`. False if it needs a `Residency`."""
        launches = self._prepared(device, arrays, tuple([numbers[n] for n in self._shaping]))
        if launches is None:
            return False
        device.check_process()
        head = _UNWATCHED + self._scalars.pack(*numbers)
        for function, grid, memories, tail in launches:
            device.launch(function, grid, memories, head + tail)
        device.submit()
        return True

    def _prepare(
        self, device: Device, arrays: tuple[DeviceArray, ...], shaping: tuple[Any, ...]
    ) -> list[tuple[Any, Grid, list[Any], bytes]] | None:
        shapes = tuple(arrays[n].shape for n in self._sized.values())
        scratch, launches = self._geometry(device, shaping, shapes)
        if (
            any(array.holder is not device for array in arrays)
            or scratch
            or any(launch.step["can_fail"] or launch.step["words_in_memory"] for launch in launches)
        ):
            return None
        functions = self._functions.get(device) or self._load(device)
        places = [(a.start and a.start.memory, _layout(0, a.strides, a.dtype.itemsize)) for a in arrays]
        prepared = []
        for step, grid, loops, ranges in launches:
            used = [places[n] for n in step["buffers"]]
            tail = b"".join((loops, *(layout for _, layout in used), ranges))
            prepared.append((functions[step["name"]], grid, [*(memory for memory, _ in used), None], tail))
        return prepared

    def _work_out(
        self, device: Device, values: tuple[Any, ...], shapes: tuple[tuple[int, ...], ...]
    ) -> _Geometry:
        shaping = (self._recipe["scalars"][n] for n in self._shaping)
        variables = {name: np.dtype(dtype).type(v) for (name, dtype), v in zip(shaping, values, strict=True)}
        sized = {name: np.broadcast_to(0, shape) for name, shape in zip(self._sized, shapes, strict=True)}
        scratch = []
        for dtype, order, lengths in self._recipe["scratch"]:
            shape = self._evaluate(lengths, variables, sized)
            if len(order) > 1 and shape[order[-1]] > 4 * _ROW_STEP:
                shape[order[-1]] += -shape[order[-1]] % _ROW_STEP
            steps, count = dense_strides(shape, order, 1)
            scratch.append((count * ITEMSIZE[dtype], _words((0, *steps))))
        launches = []
        for step, boxes, loops in self._launches(self._recipe["steps"], variables, ()):
            grid, ranges = cover(step, boxes, device)
            launches.append(_Launch(step, grid, _words(loops), _words(ranges)))
        return _Geometry(scratch, launches)

    def _evaluate(
        self, nodes: Sequence[int], variables: Mapping[str, Any], buffers: Mapping[str, Any] = {}
    ) -> list[int]:
        return list(map(int, reference.evaluate(self._decoder.exprs(list(nodes)), buffers, variables)))

    def _launches(
        self, steps: Sequence[_RecipeStep], variables: Mapping[str, Any], loops: tuple[int, ...]
    ) -> Iterator[tuple[_RecipeStep, list[Box], tuple[int, ...]]]:
        for step in steps:
            if "steps" in step:
                iterations = range(*self._evaluate(step["bounds"], variables))
                for n in reversed(iterations) if step["backward"] else iterations:
                    inner = {**variables, step["variable"]: np.int64(n)}
                    yield from self._launches(step["steps"], inner, (*loops, n))
                continue
            ends = iter(
                self._evaluate([end for box in step["boxes"] for axis in box for end in axis], variables)
            )
            boxes: list[Box] = [[(next(ends), next(ends)) for _ in box] for box in step["boxes"]]
            if filled := [box for box in boxes if all(start < stop for start, stop in box)]:
                yield step, filled, loops


def _leaves(steps: Sequence[_RecipeStep]) -> Iterator[_RecipeStep]:
    for step in steps:
        yield from _leaves(step["steps"]) if "steps" in step else (step,)
