"""The search for one kernel's schedule: change one choice at a time, and keep what wins beyond doubt."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from isotach import log
from isotach.backends.cpu.affinity import cores
from isotach.errors import BuildError, InternalError
from isotach.tools.cutout.bench import Bench, Timer

Choices: TypeAlias = Mapping[str, Any]

# A smaller gain is within what a change of addresses or of the machine's mood can do.
LEAST_GAIN = 0.04
_SCREENING_ROUNDS = 3
FINAL_ROUNDS = 12
_LARGEST_BATCH = 8


class Verdict(NamedTuple):
    """The typical times of two contenders, and by how much the ratio of their times varied."""

    old: float
    new: float
    ratio: float
    noise: float
    losses: int

    @property
    def is_win(self) -> bool:
        """By chance alone, one contender in three hundred would lose as few of twelve rounds."""
        return self.losses <= 1 and 1 - self.ratio > max(LEAST_GAIN, self.noise)


def duel(old: Callable[[], float], new: Callable[[], float], rounds: int, most_losses: int) -> Verdict:
    """Let two samplers take turns, so that a slow spell falls on both. It ends if `new` keeps losing."""
    pairs: list[tuple[float, float]] = []
    losses = 0
    while len(pairs) < rounds and losses <= most_losses:
        pairs.append((new(), old())[::-1] if len(pairs) % 2 else (old(), new()))
        losses += pairs[-1][1] >= pairs[-1][0]
    ratios = [after / before if before else 1.0 for before, after in pairs]
    ratio = statistics.median(ratios)
    noise = 2 * statistics.median(abs(other - ratio) for other in ratios)
    before, after = (statistics.median(times) for times in zip(*pairs, strict=True))
    return Verdict(before, after, ratio, noise, losses)


class Search:
    """It can be stopped at any point, and taken up again if time is left."""

    def __init__(self, space: Mapping[str, Sequence[Any]]) -> None:
        self.best: Choices = {}
        self.tried = 0
        # The keys of the binaries that only this search has needed.
        self.built: list[str] = []
        # Every choice's first value comes before any choice's second.
        ranked = [
            (rank, {name: value}) for name, values in space.items() for rank, value in enumerate(values)
        ]
        self._changes = [change for _, change in sorted(ranked, key=lambda pair: pair[0])]
        self._untried: list[Choices] = list(self._changes)
        self._sources: set[str] = set()
        self._build_seconds = 0.0

    @property
    def is_done(self) -> bool:
        return not self._untried

    def improvements(self, bench: Bench, deadline: float, tick: Callable[[], None]) -> Iterator[Choices]:
        """Each schedule that gives the expected bits and beats `best`. The caller may make it `best`."""
        self._sources.update(bench.subject.code(0, known).text for known in ({}, self.best))
        leader = bench.timer(self.best)
        start = time.perf_counter()
        bench.sample(leader)
        round_seconds = 2 * (time.perf_counter() - start)

        def has_time(seconds: float) -> bool:
            return (
                time.perf_counter() + seconds + round_seconds * (_SCREENING_ROUNDS + FINAL_ROUNDS) < deadline
            )

        while self._untried and has_time(self._build_seconds):
            batch = self._next_batch(bench)
            timers = self._build(bench, [choices for _, choices in batch])
            base = self.best
            for position, ((change, choices), timer) in enumerate(zip(batch, timers, strict=True)):
                if self.best is not base or not has_time(0.0):
                    self._sources.discard(bench.subject.code(0, choices).text)
                    self._untried.insert(min(position, len(self._untried)), change)
                    continue
                self.tried += 1
                if timer and _beats(bench, timer, leader, choices):
                    yield choices
                    if self.best is not base:
                        leader = timer
                        # What lost before may win beside the new choice.
                        self._untried += [other for other in self._changes if other not in self._untried]
                tick()

    def _next_batch(self, bench: Bench) -> list[tuple[Choices, Choices]]:
        """As many changes as can be compiled at once, without those that leave the code as it is."""
        batch: list[tuple[Choices, Choices]] = []
        while self._untried and len(batch) < min(cores(), _LARGEST_BATCH):
            change = self._untried.pop(0)
            choices = {**self.best, **change}
            try:
                source = bench.subject.code(0, choices).text
            except InternalError as error:
                log.info(f"tuning passes over {choices}: {error}")
                continue
            if source not in self._sources:
                self._sources.add(source)
                batch.append((change, choices))
        return batch

    def _build(self, bench: Bench, candidates: list[Choices]) -> list[Timer | None]:
        subject, start = bench.subject, time.perf_counter()
        assert subject.variant
        backend, fma = subject.variant.backend, subject.variant.fma
        fresh = [
            code for code in (subject.code(0, each) for each in candidates) if not backend.has([code], fma)
        ]
        with suppress(BuildError):
            self.built += [binary.key for binary in backend.build(fresh, fma)]
        timers: list[Timer | None] = []
        for choices in candidates:
            try:
                timers.append(bench.timer(choices))
            except BuildError as error:
                log.info(f"tuning passes over {choices}: {error}")
                timers.append(None)
        self._build_seconds = time.perf_counter() - start
        return timers


def _beats(bench: Bench, timer: Timer, leader: Timer, choices: Choices) -> bool:
    if not bench.reproduces(timer):
        log.warn_once(
            f"tuning {bench.subject.name} {choices}",
            f"The schedule {choices} changes the results of {bench.subject.name}, so it will not be used. "
            "That is a fault in Isotach: please report it, with a cutout of the kernel.",
        )
        return False
    old, new = (lambda: bench.sample(leader)), (lambda: bench.sample(timer))
    if duel(old, new, _SCREENING_ROUNDS, 1).ratio > 1 - LEAST_GAIN:
        return False
    return duel(old, new, FINAL_ROUNDS, 1).is_win
