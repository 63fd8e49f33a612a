"""Where a call's time goes, kernel by kernel."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.python.core.escapes import Deferred
from isotach.ir import Assign, HostCall, If, Kernel, Stmt, build, printer, visit
from isotach.runtime import clock as compiling
from isotach.runtime import dataflow
from isotach.runtime.call import Call
from isotach.runtime.compiled import block_runner
from isotach.runtime.dispatch import Dispatcher
from isotach.tools import units
from isotach.tools.cutout import subject_of
from isotach.tools.profile import machine
from isotach.tools.profile.findings import Row
from isotach.tools.profile.report import Report
from isotach.tools.profile.traffic import Traffic, Work
from isotach.tools.snapshot import Snapshot
from isotach.tools.subject import Clock, Probes, Subject, Timings, rewrite

__all__ = ["Report", "Row", "profile"]

_REPEAT_SECONDS = 0.5
_MOST_RUNS = 9


def profile(
    program: Callable[..., Any], args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Report:
    """Run the program, or a cutout, with a clock on each kernel and callback, and put its state back."""
    subject = subject_of("profile", program, args, kwargs)
    measured = machine.measure(subject.backend, subject.dispatcher.fma)
    timed, blocks = _Timed(subject), _Blocks()
    with blocks.watched():
        wall, clocks, _ = _typical_run(subject, timed.run)
    wall -= blocks.overhead
    rows = timed.rows(blocks.taken_from(subject, clocks), wall, measured.bandwidth)
    later = [row for block in blocks.rows(wall, measured.bandwidth) for row in block]
    ran = sorted((row for row in rows + later if row.calls), key=lambda row: -row.seconds)
    groups = (
        [row for row in ran if row.kind in kinds]
        for kinds in (["kernel"], ["callback"], ["library", "message"])
    )
    kernels, callbacks, host_calls = groups
    return Report(
        subject.name, subject.backend, measured, wall, kernels, callbacks, host_calls, _flow(subject, rows)
    )


class _Timed:
    """A call's plan, with a clock on each site and a meter on each kernel."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        probes = Probes(subject)
        self._meters = {
            id(site): _Meter(Traffic(subject.kernel(site), subject.table))
            for site in subject.sites
            if isinstance(site, Kernel)
        }

        def metered(stmt: Stmt) -> Iterator[Stmt]:
            if id(stmt) in self._meters:
                yield from probes.off_the_clock(*self._meters[id(stmt)].statements(probes))
            if not (isinstance(stmt, HostCall) and stmt.kind == "callback") or _is_block(stmt):
                yield stmt
                return
            yield from probes.off_the_clock(probes.call(self._enter))
            yield stmt
            yield from probes.off_the_clock(probes.call(partial(self._leave, numbers[id(stmt)])))

        numbers = {id(site): number for number, site in enumerate(subject.sites)}
        self._run = subject.prepare(probes, rewrite(subject.body, metered))

    def _enter(self) -> None:
        self._entered = compiling.lost()

    def _leave(self, site: int) -> None:
        self._lost[site] += compiling.lost() - self._entered

    def run(self, *call: Call) -> Timings:
        """The time in which callbacks compile, at their first call, is left out."""
        self._lost = [0.0] * len(self.subject.sites)
        wall, clocks, result = self._run(*call)
        clocks = [
            Clock(c.calls, max(c.seconds - lost, 0.0)) for c, lost in zip(clocks, self._lost, strict=True)
        ]
        return Timings(wall - sum(self._lost), clocks, result)

    def rows(self, clocks: Sequence[Clock], wall: float, bandwidth: float) -> list[Row]:
        return [
            _kernel_row(self.subject, site, clock, wall, self._meters[id(site)].total(clock.calls), bandwidth)
            if isinstance(site, Kernel)
            else Row(site.kind, site.name, site.loc, *clock, clock.seconds / wall, reason=site.reason)
            for site, clock in zip(self.subject.sites, clocks, strict=True)
        ]


class _Blocks:
    """The blocks that a program compiles on its way. Each is a callback to it, but has sites of its own."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[_Timed, list[Clock]]] = {}
        # The seconds that went into preparing the blocks, and not into running them.
        self.overhead = 0.0

    @contextmanager
    def watched(self) -> Iterator[None]:
        token = block_runner.set(self._run)
        try:
            yield
        finally:
            block_runner.reset(token)

    def _run(self, dispatcher: Dispatcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start = time.perf_counter()
        with dispatcher.bind(args, kwargs).aligned() as call:
            key = dispatcher.variant(call) or call.contract
            if key not in self._known:
                subject = Subject(dispatcher, args, kwargs)
                self._known[key] = _Timed(subject), [Clock(0, 0.0)] * len(subject.sites)
            timed, totals = self._known[key]
            wall, clocks, result = timed.run(call)
        totals[:] = [
            Clock(a.calls + b.calls, a.seconds + b.seconds) for a, b in zip(totals, clocks, strict=True)
        ]
        self.overhead += time.perf_counter() - start - wall
        return result

    @staticmethod
    def taken_from(subject: Subject, clocks: Sequence[Clock]) -> list[Clock]:
        """The clocks without those of the blocks, whose time is shown site by site."""
        return [
            Clock(0, 0.0) if _is_block(site) else clock
            for site, clock in zip(subject.sites, clocks, strict=True)
        ]

    def rows(self, wall: float, bandwidth: float) -> Iterator[list[Row]]:
        for timed, totals in self._known.values():
            yield timed.rows(self.taken_from(timed.subject, totals), wall, bandwidth)


def _is_block(site: Stmt) -> bool:
    return isinstance(site, HostCall) and site.reason == Deferred().reason


def _typical_run(subject: Subject, timed: Callable[[], Timings]) -> Timings:
    """A first run also pays for fresh memory and cold caches, so repeat a short call if none can tell."""
    snapshot = Snapshot(subject.call)
    runs: list[Timings] = []
    deadline = time.perf_counter() + _REPEAT_SECONDS
    while not runs or (subject.is_repeatable and len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        try:
            runs.append(timed())
        finally:
            snapshot.restore()
    return sorted(runs, key=lambda run: run.wall)[(len(runs) - 1) // 2]


class _Meter:
    """Notes a kernel's bounds at its launches: at each of the first few, and then ever more seldom."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._samples: dict[int, tuple[Any, ...]] = {}

    def statements(self, probes: Probes) -> Iterator[Stmt]:
        launches, due = probes.counter(), probes.counter()
        note = probes.call(self._note, launches, *self._traffic.parameters, result=due)
        yield If(build.op("eq", launches, due), (note,))
        yield Assign(launches.value, launches + 1)

    def _note(self, launch: int, *values: Any) -> int:
        self._samples[launch] = values
        return launch + 1 + launch // 4

    def total(self, calls: int) -> Work:
        if not calls:
            return Work(0, 0)
        works = {values: self._traffic.work(values) for values in dict.fromkeys(self._samples.values())}
        known = [works[values] for values in self._samples.values()]
        launches = np.linspace(0, calls - 1, min(calls, 1 << 16))
        means = (
            np.interp(launches, list(self._samples), column).mean() for column in zip(*known, strict=True)
        )
        return Work(*(calls * float(mean) for mean in means))


def _kernel_row(
    subject: Subject, site: Kernel, clock: Clock, wall: float, work: Work, bandwidth: float
) -> Row:
    kernel = subject.kernel(site)
    if subject.variant:
        choices = subject.recorded(subject.unit(site))
        code = subject.code(subject.unit(site), choices).text
    else:
        choices, code = {}, printer.format_block((kernel,))
    return Row(
        "kernel",
        site.name,
        site.loc,
        clock.calls,
        clock.seconds,
        clock.seconds / wall,
        round(work.bytes),
        round(work.flops),
        work.bytes / clock.seconds / bandwidth if clock.seconds else 0.0,
        places=tuple(dict.fromkeys(stmt.loc for stmt in visit.statements((kernel,)) if stmt.loc)),
        code=code,
        choices=choices,
    )


def _flow(subject: Subject, rows: Sequence[Row]) -> list[dataflow.Node]:
    """The dataflow picture's nodes, each with its time."""
    program = subject.lowering.optimised if subject.variant else subject.call.contract.program
    remaining = iter(rows)

    def timed(node: dataflow.Node) -> dataflow.Node:
        if node.kind in ("control", "swap"):
            return node
        row = next(remaining)
        note = f"{units.duration(row.seconds)}, {units.percent(row.share)}" if row.calls else "not run"
        return node._replace(name=row.name if row.kind == "kernel" else node.name, detail=note)

    return list(map(timed, dataflow.nodes(program)))
