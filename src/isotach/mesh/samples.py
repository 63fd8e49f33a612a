"""Stand-in arguments, made from annotations, to build an operator before its real ones exist."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from isotach.frontend.mesh.annotations import ScalarType, TupleType, Type
from isotach.frontend.mesh.definition import Definition
from isotach.frontend.mesh.dimensions import Dimension, DimensionKind
from isotach.mesh.fields import Field

_SIZE = 2

NewField = Callable[[Mapping[Dimension, int], str], Any]


def sample_call(
    definition: Definition,
    provider: Mapping[str, Any],
    given: Mapping[str, Any],
    bound: Mapping[str, Any],
    new_field: NewField | None = None,
) -> dict[str, Any] | None:
    """The keywords of a call, or None where the annotations and the tables do not say enough."""
    kinds = {
        name: definition.types.get(name) for name in definition.signature.parameters if name not in bound
    }
    if definition.kind != "program":
        kinds["out"] = None if definition.sweep else definition.types.get("return")
    tables = {name: getattr(table, "ndarray", table) for name, table in provider.items()}
    tables = {name: table for name, table in tables.items() if hasattr(table, "flags")}
    new_field = new_field or functools.partial(_like_tables, tables)
    try:
        kwargs = {
            name: given[name] if name in given else _sample(kind, tables, new_field)
            for name, kind in kinds.items()
        }
    except LookupError:
        return None
    return kwargs | {"offset_provider": provider}


def _sample(kind: Type, tables: Mapping[str, Any], new_field: NewField) -> Any:
    if isinstance(kind, ScalarType):
        return np.dtype(kind.dtype).type(0)
    if isinstance(kind, TupleType):
        items = [_sample(item, tables, new_field) for item in kind.items]
        return kind.record(*items) if kind.record else tuple(items)
    if kind is None or kind.dims is None or kind.dtype is None:
        raise LookupError
    shape = [tables[dim.value].shape[1] if dim.kind == DimensionKind.LOCAL else _SIZE for dim in kind.dims]
    return new_field(dict(zip(kind.dims, shape, strict=True)), kind.dtype)


def _like_tables(tables: Mapping[str, Any], sizes: Mapping[Dimension, int], dtype: str) -> Field:
    """Whoever made the tables will probably make the fields, in the same order."""
    by_columns = any(not table.flags.c_contiguous for table in tables.values())
    return Field(sizes.items(), np.empty(tuple(sizes.values()), dtype, "F" if by_columns else "C"))
