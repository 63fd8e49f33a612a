"""Rough costs, in units of one vector addition."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from isotach.ir import Axis, Expr, walk
from isotach.ir.affine import at_most, difference
from isotach.ir.ops import ELEMENTWISE, IN_ROUTINES, INEXACT
from isotach.ir.types import INDEX

_FREE = ("const", "var", "size", "real", "imag", "complex", "bitcast")
_OPERATIONS = ELEMENTWISE | IN_ROUTINES
_WEIGHTS = {name: op.cost for name, op in _OPERATIONS.items()} | dict.fromkeys(_FREE, 0.0) | {"load": 0.5}
_LATENCIES = (
    {name: op.latency for name, op in _OPERATIONS.items()} | dict.fromkeys((*_FREE, "load"), 0) | {"cast": 4}
)
_GATHER = 2.0
_ROUTINE_SHARE = 0.25
# The least work for which a branch is kept, or made, so that vectors can skip it.
WORTH_BRANCHING = 24.0
# The most points along an axis that is an edge or a slice with its halo, and so costs little in any loop.
THIN = 8
# The most points along a contiguous axis that are too few for a row of their own.
COMPONENTS = 6


def is_thin(axis: Axis) -> bool:
    return at_most(axis.stop, axis.start + THIN)


def components(axis: Axis) -> int:
    """The length of an axis that is known to be that short; 0 for any other."""
    length = difference(axis.stop, axis.start) or 0
    return length if 1 < length <= COMPONENTS else 0


def latency(node: Expr) -> int:
    """The cycles from a node's operands to its value."""
    return 0 if node.dtype == INDEX and not node.reads_memory else _LATENCIES.get(node.op, 2)


def cost(nodes: Iterable[Expr]) -> float:
    """The work of evaluating each of these nodes once. Plain index arithmetic is free."""
    total = 0.0
    for node in nodes:
        if node.op == "load" and any(index.reads_memory for index in node.args):
            total += _GATHER
        elif node.dtype != INDEX or node.op not in ("add", "sub", "mul") or node.reads_memory:
            total += _WEIGHTS.get(node.op, 1.0)
    return total


def is_mostly_routines(nodes: Sequence[Expr]) -> bool:
    """Whether `exp` and its kin, whose operations each wait for the last, take most of the time."""
    return cost(node for node in nodes if node.op in INEXACT) > _ROUTINE_SHARE * cost(nodes)


def costly_choices(nodes: Sequence[Expr]) -> dict[Expr, tuple[bool, bool]]:
    """The blends that have a side worth a test, and which sides. Operands come first in `nodes`."""
    if not any(node.op == "blend" for node in nodes):
        return {}
    users = Counter(arg for node in nodes for arg in dict.fromkeys(node.args))
    # The work that only a node's one user needs.
    own: dict[Expr, float] = {}
    found = {}
    for node in nodes:
        shares = [own.get(arg, 0.0) if users[arg] == 1 else 0.0 for arg in node.args]
        own[node] = cost((node,)) + sum(shares)
        if node.op == "blend" and max(shares[1:]) >= WORTH_BRANCHING:
            found[node] = shares[1] >= WORTH_BRANCHING, shares[2] >= WORTH_BRANCHING
    return found


def value_cost(value: Expr, axes: Iterable[str]) -> float:
    """The work of one more evaluation of `value`: what does not vary along `axes` is done once anyway."""
    names = frozenset(axes)
    return cost(walk((value,), lambda node: node.free.isdisjoint(names)))


def wrapping_axes(nodes: Iterable[Expr]) -> set[str]:
    """The variables of indices that wrap around, as in `np.roll`. Only rows have their ends peeled."""
    indices = walk(index for node in nodes if node.op == "load" for index in node.args)
    return {name for node in indices if node.op == "blend" and not node.reads_memory for name in node.free}
