"""Finding the kernels to cut, and copying their inputs and outputs as the program runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import host_view
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Buffer,
    BufferRef,
    Expr,
    For,
    If,
    Kernel,
    Parallel,
    Program,
    Require,
    Stmt,
    build,
    visit,
    walk,
)
from isotach.ir.groups import connected
from isotach.runtime.contract import access_path
from isotach.runtime.layout import is_dense
from isotach.tools.cutout.blobs import BlobStore, Stored
from isotach.tools.cutout.reproducer import Reproducer, Slot, arrange, differing, without_repeats
from isotach.tools.kernel_names import stem
from isotach.tools.snapshot import Snapshot
from isotach.tools.subject import Probes, Subject, Timings, rewrite, to_host


class Captured(NamedTuple):
    # The first kernel of the cut, in the plan.
    site: Kernel
    reproducer: Reproducer


def capture(
    subject: Subject, wanted: Callable[[Kernel], bool], together: bool
) -> tuple[list[Captured], Timings]:
    """Run the call once and put its state back. The cuts come in the order in which they first ran."""
    probes, blobs = Probes(subject), BlobStore()
    found: list[Captured] = []
    mentions = Counter(_mentions(_launched(subject, subject.body)))
    before: dict[int, Stmt] = {}
    after: dict[int, Stmt] = {}
    for run in _runs(subject, subject.body, wanted, together):
        cut = _Cut(subject, run, mentions, blobs, found)
        done = probes.counter()
        is_first = build.op("eq", done, build.ZERO)
        entering = probes.call(cut.enter, *map(BufferRef, cut.existing), *cut.program.scalars, *cut.sizes)
        leaving = probes.call(cut.leave, *map(BufferRef, cut.existing + cut.born))
        before[id(run[0])] = If(is_first, (entering,))
        after[id(run[-1])] = If(is_first, (leaving, Assign(done.value, build.ONE)))

    def probed(stmt: Stmt) -> Iterator[Stmt]:
        yield from filter(None, (before.get(id(stmt)), stmt, after.get(id(stmt))))
        if isinstance(stmt, Allocate):
            # What a kernel leaves unwritten must not be leftovers of this process's memory.
            yield probes.call(_clear, BufferRef(stmt.buffer), writes=(stmt.buffer,))

    timed = subject.prepare(probes, rewrite(subject.body, probed))
    snapshot = Snapshot(subject.call)
    try:
        return found, timed()
    finally:
        snapshot.restore()


def _clear(array: Any) -> None:
    array.fill(0)


def _launched(subject: Subject, block: Block) -> Block:
    return rewrite(block, lambda stmt: [subject.kernel(stmt) if isinstance(stmt, Kernel) else stmt])


def _mentions(block: Block) -> Iterator[str]:
    """Each buffer, once for each statement that names it."""
    for stmt in visit.statements(block):
        yield from visit.buffers_named(stmt)
        yield from visit.buffers_of(walk(visit.own_exprs(stmt)))


def _runs(
    subject: Subject, block: Block, wanted: Callable[[Kernel], bool], together: bool
) -> Iterator[Block]:
    """The statements of each cut: a kernel, or neighbouring ones and the bookkeeping between them."""
    run: list[Stmt] = []
    # What has come since the last kernel. It joins the run if another kernel does.
    waiting: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Kernel) and wanted(stmt):
            run, waiting = [*run, *waiting, stmt], []
            if together:
                continue
        elif together and _may_join(stmt, _launched(subject, (*run, *waiting))):
            waiting.append(stmt)
            continue
        if run:
            yield tuple(run)
        run, waiting = [], []
        for inner in () if isinstance(stmt, Kernel) else visit.blocks(stmt):
            yield from _runs(subject, inner, wanted, together)
    if run:
        yield tuple(run)


def _may_join(stmt: Stmt, earlier: Block) -> bool:
    if isinstance(stmt, Allocate):
        return stmt.buffer not in _mentions(earlier)
    # Ahead of the first kernel these would only bring in inputs that no kernel needs.
    return isinstance(stmt, Assign | Require) and any(isinstance(other, Kernel) for other in earlier)


def free_variables(block: Block) -> tuple[Expr, ...]:
    """What the statements read before they assign it."""
    free: dict[Expr, None] = {}
    assigned: set[str] = set()
    for stmt in block:
        own = set(assigned)
        nodes = visit.nodes((stmt,))
        own.update(node.value.var for node in nodes if node.op == "reduce")
        for inner in visit.statements(stmt.body if isinstance(stmt, Kernel) else ()):
            if isinstance(inner, Assign):
                own.add(inner.name)
            elif isinstance(inner, For | Parallel):
                own.update(
                    axis.name for axis in (inner.axes if isinstance(inner, Parallel) else [inner.axis])
                )
        free.update((node, None) for node in nodes if node.op == "var" and node.value not in own)
        if isinstance(stmt, Assign):
            assigned.add(stmt.name)
    return tuple(free)


def _as_arguments(buffers: Sequence[Buffer], touched: Sequence[str]) -> list[Buffer]:
    """The buffers as arguments of one binding, which may overlap wherever they could before."""
    pairs = combinations([buffer for buffer in buffers if buffer.name in touched], 2)
    groups = connected((one.name, other.name) for one, other in pairs if one.may_overlap(other))
    overlaps = {name: number for number, group in enumerate(groups, 1) for name in group}
    return [replace(b, kind="argument", epoch=0, overlap=overlaps.get(b.name, 0)) for b in buffers]


def _fitted(program: Program, slots: Sequence[Slot]) -> Program:
    """Without the promise of a unit stride for arrays, found in mid-call, that turned out to lack one."""
    views = {slot.buffer: slot.view for slot in slots}
    touched = set(visit.buffers_accessed(program.body))

    def fitted(buffer: Buffer) -> Buffer:
        is_checked = buffer.name in views and buffer.name in touched
        holds = not is_checked or is_dense(views[buffer.name], buffer.order or ())
        return buffer if holds else replace(buffer, dense=False)

    return replace(program, buffers=tuple(map(fitted, program.buffers)))


class _Cut:
    """One cut as a program of its own, and the probes that complete it."""

    def __init__(
        self, subject: Subject, run: Block, everywhere: Counter[str], blobs: BlobStore, found: list[Captured]
    ) -> None:
        self._subject, self._blobs, self._found = subject, blobs, found
        self._sites = [stmt for stmt in run if isinstance(stmt, Kernel)]
        table, body = subject.table, _launched(subject, run)
        here = Counter(_mentions(body))
        # A buffer that is made between the kernels and outlives them is an output.
        made = [stmt.buffer for stmt in body if isinstance(stmt, Allocate)]
        self.born = [
            name for name in made if everywhere[name] > here[name] or table[name].kind != "temporary"
        ]
        body = tuple(stmt for stmt in body if not (isinstance(stmt, Allocate) and stmt.buffer in self.born))
        private = dict.fromkeys(stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Allocate))
        self._read, self._written = visit.buffers_read(body), visit.buffers_written(body)
        outside = [name for name in dict.fromkeys(_mentions(body)) if name not in private]
        self.born = [name for name in self.born if name in outside]
        touched = [name for name in outside if name in (*self._read, *self._written, *self.born)]
        self.existing = [name for name in touched if name not in self.born]
        self._measured = [name for name in outside if name not in touched]
        self.sizes = [build.size(name, dim) for name in self._measured for dim in range(table[name].rank)]
        buffers = _as_arguments([table[name] for name in outside], touched) + [
            table[name] for name in private
        ]
        parts = dict.fromkeys(part for site in self._sites for part in stem(site.name).split("+"))
        name = "+".join(parts) if len(self._sites) > 1 else self._sites[0].name
        self.program = Program(name, tuple(buffers), free_variables(body), body)
        self._paths = self._name_paths(outside, touched)
        self._before: dict[str, Stored] = {}
        self._scalars: dict[str, Any] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def _name_paths(self, buffers: list[str], touched: list[str]) -> dict[str, list[str]]:
        """What users call each buffer. Arguments that are one view have become one buffer."""
        paths = {name: [f"%shape of {name}"] for name in buffers if name not in touched}
        for name in sorted(touched, key=lambda name: name != access_path(name)):
            is_taken = any(access_path(name) in others for others in paths.values())
            paths[name] = [name if is_taken else access_path(name)]
        if variant := self._subject.variant:
            names = [array.buffer for array in variant.contract.entry.arrays]
            for name, expected in zip(names, variant.signature.entry, strict=True):
                is_new = not any(name in others for others in paths.values())
                if expected.same_as >= 0 and names[expected.same_as] in touched and is_new:
                    paths[names[expected.same_as]].append(name)
        return paths

    def _store(self, array: Any) -> Stored:
        host = to_host(array)
        return self._blobs.add(host[without_repeats(host.strides)])

    def enter(self, *operands: Any) -> None:
        values = iter(operands)
        for name, array in zip(self.existing, values, strict=False):
            is_fresh = self._subject.table[name].kind != "argument" and name not in self._read
            if not is_fresh or differing(to_host(array), np.zeros((), array.dtype)).any():
                self._before.update(dict.fromkeys(self._paths[name], self._store(array)))
        self._scalars = {var.value: next(values) for var in self.program.scalars}
        for name in self._measured:
            self._shapes[name] = tuple(next(values) for _ in range(self._subject.table[name].rank))

    def leave(self, *operands: Any) -> None:
        arrays = dict(zip(self.existing + self.born, operands, strict=True))
        slots = self._slots(arrays)
        changed = {slot.block for slot in slots if slot.buffer in (*self._written, *self.born)}
        after: dict[str, Stored] = {}
        for slot in slots:
            if slot.buffer is not None and slot.block in changed:
                after.update(dict.fromkeys(self._paths[slot.buffer], self._store(arrays[slot.buffer])))
        subject, site = self._subject, self._sites[0]
        size_class = subject.variant.size_class if subject.variant else None
        options = subject.backend, subject.dispatcher.fma, size_class
        reproducer = Reproducer(
            _fitted(self.program, slots), site.loc, *options, slots, self._scalars, self._before, after
        )
        self._found.append(Captured(site, reproducer))

    def _slots(self, arrays: dict[str, Any]) -> tuple[Slot, ...]:
        table, view_of = self._subject.table, self._subject.call.contract.view_of
        views = {name: view for name, array in arrays.items() if (view := host_view(array) or view_of(array))}
        slots = []
        for (name, view), (strides, block, offset) in zip(
            views.items(), arrange(list(views.values())), strict=True
        ):
            for position, path in enumerate(self._paths[name]):
                slots.append(
                    Slot(
                        path,
                        None if position else name,
                        table[name].dtype,
                        view.shape,
                        strides,
                        block,
                        offset,
                    )
                )
        # Of a buffer that is only measured, nothing but the shape travels.
        for block, (name, shape) in enumerate(self._shapes.items(), len(views)):
            slots.append(
                Slot(self._paths[name][0], name, table[name].dtype, shape, (0,) * len(shape), block, 0)
            )
        return tuple(slots)
