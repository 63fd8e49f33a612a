"""Loop distribution, if-conversion and scalar expansion: lockstep code as stages of independent points."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from isotach.analysis.cost import WORTH_BRANCHING, cost
from isotach.analysis.dependence import hazards, position, same_or_apart, writes_by_buffer
from isotach.analysis.stages import Access, Overlaps, Stage, find_overlaps, may_share, to_block
from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Buffer,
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
    build,
    substitution,
    visit,
)
from isotach.ir.affine import affine
from isotach.ir.types import INDEX
from isotach.transforms.scalar_replacement import (
    Run,
    count_uses,
    is_straight,
    is_whole_run,
    replace_scalars,
)


def distribute(program: Program, joins: Callable[[Stage], bool] = lambda stage: True) -> Program:
    """Leave no point that depends on another, and in each `Parallel` one statement, or a run that `joins`."""
    table = program.buffer_table()
    sharing = may_share(table)
    names = Names("stage.")

    def outer(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Kernel):
                overlaps = find_overlaps(stmt.body, sharing)
                distributor = _Distributor(table, names, overlaps, stmt.body, joins)
                yield from lift(replace(stmt, body=tuple(distributor.block(stmt.body))))
            else:
                yield visit.map_blocks(stmt, outer)

    body = tuple(outer(program.body))
    return replace(program, buffers=tuple(table.values()), body=body)


def separate(stage: Stage, table: dict[str, Buffer], names: Names) -> list[Stmt]:
    """Distribute one stage, outside any sweep, that a later pass has made read what it writes."""
    return _Distributor(table, names, stage.overlaps).block(to_block([stage]))


def copies_little(stage: Stage, reads: Collection[Access]) -> list[Expr]:
    """The loads of `reads`, if each is a row or a column that can be copied ahead of the stage."""
    loads = [node for node in stage.nodes if node.op == "load" and Access(node.value, node.args) in reads]
    if stage.store is None or any(node.op in ("select", "reduce") for node in stage.nodes):
        return []
    if any(index.reads_memory for load in loads for index in load.args):
        return []
    return loads if all(any(axis.name not in load.free for axis in stage.axes) for load in loads) else []


def lift(kernel: Kernel) -> Iterator[Stmt]:
    """Move what is the same throughout a kernel out of it: allocations, constants and leading checks."""
    inside = list(visit.statements(kernel.body))
    assigned = [stmt.name for stmt in inside if isinstance(stmt, Assign)]
    allocated = [stmt.buffer for stmt in inside if isinstance(stmt, Allocate)]
    once = len(set(allocated)) == len(allocated)
    bound = {*assigned, *(stmt.axis.name for stmt in inside if isinstance(stmt, For))}
    lifted: list[Stmt] = []
    constants: dict[str, Expr] = {}

    def fixed(value: Expr) -> bool:
        return not (value.reads_memory or value.can_fail) and value.free.isdisjoint(bound)

    def rest(block: Block, top: bool = False) -> list[Stmt]:
        kept: list[Stmt] = []
        for stmt in block:
            if top and constants:
                stmt = visit.map_exprs(stmt, substitution(constants))
            if isinstance(stmt, Allocate) and once and all(map(fixed, stmt.shape)):
                lifted.append(stmt)
            elif top and isinstance(stmt, Assign) and fixed(stmt.value) and assigned.count(stmt.name) == 1:
                constants[stmt.name] = stmt.value
            elif top and not kept and isinstance(stmt, Require) and fixed(stmt.condition):
                lifted.append(stmt)
            else:
                kept.append(stmt if isinstance(stmt, Parallel) else visit.map_blocks(stmt, rest))
        return kept

    body = tuple(rest(kernel.body, top=True))
    yield from lifted
    if body:
        yield replace(kernel, body=body)


class _Place(NamedTuple):
    """The points at which a statement runs."""

    axes: tuple[Axis, ...]
    mask: Expr = build.TRUE
    # Whether accesses are in bounds where the mask is false.
    eager: bool = True


class _Distributor:
    def __init__(
        self,
        table: dict[str, Buffer],
        names: Names,
        overlaps: Overlaps,
        kernel: Block = (),
        joins: Callable[[Stage], bool] = lambda stage: False,
    ) -> None:
        self._joins = joins
        self._table, self._names, self._overlaps, self._kernel = table, names, overlaps, kernel
        # The variables of the loops around the present block; "" for other statements.
        self._loops: list[str] = []
        self._out: list[Stmt] = []

    def block(self, block: Block) -> list[Stmt]:
        outer, self._out = self._out, []
        for axes, nests in groupby(block, lambda stmt: () if self._is_joined(stmt) else _fixed_axes(stmt)):
            if axes:
                self._points(tuple(s for nest in nests for s in self._without_variables(nest)), _Place(axes))
                continue
            for stmt in nests:
                if self._is_joined(stmt):
                    self._out.append(stmt)
                elif isinstance(stmt, Parallel):
                    self._points(self._without_variables(stmt), _Place(stmt.axes))
                elif isinstance(stmt, Store):
                    self._out.append(Parallel((), (stmt,), loc=stmt.loc))
                else:
                    self._loops.append(stmt.axis.name if isinstance(stmt, For) else "")
                    self._out.append(visit.map_blocks(stmt, self.block))
                    self._loops.pop()
        done, self._out = self._out, outer
        return done

    def _is_joined(self, stmt: Stmt) -> bool:
        """Whether it is a run already, as in a derivative. A cut would store all that is alive there."""
        if not (isinstance(stmt, Parallel) and stmt.axes and len(stmt.body) > 1):
            return False
        stage = Stage(stmt.axes, stmt.body, (), stmt.loc, self._overlaps)
        return is_whole_run(stage) and self._joins(stage) and not hazards(stage)

    def _stage(self, axes: tuple[Axis, ...], stmt: Stmt) -> Stage:
        return Stage(axes, (stmt,), (), stmt.loc, self._overlaps)

    def _emit(self, axes: tuple[Axis, ...], stmt: Stmt) -> None:
        self._out.append(Parallel(axes, (stmt,), loc=stmt.loc))

    def _temporary(self, axes: tuple[Axis, ...], dtype: str, loc: Location | None) -> Expr:
        """A new buffer with an element for each point, as the load of that element."""
        name = self._names.fresh("value")
        self._table[name] = Buffer(name, dtype, len(axes), "temporary")
        self._out.append(Allocate(name, tuple(axis.stop - axis.start for axis in axes), loc=loc))
        return build.load(name, dtype, (axis.var - axis.start for axis in axes))

    def _keep(self, place: _Place, value: Expr, loc: Location | None) -> Expr:
        """Evaluate `value` now, at the points of `place`, for later statements to read."""
        if not (value.reads_memory or value.can_fail):
            return value
        element = self._temporary(place.axes, value.dtype, loc)
        store = Store(element.value, element.args, value, loc=loc)
        speculate = place.eager and not value.can_fail
        self._emit(place.axes, store if speculate else _under(place.mask, store))
        return element

    def _without_variables(self, nest: Stmt) -> Block:
        """Per-point variables become temporaries, so that they outlive the split into stages."""
        assert isinstance(nest, Parallel)
        elements: dict[str, Expr] = {}
        for stmt in visit.statements(nest.body):
            if isinstance(stmt, Assign) and stmt.name not in elements:
                elements[stmt.name] = self._temporary(nest.axes, stmt.value.dtype, stmt.loc)
        if not elements:
            return nest.body

        def stored(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, Assign):
                    yield Store(elements[stmt.name].value, elements[stmt.name].args, stmt.value, loc=stmt.loc)
                else:
                    yield visit.map_blocks(stmt, stored)

        read = substitution(elements)
        return tuple(visit.map_exprs(stmt, read) for stmt in stored(nest.body))

    @cached_property
    def _uses(self) -> dict[str, int]:
        """Of the temporaries that the kernel allocates."""
        uses = count_uses(self._kernel)
        return {s.buffer: uses[s.buffer] for s in visit.statements(self._kernel) if isinstance(s, Allocate)}

    def _points(self, block: Block, place: _Place) -> None:
        if place.mask is not build.TRUE or not place.axes:
            return self._one_by_one(block, place)
        run = Run()
        for stmt in block:
            stage = self._stage(place.axes, stmt)
            if self._is_better_alone(stage) or not run.take(stage):
                self._join(run, place)
                if self._is_better_alone(stage) or not (run := Run()).take(stage):
                    run = Run()
                    self._one_by_one((stmt,), place)
        return self._join(run, place)

    def _is_better_alone(self, stage: Stage) -> bool:
        """A branch on no data becomes a smaller box, in which the caller's arrays are spared."""
        (stmt,) = stage.body
        if not self._joins(stage):
            return True
        if not isinstance(stmt, If) or stmt.condition.reads_memory:
            return False
        is_uniform = stmt.condition.free.isdisjoint(stage.local_names)
        return not is_uniform or any(self._table[store.buffer].kind != "temporary" for store in stage.stores)

    def _join(self, run: Run, place: _Place) -> None:
        body = tuple(stage.body[0] for stage in run.stages)
        if not run.is_worth_joining:
            return self._one_by_one(body, place)
        joined = replace_scalars(body, self._uses, self._loops, self._names)
        return self._out.extend(Parallel(place.axes, part, loc=part[0].loc) for part in joined)

    def _one_by_one(self, block: Block, place: _Place) -> None:
        for stmt in block:
            if isinstance(stmt, Store):
                self._store(stmt, place)
            elif isinstance(stmt, If):
                self._branch(stmt, place)
            else:
                self._loop(_under(place.mask, stmt), place)

    def _loop(self, stmt: Stmt, place: _Place) -> None:
        if found := hazards(self._stage(place.axes, stmt)):
            where = f" at {stmt.loc}" if stmt.loc else ""
            raise ValueError(
                f"the loop{where} reads '{found[0].buffer}' at an offset while it writes the same memory, "
                "so its points would depend on each other; pass separate arrays"
            )
        self._emit(place.axes, stmt)

    def _branch(self, branch: If, place: _Place) -> None:
        condition = branch.condition
        if not (condition.reads_memory or condition.can_fail):
            inside = narrow(place.axes, condition)
            if inside is not None and not branch.orelse:
                return self._points(branch.then, place._replace(axes=inside))
            uniform = condition.free.isdisjoint(axis.name for axis in place.axes)
            if (
                uniform
                and place.axes
                and not (branch.eager and cost(visit.nodes((branch,))) < WORTH_BRANCHING)
            ):
                for block, holds in ((branch.then, condition), (branch.orelse, build.op("not", condition))):
                    self._points(block, place._replace(axes=_only_if(place.axes, holds)))
                return None
        if place.eager and place.mask is build.TRUE and self._blendable(branch, place):
            return self._blend(branch, place)
        stage = self._stage(place.axes, _under(place.mask, branch))
        if place.axes and stage.has_loops and not hazards(stage):
            return self._emit(place.axes, stage.body[0])
        if place.mask is not build.TRUE:
            choose = build.blend if place.eager else build.select
            condition = choose(place.mask, condition, build.FALSE)
        taken = self._keep(_Place(place.axes), condition, branch.loc)
        eager = place.eager and branch.eager
        self._points(branch.then, _Place(place.axes, taken, eager))
        self._points(
            branch.orelse, _Place(place.axes, build.op("and", place.mask, build.op("not", taken)), eager)
        )
        return None

    def _blendable(self, branch: If, place: _Place) -> bool:
        """Whether both sides can be computed everywhere, with each written element as a plain variable."""
        stage = self._stage(place.axes, branch)
        if not is_straight(stage) or hazards(stage):
            return False
        written = writes_by_buffer(stage)
        return all(
            same_or_apart(write, access)
            for access in stage.accesses
            for write in written.get(access.buffer, ())
        )

    def _blend(self, branch: If, place: _Place) -> None:
        for element, value in self._merge(branch, place, {}).items():
            self._emit(place.axes, Store(element.value, element.args, value, loc=branch.loc))

    def _merge(self, branch: If, place: _Place, current: dict[Expr, Expr]) -> dict[Expr, Expr]:
        """What each element that the branch writes holds after it, given the values pending in `current`."""
        taken = self._keep(place, _pending(branch.condition, current), branch.loc)
        then, orelse = (self._speculate(block, place, current) for block in (branch.then, branch.orelse))
        merged = {}
        for element in then | orelse:
            old = current.get(element, element)
            merged[element] = build.blend(taken, then.get(element, old), orelse.get(element, old))
        return merged

    def _speculate(self, block: Block, place: _Place, outer: dict[Expr, Expr]) -> dict[Expr, Expr]:
        current, changed = dict(outer), {}
        for stmt in block:
            if isinstance(stmt, If):
                values = self._merge(stmt, place, current)
            else:
                assert isinstance(stmt, Store)
                values = {
                    build.load(stmt.buffer, stmt.value.dtype, stmt.indices): _pending(stmt.value, current)
                }
            for element, value in values.items():
                current[element] = changed[element] = self._keep(place, value, stmt.loc)
        return changed

    def _store(self, store: Store, place: _Place) -> None:
        stage = self._stage(place.axes, _under(place.mask, store))
        found = hazards(stage)
        target = stage.stores[0]
        if reads := [access for access in found if access != target or access in stage.reads]:
            store = self._read_first(store, place, stage, reads)
        if target in found:
            crowded = [axis for axis in place.axes if position(target, axis.name, stage.local_names) is None]
            if crowded:
                return self._scatter(store, place, crowded)
        if place.mask is not build.TRUE and place.eager and not stage.can_fail:
            old = build.load(store.buffer, store.value.dtype, store.indices)
            return self._emit(place.axes, replace(store, value=build.blend(place.mask, store.value, old)))
        return self._emit(place.axes, _under(place.mask, store))

    def _read_first(self, store: Store, place: _Place, stage: Stage, reads: list[Access]) -> Store:
        """Copy what the store would overwrite before other points have read it."""
        if loads := copies_little(stage, reads):
            # Copies that share the stage's first axis come last, where they can be fused with it.
            loads.sort(key=lambda load: place.axes[0].name in load.free)
            spans = [tuple(axis for axis in place.axes if axis.name in load.free) for load in loads]
            live = build.all_of(build.compare("lt", axis.start, axis.stop) for axis in place.axes)
            copies = {
                load: self._keep(
                    _Place(_only_if(axes, live)) if axes else _Place((), live, False), load, store.loc
                )
                for load, axes in zip(loads, spans, strict=True)
            }
            result = visit.map_own_exprs(store, lambda root: _pending(root, copies))
            assert isinstance(result, Store)
            return result
        value = self._keep(place, store.value, store.loc)
        indices = tuple(
            self._keep(place, index, store.loc) if index.reads_memory else index for index in store.indices
        )
        return replace(store, indices=indices, value=value)

    def _scatter(self, store: Store, place: _Place, crowded: list[Axis]) -> None:
        """Points may write one element, so those axes run in order and the last wins."""
        free = tuple(axis for axis in place.axes if axis not in crowded)
        nest: Stmt = Parallel(free, (_under(place.mask, store),), loc=store.loc)
        for axis in reversed(crowded):
            nest = For(axis, (nest,), loc=store.loc)
        self._out.append(nest)


def _fixed_axes(stmt: Stmt) -> tuple[Axis, ...]:
    """The axes of a nest that means the same if it is joined to a neighbour with those axes."""
    is_fixed = isinstance(stmt, Parallel) and not any(
        b.reads_memory or b.can_fail for b in visit.own_exprs(stmt)
    )
    return stmt.axes if is_fixed and isinstance(stmt, Parallel) else ()


def _under(mask: Expr, stmt: Stmt) -> Stmt:
    return stmt if mask is build.TRUE else If(mask, (stmt,), loc=stmt.loc)


def _pending(root: Expr, values: dict[Expr, Expr]) -> Expr:
    return Rewriter(lambda node: values.get(node, node), keep=lambda node: not node.reads_memory)(root)


def _only_if(axes: tuple[Axis, ...], condition: Expr) -> tuple[Axis, ...]:
    """The same box where a condition on no axis holds, and an empty one where it does not."""
    first = axes[0]
    return (first._replace(stop=build.blend(condition, first.stop, first.start)), *axes[1:])


def narrow(axes: tuple[Axis, ...], condition: Expr) -> tuple[Axis, ...] | None:
    """The box in which a conjunction of bounds on single axes holds; None for any other condition."""
    if condition.op == "and":
        first = narrow(axes, condition.args[0])
        return None if first is None else narrow(first, condition.args[1])
    moving = [axis for axis in axes if axis.name in condition.free]
    if (
        condition.op not in ("lt", "le", "gt", "ge", "eq")
        or condition.args[0].dtype != INDEX
        or len(moving) != 1
    ):
        return None
    (axis,) = moving
    gap = condition.args[0] - condition.args[1]
    factor = affine(gap).terms.get(axis.var, 0)
    edge = axis.var - gap * factor
    # A user's integer may be anything, and arithmetic on it could wrap; a far bound is clamped first.
    if abs(factor) != 1 or axis.name in edge.free or abs(affine(edge).constant) > 1 << 40:
        return None
    if affine(edge).terms:
        edge = build.minimum(build.maximum(edge, axis.start - 1), axis.stop)
    test = (
        condition.op
        if factor == 1
        else {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq"}[condition.op]
    )
    start = build.maximum(axis.start, edge + int(test == "gt")) if test in ("gt", "ge", "eq") else axis.start
    stop = build.minimum(axis.stop, edge + int(test != "lt")) if test in ("lt", "le", "eq") else axis.stop
    return tuple(Axis(axis.name, start, stop) if other is axis else other for other in axes)
