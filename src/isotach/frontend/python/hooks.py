"""How other parts of Isotach say what a call means inside a program.

A *handler* `handler(scope, *args, **kwargs)` stands in for a call while a program is traced. Give one to a
function or method with `@inlined_as(handler)`, or to a callable class as the static method
`__isotach_inline__`. Either way `self` is its first argument after `scope`.

A handler receives and returns *traced values*:

| Python's value | Traced value |
|---|---|
| `None`, strings, literals, dtypes | itself |
| tuple | a tuple of traced values |
| number that may change between calls | `frontend.array.Scalar` |
| `ndarray` | `frontend.array.Array` |
| anything else | a handle, to be looked into only through the `Scope` |

Whatever the scope reads is found and checked again on every call. A handler has no effect on real objects.
If it raises, all that it emitted is dropped and the real function runs as a Python callback.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, cast

from isotach.runtime.compiled import Compiled

if TYPE_CHECKING:
    from isotach.frontend.array import Array, Builder

Function = TypeVar("Function", bound=Callable[..., Any])
HANDLER = "__isotach_inline__"
DIFFERENTIATED = "__isotach_differentiated__"


class Scope(Protocol):
    """The program being traced, as a handler sees it."""

    @property
    def builder(self) -> Builder:
        """Emits IR, allocates temporaries and records conditions. Its `location` is the user's call."""

    def get(self, value: Any, name: str) -> Any:
        """`value.name`."""

    def item(self, value: Any, key: Any) -> Any:
        """`value[key]`."""

    def items(self, value: Any) -> tuple[Any, ...]:
        """`tuple(value)`."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace a call of a traced value, or of a real function or class."""

    def type_of(self, value: Any) -> type:
        """`type(value)`."""

    def by_dtype(self, value: Any) -> Any:
        """The value, for a handler to which a Python number and NumPy's of the same dtype are alike."""

    def constant(self, value: Any) -> Any:
        """The real value, which later calls must repeat: numbers and containers by content, else itself."""

    def decide(self, value: Any, predicate: Callable[[Any], bool]) -> bool:
        """`predicate(value)` for an object outside the program, which later calls must repeat."""

    def selves(self) -> list[Any]:
        """The parameter `self` of each call that is being traced."""

    def array(self, value: Any) -> Array:
        """The array behind an array or an array-like. Masked points are refused."""

    def dims(self, value: Any) -> tuple[str, ...] | None:
        """The names of its dimensions, if it has any."""

    def host(
        self,
        kind: Literal["library", "message"],
        function: Callable[..., Any],
        *args: Any,
        writes: Sequence[Array] = (),
        returns: type | None = None,
        takes_buffers: bool = False,
    ) -> Any:
        """Call `function(*args)` at run time. It may touch only its arguments, and change only `writes`.

        `returns` is None, a number type, or `object` for a result that is only passed on, such as a request.
        With `takes_buffers`, arrays on a GPU stay there, as `backends.base.External` describes.
        """


class Wrapper(Compiled):
    """A compiled callable that, inside a program, is traced as `function(*leading, ...)`."""

    function: Callable[..., Any]
    leading: tuple[Any, ...]


def inlined_as(handler: Callable[..., Any]) -> Callable[[Function], Function]:
    """Inside programs, let `handler` stand in for the decorated function."""

    def attach(function: Function) -> Function:
        setattr(function, HANDLER, (function, handler))
        return function

    return attach


def differentiate_as(function: Callable[..., Any], other: Callable[..., Any]) -> None:
    """Inside derivatives alone, trace `other` in place of a function that would stay in Python."""
    setattr(function, DIFFERENTIATED, other)


def changes_only_arrays(function: Function) -> Function:
    """Keep `function` in Python. It returns None, and of what programs read it changes only arrays."""
    return inlined_as(only_moves_data)(function)


def only_moves_data(scope: Scope, /, *args: Any, **kwargs: Any) -> None:
    """The handler of such a function. It serves only while a callback is studied."""


def callback(function: Function) -> Function:
    """Keep `function` in Python. A program calls it in order, with all that it can reach up to date."""
    if isinstance(function, staticmethod | classmethod):
        return cast(Function, type(function)(callback(function.__func__)))
    if not callable(function):
        raise TypeError(f"a callback must be callable, not {type(function).__name__}")

    @functools.wraps(function, updated=())
    def marked(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return cast(Function, marked)


# Every marked function runs this code.
MARKED = callback(print).__code__
