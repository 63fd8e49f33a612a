"""Bindings as the tables that binder.c runs."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import View
from isotach.ir import Buffer
from isotach.ir.types import ITEMSIZE
from isotach.runtime import layout
from isotach.runtime.binder import unseen_steps
from isotach.runtime.binding import Binding, Guard, Source
from isotach.runtime.contract import Form
from isotach.runtime.native import HEAD_WORDS, enumeration
from isotach.runtime.native.assembler import words
from isotach.runtime.native.slots import Slots, number
from isotach.runtime.specialise import Expected

_WRITEABLE = 0x400


class ArrayRow(NamedTuple):
    source: Source
    buffer: Buffer
    written: bool
    expected: Expected
    # Whether what it shares memory with matters even if it is not written.
    is_exclusive: bool = False


def shift(buffer: Buffer) -> int:
    return ITEMSIZE[buffer.dtype].bit_length() - 1


def array_record(view: View, dtype: np.dtype[Any]) -> array[int]:
    """An `Array` of python.h, followed by its shape and strides. It does not keep the dtype alive."""
    rank, flags = len(view.shape), _WRITEABLE * view.writeable
    fields = [*[0] * HEAD_WORDS, view.address, rank, 0, 0, 0, id(dtype), flags]
    record = words([*fields, *view.shape, *view.strides])
    for field, start in ((2, len(fields)), (3, len(fields) + rank)):
        record[HEAD_WORDS + field] = record.buffer_info()[0] + start * record.itemsize
    return record


class BindingTable:
    """Encodes one binding. The values on the way to its inputs use slots that all bindings share."""

    def __init__(
        self, slots: Slots, form: Form, first_slot: int, viewer: Callable[[Any], Any] | None
    ) -> None:
        self._viewer = viewer
        self._sighted: dict[Source, Source] = {}
        self._slots = slots
        self._form = form
        self._first_slot = self.end_slot = first_slot
        self._found: dict[Source, int] = {}
        self._steps: list[int] = []
        # The program's objects that the binding starts from.
        self.objects: list[str] = []

    def encode(self, mode: str, binding: Binding, rows: Sequence[ArrayRow]) -> int:
        """The address of the table."""
        slots = self._slots
        for guard in binding.guards:
            self._guard(guard)
        arrays = [word for row in rows for word in self._array(row)]
        scalars = []
        for source, variable, types in binding.scalars:
            accepted = slots.data([*map(slots.pointer, types), 0])
            scalars += [
                self._find(source),
                slots.assembler.variable(variable.value),
                accepted,
                *number(variable.dtype),
            ]
        objects = [
            word for source, name in binding.objects for word in (self._find(source), slots.object(name))
        ]
        counts = len(self._steps) // 4, len(rows), len(binding.scalars), len(binding.objects)
        tables = map(slots.data, (self._steps, arrays, scalars, objects))
        return slots.data([enumeration("Mode")[mode], self._first_slot, self.end_slot, *counts, *tables])

    def _step(self, name: str, target: int, operand: int, key: object) -> None:
        self._steps += enumeration("BindingOp")[name], target, operand, self._slots.pointer(key)

    def _find(self, source: Source) -> int:
        for step in unseen_steps(source, self._found):
            self._found[step] = self._argument(step.key) if step.step == "argument" else self._take(step)
        return self._found[source]

    def _find_array(self, source: Source) -> tuple[int, bool]:
        """Its slot, and whether that holds what the viewer has made of it."""
        if self._viewer:
            source = self._sighted.setdefault(source, source.apply(self._viewer))
        return self._find(source), bool(self._viewer)

    def _argument(self, key: int | str) -> int:
        positional, keywords = self._form
        return positional + keywords.index(key) if isinstance(key, str) else range(positional)[key]

    def _take(self, source: Source) -> int:
        operand = self._found[source.parent] if source.parent else 0
        if source.step == "object":
            operand = self._slots.object(source.key)
            self.objects.append(source.key)
        key = sys.intern(str(source.key)) if source.step == "attribute" else source.key
        self._step(f"GET_{source.step.upper()}", self.end_slot, operand, key)
        self.end_slot += 1
        return self.end_slot - 1

    def _guard(self, guard: Guard) -> None:
        source, test, expected = guard
        value = self._find(source)
        if isinstance(expected, layout.AxisOrder) and test == "predicate" and not expected.exact:
            rows = (word for dim in expected.order for word in (dim, dim in expected.broadcast))
            value, is_sighted = self._find_array(source)
            table = self._slots.data([is_sighted, len(expected.order), *rows])
            return self._step("TEST_ORDER", table, value, None)
        other = self._find(expected) if test in ("same", "distinct") else expected if test == "length" else 0
        self._step(f"TEST_{test.upper()}", other, value, expected)

    def _array(self, row: ArrayRow) -> list[int]:
        slots, buffer = self._slots, row.buffer
        shape, same_as, group = row.expected
        owner, descriptor = slots.owner(buffer.name), slots.assembler.descriptor(buffer.name)
        access = 1 if row.written else 2 * row.is_exclusive
        order, dense = shape or layout.c_layout(buffer.rank)
        return [
            *(*self._find_array(row.source), owner, descriptor.start, slots.pointer(np.dtype(buffer.dtype))),
            *(buffer.rank, shift(buffer), layout.alignment(buffer.dtype), access, shape is None),
            *(same_as, group, dense, slots.data(order)),
        ]


def count_steps(binding: Binding, arrays: Sequence[Source] = ()) -> int:
    """How many slots a binding can need."""
    items: list[Any] = [*binding.guards, *binding.arrays, *binding.scalars, *binding.objects]
    sources = [item.source for item in items]
    sources += [guard.expected for guard in binding.guards if guard.test in ("same", "distinct")]
    seen: dict[Source, None] = {}
    for source in (*sources, *arrays):
        seen.update(dict.fromkeys(unseen_steps(source, seen)))
    return len(seen)
