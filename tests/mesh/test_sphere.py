import numpy as np
import pytest

from examples import sphere_diffusion as example
from isotach import mesh


@pytest.fixture(scope="module")
def sphere():
    return example.make_sphere(4)


def test_twelve_pentagons_cover_the_sphere_with_the_hexagons(sphere):
    assert (sphere.tables["V2E"].ndarray == -1).sum() == 12
    assert sphere.area.sum() == pytest.approx(4 * np.pi, rel=2e-3)


def test_heat_is_conserved_and_stays_within_its_bounds(sphere):
    heat = np.zeros(len(sphere.points))
    heat[:12] = 1
    total = heat @ sphere.area
    example.run(heat, sphere, 0.05)
    assert heat @ sphere.area == pytest.approx(total, rel=1e-13)
    assert heat.min() >= 0 and heat.max() < 0.02


def test_a_spherical_harmonic_decays_at_its_rate(sphere):
    x, y, z = sphere.points.T
    degree, harmonic = 3, x * y * z
    heat = harmonic.copy()
    example.run(heat, sphere, 0.1)
    left = (heat * harmonic) @ sphere.area / (harmonic**2 @ sphere.area)
    assert -np.log(left) / 0.1 == pytest.approx(degree * (degree + 1), rel=0.01)
    np.testing.assert_allclose(heat, left * harmonic, atol=2e-4)


def test_the_compiled_time_loop_equals_the_reference(sphere):
    heat = np.random.default_rng(0).random(len(sphere.points))
    expected, step = heat.copy(), mesh.compile(example.diffuse, "numpy")
    for _ in range(3):
        weights = sphere.conductance, sphere.direction, sphere.area
        step(expected, *weights, 1e-4, out=expected, offset_provider=sphere.tables)
    example.advance(heat, sphere, 1e-4, 3)
    np.testing.assert_array_equal(heat, expected)
    assert not example.advance.lower(heat, sphere, 1e-4, 3).callbacks
