"""The one expression node, and traversals whose cost follows nodes, not paths."""

from __future__ import annotations

import struct
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from isotach.ir.types import DType

_LEAST_SWEPT = 1 << 12
# Dead entries are swept out in bulk, which costs far less than the callbacks of a WeakValueDictionary.
_interned: dict[tuple[Any, ...], weakref.ref[Expr]] = {}
_sweep_at = _LEAST_SWEPT
_interning = threading.RLock()
_float_bits = struct.Struct("<d").pack


class Expr:
    """An immutable value. Nodes are interned, so equal expressions are the same object.

    Make them with `isotach.ir.build`. `+`, `-` and `*` are shorthand, and take a number on either side.
    """

    __slots__ = ("__weakref__", "_free", "args", "can_fail", "dtype", "op", "reads_memory", "value")

    op: str
    dtype: DType
    args: tuple[Expr, ...]
    value: Any
    reads_memory: bool
    can_fail: bool
    _free: frozenset[str] | None

    def __new__(cls, op: str, dtype: DType, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
        key = (op, dtype, args, _float_bits(value) if type(value) is float else value)
        if (known := _interned.get(key)) and (node := known()):
            return node
        node = object.__new__(cls)
        node.op, node.dtype, node.args, node.value, node._free = op, dtype, args, value, None
        reads_memory, can_fail = op == "load", op == "checked"
        for arg in args:
            reads_memory = reads_memory or arg.reads_memory
            can_fail = can_fail or arg.can_fail
        node.reads_memory, node.can_fail = reads_memory, can_fail
        with _interning:
            if len(_interned) >= _sweep_at:
                _sweep()
            if (known := _interned.get(key)) and (rival := known()):
                return rival
            _interned[key] = weakref.ref(node)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.dtype, self.args, self.value)

    def __repr__(self) -> str:
        return _sketch(self, 4)

    def __add__(self, other: Expr | float) -> Expr:
        return _build.op("add", self, _like(other, self))

    def __radd__(self, other: float) -> Expr:
        return _build.op("add", _like(other, self), self)

    def __sub__(self, other: Expr | float) -> Expr:
        return _build.op("sub", self, _like(other, self))

    def __rsub__(self, other: float) -> Expr:
        return _build.op("sub", _like(other, self), self)

    def __mul__(self, other: Expr | float) -> Expr:
        return _build.op("mul", self, _like(other, self))

    def __rmul__(self, other: float) -> Expr:
        return _build.op("mul", _like(other, self), self)

    def __neg__(self) -> Expr:
        return _build.op("neg", self)

    @property
    def free(self) -> frozenset[str]:
        """The variables that this depends on. For membership tests only: a set has no stable order."""
        if self._free is None:
            for node in walk([self], skip=lambda node: node._free is not None):
                node._free = _own_free(node)
        assert self._free is not None
        return self._free


def _sweep() -> None:
    """A key keeps its node's operands alive, so the newest go first."""
    global _sweep_at
    keys, _sweep_at = list(_interned), 2 * len(_interned)
    while keys:
        if _interned[key := keys.pop()]() is None:
            del _interned[key]
    _sweep_at = max(2 * len(_interned), _LEAST_SWEPT)


_NOTHING: frozenset[str] = frozenset()


def _own_free(node: Expr) -> frozenset[str]:
    if node.op == "var":
        return frozenset((node.value,))
    names = _NOTHING
    for arg in node.args:
        more = arg.free
        if not more <= names:
            names = more if names <= more else names | more
    return names - {node.value.var} if node.op == "reduce" else names


def _like(value: Expr | float, other: Expr) -> Expr:
    return value if isinstance(value, Expr) else _build.const(value, other.dtype)


def _sketch(node: Expr, depth: int) -> str:
    if node.op in ("const", "var"):
        return str(node.value)
    inside = ", ".join(_sketch(arg, depth - 1) for arg in node.args) if depth else "..."
    if node.op == "load":
        return f"{node.value}[{inside}]"
    return f"{node.op}{'' if node.value is None else f'<{node.value}>'}({inside})"


def walk(roots: Iterable[Expr], skip: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under `roots` once, operands first, left to right. `skip` prunes a node and all below it."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack: list[tuple[Expr | None, Any]] = [(None, iter(roots))]
    while stack:
        parent, rest = stack[-1]
        for node in rest:
            if node in seen:
                continue
            seen.add(node)
            if skip is not None and skip(node):
                continue
            if node.args:
                stack.append((node, iter(node.args)))
                break
            order.append(node)
        else:
            stack.pop()
            if parent is not None:
                order.append(parent)
    return order


class Rewriter:
    """Rebuilds expressions from the leaves up, remembering each node across calls.

    `rule` sees a node whose operands are already rewritten. Nodes that `keep` accepts stay as they are.
    """

    def __init__(self, rule: Callable[[Expr], Expr], keep: Callable[[Expr], bool] | None = None) -> None:
        self._rule = rule
        self._done: dict[Expr, Expr] = {}
        done = self._done
        self._skip = done.__contains__ if keep is None else lambda node: node in done or keep(node)

    def __call__(self, root: Expr) -> Expr:
        done = self._done
        if root not in done:
            for node in walk((root,), self._skip):
                args = tuple([done.get(arg, arg) for arg in node.args])
                rebuilt = node if args == node.args else _build.rebuild(node, args)
                # Folding may hand back an operand, which the rule has already seen.
                folded = rebuilt is not node and (rebuilt.args != args or rebuilt.op != node.op)
                done[node] = rebuilt if folded else self._rule(rebuilt)
        return done.get(root, root)


def substitution(values: dict[str, Expr]) -> Rewriter:
    """A rewriter that replaces variables, all at once."""
    return Rewriter(
        lambda node: values[node.value] if node.op == "var" else node,
        keep=lambda node: values.keys().isdisjoint(node.free),
    )


def substitute(root: Expr, values: dict[str, Expr]) -> Expr:
    return substitution(values)(root)


from isotach.ir import build as _build  # noqa: E402  (the builder makes nodes, and nodes offer its shorthand)
