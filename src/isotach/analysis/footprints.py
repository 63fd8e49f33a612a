"""The boxes of elements that accesses reach, and what can be proved about two of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from isotach.analysis.stages import Access, Stage, shared_sweeps
from isotach.ir import Axis, Expr, build, substitute, walk
from isotach.ir.affine import Affine, affine, at_most, difference


class Span(NamedTuple):
    """The least and the greatest value, both included."""

    first: Expr
    last: Expr


def span(index: Expr, axes: Mapping[str, Axis], varying: Collection[str]) -> Span | None:
    """Bounds on an index as `axes` run; None if it depends on memory or on other `varying` variables."""
    if index.reads_memory:
        return None
    if index.free.isdisjoint(varying):
        return Span(index, index)
    form = affine(index)
    first = last = Affine({}, form.constant)
    for term, factor in form.terms.items():
        ends = _term_span(term, axes, varying)
        if ends is None:
            return None
        low, high = ends if factor > 0 else ends[::-1]
        first, last = first.plus(affine(low), factor), last.plus(affine(high), factor)
    return Span(build.from_affine(first), build.from_affine(last))


def _term_span(term: Expr, axes: Mapping[str, Axis], varying: Collection[str]) -> Span | None:
    if term.free.isdisjoint(varying):
        return Span(term, term)
    if term.op == "var" and term.value in axes:
        axis = axes[term.value]
        start, stop = span(axis.start, axes, varying), span(axis.stop, axes, varying)
        return Span(start.first, stop.last - 1) if start and stop else None
    if term.op in ("min", "max"):
        a, b = (span(arg, axes, varying) for arg in term.args)
        pick = build.minimum if term.op == "min" else build.maximum
        return Span(pick(a.first, b.first), pick(a.last, b.last)) if a and b else None
    if term.op == "blend":
        a, b = (span(arg, axes, varying) for arg in term.args[1:])
        return Span(build.minimum(a.first, b.first), build.maximum(a.last, b.last)) if a and b else None
    return None


def footprint(stage: Stage, access: Access, fixed_sweeps: int = 0) -> list[Span | None]:
    """A span per dimension, while the outermost `fixed_sweeps` sweeps stand still."""
    assert access.indices is not None
    running = stage.all_axes[fixed_sweeps:] + stage.inner_axes
    axes = {axis.name: axis for axis in running}
    # Two loops of one point may use the same variable with other bounds.
    axes = {name: axis for name, axis in axes.items() if all(a == axis for a in running if a.name == name)}
    varying = stage.local_names.union(axis.name for axis in running)
    return [span(index, axes, varying) for index in access.indices]


def always_evaluated(value: Expr) -> list[Expr]:
    """The nodes that are reached through no guard and no reduction; operands come first."""
    inner = walk((value,), lambda node: node.op in ("reduce", "select"))
    return list(dict.fromkeys((*(part for node in inner for part in (*node.args, node)), value)))


def fills_its_box(stage: Stage, fixed_sweeps: int = 0, buffer: str | None = None) -> bool:
    """Whether the only store, or that to `buffer`, reaches each element of its footprint from one point."""
    store = stage.store if buffer is None else stage.result(buffer)
    if store is None:
        return False
    running = stage.all_axes[fixed_sweeps:]
    names = frozenset(axis.name for axis in running)
    if any(not bound.free.isdisjoint(names) for axis in running for bound in (axis.start, axis.stop)):
        return False
    used: list[str] = []
    for index in store.indices:
        if index.reads_memory or not index.free.isdisjoint(stage.local_names - names):
            return False
        moving = [(term, factor) for term, factor in affine(index).terms.items() if term.free & names]
        if moving:
            term, factor = moving[0]
            if len(moving) > 1 or term.op != "var" or factor != 1:
                return False
            used.append(term.value)
    return sorted(used) == sorted(names)


def contains(outer: Sequence[Span | None], inner: Sequence[Span | None]) -> bool:
    return all(
        big is not None
        and small is not None
        and at_most(big.first, small.first)
        and at_most(small.last, big.last)
        for big, small in zip(outer, inner, strict=True)
    )


def whole(shape: Sequence[Expr]) -> list[Span | None]:
    return [Span(build.ZERO, length - 1) for length in shape]


def covers(writer: Stage, other: Stage, access: Access) -> bool:
    """Whether `writer` stores all that `access` of `other` reaches, in one iteration of shared sweeps."""
    if (store := writer.result(access.buffer)) is None or access.indices is None:
        return False
    if (store.indices, writer.axes, writer.sweeps) == (access.indices, other.axes, other.sweeps):
        return not any(index.reads_memory for index in (*access.indices, *writer.bounds))
    fixed = shared_sweeps(writer, other)
    return fills_its_box(writer, fixed, store.buffer) and contains(
        footprint(writer, Access(store.buffer, store.indices), fixed), footprint(other, access, fixed)
    )


def unwritten_in_sweep(reader: Stage, read: Access, writers: Sequence[Stage]) -> list[Span | None]:
    """A read's footprint, less what one of `writers` has stored earlier in the reader's sweep."""
    box = footprint(reader, read)
    if len(reader.sweeps) != 1 or read.indices is None:
        return box
    (sweep,) = reader.sweeps
    name, start, stop = sweep.axis
    for writer in writers:
        store = writer.result(read.buffer)
        if writer.sweeps != reader.sweeps or store is None or not fills_its_box(writer, 0, read.buffer):
            continue
        dim = next(dim for dim, index in enumerate(store.indices) if name in index.free)
        lag = difference(store.indices[dim], read.indices[dim])
        behind = lag is not None and (lag < 0 if sweep.backward else lag > 0)
        if (
            lag
            and behind
            and _contains_across(footprint(writer, Access(store.buffer, store.indices)), box, dim)
        ):
            edge = substitute(read.indices[dim], {name: stop - 1 if sweep.backward else start})
            box[dim] = Span(edge + lag + 1, edge) if sweep.backward else Span(edge, edge + lag - 1)
            break
    return box


def cover_together(stored: Sequence[Sequence[Span | None]], box: Sequence[Span | None]) -> bool:
    """Whether full boxes cover another between them, each taking a slice off one of its ends."""
    rest, unused = list(box), list(stored)
    while not any(contains(other, rest) for other in unused):
        cuts = ((other, dim, _shorn(other, rest, dim)) for other in unused for dim in range(len(rest)))
        found = next((cut for cut in cuts if cut[2]), None)
        if found is None:
            return False
        unused.remove(found[0])
        rest[found[1]] = found[2]
    return True


def _shorn(cut: Sequence[Span | None], box: Sequence[Span | None], dim: int) -> Span | None:
    """What is left of the box along `dim`, if `cut` takes in one of its ends. An empty cut takes nothing."""
    mine, theirs = box[dim], cut[dim]
    if mine is None or theirs is None or not _contains_across(cut, box, dim):
        return None
    if at_most(theirs.first, mine.first) and not at_most(theirs.last + 1, mine.first):
        return Span(theirs.last + 1, mine.last)
    if at_most(mine.last, theirs.last) and not at_most(mine.last + 1, theirs.first):
        return Span(mine.first, theirs.first - 1)
    return None


def _contains_across(outer: Sequence[Span | None], inner: Sequence[Span | None], dim: int) -> bool:
    return contains([*outer[:dim], *outer[dim + 1 :]], [*inner[:dim], *inner[dim + 1 :]])


def disjoint(stage: Stage, access: Access, other: Stage, theirs: Access, fixed_sweeps: int = 0) -> bool:
    """Whether two accesses to one buffer certainly meet in no element."""
    if access.indices is None or theirs.indices is None:
        return False
    pairs = zip(footprint(stage, access, fixed_sweeps), footprint(other, theirs, fixed_sweeps), strict=True)
    return any(a and b and (at_most(a.last + 1, b.first) or at_most(b.last + 1, a.first)) for a, b in pairs)
