"""Operations on a number whose type depends on the data. Each is traced once for each type that matters."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotach.frontend.array import Array, Scalar, Symbolic, Unsupported, supports
from isotach.frontend.array.dtypes import PYTHON_NUMBERS
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.escapes import Ambiguous
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    Either,
    Found,
    Keywords,
    Made,
    Member,
    Value,
    is_constant,
    is_number,
    parts,
    variables,
)
from isotach.frontend.python.flow import branches, exceptions
from isotach.frontend.python.objects import operators
from isotach.ir import Expr, build

_MOST_NESTED = 6
# The other functions of `math` that compile convert their arguments to floats.
_KEEP_INTEGERS = (math.floor, math.ceil, math.trunc, math.prod)
# These take a Python number and NumPy's of the same dtype alike.
_CONVERSIONS = (
    bool,
    int,
    complex,
    range,
    operator.index,
    operator.getitem,
    math.floor,
    math.ceil,
    math.trunc,
)
# From the types of the operands to the one that they are converted to; None if that is not all.
_Treatment = Callable[[Sequence[type]], type | None]


class _Case(NamedTuple):
    """When it applies, and what then stands for each number."""

    holds: Expr
    numbers: dict[Either, Scalar]


def call(t: Trace, function: Value, args: Sequence[Value], kwargs: Keywords, number: Either) -> Value:
    """Trace a call that has asked for the type of `number`."""
    inside = list(_operands(t, (function, *args, *kwargs.values())))
    if not any(value is number for value in inside) or len(t.narrowed) >= _MOST_NESTED:
        raise Unsupported("the type of this number depends on the data")
    operands = None if kwargs else _promoted_together(function, [t.resolve(arg) for arg in args])
    if operands is None:
        cases = _cases(t, [number], _treatment(function, args, number, inside))
    else:
        cases = _cases(t, operands, partial(_common_type, function in operators.ON_NUMBERS))
    has_arrays = any(isinstance(value, Array | Found | Made) for value in inside)
    results: list[Value] = []

    def trace(case: _Case) -> Value:
        with setting(t, narrowed=t.narrowed | case.numbers):
            try:
                with t.attempt():
                    results.append(t.inline(function, args, kwargs))
            except Ambiguous as other:
                results.append(call(t, function, args, kwargs, other.number))
            except (ZeroDivisionError, ValueError) as error:
                if has_arrays:
                    raise
                exceptions.raise_new(t, type(error), (str(error),))
        return results[-1]

    def rest(case: _Case, *others: _Case) -> Value:
        if not others:
            return trace(case)
        node, holds = (t.site, len(t.narrowed), len(others)), Scalar(t.builder, case.holds, bool)
        return branches.branch(t, node, holds, lambda: trace(case), lambda: rest(*others))

    emitted = len(t.builder.body)
    result = rest(*cases)
    if operands is not None and not has_arrays and len(results) == len(cases):
        result = _computed_once(t, result, cases, results)
    if len(cases) > 1:
        is_choice = len(t.builder.body) == emitted
        deciding = result.widest if isinstance(result, Either) else result
        t.tested.update(variables(deciding) if is_choice else (v for case in cases for v in case.holds.free))
    return result


def _operands(t: Trace, values: Iterable[Value]) -> Iterator[Value]:
    for value in map(t.resolve, values):
        if isinstance(value, Made) and value.cls is list:
            yield from _operands(t, t.state.slots[value])
        elif parts(value) and not isinstance(value, Either):
            yield from _operands(t, parts(value))
        else:
            yield value


def _promoted_together(function: Value, args: list[Value]) -> list[Value] | None:
    """The operands, if the function begins by converting them to one type."""
    operands = args[1:] if function is np.where else args
    is_elementwise = (
        function in operators.ON_NUMBERS or isinstance(function, np.ufunc) or function is np.where
    )
    is_elementwise |= function is np.clip and isinstance(args[0], Array)
    are_numeric = all(isinstance(each, Array | Either) or is_number(each) for each in operands)
    return operands if is_elementwise and are_numeric and Either in map(type, operands) else None


def _common_type(is_operator: bool, types: Sequence[type]) -> type | None:
    if all(cls in PYTHON_NUMBERS for cls in types):
        widest = max(types, key=PYTHON_NUMBERS.index)
        return widest if is_operator else np.dtype(widest).type
    common = np.result_type(*(cls() if cls in PYTHON_NUMBERS else cls for cls in types))
    # A Python integer is checked against a narrow type, and not just converted.
    return None if common.kind in "iu" and common != np.int64 else common.type


def _treatment(function: Value, args: Sequence[Value], number: Either, inside: list[Value]) -> _Treatment:
    is_store = function is operator.setitem and isinstance(args[0], Array)
    if is_store and args[2] is number and args[0].dtype.kind == "f" and number.widest.dtype.kind != "c":
        return lambda types: args[0].dtype.type
    if function is float or (_module(function) == "math" and function not in _KEEP_INTEGERS):
        return lambda types: float if np.dtype(types[0]).kind != "c" else None
    is_numpys = (
        isinstance(function.owner, Array) if isinstance(function, Member) else _module(function) == "numpy"
    )
    if is_numpys or (is_store and args[2] is number):
        is_alike = not any(map(_may_be_narrow, inside))
    else:
        is_alike = is_store or function in _CONVERSIONS
    return lambda types: np.dtype(types[0]).type if is_alike else None


def _module(function: Value) -> str:
    """The package that a function comes from, if it is one that compiles."""
    return str(getattr(function, "__module__", "")).partition(".")[0] if supports(function) else ""


def _may_be_narrow(value: Value) -> bool:
    """Whether a Python number that meets this value may get fewer bits than it has."""
    if isinstance(value, Either):
        return any(map(_may_be_narrow, value.sides))
    if isinstance(value, Symbolic | np.generic):
        value = value.dtype
    if not isinstance(value, np.dtype | type | str):
        return not is_constant(value)
    try:
        dtype = np.dtype(value)
    except TypeError:
        return False
    return dtype.kind != "b" and dtype.itemsize < (16 if dtype.kind == "c" else 8)


def _cases(t: Trace, operands: Sequence[Value], treatment: _Treatment) -> list[_Case]:
    """One case for all the combinations of types that are converted to the same."""
    numbers = list(dict.fromkeys(each for each in operands if isinstance(each, Either)))
    others = [
        each.dtype.type if isinstance(each, Array) else t.type_of(each)
        for each in operands
        if not isinstance(each, Either)
    ]
    options = [unions.cases(t.builder, number) for number in numbers]
    groups: dict[Any, list[tuple[type, ...]]] = {}
    for types in itertools.product(*options):
        groups.setdefault(treatment([*types, *others]) or types, []).append(types)

    def stand_in(position: int, common: Any, group: list[tuple[type, ...]]) -> Scalar:
        *narrower, widest = unions.ordered(types[position] for types in group)
        if not narrower:
            return options[position][widest][1]
        is_alike = all(np.dtype(cls) == np.dtype(widest) for cls in narrower)
        return unions.converted(t.builder, numbers[position], widest if is_alike else common)

    def holds(types: tuple[type, ...]) -> Expr:
        return build.all_of(option[cls][0] for option, cls in zip(options, types, strict=True))

    # The case in which all have their widest types comes last.
    last = tuple(number.widest.type for number in numbers)
    return [
        _Case(
            build.any_of(map(holds, group)),
            {number: stand_in(position, common, group) for position, number in enumerate(numbers)},
        )
        for common, group in sorted(groups.items(), key=lambda item: last in item[1])
    ]


def _computed_once(t: Trace, result: Value, cases: list[_Case], results: list[Value]) -> Value:
    """Where Python's and NumPy's operation give the same bits, the widest side need not ask which it was."""
    last, widest = cases[-1], results[-1]
    if not (isinstance(result, Either) and isinstance(widest, Scalar)) or widest.dtype.kind == "c":
        return result
    is_general = all(side.expr is number.widest.expr for number, side in last.numbers.items())
    if not is_general or widest.type is not result.widest.type:
        return result
    value: Value = widest
    for case, own in zip(cases[:-1], results, strict=False):
        operands = {
            number.widest.expr: unions.converted(t.builder, side, number.widest.type).expr
            for number, side in case.numbers.items()
        }
        own = unions.converted(t.builder, own, widest.type)
        if build.rebuild(widest.expr, tuple(operands.get(a, a) for a in widest.expr.args)) is not own.expr:
            value = unions.choose(t.builder, case.holds, own, value)
    return Either(result.tests, (*result.sides[:-1], value))


def extreme(t: Trace, function: Any, numbers: Sequence[Value]) -> Value:
    """`min` or `max`, which give one of their arguments as it is."""
    best = numbers[0]
    for position, other in enumerate(numbers[1:]):
        wins = branches.truth(t, t.call(operator.lt if function is min else operator.gt, (other, best)))
        sides = (lambda other=other: other), (lambda best=best: best)
        best = branches.branch(t, (t.site, position, "extreme"), wins, *sides)
    return best
