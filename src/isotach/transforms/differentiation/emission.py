"""Shorthand for the statements that derivatives are made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from isotach.errors import Location
from isotach.ir import Allocate, Axis, Expr, If, Parallel, Stmt, Store, box, build, substitute
from isotach.ir.types import COMPLEX_PART
from isotach.transforms.differentiation.markers import Context


def zero(dtype: str) -> Expr:
    return build.const(0, dtype)


def parts(value: Expr) -> tuple[Expr, ...]:
    return (build.real(value), build.imag(value)) if value.dtype in COMPLEX_PART else (value,)


def joined(values: Sequence[Expr]) -> Expr:
    return build.complex_(*values) if len(values) == 2 else values[0]


def total(terms: Iterable[Expr | None]) -> Expr | None:
    """The sum, where None stands for zero."""
    result = None
    for term in terms:
        if result is None or term is None:
            result = result or term
        else:
            result = result - term.args[0] if term.op == "neg" else result + term
    return result


def stage(
    axes: Sequence[Axis], element: Expr, value: Expr, loc: Location | None, mask: Expr = build.TRUE
) -> Parallel:
    store = Store(element.value, element.args, value, loc=loc)
    return Parallel(tuple(axes), (store if mask is build.TRUE else If(mask, (store,), loc=loc),), loc=loc)


def single_store(nest: Parallel) -> tuple[Expr, Store] | None:
    """The mask and the store, if that is all that a `Parallel` does."""
    mask, body = build.TRUE, nest.body
    while len(body) == 1 and isinstance(branch := body[0], If) and not branch.orelse:
        mask, body = build.select(mask, branch.condition, build.FALSE), branch.then
    return (mask, body[0]) if len(body) == 1 and isinstance(body[0], Store) else None


def is_run(nest: Parallel) -> bool:
    """After `distribute`, only a run that it has joined has several statements."""
    return len(nest.body) > 1


def allocated(
    context: Context, out: list[Stmt], axes: Sequence[Axis], dtype: str, loc: Location | None
) -> Expr:
    """A new buffer with an element for each point, as the load of that element."""
    name = context.temporary("value", dtype, len(axes))
    out.append(Allocate(name, tuple(axis.stop - axis.start for axis in axes), loc=loc))
    return build.load(name, dtype, (axis.var - axis.start for axis in axes))


def kept(context: Context, out: list[Stmt], axes: Sequence[Axis], value: Expr, loc: Location | None) -> Expr:
    """Compute a value at each point, and give the load of it."""
    element = allocated(context, out, axes, value.dtype, loc)
    out.append(stage(axes, element, value, loc))
    return element


def reduced(
    context: Context,
    out: list[Stmt],
    combine: str,
    axes: Sequence[Axis],
    over: Sequence[Axis],
    value: Expr,
    loc: Location | None,
) -> Expr:
    """Reduce over some of the axes, one by one, so that threads can share the others."""
    dtype, rest = value.dtype, list(axes)
    # A long sum in single precision drifts.
    value = build.cast(value, "float64") if dtype == "float32" and over else value
    for axis in reversed(over):
        lanes = build.LANES if axis == rest[-1] else 1
        rest.remove(axis)
        position = context.variable("term")
        term = substitute(value, {axis.name: position})
        value = kept(
            context, out, rest, build.reduce(combine, position.value, *axis[1:], term, lanes=lanes), loc
        )
    return build.cast(value, dtype)


def filled(
    context: Context, name: str, shape: Sequence[Expr], value: Expr, loc: Location | None
) -> list[Stmt]:
    """Give a buffer memory, and `value` at each point of a `box`."""
    return [Allocate(name, tuple(shape), loc=loc), stage(box(shape), context.element(name), value, loc)]
