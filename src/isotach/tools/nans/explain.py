"""From the statement and the point that made a bad number to the operation and its operands."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from isotach.backends.reference.evaluate import Box
from isotach.backends.reference.memory import dense
from isotach.errors import InternalError
from isotach.ir import Allocate, Assign, Buffer, Expr, Kernel, Store, axis_name, build, visit, walk
from isotach.runtime.contract import access_path
from isotach.tools.nans.finding import Finding
from isotach.tools.nans.origins import HERE, Origins, is_tracked

_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "powi": "**",
}
_MOST_OPERANDS = 16
# The NumPy front end's own names, which would be taken for the user's.
_NAMELESS = re.compile(r"%([stv]|check\.value)\.\d+")


class _Point:
    """One point of a box, as a box of its own."""

    def __init__(self, box: Box, position: int) -> None:
        at = np.unravel_index(position, box.shape) if box.shape else ()
        self._box = Box((), box.buffers, box.scopes[1:])
        self.variables = self._box.variables
        self.variables.update({n: np.broadcast_to(dense(v), box.shape)[at] for n, v in box.variables.items()})

    def __call__(self, node: Expr) -> Any:
        return self._box.evaluate((node,), None)[0].item()

    def index(self, indices: tuple[Expr, ...]) -> tuple[int, ...]:
        return tuple(map(self, indices))


def explain(
    stmt: Store | Assign,
    kernel: Kernel | None,
    table: Mapping[str, Buffer],
    box: Box,
    position: int,
    origins: Origins,
) -> Finding:
    point = _Point(box, position)
    index = _index(stmt, kernel, table, point)
    node = _culprit(stmt.value, point, origins)
    location = dict(kernel.places if kernel else ()).get(node, stmt.loc)
    inside = list(visit.statements(kernel.body if kernel else ()))
    own = {
        s.buffer if isinstance(s, Allocate) else s.name for s in inside if isinstance(s, Allocate | Assign)
    }
    operands = _operands(node, point, own)
    return Finding(location, _cause(node, point), kernel.name if kernel else "", index, operands)


def _index(
    stmt: Store | Assign, kernel: Kernel | None, table: Mapping[str, Buffer], point: _Point
) -> tuple[int, ...]:
    """The element that is written. Users know a stencil's temporary by the points of the stencil's output."""
    if isinstance(stmt, Assign):
        names = map(axis_name, range(len(point.variables)))
        return tuple(int(point.variables[name]) for name in names if name in point.variables)
    if kernel and any(isinstance(s, Allocate) and s.buffer == stmt.buffer for s in kernel.body):
        axes = _variables(stmt.indices) & point.variables.keys()
        for other in visit.statements(kernel.body):
            is_output = isinstance(other, Store) and table[other.buffer].kind == "argument"
            if is_output and isinstance(other, Store) and len(other.indices) == len(stmt.indices):
                with suppress(InternalError, IndexError):
                    if axes <= _variables(other.indices):
                        return point.index(other.indices)
    return point.index(stmt.indices)


def _variables(roots: tuple[Expr, ...]) -> frozenset[str]:
    return frozenset().union(*(root.free for root in roots))


def _culprit(node: Expr, point: _Point, origins: Origins) -> Expr:
    """The innermost operation that is bad. The variables of the reductions on the way are left bound."""
    here = point(HERE)
    while node.op != "load":
        if node.op in ("select", "blend"):
            node = node.args[1 if point(node.args[0]) else 2]
        elif node.op == "reduce":
            (start, stop, mask, body), name = node.args, node.value.var
            is_guilty = build.select(mask, build.compare("eq", origins(body), HERE), build.FALSE)
            term = point(build.reduce("min", name, start, stop, build.var(name), is_guilty))
            if term >= point(stop):
                break
            point.variables[name], node = np.int64(term), body
        elif guilty := next((arg for arg in node.args if point(origins(arg)) == here), None):
            node = guilty
        else:
            break
    return node


def _cause(node: Expr, point: _Point) -> str:
    if node.op == "load":
        return (
            f"{_label(node, point)} is read, but it is a Local that holds NaN, as it does until it is written"
        )
    if node.op == "reduce":
        text = f"a {'sum' if node.value.op == 'add' else 'product'} of finite terms"
    else:
        values = [repr(point(arg)) for arg in node.args]
        name = node.dtype if node.op == "cast" else node.op
        if node.op in _SIGNS:
            text = f" {_SIGNS[node.op]} ".join(f"({value})" if value[0] == "-" else value for value in values)
        else:
            text = f"{name}({', '.join(values)})"
    return f"{text} gives {point(node)!r}"


def _operands(culprit: Expr, point: _Point, own: Container[str]) -> dict[str, Any]:
    """`own` has the kernel's own temporaries, which a stencil's author has named."""
    operands: dict[str, Any] = {}
    for node in walk((culprit,)):
        if node.op in ("load", "var") and is_tracked(node.dtype) and len(operands) < _MOST_OPERANDS:
            # A read that a guard keeps in bounds, or one within a reduction, has no value here.
            with suppress(InternalError, IndexError):
                label, value = _label(node, point, node.value in own), point(node)
                # Temporaries of one name may be several.
                is_taken = repr(operands.get(label, value)) != repr(value)
                operands[f"{label} ({len(operands) + 1})" if is_taken else label] = value
    return operands


def _label(node: Expr, point: _Point, is_named: bool = True) -> str:
    name = re.sub(r"^%(.+?)\.\d+$", r"\1", access_path(node.value))
    if not is_named and _NAMELESS.fullmatch(node.value):
        name = "<intermediate>"
    return f"{name}[{', '.join(map(str, point.index(node.args)))}]" if node.args else name
