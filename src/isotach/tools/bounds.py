"""Bounds of loops and accesses, as functions of a few integers and sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from isotach.backends import reference
from isotach.ir import Expr, walk


class Bounds:
    def __init__(self, roots: Iterable[Expr]) -> None:
        self._roots = tuple(dict.fromkeys(roots))
        self.parameters = [node for node in walk(self._roots) if node.op in ("var", "size")]

    def at(self, values: Sequence[Any]) -> dict[Expr, int]:
        """Each root's number, for these values of `parameters`."""
        variables, shapes = {}, dict[str, Any]()
        for node, value in zip(self.parameters, values, strict=True):
            if node.op == "var":
                variables[node.value] = np.dtype(node.dtype).type(value)
            else:
                shapes.setdefault(node.value[0], SimpleNamespace(shape={})).shape[node.value[1]] = value
        return dict(
            zip(self._roots, map(int, reference.evaluate(self._roots, shapes, variables)), strict=True)
        )
