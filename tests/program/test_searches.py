"""Searches in each column of a nest are one kernel, and find what NumPy finds in any table."""

import numpy as np
import pytest

import isotach as it
from isotach.ir import HostCall, visit
from tests.program.harness import SCALE


def to_levels(f, p, levels):
    out = np.empty((*f.shape[:2], len(levels) + 1))
    for i in range(f.shape[0]):
        for j in range(f.shape[1]):
            out[i, j, 1:] = np.interp(levels, p[i, j], f[i, j])
            out[i, j, 0] = np.interp(levels[j], p[i, j], fp=f[i, j], left=np.nan, right=-1)
    return out


def positions(f, p, levels):
    out = np.empty((*f.shape[:2], 2), int)
    for i in range(f.shape[0]):
        for j in range(f.shape[1]):
            out[i, j, 0] = np.searchsorted(p[i, j], levels[j])
            out[i, j, 1] = np.searchsorted(p[i, j], 3, side="right")
    return out


def tables(seed, count, is_sorted):
    rng = np.random.default_rng(seed)
    f, p = rng.normal(size=(9, 8, count)), rng.integers(-1, 4, (9, 8, count)).cumsum(axis=-1) / 2
    levels = rng.integers(-3, 2 * count + 3, 30) / rng.choice([2, 3], 30)
    for array in (f, p, levels):
        special = rng.random(array.shape) < 0.04
        array[special] = rng.choice([np.nan, np.inf, -np.inf], special.sum())
    return f, np.sort(p) if is_sorted else p, levels


def test_interp_gives_numpys_bits_in_tables_sorted_or_not():
    program = it.program(to_levels)
    for seed in range(24 * SCALE):
        arguments = tables(seed, (1, 2, 4, 5, 11, 40)[seed % 6], seed % 4 == 0)
        np.testing.assert_array_equal(program(*arguments), to_levels(*arguments))
    optimised = program.lower(*arguments).optimised
    assert not any(isinstance(stmt, HostCall) for stmt in visit.statements(optimised.body))


def test_searchsorted_finds_numpys_positions():
    program = it.program(positions)
    for seed in range(12 * SCALE):
        arguments = tables(seed, (0, 1, 2, 5, 11, 40)[seed % 6], True)
        np.testing.assert_array_equal(program(*arguments), positions(*arguments))


@pytest.mark.parametrize("lengths", [(0, 0), (3, 4)])
def test_interp_refuses_what_numpy_refuses(lengths):
    with pytest.raises(ValueError, match=r"empty|same length"):
        it.program(to_levels, backend="numpy")(*(np.ones((2, 2, n)) for n in lengths), np.ones(2))
