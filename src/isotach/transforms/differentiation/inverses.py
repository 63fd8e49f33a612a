"""Other axes for the points of a term, over which its indices have an inverse and its adjoint is a gather."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from isotach.analysis.ranges import negate
from isotach.ir import Axis, Expr, Rewriter, build, derivatives, substitution, walk
from isotach.ir.affine import Affine, affine
from isotach.ir.types import UNSIGNED
from isotach.transforms.differentiation.markers import Context
from isotach.transforms.distribution import narrow

_MOST_CUTS = 3


def in_rows(
    axes: tuple[Axis, ...], indices: tuple[Expr, ...], context: Context
) -> tuple[tuple[Axis, ...], Callable[[Expr], Expr]] | None:
    """Rows and columns in place of an axis over a flattened array, and what that makes of a value."""
    for node in walk(indices):
        if node.op == "mod" and node.dtype in UNSIGNED and node.args[0].op == "cast":
            flat, width = node.args[0].args[0], node.args[1]
            width = width.args[0] if width.op == "cast" else build.index(width)
            for place, axis in enumerate(axes):
                if (axis.var, axis.start) == (flat, build.ZERO) and (
                    height := _other_factor(axis.stop, width)
                ):
                    row, column = (
                        Axis(context.names.fresh("point"), build.ZERO, size) for size in (height, width)
                    )
                    return (*axes[:place], row, column, *axes[place + 1 :]), _undivided(node, row, column)
    return None


def _undivided(remainder: Expr, row: Axis, column: Axis) -> Callable[[Expr], Expr]:
    parts = {remainder: column.var, build.op("floordiv", *remainder.args): row.var}

    def rule(node: Expr) -> Expr:
        if node.op == "cast" and node.args[0].op == "cast" and node.args[0].args[0] in parts.values():
            return build.cast(node.args[0].args[0], node.dtype)
        return build.cast(parts[node], node.dtype) if node in parts else node

    split = Rewriter(rule)
    rest = substitution({remainder.args[0].args[0].value: row.var * column.stop + column.var})
    return lambda value: rest(split(value))


def _other_factor(product: Expr, factor: Expr) -> Expr | None:
    if factor.op == "const":
        form, divisor = affine(product), max(factor.value, 1)
        terms = {term: count // divisor for term, count in form.terms.items()}
        other = build.from_affine(Affine(terms, form.constant // divisor))
    else:
        other = product.args[0] if product.op == "mul" else product
    return other if other * factor is product else None


def in_blocks(node: Expr, axes: Sequence[Axis]) -> tuple[Expr, Expr] | None:
    """If each point sums one block of a long row: the row's size, and a block's length."""
    start, stop, _, term = node.args
    if len(axes) != 1 or stop.op != "min" or stop.reads_memory or (length := stop.args[1]).op != "const":
        return None
    size = stop.args[0] + axes[0].var * length
    count = build.op("floordiv", size + (length.value - 1), length)
    is_whole = (axes[0].start, axes[0].stop, start) == (build.ZERO, count, build.ZERO) and length.value > 0
    return (size, length) if is_whole and all(other.op != "reduce" for other in walk((term,))) else None


def in_pieces(
    axes: tuple[Axis, ...], indices: tuple[Expr, ...], cuts: int = _MOST_CUTS
) -> Iterator[tuple[tuple[Axis, ...], tuple[Expr, ...]]]:
    """The box in parts, within which indices that wrap around or are clamped follow one formula."""
    names = {axis.name for axis in axes}
    for node in reversed(walk(indices) if cuts else ()):
        if node.op not in ("blend", "min", "max") or node.reads_memory or names.isdisjoint(node.free):
            continue
        holds, *sides = cast(tuple[Expr, Expr, Expr], derivatives.choice(node))
        boxes = [narrow(axes, test) for test in (holds, negate(holds))]
        if all(boxes):
            for part, side in zip(boxes, sides, strict=True):
                chosen = Rewriter(lambda other, node=node, side=side: side if other is node else other)  # type: ignore[misc]
                yield from in_pieces(part or (), tuple(map(chosen, indices)), cuts - 1)
            return
    yield axes, indices
