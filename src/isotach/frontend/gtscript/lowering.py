"""A checked stencil to IR: one parallel nest for each top-level statement, with nothing optimised."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from isotach import ir
from isotach.analysis import boxes
from isotach.analysis.boxes import EVERYWHERE, Box, Span
from isotach.errors import Location
from isotach.frontend import printing
from isotach.frontend.gtscript import arithmetic, limits, nodes
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.nodes import Access, IntervalBlock, Operation, StencilStage, Value, Variable
from isotach.frontend.gtscript.placement import FieldView, Position
from isotach.frontend.gtscript.prints import Prints
from isotach.ir import Expr, build
from isotach.runtime.collector import collector_paused

_AXES = tuple(ir.axis_name(dim) for dim in range(3))


class Inlined(NamedTuple):
    """A kernel with what its prints need around it. The statements allocate the temporaries."""

    statements: ir.Block
    temporaries: tuple[ir.Buffer, ...]


def inline(
    stencil: Checked,
    fields: Mapping[str, FieldView],
    scalars: Mapping[str, Expr],
    origins: Mapping[str, Position],
    domain: Position,
    names: ir.Names,
    register: printing.Register,
    name: str,
    caller: Location | None = None,
) -> Inlined:
    """The IR of one call, which is sound wherever `requirements` hold.

    `fields`, `origins` and `scalars` have an entry for each used parameter. Fields must have their declared
    dtype and rank; scalars are cast. Locations get `caller` at the outer end of their call chain.
    """
    with collector_paused():
        prints = Prints(stencil, origins, tuple(map(build.index, domain)), names, register)
        body, temporaries = _Lowering(stencil, fields, scalars, origins, domain, names, prints, caller).run()
    source = stencil.definition.source
    kernel = ir.Kernel(name, (*prints.clearing, *body), loc=caller or source.location(source.node))
    return Inlined((*prints.allocations, kernel, *prints.calls), (*temporaries, *prints.buffers))


class _Storage(NamedTuple):
    view: FieldView
    # The index of the domain's first point along each of the variable's axes.
    origin: tuple[Expr, ...]


class _Lowering:
    def __init__(
        self,
        stencil: Checked,
        fields: Mapping[str, FieldView],
        scalars: Mapping[str, Expr],
        origins: Mapping[str, Position],
        domain: Position,
        names: ir.Names,
        prints: Prints,
        caller: Location | None,
    ) -> None:
        self._prints = prints
        self._loops = 0
        self._stencil = stencil
        self._scalars = scalars
        self._domain = tuple(map(build.index, domain))
        self._names = names
        self._caller = caller
        # By the identity of the stencil's own, since hashing one walks its whole chain of calls.
        self._locations: dict[int, Location] = {}
        self._storage = {
            variable: _Storage(fields[variable.name], tuple(map(build.index, origins[variable.name])))
            for variable in stencil.footprints
        }
        self._counters: dict[nodes.Counter, Expr] = {}
        self._values: dict[Value, Expr] = {}
        # For each value that holds a power that may fail, the condition that it does not.
        self._valid: dict[Value, Expr] = {}
        self._loads: dict[tuple[object, ...], Expr] = {}
        self._layouts: dict[object, tuple[tuple[Expr, ...], tuple[Expr, ...]]] = {}
        self._points: dict[object, tuple[Expr, ...]] = {}
        self._axes: dict[tuple[int, Span], ir.Axis] = {}

    def run(self) -> tuple[ir.Block, tuple[ir.Buffer, ...]]:
        stencil = self._stencil
        body: list[ir.Stmt] = []
        temporaries = tuple(self._allocate(variable, body) for variable in stencil.paddings)
        for variable, box in stencil.zeroed_at_start:
            body.append(self._nest(box[: len(variable.axes)], self._zero(variable), variable.loc))
        for block in stencil.blocks:
            nests = [nest for stage in block.stages for nest in self._stage(stage, block)]
            if nests and block.order != "PARALLEL":
                axis, loc = self._axis(2, block.levels), self._locate(block.loc)
                nests = [ir.For(axis, tuple(nests), block.order == "BACKWARD", loc=loc)]
            body += nests
        return tuple(body), temporaries

    def _allocate(self, variable: Variable, body: list[ir.Stmt]) -> ir.Buffer:
        name = self._names.fresh(variable.name)
        key = (tuple(self._stencil.paddings[variable][: len(variable.axes)]), variable.data_dims)
        if key not in self._layouts:
            shape = tuple(size + sum(pad) for size, pad in zip(self._domain, key[0], strict=False))
            origin = tuple(build.const(before) for before, _ in key[0])
            self._layouts[key] = shape + tuple(map(build.const, variable.data_dims)), origin
        shape, origin = self._layouts[key]
        self._storage[variable] = _Storage(FieldView(name, shape), origin)
        body.append(ir.Allocate(name, shape, loc=self._locate(variable.loc)))
        return ir.Buffer(name, variable.dtype, len(shape), "temporary")

    def _locate(self, loc: Location) -> Location:
        if self._caller is None:
            return loc
        if (found := self._locations.get(id(loc))) is None:
            caller = self._locate(loc.caller) if loc.caller else self._caller
            found = self._locations[id(loc)] = Location(*loc[:-1], caller)
        return found

    def _axis(self, dim: int, span: Span) -> ir.Axis:
        if (dim, span) not in self._axes:
            start, stop = span.bounds(self._domain[dim], self._stencil.least[dim])
            self._axes[dim, span] = ir.Axis(_AXES[dim], build.index(start), build.index(stop))
        return self._axes[dim, span]

    def _nest(self, spans: tuple[Span, ...], body: ir.Block, loc: Location) -> ir.Stmt:
        axes = tuple([self._axis(dim, span) for dim, span in enumerate(spans)])
        return ir.Parallel(axes, body, loc=self._locate(loc))

    def _stage(self, stage: StencilStage, block: IntervalBlock) -> list[ir.Stmt]:
        statement, levels = stage.statement, block.levels
        loc, rank = statement.loc, 3 if block.order == "PARALLEL" else 2
        nests = []
        for variable, part in stage.zeroed:
            nest = self._nest(part[:rank], self._zero(variable), loc)
            if rank == 2 and (inside := self._inside(2, part[2], levels)) is not build.TRUE:
                nest = ir.If(inside, (nest,), loc=nest.loc)
            nests.append(nest)
        box, body = stage.box(levels), [statement]
        while len(body) == 1 and isinstance(body[0], nodes.Region):
            box, body = boxes.meet(box, (*body[0].mask, EVERYWHERE)), body[0].body
        if not boxes.is_empty(box, self._stencil.least) and (lowered := self._block(body, box)):
            nests.append(self._nest(box[:rank], lowered, loc))
        return nests

    def _inside(self, dim: int, span: Span, known: Span) -> Expr:
        """Whether the current point, which lies in `known`, lies in `span` too."""
        return span.test(build.var(_AXES[dim]), self._domain[dim], self._stencil.least[dim], known)

    def _zero(self, variable: Variable) -> ir.Block:
        return self._store_all(variable, build.const(0, variable.dtype), self._locate(variable.loc))

    def _store_all(self, variable: Variable, value: Expr, loc: Location) -> ir.Block:
        """Store in every component of a temporary at the current point."""
        view, point = self._storage[variable].view, self._point(variable, (0, 0, 0))
        if math.prod(variable.data_dims) <= limits.UNROLLED_COPIES:
            indices = itertools.product(*(map(build.const, range(size)) for size in variable.data_dims))
            return tuple(ir.Store(view.buffer, point + index, value, loc=loc) for index in indices)
        axes = [ir.Axis(self._names.fresh("n"), build.ZERO, build.const(size)) for size in variable.data_dims]
        loop: ir.Stmt = ir.Store(view.buffer, point + tuple(axis.var for axis in axes), value, loc=loc)
        for axis in reversed(axes):
            loop = ir.For(axis, (loop,), loc=loc)
        return (loop,)

    def _block(self, body: list[nodes.Statement], box: Box) -> ir.Block:
        lowered: list[ir.Stmt] = []
        for statement in body:
            loc = self._locate(statement.loc)
            lowered += self._checks(statement, loc) + self._statement(statement, box, loc)
        return tuple(lowered)

    def _repeated(self, body: list[nodes.Statement], box: Box) -> ir.Block:
        self._loops += 1
        lowered = self._block(body, box)
        self._loops -= 1
        return lowered

    def _checks(self, statement: nodes.Statement, loc: Location) -> ir.Block:
        """As in NumPy, an integer to a negative integer power is an error."""
        for value in statement.evaluated:
            self._value(value)
        valid = build.all_of(map(self._validity, statement.evaluated)) if self._valid else build.TRUE
        message = "an integer cannot be raised to a negative power"
        return () if valid is build.TRUE else (ir.Require(valid, "ValueError", message, loc=loc),)

    def _validity(self, value: Value) -> Expr:
        if isinstance(value, Access):
            return build.all_of(map(self._validity, value.computed_parts))
        return self._valid.get(value, build.TRUE)

    def _note_validity(self, node: Operation, args: list[Expr]) -> None:
        needs = [self._validity(arg) for arg in node.args]
        if node.op == "choose" and any(need is not build.TRUE for need in needs[1:]):
            needs[1:] = [build.blend(args[0], *needs[1:])]
        if arithmetic.may_fail(node):
            needs.append(build.compare("ge", args[1], build.const(0, node.dtype)))
        self._valid[node] = build.all_of(needs)

    def _statement(self, statement: nodes.Statement, box: Box, loc: Location) -> ir.Block:
        match statement:
            case nodes.Assignment(target=target):
                value = self._value(statement.value)
                if target.variable.data_dims and not target.index:
                    return self._store_all(target.variable, value, loc)
                return (
                    ir.Store(
                        self._storage[target.variable].view.buffer, self._indices(target), value, loc=loc
                    ),
                )
            case nodes.Print(message=message):
                body = self._prints.note(
                    message, list(map(self._value, message.values)), self._loops > 0, loc
                )
                inside = build.all_of(self._inside(dim, boxes.DOMAIN, box[dim]) for dim in (0, 1))
                return body if inside is build.TRUE else (ir.If(inside, body, loc=loc),)
            case nodes.Branch():
                return self._branch(statement, box, loc)
            case nodes.Region(mask=mask):
                inner = boxes.meet(box, (*mask, EVERYWHERE))
                body = (
                    () if boxes.is_empty(inner, self._stencil.least) else self._block(statement.body, inner)
                )
                inside = build.all_of(self._inside(dim, mask[dim], box[dim]) for dim in (0, 1))
                return (ir.If(inside, body, loc=loc),) if body and inside is not build.TRUE else body
            case nodes.WhileLoop():
                condition = self._value(statement.condition)
                body = self._repeated(statement.body, box) + self._checks(statement, loc)
                return (ir.While(condition, body, loc=loc),)
            case nodes.CountedLoop():
                return self._counted_loop(statement, box, loc)
        raise AssertionError(statement)

    def _branch(self, branch: nodes.Branch, box: Box, loc: Location) -> ir.Block:
        condition = self._value(branch.condition)
        if condition.op == "const":
            return self._block(branch.then if condition.value else branch.orelse, box)
        then, orelse = self._block(branch.then, box), self._block(branch.orelse, box)
        if not (then or orelse):
            return ()
        return (ir.If(condition, then, orelse, eager=all(map(_is_eager, then + orelse)), loc=loc),)

    def _counted_loop(self, loop: nodes.CountedLoop, box: Box, loc: Location) -> ir.Block:
        start, stop = build.index(self._value(loop.start)), build.index(self._value(loop.stop))
        name, step = self._names.fresh(loop.counter.name), loop.step
        before: list[ir.Stmt] = []
        counter = build.var(name)
        if step == 1:
            axis = ir.Axis(name, start, stop)
        elif step == -1:
            axis = ir.Axis(name, stop + 1, start + 1)
        else:
            if start.reads_memory:
                # The body may write what the start was read from.
                before.append(ir.Assign(first := self._names.fresh("start"), start, loc=loc))
                start = build.var(first)
            distance = stop - start if step > 0 else start - stop
            iterations = build.op("floordiv", distance + (abs(step) - 1), build.const(abs(step)))
            axis, counter = ir.Axis(name, build.ZERO, iterations), start + counter * step
        self._counters[loop.counter] = build.cast(counter, loop.counter.dtype)
        # A body can occur twice, each time with a variable of its own.
        outer, self._values = self._values, {}
        body = self._repeated(loop.body, box)
        self._values = outer
        return (*before, ir.For(axis, body, step == -1, loc=loc)) if body else ()

    def _value(self, root: Value) -> Expr:
        """Chains can be thousands of operations deep, so this keeps its own stack."""
        if not isinstance(root, Operation):
            return self._leaf(root)
        done = self._values
        pending = [root]
        while pending:
            node = pending[-1]
            waiting = [arg for arg in node.args if isinstance(arg, Operation) and arg not in done]
            if waiting:
                pending += waiting
                continue
            pending.pop()
            args = [done[arg] if isinstance(arg, Operation) else self._leaf(arg) for arg in node.args]
            if self._valid or arithmetic.may_fail(node):
                self._note_validity(node, args)
            if node.op == "cast":
                done[node] = build.cast(args[0], node.dtype)
            else:
                done[node] = build.blend(*args) if node.op == "choose" else build.op(node.op, *args)
        return done[root]

    def _leaf(self, value: Value) -> Expr:
        if isinstance(value, Access):
            return self._load(value)
        if isinstance(value, nodes.Number):
            return build.const(value.value, value.dtype)
        if isinstance(value, nodes.Level):
            level = build.var(_AXES[2])
            return build.cast(level - self._domain[2] if value.from_end else level, value.dtype)
        assert isinstance(value, nodes.Counter)
        return self._counters[value]

    def _load(self, access: Access) -> Expr:
        variable = access.variable
        key = (variable, access.offset) if access.level is None and not access.index else ()
        if key in self._loads:
            return self._loads[key]
        if variable.kind == "scalar":
            loaded = build.cast(self._scalars[variable.name], variable.dtype)
        else:
            loaded = build.load(self._storage[variable].view.buffer, variable.dtype, self._indices(access))
        if key:
            self._loads[key] = loaded
        return loaded

    def _point(self, variable: Variable, offset: tuple[int, int, int]) -> tuple[Expr, ...]:
        """The indices along the variable's axes, at an offset from the current point."""
        origin = self._storage[variable].origin
        key = variable.axes, origin, offset
        if key not in self._points:
            dims = ["IJK".index(axis) for axis in variable.axes]
            pairs = zip(dims, origin, strict=False)
            self._points[key] = tuple(build.var(_AXES[dim]) + start + offset[dim] for dim, start in pairs)
        return self._points[key]

    def _indices(self, access: Access) -> tuple[Expr, ...]:
        variable = access.variable
        view, origin = self._storage[variable]
        indices = list(self._point(variable, access.offset))
        if access.level is not None:
            dim = len(indices) - 1
            level = build.index(self._value(access.level))
            if variable.is_parameter:
                level += origin[dim] if access.absolute else indices[dim]
                indices[dim] = build.checked(level, view.shape[dim], view.buffer)
            else:
                level += 0 if access.absolute else build.var(_AXES[2])
                indices[dim] = build.checked(level, self._domain[2], view.buffer) + origin[dim]
        for part, size in zip(access.index, variable.data_dims, strict=False):
            position = build.const(part) if isinstance(part, int) else self._value(part)
            indices.append(build.checked(position, build.const(size), view.buffer))
        return tuple(indices) if view.to_buffer is None else view.to_buffer(tuple(indices))


def _is_eager(statement: ir.Stmt) -> bool:
    """Whether it could run at every point: it holds no region, no loop and no check."""
    if isinstance(statement, ir.If):
        return statement.eager and not statement.condition.can_fail
    if isinstance(statement, ir.Store):
        return not statement.value.can_fail and not any(index.can_fail for index in statement.indices)
    return False
