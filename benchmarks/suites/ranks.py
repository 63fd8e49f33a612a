"""The shallow-water example on 2 ranks of 1 thread, beside 1 rank of 2 threads."""

import importlib.util
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from benchmarks.harness import Seconds, Share, Table, in_new_process

# The grid, and the steps in one call.
SIZES = {"large": ((2048, 2048), 10), "small": ((256, 256), 200)}
CALLS = 5


def measure(shape, steps):
    """On every rank; rank 0 returns the seconds for a step, and the sums that the run ends with."""
    import isotach as it
    from examples import shallow_water
    from isotach.distributed import Decomposition

    grid = Decomposition(shape, shallow_water.HALO)
    model, fluid = shallow_water.ShallowWater(grid), shallow_water.jets(grid)
    advance = it.program(model, strict=True)

    def timed(count):
        grid.comm.Barrier()
        start = time.perf_counter()
        sums = advance(fluid, count, model.longest_step)
        return time.perf_counter() - start, sums

    timed(1)
    # A call ends with exact sums, which use one thread. Leaving them in would flatter the ranks.
    sums_alone = statistics.median(timed(0)[0] for _ in range(CALLS))
    times, sums = zip(*(timed(steps) for _ in range(CALLS)), strict=True)
    return None if grid.rank else ((statistics.median(times) - sums_alone) / steps, sums[-1])


def run(options):
    table = Table("A step of shallow water, on ranks and on threads")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    mpiexec = shutil.which("mpiexec", path=path)
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        table.notes.append("This needs mpi4py and mpiexec: pip install mpi4py mpich")
        yield table
        return
    setups = {"1 rank, 2 threads": ((), "2"), "2 ranks, 1 thread": ((mpiexec, "-n", "2"), "1")}
    for size in options.select_sizes(SIZES) if options.select(["shallow_water"]) else ():
        shape, steps = SIZES[size]
        row, best, sums = "{}x{}".format(*shape), {}, {}
        for _ in range(min(max(options.rounds, 1), 3)):
            for name, (launcher, threads) in setups.items():
                seconds, sums[name] = in_new_process(
                    measure, shape, steps, launcher=launcher, OMP_NUM_THREADS=threads
                )
                best[name] = Seconds(min(seconds, best.get(name, seconds)))
        table.check(f"{row}, mass and energy", *sums.values())
        on_threads, on_ranks = best.values()
        share = Share(on_threads / on_ranks)
        table.add(row, best | {"speed of ranks": share})
        if size == "large":
            table.target("Speed of 2 ranks, against 2 threads", share, at_least=0.85)
    yield table
