"""What a call costs when it has next to nothing to compute."""

import dataclasses
from functools import partial

import numpy as np

import isotach as it
from benchmarks.harness import Table, race, speed_up
from benchmarks.peers import gt4py
from benchmarks.stencils import HALO, triad
from benchmarks.suites.stencils import ORIGIN, WORKLOADS, gt4py_call, isotach_call

DOMAIN = (2, 2, 4)
PEER = "gt:cpu_ifirst"
MEMBERS = [f"q{n}" for n in range(50)]


def stencil_calls(options):
    table = Table(f"One stencil call at {'x'.join(map(str, DOMAIN))}")
    for name in options.select(WORKLOADS):
        workload = WORKLOADS[name]
        arrays, scalars = workload.case.arrays(DOMAIN), workload.case.scalars
        checked, fields = isotach_call(workload, arrays, DOMAIN)
        frozen = partial(checked.func.freeze(origin=ORIGIN, domain=DOMAIN), **fields, **scalars)
        contenders = {"isotach": checked, "isotach, frozen": frozen}
        if options.wants(PEER, needs="gt4py"):
            unchecked, theirs = gt4py_call(workload, arrays, DOMAIN, PEER, options.folder)
            stencil = unchecked.func.stencil_object
            contenders[PEER] = partial(stencil, **theirs, **scalars, origin=ORIGIN, domain=DOMAIN)
            contenders[f"{PEER}, frozen"] = unchecked
        for call in contenders.values():
            call()
        if PEER in contenders:
            table.check(name, theirs, fields, workload.tolerance)
        times = race(contenders, options)
        times |= options.earlier_times(table, name, gt4py.BACKENDS)
        table.add(name, times | {"speed-up": speed_up(times, "isotach", [PEER])})
    table.target("A checked call over GT4Py's, worst", table.least("speed-up"), at_least=2)
    if table.rows:
        table.notes.append(
            "Isotach checks its arrays on every call, frozen or not. GT4Py's frozen call does not."
        )
    return table.with_geometric_mean()


class Step:
    """Adds each member of a state to the next, so that a call must find and check every one."""

    def __init__(self):
        self.add = it.stencil(triad).freeze(origin=ORIGIN, domain=DOMAIN)

    def __call__(self, state, weight):
        for n in range(0, len(MEMBERS), 2):
            source, target = getattr(state, MEMBERS[n]), getattr(state, MEMBERS[n + 1])
            self.add(a=source, b=source, out=target, s=weight)


def states():
    factory = it.QuantityFactory(DOMAIN, halo=HALO)
    members = [(name, it.Quantity, dataclasses.field(metadata={"dims": ("i", "j", "k")})) for name in MEMBERS]
    air = dataclasses.make_dataclass("Air", members, bases=(it.State,)).zeros(factory)
    arrays = {name: getattr(air, name).data.copy(order="K") for name in MEMBERS}
    return {
        "State of Quantities": air,
        "dataclass of arrays": dataclasses.make_dataclass("Plain", MEMBERS)(**arrays),
    }


def program_calls(options):
    table = Table(f"One program call: {len(MEMBERS) // 2} stencils on a state of {len(MEMBERS)} arrays")
    step = Step()
    for name, state in states().items():
        compiled = partial(it.program(step, strict=True), state, 0.5)
        first, last = (np.asarray(getattr(state, member)) for member in MEMBERS[-2:])
        first[...] = 2.0
        compiled()
        table.check(name, last[ORIGIN], 3.0)
        step(state, 0.5)
        times = race({"isotach": compiled, "plain Python": partial(step, state, 0.5)}, options)
        table.add(name, times | {"speed-up": speed_up(times, "isotach", ["plain Python"])})
    table.target("A call on 50 arrays, kernels included", table.most("isotach"), at_most=50e-6)
    return table


def run(options):
    yield stencil_calls(options)
    if options.select(["state"]):
        yield program_calls(options)
