"""Comparing traces: the first stage, or the first checksum, at which two runs or two ranks diverge."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from isotach.runtime import trace

_HUNKS_SHOWN = 5
_LINES_SHOWN = 8
_T = TypeVar("_T")
_Place = tuple[str, int, str] | None


class Stage(NamedTuple):
    name: str
    lines: list[str]
    places: list[str]  # For each line, the user's source line, or "".

    def agrees(self, other: Stage) -> bool:
        return (self.name, self.lines) == (other.name, other.lines)


class Compilation(NamedTuple):
    program: str
    stages: list[Stage]


class Sum(NamedTuple):
    kernel: str
    field: str
    checksum: str
    place: str


class Process(NamedTuple):
    """What one rank of one run recorded."""

    path: Path
    compilations: list[Compilation]
    # None unless it ran with ISOTACH_CHECK=sums.
    sums: list[Sum] | None = None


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
    # How many checksums were compared; None if the compilations were.
    sums: int | None = None


def compare(
    first: str | Path, second: str | Path | None = None, code: bool = False, tail: bool = False
) -> Comparison:
    """Compare two runs rank by rank, two ranks or two files; given one run, its ranks with the lowest.

    Two runs with checksums are compared by those, unless `code` asks for their compilations. With `tail`,
    the checksums of the shorter run are set against the last of the longer.
    """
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
    # The ranks of one run hold different numbers by design.
    are_two_runs = ours[0].path.resolve().parent != theirs[0].path.resolve().parent
    summed = [process.sums is not None for pair in pairs for process in pair]
    if second is not None and (are_two_runs or ours[0].path == theirs[0].path) and any(summed) and not code:
        if not all(summed):
            raise ValueError(
                "only one trace has checksums: record both with ISOTACH_CHECK=sums, or pass --code"
            )
        # A difference spreads from rank to rank, so the earliest comes first.
        parted = sorted(
            filter(None, (_compare_sums(*pair, tail) for pair in pairs)), key=lambda found: found[0]
        )
        count = sum(min(len(one.sums or ()), len(other.sums or ())) for one, other in pairs)
        return Comparison(len(pairs), 0, [divergence for _, divergence in parted] + divergences, count)
    if tail:
        raise ValueError("--tail compares the checksums of two runs; record both with ISOTACH_CHECK=sums")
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
    processes = [
        Process(folder, [_read(file) for file in _program_files(folder)], _read_sums(folder))
        for folder in folders
    ]
    if not any(process.compilations or process.sums for process in processes):
        raise ValueError(f"{path} holds no trace; run the program with ISOTACH_TRACE_DIR={path}")
    return processes


def _program_files(folder: Path) -> list[Path]:
    matches = [match for item in folder.iterdir() if (match := trace.PROGRAM_FILE.fullmatch(item.name))]
    return [folder / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def _read(path: Path) -> Compilation:
    return _parsed(
        path, lambda header, records: Compilation(str(header["program"]), [_stage(**r) for r in records])
    )


def _read_sums(folder: Path) -> list[Sum] | None:
    path = folder / trace.SUMS_FILE
    return _parsed(path, lambda _, records: [_sum(**r) for r in records]) if path.is_file() else None


def _parsed(path: Path, parse: Callable[[Any, list[Any]], _T]) -> _T:
    # What follows the last newline is a record cut short by a crash.
    rows = path.read_bytes().split(b"\n")[:-1]
    try:
        header, *records = map(json.loads, rows)
        version = header["format"]
        if version == trace.FORMAT:
            return parse(header, records)
    except (ValueError, TypeError, KeyError, IndexError, RecursionError):
        raise ValueError(f"{path} is not a trace file") from None
    raise ValueError(f"{path} has format {version!r}, and this Isotach reads format {trace.FORMAT}")


def _stage(stage: str, lines: list[tuple[str, _Place]]) -> Stage:
    return Stage(str(stage), [str(text) for text, _ in lines], [_source(place) for _, place in lines])


def _sum(kernel: str, field: str, checksum: str, place: _Place) -> Sum:
    return Sum(str(kernel), str(field), str(checksum), _source(place))


def _source(place: _Place) -> str:
    return f"{place[0]}:{place[1]}: {place[2]}".removesuffix(": ") if place else ""


def _compare_sums(first: Process, second: Process, tail: bool) -> tuple[int, Divergence] | None:
    """The first checksum that differs, and how many agree before it. A refactoring may change names."""
    runs = first.sums or [], second.sums or []
    starts = [len(run) - min(map(len, runs)) if tail else 0 for run in runs]
    for agreed, pair in enumerate(zip_longest(runs[0][starts[0] :], runs[1][starts[1] :])):
        if all(pair) and pair[0].checksum == pair[1].checksum:
            continue
        one = pair[0] or pair[1]
        headline = f"The first numbers that differ are those of {one.field!r}, after kernel {one.kernel!r}."
        if not all(pair):
            headline = f"Only {first.path if pair[0] else second.path} goes on, with kernel {one.kernel!r}."
        details = []
        for sign, run, start, found in zip("-+", runs, starts, pair, strict=True):
            if found:
                times = sum(earlier[:2] == found[:2] for earlier in run[: start + agreed + 1])
                details.append(f"{sign} {found.field}: {found.checksum}, at write {times} by {found.kernel}")
                details += [f"      from {found.place}"] * bool(found.place)
        details += ["", f"Checksums that agree before it: {agreed}."]
        return agreed, Divergence(first.path, second.path, one.kernel, "sums", headline, details)
    return None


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
