"""The kernels of Veros's ACC set-up, as programs."""

import numpy as np
import pytest

import isotach as it

veros = pytest.importorskip("veros")


@pytest.fixture(scope="module")
def state():
    veros.runtime_settings.update(
        backend="numpy", diskless_mode=True, linear_solver="scipy", loglevel="error"
    )
    from veros.setups.acc import ACCSetup

    model = ACCSetup()
    model.setup()
    for _ in range(3):
        model.step(model.state)
    return model.state


@pytest.mark.parametrize(
    "path", ["momentum.momentum_advection", "friction.implicit_vert_friction", "tke.integrate_tke_kernel"]
)
def test_a_kernel_matches_numpy_without_a_callback(state, path):
    module, name = path.split(".")
    kernel = getattr(pytest.importorskip(f"veros.core.{module}"), name)
    members = vars(state.variables)
    before = dict(members)
    expected = kernel(state)
    members.update(before)
    got = it.program(kernel, strict=True)(state)
    members.update(before)
    assert got._fields == expected._fields
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14 * np.abs(theirs).max())
        assert ours.flags.writeable == theirs.flags.writeable
