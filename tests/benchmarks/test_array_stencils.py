import numpy as np
import pytest

import isotach as it
from benchmarks.peers import array_stencils
from benchmarks.stencils import CASES


@pytest.mark.parametrize("name", CASES)
def test_the_gpu_peers_compute_what_the_stencils_do(name):
    case, domain = CASES[name], (7, 5, 6)
    arrays = case.arrays(domain, smooth=False)
    inputs = {key: arrays[key].T for key in case.inputs}
    found = getattr(array_stencils, name)(np, array_stencils.loop_scan(np), **inputs, **case.scalars)
    it.stencil(case.definition, "numpy")(**arrays, **case.scalars, origin=(3, 3, 0), domain=domain)
    for key, result in zip(case.outputs, found, strict=True):
        np.testing.assert_allclose(result, array_stencils.inner(arrays[key].T), rtol=1e-11, atol=1e-15)
