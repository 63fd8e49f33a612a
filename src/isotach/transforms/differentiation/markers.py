"""The statements by which a front end asks for a derivative. They do nothing, and never reach a plan.

Their operands are those of a host call, so that the passes keep them up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

from isotach.ir import Axis, Block, Buffer, Expr, HostCall, Names, axis_name, box, build, visit


class Port(NamedTuple):
    """An input or an output: a number or a view."""

    # Its element at the point of `axes`.
    element: Expr
    # The element of its derivative there: a value that is given, or a load of where to put one.
    partner: Expr
    dims: tuple[Expr, ...]

    @property
    def axes(self) -> tuple[Axis, ...]:
        return box(self.dims)


@dataclass(frozen=True, slots=True, kw_only=True)
class Boundary(HostCall):
    """Two with one `function` enclose what is differentiated, and have its inputs and its outputs."""

    ranks: tuple[int, ...]

    @property
    def ports(self) -> list[Port]:
        operands = iter(visit.own_exprs(self))
        return [Port(next(operands), next(operands), tuple(islice(operands, rank))) for rank in self.ranks]


class Rule(Protocol):
    """The derivative of a call that the IR cannot look into."""

    def forward(self, call: Linearisation, tangents: Mapping[str, str], context: Context) -> Block:
        """Fill the tangents of the outputs. `tangents` has their buffers, and those of the active inputs."""

    def reverse(self, call: Linearisation, adjoints: Mapping[str, str], context: Context) -> Block:
        """Fill the adjoints of the active inputs from those of the outputs."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Linearisation(HostCall):
    """What it `writes` has just been computed, and varies with its other buffers as the rule says."""

    rule: Rule = field(compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Dependence(HostCall):
    """Python may have computed its `targets` from its `sources`, by no rule."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass
class Context:
    """What the parts of one differentiation share."""

    table: dict[str, Buffer]
    names: Names
    # The numbers of the host functions that may be called again, since only their operands show it.
    repeatable: set[int]
    # What `HostCall.function` counts. Rules add to it.
    functions: list[Callable[..., Any]]
    # The shapes that are the same wherever a buffer has memory.
    shapes: dict[str, tuple[Expr, ...]] = field(default_factory=dict)
    # The buffers that hold adjoints. One may get its first memory by a swap.
    adjoints: set[str] = field(default_factory=set)
    # Whether what is being made may be differentiated in its turn.
    is_inner: bool = False

    def temporary(self, stem: str, dtype: str, rank: int) -> str:
        name = self.names.fresh(stem)
        self.table[name] = Buffer(name, dtype, rank, "temporary")
        return name

    def function(self, function: Callable[..., Any]) -> int:
        self.functions.append(function)
        return len(self.functions) - 1

    def variable(self, stem: str, dtype: str = "int64") -> Expr:
        return build.var(self.names.fresh(stem), dtype)

    def shape(self, name: str) -> tuple[Expr, ...]:
        if name in self.shapes:
            return self.shapes[name]
        return tuple(build.size(name, dim) for dim in range(self.table[name].rank))

    def element(self, name: str) -> Expr:
        """A buffer's element at the point of a `box`."""
        buffer = self.table[name]
        return build.load(name, buffer.dtype, (build.var(axis_name(dim)) for dim in range(buffer.rank)))
