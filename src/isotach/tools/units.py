"""Times and amounts in the units that people read, and tables as plain text."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence

from isotach.errors import Location


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    scale, unit = next((pair for pair in units if value >= 0.9995 * pair[0]), units[-1])
    value /= scale
    return f"{value:.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f} {unit}".rstrip()


def duration(seconds: float) -> str:
    return _scaled(seconds, ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")))


def amount(count: float, unit: str = "B") -> str:
    if count < 999.5:
        return f"{count:.0f} {unit}"
    return _scaled(count, [(1000.0**power, "kMGT"[power - 1] + unit) for power in (4, 3, 2, 1)])


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def place(location: Location | None) -> str:
    return f"{os.path.basename(location.file)}:{location.line}" if location and location.line else ""


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int] = (0, 1)) -> str:
    """One line a row, never wrapped or cut. The columns in `left` hold words, and the others numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        shown.add_column(heading, justify="left" if position in left else "right")
    for row in rows:
        shown.add_row(*(Text(printable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(shown)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
