"""Ranges of positions, and boxes of them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from isotach.frontend.mesh.dimensions import Dimension, as_dimension, is_dimension


@dataclass(frozen=True, slots=True)
class UnitRange:
    """The positions from `start` up to, but without, `stop`."""

    start: int
    stop: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", operator.index(self.start))
        object.__setattr__(self, "stop", max(self.start, operator.index(self.stop)))

    def __len__(self) -> int:
        return self.stop - self.start

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop))

    def __and__(self, other: UnitRange) -> UnitRange:
        return UnitRange(max(self.start, other.start), min(self.stop, other.stop))


class NamedRange(NamedTuple):
    dim: Dimension
    unit_range: UnitRange


@dataclass(frozen=True, slots=True, init=False)
class Domain:
    """A range for each of some dimensions."""

    dims: tuple[Dimension, ...]
    ranges: tuple[UnitRange, ...]

    def __init__(self, *named: Any, dims: Iterable[Any] = (), ranges: Iterable[Any] = ()) -> None:
        pairs = [*named, *zip(dims, ranges, strict=True)]
        object.__setattr__(self, "dims", tuple(as_dimension(dim) for dim, _ in pairs))
        object.__setattr__(self, "ranges", tuple(unit_range(span) for _, span in pairs))
        if any(dim in self.dims[:n] for n, dim in enumerate(self.dims)):
            raise ValueError(f"a domain names each dimension once, unlike {self}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    def __len__(self) -> int:
        return len(self.dims)

    def __iter__(self) -> Iterator[NamedRange]:
        return iter(self._pairs())

    def _pairs(self) -> tuple[NamedRange, ...]:
        return tuple(map(NamedRange, self.dims, self.ranges))

    def __getitem__(self, key: int | Dimension) -> NamedRange:
        if is_dimension(key):
            return NamedRange(as_dimension(key), dict(self._pairs())[as_dimension(key)])
        return self._pairs()[operator.index(key)]  # type: ignore[arg-type]

    def __and__(self, other: Domain) -> Domain:
        spans = dict(self)
        for dim, span in other:
            spans[dim] = spans.get(dim, span) & span
        return Domain(*spans.items())

    def __str__(self) -> str:
        return f"Domain({', '.join(f'{dim}=({span.start}:{span.stop})' for dim, span in self)})"


def unit_range(span: Any) -> UnitRange:
    """A range from `(start, stop)`, a `range`, or a length."""
    if isinstance(span, tuple | list) and len(span) == 2:
        return UnitRange(*span)
    if not hasattr(span, "stop"):
        return UnitRange(0, span)
    if getattr(span, "step", 1) != 1:
        raise ValueError(f"a range of positions has no step, unlike {span!r}")
    return UnitRange(span.start, span.stop)


def domain(box: Any) -> Domain:
    """A domain from `{dimension: range}`, from pairs of the two, or from another domain."""
    if isinstance(box, Mapping):
        return Domain(*box.items())
    return Domain(dims=box.dims, ranges=box.ranges) if hasattr(box, "ranges") else Domain(*box)
