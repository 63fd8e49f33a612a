"""What the source does with a list: whether only one loop knows of it, and how it is used afterwards."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from isotach.frontend.python import syntax
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Local, Trace
from isotach.frontend.python.core.values import Closure, Partial
from isotach.frontend.python.interpreter.comprehensions import CONVERSIONS, ROWS
from isotach.frontend.python.memory import names
from isotach.frontend.python.syntax import Code

Parents: TypeAlias = dict[ast.AST, ast.AST]

# They see the items one by one with their types, or only count them.
_ITERATIONS = (len, sum, zip, enumerate, reversed)
# Code in these may run at any later time.
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def collected(code: Code, loop: ast.For) -> dict[ast.stmt, str]:
    """The statements of a loop's body that append to a list which nothing else holds until its end."""
    appends = {stmt: name for stmt in loop.body if (name := _appended_to(stmt))}
    if not appends or syntax.jumps_in(loop.body):
        return {}
    earlier, later = around(code, loop)

    def is_own(name: str) -> bool:
        reads = sum(_is_item_of(name, node) for stmt in loop.body for node in ast.walk(stmt))
        known = 2 + reads + sum(_appended_to(stmt) == name for stmt in earlier)
        return any(_starts(stmt, name) for stmt in earlier) and _is_only_in(code, name, later, known)

    return {stmt: name for stmt, name in appends.items() if is_own(name)}


def around(code: Code, stmt: ast.stmt) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements before it in its block, and those after."""
    statements = [n for n in syntax.own_nodes(code.body) if isinstance(n, ast.stmt)]
    blocks = [code.body, *(block for own in statements for block in syntax.blocks_of(own))]
    block = next((block for block in blocks if stmt in block), [stmt])
    return block[: block.index(stmt)], block[block.index(stmt) + 1 :]


def _is_only_in(code: Code, name: str, later: Sequence[ast.stmt], known: int) -> bool:
    """Whether a variable has so many mentions besides those in `later`, and none in an inner function."""
    inner = [node for stmt in code.body for node in ast.walk(stmt) if isinstance(node, _FUNCTIONS)]
    is_counted = len(mentions(name, code.body)) == known + len(mentions(name, later))
    return name in code.locals and is_counted and not mentions(name, inner)


@dataclass
class Uses:
    """What becomes of a list after its loop, also in the callers that it is returned to."""

    # How many uses there are of each kind that `_kind` tells.
    kinds: Counter[str] = field(default_factory=Counter)
    variables: list[Local] = field(default_factory=list)
    tells_identity: bool = False

    def follow(self, t: Trace, name: str, later: Sequence[ast.stmt], is_alone: bool = True) -> None:
        self.variables.append(Local(t.frame, name))
        self.tells_identity |= tells_identity(t, later)
        parents, found = syntax.parents(later), mentions(name, later)
        for node in found:
            is_once = is_alone and len(found) == 1 and not _repeats(node, parents)
            if name == ROWS and not t.frame.code.is_own_frame:
                self.kinds["conversion"] += 1
            elif not self._returned(t, node, parents, is_once):
                self.kinds[_kind(t, node, parents, is_once)] += 1

    def _returned(self, t: Trace, node: ast.expr, parents: Parents, is_once: bool) -> bool:
        """Follow a value into the caller, if it is returned to a variable or a conversion there."""
        whole = parent if isinstance(parent := parents[node], ast.Tuple) else node
        if not isinstance(parents[whole], ast.Return) or (call := _direct_call(t)) is None:
            return False
        with setting(t, frames=t.frames[:-1]):
            code = t.frame.code
            user = (outer := syntax.parents(code.body))[call]
            if isinstance(user, ast.Assign) and len(user.targets) == 1:
                target, later = _paired(user.targets[0], whole, node), around(code, user)[1]
                if not (isinstance(target, ast.Name) and _is_only_in(code, target.id, later, 1)):
                    return False
                self.follow(t, target.id, later, is_once)
            elif whole is not node:
                return False
            elif not self._returned(t, call, outer, is_once):
                kind = _kind(t, call, outer, is_once)
                self.kinds[
                    kind if kind in ("conversion", "stacking") and isinstance(user, ast.Call) else "other"
                ] += 1
        return True


def _paired(target: ast.expr, whole: ast.expr, part: ast.expr) -> ast.expr | None:
    """What gets `part`, where `whole` is assigned to `target`."""
    if whole is part:
        return target
    assert isinstance(whole, ast.Tuple)
    targets = target.elts if isinstance(target, ast.Tuple) else []
    is_plain = not any(isinstance(node, ast.Starred) for node in (*targets, *whole.elts))
    return targets[whole.elts.index(part)] if is_plain and len(targets) == len(whole.elts) else None


def _direct_call(t: Trace) -> ast.Call | None:
    """The caller's expression whose value is what the present function's only `return` gives."""
    frame = t.frame
    returns = sum(isinstance(node, ast.Return) for node in syntax.own_nodes(frame.code.body))
    if len(t.frames) < 2 or returns != 1 or frame.code.is_generator or not (caller := t.frames[-2]).calling:
        return None
    call, function = caller.calling
    function = function.function if isinstance(function, Partial) else function
    is_this = (
        function.node is frame.code.node if isinstance(function, Closure) else function is frame.function
    )
    is_this = is_this and frame.code.is_own_frame and (frame.parent is None or isinstance(function, Closure))
    return call if is_this and frame.caller == caller.code.source.location(call, caller.caller) else None


def _repeats(node: ast.AST, parents: Parents) -> bool:
    while node in parents:
        node = parents[node]
        if isinstance(node, ast.For | ast.While) or hasattr(node, "generators"):
            return True
    return False


def _kind(t: Trace, node: ast.expr, parents: Parents, is_once: bool) -> str:
    parent = parents[node]
    if isinstance(parent, ast.Subscript) and isinstance(parent.slice, ast.Slice) and parent.value is node:
        # A slice is a list again, and goes where the whole one could.
        node, parent = parent, parents[parent]
        if not isinstance(node.ctx, ast.Load) or isinstance(parent, ast.Subscript):
            return "other"
    if isinstance(parent, ast.List | ast.Tuple) and _receiver(t, parents.get(parent), parent) is np.array:
        return "conversion"
    function = _receiver(t, parent, node)
    # Without a copy, a second use would see what was written to the first.
    if any(function is f for f in CONVERSIONS) or (function is np.asarray and is_once):
        return "stacking" if function is np.stack or function is np.vstack else "conversion"
    if any(function is f for f in _ITERATIONS) or getattr(parent, "iter", None) is node:
        return "iteration"
    if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load) and parent.value is node:
        user = parents[parent]
        is_result = isinstance(parents[user] if isinstance(user, ast.Tuple) else user, ast.Return)
        return "result" if is_result else "iteration"
    return "other"


def _is_item_of(name: str, node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ast.Name(own), key, ast.Load()):
            return own == name and not isinstance(key, ast.Slice)
    return False


def _appended_to(stmt: ast.stmt) -> str | None:
    match stmt:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item], [])):
            return None if isinstance(item, ast.Starred) else name
    return None


def _starts(stmt: ast.stmt, name: str) -> bool:
    """Whether it binds the name to a list that is written out."""
    match stmt:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = list(zip(targets, values, strict=True))
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            pairs = [(target, value)]
        case _:
            return False
    is_plain = not any(isinstance(node, ast.Starred) for pair in pairs for node in pair)
    return is_plain and any(mentions(name, [a]) == [a] and isinstance(b, ast.List) for a, b in pairs)


def mentions(name: str, roots: Sequence[ast.AST]) -> list[ast.Name]:
    return [n for root in roots for n in ast.walk(root) if isinstance(n, ast.Name) and n.id == name]


def tells_identity(t: Trace, block: Sequence[ast.stmt]) -> bool:
    """A row is another object each time that it is taken."""
    return any(_is_identity(t, node) for stmt in block for node in ast.walk(stmt))


def _is_identity(t: Trace, node: ast.AST) -> bool:
    if isinstance(node, ast.Compare) and any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
        return sum(not isinstance(side, ast.Constant) for side in (node.left, *node.comparators)) > 1
    return isinstance(node, ast.Call) and _definition(t, node.func) is id


def _definition(t: Trace, named: ast.expr) -> Any:
    """What a name such as `len` or `np.array` stands for; None if that cannot be told yet."""
    root, code, found = named.value if isinstance(named, ast.Attribute) else named, t.frame.code, None
    if isinstance(root, ast.Name) and (root.id not in code.locals or code.is_stable(root.id)):
        found = names.peek(t, root.id)
    if isinstance(named, ast.Attribute):
        return getattr(np, named.attr, None) if found is np else None
    return found


def _receiver(t: Trace, call: ast.AST | None, operand: ast.AST) -> Any:
    """The function that gets an operand, if that is known and no option tells a list from an array."""
    if not isinstance(call, ast.Call) or operand not in call.args:
        return None
    function = _definition(t, call.func)
    if function is np.array or function is np.asarray:
        options = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        types = [_definition(t, option) for option in options]
        if not all(isinstance(cls, type) and issubclass(cls, float | complex | np.inexact) for cls in types):
            return None
    return function if function is zip or operand is call.args[0] else None
