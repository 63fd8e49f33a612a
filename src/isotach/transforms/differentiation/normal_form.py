"""The form that reverse mode works on: no kernels and no jumps, and one store in each active `Parallel`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from functools import partial

from isotach.analysis.stages import Stage
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Continue,
    Expr,
    For,
    If,
    Kernel,
    Parallel,
    Program,
    Return,
    Rewriter,
    Stmt,
    Store,
    While,
    build,
    visit,
    walk,
)
from isotach.ir.types import BOOL, FLOATS, INDEX
from isotach.transforms.accumulation import expand_accumulations
from isotach.transforms.differentiation.dataflow import (
    Slicer,
    memory_of,
    names_in,
    point_variables,
    renamed,
    variables,
    writes,
)
from isotach.transforms.differentiation.emission import is_run, kept, reduced, single_store, stage
from isotach.transforms.differentiation.markers import Context
from isotach.transforms.differentiation.sweeps import fits_its_rows, is_sweep, on_slices
from isotach.transforms.distribution import distribute
from isotach.transforms.inline import inline_temporaries
from isotach.transforms.merge import merge_kernels
from isotach.transforms.parallelisation import mentions
from isotach.transforms.planes import split_stacks
from isotach.transforms.reductions import unroll_reductions
from isotach.transforms.structuring import jumps
from isotach.transforms.temporaries import remove_dead_stores, split_temporaries
from isotach.transforms.unrolling import unroll_loops

# The adjoint of each term of an expression repeats the rest of it, so its cost grows as a square.
_MOST_COMPARED, _MOST_INLINED = 128, 96


def written_out(program: Program) -> Program:
    """Both modes must unroll the same reductions, since that decides which of two tied terms counts."""
    return unroll_reductions(program, _MOST_COMPARED)


def simplified(program: Program, context: Context) -> Program:
    """With each value in a temporary of its own, or in none, there is less to store and to differentiate."""
    program = split_stacks(written_out(unroll_loops(expand_accumulations(program))))
    program = distribute(program, lambda stage: not context.is_inner and _has_plain_indices(stage))
    # What is recomputed at each use would be differentiated at each.
    program = remove_dead_stores(split_temporaries(merge_kernels(program)))
    program = inline_temporaries(program, budget=0, most=_MOST_INLINED)
    # The passes will run again, and choose the same names.
    made = [buffer for buffer in program.buffers if buffer.name not in context.table]
    names = {buffer.name: context.temporary("value", buffer.dtype, buffer.rank) for buffer in made}
    return replace(program, body=visit.rename_buffers(program.body, names))


def _has_plain_indices(stage: Stage) -> bool:
    return not any(index.reads_memory for access in stage.accesses for index in access.indices or ())


class NormalForm:
    """Takes kernels apart, and puts together what reverse mode has made of them."""

    def __init__(self, original: Block, context: Context) -> None:
        self._context = context
        # The variables of the loops whose values are all kept for the way back, each with its old name.
        self.sweeps: dict[str, str] = {}
        self._kernels = {
            id(stmt.loc): kernel
            for kernel in visit.outer_statements(original)
            if isinstance(kernel, Kernel)
            for stmt in visit.statements((kernel,))
            if stmt.loc is not None
        }

    def apart(self, body: Block, outputs: Iterable[Expr], given: Container[str]) -> Block:
        """`given` has the names that have a value or memory beforehand."""
        body = tuple(self._dissolved(body, in_kernel=False))
        first, body = self._constants_and_rest(tuple(on_slices(body, self.sweeps, self._context)))
        return (*first, *self._placeholders(body, outputs, given), *body)

    def _placeholders(self, body: Block, outputs: Iterable[Expr], given: Container[str]) -> Iterator[Stmt]:
        """What is made under one condition and used under the same may be saved where it does not exist."""
        context, live, numbers = self._context, names_in(outputs), variables(body)
        Slicer(context, keeps_all=True)(body, live)
        for name in writes(body):
            if name in given or live.isdisjoint((name, memory_of(name))):
                continue
            if name in context.table:
                shape = context.shapes.get(name, (build.ZERO,) * context.table[name].rank)
                yield Allocate(name, shape, loc=body[0].loc)
            elif name in numbers:
                yield Assign(name, build.const(0, numbers[name].dtype), loc=body[0].loc)

    def _dissolved(self, block: Block, in_kernel: bool) -> Iterator[Stmt]:
        context = self._context
        for stmt in block:
            if isinstance(stmt, Kernel):
                private = {name: context.names.fresh("own") for name in visit.assigned(stmt.body)}
                yield from self._dissolved(renamed(stmt.body, private, context), in_kernel=True)
                continue
            if isinstance(stmt, Parallel | For):
                bounds = [bound for bound in visit.own_exprs(stmt) if bound.reads_memory or bound.can_fail]
                named = {bound: context.variable("bound") for bound in bounds}
                yield from (Assign(variable.value, bound, loc=stmt.loc) for bound, variable in named.items())
                stmt = visit.map_own_exprs(stmt, lambda bound, named=named: named.get(bound, bound))  # type: ignore[misc]
            if isinstance(stmt, Assign) and any(node.op == "reduce" for node in walk((stmt.value,))):
                # Outside a kernel, it would be interpreted.
                stages: list[Stmt] = []
                stmt = replace(stmt, value=kept(context, stages, (), stmt.value, stmt.loc))
                yield from stages
            if isinstance(stmt, For):
                sweeps = in_kernel or is_sweep(stmt)
                if not sweeps and (fits := fits_its_rows(stmt, context)):
                    swept, stepped = (tuple(self._loop(stmt, in_kernel, way)) for way in (True, False))
                    yield If(fits, swept, stepped, loc=stmt.loc)
                else:
                    yield from self._loop(stmt, in_kernel, sweeps)
            elif isinstance(stmt, Parallel):
                yield stmt
            elif not isinstance(stmt, Return):  # In mid-program, that only follows a call that raises.
                stmt = visit.map_blocks(stmt, lambda inner: self._dissolved(inner, in_kernel))
                yield from self._without_jumps(stmt) if isinstance(stmt, While) else (stmt,)

    def _loop(self, loop: For, in_kernel: bool, sweeps: bool) -> Iterator[Stmt]:
        name = self._context.names.fresh("n")
        if sweeps:
            self.sweeps[name] = loop.axis.name if in_kernel else ""
        body = self._dissolved(renamed(loop.body, {loop.axis.name: name}, self._context), in_kernel)
        return self._without_jumps(replace(loop, axis=loop.axis._replace(name=name), body=tuple(body)))

    def _without_jumps(self, loop: For | While) -> Iterator[Stmt]:
        loc = loop.loc
        if not jumps(loop.body):
            yield loop
            return
        goes_on, is_running = (self._context.variable(stem, BOOL) for stem in ("goes_on", "running"))

        def flagged(block: Block) -> Iterator[Stmt]:
            for position, stmt in enumerate(block):
                if isinstance(stmt, Break | Continue):
                    flags = (is_running, goes_on) if isinstance(stmt, Break) else (is_running,)
                    yield from (Assign(flag.value, build.FALSE, loc=loc) for flag in flags)
                    return
                if jumps((stmt,)):
                    yield visit.map_blocks(stmt, flagged)
                    yield If(is_running, tuple(flagged(block[position + 1 :])), loc=loc)
                    return
                yield stmt

        body = (Assign(is_running.value, build.TRUE, loc=loc), *flagged(loop.body))
        if not jumps(loop.body, Break):
            yield replace(loop, body=body)
            return
        yield Assign(goes_on.value, build.TRUE, loc=loc)
        if isinstance(loop, For) and loop.axis.name in self.sweeps:
            yield replace(loop, body=(If(goes_on, body, loc=loc),))
            return
        *before, last = _as_while(replace(loop, body=body), self._context)
        assert isinstance(last, While)
        yield from (*before, replace(last, condition=build.select(goes_on, last.condition, build.FALSE)))

    def _constants_and_rest(self, body: Block) -> tuple[list[Stmt], Block]:
        """Index arithmetic moves out of the way, so that boxes can be compared, and shapes are noted."""
        context = self._context
        inside = list(visit.statements(body))
        counts = Counter(name for stmt in inside if not visit.blocks(stmt) for name in writes((stmt,)))
        shapes = dict.fromkeys((stmt.buffer, stmt.shape) for stmt in inside if isinstance(stmt, Allocate))
        allocations = Counter(name for name, _ in shapes)
        loops = {stmt.axis.name for stmt in inside if isinstance(stmt, For)}
        changing = {name for name in counts if name not in context.table}
        changing |= set(map(memory_of, allocations))
        for name in context.table:
            if memory_of(name) not in changing:
                context.shapes[name] = context.shape(name)
        values: dict[Expr, Expr] = {}
        rewrite = Rewriter(lambda node: values.get(node, node))
        needs = visit.read_before_assigned(body, set())
        first: list[Stmt] = []

        def is_fixed(value: Expr) -> bool:
            return not (value.reads_memory or value.can_fail) and changing.isdisjoint(names_in((value,)))

        def has_one_shape(stmt: Allocate) -> bool:
            is_known = all(is_fixed(size) and loops.isdisjoint(size.free) for size in stmt.shape)
            return is_known and allocations[stmt.buffer] == 1

        def rest(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                stmt = (
                    visit.map_exprs(stmt, rewrite)
                    if isinstance(stmt, Parallel)
                    else visit.map_own_exprs(stmt, rewrite)
                )
                if (
                    isinstance(stmt, Assign)
                    and counts[stmt.name] == 1
                    and stmt.name not in needs
                    and is_fixed(stmt.value)
                ):
                    if loops.isdisjoint(stmt.value.free):
                        changing.remove(stmt.name)
                        first.append(stmt)
                        continue
                    if stmt.value.dtype == INDEX:
                        values[build.var(stmt.name)] = stmt.value
                elif isinstance(stmt, Allocate) and has_one_shape(stmt):
                    context.shapes[stmt.buffer] = stmt.shape
                    for dim, size in enumerate(stmt.shape):
                        values[build.size(stmt.buffer, dim)] = build.maximum(size, 0)
                yield stmt if isinstance(stmt, Parallel) else visit.map_blocks(stmt, rest)

        return first, tuple(rest(body))

    def with_numbers_ahead(self, block: Block, active: set[str]) -> Iterator[Stmt]:
        """Arithmetic on parameters leaves the stages, so that its adjoint takes one sum over their points."""
        for stmt in block:
            if not (isinstance(stmt, Parallel) or (isinstance(stmt, For) and stmt.axis.name in self.sweeps)):
                yield visit.map_blocks(stmt, lambda inner: self.with_numbers_ahead(inner, active))
                continue
            inside, nodes = list(visit.statements((stmt,))), visit.nodes((stmt,))
            own = {*writes(inside), *(node.value.var for node in nodes if node.op == "reduce")}
            own.update(s.axis.name for s in inside if isinstance(s, For))
            own.update(axis.name for s in inside if isinstance(s, Parallel) for axis in s.axes)
            uniform = {
                node
                for node in nodes
                if node.dtype in FLOATS
                and node.op not in ("var", "cast")
                and not (
                    node.reads_memory or node.can_fail or node.free & own or active.isdisjoint(node.free)
                )
            }
            used = (
                *(a for n in nodes if n not in uniform for a in n.args),
                *(e for s in inside for e in visit.own_exprs(s)),
            )
            numbers = {
                n: self._context.variable("factor", n.dtype) for n in dict.fromkeys(used) if n in uniform
            }
            active.update(variable.value for variable in numbers.values())
            yield from (Assign(variable.value, node, loc=stmt.loc) for node, variable in numbers.items())
            yield visit.map_exprs(stmt, partial(_with_variables, numbers)) if numbers else stmt

    def in_lockstep(self, block: Block, active: frozenset[str]) -> Block:
        """The loops that each point runs become loops around masked stages, where they are active."""
        out: list[Stmt] = []
        for stmt in block:
            if not isinstance(stmt, Parallel):
                out.append(visit.map_blocks(stmt, lambda inner: self.in_lockstep(inner, active)))
            elif single_store(stmt) or is_run(stmt) or active.isdisjoint(visit.buffers_written(stmt.body)):
                out.append(stmt)
            else:
                body = tuple(self._counted(stmt.body))
                places = {
                    build.var(name, dtype): kept(
                        self._context, out, stmt.axes, build.const(0, dtype), stmt.loc
                    )
                    for name, dtype in visit.assigned(body).items()
                }
                self._masked(_in_memory(body, places), stmt.axes, build.TRUE, out)
        return tuple(out)

    def _counted(self, block: Block) -> Iterator[Stmt]:
        """Only `while` loops, and no jumps."""
        for stmt in block:
            stmt = visit.map_blocks(stmt, self._counted)
            for part in self._without_jumps(stmt) if isinstance(stmt, For | While) else (stmt,):
                yield from _as_while(part, self._context) if isinstance(part, For) else (part,)

    def _masked(self, block: Block, axes: tuple[Axis, ...], mask: Expr, out: list[Stmt]) -> None:
        context = self._context
        for stmt in block:
            loc = stmt.loc
            if not isinstance(stmt, If | While):
                out.append(
                    Parallel(axes, (stmt if mask is build.TRUE else If(mask, (stmt,), loc=loc),), loc=loc)
                )
                continue
            holds = kept(context, out, axes, build.select(mask, stmt.condition, build.FALSE), loc)
            if isinstance(stmt, If):
                self._masked(stmt.then, axes, holds, out)
                self._masked(stmt.orelse, axes, build.op("and", mask, build.op("not", holds)), out)
                continue
            goes_on, body = context.variable("goes_on", BOOL), list[Stmt]()
            self._masked(stmt.body, axes, holds, body)
            body.append(stage(axes, holds, build.select(holds, stmt.condition, build.FALSE), loc))
            for place in (out, body):
                place.append(
                    Assign(goes_on.value, reduced(context, place, "or", axes, axes, holds, loc), loc=loc)
                )
            out.append(While(goes_on, tuple(body), loc=loc))

    def together(self, whole: Block, name: str) -> Block:
        """Stages and sweeps go into kernels, together where they came from one stencil."""
        everywhere = mentions(whole)

        def is_fit(stmt: Stmt) -> bool:
            if not (isinstance(stmt, For) and self.sweeps.get(stmt.axis.name)):
                return isinstance(stmt, Parallel)
            own, assigned = mentions((stmt,)), visit.assigned((stmt,)).keys() - point_variables((stmt,))
            made = [inner.buffer for inner in visit.statements(stmt.body) if isinstance(inner, Allocate)]
            is_closed = all(own[name] == everywhere[name] for name in (*assigned, *made))
            return is_closed and assigned.isdisjoint(visit.read_before_assigned((stmt,), set()))

        def grouped(block: Block) -> list[Stmt]:
            out: list[Stmt] = []
            origin: Kernel | None = None
            for stmt in block:
                if isinstance(stmt, Allocate) and origin and _may_go_first(stmt, out[-1]):
                    out.insert(-1, stmt)
                    continue
                if not is_fit(stmt):
                    out.append(stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, grouped))
                    origin = None
                    continue
                kernel = self._kernels.get(id(stmt.loc))
                if origin and kernel in (origin, None) and isinstance(last := out[-1], Kernel):
                    out[-1] = replace(last, body=(*last.body, self._named(stmt)))
                else:
                    out.append(
                        Kernel(
                            kernel.name if kernel else name, (self._named(stmt),), loc=(kernel or stmt).loc
                        )
                    )
                    origin = (
                        kernel
                        if kernel and len(visit.buffers_written((kernel,))) + (len(kernel.body) > 1) > 1
                        else None
                    )
            return out

        return tuple(grouped(whole))

    def _named(self, stmt: Stmt) -> Stmt:
        """A sweep gets its own name back, by which it fuses."""
        if not isinstance(stmt, For):
            return stmt
        stmt = replace(stmt, body=tuple(map(self._named, stmt.body)))
        inside = list(visit.statements(stmt.body))
        taken = {axis.name for s in inside if isinstance(s, Parallel) for axis in s.axes}
        taken |= {s.axis.name for s in inside if isinstance(s, For)}
        if not (old := self.sweeps.get(stmt.axis.name)) or old in taken:
            return stmt
        body = renamed(stmt.body, {stmt.axis.name: old}, self._context)
        return replace(stmt, axis=stmt.axis._replace(name=old), body=body)


def _with_variables(numbers: dict[Expr, Expr], root: Expr) -> Expr:
    done = dict(numbers)
    for node in walk((root,), numbers.__contains__):
        done[node] = build.rebuild(node, tuple(done[arg] for arg in node.args)) if node.args else node
    return done[root]


def _may_go_first(allocate: Allocate, kernel: Stmt) -> bool:
    is_plain = not any(size.reads_memory or size.can_fail for size in allocate.shape)
    return is_plain and allocate.buffer.startswith("%") and allocate.buffer not in _touched(kernel)


def _touched(kernel: Stmt) -> tuple[str, ...]:
    return visit.buffers_read((kernel,)) + visit.buffers_written((kernel,))


def _as_while(loop: For | While, context: Context) -> Block:
    if isinstance(loop, While):
        return (loop,)
    (name, start, stop), loc = loop.axis, loop.loc
    position, end = context.variable("position"), context.variable("end")
    first, last, step = (stop - 1, start - 1, -1) if loop.backward else (start, stop, 1)
    body = (
        *renamed(loop.body, {name: position.value}, context),
        Assign(position.value, position + step, loc=loc),
    )
    goes_on = build.op("gt" if loop.backward else "lt", position, end)
    return (
        Assign(position.value, first, loc=loc),
        Assign(end.value, last, loc=loc),
        While(goes_on, body, loc=loc),
    )


def _in_memory(block: Block, places: dict[Expr, Expr]) -> Block:
    read = Rewriter(lambda node: places.get(node, node))

    def stored(statements: Block) -> Iterator[Stmt]:
        for stmt in statements:
            if isinstance(stmt := visit.map_own_exprs(stmt, read), Assign):
                place = places[build.var(stmt.name, stmt.value.dtype)]
                stmt = Store(place.value, place.args, stmt.value, loc=stmt.loc)
            yield visit.map_blocks(stmt, stored)

    return tuple(stored(block))
