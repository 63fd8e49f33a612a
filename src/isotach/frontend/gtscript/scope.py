"""Names and constants: what each name means in one call of one function."""

from __future__ import annotations

import ast
import difflib
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from isotach.errors import CompileError, Location
from isotach.frontend.gtscript import limits
from isotach.frontend.gtscript.definitions import MISSING, Definition, dotted_name
from isotach.frontend.gtscript.language import AXES, Axis, AxisIndex, ShiftedAxis, adopt
from isotach.frontend.gtscript.nodes import Counter, Variable
from isotach.frontend.gtscript.widening import Widths
from isotach.frontend.operators import FUNCTIONS
from isotach.ir.types import DType


@dataclass
class Build:
    """The options of one build, and what it gathers on the way."""

    externals: Mapping[str, Any]
    dtypes: Mapping[Any, Any]
    int_type: DType
    float_type: DType
    # Whether to warn of what has no bearing on results too.
    style_warnings: bool = True
    widths: Widths = field(default_factory=Widths)
    definitions: dict[Any, Definition] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    # The functions that are read, and the values that are looked up, as far as text can tell them apart.
    ingredients: dict[Any, None] = field(default_factory=dict)
    # By line and text, so that a function inlined many times warns once.
    warnings: dict[tuple[str, int, str], CompileError] = field(default_factory=dict)

    @property
    def has_warned_enough(self) -> bool:
        return len(self.warnings) >= limits.WARNINGS

    def warn(self, message: str, loc: Location, hint: str) -> None:
        if not self.has_warned_enough:
            self.warnings.setdefault((loc.file, loc.line, message), CompileError(message, loc, hint))


class Constant(NamedTuple):
    """A name that stands for a value known now: a constant argument, or an unrolled loop's variable."""

    value: Any


class Unassigned(NamedTuple):
    """An argument that has no value yet, or `*args`. That is a fault only if the function uses it."""

    error: CompileError


Meaning: TypeAlias = Variable | Counter | Constant | Unassigned


class Frame:
    """One inlined call, or the stencil itself."""

    def __init__(self, definition: Definition, build: Build, caller: Location | None = None) -> None:
        self.definition = definition
        self.build = build
        self.caller = caller
        self.names: dict[str, Meaning] = {}
        self.counters: list[str] = []
        # For `*args` and `**kwargs`: the entry in `names` for each position or keyword.
        self.packs: dict[str, dict[Any, str]] = {}
        build.ingredients[definition.source] = None
        if definition.owner is not MISSING and not definition.packs_owner:
            self.names[definition.function.__code__.co_varnames[0]] = Constant(definition.owner)
        for name, node in definition.outline.externals.items():
            if name not in build.externals:
                hint = suggestion(name, build.externals) or f"pass externals={{'{name}': ...}}"
                raise self.error(f"the external '{name}' has no value", node, hint)

    def locate(self, node: ast.AST) -> Location:
        return self.definition.source.location(node, self.caller)

    def error(self, message: str, node: ast.AST, hint: str | None = None) -> CompileError:
        return CompileError(message, self.locate(node), hint)

    def read_too_early(self, name: str, node: ast.AST) -> CompileError:
        hint = f"give '{name}' a value on an earlier line"
        return self.error(f"'{name}' is read before it is assigned", node, hint)

    def bind(self, name: str, meaning: Meaning) -> None:
        """Bind a parameter. An imported external of the same name hides it."""
        if name not in self.definition.outline.externals:
            self.names[name] = meaning

    def variable(self, node: ast.expr) -> Variable | None:
        """The field or scalar that a bare name stands for."""
        meaning = self.names.get(node.id) if isinstance(node, ast.Name) else None
        return meaning if isinstance(meaning, Variable) else None

    def is_undefined(self, name: str) -> bool:
        definition = self.definition
        scopes = self.names, definition.outline.externals, definition.outline.assigned, definition.captured
        is_known = name in self.build.externals or any(name in scope for scope in scopes)
        return not is_known and definition.free_value(name) is MISSING

    def lookup(self, node: ast.expr) -> Any:
        """The constant that a name or a dotted name stands for, or MISSING if it varies at run time."""
        path = dotted_name(node)
        if path is None:
            return MISSING
        root, name = path[0], ".".join(path)
        definition = self.definition
        if root in self.names:
            meaning = self.names[root]
            if isinstance(meaning, Unassigned):
                raise meaning.error
            return self._follow(meaning.value, path, node) if isinstance(meaning, Constant) else MISSING
        if root in definition.outline.externals:
            value = self._follow(self.build.externals[root], path, node)
        elif root in definition.outline.assigned:
            raise self.read_too_early(root, node)
        elif name in AXES:
            return AXES[name]
        elif name in definition.captured:
            value = adopt(definition.captured[name])
        elif (value := definition.free_value(root)) is not MISSING:
            value = self._follow(value, path, node)
        else:
            raise self.error(f"'{root}' is not defined", node, self._hint_for_unknown(root))
        if isinstance(value, int | float | np.generic | str | AxisIndex):
            self.build.ingredients[f"{name}={value!r}"] = None
        if isinstance(value, int | float | np.number | np.bool_):
            self.build.constants.setdefault(name, value)
        return value

    def _follow(self, value: Any, path: list[str], node: ast.expr) -> Any:
        for depth, attribute in enumerate(path[1:], 1):
            owner, value = value, getattr(value, attribute, MISSING)
            if value is MISSING:
                message = f"'{'.'.join(path[:depth])}' has no attribute '{attribute}'"
                raise self.error(message, node, suggestion(attribute, dir(owner)) or "check its spelling")
        return adopt(value)

    def _hint_for_unknown(self, name: str) -> str:
        if name in self.build.externals:
            return f"add 'from __externals__ import {name}' to '{self.definition.source.name}'"
        known = [*self.names, *self.definition.outline.externals, *self.definition.function.__globals__]
        return suggestion(name, known) or "make it a parameter, an external or a global constant"

    def constant(self, node: ast.expr) -> Any:
        """The value of an expression by Python's rules, or MISSING if it is not known until run time."""
        try:
            return self._evaluate(node)
        except _NotConstant:
            return MISSING
        except (ArithmeticError, TypeError, ValueError, LookupError) as error:
            message = f"this constant expression cannot be evaluated: {error}"
            raise self.error(message, node, "check the values of its constants") from None

    def truth(self, node: ast.expr, what: str) -> bool:
        """The truth of the argument of `__INLINED` or `compile_assert`."""
        value = self.constant(node)
        if value is MISSING or isinstance(value, np.ndarray):
            hint = "use only externals, global constants and operators, or write a plain 'if'"
            raise self.error(f"the argument of {what} must be a constant", node, hint)
        return bool(value)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name() | ast.Attribute() if (value := self.lookup(node)) is not MISSING:
                return value
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](self._operand(node.operand))
            case ast.BinOp():
                read_left = self._evaluate if isinstance(node.op, ast.Add | ast.Sub) else self._operand
                return _OPERATORS[type(node.op)](read_left(node.left), self._operand(node.right))
            case ast.BoolOp():
                for operand in node.values:
                    value = self._evaluate(operand)
                    if bool(value) == isinstance(node.op, ast.Or):
                        break
                return value
            case ast.Compare():
                values = [self._evaluate(operand) for operand in (node.left, *node.comparators)]
                if any(map(_is_level, values)) and any(isinstance(each, Number) for each in values):
                    raise _NotConstant
                return all(_OPERATORS[type(op)](*values[at : at + 2]) for at, op in enumerate(node.ops))
            case ast.IfExp():
                return self._evaluate(node.body if self._operand(node.test) else node.orelse)
            case ast.Tuple() | ast.List():
                return tuple(map(self._evaluate, node.elts))
            case ast.Subscript() if isinstance(value := self._evaluate(node.value), tuple | Axis):
                return value[self._operand(node.slice)]
        raise _NotConstant

    def _operand(self, node: ast.expr) -> Any:
        """Used as a number, K is the current level. Only `K + n` and `K - n` can also be offsets."""
        if _is_level(value := self._evaluate(node)):
            raise _NotConstant
        return value


def _is_level(value: object) -> bool:
    return isinstance(value, Axis | ShiftedAxis) and value.name == "K"


def suggestion(name: str, known: Any) -> str | None:
    close = difflib.get_close_matches(name, [each for each in known if isinstance(each, str)], n=1)
    return f"did you mean '{close[0]}'?" if close else None


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


class _NotConstant(Exception):
    pass


def _bounded(function: Callable[[Any, Any], Any], most: int) -> Callable[[Any, Any], Any]:
    """Refuse the powers, shifts and products that would take Python hours."""

    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, str | tuple) or isinstance(right, str | tuple):
            raise TypeError("its operands must be numbers")
        if isinstance(left, int) and isinstance(right, int) and (left.bit_length() > 4096 or right > most):
            raise OverflowError("the result is too large")
        return function(left, right)

    return apply


_OPERATORS: dict[type, Callable[..., Any]] = {
    **FUNCTIONS,
    ast.Mult: _bounded(operator.mul, 2**4096),
    ast.Pow: _bounded(operator.pow, 1024),
    ast.LShift: _bounded(operator.lshift, 1024),
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
