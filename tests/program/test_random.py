"""Random programs against plain Python. One program serves several states, so stale variants show too."""

import pytest

import isotach as it
from isotach.ir.verify import verify
from tests.program.harness import SCALE, outcome
from tests.program.random_programs import Writer, arguments, load


def compare(seed, backend):
    writer = Writer(seed)
    text = writer.module()
    names = load(text, f"<random program {seed}>")
    program = it.program(names["main"], backend=backend, strict=not writer.has_python)
    verify(program.lower(*arguments(names, seed)).program)
    for state in range(seed, seed + 3):
        ours, theirs = arguments(names, state), arguments(names, state)
        for _ in range(2):
            assert outcome(program, ours) == outcome(names["main"], theirs), text


@pytest.mark.parametrize("seed", range(30 * SCALE))
def test_random_programs(seed):
    compare(seed, "numpy")


@pytest.mark.parametrize("seed", range(3 * SCALE))
def test_random_programs_as_generated_code(seed, compiled_backend):
    compare(seed + 1000, compiled_backend)
