"""Boxes of arrays, listed once so that each scan or copy of them all is one call of boxes.c."""

from __future__ import annotations

import ctypes
import functools
import os
from array import array
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from isotach import backends
from isotach.backends.base import Code
from isotach.runtime.native import amalgamation

Box: TypeAlias = tuple[slice, ...]
# Longer runs are cut up, so that threads can share them.
_LONGEST_RUN = 1 << 14


@functools.cache
def _library() -> ctypes.CDLL | None:
    from isotach.backends.cpu.toolchain import NoCompilerError
    from isotach.errors import CacheMissError

    code = Code("checks", amalgamation("boxes.c", os.path.dirname(__file__)))
    try:
        built: Any = backends.load("cpu").build([code], False)[0]
    except (NoCompilerError, CacheMissError):
        return None
    library = ctypes.CDLL(built.path)
    library.isotach_scan.argtypes = library.isotach_save.argtypes = [ctypes.c_void_p] * 2
    return library


class Boxes:
    """Each has its array's position. It holds addresses, so it serves only while the same arrays live."""

    def __init__(self, arrays: Sequence[Any], boxes: Sequence[tuple[int, Box]], may_compile: bool) -> None:
        self._boxes, self._library = boxes, _library() if may_compile and boxes else None
        views = [_in_order(arrays[position], box) for position, box in boxes]
        self.bytes = sum(view.nbytes for view in views)
        if self._library:
            pairs = zip(boxes, views, strict=True)
            rows = [row for (position, _), view in pairs for row in _rows(position, view)]
            self._table = array("l", [len(rows), self.bytes, *(word for row in rows for word in row)])
            self._address = self._table.buffer_info()[0]
            self._flags = ctypes.c_char * len(arrays)

    def anew(self, arrays: Sequence[Any]) -> Boxes:
        """The same boxes of other arrays."""
        return Boxes(arrays, self._boxes, self._library is not None)

    def scan(self, arrays: Sequence[Any]) -> list[int]:
        """The positions of the arrays that have NaN or infinity in a box."""
        if not self._library:
            return list({n: None for n, box in self._boxes if not np.isfinite(arrays[n][box]).all()})
        if not self._library.isotach_scan(self._address, found := self._flags()):
            return []
        return [position for position, is_bad in enumerate(found.raw) if is_bad]

    def save(self, arrays: Sequence[Any], memory: Memory) -> None:
        memory.reserve(self.bytes)
        if self._library:
            self._library.isotach_save(self._address, memory.address)
        else:
            for position, box, saved in self._saved(arrays, memory):
                saved[...] = _in_order(arrays[position], box)

    def restore(self, arrays: Sequence[Any], memory: Memory, copies: Sequence[Any]) -> None:
        """Put what was saved from `arrays` into their copies."""
        for position, box, saved in self._saved(arrays, memory):
            copies[position][*box, ...].transpose(_order(arrays[position]))[...] = saved

    def _saved(self, arrays: Sequence[Any], memory: Memory) -> list[tuple[int, Box, Any]]:
        places, offset = [], 0
        for position, box in self._boxes:
            view = _in_order(arrays[position], box)
            places.append((position, box, np.ndarray(view.shape, view.dtype, memory.bytes, offset)))
            offset += view.nbytes
        return places


class Memory:
    """Room for saved boxes. It is kept, as new pages would cost more than the copy."""

    def __init__(self) -> None:
        self.bytes, self.address = np.empty(0, np.uint8), 0

    def reserve(self, size: int) -> None:
        if size > len(self.bytes):
            self.bytes = np.empty(size, np.uint8)
            self.address = self.bytes.ctypes.data


def _order(values: Any) -> list[int]:
    return sorted(range(values.ndim), key=lambda dim: -abs(values.strides[dim]))


def _in_order(values: Any, box: Box) -> Any:
    plain: Any = np.asarray(values)
    return plain[*box, ...].transpose(_order(values))


def _rows(owner: int, view: Any) -> list[list[int]]:
    """The `Box`es of boxes.c that make up a view."""
    axes = [(size, stride) for size, stride in zip(view.shape, view.strides, strict=True) if size != 1]
    address, run = view.__array_interface__["data"][0], view.itemsize
    width = run // 2 if view.dtype.kind == "c" else run
    while axes and axes[-1][1] == run:
        run *= axes.pop()[0]

    def row(address: int, run: int, axes: list[tuple[int, int]], size: int) -> list[int]:
        return [address, owner, width, size, run, len(axes), *(word for axis in axes for word in axis)]

    if axes:
        return [row(address, run, axes, view.nbytes)]
    pieces, rest = divmod(run, _LONGEST_RUN)
    whole = row(address, _LONGEST_RUN, [(pieces, _LONGEST_RUN)], run - rest)
    return [whole] * bool(pieces) + [row(address + run - rest, rest, [(1, 0)], rest)] * bool(rest)
