"""Statements and local functions that Python runs itself, as functions made up for the purpose."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from isotach.frontend.array import Unsupported
from isotach.frontend.python import (
    analysis,
    branches,
    callbacks,
    forecasts,
    functions,
    host,
    names,
    statements,
)
from isotach.frontend.python.analysis import Code
from isotach.frontend.python.likeness import Like, LikeNumber, LikeParts
from isotach.frontend.python.signals import Deferred, NeedsCaller, Unknown
from isotach.frontend.python.state import Frame, Trace
from isotach.frontend.python.values import UNBOUND, Closure, Opaque, Value

# How a piece ends: by reaching its end, or by one of these statements.
_ENDINGS: dict[type | None, int] = {None: 0, ast.Return: 1, ast.Break: 2, ast.Continue: 3}


class Piece(NamedTuple):
    """Statements as a function. It returns how it ended, the value if it returned, and then `outputs`."""

    code: Code
    inputs: dict[str, Value]
    outputs: list[str]
    # Gives the real function from the values of `cells`.
    make: Callable[..., FunctionType]
    cells: tuple[Value, ...]


def run(t: Trace, body: Sequence[ast.stmt], why: Unsupported | None) -> None:
    """Run statements of the present function in Python; or, if `why` is None, as a program of their own."""
    frame = t.frame
    t.blind_spots += 1
    t.builder.location = frame.code.source.location(body[0], frame.caller)
    piece = piece_of(t, body, shows_self=isinstance(why, NeedsCaller))
    t.prepare_loops()
    for made in host.virtual_parts(t, tuple(piece.inputs.values())):
        host.realise(t, made)
    like = _forecast(t, piece, body, is_deferred=why is None)
    runner = t.compile_later() if why is None else _call
    start = partial(_start, runner, piece.make, len(piece.cells))
    name = _describe(body[0]) if why else "block"
    args = (*piece.cells, *piece.inputs.values())
    ending, value, *outputs = callbacks.emit(t, start, args, {}, why or Deferred(), name, like)
    for output, result in zip(piece.outputs, outputs, strict=True):
        names.store(t, output, result)
    for kind in dict.fromkeys(map(type, jumps_in(body))):
        is_taken = branches.equal_to(t, ending, _ENDINGS[kind])
        leave = (
            partial(statements.leave_function, t, value)
            if kind is ast.Return
            else partial(statements.leave_pass, t, kind is ast.Break)
        )
        branches.branch(t, (body[0], kind), is_taken, leave, lambda: None)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _start(runner: Callable[..., Any], make: Callable[..., FunctionType], cells: int, *args: Any) -> Any:
    return runner(make(*args[:cells]), *args[cells:])


def _describe(stmt: ast.stmt) -> str:
    kind = {ast.Expr: "expression", ast.ClassDef: "class", ast.ImportFrom: "import"}.get(type(stmt))
    return f"{kind or type(stmt).__name__.lower()} statement"


def _forecast(t: Trace, piece: Piece, body: Sequence[ast.stmt], is_deferred: bool) -> Like:
    found: Like = None
    if is_deferred:
        with suppress(Unsupported):
            found = forecasts.study(t, lambda: functions.run_inside(t, piece.code, t.frame, piece.inputs))
    if not isinstance(found, LikeParts):
        assert piece.code.compiled is not None
        forecasts.note_stores(t, piece.code.compiled)
        for block in (block for stmt in body for block in analysis.blocks_of(stmt)):
            with suppress(Unsupported):
                forecasts.study(t, partial(statements.block, t, block))
        found = LikeParts(tuple, (None,) * (2 + len(piece.outputs)))
    return LikeParts(tuple, (LikeNumber(int), *found.parts[1:]))


def jumps_in(body: Sequence[ast.AST], in_loop: bool = False) -> list[ast.stmt]:
    """The `return`, `break` and `continue` statements that leave these statements."""
    found: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
            found.append(node)
        elif isinstance(node, ast.For | ast.While):
            found += jumps_in(node.body, True) + jumps_in(node.orelse, in_loop)
        elif not isinstance(node, (*analysis.SCOPES, ast.expr)):
            found += jumps_in(list(ast.iter_child_nodes(node)), in_loop)
    return found


def piece_of(t: Trace, body: Sequence[ast.stmt], shows_self: bool = False) -> Piece:
    """With `shows_self`, its frame has the first parameter too, for code that looks there."""
    frame, slots = t.frame, t.state.slots
    nodes = list(analysis.own_nodes(body))
    if any(isinstance(node, ast.Yield) for node in nodes):
        raise Unsupported("it is a generator")
    assigned = analysis.assigned(body)
    implied = [*frame.code.parameters[:1], "__class__"] if any(map(_is_bare_super, nodes)) else []
    implied += frame.code.parameters[:1] if shows_self else []
    mentioned = dict.fromkeys([*analysis.mentioned(body), *implied, *assigned])
    variables = {name: local for name in mentioned if (local := names.local_of(frame, name))}
    live = frame.code.live_after(body[-1])
    if any(not isinstance(jump, ast.Return) for jump in jumps_in(body)):
        live = live.union(*(label.live() for label in frame.loops[-1] if label.live))
    caught = {node.name for node in nodes if isinstance(node, ast.ExceptHandler)}
    outputs = [
        n
        for n in assigned
        if n in variables and n not in caught and (n in live or variables[n].frame is not frame)
    ]
    for inner in (node for node in nodes if isinstance(node, analysis.SCOPES)):
        for name in analysis.free_names(inner):
            if name in variables and name not in assigned:
                _captured(t, frame, name)
            elif name in outputs and not variables[name].frame.code.is_stable(name):
                raise Unsupported(f"a local function that Python runs uses '{name}', which changes")
    kept = {
        name: value for name, value in frame.arguments.items() if shows_self and frame.code.is_stable(name)
    }
    given = {name: slots.get(local, kept.get(name, UNBOUND)) for name, local in variables.items()}
    inputs = {n: None if v is UNBOUND else v for n, v in given.items() if v is not UNBOUND or n in outputs}
    key = (*body, tuple(inputs), tuple(outputs))
    outer = [name for name in mentioned if name not in variables]
    code = frame.code.known_child(key)
    if code is None:
        unbound = [name for name in variables if name not in inputs]
        statements_ = _rewritten(body, frame, outputs, unbound, outer)
        code = _compile(frame, key, list(inputs), statements_, outer, body[0])
    return Piece(code, inputs, outputs, *_maker(t, frame, code))


def _is_bare_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not node.args and getattr(node.func, "id", "") == "super"


def _captured(t: Trace, frame: Frame, name: str) -> Value:
    """The value of a variable that a real function is to see. It gets a copy, which must stay right."""
    local = names.local_of(frame, name)
    assert local is not None
    value = t.state.slots.get(local, UNBOUND)
    if value is UNBOUND or not local.frame.code.is_stable(name):
        raise Unsupported(f"a local function that Python runs uses '{name}', which changes")
    return value


def _rewritten(
    body: Sequence[ast.stmt], frame: Frame, outputs: list[str], unbound: list[str], outer: list[str]
) -> list[ast.stmt]:
    body = copy.deepcopy(list(body))
    jumps = jumps_in(body)

    def ending(kind: type | None, value: ast.expr | None = None) -> ast.Return:
        items = [ast.Constant(_ENDINGS[kind]), value or ast.Constant(None)]
        return ast.Return(ast.Tuple([*items, *(ast.Name(name, ast.Load()) for name in outputs)], ast.Load()))

    def cleared(targets: Sequence[str]) -> ast.stmt:
        stores: list[ast.expr] = [ast.Name(name, ast.Store()) for name in targets]
        return ast.Assign(stores, ast.Constant(None)) if stores else ast.Pass()

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, analysis.SCOPES):
                return node
            if isinstance(node, ast.Global | ast.Nonlocal):
                return ast.copy_location(ast.Pass(), node)
            node = self.generic_visit(node)
            if isinstance(node, ast.Call) and _is_bare_super(node):
                node.args = [ast.Name(name, ast.Load()) for name in ("__class__", frame.code.parameters[0])]
            if isinstance(node, ast.Delete):
                return [node, cleared([name for name in analysis.assigned([node]) if name in outputs])]
            if node in jumps:
                return ast.copy_location(ending(type(node), getattr(node, "value", None)), node)
            return node

    module = Rewriter().visit(ast.Module(body, []))
    shared = [name for name in outer if name in frame.free_names and name not in frame.code.globals]
    everywhere = [name for name in outer if name not in shared and name in frame.code.globals]
    declarations = [
        kind(group) for kind, group in ((ast.Nonlocal, shared), (ast.Global, everywhere)) if group
    ]
    # An assignment that never runs makes these names local, and leaves them unbound.
    return [*declarations, ast.If(ast.Constant(False), [cleared(unbound)], []), *module.body, ending(None)]


def _compile(
    frame: Frame, key: object, parameters: list[str], body: list[ast.stmt], outer: list[str], place: ast.AST
) -> Code:
    """A function that sees the same globals and closure cells as `frame`."""

    def definition(name: str, names: list[str], body: list[ast.stmt]) -> ast.FunctionDef:
        (node,) = ast.parse(f"def f({', '.join(names)}): pass").body
        assert isinstance(node, ast.FunctionDef)
        for part in ast.walk(node):
            ast.copy_location(part, place)
        node.name, node.body = name, body
        return node

    function = definition("<piece>", parameters, body)
    shared = [name for name in outer if name in frame.free_names and name not in frame.code.globals]
    module = ast.fix_missing_locations(ast.Module([definition("<cells>", shared, [function])], []))
    flags = __future__.annotations.compiler_flag
    compiled = compile(module, frame.code.source.file, "exec", flags, dont_inherit=True)
    for _ in range(2):
        (compiled,) = (constant for constant in compiled.co_consts if isinstance(constant, CodeType))
    function.name = frame.code.name
    code = frame.code.child(key, function)
    code.compiled = compiled.replace(co_name=function.name, co_qualname=f"{function.name}.<locals>.piece")
    analysis.register(code.compiled, code)
    return code


def _maker(t: Trace, frame: Frame, code: Code) -> tuple[Callable[..., FunctionType], tuple[Value, ...]]:
    compiled, namespace = code.compiled, frame.globals.sample
    assert compiled is not None
    cells = tuple(names.cell_of(t, frame, name) for name in compiled.co_freevars)
    return lambda *real: FunctionType(compiled, namespace, None, None, real), cells


def closure_maker(t: Trace, closure: Closure) -> tuple[Callable[..., Any], tuple[Value, ...]]:
    """A function that builds the real function for a local one, and its arguments."""
    frame, node = closure.frame, closure.node
    own = getattr(node, "name", None)
    free = analysis.free_names(node)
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
        forecasts.note_stores(t, code.compiled)
    make, cells = _maker(t, frame, code)
    keywords = tuple(closure.keyword_defaults)

    def build(cells: Any, values: Any, defaults: Any, keyword_defaults: Any) -> Any:
        function = make(*cells)(*values)
        function.__name__ = function.__qualname__ = own or "<lambda>"
        function.__defaults__ = defaults or None
        function.__kwdefaults__ = dict(zip(keywords, keyword_defaults, strict=True)) or None
        return function

    return build, (cells, tuple(given.values()), closure.defaults, tuple(closure.keyword_defaults.values()))


def unpack(t: Trace, value: Value, count: int) -> Sequence[Value]:
    """The items of an object that is known only at run time."""

    def items(iterable: Any) -> tuple[Any, ...]:
        found = tuple(islice(iterable, count + 1))
        if len(found) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
        if len(found) < count:
            raise ValueError(f"not enough values to unpack (expected {count}, got {len(found)})")
        return found

    found: Sequence[Opaque] = callbacks.call_for_items(
        t, items, (value,), Unknown(), "unpack", [object] * count
    )
    return found
