"""The shape of one launch: its blocks, their threads, and the columns that go in shared memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from isotach.backends.gpu.device import Device, Grid
from isotach.backends.gpu.foreign import dense_strides

_MOST_BLOCKS_IN_Y = 65535
# Two warps side by side; the rest of the block takes the next rows, whose loads a stencil shares.
_WIDTH = 64
# Fewer threads along a row than this would leave part of each cache line unused.
_NARROWEST = 16
_WARP = 32
# A multiprocessor has room for at least this many blocks of the most shared memory.
_BLOCKS_IN_SHARED = 2

Box: TypeAlias = Sequence[tuple[int, int]]


def cover(
    step: Mapping[str, Any],
    boxes: Sequence[Box],
    scratch: Sequence[tuple[tuple[int, ...], int]],
    device: Device,
) -> tuple[Grid, list[int], dict[int, tuple[int, ...]]]:
    """The grid for a recipe's step, given the shape and the item size of each scratch buffer.

    After it come the words that tell a thread where it is, and those of the scratch in shared memory.
    """
    starts = [min(start for start, _ in along) for along in zip(*boxes, strict=True)]
    stops = [max(stop for _, stop in along) for along in zip(*boxes, strict=True)]
    tile = step["tile"] or [1] * len(starts)
    counts = [_divide_up(stop - start, n) for start, stop, n in zip(starts, stops, tile, strict=True)]
    threads, columns, rows = step["threads"], math.prod(counts[:1]), math.prod(counts[1:])
    while step["is_flexible"] and threads > _NARROWEST and columns * rows < threads * device.multiprocessors:
        threads //= 2
    parts = {
        number: [1 if dim in apart else max(n, 1) for dim, n in enumerate(scratch[number][0])]
        for number, apart in step["columns"]
    }
    each = sum(math.prod(shape) * scratch[number][1] for number, shape in parts.items())
    layouts, used = {}, 0
    # So few threads would then be resident that this pays only if they are all there are.
    are_resident = columns * rows * each <= _BLOCKS_IN_SHARED * device.column_bytes * device.multiprocessors
    if parts and are_resident and each * min(threads, _WARP) <= device.column_bytes:
        # Small blocks leave less of a multiprocessor's memory over.
        while threads > _WARP and each * threads > device.column_bytes // 4:
            threads //= 2
        for number, shape in parts.items():
            strides, count = dense_strides(shape, range(len(shape)), threads)
            layouts[number] = (used, *(stride * (n > 1) for stride, n in zip(strides, shape, strict=True)))
            used += count * scratch[number][1]
    width, height = 1, 1
    if step["tile"] is None:
        width = _width(columns, rows, threads, step["width"] or _WIDTH) if counts[1:] else threads
        height = threads // width
    down = _divide_up(rows, height)
    layers = _divide_up(down, _MOST_BLOCKS_IN_Y)
    words = [number for pair in zip(starts, counts, strict=True) for number in pair]
    blocks = _divide_up(columns, width), _divide_up(down, layers), layers
    return Grid(blocks, threads, used), [*words, width.bit_length() - 1], layouts


def _width(columns: int, rows: int, threads: int, wanted: int) -> int:
    """How many threads of a block lie along a row: the wanted number, unless that leaves too many idle."""
    width = min(max(wanted, threads >> (rows - 1).bit_length()), threads, 1 << (columns - 1).bit_length())
    while width > _NARROWEST and -columns % width > columns // 8:
        width //= 2
    return width


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
