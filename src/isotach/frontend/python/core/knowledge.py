"""What a trace learns about the objects outside the program, and which of its parts have relied on that."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from isotach.frontend.python.core.values import Found
from isotach.ir import Expr
from isotach.runtime.binding import Source

if TYPE_CHECKING:
    from isotach.frontend.python.core.abstract_values import Abstract
    from isotach.frontend.python.core.state import Epoch, HeapSlot

# Among the names that callbacks store to, it stands for all.
ANY_NAME = "*"


def deleted(name: str) -> str:
    """The volatile name that says that callbacks delete this attribute."""
    return f"del {name}"


@dataclass(eq=False)
class Stretch:
    # What its tracing has asked of the Memory, and whether any answer has changed since.
    consulted: set[Hashable] = field(default_factory=set)
    is_stale: bool = False


class Memory:
    """What the whole trace has learnt about the objects outside the program. It only grows."""

    def __init__(self) -> None:
        # What the program or a callback may store, by (object, key).
        self.stored: dict[Hashable, Abstract] = {}
        # Those that an object of the program's has from the moment when it is real.
        self.initial: set[Hashable] = set()
        # The names that callbacks are seen to store to.
        self.volatile: set[str] = set()
        # The names that signal handlers store to.
        self.interrupted: frozenset[str] = frozenset()
        # Those of the handlers that the program installs, and of the flags that it both sets and waits for.
        self.installed: frozenset[str] = frozenset()
        # How each place that has been read is reached in its epoch.
        self.sources: dict[tuple[Epoch, HeapSlot], Source] = {}
        # Each number's first position among the trace's reads.
        self.first_reads: dict[Expr, int] = {}
        # The variables for which it matters that another thread may end a loop by them.
        self.awaited: set[str] = set()
        # The identities of the containers whose sizes signal handlers may change.
        self.resized_by_signals: frozenset[int] = frozenset()
        # The objects given to unknown code.
        self.exposed: set[Hashable] = set()
        # Those of them that were found at entry, and the objects found there that are read after a callback.
        self.exposed_roots: dict[Found, None] = {}
        self.read_later: dict[Found, None] = {}
        # The keys that the program stores to in the dicts of objects and modules found at entry.
        self.keys_stored: dict[tuple[Found, str], None] = {}
        # Where each store goes, by the number of its function.
        self.destinations: dict[int, HeapSlot] = {}
        # The places where the program replaces an object, and the identities of those that it stores.
        self.replaced: dict[HeapSlot, None] = {}
        self.moved: set[int] = set()
        # The lists and dicts that change in size.
        self.resized: set[Hashable] = set()
        # The loops and studies being traced, outermost first.
        self.stretches = [Stretch()]
        # The objects found at entry that are read, and written, by key.
        self.read: dict[Hashable, dict[Found, None]] = {}
        self.written: dict[Hashable, dict[Found, None]] = {}
        self.constants: dict[int, Found] = {}
        # For a variable of a later binding, its value at entry.
        self.twins: dict[str, Expr] = {}
        # Variables on which a branch should be left to run time if that is possible.
        self.soft: set[str] = set()
        # Where each array found at entry came from, and the array.
        self.arrays: dict[str, tuple[Source, Any]] = {}
        self.array_types: set[type] = set()

    def consult(self, *subjects: Hashable) -> None:
        self.stretches[-1].consulted.update(subjects)

    def revise(self, subject: Hashable) -> None:
        for stretch in self.stretches:
            stretch.is_stale |= subject in stretch.consulted

    @contextmanager
    def stretch(self) -> Iterator[Stretch]:
        """Code that may run again after its own effects. If it goes stale, the caller must trace it again."""
        self.stretches.append(stretch := Stretch())
        try:
            yield stretch
        finally:
            self.stretches.pop()
            if not stretch.is_stale:
                self.consult(*stretch.consulted)

    def note_volatile(self, name: str) -> None:
        if name not in self.volatile:
            self.volatile.add(name)
            self.revise(name)
            self.revise("some volatile name")

    def is_volatile(self, name: str) -> bool:
        self.consult(name)
        return name in self.volatile

    def has_volatile_names(self) -> bool:
        self.consult("some volatile name")
        return bool(self.volatile)
