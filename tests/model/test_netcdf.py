"""Restart files keep everything, or refuse."""

import enum
import os
import random
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import isotach as it
from tests.model.states import FACTORY, Air, Bag, counted

netCDF4 = pytest.importorskip("netCDF4")
xarray = pytest.importorskip("xarray")
cftime = pytest.importorskip("cftime")
pandas = pytest.importorskip("pandas")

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


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_can_still_be_read(version):
    air = Air.zeros(FACTORY)
    air.update_from_netcdf(SAMPLE.with_name(f"state-format-{version}.nc"))
    assert bits(air) == bits(counted())


def test_other_tools_see_the_interior(tmp_path):
    counted().to_netcdf(tmp_path / "air.nc")
    with xarray.open_dataset(tmp_path / "air.nc") as dataset:
        xarray.testing.assert_equal(dataset, counted().to_xarray())


def test_a_file_from_xarray_fills_the_interior_under_any_halo(tmp_path):
    counted().to_xarray().transpose("k", ...).to_netcdf(tmp_path / "other.nc")
    for path in (tmp_path / "other.nc", SAMPLE):
        air = Air.zeros(it.QuantityFactory((4, 3, 2), halo=2))
        air.update_from_netcdf(path)
        xarray.testing.assert_equal(air.to_xarray(), counted().to_xarray())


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
        file.isotach_format = 3
    with pytest.raises(ValueError, match="format 3"):
        Air.zeros(FACTORY).update_from_netcdf(future)


class Scheme(enum.Enum):
    UPWIND = frozenset({-1, 0})
    CENTRED = frozenset({-1, 1})


class Physics(enum.IntFlag):
    RAIN = 1
    SNOW = 2


class Window(NamedTuple):
    first: int
    weights: np.ndarray


def round_trip(folder, saved, fresh):
    Bag({"x": saved}).to_netcdf(folder / "bag.nc")
    bag = Bag({"x": fresh})
    bag.update_from_netcdf(folder / "bag.nc")
    return bag.items["x"]


VALUES = [
    (cftime.DatetimeNoLeap(2001, 2, 3, 4, 5, 6, 7), cftime.DatetimeNoLeap(1, 1, 1)),
    (cftime.datetime(-40, 2, 30, calendar="360_day"), cftime.datetime(1, 1, 1, calendar="360_day")),
    (np.datetime64("2001-02-03T04:05:06.123456789"), np.datetime64("2000")),
    (np.datetime64("NaT", "s"), np.datetime64("2000")),
    (np.timedelta64(3, "M"), np.timedelta64(0, "s")),
    (timedelta(-3, 5, 7), timedelta(0)),
    (datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Zurich")), datetime.min),
    (datetime(2020, 1, 2, 3, 4, 5, 6, UTC), datetime.min),
    (date(2020, 1, 2), date.min),
    (time(6, 30), time.min),
    (pandas.Timestamp("2020-01-02 03:04:05.123456789", tz="Asia/Tokyo"), pandas.Timestamp(0)),
    (pandas.Timedelta(5, "ns"), pandas.Timedelta(0)),
    (np.array([["2001-02-03", "NaT"]], "M8[D]"), np.zeros((1, 2), "M8[D]")),
    (np.array(["qv", "θ"]), np.array(["  ", "  "])),
    (Fraction(1, 3), Fraction(0)),
    (Decimal("0.10"), Decimal(0)),
    (Path("a/b"), Path()),
    (b"\0\xff", b""),
    *((text, "old") for text in ("", "two\nlines", "nul\0 \udcff", '["2020-01-01"]')),
    *(
        (number, 0)
        for number in (True, -0.0, 1 + 2j, 2**63, -(10**40), np.float32(0.1), np.float16(3), np.uint8(7))
    ),
    (0.5, np.float32(0)),
    (None, 1.0),
    ((1, 2.5, ("a", None), [timedelta(1)], {3: ()}), ()),
    ((1,), (0, 0)),
    ({}, {}),
]


@pytest.mark.parametrize(("saved", "fresh"), VALUES, ids=[ascii(saved)[:40] for saved, _ in VALUES])
def test_a_value_comes_back_with_its_class(tmp_path, saved, fresh):
    assert repr(round_trip(tmp_path, saved, fresh)) == repr(saved)
    assert repr(round_trip(tmp_path, saved, None)) == repr(saved)


def test_enums_and_named_tuples_take_their_class_from_the_state(tmp_path):
    @dataclass
    class Run(it.State):
        scheme: Scheme | None = None
        physics: Physics = Physics.RAIN
        window: Window | None = None

    Run(Scheme.CENTRED, Physics.RAIN | Physics.SNOW, Window(3, np.ones(2))).to_netcdf(tmp_path / "run.nc")
    weights = np.zeros(2)
    for run in (Run(), Run(Scheme.UPWIND, window=Window(0, weights))):
        run.update_from_netcdf(tmp_path / "run.nc")
        assert run.scheme is Scheme.CENTRED and run.physics is Physics(3)
        assert repr(run.window) == repr(Window(3, np.ones(2)))
    assert run.window.weights is weights
    for fresh in (None, Physics.RAIN):
        with pytest.raises(TypeError, match="enum Scheme"):
            round_trip(tmp_path, Scheme.UPWIND, fresh)


@pytest.mark.parametrize(
    "make",
    [np.random.default_rng, np.random.RandomState, random.Random]
    + [
        lambda n, bits=bits: np.random.Generator(bits(n))
        for bits in (np.random.MT19937, np.random.Philox, np.random.SFC64)
    ],
)
def test_a_random_generator_goes_on_where_it_was(tmp_path, make):
    def draws(generator):
        children = generator.spawn(1) if hasattr(generator, "spawn") else []
        return [(getattr(g, "gauss", None) or g.normal)() for g in (generator, *children)]

    saved, fresh = make(1), make(2)
    draws(saved)
    assert round_trip(tmp_path, saved, fresh) is fresh
    assert draws(round_trip(tmp_path, saved, None)) == draws(fresh) == draws(saved)


def test_a_mask_comes_back_with_what_it_hides(tmp_path):
    sea = np.ma.array([1.0, 1e20, np.nan], mask=[False, True, False], fill_value=-9)
    for fresh in (np.ma.zeros(3), np.ma.array(np.zeros(3), mask=True, hard_mask=True), None):
        found = round_trip(tmp_path, sea, fresh)
        assert (repr(found), found.data.tobytes()) == (repr(sea), sea.data.tobytes())
    with pytest.raises(TypeError, match=r"'items\.x' has masked points"):
        round_trip(tmp_path, sea, np.zeros(3))
    with pytest.raises(TypeError, match=r"'items\.x' has masked points"):
        Bag({"x": sea}).to_xarray()


@pytest.mark.parametrize("value", [print, {1}, random.SystemRandom(), type("Day", (date,), {})(1, 1, 1)])
def test_what_cannot_be_kept_is_refused_unless_it_is_declared(tmp_path, value):
    @dataclass
    class Run(it.State):
        tool: object = field(metadata={"restart": False})
        step: int = 0

    with pytest.raises(TypeError, match=r"'items\.x' cannot be saved"):
        Bag({"x": value}).to_netcdf(tmp_path / "run.nc")
    assert not list(tmp_path.iterdir())
    Run(value, 3).to_netcdf(tmp_path / "run.nc")
    run = Run("mine")
    run.update_from_netcdf(tmp_path / "run.nc")
    assert run == Run("mine", 3)


@pytest.mark.parametrize(
    ("saved", "fresh", "message"),
    [
        ({"qv": np.ones(2)}, {}, r"holds 'items\.x\.qv'"),
        ([1, None], [0], r"holds 'items\.x\.1'"),
        (timedelta(1), 0.0, "is a timedelta"),
        ("text", 0.0, "is a str"),
        (np.ones(2), 0.0, "single value"),
        (np.random.default_rng(), np.random.Generator(np.random.Philox()), "Philox"),
    ],
)
def test_another_kind_of_member_is_refused(tmp_path, saved, fresh, message):
    with pytest.raises(ValueError, match=message):
        round_trip(tmp_path, saved, fresh)


def odd_members(n):
    """odd-format-1.nc was saved from these, for 1. That format left out the last two."""
    data = n * np.arange(6).reshape(2, 3)
    return {
        "θ": it.Quantity(data.astype(np.float16), ("α", "β"), origin=(0, 1)),  # noqa: RUF001
        "φ": it.Quantity(data * 1j, ("i", "j"), origin=(1, 0)),
        "a b": it.Quantity(data.T > 2, ("i", "j"), origin=(1, 0)),
        "a_b": data,
        "when": datetime(2020, 1, 1 + n),
        "physics": Physics(1 + n),
        "small": np.float16(n),
        "dt": timedelta(n),
        "pair": (n, n),
    }


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_format_1_opens_whole_and_what_it_never_held_is_named():
    bag, wanted = Bag(odd_members(0)), odd_members(1) | {"dt": timedelta(0), "pair": (0, 0)}
    with pytest.warns(it.IsotachWarning, match=r"items\.dt, items\.pair\.0"):
        bag.update_from_netcdf(SAMPLE.with_name("odd-format-1.nc"))
    for name, value in wanted.items():
        whole = np.asarray if isinstance(value, it.Quantity) else repr
        np.testing.assert_array_equal(whole(bag.items[name]), whole(value), strict=True)


def test_declared_names_stay_with_a_member_whose_buffer_is_swapped(tmp_path):
    air = counted()
    air.winds.u = FACTORY.zeros(air.winds.u.dims)
    air.winds.u.attrs.update(long_name="spare", scale_factor=2.0, comment="kept")
    air.to_netcdf(tmp_path / "air.nc")
    with netCDF4.Dataset(tmp_path / "air.nc") as file:
        attrs = vars(file["winds.u"])
    assert (attrs["long_name"], attrs["units"], attrs["comment"]) == ("eastward wind", "m s-1", "kept")
    assert "scale_factor" not in attrs and air.to_xarray()["winds.u"].long_name == "eastward wind"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replacing_a_file_keeps_its_permissions_and_links(tmp_path, mode):
    path, link = tmp_path / "air.nc", tmp_path / "latest.nc"
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    link.symlink_to(path)
    counted().to_netcdf(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == mode and path.stat().st_mtime > 0
