"""ICON's four velocity-tendency programs, unchanged from icon4py, beside GT4Py's `gtfn_cpu`.

Both sides get the same fields and compile all scalars in. GT4Py takes about a minute to build each program,
so its builds, and the time that they took, are kept from run to run.
"""

import functools
import importlib.util
import json
import os
import sys
import tempfile
import time
import warnings

from benchmarks.harness import Ratio, Seconds, Table, in_new_process, race, speed_up

SIZES = {"large": (100, 100, 80)}  # 20,000 cells and 80 levels


def inputs(name, size):
    """The program, the keywords of a call, and the scalars among them."""
    from benchmarks import icon_inputs

    kwargs, tables = icon_inputs.arguments(name, *SIZES[size])
    scalars = {key: value for key, value in kwargs.items() if not hasattr(value, "ndarray")}
    return icon_inputs.PROGRAMS[name], kwargs | {"offset_provider": tables}, scalars


def arrays(kwargs):
    return {key: value.ndarray for key, value in kwargs.items() if hasattr(value, "ndarray")}


def cold_build(name, size):
    """Seconds from the definition to the end of the first call, in a process with an empty cache."""
    program, kwargs, scalars = inputs(name, size)
    start = time.perf_counter()
    from isotach import mesh

    mesh.compile(program, static=scalars)(**kwargs)
    return time.perf_counter() - start


def all_builds():
    """The processor time of building every program, on a mesh so small that running it takes none."""
    from benchmarks import icon_inputs
    from isotach import mesh

    calls = [
        (program, *icon_inputs.arguments(name, 8, 8, 20)) for name, program in icon_inputs.PROGRAMS.items()
    ]
    start = sum(os.times()[:4])
    for program, kwargs, tables in calls:
        mesh.compile(program)(**kwargs, offset_provider=tables)
    return sum(os.times()[:4]) - start


def gtfn(name, size, folder):
    """GT4Py's program with its arguments, and the seconds that its first build took."""
    import gt4py.next as gtx

    program, kwargs, scalars = inputs(name, size)
    before = os.times()
    with warnings.catch_warnings(action="ignore"):
        built = program.with_backend(gtx.gtfn_cpu).compile(
            offset_provider=kwargs["offset_provider"], **{key: [value] for key, value in scalars.items()}
        )
        gtx.wait_for_compilation()
    record = folder / f"{name}-{size}.json"
    if not record.exists():
        *processor, elapsed = (end - start for start, end in zip(before, os.times(), strict=True))
        # The time is kept, so time spent waiting on a busy machine must not count against GT4Py.
        record.write_text(json.dumps(min(elapsed, sum(processor))))
    return functools.partial(built, **kwargs), Seconds(json.loads(record.read_text()))


def run(options):
    times, builds = (
        Table("ICON's velocity tendencies: one call"),
        Table("ICON's velocity tendencies: cold build"),
    )
    if importlib.util.find_spec("icon4py") is None:
        times.notes.append("needs icon4py-atmosphere-dycore==0.4.1, in an environment with Python 3.12")
        yield times
        return
    folder = options.folder / "gt4py.next"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(GT4PY_BUILD_CACHE_DIR=str(folder), GT4PY_BUILD_CACHE_LIFETIME="persistent")
    os.environ["GT4PY_BUILD_JOBS"] = "0"
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)  # for its CMake and Ninja

    from benchmarks.icon_inputs import PROGRAMS
    from isotach import mesh

    for size in options.select_sizes(SIZES):
        for name in options.select(PROGRAMS):
            row = name.removeprefix("compute_")
            program, kwargs, scalars = inputs(name, size)
            calls = {"isotach": functools.partial(mesh.compile(program, static=scalars), **kwargs)}
            calls["isotach"]()
            expected = inputs(name, size)[1]
            mesh.compile(program, "numpy")(**expected)
            times.check(f"{row}, reference", arrays(kwargs), arrays(expected))
            with tempfile.TemporaryDirectory() as cache:
                ours = Seconds(in_new_process(cold_build, name, size, ISOTACH_CACHE_DIR=cache))
            builds.add(row, {"isotach": ours})
            if options.wants("gtfn_cpu"):
                calls["gtfn_cpu"], theirs = gtfn(name, size, folder)
                calls["gtfn_cpu"]()
                times.check(row, arrays(kwargs), arrays(calls["gtfn_cpu"].keywords), tolerance=1e-12)
                builds.add(row, {"gtfn_cpu": theirs, "speed-up": Ratio(theirs / ours)})
            calls["no static scalars"] = functools.partial(mesh.compile(program), **kwargs)
            calls["no static scalars"]()
            measured = race(calls, options)
            times.add(row, measured | {"speed-up": speed_up(measured, "isotach", over=["gtfn_cpu"])})
    builds.notes.append("gtfn_cpu was timed when it was first built; an empty --folder times it again.")
    times.target("ICON: a call, over gtfn_cpu (geometric mean)", times.mean("speed-up"), at_least=1.5)
    builds.target("ICON: a cold build, over gtfn_cpu (least)", builds.least("speed-up"), at_least=15)
    yield times.with_geometric_mean()
    yield builds.with_geometric_mean()
