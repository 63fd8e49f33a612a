"""Where a number's type depends on the data, a program still gives Python's result."""

import numpy as np
import pytest

from tests.program.harness import check


@pytest.mark.parametrize(
    ("function", "arguments", "callbacks"),
    [
        (lambda a, t: t + min(a[0], 0.1), lambda: [np.ones(1, np.float32), 1e7], None),
        (lambda a: 1 / max(a[0], 1e-60), lambda: [np.zeros(1, np.float32)], None),
        (lambda a: max(a[0], 100) * 3, lambda: [np.zeros(1, np.int8)], None),
        (lambda a, b: a * min(b[0], 0.1), lambda: [np.ones(2, np.float32), np.ones(2)], None),
        (lambda a: a * max(a[0], 0.5), lambda: [np.full(2, 0.25, np.float32)], 0),
        (lambda a, dt: a * min(a.max(), dt), lambda: [np.ones(2), 0.1], 0),
    ],
)
def test_min_and_max(function, arguments, callbacks):
    check(function, arguments, callbacks=callbacks)


def test_a_loop_is_unrolled_to_learn_whether_reshape_copies():
    def shuffle(x, levels):
        for n in range(levels):
            x[:] = x.reshape(2**n, 2, 2 ** (levels - n - 1)).transpose(1, 0, 2).reshape(8) * 2

    check(shuffle, lambda: [np.arange(8.0), 3], callbacks=0)
