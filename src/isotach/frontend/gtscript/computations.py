"""The top level of a stencil: declarations, computations and their interval blocks."""

from __future__ import annotations

import ast
import itertools

from isotach.analysis.boxes import Bound
from isotach.errors import CompileError
from isotach.frontend.gtscript import arithmetic, headers
from isotach.frontend.gtscript.headers import FIRST, PAST_LAST, WITH_HINT
from isotach.frontend.gtscript.nodes import (
    Access,
    Assignment,
    Branch,
    IntervalBlock,
    Level,
    Number,
    Operation,
    Order,
    StencilStage,
    Use,
    Value,
    Variable,
    accesses_in,
)
from isotach.frontend.gtscript.scope import Frame, suggestion
from isotach.frontend.gtscript.statements import StatementReader, resolve_inlined
from isotach.ir.types import BOOL, INDEX


def read_blocks(frame: Frame) -> list[IntervalBlock]:
    """The stencil's interval blocks, in the order in which they run."""
    parameters, widths = dict(frame.names), frame.build.widths
    while True:
        try:
            blocks = _StencilReader(frame).read()
            if not widths.has_grown:
                return blocks
        except CompileError:
            # It may be about a type that has been outgrown.
            if not widths.has_grown:
                raise
        frame.names, frame.counters = dict(parameters), []
        widths.restart()


class _StencilReader:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._reader = StatementReader(frame.build)
        self._blocks: list[IntervalBlock] = []

    def read(self) -> list[IntervalBlock]:
        frame = self._frame
        nodes = list(resolve_inlined(frame.definition.outline.body, frame))
        for node in nodes:
            if isinstance(node, ast.AnnAssign):
                self._declare(node)
        for node in nodes:
            if isinstance(node, ast.With):
                self._computation(node)
            elif isinstance(node, ast.If):
                hint = "put it inside one, or write 'if __INLINED(...)' for a constant condition"
                raise frame.error("a plain 'if' cannot stand outside a computation", node, hint)
            elif isinstance(node, ast.Return):
                raise frame.error("a stencil cannot return", node, "assign the result to a field parameter")
            elif not isinstance(node, ast.AnnAssign):
                raise frame.error("this statement is outside any computation", node, WITH_HINT + " around it")
        uses = [use for block in self._blocks for step in block.stages for use in step.uses]
        self._reader.inliner.check_updates(uses)
        if frame.build.style_warnings:
            self._warn_of_unread(uses)
        return self._blocks

    def _declare(self, node: ast.AnnAssign) -> None:
        frame = self._frame
        variable = self._reader.declare(node, frame)
        if variable is None:
            raise frame.error("this name is already declared", node.target, "use another name")
        if node.value is not None:
            with self._reader.nested_body() as calls:
                value = self._reader.value(node.value, frame)
            if calls or isinstance(value, Level) or any(read.variable.axes for read in accesses_in([value])):
                hint = "assign it inside a computation"
                raise frame.error(
                    "a declared temporary must start as a constant or a scalar", node.value, hint
                )
            self._assign_everywhere(variable, value, node)

    def _assign_everywhere(self, variable: Variable, value: Value, node: ast.AST) -> None:
        loc = self._frame.locate(node)
        target = Access(variable, variable.dtype, node, self._frame, False)
        step = StencilStage.of(Assignment(loc, target, arithmetic.convert(value, variable.dtype)))
        if "K" in variable.axes:
            self._blocks.append(IntervalBlock("PARALLEL", FIRST, PAST_LAST, loc, [step], implicit=True))
        else:
            self._blocks.append(IntervalBlock("FORWARD", FIRST, Bound(False, 1), loc, [step], implicit=True))

    def _computation(self, node: ast.With) -> None:
        frame = self._frame
        items = headers.read_items(node, frame)
        if "computation" not in items:
            raise frame.error("this block is outside any computation", node, WITH_HINT)
        order = headers.read_order(items["computation"], frame)
        if "interval" in items:
            self._block(order, items, node.body)
            return
        blocks = []
        for inner in resolve_inlined(node.body, frame):
            more = headers.read_items(inner, frame) if isinstance(inner, ast.With) else {}
            if not isinstance(inner, ast.With) or "interval" not in more:
                raise frame.error("this statement has no interval", inner, WITH_HINT)
            if repeated := [name for name in more if name in items]:
                raise frame.error(f"{repeated[0]}() is given twice", more[repeated[0]], "remove one")
            blocks.append(self._block(order, items | more, inner.body))
        _check_sequence([block for block in blocks if block is not None])

    def _block(self, order: Order, items: dict[str, ast.Call], body: list[ast.stmt]) -> IntervalBlock | None:
        """Read one block. Only one whose levels are known now is returned."""
        frame, reader = self._frame, self._reader
        start, stop = headers.read_interval(items["interval"], frame)
        loc = frame.locate(items["interval"])
        if isinstance(start, Bound) and isinstance(stop, Bound):
            block, inside = IntervalBlock(order, start, stop, loc), None
        else:
            block = IntervalBlock(order, FIRST, PAST_LAST, loc)
            inside = self._inside(start, stop)
        reader.order, reader.levels, reader.has_runtime_bounds = order, block.levels, inside is not None
        with reader.nested_body(guarded=inside is not None) as statements:
            reader.statements(body, frame)
        if "horizontal" in items:
            with reader.nested_body() as regions:
                reader.add_regions(items["horizontal"], statements, frame)
            statements = regions
        if inside is not None:
            statements = [Branch(each.loc, inside, [each], []) for each in statements]
        block.stages = [StencilStage.of(statement) for statement in statements]
        self._blocks.append(block)
        return block if inside is None else None

    def _inside(self, start: Bound | ast.expr, stop: Bound | ast.expr) -> Value:
        """The condition that the current level lies between bounds, of which one is found at run time."""
        tests = []
        for op, bound in (("ge", start), ("lt", stop)):
            if not isinstance(bound, Bound):
                tests.append(arithmetic.compare(op, Level(INDEX), self._runtime_bound(bound)))
            elif bound not in (FIRST, PAST_LAST) or (op == "lt") != bound.from_end:
                level = Level(INDEX, from_end=bound.from_end)
                tests.append(arithmetic.compare(op, level, Number(bound.offset, INDEX)))
        return tests[0] if len(tests) == 1 else Operation("and", BOOL, tuple(tests))

    def _runtime_bound(self, node: ast.expr) -> Value:
        frame, reader = self._frame, self._reader
        reader.has_runtime_bounds = False
        with reader.nested_body() as calls:
            bound = reader.value(node, frame)
            if isinstance(bound, Access) and bound.variable.axes == "IJ":
                bound = arithmetic.convert(bound, INDEX)
        reader.expect_integer(bound, node, frame, "a bound of an interval")
        reads = accesses_in([bound])
        if calls or any("K" in read.variable.axes or read.is_sideways for read in reads) or _uses_level(node):
            hint = "use an integer scalar, or an integer IJ field at the current point"
            raise frame.error("a bound of an interval must be the same for the whole column", node, hint)
        if not any(read.variable.axes == "IJ" for read in reads):
            return bound
        # The block might write the field, but its bounds are those that it had on entry.
        held = Variable("bound", bound.dtype, "IJ", (), "copy", frame.locate(node))
        self._assign_everywhere(held, bound, node)
        return Access(held, held.dtype, node, frame, False)

    def _warn_of_unread(self, uses: list[Use]) -> None:
        read = {use.access.variable for use in uses if not use.is_write}
        for variable, frame in self._reader.temporaries:
            name, definition = variable.name, frame.definition
            if variable in read or name.startswith("_") or frame.build.has_warned_enough:
                continue
            if name not in definition.outline.loaded:
                hint = suggestion(name, definition.signature.parameters)
                message = f"the temporary '{name}' is written but never read"
                frame.build.warn(message, variable.loc, hint or "remove it, or start its name with '_'")


def _uses_level(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and part.id == "K" for part in ast.walk(node))


def _check_sequence(blocks: list[IntervalBlock]) -> None:
    for before, after in itertools.pairwise(blocks):
        lower, upper = (after, before) if before.order == "BACKWARD" else (before, after)
        if lower.start < upper.stop and upper.start < lower.stop:
            message = f"this interval overlaps the one at {before.loc}"
            raise CompileError(message, after.loc, "make them disjoint, or start a new computation")
        if upper.start < lower.start:
            message = (
                f"intervals must be in the order of execution, but this one follows that at {before.loc}"
            )
            direction = "last level to the first" if before.order == "BACKWARD" else "first level to the last"
            raise CompileError(message, after.loc, f"under {before.order}, list them from the {direction}")
