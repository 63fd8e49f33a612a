"""Statements and local functions as real functions, made up so that Python can run them."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.state import Frame, Trace
from isotach.frontend.python.core.values import Closure, Value
from isotach.frontend.python.memory import bytecode, names, protection, rows
from isotach.frontend.python.syntax import Code

# How such a function ends: by reaching its end, or by one of these statements.
ENDINGS: dict[type | None, int] = {None: 0, ast.Return: 1, ast.Break: 2, ast.Continue: 3}


class Outlined(NamedTuple):
    """Statements as a function. It returns how it ended, the value if it returned, and then `outputs`.

    After those comes, for each of `doubtful`, whether it has a value.
    """

    code: Code
    inputs: dict[str, Value]
    outputs: list[str]
    doubtful: list[str]
    # Gives the real function from the values of `cells`.
    make: Callable[..., FunctionType]
    cells: tuple[Value, ...]


def outline(t: Trace, body: Sequence[ast.stmt], shows_self: bool = False) -> Outlined:
    """With `shows_self`, its frame has the first parameter too, for code that looks there."""
    frame, slots = t.frame, t.state.slots
    nodes = list(syntax.own_nodes(body))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        raise Unsupported("it is a generator")
    assigned = syntax.assigned(body)
    implied = [*frame.code.parameters[:1], "__class__"] if any(map(_is_bare_super, nodes)) else []
    implied += frame.code.parameters[:1] if shows_self else []
    mentioned = dict.fromkeys([*syntax.mentioned(body), *implied, *assigned])
    variables = {name: local for name in mentioned if (local := names.local_of(frame, name))}
    reshaped = (variables[name] for name in syntax.reshaped(nodes) if name in variables)
    protection.keep_from_python(t, map(slots.get, reshaped))
    live = frame.code.live_after(body[-1])
    if any(not isinstance(jump, ast.Return) for jump in syntax.jumps_in(body)):
        live = live.union(*(label.live() for label in frame.loops[-1] if label.live))
    # The name of a caught exception ends unbound, which is news only if it could have had a value.
    caught = {node.name for node in nodes if isinstance(node, ast.ExceptHandler)}
    caught -= {n for node in nodes if not isinstance(node, ast.ExceptHandler) for n in syntax.bound_by(node)}
    is_bound = {name: names.is_bound(t, local) for name, local in variables.items()}
    outputs = [
        n
        for n in assigned
        if n in variables
        and (n not in caught or is_bound[n] is not False)
        and (n in live or variables[n].frame is not frame)
    ]
    _refuse_late_changes(body, nodes, outputs)
    for inner in (node for node in nodes if isinstance(node, syntax.SCOPES)):
        for name in syntax.free_names(inner):
            if name in variables and name not in assigned:
                _captured(t, frame, name)
            elif name in outputs and not variables[name].frame.code.is_stable(name):
                raise Unsupported(f"a local function that Python runs uses '{name}', which changes")
    kept = {
        name: value for name, value in frame.arguments.items() if shows_self and frame.code.is_stable(name)
    }
    inputs = {name: kept[name] for name in variables if name in kept}
    bound = {name: local for name, local in variables.items() if is_bound[name] is not False}
    inputs |= {name: rows.as_list(t, local, slots[local]) for name, local in bound.items()}
    unsure = [name for name in inputs if type(is_bound[name]) is not bool]
    dropped = syntax.assigned(node for node in nodes if isinstance(node, ast.Delete))
    dropped += [node.name for node in nodes if isinstance(node, ast.ExceptHandler) and node.name]
    doubtful = [name for name in outputs if is_bound[name] is not True or name in dropped]
    unbound = [name for name in variables if name not in inputs]
    inputs |= {_flag(name): is_bound[name] for name in unsure}
    key = (*body, tuple(inputs), tuple(outputs), tuple(doubtful))
    outer = [name for name in mentioned if name not in variables]
    code = frame.code.known_child(key)
    if code is None:
        statements_ = [*_prologue(frame, unbound, unsure, outer), *_rewritten(body, frame, outputs, doubtful)]
        code = _compile(frame, key, list(inputs), statements_, outer, body[0])
    return Outlined(code, inputs, outputs, doubtful, *_maker(t, frame, code))


def _flag(name: str) -> str:
    return f"<{name} is bound>"


def _refuse_late_changes(body: Sequence[ast.stmt], nodes: Sequence[ast.AST], outputs: Sequence[str]) -> None:
    """A jump returns the outputs as they are there, before the clauses around it have ended."""
    jumps = syntax.jumps_in(body)
    for node in nodes if jumps else ():
        late = syntax.assigned(getattr(node, "finalbody", ()))
        late += syntax.bound_by(node) if isinstance(node, ast.ExceptHandler) else []
        if not set(late).isdisjoint(outputs) and any(inner in jumps for inner in ast.walk(node)):
            raise Unsupported("a variable changes on the way out of a `try`")


def _is_bare_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not node.args and getattr(node.func, "id", "") == "super"


def _captured(t: Trace, frame: Frame, name: str) -> Value:
    """The value of a variable that a real function is to see. It gets a copy, which must stay right."""
    local = names.local_of(frame, name)
    assert local is not None
    if names.is_bound(t, local) is not True or not local.frame.code.is_stable(name):
        raise Unsupported(f"a local function that Python runs uses '{name}', which changes")
    return rows.as_list(t, local, t.state.slots[local])


def _prologue(frame: Frame, unbound: list[str], unsure: list[str], outer: list[str]) -> list[ast.stmt]:
    """Give each name the scope that it has in `frame`, and no value where it has none there."""
    shared = [name for name in outer if name in frame.free_names and name not in frame.code.globals]
    everywhere = [name for name in outer if name not in shared and name in frame.code.globals]
    body: list[ast.stmt] = [
        kind(group) for kind, group in ((ast.Nonlocal, shared), (ast.Global, everywhere)) if group
    ]
    # An assignment that never runs makes a name local.
    for name in unbound:
        store = ast.Assign([ast.Name(name, ast.Store())], ast.Constant(None))
        body.append(ast.If(ast.Constant(False), [store], []))
    for name in unsure:
        lacks = ast.UnaryOp(ast.Not(), ast.Name(_flag(name), ast.Load()))
        body.append(ast.If(lacks, [ast.Delete([ast.Name(name, ast.Del())])], []))
    return body


def _rewritten(
    body: Sequence[ast.stmt], frame: Frame, outputs: list[str], doubtful: list[str]
) -> list[ast.stmt]:
    body = copy.deepcopy(list(body))
    jumps = syntax.jumps_in(body)

    def output(name: str) -> ast.expr:
        value = ast.Name(name, ast.Load())
        return ast.IfExp(syntax.IsBound.of(name), value, ast.Constant(None)) if name in doubtful else value

    def ending(kind: type | None, value: ast.expr | None = None) -> ast.Return:
        items = [ast.Constant(ENDINGS[kind]), value or ast.Constant(None), *map(output, outputs)]
        return ast.Return(ast.Tuple([*items, *map(syntax.IsBound.of, doubtful)], ast.Load()))

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, syntax.SCOPES):
                return node
            if isinstance(node, ast.Global | ast.Nonlocal):
                return ast.copy_location(ast.Pass(), node)
            node = self.generic_visit(node)
            if isinstance(node, ast.Call) and _is_bare_super(node):
                node.args = [ast.Name(name, ast.Load()) for name in ("__class__", frame.code.parameters[0])]
            if node in jumps:
                return ast.copy_location(ending(type(node), getattr(node, "value", None)), node)
            return node

    return [*Rewriter().visit(ast.Module(body, [])).body, ending(None)]


def _compile(
    frame: Frame, key: object, parameters: list[str], body: list[ast.stmt], outer: list[str], place: ast.AST
) -> Code:
    """A function that sees the same globals and closure cells as `frame`."""
    function = syntax.definition("<outlined>", parameters, body, place)
    shared = [name for name in outer if name in frame.free_names and name not in frame.code.globals]
    module = ast.Module([syntax.definition("<cells>", shared, [function], place)], [])
    flags = __future__.annotations.compiler_flag
    compiled = compile(module, frame.code.source.file, "exec", flags, dont_inherit=True)
    for _ in range(2):
        (compiled,) = (constant for constant in compiled.co_consts if isinstance(constant, CodeType))
    function.name = frame.code.name
    code = frame.code.child(key, function)
    code.compiled = compiled.replace(co_name=function.name, co_qualname=f"{function.name}.<locals>.outlined")
    syntax.register(code.compiled, code)
    return code


def _maker(t: Trace, frame: Frame, code: Code) -> tuple[Callable[..., FunctionType], tuple[Value, ...]]:
    compiled, namespace = code.compiled, frame.globals.sample
    assert compiled is not None
    cells = tuple(names.cell_of(t, frame, name) for name in compiled.co_freevars)
    # Held by a function, the globals count as reachable only where its code names them.
    model = FunctionType(compiled, namespace, None, None, tuple(CellType() for _ in cells))
    return lambda *real: FunctionType(model.__code__, model.__globals__, None, None, real), cells


def closure_maker(t: Trace, closure: Closure) -> tuple[Callable[..., Any], tuple[Value, ...]]:
    """A function that builds the real function for a local one, and its arguments."""
    frame, node = closure.frame, closure.node
    own = getattr(node, "name", None)
    free = syntax.free_names(node)
    given = {name: _captured(t, frame, name) for name in free if names.local_of(frame, name)}
    is_recursive = own in given and given[own] is closure
    given = {name: value for name, value in given.items() if not (is_recursive and name == own)}
    code = frame.code.known_child((node, "maker"))
    if code is None:
        bare = copy.deepcopy(node)
        bare.args.defaults, bare.args.kw_defaults = [], [None] * len(bare.args.kwonlyargs)
        if isinstance(bare, ast.Lambda):
            body: list[ast.stmt] = [ast.Return(bare)]
        else:
            bare.decorator_list, bare.name = [], bare.name if is_recursive else "<function>"
            body = [bare, ast.Return(ast.Name(bare.name, ast.Load()))]
        outer = [name for name in free if not names.local_of(frame, name)]
        code = _compile(frame, (node, "maker"), list(given), body, outer, node)
    assert code.compiled is not None
    if own != "__init__":  # which stores to an object that nothing has seen yet
        bytecode.note_stores(t, code.compiled)
    make, cells = _maker(t, frame, code)
    keywords = tuple(closure.keyword_defaults)

    def build(cells: Any, values: Any, defaults: Any, keyword_defaults: Any) -> Any:
        function = make(*cells)(*values)
        function.__name__ = function.__qualname__ = own or "<lambda>"
        function.__defaults__ = defaults or None
        function.__kwdefaults__ = dict(zip(keywords, keyword_defaults, strict=True)) or None
        return function

    return build, (cells, tuple(given.values()), closure.defaults, tuple(closure.keyword_defaults.values()))
