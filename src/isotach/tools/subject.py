"""One call as the tools see it. They watch it by adding calls of their own to its plan.

So one mechanism serves the C runtime, the devices and the reference back end, and ordinary calls pay nothing.
"""

from __future__ import annotations

import copy
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from isotach import backends
from isotach.backends.base import Code
from isotach.backends.gpu import transfers
from isotach.backends.interpreter import Interpreter
from isotach.ir import (
    Assign,
    Block,
    Expr,
    HostCall,
    Kernel,
    Names,
    Operand,
    Program,
    Return,
    Stmt,
    build,
    visit,
)
from isotach.runtime import native
from isotach.runtime.binding import ArrayInput, Binding, ScalarInput, Source, Traced
from isotach.runtime.call import Call
from isotach.runtime.compilation import Compilation, Product
from isotach.runtime.compiled import Compiled
from isotach.runtime.contract import Contract
from isotach.runtime.dispatch import Dispatcher
from isotach.runtime.lowering import Lowering
from isotach.runtime.plan import from_record, launch_of
from isotach.runtime.specialise import Signature
from isotach.runtime.variant import Variant
from isotach.tools.kernel_names import distinct_names

# A kernel's choices, by its fingerprint.
Schedules = Mapping[str, Mapping[str, Any]]


class Clock(NamedTuple):
    calls: int
    seconds: float


class Timings(NamedTuple):
    wall: float
    # One for each of `Subject.sites`.
    sites: list[Clock]
    result: Any = None


class Probes:
    """The calls and variables that a tool adds to a plan."""

    def __init__(self, subject: Subject) -> None:
        self.functions = list(subject.call.contract.traced.functions)
        self.prologue: list[Stmt] = []
        self._names = Names("probe.")
        backend = subject.variant.backend if subject.variant else None
        # The C runtime has clocks of its own.
        self.is_native = bool(backend and backend.native)
        self.watch = _Stopwatch(len(subject.sites), backend.synchronize if backend else lambda: None)

    def call(
        self,
        function: Callable[..., Any],
        *operands: Operand,
        result: Expr | None = None,
        writes: tuple[str, ...] = (),
    ) -> HostCall:
        self.functions.append(function)
        results = () if result is None else (result,)
        return HostCall("library", len(self.functions) - 1, "probe", operands, results, writes)

    def counter(self) -> Expr:
        """An integer variable that starts at 0."""
        name = self._names.fresh("count")
        self.prologue.append(Assign(name, build.ZERO))
        return build.var(name)

    def off_the_clock(self, *statements: Stmt) -> Block:
        """Where Python runs the plan, a tool's own statements take too long to count in the wall time."""
        if self.is_native:
            return statements
        return self.call(self.watch.tick), *statements, self.call(self.watch.discount)


def rewrite(block: Block, change: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replace each outer statement that holds no others. Those that are kept keep their identity."""
    changed: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Kernel) or not visit.blocks(stmt):
            changed += change(stmt)
        else:
            changed.append(visit.map_blocks(stmt, lambda inner: rewrite(inner, change)))
    return tuple(changed)


def routed(
    tool: str, target: Any, args: Any, kwargs: Any
) -> tuple[Dispatcher, tuple[Any, ...], dict[str, Any]]:
    """The dispatcher and the arguments of the call that a user has asked a tool about."""
    if not isinstance(target, Compiled):
        hint = " Wrap it in isotach.program first." if callable(target) else ""
        raise TypeError(f"{tool} takes a stencil, program or operator, not {type(target).__name__}.{hint}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"{tool} takes the call's arguments as a tuple, not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"{tool} takes the call's keywords as a dict, not {type(kwargs).__name__}")
    return target.route(tuple(args), dict(kwargs or {}))


class Subject:
    """A bound call, and the plan that it runs. `exact` is a compilation to use in place of the usual one."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        exact: tuple[Program, int] | None = None,
    ) -> None:
        self.dispatcher = dispatcher
        self.call = dispatcher.bind(args, kwargs)
        if dispatcher.backend != backends.REFERENCE:
            with self.call.aligned(write_back=False) as self.call:
                pass
        self._codes: dict[tuple[int, str], Code] = {}
        self.variant: Variant | None
        if exact and dispatcher.backend != backends.REFERENCE:
            self._signature = self.call.observe().signature
            self._compilation = Compilation(
                exact[0], backends.load(dispatcher.backend), dispatcher.fma, exact[1]
            )
            self.lowering = Lowering(exact[0], optimised=True)
            self.variant = self.rebuilt()
        elif variant := dispatcher.variant(self.call):
            self._signature, self._compilation = variant.signature, variant.compilation()
            self.lowering = self._compilation.lowering()
            # The plan that a tool changes must be the one whose kernels it builds.
            is_same = self.lowering.optimised and self.lowering.fingerprints == variant.plan.units
            self.variant = variant if is_same else self.rebuilt()
        else:
            self.variant = None
        # On the reference back end the front end's program stands for the plan.
        program = self.variant.plan.program if self.variant else self.call.contract.program
        names = distinct_names([s for s in visit.outer_statements(program.body) if isinstance(s, Kernel)])
        self.body = rewrite(
            program.body, lambda s: [replace(s, name=next(names)) if isinstance(s, Kernel) else replace(s)]
        )
        self.table = (self.lowering.optimised if self.variant else program).buffer_table()
        self.sites = [
            stmt for stmt in visit.outer_statements(self.body) if isinstance(stmt, Kernel | HostCall)
        ]

    @classmethod
    def of(cls, tool: str, target: Any, args: Any, kwargs: Any, afresh: bool = False) -> Subject:
        """The call that a user has asked a tool about. `afresh` forgets what earlier calls have built."""
        dispatcher, args, kwargs = routed(tool, target, args, kwargs)
        if afresh:
            dispatcher.forget()
        return cls(dispatcher, args, kwargs)

    @property
    def name(self) -> str:
        return self.dispatcher.name

    @property
    def backend(self) -> str:
        """The back end that really runs: without a compiler, that is the reference."""
        return self.variant.backend.name if self.variant else backends.REFERENCE

    @property
    def is_repeatable(self) -> bool:
        """Whether nobody can tell if it runs again, once its state has been put back."""
        return all(isinstance(site, Kernel) or site.kind == "library" for site in self.sites)

    def kernel(self, site: Kernel) -> Kernel:
        """The kernel that a statement of the plan launches."""
        return self.lowering.kernels[launch_of(site)[0]] if self.variant else site

    def unit(self, site: Kernel) -> int:
        """The number that a kernel shares with those equal to it."""
        assert self.variant
        return self.variant.plan.launches[launch_of(site)[0]].unit

    def recorded(self, unit: int) -> dict[str, Any]:
        """The choices that a tuning record makes for a unit."""
        return self._compilation.choices([self.lowering.fingerprints[unit]])[0]

    def code(self, unit: int, choices: Mapping[str, Any]) -> Code:
        key = unit, json.dumps(choices, sort_keys=True)
        if key not in self._codes:
            self._codes[key] = self._compilation.backend.generate(*self.lowering.unit(unit), choices)
        return self._codes[key]

    def rebuilt(
        self, schedules: Schedules | None = None, body: Block | None = None, contract: Contract | None = None
    ) -> Variant:
        """A variant for this call with other schedules than the records give, or with another plan."""
        compilation = _Rebuild(self, self._compilation, schedules or {}, body)
        return _Rebuilt(contract or self.call.contract, self._signature, compilation)

    def run(self) -> None:
        if self.variant:
            self.variant.run(self.call)
        else:
            Interpreter(self.call.contract.program).run(self.call.frame())

    def prepare(
        self, probes: Probes | None = None, body: Block | None = None, schedules: Schedules | None = None
    ) -> Callable[..., Timings]:
        """A function that runs `body`, which is the plan with probes in it, and times each site.

        It may be given another call of the same variant.
        """
        probes = probes or Probes(self)
        watch = probes.watch
        numbers = {id(site): number for number, site in enumerate(self.sites)}

        def clocked(stmt: Stmt) -> Iterator[Stmt]:
            if isinstance(stmt, Return):
                yield probes.call(watch.finish)
            if probes.is_native or id(stmt) not in numbers:
                yield stmt
            else:
                number = numbers[id(stmt)]
                yield from (probes.call(watch.tick), stmt, probes.call(lambda: watch.tock(number)))

        timed = rewrite(self.body if body is None else body, clocked)
        timed = (*probes.prologue, probes.call(watch.start), *timed, probes.call(watch.finish))
        contract = copy.copy(self.call.contract)
        contract.traced = replace(contract.traced, functions=tuple(probes.functions))
        variant = self.rebuilt(schedules, timed, contract) if self.variant else None

        def run(call: Call = self.call) -> Timings:
            call = call._replace(contract=contract)
            if variant is None:
                result = Interpreter(replace(contract.program, body=timed)).run(call.frame())
            elif not (variant.bytecode and variant.backend.native):
                result = variant.run(call)
            else:
                result, timings = variant.bytecode.run_timed(call)
                for stmt, calls, seconds in timings:
                    if id(stmt) in numbers:
                        watch.clocks[numbers[id(stmt)]] = Clock(calls, seconds)
            return Timings(watch.wall, watch.clocks, result)

        return run


def bare_dispatcher(
    program: Program,
    arrays: Sequence[str],
    values: Sequence[Any],
    backend: str,
    fma: bool,
    functions: tuple[Callable[..., Any], ...] = (),
) -> Dispatcher:
    """For calls of bare IR that pass these buffers and then its scalars, with the types of `values`."""
    names = [*arrays, *(var.value for var in program.scalars)]
    sources = {position: Source("argument", position, name) for position, name in enumerate(names)}
    binding = Binding(
        arrays=tuple(ArrayInput(sources[position], name) for position, name in enumerate(arrays)),
        scalars=tuple(
            ScalarInput(sources[position], var, (type(values[position]),))
            for position, var in enumerate(program.scalars, len(arrays))
        ),
    )
    traced = Traced(program, (binding,), functions)
    dispatcher = Dispatcher(lambda args, kwargs: traced, name=program.name, backend=backend, fma=fma)
    dispatcher.obeys_checks = False
    return dispatcher


def on_arrays(
    program: Program,
    arrays: Mapping[str, Any],
    scalars: Mapping[str, Any],
    backend: str,
    fma: bool = False,
    size_class: int | None = None,
) -> Subject:
    """A call of bare IR. With a `size_class`, it has been through the passes, and is used as it is."""
    values = (*arrays.values(), *(scalars[var.value] for var in program.scalars))
    dispatcher = bare_dispatcher(program, list(arrays), values, backend, fma)
    return Subject(dispatcher, values, {}, None if size_class is None else (program, size_class))


def to_host(array: Any) -> np.ndarray[Any, Any]:
    return np.asarray(array if isinstance(array, np.ndarray) else transfers.to_host(array))


class _Stopwatch:
    """The clocks of a plan that Python runs, and the wall clock of any."""

    def __init__(self, sites: int, wait: Callable[[], None]) -> None:
        self._sites, self._wait = sites, wait
        self._began = self._ticked = self.wall = 0.0
        self.clocks: list[Clock] = []

    def _now(self) -> float:
        self._wait()
        return time.perf_counter()

    def start(self) -> None:
        self.clocks = [Clock(0, 0.0)] * self._sites
        self._began = self._now()

    def finish(self) -> None:
        self.wall = self._now() - self._began

    def tick(self) -> None:
        self._ticked = self._now()

    def discount(self) -> None:
        self._began += self._now() - self._ticked

    def tock(self, site: int) -> None:
        elapsed = self._now() - self._ticked
        self.clocks[site] = Clock(self.clocks[site].calls + 1, self.clocks[site].seconds + elapsed)


class _Rebuild(Compilation):
    """Its kernels go through the cache, but its plan is never saved."""

    def __init__(
        self, subject: Subject, usual: Compilation, schedules: Schedules, body: Block | None
    ) -> None:
        super().__init__(usual.program, usual.backend, usual.fma, usual.size_class)
        self._subject, self._schedules, self._body = subject, schedules, body

    def lowering(self) -> Lowering:
        return self._subject.lowering

    def build(self, any_strides: bool = False) -> Product:
        subject, lowering = self._subject, self.lowering()
        choices = [
            dict(self._schedules[name]) if name in self._schedules else subject.recorded(unit)
            for unit, name in enumerate(lowering.fingerprints)
        ]
        codes: Sequence[Code] = (
            self.generate(choices, any_strides)
            if any_strides
            else [subject.code(unit, chosen) for unit, chosen in enumerate(choices)]
        )
        plan = from_record(lowering.record(), self.program)
        if self._body is not None:
            plan = plan._replace(program=replace(plan.program, body=self._body))
        return Product(plan, self.backend.build([*codes, *[native.code()] * self.backend.native], self.fma))


class _Rebuilt(Variant):
    def __init__(self, contract: Contract, signature: Signature, compilation: Compilation) -> None:
        self._own = compilation
        super().__init__(contract, signature, compilation.backend, compilation.fma, compilation.size_class)

    def compilation(self) -> Compilation:
        return self._own
