"""A decomposition's halo updates and reductions, where the library's host does the communicating."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from examples.shallow_water import HALO, Fluid, ShallowWater, arrays, jets
from isotach.distributed import Decomposition
from tests.export.support import Library, build, leaves, run

NX, NY, STEPS = 16, 6, 4


@pytest.mark.skipif(not (shutil.which("mpicc") and shutil.which("mpiexec")), reason="MPI is not installed")
def test_two_ranks_have_the_bits_of_one_in_python(tmp_path):
    block, whole = Decomposition((NX, NY), HALO), Decomposition((NX, 2 * NY), HALO)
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
    results = it.program(model)(fluid, STEPS, model.longest_step)
    for rank in range(2):
        found = np.fromfile(tmp_path / f"{rank}.out")
        np.testing.assert_array_equal(found, [*share(rank), *results])


def filling(grid):
    """A host's halo update, which is the grid's own."""

    def update_halo(field, width, *stagger):
        dims = [axis + "_interface" * int(flag) for axis, flag in zip("ij", stagger, strict=True)]
        extent = [size - 2 * int(width) for size in field.shape[:2]]
        grid.update_halo(
            it.Quantity(field, (*dims, "k"), "", (int(width), int(width), 0), (*extent, field.shape[2]))
        )

    return update_halo


@pytest.mark.parametrize("periodic", [(True, False), (False, True)])
def test_halo_updates_of_any_field(periodic, tmp_path):
    grid = Decomposition((5, 4), 1, periodic)

    @it.program
    def update(plane, counts, faces):
        grid.update_halo(plane, counts[:, :, 1:])
        started = grid.start_halo(faces, plane)
        faces.data[...] += 1.0
        plane += 2.0
        started.wait()
        return grid.sum(faces), grid.max(faces)

    rng = np.random.default_rng(0)
    faces = it.QuantityFactory((5, 4, 3), 2).zeros(("k", "j_interface", "i_interface"))
    faces.data[...] = rng.random(faces.data.shape)
    plane, counts = rng.random((7, 6)), rng.integers(99, size=(7, 6, 3), dtype=np.int32)
    library = Library(tmp_path, update, plane, counts, faces)
    given = {"plane": plane.copy(), "counts": counts.copy("F"), "faces": faces.data.copy()}
    host = dict.fromkeys(("update_halo", "update_halo_int32"), filling(grid))
    host |= dict.fromkeys(("global_sum", "global_max"), lambda values: None)
    expected = update(plane, counts, faces)
    assert library.results(expected, **given, **host) == leaves(expected)
    np.testing.assert_equal(given, {"plane": plane, "counts": counts, "faces": faces.data})
    assert library.status(**given, **host | {"update_halo": None}) == 1
    assert library.status(**given, **host | {"global_sum": lambda values: 1}) == 2
    assert library.message == "'global_sum' has stopped the program"


def samples(dtype, rng):
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        shift = 8 * (dtype.itemsize == 8)
        yield from rng.integers(low >> shift, high >> shift, (9, 4, 3, 2), dtype, endpoint=True)
        return
    info = np.finfo(dtype)
    special = [0.0, -0.0, 1.0, -1.0, info.eps / 2, info.smallest_subnormal, info.max, -info.max]
    for count in range(200):
        middle, spread = rng.integers(info.minexp - 30, info.maxexp - 4), rng.choice([1, 60, 2000])
        exponents = (middle + rng.integers(-spread, spread, (4, 3, 2))).clip(None, info.maxexp - 4)
        yield np.ldexp(rng.normal(size=(4, 3, 2)), exponents).astype(dtype)
        yield rng.choice(special[: 2 + count % 7], (4, 3, 2)).astype(dtype)
        yield rng.choice([np.inf, -np.inf, np.nan, *[1.0] * 30], (4, 3, 2)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8", "bool"])
def test_reductions_over_two_ranks_have_the_bits_of_one(dtype, tmp_path):
    block, whole = Decomposition((2, 3), 0), Decomposition((4, 3), 0)
    reduce = it.program(lambda grid, q: (grid.sum(q), grid.max(q), grid.min(q)))
    library = Library(tmp_path, reduce, block, np.zeros((2, 3, 2), dtype))
    sent = []

    def keep(values):
        sent.append(values.copy())

    def combined_by(ufunc):
        def combine(values):
            ufunc(values, sent.pop(0), out=values)

        return combine

    for q in samples(np.dtype(dtype), np.random.default_rng(0)):
        library(q=q[:2], global_sum=keep, global_max=keep)
        expected = reduce.function(whole, q)
        found = library.results(
            expected, q=q[2:], global_sum=combined_by(np.add), global_max=combined_by(np.maximum)
        )
        np.testing.assert_equal([x.item() for x in found.values()], expected)
    assert library.status(q=q[2:, :, :0], global_sum=keep, global_max=keep) == 2
    assert library.message == "a field without points has no max"


def test_a_complex_sum_and_a_gather(tmp_path):
    grid, q = Decomposition((3, 2), 0), np.arange(6).reshape(3, 2) * (1 + 0.1j)

    @it.program
    def parts(q):
        total = grid.sum(q)
        return total.real, total.imag

    found = Library(tmp_path, parts, q).results(parts(q), q=q, global_sum=lambda values: None)
    assert found == leaves(parts(q))
    with pytest.raises(it.CompileError, match="messages through Python") as caught:
        it.export(it.program(lambda q: grid.gather(q)), (q,), tmp_path)
    assert caught.value.line == caught.tb.tb_lineno
