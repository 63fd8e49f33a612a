"""A variable that a branch leaves as None, a word or a number, as in `base = None` before a search.

It travels in variables. Comparing it with a constant needs no Python, and within a branch on such a test it
is the constant or the number itself. For any other use it is an object of unknown type.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from isotach.frontend.array import Scalar
from isotach.frontend.python.core.state import State, Trace
from isotach.frontend.python.core.values import OneOf, Value, identical, is_number
from isotach.ir import Expr, build, substitute
from isotach.runtime.binding import EXPORTING

_MOST_CONSTANTS = 16


def _is_word(value: Value) -> bool:
    return value is None or type(value) is str or isinstance(value, enum.Enum)


def _members(value: Value) -> list[Value]:
    if not isinstance(value, OneOf):
        return [value]
    return [*value.constants] if value.number is None else [*value.constants, value.number]


class Cases(NamedTuple):
    words: tuple[Value, ...] = ()
    number: type | None = None


NO_CASES = Cases()


def cases_of(t: Trace, values: Sequence[Value], known: Cases = NO_CASES) -> Cases | None:
    """None unless the values are words and one type of number."""
    members, words = [member for value in values for member in _members(value)], list(known.words)
    for word in filter(_is_word, members):
        words += [] if any(identical(word, other) for other in words) else [word]
    numbers = [member for member in members if not _is_word(member)]
    if not all(is_number(n) and (type(n) is not int or abs(n) < 2**63) for n in numbers):
        return None
    types = {*map(t.type_of, numbers), known.number} - {None}
    if not 0 < len(words) <= _MOST_CONSTANTS or len(types) > 1 or EXPORTING.get():
        return None
    return Cases(tuple(words), next(iter(types), None))


def phi_for(t: Trace, cases: Cases) -> OneOf:
    number = None if cases.number is None else t.builder.variable(cases.number)
    return OneOf(t.tick(), tag=t.builder.variable(int), constants=cases.words, number=number)


def assignments(t: Trace, phi: OneOf, value: Value) -> list[tuple[Scalar, Value]]:
    """What each of the phi's variables must be given, for it to stand for `value`."""

    def position(member: Value) -> int:
        return next(
            (n for n, word in enumerate(phi.constants) if identical(word, member)), len(phi.constants)
        )

    *others, last = members = _members(value)
    tag = build.const(position(last))
    for own, member in enumerate(others):
        tag = build.blend(_is_case(value, own), build.const(position(member)), tag)
    number = next(filter(is_number, members), False)
    return [(phi.tag, t.number(tag))] + ([] if phi.number is None else [(phi.number, number)])


def _is_case(value: OneOf, position: int) -> Expr:
    return build.compare("eq", value.tag.expr, position)


def compared(t: Trace, a: Value, b: Value, by_identity: bool) -> Scalar | None:
    """`a is b` or `a == b`, if one of them is such a variable and the other a word."""
    value, word = (a, b) if isinstance(a, OneOf) else (b, a)
    if not (isinstance(value, OneOf) and _is_word(word)):
        return None
    # Equal texts need not be one object. An enum's or NumPy's comparison need not give a bool.
    is_numpys = type(word) is str and value.number is not None and not value.number.is_python
    is_enum = any(isinstance(own, enum.Enum) for own in (word, *value.constants))
    if type(word) is str if by_identity else is_enum or is_numpys:
        return None
    tests = (_is_case(value, n) for n, own in enumerate(value.constants) if identical(own, word))
    return Scalar(t.builder, build.any_of(tests), bool)


def _tested(t: Trace, holds: Expr) -> list[OneOf]:
    return [v for v in t.state.slots.values() if type(v) is OneOf and v.tag.expr.value in holds.free]


def with_test(t: Trace, operation: str, first: Value, whole: Value) -> Value:
    """The outcome of `first and ...` or `first or ...`, in a form that still shows a test in `first`."""
    if not (isinstance(first, Scalar) and isinstance(whole, Scalar) and _tested(t, first.expr)):
        return whole
    return Scalar(t.builder, build.op(operation, first.expr, whole.expr), bool)


def narrow(t: Trace, holds: Expr) -> None:
    """On one side of a branch: note in the state each variable that its condition leaves one case for."""
    for value in _tested(t, holds):
        cases = [
            member
            for position, member in enumerate(_members(value))
            if substitute(holds, {value.tag.expr.value: build.const(position)}) is not build.FALSE
        ]
        if len(cases) == 1:
            t.state.slots[value] = cases[0]


def widen(states: Sequence[State]) -> None:
    """Where paths meet, forget what only some of them know."""
    for slot in [slot for state in states for slot in state.slots if type(slot) is OneOf]:
        if not all(state.slots.get(slot, slot) is states[0].slots.get(slot, slot) for state in states):
            for state in states:
                state.slots.pop(slot, None)
