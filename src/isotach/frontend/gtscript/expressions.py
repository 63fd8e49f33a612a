"""Python expressions to typed values."""

from __future__ import annotations

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from isotach.analysis.boxes import DOMAIN, Span
from isotach.frontend.gtscript import arithmetic, indexing, limits, tensors
from isotach.frontend.gtscript.arithmetic import BINARY_FUNCTIONS, BUILTINS, TypeFault
from isotach.frontend.gtscript.definitions import MISSING
from isotach.frontend.gtscript.language import AXES, ELEMENT_TYPES, Axis
from isotach.frontend.gtscript.nodes import (
    Access,
    Branch,
    Counter,
    Level,
    Number,
    Operation,
    Statement,
    Tensor,
    Value,
    Variable,
    accesses_in,
)
from isotach.frontend.gtscript.scope import Build, Constant, Frame
from isotach.frontend.operators import ARITHMETIC, COMPARISONS
from isotach.frontend.source import OWN_DERIVATIVE
from isotach.ir.types import BOOL, FLOATS, integer_limits
from isotach.plugins import recognition

Result: TypeAlias = Value | Tensor

_ARITHMETIC = {node: each.name for node, each in ARITHMETIC.items()}
_COMPARISONS = {node: each.name for node, each in COMPARISONS.items()}
_SPLIT_HINT = "split the stencil, or keep intermediate values in temporaries"


class ExpressionReader(ABC):
    """Calls of functions put their statements into `body`, ahead of the statement being read."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self.body: list[Statement] = []
        self.guarded = False
        # The levels of the block being read, and whether it has a bound found at run time.
        self.levels: Span = DOMAIN
        self.has_runtime_bounds = False
        # How many accesses and powers so far are checked at run time.
        self.checks = 0
        self._operations = 0
        self._depth = 0
        self._readers: dict[type, Callable[[Any, Frame], Result]] = {
            ast.Name: self._name,
            ast.Constant: lambda node, frame: self.literal(node.value, node, frame),
            ast.BinOp: self._chain,
            ast.Subscript: self._subscript,
            ast.UnaryOp: self._unary,
            ast.Compare: self._comparison,
            ast.BoolOp: self._logic,
            ast.IfExp: self._ternary,
            ast.Call: self._call,
            ast.Attribute: self._attribute,
        }

    @abstractmethod
    def inline_for_value(self, function: Any, node: ast.Call, frame: Frame) -> Result:
        """Inline a call of a function that returns one value."""

    def expression(self, node: ast.expr, frame: Frame) -> Result:
        reader = self._readers.get(type(node))
        if reader is None:
            hint = "an expression may hold fields, scalars, constants, operators and calls"
            if isinstance(node, ast.Tuple):
                hint = "give as many targets as values"
            raise frame.error(f"'{_brief(node)}' cannot be used as a value", node, hint)
        self.spend(1, node, frame)
        if self._depth >= limits.EXPRESSION_DEPTH:
            message = f"the expression is nested more than {limits.EXPRESSION_DEPTH} deep"
            raise frame.error(message, node, _SPLIT_HINT)
        self._depth += 1
        try:
            result = reader(node, frame)
        except TypeFault as fault:
            raise frame.error(fault.args[0], node, fault.args[1]) from None
        self._depth -= 1
        if isinstance(result, Tensor):
            self.spend(len(result.items), node, frame)
        return result

    def spend(self, operations: int, node: ast.AST, frame: Frame) -> None:
        self._operations += operations
        if self._operations > limits.OPERATIONS:
            message = f"the stencil is too large: over {limits.OPERATIONS:,} operations after inlining"
            raise frame.error(message, node, _SPLIT_HINT)

    def value(self, node: ast.expr, frame: Frame) -> Value:
        """An expression that must be one number at each point."""
        result = self.expression(node, frame)
        if isinstance(result, Tensor):
            hint = "choose a component, as in v[0, 0, 0][1] or table.A[1]"
            raise frame.error(f"'{_brief(node)}' has data dimensions, but one number is needed", node, hint)
        return result

    def condition(self, node: ast.expr, frame: Frame) -> Value:
        result = self.value(node, frame)
        if result.dtype != BOOL:
            message = f"a condition must be boolean, but '{_brief(node)}' is {arithmetic.type_of(result)}"
            hint = self._widening_hint(result) or f"compare it, as in '{_brief(node)} != 0'"
            raise frame.error(message, node, hint)
        return result

    def integer(self, node: ast.expr, frame: Frame, what: str) -> Value:
        return self.expect_integer(self.value(node, frame), node, frame, what)

    def expect_integer(self, result: Value, node: ast.expr, frame: Frame, what: str) -> Value:
        if not result.dtype.startswith("int"):
            message = f"{what} must be an integer, but '{_brief(node)}' is {arithmetic.type_of(result)}"
            hint = self._widening_hint(result) or "use an integer, or convert it with int()"
            raise frame.error(message, node, hint)
        return result

    def _widening_hint(self, value: Value) -> str | None:
        for read in accesses_in([value]):
            if loc := self.build.widths.widened_at(read.variable):
                name = read.variable.name
                return f"'{name}' is {read.dtype} to hold what it is given at {loc}; convert that value"
        return None

    def literal(self, value: Any, node: ast.expr, frame: Frame) -> Value:
        build = self.build
        if isinstance(value, bool | np.bool_):
            return Number(bool(value), BOOL)
        if isinstance(value, int | float | np.integer | np.floating):
            if build.dtypes and type(value) in build.dtypes:
                dtype = np.dtype(build.dtypes[type(value)]).name
            elif isinstance(value, np.generic):
                dtype = value.dtype.name
            else:
                dtype = build.float_type if isinstance(value, float) else build.int_type
            return _number(value, dtype, node, frame)
        if isinstance(value, Axis):
            if value == AXES["K"]:
                return Level(build.int_type)
            hint = "only K gives a position; pass an index field for a horizontal axis"
            raise frame.error(f"the axis {value} cannot be used as a value", node, hint)
        kind = "None" if value is None else f"of type {type(value).__name__}"
        hint = "a constant must be a bool, an int or a float; pass arrays as fields or tables"
        raise frame.error(f"'{_brief(node)}' is {kind}, not a number", node, hint)

    def read(self, variable: Variable, node: ast.expr, frame: Frame) -> Result:
        return tensors.components(Access(variable, variable.dtype, node, frame, self.guarded))

    @contextmanager
    def nested_body(self, *, guarded: bool = True) -> Iterator[list[Statement]]:
        """Collect statements in a list of their own."""
        outer = self.body, self.guarded
        self.body, self.guarded = [], self.guarded or guarded
        yield self.body
        self.body, self.guarded = outer

    def _name(self, node: ast.Name, frame: Frame) -> Result:
        meaning = frame.names.get(node.id)
        if isinstance(meaning, Variable):
            if meaning.data_dims:
                return self.read(meaning, node, frame)
            return Access(meaning, meaning.dtype, node, frame, self.guarded)
        return meaning if isinstance(meaning, Counter) else self.literal(frame.lookup(node), node, frame)

    def _attribute(self, node: ast.Attribute, frame: Frame) -> Result:
        if (constant := frame.lookup(node)) is not MISSING:
            return self.literal(constant, node, frame)
        if node.attr == "T":
            return tensors.transpose(self.expression(node.value, frame))
        raise TypeFault(f"'{_brief(node)}' has no meaning here", "a field offers .A[...], .at(K=...) and .T")

    def _subscript(self, node: ast.Subscript, frame: Frame) -> Result:
        if (access := indexing.read_subscript(self, node, frame)) is not None:
            return tensors.components(access)
        meaning = frame.names.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if isinstance(meaning, Counter) or (isinstance(meaning, Constant) and np.isscalar(meaning.value)):
            return self.expression(node.value, frame)
        if (constant := frame.constant(node)) is MISSING:
            hint = "only a field can have an offset; assign the value to a temporary first"
            raise TypeFault(f"'{_brief(node.value)}' cannot be indexed like this", hint)
        return self.literal(constant, node, frame)

    def _chain(self, node: ast.BinOp, frame: Frame) -> Result:
        """A long sum is a tree that leans left, so walk that side with a loop."""
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        result = self.expression(links[-1].left, frame)
        for link in reversed(links):
            result = self.operate(link.op, result, self.expression(link.right, frame), link, frame)
        return result

    def operate(self, op: ast.operator, left: Result, right: Result, node: ast.AST, frame: Frame) -> Result:
        name, float_type = _ARITHMETIC.get(type(op)), self.build.float_type
        try:
            if isinstance(op, ast.MatMult):
                self.spend(tensors.product_cost(left, right), node, frame)
                return tensors.product(left, right, float_type)
            if name is None:
                raise TypeFault("bit operators are not part of GTScript", "use 'and', 'or' or arithmetic")
            if isinstance(left, Tensor) or isinstance(right, Tensor):
                self.spend(tensors.size(left) + tensors.size(right), node, frame)
                return tensors.each(functools.partial(self._binary, name), left, right)
            return self._binary(name, left, right)
        except TypeFault as fault:
            raise frame.error(fault.args[0], node, fault.args[1]) from None

    def _binary(self, name: str, left: Value, right: Value) -> Value:
        result = arithmetic.binary(name, left, right, self.build.float_type)
        self.checks += arithmetic.may_fail(result)
        return result

    def _unary(self, node: ast.UnaryOp, frame: Frame) -> Result:
        if isinstance(node.op, ast.Not):
            return arithmetic.invert(self.condition(node.operand, frame))
        if isinstance(node.op, ast.Invert):
            raise TypeFault("bit operators are not part of GTScript", "use 'not'")
        if isinstance(node.op, ast.UAdd):
            return self.expression(node.operand, frame)
        if isinstance(node.operand, ast.Constant) and type(node.operand.value) is int:
            return self.literal(-node.operand.value, node, frame)
        return tensors.each(arithmetic.negate, self.expression(node.operand, frame))

    def _comparison(self, node: ast.Compare, frame: Frame) -> Value:
        names = [_COMPARISONS.get(type(op), "") for op in node.ops]
        if not all(names):
            hint = "compare with == or !=; a test on constants can go in __INLINED(...)"
            raise TypeFault("'is' and 'in' cannot be evaluated at run time", hint)
        operands = [self.value(node.left, frame)]

        def link(at: int) -> Value:
            operands.append(self.value(node.comparators[at], frame))
            return arithmetic.compare(names[at], *operands[-2:])

        result = link(0)
        for at in range(1, len(names)):
            result = self._join("and", result, functools.partial(link, at), node, frame)
        return result

    def _logic(self, node: ast.BoolOp, frame: Frame) -> Value:
        op = "and" if isinstance(node.op, ast.And) else "or"
        result = self.condition(node.values[0], frame)
        for operand in node.values[1:]:
            result = self._join(op, result, functools.partial(self.condition, operand, frame), node, frame)
        return result

    def _join(self, op: str, left: Value, read: Callable[[], Value], node: ast.expr, frame: Frame) -> Value:
        """`and` or `or`. Both sides are evaluated, unless the right one holds a check that might fail."""
        checks = self.checks
        right = self._only_if(left if op == "and" else arithmetic.invert(left), read, node, frame)
        if checks == self.checks:
            return Operation(op, BOOL, (left, right))
        sides = (right, Number(False, BOOL)) if op == "and" else (Number(True, BOOL), right)
        return arithmetic.choose(left, *sides)

    def _ternary(self, node: ast.IfExp, frame: Frame) -> Result:
        test = self.condition(node.test, frame)
        sides = [
            self._only_if(taken, functools.partial(self.expression, side, frame), node, frame)
            for taken, side in ((test, node.body), (arithmetic.invert(test), node.orelse))
        ]
        return tensors.each(functools.partial(arithmetic.choose, test), *sides)

    def _only_if(self, taken: Value, read: Callable[[], Any], node: ast.expr, frame: Frame) -> Any:
        """Read an operand that may be skipped. Its calls run anyway, unless a check in them might fail."""
        checks = self.checks
        with self.nested_body() as hoisted:
            result = read()
        if hoisted and checks != self.checks:
            self.body.append(Branch(frame.locate(node), taken, hoisted, []))
        else:
            self.body += hoisted
        return result

    def _call(self, node: ast.Call, frame: Frame) -> Result:
        if indexing.is_at_call(node, frame):
            return tensors.components(indexing.read_at(self, node, frame))
        name = callee(node, frame)
        if not isinstance(name, str):
            return self.inline_for_value(name, node, frame)
        arity = 2 if name in BINARY_FUNCTIONS else 1
        if node.keywords or len(node.args) != arity:
            hint = f"write {name}(a, {name}(b, c)) for more" if name in ("min", "max") else None
            wanted = "two arguments" if arity == 2 else "one argument"
            raise TypeFault(f"{name}() takes exactly {wanted}, by position", hint or "correct the call")
        args = [self.expression(arg, frame) for arg in node.args]
        types = self.build.int_type, self.build.float_type
        return tensors.each(lambda *items: arithmetic.builtin(name, list(items), *types), *args)


def callee(node: ast.Call, frame: Frame) -> Any:
    """The name of the builtin that a call is of, or else the function."""
    if isinstance(node.func, ast.Name) and node.func.id in BUILTINS:
        return node.func.id
    if isinstance(node.func, ast.Name) and node.func.id in _OUT_OF_PLACE:
        raise frame.error(f"{node.func.id}() cannot be used here", node, _OUT_OF_PLACE[node.func.id])
    function = frame.lookup(node.func)
    name = getattr(function, "__name__", None)
    is_ours = getattr(function, "__module__", None) in ("isotach.gtscript", recognition.GTSCRIPT)
    # A wrapper takes the name and module of what it wraps.
    is_ours = is_ours and not hasattr(function, "__wrapped__")
    if (is_ours and name in BUILTINS) or (isinstance(function, type) and name in ELEMENT_TYPES):
        return name
    if type(function.__func__ if type(function) is MethodType else function) is FunctionType:
        if hasattr(function, OWN_DERIVATIVE):
            why = f"a stencil would lose the derivative of '{_brief(node.func)}'"
            raise frame.error(why, node.func, "call it from a program, between stencils")
        return function
    hint = f"write the builtin {name}(...)" if name in BUILTINS else "call a builtin or a GTScript function"
    raise frame.error(f"'{_brief(node.func)}' cannot be called in a stencil", node.func, hint)


_OUT_OF_PLACE = {
    "__INLINED": "it must be the whole condition of an 'if' or 'elif'",
    "compile_assert": "it must be a statement of its own",
    "range": "it belongs in a 'for' statement",
    "print": "it has no value, so it must be a statement of its own",
    "pow": "write a ** b",
}


def _number(value: Any, dtype: str, node: ast.expr, frame: Frame) -> Number:
    if dtype not in ELEMENT_TYPES:
        raise frame.error(f"a constant cannot be of type {dtype}", node, f"use {', '.join(ELEMENT_TYPES)}")
    try:
        number = float(value) if dtype in FLOATS else int(value)
    except (OverflowError, ValueError):
        number = None
    low, high = integer_limits(dtype) if dtype.startswith("int") else (None, None)
    if number is None or (low is not None and high is not None and not low <= number <= high):
        raise frame.error(f"this constant does not fit in {dtype}", node, "write it as a float")
    return Number(number, dtype)


def _brief(node: ast.AST) -> str:
    try:
        text = ast.unparse(node)
    except (RecursionError, ValueError):
        return "..."
    return text if len(text) <= 40 else text[:37] + "..."
