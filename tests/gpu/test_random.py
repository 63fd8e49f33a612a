"""Random programs and stencils under random choices. ISOTACH_TEST_SEEDS=start:stop runs more."""

import random

import numpy as np
import pytest

from isotach import ir
from isotach.backends.interpreter import Frame, Interpreter
from isotach.ir import build as b
from tests.fuzz import checks
from tests.fuzz.generator import generate
from tests.gpu.support import random_choices, with_choices
from tests.gpu.test_programs import numbers
from tests.runtime.support import Fixed
from tests.seeds import seeds
from tests.transforms.random_programs import Generator
from tests.transforms.running import assert_same, outcome


@pytest.mark.parametrize("seed", seeds(3))
def test_random_programs(gpu, seed):
    generator = Generator(seed)
    program = generator.program()
    run = Fixed(program, backend=gpu)
    with with_choices(random_choices(random.Random(seed), gpu) if seed % 2 else {}):
        for inputs in range(10 * seed, 10 * seed + 3):
            arrays, variables = generator.inputs(inputs)
            run(**arrays, **variables)
            assert_same(arrays, outcome(Interpreter(program), generator, inputs))


@pytest.mark.parametrize("seed", seeds(2))
def test_random_edges_and_corners(gpu, seed):
    rng = random.Random(seed)
    shapes = rng.sample([(1, 1, 12), (2, 3, 12), (3, 2, 11), (1, 12, 12), (2, 11, 12), (1, 2, 1)], 2)

    def stage():
        starts = [(rng.randint(2, 14 - n), n) for n in rng.choice(shapes)]
        axes = tuple(
            ir.Axis(ir.axis_name(d), b.const(at), b.const(at + n)) for d, (at, n) in enumerate(starts)
        )
        reaches = [2 if n < 4 else int(rng.random() < 0.1) for _, n in starts]
        first, second = (
            b.load(name, "float64", [a.var + rng.randint(-r, r) for a, r in zip(axes, reaches, strict=True)])
            for name in "ab"
        )
        return ir.Parallel(axes, (ir.Store(rng.choice("ab"), tuple(a.var for a in axes), first - second),))

    buffers = tuple(ir.Buffer(name, "float64", 3, order=(0, 1, 2), dense=True) for name in "ab")
    program = ir.Program("edges", buffers, (), (ir.Kernel("edges", tuple(stage() for _ in range(10))),))
    found, expected = (dict(zip("ab", numbers(2, 16, 16, 16), strict=True)) for _ in range(2))
    Fixed(program, backend=gpu)(**found)
    Interpreter(program).run(Frame(dict(expected)))
    assert_same(found, expected)


@pytest.mark.parametrize("seed", seeds(3))
def test_random_sweeps_that_turn_back(gpu, seed):
    rng = random.Random(seed)
    order, along = tuple(rng.sample(range(3), 3)), rng.randrange(3)
    sizes, point = [b.var(f"n{dim}") for dim in range(3)], [b.var(ir.axis_name(dim)) for dim in range(3)]
    axes = [ir.Axis(ir.axis_name(dim), b.ONE, sizes[dim]) for dim in range(3)]
    level, held = axes.pop(along), {f"%t{n}": rng.choice(["float32", "float64", "int16"]) for n in range(3)}

    def at(name, step=0):
        indices = [index + step * (dim == along) for dim, index in enumerate(point)]
        return b.cast(b.load(name, held.get(name, "float64"), indices), "float64")

    def sweep(values, backward):
        stores = (ir.Store(n, tuple(point), b.cast(v, held.get(n, "float64"))) for n, v in values.items())
        return ir.For(level, tuple(ir.Parallel(tuple(axes), (store,)) for store in stores), backward)

    down = {name: (at("a", -1) + at("a")) * b.const(rng.uniform(0, 9), "float64") for name in held}
    up = at("a", 1) * b.const(0.01, "float64") + at("%t0") - at("%t1") * at("%t2")
    kernel = ir.Kernel("solve", (sweep({"a": at("a", -1) - at("a"), **down}, False), sweep({"a": up}, True)))
    buffers = [ir.Buffer(name, dtype, 3, "temporary") for name, dtype in held.items()]
    buffers.append(ir.Buffer("a", "float64", 3, order=order, dense=True))
    body = (*(ir.Allocate(name, tuple(sizes)) for name in held), kernel)
    program = ir.Program("columns", tuple(buffers), tuple(sizes), body)
    run = Fixed(program, backend=gpu)
    for _ in range(4):
        shape = [rng.choice([2, 9, 40, 70]) for _ in sizes]
        counts = {size.value: n - 1 for size, n in zip(sizes, shape, strict=True)}
        found, expected = (numbers(*(shape[d] for d in order)).transpose(np.argsort(order)) for _ in range(2))
        run(a=found, **counts)
        Interpreter(program).run(Frame({"a": expected}, counts))
        assert_same({"a": found}, {"a": expected})


@pytest.mark.parametrize("seed", seeds(3))
def test_random_stencils(gpu, seed):
    assert checks.check_backend(generate(seed), seed, gpu) in ("equal", "sharing in a loop refused")
