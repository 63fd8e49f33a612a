"""Arrays with an axis of time levels, which arrays of no dimensions index, as in Veros."""

import numpy as np
import pytest

import isotach as it
from tests.program.harness import check


def state(now=1, new=-1):
    return np.random.default_rng(0).random((6, 5, 3)), np.array(now), np.array(new, np.int32)


def step(q, now, new):
    old = q[..., now]
    q[1:-1, :, new] = q[2:, :, now] - q[:-2, :, now]
    q[..., now] += 1.0
    old *= 2.0
    return old, q[now, now, new], q[now, now, new, ...], q[now, [0, 2]], q[new, :, now]


@pytest.mark.parametrize("levels", [(1, -1), (2, 2), (3, 0), (0, -4)])
def test_a_level_is_read_as_a_copy_and_written_in_place(levels, backend):
    check(step, lambda: state(*levels), backend, callbacks=0)


def test_reads_of_several_levels_share_a_kernel_with_no_temporary():
    def tendency(q, now, new):
        return q[2:, :, now] - q[:-2, :, now] + q[1:-1, :, new]

    lowered = it.program(tendency).lower(*state())
    assert len(lowered.kernels) == 1
    assert not any(buffer.kind == "temporary" for buffer in lowered.optimised.buffers)


def test_a_bad_level_raises_after_the_stores_before_it(backend):
    def update(q, now, new):
        q[..., now] = 7.0
        return q[..., new] + 1.0

    check(update, lambda: state(0, 3), backend, callbacks=0)


def test_a_short_loop_that_adds_up_terms_is_one_kernel():
    def total(q, now, new):
        found = 0.0
        for level in range(3):
            for shift in range(2):
                found = found + q[shift : 5 + shift, :, level] * q[1:, :, now]
        return found

    assert len(check(total, state, "cpu", callbacks=0).lower(*state()).kernels) == 1


def test_put_casts_its_value_even_for_one_index():
    def mark(flags, wide):
        np.put(flags, 1, wide[0])

    check(mark, lambda: (np.zeros(3, np.int8), np.array([300])), callbacks=0)


def test_an_unsigned_level_never_counts_from_the_end():
    q, level = np.arange(6.0).reshape(3, 2), np.array(2**64 - 1, np.uint64)
    with pytest.raises(IndexError):
        it.program(lambda q, level: q[level], backend="numpy", strict=True)(q, level)
    check(lambda q, level: q[:level], lambda: (q, level), callbacks=0)


def test_an_unsigned_index_array_stays_inside_its_window(backend):
    def update(whole, places):
        window = whole[2:5]
        window[places] = 7.0
        np.add.at(window, places, 1.0)
        return window[places]

    check(update, lambda: (np.arange(6.0), np.array([2**64 - 1, 0], np.uint64)), backend, callbacks=0)
