"""Saved results: one JSON file holds the latest run of each suite."""

import json
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Bytes, Ratio, Seconds, Share, SpeedUp, Table, Target

FORMAT_VERSION = 1
_KINDS = {kind.__name__: kind for kind in (Seconds, Bytes, Ratio, SpeedUp, Share)}


class Run(NamedTuple):
    machine: dict[str, object]
    tables: list[Table]


def load(path: Path) -> dict[str, Run]:
    """The run of each suite, by its name."""
    try:
        saved = json.loads(path.read_text())
        if saved["format"] != FORMAT_VERSION:
            raise ValueError(f"its format is {saved['format']}, not {FORMAT_VERSION}")
        return {
            name: Run(run["machine"], [_decoded(table) for table in run["tables"]])
            for name, run in saved["suites"].items()
        }
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds no benchmark results: {error}") from None


def save(path: Path, suite: str, run: Run) -> None:
    runs = (load(path) if path.exists() else {}) | {suite: run}
    suites = {
        name: {"machine": machine, "tables": [_encoded(table) for table in tables]}
        for name, (machine, tables) in runs.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": FORMAT_VERSION, "suites": suites}, indent=1, default=str) + "\n")


def _encoded(table: Table) -> dict:
    def cell(value):
        return {type(value).__name__: value} if type(value) in _KINDS.values() else value

    rows = {name: {column: cell(value) for column, value in row.items()} for name, row in table.rows.items()}
    return vars(table) | {"rows": rows, "targets": [target._asdict() for target in table.targets]}


def _decoded(saved: dict) -> Table:
    def cell(value):
        if not isinstance(value, dict):
            return value
        [(kind, number)] = value.items()
        return _KINDS[kind](number)

    rows = {
        name: {column: cell(value) for column, value in row.items()} for name, row in saved["rows"].items()
    }
    return Table(**saved | {"rows": rows, "targets": [Target(**target) for target in saved["targets"]]})
