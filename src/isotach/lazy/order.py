"""Putting a graph in an order that depends only on what it computes, never on how it was built."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from isotach.frontend.array.registry import name_of
from isotach.ir import walk
from isotach.lazy.graph import Call, Data, Item, LazyArray, Literal, Message, Placeholder, Receive, Send, Size
from isotach.lazy.trial import leaves, map_leaves

# The terms of a sum are all computed before it, so this bounds how many may be alive at once.
_MOST_TERMS = 32


def postorder(
    roots: Iterable[LazyArray], inputs: Callable[[LazyArray], Sequence[LazyArray]]
) -> list[LazyArray]:
    """Every node once, after its inputs."""
    order: list[LazyArray] = []
    seen: set[int] = set()
    stack: list[tuple[LazyArray | None, Iterator[LazyArray]]] = [(None, iter(roots))]
    while stack:
        node = next((node for node in stack[-1][1] if id(node) not in seen), None)
        if node is not None:
            seen.add(id(node))
            stack.append((node, iter(inputs(node))))
        elif (finished := stack.pop()[0]) is not None:
            order.append(finished)
    return order


def message_key(node: LazyArray) -> tuple[int, str]:
    message: Message = node.function
    return message.rank, message.tag


class Graph:
    """All that some outputs need. Nodes compare element-wise, so its tables go by `id`."""

    def __init__(self, outputs: Mapping[str, LazyArray], inputs: Sequence[LazyArray] | None = None) -> None:
        self.outputs = {name: outputs[name] for name in sorted(outputs)}
        self._nodes = postorder([*self.outputs.values(), *(inputs or ())], lambda node: node.inputs)
        if inputs is not None:
            _check_inputs(self._nodes, inputs)
        self.sends = sorted((n for n in self._nodes if isinstance(n.function, Send)), key=message_key)
        self.receives = sorted((n for n in self._nodes if isinstance(n.function, Receive)), key=message_key)
        self.placeholders = _placeholders(self._nodes)
        self.keywords = (*self.placeholders, *size_names(self._nodes))
        # Receives from this very rank, each with what is sent to it.
        self.own_messages: list[tuple[LazyArray, LazyArray]] = []
        self._same: dict[int, LazyArray] = {}
        self._digests: dict[int, int] = {}

    def waits(self) -> list[list[int]]:
        """For each send, the positions in `receives` of what it is computed from."""
        needs = {id(node): 1 << position for position, node in enumerate(self.receives)}
        for node in self._nodes:
            for source in node.inputs[1:] if isinstance(node.function, Send) else node.inputs:
                needs[id(node)] = needs.get(id(node), 0) | needs.get(id(source), 0)
        return [bits(needs.get(id(node.inputs[0]), 0)) for node in self.sends]

    def settle(self, rank: int) -> list[LazyArray]:
        """Merge equal nodes, and give those that remain in canonical order. Messages must have been verified.

        What this rank sends to itself is simply used where it is received.
        """
        sent = {message_key(node): node.inputs[0] for node in self.sends if node.function.rank == rank}
        self.own_messages = [
            (node, sent[message_key(node)]) for node in self.receives if node.function.rank == rank
        ]
        self.sends = [node for node in self.sends if node.function.rank != rank]
        self.receives = [node for node in self.receives if node.function.rank != rank]
        stands_for = {id(node): source for node, source in self.own_messages}
        stands_for |= {id(node): node.inputs[1] for node in self._nodes if isinstance(node.function, Send)}
        roots = [*(node.inputs[0] for node in self.sends), *self.outputs.values(), *self.receives]
        roots += [source for _, source in self.own_messages]
        first: dict[Any, LazyArray] = {}
        for node in postorder(roots, lambda n: (stands_for[id(n)],) if id(n) in stands_for else n.inputs):
            if id(node) in stands_for:
                self._same[id(node)] = self.same(stands_for[id(node)])
                continue
            text = repr(map_leaves((node.args, node.kwargs), _described))
            sources = self.inputs(node)
            self._same[id(node)] = first.setdefault((node.function, text, *map(id, sources)), node)
            self._digests[id(node)] = self._digest(node, text, sources)
        summed: set[int] = set()
        return postorder(map(self.same, roots), lambda node: self._terms_first(node, summed))

    def same(self, node: LazyArray) -> LazyArray:
        """The node that stands for all that equal this one."""
        return self._same[id(node)]

    def inputs(self, node: LazyArray) -> list[LazyArray]:
        return [self.same(source) for source in node.inputs]

    def _digest(self, node: LazyArray, text: str, sources: list[LazyArray]) -> int:
        """A number that is the same in every process, and for every order of a sum's terms."""
        digests = [self._digests[id(source)] for source in sources]
        if _is_sum(node):
            return sum(digests) % (1 << 32)
        return zlib.crc32(f"{_title(node)}{text}{digests}".encode(errors="replace"))

    def _terms_first(self, node: LazyArray, summed: set[int]) -> list[LazyArray]:
        """Runs that add the same terms in different orders should first differ at the additions."""
        if not _is_sum(node) or id(node) in summed:
            return self.inputs(node)
        terms, pending = [], self.inputs(node)
        for _ in range(2 * _MOST_TERMS):
            if not pending:
                break
            term = pending.pop()
            if _is_sum(term) and id(term) not in summed:
                summed.add(id(term))
                pending += self.inputs(term)
            else:
                terms.append(term)
        return [*pending, *sorted(terms, key=lambda term: self._digests[id(term)]), *self.inputs(node)]


def bits(mask: int) -> list[int]:
    return [position for position, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


def _is_sum(node: LazyArray) -> bool:
    return node.function in (operator.add, np.add)


def _title(node: LazyArray) -> str:
    function = node.function
    if isinstance(function, Data):
        return f"data {function.name}"
    if isinstance(function, Call):
        return function.name
    if isinstance(function, Literal):
        return f"constant {function.dtype}"
    if isinstance(function, Placeholder | Item | Message):
        return repr(function)
    return name_of(function)


def _described(leaf: Any) -> str:
    # NumPy's repr of a number follows its print options, which may round.
    if isinstance(leaf, np.generic):
        return f"{leaf.dtype} {leaf.tobytes().hex()}"
    return "lazy" if isinstance(leaf, LazyArray) else f"{type(leaf).__name__} {leaf!r}"


def _check_inputs(nodes: Iterable[LazyArray], inputs: Sequence[LazyArray]) -> None:
    listed = set(map(id, inputs))
    for node in nodes:
        if isinstance(node.function, Placeholder) and id(node) not in listed:
            raise ValueError(
                f"the outputs use the placeholder {node.function.name!r} made at {node.location}, "
                "which is not among the inputs"
            )


def _placeholders(nodes: Iterable[LazyArray]) -> dict[str, LazyArray]:
    found: dict[str, LazyArray] = {}
    for node in nodes:
        if isinstance(node.function, Placeholder):
            other = found.setdefault(node.function.name, node)
            if other.form != node.form:
                raise ValueError(f"the placeholder {node.function.name!r} is both {other!r} and {node!r}")
    return {name: found[name] for name in sorted(found)}


def size_names(nodes: Sequence[LazyArray]) -> list[str]:
    formulas = [size for node in nodes for size in node.form.dims]
    formulas += [
        leaf.expr for node in nodes for leaf in leaves((node.args, node.kwargs)) if isinstance(leaf, Size)
    ]
    return sorted(node.value for node in walk(formulas) if node.op == "var")
