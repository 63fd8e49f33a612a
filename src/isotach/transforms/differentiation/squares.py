"""A root has a kink at zero, but its square has none. There, the square is computed without the root.

The value stays the same, and the Hessian of `abs(z) ** 2` or `norm(u) ** 2` becomes that of the radicand.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from isotach.ir import Allocate, Block, Expr, Parallel, Rewriter, Stmt, Store, build, visit
from isotach.ir.definitions import magnitude
from isotach.ir.types import FLOATS
from isotach.transforms.differentiation.dataflow import writes
from isotach.transforms.differentiation.emission import total, zero
from isotach.transforms.differentiation.markers import Boundary, Context

# How far into a product its factors are looked for, which keeps this linear.
_DEEPEST = 3


def smoothed(context: Context, begin: Boundary, body: Block, end: Boundary) -> Block:
    roots = _stored_roots(body)
    # For each stored root that is squared, the temporary that holds its radicand.
    radicands: dict[str, str] = {}

    def rule(node: Expr) -> Expr:
        for root in _squared(node):
            if root.op == "load" and root.value in roots:
                if root.value not in radicands:
                    radicands[root.value] = context.temporary("radicand", root.dtype, len(root.args))
                square: Expr | None = build.load(radicands[root.value], root.dtype, root.args)
            else:
                square = _radicand(root)
            if square is None:
                continue
            left, right = node.args
            at_kink = _replaced(left, root, square) * _replaced(right, root, build.const(1, root.dtype))
            return build.blend(build.op("eq", root, zero(root.dtype)), at_kink, node)
        return node

    def with_radicands(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Allocate) and stmt.buffer in radicands:
                yield replace(stmt, buffer=radicands[stmt.buffer])
            elif isinstance(stmt, Parallel) and (store := _store_of(stmt)) and store.buffer in radicands:
                beside = replace(
                    store, buffer=radicands[store.buffer], value=cast(Expr, _radicand(store.value))
                )
                yield replace(stmt, body=(beside,))
            yield visit.map_blocks(stmt, with_radicands)

    rewrite = Rewriter(rule)
    return (begin, *with_radicands(tuple(visit.map_exprs(stmt, rewrite) for stmt in (*body, end))))


def _radicand(node: Expr, depth: int = _DEEPEST) -> Expr | None:
    if node.op == "sqrt":
        return node.args[0] + 0.0  # The square of a negative zero is positive.
    parts = node.args if node.op in ("abs", "hypot") and node.dtype in FLOATS else ()
    if node.op == "blend" and node.args[0].op == "or" and all(t.op == "isinf" for t in node.args[0].args):
        parts = tuple(test.args[0] for test in node.args[0].args)
        parts = parts if parts[0].dtype == parts[1].dtype and magnitude(*parts) is node else ()
    if not parts and depth and node.op in ("blend", "select") and node.dtype in FLOATS:
        condition, *sides = node.args
        if any(found := [_radicand(side, depth - 1) for side in sides]):
            return build.rebuild(
                node, (condition, *(own or s * s for own, s in zip(found, sides, strict=True)))
            )
    return total(part * part for part in parts)


def _linear_in(node: Expr) -> tuple[int, ...]:
    """The places of the operands that it is a multiple of."""
    if node.op == "blend" and node.dtype in FLOATS:
        sides = [place for place in (1, 2) if node.args[place] is not zero(node.dtype)]
        return tuple(sides) if len(sides) == 1 else ()
    return {"mul": (0, 1), "div": (0,), "neg": (0,)}.get(node.op, ())


def _factors(node: Expr, depth: int = _DEEPEST) -> list[Expr]:
    places = _linear_in(node) if depth else ()
    return [factor for place in places for factor in _factors(node.args[place], depth - 1)] or [node]


def _squared(node: Expr) -> list[Expr]:
    """The factors that both sides of a product have once."""
    if node.op != "mul" or node.dtype not in FLOATS:
        return []
    left, right = (_factors(arg) for arg in node.args)
    return [factor for factor in left if left.count(factor) == right.count(factor) == 1]


def _replaced(node: Expr, old: Expr, new: Expr, depth: int = _DEEPEST) -> Expr:
    if not (places := _linear_in(node) if depth else ()):
        return new if node is old else node
    args = (_replaced(arg, old, new, depth - 1) if n in places else arg for n, arg in enumerate(node.args))
    return build.rebuild(node, tuple(args))


def _store_of(stmt: Stmt) -> Store | None:
    is_stage = isinstance(stmt, Parallel) and len(stmt.body) == 1
    return store if is_stage and isinstance(store := visit.blocks(stmt)[0][0], Store) else None


def _stored_roots(body: Block) -> set[str]:
    """The temporaries that are made here, and get nothing but roots."""
    statements = list(visit.statements(body))
    stores = {id(store) for store in map(_store_of, statements) if store and _radicand(store.value)}
    made = {stmt.buffer for stmt in statements if isinstance(stmt, Allocate)}
    others = (s for s in statements if not (visit.blocks(s) or isinstance(s, Allocate) or id(s) in stores))
    stored = {stmt.buffer for stmt in statements if isinstance(stmt, Store) and id(stmt) in stores}
    return (made & stored).difference(writes(others))
