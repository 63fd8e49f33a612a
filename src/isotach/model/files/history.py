"""A time series of a state's members, in one NetCDF file that follows the CF conventions."""

from __future__ import annotations

import datetime as dt
import numbers
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from isotach import labels
from isotach.errors import IsotachWarning
from isotach.frontend.python.hooks import changes_only_arrays
from isotach.model.files import netcdf
from isotach.model.files.appending import transaction, uninterrupted
from isotach.model.files.parts import Part, Ranks, is_numeric_array, parts_of
from isotach.model.members import Member, has_children, members
from isotach.model.quantity import Local, Quantity, import_extra

if TYPE_CHECKING:
    from isotach.distributed import Decomposition

_FORMAT, _VERSION = "isotach_history", 1
_TIME = "time"


class History:
    """Writes one record for each call of `write`. The file is whole after each, and whenever a job is killed.

    `members` names what to write; the default is all arrays and numbers. With `grid`, all ranks make every
    call. `coords` describes the whole grid, as in xarray. Times in seconds count from the date `start`, if
    there is one. `append` continues the file, from the first time that is written; otherwise it is replaced.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        members: Iterable[str] | None = None,
        grid: Decomposition | None = None,
        coords: Mapping[str, Any] | None = None,
        *,
        append: bool = False,
        start: Any = None,
        compression: int = 1,
    ) -> None:
        for package in ("netCDF4", "h5py", "xarray"):
            import_extra(package)
        if compression not in range(10):
            raise ValueError(f"compression must be a level from 0 to 9, not {compression!r}")
        self._start = None if start is None else _date(start)
        self._wanted = None if members is None else [members] if isinstance(members, str) else list(members)
        self._append, self._compression = append, int(compression)
        self._ranks = Ranks(grid)
        self._path = self._ranks.first(netcdf.destination, path)
        self._coords = self._ranks.first(_coordinates, {} if coords is None else coords)
        self._is_closed = False
        # The first record fixes these. Only rank 0 needs more than the layout.
        self._variables: dict[str, str] = {}
        self._layout: dict[str, object] = {}
        self._units: dict[str, str] = {}
        self._clock: dict[str, str] = {}
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """No more records follow. Nothing is lost without this call."""
        self._is_closed = True

    @changes_only_arrays
    def write(self, state: Any, time: Any) -> None:
        """Add a record. `time` is later than the last: a date, a duration, or a number of seconds."""
        if self._is_closed:
            raise ValueError("this history is closed")
        ranks = self._ranks
        chosen = ranks.each(partial(_chosen, state, self._wanted))
        parts = parts_of(ranks, [member._replace(value=_filled(member.value)) for member in chosen])
        ranks.agree(lambda: {name: part.summary() for name, part in parts.items()})
        layout: dict[str, object] = {
            m.name: (parts[m.name].sizes, parts[m.name].data.dtype.name, _fill_value(m.value) is None)
            for m in chosen
        }
        for name in self._layout and layout | self._layout:
            if layout.get(name) != self._layout.get(name):
                raise ValueError(
                    f"'{name}' has come, gone or changed its shape or type since the first record"
                )

        def extended(name: str) -> Any:
            variable = file[self._variables[name]]
            variable.resize(self._count + 1, axis=0)
            return variable

        def put(variable: Any, box: Any, chunk: Any) -> None:
            variable[self._count, *box] = netcdf.storable(chunk)

        with uninterrupted(), ExitStack() as stack:
            file = ranks.first(self._begin, stack, chosen, parts, time)
            for name, part in parts.items():
                part.send(ranks, partial(put, ranks.first(extended, name)), _cf_order(part.dims))
            ranks.first(stack.close)
            self._layout, self._count = layout, self._count + 1

    def _begin(self, stack: ExitStack, chosen: list[Member], parts: dict[str, Part], time: Any) -> Any:
        """Check a record and enter its time. Gives the open file, which changes once `stack` is closed."""
        time = _moment(time, self._start)
        path = self._path if self._layout else self._open(stack, chosen, parts, time)
        for member in chosen:
            labels.require_units(member.attrs.get("units", ""), self._units[member.name], f"'{member.name}'")
        offset, file = _offset(time, self._clock), stack.enter_context(transaction(path))
        times = file[_TIME]
        if len(times) != self._count:
            raise ValueError(f"something else has written to {self._path}; on many ranks, pass grid=")
        if self._count and offset <= times[-1]:
            raise ValueError(f"the time {time} is not later than that of the last record")
        times.resize(self._count + 1, axis=0)
        times[-1] = offset
        return file

    def _open(self, stack: ExitStack, chosen: list[Member], parts: dict[str, Part], time: Any) -> Path:
        """The file for the first record. A draft takes the old file's place only with that record in it."""
        self._clock, self._count = _clock(time if self._start is None else self._start), 0
        self._units = {member.name: member.attrs.get("units", "") for member in chosen}
        if not (self._append and self._path.exists()):
            draft = stack.enter_context(netcdf.published(self._path))
            self._define(draft, chosen, parts)
            return draft
        with tempfile.TemporaryDirectory() as folder:
            self._define(Path(folder, "new.nc"), chosen, parts)
            self._clock = _require_alike(self._path, Path(folder, "new.nc"))
        offset = _offset(time, self._clock)
        with transaction(self._path) as file:
            times = file[_TIME][...]
        if times.size and offset < times[0]:
            raise ValueError(f"cannot append to {self._path}: the time {time} is before its first record")
        # A run that goes on from its last restart file repeats the records that were written after that.
        self._count = int(np.count_nonzero(times < offset))
        if self._count == times.size:
            return Path(self._path)
        if later := np.count_nonzero(times > offset):
            message = f"{self._path} goes on from {time}, which drops {later} later records."
            warnings.warn(message, IsotachWarning, stacklevel=2)
        draft = stack.enter_context(netcdf.published(self._path))
        shutil.copyfile(self._path, draft)
        with import_extra("h5py").File(draft, "r+") as file:
            for name in (_TIME, *self._variables.values()):
                file[name].resize(self._count, axis=0)
        return draft

    def _define(self, path: Path, chosen: list[Member], parts: dict[str, Part]) -> None:
        coords = self._coords
        # Each axis gets one name, that of `coords` or else the first, or xarray would broadcast j against y.
        axes = [dim for part in parts.values() for dim in part.dims if labels.axis_of(dim)]
        spelling = {labels.canonical(dim): dim for dim in (*reversed(axes), *coords.sizes)}
        sizes = {
            name: {spelling.get(labels.canonical(dim), dim): part.sizes[dim] for dim in _cf_order(part.dims)}
            for name, part in parts.items()
        }
        for dim, size in coords.sizes.items():
            lengths = {own[dim] for own in sizes.values() if dim in own}
            if lengths - {size}:
                raise ValueError(
                    f"coords have {size} points along '{dim}', but the fields have {lengths.pop()}"
                )
            if not lengths and labels.axis_of(dim) is None:
                raise ValueError(
                    f"no field has the dimension '{dim}' of coords; name one, as in {{'lon': ('i', values)}}"
                )
        coords.to_netcdf(
            path, engine="netcdf4", encoding={name: {"_FillValue": None} for name in coords.coords}
        )
        with import_extra("netCDF4").Dataset(path, "a") as file:
            file.setncatts({"Conventions": "CF-1.11", _FORMAT: np.int32(_VERSION)})
            file.createDimension(_TIME, None)
            file.createVariable(_TIME, "f8", (_TIME,)).setncatts(
                self._clock | {"long_name": "time", "axis": "T"}
            )
            filters: Any = (
                {"compression": "zlib", "complevel": self._compression} if self._compression else {}
            )
            for member in chosen:
                own, dtype = sizes[member.name], parts[member.name].data.dtype
                fill = np.nan if dtype.kind == "f" else _fill_value(member.value)
                variable = netcdf.define(file, member.name, own, dtype, (_TIME,), fill_value=fill, **filters)
                variable.setncatts(netcdf.description(member))
                others = [
                    name for name, c in coords.coords.items() if name not in c.dims and {*c.dims} <= {*own}
                ]
                if others:
                    variable.setncattr("coordinates", " ".join(others))
                self._variables[member.name] = variable.name


def _chosen(state: Any, wanted: list[str] | None) -> list[Member]:
    if not has_children(state):
        raise TypeError(f"a history takes a State, a dataclass or a dict, not {type(state).__name__}")
    held = [member for member in members(state) if _has_numbers(member.value)]
    for name in wanted or ():
        if not any(_is_within(member, name) for member in held):
            raise ValueError(
                f"the state has no array or number '{name}'; it has {', '.join(m.name for m in held)}"
            )
    chosen: dict[str, Member] = {}
    for member in held:
        is_wanted = wanted is None or any(_is_within(member, name) for name in wanted)
        is_shown = member.name in (wanted or ()) or not isinstance(member.value, Local)
        if is_wanted and is_shown and member.name != _TIME:
            if member.name in chosen:
                raise ValueError(f"two members of the state are both called '{member.name}'")
            chosen[member.name] = member._replace(value=_wrapped(member.value))
    if not chosen:
        raise ValueError("there is no array or number to write")
    return list(chosen.values())


def _is_within(member: Member, group: str) -> bool:
    return f"{member.name}.".startswith(f"{group}.")


def _has_numbers(value: Any) -> bool:
    data = _filled(value) if labels.dims_of(value) is None else labels.array_of(value)
    return is_numeric_array(data) and 0 not in data.shape


def _wrapped(value: Any) -> Any:
    """Any other array that names its dimensions, as a quantity."""
    if isinstance(value, Quantity | np.ndarray) or (dims := labels.dims_of(value)) is None:
        return value
    attrs = dict(labels.label(value, "attrs") or {})
    attrs.pop("units", None)
    return Quantity(value, dims, attrs=attrs)


def _fill_value(value: Any) -> Any:
    """What stands for the masked points of a masked array."""
    if not isinstance(value, np.ma.MaskedArray):
        return None
    return (
        import_extra("netCDF4").default_fillvals[value.dtype.str[1:]] if value.dtype.kind in "iu" else np.nan
    )


def _filled(value: Any) -> Any:
    """An array, if the value has numbers. Python's integers go as floats, which a total may later become."""
    if isinstance(value, np.ma.MaskedArray) and is_numeric_array(value):
        return np.ma.filled(value.astype(np.float32) if value.dtype == bool else value, _fill_value(value))
    if type(value) is int and abs(value) <= 2**53:
        return np.asarray(value, float)
    return np.asarray(value) if isinstance(value, int | float | complex | np.generic) else value


def _cf_order(dims: Iterable[str]) -> list[str]:
    """Data dimensions, then K, J and I: viewers draw the last two as a map."""
    return sorted(dims, key=lambda dim: (None, "K", "J", "I").index(labels.axis_of(dim)))


def _coordinates(coords: Mapping[str, Any]) -> Any:
    given = {name: c.to_xarray() if isinstance(c, Quantity) else c for name, c in coords.items()}
    dataset = import_extra("xarray").Dataset(coords=given).copy(deep=True).drop_encoding()
    if _TIME in dataset.coords or _TIME in dataset.dims:
        raise ValueError("coords cannot have 'time': each record is given its own")
    for name, coordinate in dataset.coords.items():
        if coordinate.dims == (name,) and (axis := labels.axis_of(name)):
            coordinate.attrs.setdefault("axis", "XYZ"["IJK".index(axis)])
    return dataset.transpose(*_cf_order(dataset.dims))


def _date(time: Any) -> Any:
    """Any kind of date as one of cftime's."""
    cftime = import_extra("cftime")
    date = time.astype("M8[us]").item() if isinstance(time, np.datetime64) else time
    if isinstance(date, cftime.datetime):
        return date
    if not isinstance(date, dt.date):
        raise TypeError(f"{time!r} is not a date of datetime, NumPy or cftime")
    fields = date.utctimetuple() if isinstance(date, dt.datetime) else date.timetuple()
    return cftime.datetime(*fields[:6], getattr(date, "microsecond", 0), calendar="proleptic_gregorian")


def _moment(time: Any, start: Any) -> Any:
    """A date, or seconds if there is no calendar."""
    time = time[()] if isinstance(time, np.ndarray) else time
    if isinstance(time, dt.timedelta | np.timedelta64):
        time = np.timedelta64(time) / np.timedelta64(1, "s")
    if not isinstance(time, numbers.Real):
        return _date(time)
    if not np.isfinite(seconds := float(time)):
        raise ValueError(f"the time must be finite, not {time}")
    return seconds if start is None else start + dt.timedelta(seconds=seconds)


def _clock(origin: Any) -> dict[str, str]:
    if isinstance(origin, float):
        return {"units": "s"}
    since = origin.isoformat(" ", "seconds")
    return {"units": f"seconds since {since}", "calendar": origin.calendar, "standard_name": "time"}


def _offset(time: Any, clock: dict[str, str]) -> float:
    calendar, wanted = getattr(time, "calendar", None), clock.get("calendar")
    if calendar != wanted:
        hint = "" if calendar and wanted else "; seconds have one only with start="
        raise ValueError(f"the time {time} has the calendar {calendar}, but the history has {wanted}{hint}")
    return float(import_extra("cftime").date2num(time, clock["units"], calendar) if calendar else time)


def _require_alike(path: Path, new: Path) -> dict[str, str]:
    """Refuse to append unless a new file would have the same variables. Gives the old one's time axis."""
    library, problem = import_extra("netCDF4"), f"cannot append to {path}"
    try:
        old = library.Dataset(path)
    except OSError as error:
        raise ValueError(f"{problem}: it cannot be read as NetCDF ({error.strerror})") from None
    with old, library.Dataset(new) as wanted:
        is_ours = (
            vars(old).get(_FORMAT) == _VERSION and old.data_model == "NETCDF4" and _TIME in old.variables
        )
        if not (
            is_ours and old[_TIME].dtype == np.float64 and any(d.isunlimited() for d in old[_TIME].get_dims())
        ):
            raise ValueError(f"{problem}: it is not a history of format {_VERSION}, or has been rewritten")
        records = [name for name, variable in old.variables.items() if _TIME in variable.dimensions]
        for name in dict.fromkeys([*wanted.variables, *records]):
            if name not in old.variables or name not in wanted.variables:
                raise ValueError(f"{problem}: only one of the file and this run has '{name}'")
            if name != _TIME:
                units, held = (getattr(file[name], "units", "") for file in (wanted, old))
                labels.require_units(units, held, f"{problem}: '{name}'")
                if _outline(old[name]) != _outline(wanted[name]):
                    raise ValueError(
                        f"{problem}: '{name}' has other dimensions, another type or other values"
                    )
        return {
            key: old[_TIME].getncattr(key) for key in ("units", "calendar") if key in old[_TIME].ncattrs()
        }


def _outline(variable: Any) -> object:
    packing = [repr(vars(variable).get(key)) for key in ("_FillValue", "scale_factor", "add_offset")]
    contents = (
        variable.shape[1:] if _TIME in variable.dimensions else repr(np.asarray(variable[...]).tolist())
    )
    return variable.dimensions, variable.dtype, packing, contents
