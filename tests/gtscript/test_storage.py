import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

from isotach import storage
from isotach.gtscript import IJK, K


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, bool])
def test_every_row_is_aligned_at_the_index(dtype):
    array = storage.ones((13, 5, 3), dtype, aligned_index=(3, 1, 0))
    assert array.strides[0] == array.itemsize < array.strides[1] < array.strides[2]
    assert {array[3:, j, k].ctypes.data % 64 for j in range(5) for k in range(3)} == {0}
    assert array.dtype == dtype and array.all()


def test_strides_and_addresses_avoid_cache_conflicts():
    arrays = [storage.empty((256, 16, 2)) for _ in range(8)]
    assert all(stride % 1024 for stride in arrays[0].strides)
    assert len({array.ctypes.data % 4096 for array in arrays}) == 8


@pytest.mark.parametrize(
    ("shape", "options", "fastest_first"),
    [
        ((4, 5, 6), {"dimensions": "KJI"}, [2, 1, 0]),
        ((4, 5), {"dimensions": (K, "J")}, [1, 0]),
        ((4, 5, 6, 2), {}, [0, 1, 2, 3]),
        ((4, 5, 6), {"dtype": (float, (2, 3)), "dimensions": IJK}, [0, 1, 2, 4, 3]),
    ],
)
def test_order_in_memory(shape, options, fastest_first):
    array = storage.empty(shape, **options)
    assert np.argsort(array.strides).tolist() == fastest_first
    array[...] = values = np.arange(array.size).reshape(array.shape)
    np.testing.assert_array_equal(array, values)


@pytest.mark.parametrize("name", ["gt:cpu_kfirst", "dace:cpu_kfirst", "numpy", "debug"])
def test_a_write_through_reshape_is_kept_under_a_k_first_name(name):
    array = storage.zeros((3, 4, 5), backend=name, aligned_index=(1, 1, 1))
    array.reshape(12, 5)[:, 2] = 1
    assert array[..., 2].all() and array.sum() == 12


@pytest.mark.parametrize(("name", "strides"), [("gt:cpu_ifirst", (8, 24, 96)), ("dace:cpu", (32, 8, 96))])
def test_other_names_of_gt4py_have_its_strides(name, strides):
    assert storage.empty((3, 4, 5), backend=name).strides == strides


def test_from_array_copies_and_defaults_to_float64():
    data = np.arange(24).reshape(2, 4, 3)
    copy = storage.from_array(data, backend="gt:cpu_ifirst")
    assert copy.dtype == np.float64 and not np.shares_memory(copy, data)
    np.testing.assert_array_equal(copy, data)
    assert storage.from_array(data, dtype=None).dtype == data.dtype
    np.testing.assert_array_equal(storage.from_array(data, (float, (3,)), dimensions="IJ"), data)


def test_degenerate_shapes():
    assert storage.zeros((3, 0, 2)).shape == (3, 0, 2)
    assert storage.full((), 7).item() == 7


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"shape": (2, -1)}, ValueError),
        ({"shape": (2.5, 1)}, TypeError),
        ({"aligned_index": (1,)}, ValueError),
        ({"dimensions": "II"}, ValueError),
        ({"dimensions": "IJK"}, ValueError),
        ({"dimensions": "XY"}, ValueError),
        ({"dtype": object}, TypeError),
        ({"backend": "fortran"}, ValueError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error):
        storage.empty(**{"shape": (2, 2)} | options)


def test_short_rows_are_not_padded():
    field = storage.zeros((1, 2048, 60))
    low, high = np.lib.array_utils.byte_bounds(field)
    assert high - low < 1.1 * field.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's resident pages")
def test_zeros_leaves_the_first_touch_of_its_pages_to_kernels():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before = resident()
    field = storage.zeros((512, 512, 80))
    assert resident() - before < field.nbytes / 2
    assert not field[::50].any()
