"""One form of call, described for the runtime: where its inputs are found, and when they are valid."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from isotach import ir, labels
from isotach.backends.gpu import foreign
from isotach.frontend import specialisation
from isotach.frontend.gtscript import arguments, placement
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.info import AccessKind
from isotach.frontend.gtscript.lowering import inline
from isotach.frontend.gtscript.nodes import Variable
from isotach.frontend.gtscript.placement import FieldView
from isotach.frontend.printing import Functions
from isotach.ir import Expr, build, substitute, substitution
from isotach.ir.types import BOOL, FLOATS
from isotach.runtime.binding import ArrayInput, Binding, Guard, ScalarInput, Source, Traced

_Parameter = inspect.Parameter
_WHOLE_NUMBERS = (int, np.int64, np.int32)
_DOMAIN = tuple(build.var(f"domain[{dim}]") for dim in range(3))


def call_signature(stencil: Checked) -> inspect.Signature:
    """That of `stencil(...)`."""
    defaults = {"domain": None, "origin": None, "validate_args": True, "exec_info": None}
    options = [_Parameter(name, _Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    return inspect.Signature([*stencil.definition.signature.parameters.values(), *options])


def run_signature(stencil: Checked) -> inspect.Signature:
    """That of `stencil.run(...)`, which frozen stencils call too. `_match` notices what is left out."""
    leading = [_Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD) for name in ("_domain_", "_origin_")]
    leading.append(_Parameter("exec_info", _Parameter.POSITIONAL_OR_KEYWORD, default=None))
    own = [
        each.replace(
            kind=max(each.kind, _Parameter.POSITIONAL_OR_KEYWORD),
            default=_ABSENT if each.default is each.empty else each.default,
        )
        for each in stencil.definition.signature.parameters.values()
    ]
    return inspect.Signature(leading + own)


_ABSENT: Any = object()


class _Found(NamedTuple):
    source: Source
    value: Any


class Call:
    """The arguments of one call, checked. Making it raises the error that a bad call deserves."""

    def __init__(
        self, stencil: Checked, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._stencil = stencil
        self._guards: list[Guard] = []
        self._scalars: list[ScalarInput] = []
        self._conditions: list[Expr] = []
        self._given = _match(signature, args, kwargs)
        is_run = "_domain_" in self._given
        self._is_strict = not is_run and self._flag(self._given["validate_args"])
        self._arrays = {name: self._array(name) for name in placement.used_fields(stencil)}
        self._numbers = {name: self._scalar(name) for name in placement.used_scalars(stencil)}
        self._domain = self._position(self._given["_domain_" if is_run else "domain"], arguments.as_domain)
        self._interiors = {
            name: (self._geometry(name, "origin"), self._geometry(name, "extent"))
            for name in self._arrays
            if self._domain is None and labels.is_quantity(type(self._given[name].value))
        }
        origin = self._origin(self._given["_origin_" if is_run else "origin"])
        self._origins = placement.choose_origins(stencil, origin, self._attached_origin)
        common = origin.get("_all_") if isinstance(origin, Mapping) else origin
        self.common_origin = {} if common is None else {"_all_": tuple(map(_number, common))}
        self.origins = {name: tuple(map(_number, entries)) for name, entries in self._origins.items()}
        self.domain = self._validated_domain()
        self._refuse_aliases_in_loops()

    def _flag(self, found: _Found) -> bool:
        self._guard(found.source, "equal", found.value)
        return bool(found.value)

    def _guard(self, source: Source, test: Any, expected: Any) -> None:
        if source.step != "constant":
            self._guards.append(Guard(source, test, expected))

    def _array(self, name: str) -> _Found:
        source, value = self._given[name]
        variable = self._stencil.parameters[name]
        if (held := arguments.holding_attribute(value, variable)) is not None:
            self._guard(source, "type", type(value))
            self._guard(source.attribute("__gt_dims__"), "equal", value.__gt_dims__)
            source, value = Source("attribute", held, source.path, source), getattr(value, held)
        is_written = bool(self._stencil.field_info[name].access & AccessKind.WRITE)
        view = functools.partial(arguments.as_array, variable=variable, is_written=is_written)
        array = view(value)
        if array.dtype != variable.dtype:
            raise TypeError(f"field '{name}' must have the dtype {variable.dtype}, not {array.dtype}")
        self._guard(source, "type", type(value))
        is_plain = type(value) is np.ndarray or foreign.is_cupys(value)
        return _Found(source if is_plain else source.apply(view), array)

    def _scalar(self, name: str) -> Expr:
        source, value = self._given[name]
        variable = self._stencil.parameters[name]
        convert = functools.partial(arguments.as_scalar, variable=variable, is_strict=self._is_strict)
        number = convert(value)
        types = _native_types(variable, self._is_strict)
        if type(value) not in types or (isinstance(value, int) and abs(value) >= 2**53):
            source, types = source.apply(convert), (type(number),)
        self._scalars.append(ScalarInput(source, build.var(name, variable.dtype), types))
        return self._scalars[-1].var

    def _origin(self, found: _Found) -> Mapping[str, Sequence[_Found] | None] | Sequence[_Found] | None:
        source, value = found
        origin = arguments.as_origin(value)
        if not isinstance(origin, dict):
            return self._position(found, arguments.as_origin)
        if type(value) is not dict or any(type(name) is not str for name in value):
            source, value = source.apply(arguments.as_origin), origin
        self._guard(source, "type", dict)
        self._guard(source, "keys", tuple(value))
        normalise = functools.partial(arguments.as_position, what="origin")
        names = [name for name in ("_all_", *self._arrays) if name in value]
        found_at = {name: _Found(source.item(name), value[name]) for name in names}
        return dict.fromkeys(value) | {name: self._position(at, normalise) for name, at in found_at.items()}

    def _attached_origin(self, name: str) -> Sequence[_Found] | None:
        source, value = self._given[name]
        if type(value) is np.ndarray or foreign.is_cupys(value):
            return None
        if name in self._interiors:
            return self._interiors[name][0]
        if labels.is_quantity(type(value)) and hasattr(value, "__gt_origin__"):
            return self._position(_Found(source.attribute("__gt_origin__"), value.__gt_origin__))
        attached = functools.partial(arguments.attached_origin, variable=self._stencil.parameters[name])
        return self._position(_Found(source.apply(attached), attached(value)))

    def _geometry(self, name: str, attribute: str) -> list[_Found]:
        """A quantity's origin or extent along the field's axes."""
        source, value = self._given[name]
        variable = self._stencil.parameters[name]
        names = "__gt_dims__" if hasattr(value, "__gt_dims__") else "dims"
        self._guard(source.attribute(names), "equal", getattr(value, names))
        entries = self._position(_Found(source.attribute(attribute), getattr(value, attribute))) or []
        return [entries[dim] for dim in arguments.dimension_order(value, variable)[: len(variable.axes)]]

    def _position(self, found: _Found, normalise: Any = tuple) -> list[_Found] | None:
        """The entries of a sequence of integers. Only unusual ones cost a Python call to read."""
        source, value = found
        if value is None:
            self._guard(source, "is", None)
            return None
        entries = normalise(value)
        if not (isinstance(value, tuple | list) and all(type(entry) in _WHOLE_NUMBERS for entry in value)):
            source, value = source.apply(normalise), entries
        self._guard(source, "type", type(value))
        self._guard(source, "length", len(entries))
        return [_Found(source.item(at), entry) for at, entry in enumerate(entries)]

    def _validated_domain(self) -> tuple[int, ...]:
        stencil = self._stencil
        shapes = {name: array.value.shape for name, array in self._arrays.items()}
        if self._domain is None:
            ends = {
                name: [_number(start) + _number(length) for start, length in zip(*interior, strict=True)]
                for name, interior in self._interiors.items()
            }
            domain = tuple(
                size.value for size in placement.default_domain(stencil, shapes, self.origins, ends)
            )
        else:
            domain = tuple(map(_number, self._domain))
        failures = placement.requirements(stencil, shapes, self.origins, domain)
        if failures and self._domain is None:
            # Blame the fields that leave no room, not the domain that follows from them.
            clamped = [max(size, 0) for size in domain]
            failures = placement.requirements(stencil, shapes, self.origins, clamped) or failures
        if failures:
            raise ValueError(self._explain(failures, domain))
        if self._is_strict and not any(domain):
            raise ValueError("the domain is zero along every axis")
        return domain

    def _explain(self, failures: list[placement.Requirement], domain: tuple[int, ...]) -> str:
        _, message, name = failures[0]
        details = f"domain {domain}" + (" by default" if self._domain is None else "")
        if name is None:
            return f"{message} ({details})"
        shape, halo = self._arrays[name].value.shape, tuple(self._stencil.field_info[name].boundary)
        message += f" (shape {shape}, origin {self.origins[name]}, {details}, halo {halo})"
        others = dict.fromkeys(repr(each.field) for each in failures if each.field not in (name, None))
        return message + (f"; these fields do not fit either: {', '.join(others)}" if others else "")

    def _refuse_aliases_in_loops(self) -> None:
        """Points run a loop independently, so there neighbours cannot read what it writes."""
        for write, read, parallel_axes in self._stencil.loop_pairs:
            written, other = write.variable.name, read.variable.name
            if self._given[written].value is not self._given[other].value:
                self._guard(self._given[written].source, "distinct", self._given[other].source)
                continue
            self._guard(self._given[written].source, "same", self._given[other].source)
            starts = zip(
                self.origins[written], self.origins[other], read.offset[:parallel_axes], strict=False
            )
            is_shifted = any(start != other_start + offset for start, other_start, offset in starts)
            if is_shifted or (parallel_axes == 3 and read.level is not None):
                raise ValueError(
                    f"'{written}' and '{other}' are one array, which a loop writes at {write.loc} and reads "
                    f"at another point at {read.loc}; pass a copy for '{other}'"
                )

    def _sizes(self, domain: Sequence[Expr]) -> list[Expr]:
        on_host = (array.value for array in self._arrays.values() if isinstance(array.value, np.ndarray))
        has_columns = any(array.strides[2:] == (array.itemsize,) for array in on_host)
        lengths = {size.value: build.const(length) for size, length in zip(_DOMAIN, self.domain, strict=True)}
        at_entry = substitution({size.value: value for size, value in zip(_DOMAIN, domain, strict=True)})

        def example(value: Expr) -> Any:
            return substitute(value, lengths).value

        def decide(condition: Expr) -> bool:
            holds = bool(example(condition))
            self._conditions.append(at_entry(condition if holds else build.op("not", condition)))
            return holds

        return specialisation.stencil_domain(_DOMAIN, has_columns, example, decide)

    def trace(self, name: str) -> Traced:
        stencil = self._stencil
        fields = {
            field: FieldView(field, tuple(build.size(field, dim) for dim in range(array.value.ndim)))
            for field, array in self._arrays.items()
        }
        shapes = {field: view.shape for field, view in fields.items()}
        origins, origin_variables = self._bind_origins()
        prologue: list[ir.Stmt] = []
        if self._domain is None:
            ends, end_variables = self._bind_ends()
            origin_variables += end_variables
            domain = placement.default_domain(stencil, shapes, origins, ends)
            prologue += [ir.Assign(size.value, value) for size, value in zip(_DOMAIN, domain, strict=True)]
        else:
            domain = tuple(self._bind(entry, size) for entry, size in zip(self._domain, _DOMAIN, strict=True))
        self._conditions += [each.holds for each in placement.requirements(stencil, shapes, origins, domain)]
        if self._is_strict:
            self._conditions.append(build.compare("gt", domain[0] + domain[1] + domain[2], 0))
        sizes = self._sizes(domain)
        functions = Functions()
        body, temporaries = inline(
            stencil, fields, self._numbers, origins, sizes, ir.Names(), functions.add, name
        )
        buffers = [ir.Buffer(field, stencil.parameters[field].dtype, len(shapes[field])) for field in fields]
        program = ir.Program(
            name,
            (*buffers, *temporaries),
            (*self._numbers.values(), *origin_variables, *(() if prologue else _DOMAIN)),
            (*prologue, *body),
        )
        arrays = tuple(ArrayInput(array.source, field) for field, array in self._arrays.items())
        binding = Binding(tuple(self._guards), arrays, tuple(self._scalars), (), tuple(self._conditions))
        return Traced(program, (binding,), tuple(functions))

    def _bind(self, entry: _Found | int, variable: Expr) -> Expr:
        source = entry.source if isinstance(entry, _Found) else Source("constant", entry, variable.value)
        self._scalars.append(ScalarInput(source, variable, _WHOLE_NUMBERS))
        return variable

    def _bind_ends(self) -> tuple[dict[str, list[Expr]], list[Expr]]:
        """Where the interior of each quantity ends, and the variables that this takes."""
        ends, variables = {}, []
        for name, interior in self._interiors.items():
            starts, lengths = (
                [self._bind(entry, build.var(f"{name}.{what}[{dim}]")) for dim, entry in enumerate(entries)]
                for what, entries in zip(("origin", "extent"), interior, strict=True)
            )
            ends[name] = [start + length for start, length in zip(starts, lengths, strict=True)]
            variables += starts + lengths
        return ends, variables

    def _bind_origins(self) -> tuple[dict[str, list[Expr]], list[Expr]]:
        """Origins that are equal now share a variable, so that the passes see their accesses line up."""
        shared: dict[tuple[str, int], Expr] = {}
        bound: set[tuple[Source | int, Expr]] = set()
        origins: dict[str, list[Expr]] = {}
        for name, entries in self._origins.items():
            axes = self._stencil.parameters[name].axes
            origins[name] = []
            for dim, entry in enumerate(entries):
                own = build.var(f"origin[{name!r}][{dim}]")
                if dim >= len(axes):
                    variable = build.ZERO
                elif (variable := shared.get((axes[dim], _number(entry)), own)) is own:
                    shared[axes[dim], _number(entry)] = self._bind(entry, own)
                key = (entry.source if isinstance(entry, _Found) else entry, variable)
                if variable is not own and key not in bound and key != (0, build.ZERO):
                    self._conditions.append(build.compare("eq", self._bind(entry, own), variable))
                bound.add(key)
                origins[name].append(variable)
        # Were these free to become equal, the program for a call would depend on the calls before it.
        for ((axis, _), low), ((next_axis, _), high) in itertools.pairwise(sorted(shared.items())):
            if axis == next_axis:
                self._conditions.append(build.compare("lt", low, high))
        return origins, list(shared.values())


def _number(entry: _Found | int) -> int:
    return int(entry.value) if isinstance(entry, _Found) else entry


def _match(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, _Found]:
    signature.bind(*args, **kwargs)
    given = {}
    for at, (name, parameter) in enumerate(signature.parameters.items()):
        if at < len(args):
            given[name] = _Found(Source("argument", at, name), args[at])
        elif name in kwargs:
            given[name] = _Found(Source("argument", name, name), kwargs[name])
        elif parameter.default is _ABSENT:
            raise TypeError(f"missing a required argument: '{name}'")
        else:
            given[name] = _Found(Source("constant", parameter.default, name), parameter.default)
    return given


def _native_types(variable: Variable, is_strict: bool) -> tuple[type, ...]:
    """The types of number that the runtime converts by itself."""
    dtype = variable.dtype
    exact = np.dtype(dtype).type
    if dtype == BOOL:
        return bool, np.bool_
    if dtype not in FLOATS:
        return (
            (exact, int)
            if is_strict and dtype == "int64"
            else (exact,)
            if is_strict
            else (exact, *_WHOLE_NUMBERS)
        )
    if is_strict:
        return (exact, float, int) if dtype == "float64" else (exact, int)
    return float, np.float64, np.float32, int
