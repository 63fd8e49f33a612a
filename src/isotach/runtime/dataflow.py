"""A program's dataflow as an SVG picture: steps from top to bottom, inputs left and outputs right."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from isotach.ir import Allocate, Block, BufferRef, For, HostCall, If, Kernel, Program, Rebind, Stmt, visit
from isotach.runtime.contract import access_path

_MOST_NODES = 300
_MOST_NAMES = 10
_LONGEST_LABEL = 34
_LINE, _GAP, _MARGIN, _BOX_HEIGHT, _CHARACTER, _ARROW, _INDENT = 16, 14, 12, 38, 7.3, 34, 10
_FILLS = {
    "kernel": "#dbeafe",
    "callback": "#fde68a",
    "library": "#e9d5ff",
    "message": "#bbf7d0",
    "swap": "#f1f5f9",
}
_INK, _FAINT, _FLOW = "#0f172a", "#64748b", "#2563eb"


class Node(NamedTuple):
    """A kernel, host call or swap; or the heading of a loop or branch, whose `kind` is "control"."""

    kind: str
    name: str
    detail: str
    depth: int
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


def nodes(program: Program) -> list[Node]:
    """What the picture shows, in order. Temporaries that never leave their kernel are left out."""
    return list(_nodes(program.body, 0))


def _nodes(block: Block, depth: int) -> Iterator[Node]:
    for stmt in block:
        if isinstance(stmt, Kernel | HostCall | Rebind):
            node = _node(stmt, depth)
            reads, writes = (tuple(dict.fromkeys(map(access_path, names))) for names in node[4:])
            yield node._replace(reads=reads, writes=writes)
            continue
        titles = ("if", "else") if isinstance(stmt, If) else ("for" if isinstance(stmt, For) else "while",)
        parts = [list(_nodes(inner, depth + 1)) for inner in visit.blocks(stmt)]
        for position, inner in enumerate(parts):
            if any(parts[position:]):
                yield Node("control", titles[position], _place(stmt), depth)
                yield from inner


def _node(stmt: Kernel | HostCall | Rebind, depth: int) -> Node:
    if isinstance(stmt, Rebind):
        return Node("swap", "swap", _place(stmt), depth, stmt.sources, stmt.targets)
    if isinstance(stmt, HostCall):
        reads = tuple(arg.buffer for arg in stmt.args if isinstance(arg, BufferRef))
        return Node(stmt.kind, stmt.name, f"{stmt.kind} {_place(stmt)}", depth, reads, stmt.writes)
    private = {inner.buffer for inner in visit.statements(stmt.body) if isinstance(inner, Allocate)}
    used = visit.buffers_read(stmt.body), visit.buffers_written(stmt.body)
    reads, writes = (tuple(name for name in names if name not in private) for names in used)
    return Node("kernel", stmt.name, _place(stmt), depth, reads, writes)


def _place(stmt: Stmt) -> str:
    return f"{stmt.loc.file.rpartition('/')[2]}:{stmt.loc.line}" if stmt.loc and stmt.loc.line else ""


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else "…" + text[1 - _LONGEST_LABEL :]


def _safe(text: str) -> str:
    return escape("".join(letter if letter.isprintable() else "?" for letter in text))


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = _INK) -> str:
    title = "" if _short(text) == text else f"<title>{_safe(text)}</title>"
    look = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}"'
    return f"<text {look}>{_safe(_short(text))}{title}</text>"


def _arrow(x: float, y: float, to_x: float, to_y: float) -> str:
    middle = (x + to_x) / 2
    curve = f"M{x:.0f} {y:.0f}C{middle:.0f} {y:.0f} {middle:.0f} {to_y:.0f} {to_x:.0f} {to_y:.0f}"
    return f'<path d="{curve}m-5 -3l5 3l-5 3" fill="none" stroke="{_FAINT}"/>'


def _listed(names: tuple[str, ...]) -> list[str]:
    rest = len(names) - _MOST_NAMES + 1
    return list(names) if rest <= 1 else [*names[: _MOST_NAMES - 1], f"and {rest} more"]


def _width(labels: list[str]) -> float:
    return _CHARACTER * max((len(_short(label)) for label in labels), default=0)


class _Canvas:
    def __init__(self, shown: list[Node]) -> None:
        indent = _INDENT * max((node.depth for node in shown), default=0)
        self.box_left = _MARGIN + indent + _width([n for node in shown for n in _listed(node.reads)]) + _ARROW
        self.box_width = _width([label for node in shown for label in (node.name, node.detail)]) + 2 * _MARGIN
        self.outputs = self.box_left + self.box_width + _ARROW
        self.width = self.outputs + _width([n for node in shown for n in _listed(node.writes)]) + _MARGIN
        self.y = float(_MARGIN + _LINE + _GAP)
        self.parts: list[str] = []
        self._written: set[str] = set()
        self._last_box: float | None = None

    def draw(self, node: Node) -> None:
        reads, writes = _listed(node.reads), _listed(node.writes)
        height = _LINE if node.kind == "control" else max(_BOX_HEIGHT, _LINE * max(len(reads), len(writes)))
        for level in range(node.depth):
            bar = f"M{_MARGIN + 3 + _INDENT * level} {self.y - _GAP:.0f}v{height + _GAP}"
            self.parts.append(f'<path d="{bar}" stroke="#cbd5e1" stroke-width="2"/>')
        if node.kind == "control":
            heading = f"{node.name} {node.detail}"
            self.parts.append(_text(_MARGIN + _INDENT * node.depth, self.y + 12, heading, colour=_FAINT))
        else:
            self._box(node, reads, writes, self.y + height / 2)
        self.y += height + _GAP

    def _box(self, node: Node, reads: list[str], writes: list[str], middle: float) -> None:
        left, right, centre = (
            self.box_left,
            self.box_left + self.box_width,
            self.box_left + self.box_width / 2,
        )
        for row, name in enumerate(reads):
            y = middle + _LINE * (row - (len(reads) - 1) / 2)
            self.parts.append(
                _text(left - _ARROW - 3, y + 4, name, "end", _FLOW if name in self._written else _INK)
            )
            self.parts.append(_arrow(left - _ARROW, y, left, middle))
        for row, name in enumerate(writes):
            y = middle + _LINE * (row - (len(writes) - 1) / 2)
            self.parts += [
                _arrow(right, middle, self.outputs - 3, y),
                _text(self.outputs, y + 4, name, colour=_FLOW),
            ]
        self._written.update(node.writes)
        self.parts += [
            f'<rect x="{left:.0f}" y="{middle - _BOX_HEIGHT / 2:.0f}" width="{self.box_width:.0f}" '
            f'height="{_BOX_HEIGHT}" rx="6" fill="{_FILLS[node.kind]}" stroke="{_FAINT}"/>',
            _text(centre, middle - 3 if node.detail else middle + 4, node.name, "middle"),
            _text(centre, middle + 12, node.detail, "middle", _FAINT),
        ]
        if self._last_box is not None:
            line = f"M{centre:.0f} {self._last_box:.0f}V{middle - _BOX_HEIGHT / 2:.0f}m-3 -5l3 5l3 -5"
            self.parts.append(f'<path d="{line}" fill="none" stroke="{_FAINT}"/>')
        self._last_box = middle + _BOX_HEIGHT / 2


def picture(program: Program) -> str:
    """One self-contained `<svg>` element. Blue names hold what the program has computed."""
    return draw(program.name, nodes(program))


def draw(title: str, all_nodes: list[Node]) -> str:
    """The picture of these nodes, whose `detail` a caller may have changed to show a time."""
    shown = all_nodes[:_MOST_NODES]
    if len(all_nodes) > len(shown):
        shown.append(Node("control", f"and {len(all_nodes) - len(shown)} more steps", "", 0))
    canvas = _Canvas(shown)
    for node in shown:
        canvas.draw(node)
    width = max(canvas.width, _width([title]) + 2 * _MARGIN)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{canvas.y:.0f}" role="img" '
            f'viewBox="0 0 {width:.0f} {canvas.y:.0f}" font-family="monospace" font-size="12">',
            f'<title>Dataflow of {_safe(title)}</title><rect width="100%" height="100%" fill="white"/>',
            f'<g font-weight="bold">{_text(_MARGIN, _MARGIN + 12, title)}</g>',
            *canvas.parts,
            "</svg>",
        ]
    )
