"""A profile's findings, as a table, as JSON and as a page."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from typing import Any

from isotach.cache import scratch
from isotach.errors import Location
from isotach.runtime.dataflow import Step
from isotach.tools import units
from isotach.tools.profile.machine import Machine

FORMAT = "isotach-profile"
VERSION = 1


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


KERNEL_HEADINGS = ("kernel", "source", "calls", "time", "share", "moved", "bandwidth", "of machine")


@dataclass(frozen=True, repr=False)
class Report:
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
    flow: list[Step]

    @property
    def parts(self) -> dict[str, float]:
        """The wall time in parts. What is left over goes to loops, swaps, allocation and the clocks."""
        groups = {"kernels": self.kernels, "callbacks": self.callbacks, "host calls": self.host_calls}
        parts = {title: sum(row.seconds for row in rows) for title, rows in groups.items() if rows}
        return parts | {"between them": max(self.seconds - sum(parts.values()), 0.0)}

    def __repr__(self) -> str:
        shares = ", ".join(
            f"{title} {units.percent(part / self.seconds)}" for title, part in self.parts.items()
        )
        sections = [
            f"{units.printable(self.name)} on {self.backend}: {units.duration(self.seconds)} ({shares})\n"
            f"{self.machine.name}: {units.amount(self.machine.bandwidth, 'B/s')} measured to main memory"
        ]
        if self.kernels:
            sections.append(units.table(KERNEL_HEADINGS, [[row.name, *row.cells()] for row in self.kernels]))
        for title, rows in (("callback", self.callbacks), ("host call", self.host_calls)):
            if rows:
                headings = title, *KERNEL_HEADINGS[1:5]
                sections.append(units.table(headings, [[row.name, *row.cells()] for row in rows]))
        return "\n\n".join(sections)

    def to_json(self) -> str:
        def rows(found: list[Row], *extra: str) -> list[dict[str, Any]]:
            return [
                {
                    "name": row.name,
                    "file": row.location.file if row.location else None,
                    "line": row.location.line if row.location else None,
                    **{name: getattr(row, name) for name in ("calls", "seconds", "share", *extra)},
                }
                for row in found
            ]

        data = {
            "format": FORMAT,
            "version": VERSION,
            "name": self.name,
            "backend": self.backend,
            "machine": self.machine._asdict(),
            "seconds": self.seconds,
            "kernels": rows(self.kernels, "bytes", "flops", "bandwidth_share", "choices"),
            "callbacks": rows(self.callbacks, "reason"),
            "host_calls": rows(self.host_calls, "kind"),
        }
        return json.dumps(data, indent=1)

    def save_json(self, path: str | os.PathLike[str]) -> None:
        _save(path, self.to_json() + "\n")

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file, no network and no script."""
        from isotach.tools.profile.page import page

        _save(path, page(self))


def _save(path: str | os.PathLike[str], text: str) -> None:
    with scratch.replacing(path) as file:
        file.write(text.encode(errors="replace"))
