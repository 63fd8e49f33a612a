"""The decisions of a schedule that tuning may overrule. None of them changes a result."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Choices:
    """None leaves a decision to the heuristics."""

    # The most points in a tile along the vector axis, and along the axis just outside it.
    row_tile: int | None = None
    column_tile: int | None = None
    # Whether the outer loops run in the reverse of their usual order.
    swap_loops: bool = False
    # The extra work per point, in vector additions, worth doing to avoid storing a temporary.
    recompute: int | None = None
    # Whether stages run row by row together. If not, each finishes its part of a tile before the next.
    fuse: bool | None = None
    # The most work per point that one row loop takes on before another is begun.
    row_work: int | None = None
    # Whether a costly row is cut into several loops that take turns on short pieces of it.
    pieces: bool | None = None
    # The width of a vector, in bits.
    vector_bits: int | None = None
    # Whether to use all threads, or one, whatever the size of the domain.
    threaded: bool | None = None
    # Whether outputs that the kernel does not read go straight to memory, whatever their size.
    streaming: bool | None = None
    # Whether each row asks for the next one's inputs ahead of time.
    prefetch: bool | None = None
