"""Lazy arrays: the wave solver beside its eager NumPy form and `jax.jit`, and the time to lower a graph."""

import time
from functools import partial

import numpy as np

from benchmarks.harness import Ratio, Seconds, Table, race, speed_up
from examples import wave_dg
from isotach import lazy

# Polynomial order, and squares along a side.
SIZES = {"small": (3, 32), "large": (3, 160)}
NODES = (1_000, 10_000)


def with_jax(space, state, dt):
    import jax

    jax.config.update("jax_enable_x64", True)
    step = jax.jit(partial(wave_dg.step, space, xp=jax.numpy))
    resident = jax.device_put(state)
    return lambda: jax.block_until_ready(step(resident, dt))


def wave_solver(options):
    table = Table("Discontinuous Galerkin wave solver: one step")
    for size in options.select_sizes(SIZES):
        space = wave_dg.Space(*SIZES[size])
        state, dt = wave_dg.plane_wave(space, 0.0), 1e-4
        contenders = {"isotach": partial(lazy.compile(wave_dg.step_graph(space)), **state, dt=dt)}
        if options.wants("numpy"):
            contenders["numpy"] = partial(wave_dg.step, space, state, dt)
        if options.wants("jax", needs="jax"):
            contenders["jax"] = with_jax(space, state, dt)
        for name, contender in contenders.items():
            table.check(f"{size}, {name}", contender(), contenders["isotach"](), tolerance=1e-12)
        times = race(contenders, options)
        ratios = {f"over {peer}": speed_up(times, "isotach", over=[peer]) for peer in ("numpy", "jax")}
        table.add(f"{len(space.x)} triangles", times | ratios)
    table.target("Wave solver over eager NumPy, the least", table.least("over numpy"), at_least=3)
    table.target("Wave solver over jax.jit, the least", table.least("over jax"), at_least=1)
    return table


def shared_graph(nodes):
    """Every value is used by the next two, so the number of paths grows exponentially."""
    older, old = lazy.placeholder("x", ("n",)), lazy.placeholder("y", ("n",))
    for _ in range(nodes // 4):
        older, old = old, np.minimum(old * older, old - older) + old
    return {"result": old}


def lowering():
    table = Table("A heavily shared graph: from the first operation to generated code")
    arrays = {"x": np.ones(64), "y": np.ones(64)}
    assert lazy.compile(shared_graph(40)).lower(**arrays).source
    per_node = []
    for nodes in NODES:
        start = time.process_time()
        outputs = shared_graph(nodes)
        recorded = time.process_time()
        lowered = lazy.compile(outputs).lower(**arrays)
        traced = time.process_time()
        assert lowered.source
        done = time.process_time()
        per_node.append((done - start) / nodes)
        times = {"record": recorded - start, "lower": traced - recorded, "passes and source": done - traced}
        cells = {name: Seconds(seconds) for name, seconds in (times | {"per node": per_node[-1]}).items()}
        table.add(f"{nodes} nodes", cells | {"growth per node": Ratio(per_node[-1] / per_node[0])})
    table.target("Time per node, 10,000 nodes against 1,000", table.most("growth per node"), at_most=1.5)
    return table


def run(options):
    if options.select(["wave"]):
        yield wave_solver(options)
    if options.select(["lowering"]):
        yield lowering()
