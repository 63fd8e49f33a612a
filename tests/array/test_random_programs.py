"""Random programs against NumPy, bit for bit. ISOTACH_TEST_SEEDS=start:stop runs more."""

from functools import partial

import pytest

from tests.array.harness import Snippet
from tests.array.random_programs import arguments, program
from tests.seeds import seeds

VARIATIONS = ({}, {"n": 7, "m": 4}, {"layout": "shared"}, {"layout": "F"}, {"layout": "strided"})


@pytest.mark.parametrize("seed", seeds(50))
def test_on_the_reference_backend(seed):
    snippet = Snippet(program(seed))
    for variation in VARIATIONS:
        snippet.check(partial(arguments, seed, **variation), exact=True)


@pytest.mark.parametrize("seed", seeds(10))
def test_compiled(seed, compiled_backend):
    variation = VARIATIONS[seed % len(VARIATIONS)]
    Snippet(program(seed), compiled_backend).check(partial(arguments, seed, **variation), exact=True)
