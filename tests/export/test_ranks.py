"""The shallow-water example on two ranks of a C program, which does the communicating."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from examples.shallow_water import HALO, Fluid, ShallowWater, arrays, jets
from isotach.distributed import Decomposition
from tests.export.support import build, run

NX, NY, STEPS = 16, 6, 4


@it.callback
def exchange(q):
    raise NotImplementedError("the host does this")


@it.callback
def add_up(part) -> float:
    return part


class HostsGrid(Decomposition):
    """One rank's block."""

    def update_halo(self, *quantities):
        for quantity in quantities:
            exchange(quantity.data)

    def sum(self, quantity):
        return add_up(float(quantity.field.sum()))


@pytest.mark.skipif(not (shutil.which("mpicc") and shutil.which("mpiexec")), reason="MPI is not installed")
def test_two_ranks_have_the_bits_of_one_in_python(tmp_path):
    block, whole = HostsGrid((NX, NY), HALO), Decomposition((NX, 2 * NY), HALO)
    build(it.program(ShallowWater(block)), (Fluid.zeros(block.factory()), 1, 1.0), tmp_path, "water")
    model, fluid = ShallowWater(whole), jets(whole)

    def share(rank):
        parts = (q.data[:, rank * NY : q.data.shape[1] - (1 - rank) * NY] for q in arrays(fluid))
        return np.concatenate([part.ravel("F") for part in parts])

    for rank in range(2):
        share(rank).tofile(tmp_path / f"{rank}.in")
    settings = f"-DNX={NX}", f"-DNY={NY}", f"-DSTEPS={STEPS}", f"-DDT={model.longest_step!r}"
    source = Path(__file__).with_name("ranks.c")
    run("mpicc", *settings, "-I.", source, "libwater.a", "-fopenmp", "-lm", "-o", "host", cwd=tmp_path)
    run("mpiexec", "-n", 2, "./host", cwd=tmp_path)
    volume, _ = it.program(model)(fluid, STEPS, model.longest_step)
    for rank in range(2):
        found = np.fromfile(tmp_path / f"{rank}.out")
        np.testing.assert_array_equal(found[:-1], share(rank))
        assert found[-1] == pytest.approx(volume, rel=1e-13)
