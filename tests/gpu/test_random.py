"""Random programs and stencils under random choices. ISOTACH_TEST_SEEDS=start:stop runs more."""

import random

import pytest

from isotach.backends.interpreter import Interpreter
from tests.fuzz import checks
from tests.fuzz.generator import generate
from tests.gpu.support import random_choices, with_choices
from tests.runtime.support import Fixed
from tests.transforms.random_programs import Generator
from tests.transforms.running import assert_same, outcome
from tests.transforms.test_random_programs import seeds


@pytest.mark.parametrize("seed", seeds(6))
def test_random_programs(gpu, seed):
    generator = Generator(seed)
    program = generator.program()
    run = Fixed(program, backend=gpu)
    with with_choices(random_choices(random.Random(seed), gpu) if seed % 2 else {}):
        for inputs in range(10 * seed, 10 * seed + 3):
            arrays, variables = generator.inputs(inputs)
            run(**arrays, **variables)
            assert_same(arrays, outcome(Interpreter(program), generator, inputs))


@pytest.mark.parametrize("seed", seeds(6))
def test_random_stencils(gpu, seed):
    assert checks.check_backend(generate(seed), seed, gpu) in ("equal", "sharing in a loop refused")
