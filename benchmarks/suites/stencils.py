"""The six reference stencils beside hand-scheduled C and GT4Py's CPU backends."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import isotach as it
from benchmarks import stencils
from benchmarks.harness import Bytes, Ratio, Share, Table, race, speed_up
from benchmarks.peers import by_hand, gt4py
from benchmarks.stencils import HALO

SIZES = {"large": (256, 256, 80), "small": (48, 48, 80)}
OVER_GT4PY = {"large": 2.4, "small": 3.4}
ORIGIN = (HALO, HALO, 0)
C_ORDER = "isotach, C order"


@dataclass(frozen=True)
class Workload:
    """A stencil and all that any contender needs to build and call it."""

    case: stencils.Case
    module: str
    text: str  # of that module
    options: dict = field(default_factory=dict)
    tolerance: float = 1e-12  # the peers use fused multiply-add, and their own exp and log

    @property
    def name(self):
        return self.case.definition.__name__

    def gt4py_definition(self, folder):
        return getattr(gt4py.load(self.module, self.text, folder), self.name)


TEXT = Path(stencils.__file__).read_text()
WORKLOADS = {name: Workload(case, "stencils", TEXT) for name, case in stencils.CASES.items()}


def stored(array):
    return it.storage.from_array(
        array, dtype=array.dtype, aligned_index=ORIGIN[: array.ndim], dimensions="IJK"[: array.ndim]
    )


def isotach_call(workload, arrays, domain, layout=stored):
    """A checked call on copies of the arrays, and those copies."""
    fields = {name: layout(array) for name, array in arrays.items()}
    stencil = it.stencil(workload.case.definition, **workload.options)
    return partial(stencil, **fields, **workload.case.scalars, origin=ORIGIN, domain=domain), fields


def gt4py_call(workload, arrays, domain, backend, folder):
    """GT4Py's quickest call: frozen, so that it checks nothing."""
    fields = {name: gt4py.stored(array, backend, HALO) for name, array in arrays.items()}
    stencil = gt4py.stencil(workload.gt4py_definition(folder), backend, **workload.options)
    frozen = stencil.freeze(origin={name: ORIGIN[: a.ndim] for name, a in arrays.items()}, domain=domain)
    return partial(frozen, **fields, **workload.case.scalars), fields


def by_hand_call(workload, arrays, domain, folder):
    fields = {name: by_hand.stored(array, HALO) for name, array in arrays.items()}
    scalar = next(iter(workload.case.scalars.values()), 0.0)
    return by_hand.stencil(workload.name, list(fields.values()), scalar, HALO, domain, folder), fields


def checked_contenders(workload, arrays, domain, options, table):
    def outputs(call, fields):
        call()
        return [fields[name] for name in workload.case.outputs]

    peers = {}
    if workload.module == "stencils" and options.wants("by_hand"):
        peers["by_hand"] = partial(by_hand_call, folder=options.folder)
    for backend in gt4py.BACKENDS:
        if options.wants(backend, needs="gt4py"):
            peers[backend] = partial(gt4py_call, backend=backend, folder=options.folder)

    ours, fields = isotach_call(workload, arrays, domain)
    expected = outputs(ours, fields)
    plain, fields = isotach_call(workload, arrays, domain, layout=partial(np.array, order="C"))
    table.check(f"{workload.name}, C order", outputs(plain, fields), expected)
    contenders = {"isotach": ours, C_ORDER: plain}
    for peer, make in peers.items():
        with table.attempt(f"{workload.name}, {peer}"):
            call, fields = make(workload, arrays, domain)
            if table.check(f"{workload.name}, {peer}", outputs(call, fields), expected, workload.tolerance):
                contenders[peer] = call
    return contenders


def compare(title, workloads, options):
    """Each size, and its table."""
    bandwidth = by_hand.bandwidth(options)
    for size in options.select_sizes(SIZES):
        domain = SIZES[size]
        table = Table(f"{title} at {'x'.join(map(str, domain))}")
        for name in options.select(workloads):
            arrays = workloads[name].case.arrays(domain)
            times = race(checked_contenders(workloads[name], arrays, domain, options, table), options)
            if not times:
                continue
            times |= options.earlier_times(table, name, ["by_hand", *gt4py.BACKENDS])
            traffic = sum(array.itemsize * np.prod(domain[: array.ndim]) for array in arrays.values())
            figures = {
                "time / by_hand": Ratio(times["isotach"] / times["by_hand"]) if "by_hand" in times else None,
                "over best GT4Py": speed_up(times, "isotach", gt4py.BACKENDS),
                "C order over kfirst": speed_up(times, C_ORDER, ["gt:cpu_kfirst"]),
                "bandwidth": Share(traffic / times["isotach"] / bandwidth),
            }
            table.add(name, times | figures)
        if table.rows:
            table.notes.append(
                f"Bandwidth counts each field once, against the {Bytes(bandwidth)}/s measured to main "
                "memory; fields that stay in cache can pass 100%."
            )
        yield size, table.with_geometric_mean()


def run(options):
    for size, table in compare("Reference stencils", WORKLOADS, options):
        table.target("Time against C by hand, mean", table.mean("time / by_hand"), at_most=1.2)
        table.target("Time against C by hand, worst", table.most("time / by_hand"), at_most=1.8)
        table.target("Over the best GT4Py, mean", table.mean("over best GT4Py"), at_least=OVER_GT4PY[size])
        table.target("Over the best GT4Py, worst", table.least("over best GT4Py"), at_least=0.9)
        table.target("C order over gt:cpu_kfirst, mean", table.mean("C order over kfirst"), at_least=2.5)
        table.target("C order over gt:cpu_kfirst, worst", table.least("C order over kfirst"), at_least=1.0)
        yield table
