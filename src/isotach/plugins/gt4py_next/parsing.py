"""Puts off the parsing that GT4Py does at each decoration and each `with_backend`, until it needs the result.

Isotach reads the source itself, so only embedded and roundtrip runs pay for it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from gt4py.next.ffront import decorator

from isotach.frontend.mesh.definition import Definition, define, operator_kind
from isotach.plugins.gt4py_next.backends import serving
from isotach.plugins.gt4py_next.calls import PROGRAM


@functools.cache
def defer() -> None:
    _defer(PROGRAM, "past_stage")
    _defer(decorator.FieldOperator, "foast_stage")


def _defer(cls: Any, stage: str) -> None:
    """`stage` is the cached property of `cls` that holds the parsed definition."""
    check: Callable[[Any], None] = cls.__post_init__
    parse: Callable[[Any], Any] = getattr(cls, stage).func
    call: Callable[..., Any] = cls.__call__

    def remember(entry: Any) -> None:
        if entry.definition_stage is None or not (entry.backend is None or serving(entry.backend)):
            check(entry)
        else:
            kind, sweep = ("program", None) if cls is PROGRAM else operator_kind(entry.definition_stage)
            vars(entry)["__isotach_definition__"] = define(entry.definition, kind, sweep)

    def parse_late(entry: Any) -> Any:
        if (definition := vars(entry).get("__isotach_definition__")) is None:
            return parse(entry)
        as_defined = dataclasses.replace(entry.definition_stage, definition=_as_it_was(definition))
        twin = object.__new__(type(entry))
        vars(twin).update(vars(entry), definition_stage=as_defined, __isotach_definition__=None)
        check(twin)
        return getattr(twin, stage)

    @functools.wraps(call)
    def parse_and_call(entry: Any, /, *args: Any, **kwargs: Any) -> Any:
        if entry.backend is None:  # embedded mode would otherwise run what GT4Py refuses
            getattr(entry, stage)
        return call(entry, *args, **kwargs)

    parsed = functools.cached_property(parse_late)
    parsed.__set_name__(cls, stage)
    setattr(cls, stage, parsed)
    cls.__post_init__, cls.__call__ = remember, parse_and_call


def _as_it_was(definition: Definition) -> FunctionType:
    """The function, with the values that its outer names had when it was decorated."""
    function, constants = definition.function, definition.constants
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(constants[name]) if name in constants else cell for name, cell in cells)
    outer = {name: value for name, value in constants.items() if name not in code.co_freevars}
    copy = FunctionType(code, function.__globals__ | outer, function.__name__, function.__defaults__, closure)
    copy.__annotations__, copy.__kwdefaults__ = function.__annotations__, function.__kwdefaults__
    return copy
