"""States in NetCDF files.

Each member is a variable that holds its interior, as other tools expect. What surrounds the interior is kept,
flattened, in the group "halos", so that a restart gets every bit back.
"""

from __future__ import annotations

import dataclasses
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotach import log
from isotach.model.members import (
    Member,
    as_quantity,
    collection_prefixes,
    declared_type,
    members,
    saved_members,
)
from isotach.model.quantity import Local, Quantity, import_extra

FORMAT_VERSION = 1
_FORMAT = "isotach_format"
_HALOS = "halos"
_OWN_ATTRIBUTES = ("member", "member_dims", "member_dtype", "halo_before", "halo_after", "units", "dtype")


def _with_dates(state: Any) -> dict[str, Member]:
    dates = (m for m in members(state) if isinstance(m.value, date) and not isinstance(m.owner, tuple))
    return saved_members(state) | {member.name: member for member in dates}


def save(state: Any, path: str | os.PathLike[str]) -> None:
    saved = _with_dates(state)
    lost = [m.name for m in members(state) if m.name not in saved and not isinstance(m.value, Local | None)]
    if lost:
        log.warn_once(
            f"unsaved {lost}", f"NetCDF files do not hold these members of the state: {', '.join(lost)}."
        )
    with _published(path) as draft, import_extra("netCDF4").Dataset(draft, "w") as file:
        file.setncattr(_FORMAT, FORMAT_VERSION)
        file.createGroup(_HALOS)
        for member in saved.values():
            name = _free_name(member.name, file)
            if isinstance(member.value, str | date):
                text = member.value.isoformat() if isinstance(member.value, date) else member.value
                variable = file.createVariable(name, str)
                variable[...] = np.array(text, object)
            else:
                variable = _write_quantity(file, name, as_quantity(member))
            variable.setncattr("member", member.name)


@contextmanager
def _published(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A sibling to write, which takes the file's place once it is safely on disk."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {target}: its folder does not exist")
    draft = target.with_name(f".{secrets.token_hex(8)}.nc.partial")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _legal(name: str) -> str:
    return re.sub(r"^\W|[^\w.+-]", "_", name, flags=re.ASCII)[:200] or "_"


def _free_name(wanted: str, file: Any) -> str:
    name = _legal(wanted)
    while name in file.variables or name in file.dimensions or name in file.groups:
        name += "_"
    return name


def _dimension(file: Any, wanted: str, size: int) -> str:
    name = _legal(wanted)
    if name not in file.dimensions or len(file.dimensions[name]) != size:
        name = _free_name(name, file)
        file.createDimension(name, size)
    return name


def _write_array(file: Any, name: str, dims: tuple[str, ...], values: Any) -> Any:
    """NetCDF has no bool, half or complex: they go as their bits."""
    values = np.array(values, values.dtype.newbyteorder("="), order="C")
    if values.dtype.kind == "c":
        values, dims = values[..., None].view(values.real.dtype), (*dims, "real_imag")
    elif values.dtype in (np.bool_, np.float16):
        values = values.view(f"i{values.itemsize}")
    names = [_dimension(file, dim, size) for dim, size in zip(dims, values.shape, strict=True)]
    variable = file.createVariable(name, values.dtype, names, fill_value=False, fletcher32=bool(names))
    variable.set_auto_maskandscale(False)
    if values.size:
        variable[...] = values
    return variable


def _write_quantity(file: Any, name: str, quantity: Quantity) -> Any:
    variable = _write_array(file, name, quantity.dims, quantity.field)
    plain = {key: text for key, text in quantity.attrs.items() if isinstance(text, str)}
    variable.setncatts(plain | {"units": quantity.units, "member_dtype": quantity.dtype.name})
    if quantity.dtype == np.bool_:
        variable.setncattr("dtype", "bool")  # xarray's convention
    variable.setncattr("member_dims", "\n".join(quantity.dims))
    if quantity.shape != quantity.extent:
        after = np.subtract(quantity.shape, quantity.extent) - quantity.origin
        variable.setncatts({"halo_before": np.array(quantity.origin), "halo_after": after})
        _write_array(file.groups[_HALOS], name, (f"{name}_halo",), quantity.data[_halo_mask(quantity)])
    return variable


def _halo_mask(quantity: Quantity) -> Any:
    mask = Quantity(np.ones(quantity.shape, bool), quantity.dims, "", quantity.origin, quantity.extent)
    mask.field = False
    return mask.data


def restore(state: Any, path: str | os.PathLike[str]) -> None:
    stored = _read(path)
    changes = [_change(member, stored, path) for member in _with_dates(state).values()]
    _refuse_extra_items(state, stored, path)
    for member in members(state):
        if member.value is None and (value := _optional(member, stored)) is not None:
            changes.append(partial(member.replace, value))
    for change in changes:
        change()


def _refuse_extra_items(state: Any, stored: dict[str, Quantity | str], path: Any) -> None:
    """A tracer that the file holds must not vanish because the state's dict is still empty."""
    held, collections = {member.name for member in members(state)}, tuple(collection_prefixes(state))
    for name in stored:
        if name.startswith(collections) and not any(f"{name}.".startswith(f"{own}.") for own in held):
            raise ValueError(f"{os.fspath(path)} holds '{name}', which the state lacks: allocate it first")


def _read(path: str | os.PathLike[str]) -> dict[str, Quantity | str]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {os.fspath(path)}")
    library = import_extra("netCDF4")
    try:
        with library.Dataset(Path(path).resolve()) as file:
            version = vars(file).get(_FORMAT, FORMAT_VERSION)
            if version != FORMAT_VERSION:
                raise ValueError(f"it has format {version}, and this Isotach reads format {FORMAT_VERSION}")
            return {
                vars(variable).get("member", name): _read_variable(file, variable)
                for name, variable in file.variables.items()
                if variable.dtype is not str or not variable.ndim
                if variable.dtype != "S1"
            }
    except (OSError, RuntimeError, ValueError) as error:
        raise ValueError(f"cannot restore from {os.fspath(path)}: {error}") from error


def _read_array(variable: Any, dtype: str | None) -> Any:
    if dtype is None:  # another tool wrote it, perhaps packed or with gaps
        values = variable[...]
        if vars(variable).get("dtype") == "bool":  # xarray's convention
            return np.asarray(values, bool)
        return np.ma.filled(values, np.nan) if values.dtype.kind == "f" else np.asarray(values)
    variable.set_auto_maskandscale(False)
    values = np.asarray(variable[...])
    return values.view(dtype)[..., 0] if np.dtype(dtype).kind == "c" else values.view(dtype)


def _read_variable(file: Any, variable: Any) -> Quantity | str:
    if variable.dtype is str:
        return str(variable[...])
    attributes = vars(variable)
    dtype = attributes.get("member_dtype")
    interior = _read_array(variable, dtype)
    dims = attributes["member_dims"].splitlines() if "member_dims" in attributes else variable.dimensions
    attrs = {key: text for key, text in attributes.items() if key not in _OWN_ATTRIBUTES}
    units = str(attributes.get("units", ""))
    halos = file.groups[_HALOS].variables if _HALOS in file.groups else {}
    if variable.name not in halos:
        return Quantity(interior, dims, units, attrs=attrs)
    origin = np.atleast_1d(attributes["halo_before"])
    data = np.empty(origin + interior.shape + attributes["halo_after"], interior.dtype)
    quantity = Quantity(data, dims, units, origin.tolist(), interior.shape, attrs=attrs)
    quantity.field = interior
    data[_halo_mask(quantity)] = _read_array(halos[variable.name], dtype)
    return quantity


def _change(member: Member, stored: dict[str, Quantity | str], path: Any) -> Callable[[], None]:
    """What restores one member, once it is known that it can."""
    where = f"'{member.name}' in {os.fspath(path)}"
    if member.name not in stored:
        raise ValueError(f"there is no {where}")
    source, held = stored[member.name], member.value
    if isinstance(held, date):
        if not isinstance(source, str):
            raise ValueError(f"{where} is not a date")
        return partial(member.replace, type(held).fromisoformat(source))
    if not isinstance(held, Quantity | np.ndarray):
        if isinstance(source, str) != isinstance(held, str) or np.ndim(source):
            raise ValueError(f"{where} is not a single {type(held).__name__}")
        value = source if isinstance(source, str) else source.data[()]
        is_python = isinstance(value, np.generic) and not isinstance(held, np.generic)
        return partial(member.replace, value.item() if isinstance(value, np.generic) and is_python else value)
    target = as_quantity(member)
    if isinstance(source, str):
        raise TypeError(f"{where} is text, not an array")
    if isinstance(held, Quantity):
        source = _in_order_of(held, source, where)
    if source.extent != target.extent:
        raise ValueError(f"{where} has the shape {source.extent}, but the state's has {target.extent}")
    if source.dtype.name != target.dtype.name:
        raise TypeError(f"{where} is {source.dtype}, but the state's is {target.dtype}")
    if not target.data.flags.writeable:
        raise ValueError(f"'{member.name}' is read-only")
    if (source.shape, source.origin) == (target.shape, target.origin):
        return partial(np.copyto, target.data, source.data)
    return partial(np.copyto, target.field, source.field)


def _in_order_of(held: Quantity, source: Quantity, where: str) -> Quantity:
    if source.units and held.units and source.units != held.units:
        raise ValueError(f"{where} has the units {source.units!r}, but the state's has {held.units!r}")
    if sorted(source.dims) != sorted(held.dims):
        raise ValueError(f"{where} has the dims {source.dims}, but the state's has {held.dims}")
    return source.transpose(held.dims)


def _optional(member: Member, stored: dict[str, Quantity | str]) -> Any:
    """What the file holds for a member that is None now, if anything."""
    if not dataclasses.is_dataclass(member.owner):
        return None
    field = next(field for field in dataclasses.fields(member.owner) if field.name == member.key)
    return _rebuilt(type(member.owner), field, member.name, stored)


def _rebuilt(owner: type, field: dataclasses.Field[Any], name: str, stored: dict[str, Quantity | str]) -> Any:
    kind, _ = declared_type(owner, field)
    if (source := stored.get(name)) is not None:
        if isinstance(source, str) or "dims" in field.metadata or kind is Quantity:
            return source
        return source.data if source.ndim else source.data.item()
    if not any(key.startswith(f"{name}.") for key in stored):
        return None
    if kind is None or not dataclasses.is_dataclass(kind):
        raise ValueError(f"the file holds members of '{name}', which is None: allocate it first")
    values = {
        inner: _rebuilt(kind, inner, f"{name}.{inner.name}", stored) for inner in dataclasses.fields(kind)
    }
    for inner, value in values.items():
        if value is None and inner.default is inner.default_factory is dataclasses.MISSING:
            raise ValueError(
                f"the file holds only some members of '{name}', which is None: allocate it first"
            )
    return kind(**{inner.name: value for inner, value in values.items() if value is not None})
