"""Every pass and every schedule against the reference backend. ISOTACH_TEST_SEEDS=start:stop runs more."""

import random

import pytest

from isotach.backends.interpreter import Interpreter
from isotach.ir.verify import verify
from isotach.schedule.choices import Choices
from isotach.transforms import PASSES, optimise
from tests.seeds import seeds
from tests.transforms.random_programs import Generator
from tests.transforms.running import Compiled, assert_same, outcome


@pytest.mark.parametrize("seed", seeds(40))
def test_each_pass_keeps_the_result(seed):
    generator = Generator(seed)
    program = generator.program()
    verify(program)
    expected = outcome(Interpreter(program), generator, seed)
    for step in PASSES:
        before, program = program, step(program)
        if program != before:
            verify(program)
            assert_same(outcome(Interpreter(program), generator, seed), expected)


@pytest.mark.parametrize("seed", seeds(8))
def test_any_schedule_keeps_the_result(seed):
    generator, rng = Generator(seed), random.Random(seed)
    program = generator.program()
    choices = Choices(
        row_tile=rng.choice([None, 16]),
        column_tile=rng.choice([None, 1, 5]),
        swap_loops=rng.random() < 0.3,
        recompute=rng.choice([None, None, 40]),
        fuse=rng.choice([None, None, False]),
        row_work=rng.choice([None, None, 8]),
        threaded=True,
        streaming=rng.choice([None, True]),
        prefetch=rng.choice([None, True, False]),
    )
    compiled = Compiled(optimise(program), choices, 1)
    for compiled.threads in (1, 2, 3, 5):
        inputs = 10 * seed + compiled.threads
        assert_same(outcome(compiled, generator, inputs), outcome(Interpreter(program), generator, inputs))
