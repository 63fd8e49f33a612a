"""What the annotations of a definition say. Whatever cannot be read counts as not annotated."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from isotach.frontend.mesh.dimensions import Dimension, as_dimension, is_dimension
from isotach.ir.types import REALS, DType


class ScalarType(NamedTuple):
    dtype: DType


class FieldType(NamedTuple):
    dims: tuple[Dimension, ...] | None
    dtype: DType | None


class TupleType(NamedTuple):
    items: tuple[Type, ...]
    # The named tuple or dataclass, if it is one.
    record: type | None = None


Type: TypeAlias = ScalarType | FieldType | TupleType | None


def dtype_of(kind: Any) -> DType | None:
    """The element type that a class such as `float` or `float32` stands for."""
    if isinstance(kind, np.dtype):
        kind = kind.type
    if not isinstance(kind, type):
        return None
    base = next((base for base in kind.__mro__ if base.__module__ in ("numpy", "builtins")), object)
    if base in (bool, int, float) or issubclass(base, np.generic):
        with contextlib.suppress(TypeError):
            name = np.dtype(base).name
            return name if name in REALS else None
    return None


def member_names(kind: Any) -> tuple[str, ...] | None:
    """The members of a named tuple or a dataclass; None for anything else."""
    if not isinstance(kind, type):
        return None
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else None


def parameter_types(function: Callable[..., Any], scope: Mapping[str, Any]) -> dict[str, Type]:
    """`scope` holds the names that were visible where the function was defined."""
    hints = inspect.get_annotations(function)
    return {name: _read(_resolve(hint, function.__globals__, scope)) for name, hint in hints.items()}


def _resolve(hint: Any, module: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    if not isinstance(hint, str):
        return hint
    try:
        return eval(hint, module, dict(scope))
    except (NameError, AttributeError, TypeError, SyntaxError):
        return None


def _read(hint: Any) -> Type:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if _is_alias(hint):
        return _read(hint.__value__)
    if _is_alias(origin):
        return _read(origin.__value__[args])
    if origin is typing.Annotated:
        return _read(args[0])
    if getattr(origin, "__name__", "") in ("Field", "MutableField") and len(args) == 2:
        dims = args[0] if isinstance(args[0], list | tuple) else typing.get_args(args[0])
        known = args[0] is not Ellipsis and not isinstance(args[0], typing.TypeVar)
        known = known and all(map(is_dimension, dims))
        return FieldType(tuple(map(as_dimension, dims)) if known else None, dtype_of(args[1]))
    if origin is tuple:
        return None if args[-1:] == (...,) else TupleType(tuple(map(_read, args)))
    if (names := member_names(hint)) is not None:
        members: dict[str, Any] = {}
        with contextlib.suppress(NameError, TypeError):
            members = typing.get_type_hints(hint)
        return TupleType(tuple(_read(members.get(name)) for name in names), hint)
    dtype = dtype_of(hint)
    return None if dtype is None else ScalarType(dtype)


def _is_alias(hint: Any) -> bool:
    return type(hint).__name__ == "TypeAliasType"
