"""Run under mpiexec on 6 ranks, with a folder: files that do not depend on the number of ranks."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray
from mpi4py import MPI

import isotach as it
from isotach.distributed import Decomposition
from tests.distributed.ranks import each_size
from tests.model.states import Bag

FOLDER = Path(sys.argv[1])
DIMS = [("i", "j", "k"), ("k", "j_interface", "i"), ("i_interface", "j_interface"), ("j", "k"), ("k",)]


def filled(grid, scale=1):
    """Every point, also of the halo, has a value that follows from its place in the whole grid."""
    items = {"step": scale * 7, "rng": np.random.default_rng(scale), "table": scale * np.arange(3)}
    for dims in DIMS:
        items["_".join(dims)] = quantity = grid.factory(2).zeros(dims)
        for dim, index, origin in zip(dims, np.indices(quantity.shape), quantity.origin, strict=True):
            if (n := "ij".find(dim[0])) >= 0:
                index = index - origin + grid.start[n]
                index = index % grid.shape[n] if grid.periodic[n] else index
            quantity.data[...] = 100 * quantity.data + scale * index
    items["bare"] = items["i_j_k"].data.copy()
    items["sea"] = np.ma.masked_equal(items["bare"].astype(int), 101)
    return Bag(items)


def bits(bag):
    arrays = {name: np.asarray(value).tobytes() for name, value in bag.items.items() if name != "rng"}
    return arrays, np.ma.getmaskarray(bag.items["sea"]).tolist(), bag.items["rng"].random()


def any_number_of_ranks(shape, periodic):
    for comm in each_size([4, 1]):
        grid = Decomposition(shape, 2, periodic, comm)
        filled(grid).to_netcdf(FOLDER / f"restart-{comm.size}.nc", grid=grid)
        it.History(FOLDER / f"history-{comm.size}.nc", grid=grid).write(filled(grid), 0)
    for comm in each_size([6, 1]):
        grid = Decomposition(shape, 2, periodic, comm)
        bag = filled(grid, 0)
        if comm.size == 6:
            bag.items.update(bare=None, j_k=None)
        bag.update_from_netcdf(FOLDER / "restart-4.nc", grid=grid)
        assert bits(bag) == bits(filled(grid))
        it.History(FOLDER / f"history-{4 if comm.size == 6 else 1}.nc", grid=grid, append=True).write(bag, 1)
    if MPI.COMM_WORLD.rank == 0:
        bag = filled(grid, 0)
        bag.update_from_netcdf(FOLDER / "restart-4.nc")  # needs no grid, halos included
        assert bits(bag) == bits(filled(grid))
        for kind, group in (("history", None), ("restart", None), ("restart", "halos")):
            many, one = (xarray.load_dataset(FOLDER / f"{kind}-{n}.nc", group=group) for n in (4, 1))
            xarray.testing.assert_identical(many, one)


def errors_reach_every_rank():
    grid, path = Decomposition((7, 5), 2), FOLDER / "errors.nc"
    with pytest.raises(ValueError, match=r"'items\.rng' differs between ranks 0 and 1"):
        Bag({"rng": np.random.default_rng(grid.rank)}).to_netcdf(path, grid=grid)
    with pytest.raises(TypeError, match="on rank 3"):
        Bag({"x": print if grid.rank == 3 else 1}).to_netcdf(path, grid=grid)
    with pytest.raises(ValueError, match="suits neither"):
        Bag({"x": it.Quantity(np.zeros((9, 9)), ("i", "j"))}).to_netcdf(path, grid=grid)
    with pytest.raises(FileNotFoundError):
        filled(grid).to_netcdf(FOLDER / "no" / "folder.nc", grid=grid)
    history = it.History(path, grid=grid)
    history.write(filled(grid), 1)
    with pytest.raises(ValueError, match="not later"):
        history.write(filled(grid), 0)
    filled(grid).to_netcdf(path, grid=grid)
    bag = filled(grid, 0)
    bag.items["bare"].flags.writeable = grid.rank != 2
    with pytest.raises(ValueError, match="read-only"):
        bag.update_from_netcdf(path, grid=grid)
    assert bits(bag) == bits(filled(grid, 0))


def no_rank_holds_a_whole_field():
    grid, path = Decomposition((250, 200), 1), FOLDER / "large.nc"
    bag = Bag({n: grid.factory(30).full(DIMS[0], 1.0) for n in range(3)})
    tracemalloc.start()
    it.History(path, grid=grid).write(bag, 0)
    bag.to_netcdf(path, grid=grid)
    bag.fill(0)
    bag.update_from_netcdf(path, grid=grid)
    assert tracemalloc.get_traced_memory()[1] < 0.7 * 250 * 200 * 30 * 8
    assert all(quantity.data.all() for quantity in bag.items.values())


any_number_of_ranks((7, 5), (True, False))
any_number_of_ranks((1, 3), (False, True))  # blocks are narrower than the halo, or empty
errors_reach_every_rank()
no_rank_holds_a_whole_field()
print("done")
