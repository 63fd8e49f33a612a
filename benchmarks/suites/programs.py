"""Whole NumPy programs beside NumPy itself, Numba, JAX and DaCe.

Isotach and NumPy run the same text. The others run the forms in `peers/`, rewritten to suit them.
"""

import copy
import inspect
from functools import partial

import numpy as np

import isotach as it
from benchmarks import programs
from benchmarks.harness import Contender, Table, race, speed_up
from benchmarks.kernels import KERNELS
from benchmarks.peers import compilers

PEERS = {"numba": compilers.numba, "jax": compilers.jax, "dace": compilers.dace}
OCEAN = "shallow_water"


def arguments_of(name):
    if name == OCEAN:
        state = programs.ocean(1024)
        return {
            "h": state.h,
            "u": state.winds.u,
            "v": state.winds.v,
            "steps": 20,
            "dt": 20.0,
            "dx": 1e4,
            "f": 1e-4,
        }
    kernel = KERNELS[name]
    return dict(zip(inspect.signature(kernel.function).parameters, kernel.arguments("bench"), strict=True))


def as_written(wrapper, name, arguments, folder):
    if name != OCEAN:
        return compilers.in_place(partial(wrapper(KERNELS[name].function), *arguments.values()), arguments)
    h, u, v, *numbers = arguments.values()
    state = programs.Ocean(h, programs.Winds(u, v))
    return compilers.in_place(partial(wrapper(programs.shallow_water), state, *numbers), arguments)


def prepared(make, name, start, folder):
    """A contender on its own copy of the arguments, and the results of its first call."""
    arguments = copy.deepcopy(start)
    run = make(name, arguments, folder)
    results = {key: copy.copy(value) for key, value in run().items()}
    changed = [key for key in start if not np.array_equal(start[key], arguments[key])]

    def reset():
        for key in changed:
            arguments[key][...] = start[key]

    return Contender(run, reset), results


def agrees(table, name, who, got, expected):
    label = f"{name}, {who}"
    expected = {key: expected[key] for key in got}
    if who == "isotach" and (name == OCEAN or KERNELS[name].exact):
        return table.check(label, got, expected)
    if name == "mandelbrot":  # with fused multiply-add, a few chaotic orbits leave at another time
        return table.check(label, np.mean(got["return"]), np.mean(expected["return"]), 1e-4)
    return table.check(label, got, expected, 1e-5 if name == "softmax" else 1e-9)


def measure(name, options, table):
    start = arguments_of(name)
    plain, expected = prepared(partial(as_written, lambda function: function), name, start, options.folder)
    ours, got = prepared(partial(as_written, partial(it.program, strict=True)), name, start, options.folder)
    agrees(table, name, "isotach", got, expected)
    contenders = {"isotach": ours} | ({"numpy": plain} if options.wants("numpy") else {})
    for peer, make in PEERS.items():
        if options.wants(peer, needs=peer):
            with table.attempt(f"{name}, {peer}"):
                contender, got = prepared(make, name, start, options.folder)
                if agrees(Table(peer), name, peer, got, expected):
                    contenders[peer] = contender
                else:
                    table.notes.append(f"{name}, {peer} is left out: its results differ from NumPy's.")
    times = race(contenders, options)
    times |= options.earlier_times(table, name, ["numpy", *PEERS])
    others = [peer for peer in times if peer != "isotach"]
    fastest = min(others, key=times.get, default=None)
    ratios = {
        "over numpy": speed_up(times, "isotach", ["numpy"]),
        "over fastest": speed_up(times, "isotach", others),
    }
    table.add(name, times | ratios | {"fastest peer": fastest})


def compare(title, names, options):
    table = Table(title)
    for name in options.select(names):
        try:
            measure(name, options, table)
        except it.CompileError as error:
            table.failures.append(f"{name}: {error}")
    return table.with_geometric_mean()


def run(options):
    table = compare("Shallow water, 1024x1024, 20 steps", [OCEAN], options)
    table.target("Over the fastest peer", table.least("over fastest"), at_least=1.5)
    yield table
    table = compare("NumPy kernels", KERNELS, options)
    table.target("Over the fastest peer of each, mean", table.mean("over fastest"), at_least=1.3)
    table.target("Over NumPy, worst", table.least("over numpy"), at_least=0.9)
    yield table
