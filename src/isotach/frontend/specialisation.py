"""The sizes that front ends compile in. All others are run-time values, so that grids share binaries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from isotach.analysis.cost import COMPONENTS
from isotach.analysis.ranges import Index, not_above
from isotach.ir import Expr, build
from isotach.runtime.binding import EXPORTING

_SHORTEST_SLICE = 64
_FEW_LEVELS = 4
_FEWEST_POINTS, _FEWEST_COLUMNS = 1 << 15, 1 << 11


def stencil_domain(
    domain: Sequence[Expr],
    has_columns: bool,
    example: Callable[[Expr], Any],
    decide: Callable[[Expr], bool | None],
) -> list[Expr]:
    """The domain as a stencil's kernel has it. `decide` keeps a variant to the calls that answer alike."""
    sizes = list(domain)
    for dim in range(2 + has_columns):
        if decide(_is_thin(domain, dim)):
            length = build.const(example(domain[dim]))
            sizes[dim] = length if decide(build.op("eq", domain[dim], length)) else domain[dim]
    return sizes


def _is_thin(domain: Sequence[Index], dim: int) -> Expr:
    """Whether a stencil's domain is a slice along I or J, or has a few contiguous levels along K."""
    if EXPORTING.get():
        return build.FALSE
    if dim == 2:
        columns = build.index(domain[0]) * domain[1]
        return _all_in_order((1, domain[dim]), (domain[dim], _FEW_LEVELS), (_FEWEST_COLUMNS, columns))
    return build.op("and", build.compare("eq", domain[dim], 1), not_above(_SHORTEST_SLICE, domain[1 - dim]))


def is_short(length: Index, shape: Sequence[Index]) -> Expr:
    """Whether a contiguous dimension of a large box is a few components."""
    if EXPORTING.get():
        return build.FALSE
    points = prod(map(build.index, shape), start=build.ONE)
    return _all_in_order((2, length), (length, COMPONENTS), (_FEWEST_POINTS, points))


def _all_in_order(*pairs: tuple[Index, Index]) -> Expr:
    return build.all_of(build.compare("le", *pair) for pair in pairs)
