"""Temporaries stay for the next call, and go with their program."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import isotach as it

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")


def resident():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def twice(a):
    return np.cumsum(np.cumsum(a)[::-1]).max()


@pytest.mark.parametrize("elsewhere", [False, True])
def test_temporaries_go_with_their_program(elsewhere, compiled_backend):
    step, a = it.program(twice, backend=compiled_backend), np.ones(8_000_000)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(step, a[:10]).result()
        before = resident()
        assert (pool.submit(step, a).result() if elsewhere else step(a)) == twice(a)
        del step
        assert resident() - before < a.nbytes / 2


def test_a_program_that_goes_in_mid_call_takes_nothing_from_the_one_that_runs():
    a = np.ones(8_000_000)

    @it.callback
    def interlude():
        assert it.program(twice)(a) == twice(a)
        gc.collect()

    def outer(a):
        sums = np.cumsum(a)
        interlude()
        return np.cumsum(sums[::-1]).max()

    step = it.program(outer)
    step(a[:10])
    before = resident()
    assert step(a) == twice(a)
    assert resident() - before < a.nbytes / 2
