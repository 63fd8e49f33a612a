"""The memory that the six stencils need beyond their arguments, and their time on ten times the points."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bytes, Ratio, Share, Table, in_new_process, race
from benchmarks.suites.stencils import SIZES, WORKLOADS, isotach_call, stored

LARGE = SIZES["large"]
HUGE = (810, 809, 80)
LAYOUTS = {"it.storage": stored, "C order": partial(np.array, order="C")}
PROCESS = Path("/proc/self")


def resident(measure):
    return 1024 * int(re.search(rf"{measure}:\s*(\d+)", (PROCESS / "status").read_text())[1])


def extra_bytes(name, layout):
    """How far the first large call lifts the peak of resident memory."""
    workload = WORKLOADS[name]
    call, fields = isotach_call(workload, workload.case.arrays(LARGE), LARGE, LAYOUTS[layout])
    call(domain=(4, 4, 4))
    (PROCESS / "clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    call()
    return max(resident("VmHWM") - before, 0)


def footprint(options):
    table = Table(f"Memory beyond the arguments at {'x'.join(map(str, LARGE))}")
    if not (PROCESS / "clear_refs").exists():
        table.notes.append("needs Linux")
        return table
    for name in options.select(WORKLOADS):
        # Freed memory that stayed resident would hide what the call takes.
        sizes = {
            layout: Bytes(in_new_process(extra_bytes, name, layout, MALLOC_MMAP_THRESHOLD_="16384"))
            for layout in LAYOUTS
        }
        table.add(name, sizes | {"of one field": Share(max(sizes.values()) / (8 * math.prod(LARGE)))})
    table.target("Share of one field, worst", table.most("of one field"), at_most=0.1)
    return table


def scaling(options):
    table = Table("Ten times the points")
    for name in options.select(WORKLOADS):
        calls = {}
        for domain in (LARGE, HUGE):
            call = isotach_call(WORKLOADS[name], WORKLOADS[name].case.arrays(domain), domain)[0]
            call()
            calls["x".join(map(str, domain))] = call
        if times := race(calls, options):
            large, huge = times.values()
            table.add(name, times | {"growth": Ratio(huge / large)})
    table.target("Growth of the time, worst", table.most("growth"), at_most=12)
    return table


def run(options):
    yield footprint(options)
    yield scaling(options)
