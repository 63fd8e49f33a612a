"""How long a new process waits for results: on an empty cache, on a full one, for a huge stencil."""

import tempfile

from benchmarks import first_call, generate
from benchmarks.harness import ROOT, Ratio, Seconds, Table, in_new_process, speed_up, write_module
from benchmarks.peers import gt4py
from benchmarks.stencils import CASES
from benchmarks.suites.stencils import TEXT

PEER = "gt:cpu_ifirst"
ASSIGNMENTS = 1500
SCALING = (150, 1500, 15000)
MOST_ROUNDS = 3


def on_empty_cache(function, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        return in_new_process(function, *arguments, ISOTACH_CACHE_DIR=cache, **gt4py.environment(cache))


def best(options, measure, *arguments):
    """The least of each figure over a few runs. GT4Py's builds are long, and get one."""
    runs = [measure(*arguments) for _ in range(max(1, min(options.rounds, MOST_ROUNDS)))]
    return {key: Seconds(min(run[key] for run in runs)) for key in runs[0]}


def six(names, peer, options):
    """The arguments of `first_call.results`."""
    if peer == "isotach":
        return "benchmarks.stencils", ROOT, names, "cpu"
    return *gt4py.write("stencils", TEXT, options.folder), names, peer


def cold(options):
    table = Table("Cold build: from definition to first result, on an empty cache")
    for name in options.select(CASES):
        ours = best(options, on_empty_cache, first_call.results, *six([name], "isotach", options))
        times = {"isotach": ours["results"]}
        if options.wants(PEER, needs="gt4py"):
            times[PEER] = Seconds(on_empty_cache(first_call.results, *six([name], PEER, options))["results"])
        times |= options.earlier_times(table, name, [PEER])
        table.add(name, times | {"speed-up": speed_up(times, "isotach", [PEER])})
    table.target("Cold build over GT4Py, worst", table.least("speed-up"), at_least=20)
    if table.rows:
        table.notes.append("Isotach's time includes examining the C compiler and building its own C runtime.")
    return table.with_geometric_mean()


def warm(options):
    table = Table("Warm start: a new process runs all six stencils")
    peers = [PEER] if options.wants(PEER, needs="gt4py") else []
    with tempfile.TemporaryDirectory() as cache:
        environment = {"ISOTACH_CACHE_DIR": cache, **gt4py.environment(options.folder / "gt4py")}

        def start(who):
            parts = in_new_process(first_call.results, *six(list(CASES), who, options), **environment)
            return parts | {"total": sum(parts.values())}

        for who in ["isotach", *peers]:
            start(who)
            for part, seconds in best(options, start, who).items():
                table.add(part, {who: seconds})
    table.add("total", options.earlier_times(table, "total", [PEER]))
    table.add("total", {"speed-up": speed_up(table.rows["total"], "isotach", [PEER])})
    table.target("Warm start over GT4Py", table.least("speed-up"), at_least=5)
    table.notes.append("The import is that of the stencils' module, NumPy included.")
    return table


def physics(assignments, options):
    folder = options.folder / "generated"
    return write_module(f"long_{assignments}", generate.physics(assignments), folder).stem, folder


def long_stencil(options):
    table = Table(f"One stencil of {ASSIGNMENTS:,} assignments and 35 fields: from its definition to")
    ours = best(options, on_empty_cache, first_call.stages, *physics(ASSIGNMENTS, options), True)
    peer = "gt4py numpy"
    theirs = options.earlier_times(table, "native code", [peer])
    if options.wants(peer, needs="gt4py"):
        module = gt4py.write(f"long_{ASSIGNMENTS}", generate.physics(ASSIGNMENTS), options.folder)
        theirs = {peer: Seconds(on_empty_cache(first_call.gt4py_numpy_build, *module))}
    for stage, seconds in ours.items():
        times = {"isotach": seconds} | theirs
        table.add(stage, times | {"speed-up": speed_up(times, "isotach", [peer])})
    table.target("Lowered to C source, over GT4Py", table.rows["C source"].get("speed-up"), at_least=30)
    table.target("Compiled, over GT4Py", table.rows["native code"].get("speed-up"), at_least=3)
    table.notes.append("GT4Py's time is the whole build of its numpy backend, which runs no C++ compiler.")
    return table


def scaling(options):
    table = Table("Growth with a stencil's length: from its definition to")
    primer, shorter = physics(50, options)[0], None
    for assignments in SCALING:
        ends = best(options, on_empty_cache, first_call.stages, *physics(assignments, options), False, primer)
        growth = shorter and Ratio(ends["passes"] / shorter["passes"])
        table.add(f"{assignments:,} assignments", ends | {"growth, to passes": growth})
        shorter = ends
    table.target("Cost of ten times the statements, worst", table.most("growth, to passes"), at_most=15)
    return table


def run(options):
    yield cold(options)
    for case, measure in {"warm": warm, "long": long_stencil, "scaling": scaling}.items():
        if options.select([case]):
            yield measure(options)
