"""Gathers, packed into vectors from scalar loads ahead of the loop that uses them.

Left alone, gcc loads a vector of indices and takes it apart again, and gives the loop as many lanes as the
narrowest type would fill. That runs slower than scalar code, and takes seconds to compile.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from isotach.analysis.stages import Stage
from isotach.backends.c.values import Memory, ValueWriter
from isotach.ir import Expr, Rewriter, build, substitution, visit
from isotach.ir.types import BOOL, FLOATS, INTEGERS, ITEMSIZE
from isotach.schedule.scratch import CACHE_LINE

# PACK fills one cache line from its two halves, with stores as wide as the loads that follow.
DEFINITIONS = """\
#define ITEMS(...) __VA_ARGS__
#define PUT(T, bytes, to, ...) { typedef T V __attribute__((vector_size(bytes), may_alias)); \\
  *(V *)(to) = (V){__VA_ARGS__}; }
#ifdef __AVX512F__
#define PACK(T, to, low, high) PUT(T, 64, to, ITEMS low, ITEMS high)
#else
#define PACK(T, to, low, high) PUT(T, 32, to, ITEMS low) PUT(T, 32, (char *)(to) + 32, ITEMS high)
#endif
"""


class Packing(NamedTuple):
    # The row, reading each packed value from the array of that name, at the variable `lane`.
    stage: Stage
    values: dict[str, Expr]
    lane: str


def pack(stage: Stage, writer: ValueWriter) -> Packing | None:
    """Take a row's gathers out of it, and masks narrower than its numbers. None if it has neither."""
    (axis,) = stage.axes
    loads = [node for node in stage.nodes if node.op == "load"]
    if not any(_is_narrow(load, writer.memory) or _is_gather(load, axis.name) for load in loads):
        return None
    written, private = {write.buffer for write in stage.writes}, stage.local_names - {axis.name}

    def is_packable(node: Expr) -> bool:
        wanted = _is_gather(node, axis.name) or _is_narrow(node, writer.memory)
        return wanted and axis.name in node.free and _is_known_ahead(node, written, private)

    found = [node for node in _always_evaluated(stage, is_packable) if is_packable(node)]
    sizes = [ITEMSIZE[node.dtype] for node in found if _is_gather(node, axis.name) and node.dtype != BOOL]
    if not sizes and any(node.dtype == BOOL for node in found):
        sizes = [ITEMSIZE[node.dtype] for node in stage.nodes if node.dtype in FLOATS]
    if not sizes or min(sizes) < 4 or any(node.dtype.startswith("complex") for node in found):
        return None
    lane, values, stand_ins = writer.fresh("l"), {}, {}
    for node in found:
        name = writer.fresh("packed")
        values[name] = build.cast(node, f"int{8 * min(sizes)}") if node.dtype == BOOL else node
        stand_ins[node] = build.cast(build.load(name, values[name].dtype, (build.var(lane),)), node.dtype)
    # From the top down, as a gather holds narrow loads that may also be packed.
    inner = Rewriter(lambda node: _with_operands(node, stand_ins), keep=stand_ins.__contains__)
    body = (visit.map_exprs(stmt, lambda root: stand_ins.get(root) or inner(root)) for stmt in stage.body)
    return Packing(stage.with_body(body), values, lane)


def _with_operands(node: Expr, stand_ins: dict[Expr, Expr]) -> Expr:
    args = tuple(stand_ins.get(arg, arg) for arg in node.args)
    return node if args == node.args else build.rebuild(node, args)


def _is_gather(node: Expr, axis: str) -> bool:
    return node.op == "load" and any(axis in load.free for load in visit.loads(node.args))


def _is_narrow(node: Expr, memory: Mapping[str, Memory]) -> bool:
    """A mask, or an entry of a table that is compared at full width."""
    if node.op == "cast" and node.dtype == "int64":
        return node.args[0].op == "load" and node.args[0].dtype in INTEGERS
    return node.op == "load" and memory[node.value].dtype == BOOL


def _is_known_ahead(node: Expr, written: Collection[str], private: frozenset[str]) -> bool:
    return node.free.isdisjoint(private) and all(load.value not in written for load in visit.loads((node,)))


def _always_evaluated(stage: Stage, is_leaf: Callable[[Expr], bool]) -> list[Expr]:
    found: dict[Expr, None] = {}
    pending = [expr for stmt in stage.body for expr in visit.own_exprs(stmt)][::-1]
    while pending:
        node = pending.pop()
        if node not in found and node.reads_memory:
            found[node] = None
            if not is_leaf(node):
                pending += node.args[:1] if node.op == "select" else node.args[::-1]
    return list(found)


def write_packed(writer: ValueWriter, packing: Packing, first: Expr, lanes: int) -> None:
    """Declare and fill the arrays, for the points from `first` on."""
    moves = [substitution({packing.stage.axes[0].name: first + lane}) for lane in range(lanes)]
    for name, value in packing.values.items():
        kind, per_line = writer.printer.type(value.dtype), CACHE_LINE // ITEMSIZE[value.dtype]
        items = [writer.value(move(value)) for move in moves]
        # PACK fills a whole line, also for fewer lanes.
        writer.line(f"{kind} {name}[{max(lanes, per_line)}] __attribute__((aligned({CACHE_LINE})));")
        for start in range(0, lanes, per_line):
            line = items[start : start + per_line]
            low, high = ", ".join(line[: per_line // 2]), ", ".join(line[per_line // 2 :])
            writer.line(f"PACK({kind}, {name} + {start}, ({low}), ({high}))")
        writer.memory[name] = Memory(name, value.dtype, (build.ONE,))
