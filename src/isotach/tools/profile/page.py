"""A profile as one HTML page, with no script and nothing to fetch. All that the user wrote is escaped."""

from __future__ import annotations

import keyword
import linecache
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from isotach import backends
from isotach.errors import Location
from isotach.runtime import dataflow
from isotach.tools import units
from isotach.tools.profile.findings import KERNEL_HEADINGS, Findings, Row
from isotach.tools.profile.roofline import roofline

_COLOURS = {"kernels": "kernel", "callbacks": "callback", "host calls": "host", "between them": "rest"}
_CONTEXT = 3
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_C_WORDS = (
    "break|char|const|continue|double|else|float|for|if|int|long|return|static|typedef|union|void|while"
)
# The routines for `exp` and its kin, which a kernel shares with others.
_ROUTINE = re.compile(r"^\w[\w ]* (?:scalar|vector)_\w+\(.*\{\n(?:.*\n)*?\}\n+", re.MULTILINE)
_NUMBER = r"(?P<u>(?<![\w.])\d[\w.]*(?:(?<=[ep])[+-]\d+)?)"
_PYTHON = re.compile(rf"(?P<i>#.*|\"\"\".*\"\"\")|(?P<b>\b(?:{'|'.join(keyword.kwlist)})\b)|{_NUMBER}")
_C = re.compile(rf"(?P<i>/\*.*?\*/|(?m:^ *#.*))|(?P<b>\b(?:{_C_WORDS})\b)|{_NUMBER}")


def page(report: Findings) -> str:
    name = _safe(report.name)
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    # Inside HTML a picture needs no namespace, and so the page holds no URL at all.
    flow = re.sub(r' xmlns="[^"]*"', "", dataflow.draw(report.name, report.flow), count=1)
    plot = _section(
        "Roofline",
        "A kernel under the slope waits for memory, one under the flat part for arithmetic. One above the "
        "slope finds its arrays in cache. Copies do next to no arithmetic: they are grey, at the left edge.",
        roofline(report),
    )
    graph = _section(
        "Dataflow",
        "The steps in order, with what each reads on its left and writes on its right. Blue names hold what "
        "the call has computed.",
        f'<div class="flow scroll">{flow}</div>',
    )
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{name}: Isotach profile</title><style>{style}</style></head><body>",
            f'<header><div><p class="brand">Isotach profile</p><h1>{name}</h1>',
            f"<p>{_safe(report.backend)} backend · {_safe(report.machine.name)}</p></div></header><main>",
            _summary(report),
            _stencil_table(report),
            _kernel_table(report),
            f'<div class="pair plots">{plot}{graph}</div>',
            f'<div class="pair">{"".join(_python_tables(report))}</div>'
            * bool(report.callbacks + report.host_calls),
            _section(
                "Code",
                "Your source beside what it became. The marked lines are the kernel's.",
                "".join(_codes(report)),
            ),
            "</main></body></html>\n",
        ]
    )


def _safe(text: str) -> str:
    return escape(units.printable(text))


def _breakable(name: str) -> str:
    return re.sub("[+:]", r"\g<0><wbr>", _safe(name))


def _section(title: str, note: str, body: str) -> str:
    return f'<section><h2>{title}</h2><p class="note">{note}</p>{body}</section>'


def _summary(report: Findings) -> str:
    kernels, bandwidth = report.kernels, report.machine.bandwidth
    busy, moved = sum(row.seconds for row in kernels), sum(row.bytes for row in kernels)
    figures = [
        (units.duration(report.seconds), "wall time of the call"),
        (
            units.counted(len(kernels), "kernel"),
            f"launched {units.counted(sum(r.calls for r in kernels), 'time')}",
        ),
        (units.amount(moved), "moved by the kernels"),
        (
            units.percent(moved / busy / bandwidth if busy else 0),
            f"of the measured {units.amount(bandwidth, 'B/s')}",
        ),
    ]
    tiles = "".join(f"<div><b>{value}</b><span>{label}</span></div>" for value, label in figures)
    bar = legend = ""
    for title, seconds in report.parts.items():
        colour, share = f"background:var(--{_COLOURS[title]})", seconds / report.seconds
        bar += f'<i style="{colour};width:{100 * share:.2f}%"></i>'
        legend += f'<span><i style="{colour}"></i>{title} <b>{units.percent(share)}</b></span>'
    blocks = {"figures": tiles, "parts": bar, "legend": legend}
    return (
        "<section>"
        + "".join(f'<div class="{name}">{body}</div>' for name, body in blocks.items())
        + "</section>"
    )


def _bar(share: float, colour: str) -> str:
    look = f"width:{100 * min(share, 1):.1f}%;background:var(--{colour})"
    return f'<span class="bar"><i style="{look}"></i></span>'


def _cells(row: Row, name: str, colour: str) -> list[str]:
    cells = [name, *map(_safe, row.cells())]
    cells[4] += _bar(row.share, colour)
    if row.kind == "kernel":
        cells[7] += _bar(row.bandwidth_share, "memory")
    return [f"<td>{cell}</td>" for cell in cells]


def _table(headings: Sequence[str], rows: Iterable[list[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return f'<div class="rows"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _stencil_table(report: Findings) -> str:
    rows = [_cells(row, _breakable(row.name), "kernel") for row in report.overview]
    note = "The kernels below, summed where they come from the same stencils and functions."
    return _section("Hottest stencils", note, _table(("stencil", *KERNEL_HEADINGS[1:]), rows)) if rows else ""


def _kernel_table(report: Findings) -> str:
    def title(rank: int, row: Row) -> str:
        tag = '<span class="tag">tuned</span>' * bool(row.choices)
        return f'<span class="rank">{rank}</span><a href="#kernel-{rank}">{_breakable(row.name)}</a>{tag}'

    rows = (_cells(row, title(rank, row), "kernel") for rank, row in enumerate(report.kernels, 1))
    note = (
        "An element counts once if a call reads it, and once if it writes it. Arrays in cache can pass 100%."
    )
    return _section("Kernels", note, _table(KERNEL_HEADINGS, rows))


def _python_tables(report: Findings) -> Iterator[str]:
    for heading, found, note in (
        ("callback", report.callbacks, "What stays in Python, and why."),
        ("host call", report.host_calls, "BLAS and LAPACK, messages, and stores to Python's objects."),
    ):
        colour = _COLOURS[f"{heading}s"]
        rows = (_cells(row, f"{_safe(row.name)}<small>{_safe(row.reason)}</small>", colour) for row in found)
        if found:
            yield _section(f"{heading.capitalize()}s", note, _table((heading, *KERNEL_HEADINGS[1:5]), rows))


def _codes(report: Findings) -> Iterator[str]:
    made = (
        "IR, which the reference backend interprets"
        if report.backend == backends.REFERENCE
        else "Generated code"
    )
    first: dict[str, int] = {}
    for rank, row in enumerate(report.kernels, 1):
        tags = "".join(
            f'<span class="tag">{_safe(f"{name}={value}")}</span>' for name, value in row.choices.items()
        )
        facts = (
            f"{_safe(units.place(row.location))} · {units.duration(row.seconds)} · {units.percent(row.share)}"
        )
        source, same = "".join(_source(row.places)), first.setdefault(row.code, rank)
        link = f'<pre>The same as that of <a href="#kernel-{same}">kernel {same}</a>.</pre>'
        code = _generated(row.code) if same == rank else link
        yield (
            f'<details{" open" * (rank == 1)}><summary><span class="rank">{rank}</span>'
            f"<b>{_breakable(row.name)}</b>"
            f'<span class="note">{facts}</span>{tags}</summary><div class="pair" id="kernel-{rank}">'
            f'<div class="pane"><h3>Your source</h3><div><pre>{source}</pre></div></div>'
            f'<div class="pane"><h3>{made}</h3><div class="generated">{code}</div></div>'
            "</div></details>\n"
        )


def _generated(code: str) -> str:
    shared, own = "".join(_ROUTINE.findall(code)), _ROUTINE.sub("", code)
    title = units.counted(shared.count("\n"), "line")
    folded = f"<details><summary>{title} of routines</summary><pre>{_coloured(shared, _C)}</pre></details>"
    return f"{folded if shared else ''}<pre>{_coloured(own, _C)}</pre>"


def _source(places: Sequence[Location]) -> Iterator[str]:
    """The lines that a kernel comes from, and a few around them."""
    marked: dict[str, dict[int, None]] = {}
    for place in places:
        marked.setdefault(place.file, {})[place.line] = None
    for file, own in marked.items():
        lines = linecache.getlines(file)
        near = {line + shift for line in own for shift in range(-_CONTEXT, _CONTEXT + 1)}
        shown = [number for number in sorted(near) if 0 < number <= len(lines)]
        yield f'<span class="file">{_safe(os.path.basename(file))}{"" if shown else " (not at hand)"}</span>'
        for position, number in enumerate(shown):
            if position and number > shown[position - 1] + 1:
                yield '<span data-line="⋮"></span>'
            look = ' class="own"' * (number in own)
            yield f'<span data-line="{number}"{look}>{_coloured(lines[number - 1].rstrip(), _PYTHON)}</span>'


def _coloured(text: str, tokens: re.Pattern[str]) -> str:
    """Each named group of the pattern goes into the element of that name."""
    parts, done = [], 0
    for found in tokens.finditer(text):
        parts += [
            escape(text[done : found.start()]),
            f"<{found.lastgroup}>{escape(found[0])}</{found.lastgroup}>",
        ]
        done = found.end()
    return "".join(parts) + escape(text[done:])
