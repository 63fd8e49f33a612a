"""Searching for faster schedules, and recording them for later runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

from isotach import cache, log
from isotach.cache.disk import Disk
from isotach.errors import Location
from isotach.ir import Kernel
from isotach.runtime import tuning
from isotach.tools import units
from isotach.tools.cutout import subject_of
from isotach.tools.cutout.bench import Bench
from isotach.tools.cutout.capture import capture
from isotach.tools.cutout.reproducer import Reproducer
from isotach.tools.snapshot import Snapshot
from isotach.tools.subject import Subject
from isotach.tools.tune.search import FINAL_ROUNDS, LEAST_GAIN, Choices, Search, duel

__all__ = ["Tuned", "Tuning", "tune"]

# A kernel with less of the time than this cannot repay a compilation.
_LEAST_SHARE = 0.005
# A shorter turn would end before the first candidates are built.
_SHORTEST_TURN = 2.0
_MOST_LAUNCHES = 4
_PROGRAM_ROUNDS = 7


@dataclass
class Tuned:
    """One distinct kernel. The times are those of one launch; they are None if it was never timed alone."""

    name: str
    location: Location | None
    share: float
    tried: int = 0
    choices: dict[str, Any] = field(default_factory=dict)
    default_seconds: float | None = None
    seconds: float | None = None

    @property
    def speed_up(self) -> float:
        return self.default_seconds / self.seconds if self.default_seconds and self.seconds else 1.0


@dataclass(repr=False)
class Tuning:
    """What a search found, the hottest kernel first."""

    name: str
    backend: str
    kernels: list[Tuned]

    @property
    def speed_up(self) -> float:
        """What the kernels' gains should come to for the whole call."""
        return 1 / (1 - sum(kernel.share * (1 - 1 / kernel.speed_up) for kernel in self.kernels))

    def __repr__(self) -> str:
        title = f"{units.printable(self.name)} on {self.backend}"
        if not self.kernels:
            return f"{title}: nothing to tune"
        rows = [
            [
                *(kernel.name, units.place(kernel.location), units.percent(kernel.share), str(kernel.tried)),
                *(units.duration(each) if each else "" for each in (kernel.default_seconds, kernel.seconds)),
                f"{kernel.speed_up:.2f}x" if kernel.choices and kernel.seconds else "",
                " ".join(f"{name}={value}" for name, value in kernel.choices.items()) or "default",
            ]
            for kernel in self.kernels
        ]
        headings = "kernel", "source", "share", "tried", "default", "tuned", "gain", "schedule"
        return f"{title}: about {self.speed_up:.2f}x as fast\n\n{units.table(headings, rows, (0, 1, 7))}"


def tune(
    program: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    seconds: float = 30,
    progress: bool = True,
) -> Tuning:
    """Run the program once and put its state back; then search schedules on its kernels, hottest first.

    It also takes a cutout. Each gain is recorded as soon as it is certain, so an interrupted search keeps it.
    """
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise TypeError(f"seconds must be a number, not {type(seconds).__name__}")
    if not seconds >= 0:
        raise ValueError(f"seconds must be 0 or more, not {seconds}")
    if cache.mode() == "require":
        raise ValueError(
            "tuning compiles kernels and stores records, which ISOTACH_CACHE_MODE=require forbids"
        )
    if cache.mode() == "readonly":
        log.warn_once("tuning", "With ISOTACH_CACHE_MODE=readonly, what tuning finds ends with this process.")
    start = time.perf_counter()
    subject = subject_of("tune", program, args, kwargs, afresh=True)
    jobs = _jobs(subject)
    try:
        with _progress_bar(progress and bool(jobs), start, seconds) as show:
            _share_out([job for job in jobs if job.found.share >= _LEAST_SHARE], start + seconds, show)
    finally:
        subject.dispatcher.forget()
    if subject.variant:
        # So that the cache, and any bundle made of it, holds all that the tuned call needs.
        subject.dispatcher.variant(subject.call)
        subject.dispatcher.forget()
    return Tuning(subject.name, subject.backend, [job.found for job in jobs])


class _Job:
    """The tuning of one unit. `launches` are its cutouts, the hottest first."""

    def __init__(
        self, subject: Subject, unit: int, launches: list[Reproducer], share: float, wall: float
    ) -> None:
        assert subject.variant
        self._subject, self._launches, self._wall = subject, launches[:_MOST_LAUNCHES], wall
        self._record = subject.backend, subject.lowering.fingerprints[unit], subject.variant.size_class
        hottest = launches[0]
        self.found = Tuned(
            hottest.program.name, hottest.location, share, choices=tuning.read_record(*self._record)
        )
        self.search = Search(tuning.search_space(subject.backend))

    def work(self, deadline: float, tick: Callable[[], None]) -> None:
        bench, found = Bench(self._launches[0]), self.found
        found.default_seconds = found.default_seconds or bench.sample(bench.timer({}))
        try:
            self._review(bench, deadline)
            for choices in self.search.improvements(bench, deadline, tick):
                if self._suits_other_launches(choices) and self._suits_the_program(choices, deadline):
                    verdict = duel(_sampler(bench, {}), _sampler(bench, choices), FINAL_ROUNDS, 1)
                    if verdict.is_win:
                        self._keep(choices, verdict.old, verdict.old * verdict.ratio)
        finally:
            found.tried = self.search.tried
            self._tidy(bench)

    def _review(self, bench: Bench, deadline: float) -> None:
        """Start from an earlier record, unless it has stopped being any good."""
        recorded = self.found.choices
        if recorded and not self.search.best and time.perf_counter() < deadline:
            verdict = duel(_sampler(bench, {}), _sampler(bench, recorded), FINAL_ROUNDS, FINAL_ROUNDS)
            if bench.reproduces(bench.timer(recorded)) and verdict.ratio < 1:
                self._keep(recorded, verdict.old, verdict.old * verdict.ratio)
            else:
                self._keep({}, verdict.old, verdict.old)

    def _keep(self, choices: Choices, default: float, tuned: float) -> None:
        found = self.found
        tuning.write_record(*self._record, found.name, choices, default=default, tuned=tuned)
        self.search.best = found.choices = dict(choices)
        found.default_seconds, found.seconds = default, tuned if choices else None

    def _suits_other_launches(self, choices: Choices) -> bool:
        """Equal kernels share a record, though they may run on other arrays and over other bounds."""
        for reproducer in self._launches[1:]:
            bench = Bench(reproducer)
            if not bench.reproduces(bench.timer(choices)):
                return False
            if duel(_sampler(bench, self.search.best), _sampler(bench, choices), 5, 5).ratio > 1 + LEAST_GAIN:
                return False
        return True

    def _suits_the_program(self, choices: Choices, deadline: float) -> bool:
        """A kernel can gain at its neighbours' cost, by leaving its results outside their caches."""
        subject = self._subject
        if len(subject.sites) == 1:
            return True
        if not subject.is_repeatable or time.perf_counter() + 3 * _PROGRAM_ROUNDS * self._wall > deadline:
            return not choices.get("streaming") or bool(self.search.best.get("streaming"))
        snapshot = Snapshot(subject.call)

        def sampler(chosen: Choices) -> Callable[[], float]:
            timed = subject.prepare(schedules={self._record[1]: chosen})

            def sample() -> float:
                try:
                    return timed().wall
                finally:
                    snapshot.restore()

            return sample

        return duel(sampler(self.search.best), sampler(choices), _PROGRAM_ROUNDS, _PROGRAM_ROUNDS).ratio < 1

    def _tidy(self, bench: Bench) -> None:
        """Take the losers out of the cache."""
        variant = bench.subject.variant
        assert variant
        (winner,) = variant.backend.build([bench.subject.code(0, self.found.choices)], variant.fma)
        while self.search.built:
            if (key := self.search.built.pop()) != winner.key and cache.mode() == "normal":
                with suppress(OSError, ValueError):
                    Disk().discard(key)


def _sampler(bench: Bench, choices: Choices) -> Callable[[], float]:
    timer = bench.timer(choices)
    return lambda: bench.sample(timer)


def _jobs(subject: Subject) -> list[_Job]:
    found, (_, clocks, _) = capture(subject, lambda kernel: subject.variant is not None, together=False)
    clock_of = {id(site): clock for site, clock in zip(subject.sites, clocks, strict=True)}
    total = sum(clock.seconds for clock in clocks) or 1.0
    by_unit: dict[int, list[tuple[Reproducer, Kernel]]] = {}
    for site, reproducer in sorted(found, key=lambda captured: -clock_of[id(captured.site)].seconds):
        by_unit.setdefault(subject.unit(site), []).append((reproducer, site))
    jobs = []
    for unit, cuts in by_unit.items():
        share = sum(clock_of[id(site)].seconds for _, site in cuts) / total
        jobs.append(_Job(subject, unit, [reproducer for reproducer, _ in cuts], share, total))
    return sorted(jobs, key=lambda job: -job.found.share)


def _share_out(jobs: list[_Job], deadline: float, show: Callable[[str], None]) -> None:
    """Give each kernel its share of the time that is left. What is over then goes to the hottest."""
    for is_fair in (True, False):
        jobs = [job for job in jobs if not job.search.is_done]
        for position, job in enumerate(jobs):
            now = time.perf_counter()
            if now >= deadline:
                return
            part = job.found.share / sum(other.found.share for other in jobs[position:]) if is_fair else 1.0
            tick = partial(show, job.found.name)
            tick()
            job.work(min(now + max(part * (deadline - now), _SHORTEST_TURN), deadline), tick)


@contextmanager
def _progress_bar(is_shown: bool, start: float, seconds: float) -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    # It is drawn only between measurements: a thread of its own would disturb them.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, disable=not is_shown) as bar:
        task = bar.add_task("Tuning", total=1.0)

        def show(name: str) -> None:
            done = min((time.perf_counter() - start) / seconds, 1.0)
            bar.update(task, description=f"Tuning {units.printable(name)}", completed=done, refresh=True)

        yield show
        bar.update(task, description="Tuned", completed=1.0, refresh=True)
