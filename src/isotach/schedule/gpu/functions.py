"""What a GPU schedule consists of, and the decisions that tuning may overrule."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from isotach.analysis.stages import Overlaps
from isotach.ir import Axis, Block, Buffer, Expr, Stmt

# The threads of a block. Every GPU allows this many.
MOST_THREADS = 256


@dataclass(frozen=True)
class Choices:
    """None leaves a decision to the heuristics. None of them changes a result."""

    # The threads of a block, and the most of them that lie along the contiguous axis. Both are powers of two.
    threads: int | None = None
    width: int | None = None
    # The extra work per point, in additions, worth doing to keep a temporary from other threads.
    recompute: int | None = None
    # Whether temporaries may live in shared memory.
    tiles: bool | None = None
    # How many points of a tile each thread takes.
    tile_points: int | None = None

    def __post_init__(self) -> None:
        for name in ("threads", "width", "tile_points"):
            value = getattr(self, name)
            if value is not None and not (0 < value <= MOST_THREADS and value.bit_count() == 1):
                raise ValueError(f"{name} must be a power of two up to {MOST_THREADS}, not {value}")


# The values worth trying, the most promising decision first.
KNOBS: dict[str, tuple[int | bool, ...]] = {
    "threads": (64, 128, 256),
    "width": (16, 32, 64, 256),
    "recompute": (0, 32, 96, 1000),
    "tile_points": (1, 2, 4),
    "tiles": (False,),
}


@dataclass(frozen=True, slots=True)
class Barrier(Stmt):
    """All threads of the block wait here, and then see what the others have written."""


@dataclass(frozen=True, slots=True)
class Prefetch(Stmt):
    """A hint that this will soon be loaded."""

    load: Expr


@dataclass(frozen=True)
class Launch:
    """One launch.

    Without a `tile`, a thread runs `body` for each point of the grid. With one, a block runs it for each
    tile, with the axes at the tile's first point, and its threads share out the points of each `Parallel`.
    """

    body: Block
    threads: int = 1
    # The axes of the grid, the contiguous one first. It covers those of the boxes that are not empty.
    axes: tuple[str, ...] = ()
    boxes: tuple[tuple[Axis, ...], ...] = ((),)
    tile: tuple[int, ...] | None = None
    # The dtype and length of each array in shared memory.
    shared: dict[str, tuple[str, int]] = field(default_factory=dict)
    # Whether the host may make its blocks smaller.
    is_flexible: bool = False


class Repeat(NamedTuple):
    """A sweep whose iterations need all threads to wait for each other, and which the host therefore runs."""

    axis: Axis
    backward: bool
    steps: tuple[Step, ...]


Step: TypeAlias = Launch | Repeat


class Schedule(NamedTuple):
    steps: tuple[Step, ...]
    # The temporaries that live in the device's main memory, with their shapes.
    scratch: tuple[tuple[Buffer, tuple[Expr, ...]], ...]
    overlaps: Overlaps
    # The scratch in which threads may store the maximum of an element and a number all at once.
    claims: tuple[str, ...]


def functions(steps: tuple[Step, ...]) -> list[Launch]:
    return [
        found for step in steps for found in (functions(step.steps) if isinstance(step, Repeat) else [step])
    ]
