"""Running one stencil in several ways, which must agree.

Each check gives a word for how it ended, and raises if the compiler is at fault.
"""

import ctypes
import os
import random
import re
import signal
import tempfile
import traceback
import warnings
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import numpy as np

import isotach as it
from isotach import backends
from isotach.backends.interpreter import Interpreter
from isotach.backends.reference import memory
from isotach.runtime import tuning
from isotach.runtime.lowered import Lowered
from tests.fuzz.expressions import INDICES
from tests.fuzz.inputs import Caller
from tests.gtscript.support import load

# For the outputs of functions that are not bit for bit, in units of the last place.
TOLERANCE = 16
CPU_CHOICES = {
    "row_tile": (16, 32),
    "column_tile": (1, 2, 5),
    "swap_loops": (True,),
    "recompute": (0, 1000),
    "row_work": (4, 1000),
    "pieces": (True, False),
    "vector_bits": (128, 256),
    "threaded": (True,),
    "streaming": (True,),
    "prefetch": (True,),
}


class Disagreement(AssertionError):
    """The first line says who disagrees."""


def define(source, backend):
    with warnings.catch_warnings(action="ignore"):
        module = load(source)
        return it.stencil(module["s"], backend, **module["OPTIONS"])


def run(function, call):
    """The arrays and all memory after a call. What they held before is put back."""
    before = [block.copy() for block in call.memories]
    try:
        function(**call.arguments, **call.options)
        arrays = {name: value for name, value in call.arguments.items() if isinstance(value, np.ndarray)}
        results = {name: array.copy() for name, array in arrays.items()}
        for array in arrays.values():
            array[...] = 0
        return results, [block.copy() for block in call.memories]
    finally:
        for block, saved in zip(call.memories, before, strict=True):
            block[...] = saved


def differing(name, found, expected, signed_zeros=True):
    if found.dtype.kind != "f":
        return found.view(f"u{found.itemsize}") != expected.view(f"u{found.itemsize}")
    if name.startswith("near"):
        limits = np.finfo(found.dtype)
        return ~np.isclose(found, expected, TOLERANCE * limits.eps, limits.tiny, equal_nan=True)
    same = (found == expected) & ((np.signbit(found) == np.signbit(expected)) | (not signed_zeros))
    return ~(same | (np.isnan(found) & np.isnan(expected)))


def compare(who, found, expected, context, signed_zeros=True):
    for name, array in expected[0].items():
        if (wrong := differing(name, found[0][name], array, signed_zeros)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise Disagreement(
                f"{who} differs\n{name}{list(at)} is {found[0][name][at]!r}, not {array[at]!r}; "
                f"{wrong.sum()} of {wrong.size} differ\n{context}"
            )
    if not all(map(np.array_equal, found[1], expected[1])):
        raise Disagreement(f"{who} writes outside its arrays\n{context}")


def fitting_call(caller, oracle, domain):
    """A call and its outcome. In a narrow domain a region can need more halo than `field_info` says."""
    for spare in (0, 1, 3):
        call = caller.call(domain, spare)
        try:
            return call, run(oracle, call)
        except ValueError as error:
            if "too small" not in str(error):
                raise
    call = caller.call(domain, 8)
    return call, run(oracle, call)


@contextmanager
def threads(count):
    """Set the size of the team in whichever OpenMP library the kernels have loaded."""
    with ExitStack() as stack:
        for name in ("libgomp.so.1", "libomp.so.5", "libomp.so", "libomp.dylib"):
            with suppress(OSError):
                library = ctypes.CDLL(name, os.RTLD_NOLOAD)
                stack.callback(library.omp_set_num_threads, library.omp_get_max_threads())
                library.omp_set_num_threads(count)
        yield


def schedule_choices(seed, backend):
    """What a tuning record might say. Most stencils are left to the heuristics."""
    chooser = random.Random(f"choices {seed}")
    if chooser.random() < 0.65:
        return {}
    knobs = CPU_CHOICES if backend == "cpu" else backends.load(backend).knobs
    choices = {name: chooser.choice(values) for name, values in knobs.items() if chooser.random() < 0.35}
    return choices | {"threaded": True} if backend == "cpu" else choices


def is_refused_sharing(error, caller):
    return caller.sharing is not None and "loop" in str(error)


def check_backend(source, seed, backend="cpu", unpadded=False):
    """The backend against the reference, on several domains."""
    oracle, stencil = define(source, "numpy"), define(source, backend)
    caller, choices = Caller(oracle, seed, unpadded=unpadded), schedule_choices(seed, backend)
    for domain, count in caller.domains():
        try:
            call, expected = fitting_call(caller, oracle, domain)
            with threads(count), mock.patch.object(tuning, "choices_for", return_value=choices):
                found = run(stencil, call)
        except ValueError as error:
            if not is_refused_sharing(error, caller):
                raise
            return "sharing in a loop refused"
        compare(backend, found, expected, f"{call.options}, {count} threads, choices {choices}, {caller}")
    return "equal"


def _twice(stencil, arguments, options):
    stencil(**arguments, **options)
    stencil(**arguments, **options)


def check_program(source, seed, backend="cpu"):
    """Two calls inlined into a program, against two calls of the reference."""
    oracle = define(source, "numpy")
    caller, program = Caller(oracle, seed), it.program(_twice, backend=backend, strict=True)

    def directly(origin, domain, **arguments):
        _twice(oracle, arguments, {"origin": origin, "domain": domain})

    def inlined(origin, domain, **arguments):
        options = {"origin": origin, "domain": domain}
        if seed % 2:
            program(oracle.freeze(**options), arguments, {})
        else:
            program(oracle, arguments, options)

    domains = caller.domains()
    for domain, count in (domains[0], domains[1 + seed % 3]):
        try:
            call, expected = fitting_call(caller, directly, domain)
            with threads(count):
                found = run(inlined, call)
        except ValueError as error:
            if not is_refused_sharing(error, caller):
                raise
            return "sharing in a loop refused"
        compare("the program", found, expected, f"{call.options}, {count} threads, {caller}")
    return "equal"


def optimised(stencil):
    """The stencil after the passes, run by the reference interpreter."""

    def call(**arguments):
        program = Lowered(stencil.lower(**arguments).program, "cpu").optimised
        Interpreter(program).run(stencil.dispatcher.bind((), arguments).frame())

    return call


def prefilled(source, byte):
    """The stencil without the front end's zeros, with every temporary filled beforehand instead."""
    with mock.patch("isotach.frontend.gtscript.analysis.place_zeros", return_value=[]):
        stencil = define(source, "numpy")

    def allocate(buffer, shape):
        return np.full(shape, byte, buffer.dtype)

    def call(**arguments):
        with mock.patch.object(memory, "allocate", allocate):
            stencil(**arguments)

    return call


def check_passes(source, seed):
    """The passes and the placing of zeros, with no C compiler."""
    oracle = define(source, "numpy")
    caller, zeroed = Caller(oracle, seed), prefilled(source, 0)
    for at, (domain, _) in enumerate(caller.domains()[:3]):
        try:
            call, expected = fitting_call(caller, oracle, domain)
            context = f"{call.options}, {caller}"
            compare("zeroing every temporary", run(zeroed, call), expected, context)
            if at == seed % 2 * 2:
                compare("the optimised IR", run(optimised(oracle), call), expected, context)
        except ValueError as error:
            if not is_refused_sharing(error, caller):
                raise
            return "sharing in a loop refused"
    return "equal"


class _Endless(BaseException):
    pass


@contextmanager
def _cpu_limit(seconds):
    def stop(*_):
        raise _Endless

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def check_mutant(source, seed, backend=None):
    """A damaged definition is refused with its line, or means the same before and after the passes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = load(source)
    except Exception:
        return "not Python"
    try:
        with warnings.catch_warnings(action="ignore"):
            oracle = it.stencil(module["s"], "numpy", **module["OPTIONS"])
    except it.CompileError as error:
        assert error.location is not None, error
        return "refused"
    caller = Caller(oracle, seed)
    try:
        with _cpu_limit(1.0):
            for domain, _ in caller.domains()[:3]:
                fitting_call(caller, oracle, domain)
    except _Endless:
        return "endless"
    except IndexError as error:
        assert "<cell-" in str(error), error
        return "index out of range"
    except ValueError as error:
        if not (is_refused_sharing(error, caller) or re.search("too small|negative power", str(error))):
            raise
        return "call refused"
    outcome = check_passes(source, seed)
    return check_backend(source, seed, backend) if backend and "**" not in source else outcome


def check_refusal(source, seed):
    """What GT4Py accepts is not refused."""
    from gt4py.cartesian import gtscript

    try:
        define(source, "numpy")
    except it.CompileError as error:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            try:
                definition = load(source, gtscript.__name__)["s"]
                gtscript.stencil(
                    "numpy", definition, cache_settings={"root_path": folder}, format_source=False
                )
            except Exception:
                return "refused by both"
        raise Disagreement(f"GT4Py accepts it\n{error}") from None
    return "accepted"


def described(stencil, source):
    """Without the K boundary where GT4Py overlooks accesses: in indices, and under run-time intervals."""
    has_levels = not re.search(r"interval\(.*(stop|middle)", source)
    indices = (*INDICES, "m", "n") if ".at(" in source else INDICES
    fields = {
        name: (
            int(info.access),
            tuple(info.boundary)[: 2 + (has_levels and name not in indices)],
            info.axes,
            info.data_dims,
            info.dtype,
        )
        for name, info in stencil.field_info.items()
    }
    scalars = {name: (int(info.access), info.dtype) for name, info in stencil.parameter_info.items()}
    return fields | scalars | {"least levels": stencil.domain_info.min_sequential_axis_size}


@contextmanager
def _unoptimised_gt4py(kept=None):
    """These passes lose writes to temporaries, so with them GT4Py is no oracle for its own language."""
    from gt4py.cartesian.gtc.passes import DefaultPipeline

    with ExitStack() as stack:
        for step in DefaultPipeline.all_steps():
            if step.__name__.endswith(("Merging", "ToScalars", "Inlining")) and step.__name__ != kept:
                stack.enter_context(mock.patch.object(step, "visit", lambda self, node: node))
        yield


@contextmanager
def _assigning_as_gt4py():
    """Temporaries keep their first type, and tuples go in sequence. Other tests cover those differences."""
    with (
        mock.patch("isotach.frontend.gtscript.widening.Widths.make_room"),
        mock.patch("isotach.frontend.gtscript.statements.at_once", lambda statements, parts: statements),
    ):
        yield


@_assigning_as_gt4py()
def check_gt4py(source, seed, peer):
    """The reference against one of GT4Py's backends."""
    from gt4py.cartesian import gtscript

    ours = define(source, "numpy")
    caller = Caller(ours, seed, plain=True)
    call = caller.call(caller.domains()[0][0], spare=2)
    found = run(ours, call)
    try:
        compare("garbage", run(prefilled(source, 77), call), found, "")
    except (Disagreement, IndexError):
        return "reads unwritten points"
    # The debug backend runs a sweep level by level only if all its statements are merged.
    kept = "HorizontalExecutionMerging" if peer == "debug" and "WARD" in source else None
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        _unoptimised_gt4py(kept),
    ):
        try:
            module = load(source, gtscript.__name__)
            settings = {"cache_settings": {"root_path": folder}, "format_source": False}
            theirs = gtscript.stencil(peer, module["s"], **settings, **module["OPTIONS"])
            expected = run(theirs, call)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return f"GT4Py fails with {type(error).__name__} in {place.name}"
    compare(f"GT4Py's {peer}", found, expected, str(call.options), signed_zeros=False)
    mine, other = described(ours, source), described(theirs, source)
    if wrong := [f"{name}: {mine[name]}, not {other[name]}" for name in other if mine[name] != other[name]]:
        raise Disagreement("\n".join([f"the field_info of GT4Py's {peer} differs", *wrong]))
    return "equal"
