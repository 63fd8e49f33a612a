"""The whole ICON model of `icon_jw.py`, unedited, beside GT4Py's `gtfn_cpu`.

GT4Py takes half an hour to build the dry model, so its builds are kept, and it does not run the moist one.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, Seconds, Share, Table, speed_up

PEER = "gtfn_cpu"
CASES = {"dry": [], "moist": ["--moist"]}
STEPS = 8
MOST_ROUNDS = 3
# gcc fuses multiplications and additions for the peer. In the set-up, that gives one edge a wind of -2e-16
# where it is 0, and so another upwind cell. docs/gt4py-next.md has the figures.
TOLERANCE = 1e-4
# What starts the script, and the backend that the script is given.
CONTENDERS = {
    "isotach run": (["-m", "isotach", "run"], "gt4py.next:gtfn_cpu"),
    "named backend": ([], "isotach.plugins.gt4py_next:cpu"),
    PEER: ([], "gt4py.next:gtfn_cpu"),
}


def python(*arguments, **environment):
    """With -P, as this folder's modules would hide the packages that they are named after."""
    command = [sys.executable, "-O", "-P", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def simulate(who, case, scratch, options):
    """What the script reports, and its final fields."""
    launcher, backend = CONTENDERS[who]
    script, saved = ROOT / "benchmarks" / "icon_jw.py", scratch / "fields.npz"
    printed = python(
        *[*launcher, script, backend, *CASES[case], "--steps", STEPS, "--save", saved],
        ISOTACH_CACHE_DIR=str(scratch / "cache"),
        GT4PY_BUILD_CACHE_DIR=str(options.folder / "icon_model"),
        GT4PY_BUILD_CACHE_LIFETIME="persistent",
        CXXFLAGS="-march=native",
    )
    with np.load(saved) as fields:
        return json.loads(printed.splitlines()[-1]) | {"fields": dict(fields)}


def measure(case, options):
    """Isotach's run on an empty cache, and each contender's warm runs. They take turns."""
    names = [who for who in CONTENDERS if who != PEER or (case == "dry" and options.wants(PEER))]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cold = simulate("isotach run", case, scratch, options)
        if PEER in names:
            simulate(PEER, case, scratch, options)
        warm = {who: [] for who in names}
        for _ in range(max(1, min(options.rounds, MOST_ROUNDS))):
            for who in names:
                warm[who].append(simulate(who, case, scratch, options))
    return cold, warm


def least(warm, figure):
    return {who: Seconds(min(run[figure] for run in runs)) for who, runs in warm.items()}


def run(options):
    steps = Table("ICON, Jablonowski-Williamson on R2B3 with 35 levels: one step")
    starts = Table("ICON, Jablonowski-Williamson: from the script's first line to the end of the first step")
    if any(importlib.util.find_spec(package) is None for package in ("icon4py", "grid_generator")):
        steps.notes.append("needs icon4py==0.4.1, icon4py-driver==0.4.1 and icon-grid-generator")
        yield steps
        return
    python("-c", "import grid_generator, icon4py.model.driver.driver")  # so that all find byte code
    for case in options.select(CASES):
        cold, warm = measure(case, options)
        for who, runs in warm.items():
            steps.check(f"{case}, {who}", cold["fields"], runs[0]["fields"], TOLERANCE * (who == PEER))
        for table, row, figure in ((steps, case, "step_s"), (starts, f"{case}, warm", "first_step_s")):
            times = least(warm, figure) | options.earlier_times(table, row, [PEER])
            table.add(row, times | {"speed-up": speed_up(times, "isotach run", [PEER])})
        starts.add(f"{case}, cold", {"isotach run": Seconds(cold["first_step_s"])})
    steps.target("ICON: a dry step, over gtfn_cpu", steps.least("speed-up"), at_least=4)
    if dry := starts.rows.get("dry, warm"):
        starts.target("ICON: a warm start under isotach run", dry["isotach run"], at_most=19)
        share = Share(dry["isotach run"] / dry["named backend"])
        starts.target("ICON: that, as a share of a start with GT4Py's parsing", share, at_most=0.5)
    yield steps
    yield starts
