"""A function's syntax tree: its scopes, and which variables are live where."""

from __future__ import annotations

import ast
import copy
import functools
import sysconfig
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from types import CodeType, FunctionType
from typing import NamedTuple

from isotach.errors import CompileError
from isotach.frontend.array import Unsupported
from isotach.frontend.source import FunctionSource, source_of
from isotach.plugins import recognition

Names = frozenset[str]
FunctionNode = ast.FunctionDef | ast.Lambda
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NO_NAMES: Names = frozenset()
_INTROSPECTION = frozenset({"locals", "eval", "exec", "breakpoint", "set_trace"})
_FRAME_WALKERS = frozenset({"_getframe", "currentframe", "f_back"})
# Their functions hold nothing that compiles, so looking inside would only cost time.
_LIBRARIES = frozenset(
    {"numpy", "scipy", "xarray", "pandas", "matplotlib", "netCDF4", "h5py", "h5netcdf", "zarr", "mpi4py"}
    | {"cupy", "jax", "torch", "numba", "tqdm", "rich", "_pytest", "dask", *recognition.LIBRARIES}
)
_STANDARD = ("<frozen", sysconfig.get_path("stdlib"))


class IsBound(ast.Compare):
    """Whether a local variable has a value. Python looks in `locals()`, and a trace knows."""

    name: str

    @classmethod
    def of(cls, name: str) -> IsBound:
        # The user may have given any name another meaning.
        variables = ast.parse("(lambda: 0).__builtins__['locals']()", mode="eval").body
        node = cls(ast.Constant(name), [ast.In()], [variables])
        node.name = name
        return node


class Generator(ast.With):
    """Statements that stand for a generator, so that a StopIteration leaves them as a RuntimeError."""


def definition(name: str, names: Iterable[str], body: list[ast.stmt], place: ast.AST) -> ast.FunctionDef:
    """A function that is made up. Neither its name nor its parameters' need be identifiers."""
    (node,) = ast.parse("def f(): pass").body
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args.args, node.body = name, [ast.arg(parameter) for parameter in names], body
    return ast.fix_missing_locations(ast.copy_location(node, place))


def is_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    if file.startswith(_STANDARD) and "-packages" not in file:
        # It stands for a manager that is switched off, which should cost nothing.
        return not function.__qualname__.startswith("nullcontext.")
    module = str(function.__globals__.get("__name__"))
    return module.partition(".")[0] in _LIBRARIES and not recognition.is_field_getter(function)


def is_users(value: object) -> bool:
    """Whether it is a function that may be traced, or a static or class method of one."""
    value = value.__func__ if type(value) in (staticmethod, classmethod) else value  # type: ignore[attr-defined]
    return isinstance(value, FunctionType) and not is_library(value)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node that belongs to the scope of `roots`: not the bodies of inner functions."""
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += list(ast.iter_child_nodes(node))[::-1]


def bound_by(node: ast.AST) -> list[str]:
    """The names that this very node binds or deletes."""
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return [node.id]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
        case ast.MatchMapping(rest=str(name)):
            return [name]
    return []


def assigned(roots: Iterable[ast.AST]) -> list[str]:
    return list(dict.fromkeys(name for node in own_nodes(roots) for name in bound_by(node)))


def parents(roots: Iterable[ast.AST]) -> dict[ast.AST, ast.AST]:
    return {child: node for root in roots for node in ast.walk(root) for child in ast.iter_child_nodes(node)}


def mentioned(roots: Iterable[ast.AST]) -> list[str]:
    """Every name that is read, in inner scopes too, in order of appearance."""
    names: dict[str, None] = {}
    for root in roots:
        for node in ast.walk(root):
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names[node.target.id] = None
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                names[node.id] = None
            elif isinstance(node, ast.Nonlocal):
                names.update(dict.fromkeys(node.names))
    return list(names)


def parameters(arguments: ast.arguments) -> list[str]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [parameter.arg for parameter in every if parameter is not None]


class Exits(NamedTuple):
    """The live variables where `break`, `continue` and exceptions lead."""

    after: Names = _NO_NAMES
    head: Names = _NO_NAMES
    caught: Names = _NO_NAMES


class Code:
    """One function, lambda or comprehension."""

    def __init__(self, node: FunctionNode, source: FunctionSource) -> None:
        self.node = node
        self.source = source
        self.name = getattr(node, "name", "<lambda>")
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        nodes = list(own_nodes(self.body))
        self.globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self.nonlocals = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        self.parameters = parameters(node.args)
        self._bindings = Counter(self.parameters + [name for n in nodes for name in bound_by(n)])
        self.locals = self._bindings.keys() - self.globals - self.nonlocals
        self._inner = [n for n in nodes if isinstance(n, SCOPES)]
        self._loops = [n for n in nodes if isinstance(n, ast.For | ast.While)]
        self.obstacle, self.reshaped = _obstacle(nodes), reshaped(nodes)
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in nodes)
        named = (getattr(n, "id", None) or getattr(n, "attr", None) for n in nodes)
        self.inspects_frames = not _FRAME_WALKERS.isdisjoint(named)
        # Whether Python runs it in a frame like the one that is traced: it is not made up from other code.
        self.is_own_frame = True
        self.qualified_name = self.name
        decorators = (ast.unparse(decorator) for decorator in getattr(node, "decorator_list", ()))
        self.is_inhibited = any(text.rpartition(".")[2] == recognition.CALLBACK_MARK for text in decorators)
        # For a function that was made up from statements, what Python compiled it to.
        self.compiled: CodeType | None = None
        self._children: dict[object, Code] = {}
        self._live_after: dict[ast.stmt, Names] = {}
        self._live_at_head: dict[ast.stmt, Names] = {}

    def child(self, key: object, node: FunctionNode) -> Code:
        if key not in self._children:
            child = self._children[key] = Code(node, self.source)
            child.is_own_frame = key is node
            child.qualified_name = self.qualified_name + f".<locals>.{child.name}" * child.is_own_frame
        return self._children[key]

    def known_child(self, key: object) -> Code | None:
        return self._children.get(key)

    @functools.cached_property
    def captured(self) -> Names:
        """The variables that inner functions may see, and that therefore outlive the call."""
        return frozenset(name for node in self._inner for name in free_names(node) if name in self.locals)

    @functools.cached_property
    def _unstable(self) -> Names:
        shared = (n.names for inner in self._inner for n in ast.walk(inner) if isinstance(n, ast.Nonlocal))
        repeated = [name for name, count in self._bindings.items() if count > 1]
        return frozenset(repeated + assigned(self._loops)).union(*shared)

    def is_stable(self, name: str) -> bool:
        """Whether a variable is bound at most once in a call, so that a copy of it stays right."""
        return name not in self._unstable

    def live_after(self, stmt: ast.stmt) -> Names:
        self._analyse()
        return self._live_after[stmt] | self.captured

    def read_by(self, block: Sequence[ast.stmt]) -> Names:
        """The variables that the statements may read before they assign them."""
        scratch = copy.copy(self)
        scratch._live_after, scratch._live_at_head = {}, {}
        return scratch._block(block, _NO_NAMES, Exits(_NO_NAMES, _NO_NAMES, _NO_NAMES))

    def live_at_head(self, loop: ast.stmt) -> Names:
        self._analyse()
        return self._live_at_head[loop] | self.captured

    def _analyse(self) -> None:
        if not self._live_after:
            self._block(self.body, _NO_NAMES, Exits())

    def _block(self, block: Sequence[ast.stmt], live: Names, exits: Exits) -> Names:
        for stmt in reversed(block):
            self._live_after[stmt] = live
            live = self._statement(stmt, live, exits) | exits.caught
        return live

    def _statement(self, stmt: ast.stmt, live: Names, exits: Exits) -> Names:
        match stmt:
            case ast.If():
                branches = self._block(stmt.body, live, exits) | self._block(stmt.orelse, live, exits)
                return branches | _reads(stmt.test)
            case ast.For() | ast.While():
                return self._loop(stmt, live, exits)
            case ast.With():
                return self._block(stmt.body, live, exits).union(*map(_reads, stmt.items))
            case ast.Try() | ast.TryStar() | ast.Match():
                # Any statement of it may be followed by any other.
                live = live | _reads(stmt) | exits.after | exits.head
                catches = not isinstance(stmt, ast.Match)
                for block in blocks_of(stmt):
                    self._block(block, live, Exits(live, live, live if catches else exits.caught))
                return live
            case ast.Break():
                return exits.after
            case ast.Continue():
                return exits.head
            case ast.Assign():
                return live - _certainly_bound(stmt.targets) | _reads(stmt)
            case ast.AnnAssign(value=ast.expr()):
                return live - _certainly_bound([stmt.target]) | _reads(stmt)
        return live | _reads(stmt)

    def _loop(self, loop: ast.For | ast.While, live: Names, exits: Exits) -> Names:
        head = self._block(loop.orelse, live, exits) | self._live_at_head.get(loop, _NO_NAMES)
        if isinstance(loop, ast.For):  # A generator runs at the start of each iteration.
            head = head.union(*(_reads(n) for n in ast.walk(loop.iter) if isinstance(n, ast.GeneratorExp)))
        while True:
            body = self._block(loop.body, head, Exits(live, head, exits.caught))
            if isinstance(loop, ast.For):
                wider = head | body - _certainly_bound([loop.target]) | _reads(loop.target)
            else:
                wider = head | body | _reads(loop.test)
            wider |= exits.caught
            if wider == head:
                break
            head = wider
        self._live_at_head[loop] = head
        return head | _reads(loop.iter) if isinstance(loop, ast.For) else head


_read_names: weakref.WeakKeyDictionary[ast.AST, Names] = weakref.WeakKeyDictionary()


def _reads(node: ast.AST) -> Names:
    if node not in _read_names:
        _read_names[node] = frozenset(mentioned([node]))
    return _read_names[node]


def _certainly_bound(targets: Iterable[ast.expr]) -> Names:
    names = _NO_NAMES
    for target in targets:
        if isinstance(target, ast.Name):
            names |= {target.id}
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _certainly_bound(target.elts)
    return names


def free_names(node: ast.AST) -> list[str]:
    """The names that an inner scope may take from outside it."""
    if not isinstance(node, FunctionNode):
        return mentioned([node])
    body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
    shared = {name for n in own_nodes(body) if isinstance(n, ast.Nonlocal) for name in n.names}
    own = {*parameters(node.args), *assigned(body)} - shared
    return [name for name in mentioned(body) if name not in own]


def reshaped(nodes: Iterable[ast.AST]) -> list[str]:
    """The variables whose `shape` these nodes assign."""
    stores = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return [n.value.id for n in stores if n.attr == "shape" and isinstance(n.value, ast.Name)]


def _obstacle(nodes: list[ast.AST]) -> str:
    """Why a function with these nodes can only run whole in Python, or ""."""
    for node in nodes:
        name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
        bare = (
            isinstance(node, ast.Call) and not node.args and getattr(node.func, "id", "") in ("vars", "dir")
        )
        if bare or (name in _INTROSPECTION and (isinstance(node, ast.Name) or name not in ("eval", "exec"))):
            return "it looks at its own frame"
    return ""


_codes: dict[int, Code | str] = {}


def register(code: CodeType, analysed: Code | str) -> None:
    """Remember the tree of a code object, or why it has none, for as long as the object lives."""
    _codes[id(code)] = analysed
    weakref.finalize(code, _codes.pop, id(code), None).atexit = False


def code_of(function: FunctionType) -> Code:
    if id(function.__code__) not in _codes:
        register(function.__code__, _analysed(function))
    code = _codes[id(function.__code__)]
    if isinstance(code, str):
        raise Unsupported(code)
    return code


def _analysed(function: FunctionType) -> Code | str:
    try:
        source = source_of(function)
    except CompileError as error:
        return error.message
    node = source.node
    if isinstance(node, ast.AsyncFunctionDef):
        return "it is a coroutine"
    scopes = function.__code__.co_qualname.split(".")
    classes = [name for name, rest in pairwise(scopes) if "<locals>" not in (name, rest)]
    if classes and "__" in source.text:
        node = _mangled(node, classes[-1].lstrip("_"))
    code = Code(node, source)
    code.qualified_name = function.__code__.co_qualname
    return code


def inspects_frames(code: CodeType) -> bool:
    return not _FRAME_WALKERS.isdisjoint(code.co_names)


def does_nothing(stmt: ast.stmt) -> bool:
    return isinstance(stmt, ast.Pass) or (isinstance(stmt, ast.Expr) and isinstance(stmt.value, ast.Constant))


def forwarded(code: Code) -> str | None:
    """The parameter whose items a generator yields, if that is all that it does."""
    match [stmt for stmt in code.body if not does_nothing(stmt)]:
        case [ast.Expr(ast.YieldFrom(ast.Name(name)))] if name in code.parameters:
            return name
    return None


def private_names(tree: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """The nodes inside that hold a name which a class would mangle, each with the field that holds it."""
    for node in ast.walk(tree):
        for field in ("id", "attr", "arg", "name"):
            name = getattr(node, field, None)
            is_private = isinstance(name, str) and name.startswith("__") and not name.endswith("__")
            if is_private and node is not tree and not isinstance(node, ast.keyword):
                yield node, field


def _mangled(root: FunctionNode, owner: str) -> FunctionNode:
    """The tree with private names spelt as Python spells them inside the class `owner`."""
    if not owner or next(private_names(root), None) is None:
        return root
    root = copy.deepcopy(root)
    for node, field in list(private_names(root)):
        setattr(node, field, f"_{owner}{getattr(node, field)}")
    return root


def blocks_of(stmt: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks directly inside a statement that run in its own scope."""
    if isinstance(stmt, SCOPES):
        return []
    inner = [*getattr(stmt, "handlers", ()), *getattr(stmt, "cases", ())]
    own = [getattr(stmt, field, []) for field in ("body", "orelse", "finalbody")]
    return [block for block in own + [part.body for part in inner] if block]


def jumps_in(body: Sequence[ast.AST], in_loop: bool = False) -> list[ast.stmt]:
    """The `return`, `break` and `continue` statements that leave these statements."""
    found: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
            found.append(node)
        elif isinstance(node, ast.For | ast.While):
            found += jumps_in(node.body, True) + jumps_in(node.orelse, in_loop)
        elif not isinstance(node, (*SCOPES, ast.expr)):
            found += jumps_in(list(ast.iter_child_nodes(node)), in_loop)
    return found
