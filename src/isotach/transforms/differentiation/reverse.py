"""Reverse mode: the statements, with what they save, and then their adjoints from the last to the first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    Parallel,
    Rebind,
    Return,
    Stmt,
    While,
    box,
    build,
    substitution,
    visit,
)
from isotach.ir.groups import rebound_together
from isotach.ir.types import FLOATS
from isotach.transforms.differentiation.adjoints import Adjoints
from isotach.transforms.differentiation.changes import image
from isotach.transforms.differentiation.checkpoints import Budget, Checkpoints
from isotach.transforms.differentiation.dataflow import (
    Slicer,
    exposed,
    memory_of,
    mentioned,
    reads,
    renamed,
    twins,
    variables,
    writes,
)
from isotach.transforms.differentiation.emission import filled, joined, parts, single_store, stage, zero
from isotach.transforms.differentiation.levels import Course, by_levels, courses
from isotach.transforms.differentiation.markers import Boundary, Context, Linearisation, Port
from isotach.transforms.differentiation.pullback import Pullback
from isotach.transforms.differentiation.sweeps import changes_few_numbers
from isotach.transforms.differentiation.tape import Level, Tape


class Reverse:
    def __init__(
        self, whole: Block, active: frozenset[str], sweeps: Iterable[str], context: Context, budget: Budget
    ) -> None:
        """`whole` is in normal form, and has its boundaries."""
        self._whole, self._active, self._sweeps, self._context = whole, active, frozenset(sweeps), context
        self._written = written = writes(whole)
        counts = Counter(stmt.name for stmt in visit.statements(whole) if isinstance(stmt, Assign))
        once = {stmt.name for stmt in whole if isinstance(stmt, Assign) and counts[stmt.name] == 1}
        once -= {
            *visit.read_before_assigned(whole, set()),
            *writes(s for s in visit.statements(whole) if isinstance(s, HostCall | Fetch)),
        }
        self._changing = {name for name in written if name not in context.shapes and name not in once}
        self._numbers = variables(whole)
        self._numbers |= {
            s.name: build.var(s.name, s.value.dtype) for s in visit.statements(whole) if isinstance(s, Assign)
        }
        self._courses = dict(self._plain_sweeps(whole))
        swept: dict[str, set[int]] = {}
        for name, course in (item for plain in self._courses.values() for item in plain.items()):
            swept.setdefault(name, set()).add(course.dim)
        self._adjoints = Adjoints(context, self._numbers, swept)
        self._pullback = Pullback(context, self._adjoints, active, whole)
        self._slicer, self._tape = Slicer(context), Tape(context, self._changing)
        self._budget = budget._replace(memory=budget.memory // max(self._time_loops(whole), 1))
        # Whether a statement that nothing needs is left out, as it is in a step that runs again.
        self._is_replay = False

    def _plain_sweeps(self, block: Block) -> Iterator[tuple[str, dict[str, Course]]]:
        """Those that are in no other sweep, by their variables."""
        for stmt in block:
            if self._is_time_loop(stmt) or isinstance(stmt, If):
                yield from (item for inner in visit.blocks(stmt) for item in self._plain_sweeps(inner))
            elif isinstance(stmt, For) and (plain := courses(stmt, self._changing)):
                yield stmt.axis.name, {name: course for name, course in plain.items() if name in self._active}

    def _time_loops(self, block: Block) -> int:
        count = 0
        for stmt in block:
            if self._is_time_loop(stmt) or isinstance(stmt, If):
                count += self._is_time_loop(stmt) and not self._active.isdisjoint(writes((stmt,)))
                count += sum(map(self._time_loops, visit.blocks(stmt)))
        return count

    def _is_time_loop(self, stmt: Stmt) -> bool:
        if isinstance(stmt, While):
            return not changes_few_numbers(stmt)
        return isinstance(stmt, For) and stmt.axis.name not in self._sweeps

    def statements(self) -> Block:
        begin, *body, end = self._whole
        assert isinstance(begin, Boundary) and isinstance(end, Boundary)
        swapped = {name for group in rebound_together(visit.statements(body)) for name in group}
        context, adjoints, margins = self._context, self._adjoints, list[Stmt]()
        direct = [
            port
            for port in begin.ports
            if self._is_whole(port)
            and port.element.value not in swapped
            and adjoints.keep_in((port.element.value, 0), port.partner.value)
        ]
        # A cotangent counts as it is on entry.
        copies = twins(
            (
                load.value
                for port in end.ports
                for load in visit.loads([port.partner])
                if load.value in self._written
            ),
            context,
        )
        first = [
            stmt
            for name, copy in copies.items()
            for stmt in filled(context, copy, context.shape(name), context.element(name), begin.loc)
        ]
        for port in end.ports:
            self._about(end)
            (seed,) = visit.own_exprs(renamed([Return(port.partner)], copies, context)[0])
            self._pullback.seed(port.axes, port.element, seed, adjoints.recall)
        there = self._block(tuple(body))
        self._about(begin)
        for port in direct:
            adjoints.flush((port.element.value, 0), margins)
        adjoints.out += margins
        for port in begin.ports:
            if port not in direct:
                self._gradient(port)
        return (*first, *self._tape.saves(), *there, *adjoints.out)

    def _is_whole(self, port: Port) -> bool:
        element, context = port.element, self._context
        is_plain = (
            element.op == "load" and element.dtype in FLOATS and element is context.element(element.value)
        )
        return is_plain and port.dims == context.shapes.get(element.value)

    def _gradient(self, port: Port) -> None:
        adjoints, element = self._adjoints, port.element
        axes = box(map(adjoints.recall, port.dims))
        leaf = element.args[0] if element.op in ("real", "imag") else element
        keys = adjoints.keys([leaf.value])[element.op == "imag" :]
        indices = tuple(map(adjoints.recall, leaf.args))
        values = [
            adjoints.read(key, axes, indices) or zero(part.dtype)
            for key, part in zip(keys, parts(element), strict=False)
        ]
        adjoints.out.append(stage(axes, port.partner, joined(values), adjoints.loc))

    def _about(self, stmt: Stmt, mask: Expr = build.TRUE) -> None:
        adjoints = self._adjoints
        adjoints.loc, adjoints.recall = stmt.loc, self._tape.reader(stmt, adjoints.out, mask)

    def _block(self, block: Block) -> list[Stmt]:
        """Emit the way back, and give the way there."""
        there: list[list[Stmt]] = [self._tape.saves()]
        for stmt in reversed(block):
            done = self._statement(stmt)
            there.append([*self._tape.saves(), *done])
        return [stmt for part in reversed(there) for stmt in part]

    def _statement(self, stmt: Stmt) -> Block:
        tape, written = self._tape, writes((stmt,))
        if isinstance(stmt, If | For | While):
            return self._control(stmt, written)
        names = [*written, *(map(memory_of, written) if isinstance(stmt, Allocate | Rebind) else ())]
        is_kept = not self._is_replay or not tape.needed.isdisjoint(names)
        if is_kept and not isinstance(stmt, Linearisation):
            tape.overwrite(stmt)
        if not self._active.isdisjoint(written):
            self._adjoint(stmt)
        if not is_kept:
            return ()
        tape.needed |= reads(stmt)
        if isinstance(stmt, Rebind):
            tape.needed.update(names)
        return (stmt,)

    def _adjoint(self, stmt: Stmt) -> None:
        adjoints = self._adjoints
        mask, store = (isinstance(stmt, Parallel) and single_store(stmt)) or (build.TRUE, None)
        self._about(stmt, mask)
        match stmt:
            case Parallel() if store:
                self._pullback.store(stmt.axes, mask, visit.element(store), store.value, adjoints.recall)
            case Parallel():
                self._pullback.run(stmt, adjoints.recall)
            case Assign():
                self._pullback.store((), mask, self._numbers[stmt.name], stmt.value, adjoints.recall)
            case Allocate():
                adjoints.forget([stmt.buffer])
            case Rebind():
                adjoints.swap_back(stmt, self._active)
            case Linearisation():
                self._call(stmt)
            case HostCall():
                for name in self._active.intersection(writes((stmt,))):
                    for key in adjoints.keys([name]):
                        adjoints.drop(key)

    def _call(self, call: Linearisation) -> None:
        context, adjoints, recall = self._context, self._adjoints, self._adjoints.recall
        if all(map(adjoints.is_zero, adjoints.keys(call.writes))):
            return
        names: dict[str, str] = {}
        inputs = [
            name for name in visit.buffers_named(call) if name in self._active and name not in call.writes
        ]
        for name in (*call.writes, *inputs):
            element, shape = context.element(name), tuple(map(recall, context.shape(name)))
            own = names[name] = context.temporary("adjoint", element.dtype, len(shape))
            context.shapes[own] = shape
            if name in inputs:
                adjoints.out.append(Allocate(own, shape, loc=call.loc))
                continue
            pairs = zip(adjoints.keys([name]), parts(element), strict=True)
            values = [adjoints.read(key, box(shape), element.args) or zero(part.dtype) for key, part in pairs]
            adjoints.out += filled(context, own, shape, joined(values), call.loc)
            for key in adjoints.keys([name]):
                adjoints.drop(key)
        if inputs:
            adjoints.out += self._recalled(call.rule.reverse(call, names, context), call)
        for name in inputs:
            element = context.element(names[name])
            found = image(box(context.shape(names[name])), element.args)
            assert found is not None
            for key, part in zip(adjoints.keys([name]), parts(element), strict=True):
                adjoints.add(key, found, part, is_inside=True)

    def _recalled(self, back: Block, stmt: Stmt) -> Block:
        """A part of the way back, with copies in place of what is overwritten by the time that it runs."""
        context, numbers = self._context, variables(back)
        recall, own = self._tape.reader(stmt, self._adjoints.out), writes(back)
        names = {}
        for name in sorted(mentioned(back)):
            buffer = name.removeprefix("#")
            if name in numbers and name not in own:
                names[name] = recall(numbers[name]).value
            elif (
                buffer in context.table
                and buffer not in own
                and (name == buffer or buffer not in context.shapes)
            ):
                names[buffer] = self._tape.whole(buffer, stmt.loc)
            else:
                self._tape.needed.add(name)
        return renamed(back, {old: new for old, new in names.items() if old != new}, context)

    # Branches and loops

    def _control(self, stmt: If | For | While, written: dict[str, None]) -> Block:
        tape, adjoints = self._tape, self._adjoints
        inside = mentioned((stmt,))
        wanted = adjoints.nonzero() & inside
        was_replay, self._is_replay = self._is_replay, False
        if wanted.isdisjoint(written):
            if not tape.in_sweep:
                tape.overwrite_all(stmt)
            there: Block = (stmt,)
        else:
            live = self._slicer.live_before(stmt, wanted)
            # The adjoints that pass in or out, and so must be in memory.
            shared = sorted(self._active & inside & live)
            self._about(stmt)
            if isinstance(stmt, If):
                there = self._branch(stmt, sorted(wanted), shared, inside)
            else:
                there = self._loop(stmt, shared, inside)
        self._is_replay = was_replay
        tape.needed |= inside | set(map(memory_of, written))
        return there

    def _flush(self, names: Iterable[str], stmt: Stmt) -> list[Stmt]:
        self._about(stmt)
        for key in self._adjoints.keys(names):
            self._adjoints.flush(key)
        return self._tape.saves()

    def _body(self, block: Block, shared: list[str], stmt: Stmt) -> Block:
        there = self._block(block)
        return (*self._flush(shared, stmt), *there)

    def _branch(self, branch: If, wanted: list[str], shared: list[str], inside: set[str]) -> Block:
        adjoints, tape = self._adjoints, self._tape
        after = self._flush(wanted, branch)
        start, sides, backs = adjoints.state, [], []
        for side in (branch.then, branch.orelse):
            adjoints.state = dict(start)
            with tape.branch(), adjoints.collected() as back:
                sides.append(self._body(side, shared, branch))
                adjoints.settle(sorted(inside.difference(shared)))
            backs.append(tuple(back))
        self._about(branch)
        adjoints.out.append(If(adjoints.recall(branch.condition), backs[0], backs[1], loc=branch.loc))
        return (If(branch.condition, sides[0], sides[1], loc=branch.loc), *after)

    def _loop(self, loop: For | While, shared: list[str], inside: set[str]) -> Block:
        adjoints = self._adjoints
        read = exposed(loop.body, self._changing)
        is_sweep = self._tape.in_sweep or not self._is_time_loop(loop)
        nonzero = adjoints.nonzero()
        # What each iteration writes before it reads has no adjoint to hand to the one before.
        local = [
            name for name in shared if name in self._context.shapes and not (name in read or name in nonzero)
        ]
        plain = self._courses.get(loop.axis.name, {}) if isinstance(loop, For) else {}
        plain = {name: course for name, course in plain.items() if name in shared and name not in local}
        shared = [name for name in shared if name not in local and name not in plain]
        after = self._flush(shared, loop)
        # A swap may give away the memory of an adjoint that is zero, so no iteration can count on it.
        swapped = (name for group in rebound_together(visit.statements(loop.body)) for name in group)
        adjoints.forget(name for name in swapped if name not in shared and name not in nonzero)
        if is_sweep:
            with self._pullback.summing_after(loop):
                there = self._sweep(loop, shared, local, plain)
        else:
            there = self._time_loop(loop, shared)
        adjoints.settle(sorted(inside.difference(shared, plain)))
        return (*there, *after)

    def _sweep(
        self, loop: For | While, shared: list[str], local: list[str], plain: dict[str, Course]
    ) -> Block:
        """Each iteration keeps what its adjoint needs."""
        context, adjoints, tape, loc = self._context, self._adjoints, self._tape, loop.loc
        counter = context.variable("iteration")
        if isinstance(loop, For):
            axis = loop.axis
            start = context.variable("start")
            level = Level(axis.var - axis.start, axis.var - start, axis)
        else:
            axis = Axis(
                context.names.fresh("n"), build.ZERO, tape.number_in_sweep(counter, adjoints.out, loc)
            )
            level = Level(counter, axis.var, None)
        after, ahead = tape.saves(), adjoints.out
        tape.enter(loop, level)
        following = list[Stmt]()
        with adjoints.collected() as back, ExitStack() as stack:
            if plain and isinstance(loop, For):
                stack.enter_context(by_levels(adjoints, loop, plain, ahead, following))
            with adjoints.zero_between_iterations(local, ahead):
                body = self._body(loop.body, shared, loop)
        body = (*level.probes, *body)
        if isinstance(loop, While):
            counting = replace(loop, body=(*body, Assign(counter.value, counter + 1, loc=loc)))
            adjoints.out.append(For(axis, tuple(back), backward=True, loc=loc))
            return (*tape.leave((Assign(counter.value, build.ZERO, loc=loc), counting)), *after)
        there = tape.leave((replace(loop, body=body),))
        self._about(loop)
        axis = Axis(axis.name, adjoints.recall(axis.start), adjoints.recall(axis.stop))
        place = substitution({start.value: axis.start})
        adjoints.out.append(
            For(axis, tuple(visit.map_exprs(s, place) for s in back), not loop.backward, loc=loc)
        )
        adjoints.out += following
        return there

    def _time_loop(self, loop: For | While, shared: list[str]) -> Block:
        """Each iteration runs again just before its adjoint."""
        adjoints, outer = self._adjoints, self._tape
        self._tape, self._is_replay = Tape(self._context, self._changing), True
        with adjoints.collected() as back:
            replay = self._body(loop.body, shared, loop)
        copies, self._tape = self._tape.copies, outer
        checkpoints = Checkpoints(loop, replay, tuple(back), self._context, self._changing, self._budget)
        there, backward = checkpoints.both_ways(copies)
        adjoints.out += self._recalled(backward, loop)
        outer.overwrite_all(loop)
        return there
