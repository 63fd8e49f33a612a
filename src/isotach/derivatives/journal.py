"""What Python has told the program during one call, so that a step can run again without asking twice."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import KeepsArrays
from isotach.errors import Location
from isotach.ir import Assign, BufferRef, Expr, HostCall, ObjectRef, Operand, Stmt, build
from isotach.transforms.differentiation import Context

JOURNAL = ObjectRef("%journal")
POSITION = build.var("%journal.position")


class Role(NamedTuple):
    """What an array is to the derivative."""

    path: str
    # Whether it depends on an input, whether an output varies with it, and whether the program writes it.
    is_varied: bool
    is_useful: bool
    is_written: bool
    # Whether the derivative reads it, and so must know of any change.
    is_needed: bool = True


class Journal:
    def __init__(self, roles: Sequence[Role], *arrays: Any) -> None:
        self.entries: list[Sequence[Any]] = []
        # The arrays that the outputs need: the caller's, and those of the program's own that Python has.
        self._given = list(zip(arrays, roles, strict=True))
        self._made: dict[int, tuple[weakref.ref[Any], Role]] = {}
        self._originals: dict[int, tuple[weakref.ref[Any], Any]] = {}
        # The objects in which callbacks may have left something that depends on an input.
        self.tainted: dict[int, Any] = {}
        # The program's names for what it has made of the results of callbacks that could see an input.
        self.varied: set[str] = set()
        # The objects that hold an input or what the program has made of one, by identity and key.
        self.holders: dict[tuple[int, Any], Any] = {}

    def hold(self, owner: Any, key: Any) -> None:
        self.holders[id(owner), key] = owner

    def watch(self, role: Role, array: Any) -> None:
        made, key = self._made, id(array)
        made[key] = weakref.ref(array, lambda _: made.pop(key, None)), role

    def watched(self) -> list[tuple[Any, Role]]:
        made = ((held(), role) for held, role in list(self._made.values()))
        return self._given + [(array, role) for array, role in made if array is not None]

    def note_copy(self, copy: Any, original: Any) -> None:
        originals, key = self._originals, id(copy)
        originals[key] = weakref.ref(copy, lambda _: originals.pop(key, None)), original

    def original(self, value: Any) -> Any:
        return self._originals.get(id(value), (None, value))[1]

    def write_through(self, array: Any) -> None:
        if (original := self.original(array)) is not array:
            original[...] = array

    def note(self, *values: Any) -> None:
        self.entries.append([value.copy("K") if isinstance(value, np.ndarray) else value for value in values])

    def numbers(self, position: int) -> Any:
        values = self.entries[position]
        return values[0] if len(values) == 1 else values

    def fill(self, position: int, *arrays: Any) -> None:
        for array, saved in zip(arrays, self.entries[position], strict=True):
            array[...] = saved


class Recorder:
    """Emits the calls to the journal."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.is_used = False
        self._note, self._numbers, self._fill = map(
            context.function, (Journal.note, Journal.numbers, Journal.fill)
        )
        context.repeatable.update((self._numbers, self._fill))
        # The functions that are no part of the user's program.
        self.own = {self._note}

    def call(
        self, function: Any, name: str, operands: Sequence[Operand], loc: Location | None, looks: bool = False
    ) -> HostCall:
        """A call that takes the journal first. Unless it `looks`, what its arrays hold does not matter."""
        self.is_used = True
        self.own.add(number := self._context.function(function if looks else KeepsArrays(function)))
        return HostCall("library", number, name, (JOURNAL, *operands), loc=loc)

    def numbers(
        self, variables: Sequence[Expr], loc: Location | None, values: Sequence[Expr] = ()
    ) -> Iterator[Stmt]:
        """Assign variables the values that they, or `values`, had here the first time."""
        if variables:
            read = HostCall(
                "library", self._numbers, "recall", (JOURNAL, POSITION), tuple(variables), loc=loc
            )
            yield from self._entry(values or variables, read)

    def arrays(self, targets: Sequence[str], sources: Sequence[str], loc: Location | None) -> Iterator[Stmt]:
        if targets:
            operands: tuple[Operand, ...] = (JOURNAL, POSITION, *map(BufferRef, targets))
            read = HostCall("library", self._fill, "recall", operands, writes=tuple(targets), loc=loc)
            yield from self._entry(list(map(BufferRef, sources)), read)

    def _entry(self, values: Sequence[Operand], read: HostCall) -> Iterator[Stmt]:
        self.is_used = True
        yield HostCall("library", self._note, "note", (JOURNAL, *values), loc=read.loc)
        yield from (read, Assign(POSITION.value, POSITION + 1, loc=read.loc))
