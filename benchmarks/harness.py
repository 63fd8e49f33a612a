"""What all suites share: their options, the timing loop and the table of results.

A suite is a module with a function `run(options)` that yields tables, and a line in `command.SUITES`:

    def run(options):
        table = Table("Title")
        for case in options.select(CASES):
            contenders = {"isotach": ours(case)}
            if options.wants("jax", needs="jax"):
                contenders["jax"] = theirs(case)
                table.check(f"{case}, jax", contenders["jax"](), contenders["isotach"](), tolerance=1e-12)
            times = race(contenders, options)
            table.add(case, times | {"speed-up": speed_up(times, "isotach", over=["jax"])})
        table.with_geometric_mean()
        table.target("Mean speed-up over JAX", table.mean("speed-up"), at_least=1.5)
        yield table
"""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Options:
    folder: Path  # keeps the peers' builds from run to run
    cases: Sequence[str] = ("*",)
    peers: Sequence[str] = ("*",)
    sizes: Sequence[str] = ("*",)
    rounds: int = 5
    seconds: float = 0.05  # for one contender in one round
    earlier: Sequence["Table"] = ()  # this suite's saved tables, which stand in for peers that are not run

    def select(self, cases: Iterable[str]) -> list[str]:
        return [case for case in cases if _matches(case, self.cases)]

    def select_sizes(self, sizes: Iterable[str]) -> list[str]:
        return [size for size in sizes if _matches(size, self.sizes)]

    def wants(self, peer: str, needs: str | None = None) -> bool:
        """Whether this peer was asked for, and the package that it needs is installed."""
        return _matches(peer, self.peers) and (needs is None or importlib.util.find_spec(needs) is not None)

    def earlier_times(self, table: "Table", row: str, peers: Iterable[str]) -> dict[str, "Seconds"]:
        """The saved times of those peers that were not asked for."""
        saved = next((old.rows.get(row, {}) for old in self.earlier if old.title == table.title), {})
        times = {peer: saved[peer] for peer in peers if peer in saved and not self.wants(peer)}
        if times and (note := f"From an earlier run: {', '.join(times)}.") not in table.notes:
            table.notes.append(note)
        return times


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Seconds(float):
    def __str__(self) -> str:
        return _scaled(self, ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")))


class Bytes(float):
    def __str__(self) -> str:
        return _scaled(self, ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")))


class Ratio(float):
    def __str__(self) -> str:
        return f"{self:.2f}x" if self < 100 else f"{self:.0f}x"


class SpeedUp(Ratio):
    """A peer's time over ours: below 1, the peer wins."""


class Share(float):
    def __str__(self) -> str:
        return f"{self:.0%}" if self >= 0.1 else f"{self:.1%}"


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    scale, unit = next((pair for pair in units if value >= pair[0]), units[-1])
    return f"{value / scale:.3g} {unit}" if value / scale < 999 else f"{value / scale:.0f} {unit}"


MEAN = "geometric mean"


class Target(NamedTuple):
    claim: str
    goal: str
    figure: str
    met: bool


@dataclass
class Table:
    title: str
    rows: dict[str, dict[str, object]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # any of these makes the command fail
    targets: list[Target] = field(default_factory=list)

    def add(self, row: str, cells: Mapping[str, object]) -> None:
        """Cells that are None are left out."""
        self.rows.setdefault(row, {}).update({key: cell for key, cell in cells.items() if cell is not None})

    def with_geometric_mean(self) -> "Table":
        """Add a last row for the columns that hold ratios."""
        means = {}
        for column in self.columns():
            if sum(isinstance(cell, Ratio) for cell in self.cells(column)) > 1:
                means[column] = self.mean(column)
        if means:
            self.add(MEAN, means)
        return self

    def cells(self, column: str) -> list:
        return [row[column] for name, row in self.rows.items() if column in row and name != MEAN]

    def mean(self, column: str) -> Ratio | None:
        ratios = [cell for cell in self.cells(column) if isinstance(cell, Ratio)]
        return Ratio(statistics.geometric_mean(ratios)) if ratios else None

    def least(self, column: str) -> float | None:
        return min(self.cells(column), default=None)

    def most(self, column: str) -> float | None:
        return max(self.cells(column), default=None)

    def target(
        self, claim: str, figure: float | None, *, at_least: float | None = None, at_most: float | None = None
    ) -> None:
        """Say how a figure fares against its goal. One that was not measured (None) is left out."""
        if figure is None:
            return
        if at_least is not None:
            goal, met = f"at least {type(figure)(at_least)}", figure >= at_least
        else:
            goal, met = f"at most {type(figure)(at_most)}", figure <= at_most
        self.targets.append(Target(claim, goal, str(figure), bool(met)))

    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def check(self, label: str, got: object, expected: object, tolerance: float = 0.0) -> bool:
        """Record a failure unless the results agree to `tolerance` of each array's largest value."""
        error = difference(got, expected)
        if not error <= tolerance:
            self.failures.append(f"{label}: results differ by {error:.3g} of the largest value")
        return error <= tolerance

    @contextmanager
    def attempt(self, label: str) -> Iterator[None]:
        """A peer that cannot run a case earns a note, and the suite goes on."""
        try:
            yield
        except (Exception, SystemExit) as error:  # setuptools exits when a peer's build fails
            self.notes.append(f"{label} could not run: {type(error).__name__}: {str(error).strip()[:160]}")

    def show(self) -> None:
        from rich import box, console, table, text

        shown = table.Table("", box=box.SIMPLE_HEAD)
        for column in self.columns():
            shown.add_column(text.Text(column), justify="right")
        for name, row in self.rows.items():
            shown.add_row(text.Text(name), *(text.Text(str(row.get(c, ""))) for c in self.columns()))
        out = console.Console(width=None if sys.stdout.isatty() else 170, markup=False, highlight=False)
        out.print(self.title, style="bold")
        out.print(shown)
        for note in self.notes:
            out.print(f"  {note}", style="dim")
        for claim, goal, figure, met in self.targets:
            verdict, style = ("met   ", "green") if met else ("MISSED", "yellow")
            out.print(f"  {verdict} {claim}: {figure} (goal: {goal})", style=style)
        for failure in self.failures:
            out.print(f"  FAILED {failure}", style="bold red")
        out.print()


def difference(got: object, expected: object) -> float:
    """The largest error relative to its array's largest value, over arrays nested in dicts and tuples."""
    if isinstance(expected, Mapping):
        return max((difference(got[key], value) for key, value in expected.items()), default=0.0)
    if isinstance(expected, tuple | list):
        return max((difference(*pair) for pair in zip(got, expected, strict=True)), default=0.0)
    if got is None or expected is None:
        return 0.0 if got is expected else np.inf
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape or not (np.isfinite(got).all() and np.isfinite(expected).all()):
        return np.inf
    if np.array_equal(got, expected):
        return 0.0
    return float(np.abs(got - 1.0 * expected).max() / (np.abs(expected).max() or 1.0))


@dataclass(frozen=True)
class Contender:
    """Code to time that changes its own inputs: `reset` runs, untimed, before each `run`."""

    run: Callable[[], object]
    reset: Callable[[], object]


def race(contenders: Mapping[str, Callable[[], object] | Contender], options: Options) -> dict[str, Seconds]:
    """Each contender's time for a call: the median call of its best round.

    They take turns, so that a slow spell of the machine falls on all of them. Call each once beforehand, to
    build it and to check its result. A call must not return before its work is done.
    """
    rounds = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, contender in contenders.items():
            settle()
            rounds[name].append(_one_round(contender, options.seconds))
    return {name: Seconds(min(times)) for name, times in rounds.items() if times}


def _one_round(contender: Callable[[], object] | Contender, seconds: float) -> float:
    run, reset = (contender.run, contender.reset) if isinstance(contender, Contender) else (contender, None)
    samples, batch = [], 1
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        if reset:
            reset()
        start = time.perf_counter()
        for _ in range(batch):
            run()
        elapsed = time.perf_counter() - start
        samples.append(elapsed / batch)
        if elapsed < 1e-4 and not reset:  # too short for the clock
            batch *= 4
    # The first call also wakes the threads and fills the caches.
    return statistics.median(samples[1:] or samples)


def settle(limit: float = 0.5) -> None:
    """Wait until this process is idle: OpenMP, BLAS and XLA threads spin for a while after their last job."""
    deadline = time.perf_counter() + limit
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def speed_up(times: Mapping[str, float], name: str, over: Iterable[str]) -> SpeedUp | None:
    """How many times faster `name` is than the fastest of `over` that ran."""
    others = [times[other] for other in over if other in times]
    return SpeedUp(min(others) / times[name]) if others and name in times else None


def in_new_process(
    function: Callable[..., object], *arguments: object, launcher: Sequence[str] = (), **environment: str
) -> object:
    """The result of a module's function, called in a fresh interpreter. Values travel as JSON."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as function; "
        "result = function(*json.loads(sys.argv[1])); "
        "result is None or print('\\nresult:', json.dumps(result), flush=True)"
    )
    command = [*launcher, sys.executable, "-c", code, json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{function.__name__} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.rpartition("\nresult:")[2].splitlines()[0])


def write_module(name: str, text: str, folder: Path) -> Path:
    path = Path(folder) / f"{name}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
        Path(importlib.util.cache_from_source(path)).unlink(
            missing_ok=True
        )  # a quick edit can leave it stale
    return path


def import_text(name: str, text: str, folder: Path) -> object:
    """Import generated source. It is kept in a file, where front ends can find its functions' text."""
    path = write_module(name, text, folder)
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def threads() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or available)
