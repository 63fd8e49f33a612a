import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from isotach import mesh
from isotach.model.files import appending
from tests.model.states import counted

netCDF4 = pytest.importorskip("netCDF4")
xarray = pytest.importorskip("xarray")
cftime = pytest.importorskip("cftime")
pytest.importorskip("h5py")

COORDS = {
    "i": ("i", np.arange(4.0), {"units": "km"}),
    "lat": it.Quantity(np.ones((4, 3)), ("i", "j"), "degrees_north"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.nc"


def write(path, times, **options):
    with it.History(path, **options) as history:
        for time in times:
            history.write({"a": np.full(3, time if isinstance(time, float) else 1.0)}, time)


def test_xarray_sees_each_record_with_its_labels(path):
    air = counted()
    with it.History(path, coords=COORDS, start=datetime(2000, 1, 1)) as history:
        for n in range(3):
            air.t.data += 1
            history.write(air, 1800 * n)
    data = xarray.load_dataset(path)
    assert list(data) == ["winds.u", "winds.v", "t", "land", "step"]
    assert data.t.dims == ("time", "k", "j", "i") and data.t.encoding["zlib"]
    assert data.time[-1] == np.datetime64("2000-01-01T01")
    assert data.i.attrs == {"units": "km", "axis": "X"} and "lat" in data.t.encoding["coordinates"]
    assert data["winds.u"].long_name == "eastward wind" and data["winds.u"].units == "m s-1"
    for name in set(data) - {"step"}:
        quantity = air.quantities()[name]
        np.testing.assert_array_equal(data[name][-1].transpose(*quantity.dims), quantity.field, strict=True)
    np.testing.assert_allclose(data.t.diff("time"), 1)


def test_any_labelled_array_is_written_by_its_labels(path):
    values = np.arange(6.0).reshape(2, 3)
    cell, k = mesh.Dimension("Cell"), mesh.Dimension("K", mesh.DimensionKind.VERTICAL)
    state = {
        "t": xarray.DataArray(values, dims=("x", "y"), attrs={"units": "K", "long_name": "heat"}),
        "w": mesh.as_field([cell, k], values),
        "names": xarray.DataArray(["a", "b"]),
    }
    it.History(path).write(state, 0)
    data = xarray.load_dataset(path).isel(time=0, drop=True)
    assert list(data) == ["t", "w"] and (data.t.units, data.t.long_name) == ("K", "heat")
    xarray.testing.assert_equal(data.t, state["t"].T)
    xarray.testing.assert_equal(data.w, xarray.DataArray(values, dims=("Cell", "K")))


def test_an_axis_has_one_name_however_the_members_spell_it(path):
    values = np.arange(6.0).reshape(2, 3)
    state = {"a": it.Quantity(values, ("i", "j")), "b": it.Quantity(values.T, ("Y", "x"))}
    it.History(path).write(state, 0)
    data = xarray.load_dataset(path)
    np.testing.assert_array_equal(data.a + data.b, [2 * values.T], strict=True)


def test_members_choose_what_is_written(path):
    it.History(path, ["winds", "work"], compression=0).write(counted(), 0)
    data = xarray.load_dataset(path)
    assert list(data) == ["winds.u", "winds.v", "work"] and not data.work.encoding["zlib"]


def test_masks_odd_dtypes_and_large_fields(path):
    state = {
        "sea": np.ma.masked_greater([1.0, 1e20], 5),
        "kind": np.ma.masked_equal([1, 2], 2),
        "half": np.float16(3),
        "wave": np.array([1 + 2j]),
        "large": np.random.default_rng(0).random((3, 401, 400)),
        "total": 0,
    }
    history = it.History(path)
    history.write(state, 0)
    history.write(state | {"total": 0.5}, 1)
    data = xarray.load_dataset(path).isel(time=1)
    wanted = state | {"sea": [1, np.nan], "kind": [1, np.nan], "wave": [[1, 2]], "total": 0.5}
    for name, values in wanted.items():
        np.testing.assert_array_equal(data[name], values)


@pytest.mark.parametrize(
    ("times", "options", "last"),
    [
        ([0, np.float32(1.5)], {}, 1.5),
        ([timedelta(0), np.timedelta64(2, "m")], {}, 120),
        (
            [datetime(1999, 1, 1).date(), np.datetime64("2000-01-01T00:00:00.25")],
            {},
            np.datetime64("2000-01-01T00:00:00.25"),
        ),
        (
            [datetime(2000, 1, 1, tzinfo=UTC), datetime(2000, 1, 1, 3, tzinfo=timezone(timedelta(hours=1)))],
            {},
            np.datetime64("2000-01-01T02"),
        ),
        (
            [cftime.DatetimeNoLeap(1, 1, 1), cftime.DatetimeNoLeap(4, 3, 1)],
            {},
            cftime.DatetimeNoLeap(4, 3, 1),
        ),
        ([0, 86400], {"start": cftime.Datetime360Day(2000, 2, 29)}, cftime.Datetime360Day(2000, 2, 30)),
    ],
)
def test_times_and_calendars_go_on_after_a_restart(path, times, options, last):
    for time in times:
        write(path, [time], append=True, **options)
    found = xarray.load_dataset(path).time.values
    assert len(found) == 2 and found[-1] == last


def test_a_restart_replaces_the_records_that_it_repeats(path):
    write(path, map(float, range(70)))
    path.chmod(0o640)
    with pytest.warns(it.IsotachWarning, match="drops 66 later"):
        write(path, [3.0, 3.5], append=True)
    write(path, [3.5, 4.0], append=True)
    data = xarray.load_dataset(path)
    assert data.time.values.tolist() == data.a[:, 0].values.tolist() == [0, 1, 2, 3, 3.5, 4]
    assert path.stat().st_mode & 0o777 == 0o640
    write(path, [9.0])
    assert xarray.load_dataset(path).time.values.tolist() == [9]


def test_format_1_can_still_be_continued(path):
    shutil.copyfile(Path(__file__).with_name("history-format-1.nc"), path)
    it.History(path, coords=COORDS, append=True).write(counted(), cftime.DatetimeNoLeap(2000, 3, 1))
    data = xarray.load_dataset(path)
    assert data.time.dt.day.values.tolist() == [28, 1]
    xarray.testing.assert_equal(*(data.isel(time=n, drop=True) for n in (0, 1)))


def quantity(units="K", size=3, dtype=float):
    return it.Quantity(np.zeros(size, dtype), "i", units)


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize(
    ("state", "time", "message"),
    [
        ({"t": quantity()}, -1, "not later|before its first"),
        ({"t": quantity()}, np.nan, "finite"),
        ({"t": quantity()}, "noon", "not a date"),
        ({"t": quantity()}, datetime(2000, 1, 1), "calendar"),
        ({"t": quantity("degC")}, 1, "degC"),
        ({"t": quantity(size=4)}, 1, "'t'"),
        ({"t": quantity(dtype="f4")}, 1, "'t'"),
        ({"t": quantity(), "q": 1.0}, 1, "'q'"),
    ],
)
def test_a_bad_record_changes_nothing(path, is_restarted, state, time, message):
    history = it.History(path)
    history.write({"t": quantity()}, 0)
    history = it.History(path, append=True) if is_restarted else history
    before = path.read_bytes()
    with pytest.raises((TypeError, ValueError), match=message):
        history.write(state, time)
    assert path.read_bytes() == before
    history.write({"t": quantity("kelvin")}, 1)
    assert xarray.load_dataset(path).sizes["time"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": ["wind"]}, "no array or number 'wind'"),
        ({"coords": {"i": np.arange(5)}}, "5 points along 'i'"),
        ({"coords": {"lon": np.arange(4)}}, "dimension 'lon'"),
        ({"compression": 11}, "0 to 9"),
        ({"append": True}, "not a history"),
    ],
)
def test_bad_settings_leave_an_old_file_alone(path, options, message):
    counted().to_netcdf(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        it.History(path, **options).write(counted(), 0)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_second_writer_is_noticed(path):
    history = it.History(path)
    history.write({"a": np.ones(3)}, 0)
    write(path, [1.0], append=True)
    with pytest.raises(ValueError, match="something else has written"):
        history.write({"a": np.ones(3)}, 2)


def test_a_reader_does_not_stop_the_run(path):
    history = it.History(path)
    history.write({"a": np.ones(3)}, 0)
    with netCDF4.Dataset(path) as reader:
        history.write({"a": np.zeros(3)}, 1)
        assert reader["a"][0].all()
    assert xarray.load_dataset(path).sizes["time"] == 2


def test_a_program_writes_in_order(path, backend):
    @it.program(backend=backend, strict=True)
    def run(air, history, steps):
        for step in range(steps):
            air.t.field[...] += 1.0
            air.time += 60.0
            if step % 2:
                history.write(air, air.time)

    air = counted()
    air.t.data[...] = air.time = 0.0
    with it.History(path, "t") as history:
        assert len(run.lower(air, history, 4).callbacks) == 1 and not path.exists()
        run(air, history, 4)
        run(air, history, 2)
    data = xarray.load_dataset(path)
    assert data.time.values.tolist() == [120, 240, 360] and (data.t == data.time / 60).all()


def test_a_program_may_open_the_history_itself(path):
    @it.program
    def run(a, path):
        with it.History(path, append=True) as history:
            for _ in range(2):
                a += 1.0
                history.write({"a": a, "twice": 2 * a}, a[0])

    a = np.zeros(3)
    run(a, path)
    run(a, path)
    data = xarray.load_dataset(path)
    assert data.time.values.tolist() == [1, 2, 3, 4] and (data.twice == 2 * data.time).all()


def whole_records(path):
    """Their number, once each is known to hold its own time."""
    data = xarray.load_dataset(path)
    assert data.time.values.tolist() == list(range(data.sizes["time"]))
    assert all((data[name] == data.time).all() for name in data)
    return data.sizes["time"]


def test_the_file_is_whole_after_every_single_write(path, monkeypatch):
    """HDF5's index gets a second level with record 64, and first splits a leaf with record 121."""
    put, copy, counts = appending._Ordered._put, path.with_name("killed.nc"), []

    def put_and_copy(raw, offset, data):
        put(raw, offset, data)
        if raw.name == path and n in (1, 64, 121):
            shutil.copyfile(path, copy)
            counts.append(whole_records(copy) - n)
            again = it.History(copy, append=True)
            for time in (n, n + 1):
                again.write({"a": np.full(9, time), "b": np.full(2, time)}, time)
            assert whole_records(copy) == n + 2

    monkeypatch.setattr(appending._Ordered, "_put", put_and_copy)
    history = it.History(path)
    for n in range(122):
        history.write({"a": np.full(9, n), "b": np.full(2, n)}, n)
    assert counts.count(1) == 3 and counts.count(0) == len(counts) - 3 > 20


@pytest.mark.parametrize("append", [False, True])
def test_old_records_stay_until_the_one_that_replaces_them_is_whole(path, monkeypatch, append):
    write(path, [0.0, 1.0])
    history = it.History(path, append=append)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(appending._Ordered, "commit", lambda raw: raw.name == path or 1 / 0)
        history.write({"a": np.ones(3)}, 1)
    assert whole_records(path) == 2 and list(path.parent.iterdir()) == [path]
    history.write({"a": np.ones(3)}, 1)
    assert xarray.load_dataset(path).time.values.tolist() == [0, 1][not append :]


@pytest.fixture
def interruptible():
    """A background job inherits an ignored SIGINT, and would pass that on."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_waits_for_the_record(path, monkeypatch, interruptible):
    put, history = appending._Ordered._put, it.History(path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            appending._Ordered, "_put", lambda *args: (signal.raise_signal(signal.SIGINT), put(*args))
        )
        history.write({"a": np.zeros(3)}, 0)
    history.write({"a": np.ones(3)}, 1)
    assert whole_records(path) == 2 and signal.getsignal(signal.SIGINT) is signal.default_int_handler


WRITER = """
import itertools, resource, sys
import numpy as np
import isotach as it

history = it.History(sys.argv[1], append=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]), -1))
for n in itertools.count(int(sys.argv[2])):
    history.write({name: np.full((60, 60), n) for name in "abc"}, n)
    print(n, flush=True)
"""


def test_a_kill_loses_at_most_the_record_being_written(path, interruptible):
    count = 0
    for ending, records in ((signal.SIGKILL, 30), (signal.SIGINT, 20), (signal.SIGKILL, 40)):
        command = [sys.executable, "-c", WRITER, path, str(count), "-1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            lines = [writer.stdout.readline() for _ in range(records)]
            writer.send_signal(ending)
            count += len(lines + writer.stdout.readlines())
        assert writer.returncode == -ending and whole_records(path) in (count, count + 1)


def test_a_full_disk_raises_and_keeps_the_records(path):
    done = subprocess.run([sys.executable, "-c", WRITER, path, "0", "40000"], capture_output=True, text=True)
    assert done.returncode == 1 and "File too large" in done.stderr.splitlines()[-1]
    assert whole_records(path) == len(done.stdout.split()) > 0
