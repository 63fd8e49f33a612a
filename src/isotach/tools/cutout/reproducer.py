"""What a cutout holds, and how its arrays are laid out again with their old strides and sharing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import View
from isotach.errors import Location
from isotach.ir import Program
from isotach.ir.groups import connected
from isotach.ir.types import ITEMSIZE
from isotach.runtime import layout
from isotach.tools.cutout.blobs import Array, Stored
from isotach.tools.subject import Subject, on_arrays

PAGE = 4096
# A view that spans this many times its own size is stored closer together.
_SPARSE = 4


def without_repeats(strides: Sequence[int]) -> Any:
    """The subscript that leaves out the repeats of a broadcast."""
    return (*(slice(None if stride else 1) for stride in strides), ...)


class Slot(NamedTuple):
    """Where one array lies. Arrays that share memory lie in one block, which starts a page."""

    path: str
    # None for a further path to the memory of a buffer.
    buffer: str | None
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: int
    offset: int

    @property
    def view(self) -> View:
        return View(self.offset, self.shape, self.strides, ITEMSIZE[self.dtype], True)

    @property
    def distinct(self) -> Any:
        return without_repeats(self.strides)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(
            size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)
        )


class Reproducer(NamedTuple):
    program: Program
    location: Location | None
    backend: str
    fma: bool
    # None if the program has not been through the passes.
    size_class: int | None
    slots: tuple[Slot, ...]
    scalars: Mapping[str, Any]
    # By path. An array that is not in `before` starts as zeros.
    before: Mapping[str, Stored]
    after: Mapping[str, Stored]

    def inputs(self) -> dict[str, Array]:
        return {path: stored.load() for path, stored in self.before.items()}

    def subject(self, backend: str | None = None) -> tuple[Subject, dict[str, Array]]:
        """A call on fresh copies of the inputs, and its arrays by path."""
        arrays = place(self.slots, self.inputs())
        buffers = {slot.buffer: arrays[slot.path] for slot in self.slots if slot.buffer is not None}
        subject = on_arrays(
            self.program, buffers, self.scalars, backend or self.backend, self.fma, self.size_class
        )
        # An unaligned array is bound through a copy.
        bound = subject.call.inputs.arrays
        return subject, arrays | {
            slot.path: bound[slot.buffer] for slot in self.slots if slot.buffer is not None
        }


def arrange(views: Sequence[View]) -> list[tuple[tuple[int, ...], int, int]]:
    """For each view its strides, its block and its offset there."""
    pairs = [
        pair for pair in combinations(range(len(views)), 2) if layout.may_share(*(views[n] for n in pair))
    ]
    places = {}
    for block, members in enumerate(connected([*([n] for n in range(len(views))), *pairs])):
        group = [views[n] for n in members] if len(members) > 1 else [_tightened(views[members[0]])]
        base = min(layout.span(view)[0] for view in group) // PAGE * PAGE
        for position, view in zip(members, group, strict=True):
            places[position] = view.strides, block, 0 if 0 in view.shape else view.address - base
    return [places[position] for position in range(len(views))]


def _tightened(view: View) -> View:
    """A thin view of a large array, with the same order in memory but without the gaps."""
    low, high = layout.span(view)
    if high - low <= _SPARSE * prod(view.shape) * view.itemsize + PAGE:
        return view
    strides, step = list(view.strides), 0
    for dim in sorted(range(len(strides)), key=lambda dim: abs(strides[dim])):
        if strides[dim]:
            strides[dim] = step or view.itemsize * (1 if strides[dim] == view.itemsize else 2)
            step = strides[dim] * view.shape[dim]
    return view._replace(strides=tuple(strides))


def block_sizes(slots: Sequence[Slot]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for slot in slots:
        sizes[slot.block] = max(sizes.get(slot.block, 0), layout.span(slot.view)[1])
    return sizes


def place(slots: Sequence[Slot], values: Mapping[str, Array]) -> dict[str, Array]:
    """New arrays that lie as the slots say, and hold `values`."""
    blocks = {}
    for block, size in block_sizes(slots).items():
        memory = np.zeros(size + PAGE, np.uint8)
        blocks[block] = memory[-memory.ctypes.data % PAGE :]
    arrays: dict[str, Array] = {
        slot.path: np.ndarray(slot.shape, slot.dtype, blocks[slot.block], slot.offset, slot.strides)
        for slot in slots
    }
    for slot in slots:
        if slot.path in values:
            arrays[slot.path][slot.distinct] = values[slot.path]
    return arrays


def differing(got: Array, expected: Array) -> Array:
    """Where two arrays differ in their bits. All NaNs count as one."""
    if got.dtype.kind == "c":
        return np.asarray(differing(got.real, expected.real) | differing(got.imag, expected.imag))
    if got.dtype.kind != "f":
        return np.asarray(got != expected)
    bits = f"u{got.itemsize}"
    unequal = np.asarray(got.view(bits) != expected.view(bits))
    return np.asarray(unequal & ~(np.isnan(got) & np.isnan(expected))) if unequal.any() else unequal
