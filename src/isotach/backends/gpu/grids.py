"""The shape of one launch: its blocks and their threads."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from isotach.backends.gpu.device import Device, Grid

_MOST_BLOCKS_IN_Y = 65535
# Two warps side by side; the rest of the block takes the next rows, whose loads a stencil shares.
_WIDTH = 64
# Fewer threads along a row than this would leave part of each cache line unused.
_NARROWEST = 16

Box: TypeAlias = Sequence[tuple[int, int]]


def cover(step: Mapping[str, Any], boxes: Sequence[Box], device: Device) -> tuple[Grid, list[int]]:
    """The grid for a recipe's step, and the words that tell a thread where it is."""
    starts = [min(start for start, _ in along) for along in zip(*boxes, strict=True)]
    stops = [max(stop for _, stop in along) for along in zip(*boxes, strict=True)]
    tile = step["tile"] or [1] * len(starts)
    counts = [_divide_up(stop - start, n) for start, stop, n in zip(starts, stops, tile, strict=True)]
    threads, columns, rows = step["threads"], math.prod(counts[:1]), math.prod(counts[1:])
    while step["is_flexible"] and threads > _NARROWEST and columns * rows < threads * device.multiprocessors:
        threads //= 2
    width, height = 1, 1
    if step["tile"] is None:
        width = _width(columns, rows, threads, step["width"] or _WIDTH) if counts[1:] else threads
        height = threads // width
    down = _divide_up(rows, height)
    layers = _divide_up(down, _MOST_BLOCKS_IN_Y)
    words = [number for pair in zip(starts, counts, strict=True) for number in pair]
    blocks = _divide_up(columns, width), _divide_up(down, layers), layers
    return Grid(blocks, threads), [*words, width.bit_length() - 1]


def _width(columns: int, rows: int, threads: int, wanted: int) -> int:
    """How many threads of a block lie along a row: the wanted number, unless that leaves too many idle."""
    width = min(max(wanted, threads >> (rows - 1).bit_length()), threads, 1 << (columns - 1).bit_length())
    while width > _NARROWEST and -columns % width > columns // 8:
        width //= 2
    return width


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
