"""The README's chart: the six stencils beside GT4Py's best backend and C by hand, as an SVG picture."""

from html import escape

from benchmarks.harness import MEAN, speed_up
from benchmarks.peers import gt4py

BASELINE = "GT4Py, its fastest backend"
COLOURS = {"Isotach": "#0b6bcb", "C, scheduled by hand": "#e39a2d", BASELINE: "#9aa4af"}
PANEL, LABELS, BARS = 430, 76, 290
BAR, GROUP, TOP = 13, 54, 96


def speeds(row):
    """Each contender's speed, where GT4Py's is 1."""
    ours, by_hand = (speed_up(row, name, gt4py.BACKENDS) for name in ("isotach", "by_hand"))
    return dict(zip(COLOURS, (ours, by_hand, 1.0), strict=True)) if ours and by_hand else None


def _text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}'.rstrip() + f">{escape(words)}</text>"


def _bar(x, y, width, colour):
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 1}" rx="2" fill="{colour}"/>'


def _panel(left, title, rows, scale):
    yield _text(left + LABELS, TOP - 12, title, 'font-weight="600"')
    for group, (name, row) in enumerate(rows.items()):
        top = TOP + group * GROUP
        yield _text(left + LABELS - 8, top + 1.8 * BAR, name, 'text-anchor="end"')
        for place, (who, speed) in enumerate(row.items()):
            y = top + place * BAR
            yield _bar(left + LABELS, y, speed * scale, COLOURS[who])
            if who != BASELINE:
                yield _text(left + LABELS + speed * scale + 5, y + BAR - 3, f"{speed:.1f}x", 'font-size="11"')


def picture(tables):
    """None unless the tables of the stencils suite hold the times of all three."""
    panels = {
        table.title: {
            name: found for name, row in table.rows.items() if name != MEAN and (found := speeds(row))
        }
        for table in tables
    }
    if not (panels := {title: rows for title, rows in panels.items() if rows}):
        return None
    scale = BARS / max(speed for rows in panels.values() for row in rows.values() for speed in row.values())
    width, height = PANEL * max(len(panels), 2), TOP + GROUP * max(map(len, panels.values()))
    heading = "Speed relative to GT4Py (longer is faster)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{heading}</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        _text(LABELS, 26, heading, 'font-size="16" font-weight="600"'),
    ]
    x = LABELS
    for who, colour in COLOURS.items():
        parts += [_bar(x, 40, BAR - 1, colour), _text(x + BAR + 5, 50, who)]
        x += 6.5 * len(who) + 45
    for number, (title, rows) in enumerate(panels.items()):
        parts += _panel(number * PANEL, title, rows, scale)
    return "\n".join([*parts, "</svg>\n"])
