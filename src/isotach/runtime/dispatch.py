"""The dispatcher: one for each callable that Isotach makes. docs/architecture.md follows a call through it.

It takes no lock. Its state is in tuples that are replaced whole, so threads, forked children and
callbacks that call again all see a sound one; a race only repeats work.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from isotach import backends, log
from isotach.backends.gpu.foreign import view_on
from isotach.ir import visit
from isotach.runtime import checks, clock, native, trace
from isotach.runtime.binder import Mismatch
from isotach.runtime.binding import Traced, Tracer
from isotach.runtime.call import Call
from isotach.runtime.contract import Contract, Form, exposed_buffers
from isotach.runtime.native import MISSED
from isotach.runtime.specialise import specialise

if TYPE_CHECKING:
    from isotach.backends.interpreter import Interpreter
    from isotach.runtime.lowered import Lowered
    from isotach.runtime.specialise import Signature
    from isotach.runtime.variant import Variant

# Only a bound on memory, for callers whose configuration never repeats.
MOST_VARIANTS = 4096


class Dispatcher:
    # False for the dispatchers that the tools run their own programs with.
    obeys_checks = True

    def __init__(self, tracer: Tracer, *, name: str, backend: str = "cpu", fma: bool = False) -> None:
        self.tracer = tracer
        self.name = name
        self.backend = backends.canonical(backend)
        self.fma = bool(fma)
        # The place of the contract that held last.
        self.latest = 0
        self.forget()

    def forget(self) -> None:
        """Drop every variant, so that the next call sees new tuning records."""
        # In each of these, the newest comes first.
        self._contracts: tuple[Contract, ...] = ()
        self._variants: tuple[Variant, ...] = ()
        self._encoded: tuple[Any, ...] = ()
        self._interpreters: tuple[tuple[Contract, Interpreter], ...] = ()
        # What could not be built for want of a compiler.
        self._unbuilt: tuple[tuple[Contract, Signature], ...] = ()
        self._twins: tuple[_Instrumented, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Variants hold addresses, so a copy starts without them.
        return {name: () if name.startswith("_") else value for name, value in vars(self).items()}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if encoded := self._encoded:
            result = native.dispatch(encoded, args, kwargs)
            if result is not MISSED:
                return result
        if self.obeys_checks and (call_checked := checks.chosen()):
            return call_checked(self, args, kwargs)
        return self.run(self.bind(args, kwargs))

    def instrumented(self, instrument: Callable[[Traced], Traced]) -> Dispatcher:
        """A dispatcher for the same calls, in whose programs a tool has put probes."""
        for twin in self._twins:
            if twin.instrument is instrument:
                return twin
        self._twins += (twin := _Instrumented(self, instrument),)
        return twin

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Find and check the inputs of a call, tracing it if no known binding holds. Nothing runs."""
        form = Form(len(args), tuple(kwargs))
        contracts, latest = self._contracts, self.latest
        # As in the C runtime: calls tend to repeat, or to come round in the order in which they first came.
        for step in range(len(contracts)):
            place = (latest - step) % len(contracts)
            if (contract := contracts[place]).form == form:
                with suppress(Mismatch):
                    inputs = contract.bind(args, kwargs)
                    self.latest = place
                    return Call(contract, args, kwargs, inputs)
        return self._trace(args, kwargs)

    @clock.stopped()
    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        contract = self._contract(self.tracer(args, kwargs), Form(len(args), tuple(kwargs)))
        try:
            inputs = contract.bind(args, kwargs)
        except Mismatch as mismatch:
            raise mismatch.kind(f"{self.name}: {mismatch}") from mismatch.__cause__
        self._contracts, self.latest = (contract, *self._contracts[: MOST_VARIANTS - 1]), 0
        return Call(contract, args, kwargs, inputs)

    def _contract(self, traced: Traced, form: Form) -> Contract:
        return Contract(traced, form, partial(view_on, self.backend))

    def run(self, call: Call) -> Any:
        if self.backend != backends.REFERENCE:
            with call.aligned() as aligned:
                if variant := self.variant(aligned):
                    return variant.run(aligned)
        return self._interpreter(call).run(call.frame())

    def variant(self, call: Call) -> Variant | None:
        """The variant for an aligned call, built if need be. None where the reference back end must serve."""
        if self.backend == backends.REFERENCE:
            return None
        from isotach.backends.cpu.toolchain import NoCompilerError
        from isotach.runtime.tuning import size_class
        from isotach.runtime.variant import Variant

        contract, seen = call.contract, call.observe()
        for variant in self._variants:
            if variant.contract is contract and seen.suits(variant.signature):
                return variant
        if (contract, seen.signature) in self._unbuilt:
            return None
        backend = backends.load(self.backend)
        try:
            variant = Variant(contract, seen.signature, backend, self.fma, size_class(seen.elements))
        except NoCompilerError as error:
            log.warn_once("compiler", f"{error} Running on the slow NumPy backend.")
            self._unbuilt = ((contract, seen.signature), *self._unbuilt[: MOST_VARIANTS - 1])
            return None
        self._variants = variants = (variant, *self._variants[: MOST_VARIANTS - 1])
        # A checked call must reach its tool, so the C runtime gets nothing to match.
        if not (self.obeys_checks and checks.chosen()):
            plain = (known for known in variants if not known.contract.has_pattern)
            self._encoded = tuple(known.bytecode.encoded for known in plain if known.bytecode)
        return variant

    def _interpreter(self, call: Call) -> Interpreter:
        from isotach.backends.interpreter import Interpreter

        for contract, interpreter in self._interpreters:
            if contract is call.contract:
                return interpreter
        if trace.enabled() and self.backend == backends.REFERENCE:
            from isotach.runtime.compilation import start_trace

            start_trace(specialise(call.contract, call.observe().signature))
        interpreter = Interpreter(call.contract.program)
        self._interpreters = ((call.contract, interpreter), *self._interpreters[: MOST_VARIANTS - 1])
        return interpreter

    def lower(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Lowered:
        """What a call would run. It is traced afresh, so that earlier calls have no say in it."""
        from isotach.runtime.lowered import Lowered
        from isotach.runtime.tuning import size_class

        call = self._trace(args, kwargs)
        if self.backend != backends.REFERENCE:
            with call.aligned(write_back=False) as aligned:
                call = aligned
        seen = call.observe()
        program = specialise(call.contract, seen.signature)
        return Lowered(program, self.backend, self.fma, size_class(seen.elements))


class _Instrumented(Dispatcher):
    obeys_checks = False

    def __init__(self, plain: Dispatcher, instrument: Callable[[Traced], Traced]) -> None:
        super().__init__(plain.tracer, name=plain.name, backend=plain.backend, fma=plain.fma)
        self.instrument = instrument

    def _contract(self, traced: Traced, form: Form) -> Contract:
        contract = super()._contract(self.instrument(traced), form)
        # Probes keep no array, so one that only they see may still be merged with another, or be a copy.
        contract.exposed = frozenset(exposed_buffers(visit.outer_statements(traced.program.body)))
        return contract
