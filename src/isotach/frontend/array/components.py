"""Large arrays whose contiguous dimensions are short, as a vector's components are, get code of their own."""

from __future__ import annotations

from collections.abc import Mapping

from isotach.analysis.cost import COMPONENTS
from isotach.frontend.array.layout import Layout
from isotach.frontend.array.shape_environment import ShapeEnvironment
from isotach.frontend.specialisation import is_short
from isotach.ir import Block, Expr, Parallel, Store, build, visit, walk


def compile_in(body: Block, layouts: Mapping[str, Layout], shapes: ShapeEnvironment) -> None:
    """Make those lengths constants. The code for other lengths is kept from serving such arrays."""
    stops = [a.stop for stmt in visit.statements(body) if isinstance(stmt, Parallel) for a in stmt.axes]
    stops += (node.args[1] for node in visit.nodes(body) if node.op == "reduce")
    counted = set(walk(map(shapes.canonical, stops)))
    counted -= set(walk(map(shapes.canonical, _late_exponents(body))))
    for name, layout in layouts.items():
        sizes = [build.size(name, dim) for dim in layout.order]
        if len(sizes) < 2 or any(shapes.epoch(size) != 0 for size in sizes):
            continue
        for size in map(shapes.canonical, sizes[:-1]):
            if size.op == "const" and 1 < size.value <= COMPONENTS:
                continue
            if size not in counted or not shapes.decide(is_short(size, sizes)):
                break
            shapes.unify(size, build.const(shapes.example(size)))


def _late_exponents(body: Block) -> list[Expr]:
    """What may become a constant exponent once arrays are inlined. `pow` would then round another way."""
    found = [node.args[1] for node in visit.nodes(body) if node.op == "pow" and node.args[1].reads_memory]
    values = (stmt.value for stmt in visit.statements(body) if isinstance(stmt, Store))
    return found and found + [value for value in values if not value.reads_memory]
