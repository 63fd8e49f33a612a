"""Turns traced assignments into IR: the bounds and checks of all of them, then one kernel for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from isotach.errors import Location
from isotach.frontend.mesh.dimensions import Dimension, DimensionKind, ordered
from isotach.frontend.mesh.graph import Concat, Gather, Node, Read, Scalar, Scan, reachable
from isotach.frontend.mesh.guards import may_guard_a_shift, vertical
from isotach.frontend.mesh.needs import Need, Ranges, Span
from isotach.frontend.mesh.outputs import Assignment, Output
from isotach.frontend.mesh.placement import place
from isotach.frontend.mesh.points import Decide, Point, Points, element
from isotach.frontend.mesh.prints import Print, as_assignment
from isotach.frontend.printing import Register
from isotach.ir import (
    Allocate,
    Axis,
    Buffer,
    Expr,
    For,
    If,
    Kernel,
    Names,
    Parallel,
    Stmt,
    Store,
    axis_name,
    build,
    substitution,
    visit,
)
from isotach.ir.types import INTEGERS, DType


def lower(
    steps: Sequence[Assignment | Print],
    names: Names,
    decide: Decide,
    register: Register,
) -> tuple[list[Stmt], list[Buffer]]:
    """Outer statements, and the temporaries that they allocate.

    `decide` says whether a test of sizes and scalars holds, and keeps the result to calls that agree.
    """
    assignments = [
        as_assignment(step, names, register) if isinstance(step, Print) else step for step in steps
    ]
    body: list[Stmt] = []
    buffers = [buffer for assignment in assignments for buffer in assignment.buffers]
    for run in _runs(assignments):
        ranges, kernels, work = _emit(run, [False] * len(run), names, decide)
        # Reads that check themselves do not vectorise, so they serve only the calls that need them.
        guards = [kernel.needs_guards() for kernel in kernels]
        if any(guards):
            ranges, kernels, work = _emit(run, guards, names, decide)
        prelude, bounds = ranges.prelude(run[0].location)
        body += prelude + work
        buffers += bounds + [buffer for kernel in kernels for buffer in kernel.buffers]
    return body, buffers


def _emit(
    run: Sequence[Assignment], guards: Sequence[bool], names: Names, decide: Decide
) -> tuple[Ranges, list[_Kernel], list[Stmt]]:
    ranges = Ranges(names)
    kernels = [_Kernel(each, ranges, names, decide, flag) for each, flag in zip(run, guards, strict=True)]
    return ranges, kernels, [stmt for kernel in kernels for stmt in kernel.emit()]


def _runs(assignments: Sequence[Assignment]) -> list[list[Assignment]]:
    """What can be checked at once. An output of integers may be a table, which is then checked anew."""
    runs: list[list[Assignment]] = []
    written: list[DType] = []
    for assignment in assignments:
        nodes = reachable(output.node for output in assignment.outputs) if written else []
        if not runs or any(isinstance(n.op, Gather) and n.op.table.array.dtype in written for n in nodes):
            runs.append([])
            written = []
        runs[-1].append(assignment)
        written += [output.array.dtype for output in assignment.outputs if output.array.dtype in INTEGERS]
    return runs


@dataclass(eq=False)
class _Stage:
    """The statements that fill one temporary or output."""

    horizontal: tuple[Span, ...]
    body: list[Stmt] = field(default_factory=list)
    # How many changes of horizontal range lie between this and the outputs.
    depth: int = 0


class _Kernel:
    def __init__(
        self, assignment: Assignment, ranges: Ranges, names: Names, decide: Decide, guards: bool
    ) -> None:
        self._assignment = assignment
        self._ranges = ranges
        self._names = names
        roots = [output.node for output in assignment.outputs]
        self._placement = place(roots)
        self._points = Points(self._placement, ranges, names, decide, guards)
        self._nodes = reachable(roots)
        boxes = [node.dims for node in self._nodes] + [tuple(out.box) for out in assignment.outputs]
        self._horizontal_rank = max([1] + [len(_horizontal(dims)) for dims in boxes])
        tests = [self._conditions(output) for output in assignment.outputs]
        # These hold wherever the kernel runs, so its bounds need not repeat them.
        self._given = [test for test in (tests[0] if tests else ()) if all(test in other for other in tests)]
        self._readers: dict[Node, list[_Stage]] = {}
        self._origins: dict[str, Expr] = {}
        self.buffers: list[Buffer] = []

    def _conditions(self, output: Output) -> tuple[Expr, ...]:
        tests = [*self._assignment.conditions, *(build.compare("lt", *span) for span in output.box.values())]
        return tuple(test for test in dict.fromkeys(tests) if test is not build.TRUE)

    def emit(self) -> list[Stmt]:
        stages, copies = self._outputs()
        for node in self._placement.stored:
            if node in self._points.needs:
                stages.insert(0, self._temporary(node))
        # Stages over the same points stand together, where they can share a loop.
        groups = list(dict.fromkeys(stage.horizontal for stage in stages))
        stages.sort(key=lambda stage: (-stage.depth, groups.index(stage.horizontal)))
        settle = substitution(self._origins)
        body = [stmt for stage in stages for stmt in stage.body] + copies
        body = [visit.map_exprs(stmt, settle) for stmt in body]
        if not body:
            return []
        location, condition = self._assignment.location, build.all_of(self._given)
        places = tuple((settle(value), place) for value, place in self._points.places.items())
        kernel = Kernel(self._assignment.name, tuple(body), loc=location, places=places)
        launch = kernel if condition is build.TRUE else If(condition, (kernel,), loc=location)
        return [*self._assignment.before, launch, *self._assignment.after]

    def needs_guards(self) -> bool:
        """Once it is emitted: whether a vertical read may leave its field, perhaps where it is not chosen."""
        return may_guard_a_shift(self._nodes) and not self._points.stay_inside(self._points.uses)

    def _outputs(self) -> tuple[list[_Stage], list[Stmt]]:
        """Results pass through temporaries, so that all is read before anything is written."""
        parts: list[tuple[Output, Node, Need]] = []
        for output in self._assignment.outputs:
            need = Need(self._conditions(output), {dim: output.box[dim] for dim in ordered(output.box)})
            if build.FALSE in need.conditions:
                continue
            self._ranges.use(output.array, need, self._assignment.location, written=True)
            for node, part in self._parts(output.node, need):
                if not (isinstance(node.op, Read) and node.op == (output.array, output.slot)):
                    parts.append((output, node, part))
        stages: list[_Stage] = []
        copies: list[Stmt] = []
        for output, node, need in parts:
            stage, point, location = _stage(need), self._point(need), self._location(node)
            value = self._value(stage, node, point)
            if len(parts) > 1 and not isinstance(node.op, Scalar) and node not in self._placement.stored:
                name = self._names.fresh(node.name or "result")
                stage.body.append(self._allocate(name, node.dtype, self._spans(need), location))
                indices = tuple(point.indices[dim] - start for dim, (start, _) in need.spans.items())
                stage.body.append(self._loop(need, Store(name, indices, value, loc=location)))
                value = build.load(name, node.dtype, indices)
            indices = element(output.array, output.slot, point)
            copies.append(self._loop(need, Store(output.array.buffer, indices, value, loc=location)))
            stages.append(stage)
        return stages, copies

    def _parts(self, node: Node, need: Need, own: bool = False) -> list[tuple[Node, Need]]:
        """The fields that make up `node`, each with its region. `own` opens a node that is stored."""
        parts = []
        pending = [(node, need)]
        while pending:
            part, region = pending.pop()
            if isinstance(part.op, Concat) and (part in self._placement.spliced or (own and part is node)):
                inside, outside = self._ranges.split(region, part.op.box)
                pending += [(part.args[1], rest) for rest in reversed(outside)]
                pending += [(part.args[0], inside)] if inside else []
            else:
                parts.append((part, region))
        return parts

    def _temporary(self, node: Node) -> _Stage:
        need = self._ranges.hull(self._points.needs[node])
        stage, location = _stage(need), self._location(node)
        readers = self._readers[node]
        stage.depth = max(reader.depth + (reader.horizontal != stage.horizontal) for reader in readers)
        if isinstance(node.op, Scan):
            self._scan(stage, node, node.op, need)
            return stage
        spans, dtype = self._spans(need), self._placement.stored_as(node)
        buffer = self._settle(stage, node, 0, dtype, spans)
        for part, region in self._parts(node, need, own=True):
            point = self._point(region)
            value = build.cast(self._value(stage, part, point, compute=part is node), dtype)
            indices = tuple(point.indices[dim] - start for dim, (start, _) in spans.items())
            stage.body.append(self._loop(region, Store(buffer, indices, value, loc=location)))
        return stage

    def _scan(self, stage: _Stage, node: Node, scan: Scan, need: Need) -> None:
        """Each result has one more level, before its first, which holds `init`."""
        location, point, spans = self._location(node), self._point(need), self._spans(need)
        axes = {dim: Axis(point.indices[dim].value, *span) for dim, span in spans.items()}
        levels = axes.pop(scan.axis)
        start, stop = levels.start, self._ranges.named(build.maximum(levels.start, levels.stop))
        spans = spans | {scan.axis: (start - 1, stop) if scan.forward else (start, stop + 1)}
        buffers = [self._settle(stage, node, n, init.dtype, spans) for n, init in enumerate(scan.init)]

        def at(level: Expr) -> tuple[Expr, ...]:
            indices = point.indices | {scan.axis: level}
            return tuple(indices[dim] - first for dim, (first, _) in spans.items())

        def across(level: Expr, values: Sequence[Expr]) -> tuple[Stmt, ...]:
            pairs = zip(buffers, values, strict=True)
            stores = tuple(Store(buffer, at(level), value, loc=location) for buffer, value in pairs)
            return (Parallel(tuple(axes.values()), stores, loc=location),) if axes else stores

        before = at(levels.var - 1 if scan.forward else levels.var + 1)
        operands = zip(scan.parameters, node.args, self._points.operand_points(node, point), strict=True)
        values = {name: self._value(stage, arg, where) for name, arg, where in operands}
        for name, buffer, init in zip(scan.carry, buffers, scan.init, strict=True):
            values[name] = build.load(buffer, init.dtype, before)
        results = list(map(substitution(values), scan.results))
        stage.body += across(start - 1 if scan.forward else stop, scan.init)
        stage.body.append(For(levels, across(levels.var, results), not scan.forward, loc=location))

    def _value(self, stage: _Stage, node: Node, point: Point, compute: bool = False) -> Expr:
        self._points.read.clear()
        value = self._points.value(node, point, compute)
        for operand in self._points.read:
            self._readers.setdefault(operand, []).append(stage)
        return value

    def _settle(
        self, stage: _Stage, node: Node, item: int, dtype: DType, spans: dict[Dimension, Span]
    ) -> str:
        """Allocate a stored node's temporary, and tell its readers where it starts."""
        buffer, origins = self._points.temporary(node, item)
        self._origins |= {origins[dim].value: start for dim, (start, _) in spans.items()}
        stage.body.append(self._allocate(buffer, dtype, spans, self._location(node)))
        return buffer

    def _allocate(self, name: str, dtype: DType, spans: dict[Dimension, Span], loc: Location | None) -> Stmt:
        self.buffers.append(Buffer(name, dtype, len(spans), "temporary"))
        return Allocate(name, tuple(stop - start for start, stop in spans.values()), loc=loc)

    def _location(self, node: Node) -> Location | None:
        return node.location or self._assignment.location

    def _point(self, need: Need) -> Point:
        horizontal = _horizontal(tuple(need.spans))
        numbered = [*enumerate(horizontal), *enumerate(vertical(need.spans), self._horizontal_rank)]
        return Point(need, {dim: build.var(axis_name(number)) for number, dim in numbered})

    def _open(self, need: Need) -> Need:
        return Need(tuple(test for test in need.conditions if test not in self._given), need.spans)

    def _spans(self, need: Need) -> dict[Dimension, Span]:
        return self._ranges.loops(self._open(need)) if need.spans else {}

    def _loop(self, need: Need, store: Store) -> Stmt:
        if not need.spans:
            condition = build.all_of(self._open(need).conditions)
            return store if condition is build.TRUE else If(condition, (store,), loc=store.loc)
        indices = self._point(need).indices
        axes = tuple(Axis(indices[dim].value, *span) for dim, span in self._spans(need).items())
        return Parallel(axes, (store,), loc=store.loc)


def _horizontal(dims: tuple[Dimension, ...]) -> list[Dimension]:
    return [dim for dim in dims if dim.kind != DimensionKind.VERTICAL]


def _stage(need: Need) -> _Stage:
    return _Stage(tuple(need.spans[dim] for dim in _horizontal(tuple(need.spans))))
