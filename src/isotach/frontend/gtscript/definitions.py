"""A Python function as GTScript sees it: its tree, the names it binds, and the values it captured."""

from __future__ import annotations

import ast
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from isotach.errors import CompileError
from isotach.frontend.source import FunctionSource, closure_of, source_of

F = TypeVar("F", bound=Callable[..., Any])
MISSING: Any = object()


class Outline:
    """What one function's text binds, wherever in it that happens."""

    def __init__(self, source: FunctionSource) -> None:
        self.externals: dict[str, ast.AST] = {}
        # The names that are written in any way; by `x = e` or a loop; and by `x += e` and its kin.
        self.assigned: set[str] = set()
        self.rebound: set[str] = set()
        self.updated: set[str] = set()
        self.returns: list[ast.Return] = []
        self._source = weakref.proxy(source)
        node = source.node
        if isinstance(node, ast.AsyncFunctionDef):
            raise CompileError("an 'async' function cannot be compiled", source.location(node))
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        for statement in _statements(self.body):
            self._note(statement)

    def _note(self, statement: ast.stmt) -> None:
        if targets := _targets(statement):
            self.assigned.update(name for target in targets if (name := _root_name(target)))
            by_name = self.updated if isinstance(statement, ast.AugAssign) else self.rebound
            by_name.update(target.id for target in targets if isinstance(target, ast.Name))
        elif isinstance(statement, ast.Return):
            self.returns.append(statement)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            self._note_import(statement)

    def _note_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        module = (getattr(statement, "module", None) or "").rpartition(".")[2]
        is_relative = isinstance(statement, ast.ImportFrom) and statement.level > 0
        if module not in ("__externals__", "__gtscript__") or is_relative:
            raise CompileError(
                "a definition can import only from __externals__ and __gtscript__",
                self._source.location(statement),
                "move the import to the top of the module",
            )
        for alias in statement.names:
            if alias.asname not in (None, alias.name):
                raise CompileError(
                    f"'{alias.name}' cannot be imported under another name",
                    self._source.location(alias),
                    "leave out 'as'",
                )
            if module == "__externals__":
                self.externals.setdefault(alias.name, alias)

    @functools.cached_property
    def loaded(self) -> set[str]:
        """The names that the text reads, in removed branches too."""
        nodes = (node for statement in self.body for node in ast.walk(statement))
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}

    @functools.cached_property
    def paths(self) -> list[list[str]]:
        """Its names and dotted names."""
        return list(_dotted_names(self.body))

    @functools.cached_property
    def exits(self) -> set[ast.stmt]:
        """The branches, loops and regions that hold a `return`."""
        if all(statement in self.body for statement in self.returns):
            return set()
        blocks = (statement for statement in _statements(self.body) if not isinstance(statement, ast.Return))
        return {block for block in blocks if any(inner in self.returns for inner in _statements([block]))}

    def lost_write(self, name: str) -> ast.stmt | None:
        """The last assignment to a name, if no other statement can read what it writes."""
        statements = list(_statements(self.body))
        writes = [each for each in statements if name in map(_root_name, _targets(each))]
        if not writes:
            return None
        last = writes[-1]
        loops = (each for each in statements if isinstance(each, ast.While | ast.For))
        start = next((loop for loop in loops if last in _statements([loop])), last)
        own = {node for write in writes for node in ast.walk(write)}
        later = (node for each in statements[statements.index(start) :] for node in ast.walk(each))
        is_read = any(isinstance(node, ast.Name) and node.id == name and node not in own for node in later)
        return None if is_read else last

    @property
    def forwards_to(self) -> str | None:
        """`f`, if the function is no more than `return f(*args, **kwargs)`."""
        given = self._source.node.args
        if not (given.vararg and given.kwarg) or given.args or given.posonlyargs or given.kwonlyargs:
            return None
        match self.body:
            case [ast.Return(ast.Call(ast.Name(name)) as call) | ast.Expr(ast.Call(ast.Name(name)) as call)]:
                is_plain = ast.unparse(call) == f"{name}(*{given.vararg.arg}, **{given.kwarg.arg})"
                return name if is_plain else None
        return None


_outlines: weakref.WeakKeyDictionary[FunctionSource, Outline] = weakref.WeakKeyDictionary()


class Definition:
    """A stencil definition or a function, for the length of one build."""

    def __init__(self, function: Callable[..., Any], *, frozen: bool) -> None:
        self.given = function
        self.owner = getattr(function, "__self__", MISSING)
        self.function = cast(FunctionType, getattr(function, "__func__", function))
        self.source = source_of(self.function)
        if self.source not in _outlines:
            _outlines[self.source] = Outline(self.source)
        self.outline = _outlines[self.source]
        self.closure = closure_of(self.function)
        # A stencil definition has this attribute too once GT4Py has built it, but with that build's values.
        self.captured = self._own_constants(_mark_of(self.function)) if frozen else {}

    def _own_constants(self, mark: dict[str, Any]) -> dict[str, Any]:
        """GT4Py writes the constants of the functions that one calls over its own. Those are left out."""
        captured: dict[str, Any] = mark.get("nonlocals", {})
        if "imported" not in mark:
            return captured
        present = self.free_values()
        changed = [name for name, value in present.items() if captured.get(name, value) is not value]
        values = [*captured.values(), *present.values()] if changed else []
        others = [
            _mark_of(value).get("nonlocals", {})
            for value in values
            if type(value) is FunctionType
            and (value.__globals__ is not self.function.__globals__ or value.__closure__ or self.closure)
        ]
        mixed = [
            name for name in changed if any(each.get(name, MISSING) is captured[name] for each in others)
        ]
        return {name: value for name, value in captured.items() if name not in mixed}

    @property
    def packs_owner(self) -> bool:
        """Whether it is a bound method whose owner comes first in `*args`."""
        return self.owner is not MISSING and not self.function.__code__.co_argcount

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """Without the parameter that takes a bound method's owner."""
        signature = inspect.signature(self.function, follow_wrapped=False)
        if self.owner is MISSING or self.packs_owner:
            return signature
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def free_value(self, name: str) -> Any:
        """The present value of a name from the closure or the module, or MISSING."""
        if name in self.function.__code__.co_freevars:
            return self.closure.get(name, MISSING)
        return self.function.__globals__.get(name, MISSING)

    def free_values(self) -> dict[str, Any]:
        """The present value of each free name, or dotted name, that the text uses."""
        values = {}
        for path in self.outline.paths:
            if path[0] in self.function.__code__.co_varnames:
                continue
            value = self.free_value(path[0])
            for attribute in path[1:]:
                value = MISSING if value is MISSING else getattr(value, attribute, MISSING)
            if value is not MISSING:
                values[".".join(path)] = value
        return values


def stencil_definition(function: Callable[..., Any], *, frozen: bool) -> Definition:
    """A stencil is never run, so a decorator that does more than pass the call on cannot take effect."""
    definition = Definition(function, frozen=frozen)
    while (wrapped := getattr(definition.function, "__wrapped__", None)) is not None:
        if definition.free_value(definition.outline.forwards_to or "") is not wrapped:
            raise CompileError(
                f"the decorator around the stencil '{definition.function.__name__}' would have no effect",
                definition.source.location(definition.source.node),
                "apply it to the built stencil, or to a function that the stencil calls",
            )
        owner = definition.owner
        definition = Definition(wrapped if owner is MISSING else MethodType(wrapped, owner), frozen=frozen)
    return definition


def function(func: F) -> F:
    """Mark a GTScript function, and fix the global constants that it uses at their present values."""
    definition = Definition(func, frozen=False)
    wrapped = getattr(definition.function, "__wrapped__", None)
    if type(wrapped) is FunctionType and not (_mark_of(wrapped) or is_lazy_function(wrapped)):
        function(wrapped)
    definition.function.__dict__["_gtscript_"] = {"nonlocals": definition.free_values()}
    return func


def _mark_of(function: FunctionType) -> dict[str, Any]:
    """What `@function` left on it. `functools.wraps` copies that to a wrapper, whose names are others."""
    mark = getattr(function, "_gtscript_", None)
    is_copied = mark is getattr(getattr(function, "__wrapped__", None), "_gtscript_", None)
    return mark if isinstance(mark, dict) and not is_copied else {}


def lazy_function(
    *,
    before_annotation: Callable[[Any], object] | None = None,
    after_annotation: Callable[[Any], object] | None = None,
) -> Callable[[F], Callable[[], F]]:
    """Like `function`, but constants are fixed, between the two hooks, when a caller is built."""

    def decorate(func: F) -> Callable[[], F]:
        def mark() -> F:
            if before_annotation is not None:
                before_annotation(func)
            function(func)
            if after_annotation is not None:
                after_annotation(func)
            return func

        return mark

    return decorate


def is_lazy_function(value: object) -> bool:
    return isinstance(value, FunctionType) and value.__code__.co_qualname.startswith(
        "lazy_function.<locals>."
    )


def dotted_name(node: ast.expr) -> list[str] | None:
    """`["a", "b", "c"]` for `a.b.c`; None for anything but names and attributes."""
    path = []
    while isinstance(node, ast.Attribute):
        path.append(node.attr)
        node = node.value
    return [node.id, *reversed(path)] if isinstance(node, ast.Name) else None


def _targets(statement: ast.stmt) -> list[ast.expr]:
    """What a statement itself assigns to, with tuples taken apart."""
    if isinstance(statement, ast.Assign):
        return [part for target in statement.targets for part in _elements(target)]
    return (
        _elements(statement.target) if isinstance(statement, ast.AnnAssign | ast.AugAssign | ast.For) else []
    )


def _elements(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [part for element in target.elts for part in _elements(element)]
    return [target]


def _root_name(target: ast.expr) -> str | None:
    while isinstance(target, ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    pending = body[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, ast.If | ast.While | ast.For):
            pending += statement.orelse[::-1] + statement.body[::-1]
        elif isinstance(statement, ast.With):
            pending += statement.body[::-1]


def _dotted_names(body: list[ast.stmt]) -> Iterator[list[str]]:
    pending: list[ast.AST] = list(body)
    while pending:
        node = pending.pop()
        path = dotted_name(node) if isinstance(node, ast.Name | ast.Attribute) else None
        if path is None:
            pending += ast.iter_child_nodes(node)
        else:
            yield path
