"""A loaded kernel: from buffers and scalars to scratch, grids and launches."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from isotach.backends import reference
from isotach.backends.base import OUT_OF_MEMORY
from isotach.backends.gpu.device import NO_FAILURE, Device, Pointer
from isotach.backends.gpu.foreign import dense_strides
from isotach.backends.gpu.memory import Residency, Resident
from isotach.cache import Entry
from isotach.ir import serial
from isotach.ir.types import FLOATS, ITEMSIZE

_MOST_BLOCKS_IN_Y = 65535
# Two warps side by side; the rest of the block takes the next rows, whose loads a stencil shares.
_WIDTH = 64
# Fewer threads along a row than this would leave part of each cache line unused.
_NARROWEST = 16
# Long rows of scratch start on a multiple of this many elements.
_ROW_STEP = 16
_REMEMBERED_SIZES = 64

_RecipeStep = Mapping[str, Any]


class _Launch(NamedTuple):
    step: _RecipeStep
    blocks: tuple[int, int, int]
    # The words that come before those of the buffers, and after.
    loops: bytes
    grid: bytes


class _Geometry(NamedTuple):
    """All that follows from the sizes of one call."""

    # The bytes and the strides in elements of each scratch buffer.
    scratch: list[tuple[int, tuple[int, ...]]]
    launches: list[_Launch]


def _words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


class Launcher:
    def __init__(self, device: Device, entry: Entry) -> None:
        self._device, self._recipe = device, entry.facts["recipe"]
        recipe = self._recipe
        self._functions = device.load(entry, [step["name"] for step in _leaves(recipe["steps"])])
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

    def __call__(self, buffers: Sequence[Any], scalars: Sequence[Any]) -> int:
        if all(isinstance(buffer, Resident) for buffer in buffers):
            return self._run(buffers, scalars)
        residency = Residency(self._device)
        try:
            return self._run([residency.adopt(array) for array in buffers], scalars)
        finally:
            residency.flush()

    def _run(self, buffers: Sequence[Resident], scalars: Sequence[Any]) -> int:
        device = self._device
        numbers = [value.item() if isinstance(value, np.generic) else value for value in scalars]
        shapes = tuple([buffers[n].shape for n in self._sized.values()])
        geometry = self._geometry(tuple([numbers[n] for n in self._shaping]), shapes)
        if not geometry.launches:
            return 0
        try:
            scratch = [(Pointer(device.allocate(size)), steps) for size, steps in geometry.scratch]
        except MemoryError:
            return OUT_OF_MEMORY
        given = [
            (
                buffer.pointer(is_written),
                tuple([stride // buffer.dtype.itemsize for stride in buffer.strides]),
            )
            for buffer, (_, is_written) in zip(buffers, self._recipe["arguments"], strict=True)
        ]
        pointers = [(pointer.memory, _words((pointer.offset, *steps))) for pointer, steps in given + scratch]
        head = self._scalars.pack(*numbers)
        for step, blocks, loops, grid in geometry.launches:
            memories = [pointers[n][0] for n in step["buffers"]]
            words = b"".join((head, loops, *[pointers[n][1] for n in step["buffers"]], grid))
            if failure := self._launch(step, blocks, memories, words):
                return failure
        return 0

    def _launch(
        self, step: _RecipeStep, blocks: tuple[int, int, int], memories: list[Any], words: bytes
    ) -> int:
        """A launch that can fail is waited for, since nothing may run after a failure."""
        device, function = self._device, self._functions[step["name"]]
        if step["can_fail"]:
            status = np.array([NO_FAILURE], np.int32)
            memories.append(reported := self._on_device(status.tobytes()))
        if step["words_in_memory"]:
            device.launch(function, blocks, step["threads"], [*memories, self._on_device(words)], None)
        else:
            device.launch(function, blocks, step["threads"], memories, words)
        if not step["can_fail"]:
            return 0
        device.download(Pointer(reported), status.view(np.uint8))
        return int(status[0]) % NO_FAILURE

    def _on_device(self, data: bytes) -> Any:
        memory = self._device.allocate(len(data))
        self._device.upload(Pointer(memory), np.frombuffer(data, np.uint8))
        return memory

    def _work_out(self, values: tuple[Any, ...], shapes: tuple[tuple[int, ...], ...]) -> _Geometry:
        shaping = (self._recipe["scalars"][n] for n in self._shaping)
        variables = {name: np.dtype(dtype).type(v) for (name, dtype), v in zip(shaping, values, strict=True)}
        sized = {name: np.broadcast_to(0, shape) for name, shape in zip(self._sized, shapes, strict=True)}
        scratch = []
        for dtype, order, lengths in self._recipe["scratch"]:
            shape = self._evaluate(lengths, variables, sized)
            if len(order) > 1 and shape[order[-1]] > 4 * _ROW_STEP:
                shape[order[-1]] += -shape[order[-1]] % _ROW_STEP
            steps, count = dense_strides(shape, order, 1)
            scratch.append((count * ITEMSIZE[dtype], steps))
        return _Geometry(scratch, list(self._launches(self._recipe["steps"], variables, ())))

    def _evaluate(
        self, nodes: Sequence[int], variables: Mapping[str, Any], buffers: Mapping[str, Any] = {}
    ) -> list[int]:
        return list(map(int, reference.evaluate(self._decoder.exprs(list(nodes)), buffers, variables)))

    def _launches(
        self, steps: Sequence[_RecipeStep], variables: Mapping[str, Any], loops: tuple[int, ...]
    ) -> Iterator[_Launch]:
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
            boxes = [[(next(ends), next(ends)) for _ in box] for box in step["boxes"]]
            if filled := [box for box in boxes if all(start < stop for start, stop in box)]:
                blocks, grid = _grid(step, filled)
                yield _Launch(step, blocks, _words(loops), _words(grid))


def _leaves(steps: Sequence[_RecipeStep]) -> Iterator[_RecipeStep]:
    for step in steps:
        yield from _leaves(step["steps"]) if "steps" in step else (step,)


def _grid(
    step: _RecipeStep, boxes: Sequence[Sequence[tuple[int, int]]]
) -> tuple[tuple[int, int, int], list[int]]:
    """The blocks that cover the boxes, and the words that tell a thread where it is."""
    starts = [min(start for start, _ in along) for along in zip(*boxes, strict=True)]
    stops = [max(stop for _, stop in along) for along in zip(*boxes, strict=True)]
    tile = step["tile"] or [1] * len(starts)
    counts = [_divide_up(stop - start, n) for start, stop, n in zip(starts, stops, tile, strict=True)]
    columns, rows, width, height = math.prod(counts[:1]), math.prod(counts[1:]), 1, 1
    if step["tile"] is None:
        width = (
            _width(columns, rows, step["threads"], step["width"] or _WIDTH) if counts[1:] else step["threads"]
        )
        height = step["threads"] // width
    down = _divide_up(rows, height)
    layers = _divide_up(down, _MOST_BLOCKS_IN_Y)
    words = [number for pair in zip(starts, counts, strict=True) for number in pair]
    return (_divide_up(columns, width), _divide_up(down, layers), layers), [*words, width.bit_length() - 1]


def _width(columns: int, rows: int, threads: int, wanted: int) -> int:
    """How many threads of a block lie along a row: the wanted number, unless that leaves too many idle."""
    width = min(max(wanted, threads >> (rows - 1).bit_length()), threads, 1 << (columns - 1).bit_length())
    while width > _NARROWEST and -columns % width > columns // 8:
        width //= 2
    return width


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
