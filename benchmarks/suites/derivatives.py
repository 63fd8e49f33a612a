"""Gradients beside a run of the same model, and beside `jax.grad` under `jit`."""

import time
from functools import partial

import numpy as np

import isotach as it
from benchmarks import programs
from benchmarks.harness import Bytes, Contender, Ratio, Seconds, Table, in_new_process, race, speed_up
from benchmarks.peers import array_stencils
from benchmarks.stencils import CASES
from benchmarks.suites.memory import resident
from benchmarks.suites.stencils import SIZES, WORKLOADS, isotach_call, stored

OCEAN = "shallow_water"
# The points along a side, and the steps. The checkpoints fit in the default memory.
OCEANS = {"large": (512, 50), "small": (128, 200)}
NUMBERS = 20.0, 1e4, 1e-4
FIELDS = ("state.h", "state.winds.u", "state.winds.v")


def energy(state, steps, dt, dx, f):
    programs.shallow_water(state, steps, dt, dx, f)
    return np.sum(state.winds.u**2 + state.winds.v**2)


def load_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def ocean_contenders(points, steps):
    start, state = programs.ocean(points), programs.ocean(points)

    def reset():
        state.h[...], state.winds.u[...], state.winds.v[...] = start.h, 0.0, 0.0

    calls = {"run": it.program(energy), "gradient": it.value_and_grad(energy, FIELDS)}
    return {name: Contender(partial(call, state, steps, *NUMBERS), reset) for name, call in calls.items()}


def ocean_peers(points, steps):
    """JAX keeps every intermediate value, or with `checkpoint` only each step's state."""
    from benchmarks.peers.jax_forms import shallow_water

    jax, start = load_jax(), programs.ocean(points)
    fields = [jax.numpy.asarray(array) for array in (start.h, start.winds.u, start.winds.v)]

    def peer(wrapper):
        def loss(fields):
            found = shallow_water(*fields, steps, *NUMBERS, wrapper)
            return (found["u"] ** 2 + found["v"] ** 2).sum()

        gradient = jax.jit(jax.grad(loss))
        return lambda: jax.block_until_ready(gradient(fields))

    return {"jax": peer(lambda step: step), "jax, checkpoint": peer(jax.checkpoint)}


def stencil_contenders(name, domain):
    """The gradient of the outputs' product with given weights, by every input field."""
    case, rng = CASES[name], np.random.default_rng(0)
    arrays = case.arrays(domain, smooth=False)
    run, _ = isotach_call(WORKLOADS[name], arrays, domain)
    weights = {output: rng.random(arrays[output].shape) for output in case.outputs}
    seeds = {output: stored(array) for output, array in weights.items()}
    gradient = partial(it.vjp(run.func, list(case.inputs)), **run.keywords, cotangents=seeds)
    return {"run": run, "gradient": gradient}, arrays, weights


def stencil_peer(name, arrays, weights):
    jax, case = load_jax(), CASES[name]
    function = partial(getattr(array_stencils, name), jax.numpy, jax.lax.scan)

    def loss(fields, weights):
        outputs = function(*fields, *case.scalars.values())
        return sum((output * weight).sum() for output, weight in zip(outputs, weights, strict=True))

    fields = [jax.numpy.asarray(arrays[field].T) for field in case.inputs]
    inner = [jax.numpy.asarray(array_stencils.inner(weight.T)) for weight in weights.values()]
    gradient = jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(gradient(fields, inner))


def compared(table, name, ours, peers, options, turn=lambda array: array):
    if isinstance(gradient := ours["gradient"], Contender):
        ours["run"].run()
        gradient.reset()
        gradient = gradient.run
    expected = list(gradient()[1].values())
    for peer, call in peers.items():
        table.check(f"{name}, {peer}", [turn(np.asarray(array)) for array in call()], expected, 1e-9)
    if times := race(ours | peers, options):
        ratios = {
            "runs": Ratio(times["gradient"] / times["run"]),
            "over jax": speed_up(times, "gradient", peers),
        }
        table.add(name, times | ratios)


def long_run(points, steps):
    """The seconds of a gradient, those of a run, and the most memory that the process has had."""
    times = []
    for call in (it.value_and_grad(energy, FIELDS), it.program(energy)):
        call(programs.ocean(points), 2, *NUMBERS)
        start = time.perf_counter()
        call(programs.ocean(points), steps, *NUMBERS)
        times.append(time.perf_counter() - start)
    return *times, resident("VmHWM")


def run(options):
    has_jax = options.wants("jax", needs="jax")
    table = Table("Shallow water's gradient")
    for size in options.select_sizes(OCEANS) if options.select([OCEAN]) else ():
        name, peers = (
            "{0}x{0}, {1} steps".format(*OCEANS[size]),
            ocean_peers(*OCEANS[size]) if has_jax else {},
        )
        compared(table, name, ocean_contenders(*OCEANS[size]), peers, options)
    table.target("Runs of the model, worst", table.most("runs"), at_most=4.0)
    table.target("Over jax.grad, worst", table.least("over jax"), at_least=2.0)
    yield table
    for size in options.select_sizes(SIZES):
        table = Table(f"Gradients of the reference stencils at {'x'.join(map(str, SIZES[size]))}")
        for name in options.select(CASES):
            ours, arrays, weights = stencil_contenders(name, SIZES[size])
            peers = {"jax": stencil_peer(name, arrays, weights)} if has_jax else {}
            compared(table, name, ours, peers, options, np.transpose)
        table.target("Runs of the stencil, mean", table.mean("runs"), at_most=4.0)
        table.target("Over jax.grad, mean", table.mean("over jax"), at_least=2.0)
        yield table.with_geometric_mean()
    table = Table("Shallow water's gradient at 512x512, 10,000 steps")
    if options.select(["long"]) and options.rounds:
        gradient, plain, peak = in_new_process(long_run, 512, 10_000)
        table.add(
            "long",
            {
                "run": Seconds(plain),
                "gradient": Seconds(gradient),
                "runs": Ratio(gradient / plain),
                "memory": Bytes(peak),
            },
        )
        table.target("The process's memory", Bytes(peak), at_most=1e9)
    yield table
