"""Complex numbers in forms that suit vectors: parts in arrays of their own, and magnitudes without a root."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Expr,
    Kernel,
    Names,
    Program,
    Rewriter,
    Stmt,
    Store,
    build,
    visit,
)
from isotach.ir.build import blend, op
from isotach.ir.magnitude import magnitude_parts
from isotach.ir.types import COMPLEX_PART

# `magnitude` and a sum of two squares are each within a few units of the last place.
_DOUBTFUL_UNITS = 64
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _has_complex(program: Program) -> bool:
    return any(buffer.dtype in COMPLEX_PART for buffer in program.buffers)


def compare_squares(program: Program) -> Program:
    """`abs(z) < limit` follows from the squares, unless they are so close that rounding might decide."""
    if not _has_complex(program):
        return program
    rewrite = Rewriter(_by_squares, keep=lambda node: not node.reads_memory)
    return replace(program, body=tuple(visit.map_exprs(stmt, rewrite) for stmt in program.body))


def _by_squares(node: Expr) -> Expr:
    if node.op not in _MIRRORED or node.can_fail:
        return node
    for test, (size, limit) in ((node.op, node.args), (_MIRRORED[node.op], node.args[::-1])):
        if not limit.reads_memory and (parts := magnitude_parts(size)):
            info = np.finfo(limit.dtype)
            margin, far = _DOUBTFUL_UNITS * float(info.eps), 2.0 ** (info.maxexp // 4)
            low, high, near, distant, nan = (
                build.const(value, limit.dtype) for value in (1 - margin, 1 + margin, 1 / far, far, math.nan)
            )
            # The square of an extreme limit would overflow or lose bits, and nothing compares with NaN.
            target = blend(op("and", op("gt", limit, near), op("lt", limit, distant)), limit * limit, nan)
            square = parts[0] * parts[0] + parts[1] * parts[1]
            below, above = op("lt", square, target * low), op("gt", square, target * high)
            return blend(op("or", below, above), below if test in ("lt", "le") else above, node)
    return node


def split_complex(program: Program) -> Program:
    """A temporary that only kernels see keeps its real parts under its name, and the rest in a twin."""
    if not _has_complex(program):
        return program
    whole: set[str] = set()
    for stmt in visit.outer_statements(program.body):
        whole.update(load.value for load in visit.loads(visit.own_exprs(stmt)))
        whole.update(() if isinstance(stmt, Allocate | Kernel) else visit.buffers_named(stmt))
    for stmt in visit.statements(program.body):
        if isinstance(stmt, Store):
            whole.update(load.value for load in visit.loads(stmt.indices))
    names, table = Names("part."), program.buffer_table()
    twins = {
        buffer.name: names.fresh("imag")
        for buffer in program.buffers
        if buffer.kind == "temporary" and buffer.dtype in COMPLEX_PART and buffer.name not in whole
    }
    for name, twin in twins.items():
        table[name] = replace(table[name], dtype=COMPLEX_PART[table[name].dtype])
        table[twin] = replace(table[name], name=twin)

    def loaded(node: Expr) -> Expr:
        if node.op != "load" or node.value not in twins:
            return node
        both = (node.value, twins[node.value])
        return build.complex_(*(build.load(name, table[name].dtype, node.args) for name in both))

    def split(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            stmt = visit.map_blocks(visit.map_own_exprs(stmt, read), split)
            if isinstance(stmt, Allocate) and stmt.buffer in twins:
                yield from (replace(stmt, buffer=twins[stmt.buffer]), stmt)
            elif isinstance(stmt, Store) and stmt.buffer in twins:
                # The imaginary part may need the real one that is about to be overwritten.
                held = build.var(names.fresh("held"), table[stmt.buffer].dtype)
                yield Assign(held.value, build.imag(stmt.value), loc=stmt.loc)
                yield replace(stmt, value=build.real(stmt.value))
                yield replace(stmt, buffer=twins[stmt.buffer], value=held)
            else:
                yield stmt

    read = Rewriter(loaded, keep=lambda node: not node.reads_memory)
    return replace(program, buffers=tuple(table.values()), body=tuple(split(program.body)))
