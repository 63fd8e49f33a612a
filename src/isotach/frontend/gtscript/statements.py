"""The statements inside a computation, with functions inlined and short loops unrolled."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from isotach.frontend import printing
from isotach.frontend.gtscript import arithmetic, headers, indexing, limits, tensors
from isotach.frontend.gtscript.annotations import read_local_type
from isotach.frontend.gtscript.binding import Target
from isotach.frontend.gtscript.expressions import ExpressionReader, Result
from isotach.frontend.gtscript.inlining import Inliner, unwrapped
from isotach.frontend.gtscript.nodes import (
    Access,
    Assignment,
    Branch,
    CountedLoop,
    Counter,
    Number,
    Order,
    Print,
    Region,
    Statement,
    Tensor,
    Value,
    Variable,
    WhileLoop,
)
from isotach.frontend.gtscript.scope import Build, Constant, Frame, is_integer
from isotach.frontend.gtscript.simultaneous import at_once

_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.Break: ("'break'", "put the test in the condition of a 'while' loop"),
    ast.Continue: ("'continue'", "put the rest of the body under an 'if'"),
    ast.Assert: ("'assert'", "use compile_assert(...) for constants"),
    ast.Raise: ("'raise'", "use compile_assert(False) to refuse a configuration"),
    ast.FunctionDef: ("a nested 'def'", "define the function outside"),
}


class StatementReader(ExpressionReader):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self.order: Order = "PARALLEL"
        self.inliner = Inliner(self)
        # Each temporary that the text names, with the frame that it belongs to.
        self.temporaries: list[tuple[Variable, Frame]] = []
        self._count = 0
        self._nesting = 0
        self._copies = 1
        self._in_region = False
        self._written_outside_regions: dict[Variable, Access] = {}
        self._handlers: dict[type, Callable[[Any, Frame], None]] = {
            ast.Assign: self._assign,
            ast.AugAssign: self._update,
            ast.AnnAssign: self._typed_assign,
            ast.If: self._branch,
            ast.While: self._while,
            ast.For: self._for,
            ast.With: self._region,
            ast.Return: self.inliner.read_return,
            ast.Expr: self._call_statement,
        }

    def inline_for_value(self, function: Any, node: ast.Call, frame: Frame) -> Result:
        return self.inliner.for_value(function, node, frame)

    def statements(self, body: list[ast.stmt], frame: Frame) -> None:
        self._nesting += 1
        if self._nesting > limits.NESTING:
            message = f"blocks and calls are nested more than {limits.NESTING} deep"
            raise frame.error(message, body[0], "flatten the branches, or split the stencil")
        pending = resolve_inlined(body, frame)
        for node in pending:
            self.count_statement(node, frame)
            if type(node) not in self._handlers:
                default = ("this statement", "use assignments, 'if', 'while', 'for' and horizontal regions")
                what, hint = _UNSUPPORTED.get(type(node), default)
                raise frame.error(f"{what} is not part of GTScript", node, hint)
            if node in frame.definition.outline.exits:
                self._handlers[type(node)](_with_rest(node, list(pending), frame), frame)
            else:
                self._handlers[type(node)](node, frame)
            if isinstance(node, ast.Return):
                break
        self._nesting -= 1

    def count_statement(self, node: ast.AST, frame: Frame) -> None:
        self._count += 1
        if self._count > limits.STATEMENTS:
            message = f"the stencil is too large: over {limits.STATEMENTS:,} statements after inlining"
            raise frame.error(message, node, "split it into several stencils")

    def repeat(self, body: list[Statement], node: ast.AST, frame: Frame) -> list[Statement]:
        """Account for using statements a second time."""
        pending = list(body)
        while pending:
            statement = pending.pop()
            self.count_statement(node, frame)
            self.spend(len(statement.reads), node, frame)
            pending += [inner for part in statement.bodies for inner in part]
        return body

    def _block(self, body: list[ast.stmt], frame: Frame, *, guarded: bool = True) -> list[Statement]:
        with self.nested_body(guarded=guarded) as statements:
            if body:
                self.statements(body, frame)
        return statements

    def _call_statement(self, node: ast.Expr, frame: Frame) -> None:
        match node.value:
            case ast.Call(func=ast.Name(id="print")) as call:
                message = printing.read_message(call, lambda part: self._printed(part, frame), frame.locate)
                self.body.append(Print(frame.locate(node), message))
            case _:
                self.inliner.read_call(node, frame)

    def _printed(self, node: ast.expr, frame: Frame) -> list[str | printing.Shown[Value]]:
        if isinstance(node, ast.Constant | ast.Name | ast.Attribute) and isinstance(
            text := frame.constant(node), str
        ):
            return [text]
        if isinstance(node, ast.Tuple):
            return printing.joined((self._printed(item, frame) for item in node.elts), ", ", "()")
        result = self.expression(node, frame)
        items = result.items if isinstance(result, Tensor) else [result]
        numbers = [arithmetic.convert(item, arithmetic.type_of(item)) for item in items]
        groups: list[list[Any]] = [[printing.Shown(number, number.dtype)] for number in numbers]
        for size in reversed(result.shape if isinstance(result, Tensor) else ()):
            groups = [
                printing.joined(groups[at : at + size], ", ", "[]") for at in range(0, len(groups), size)
            ]
        return groups[0]

    def _assign(self, node: ast.Assign, frame: Frame) -> None:
        if len(node.targets) > 1:
            raise frame.error("a value cannot be assigned to several targets", node, "use a line for each")
        self.assign(Target(node.targets[0], frame), node.value, node, frame)

    def assign(self, target: Target, value: ast.expr, node: ast.stmt, frame: Frame) -> None:
        """`value` is read in `frame`; the target may belong to a caller."""
        target, value = target._replace(node=unwrapped(target.node)), unwrapped(value)
        if isinstance(value, ast.Call) and self.inliner.into_target(value, frame, target):
            return
        parts, values = [target.node], [value]
        if isinstance(target.node, ast.Tuple | ast.List):
            parts, values = target.node.elts, value.elts if isinstance(value, ast.Tuple) else values
            if not isinstance(value, ast.Tuple) or len(values) != len(parts):
                message = f"{len(values)} value(s) cannot be assigned to {len(parts)} target(s)"
                raise frame.error(message, value, "give as many targets as values")
        pairs = zip(parts, [self.expression(element, frame) for element in values], strict=True)
        self.store(
            ((self._place(Target(part, target.frame), each), each) for part, each in pairs), node, frame
        )

    def _update(self, node: ast.AugAssign, frame: Frame) -> None:
        old = self.expression(node.target, frame)
        result = self.operate(node.op, old, self.expression(node.value, frame), node, frame)
        self.store([(self._place(Target(node.target, frame), result), result)], node, frame)

    def _typed_assign(self, node: ast.AnnAssign, frame: Frame) -> None:
        self.declare(node, frame)
        if node.value is not None:
            self.assign(Target(node.target, frame), node.value, node, frame)

    def declare(self, node: ast.AnnAssign, frame: Frame) -> Variable | None:
        """The temporary that an annotation makes; None if the name has a type already, which it keeps."""
        if not isinstance(node.target, ast.Name):
            raise frame.error(
                "only a bare name can be annotated", node.target, "declare it on an earlier line"
            )
        declared = read_local_type(frame, node.annotation)
        if node.target.id in frame.names:
            return None
        variable = self._new_temporary(node.target, frame, str(declared.dtype))
        variable.axes = "".join(axis.name for axis in declared.axes)
        variable.data_dims = declared.data_dims
        return variable

    def _new_temporary(self, node: ast.Name, frame: Frame, dtype: str) -> Variable:
        if node.id in frame.definition.outline.externals:
            raise frame.error(f"the external '{node.id}' cannot be assigned", node, "use another name")
        variable = Variable(node.id, dtype, "IJK", (), "temporary", frame.locate(node))
        frame.names[node.id] = variable
        self.temporaries.append((variable, frame))
        return variable

    def _place(self, target: Target, result: Result) -> Access:
        """The access that a target stands for. A new name becomes a temporary of the result's type."""
        node, frame = target
        root = node
        while isinstance(root, ast.Subscript):
            root = root.value
        if not isinstance(root, ast.Name):
            is_table = isinstance(root, ast.Attribute) and root.attr == "A"
            hint = "write field[0, 0, 0][index]; tables are read-only" if is_table else "assign to a name"
            raise frame.error("this cannot be assigned to", node, hint)
        if root.id not in frame.names:
            if isinstance(result, Tensor) or isinstance(getattr(node, "value", None), ast.Subscript):
                hint = f"declare it before the computations: {root.id}: Field[IJK, (np.float64, (3,))] = 0"
                raise frame.error("a temporary with data dimensions must be declared", node, hint)
            self.build.widths.add(self._new_temporary(root, frame, arithmetic.type_of(result)))
        variable = frame.variable(root)
        if variable is None or variable.kind == "scalar":
            what = (
                "scalar parameter"
                if variable
                else "loop variable"
                if root.id in frame.counters
                else "constant"
            )
            raise frame.error(f"the {what} '{root.id}' cannot be assigned", node, "copy it to a new name")
        if not isinstance(node, ast.Subscript):
            return Access(variable, variable.dtype, node, frame, self.guarded)
        if (access := indexing.read_subscript(self, node, frame)) is None:
            raise frame.error("this cannot be assigned to", node, "write field[0, 0, 0][i, j]")
        return access

    def store(self, pairs: Iterable[tuple[Access, Result]], node: ast.AST, frame: Frame) -> None:
        """Assign each result to its place, all at once. A place may depend on those before it."""
        first = len(self.body)
        parts = [part for place, result in pairs for part in self._store_one(place, result, node, frame)]
        if len(parts) > 1:
            self.body[first:] = at_once(self.body[first:], parts)

    def _store_one(self, place: Access, result: Result, node: ast.AST, frame: Frame) -> list[Assignment]:
        variable = place.variable
        self._check_writable(place)
        self.inliner.check_write(place, node)
        shape = () if place.index else variable.data_dims
        if isinstance(result, Tensor) and result.shape != shape:
            message = f"data dimensions {result.shape} cannot be assigned to '{variable.name}', which takes "
            raise frame.error(message + str(shape or "one number"), node, "choose a component, as in v.A[0]")
        places = tensors.split(place)
        values = result.items if isinstance(result, Tensor) else [result] * len(places)
        loc, parts = frame.locate(node), []
        for component, value in zip(places, values, strict=True):
            self.build.widths.make_room(variable, value, loc)
            parts.append(Assignment(loc, component, arithmetic.convert(value, variable.dtype)))
        self.body += parts
        if shape:
            self.repeat([*parts[1:]], node, frame)
        if not self._in_region:
            self._written_outside_regions.setdefault(variable, place)
        return parts

    def _check_writable(self, place: Access) -> None:
        name, axes, parallel = place.variable.name, place.variable.axes, self.order == "PARALLEL"
        sequential = "use computation(FORWARD) or computation(BACKWARD)"
        if not axes.startswith("IJ"):
            message, hint = (
                f"'{name}' lacks a horizontal axis, so it is read-only",
                "give it the axes I and J",
            )
        elif place.is_sideways:
            message, hint = f"'{name}' cannot be written at a horizontal offset", "shift the reads instead"
        elif parallel and axes == "IJ":
            message, hint = f"'{name}' has no K axis, so it cannot be written under PARALLEL", sequential
        elif parallel and (place.offset[2] or place.level is not None):
            message, hint = f"'{name}' cannot be written at a K offset under PARALLEL", sequential
        else:
            return
        raise place.frame.error(message, place.node, hint)

    def _branch(self, node: ast.If, frame: Frame) -> None:
        condition = self.condition(node.test, frame)
        then, orelse = self._block(node.body, frame), self._block(node.orelse, frame)
        self.body.append(Branch(frame.locate(node), condition, then, orelse))

    def _while(self, node: ast.While, frame: Frame) -> None:
        with self.nested_body(guarded=False) as calls:
            condition = self.condition(node.test, frame)
        if isinstance(condition, Number) and condition.value:
            raise frame.error("this loop never ends", node.test, "give it a condition that can become false")
        body = self._block(node.body, frame) + self.repeat(calls, node, frame)
        self.body += [*calls, WhileLoop(frame.locate(node), condition, body)]
        self._loop_else(node, frame)

    def _loop_else(self, node: ast.While | ast.For, frame: Frame) -> None:
        """There is no `break`, so it always runs."""
        if node.orelse:
            self.statements(node.orelse, frame)

    def _for(self, node: ast.For, frame: Frame) -> None:
        name, (start, stop, step) = _counter_name(node, frame), _range_arguments(node.iter, frame)
        stride = frame.constant(step)
        if not is_integer(stride) or not 0 < abs(stride) <= limits.POSITION:
            raise frame.error("the step must be a constant integer other than 0", step, "use a 'while' loop")
        limits_now = frame.constant(start), frame.constant(stop)
        iterations = range(0)
        if all(is_integer(limit) and abs(limit) <= limits.POSITION for limit in limits_now):
            iterations = range(limits_now[0], limits_now[1], stride)
        is_short = len(iterations) <= min(limits.UNROLLED_ITERATIONS, limits.UNROLLED_COPIES // self._copies)
        frame.counters.append(name)
        if iterations and (is_short or _needs_constant(node, name, frame)):
            self._unroll(node, name, iterations, frame)
        else:
            bound = functools.partial(self.integer, frame=frame, what="a bound of range()")
            first, last = bound(start), bound(stop)
            frame.names[name] = counter = Counter(name, self.build.int_type)
            body = self._block(node.body, frame)
            self.body.append(CountedLoop(frame.locate(node), counter, first, last, int(stride), body))
        del frame.names[frame.counters.pop()]
        self._loop_else(node, frame)

    def _unroll(self, node: ast.For, name: str, iterations: range, frame: Frame) -> None:
        self._copies *= len(iterations)
        for value in iterations:
            self.count_statement(node, frame)
            frame.names[name] = Constant(value)
            self.statements(node.body, frame)
        self._copies //= len(iterations)

    def _region(self, node: ast.With, frame: Frame) -> None:
        items = headers.read_items(node, frame)
        if misplaced := items.get("computation") or items.get("interval"):
            hint = "a computation holds either only 'with interval(...)' blocks, or only statements"
            raise frame.error(f"{headers.last_name(misplaced.func)}() cannot be nested here", misplaced, hint)
        for inner in node.body:
            if isinstance(inner, ast.With):
                message = f"a 'with' cannot stand directly inside the region at {frame.locate(node)}"
                raise frame.error(message, inner, "list the regions in one horizontal(...)")
        outer, self._in_region = self._in_region, True
        body = self._block(node.body, frame, guarded=False)
        self._in_region = outer
        self._check_region_reads(body)
        self.add_regions(items["horizontal"], body, frame)

    def add_regions(self, call: ast.Call, body: list[Statement], frame: Frame) -> None:
        for at, mask in enumerate(headers.read_masks(call, frame)):
            self.body.append(Region(frame.locate(call), mask, self.repeat(body, call, frame) if at else body))

    def _check_region_reads(self, body: list[Statement]) -> None:
        for statement in body:
            for read in statement.reads:
                if read.is_sideways and (write := self._written_outside_regions.get(read.variable)):
                    message = f"'{read.variable.name}' is read at a horizontal offset inside a region, "
                    message += f"but was written outside one at {write.loc}"
                    hint = "read it at that offset into a temporary before the region"
                    raise read.frame.error(message, read.node, hint)
            for inner in statement.bodies:
                self._check_region_reads(inner)


def resolve_inlined(body: list[ast.stmt], frame: Frame) -> Iterator[ast.stmt]:
    """The statements that `__INLINED` keeps, having dealt with those that do nothing at run time."""
    pending = body[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If) and headers.is_call_of(node.test, "__INLINED"):
            taken = frame.truth(headers.only_argument(node.test, frame), "__INLINED")
            pending += (node.body if taken else node.orelse)[::-1]
        elif isinstance(node, ast.Expr) and headers.is_call_of(node.value, "compile_assert"):
            claim = headers.only_argument(node.value, frame)
            if not frame.truth(claim, "compile_assert"):
                message = f"compile_assert({ast.unparse(claim)}) failed"
                raise frame.error(message, node, "check the externals and constants of this build")
        elif not _does_nothing(node):
            yield node


def _with_rest(node: ast.stmt, rest: list[ast.stmt], frame: Frame) -> ast.stmt:
    """A block that holds a `return`. What follows it moves into its branches, where the `return` ends it."""
    if isinstance(node, ast.If):
        return ast.copy_location(ast.If(node.test, node.body + rest, node.orelse + rest), node)
    if rest or not isinstance(node, ast.With):
        what = "region" if isinstance(node, ast.With) else "loop"
        raise frame.error(f"a 'return' cannot leave this {what}", node, "move it to the end of the function")
    return node


def _does_nothing(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return isinstance(node.value.value, str) or node.value.value is ...
    return isinstance(node, ast.Pass | ast.ImportFrom)


def _counter_name(node: ast.For, frame: Frame) -> str:
    if not isinstance(node.target, ast.Name):
        raise frame.error("a loop has one variable", node.target, "write 'for n in range(...)'")
    if node.target.id in frame.names or node.target.id in frame.definition.outline.externals:
        raise frame.error(f"'{node.target.id}' is already in use", node.target, "give the loop a new name")
    return node.target.id


def _range_arguments(node: ast.expr, frame: Frame) -> tuple[ast.expr, ast.expr, ast.expr]:
    if not (isinstance(node, ast.Call) and headers.is_call_of(node, "range")) or node.keywords:
        raise frame.error("a 'for' loop must run over range(...)", node, "write 'for n in range(3)'")
    zero, one = (ast.copy_location(ast.Constant(value), node) for value in (0, 1))
    match node.args:
        case [stop]:
            return zero, stop, one
        case [start, stop]:
            return start, stop, one
        case [start, stop, step]:
            return start, stop, step
    raise frame.error("range() takes one, two or three arguments", node, "write 'for n in range(3)'")


def _needs_constant(loop: ast.For, name: str, frame: Frame) -> bool:
    """Whether the body uses the loop's variable where only a constant will do."""
    places: list[ast.expr] = []
    for node in ast.walk(loop):
        if isinstance(node, ast.Call) and headers.is_call_of(node, "__INLINED"):
            places += node.args
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            entries = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            variable = frame.variable(node.value)
            has_levels = "K" in variable.axes if variable else len(entries) == 3
            is_axis_style = any(getattr(part, "id", "") in ("I", "J", "K") for part in ast.walk(node.slice))
            places += entries[:-1] if has_levels and not is_axis_style else entries
    return any(getattr(part, "id", None) == name for place in places for part in ast.walk(place))
