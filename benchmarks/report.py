"""Write saved results into docs/performance.md, and draw the README's chart.

The page marks each place to fill with a pair of comments: `<!-- stencils -->` and `<!-- end -->`. A place is
named after a suite, or is `machine`, `figures` or `losses`. Those of suites without results stay as they are,
and then so do the other three, which cover all suites.
"""

import argparse
import re
from pathlib import Path

from benchmarks import chart, results
from benchmarks.harness import MEAN, ROOT, SpeedUp

_PLACE = re.compile(r"(<!-- (?!end )(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def grid(header, rows, align="---:"):
    def line(cells):
        return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" + f"|{align}" * (len(header) - 1) + "|", *map(line, rows)])


def section(table):
    columns = table.columns()
    rows = [[name, *(row.get(column, "") for column in columns)] for name, row in table.rows.items()]
    remarks = " ".join([*table.notes, *(f"**Failed:** {failure}." for failure in table.failures)])
    return "\n\n".join(filter(None, [f"**{table.title}**", rows and grid(["", *columns], rows), remarks]))


def machines(runs):
    suites = {}
    for name, run in runs.items():
        suites.setdefault(", ".join(f"{key} {value}" for key, value in run.machine.items()), []).append(name)
    return grid(
        ["Suites", "Hardware and versions"],
        [[", ".join(names), facts] for facts, names in suites.items()],
        "---",
    )


def figures(tables):
    rows = [
        [table.title.partition(":")[0] * (not number), target.claim, target.figure]
        for table in tables
        for number, target in enumerate(table.targets)
    ]
    return grid(["Benchmark", "Measure", "Result"], rows, "---")


def losses(tables):
    """Every comparison that a peer wins."""
    rows = [
        [table.title, name, f"{column} ({row['fastest peer']})" if column == "over fastest" else column, cell]
        for table in tables
        for name, row in table.rows.items()
        for column, cell in row.items()
        if name != MEAN
        and ((isinstance(cell, SpeedUp) and cell < 1) or (column.startswith("time /") and cell > 1))
    ]
    return grid(["Benchmark", "Case", "Measure", "Result"], rows, "---") if rows else "No peer wins a case."


def render(page, runs):
    tables = [table for run in runs.values() for table in run.tables]
    texts = {name: "\n\n".join(map(section, run.tables)) for name, run in runs.items()}
    summaries = {"machine": machines(runs), "figures": figures(tables), "losses": losses(tables)}
    if all(place[2] in texts or place[2] in summaries for place in _PLACE.finditer(page)):
        texts |= summaries

    def filled(place):
        return f"{place[1]}\n{texts[place[2]]}\n\n{place[3]}" if place[2] in texts else place[0]

    return _PLACE.sub(filled, page)


def main(words=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="a file saved by python -m benchmarks --json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs" / "images" / "speed.svg")
    arguments = parser.parse_args(words)
    try:
        runs, page = results.load(arguments.results), arguments.page.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    arguments.page.write_text(render(page, runs), encoding="utf-8")
    print(f"Wrote {arguments.page}")
    if "stencils" in runs and (picture := chart.picture(runs["stencils"].tables)):
        arguments.chart.write_text(picture, encoding="utf-8")
        print(f"Wrote {arguments.chart}")


if __name__ == "__main__":
    main()
