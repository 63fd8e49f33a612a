"""The roofline plot: each kernel's speed against its operations per byte, under the machine's two limits."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from math import atan2, ceil, degrees, floor, log10, sqrt

from isotach.tools import units
from isotach.tools.profile.findings import Findings

_WIDTH, _HEIGHT = 470, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, _WIDTH - 16, 12, _HEIGHT - 44
_GIGA = 1e9
_MOST_LABELS = 12
# How far inside the left edge a copy stands, as a factor.
_INSET = 1.3
# With fewer operations per byte than this, a kernel counts as a copy. It would only stretch the axes.
_LEAST_INTENSITY = 0.02


class _Scale:
    """A logarithmic axis over whole decades."""

    def __init__(self, values: list[float], start: float, stop: float) -> None:
        self.decades = range(floor(log10(min(values) / 1.5)), ceil(log10(max(values) * 1.5)) + 1)
        self.low, self.high = 10.0 ** self.decades[0], 10.0 ** self.decades[-1]
        self._start, self._step = start, (stop - start) / (len(self.decades) - 1)

    def __call__(self, value: float) -> float:
        return round(self._start + self._step * (log10(value) - self.decades[0]), 1)


def roofline(report: Findings) -> str:
    """One `<svg>` element. Kernels that only move bytes stand at its left edge, by their bandwidth."""
    points = {
        rank: (row.flops / row.bytes, row.flops / row.seconds / _GIGA)
        for rank, row in enumerate(report.kernels, 1)
        if row.bytes and row.seconds and row.flops >= _LEAST_INTENSITY * row.bytes
    }
    bandwidth = report.machine.bandwidth / _GIGA
    peak = report.machine.flops and report.machine.flops / _GIGA
    ridge = peak / bandwidth if peak else 10.0
    x = _Scale([0.2, ridge * 2, *(point[0] for point in points.values())], _LEFT, _RIGHT)
    copies = {
        rank: row.bytes / row.seconds
        for rank, row in enumerate(report.kernels, 1)
        if row.bytes and row.seconds and rank not in points
    }
    edge = x.low * _INSET
    points |= {rank: (edge, edge * rate / _GIGA) for rank, rate in copies.items()}
    y = _Scale(
        [1.5 * x.low * bandwidth, ridge * bandwidth, *(point[1] for point in points.values())], _BOTTOM, _TOP
    )
    parts = [*_roof(x, y, bandwidth, peak, ridge), *_axes(x, y)]
    for rank, (intensity, speed) in sorted(points.items(), reverse=True):
        row = report.kernels[rank - 1]
        is_labelled = rank <= _MOST_LABELS
        radius = 8 + 12 * sqrt(row.share) if is_labelled else 4
        at = x(intensity), y(speed)
        label = _text(at[0], at[1] + 4, str(rank), "#fff") if is_labelled else ""
        rate, colour = f"{speed:.3g} Gflop/s at {intensity:.3g} flop/byte", "var(--kernel)"
        if rank in copies:
            rate, colour = f"little or no arithmetic, {units.amount(copies[rank], 'B/s')}", "var(--soft)"
        parts.append(
            f'<a href="#kernel-{rank}"><title>{escape(units.printable(row.name))}: {rate}, '
            f"{units.percent(row.share)} of the time</title>"
            f'<circle cx="{at[0]}" cy="{at[1]}" r="{radius:.1f}" fill="{colour}" fill-opacity=".85" '
            f'stroke="#fff" stroke-width="1.5"/>{label}</a>'
        )
    frame = f'class="roofline" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline plot"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


def _text(
    x: float, y: float, text: str, colour: str = "var(--faint)", anchor: str = "middle", turn: float = 0
) -> str:
    place = f"translate({x:.1f} {y:.1f}) rotate({turn:.1f})"
    return f'<text transform="{place}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def _axes(x: _Scale, y: _Scale) -> Iterator[str]:
    grid = 'stroke="#0f172a" stroke-opacity=".09"'
    for value in (10.0**decade for decade in x.decades):
        yield f'<path d="M{x(value)} {_TOP}V{_BOTTOM}" {grid}/>' + _text(x(value), _BOTTOM + 17, f"{value:g}")
    for value in (10.0**decade for decade in y.decades):
        yield f'<path d="M{_LEFT} {y(value)}H{_RIGHT}" {grid}/>'
        yield _text(_LEFT - 7, y(value) + 4, f"{value:g}", anchor="end")
    yield _text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, "operations per byte moved", "var(--soft)")
    yield _text(12, (_TOP + _BOTTOM) / 2, "Gflop/s", "var(--soft)", turn=-90)


def _roof(x: _Scale, y: _Scale, bandwidth: float, peak: float | None, ridge: float) -> Iterator[str]:
    start, bend = (_LEFT, y(x.low * bandwidth)), (x(ridge), y(ridge * bandwidth))
    end = _RIGHT if peak else bend[0]
    line = f"M{start[0]} {start[1]}L{bend[0]} {bend[1]}H{end}"
    yield f'<path d="{line}V{_BOTTOM}H{_LEFT}Z" fill="var(--memory)" fill-opacity=".07"/>'
    yield f'<path d="{line}" fill="none" stroke="var(--memory)" stroke-width="2"/>'
    turn = degrees(atan2(bend[1] - start[1], bend[0] - start[0]))
    label = f"main memory, {units.amount(bandwidth * _GIGA, 'B/s')}"
    yield _text(start[0] + 8, start[1] - 14, label, "var(--memory)", "start", turn)
    if peak:
        yield _text(
            _RIGHT - 6,
            bend[1] - 7,
            f"float64, {units.amount(peak * _GIGA, 'flop/s')}",
            "var(--memory)",
            "end",
        )
