"""Calls of GTScript functions: reading the body in place, and sending the result to the call's target."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from isotach.errors import CompileError
from isotach.frontend.gtscript import indexing
from isotach.frontend.gtscript.binding import Binder, InlinedCall, Target
from isotach.frontend.gtscript.definitions import Definition, is_lazy_function
from isotach.frontend.gtscript.expressions import Result, callee
from isotach.frontend.gtscript.nodes import Access, Use
from isotach.frontend.gtscript.scope import Frame

if TYPE_CHECKING:
    from isotach.frontend.gtscript.statements import StatementReader


class Inliner:
    def __init__(self, reader: StatementReader) -> None:
        self._reader = reader
        self._binder = Binder(reader)
        self._calls: list[InlinedCall] = []

    def for_value(self, function: Any, node: ast.Call, frame: Frame) -> Result:
        call = self._inline(function, node, frame, "operand")
        assert call.result is not None
        return self._reader.read(call.result, node, frame)

    def into_target(self, node: ast.Call, frame: Frame, target: Target) -> bool:
        """Inline `target = call(...)`. False if the call is of a builtin, or its value must be kept first."""
        if (function := _function(node, frame)) is None:
            return False
        if target.frame is not frame and not isinstance(target.node, ast.Tuple | ast.List):
            return False
        self._inline(function, node, frame, target)
        return True

    def read_call(self, node: ast.Expr, frame: Frame) -> None:
        """An expression that stands as a statement."""
        if not self._as_statement(node.value, frame):
            raise _unused(node, frame)

    def _as_statement(self, node: ast.expr, frame: Frame) -> bool:
        if not isinstance(node, ast.Call) or (function := _function(node, frame)) is None:
            return False
        self._inline(function, node, frame, "statement")
        return True

    def check_write(self, place: Access, statement: ast.AST) -> None:
        self._binder.check_write(place, statement, self._calls)

    def check_updates(self, uses: Iterable[Use]) -> None:
        """Once the whole stencil is read."""
        self._binder.updates.check(uses)

    def read_return(self, node: ast.Return, frame: Frame) -> None:
        if not self._calls:
            raise frame.error("a stencil cannot return", node, "assign the result to a field parameter")
        call = self._calls[-1]
        call.has_returned = True
        if node.value is None or (isinstance(node.value, ast.Constant) and node.value.value is None):
            if call.use != "statement":
                raise _no_value(call)
        elif call.use != "statement":
            self._return_value(unwrapped(node.value), node, call)
        # A decorator's wrapper returns whatever the function does, which may be nothing.
        elif not self._as_statement(node.value, frame):
            raise _unused(call.node, call.caller)

    def _return_value(self, value: ast.expr, node: ast.Return, call: InlinedCall) -> None:
        frame, name = call.frame, call.frame.definition.source.name
        is_unpacked = isinstance(call.use, Target) and isinstance(call.use.node, ast.Tuple | ast.List)
        if isinstance(value, ast.Tuple) and not is_unpacked:
            message = f"'{name}' returns {len(value.elts)} values, not one"
            raise call.caller.error(message, call.node, "unpack them first, as in 'a, b = f(x)'")
        if isinstance(call.use, Target):
            self._reader.assign(call.use, value, node, frame)
        else:
            call.result = self._binder.keep(name, self._reader.expression(value, frame), node, frame)

    def _inline(
        self, function: Any, node: ast.Call, caller: Frame, use: Target | Literal["statement", "operand"]
    ) -> InlinedCall:
        reader, definition = self._reader, _definition(function, node, caller)
        name, returns = definition.source.name, definition.outline.returns
        if any(call.frame.definition.function is definition.function for call in self._calls):
            raise caller.error(f"'{name}' is called recursively", node, "use a 'while' or 'for' loop")
        frame = Frame(definition, reader.build, caller.locate(node))
        call = InlinedCall(node, caller, frame, use, reader.body)
        if use != "statement" and not any(each.value for each in returns):
            raise _no_value(call)
        if use != "statement" and len(returns) > 1:
            message = f"'{name}' must have exactly one 'return', not {len(returns)}"
            raise frame.error(message, returns[1], "assign the result to a name, and return that at the end")
        self._binder.bind(call)
        self._calls.append(call)
        reader.statements(definition.outline.body, frame)
        self._calls.pop()
        if use != "statement" and not call.has_returned:
            raise frame.error("this 'return' is removed by __INLINED", returns[0], "move it to the end")
        return call


def unwrapped(node: ast.expr) -> ast.expr:
    """On either side of an assignment, a tuple of one stands for its element."""
    return node.elts[0] if isinstance(node, ast.Tuple) and len(node.elts) == 1 else node


def _function(node: ast.Call, frame: Frame) -> Any:
    """What is called, or None for a builtin or `.at`."""
    if indexing.is_at_call(node, frame) or isinstance(function := callee(node, frame), str):
        return None
    return function


def _definition(function: Any, node: ast.Call, caller: Frame) -> Definition:
    known = caller.build.definitions
    if function not in known:
        try:
            known[function] = Definition(function() if is_lazy_function(function) else function, frozen=True)
        except CompileError as error:
            here = caller.locate(node)
            place = error.location._replace(caller=here) if error.location else here
            raise CompileError(error.message, place, error.hint) from None
    return known[function]


def _unused(node: ast.AST, frame: Frame) -> CompileError:
    return frame.error("the value of this expression is not used", node, "assign it to a name")


def _no_value(call: InlinedCall) -> CompileError:
    message = f"'{call.frame.definition.source.name}' returns nothing, so it has no value"
    return call.caller.error(message, call.node, "call it on a line of its own, or give it a 'return'")
