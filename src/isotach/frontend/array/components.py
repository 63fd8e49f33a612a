"""Large arrays whose contiguous dimensions are short, as a vector's components are, get code of their own."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from isotach.analysis.cost import COMPONENTS
from isotach.frontend.array.layout import Layout
from isotach.frontend.array.shape_environment import ShapeEnvironment
from isotach.ir import Block, Parallel, build, visit, walk
from isotach.runtime.binding import EXPORTING
from isotach.runtime.layout import LARGE


def compile_in(body: Block, layouts: Mapping[str, Layout], shapes: ShapeEnvironment) -> None:
    """Make those lengths constants. The code for other lengths is kept from serving such arrays."""
    if EXPORTING.get():
        return
    stops = [a.stop for stmt in visit.statements(body) if isinstance(stmt, Parallel) for a in stmt.axes]
    stops += (node.args[1] for node in visit.nodes(body) if node.op == "reduce")
    counted = set(walk(map(shapes.canonical, stops)))
    for name, layout in layouts.items():
        sizes = [build.size(name, dim) for dim in layout.order]
        if len(sizes) < 2 or any(shapes.epoch(size) != 0 for size in sizes):
            continue
        is_large = build.op("ge", prod(sizes, start=build.ONE), build.const(LARGE))
        for size in map(shapes.canonical, sizes[:-1]):
            is_short = build.all_of((build.compare("lt", 1, size), build.compare("le", size, COMPONENTS)))
            if size.op == "const" and is_short is build.TRUE:
                continue
            if size not in counted or not shapes.decide(build.op("and", is_short, is_large)):
                break
            shapes.unify(size, build.const(shapes.example(size)))
