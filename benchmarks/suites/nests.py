"""Loops over elements beside Numba, which gets the same text, with and without `prange` on the outer loop."""

import inspect
from functools import partial

import numpy as np

import isotach as it
from benchmarks.harness import Table, import_text, race, speed_up
from benchmarks.nests import NESTS

SHAPE = 40, 96, 96


def numba_forms(function, options):
    import numba

    text = inspect.getsource(function).replace(" in range(", " in prange(", 1)
    header = "import math\nimport numpy as np\nfrom numba import prange\n"
    module = import_text(f"nest_{function.__name__}", header + text, options.folder / "generated")
    threaded = numba.njit(getattr(module, function.__name__), parallel=True)
    return {"numba": numba.njit(function), "numba, prange": threaded}


def run(options):
    forms = {
        name: {"isotach": it.program(NESTS[name], strict=True)}
        | (numba_forms(NESTS[name], options) if options.wants("numba", needs="numba") else {})
        for name in options.select(NESTS)
    }
    rng = np.random.default_rng(0)
    fields = [rng.uniform(*limits, SHAPE) for limits in ((250, 290), (5e4, 1e5), (0, 0.01))]
    for order, contiguous in {"C": "the last axis", "F": "levels"}.items():
        table = Table(f"Loops over {'x'.join(map(str, SHAPE))} elements, with {contiguous} contiguous")
        for name, functions in forms.items():
            calls = {}
            for who, function in functions.items():
                arrays = [np.array(array, order=order) for array in (*fields, np.zeros(SHAPE))]
                calls[who] = partial(function, *arrays)
                calls[who]()
                table.check(f"{name}, {who}", arrays[-1], calls["isotach"].args[-1], 1e-12)
            times = race(calls, options)
            table.add(name, times | {"speed-up": speed_up(times, "isotach", list(calls)[1:])})
        yield table.with_geometric_mean()
