"""Random programs whose numbers go to and fro between arrays, kernels and control flow."""

import random

import numpy as np
import pytest

from isotach import ir
from isotach.backends.interpreter import Frame, Interpreter
from isotach.ir import build, visit
from isotach.ir.verify import verify
from isotach.transforms import optimise
from isotach.transforms.device_scalars import device_variables, keep_on_device
from tests.gpu.support import assert_same_bits
from tests.runtime.support import Fixed
from tests.seeds import seeds

NAMES, SIZE, REAL = ("x", "y", "z"), build.const(6), "float64"


def generate(seed):
    rng, i = random.Random(seed), build.var("i")

    def variable():
        return build.var(rng.choice(NAMES), REAL)

    def number():
        element = build.load("a", REAL, (build.const(rng.randrange(6)),))
        return rng.choice([element, element - variable(), variable() * build.const(0.7, REAL)])

    def statement(depth):
        below = build.compare("lt", variable(), build.const(rng.choice([0.2, 0.95]), REAL))
        match rng.choices(range(6), [6, 6, 1, 1, 2 * (depth < 2), 1 * (depth < 2)])[0]:
            case 0:
                return ir.Assign(rng.choice(NAMES), number())
            case 1 | 2 as kind:
                stop = SIZE if kind == 1 else build.blend(below, build.ONE, SIZE)
                store = ir.Store("a", (i,), build.load("a", REAL, (i,)) * variable() + variable())
                return ir.Kernel("k", (ir.Parallel((ir.Axis("i", build.ZERO, stop),), (store,)),))
            case 3:
                return ir.Require(below, "ValueError", f"check {rng.random()}")
            case 4:
                return ir.For(ir.Axis(f"n{depth}", build.ZERO, build.const(3)), block(depth + 1))
        return ir.If(below, block(depth + 1), block(depth + 1))

    def block(depth):
        return tuple(statement(depth) for _ in range(rng.randint(1, 6)))

    start = (ir.Assign(name, build.const(rng.random(), REAL)) for name in NAMES)
    buffer = ir.Buffer("a", REAL, 1, order=(0,), dense=True)
    return ir.Program("numbers", (buffer,), (), (*start, *block(0), *block(0), ir.Return(variable())))


def outcome(run):
    a = np.linspace(-0.6, 0.9, 6)
    try:
        return repr(run(a)), a
    except ValueError as error:
        return str(error), a


def interpreted(program):
    return outcome(lambda a: Interpreter(program).run(Frame({"a": a})))


def test_keeping_numbers_on_the_device_keeps_the_result():
    changed = 0
    for seed in seeds(100):
        program = generate(seed)
        kept = keep_on_device(optimise(program))
        verify(kept)
        (found, a), (expected, b) = interpreted(kept), interpreted(program)
        assert found == expected, seed
        assert_same_bits(a, b)
        kernels = (stmt for stmt in visit.outer_statements(kept.body) if isinstance(stmt, ir.Kernel))
        rows = (stmt for kernel in kernels for stmt in kernel.body if isinstance(stmt, ir.Parallel))
        assert not any(bound.reads_memory for row in rows for bound in visit.own_exprs(row))
        changed += bool(device_variables(program))
    assert changed > 20


@pytest.mark.parametrize("seed", seeds(2))
def test_on_a_device(gpu, seed):
    program = next(filter(device_variables, map(generate, range(100 * seed, 100 * seed + 100))))
    (found, a), (expected, b) = outcome(lambda a: Fixed(program, backend=gpu)(a=a)), interpreted(program)
    assert found == expected
    assert_same_bits(a, b)
