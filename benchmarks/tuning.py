"""What `isotach.tune` gains on each benchmark, timed afterwards beside the default schedule.

It works in a cache of its own, so that its records reach no other suite. ISOTACH_TUNING_SECONDS sets the
budget for each case.
"""

import copy
import os
import tempfile
from functools import partial

import numpy as np

import isotach as it
from benchmarks import lazy as lazy_suite
from benchmarks import programs
from benchmarks.harness import Contender, Ratio, Table, race
from benchmarks.kernels import KERNELS
from benchmarks.suites import stencils, wider
from examples import wave_dg
from isotach import lazy

BUDGET = float(os.environ.get("ISOTACH_TUNING_SECONDS", 10))
# Two timings of one binary differ by this much.
NOISE = 0.03


def measure(name, make, args, kwargs, changing, options, table):
    """`make` gives a fresh compiled callable, and `changing` are the arrays that a call writes."""
    saved = [array.copy("K") for array in changing]

    def reset():
        for array, contents in zip(changing, saved, strict=True):
            array[...] = contents

    def results(call):
        reset()
        return copy.deepcopy([call(), changing])

    # A callable keeps the kernels that it has loaded, so this one stays untuned.
    default, tuned = (partial(make(), *args, **kwargs) for _ in range(2))
    expected = results(default)
    reset()
    found = it.tune(tuned.func, args, kwargs, seconds=BUDGET, progress=False)
    table.check(name, results(tuned), expected)
    winners = [kernel for kernel in found.kernels if kernel.choices]
    contenders = {"default": default} | ({"tuned": tuned} if winners else {})
    times = race({who: Contender(call, reset) if args else call for who, call in contenders.items()}, options)
    if times:
        choices = dict.fromkeys(
            f"{key}={value}" for kernel in winners for key, value in kernel.choices.items()
        )
        gain = Ratio(times["default"] / times.get("tuned", times["default"]))
        tried = sum(kernel.tried for kernel in found.kernels)
        figures = {"tuned": times.get("tuned", times["default"]), "gain": gain, "tried": tried}
        table.add(name, times | figures | {"schedule": " ".join(choices) or "default"})
    forget_records()


def forget_records():
    """Cases may share a kernel, and each is to start from the default."""
    from isotach.cache import disk, manage

    for record in manage.listing("tuning"):
        disk.Disk().discard(record.id)


def finished(table):
    table.target("Least gain from tuning", table.least("gain"), at_least=1 - NOISE)
    table.target("Most gain from tuning", table.most("gain"), at_most=1.15)
    return table.with_geometric_mean()


def tune_stencils(options):
    workloads = stencils.WORKLOADS | wider.workloads(options.folder / "generated")
    layouts = {"": stencils.stored, ", C order": partial(np.array, order="C")}
    for size in options.select_sizes(stencils.SIZES):
        domain = stencils.SIZES[size]
        table = Table(f"Tuning stencils at {'x'.join(map(str, domain))}, {BUDGET:g} s each")
        for name in options.select(workloads):
            workload = workloads[name]
            make = partial(it.stencil, workload.case.definition, **workload.options)
            for suffix, layout in layouts.items():
                call, fields = stencils.isotach_call(workload, workload.case.arrays(domain), domain, layout)
                outputs = [fields[output] for output in workload.case.outputs]
                measure(name + suffix, make, (), call.keywords, outputs, options, table)
        yield finished(table)


def tune_programs(options):
    table = Table(f"Tuning programs, {BUDGET:g} s each")
    if options.select(["shallow_water"]):
        ocean = programs.ocean(1024)
        args, arrays = (ocean, 20, 20.0, 1e4, 1e-4), [ocean.h, ocean.winds.u, ocean.winds.v]
        measure(
            "shallow_water", partial(it.program, programs.shallow_water), args, {}, arrays, options, table
        )
    for name in options.select(KERNELS):
        args = tuple(KERNELS[name].arguments("bench"))
        arrays = [value for value in args if isinstance(value, np.ndarray)]
        measure(name, partial(it.program, KERNELS[name].function), args, {}, arrays, options, table)
    if options.select(["wave"]):
        space = wave_dg.Space(*lazy_suite.SIZES["large"])
        kwargs = wave_dg.plane_wave(space, 0.0) | {"dt": 1e-4}
        measure("wave", lambda: lazy.compile(wave_dg.step_graph(space)), (), kwargs, [], options, table)
    yield finished(table)


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ISOTACH_CACHE_DIR=folder, ISOTACH_CACHE_MODE="normal", ISOTACH_TUNING="")
        yield from tune_stencils(options)
        yield from tune_programs(options)
