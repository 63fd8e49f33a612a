"""Turn outer loops over elements, rows or levels into single kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from isotach.analysis.dependence import halos
from isotach.analysis.footprints import span
from isotach.analysis.regions import Region, measured
from isotach.analysis.stages import Stage, find_overlaps, is_regular, to_stages
from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    For,
    If,
    Kernel,
    Names,
    Parallel,
    Program,
    Require,
    Rewriter,
    Stmt,
    Store,
    While,
    build,
    substitution,
    visit,
    walk,
)
from isotach.transforms.align import align
from isotach.transforms.carrying import in_place
from isotach.transforms.columns import as_sweeps
from isotach.transforms.exits import without_exits
from isotach.transforms.lanes import for_vectors
from isotach.transforms.merge import merge_block
from isotach.transforms.parallelisation import Paralleliser, is_short, mentions
from isotach.transforms.privatisation import privatised
from isotach.transforms.speculation import raises_as_checks, speculated
from isotach.transforms.structuring import jumps
from isotach.transforms.temporaries import split_temporaries
from isotach.transforms.totals import without_totals

_FIT_FOR_KERNELS = (Kernel, Parallel, Store, Assign, Require, Allocate, If, While, For, Break, Continue)


def outline_loops(program: Program) -> Program:
    """A time loop stays in the plan, where it can be interrupted and each of its kernels is threaded."""
    if not any(isinstance(stmt, For) for stmt in visit.outer_statements(program.body)):
        return program
    outliner = _Outliner(program)
    body = tuple(outliner.block(program.body))
    # A kernel takes these on entry, also where the loop would have been the first to assign them.
    unset = [var for var in outliner.exchanged if var not in program.scalars]
    zeroes = tuple(Assign(var.value, build.const(0, var.dtype), loc=outliner.exchanged[var]) for var in unset)
    outlined = replace(program, buffers=tuple(outliner.table.values()), body=zeroes + body)
    # What new sweeps carry between iterations may now be seen to stay within their kernel.
    return split_temporaries(outlined, "swept.") if outliner.has_outlined else outlined


def may_outline(loop: For) -> bool:
    inside = list(visit.statements((loop,)))
    is_fit = all(isinstance(stmt, _FIT_FOR_KERNELS) and not _waits(stmt) for stmt in inside)
    return is_fit and _walks_arrays(loop, inside)


def moves_on(element: Expr, axis: Axis) -> bool:
    """Whether each step along the axis leads to a new element, as `t % 3` or `t // 1000` does not."""
    return axis.var in walk(element.args, lambda node: node.op in ("mod", "floordiv", "and", "shr"))


def _waits(loop: Stmt) -> bool:
    """Whether only another thread can end a `while`. The plan looks for that, and a kernel does not."""
    if not isinstance(loop, While):
        return False
    inside = list(visit.statements((loop,)))
    changing = {stmt.name for stmt in inside if isinstance(stmt, Assign)}
    changing |= {stmt.axis.name for stmt in inside if isinstance(stmt, For)}
    tests = (stmt.condition for stmt in inside if isinstance(stmt, While | If))
    return not any(test.reads_memory or test.free & changing for test in tests)


class _Nest(NamedTuple):
    before: list[Allocate]
    kernel: Kernel
    # The types of the variables that the plan uses too.
    shared: dict[str, str]


def _loads(block: Block) -> Counter[str]:
    """How many statements may see each buffer's contents."""
    counts: Counter[str] = Counter()
    for stmt in visit.statements(block):
        named = () if isinstance(stmt, Store | Allocate) else visit.buffers_named(stmt)
        counts.update({*named, *(load.value for load in visit.loads(visit.own_exprs(stmt)))})
    return counts


class _Outliner:
    def __init__(self, program: Program) -> None:
        self.table = program.buffer_table()
        self._mentions = mentions(program.body)
        self._names = Names("loop.")
        self._program, self._name = program, program.name
        self.has_outlined = False
        self.exchanged: dict[Expr, Location | None] = {}

    @cached_property
    def _loads(self) -> Counter[str]:
        return _loads(self._program.body)

    @cached_property
    def _changing(self) -> set[str]:
        body = self._program.body
        loops = (stmt.axis.name for stmt in visit.outer_statements(body) if isinstance(stmt, For))
        return visit.rebound(body).union(loops)

    def block(self, block: Block) -> list[Stmt]:
        out: list[Stmt] = []
        changed = False
        for stmt in block:
            outlined = self._loop(stmt) if isinstance(stmt, For) else None
            changed = changed or outlined is not None
            out += outlined or [stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, self.block)]
        self.has_outlined |= changed
        return merge_block(out, self.table) if changed else out

    def _loop(self, loop: For) -> list[Stmt] | None:
        outside = self._mentions - mentions((loop,))
        outlined = self._outlined(loop, outside) if may_outline(loop) else self._as_sweep(loop, outside)
        outlined = outlined or self._before_its_exits(loop, outside)
        if outlined and any(_has_serial_work(stmt) for stmt in outlined if isinstance(stmt, Kernel)):
            return self._speculated(loop, outside, outlined)
        return outlined

    def _speculated(self, loop: For, outside: Counter[str], in_order: list[Stmt]) -> list[Stmt] | None:
        own = [stmt.buffer for stmt in visit.statements((loop,)) if isinstance(stmt, Allocate)]
        twins = {name: self._names.fresh("twin") for name in own if not outside[name]}
        self.table |= {twin: replace(self.table[name], name=twin) for name, twin in twins.items()}
        (hopeful,) = raises_as_checks(visit.rename_buffers((loop,), twins))
        assert isinstance(hopeful, For)
        if not may_outline(hopeful) or not (nest := self._nest(hopeful, outside, is_speculative=True)):
            return in_order
        if _repeats_a_grid(loop.axis, nest.kernel.body):
            return None
        rest: list[Stmt] = []
        if nest.shared and (apart := without_totals(hopeful, nest.shared, self.table, self._names)):
            self._loads.update(allocate.buffer for allocate in apart.terms)
            work, totals = (
                self._nest(apart.work, outside, is_speculative=True),
                self._outlined(apart.totals, outside),
            )
            if work and totals:
                nest, rest = work._replace(before=apart.terms + work.before), totals
        return speculated(nest.before, nest.kernel, rest, in_order, self.table, self._names) or in_order

    def _before_its_exits(self, loop: For, outside: Counter[str]) -> list[Stmt] | None:
        if not ((parted := without_exits(loop, self._names)) and may_outline(parted.loop)):
            return None
        outlined = self._outlined(parted.loop, outside + mentions((*parted.before, *parted.after)))
        if outlined is None:
            return None
        self._mentions = outside + mentions((*parted.before, parted.loop, *parted.after))
        return [*parted.before, *outlined, *self.block(parted.after)]

    def _as_sweep(self, loop: For, outside: Counter[str]) -> list[Stmt] | None:
        """Copying what a loop carries pays only if the columns then go through it on their own."""
        if not may_outline(replace(loop, body=loop.body[:-1])):
            return None
        is_over_levels = any(moves_on(load, loop.axis) for load in visit.loads(visit.nodes(loop.body)))
        if not (is_over_levels and (found := in_place(loop, self._program, self._names))):
            return None
        if any(outside[name] for name in found.twins):
            return None
        self.table |= {twin.name: twin for twin in found.twins.values()}
        outlined = self._outlined(found.loop, outside, must_tile=True)
        return outlined and [*found.before, *outlined]

    def _outlined(self, loop: For, outside: Counter[str], must_tile: bool = False) -> list[Stmt] | None:
        """`outside` counts the mentions in the rest of the program."""
        if not (nest := self._nest(loop, outside)) or self._may_outrun_a_check(nest.kernel):
            return None
        if (must_tile or any(map(_is_worth_threads, visit.statements((loop,))))) and not self._is_tileable(
            nest
        ):
            return None
        return [*nest.before, *self._exchanging(nest.kernel, nest.shared)]

    def _may_outrun_a_check(self, kernel: Kernel) -> bool:
        """A column may go through a whole sweep before the next begins, and fails on an early iteration."""
        sweeps = (s for s in visit.statements(kernel.body) if isinstance(s, For) and is_regular(s))
        return any(
            all(stage.axes for stage in stages)
            and any(stage.can_fail for stage in stages)
            and any(
                stage.trusts_checks or any(self.table[w.buffer].kind == "argument" for w in stage.writes)
                for stage in stages
            )
            for stages in (to_stages((sweep,), {}) for sweep in sweeps)
        )

    def _nest(self, loop: For, outside: Counter[str], is_speculative: bool = False) -> _Nest | None:
        inside = list(visit.statements((loop,)))
        allocations = [stmt for stmt in inside if isinstance(stmt, Allocate)]
        if any(outside[a.buffer] or self.table[a.buffer].kind != "temporary" for a in allocations):
            return None
        # The two sides of a branch may each make a number of one name.
        arrays = [allocate.buffer for allocate in allocations if not self._is_number(allocate)]
        if len(set(arrays)) < len(arrays) or measured((loop,)).intersection(a.buffer for a in allocations):
            return None
        needs = visit.read_before_assigned((loop,), set())
        shared = {
            s.name: s.value.dtype
            for s in inside
            if isinstance(s, Assign) and (outside[s.name] or s.name in needs)
        }
        (nest,) = _propagated(tuple(_unwrapped((loop,))), set(shared))
        anew = _made_for_each_point(nest)
        before, nest = self._with_bounded_allocations(nest)
        if before is None:
            return None
        assert isinstance(nest, For)
        paralleliser = Paralleliser(self.table, self._names, is_speculative)
        body = paralleliser.parallelised((nest,), mentions((nest,)) + Counter(list(shared)))
        if is_speculative and not shared and _has_columns(body):
            read, written = _loads((loop,)), visit.buffers_written((nest,))
            unread = {n for n in written if self.table[n].kind == "temporary" and read[n] == self._loads[n]}
            if own := privatised(nest, before, anew, unread, self._changing, self.table, self._names):
                (apart,) = paralleliser.parallelised((own.loop,), mentions((own.loop,)))
                if isinstance(apart, Parallel) and apart.axes[: len(own.axes)] == own.axes:
                    before, body = own.allocations, (apart,)
        kept, body = as_sweeps(body, paralleliser)
        return _Nest(before + kept, Kernel(self._name, tuple(map(for_vectors, body)), loc=loop.loc), shared)

    def _is_number(self, allocate: Allocate) -> bool:
        return not allocate.shape and not self.table[allocate.buffer].dtype.startswith("complex")

    def _with_bounded_allocations(self, nest: Stmt) -> tuple[list[Allocate] | None, Stmt]:
        """Allocate ahead of the loop as much as any iteration needs. Single numbers become variables."""
        inside = list(visit.statements((nest,)))
        varying = {s.name for s in inside if isinstance(s, Assign)} | {
            s.axis.name for s in inside if isinstance(s, For)
        }
        hoisted: list[Allocate] = []
        numbers: dict[str, Expr] = {}
        unbounded = False

        def without(block: Block, axes: dict[str, Axis]) -> Iterator[Stmt]:
            nonlocal unbounded
            for stmt in block:
                if not isinstance(stmt, Allocate):
                    own = [stmt.axis] if isinstance(stmt, For) and _nears_its_bound(stmt) else []
                    inner = axes | {axis.name: axis for axis in own}
                    yield visit.map_blocks(stmt, lambda body, inner=inner: without(body, inner))  # type: ignore[misc]
                elif self._is_number(stmt):
                    fresh = build.var(self._names.fresh("number"), self.table[stmt.buffer].dtype)
                    number = numbers.setdefault(stmt.buffer, fresh)
                    yield Assign(number.value, build.const(0, number.dtype), loc=stmt.loc)
                else:
                    spans = [span(length, axes, varying) for length in stmt.shape]
                    unbounded = unbounded or None in spans or any(length.can_fail for length in stmt.shape)
                    hoisted.append(replace(stmt, shape=tuple(found.last for found in spans if found)))

        (result,) = without((nest,), {})
        (result,) = _as_variables((result,), numbers)
        return (None if unbounded else hoisted), result

    def _is_tileable(self, nest: _Nest) -> bool:
        kernel, private = nest.kernel, {allocate.buffer for allocate in nest.before}
        if not all(map(is_regular, kernel.body)):
            return False
        stages = to_stages(kernel.body, find_overlaps(kernel.body, self.table))
        # The axes of a level's temporaries have other names than those of the arrays that they come from.
        align(region := Region(kernel, {}, stages, private, self.table))
        return any(halos(region.stages, axis.name, ()) for axis in region.stages[0].axes)

    def _exchanging(self, kernel: Kernel, shared: dict[str, str]) -> list[Stmt]:
        """Variables that the plan uses too go in and come out through buffers of rank 0."""
        loc = kernel.loc
        before: list[Stmt] = []
        after: list[Stmt] = []
        enter: list[Stmt] = []
        leave: list[Stmt] = []
        inner = {name: build.var(self._names.fresh("carried"), dtype) for name, dtype in shared.items()}
        for name, dtype in shared.items():
            self.exchanged[build.var(name, dtype)] = loc
            cell = self._names.fresh("cell")
            self.table[cell] = Buffer(cell, dtype, 0, "temporary", (), True)
            before.append(Allocate(cell, (), loc=loc))
            enter.append(Assign(inner[name].value, build.var(name, dtype), loc=loc))
            leave.append(Parallel((), (Store(cell, (), inner[name], loc=loc),), loc=loc))
            after.append(Assign(name, build.load(cell, dtype, ()), loc=loc))

        def renamed(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, Assign) and stmt.name in inner:
                    stmt = replace(stmt, name=inner[stmt.name].value)
                yield visit.map_blocks(stmt, renamed)

        read = substitution(inner)
        body = [visit.map_exprs(stmt, read) for stmt in renamed(kernel.body)]
        return [*before, replace(kernel, body=(*enter, *body, *leave)), *after]


def _is_worth_threads(stmt: Stmt) -> bool:
    """Whether a statement loops over two dimensions or more, counting that of a reduction."""
    if not isinstance(stmt, Parallel) or not stmt.axes:
        return False
    return len(stmt.axes) > 1 or any(node.op == "reduce" for node in visit.nodes(stmt.body))


def _has_serial_work(kernel: Kernel) -> bool:
    """Whether its checks, or a time loop around its nests, may be what keeps it from running in parallel."""
    if not all(map(is_regular, kernel.body)):
        return True
    return any(stage.can_fail and stage.sweeps and not stage.axes for stage in to_stages(kernel.body, {}))


def _nears_its_bound(loop: For) -> bool:
    """One that a `break` ends may have any huge bound, unless that is an array's size."""
    stop = loop.axis.stop
    is_modest = is_short(loop.axis) if stop.op == "const" else not stop.free
    return is_modest or not jumps(loop.body, Break)


def _made_for_each_point(loop: Stmt) -> set[str]:
    """Not what an outer loop of the nest makes, since its inner loop may carry values in that."""
    assert isinstance(loop, For)
    rest = [stmt for stmt in loop.body if not isinstance(stmt, Allocate)]
    if len(rest) == 1 and isinstance(rest[0], For):
        return _made_for_each_point(rest[0])
    return {stmt.buffer for stmt in visit.statements(loop.body) if isinstance(stmt, Allocate)}


def _has_columns(body: Block) -> bool:
    """Whether it holds loops that only neighbouring iterations side by side could put into vectors."""
    (loop,) = body
    while isinstance(loop, For) and len(loop.body) == 1:
        (loop,) = loop.body
    inside = list(visit.statements(loop.body)) if isinstance(loop, For) else []
    has_sums = any(node.op == "reduce" and node.value.lanes > 1 for node in visit.nodes(inside))
    return any(isinstance(stmt, For | While) for stmt in inside) and not has_sums


def _repeats_a_grid(axis: Axis, body: Block) -> bool:
    """Whether it is a time loop around nests over a grid, which are better as kernels of their own."""
    nests = [stmt for stmt in visit.statements(body) if isinstance(stmt, Parallel) and stmt.axes]
    is_moving = any(
        axis.name in index.free
        for nest in nests
        for _, indices in Stage((), nest.body, (), None, {}).accesses
        for index in indices or ()
    )
    return any(len(nest.axes) > 1 for nest in nests) and isinstance(body[0], For) and not is_moving


def _walks_arrays(loop: For, inside: list[Stmt]) -> bool:
    """Whether the loop picks elements, and holds no whole-array work that is the same on every iteration."""
    moving = {loop.axis.name}
    for stmt in inside:
        if isinstance(stmt, Assign) and stmt.value.free & moving:
            moving.add(stmt.name)
        elif isinstance(stmt, For) and (stmt.axis.start.free | stmt.axis.stop.free) & moving:
            moving.add(stmt.axis.name)

    def picks(block: Block) -> bool:
        indices = [index for node in visit.nodes(block) if node.op == "load" for index in node.args]
        for stmt in visit.statements(block):
            if isinstance(stmt, Store | Parallel):
                indices += stmt.indices if isinstance(stmt, Store) else visit.own_exprs(stmt)
        return any(index.free & moving for index in indices)

    scratch = {stmt.buffer for stmt in inside if isinstance(stmt, Allocate)}
    has_short_repeats = False
    for nest in (stmt for stmt in inside if isinstance(stmt, Parallel) and stmt.axes):
        if not (picks((nest,)) or scratch.intersection(visit.buffers_accessed((nest,)))):
            if len(nest.axes) > 1 or not is_short(nest.axes[0]):
                return False
            has_short_repeats = True
    if has_short_repeats:
        return any(moves_on(load, loop.axis) for load in visit.loads(visit.nodes(loop.body)))
    return picks(loop.body)


def _unwrapped(block: Block) -> Iterator[Stmt]:
    for stmt in block:
        if isinstance(stmt, Kernel):
            yield from stmt.body
        else:
            yield visit.map_blocks(stmt, _unwrapped)


def _propagated(block: Block, shared: set[str]) -> Block:
    """Replace variables that only name arithmetic on loop counters, so that indices show their form."""
    assignments = Counter(stmt.name for stmt in visit.statements(block) if isinstance(stmt, Assign))
    values: dict[str, Expr] = {}

    def uses(statements: Block, name: str) -> int:
        return mentions(statements)[name]

    def rest(statements: Block) -> Iterator[Stmt]:
        for place, stmt in enumerate(statements):
            stmt = visit.map_own_exprs(stmt, substitution(values))
            if (
                isinstance(stmt, Assign)
                and assignments[stmt.name] == 1
                and stmt.name not in shared
                and not (stmt.value.reads_memory or stmt.value.can_fail)
                and stmt.value.free.isdisjoint(assignments)
                and uses(statements[place + 1 :], stmt.name) == total[stmt.name]
            ):
                values[stmt.name] = stmt.value
            else:
                yield visit.map_blocks(stmt, rest)

    total = mentions(block)
    return tuple(rest(block))


def _as_variables(block: Block, numbers: dict[str, Expr]) -> Block:
    if not numbers:
        return block
    read = Rewriter(lambda node: numbers.get(node.value, node) if node.op == "load" else node)

    def assigned(statements: Block) -> Iterator[Stmt]:
        for stmt in statements:
            if isinstance(stmt, Store) and stmt.buffer in numbers:
                yield Assign(numbers[stmt.buffer].value, stmt.value, loc=stmt.loc)
            elif (
                isinstance(stmt, Parallel)
                and not stmt.axes
                and numbers.keys() & set(visit.buffers_written(stmt.body))
            ):
                yield from assigned(stmt.body)
            else:
                yield visit.map_blocks(stmt, assigned)

    return tuple(visit.map_exprs(stmt, read) for stmt in assigned(block))
