"""What a stencil tells about its parameters: `field_info`, `parameter_info` and `domain_info`."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np


class AccessKind(enum.IntFlag):
    """WRITE means only that the first access in the text is a write: the old contents may still matter."""

    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 3

    def __str__(self) -> str:
        return str(self.name)


class Boundary(tuple[tuple[int, int], ...]):
    """For each of I, J and K, how many points are accessed before and after the domain; may be negative."""

    __slots__ = ()

    @property
    def lower_indices(self) -> tuple[int, ...]:
        return tuple(lower for lower, _ in self)

    @property
    def upper_indices(self) -> tuple[int, ...]:
        return tuple(upper for _, upper in self)

    @property
    def frame_size(self) -> tuple[int, ...]:
        return tuple(lower + upper for lower, upper in self)

    @property
    def is_zero(self) -> bool:
        return all(pair == (0, 0) for pair in self)

    def __repr__(self) -> str:
        return f"Boundary({tuple(self)})"


@dataclass(frozen=True)
class FieldInfo:
    access: AccessKind
    boundary: Boundary
    axes: tuple[str, ...]
    data_dims: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def domain_mask(self) -> tuple[bool, ...]:
        return tuple(axis in self.axes for axis in "IJK")

    @property
    def domain_ndim(self) -> int:
        return len(self.axes)

    @property
    def mask(self) -> tuple[bool, ...]:
        return self.domain_mask + (True,) * len(self.data_dims)

    @property
    def ndim(self) -> int:
        return len(self.axes) + len(self.data_dims)


@dataclass(frozen=True)
class ParameterInfo:
    access: AccessKind
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class DomainInfo:
    parallel_axes: tuple[str, ...]
    sequential_axis: str
    min_sequential_axis_size: int
    ndim: int
