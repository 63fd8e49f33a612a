"""python -m tests.fuzz START STOP checks the stencils of those seeds, and shrinks any that fail."""

import argparse
import collections
import faulthandler
import functools
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from tests.fuzz import careless, checks, edits
from tests.fuzz.generator import generate

_CPU_SECONDS = 60


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument(
        "--backend", help="what to compare with the reference (default: cpu; for mutants, none)"
    )
    parser.add_argument("--sanitize", action="store_true", help="use gcc's sanitizers and unpadded arrays")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--passes", action="store_true", help="interpret the optimised IR; compile nothing")
    mode.add_argument("--gt4py", action="store_true", help="compare with GT4Py's numpy and debug backends")
    mode.add_argument("--refusals", action="store_true", help="check that GT4Py too refuses what is refused")
    mode.add_argument("--program", action="store_true", help="call each stencil twice inside a program")
    mode.add_argument("--mutate", action="store_true", help="damage each definition first")
    parser.add_argument(
        "--tries", type=int, default=400, help="the most runs to spend on shrinking a failure"
    )
    return parser.parse_args()


def _case(options, seed):
    """The text for a seed, and the check to give it to."""
    if options.gt4py:
        peer = ("numpy", "debug")[seed % 2]
        return generate(seed, peer), functools.partial(checks.check_gt4py, peer=peer)
    if options.refusals:
        return careless.generate(seed), checks.check_refusal
    if options.mutate:
        return edits.mutate(generate(seed), seed), functools.partial(
            checks.check_mutant, backend=options.backend
        )
    if options.passes:
        return generate(seed), checks.check_passes
    backend = options.backend or "cpu"
    if options.program:
        return generate(seed), functools.partial(checks.check_program, backend=backend)
    return generate(seed), functools.partial(checks.check_backend, backend=backend, unpadded=options.sanitize)


def _attempt(check, source, seed):
    """(outcome, None), or (the kind of fault, its details)."""
    faulthandler.enable()
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        return check(source, seed), None
    except checks.Disagreement as error:
        return str(error).partition("\n")[0], str(error)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}", traceback.format_exc(
            -5
        )


class _Worker:
    """A process for the checks, so that a crash is a result. It is renewed now and then to unload kernels."""

    def __init__(self):
        self._pool = None

    def attempt(self, check, source, seed):
        from tests.fuzz.__main__ import _attempt

        self._pool = self._pool or ProcessPoolExecutor(1, max_tasks_per_child=1000)
        try:
            return self._pool.submit(_attempt, check, source, seed).result()
        except BrokenExecutor:
            self._pool = None
            return "crash", "the process died, or did not finish"


def _sanitize():
    """Workers inherit this."""
    found = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True, check=True)
    flags = (
        f"{os.environ.get('ISOTACH_CFLAGS', '-O1')} -fsanitize=address,undefined -fno-sanitize-recover=all"
    )
    os.environ.update(CC="gcc", LD_PRELOAD=found.stdout.strip(), ISOTACH_CFLAGS=flags)
    os.environ.setdefault("ASAN_OPTIONS", "detect_leaks=0:quarantine_size_mb=16:malloc_context_size=0")


def _campaign(options):
    worker, counts, faults = _Worker(), collections.Counter(), 0
    for seed in range(options.start, options.stop):
        source, check = _case(options, seed)
        outcome, details = worker.attempt(check, source, seed)
        counts[outcome] += 1
        if details:
            faults += 1
            print(f"seed {seed}: {outcome}", flush=True)
            source = edits.shrink(
                source, functools.partial(_ends_in, outcome, worker, check, seed), options.tries
            )
            print(source, worker.attempt(check, source, seed)[1] or details, "", sep="\n", flush=True)
        if (seed + 1) % 100 == 0 or seed + 1 == options.stop:
            print(f"seeds {options.start} to {seed}: {dict(counts.most_common())}", flush=True)
    return faults


def _ends_in(outcome, worker, check, seed, source):
    return worker.attempt(check, source, seed)[0] == outcome


def main():
    options = _options()
    if options.sanitize:
        _sanitize()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    with tempfile.TemporaryDirectory(prefix="isotach-fuzz-") as folder:
        os.environ.setdefault("ISOTACH_CACHE_DIR", folder)
        return 1 if _campaign(options) else 0


if __name__ == "__main__":
    sys.exit(main())
