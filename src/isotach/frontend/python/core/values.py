"""What the evaluator holds in place of Python's values.

Immutable values that are known while tracing stand for themselves, and tuples and slices hold traced
values. Numbers and arrays are the array layer's. The classes here cover the rest.
"""

from __future__ import annotations

import ast
import enum
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    UnionType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from isotach.frontend.array import Array, Scalar, Symbolic, Unsupported, supports
from isotach.ir import Expr, build
from isotach.plugins import recognition
from isotach.runtime.binding import Source

if TYPE_CHECKING:
    from isotach.frontend.python.core.state import Epoch, Frame

Value: TypeAlias = Any
Keywords: TypeAlias = dict[str, Value]

NUMBER_TYPES = frozenset(
    {bool, int, float, complex, *(np.dtype(code).type for code in "?bBhHiIlLqQfdFD")},
)
_PLAIN = frozenset({type(None), str, bytes, range, type(...), type(NotImplemented), *NUMBER_TYPES})
_DATA = (frozenset, np.generic, np.dtype, enum.Enum, UnionType)
_ARRAY_FUNCTION = type(np.sum)
_DEFINITIONS = (
    type,
    ModuleType,
    FunctionType,
    BuiltinFunctionType,
    np.ufunc,
    _ARRAY_FUNCTION,
    MethodDescriptorType,
    WrapperDescriptorType,
)
CONTAINERS = (list, dict, OrderedDict)
# The key under which an instance that the program has made holds its array. No attribute can have it.
HELD_ARRAY = "array "
ARRAY_INTERFACES = ("__array_interface__", "__array_struct__", "__cuda_array_interface__")


class Marker(enum.Enum):
    # A local variable that has no value on some path.
    UNBOUND = "unbound"
    # An attribute, item or name that does not exist.
    MISSING = "missing"


UNBOUND, MISSING = Marker.UNBOUND, Marker.MISSING


@dataclass(eq=False, slots=True)
class Found:
    """An object that a binding finds through an access path."""

    cls: type
    source: Source
    epoch: Epoch
    # What it is expected to be: one of these objects found at entry, or one made at one of these sites.
    roots: tuple[Hashable, ...] = ()
    # The object itself, for one found at entry.
    sample: Any = None
    # The name under which the running program holds it, once that is needed.
    name: str | None = None
    # The object whose `__dict__` this is.
    owner: Found | None = None
    born: int = 0
    # Of the sample's storage, once that has been asked for.
    identity: int = 0

    @property
    def entry_roots(self) -> list[Found]:
        return [root for root in self.roots if isinstance(root, Found)]


@dataclass(eq=False, slots=True)
class Made:
    """A list, dict or instance that the program makes. The state holds its contents until Python needs it."""

    cls: type
    site: Hashable
    # For a class that the program defines, what its instances have as their `cls`.
    template: LocalClass | None = None


class ClassDefinition(NamedTuple):
    value: Made
    members: Keywords
    qualified_name: str
    # Tells the real classes that this statement makes from all others.
    mark: object


class LocalClass(type):
    """Stands for the class of an instance, where the program defines that class. Python never sees it."""

    _isotach_: ClassDefinition


@dataclass(eq=False, slots=True)
class StackFrame:
    """What `inspect.currentframe()` gives."""

    frame: Frame


@dataclass(eq=False, slots=True)
class FrameLocals:
    frame: Frame


@dataclass(eq=False, slots=True)
class Opaque:
    """A value of which not even the type is known until the program runs."""

    born: int
    # The function that returned it, if that is known.
    maker: Any = None
    is_text: bool = False


@dataclass(eq=False, slots=True, kw_only=True)
class HostObject(Opaque):
    """One that the running program holds as a Python object."""

    name: str


@dataclass(eq=False, slots=True, kw_only=True)
class OneOf(Opaque):
    """The constant at position `tag`, or past those the number."""

    tag: Scalar
    constants: tuple[Any, ...]
    number: Scalar | None


@dataclass(eq=False, slots=True)
class Closure:
    """A function that the program defines."""

    node: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: tuple[Value, ...] = ()
    keyword_defaults: Keywords = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Partial:
    """A function with its first arguments given: a bound method, or `functools.partial`."""

    function: Value
    args: tuple[Value, ...]
    # None for a bound method.
    keywords: Keywords | None = None


@dataclass(eq=False, slots=True)
class Member:
    """A method that is not written in Python, or whose owner is unknown."""

    owner: Value
    name: str
    # Why it could not be looked up, if that was tried.
    why: Unsupported | None = None


@dataclass(eq=False, slots=True)
class Super:
    cls: type
    instance: Value


@dataclass(eq=False, slots=True)
class Text:
    """The string `function(*args)`, of immutable arguments. It is worked out only when it is needed."""

    function: Callable[..., str]
    args: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Either:
    """A number of one of several types. It has a side for each, from the narrowest to the widest."""

    # For each side but the widest, whether the number has that type. Only then is the side its value.
    tests: tuple[Scalar, ...]
    sides: tuple[Scalar, ...]

    @property
    def widest(self) -> Scalar:
        """The number converted to the widest type, whichever it has."""
        return self.sides[-1]


@dataclass(eq=False, slots=True)
class Range:
    start: Value
    stop: Value
    step: Value


@dataclass(eq=False, slots=True)
class Series:
    """An iterable on its way into a loop or a built-in function. It is never stored."""

    size: Callable[[], Value]
    get: Callable[[Value], Value]
    # Whether it draws on a Python container, so that a loop over it must be unrolled.
    static: bool
    # The range that has the same items, if there is one.
    numbers: Range | None = None
    # Whether it is a view of a dict, and no iterator.
    is_view: bool = False
    # Whether taking an item runs the user's code.
    runs_code: bool = False
    # Whether it never ends. Its size is then one that no loop reaches.
    is_endless: bool = False
    # For an iterator that must be taken in order, in place of `size` and `get`: what traces it item by item.
    stream: Callable[[], Iterator[Value]] | None = None


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__


def retuple(cls: type, items: Any) -> Any:
    """A tuple or named tuple of `items`, without running any constructor."""
    return tuple.__new__(cls, items)


def is_definition(value: Value) -> bool:
    """Whether this is a class, a module or a function that only its identity describes."""
    if type(value) is FunctionType:
        is_global = "<locals>" not in value.__code__.co_qualname and value.__code__.co_name != "<lambda>"
        return is_global or ("__wrapped__" in vars(value) and supports(value))
    if type(value) is BuiltinFunctionType:
        return value.__self__ is None or isinstance(value.__self__, ModuleType | np.ufunc)
    return issubclass(type(value), _DEFINITIONS) or _is_routine(value)


def _is_routine(value: Value) -> bool:
    """Whether it is an object that compiles as a function: SciPy's for LAPACK or an FFT, or CuPy's ufunc."""
    return type(value).__name__ in ("fortran", "_Function", "ufunc", "_GUFunc") and supports(value)


def is_constant(value: Value) -> bool:
    """Whether a traced value is the real value."""
    cls = type(value)
    if cls in _PLAIN:
        return True
    if issubclass(cls, tuple | slice):
        return all(map(is_constant, parts(value)))
    return issubclass(cls, _DATA) or issubclass(cls, _DEFINITIONS) or is_label(value) or _is_routine(value)


def is_label(value: Value) -> bool:
    """Whether this is a mesh's dimension, ours or GT4Py's: an immutable name, which serves as a key."""
    cls = type(value)
    return cls.__name__ == "Dimension" and (
        cls.__module__.startswith("isotach.") or recognition.is_dimension(cls)
    )


def is_traced(value: Value) -> bool:
    """Whether this stands in for a real value."""
    return isinstance(value, Symbolic | tuple | slice) or type(value).__module__ == __name__


def is_number(value: Value) -> bool:
    return type(value) in NUMBER_TYPES or isinstance(value, Scalar)


def parts(value: Value) -> tuple[Value, ...]:
    """The traced values directly inside an immutable one."""
    match value:
        case tuple():
            return value
        case slice() | Range():
            return value.start, value.stop, value.step
        case Text():
            return value.args
        case Either():
            return *value.tests, *value.sides
        case OneOf():
            return value.tag, *value.constants, value.number
        case Partial():
            return value.function, *value.args, *(value.keywords or {}).values()
        case Member():
            return (value.owner,)
        case Super():
            return (value.instance,)
    return ()


def leaves(value: Value) -> Iterator[Value]:
    inner = parts(value)
    if not inner or type(value) is OneOf:
        yield value
    for part in inner:
        yield from leaves(part)


def variables(value: Value) -> Iterator[str]:
    """The names of the IR variables that a value depends on, in no fixed order."""
    for leaf in leaves(value):
        if isinstance(leaf, Symbolic):
            for expr in leaf.exprs if isinstance(leaf, Array) else leaf.parts:
                yield from expr.free


def identical(a: Value, b: Value) -> bool:
    """Whether two traced values certainly stand for the same thing."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Scalar):
        return bool(a.type is b.type and a.parts == b.parts)
    if isinstance(a, Array):
        return bool(a.same_view(b))
    if isinstance(a, tuple | slice | Range | Either):
        return len(parts(a)) == len(parts(b)) and all(map(identical, parts(a), parts(b)))
    if type(a) in NUMBER_TYPES:
        return repr(a) == repr(b)
    return isinstance(a, str | bytes | frozenset | np.dtype) and bool(a == b)


def real_function(function: Value) -> object:
    """The function that a traced callable will most likely run, or None. Nothing keeps the answer true."""
    while isinstance(function, Partial):
        function = function.function
    if isinstance(function, Found):
        return next((root.sample for root in function.entry_roots), None)
    return function if is_constant(function) else None


def is_exception(cls: Value) -> bool:
    return isinstance(cls, type) and issubclass(cls, BaseException)


def name_of(function: Value) -> str:
    while isinstance(function, Partial):
        function = function.function
    if isinstance(function, Member):
        return function.name
    if isinstance(function, Closure):
        return getattr(function.node, "name", "<lambda>")
    real = real_function(function) or function
    if isinstance(function, Found | Made) and not hasattr(function.cls, "__get__"):
        return function.cls.__name__
    name = getattr(real, "__name__", None)
    return name if isinstance(name, str) else "call"


def to_index(value: Value) -> Expr:
    return build.index(value.expr if isinstance(value, Scalar) else int(value))


def is_text(value: Value) -> bool:
    return type(value) in (str, Text) or (type(value) is Found and value.cls is str)


def is_container(value: Value) -> bool:
    return isinstance(value, Found | Made) and value.cls in CONTAINERS
