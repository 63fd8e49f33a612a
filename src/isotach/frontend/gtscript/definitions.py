"""A Python function as GTScript sees it: its tree, the names it binds, and the values it captured."""

from __future__ import annotations

import ast
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

from isotach.errors import CompileError
from isotach.frontend.source import FunctionSource, closure_of, source_of

F = TypeVar("F", bound=Callable[..., Any])
MISSING: Any = object()


class Outline:
    """What one function's text binds, wherever in it that happens."""

    def __init__(self, source: FunctionSource) -> None:
        self.externals: dict[str, ast.AST] = {}
        self.assigned: set[str] = set()
        self.updated: set[str] = set()
        self.returns: list[ast.stmt] = []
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
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                self.assigned.update(target_names(target))
        elif isinstance(statement, ast.AnnAssign | ast.For):
            self.assigned.update(target_names(statement.target))
        elif isinstance(statement, ast.AugAssign):
            self.updated.update(target_names(statement.target))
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


_outlines: weakref.WeakKeyDictionary[FunctionSource, Outline] = weakref.WeakKeyDictionary()


class Definition:
    """A stencil definition or a function, for the length of one build."""

    def __init__(self, function: Callable[..., Any], *, frozen: bool) -> None:
        self.given = function
        self.owner = getattr(function, "__self__", MISSING)
        self.function: FunctionType = inspect.unwrap(getattr(function, "__func__", function))
        self.source = source_of(self.function)
        if self.source not in _outlines:
            _outlines[self.source] = Outline(self.source)
        self.outline = _outlines[self.source]
        self.closure = closure_of(self.function)
        # A stencil definition has this attribute too once GT4Py has built it, but with that build's values.
        marked = getattr(self.function, "_gtscript_", None) if frozen else None
        self.captured: dict[str, Any] = marked.get("nonlocals", {}) if isinstance(marked, dict) else {}

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """Without the first parameter, for a bound method."""
        signature = inspect.signature(self.function)
        if self.owner is MISSING:
            return signature
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def free_value(self, name: str) -> Any:
        """The present value of a name from the closure or the module, or MISSING."""
        if name in self.function.__code__.co_freevars:
            return self.closure.get(name, MISSING)
        return self.function.__globals__.get(name, MISSING)


def function(func: F) -> F:
    """Mark a GTScript function, and fix the global constants that it uses at their present values."""
    definition = Definition(func, frozen=False)
    captured = {}
    for path in _dotted_names(definition.outline.body):
        if path[0] in definition.function.__code__.co_varnames:
            continue
        value = definition.free_value(path[0])
        for attribute in path[1:]:
            value = MISSING if value is MISSING else getattr(value, attribute, MISSING)
        if value is not MISSING:
            captured[".".join(path)] = value
    definition.function.__dict__["_gtscript_"] = {"nonlocals": captured}
    return func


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
    return isinstance(value, FunctionType) and value.__qualname__.startswith("lazy_function.<locals>.")


def dotted_name(node: ast.expr) -> list[str] | None:
    """`["a", "b", "c"]` for `a.b.c`; None for anything but names and attributes."""
    path = []
    while isinstance(node, ast.Attribute):
        path.append(node.attr)
        node = node.value
    return [node.id, *reversed(path)] if isinstance(node, ast.Name) else None


def target_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for element in target.elts for name in target_names(element)]
    while isinstance(target, ast.Subscript):
        target = target.value
    return [target.id] if isinstance(target, ast.Name) else []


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
