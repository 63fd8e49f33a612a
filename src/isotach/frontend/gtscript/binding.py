"""The parameters of an inlined function: which stand for the caller's fields, and which are copies."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from isotach.frontend.gtscript import arithmetic
from isotach.frontend.gtscript.definitions import MISSING, Definition
from isotach.frontend.gtscript.expressions import Result
from isotach.frontend.gtscript.language import adopt
from isotach.frontend.gtscript.nodes import Access, Statement, Tensor, Variable
from isotach.frontend.gtscript.scope import Constant, Frame, Meaning, Unassigned
from isotach.frontend.gtscript.updates import Updates

if TYPE_CHECKING:
    from isotach.frontend.gtscript.statements import StatementReader

_PACK_HINT = "name each parameter"


class Target(NamedTuple):
    """The left side of an assignment, and the frame whose names it uses."""

    node: ast.expr
    frame: Frame


@dataclass
class InlinedCall:
    node: ast.Call
    caller: Frame
    frame: Frame
    # Where the call stands: by itself, as the whole right side of an assignment, or in an expression.
    use: Target | Literal["statement", "operand"]
    # The statements that run whenever the call does.
    body: list[Statement]
    # The caller's fields that it was given as they are.
    shared: set[Variable] = field(default_factory=set)
    # The result of an operand.
    result: Variable | None = None
    has_returned: bool = False


class Binder:
    """As in Python, `x[0, 0, 0] = e` and `x += e` write the caller's field, and `x = e` does not."""

    def __init__(self, reader: StatementReader) -> None:
        self._reader = reader
        self.updates = Updates()
        # Copies of arguments that are no fields, where a write would be lost.
        self._values: set[Variable] = set()
        # Copies of fields, for as long as in Python the name might still be the caller's.
        self._shadows: dict[Variable, InlinedCall] = {}

    def bind(self, call: InlinedCall) -> None:
        frame = call.frame
        for name, given in _match_arguments(frame.definition, call.node, call.caller).items():
            if isinstance(given, ast.expr | Constant):
                frame.bind(name, self._argument(name, given, call))
                continue
            if name in frame.definition.outline.assigned:
                raise frame.error(f"'{name}' cannot be changed", frame.definition.source.node, _PACK_HINT)
            keys = given if isinstance(given, dict) else range(len(given))
            frame.packs[name] = {key: f"{name}[{key}]" for key in keys}
            for key, element in frame.packs[name].items():
                frame.bind(element, self._argument(name, given[key], call))
            message = f"'{name}' can only be passed on, with * or **"
            frame.bind(name, Unassigned(frame.error(message, frame.definition.source.node, _PACK_HINT)))

    def _argument(self, name: str, given: ast.expr | Constant, call: InlinedCall) -> Meaning:
        """A bare name or a constant is substituted, unless the function needs its own. The rest is copied."""
        reader, caller, outline = self._reader, call.caller, call.frame.definition.outline
        meaning = given if isinstance(given, Constant) else _meaning(given, caller)
        is_statement = call.use == "statement"
        variable = meaning if isinstance(meaning, Variable) and meaning.kind != "scalar" else None
        is_field = variable is not None and variable not in self._values
        if (
            variable
            and name not in outline.rebound
            and (is_field or (name in outline.updated and not is_statement))
        ):
            call.shared.add(variable)
            return variable
        if meaning is not None and name not in outline.assigned:
            return meaning
        if is_statement and (lost := outline.lost_write(name)):
            message = f"this assignment to '{name}' is never read, and does not reach the caller"
            hint = f"return the value, or pass a field by its bare name and write {name}[0, 0, 0] = ..."
            raise call.frame.error(message, lost, hint)
        if isinstance(given, Constant):
            place: ast.expr = call.node
            result: Result = reader.literal(given.value, place, caller)
        else:
            place, result = given, reader.expression(given, caller)
        copy = self.keep(name, result, place, caller)
        if name not in outline.assigned:
            self._values.add(copy)
        elif is_field:
            self._shadows[copy] = call
        return copy

    def keep(self, name: str, result: Result, node: ast.AST, frame: Frame) -> Variable:
        """A new temporary that holds an argument or a result."""
        reader = self._reader
        shape, first = (result.shape, result.items[0]) if isinstance(result, Tensor) else ((), result)
        copy = Variable(name, arithmetic.type_of(first), "IJK", shape, "copy", frame.locate(node))
        reader.build.widths.add(copy)
        reader.count_statement(node, frame)
        reader.store([(Access(copy, copy.dtype, node, frame, reader.guarded), result)], node, frame)
        return copy

    def check_write(self, place: Access, statement: ast.AST, calls: list[InlinedCall]) -> None:
        """Refuse a write to an argument that would be lost, or would happen out of turn."""
        variable, frame = place.variable, place.frame
        is_update = isinstance(statement, ast.AugAssign)
        if is_update and isinstance(place.node, ast.Name) and calls and calls[-1].use != "statement":
            if variable in calls[-1].shared:
                is_operand = any(call.use == "operand" and variable in call.shared for call in calls)
                self.updates.note(place, place.node.id, is_operand=is_operand)
            return
        if variable in self._values:
            message = f"'{variable.name}' is written, but the argument for it is not a field"
            raise frame.error(message, place.node, "pass a field by its bare name")
        if any(call.use == "operand" and variable in call.shared for call in calls):
            message = f"'{variable.name}' is written by a function that is called inside an expression"
            raise frame.error(message, place.node, "call it on a line of its own, and assign its result")
        if (owner := self._shadows.get(variable)) is None:
            return
        if is_update or frame is not owner.frame or not isinstance(place.node, ast.Name):
            message = f"this would write the caller's field, but '{variable.name}' is also assigned by name"
            raise frame.error(message, place.node, "give the function's own value another name")
        if self._reader.body is owner.body:
            del self._shadows[variable]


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


def _match_arguments(definition: Definition, node: ast.Call, caller: Frame) -> dict[str, Any]:
    """The argument for each parameter: a tuple of them for `*args`, and a dict for `**kwargs`."""
    signature, name = definition.signature, definition.source.name
    parameters = signature.parameters
    hint = f"it takes ({', '.join(parameters)})"
    args: list[ast.expr | Constant] = [Constant(definition.owner)] if definition.packs_owner else []
    for arg in node.args:
        args += _unpacked(arg.value, int, caller).values() if isinstance(arg, ast.Starred) else [arg]
    keywords: dict[str, ast.expr] = {}
    for each in node.keywords:
        more = {each.arg: each.value} if each.arg else _unpacked(each.value, str, caller)
        if repeated := [key for key in more if key in keywords]:
            raise caller.error(f"wrong call of '{name}': '{repeated[0]}' is given twice", node, hint)
        keywords |= more
    try:
        matched = dict(signature.bind(*args, **keywords).arguments)
    except TypeError as error:
        raise caller.error(f"wrong call of '{name}': {error}", node, hint) from None
    for parameter in parameters.values():
        if parameter.default is not inspect.Parameter.empty:
            matched.setdefault(parameter.name, Constant(adopt(parameter.default)))
        matched.setdefault(parameter.name, ())
    return matched


def _unpacked(node: ast.expr, key_type: type, frame: Frame) -> dict[Any, ast.expr]:
    pack = frame.packs.get(node.id) if isinstance(node, ast.Name) else None
    if pack is None or not all(isinstance(key, key_type) for key in pack):
        message = "only a function's own *args and **kwargs can be unpacked"
        raise frame.error(message, node, "write out each argument")
    return {key: ast.copy_location(ast.Name(name, ast.Load()), node) for key, name in pack.items()}
