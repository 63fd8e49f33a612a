"""grudge's wave operator and reductions, against its NumPy context. Each rank runs this as a module."""

from importlib.util import find_spec

import numpy as np
import pytest

from isotach.plugins.versions import UnsupportedVersionError
from tests.distributed.ranks import launch

try:
    from isotach.plugins.arraycontext import IsotachArrayContext
except (ModuleNotFoundError, UnsupportedVersionError) as error:
    pytest.skip(str(error), allow_module_level=True)

pytestmark = pytest.mark.skipif(find_spec("grudge") is None, reason="grudge is not installed")


def discretisation(actx, rank=0, size=1):
    from grudge import make_discretization_collection
    from meshmode.mesh.generation import generate_regular_rect_mesh
    from meshmode.mesh.processing import partition_mesh

    mesh = generate_regular_rect_mesh(
        a=(0, 0), b=(1, 1), nelements_per_axis=(5, 5), boundary_tag_to_face={"left": ["-x"]}
    )
    if size > 1:
        mesh = partition_mesh(mesh, dict(enumerate(np.array_split(np.arange(mesh.nelements), size))))[rank]
    return make_discretization_collection(actx, mesh, order=3)


def solve(actx, comm):
    from grudge import op
    from grudge.dof_desc import BoundaryDomainTag, as_dofdesc
    from grudge.models.wave import WeakWaveOperator
    from pytools import obj_array

    dcoll = discretisation(actx, comm.rank, comm.size)
    wave, left = WeakWaveOperator(dcoll, 0.5, flux_type="upwind"), as_dofdesc(BoundaryDomainTag("left"))
    rhs = actx.outline(wave.operator)

    def step(t, w):
        # It sends twice with one tag. Only the first rank has faces on the left.
        w = w + 0.01 * rhs(t, w + 0.005 * rhs(t, w))
        edge = op.nodal_sum(dcoll, left, op.project(dcoll, "vol", left, w[0]))
        return w * (1 + 0.01 * edge) / op.nodal_max(dcoll, "vol", w[0]), op.norm(dcoll, w, 2)

    x, y = actx.thaw(dcoll.nodes())
    w, step = (
        obj_array.new_1d([actx.np.exp(-9 * (x - y * y) ** 2), x * y, dcoll.zeros(actx)]),
        actx.compile(step),
    )
    for n in range(3):
        w, norm = step(0.01 * n, w)
    plain = wave.operator(0, w)
    numbers = [norm, op.nodal_min(dcoll, "vol", w[1]), op.norm(dcoll, plain, np.inf)]
    return [actx.to_numpy(array) for array in (*numbers, *(field[0] for field in (*w, *plain)))]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_wave_equation_matches_the_numpy_context(ranks):
    assert launch(ranks, "-m", "tests.plugins.test_arraycontext_grudge").stdout.count("alike") == ranks


def test_augmented_assignment_of_a_field_is_not_lost():
    actx = IsotachArrayContext(backend="numpy")

    def grown(u):
        u += 1
        u *= u
        return u

    zeros = discretisation(actx).zeros(actx)
    for function in (grown, actx.compile(grown)):
        assert (actx.to_numpy(function(zeros + 1)[0]) == 4).all()


if __name__ == "__main__":
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    results = solve(IsotachArrayContext(world), world)

    from grudge.array_context import MPINumpyArrayContext

    for result, expected in zip(results, solve(MPINumpyArrayContext(world), world), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-11)
    print("alike")
