"""`lazy.compile`, and the program that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from isotach import backends
from isotach.distributed.comm import assembled, communicator, private
from isotach.frontend.array import Builder, Unsupported
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core.escapes import Marked
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.values import is_number
from isotach.frontend.python.hooks import Scope
from isotach.ir import Program
from isotach.lazy.exchange import Post
from isotach.lazy.graph import LazyArray, Placeholder
from isotach.lazy.inputs import Inputs
from isotach.lazy.matching import Declaration, declare, verify
from isotach.lazy.order import Graph, size_names
from isotach.lazy.parts import partition
from isotach.lazy.replay import Replay
from isotach.lazy.sources import as_lazy, placeholder_like
from isotach.runtime.binding import Traced
from isotach.runtime.compiled import Compiled
from isotach.runtime.dispatch import Dispatcher


def compile(
    outputs: Mapping[str, Any],
    comm: Any = None,
    *,
    inputs: Iterable[LazyArray] | None = None,
    backend: str = "cpu",
    fma: bool = False,
    name: str = "lazy",
) -> LazyProgram:
    """A program that takes the placeholders as keywords and returns the named outputs.

    Every rank of `comm` must call this. If their messages do not fit together, all raise ValueError.
    `inputs` lists the placeholders, for a program that takes some which its outputs may not use.
    """
    comm = communicator(comm)
    try:
        backends.canonical(backend)
        graph = Graph(_checked(outputs), None if inputs is None else _checked_inputs(inputs))
        declaration = declare(graph, comm.Get_rank())
    except Exception as error:
        assembled(private(comm)).allgather(Declaration(error=str(error)))
        raise
    declarations = assembled(private(comm)).allgather(declaration)
    verify(declarations)
    post = Post(comm, declarations) if comm.Get_size() > 1 else None
    keywords = [keyword for other in declarations for keyword in other.keywords]
    tracer = _Tracer(name, graph, comm.Get_rank(), post, tuple(outputs), keywords, (backend, fma))
    return LazyProgram(Dispatcher(tracer, name=name, backend=backend, fma=fma))


def subprogram(
    name: str, parameters: Sequence[LazyArray], outputs: Mapping[str, LazyArray], backend: str, fma: bool
) -> LazyProgram:
    """A program without messages, which stores each output in the argument of its name."""
    targets = [placeholder_like(keyword, output) for keyword, output in outputs.items()]
    graph = Graph(outputs, [*parameters, *targets])
    tracer = _Tracer(name, graph, 0, None, None, graph.keywords, (backend, fma))
    return LazyProgram(Dispatcher(tracer, name=name, backend=backend, fma=fma))


def _checked_inputs(inputs: Iterable[Any]) -> list[LazyArray]:
    nodes = list(inputs)
    if not all(isinstance(node, LazyArray) and isinstance(node.function, Placeholder) for node in nodes):
        raise TypeError("the inputs of lazy.compile must be placeholders")
    return nodes


def _checked(outputs: Any) -> dict[str, LazyArray]:
    if not isinstance(outputs, Mapping) or not all(isinstance(name, str) for name in outputs):
        raise TypeError("lazy.compile takes a dictionary from names to arrays, such as {'y': y}")
    return {name: as_lazy(value) for name, value in outputs.items()}


class LazyProgram(Compiled):
    """One rank's share of a compiled graph. If any rank has messages, all must call theirs alike."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.__name__ = dispatcher.name

    @staticmethod
    def __isotach_inline__(scope: Scope, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It has a plan of its own, unless a derivative must look into it."""
        if not scope.builder.linearise:
            raise Marked
        return scope.constant(handle).dispatcher.tracer.inline(scope, args, kwargs)


class _Tracer:
    def __init__(
        self,
        name: str,
        graph: Graph,
        rank: int,
        post: Post | None,
        outputs: tuple[str, ...] | None,
        keywords: Iterable[str],
        options: tuple[str, bool],
    ) -> None:
        """Without the order of the `outputs`, they are stored in arguments rather than returned."""
        self._options = options
        self._name, self._graph, self._post, self._outputs = name, graph, post, outputs
        nodes = graph.settle(rank)
        self._partition = partition(graph, nodes)
        self._sizes = size_names(
            [*nodes, *graph.placeholders.values(), *(node for node, _ in graph.own_messages)]
        )
        for size in self._sizes:
            if size in graph.placeholders:
                raise ValueError(f"{size!r} names both a size and a placeholder")
        # What only other ranks use is accepted too, so that all can make the same call.
        self._keywords = set(keywords)

    def inline(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._check(args, kwargs)
        if self._post is not None or self._outputs is None:
            raise Unsupported("it sends messages")
        builder, location = scope.builder, scope.builder.location
        given = {
            name: as_scalar(builder, value) if is_number(value := scope.by_dtype(own)) else scope.array(value)
            for name, own in kwargs.items()
        }
        with setting(builder, kernel_name=self._name):
            inputs = Inputs(builder, given, self._graph.placeholders, self._sizes)
            outputs = Replay(builder, self._graph, inputs, None, self._options).outputs(self._partition)
        builder.location = location
        return scope.call(dict, tuple((name, outputs[name]) for name in self._outputs))

    def _check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        known = ", ".join(self._graph.placeholders)
        if args:
            raise TypeError(f"a lazy program takes its placeholders as keywords: {known}")
        for keyword in kwargs:
            if keyword not in self._keywords:
                raise TypeError(f"{keyword!r} is not a placeholder that the outputs use; they use: {known}")

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        self._check(args, kwargs)
        builder = Builder(self._name, immutable=True)
        inputs = Inputs(builder, kwargs, self._graph.placeholders, self._sizes)
        Replay(builder, self._graph, inputs, self._post, self._options).run(self._partition, self._outputs)
        body, buffers = builder.finish()
        program = Program(self._name, buffers, tuple(scalar.var for scalar in inputs.scalars), body)
        return Traced(program, (inputs.binding(),), tuple(builder.functions))
