"""Constructors for expressions. They check types, and fold only where every bit of the result is kept."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from isotach.errors import InternalError
from isotach.ir.affine import Affine, affine, at_most, difference
from isotach.ir.expr import Expr, walk
from isotach.ir.ops import COMPARISONS, ELEMENTWISE, IN_ROUTINES, REDUCTIONS
from isotach.ir.types import (
    BOOL,
    COMPLEX_PART,
    FLOATS,
    INDEX,
    INTEGERS,
    ITEMSIZE,
    REALS,
    DType,
    integer_limits,
    wrap_integer,
)

# The accumulators of a reduction along rows, which fill the vectors of any processor.
LANES = 16


class Reduction(NamedTuple):
    """The payload of a `reduce` node."""

    op: str
    var: str
    lanes: int


def _expect(holds: bool, what: str, *args: Expr) -> None:
    if not holds:
        raise InternalError(f"ill-typed IR: {what} of ({', '.join(arg.dtype for arg in args)})")


_SMALL = {value: Expr("const", INDEX, (), value) for value in range(-128, 128)}


def const(value: Any, dtype: DType = INDEX) -> Expr:
    """A constant, rounded or wrapped to `dtype`."""
    if type(value) is int and dtype == INDEX and (small := _SMALL.get(value)):
        return small
    if dtype in FLOATS:
        if dtype == "float32":
            with np.errstate(over="ignore"):
                value = np.float32(value)
        value = float(value)
        return Expr("const", dtype, (), value if value == value else math.nan)
    if dtype == BOOL:
        return Expr("const", dtype, (), bool(value))
    if dtype in COMPLEX_PART:
        number = complex(value)
        return complex_(const(number.real, COMPLEX_PART[dtype]), const(number.imag, COMPLEX_PART[dtype]))
    value = int(value)
    return Expr("const", dtype, (), wrap_integer(value, dtype))


TRUE, FALSE, ZERO, ONE = const(True, BOOL), const(False, BOOL), const(0), const(1)


def index(value: Expr | int) -> Expr:
    if not isinstance(value, Expr):
        return const(value)
    return value if value.dtype == INDEX else cast(value, INDEX)


def var(name: str, dtype: DType = INDEX) -> Expr:
    return Expr("var", dtype, (), name)


def size(buffer: str, dim: int) -> Expr:
    return Expr("size", INDEX, (), (buffer, dim))


def load(buffer: str, dtype: DType, indices: Iterable[Expr | int]) -> Expr:
    return Expr("load", dtype, tuple(map(index, indices)), buffer)


def checked(position: Expr, length: Expr, buffer: str) -> Expr:
    """`position` if it lies in `[0, length)`; else the call ends in an IndexError naming `buffer`."""
    position = index(position)
    if position.op == length.op == "const" and 0 <= position.value < length.value:
        return position
    return Expr("checked", INDEX, (position, length), buffer)


def cast(value: Expr, dtype: DType) -> Expr:
    """Convert. Integers wrap; floats go to integers towards zero, saturating, with NaN giving 0."""
    if value.dtype == dtype:
        return value
    _expect(value.dtype in REALS and dtype in REALS, f"cast to {dtype}", value)
    if dtype == BOOL and value.op == "cast" and value.args[0].dtype == BOOL:
        return value.args[0]
    if value.op != "const":
        return Expr("cast", dtype, (value,))
    number = value.value
    if value.dtype in FLOATS and dtype in INTEGERS:
        low, high = integer_limits(dtype)
        number = 0 if math.isnan(number) else min(max(number, low), high)
    elif dtype == "float32":
        with np.errstate(over="ignore"):
            number = np.asarray(number, value.dtype).astype(np.float32)
    return const(number, dtype)


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits as another type of the same size. Only the routines of generated code use it."""
    _expect(ITEMSIZE[value.dtype] == ITEMSIZE[dtype], f"bitcast to {dtype}", value)
    return value if value.dtype == dtype else Expr("bitcast", dtype, (value,))


def select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Evaluate only the side that is chosen, so the condition guards that side's reads."""
    return _choose("select", condition, if_true, if_false)


def blend(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Like `select`, with the promise that the unchecked reads of both sides are always in bounds."""
    return _choose("blend", condition, if_true, if_false)


def _choose(kind: str, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    _expect(condition.dtype == BOOL and if_true.dtype == if_false.dtype, kind, condition, if_true, if_false)
    if condition.op == "const":
        return if_true if condition.value else if_false
    if if_true is if_false and not condition.can_fail:
        return if_true
    if if_true.dtype in COMPLEX_PART:
        return complex_(*(_choose(kind, condition, part(if_true), part(if_false)) for part in (real, imag)))
    if if_true.can_fail or if_false.can_fail:
        kind = "select"
    elif not (if_true.reads_memory or if_false.reads_memory):
        kind = "blend"
    return Expr(kind, if_true.dtype, (condition, if_true, if_false))


def reduce(
    combine: str, name: str, start: Expr, stop: Expr, body: Expr, mask: Expr = TRUE, lanes: int = 1
) -> Expr:
    """Combine `body` for each value of the variable `name` in `[start, stop)` at which `mask` holds.

    The mask guards the reads of `body`. Term `n` joins accumulator `n % lanes`, in rising order, and
    each accumulator starts at `identity`. Then, for `w = lanes/2, ..., 1`, accumulator `l + w` joins `l`.
    """
    _expect(combine in REDUCTIONS and body.dtype in ELEMENTWISE[combine].operands, f"{combine} reduce", body)
    _expect(mask.dtype == BOOL and lanes > 0 and not lanes & (lanes - 1), "masked reduce", mask)
    return Expr(
        "reduce", body.dtype, (index(start), index(stop), mask, body), Reduction(combine, name, lanes)
    )


def is_unordered(node: Expr) -> bool:
    """Whether a reduction has the same bits in any order of its terms."""
    term = node.args[3]
    # Zeros of both signs are the only equal numbers that differ, and adding zero makes one positive.
    has_one_zero = term.op == "abs" or (term.op == "add" and const(0, term.dtype) in term.args)
    return node.dtype not in FLOATS or (node.value.op in ("min", "max") and has_one_zero)


def with_lanes(node: Expr, lanes: int) -> Expr:
    return Expr("reduce", node.dtype, node.args, node.value._replace(lanes=lanes))


def identity(combine: str, dtype: DType) -> Expr:
    """The value of an empty reduction."""
    if combine not in ("min", "max"):
        return const({"add": 0, "mul": 1, "and": -1, "or": 0}[combine], dtype)
    limits: tuple[float, float] = (-math.inf, math.inf) if dtype in FLOATS else (0, 1)
    low, high = integer_limits(dtype) if dtype in INTEGERS else limits
    return const(high if combine == "min" else low, dtype)


def complex_(real_part: Expr, imag_part: Expr) -> Expr:
    _expect(real_part.dtype == imag_part.dtype in FLOATS, "complex", real_part, imag_part)
    return Expr(
        "complex", "complex64" if real_part.dtype == "float32" else "complex128", (real_part, imag_part)
    )


def real(value: Expr) -> Expr:
    return value.args[0] if value.op == "complex" else Expr("real", COMPLEX_PART[value.dtype], (value,))


def imag(value: Expr) -> Expr:
    return value.args[1] if value.op == "complex" else Expr("imag", COMPLEX_PART[value.dtype], (value,))


@lru_cache(maxsize=1 << 14)
def op(name: str, *args: Expr) -> Expr:
    """An element-wise operation from `isotach.ir.ops.ELEMENTWISE`."""
    operation = ELEMENTWISE.get(name) or IN_ROUTINES[name]
    arity, operands = operation[:2]
    dtype = args[0].dtype
    last = args[-1]
    agree = last.dtype in INTEGERS if name == "powi" else last.dtype == dtype
    if not (agree and len(args) == arity and dtype in operands):
        _expect(False, name, *args)
    folded = None
    if name == "powi":
        folded = _unroll_power(args[0], last.value) if last.op == "const" else None
    elif last.op == args[0].op == "const" and arity < 3:
        folded = _fold_constants(name, args)
    elif dtype == INDEX:
        folded = _fold_index(name, args[0], last)
    elif dtype == BOOL:
        folded = _fold_logic(name, args[0], last)
    return folded or Expr(name, BOOL if operation.gives_bool else dtype, args)


def minimum(a: Expr | int, b: Expr | int) -> Expr:
    """The lesser of two indices."""
    a, b = index(a), index(b)
    return a if at_most(a, b) else b if at_most(b, a) else op("min", a, b)


def maximum(a: Expr | int, b: Expr | int) -> Expr:
    """The greater of two indices."""
    a, b = index(a), index(b)
    return a if at_most(b, a) else b if at_most(a, b) else op("max", a, b)


def compare(name: str, a: Expr | int, b: Expr | int) -> Expr:
    """Compare two indices, settling it now where their difference is constant."""
    a, b = index(a), index(b)
    gap = difference(a, b)
    return op(name, a, b) if gap is None else op(name, const(gap), ZERO)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in conditions:
        result = op("and", result, condition)
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    result = FALSE
    for condition in conditions:
        result = op("or", result, condition)
    return result


def from_affine(form: Affine) -> Expr:
    """The plainest expression for a sum of terms."""
    total: Expr | None = None
    for term, factor in sorted(form.terms.items(), key=lambda item: item[1] < 0):
        scale = factor if total is None else abs(factor)
        scaled = term if scale == 1 else Expr("mul", INDEX, (term, const(scale)))
        total = scaled if total is None else Expr("add" if factor > 0 else "sub", INDEX, (total, scaled))
    constant = const(form.constant)
    if total is None:
        return constant
    return total if constant is ZERO else Expr("add", INDEX, (total, constant))


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` with other operands of the same types, folded afresh."""
    if node.op == "pow" and args[1].op == "const" and _follows_an_index(node.args[1]):
        # A constant exponent has a routine with other last bits, which must not depend on the sizes that
        # are compiled in or the axes that are unrolled. `copysign` is never folded.
        return op("pow", args[0], op("copysign", args[1], args[1]))
    if node.op in ELEMENTWISE:
        return op(node.op, *args)
    if node.op in ("select", "blend"):
        return _choose(node.op, *args)
    if node.op == "cast":
        return cast(args[0], node.dtype)
    if node.op in ("real", "imag"):
        return real(args[0]) if node.op == "real" else imag(args[0])
    return Expr(node.op, node.dtype, args, node.value)


def _follows_an_index(value: Expr) -> bool:
    nodes = walk((value,), lambda node: node.op == "load")
    return any(node.op in ("var", "size") and node.dtype == INDEX for node in nodes)


_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", *COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
}
_EXACT_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}


def _fold_constants(name: str, args: tuple[Expr, ...]) -> Expr | None:
    dtype = args[0].dtype
    values = [arg.value for arg in args]
    # One float32 operation done in double and then rounded is correctly rounded.
    if name in _EXACT:
        return const(_EXACT[name](*values), BOOL if name in COMPARISONS else dtype)
    if dtype in FLOATS:
        return const(values[0] / values[1], dtype) if name == "div" and values[1] else None
    if name == "not":
        return const(not values[0] if dtype == BOOL else ~values[0], dtype)
    return const(_EXACT_ON_INTEGERS[name](*values), dtype) if name in _EXACT_ON_INTEGERS else None


def _fold_index(name: str, a: Expr, b: Expr) -> Expr | None:
    if a.can_fail or b.can_fail:
        return None
    if name in ("add", "sub"):
        return from_affine(affine(a).plus(affine(b), 1 if name == "add" else -1))
    if name == "neg":
        return from_affine(Affine({}, 0).plus(affine(a), -1))
    if name == "mul" and "const" in (a.op, b.op):
        value, factor = (b, a) if a.op == "const" else (a, b)
        return from_affine(Affine({}, 0).plus(affine(value), factor.value)) if factor.value else ZERO
    if name == "floordiv" and b is ONE:
        return a
    if a is b and name in ("min", "max"):
        return a
    return const(name in ("eq", "le", "ge"), BOOL) if a is b and name in COMPARISONS else None


def _fold_logic(name: str, a: Expr, b: Expr) -> Expr | None:
    if name == "not":
        return a.args[0] if a.op == "not" else None
    if name not in ("and", "or"):
        return None
    neutral, decisive = (TRUE, FALSE) if name == "and" else (FALSE, TRUE)
    if a is neutral or a is b:
        return b
    if b is neutral:
        return a
    return decisive if decisive in (a, b) and not (a.can_fail or b.can_fail) else None


def _unroll_power(base: Expr, exponent: int) -> Expr | None:
    """Square and multiply from the lowest bit up, as `powi` is defined."""
    if exponent < 0 and base.dtype not in FLOATS:
        return None
    result, one = None, const(1, base.dtype)
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            result = base if result is None else op("mul", result, base)
        base = op("mul", base, base)
    return op("div", one, result or one) if exponent < 0 else result or one
