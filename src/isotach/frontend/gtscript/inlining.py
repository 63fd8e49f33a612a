"""Calls of GTScript functions: binding the arguments, and sending the result to the call's target."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from isotach.errors import CompileError
from isotach.frontend.gtscript import arithmetic, indexing
from isotach.frontend.gtscript.definitions import MISSING, Definition, is_lazy_function
from isotach.frontend.gtscript.expressions import Result, callee
from isotach.frontend.gtscript.language import adopt
from isotach.frontend.gtscript.nodes import Access, Tensor, Variable
from isotach.frontend.gtscript.scope import Constant, Frame, Meaning, Unassigned

if TYPE_CHECKING:
    from isotach.frontend.gtscript.statements import StatementReader


class Target(NamedTuple):
    """The left side of an assignment, and the frame whose names it uses."""

    node: ast.expr
    frame: Frame


@dataclass
class _Call:
    definition: Definition
    node: ast.Call
    caller: Frame
    # Where the result goes. Without a target it is kept in a new temporary, `result`.
    target: Target | None
    result: Variable | None = None
    has_returned: bool = False


class Inliner:
    def __init__(self, reader: StatementReader) -> None:
        self._reader = reader
        self._definitions: dict[Any, Definition] = {}
        self._calls: list[_Call] = []

    def for_value(self, function: Any, node: ast.Call, frame: Frame) -> Result:
        call = self._inline(function, node, frame, None)
        assert call.result is not None
        return self._reader.read(call.result, node, frame)

    def into_target(self, node: ast.Call, frame: Frame, target: Target) -> bool:
        """Inline `target = call(...)`. False if the call is of a builtin, or its value must be kept first."""
        if indexing.is_at_call(node, frame) or isinstance(function := callee(node, frame), str):
            return False
        if target.frame is not frame and not isinstance(target.node, ast.Tuple | ast.List):
            return False
        self._inline(function, node, frame, target)
        return True

    def read_return(self, node: ast.Return, frame: Frame) -> None:
        if not self._calls:
            raise frame.error("a stencil cannot return", node, "assign the result to a field parameter")
        if node.value is None:
            raise frame.error("a function must return a value", node, "write 'return' and the result")
        call = self._calls[-1]
        call.has_returned = True
        value, is_unpacked = (
            unwrapped(node.value),
            call.target and isinstance(call.target.node, ast.Tuple | ast.List),
        )
        if isinstance(value, ast.Tuple) and not is_unpacked:
            message = f"'{frame.definition.source.name}' returns {len(value.elts)} values, not one"
            raise call.caller.error(message, call.node, "unpack them first, as in 'a, b = f(x)'")
        if call.target is not None:
            self._reader.assign(call.target, value, node, frame)
            return
        result = self._reader.expression(value, frame)
        call.result = call.result or _copy_for(frame.definition.source.name, result, node, frame)
        self._store(call.result, result, node, frame)

    def _inline(self, function: Any, node: ast.Call, caller: Frame, target: Target | None) -> _Call:
        definition = self._definition(function, node, caller)
        name = definition.source.name
        if any(call.definition.function is definition.function for call in self._calls):
            raise caller.error(f"'{name}' is called recursively", node, "use a 'while' or 'for' loop")
        frame = Frame(definition, self._reader.build, caller.locate(node))
        returns = definition.outline.returns
        if len(returns) != 1:
            message = f"'{name}' must have exactly one 'return', not {len(returns)}"
            place = returns[1] if returns else definition.source.node
            raise frame.error(message, place, "assign the result to a name, and return that at the end")
        for parameter, argument in _match_arguments(definition, node, caller).items():
            frame.bind(parameter, self._argument(parameter, argument, node, caller, frame))
        call = _Call(definition, node, caller, target)
        self._calls.append(call)
        self._reader.statements(definition.outline.body, frame)
        self._calls.pop()
        if not call.has_returned:
            raise frame.error("this 'return' is removed by __INLINED", returns[0], "move it to the end")
        return call

    def _definition(self, function: Any, node: ast.Call, caller: Frame) -> Definition:
        if function not in self._definitions:
            try:
                marked = function() if is_lazy_function(function) else function
                self._definitions[function] = Definition(marked, frozen=True)
            except CompileError as error:
                here = caller.locate(node)
                place = error.location._replace(caller=here) if error.location else here
                raise CompileError(error.message, place, error.hint) from None
        return self._definitions[function]

    def _argument(
        self, name: str, given: ast.expr | Constant, node: ast.Call, caller: Frame, frame: Frame
    ) -> Meaning:
        """A bare name or a constant is substituted, unless the function assigns to it. The rest is copied."""
        reader, outline = self._reader, frame.definition.outline
        meaning = given if isinstance(given, Constant) else _meaning(given, caller)
        is_field = isinstance(meaning, Variable) and meaning.kind != "scalar"
        if meaning is not None and name not in outline.assigned and (is_field or name not in outline.updated):
            return meaning
        if isinstance(given, Constant):
            place: ast.expr = node
            result: Result = reader.literal(given.value, node, caller)
        else:
            place, result = given, reader.expression(given, caller)
        copy = _copy_for(name, result, place, caller)
        self._store(copy, result, place, caller)
        return copy

    def _store(self, variable: Variable, result: Result, node: ast.AST, frame: Frame) -> None:
        reader = self._reader
        reader.count_statement(node, frame)
        reader.store(Access(variable, variable.dtype, node, frame, reader.guarded), result, node, frame)


def unwrapped(node: ast.expr) -> ast.expr:
    """On either side of an assignment, a tuple of one stands for its element."""
    return node.elts[0] if isinstance(node, ast.Tuple) and len(node.elts) == 1 else node


def _copy_for(name: str, result: Result, node: ast.AST, frame: Frame) -> Variable:
    shape, first = (result.shape, result.items[0]) if isinstance(result, Tensor) else ((), result)
    return Variable(name, arithmetic.type_of(first), "IJK", shape, "copy", frame.locate(node), inferred=True)


def _meaning(node: ast.expr, frame: Frame) -> Meaning | None:
    if isinstance(node, ast.Name) and node.id in frame.names:
        return frame.names[node.id]
    if isinstance(node, ast.Name) and node.id in frame.definition.outline.assigned:
        return Unassigned(frame.read_too_early(node.id, node))
    if isinstance(node, ast.Constant):
        return Constant(node.value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operand = _meaning(node.operand, frame)
        is_number = isinstance(operand, Constant) and type(operand.value) in (int, float)
        return Constant(frame.constant(node)) if is_number else None
    value = frame.lookup(node)
    return None if value is MISSING else Constant(value)


def _match_arguments(definition: Definition, node: ast.Call, caller: Frame) -> dict[str, ast.expr | Constant]:
    """The argument for each parameter, in the order in which they are evaluated."""
    signature, name = definition.signature, definition.source.name
    parameters = signature.parameters
    hint = f"it takes ({', '.join(parameters)})"
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):
        raise caller.error(f"'{name}' takes *args or **kwargs", node, "name each of its parameters")
    if any(isinstance(arg, ast.Starred) for arg in node.args) or any(not each.arg for each in node.keywords):
        raise caller.error("arguments cannot be unpacked with * or **", node, hint)
    try:
        bound = signature.bind(*node.args, **{each.arg or "": each.value for each in node.keywords})
    except TypeError as error:
        raise caller.error(f"wrong call of '{name}': {error}", node, hint) from None
    matched: dict[str, ast.expr | Constant] = dict(bound.arguments)
    for parameter in parameters.values():
        if parameter.default is not inspect.Parameter.empty:
            matched.setdefault(parameter.name, Constant(adopt(parameter.default)))
    return matched
