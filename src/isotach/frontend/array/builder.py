"""The state of one trace: statements so far, buffers, and what is known about sizes and scalars."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from isotach.analysis.ranges import margins
from isotach.errors import Location
from isotach.frontend.array import components, dead_code, dtypes
from isotach.frontend.array.layout import Layout, Model, lay_out
from isotach.frontend.array.registry import Unsupported
from isotach.frontend.array.shape_environment import ShapeEnvironment
from isotach.frontend.array.values import Array, Scalar, as_scalar
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    HostCall,
    Kernel,
    Names,
    Parallel,
    Require,
    Stmt,
    Store,
    axis_name,
    box,
    build,
    visit,
    walk,
)
from isotach.ir.nodes import BufferKind
from isotach.ir.types import BOOL, INTEGERS
from isotach.runtime.layout import AxisOrder

Point: TypeAlias = tuple[Expr, ...]

# Last axes of up to this fixed length, such as an element's nodes or a face's points, share one name.
_SHORT_ROW = 64
# It is the name of a dimension that no array has, since the passes replace any other kind of name.
_ROW = axis_name(31)


class Builder:
    def __init__(self, kernel_name: str, immutable: bool = False) -> None:
        self.kernel_name = kernel_name
        # Whether arrays never change once made, so that views and copies cannot be told apart.
        self.immutable = immutable
        self.location: Location | None = None
        # While float errors are checked: from an error and an operation's names to the message of the
        # exception, or a function that warns, or None.
        self.float_trap: Callable[[str, Sequence[str]], str | Callable[[], Any] | None] | None = None
        # Whether the user wrote an operator, for which NumPy checks its integer scalars too.
        self.is_operator = False
        # While a derivative is traced: what is told of each library call's routine, arguments and outputs.
        self.linearise: Callable[..., None] | None = None
        self.names = Names()
        self.shapes = ShapeEnvironment()
        self.buffers: dict[str, Buffer] = {}
        self.functions: list[Callable[..., Any]] = []
        # Real arrays that turned up among operands. They are bound at entry, never baked in.
        self.constants: dict[str, np.ndarray[Any, Any]] = {}
        # What must stay true of an argument's strides, by buffer.
        self.layout_guards: dict[str, AxisOrder] = {}
        self.layouts: dict[str, Layout] = {}
        self.models: dict[str, Model] = {}
        # The buffers whose layouts decide that of a new one, or that one of a later binding may be.
        self.layout_sources: dict[str, tuple[str, ...]] = {}
        # The buffers on whose layouts something depends that Python sees.
        self.followed: set[str] = set()
        # New buffers whose axes are certain to have the order in memory that they would have in NumPy.
        self.ordered: set[str] = set()
        # For arrays of indices that can never change: their least and greatest element.
        self.extremes: dict[str, tuple[int, int]] = {}
        # Python integers that may be anywhere in 64 bits, and variables that move only by small steps.
        self.unbounded: set[Expr] = set()
        self.counters: set[Expr] = set()
        # The variables of loops whose bounds must be checked before they start.
        self.limited: set[Expr] = set()
        # Variables and buffers whose values follow a loop's variable.
        self._varying: set[str] = set()
        self.body: list[Stmt] = []
        self._prologue: list[Stmt] = []
        self._packed: dict[Hashable, Array] = {}
        self._constant_arrays: dict[int, Array] = {}
        # Variables that keep their value for as long as they are in scope.
        self._steady: set[str] = set()
        # Values that need not be computed again, each with the buffers that it was computed from.
        self._available: dict[Hashable, tuple[Any, tuple[str, ...]]] = {}

    # Inputs

    def argument(self, name: str, example: np.ndarray[Any, Any], epoch: int = 0) -> Array:
        if type(example) not in (np.ndarray, np.memmap):
            raise Unsupported(f"{type(example).__name__} is not a plain NumPy array")
        dtype = dtypes.supported(example.dtype)
        self.buffers[name] = Buffer(name, dtype.name, example.ndim, epoch=epoch)
        self.layouts[name] = Layout.of(example)
        dims = tuple(build.size(name, dim) for dim in range(example.ndim))
        for size, length in zip(dims, example.shape, strict=True):
            self.shapes.declare(size, length, epoch)
        return Array.whole(self, name, dims, dtype)

    def fetched(
        self, name: str, dtype: Any, rank: int, epoch: int, dims: Sequence[Expr] | None = None
    ) -> Array:
        """An argument of a later binding, of which there is no example. Its sizes may be given."""
        dtype = dtypes.supported(np.dtype(dtype))
        self.buffers[name] = Buffer(name, dtype.name, rank, epoch=epoch)
        own = (build.size(name, dim) for dim in range(rank))
        return Array.whole(self, name, tuple(own if dims is None else dims), dtype)

    def constant(self, array: np.ndarray[Any, Any], name: str | None = None) -> Array:
        if id(array) not in self._constant_arrays:
            name = self.names.fresh("constant") if name is None or name in self.buffers else name
            self._constant_arrays[id(array)] = self.argument(name, array)
            self.constants[name] = array
        return self._constant_arrays[id(array)]

    def scalar(self, name: str, example: Any, epoch: int = 0, known: bool = True) -> Scalar:
        """A bound number. The parts of a complex one are the variables `name.real` and `name.imag`."""
        value = as_scalar(self, example)
        scalar = self._named(name, value.type)
        for part, number in zip(scalar.parts, value.parts, strict=True):
            self._steady.add(part.value)
            if known:
                self.shapes.declare(part, number.value, epoch)
        return scalar

    # Variables

    def variable(self, kind: type, stem: str = "v") -> Scalar:
        return self._named(self.names.fresh(stem), kind)

    def _named(self, name: str, kind: type) -> Scalar:
        dtype = dtypes.of_type(kind)
        if dtype.kind != "c":
            return Scalar(self, build.var(name, dtype.name), kind)
        part = dtypes.real_part(dtype).name
        return Scalar(
            self, build.complex_(build.var(f"{name}.real", part), build.var(f"{name}.imag", part)), kind
        )

    def assign(self, variable: Scalar, value: Any) -> None:
        parts = dtypes.parts(dtypes.convert(as_scalar(self, value).expr, variable.dtype))
        if len(parts) == 2 and variable.parts[0].value in parts[1].free:
            parts = (parts[0], self.let(parts[1]))
        for target, part in zip(variable.parts, parts, strict=True):
            self.emit(Assign(target.value, part))

    def snapshot(self, scalar: Scalar) -> Scalar:
        value = self.steady(scalar.expr)
        if scalar.expr in self.counters:
            self.counters.add(value)
        return Scalar(self, value, scalar.type)

    def apart(self, scalar: Scalar) -> Scalar:
        """The number in a variable of its own, of whose value the trace knows nothing."""
        variable = self.variable(scalar.type, "input")
        self.assign(variable, scalar)
        self._steady.update(part.value for part in variable.parts)
        return variable

    def steady(self, value: Expr) -> Expr:
        """`value` as it is now, whatever is assigned or stored later."""
        return value if not value.reads_memory and value.free <= self._steady else self.let(value)

    def is_steady(self, name: str) -> bool:
        """Whether the variable is assigned in one place."""
        return name in self._steady

    def let(self, value: Expr) -> Expr:
        """Evaluate `value` here, into variables that are assigned once."""
        if value.dtype.startswith("complex"):
            return build.complex_(self.let(build.real(value)), self.let(build.imag(value)))
        if value.op == "const":
            return value
        variable: Expr | None = self.recall(value)
        if variable is None:
            variable = build.var(self.names.fresh("s"), value.dtype)
            self.body.append(Assign(variable.value, value, loc=self.location))
            self._steady.add(variable.value)
            if value.dtype in INTEGERS and self.varies_in_loop(value):
                self._varying.add(variable.value)
            if value.free <= self._steady:
                self.remember(value, variable, (load.value for load in visit.loads([value])))
        return variable

    def axis(self, start: Expr, stop: Expr) -> Axis:
        axis = Axis(self.names.fresh("n"), self.steady(start), self.steady(stop))
        self.shapes.confine(axis.var, axis.start, axis.stop - 1)
        self._steady.add(axis.name)
        self._varying.add(axis.name)
        return axis

    def varies_in_loop(self, *values: Expr) -> bool:
        """Whether any of `values` follows a loop's variable: the mark of a loop over rows or elements."""
        if not self._varying:
            return False
        loaded = (load.value for load in visit.loads(values))
        return any(
            not self._varying.isdisjoint(value.free) for value in values
        ) or not self._varying.isdisjoint(loaded)

    # Statements

    def emit(self, stmt: Stmt) -> None:
        if isinstance(stmt, Assign):
            self._steady.discard(stmt.name)
        elif isinstance(stmt, HostCall) and stmt.kind == "library":
            for buffer in stmt.writes:
                self._overwritten(buffer)
        elif not isinstance(stmt, Require):
            self._available = {}
        self.mark(stmt)

    def mark(self, stmt: Stmt) -> None:
        """Emit a statement after which all that was computed before is still valid."""
        self.body.append(replace(stmt, loc=self.location) if stmt.loc is None and self.location else stmt)

    @contextmanager
    def block(self, assume: Expr | None = None, axis: Axis | None = None) -> Iterator[list[Stmt]]:
        """Collect statements without emitting them: a branch where `assume` holds, or a loop's body."""
        outer, depth = self.body, len(self.shapes.assumed)
        pending = [assume] if assume is not None else []
        if axis is not None:
            pending.append(build.compare("lt", axis.start, axis.stop))
        while pending:
            fact = pending.pop()
            if fact.op == "and" and fact.dtype == BOOL:
                pending += fact.args
            elif not fact.reads_memory and fact.free <= self._steady:
                self.shapes.assumed += margins(fact)
        self.body, self._available = [], {}
        try:
            yield self.body
        finally:
            self.body, self._available = outer, {}
            del self.shapes.assumed[depth:]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back what was emitted inside if it ends in an exception."""
        body, length = self.body, len(self.body)
        available, known = self._available, len(self._available)
        try:
            yield
        except BaseException:
            del body[length:]
            # Entries are only ever added to a table; forgetting one makes a new table.
            while len(available) > known:
                available.popitem()
            self._available = available
            raise

    def function(self, function: Callable[..., Any]) -> int:
        self.functions.append(function)
        return len(self.functions) - 1

    def finish(self, body: Iterable[Stmt] | None = None) -> tuple[Block, tuple[Buffer, ...]]:
        """The finished block, and the buffers of its program."""
        for name in [name for name, buffer in self.buffers.items() if buffer.kind == "result"]:
            lay_out(self, name)
        whole = (*self._prologue, *(self.body if body is None else body))
        components.compile_in(whole, self.layouts, self.shapes)
        unified = (visit.map_exprs(stmt, self.shapes.canonical) for stmt in whole)
        # NumPy raises for a bad index even if nothing uses the result. A lazy array would not.
        return dead_code.eliminate(tuple(unified), self.buffers, keeps_checks=not self.immutable)

    # Conditions

    def conditions(self, epoch: int = 0) -> tuple[Expr, ...]:
        return self.shapes.conditions(epoch)

    def example(self, value: Expr) -> Any:
        """The number that `value` has in this call, or None if only the run will tell. It records nothing."""
        return self.shapes.example(value)

    def decide(self, condition: Expr) -> bool | None:
        return self.shapes.decide(condition)

    def unify(self, a: Expr, b: Expr) -> bool | None:
        return self.shapes.unify(a, b)

    def require(self, condition: Expr, error: type[Exception], message: str) -> None:
        condition = self.shapes.canonical(condition)
        if condition is build.FALSE:
            raise error(message)
        if self.shapes.epoch(condition) == 0:
            # Also when it fails: a variant that stops here should not serve the calls that do not.
            if self.decide(condition):
                return
        elif self.shapes.prove(condition):
            return
        if not self.recall(("required", condition)):
            self.body.append(Require(condition, error.__name__, message, loc=self.location))
            if not condition.reads_memory and condition.free <= self._steady:
                self.remember(("required", condition), True, ())

    def at_least(self, value: Expr, least: Expr) -> Expr:
        """The greater of two indices, settled at entry where that is possible."""
        if self.decide(build.compare("ge", value, least)):
            return value
        return least if self.shapes.prove(build.compare("le", value, least)) else build.maximum(value, least)

    def at_most(self, value: Expr, most: Expr) -> Expr:
        if self.decide(build.compare("le", value, most)):
            return value
        return most if self.shapes.prove(build.compare("ge", value, most)) else build.minimum(value, most)

    # Arrays

    def allocate(self, dims: Sequence[Expr], dtype: Any, kind: BufferKind = "temporary") -> Array:
        name, dtype = self.names.fresh("t"), dtypes.supported(np.dtype(dtype))
        self.buffers[name] = Buffer(name, dtype.name, len(dims), kind)
        self.body.append(Allocate(name, tuple(dims), loc=self.location))
        return Array.whole(self, name, tuple(dims), dtype)

    def escape(self, array: Array) -> None:
        """Let Python see the memory behind `array`."""
        if self.buffers[array.buffer].kind == "temporary":
            self.buffers[array.buffer] = replace(self.buffers[array.buffer], kind="result")

    def axis_name(self, dim: int, dims: Sequence[Expr]) -> str:
        """A kernel vectorises the axes of one name, which must serve its arrays of every rank."""
        if not self.immutable:
            return axis_name(dim)
        are_short = [n.op == "const" and n.value <= _SHORT_ROW for n in map(self.shapes.canonical, dims)]
        if 0 < dim == len(dims) - 1 and are_short[dim]:
            return _ROW
        # Likewise the long axis, such as the elements', has one name even behind a few components.
        long = next((place for place, is_short in enumerate(are_short[:-1]) if not is_short), 0)
        return axis_name(0 if dim == long else dim + (dim < long))

    def packed(self, array: Array) -> Array:
        """A C-ordered copy, made once at entry, if `array` is a fixed view of an input that never changes."""
        point = tuple(axis.var for axis in box(array.dims))
        value = array.at(point)
        is_fixed = value.free <= {axis.value for axis in point} and len(list(visit.loads([value]))) == 1
        if not (self.immutable and is_fixed and self.buffers[array.buffer].kind == "argument"):
            return array
        key = (value, *map(self.shapes.canonical, array.dims))
        if key not in self._packed:
            body, self.body = self.body, self._prologue
            self._packed[key] = self.compute(key[1:], array.dtype, array.at)
            self.body = body
            # The passes would put a temporary's definition back in its place.
            self.escape(self._packed[key])
        return self._packed[key]

    def compute(self, dims: Sequence[Expr], dtype: Any, element: Callable[[Point], Expr]) -> Array:
        """A new array with `element(point)` at each point."""
        axes = tuple(Axis(self.axis_name(dim, dims), build.ZERO, size) for dim, size in enumerate(dims))
        point = tuple(axis.var for axis in axes)
        value = element(point)
        result = self.allocate(dims, dtype)
        self.kernel(
            parallel(
                axes, Store(result.buffer, point, dtypes.convert(value, result.dtype), loc=self.location)
            )
        )
        if any(self.varies_in_loop(load) for load in visit.loads([value])):
            self._varying.add(result.buffer)
        if value.dtype == BOOL and not value.can_fail and value.free - {a.name for a in axes} <= self._steady:
            reads = (result.buffer, *(load.value for load in visit.loads([value])))
            self.remember(("definition", result.buffer), value, reads)
        return result

    def value(self, dims: Sequence[Expr], dtype: Any, element: Callable[[Point], Expr]) -> Array | Scalar:
        """Like `compute`, but without dimensions it is a NumPy scalar."""
        if dims:
            return self.compute(dims, dtype, element)
        dtype = dtypes.supported(np.dtype(dtype))
        value = dtypes.convert(element(()), dtype)
        if value.can_fail or (value.reads_memory and any(node.op == "reduce" for node in walk([value]))):
            value = self.compute((), dtype, lambda _: value).at(())
        return Scalar(self, self.let(value) if value.reads_memory else value, dtype.type)

    def store(self, target: Array, element: Callable[[Point], Expr]) -> None:
        """Set each element of `target`, reading all that is needed first."""
        axes, point = target.traversal()
        self.write(target, axes, point, element(point))

    def write(self, target: Array, axes: Sequence[Axis], point: Point, value: Expr) -> None:
        self.kernel(parallel(axes, target.set(point, value)), writes=(target.buffer,))

    def require_each(
        self, dims: Sequence[Expr], holds: Callable[[Point], Expr], error: type[Exception], message: str
    ) -> None:
        axes = box(dims)
        condition = holds(tuple(axis.var for axis in axes))
        if not axes or condition is build.TRUE:
            self.require(condition, error, message)
        elif not self.recall(key := ("required", condition, *dims)):
            # A second check of the same would come too late to raise, whatever its error.
            self.kernel(parallel(axes, Require(condition, error.__name__, message, loc=self.location)))
            if condition.free.union(*(size.free for size in dims)) <= self._steady.union(
                a.name for a in axes
            ):
                self.remember(key, True, (load.value for load in visit.loads([condition, *dims])))

    def kernel(self, *body: Stmt, writes: Iterable[str] = ()) -> None:
        """Emit a kernel. `writes` lists the buffers that it changes, new ones aside."""
        for buffer in writes:
            self._overwritten(buffer)
        self.body.append(Kernel(self.kernel_name, body, loc=self.location))

    # Values that are still valid

    def remember(self, key: Hashable, value: Any, buffers: Iterable[str]) -> None:
        if key in self._available:
            self._available = {other: entry for other, entry in self._available.items() if other != key}
        self._available[key] = (value, tuple(buffers))

    def recall(self, key: Hashable) -> Any:
        return self._available.get(key, (None,))[0]

    def _overwritten(self, written: str) -> None:
        shared = self.buffers[written].kind != "temporary"

        def is_hit(buffer: str) -> bool:
            return buffer == written or (shared and self.buffers[buffer].kind != "temporary")

        self._available = {
            key: entry for key, entry in self._available.items() if not any(map(is_hit, entry[1]))
        }


def parallel(axes: Sequence[Axis], stmt: Stmt) -> Stmt:
    return Parallel(tuple(axes), (stmt,), loc=stmt.loc) if axes else stmt
