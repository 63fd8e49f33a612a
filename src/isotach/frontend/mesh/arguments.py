"""Turns the arguments of a call into symbolic values, refusing those that do not suit their parameters."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol

from isotach import labels
from isotach.errors import CompileError
from isotach.frontend.mesh.annotations import FieldType, ScalarType, TupleType, Type, dtype_of, member_names
from isotach.frontend.mesh.calls import Calls
from isotach.frontend.mesh.definition import Definition
from isotach.frontend.mesh.dimensions import Dimension, DimensionKind, as_dimension, ordered, spelled
from isotach.frontend.mesh.graph import Array, Table
from isotach.frontend.mesh.values import Record, Value, items_of, leaves
from isotach.ir import Expr, build
from isotach.ir.types import BOOL, FLOATS, INDEX, INTEGERS, DType, integer_limits

CALL_KEYWORDS = ("offset_provider", "enable_jit")
OPERATOR_KEYWORDS = ("out", "domain")


class Reader(Protocol):
    """Looks into arguments through handles, so that what it saw is found and checked again on every call."""

    def type_of(self, handle: Any) -> type: ...

    def attribute(self, handle: Any, name: str) -> Any: ...

    def items(self, handle: Any) -> tuple[Any, ...]: ...

    def entries(self, handle: Any) -> dict[Any, Any]:
        """The keys of a mapping, each with a handle to its value."""

    def entry(self, handle: Any, key: str) -> Any | None:
        """One value of a mapping, or None if it has no such key."""

    def constant(self, handle: Any) -> Any:
        """The value itself, which then shapes the program."""

    def scalar(self, handle: Any, label: str, dtype: DType, declared: bool = False) -> Expr:
        """A number that may change between calls. If `dtype` is `declared`, so may the number's own type."""

    def start(self, handle: Any, label: str) -> Expr:
        """The position of a field's first element."""

    def is_array(self, handle: Any) -> bool:
        """Whether this is an array itself, in main memory or on a GPU, and not a wrapper of one."""

    def array(self, handle: Any, label: str) -> Array:
        """The array behind an array-like, as yet without dimensions and starts."""

    def dims(self, handle: Any) -> tuple[str, ...] | None:
        """The names of an array-like's dimensions, if it has any."""

    def length(self, array: Array, dim: int) -> int:
        """One of an array's sizes, which then shapes the program."""


def fit(number: Any, dtype: DType, label: str) -> None:
    low, high = integer_limits(dtype) if dtype in INTEGERS else (None, None)
    if low is not None and not low <= number <= high:
        raise ValueError(f"'{label}' is {number}, which does not fit in {dtype}")


def split_call(
    definition: Definition, args: tuple[Any, ...], kwargs: Mapping[str, Any], fixed: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters that a call gives or that are `fixed` already, and its keywords such as `out`."""
    reserved = CALL_KEYWORDS if definition.kind == "program" else CALL_KEYWORDS + OPERATOR_KEYWORDS
    free = [parameter for name, parameter in definition.signature.parameters.items() if name not in fixed]
    try:
        bound = inspect.Signature(free).bind(*args, **{k: v for k, v in kwargs.items() if k not in reserved})
    except TypeError as error:
        raise TypeError(f"{definition.name}(): {error}") from None
    if definition.kind != "program" and "out" not in kwargs:
        raise TypeError(f"{definition.name}() needs out=, the field or fields to store its result in")
    return {**bound.arguments, **fixed}, {key: kwargs[key] for key in reserved if key in kwargs}


class Arguments:
    """One call from outside the language. It is also that call's offset provider."""

    def __init__(self, reader: Reader, keywords: Mapping[str, Any]) -> None:
        self._reader = reader
        self._keywords = keywords
        self._tables: dict[str, tuple[Table, Dimension | None] | None] = {}
        self.calls = Calls(self)
        self._ops = self.calls.operations

    def trace(self, definition: Definition, given: Mapping[str, Any], static: Collection[str]) -> None:
        """Fill `calls.assignments`. `given` has a handle for each parameter that has no default."""
        values = {}
        for name, parameter in definition.signature.parameters.items():
            kind = definition.types.get(name)
            if name in given:
                values[name] = self._value(given[name], name, kind, name in static, bool(definition.sweep))
            else:
                values[name] = self.calls.constant(parameter.default)
        try:
            result = self.calls.run(definition, values)
        except CompileError as error:
            raise CompileError(error.message, error.location or definition.location, error.hint) from None
        if definition.kind != "program":
            domain = self._domain(self._keywords["domain"], "domain") if "domain" in self._keywords else None
            out = self._out(self._keywords["out"], "out", result, domain)
            try:
                self.calls.store(definition, result, out, domain)
            except CompileError as error:
                raise TypeError(f"{definition.name}(): {error.message}") from None

    def _members(self, handle: Any, label: str) -> list[tuple[Any, str]] | None:
        kind = self._reader.type_of(handle)
        if labels.is_mesh_field(kind):
            return None
        if (names := member_names(kind)) is not None:
            return [(self._reader.attribute(handle, name), f"{label}.{name}") for name in names]
        if issubclass(kind, tuple | list):
            return [(item, f"{label}[{n}]") for n, item in enumerate(self._reader.items(handle))]
        return None

    def _collect(self, handle: Any, items: list[Any]) -> Any:
        kind = self._reader.type_of(handle)
        names = member_names(kind)
        return tuple(items) if names is None else Record(kind, names, tuple(items))

    def _value(self, handle: Any, label: str, wanted: Type, static: bool, pointwise: bool) -> Any:
        """With `pointwise`, as in a scan, a scalar annotation admits a field."""
        kind = self._reader.type_of(handle)
        members = self._members(handle, label)
        if isinstance(wanted, TupleType) and (members is None or len(members) != len(wanted.items)):
            raise TypeError(f"'{label}' must be a tuple of {len(wanted.items)}")
        if members is not None and isinstance(wanted, TupleType | None):
            kinds = wanted.items if wanted else (None,) * len(members)
            pairs = zip(members, kinds, strict=True)
            return self._collect(handle, [self._value(*item, k, static, pointwise) for item, k in pairs])
        assert not isinstance(wanted, TupleType)
        if dtype_of(kind) or issubclass(kind, enum.Enum):
            if isinstance(wanted, FieldType):
                raise TypeError(f"'{label}' must be a field, not a number")
            return self._scalar(handle, label, wanted and wanted.dtype, static)
        if static or (isinstance(wanted, ScalarType) and not pointwise):
            raise TypeError(f"'{label}' must be a {'static ' * static}number, not {kind.__name__}")
        dims = wanted.dims if isinstance(wanted, FieldType) else None
        array = self._array(handle, label, dims)
        if wanted and wanted.dtype not in (None, array.dtype):
            raise TypeError(f"'{label}' must have dtype {wanted.dtype}, not {array.dtype}")
        if dims is not None and ordered(dims) != ordered(array.dims):
            raise TypeError(f"'{label}' must lie on {spelled(dims)}, not on {spelled(array.dims)}")
        return self._field(handle, array)

    def _scalar(self, handle: Any, label: str, dtype: DType | None, static: bool) -> Value:
        kind = self._reader.type_of(handle)
        if issubclass(kind, enum.Enum):
            return self._scalar(self._reader.attribute(handle, "_value_"), label, dtype, static)
        given = dtype_of(kind)
        weak = dtype is None and kind in (int, float)
        declared, dtype = dtype is not None, dtype or given
        if given is None or dtype is None or not _converts(given, dtype):
            raise TypeError(f"'{label}' must be a number of type {dtype}, not {kind.__name__}")
        if not static:
            return self._ops.scalar(self._reader.scalar(handle, label, dtype, declared), weak)
        number = self._reader.constant(handle)
        fit(number, dtype, label)
        return self._ops.scalar(build.const(number, dtype), weak)

    def _array(self, handle: Any, label: str, dims: tuple[Dimension, ...] | None) -> Array:
        """`dims` are for all but fields. Names, if the array has any, say which is which."""
        reader, kind = self._reader, self._reader.type_of(handle)
        if labels.is_mesh_field(kind):
            domain = reader.attribute(handle, "domain")
            dims = tuple(map(as_dimension, reader.constant(reader.attribute(domain, "dims"))))
            firsts = [
                reader.attribute(span, "start") for span in reader.items(reader.attribute(domain, "ranges"))
            ]
            starts = [reader.start(first, f"{label}.start[{n}]") for n, first in enumerate(firsts)]
        elif not (hasattr(kind, "__array__") or labels.is_quantity(kind) or reader.is_array(handle)):
            raise TypeError(f"'{label}' must be a field or an array, not {kind.__name__}")
        elif dims is None:
            raise TypeError(f"the dimensions of the array '{label}' are not known; wrap it with as_field")
        else:
            starts = [build.ZERO] * len(dims)
            if (names := reader.dims(handle)) is not None and len(names) == len(dims):
                order = labels.order_of_axes(names, [labels.name_of(dim) for dim in dims], f"'{label}'")
                dims = tuple(dims[order.index(n)] for n in range(len(dims)))
            if labels.is_quantity(kind):
                origin = enumerate(reader.items(reader.attribute(handle, "origin")))
                starts = [build.ZERO - reader.start(index, f"{label}.origin[{n}]") for n, index in origin]
        array = reader.array(handle, label)
        if len(array.sizes) != len(dims):
            raise TypeError(f"'{label}' must have the dimensions {spelled(dims)}, but has {len(array.sizes)}")
        local = [start for dim, start in zip(dims, starts, strict=True) if dim.kind == DimensionKind.LOCAL]
        if local not in ([], [build.ZERO]):
            raise ValueError(f"'{label}' may have only one local dimension, which must start at 0")
        return array._replace(dims=dims, starts=tuple(starts))

    def _field(self, handle: Any, array: Array) -> Value:
        reader, field = self._reader, self._ops.argument(array, self._width(array))
        if not labels.is_quantity(reader.type_of(handle)):
            return field
        # As an output, a quantity ends with its interior.
        extent = reader.items(reader.attribute(handle, "extent"))
        ends = [
            size
            if dim.kind == DimensionKind.LOCAL
            else reader.scalar(end, f"{array.label}.extent[{n}]", INDEX)
            for n, (dim, size, end) in enumerate(zip(array.dims, array.sizes, extent, strict=True))
        ]
        return replace(field, window=tuple((build.ZERO, end) for end in ends))

    def _width(self, array: Array) -> int | None:
        for position, dim in enumerate(array.dims):
            if dim.kind == DimensionKind.LOCAL:
                if not (width := self._reader.length(array, position)):
                    raise ValueError(f"'{array.label}' has no slots along '{dim}'")
                return width
        return None

    def _out(self, handle: Any, label: str, result: Any, domain: Any) -> Any:
        members = self._members(handle, label)
        if members is None:
            dims = next(leaves(result)).all_dims if isinstance(next(leaves(result), None), Value) else ()
            dims = dims or (ordered(domain) if isinstance(domain, dict) else ())
            return self._field(handle, self._array(handle, label, dims))
        results = items_of(result)
        if results is None or len(results) != len(members):
            results = (result,) * len(members)
        pairs = zip(members, results, strict=True)
        return self._collect(handle, [self._out(*member, part, domain) for member, part in pairs])

    def _domain(self, handle: Any, label: str) -> Any:
        reader, kind = self._reader, self._reader.type_of(handle)
        if kind is type(None):
            return None
        if kind.__name__ == "Domain":
            dims = reader.constant(reader.attribute(handle, "dims"))
            spans = dict(zip(dims, reader.items(reader.attribute(handle, "ranges")), strict=True))
        elif issubclass(kind, Mapping):
            spans = reader.entries(handle)
        elif (members := self._members(handle, label)) is not None:
            return tuple(self._domain(*member) for member in members)
        else:
            raise TypeError(f"'{label}' must be written {{dimension: (start, stop)}}, not as {kind.__name__}")
        return {as_dimension(dim): self._span(span, f"{label}[{dim.value!r}]") for dim, span in spans.items()}

    def _span(self, handle: Any, label: str) -> tuple[Value, ...]:
        reader, kind = self._reader, self._reader.type_of(handle)
        if dtype_of(kind):
            return self._ops.scalar(build.ZERO), self._scalar(handle, label, INDEX, False)
        if issubclass(kind, tuple | list):
            ends = reader.items(handle)
        elif kind.__name__ == "UnitRange" or (
            kind is range and reader.constant(reader.attribute(handle, "step")) == 1
        ):
            ends = reader.attribute(handle, "start"), reader.attribute(handle, "stop")
        else:
            ends = ()
        if len(ends) != 2:
            raise TypeError(f"'{label}' must be (start, stop)")
        return tuple(self._scalar(end, f"{label}[{n}]", INDEX, False) for n, end in enumerate(ends))

    def find(self, name: str, dims: tuple[Dimension, ...], source: Dimension | None) -> Table | None:
        if name not in self._tables:
            self._tables[name] = self._table(name, dims)
        if (found := self._tables[name]) is None:
            return None
        table, codomain = found
        if source is not None and (table.array.dims[0], codomain or source) != (dims[0], source):
            raise TypeError(
                f"the offset '{name}' leads from '{dims[0]}' to '{source}', "
                f"but its table leads from '{table.array.dims[0]}' to '{codomain or source}'"
            )
        return table

    def _table(self, name: str, dims: tuple[Dimension, ...]) -> tuple[Table, Dimension | None] | None:
        reader, label = self._reader, f"offset_provider[{name!r}]"
        provider = self._keywords.get("offset_provider")
        if provider is None or reader.type_of(provider) is type(None):
            return None
        if not issubclass(reader.type_of(provider), Mapping):
            raise TypeError("offset_provider must be a dict from the names of offsets to their tables")
        if (handle := reader.entry(provider, name)) is None:
            return None
        array = self._array(handle, label, dims)
        if array.dtype not in INTEGERS or [dim.kind == DimensionKind.LOCAL for dim in array.dims] != [0, 1]:
            raise TypeError(f"'{label}' must be a table of integers, with a local dimension as its second")
        skip, codomain = (-1 if array.dtype.startswith("int") else None), None
        if hasattr(reader.type_of(handle), "skip_value"):
            skip = reader.constant(reader.attribute(handle, "skip_value"))
            codomain = as_dimension(reader.constant(reader.attribute(handle, "codomain")))
        return Table(name, array, self._width(array) or 0, None if skip is None else int(skip)), codomain


def _converts(given: DType, dtype: DType) -> bool:
    if BOOL in (given, dtype):
        return given == dtype
    return dtype in FLOATS or given in INTEGERS
