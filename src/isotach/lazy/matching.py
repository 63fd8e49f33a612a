"""Checking all ranks' messages against each other. Every rank reaches the same verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from isotach.lazy.graph import LazyArray
from isotach.lazy.order import Graph

_MOST_FAULTS_SHOWN = 8


class Route(NamedTuple):
    source: int
    dest: int
    tag: str

    def __str__(self) -> str:
        return f"the message {self.tag} from rank {self.source} to rank {self.dest}"


class End(NamedTuple):
    """A send or a receive, as other ranks learn of it."""

    route: Route
    # None stands for a symbolic size.
    shape: tuple[int | None, ...]
    dtype: str
    place: str
    # For a send, the messages that must arrive before it can leave.
    after: tuple[Route, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape} at {self.place}".replace("None", "?", len(self.shape))


class Declaration(NamedTuple):
    """What one rank tells the others when it compiles."""

    sends: tuple[End, ...] = ()
    receives: tuple[End, ...] = ()
    # The names of its placeholders and sizes.
    keywords: tuple[str, ...] = ()
    # What went wrong before it got that far.
    error: str | None = None


def declare(graph: Graph, rank: int) -> Declaration:
    def end(route: Route, array: LazyArray, node: LazyArray, after: tuple[Route, ...] = ()) -> End:
        shape = tuple(size.value if size.op == "const" else None for size in array.form.dims)
        return End(route, shape, array.dtype.name, str(node.location), after)

    receives = [
        end(Route(node.function.rank, rank, node.function.tag), node, node) for node in graph.receives
    ]
    sends = [
        end(
            Route(rank, node.function.rank, node.function.tag),
            node.inputs[0],
            node,
            tuple(receives[n].route for n in waits),
        )
        for node, waits in zip(graph.sends, graph.waits(), strict=True)
    ]
    return Declaration(tuple(sends), tuple(receives), graph.keywords)


def verify(declarations: Sequence[Declaration]) -> None:
    for rank, declaration in enumerate(declarations):
        if declaration.error is not None:
            raise ValueError(f"rank {rank} cannot compile its graph: {declaration.error}")
    faults = list(_faults(declarations))
    if len(faults) > _MOST_FAULTS_SHOWN:
        faults[_MOST_FAULTS_SHOWN:] = [f"and {len(faults) - _MOST_FAULTS_SHOWN} more"]
    if faults:
        raise ValueError("\n".join(faults))
    try:
        TopologicalSorter({end.route: end.after for one in declarations for end in one.sends}).prepare()
    except CycleError as error:
        chain = ", which waits for ".join(map(str, reversed(error.args[1])))
        raise ValueError(f"cyclic messages: the cycle is {chain}") from None


def _faults(declarations: Sequence[Declaration]) -> Iterator[str]:
    ends: dict[Route, tuple[list[End], list[End]]] = {}
    for declaration in declarations:
        for side, own in enumerate((declaration.sends, declaration.receives)):
            for end in own:
                ends.setdefault(end.route, ([], []))[side].append(end)
    for route, (sends, receives) in sorted(ends.items()):
        places = " and ".join(end.place for end in (sends if len(sends) > 1 else receives or sends))
        if not all(0 <= rank < len(declarations) for rank in route[:2]):
            yield f"unmatched: {route} ({places}) names a rank outside the job's {len(declarations)}"
        elif len(sends) > 1 or len(receives) > 1:
            done = "sent" if len(sends) > 1 else "received"
            yield f"duplicate: {route} is {done} more than once ({places})"
        elif not receives:
            yield f"unmatched: {route} is sent ({places}), but no output of rank {route.dest} receives it"
        elif not sends:
            yield f"unmatched: {route} is received ({places}), but no output of rank {route.source} sends it"
        elif not _fit(sends[0], receives[0]):
            yield f"mismatched: {route} is sent as {sends[0]}, but received as {receives[0]}"


def _fit(send: End, receive: End) -> bool:
    lengths = zip(send.shape, receive.shape, strict=False)
    alike = send.dtype == receive.dtype and len(send.shape) == len(receive.shape)
    return alike and all(a == b or None in (a, b) for a, b in lengths)
