"""Cold builds beside those of the last release, which git supplies, in processor time."""

import importlib.util
import subprocess
import tarfile
import tempfile
from io import BytesIO

from benchmarks import first_call, generate, icon
from benchmarks.harness import ROOT, Seconds, Table, in_new_process, speed_up, write_module
from benchmarks.suites import build, model

RELEASE = "b33e957"
MOST_ROUNDS = 2


def released_source(options):
    folder = options.folder / RELEASE
    if not folder.exists():
        archive = subprocess.run(
            ["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=True
        )
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
    return folder / "src"


def processor_time(source, cache, function, *arguments):
    environment = {"PYTHONPATH": str(source), "ISOTACH_CACHE_DIR": cache}
    return in_new_process(first_call.processor_time, function.__name__, *arguments, **environment)


def builds(source, options):
    folder, times = options.folder / "generated", {}
    with tempfile.TemporaryDirectory() as cache:
        for row, edited in (("200 stencils", None), ("200 stencils, after an edit", model.EDITED)):
            module = write_module(f"model_{edited}", generate.model(edited), folder).stem
            times[row] = processor_time(
                source, cache, first_call.model, module, folder, f"{cache}/fields.npy"
            )
    with tempfile.TemporaryDirectory() as cache:
        long = build.physics(build.ASSIGNMENTS, options)
        times[f"{build.ASSIGNMENTS:,} assignments"] = processor_time(
            source, cache, first_call.compiled, *long
        )
    if importlib.util.find_spec("icon4py"):
        with tempfile.TemporaryDirectory() as cache:
            environment = {"PYTHONPATH": str(source), "ISOTACH_CACHE_DIR": cache}
            times["ICON's velocity tendencies, imports aside"] = in_new_process(
                icon.all_builds, **environment
            )
    return times


def run(options):
    table = Table(f"Cold builds beside {RELEASE}: processor time to the first result")
    sources = {"isotach": ROOT / "src", RELEASE: released_source(options)}
    rounds = [
        {who: builds(source, options) for who, source in sources.items()}
        for _ in range(max(1, min(options.rounds, MOST_ROUNDS)))
    ]
    for row in rounds[0]["isotach"]:
        times = {who: Seconds(min(each[who][row] for each in rounds)) for who in sources}
        table.add(row, times | {"speed-up": speed_up(times, "isotach", [RELEASE])})
    table.target("Cold build over the last release, worst", table.least("speed-up"), at_least=2.5)
    yield table
