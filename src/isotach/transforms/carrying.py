"""A loop over levels that replaces an array in each, as `flux = flux * t[k]` does, can update it in place.

Without the swap of pointers, the loop can become a sweep.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from isotach.ir import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Names,
    Parallel,
    Program,
    Rebind,
    Stmt,
    Store,
    box,
    build,
    visit,
)


class InPlace(NamedTuple):
    # What gives the carried arrays memory that is the loop's to write.
    before: Block
    loop: For
    # The arrays that each iteration made, and the temporaries that have taken their places.
    twins: dict[str, Buffer]


def in_place(loop: For, program: Program, names: Names) -> InPlace | None:
    """If each iteration ends by handing new arrays on, the loop that copies them instead."""
    if not (loop.body and isinstance(last := loop.body[-1], Rebind)):
        return None
    body, table = loop.body[:-1], program.buffer_table()
    made = {s.buffer: s for s in body if isinstance(s, Allocate) and s.buffer in last.targets}
    source_of = dict(zip(last.targets, last.sources, strict=True))
    changing, read = visit.rebound((loop,)) | {loop.axis.name}, visit.buffers_read(body)
    first: list[Stmt] = []
    copies: list[Stmt] = []
    for new, allocate in made.items():
        shape = allocate.shape
        if visit.loads(shape) or any(not length.free.isdisjoint(changing) for length in shape):
            return None
        # Time levels pass their memory down a chain, of which the oldest gives its own to the new array.
        carried = source_of[new]
        while carried != new:
            swap = Rebind((carried, new), (new, carried), loc=last.loc)
            if carried not in read and carried not in made and carried == source_of[new]:
                # It may have no memory yet.
                first += allocate, swap
            elif carried not in read or carried in made or not _has_shape(carried, allocate, program):
                return None
            elif table[carried].kind != "temporary":
                first += allocate, _copy(new, carried, allocate, table[new]), swap
            copies.append(_copy(carried, source_of[carried], allocate, table[new]))
            carried = source_of[carried]
    if len(made) + len(copies) < len(last.targets):
        return None
    twins = {new: Buffer(names.fresh("next"), table[new].dtype, table[new].rank, "temporary") for new in made}
    renamed = visit.rename_buffers((*body, *copies), {new: twin.name for new, twin in twins.items()})
    is_entered = build.compare("lt", loop.axis.start, loop.axis.stop)
    before = (If(is_entered, tuple(first), loc=loop.loc),) if first else ()
    return InPlace(before, replace(loop, body=renamed), twins)


def _has_shape(name: str, like: Allocate, program: Program) -> bool:
    """A front end swaps only arguments of equal sizes."""
    own = (s for s in visit.outer_statements(program.body) if isinstance(s, Allocate) and s.buffer == name)
    return all(stmt.shape == like.shape for stmt in own)


def _copy(target: str, source: str, like: Allocate, buffer: Buffer) -> Kernel:
    axes = box(like.shape)
    point = tuple(axis.var for axis in axes)
    store = Store(target, point, build.load(source, buffer.dtype, point), loc=like.loc)
    return Kernel("carry", (Parallel(axes, (store,), loc=like.loc),), loc=like.loc)
