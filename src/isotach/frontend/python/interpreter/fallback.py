"""Statements that Python runs itself, and the rest of a block that is compiled only when it is reached."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.abstract_values import Abstract, AbstractNumber, AbstractParts
from isotach.frontend.python.core.escapes import Deferred, NeedsCaller
from isotach.frontend.python.core.state import Local, Trace
from isotach.frontend.python.core.values import Either, Opaque, is_container, is_number
from isotach.frontend.python.flow import branches, control
from isotach.frontend.python.interpreter import callbacks, effects, functions
from isotach.frontend.python.memory import bytecode, host, names, outlining, write_backs

_OF_CONTAINERS = frozenset({"append", "pop", "popleft", "add", "get", "shape"})


def run(t: Trace, body: Sequence[ast.stmt], why: Unsupported | None) -> None:
    """Run statements of the present function in Python; or, if `why` is None, as a program of their own."""
    frame = t.frame
    t.blind_spots += 1
    t.builder.location = frame.code.source.location(body[0], frame.caller)
    outlined = outlining.outline(t, body, shows_self=isinstance(why, NeedsCaller))
    t.prepare_loops()
    for made in host.virtual_parts(t, tuple(outlined.inputs.values())):
        host.realise(t, made)
    abstract = _infer(t, outlined, body, is_deferred=why is None)
    runner = t.compile_later() if why is None else operator.call
    start = partial(_start, runner, outlined.make, len(outlined.cells))
    name = _describe(body[0]) if why else "block"
    args = (*outlined.cells, *outlined.inputs.values())
    ending, value, *outputs = callbacks.emit(t, start, args, {}, why or Deferred(), name, abstract)
    flags = dict(zip(outlined.doubtful, outputs[len(outlined.outputs) :], strict=True))
    for output, result in zip(outlined.outputs, outputs, strict=False):
        write_backs.assign(t, output, result, flags.get(output, True))
    for kind in dict.fromkeys(map(type, syntax.jumps_in(body))):
        is_taken = t.call(operator.eq, (ending, outlining.ENDINGS[kind]))
        leave = (
            partial(control.leave_function, t, value)
            if kind is ast.Return
            else partial(control.leave_iteration, t, kind is ast.Break)
        )
        branches.branch(t, (body[0], kind), is_taken, leave, lambda: None)


def is_trifling(t: Trace, body: Sequence[ast.stmt]) -> bool:
    """Whether statements seem to work on a few numbers only, which takes less than starting a program."""
    parents = syntax.parents(body)

    def is_small(node: ast.AST) -> bool:
        match node:
            case ast.For():
                return isinstance(node.iter, ast.Tuple | ast.List)
            case ast.Attribute():
                return node.attr in _OF_CONTAINERS
            case ast.Name(ctx=ast.Load()) if node.id not in assigned:
                return _is_small(t, node, parents[node])
        return not isinstance(node, ast.While | ast.Slice | ast.comprehension)

    assigned = {name for name in syntax.assigned(body) if Local(t.frame, name) not in t.state.slots}
    return all(is_small(node) for stmt in body for node in ast.walk(stmt))


def _is_small(t: Trace, name: ast.Name, user: ast.AST) -> bool:
    if isinstance(value := t.resolve(names.peek(t, name.id)), Array):
        key = user.slice if isinstance(user, ast.Subscript) and user.value is name else None
        count = len(key.elts) if isinstance(key, ast.Tuple) else key is not None
        return count == value.ndim or isinstance(user, ast.Attribute)
    is_builtin = any(value is function for function in (abs, min, max, int, float, len))
    return is_builtin or is_number(value) or is_container(value) or isinstance(value, Opaque | Either)


def _start(runner: Callable[..., Any], make: Callable[..., FunctionType], cells: int, *args: Any) -> Any:
    return runner(make(*args[:cells]), *args[cells:])


def _describe(stmt: ast.stmt) -> str:
    kind = {ast.Expr: "expression", ast.ClassDef: "class", ast.ImportFrom: "import"}.get(type(stmt))
    return f"{kind or type(stmt).__name__.lower()} statement"


def _infer(t: Trace, outlined: outlining.Outlined, body: Sequence[ast.stmt], is_deferred: bool) -> Abstract:
    found: Abstract = None
    if is_deferred:
        with suppress(Unsupported):
            found = effects.study(t, lambda: functions.run_inside(t, outlined.code, t.frame, outlined.inputs))
    if not isinstance(found, AbstractParts):
        assert outlined.code.compiled is not None
        bytecode.note_stores(t, outlined.code.compiled)
        for block in (block for stmt in body for block in syntax.blocks_of(stmt)):
            with suppress(Unsupported):
                effects.study(t, partial(t.block, block))
        flags = (AbstractNumber(bool),) * len(outlined.doubtful)
        found = AbstractParts(tuple, (None,) * (2 + len(outlined.outputs)) + flags)
    return AbstractParts(tuple, (AbstractNumber(int), *found.parts[1:]))
