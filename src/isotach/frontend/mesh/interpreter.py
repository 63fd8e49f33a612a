"""Runs the syntax tree of an operator or a program on symbolic values."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach.errors import CompileError, Location
from isotach.frontend.mesh import builtins
from isotach.frontend.mesh.annotations import dtype_of, member_names
from isotach.frontend.mesh.arithmetic import need_literal, need_value
from isotach.frontend.mesh.definition import Definition, as_definition, define
from isotach.frontend.mesh.dimensions import (
    Dimension,
    FieldOffset,
    as_dimension,
    as_field_offset,
    is_dimension,
    is_offset,
)
from isotach.frontend.mesh.operations import Operations, complement, intersect
from isotach.frontend.mesh.outputs import sliced
from isotach.frontend.mesh.prints import pieces
from isotach.frontend.mesh.values import Record, Region, Slot, Undefined, Value, describe, items_of
from isotach.frontend.operators import ARITHMETIC, COMPARISONS, LOGICAL, MIRRORED
from isotach.frontend.printing import read_message
from isotach.frontend.source import source_of
from isotach.ir import Expr, build
from isotach.ir.types import BOOL

if TYPE_CHECKING:
    from isotach.frontend.mesh.calls import Calls

_OPERATORS = ARITHMETIC | LOGICAL | COMPARISONS
_NO_RETURN = Undefined("no value is returned")


def lift(operations: Operations, value: Any) -> Any:
    """The traced form of a Python constant."""
    if isinstance(value, enum.Enum):
        return lift(operations, value.value)
    if isinstance(value, int | float | np.number | np.bool_):
        return operations.number(value)
    if is_dimension(value):
        return as_dimension(value)
    if is_offset(value):
        return as_field_offset(value)
    if isinstance(value, tuple):
        items = tuple(lift(operations, item) for item in value)
        names = member_names(type(value))
        return items if names is None else Record(type(value), names, items)
    return builtins.as_builtin(value) or as_definition(value) or value


class Frame:
    """One call of one definition."""

    def __init__(self, calls: Calls, definition: Definition, arguments: dict[str, Any]) -> None:
        self._calls = calls
        self._ops = calls.operations
        self._definition = definition
        self._source = source_of(definition.function)
        self._caller = self._ops.graph.location
        self._names = dict(arguments)

    def run(self) -> Any:
        body = self._source.node.body
        result = self._block(body) if isinstance(body, list) else self._expression(body)
        if result is _NO_RETURN and self._definition.kind != "program":
            raise CompileError(f"'{self._definition.name}' must return a value", self._at(self._source.node))
        return result

    def _at(self, node: ast.AST) -> Location:
        return self._source.location(node, self._caller)

    @contextlib.contextmanager
    def _located(self, node: ast.AST) -> Iterator[None]:
        graph = self._ops.graph
        outer, graph.location = graph.location, self._at(node)
        try:
            yield
        except CompileError as error:
            if error.location is None:
                raise CompileError(error.message, graph.location, error.hint) from None
            raise
        finally:
            graph.location = outer

    def _block(self, body: Sequence[ast.stmt]) -> Any:
        for position, statement in enumerate(body):
            if isinstance(statement, ast.Return):
                return _NO_RETURN if statement.value is None else self._expression(statement.value)
            with self._located(statement):
                if self._only_prints(statement):
                    self._print(statement, self._ops.scalar(build.TRUE))
                elif not isinstance(statement, ast.If):
                    self._statement(statement)
                elif any(isinstance(node, ast.Return) for node in ast.walk(statement)):
                    # What follows belongs to whichever branch does not return.
                    return self._if(statement, body[position + 1 :])
                else:
                    self._if(statement)
            if self._definition.kind == "program":
                self._calls.place_prints()
        return _NO_RETURN

    def _only_prints(self, node: ast.stmt) -> bool:
        match node:
            case ast.If():
                return all(map(self._only_prints, node.body + node.orelse))
            case ast.Expr(value=ast.Call(func=ast.Name(id="print"))):
                return self._name("print") is print
        return False

    def _print(self, node: ast.stmt, mask: Value) -> None:
        """An `if` that does nothing but print may choose points by a field."""
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            message = read_message(node.value, lambda part: pieces(self._expression(part)), self._at)
            self._calls.print(message, mask, self._at(node))
            return
        assert isinstance(node, ast.If)
        test = self._expression(node.test)
        if not isinstance(test, Value) or test.dtype != BOOL or test.local:
            what = f"a print's condition must be boolean, with no local dimension, not {describe(test)}"
            raise CompileError(what, self._at(node.test))
        for holds, body in ((test, node.body), (self._ops.elementwise("not", "~", test), node.orelse)):
            for inner in body if holds.scalar is not build.FALSE else ():
                if holds.scalar is None:
                    self._print(inner, self._ops.elementwise("and", "&", mask, holds))
                    continue
                with self._calls.only_if(holds.scalar):
                    self._print(inner, mask)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=targets, value=source):
                value = self._expression(source)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as source):
                self._assign(target, self._expression(source))
            case ast.AugAssign(target=ast.Name() as target):
                self._assign(
                    target, self._binary(node.op, self._name(target.id), self._expression(node.value))
                )
            case ast.Expr(value=ast.Call() as call) if self._definition.kind == "program":
                if self._expression(call) is not None:
                    raise CompileError("the result of this call is lost", hint="store it with out=")
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case ast.For() | ast.While():
                raise CompileError(
                    "an operator cannot loop", hint="use a neighbour reduction, or a scan_operator for levels"
                )
            case _:
                raise CompileError(f"this statement is not allowed in a {self._definition.kind}")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
            if isinstance(value, Value):
                for node in value.nodes:
                    node.name = node.name or target.id
            return
        if not isinstance(target, ast.Tuple | ast.List):
            raise CompileError("only names can be assigned", hint="fields are values; build a new one")
        items = items_of(value)
        if items is None:
            raise CompileError(f"cannot unpack {describe(value)}")
        for position, element in enumerate(target.elts):
            stop = len(items) - (len(target.elts) - position - 1)
            if isinstance(element, ast.Starred) and stop >= position:
                items = (*items[:position], items[position:stop], *items[stop:])
        if len(items) != len(target.elts):
            raise CompileError(f"cannot unpack {describe(value)} into {len(target.elts)} names")
        for element, item in zip(target.elts, items, strict=True):
            self._assign(element.value if isinstance(element, ast.Starred) else element, item)

    def _condition(self, node: ast.expr) -> Expr:
        value = self._expression(node)
        if not (isinstance(value, Value) and value.scalar is not None and value.dtype == BOOL):
            raise CompileError(
                f"a condition must be a boolean scalar, not {describe(value)}",
                self._at(node),
                "choose by a field with where, or by position with concat_where",
            )
        return value.scalar

    def _if(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> Any:
        condition = self._condition(node.test)
        if condition.op == "const":
            return self._block([*(node.body if condition.value else node.orelse), *rest])
        before = self._names
        results, scopes = [], []
        for holds, body in ((condition, node.body), (build.op("not", condition), node.orelse)):
            self._names = dict(before)
            with self._calls.only_if(holds):
                results.append(self._block([*body, *rest]))
            scopes.append(self._names)
        if results[0] is not _NO_RETURN and results[1] is not _NO_RETURN:
            return self._ops.branch(condition, *results)
        self._names = {name: self._merge(name, condition, scopes) for name in scopes[0] | scopes[1]}
        return _NO_RETURN

    def _merge(self, name: str, condition: Expr, scopes: list[dict[str, Any]]) -> Any:
        if any(name not in scope for scope in scopes):
            return Undefined(f"'{name}' is assigned in only one branch of an if")
        values = [scope[name] for scope in scopes]
        for value in values:
            if isinstance(value, Undefined):
                return value
        try:
            return self._ops.branch(condition, *values)
        except CompileError as error:
            return Undefined(f"the branches of an if disagree on '{name}': {error.message}")

    def _expression(self, node: ast.expr) -> Any:
        with self._located(node):
            return self._evaluate(node)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return lift(self._ops, node.value)
            case ast.Name():
                return self._name(node.id)
            case ast.Attribute():
                return self._attribute(self._expression(node.value), node.attr)
            case ast.Tuple() | ast.List():
                return self._sequence(node.elts)
            case ast.Dict() if None not in node.keys:
                keys = [self._expression(key) for key in node.keys if key is not None]
                return dict(zip(keys, map(self._expression, node.values), strict=True))
            case ast.Slice():
                return slice(*(end and self._expression(end) for end in (node.lower, node.upper, node.step)))
            case ast.Subscript():
                return self._subscript(self._expression(node.value), self._expression(node.slice))
            case ast.BinOp():
                return self._chain(node)
            case ast.UnaryOp():
                return self._unary(node.op, self._expression(node.operand))
            case ast.Compare():
                terms = [self._expression(term) for term in (node.left, *node.comparators)]
                links = map(self._binary, node.ops, terms, terms[1:])
                return functools.reduce(functools.partial(self._binary, ast.BitAnd()), links)
            case ast.BoolOp():
                combine = functools.partial(build.op, "and" if isinstance(node.op, ast.And) else "or")
                return self._ops.scalar(functools.reduce(combine, map(self._condition, node.values)))
            case ast.IfExp():
                condition = self._condition(node.test)
                if condition.op == "const":
                    return self._expression(node.body if condition.value else node.orelse)
                with self._calls.only_if(condition):
                    chosen = self._expression(node.body)
                with self._calls.only_if(build.op("not", condition)):
                    return self._ops.branch(condition, chosen, self._expression(node.orelse))
            case ast.GeneratorExp(generators=[ast.comprehension(ifs=[]) as loop]):
                return self._comprehension(node.elt, loop)
            case ast.Call():
                return self._call(node)
        raise CompileError(f"this expression is not allowed in a {self._definition.kind}")

    def _name(self, name: str) -> Any:
        if name in self._names:
            value = self._names[name]
            if isinstance(value, Undefined):
                raise CompileError(value.reason)
            return value
        if name in self._definition.function.__code__.co_varnames:
            raise CompileError(f"'{name}' is used before it is assigned")
        try:
            return lift(self._ops, self._definition.look_up(name))
        except KeyError:
            raise CompileError(f"'{name}' is not defined") from None

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Record) and name in owner.names:
            return owner.items[owner.names.index(name)]
        if isinstance(owner, Value | Record | tuple) or not hasattr(owner, name):
            raise CompileError(f"{describe(owner)} has no attribute '{name}'")
        value = getattr(owner, name)
        if isinstance(value, int | float | np.generic) and not isinstance(value, enum.Enum):
            self._calls.watched[id(owner), name] = (owner, name, value)
        return lift(self._ops, value)

    def _sequence(self, elements: Sequence[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for element in elements:
            if isinstance(element, ast.Starred):
                values += self._items(element.value)
            else:
                values.append(self._expression(element))
        return tuple(values)

    def _items(self, node: ast.expr) -> tuple[Any, ...]:
        value = self._expression(node)
        items = items_of(value)
        if items is None:
            raise CompileError(f"expected a tuple, not {describe(value)}")
        return items

    def _comprehension(self, element: ast.expr, loop: ast.comprehension) -> tuple[Any, ...]:
        outer, results = self._names, []
        for item in self._items(loop.iter):
            self._names = dict(outer)
            self._assign(loop.target, item)
            results.append(self._expression(element))
        self._names = outer
        return tuple(results)

    def _subscript(self, value: Any, index: Any) -> Any:
        if isinstance(value, FieldOffset):
            return self._ops.index_offset(value, index)
        if (items := items_of(value)) is not None:
            position = need_literal(index, "an index into a tuple")
            if not -len(items) <= position < len(items):
                raise CompileError(f"{describe(value)} has no item {position}")
            return items[position]
        if isinstance(index, Slot):
            return self._ops.pick(need_value(value), index)
        if self._definition.kind == "program":
            return sliced(need_value(value), index if type(index) is tuple else (index,))
        raise CompileError(
            f"{describe(value)} cannot be indexed like this",
            hint="shift with field(K + 1), or take one neighbour slot with field[E2CDim(0)]",
        )

    def _chain(self, node: ast.BinOp) -> Any:
        """`a + b + c + ...` leans left, and may be too long for recursion."""
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        value = self._expression(links[-1].left)
        for link in reversed(links):
            right = self._expression(link.right)
            with self._located(link):
                value = self._binary(link.op, value, right)
        return value

    def _binary(self, operator: ast.AST, left: Any, right: Any) -> Any:
        if type(operator) not in _OPERATORS:
            raise CompileError("this operator is not allowed on fields")
        op, spelling, _ = _OPERATORS[type(operator)]
        if isinstance(left, Region) and isinstance(right, Region) and op in ("and", "or"):
            return intersect(left, right) if op == "and" else Region(left.boxes + right.boxes)
        if isinstance(left, Dimension) and op in ("add", "sub"):
            return self._ops.step(left, right, 1 if op == "add" else -1)
        if isinstance(left, Dimension) and op in MIRRORED:
            return self._ops.compare_dimension(op, left, right)
        if isinstance(right, Dimension) and op in MIRRORED:
            return self._ops.compare_dimension(MIRRORED[op], right, left)
        return self._ops.elementwise(op, spelling, left, right)

    def _unary(self, operator: ast.unaryop, value: Any) -> Any:
        if isinstance(operator, ast.UAdd):
            return need_value(value)
        if isinstance(operator, ast.USub):
            return self._ops.elementwise("neg", "-", value)
        if isinstance(value, Region):
            return complement(value)
        if isinstance(operator, ast.Not) and need_value(value).dtype != BOOL:
            raise CompileError(f"'not' does not apply to {describe(value)}")
        return self._ops.elementwise("not", "~", value)

    def _call(self, node: ast.Call) -> Any:
        function = self._expression(node.func)
        args = self._sequence(node.args)
        kwargs = {word.arg: self._expression(word.value) for word in node.keywords if word.arg}
        if len(kwargs) != len(node.keywords):
            raise CompileError("keyword arguments must be written out")
        if isinstance(function, FunctionType):
            function = define(function, "field_operator")
        if isinstance(function, Definition):
            return self._calls.call(function, args, kwargs, self._definition.kind == "program")
        if isinstance(function, builtins.Builtin):
            return self._calls.builtin(function.name, args, kwargs)
        if member_names(function) is not None:
            return self._calls.record(function, args, kwargs)
        if isinstance(function, Value) and args and not kwargs:
            return functools.reduce(self._ops.move, args, function)
        if len(args) == 1 and not kwargs:
            if isinstance(function, Dimension):
                return Slot(function, need_literal(args[0], "a slot's number"))
            if function is tuple and items_of(args[0]) is not None:
                return items_of(args[0])
            if dtype := dtype_of(function):
                return self._convert(args[0], dtype)
        raise CompileError(
            f"'{ast.unparse(node.func)}' cannot be called like this in a {self._definition.kind}",
            hint="call other operators, or the built-ins of isotach.mesh",
        )

    def _convert(self, value: Any, dtype: str) -> Value:
        if not isinstance(value, str):
            return self._ops.cast(need_value(value), dtype)
        try:
            number = {"True": True, "False": False}[value] if dtype == BOOL else np.dtype(dtype).type(value)
        except (KeyError, ValueError, OverflowError):
            raise CompileError(f"{value!r} is not a literal of type {dtype}") from None
        return self._ops.number(number)
