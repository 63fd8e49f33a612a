"""A model's state and grid on arrays that live on the device."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import isotach as it
from isotach import labels
from isotach.distributed import Decomposition
from tests.gpu.support import assert_same_bits, on_device, traffic
from tests.gpu.test_programs import numbers

DIMS = ("i", "j", "k")


@dataclass
class Air(it.State):
    t: it.Quantity = field(metadata={"dims": DIMS, "units": "K"})
    work: it.Local = field(metadata={"dims": DIMS})


@pytest.mark.parametrize("name", ["cuda", "gt:gpu"])
def test_storage_for_cuda_is_cupys_array(cupy, name):
    array = it.storage.zeros((9, 4, 3), backend=name)
    assert type(array) is cupy.ndarray
    assert_same_bits(array, np.zeros((9, 4, 3)))
    assert_same_bits(it.storage.full((2, 3), [1, 2, 3], backend=name), [[1.0, 2, 3]] * 2)


def test_arrays_are_copied_from_host_or_device_to_either(gpu):
    values = numbers(4, 5, 3)
    for backend in (gpu, "cpu"):
        factory = it.QuantityFactory((4, 5, 3), 1, backend)
        for given in (values, on_device(gpu, values)):
            assert_same_bits(it.storage.from_array(given, backend=backend), values)
            assert_same_bits(it.storage.full(values.shape, given, backend=backend), values)
            assert_same_bits(factory.from_array(given, DIMS).field, values)
            air = Air.copy_memory(factory, {"t": given})
            assert_same_bits(air.t.data, np.pad(values, [(1, 1), (1, 1), (0, 0)]))
            assert np.isnan(labels.on_host(air.work.data)).all()


def test_a_state_from_a_factory_restarts(gpu, tmp_path):
    pytest.importorskip("h5py")
    factory, values = it.QuantityFactory((4, 5, 3), 1, gpu), numbers(4, 5, 3)
    Air.copy_memory(factory, {"t": values}).to_netcdf(tmp_path / "air.nc")
    air = Air.ones(factory)
    air.update_from_netcdf(tmp_path / "air.nc")
    assert_same_bits(air.t.field, values)


@pytest.mark.parametrize("is_labelled", [False, True])
def test_a_grid_takes_device_arrays_outside_programs(gpu, is_labelled):
    grid, expected = Decomposition((6, 5), halo=1), numbers(8, 7, 3)
    data = on_device(gpu, expected)
    local = it.Quantity(data, DIMS, "", (1, 1, 0), (6, 5, 3)) if is_labelled else data
    assert (grid.sum(local), grid.max(local)) == (grid.sum(expected), grid.max(expected))
    assert_same_bits(grid.gather(local), expected[1:-1, 1:-1])
    with traffic(gpu) as counts:
        grid.update_halo(local)
    assert counts["download"] < expected.nbytes / 2
    grid.update_halo(expected)
    assert_same_bits(data, expected)
    assert_same_bits(grid.scatter(on_device(gpu, expected[1:-1, 1:-1].copy())), expected)
