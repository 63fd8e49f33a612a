import math

import numpy as np
import pytest

from examples import wave_dg
from isotach import lazy


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_error_falls_at_the_order_of_the_polynomials_plus_one(order):
    coarse, fine = (wave_dg.solve(order, cells, end=0.05, backend="numpy")[1] for cells in (6, 12))
    assert order + 0.7 < math.log2(coarse / fine) < order + 1.4


def test_a_step_equals_the_reference_bit_for_bit_and_numpy_to_rounding():
    space = wave_dg.Space(3, 5)
    state = wave_dg.plane_wave(space, 0.0)
    compiled, reference = (
        lazy.compile(wave_dg.step_graph(space), backend=backend)(**state, dt=0.01)
        for backend in ("cpu", "numpy")
    )
    for name, eager in wave_dg.step(space, state, 0.01).items():
        np.testing.assert_array_equal(compiled[name], reference[name])
        np.testing.assert_allclose(compiled[name], eager, atol=1e-13)
