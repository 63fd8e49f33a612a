"""Run Isotach beside its peers, check that the results agree, and print the times and their ratios."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import multiprocessing
import os
import platform
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import platformdirs

from benchmarks import results
from benchmarks.harness import Options, Table, threads
from isotach.backends.cpu import discovery
from isotach.backends.cpu.toolchain import NoCompilerError

SUITES = {
    "stencils": "benchmarks.suites.stencils",
    "wider": "benchmarks.suites.wider",
    "calls": "benchmarks.suites.calls",
    "memory": "benchmarks.suites.memory",
    "programs": "benchmarks.suites.programs",
    "nests": "benchmarks.suites.nests",
    "derivatives": "benchmarks.suites.derivatives",
    "sweep": "benchmarks.suites.sweep",
    "build": "benchmarks.suites.build",
    "model": "benchmarks.suites.model",
    "release": "benchmarks.suites.release",
    "ranks": "benchmarks.suites.ranks",
    "history": "benchmarks.suites.history",
    "lazy": "benchmarks.lazy",
    "icon": "benchmarks.icon",
    "icon_model": "benchmarks.icon_model",
    "tuning": "benchmarks.tuning",
    "gpu": "benchmarks.gpu",
}
PACKAGES = ("isotach", "numpy", "gt4py", "dace", "numba", "jax", "mpi4py")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)} (default: all)")
    patterns = {"type": lambda text: text.split(","), "default": ["*"], "metavar": "A,B*"}
    parser.add_argument("--case", **patterns, help="only these cases")
    parser.add_argument("--peer", **patterns, help="only these peers: by_hand, gt:*, jax, none, ...")
    parser.add_argument("--size", **patterns, help="large or small")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender; 0 only builds")
    parser.add_argument("--seconds", type=float, default=0.05, help="length of a turn")
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save the results there, beside those of other suites"
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="FILE",
        help="take the times of peers that are not run from these results",
    )
    parser.add_argument(
        "--folder",
        type=Path,
        default=os.environ.get("ISOTACH_BENCHMARK_DIR") or platformdirs.user_cache_path("isotach-benchmarks"),
        help="where the peers' builds are kept (ISOTACH_BENCHMARK_DIR; default: %(default)s)",
    )
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
    for path in (arguments.against, arguments.json):
        if path and (path is arguments.against or path.exists()):
            try:
                results.load(path)
            except (OSError, ValueError) as error:
                parser.error(str(error))
    return arguments


def machine() -> dict[str, object]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    facts = {"processor": processor, "threads": threads()}
    with suppress(NoCompilerError):
        tools = discovery.current()
        facts["compiler"] = tools.version
        if "avx512f" in tools.needs:
            facts["processor"] += " with AVX-512"
    facts["python"] = platform.python_version()
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    return facts


def run_suite(name: str, options: Options) -> list[Table]:
    tables = []
    for table in importlib.import_module(SUITES[name]).run(options):
        if table.rows or table.notes or table.failures:
            table.show()
            tables.append(table)
    return tables


def main() -> int:
    arguments = parse()
    options = Options(
        arguments.folder.resolve(),
        arguments.case,
        arguments.peer,
        arguments.size,
        arguments.rounds,
        arguments.seconds,
    )
    earlier = results.load(arguments.against) if arguments.against else {}
    # These pin OpenBLAS to kernels for another processor, which would be unfair to whoever calls it.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    # New processes find byte code for every package, as they do after `pip install`.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(options.folder / "bytecode")
    # The peers look on the PATH for the CMake and Ninja that were installed with them.
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    facts = machine()
    print(", ".join(f"{key} {value}" for key, value in facts.items()), end="\n\n", flush=True)
    failed, targets = [], []
    for name in arguments.suites or SUITES:
        start = time.perf_counter()
        chosen = dataclasses.replace(options, earlier=earlier[name].tables if name in earlier else ())
        # A process for each suite keeps one's thread pools and heap out of the next one's timings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                tables = pool.submit(run_suite, name, chosen).result()
            except Exception as error:
                print(f"Suite {name} stopped: {error!r}{error.__cause__ or ''}", file=sys.stderr)
                failed.append(name)
                continue
        if any(table.failures for table in tables):
            failed.append(name)
        targets += [target for table in tables for target in table.targets]
        print(f"[{name}: {time.perf_counter() - start:.0f} s]\n", flush=True)
        if arguments.json:
            results.save(arguments.json, name, results.Run(facts, tables))
    if targets:
        print(f"{sum(target.met for target in targets)} of {len(targets)} targets met.")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0
