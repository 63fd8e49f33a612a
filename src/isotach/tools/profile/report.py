"""A profile's findings, as a table, as JSON and as a page."""

from __future__ import annotations

import json
import os
from typing import Any

from isotach.cache import scratch
from isotach.tools import units
from isotach.tools.kernel_names import abridged
from isotach.tools.profile.findings import KERNEL_HEADINGS, Findings, Row
from isotach.tools.profile.page import page

FORMAT = "isotach-profile"
VERSION = 1


class Report(Findings):
    def __repr__(self) -> str:
        shares = ", ".join(
            f"{title} {units.percent(part / self.seconds)}" for title, part in self.parts.items()
        )
        sections = [
            f"{units.printable(self.name)} on {self.backend}: {units.duration(self.seconds)} ({shares})\n"
            f"{self.machine.name}: {units.amount(self.machine.bandwidth, 'B/s')} measured to main memory"
        ]
        for title, rows in (("stencil", self.overview), ("kernel", self.kernels)):
            if rows:
                lines = [[abridged(row.name), *row.cells()] for row in rows]
                sections.append(units.table((title, *KERNEL_HEADINGS[1:]), lines))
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
        _save(path, page(self))


def _save(path: str | os.PathLike[str], text: str) -> None:
    with scratch.replacing(path) as file:
        file.write(text.encode(errors="replace"))
