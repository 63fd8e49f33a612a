"""Cutting one rank's graph into parts at its messages.

A part is known by the set of messages that it waits for, as a bit mask over the graph's receives. A node
goes into the latest part that holds up no send: the one that waits only for what all its users wait for.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from isotach.lazy.graph import Item, LazyArray
from isotach.lazy.order import Graph, bits


@dataclass
class Part:
    waits: int
    nodes: list[LazyArray] = field(default_factory=list)
    # Positions in the graph's sends.
    sends: list[int] = field(default_factory=list)
    # Those of `nodes` that other parts or the outputs use.
    exports: list[LazyArray] = field(default_factory=list)


@dataclass
class Partition:
    # Stages run one after another. The parts of one stage run in the order in which their data arrives.
    stages: list[list[Part]]
    # By `id`, the receives that each node is computed from.
    needs: dict[int, int]


def partition(graph: Graph, nodes: Sequence[LazyArray]) -> Partition:
    needs = {id(node): 1 << position for position, node in enumerate(graph.receives)}
    for node in nodes:
        for source in graph.inputs(node):
            needs[id(node)] = needs.get(id(node), 0) | needs[id(source)]
        needs.setdefault(id(node), 0)
    everything = (1 << len(graph.receives)) - 1
    parts = {everything: Part(everything)}
    homes = dict.fromkeys(needs, everything)
    # By `id`, all that any user of a node waits for.
    reach = dict.fromkeys(needs, 0)

    def use(node: LazyArray, waits: int) -> None:
        homes[id(node)] &= waits
        reach[id(node)] |= waits

    for output in graph.outputs.values():
        use(graph.same(output), everything)
    for _, source in graph.own_messages:
        use(graph.same(source), everything)
    for position, send in enumerate(graph.sends):
        sent = graph.same(send.inputs[0])
        use(sent, needs[id(sent)])
        parts.setdefault(needs[id(sent)], Part(needs[id(sent)])).sends.append(position)
    for node in reversed(nodes):
        for source in graph.inputs(node):
            use(source, homes[id(node)])
    for node in nodes:
        if isinstance(node.function, Item):
            # Only single arrays can pass between parts.
            homes[id(node)] = homes[id(graph.inputs(node)[0])]
            reach[id(graph.inputs(node)[0])] = homes[id(node)]
    for node in nodes:
        part = parts.setdefault(homes[id(node)], Part(homes[id(node)]))
        part.nodes.append(node)
        if reach[id(node)] != part.waits:
            part.exports.append(node)
    ordered = sorted(parts.values(), key=lambda part: (part.waits.bit_count(), bits(part.waits)))
    return Partition(_stages(ordered), needs)


def _stages(parts: list[Part]) -> list[list[Part]]:
    """Cut wherever every later part waits for all that the earlier ones do."""
    common = [part.waits for part in parts]
    for position in reversed(range(len(parts) - 1)):
        common[position] &= common[position + 1]
    stages: list[list[Part]] = []
    awaited = 0
    for part, later in zip(parts, common, strict=True):
        if not awaited & ~later:
            stages.append([])
        stages[-1].append(part)
        awaited |= part.waits
    return stages
