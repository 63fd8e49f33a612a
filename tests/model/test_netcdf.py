from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from tests.model.states import FACTORY, Air, counted

netCDF4 = pytest.importorskip("netCDF4")
xarray = pytest.importorskip("xarray")

SAMPLE = Path(__file__).with_name("state-format-1.nc")


def bits(air):
    arrays = {name: q.data.tobytes() for name, q in air.quantities().items() if name != "work"}
    return arrays, repr((air.step, air.time, air.title))


def test_a_restart_gets_every_bit_back_in_place(tmp_path):
    air = counted(include=["ozone", "gusts"])
    air.t.data[1:5, 1, 0] = np.nan, -0.0, -np.inf, netCDF4.default_fillvals["f8"]
    air.to_netcdf(tmp_path / "air.nc")
    fresh = Air.zeros(FACTORY)
    memory = fresh.t.data
    fresh.update_from_netcdf(tmp_path / "air.nc")
    assert bits(fresh) == bits(air)
    assert fresh.t.data is memory


def test_the_first_format_can_still_be_read():
    air = Air.zeros(FACTORY)
    air.update_from_netcdf(SAMPLE)
    assert bits(air) == bits(counted())


def test_other_tools_see_the_interior():
    with xarray.open_dataset(SAMPLE) as dataset:
        xarray.testing.assert_equal(dataset, counted().to_xarray())


def test_a_file_from_xarray_fills_the_interior_under_any_halo(tmp_path):
    counted().to_xarray().transpose("k", ...).to_netcdf(tmp_path / "other.nc")
    for path in (tmp_path / "other.nc", SAMPLE):
        air = Air.zeros(it.QuantityFactory((4, 3, 2), halo=2))
        air.update_from_netcdf(path)
        xarray.testing.assert_equal(air.to_xarray(), counted().to_xarray())


@dataclass
class Bag(it.State):
    items: dict


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", ">f8", "complex64"])
def test_any_dtype_name_and_shape(tmp_path, dtype):
    def bag(scale):
        data = (scale * np.arange(24).reshape(4, 6)).astype(dtype)
        haloed = it.Quantity(data.copy(), ("i", "j"), origin=(1, 0), extent=(2, 5))
        other = it.Quantity(data[:, 1].copy(), ("i",))
        return Bag({"a/b": haloed, "a b": other, "i": data, "none": data[:0], "one": data[1, 1, ...].copy()})

    bag(1).to_netcdf(tmp_path / "bag.nc")
    restored = bag(0)
    restored.update_from_netcdf(tmp_path / "bag.nc")
    for name, value in bag(1).items.items():
        np.testing.assert_array_equal(np.asarray(restored.items[name]), np.asarray(value), strict=True)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "bag.nc"
    Bag({"a": np.ones(3)}).to_netcdf(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"'items\.b' cannot be saved"):
        Bag({"a": np.zeros(3), "b": np.array([None])}).to_netcdf(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"land": it.Quantity(np.zeros((9, 9), bool), ("i", "j"))}, ValueError, "'land' .* shape"),
        ({"land": FACTORY.zeros(("i", "j"))}, TypeError, "'land' .* is bool"),
        ({"t": FACTORY.zeros(("i", "j", "k"), "degC")}, ValueError, "units 'K'"),
        ({"ozone": FACTORY.zeros(("k",))}, ValueError, "no 'ozone'"),
    ],
)
def test_a_file_that_does_not_suit_changes_nothing(change, error, message):
    air = Air.zeros(FACTORY)
    vars(air).update(change)
    with pytest.raises(error, match=message):
        air.update_from_netcdf(SAMPLE)
    assert not air.winds.u.data.any()


def test_damaged_and_future_files_are_refused(tmp_path):
    path, whole = tmp_path / "air.nc", SAMPLE.read_bytes()
    values = counted().t.field.tobytes()
    for damaged in (b"", whole[: len(whole) // 2], whole.replace(values, values[::-1])):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot restore"):
            Air.zeros(FACTORY).update_from_netcdf(path)
    future = tmp_path / "future.nc"
    future.write_bytes(whole)
    with netCDF4.Dataset(future, "a") as file:
        file.isotach_format = 2
    with pytest.raises(ValueError, match="format 2"):
        Air.zeros(FACTORY).update_from_netcdf(future)


def test_dates_come_back_and_nothing_is_lost_in_silence(tmp_path):
    @dataclass
    class Run(it.State):
        when: datetime
        tracers: dict
        pair: tuple = (1.0, 2.0)

    path = tmp_path / "run.nc"
    with pytest.warns(UserWarning, match=r"pair\.0, pair\.1"):
        Run(datetime(2020, 1, 2, 3, 4, 5, 6), {"qv": np.ones(2)}).to_netcdf(path)
    with pytest.raises(ValueError, match=r"tracers\.qv"):
        Run(datetime.min, {}).update_from_netcdf(path)
    later = Run(datetime.min, {"qv": np.zeros(2)})
    later.update_from_netcdf(path)
    assert later.when == datetime(2020, 1, 2, 3, 4, 5, 6) and later.tracers["qv"].all()
