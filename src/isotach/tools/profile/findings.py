"""What a profile has measured."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from isotach.errors import Location
from isotach.runtime.dataflow import Node
from isotach.tools import units
from isotach.tools.kernel_names import stem
from isotach.tools.profile.machine import Machine


@dataclass(frozen=True)
class Row:
    """A kernel, or a call to Python. `share` is of the wall time; amounts are those of all calls together."""

    kind: str
    name: str
    location: Location | None
    calls: int
    seconds: float
    share: float
    bytes: int = 0
    flops: int = 0
    bandwidth_share: float = 0.0
    # Why a callback stays in Python.
    reason: str = ""
    # For the page: where the kernel's statements come from, its generated code, and its tuned choices.
    places: tuple[Location, ...] = field(default=(), repr=False)
    code: str = field(default="", repr=False)
    choices: dict[str, Any] = field(default_factory=dict, repr=False)

    def cells(self) -> list[str]:
        """Source, calls, time and share; for a kernel also bytes, bandwidth, and that as a share."""
        cells = [
            units.place(self.location),
            f"{self.calls:,}",
            units.duration(self.seconds),
            units.percent(self.share),
        ]
        if self.kind != "kernel":
            return cells
        rate = self.bytes / self.seconds if self.seconds else 0.0
        return [
            *cells,
            units.amount(self.bytes),
            units.amount(rate, "B/s"),
            units.percent(self.bandwidth_share),
        ]


_MANY_KERNELS, _MOST_STENCILS = 20, 10
KERNEL_HEADINGS = ("kernel", "source", "calls", "time", "share", "moved", "bandwidth", "of machine")


@dataclass(frozen=True, repr=False)
class Findings:
    """Each list is sorted by time, the longest first."""

    name: str
    backend: str
    machine: Machine
    # The wall time of the call.
    seconds: float
    kernels: list[Row]
    callbacks: list[Row]
    # BLAS and LAPACK, messages, and stores to Python's objects.
    host_calls: list[Row]
    flow: list[Node]

    @property
    def stencils(self) -> list[Row]:
        """The kernels summed by their stencils and functions."""
        groups: dict[str, list[Row]] = {}
        for row in self.kernels:
            groups.setdefault(stem(row.name), []).append(row)

        def total(name: str, rows: list[Row]) -> Row:
            summed = ("calls", "seconds", "share", "bytes", "flops")
            sums: dict[str, Any] = {key: sum(getattr(row, key) for row in rows) for key in summed}
            rate = sums["bytes"] / sums["seconds"] if sums["seconds"] else 0.0
            return replace(rows[0], name=name, bandwidth_share=rate / self.machine.bandwidth, **sums)

        return sorted((total(*group) for group in groups.items()), key=lambda row: -row.seconds)

    @property
    def overview(self) -> list[Row]:
        """The hottest of `stencils`, where the table of kernels is too long to show them."""
        rows = self.stencils
        return rows[:_MOST_STENCILS] if len(self.kernels) > max(_MANY_KERNELS, len(rows)) else []

    @property
    def parts(self) -> dict[str, float]:
        """The wall time in parts. What is left over goes to loops, swaps, allocation and the clocks."""
        groups = {"kernels": self.kernels, "callbacks": self.callbacks, "host calls": self.host_calls}
        parts = {title: sum(row.seconds for row in rows) for title, rows in groups.items() if rows}
        return parts | {"between them": max(self.seconds - sum(parts.values()), 0.0)}
