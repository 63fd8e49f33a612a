"""Traces calls of operators, scans, programs and built-ins, and collects what they store."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from isotach.errors import CompileError, Location
from isotach.frontend.mesh import builtins
from isotach.frontend.mesh.annotations import FieldType, ScalarType, TupleType, Type, member_names
from isotach.frontend.mesh.arithmetic import need_value
from isotach.frontend.mesh.definition import Definition
from isotach.frontend.mesh.dimensions import ordered, spelled
from isotach.frontend.mesh.graph import Graph, Node, Scan, Scanned, dims_of
from isotach.frontend.mesh.interpreter import Frame, lift
from isotach.frontend.mesh.operations import Operations, Tables
from isotach.frontend.mesh.outputs import Assignment, Output, pair_outputs
from isotach.frontend.mesh.prints import Print
from isotach.frontend.mesh.values import Record, Value, describe, items_of, leaves, map_leaves
from isotach.frontend.printing import Message
from isotach.ir import Expr, Names, build


class Calls:
    def __init__(self, tables: Tables) -> None:
        self.operations = Operations(Graph(), tables)
        self.assignments: list[Assignment | Print] = []
        # These wait for the outputs of their operator, or for the end of their scan.
        self._prints: list[Print] = []
        # The numbers that were read from attributes of modules, classes and objects: (owner, name, value).
        self.watched: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._conditions: tuple[Expr, ...] = ()
        self._active: list[Callable[..., Any]] = []
        self._variables = Names("scan.")

    @contextlib.contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        outer, self._conditions = self._conditions, (*self._conditions, condition)
        yield
        self._conditions = outer

    def call(self, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any], store: bool) -> Any:
        """A call in an operator or, with `store`, in a program."""
        kwargs = dict(kwargs)
        if not store and definition.kind == "program":
            raise CompileError(f"an operator cannot call the program '{definition.name}'")
        stores = store and definition.kind != "program" and "out" in kwargs
        out, domain = (kwargs.pop("out"), kwargs.pop("domain", None)) if stores else (None, None)
        arguments = self._bind(definition.name, definition.signature, args, kwargs)
        result = self.run(definition, arguments)
        if stores:
            self.store(definition, result, out, domain)
        return None if stores or definition.kind == "program" else result

    def store(self, definition: Definition, result: Any, out: Any, domain: Any) -> None:
        outputs = tuple(pair_outputs(self.operations, result, out, domain))
        location = self.operations.graph.location or definition.location
        self.place_prints(outputs)
        self.assignments.append(Assignment(definition.name, outputs, self._conditions, location))

    def print(self, message: Message[Node], mask: Value, location: Location) -> None:
        self._prints.append(Print(message, mask.nodes[0], self._conditions, location))

    def place_prints(self, outputs: tuple[Output, ...] = ()) -> None:
        self.assignments += [each._replace(outputs=outputs) for each in self._prints]
        self._prints = []

    def builtin(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ops = self.operations
        if name in builtins.ELEMENTWISE_FUNCTIONS:
            if kwargs:
                raise CompileError(f"'{name}' takes no keyword arguments")
            return ops.elementwise(builtins.ELEMENTWISE_FUNCTIONS[name], name, *args)
        reduction = builtins.REDUCTIONS.get(name)
        function = functools.partial(ops.reduce, reduction) if reduction else getattr(ops, name)
        return function(*self._bind(name, inspect.signature(function), args, kwargs).values())

    def record(self, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Record:
        members = self._bind(kind.__name__, inspect.signature(kind), args, kwargs)
        return Record(kind, tuple(members), tuple(members.values()))

    def _bind(
        self, name: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise CompileError(f"wrong arguments for '{name}': {error}") from None
        return {
            key: given[key] if key in given else self.constant(parameter.default)
            for key, parameter in signature.parameters.items()
        }

    def run(self, definition: Definition, arguments: dict[str, Any]) -> Any:
        if definition.function in self._active:
            raise CompileError(f"'{definition.name}' calls itself, which an operator cannot")
        self._active.append(definition.function)
        result = self._scan(definition, arguments) if definition.sweep else self._body(definition, arguments)
        self._active.pop()
        return result

    def _body(self, definition: Definition, arguments: dict[str, Any]) -> Any:
        typed = {
            name: self._conform(value, definition.types.get(name), f"'{name}' of '{definition.name}'")
            for name, value in arguments.items()
        }
        return Frame(self, definition, typed).run()

    def _conform(self, value: Any, kind: Type, what: str) -> Any:
        """Check a value against its annotation, which gives Python numbers their type."""
        if kind is None:
            return value
        if isinstance(kind, TupleType):
            items = items_of(value)
            if items is None or len(items) != len(kind.items):
                raise CompileError(f"{what} must be a tuple of {len(kind.items)}, not {describe(value)}")
            items = tuple(self._conform(*pair, what) for pair in zip(items, kind.items, strict=True))
            if kind.record is not None:
                return Record(kind.record, member_names(kind.record) or (), items)
            return replace(value, items=items) if isinstance(value, Record) else items
        dims = kind.dims if isinstance(kind, FieldType) else ()
        typed = None
        if isinstance(value, Value) and (dims is None or all(dim in dims for dim in value.all_dims)):
            typed = self.operations.adapt(value, kind.dtype) if kind.dtype else value
        if typed is None:
            shape = "a scalar" if isinstance(kind, ScalarType) else f"a field on {spelled(dims or ())}"
            raise CompileError(f"{what} must be {shape} of {kind.dtype}, not {describe(value)}")
        return self.operations.broadcast(typed, dims) if dims and len(dims) > len(typed.all_dims) else typed

    def _scan(self, definition: Definition, arguments: dict[str, Any]) -> Any:
        """Trace the body once on scalar variables, which stand for one point of each argument."""
        assert definition.sweep is not None
        ops, (axis, forward, init) = self.operations, definition.sweep
        operands: dict[str, Node] = {}
        dims = [axis]

        def at_point(leaf: Any) -> Any:
            if not isinstance(leaf, Value) or leaf.scalar is not None:
                return leaf
            if leaf.local:
                raise CompileError(
                    f"a scan cannot take {describe(leaf)}", hint=f"reduce '{leaf.local}' first"
                )
            name = self._variables.fresh("point")
            operands[name] = leaf.nodes[0]
            dims.extend(leaf.dims)
            return ops.scalar(build.var(name, leaf.dtype))

        state = next(iter(inspect.signature(definition.function).parameters))
        first = self._conform(self.constant(init), definition.types.get(state), "the scan's init")
        first = map_leaves(lambda leaf: ops.unify([leaf])[0], first)
        carry = map_leaves(
            lambda leaf: ops.scalar(build.var(self._variables.fresh("carry"), leaf.dtype)), first
        )
        points = {name: map_leaves(at_point, value) for name, value in arguments.items()}
        earlier, self._prints = self._prints, []
        result = map_leaves(self._carried, carry, self._body(definition, {state: carry, **points}))
        names = tuple(variable.value for variable in _scalars(carry))
        op = Scan(axis, forward, _scalars(first), names, tuple(operands), _scalars(result))
        args = tuple(operands.values())
        scan = ops.graph.node(op, args, (axis, *dims_of(args)), "")
        scan.name = definition.name
        self._prints = [*earlier, *(self._scanned_print(each, scan, op) for each in self._prints)]
        items = iter(range(len(names)))

        def scanned(leaf: Value) -> Value:
            return Value(
                ordered(dims), (ops.graph.node(Scanned(next(items)), (scan,), scan.dims, leaf.dtype),)
            )

        return map_leaves(scanned, result)

    def _scanned_print(self, each: Print, scan: Node, op: Scan) -> Print:
        """A print in a scan's body shows further results of a scan like it."""
        graph, inner = self.operations.graph, each.conditions[len(self._conditions) :]
        mask, *values = (Value((), (node,)).scalar for node in (each.mask, *each.message.values))
        if mask is None or None in values:
            raise CompileError("a scan can print only the values of one point", each.location)
        extra = (build.all_of([*inner, mask]), *filter(None, values))
        wider = op._replace(
            init=(*op.init, *(build.const(0, value.dtype) for value in extra)),
            carry=(*op.carry, *(self._variables.fresh("printed") for _ in extra)),
            results=(*op.results, *extra),
        )
        both = graph.node(wider, scan.args, scan.dims, "")
        nodes = [
            graph.node(Scanned(n), (both,), scan.dims, v.dtype) for n, v in enumerate(extra, len(op.init))
        ]
        message = each.message._replace(values=tuple(nodes[1:]))
        return Print(message, nodes[0], self._conditions, each.location)

    def constant(self, value: Any) -> Any:
        """A default or a scan's init, in traced form."""
        names = member_names(type(value))
        if names is not None:
            return Record(type(value), names, tuple(self.constant(getattr(value, name)) for name in names))
        return tuple(map(self.constant, value)) if isinstance(value, tuple) else lift(self.operations, value)

    def _carried(self, carry: Value, result: Any) -> Value:
        value = self.operations.adapt(need_value(result), carry.dtype)
        if value is None or value.scalar is None:
            raise CompileError(
                f"the scan carries {describe(carry)} but returns {describe(result)}",
                hint="give init, the first parameter and the result one type",
            )
        return value


def _scalars(values: Any) -> tuple[Expr, ...]:
    return tuple(leaf.scalar for leaf in leaves(values))
