"""A decorated function with all that was fixed when it was defined, whether we decorated it or GT4Py did."""

from __future__ import annotations

import builtins
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Literal, NamedTuple

from isotach.errors import CompileError, Location
from isotach.frontend.mesh.annotations import Type, parameter_types
from isotach.frontend.mesh.dimensions import Dimension, as_dimension
from isotach.frontend.source import OWN_DERIVATIVE, closure_of, names_used, remember_file, source_of

Kind = Literal["field_operator", "scan_operator", "program"]


class Sweep(NamedTuple):
    """How a scan runs."""

    axis: Dimension
    forward: bool
    init: Any


@dataclass(frozen=True, eq=False)
class Definition:
    function: Callable[..., Any]
    kind: Kind
    # The outer names that the function uses, as they were when it was defined.
    constants: Mapping[str, Any]
    sweep: Sweep | None = None
    # Local names that annotations kept as text may mention.
    scope: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def location(self) -> Location:
        source = source_of(self.function)
        return source.location(source.node)

    @functools.cached_property
    def types(self) -> dict[str, Type]:
        return parameter_types(self.function, {**self.scope, **self.constants})

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The parameters that a caller passes: a scan's carry is not among them."""
        parameters = list(inspect.signature(self.function).parameters.values())
        return inspect.Signature(parameters[1:] if self.sweep else parameters)

    def look_up(self, name: str) -> Any:
        """An outer name's value. One that was bound only after the definition is taken as it is now."""
        if name in self.constants:
            return self.constants[name]
        return {**vars(builtins), **self.function.__globals__, **closure_of(self.function)}[name]


def define(
    function: Any, kind: Kind, sweep: Sweep | None = None, scope: Mapping[str, Any] | None = None
) -> Definition:
    if not isinstance(function, FunctionType):
        raise TypeError(f"'{kind}' decorates a plain function, not {function!r}")
    if hasattr(function, OWN_DERIVATIVE):
        raise CompileError(f"an operator would lose the derivative of '{function.__name__}'")
    remember_file(function)
    module = function.__globals__
    constants = {name: module[name] for name in names_used(function.__code__) if name in module}
    texts = " ".join(hint for hint in inspect.get_annotations(function).values() if isinstance(hint, str))
    mentioned = {name: value for name, value in (scope or {}).items() if name in texts}
    return Definition(function, kind, constants | closure_of(function), sweep, mentioned)


def static_names(operator: Any) -> tuple[str, ...]:
    """The parameters that an operator, ours or GT4Py's, compiles in."""
    options = getattr(operator, "compilation_options", None)
    return tuple(getattr(operator, "static", None) or getattr(options, "static_params", None) or ())


def as_definition(value: Any) -> Definition | None:
    """The definition behind an operator or a program, ours or GT4Py's."""
    if isinstance(value, type) or not hasattr(type(value), "definition"):
        return None
    if isinstance(own := getattr(value, "__isotach_definition__", None), Definition):
        return own
    if hasattr(value, "past_stage"):
        return Definition(value.definition, "program", value.past_stage.closure_vars)
    if not hasattr(value, "foast_stage"):
        return None
    kind, sweep = operator_kind(value.definition_stage)
    return Definition(value.definition, kind, value.foast_stage.closure_vars, sweep)


def operator_kind(stage: Any) -> tuple[Kind, Sweep | None]:
    """What the definition stage of one of GT4Py's operators describes."""
    scan = stage.attributes
    if "axis" not in scan:
        return "field_operator", None
    return "scan_operator", Sweep(as_dimension(scan["axis"]), scan["forward"], scan["init"])
