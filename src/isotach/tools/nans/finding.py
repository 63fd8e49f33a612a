"""What a search for bad numbers reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from isotach.errors import Location
from isotach.runtime import trace
from isotach.tools.cutout import Cutout


class Iteration(NamedTuple):
    """A loop, and how many of its iterations had ended."""

    location: Location | None
    done: int


@dataclass(frozen=True)
class Finding:
    location: Location | None
    # What happened, such as "log(-1.0) gives nan".
    cause: str
    kernel: str = ""
    index: tuple[int, ...] = ()
    # The elements and the numbers that the operation depends on.
    operands: dict[str, Any] = field(default_factory=dict)
    # The outermost comes first.
    loops: tuple[Iteration, ...] = ()
    cutout: Cutout | None = None
    rank: int = field(default_factory=trace.rank)

    def __str__(self) -> str:
        place = self.location
        lines = [f"{place}: {self.cause}", *place.excerpt()] if place else [self.cause]
        lines += place.callers() if place else []
        point = f"at index {self.index}, " if self.index else ""
        lines.append(f"  {point}{f'in {self.kernel}, ' if self.kernel else ''}on rank {self.rank}")
        lines += [f"  in iteration {done} (from 0) of the loop at {where}" for where, done in self.loops]
        lines += [f"  {name} = {value!r}" for name, value in self.operands.items()]
        return "\n".join(lines)


class BadNumberError(FloatingPointError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding

    def __reduce__(self) -> tuple[Any, ...]:
        # A cutout lies in this process's temporary files.
        return FloatingPointError, self.args
