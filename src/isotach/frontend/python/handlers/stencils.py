"""Calls of GTScript stencils. Each becomes a kernel of the program, and its checks become conditions."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from isotach import labels
from isotach.frontend import specialisation
from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.array.operands import as_index, check_fits
from isotach.frontend.array.values import as_scalar, view_point
from isotach.frontend.gtscript import arguments, placement, timing
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.info import AccessKind
from isotach.frontend.gtscript.lowering import Inlined, inline
from isotach.frontend.gtscript.nodes import Variable
from isotach.frontend.gtscript.stencils import FrozenStencil, LazyStencil, Stencil
from isotach.frontend.printing import Register
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.escapes import Marked
from isotach.frontend.python.core.jumps import StencilCall
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Either, Found, Keywords, Value, is_number
from isotach.frontend.python.handlers import labelled
from isotach.frontend.python.handlers.scope import Scope
from isotach.frontend.python.memory import constants, contents, heap, inputs
from isotach.frontend.python.objects import attributes, numeric, series
from isotach.ir import Expr, Names, build, substitution, visit
from isotach.ir.types import BOOL, FLOATS
from isotach.runtime.binding import Source


def _checked_call(scope: Scope, handle: Value, /, *args: Value, **kwargs: Value) -> None:
    _call(scope.trace, scope.constant(handle), args, kwargs)


def _lazy_call(scope: Scope, handle: Value, /, *args: Value, **kwargs: Value) -> None:
    _call(scope.trace, scope.constant(handle).implementation, args, kwargs)


def _call(t: Trace, stencil: Stencil, args: Sequence[Value], kwargs: Keywords) -> None:
    given = _match(t, stencil.__signature__, args, kwargs)
    is_strict = bool(constants.of(t, given["validate_args"]))
    _emit(t, stencil, given, _origin(t, given["origin"]), _position(t, given["domain"]), is_strict)


def _run(scope: Scope, handle: Value, /, *args: Value, **kwargs: Value) -> None:
    t, stencil = scope.trace, scope.constant(handle)
    given = _match(t, stencil._run_signature, args, kwargs)
    _emit(t, stencil, given, _origin(t, given["_origin_"]), _position(t, given["_domain_"]), False)


def _lazy_run(scope: Scope, handle: Value, /, *args: Value, **kwargs: Value) -> None:
    _run(scope, scope.constant(handle).implementation, *args, **kwargs)


def _frozen_call(scope: Scope, handle: Value, /, *args: Value, **kwargs: Value) -> None:
    t, frozen = scope.trace, scope.constant(handle)
    stencil = frozen.stencil_object
    _leave_if_timed(t, t.resolve(kwargs.pop("exec_info", None)))
    given = _match(t, stencil._run_signature, (None, None, None, *args), kwargs)
    origins = {
        name: [
            n if abs(n) <= heap.WIDEST_HALO else _shared(t, "origin", a, n)
            for a, n in zip(stencil.field_info[name].axes, origin, strict=False)
        ]
        for name, origin in frozen.origin.items()
    }
    domain = [_shared(t, "domain", axis, size) for axis, size in zip("IJK", frozen.domain, strict=True)]
    _emit(t, stencil, given, origins, domain, False)


def _freeze(scope: Scope, handle: Value, /, *, origin: Value, domain: Value) -> Value:
    frozen = scope.constant(handle).freeze(origin=scope.constant(origin), domain=scope.constant(domain))
    return inputs.handle(scope.trace, frozen, frozen.__name__)


HANDLERS: dict[Any, Callable[..., Any]] = {
    Stencil.__call__: _checked_call,
    Stencil.run: _run,
    Stencil.freeze: _freeze,
    FrozenStencil.__call__: _frozen_call,
    LazyStencil.__call__: _lazy_call,
    LazyStencil.run: _lazy_run,
}


def _shared(t: Trace, what: str, axis: str, number: int) -> Expr:
    """A variable for a fixed number, so that other grids share the compiled code."""
    if (what, axis, number) not in t.shared:
        source = Source("constant", number, f"{what}[{'IJK'.index(axis)}]")
        t.shared[what, axis, number] = inputs.wrap(t, source, number).expr
    return t.shared[what, axis, number]


def _match(t: Trace, signature: inspect.Signature, args: Sequence[Value], kwargs: Keywords) -> Keywords:
    given = dict(signature.bind(*args, **kwargs).arguments)
    for name, parameter in signature.parameters.items():
        if name not in given:
            if type(parameter.default) is object:
                raise TypeError(f"missing a required argument: '{name}'")
            given[name] = inputs.adopt(t, parameter.default, name)
    _leave_if_timed(t, t.resolve(given["exec_info"]))
    return given


def _leave_if_timed(t: Trace, exec_info: Value) -> None:
    """A stencil that is fused with its neighbours has no time of its own, so `exec_info` asks for a call."""
    if exec_info is not None and not t.is_dry:
        raise Marked
    if isinstance(exec_info, Found):
        heap.note_exposed(t, exec_info)
        for name in timing.TOTALS:  # Its dict for the stencil may be reached by another path.
            t.memory.note_volatile(name)


def _position(t: Trace, value: Value) -> list[Expr] | None:
    if value is None:
        return None
    return [as_index(t.builder, numeric.operand(t, unions.by_dtype(n))) for n in series.items(t, value)]


def _origin(t: Trace, value: Value) -> Any:
    if value is not None and t.type_of(value) is dict:
        return {name: _position(t, entry) for name, entry in contents.mapping(t, value).items()}
    return _position(t, (value,) * 3 if is_number(value) else value)


def _field(t: Trace, value: Value, variable: Variable) -> Array:
    array = labelled.array_of(t, value)
    if array.dtype != variable.dtype or array.ndim != len(variable.axes) + len(variable.data_dims):
        raise TypeError(f"field '{variable.name}' has the wrong dtype or number of dimensions")
    if array.part is not None:
        raise Unsupported("a stencil is given a part of a complex array")
    order = _dimension_order(t, value, variable)
    if order == tuple(sorted(order)):
        return array
    transposed: Array = numeric.call(t, np.transpose, (array, tuple(order)), {})
    return transposed


def _dimension_order(t: Trace, value: Value, variable: Variable) -> tuple[int, ...]:
    return arguments.dimension_order(labelled.dims_of(t, value), variable)


def _is_quantity(t: Trace, value: Value) -> bool:
    return not isinstance(value, Array) and labels.is_quantity(t.type_of(value))


def _geometry(t: Trace, value: Value, variable: Variable, attribute: str) -> list[Expr]:
    """A quantity's origin or extent along the field's axes."""
    entries = _position(t, attributes.find(t, value, attribute)) or []
    return [entries[dim] for dim in _dimension_order(t, value, variable)[: len(variable.axes)]]


def _attached_origin(t: Trace, value: Value, variable: Variable) -> list[Expr] | None:
    found = labelled.attribute(t, value, "__gt_origin__")
    origin = _position(t, found)
    if origin is None and not isinstance(value, Array) and labels.is_mesh_field(t.type_of(value)):
        spans = series.items(t, attributes.get(t, attributes.get(t, value, "domain"), "ranges"))
        starts = _position(t, tuple(attributes.get(t, span, "start") for span in spans)) or []
        if not all(t.builder.decide(build.compare("eq", start, 0)) for start in starts):
            return [build.ZERO - starts[dim] for dim in _dimension_order(t, value, variable)]
    if origin is not None and not _is_quantity(t, value):
        for a, b in labels.exchanged(_dimension_order(t, value, variable), len(origin)):
            if not t.builder.decide(build.compare("eq", origin[a], origin[b])):
                raise ValueError(f"the __gt_origin__ of the transposed field '{variable.name}' is ambiguous")
    return origin


def _scalar(t: Trace, value: Value, variable: Variable, is_strict: bool) -> Expr:
    if isinstance(value, Either) and variable.dtype in FLOATS:
        with suppress(TypeError):
            for side in value.sides:
                arguments.as_scalar(side.type(1), variable, is_strict)
            value = unions.converted(t.builder, value, np.dtype(variable.dtype).type)
    value = numeric.operand(t, unions.by_dtype(value))
    if not isinstance(value, Scalar | Array):
        return build.const(arguments.as_scalar(value, variable, is_strict), variable.dtype)
    if isinstance(value, Array) and is_strict:
        raise TypeError(f"scalar '{variable.name}' is an array")
    number = as_scalar(t.builder, value)
    arguments.as_scalar(number.type(1), variable, is_strict)
    if variable.dtype not in FLOATS and variable.dtype != BOOL and number.dtype != variable.dtype:
        if number.dtype.kind == "f":
            raise Unsupported(f"a float is given for the integer '{variable.name}'")
        check_fits(t.builder, Scalar(t.builder, build.index(number.expr), int), np.dtype(variable.dtype))
    converted = build.cast(number.expr, variable.dtype)
    # Arithmetic on scalars stays outside the kernel, and so out of its key.
    return converted if converted.op == "var" else t.builder.let(converted)


def _merged(t: Trace, entries: Sequence[Expr | int], axes: Sequence[str], what: str) -> list[Expr]:
    """Numbers that are equal now share a variable, so that the passes see accesses line up."""
    builder, merged = t.builder, [build.index(entry) for entry in entries]
    for dim, (axis, entry) in enumerate(zip(axes, merged, strict=False)):
        if (
            entry.op == "var"
            and entry.value in t.memory.twins
            and builder.unify(entry, t.memory.twins[entry.value])
        ):
            merged[dim] = entry = t.memory.twins[entry.value]
        if entry.op != "const" and t.is_fixed(entry) and (number := builder.example(entry)) is not None:
            first = t.shared.setdefault((what, axis, number), entry)
            merged[dim] = first if first is entry or builder.unify(entry, first) else entry
    return merged


def _emit(
    t: Trace,
    stencil: Stencil,
    given: Keywords,
    origin: Mapping[str, Any] | Sequence[Expr] | None,
    domain: Sequence[Expr] | None,
    is_strict: bool,
) -> None:
    if t.is_dry:
        return
    builder, checked = t.builder, stencil.checked
    declared = checked.parameters
    fields = {name: t.resolve(given[name]) for name in placement.used_fields(checked)}
    arrays = {name: _field(t, value, declared[name]) for name, value in fields.items()}
    starts = {
        name: _geometry(t, value, declared[name], "origin")
        for name, value in fields.items()
        if domain is None and _is_quantity(t, value)
    }
    scalars = {
        name: _scalar(t, given[name], declared[name], is_strict) for name in placement.used_scalars(checked)
    }
    chosen = placement.choose_origins(
        checked, origin, lambda name: starts.get(name) or _attached_origin(t, fields[name], declared[name])
    )
    origins = {name: _merged(t, entries, declared[name].axes, "origin") for name, entries in chosen.items()}
    if domain is None:
        shapes = {name: _merged(t, array.dims, declared[name].axes, "size") for name, array in arrays.items()}
        ends = {
            name: list(map(operator.add, start, _geometry(t, fields[name], declared[name], "extent")))
            for name, start in starts.items()
        }
        domain = placement.default_domain(checked, shapes, origins, ends)
    elif len(domain) == 3:
        domain = _merged(t, domain, "IJK", "domain")
    else:
        raise ValueError("domain must have an entry for each of I, J and K")
    _check(t, stencil, arrays, origins, domain, is_strict)
    layouts = (builder.layouts.get(array.buffer) for array in arrays.values() if array.is_whole)
    has_columns = any(layout and layout.order == (2, 1, 0) for layout in layouts)
    domain = specialisation.stencil_domain(domain, has_columns, builder.example, partial(_decide, t))
    domain = [builder.let(size) if size.op in ("min", "max") else size for size in domain]
    loads = {name: array.at(view_point(array.ndim)) for name, array in arrays.items()}
    operands = [*scalars.values(), *domain]
    operands += [
        part for name, array in arrays.items() for part in (loads[name], *array.dims, *origins[name])
    ]
    written = tuple(arrays[name].buffer for name in _written(checked))
    lower = partial(_lower, checked, builder.function)
    builder.emit(StencilCall("library", 0, stencil.__name__, tuple(operands), writes=written, lower=lower))


def _decide(t: Trace, condition: Expr) -> bool | None:
    """A condition that breaks after a callback raises, which is too much to pay for a quicker variant."""
    return t.builder.decide(condition) if t.is_fixed(condition) else None


def _lower(checked: Checked, register: Register, call: StencilCall, names: Names) -> Inlined:
    operands = iter(visit.own_exprs(call))
    scalars = {name: next(operands) for name in placement.used_scalars(checked)}
    domain = tuple(islice(operands, 3))
    views, origins = {}, {}
    for name in placement.used_fields(checked):
        load, rank = next(operands), checked.field_info[name].ndim
        to_buffer = None if load.args == view_point(rank) else partial(_locate, load.args)
        views[name] = placement.FieldView(load.value, tuple(islice(operands, rank)), to_buffer)
        origins[name] = tuple(islice(operands, rank))
    return inline(checked, views, scalars, origins, domain, names, register, call.name, call.loc)


def _locate(index: tuple[Expr, ...], point: tuple[Expr, ...]) -> tuple[Expr, ...]:
    place = substitution({own.value: at for own, at in zip(view_point(len(point)), point, strict=True)})
    return tuple(map(place, index))


def _written(checked: Checked) -> list[str]:
    return [name for name, info in checked.field_info.items() if info.access & AccessKind.WRITE]


def _check(
    t: Trace,
    stencil: Stencil,
    arrays: Mapping[str, Array],
    origins: Mapping[str, Sequence[Expr]],
    domain: Sequence[Expr],
    is_strict: bool,
) -> None:
    """A call that is bad now is left to the stencil itself, which words the error."""
    checked, builder = stencil.checked, t.builder
    if not all(arrays[name].writable for name in _written(checked)):
        raise ValueError("an output is read-only")
    shapes = {name: array.dims for name, array in arrays.items()}
    call = ("checked", id(checked), is_strict, *shapes.values(), *map(tuple, origins.values()), *domain)
    if call in t.entry.known:
        return
    needs = placement.requirements(checked, shapes, origins, domain)
    if is_strict:
        some = build.compare("gt", domain[0] + domain[1] + domain[2], 0)
        needs.append(placement.Requirement(some, "the domain is zero along every axis"))
    for holds, message, _ in needs:
        if ("required", holds) in t.entry.known:
            continue
        if builder.example(holds) is False:
            builder.decide(holds)
            raise ValueError(message)
        builder.require(holds, ValueError, f"{stencil.__name__}: {message}")
        if t.is_fixed(holds) and builder.example(holds):
            t.entry.known["required", holds] = True
    if all(("required", need.holds) in t.entry.known for need in needs):
        t.entry.known[call] = checked
