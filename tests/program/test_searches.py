"""Searches in each column of a nest are one kernel, and find what NumPy finds in any table."""

import numpy as np
import pytest

import isotach as it
from isotach.backends.base import External
from isotach.ir import HostCall, visit
from tests.program.harness import SCALE, check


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


def looked_up(x, table, values, right):
    found = np.interp(x, table, values), np.interp(x.T, table, values, -1.0, right)
    return *found, np.searchsorted(table, x), np.searchsorted(table, x[::2], side="right")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_whole_field_finds_numpys_bits_in_tables_sorted_or_not(dtype, backend):
    program = it.program(looked_up, backend, strict=True)
    for seed in range(28 * SCALE):
        f, p, levels = tables(seed, (1, 2, 3, 15, 16, 40, 150)[seed % 7], seed % 4 > 0)
        table = p[0, 0] if seed % 4 < 2 else np.nan_to_num(p[0, 0], nan=np.inf, posinf=np.inf, neginf=-np.inf)
        arguments = np.resize([*levels, *table], (12, 50)).astype(dtype), table, f[0, 0], seed / 3
        np.testing.assert_equal(program(*arguments), looked_up(*arguments))


@pytest.mark.parametrize("bins", [[0.0, 1.0, 1.0, 2.5], [2.5, 1.0, 0.0], [1.0, 1.0], [0.0, 2.0, 1.0]])
def test_digitize_takes_bins_as_numpy_does(bins, backend):
    def sides(x, bins):
        return np.digitize(x, bins), np.digitize(x, bins, right=True)

    x = np.array([[-np.inf, -0.0, 0.5, 1.0], [2.5, 3.0, np.inf, np.nan]] * 2)
    check(sides, lambda: [x.copy(), np.array(bins)], backend, callbacks=0)


def test_a_sorted_table_needs_no_library(monkeypatch):
    program, arguments = it.program(looked_up), (np.ones((30, 4)), np.arange(5.0), np.arange(5.0), 1.0)
    program(*arguments)
    called = []
    monkeypatch.setattr(External, "__call__", lambda self, *operands: called.append(self.routine))
    program(*arguments)
    assert not {np.interp, np.searchsorted} & set(called)
