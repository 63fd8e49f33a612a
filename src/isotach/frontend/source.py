"""The syntax tree of a live Python function, and the places in its file.

Only the function's own lines are parsed, once. A file is checked against the function's bytecode, so
the tree always describes the code that Python holds.
"""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import linecache
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from isotach.errors import CompileError, Location

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# The attribute of a function that has rules for its derivative. Only programs can follow those.
OWN_DERIVATIVE = "_isotach_own_derivative_"


@dataclass(frozen=True, eq=False)
class FunctionSource:
    """A function's tree, with the line numbers of its file. The tree is shared: never change it."""

    node: FunctionNode
    file: str
    name: str
    lines: list[str]

    def location(self, node: ast.AST, caller: Location | None = None) -> Location:
        """Where `node` stands; `caller` is the call through which this function was reached."""
        line: int = getattr(node, "lineno", self.node.lineno)
        column: int = getattr(node, "col_offset", 0)
        text = self.lines[line - 1]
        end: int | None = getattr(node, "end_col_offset", None)
        if getattr(node, "end_lineno", line) != line:
            end = None
        if not text.isascii():
            encoded = text.encode()
            column = len(encoded[:column].decode(errors="ignore"))
            end = len(encoded[:end].decode(errors="ignore"))
        return Location(self.file, line, column, len(text) if end is None else end, self.name, caller)

    @property
    def text(self) -> str:
        """The function's lines, decorators included."""
        return "".join(self.lines[_first_line(self.node) - 1 : self.node.end_lineno])


def source_of(function: Callable[..., Any]) -> FunctionSource:
    """The source of a plain function or bound method (wrappers are not looked through)."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        raise CompileError(f"{function!r} is not a Python function, so it has no source to compile")
    # Code objects compare by value, and equal ones can differ in file or in local annotations.
    key = id(code)
    if key not in _sources:
        _sources[key] = _find(code, getattr(function, "__globals__", {}))
        weakref.finalize(code, _sources.pop, key, None).atexit = False
    return _sources[key]


def remember_file(function: Callable[..., Any]) -> None:
    """Keep the present text of a function's file, so that a later edit does no harm. Parses nothing."""
    _versions_of(function.__code__.co_filename, function.__globals__)


def closure_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The present values of the function's free variables, without those that are not yet bound."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


class _FileVersion:
    """One text that a file has had."""

    def __init__(self, file: str, lines: list[str], trusted: bool) -> None:
        self.file = file
        self.lines = lines
        self.trusted = trusted
        self._codes: dict[int, dict[tuple[int, str], list[CodeType]]] = {}

    def holds(self, code: CodeType) -> bool:
        """Whether compiling this text gives `code`."""
        flags = code.co_flags & __future__.annotations.compiler_flag
        if flags not in self._codes:
            index = self._codes[flags] = {}
            for inner in self._compile(flags):
                index.setdefault((inner.co_firstlineno, inner.co_name), []).append(inner)
        candidates = self._codes[flags].get((code.co_firstlineno, code.co_name), ())
        return any(each == code or _essence(each) == _essence(code) for each in candidates)

    def _compile(self, flags: int) -> Iterator[CodeType]:
        try:
            with warnings.catch_warnings(action="ignore"):
                pending = [compile("".join(self.lines), self.file, "exec", flags, dont_inherit=True)]
        except (SyntaxError, ValueError, RecursionError):
            return
        while pending:
            code = pending.pop()
            yield code
            pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]

    @functools.cached_property
    def functions(self) -> list[FunctionNode]:
        tree = _parse("".join(self.lines))
        return [node for node in ast.walk(tree) if isinstance(node, FunctionNode)] if tree else []


_sources: dict[int, FunctionSource] = {}
_files: dict[str, list[_FileVersion]] = {}
_KEPT_VERSIONS = 8


def _find(code: CodeType, module_globals: dict[str, Any]) -> FunctionSource:
    file = code.co_filename
    place = Location(file, code.co_firstlineno, function=code.co_name)
    versions = _versions_of(file, module_globals)
    if not versions:
        raise CompileError(
            f"the source of '{code.co_name}' cannot be found",
            place,
            "define it in a file or a notebook cell; text given to exec() or typed at a prompt is not kept",
        )
    rewritten = _is_rewritten(code, module_globals)
    for age, version in enumerate(reversed(versions)):
        if (age == 0 and (version.trusted or rewritten)) or version.holds(code):
            node = _parse_alone(code, version.lines) or _search_file(code, version)
            if node is not None:
                return FunctionSource(node, file, code.co_name, version.lines)
    raise CompileError(
        f"the source of '{code.co_name}' is not what Python loaded: the file was changed since",
        place,
        "reload the module or restart Python",
    )


def _versions_of(file: str, module_globals: dict[str, Any]) -> list[_FileVersion]:
    """The texts of `file` that this process has seen, oldest first."""
    versions = _files.setdefault(file, [])
    try:
        os.stat(file)
        linecache.checkcache(file)
        trusted = False
    except (OSError, ValueError):
        trusted = True  # Whoever made the code, such as a notebook, has put its text into the cache.
    lines = linecache.getlines(file, module_globals)
    if not lines and file == "<string>" and "-c" in sys.orig_argv[:-1]:
        command = sys.orig_argv[sys.orig_argv.index("-c") + 1]
        lines, trusted = [line + "\n" for line in command.split("\n")], False
    if lines and not (versions and versions[-1].lines == lines):
        versions.append(_FileVersion(file, lines, trusted))
        del versions[:-_KEPT_VERSIONS]
    return versions


def _is_rewritten(code: CodeType, module_globals: dict[str, Any]) -> bool:
    """Whether an import hook changed the bytecode, which then cannot be compared with the text."""
    loader = type(module_globals.get("__loader__")).__name__
    if loader == "AssertionRewritingHook":
        return any(name.startswith("@") for name in code.co_names) or any(
            isinstance(inner, CodeType) and _is_rewritten(inner, module_globals) for inner in code.co_consts
        )
    return loader not in ("SourceFileLoader", "NoneType", "type")


def _essence(code: CodeType) -> tuple[object, ...]:
    """What the code does. How a method is called depends on what was compiled along with it."""
    steps = [
        step for step in dis.get_instructions(code) if step.opname not in ("PUSH_NULL", "NOP", "EXTENDED_ARG")
    ]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, step.argval)
        if step.opcode in dis.hasconst:
            return _essence(step.argval) if isinstance(step.argval, CodeType) else _constant(step.argval)
        return step.argval

    operations = [(step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(step)) for step in steps]
    # Python 3.11 does not show the names of keyword arguments as an operand.
    keywords = [each for each in code.co_consts if type(each) is tuple]
    return operations, keywords, code.co_varnames, code.co_freevars


def _constant(value: object) -> object:
    return value if isinstance(value, frozenset) else repr(value)


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None
    except (RecursionError, MemoryError):
        raise CompileError("the source is nested too deeply", hint="split the longest expression") from None


def _parse_alone(code: CodeType, lines: list[str]) -> FunctionNode | None:
    """Parse just the function, guessing its end from the indentation. A wrong guess does not parse."""
    first = code.co_firstlineno
    if code.co_name == "<lambda>" or first > len(lines):
        return None
    indent = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    end, in_body = first - 1, False
    while end < len(lines):
        text = lines[end].lstrip()
        if text and text[0] not in "#)" and len(lines[end]) - len(text) <= indent:
            if in_body:
                break
            in_body = text.startswith(("def", "async"))
        end += 1
    if indent and first == 1:
        return None
    padding = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
    tree = _parse(padding + "".join(lines[first - 1 : end]))
    if tree is None or not tree.body:
        return None
    node = tree.body[0].body[0] if indent and isinstance(tree.body[0], ast.If) else tree.body[0]
    return node if isinstance(node, ast.FunctionDef) and node.name == code.co_name else None


def _search_file(code: CodeType, version: _FileVersion) -> FunctionNode | None:
    found = [
        node
        for node in version.functions
        if _first_line(node) == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1:
        # Several lambdas on one line: the innermost that spans all of the code's instructions.
        starts = [(line, at) for line, _, at, end in code.co_positions() if line and at is not None and end]
        found = [node for node in found if isinstance(node, ast.Lambda) and _spans(node.body, starts)]
    return found[-1] if found else None


def _spans(node: ast.expr, positions: list[tuple[int, int]]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return all(start <= position < end for position in positions)


def _first_line(node: FunctionNode) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return min([node.lineno, *(decorator.lineno for decorator in decorators)])


def names_used(code: CodeType) -> list[str]:
    """The globals and attributes that a function and those within it name."""
    inner = [name for const in code.co_consts if isinstance(const, CodeType) for name in names_used(const)]
    return [*code.co_names, *inner]
