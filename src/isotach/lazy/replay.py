"""Replaying a partitioned graph through the array layer, which gives the IR of one rank's program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from isotach.backends.base import External
from isotach.frontend.array import Array, Builder, Scalar, Unsupported, call, to_host
from isotach.frontend.array.host import library_call
from isotach.frontend.array.layout import follow_arguments
from isotach.frontend.array.operands import as_array, as_operand, require_shape
from isotach.frontend.array.values import as_scalar, length
from isotach.ir import Expr, For, HostCall, If, ObjectRef, Return, build
from isotach.ir.nodes import BufferKind
from isotach.lazy.exchange import Exchange, Post
from isotach.lazy.graph import Call, Data, Item, LazyArray, Literal, Placeholder, Size
from isotach.lazy.inputs import Inputs
from isotach.lazy.order import Graph, bits, postorder
from isotach.lazy.parts import Part, Partition
from isotach.lazy.trial import map_leaves
from isotach.runtime.binding import EXPORTING

_EXCHANGE = ObjectRef("%exchange")
# Their results are stored anyway, so computing them while messages travel costs no fusion.
_HEAVY = (np.einsum, np.matmul, np.dot, np.tensordot, operator.matmul)


class Replay:
    def __init__(
        self, builder: Builder, graph: Graph, inputs: Inputs, post: Post | None, options: tuple[str, bool]
    ) -> None:
        # The backend and `fma`, for the functions that the graph calls.
        self._options = options
        self._builder, self._graph, self._inputs, self._post = builder, graph, inputs, post
        self._placeholders = inputs.values
        self._values: dict[int, Any] = {}
        self._inboxes: list[Array] = []
        self._outboxes: list[Array] = []
        self._arrived = 0

    def outputs(self, partition: Partition) -> dict[str, Any]:
        """Emit a graph that has no messages, as a part of another program."""
        self._run_stages(partition)
        return {name: self._output(node) for name, node in self._graph.outputs.items()}

    def _run_stages(self, partition: Partition) -> None:
        for stage in partition.stages:
            if len(stage) > 1:
                self._as_data_arrives(stage)
            else:
                self._while_waiting(stage[0], partition.needs)
                self._wait(stage[0].waits)
                self._run_part(stage[0])
        for received, source in self._graph.own_messages:
            message = f"mismatched: the message {received.function.tag} of this rank to itself changes shape"
            require_shape(self._builder, self._operand(source).dims, self._dims(received), message)

    def run(self, partition: Partition, names: Sequence[str] | None) -> None:
        """Emit the whole program. It returns the outputs in the order of `names`, or fills their inputs."""
        is_open = self._open()
        self._run_stages(partition)
        if names is None:
            for name, node in self._graph.outputs.items():
                self._builder.location = self._graph.same(node).location
                self._copy(node, as_array(self._builder, self._inputs.values[name]))
            return
        outputs = {name: self._output(node) for name, node in self._graph.outputs.items()}
        self._builder.location = None
        if is_open:
            self._message(Exchange.finish, self._outboxes)
        operands, rebuild = to_host(self._builder, outputs)

        def named(*values: Any) -> dict[str, Any]:
            results = rebuild(values)
            return {name: results[name] for name in names}

        result = ObjectRef("%outputs")
        self._builder.emit(HostCall("library", self._builder.function(named), "outputs", operands, (result,)))
        self._builder.emit(Return(result))

    def _dims(self, node: LazyArray) -> list[Expr]:
        return list(map(self._inputs.sized, node.form.dims))

    def _allocate(self, node: LazyArray, kind: BufferKind) -> Array:
        self._builder.location = node.location
        return self._builder.allocate(self._dims(node), node.dtype, kind)

    def _value(self, leaf: Any) -> Any:
        if isinstance(leaf, Size):
            return length(self._builder, self._inputs.sized(leaf.expr))
        if not isinstance(leaf, LazyArray):
            return leaf
        node = self._graph.same(leaf)
        value = self._values[id(node)]
        if node.form.kind is not None and isinstance(value, Array):
            return Scalar(self._builder, as_scalar(self._builder, value).expr, node.form.kind)
        return value

    def _operand(self, node: LazyArray) -> Array | Scalar:
        return as_operand(self._builder, self._value(node))

    def _evaluate(self, nodes: Iterable[LazyArray]) -> None:
        for node in nodes:
            if id(node) not in self._values:
                self._builder.location = node.location
                try:
                    self._values[id(node)] = self._apply(node)
                except Unsupported as error:
                    raise ValueError(f"{node.location}: {error.reason}") from None
                except (ValueError, IndexError) as error:
                    error.add_note(f"in the operation recorded at {node.location}")
                    raise

    def _apply(self, node: LazyArray) -> Any:
        builder, function = self._builder, node.function
        if isinstance(function, Placeholder):
            return self._placeholders[function.name]
        if isinstance(function, Data):
            return self._bind(node, function.name, is_fixed=function.original is not None)
        if isinstance(function, Literal):
            return self._bind(node, None, is_fixed=True)
        args, kwargs = map_leaves((node.args, node.kwargs), self._value)
        if isinstance(function, Call):
            return (self._inline if EXPORTING.get() or builder.linearise else self._call)(function, args)
        return (
            args[0][function.position]
            if isinstance(function, Item)
            else call(builder, function, args, kwargs)
        )

    def _bind(self, node: LazyArray, name: str | None, is_fixed: bool) -> Array:
        builder, values = self._builder, node.function.array
        array = builder.constant(values, name)
        require_shape(builder, array.dims, node.form.dims, "wrapped data has changed its shape")
        if is_fixed and node.dtype.kind in "iu" and values.size:
            builder.extremes[array.buffer] = (int(values.min()), min(int(values.max()), 1 << 62))
        return array

    def _inline(self, function: Call, args: Sequence[Any]) -> list[Array]:
        builder, graph = self._builder, Graph({str(n): node for n, node in enumerate(function.results)})
        body = Replay(builder, graph, self._inputs, None, self._options)
        operands = (as_operand(builder, arg) for arg in args)
        body._placeholders = dict(zip(function.keywords, operands, strict=False))
        body._evaluate(graph.settle(0))
        return [as_array(builder, body._operand(node)) for node in function.results]

    def _call(self, function: Call, args: Sequence[Any]) -> list[Array]:
        program, keywords = function.program(*self._options), function.keywords
        results = [self._builder.allocate(self._dims(node), node.dtype) for node in function.results]

        def run(*values: Any) -> tuple[Any, ...]:
            program(**dict(zip(keywords, values, strict=True)))
            # NumPy skips the copy of an array onto itself.
            return values[len(values) - count :]

        count = len(results)
        library_call(self._builder, run, (*args, *results), results, name=function.name)
        return results

    def _copy(self, node: LazyArray, target: Array) -> None:
        source = self._operand(node)
        require_shape(
            self._builder, source.dims, target.dims, "these sizes are too small for the graph's shapes"
        )
        self._builder.store(target, source.at)

    def _output(self, node: LazyArray) -> Any:
        """Each output has memory of its own."""
        builder = self._builder
        builder.location = self._graph.same(node).location
        value = self._operand(node)
        if not value.dims:
            return Scalar(builder, as_scalar(builder, value).expr, value.dtype.type)
        assert isinstance(value, Array)
        if not value.is_whole or builder.buffers[value.buffer].kind != "temporary":
            value = builder.compute(value.dims, value.dtype, value.at)
        builder.escape(value)
        follow_arguments(value)
        return value

    # Messages

    def _message(
        self, function: Callable[..., Any], *args: Any, writes: Sequence[Array] = (), result: Any = None
    ) -> None:
        """Call a method of the call's Exchange."""
        operands, rebuild = to_host(self._builder, args)
        number = self._builder.function(External(function, lambda values: (values[0], *rebuild(values[1:]))))
        results, written = () if result is None else (result,), tuple(array.buffer for array in writes)
        self._builder.emit(
            HostCall("message", number, function.__name__, (_EXCHANGE, *operands), results, written)
        )

    def _open(self) -> bool:
        """Start the call's Exchange, if it needs one."""
        builder, graph, post = self._builder, self._graph, self._post
        if post is None or not (graph.sends or graph.receives or post.has_symbolic_shapes):
            return False
        self._inboxes = [self._allocate(node, "result") for node in graph.receives]
        self._values.update(zip(map(id, graph.receives), self._inboxes, strict=True))
        self._outboxes = [self._allocate(node.inputs[0], "result") for node in graph.sends]
        builder.location = None
        operands, rebuild = to_host(builder, ([outbox.dims for outbox in self._outboxes], self._inboxes))
        number = builder.function(External(Exchange, lambda values: (post, *rebuild(values))))
        builder.emit(HostCall("message", number, "start", operands, (_EXCHANGE,)))
        return True

    def _wait(self, receives: int) -> None:
        inboxes = [self._inboxes[position] for position in bits(receives & ~self._arrived)]
        self._arrived |= receives
        if inboxes:
            self._builder.location = None
            self._message(Exchange.wait, receives, inboxes, writes=inboxes)

    def _while_waiting(self, part: Part, needs: dict[int, int]) -> None:
        if part.waits & ~self._arrived:
            ready = [
                node
                for node in part.nodes
                if node.function in _HEAVY and not needs[id(node)] & ~self._arrived
            ]
            self._evaluate(
                postorder(ready, lambda node: () if id(node) in self._values else self._graph.inputs(node))
            )

    def _run_part(self, part: Part) -> None:
        self._evaluate(part.nodes)
        for position in part.sends:
            send = self._graph.sends[position]
            self._builder.location = send.location
            self._copy(send.inputs[0], self._outboxes[position])
        if part.sends:
            self._builder.location = None
            self._message(Exchange.send, part.sends, [self._outboxes[position] for position in part.sends])

    def _as_data_arrives(self, parts: list[Part]) -> None:
        builder = self._builder
        self._evaluate(
            node
            for part in parts
            for node in part.nodes
            if isinstance(node.function, Placeholder | Data | Literal)
        )
        exports = [[node for node in part.exports if id(node) not in self._values] for part in parts]
        stores = {id(node): self._allocate(node, "temporary") for nodes in exports for node in nodes}
        awaited = reduce(operator.or_, (part.waits for part in parts))
        inboxes = [self._inboxes[position] for position in bits(awaited & ~self._arrived)]
        turn, chosen = builder.axis(build.ZERO, build.const(len(parts))), builder.variable(int, "part").expr
        with builder.block(axis=turn) as body:
            builder.location = None
            self._message(
                Exchange.next_part, [part.waits for part in parts], inboxes, writes=inboxes, result=chosen
            )
            for position, part in enumerate(parts):
                with builder.block() as branch:
                    self._run_part(part)
                    for node in exports[position]:
                        builder.location = node.location
                        self._copy(node, stores[id(node)])
                        self._values[id(node)] = stores[id(node)]
                builder.location = None
                builder.emit(If(build.compare("eq", chosen, position), tuple(branch)))
        builder.emit(For(turn, tuple(body)))
        self._arrived |= awaited
