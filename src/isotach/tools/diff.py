"""Comparing traces: the first stage at which two runs, or two ranks, diverge."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from isotach.runtime import trace

_HUNKS_SHOWN = 5
_LINES_SHOWN = 8


class Stage(NamedTuple):
    name: str
    lines: list[str]
    places: list[str]  # For each line, the user's source line, or "".

    def agrees(self, other: Stage) -> bool:
        return (self.name, self.lines) == (other.name, other.lines)


class Compilation(NamedTuple):
    program: str
    stages: list[Stage]


class Process(NamedTuple):
    """What one rank of one run recorded."""

    path: Path
    compilations: list[Compilation]


class Divergence(NamedTuple):
    first: Path
    second: Path
    program: str
    stage: str
    headline: str
    details: list[str]

    def __str__(self) -> str:
        return "\n".join([self.headline, f"--- {self.first}", f"+++ {self.second}", *self.details])


class Comparison(NamedTuple):
    pairs: int
    programs: int
    divergences: list[Divergence]


def compare(first: str | Path, second: str | Path | None = None) -> Comparison:
    """Compare two runs rank by rank, two ranks or two files; given one run, its ranks with the lowest."""
    ours = load(first)
    theirs = ours[1:] if second is None else load(second)
    if not theirs:
        raise ValueError(f"{first} holds only one rank; name a second trace to compare it with")
    divergences = []
    if second is None or len(ours) == 1:
        pairs = [(ours[0], other) for other in theirs]
    elif len(theirs) == 1:
        pairs = [(other, theirs[0]) for other in ours]
    else:
        left, right = ({process.path.name: process for process in run} for run in (ours, theirs))
        pairs = [(left[name], right[name]) for name in left if name in right]
        for name in [name for name in left | right if name not in left or name not in right]:
            headline = f"Only {first if name in left else second} has {name}."
            divergences.append(Divergence(Path(first), Path(second), "", "", headline, []))
    found = [divergence for pair in pairs for divergence in _compare_processes(*pair)]
    return Comparison(len(pairs), sum(len(one.compilations) for one, _ in pairs), found + divergences)


def load(where: str | Path) -> list[Process]:
    """The processes recorded in a run's folder, a rank's folder, or one program's file."""
    path = Path(where)
    if path.is_file():
        return [Process(path, [_read(path)])]
    if not path.is_dir():
        raise ValueError(f"there is no trace at {path}")
    names = sorted((item.name for item in path.iterdir()), key=lambda name: (len(name), name))
    folders = [path / name for name in names if trace.RANK_FOLDER.fullmatch(name)] or [path]
    processes = [Process(folder, [_read(file) for file in _program_files(folder)]) for folder in folders]
    if not any(process.compilations for process in processes):
        raise ValueError(f"{path} holds no trace; run the program with ISOTACH_TRACE_DIR={path}")
    return processes


def _program_files(folder: Path) -> list[Path]:
    matches = [match for item in folder.iterdir() if (match := trace.PROGRAM_FILE.fullmatch(item.name))]
    return [folder / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def _read(path: Path) -> Compilation:
    # What follows the last newline is a record cut short by a crash.
    rows = path.read_bytes().split(b"\n")[:-1]
    try:
        header, *records = map(json.loads, rows)
        version = header["format"]
        if version == trace.FORMAT:
            return Compilation(str(header["program"]), [_stage(**record) for record in records])
    except (ValueError, TypeError, KeyError, IndexError, RecursionError):
        raise ValueError(f"{path} is not a trace file") from None
    raise ValueError(f"{path} has format {version!r}, and this Isotach reads format {trace.FORMAT}")


def _stage(stage: str, lines: list[tuple[str, tuple[str, int, str] | None]]) -> Stage:
    places = [f"{place[0]}:{place[1]}: {place[2]}".removesuffix(": ") if place else "" for _, place in lines]
    return Stage(str(stage), [str(text) for text, _ in lines], places)


def _compare_processes(first: Process, second: Process) -> Iterator[Divergence]:
    for ours, theirs in _pair_up(first.compilations, second.compilations):
        one = ours or theirs
        assert one is not None
        if ours is None or theirs is None:
            stage = one.stages[0] if one.stages else Stage("", [], [])
            headline = f"Only {first.path if ours else second.path} compiles {one.program!r}."
            details = _side("-" if ours else "+", stage, 0, len(stage.lines))
            yield Divergence(first.path, second.path, one.program, stage.name, headline, details)
        elif difference := _first_difference(ours, theirs):
            yield Divergence(first.path, second.path, one.program, *difference)


def _pair_up(
    ours: list[Compilation], theirs: list[Compilation]
) -> list[tuple[Compilation | None, Compilation | None]]:
    """Match compilations by likeness: the order in which a process meets its programs is no divergence."""
    likenesses: list[Callable[[Compilation], object]] = [
        lambda one: (one.program, *[(stage.name, *stage.lines) for stage in one.stages]),
        lambda one: (one.program, *[tuple(stage.lines) for stage in one.stages[:1]]),
        lambda one: one.program,
        lambda one: None,
    ]
    partners: dict[int, Compilation] = {}
    for likeness in likenesses:
        waiting: dict[object, list[Compilation]] = {}
        for other in theirs:
            waiting.setdefault(likeness(other), []).append(other)
        for position, one in enumerate(ours):
            if position not in partners and (alike := waiting.get(likeness(one))):
                partners[position] = alike.pop(0)
        theirs = [other for group in waiting.values() for other in group]
    pairs = [(one, partners.get(position)) for position, one in enumerate(ours)]
    return [*pairs, *[(None, other) for other in theirs]]


def _first_difference(ours: Compilation, theirs: Compilation) -> tuple[str, str, list[str]] | None:
    """The stage's name, a headline and the details."""
    title = repr(ours.program) + (f" (against {theirs.program!r})" if theirs.program != ours.program else "")
    for position, (left, right) in enumerate(zip_longest(ours.stages, theirs.stages)):
        if left and right and left.agrees(right):
            continue
        name = (left or right).name
        headline = f"The first stage that differs is {name!r}, in {title}."
        if not left or not right or left.name != right.name:
            sides = [f"runs {stage.name!r}" if stage else "ends" for stage in (left, right)]
            return name, headline, [f"- here the trace {sides[0]}", f"+ here the trace {sides[1]}"]
        if position == 0:
            remark = "The difference comes from the program's own code or data, before any optimisation."
        else:
            remark = "Every earlier stage agrees, so this one does not depend on its input alone."
        return name, headline, [*_hunks(left, right), "", remark]
    return None


def _hunks(left: Stage, right: Stage) -> list[str]:
    opcodes = difflib.SequenceMatcher(None, left.lines, right.lines).get_opcodes()
    changes = [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]
    # A changed declaration has no source line, but the statements that explain it have.
    located = [c for c in changes if any(left.places[c[0] : c[1]] + right.places[c[2] : c[3]])]
    shown = sorted(list(dict.fromkeys(changes[:1] + located + changes))[:_HUNKS_SHOWN])
    lines = []
    for left_start, left_end, right_start, right_end in shown:
        lines += ["", f"@@ line {left_start + 1} of the stage"]
        lines += _side("-", left, left_start, left_end) + _side("+", right, right_start, right_end)
    if len(changes) > len(shown):
        lines += ["", f"... and {len(changes) - len(shown)} more changes"]
    return lines


def _side(sign: str, stage: Stage, start: int, end: int) -> list[str]:
    """Lines of a stage, each run of them followed by the user's line that it came from."""
    lines = []
    last = min(end, start + _LINES_SHOWN)
    for position in range(start, last):
        lines.append(f"{sign} {stage.lines[position]}")
        place = stage.places[position]
        if place and (position + 1 == last or stage.places[position + 1] != place):
            lines.append(f"      from {place}")
    return lines + [f"{sign} ... and {end - last} more lines"] * (end > last)
