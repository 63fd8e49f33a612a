"""The length that a NetCDF-3 file must have. The library reads zeros beyond the end of a shorter one."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import BinaryIO

# By type: byte, char, short, int, float, double, and those that CDF-5 added.
_ITEM_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)


def require_whole(path: Path) -> None:
    with path.open("rb") as file:
        magic = file.read(4)
        if magic in (b"CDF\1", b"CDF\2", b"CDF\5") and (end := _end(file, magic[3])) > path.stat().st_size:
            raise ValueError(f"it is truncated: it has {path.stat().st_size} of {end} bytes")


def _end(file: BinaryIO, version: int) -> int:
    def number(width: int = 8 if version == 5 else 4) -> int:
        if len(field := file.read(width)) < width:
            raise ValueError("it is truncated within its header")
        return int.from_bytes(field)

    def skip(item_bytes: int = 1) -> None:
        file.seek(_padded(item_bytes * number()), os.SEEK_CUR)

    def items() -> range:
        number(4)  # the list's tag
        return range(number())

    def skip_attributes() -> None:
        for _ in items():
            skip()
            skip(_ITEM_BYTES[number(4)])

    records, lengths, ends, slabs = number(), [], [0], []
    for _ in items():
        skip()
        lengths.append(number())
    skip_attributes()
    for _ in items():
        skip()
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _ITEM_BYTES[number(4)] * math.prod(filter(None, shape))  # the record dimension has length 0
        number()  # the size again, unless that overflowed
        end = number(4 if version == 1 else 8) + size
        if 0 in shape:
            slabs.append((size, end))
        else:
            ends.append(end)
    stride = slabs[0][0] if len(slabs) == 1 else sum(_padded(size) for size, _ in slabs)
    return max(ends + [end + (records - 1) * stride for _, end in slabs if records])


def _padded(size: int) -> int:
    return size + -size % 4
