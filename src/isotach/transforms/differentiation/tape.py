"""How the way back gets the values that statements have read: again from where they are, or from a copy.

Statements are visited from the last to the first, so what overwrites a value is known when it is asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from isotach.analysis.dependence import position
from isotach.analysis.footprints import always_evaluated, disjoint, footprint, span
from isotach.analysis.stages import Access, Stage, Sweep, shared_sweeps
from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Expr,
    For,
    If,
    Parallel,
    Rebind,
    Stmt,
    While,
    axis_name,
    build,
    visit,
    walk,
)
from isotach.ir.affine import at_most
from isotach.ir.types import INDEX
from isotach.transforms.differentiation.changes import edges
from isotach.transforms.differentiation.dataflow import is_steady, memory_of, names_in, rehearsal, writes
from isotach.transforms.differentiation.emission import filled, stage
from isotach.transforms.differentiation.markers import Context


@dataclass
class Level:
    """A loop of a sweep."""

    # The number of the iteration, on the way there and on the way back.
    there: Expr
    back: Expr
    axis: Axis | None
    # A bound on the number of iterations, and the statement in the body that measures it.
    most: Expr | None = None
    probes: list[Stmt] = field(default_factory=list)


@dataclass
class _Nest:
    """The outermost loop of a sweep, within which a copy has room for every iteration."""

    written: set[str]
    # The stages by the ids of their statements, and the place of each among them.
    stages: dict[int, Stage] = field(default_factory=dict)
    places: dict[Stage, int] = field(default_factory=dict)
    levels: list[Level] = field(default_factory=list)
    ahead: list[Stmt] = field(default_factory=list)
    # The bounds on sizes that only a rehearsal can find.
    measured: dict[str, None] = field(default_factory=dict)


class Tape:
    def __init__(self, context: Context, changing: Container[str]) -> None:
        self._context, self._changing = context, changing
        # For each name, the later stages that write it. None stands for any other statement.
        self._later: dict[str, list[Stage | None]] = {}
        # The copies that are made later, and hold what a name holds here.
        self.copies: dict[str, str] = {}
        # All that later statements and the way back read.
        self.needed: set[str] = set()
        self._saves: list[Stmt] = []
        self._nest: _Nest | None = None

    @property
    def in_sweep(self) -> bool:
        return self._nest is not None

    def saves(self) -> list[Stmt]:
        """What must be done at this point of the way there, for the values that have been asked for."""
        saves, self._saves = self._saves, []
        return saves

    def overwrite(self, stmt: Stmt) -> None:
        """Go back past a statement."""
        if self._nest is None:
            self._note(stmt, self._stage(stmt) if isinstance(stmt, Parallel) else None)

    def _note(self, stmt: Stmt, writer: Stage | None) -> None:
        names = list(writes((stmt,)))
        for name in (*names, *(map(memory_of, names) if isinstance(stmt, Allocate | Rebind) else ())):
            self._later.setdefault(name, []).append(writer)
            self.copies.pop(name, None)

    def overwrite_all(self, loop: Stmt) -> None:
        for stmt in visit.statements((loop,)):
            if not visit.blocks(stmt):
                self._note(stmt, None)

    def _stage(self, nest: Parallel) -> Stage:
        return self._nest.stages[id(nest)] if self._nest else Stage(nest.axes, nest.body, (), nest.loc, {})

    @contextmanager
    def branch(self) -> Iterator[None]:
        """The copies that one side makes are its own."""
        before = dict(self.copies)
        yield
        self.copies = {name: copy for name, copy in self.copies.items() if before.get(name) == copy}

    def enter(self, loop: For | While, level: Level) -> None:
        """Go back into a loop whose iterations will not be run again."""
        if self._nest is None:
            self._nest = _Nest(set())
            self._survey((loop,), (), self._nest, in_while=False)
        self._nest.levels.append(level)

    def _survey(self, block: Block, sweeps: tuple[Sweep, ...], nest: _Nest, in_while: bool) -> None:
        for stmt in block:
            if isinstance(stmt, If | For | While):
                own = (Sweep(stmt.axis, stmt.backward, stmt.loc),) if isinstance(stmt, For) else ()
                for inner in visit.blocks(stmt):
                    self._survey(inner, sweeps + own, nest, in_while or isinstance(stmt, While))
                continue
            if isinstance(stmt, Parallel):
                nest.stages[id(stmt)] = Stage(stmt.axes, stmt.body, sweeps, stmt.loc, {})
                nest.places[nest.stages[id(stmt)]] = len(nest.places)
            elif isinstance(stmt, Allocate):
                nest.written.add(memory_of(stmt.buffer))
            self._note(stmt, None if in_while else nest.stages.get(id(stmt)))
            nest.written.update(writes((stmt,)))

    def leave(self, loop: Block) -> Block:
        """The loop, which has its saves in it now, after all that those need."""
        nest = self._nest
        assert nest is not None
        nest.levels.pop()
        if nest.levels:
            return loop
        self._nest = None
        if not nest.measured:
            return (*nest.ahead, *loop)

        def without_probes(block: Block) -> Iterator[Stmt]:
            kept = (stmt for stmt in block if not (isinstance(stmt, Assign) and stmt.name in nest.measured))
            return (visit.map_blocks(stmt, without_probes) for stmt in kept)

        zeros = (Assign(name, build.ZERO, loc=loop[0].loc) for name in nest.measured)
        return (
            *zeros,
            *rehearsal(loop, set(nest.measured), self._context),
            *nest.ahead,
            *without_probes(loop),
        )

    def reader(self, stmt: Stmt, out: list[Stmt], mask: Expr = build.TRUE) -> Callable[[Expr], Expr]:
        """A function from what the statement evaluates to the same on the way back, which `out` is."""
        own = self._stage(stmt) if isinstance(stmt, Parallel) else None
        known: dict[Expr, Expr] = {}
        # The nodes that are sure to be evaluated, each with the points at which it is.
        sure = (stmt,) if own is None else own.statements if own.results else own.statements[-1:]
        roots = (root for inner in sure for root in visit.own_exprs(inner))
        certain = dict.fromkeys((node for root in roots for node in always_evaluated(root)), mask)
        certain |= dict.fromkeys(always_evaluated(mask), build.TRUE)
        # Sizes and bounds may not read memory, so the numbers behind them go into variables.
        inside = (visit.nodes((stmt,)) if own else walk(visit.own_exprs(stmt))) if self._nest else ()
        sizing = {
            name for node in inside if node.dtype == INDEX and not node.reads_memory for name in node.free
        }

        def is_settled(node: Expr) -> bool:
            if node not in known and node.op == "load" and not self._is_stable(node, own):
                if (copied := self._by_points(node, own, certain.get(node), recall, stmt.loc)) is None:
                    copied = self._by_buffer(node, own, recall, stmt.loc)
                known[node] = copied
            return node in known

        def recall(root: Expr) -> Expr:
            for node in walk((root,), is_settled):
                if node.op in ("var", "size"):
                    known[node] = self._number(node, out, stmt.loc, node.value in sizing)
                else:
                    self.needed.update([node.value] * (node.op == "load"))
                    args = tuple(known[arg] for arg in node.args)
                    known[node] = node if args == node.args else build.rebuild(node, args)
            return known[root]

        return recall

    def _is_stable(self, load: Expr, reader: Stage | None) -> bool:
        writers = self._later.get(load.value, ())
        if writers and not (reader and is_steady(reader, self._changing)):
            return False
        for writer in reversed(writers):
            if not (reader and writer and is_steady(writer, self._changing)):
                return False
            read = Access(load.value, load.args)
            for store in writer.stores:
                is_apart = store.buffer != read.buffer or disjoint(writer, store, reader, read)
                if not (is_apart or self._comes_first(writer, store, reader, read)):
                    return False
        return True

    def _comes_first(self, writer: Stage, store: Access, reader: Stage, read: Access) -> bool:
        """Whether a sweep stores each element, if at all, before it reads that."""
        shared = shared_sweeps(writer, reader)
        for depth, sweep in enumerate(reader.sweeps[:shared]):
            inner = (other.axis.name for one in (writer, reader) for other in one.sweeps[depth:])
            varying = writer.local_names.union(reader.local_names, inner)
            stored, loaded = (position(access, sweep.axis.name, varying) for access in (store, read))
            if stored and not loaded and stored.track.scale == 1 and store.indices:
                # A sum over the past, as in a convolution or a triangular solve.
                reach, front = (
                    footprint(reader, read, depth + 1)[stored.track.dim],
                    store.indices[stored.track.dim],
                )
                gap = int(depth + 1 < shared or not self._is_before(writer, reader))
                ends = reach and ((front + gap, reach.first) if sweep.backward else (reach.last + gap, front))
                return bool(ends and at_most(*ends))
            if not (stored and loaded and stored.track == loaded.track):
                return False
            if stored.offset != loaded.offset:
                return (stored.offset > loaded.offset) != sweep.backward
        return bool(shared) and self._is_before(writer, reader)

    def _is_before(self, first: Stage, second: Stage) -> bool:
        return self._nest is not None and self._nest.places[first] < self._nest.places[second]

    def _is_swept(self, name: str) -> bool:
        return self._nest is not None and name in self._nest.written

    def whole(self, name: str, loc: Location | None) -> str:
        """A buffer that holds on the way back what this one holds here."""
        context = self._context
        if name not in self._later:
            self.needed.add(name)
            return name
        if name not in self.copies:
            buffer, shape = context.table[name], context.shape(name)
            copy = self.copies[name] = context.temporary("saved", buffer.dtype, buffer.rank)
            if name in context.shapes:
                context.shapes[copy] = shape
            (self._nest.ahead if self._nest else self._saves).extend(
                filled(context, copy, shape, context.element(name), loc)
            )
            self.needed |= {name, *names_in(shape)}
        return self.copies[name]

    def _number(self, node: Expr, out: list[Stmt], loc: Location | None, is_sizing: bool) -> Expr:
        name = node.value if node.op == "var" else memory_of(node.value[0])
        if node.op == "size" and node.value[0] in self._context.shapes:
            return node
        if name not in self._later:
            self.needed.add(name)
            return node
        if self._is_swept(name):
            return self.number_in_sweep(node, out, loc, is_sizing)
        copy = self.copies.get(name) if node.op == "var" else None
        if copy is None:
            copy = self._context.names.fresh("saved")
            (self._nest.ahead if self._nest else self._saves).append(Assign(copy, node, loc=loc))
            self.copies.update({name: copy} if node.op == "var" else {})
            self.needed.add(name)
        return build.var(copy, node.dtype)

    def number_in_sweep(
        self, node: Expr, out: list[Stmt], loc: Location | None, is_sizing: bool = False
    ) -> Expr:
        value = self._record(node, (), (), build.TRUE, loc)
        if node.dtype != INDEX and not is_sizing:
            return value
        variable = build.var(self._context.names.fresh("saved"), node.dtype)
        out.append(Assign(variable.value, value, loc=loc))
        return variable

    def _by_points(
        self,
        load: Expr,
        own: Stage | None,
        mask: Expr | None,
        recall: Callable[[Expr], Expr],
        loc: Location | None,
    ) -> Expr | None:
        """A copy of what each point loads, if that is surely in bounds and may be less than the buffer."""
        axes = own.axes if own else ()
        shape = self._context.shape(load.value)
        is_edge = edges(tuple((axis.start, axis.stop) for axis in axes))
        # An axis that the code fixes may well run along all of its dimension.
        is_thin = len(axes) < len(load.args) or any(
            is_short and axis.stop - axis.start not in shape
            for axis, is_short in zip(axes, is_edge, strict=True)
        )
        if (
            mask is None
            or load.value in self.copies
            or not (self._is_swept(load.value) or (is_thin and not self._nest))
        ):
            return None
        return self._record(load, axes, [axis.var - recall(axis.start) for axis in axes], mask, loc)

    def _by_buffer(
        self, load: Expr, own: Stage | None, recall: Callable[[Expr], Expr], loc: Location | None
    ) -> Expr:
        indices = [recall(index) for index in load.args]
        if not self._is_swept(load.value):
            return build.load(self.whole(load.value, loc), load.dtype, indices)
        shape, point, axes, inside = self._context.shape(load.value), list(load.args), [], []
        for dim, index in enumerate(load.args):
            if index.reads_memory or index.can_fail or not (own and index.free.isdisjoint(own.local_names)):
                axes.append((dim, Axis(axis_name(dim), build.ZERO, shape[dim])))
                point[dim] = axes[-1][1].var
            else:
                inside += [build.compare("ge", index, 0), build.compare("lt", index, shape[dim])]
        element = build.load(load.value, load.dtype, point)
        return self._record(
            element, [axis for _, axis in axes], [indices[dim] for dim, _ in axes], build.all_of(inside), loc
        )

    def _record(
        self, value: Expr, axes: Sequence[Axis], at: Sequence[Expr], mask: Expr, loc: Location | None
    ) -> Expr:
        """Save a value at each point, in each iteration. Gives its load for the point `at`."""
        context, levels = self._context, self._nest.levels if self._nest else []
        name = context.temporary("saved", value.dtype, len(levels) + len(axes))
        for level in levels:
            count = level.axis.stop - level.axis.start if level.axis else level.there
            level.most = level.most or self._most(count) or self._measured(level.there + 1, level.probes, loc)
        sizes = [axis.stop - axis.start for axis in axes]
        if self._nest:
            sizes = [self._most(size) or self._measured(size, self._saves, loc) for size in sizes]
        shape = (*(level.most for level in levels if level.most), *sizes)
        (self._nest.ahead if self._nest else self._saves).append(Allocate(name, shape, loc=loc))
        there = (*(level.there for level in levels), *(axis.var - axis.start for axis in axes))
        self._saves.append(stage(axes, build.load(name, value.dtype, there), value, loc, mask))
        self.needed |= names_in((value, mask, *there, *shape))
        return build.load(name, value.dtype, (*(level.back for level in levels), *at))

    def _most(self, size: Expr) -> Expr | None:
        """A bound on a size that can be worked out ahead of the nest."""
        nest = self._nest
        assert nest is not None
        axes = {level.axis.name: level.axis for level in nest.levels if level.axis}
        counters = (level.there.value for level in nest.levels if not level.axis)
        found = span(size, axes, nest.written.union(axes, counters))
        return found.last if found and nest.written.isdisjoint(names_in((found.last,))) else None

    def _measured(self, size: Expr, probes: list[Stmt], loc: Location | None) -> Expr:
        assert self._nest is not None
        most = self._context.variable("most")
        self._nest.measured[most.value] = None
        probes.append(Assign(most.value, build.op("max", most, size), loc=loc))
        return most
