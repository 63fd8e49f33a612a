"""Dimensions and offsets: ours, and GT4Py's seen as ours."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

_STAGGERED = "_Staggered"


class DimensionKind(enum.StrEnum):
    HORIZONTAL = "horizontal"
    LOCAL = "local"
    VERTICAL = "vertical"


@dataclass(frozen=True, slots=True)
class Dimension:
    """A named axis. Fields are matched and broadcast by these names, never by position."""

    value: str
    kind: DimensionKind = DimensionKind.HORIZONTAL

    def __post_init__(self) -> None:
        if not isinstance(self.value, str):
            raise TypeError(f"a dimension's name must be a string, not {self.value!r}")
        object.__setattr__(self, "kind", DimensionKind(self.kind))

    def __str__(self) -> str:
        return self.value

    def __call__(self, index: int) -> NamedIndex:
        return NamedIndex(self, index)


class NamedIndex(NamedTuple):
    """One position along a dimension, written `E2CDim(0)`."""

    dim: Dimension
    value: int


@dataclass(frozen=True, slots=True)
class FieldOffset:
    """A way from the points of `target` to those of `source`: a neighbour table by name, or a shift."""

    value: str
    source: Dimension
    target: tuple[Dimension, ...]

    def __post_init__(self) -> None:
        target = tuple(map(as_dimension, self.target))
        if len(target) not in (1, 2) or (len(target) == 2 and target[1].kind != DimensionKind.LOCAL):
            raise ValueError(
                f"the target of offset '{self.value}' must be one dimension, or one and then a local one"
            )
        object.__setattr__(self, "source", as_dimension(self.source))
        object.__setattr__(self, "target", target)


def is_dimension(value: Any) -> bool:
    return type(value).__name__ == "Dimension" and hasattr(value, "kind")


# The object of another package that each dimension was first made from.
FOREIGN: dict[Dimension, Any] = {}


def as_dimension(value: Any) -> Dimension:
    if isinstance(value, Dimension):
        return value
    if not is_dimension(value):
        raise TypeError(f"{value!r} is not a Dimension")
    FOREIGN.setdefault(dimension := Dimension(value.value, value.kind.value), value)
    return dimension


def is_offset(value: Any) -> bool:
    return type(value).__name__ == "FieldOffset" and hasattr(value, "source")


def as_field_offset(value: Any) -> FieldOffset:
    return FieldOffset(value.value, value.source, value.target)


def ordered(dims: Iterable[Dimension]) -> tuple[Dimension, ...]:
    """Each dimension once: horizontal, then local, then vertical ones, and by name within a kind."""
    return tuple(sorted(dict.fromkeys(dims), key=lambda dim: (dim.kind, dim.value.removeprefix(_STAGGERED))))


def spelled(dims: Iterable[Dimension]) -> str:
    return f"({', '.join(map(str, dims))})"


def is_staggered(dim: Dimension) -> bool:
    return dim.value.startswith(_STAGGERED)


def flip_staggered(dim: Dimension) -> Dimension:
    """The dimension whose points lie between those of `dim`. Staggered point `n` is at `n - 0.5`."""
    name = dim.value.removeprefix(_STAGGERED) if is_staggered(dim) else _STAGGERED + dim.value
    return Dimension(name, dim.kind)


def as_non_staggered(dim: Dimension) -> Dimension:
    return flip_staggered(dim) if is_staggered(dim) else dim
