"""Run Isotach beside its peers, check that the results agree, and print the times and their ratios."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import platform
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import platformdirs

from benchmarks.harness import Options, threads

SUITES = {
    "stencils": "benchmarks.suites.stencils",
    "wider": "benchmarks.suites.wider",
    "calls": "benchmarks.suites.calls",
    "memory": "benchmarks.suites.memory",
    "programs": "benchmarks.suites.programs",
    "build": "benchmarks.suites.build",
    "model": "benchmarks.suites.model",
    "ranks": "benchmarks.suites.ranks",
    "lazy": "benchmarks.lazy",
    "icon": "benchmarks.icon",
    "tuning": "benchmarks.tuning",
    "gpu": "benchmarks.gpu",
}
PACKAGES = ("isotach", "numpy", "gt4py", "dace", "numba", "jax", "mpi4py")
FORMAT_VERSION = 1


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)} (default: all)")
    patterns = {"type": lambda text: text.split(","), "default": ["*"], "metavar": "A,B*"}
    parser.add_argument("--case", **patterns, help="only these cases")
    parser.add_argument("--peer", **patterns, help="only these peers: by_hand, gt:*, jax, none, ...")
    parser.add_argument("--size", **patterns, help="large or small")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender; 0 only builds")
    parser.add_argument("--seconds", type=float, default=0.05, help="length of a turn")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the stencils suite as a picture")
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
    return arguments


def machine() -> dict[str, object]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    facts = {"processor": processor, "threads": threads(), "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    return facts


def run_suite(name: str, options: Options) -> list[dict]:
    tables = []
    for table in importlib.import_module(SUITES[name]).run(options):
        if table.rows or table.notes or table.failures:
            table.show()
            tables.append(dataclasses.asdict(table))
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
        arguments.chart,
    )
    # These pin OpenBLAS to kernels for another processor, which would be unfair to whoever calls it.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    results = {"format": FORMAT_VERSION, "machine": machine(), "suites": {}}
    print(", ".join(f"{key} {value}" for key, value in results["machine"].items()), end="\n\n", flush=True)
    failed = []
    for name in arguments.suites or SUITES:
        start = time.perf_counter()
        # A process for each suite keeps one's thread pools and heap out of the next one's timings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                tables = results["suites"][name] = pool.submit(run_suite, name, options).result()
            except Exception as error:
                print(f"Suite {name} stopped: {error!r}{error.__cause__ or ''}", file=sys.stderr)
                tables = None
        if tables is None or any(table["failures"] for table in tables):
            failed.append(name)
        print(f"[{name}: {time.perf_counter() - start:.0f} s]\n", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1, default=str) + "\n")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0
