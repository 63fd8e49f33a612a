"""What a front end hands to the runtime: a program, and how to find and check its inputs on every call.

A binding is data. It holds no array and no address, only the way to them, so a call always uses what
its arguments hold now.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from isotach.errors import Location
from isotach.ir import Block, Expr, Program

Step: TypeAlias = Literal["argument", "constant", "object", "attribute", "item", "apply"]
Test: TypeAlias = Literal["is", "type", "equal", "length", "keys", "same", "distinct", "predicate"]
# Set while a front end traces for export. A library has no Python, and cannot trace again for other sizes.
EXPORTING = ContextVar("exporting", default=False)


@dataclass(frozen=True, eq=False, slots=True)
class Source:
    """One step on the way to a value. A binding evaluates each Source object once.

    | step | key | value |
    |---|---|---|
    | `argument` | position or keyword | that argument of the call |
    | `constant` | any object | the object itself: a default, a module's globals, a closure cell |
    | `object` | name | the object that the running program holds under that name |
    | `attribute` | name | `getattr(parent, key)` |
    | `item` | key or position | `parent[key]` |
    | `apply` | function | `key(parent)`, such as the array behind an array-like |
    """

    step: Step
    key: Any
    path: str
    parent: Source | None = None

    def attribute(self, name: str) -> Source:
        return Source("attribute", name, f"{self.path}.{name}", self)

    def item(self, key: Any) -> Source:
        return Source("item", key, f"{self.path}[{key!r}]", self)

    def apply(self, function: Callable[[Any], Any]) -> Source:
        return Source("apply", function, self.path, self)


class Guard(NamedTuple):
    """A fact about a value that shaped the IR. A step that raises an Exception fails the binding too.

    | test | holds when |
    |---|---|
    | `is` | `value is expected` |
    | `type` | `type(value) is expected` |
    | `equal` | same type and `==`; floats by their bits, tuples item by item |
    | `length` | `len(value) == expected` |
    | `keys` | `tuple(value) == expected` |
    | `same`, `distinct` | the value is, or is not, the value of the Source `expected` |
    | `predicate` | `expected(value)` is true |
    """

    source: Source
    test: Test
    expected: Any


class ArrayInput(NamedTuple):
    """An array for a buffer of the program.

    The runtime checks its dtype and rank, that it can be written if the program writes it, and that its
    layout and its sharing of memory with the other arrays suit the variant.
    """

    source: Source
    buffer: str


class ScalarInput(NamedTuple):
    """A number for a variable. The value's type must be one of `types` exactly, and it must fit."""

    source: Source
    var: Expr
    types: tuple[type, ...]


class ObjectInput(NamedTuple):
    source: Source
    name: str


@dataclass(frozen=True)
class Binding:
    """Guards run first, in order, so a guard on a parent's type protects the steps below it."""

    guards: tuple[Guard, ...] = ()
    arrays: tuple[ArrayInput, ...] = ()
    scalars: tuple[ScalarInput, ...] = ()
    objects: tuple[ObjectInput, ...] = ()
    # Boolean expressions over bound scalars and sizes, all of which must hold.
    conditions: tuple[Expr, ...] = ()


class Sharing(NamedTuple):
    # The buffers that count as written in this, besides those that are.
    watched: frozenset[str]
    # What `layout.sharing` gives for the arrays at entry.
    pattern: tuple[Any, ...]


@dataclass(frozen=True)
class Traced:
    """A front end's answer for one call. It serves every later call of the same form whose binding holds.

    The form of a call is its number of positional arguments and its keywords, in order.
    """

    program: Program
    # The first is run at entry; `Fetch(n)` runs number n, and raises if it fails.
    bindings: tuple[Binding, ...]
    # What `HostCall.function` counts.
    functions: tuple[Callable[..., Any], ...] = ()
    # The runtime previews the arrays of later bindings at entry. For any that it cannot find yet, this is the
    # likely order of dimensions, from the longest stride to the shortest. The default is C's.
    orders: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # The buffers of later bindings that will share memory with no other of their binding.
    fresh: frozenset[str] = frozenset()
    # Groups of them that the program's own stores may make share memory.
    aliased: tuple[frozenset[str], ...] = ()
    # The attributes and keys of Python's objects that the program itself stores to.
    stored_keys: frozenset[Any] = frozenset()
    # For the loop at each location, what gives the statements to run whenever it has looked for signals.
    polls: Mapping[Location, Callable[[], Block]] = field(default_factory=dict)
    # For a program that is right only if its arrays share memory as they did when it was traced.
    sharing: Sharing | None = None
    # The results that may be views of memory which an earlier call's results have had.
    recycled: frozenset[str] = frozenset()


# Called with a call's arguments when no binding holds. It raises the error that a bad call deserves.
Tracer: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Traced]
