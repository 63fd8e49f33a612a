"""Files that other tools wrote or edited give xarray's own values, or a clear error."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pytest

import isotach as it
from isotach.distributed.comm import SingleRank
from tests.model.states import Bag
from tests.seeds import seeds

netCDF4 = pytest.importorskip("netCDF4")
xarray = pytest.importorskip("xarray")
cftime = pytest.importorskip("cftime")

T = 280.0 + np.arange(18.0).reshape(3, 3, 2)
GRID = ("i", "j", "k")
SEEDS = seeds(60)


def restored(path, **members):
    bag = Bag(members or {"t": it.QuantityFactory(T.shape, halo=1).zeros(GRID, "K")})
    bag.update_from_netcdf(path)
    return bag.items


def written(folder, dims, values, units="K", **options):
    others = {"station": ("n", ["a", "bc"]), "age": ("n", [1, 2], {"units": "days since the flood"})}
    dataset = xarray.Dataset({"items.t": (dims, values, {"units": units}), **others})
    dataset.to_netcdf(folder / "other.nc", **options)
    return folder / "other.nc"


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
def test_the_usual_file_of_another_model(tmp_path, format):
    path = written(tmp_path, ("time", "Z", "y", "x"), T.T[None].astype("f4"), "kelvin", format=format)
    np.testing.assert_array_equal(restored(path)["t"].field, T, strict=True)


@pytest.mark.parametrize(
    ("dims", "values", "units", "message"),
    [
        (("time", *GRID), np.stack([T, T]), "K", "ambiguous.*'time': 2"),
        (("lon", "lat", "k"), T, "K", "'lon', 'lat'"),
        (("i", "x", "k"), T, "K", "'i', 'x'"),
        (("i_interface", "j", "k"), T, "K", "i_interface"),
        (GRID, T, "degC", "degC"),
        (GRID, T.astype(str), "K", "is text"),
    ],
)
def test_a_file_that_leaves_a_doubt_is_refused(tmp_path, dims, values, units, message):
    with pytest.raises((TypeError, ValueError), match=rf"items\.t.*{message}"):
        restored(written(tmp_path, dims, values, units))


def test_a_member_that_is_none_gets_the_class_of_its_annotation(tmp_path):
    @dataclass
    class Clock(it.State):
        time: datetime | None = None
        step: timedelta | None = None
        total: float | None = None

    step, total = ((), 2, {"units": "hours"}), ("time", [1.5])
    dataset = xarray.Dataset({"step": step, "total": total}, {"time": [datetime(2000, 1, 1, 6)]})
    dataset.to_netcdf(tmp_path / "other.nc")
    (clock := Clock()).update_from_netcdf(tmp_path / "other.nc")
    assert repr(clock) == repr(Clock(datetime(2000, 1, 1, 6), timedelta(hours=2), 1.5))


def test_a_bare_array_of_the_grid_warns_if_it_goes_by_position(tmp_path):
    grid = it.distributed.Decomposition((3, 3), halo=0, comm=SingleRank())
    bag = Bag({"t": grid.zeros(2)})
    with pytest.warns(it.IsotachWarning, match="'lat', 'lon'.* by position"):
        bag.update_from_netcdf(written(tmp_path, ("lat", "lon", "lev"), T), grid=grid)
    np.testing.assert_array_equal(bag.items["t"], T)


def test_a_bare_array_of_the_grid_goes_by_name_too(tmp_path):
    grid = it.distributed.Decomposition((3, 3), halo=0, comm=SingleRank())
    bag = Bag({"t": grid.zeros(2)})
    bag.update_from_netcdf(written(tmp_path, ("level", "y", "x"), T.T), grid=grid)
    np.testing.assert_array_equal(bag.items["t"], T)


def test_precision_is_never_lost_but_packed_values_suit_float32(tmp_path):
    narrow = it.Quantity(np.zeros(T.shape, "f4"), GRID)
    with pytest.raises(TypeError, match="is float64"):
        restored(written(tmp_path, GRID, T), t=narrow)
    packing = {"dtype": "i2", "scale_factor": 0.013, "add_offset": 280.0, "_FillValue": -1}
    restored(written(tmp_path, GRID, T, encoding={"items.t": packing}), t=narrow)
    np.testing.assert_allclose(narrow.data, T, atol=0.01)


def test_missing_integers_need_a_mask(tmp_path):
    path = written(tmp_path, "i", [1, -9], encoding={"items.t": {"_FillValue": -9}})
    assert restored(path, t=np.ma.zeros(2, int))["t"].tolist() == [1, None]
    with pytest.raises(TypeError, match="missing"):
        restored(path, t=np.zeros(2, int))


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("records", [0, 1, 2])
def test_classic_files_are_refused_wherever_they_are_cut(tmp_path, format, records):
    path = tmp_path / "classic.nc"
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.history = "edited " * 3
        file.createDimension("time", None)
        file.createDimension("i", 3)
        file.createVariable("items.t", "f8", ("i",))[...] = 1
        for dtype in ("i2", "f4")[:records]:
            file.createVariable(dtype, dtype, ("time", "i"))[:2] = 1
    whole = path.read_bytes()
    assert restored(path, t=np.zeros(3))["t"].all()
    for length in range(len(whole) - 3, 0, -3):  # the last two bytes may be padding
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            restored(path, t=np.zeros(3))


def test_a_cf_time_sets_the_clock(tmp_path):
    def clock(held, **attrs):
        xarray.Dataset({"items.now": ("time", [1.5], attrs)}).to_netcdf(tmp_path / "clock.nc")
        return restored(tmp_path / "clock.nc", now=held)["now"]

    days = {"units": "days since 2000-02-28"}
    assert clock(datetime.min, **days) == datetime(2000, 2, 29, 12)
    assert clock(np.datetime64("1970"), **days) == np.datetime64("2000-02-29T12")
    assert clock(cftime.DatetimeNoLeap(1, 1, 1), **days, calendar="noleap") == cftime.DatetimeNoLeap(
        2000, 3, 1, 12
    )
    assert clock(timedelta(0), units="hours") == timedelta(minutes=90)
    with pytest.raises(ValueError, match="is a cftime"):
        clock(datetime.min, **days, calendar="noleap")
    with pytest.raises(ValueError, match="no date"):
        clock(datetime.min)


def test_an_edit_in_place_keeps_the_halo(tmp_path):
    Bag({"t": it.Quantity(np.arange(4.0), "i", origin=[1], extent=[2])}).to_netcdf(tmp_path / "bag.nc")
    with netCDF4.Dataset(tmp_path / "bag.nc", "a") as file:
        file["items.t"][0] = 7
    found = restored(tmp_path / "bag.nc", t=it.Quantity(np.zeros(4), "i", origin=[1], extent=[2]))
    assert found["t"].data.tolist() == [0, 7, 2, 3]


def random_bag(rng):
    """Sizes repeat, so that a transposition cannot be noticed by its shape."""
    factory = it.QuantityFactory(rng.integers(1, 4, 3), rng.integers(3), data_dimensions={"bin": 3})
    items = {}
    for name in ("a", "b", "c d"):
        dims = rng.permutation(["i", "j", "k", "bin"])[: rng.integers(5)].tolist()
        dtype = rng.choice(["f8", "f8", "f4", "i8", "i2", "u1", "bool"])
        items[name] = quantity = factory.zeros(dims, "m s-1", dtype)
        quantity.data[...] = 15 * rng.random(quantity.shape) * (rng.random(quantity.shape) < 0.7)
        if dtype[0] == "f":
            quantity.data[rng.random(quantity.shape) < 0.1] = np.nan
    return Bag(items)


def edited(rng, data, name):
    """A random edit, and whether it must leave a file that is accepted."""
    flips = {dim: slice(None, None, -1) for dim in data.dims}
    edits = [
        (lambda: data.transpose(*rng.permutation(list(data.dims)).tolist()), True),
        (lambda: data.assign(derived=data[name] * 2), True),
        (lambda: data.assign({f"{name}_": data[name] * 2}), False),
        (lambda: data.assign({name: data[name].where(data[name] > 5)}), data[name].dtype.kind == "f"),
        (lambda: data.assign({name: data[name].astype("f4")}), data[name].dtype.kind == "f"),
        (lambda: data.assign({name: data[name].assign_attrs(units="m/s")}), True),
        (lambda: data.assign({name: data[name].assign_attrs(units="km/h")}), False),
        (lambda: data.expand_dims("time") if "time" not in data.dims else data, True),
        (
            lambda: data.rename(
                {old: new for old, new in zip("ijk", "xYz", strict=True) if old in data.dims}
            ),
            True,
        ),
        (lambda: data.rename(i="j", j="i") if {"i", "j"} <= {*data.dims} else data, False),
        (lambda: data.rename({"items.a": "items.b", "items.b": "items.a"}), False),
        (lambda: data.isel(flips), True),
        (lambda: data.isel(k=[0], missing_dims="ignore"), False),
        (lambda: data.drop_attrs(), False),
        (lambda: xarray.concat([data, data], "run", data_vars="all"), False),
    ]
    edit, is_harmless = edits[rng.integers(len(edits))]
    return edit(), is_harmless


ENCODINGS = [
    {},
    {"_FillValue": -999.0},
    {"_FillValue": None, "missing_value": -1.0},
    {"add_offset": 50.0},
    {"dtype": "f4"},
    {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -32768},
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_round_trip_through_xarray(tmp_path, seed):
    rng, bag = np.random.default_rng(seed), random_bag(np.random.default_rng(seed))
    bag.to_netcdf(tmp_path / "first.nc")
    data, is_harmless = xarray.load_dataset(tmp_path / "first.nc"), True
    names = dict(zip(bag.items, data, strict=True))
    with xarray.set_options(keep_attrs=True):
        for _ in range(rng.integers(4)):
            data, is_fine = edited(rng, data, str(rng.choice(list(names.values()))))
            is_harmless &= is_fine
    encoding = {name: dict(rng.choice(ENCODINGS)) for name in names.values() if data[name].dtype.kind == "f"}
    data.to_netcdf(tmp_path / "second.nc", format=rng.choice(["NETCDF4", "NETCDF3_64BIT"]), encoding=encoding)
    with netCDF4.Dataset(tmp_path / "second.nc") as file:  # an offset makes xarray widen float32
        is_harmless &= not any(q.dtype == "f4" and file[names[n]].dtype == "f8" for n, q in bag.items.items())

    bag.fill(1)
    try:
        bag.update_from_netcdf(tmp_path / "second.nc")
    except (TypeError, ValueError) as error:
        assert not is_harmless and "'items." in str(error)
        assert all((quantity.data == 1).all() for quantity in bag.items.values())
        return
    data = xarray.load_dataset(tmp_path / "second.nc")
    data = data.rename({old: new for old, new in zip("xYz", "ijk", strict=True) if old in data.dims})
    for member, quantity in bag.items.items():
        array = data[names[member]]
        array = array.squeeze([dim for dim in array.dims if dim not in quantity.dims]).transpose(
            *quantity.dims
        )
        assert array.attrs.get("units") != "km/h"
        np.testing.assert_array_equal(quantity.field, array.astype("f4") if quantity.dtype == "f4" else array)
