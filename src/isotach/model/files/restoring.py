"""Restoring a state from a file. Everything is read and checked, on all ranks, before anything is changed."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach import labels, log
from isotach.backends.gpu import transfers
from isotach.model.files import netcdf, reading, values
from isotach.model.files.parts import Part, Ranks, horizontal, is_numeric_array, parts_of
from isotach.model.files.saving import is_kept, kept
from isotach.model.members import SCALARS, Member, children, declared_type, has_children
from isotach.model.quantity import Quantity, import_extra

if TYPE_CHECKING:
    from isotach.distributed import Decomposition

_DURATIONS = (dt.timedelta, np.timedelta64)


def restore(state: Any, path: str | os.PathLike[str], grid: Decomposition | None) -> None:
    ranks = Ranks(grid)
    parts = parts_of(ranks, [member for member in kept(state) if is_numeric_array(member.value)])
    with ExitStack() as stack:

        def plan() -> _Plan:
            if not Path(path).is_file():
                raise FileNotFoundError(f"there is no file {os.fspath(path)}")
            with _blaming(f"cannot restore from {os.fspath(path)}"):
                made = _Plan(stack.enter_context(reading.opened(Path(path).resolve())), parts, grid)
                made.container(state, "")
            if made.left:
                message = f"{os.fspath(path)} does not hold {', '.join(made.left)}, which stay as they are."
                log.warn_once(message, message)
            return made

        changes = ranks.each(plan).changes
        ranks.each(lambda: [change() for change in changes])


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{what}: {error}") from None
    except (RuntimeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{what}: it is damaged or does not suit the state ({error!r})") from error


class _Plan:
    """Each method gives the value that a member is to have, and notes what must be changed in place."""

    def __init__(self, source: reading.Source, parts: dict[str, Part], grid: Decomposition | None) -> None:
        self.source, self.parts, self.grid = source, parts, grid
        self.changes: list[Callable[[], object]] = []
        self.left: list[str] = []

    def member(self, member: Member) -> Any:
        name, held = member.name, member.value
        if not is_kept(member):
            return held
        if held is None:
            return self.new(name, type(member.owner), member.key)
        if name not in self.source.names and self.source.structure.get(name, ()) is None:
            if is_numeric_array(held) or has_children(held):
                raise ValueError(f"there is no '{name}': it was None when the file was saved")
            return None
        if has_children(held):
            return self.container(held, f"{name}.")
        if name not in self.source.names:
            # Neither format 1 nor `to_xarray` has any other kind of member.
            is_basic = isinstance(held, (*SCALARS, dt.date)) and not isinstance(member.owner, tuple)
            if self.source.version == netcdf.RESTART_VERSION or is_basic or name in self.parts:
                raise ValueError(f"there is no '{name}' among its variables: {', '.join(self.source.names)}")
            self.left.append(name)
            return held
        stored = self.source.stored(name)
        if name in self.parts or isinstance(held, int | float | complex | np.inexact):
            labels.require_units(stored.units, member.attrs.get("units", ""), stored.what)
        if name in self.parts:
            # The first reading is only a check. To keep its values would double the state's memory.
            self.fill(name, held, self.parts[name], stored, is_trial=True)
            self.changes.append(partial(self.fill, name, held, self.parts[name], stored))
            return held
        with _blaming(stored.what):
            value = _single(stored, held, type(held))
            if isinstance(held, values.GENERATORS):
                self.changes.append(values.rewinder(held, value))
            elif isinstance(held, np.ndarray):
                if value.shape != held.shape or not np.can_cast(value.dtype, held.dtype):
                    raise ValueError(f"it is {value.dtype}{value.shape}, not {held.dtype}{held.shape}")
                np.copyto(held, held)  # raises if it is read-only
                self.changes.append(partial(np.copyto, held, value))
            else:
                return value
        return held

    def container(self, held: Any, prefix: str) -> Any:
        items = children(held, prefix)
        if type(held) is tuple and (keys := self.source.structure.get(prefix[:-1], [0, None])[1]) is not None:
            items = children((*held, *(None for _ in keys))[: len(keys)], prefix)
        if not dataclasses.is_dataclass(held):
            # A tracer that the file holds must not vanish because the state's dict is still empty.
            own = tuple(f"{item.name}." for item in items)
            empty = [name for name, entry in self.source.structure.items() if not entry or entry[1] == []]
            for name in (*self.source.names, *empty):
                if name.startswith(prefix) and not f"{name}.".startswith(own):
                    raise ValueError(f"it holds '{name}', which the state lacks: allocate it first")
        restored = [self.member(item) for item in items]
        if isinstance(held, tuple):
            is_same = [*map(id, restored)] == [*map(id, held)]
            return held if is_same else getattr(held, "_make", type(held))(restored)
        pairs = zip(items, restored, strict=True)
        self.changes += (partial(item.replace, value) for item, value in pairs if value is not item.value)
        return held

    def fill(self, name: str, held: Any, part: Part, stored: reading.Stored, is_trial: bool = False) -> None:
        dims = stored.arranged(part.dims, isinstance(held, Quantity))
        halo = stored.halo(dims)
        # A bare array that was saved with a grid has a halo, which only the file knows of.
        if halo and len(dims) == len(part.dims) and not (isinstance(held, Quantity) or part.is_split):
            extent = np.subtract(part.data.shape, np.sum(halo, axis=0)).clip(0)
            if extent.tolist() == [stored.sizes[dim] for dim in dims]:
                part = Part.of(Quantity(part.data, part.dims, "", halo[0], extent))
        shape, wanted = tuple(stored.sizes[dim] for dim in dims), tuple(part.sizes.values())
        if stored.dtype.kind not in "biufc":
            raise TypeError(f"{stored.what} is text, not an array")
        if shape != wanted:
            raise ValueError(f"{stored.what} has the shape {shape}, but the state's has {wanted}")
        if not labels.is_writeable(part.data):
            raise ValueError(f"'{name}' is read-only")
        data = part.on_host()
        is_masked = isinstance(held, np.ma.MaskedArray)
        mask = np.zeros(data.shape if is_masked or f"{name}.mask" in self.source.names else (), bool)
        if has_mask := f"{name}.mask" in self.source.names:
            self.fill(
                f"{name}.mask",
                Quantity(mask, part.dims) if isinstance(held, Quantity) else mask,
                dataclasses.replace(part, data=mask),
                self.source.stored(f"{name}.mask"),
            )
            if mask.any() and not is_masked:
                raise TypeError(f"'{name}' has masked points, and the state's is not a masked array")
        for index, piece in stored.pieces(part, dims):
            if is_masked and stored.has_fill and not has_mask:
                mask[index] = np.isnan(piece)
                piece = np.where(mask[index], piece.dtype.type(0), piece)
            piece = stored.converted(piece, data.dtype)
            if not is_trial:
                data[index] = piece
        if is_masked and not is_trial:
            is_hard = held.hardmask
            held.soften_mask().mask = mask
            if is_hard:
                held.harden_mask()
            if "member_fill" in stored.attrs:
                fill = np.ravel(stored.attrs["member_fill"])
                held.fill_value = complex(*fill) if fill.size == 2 else fill[0]
        if data is not part.data and not is_trial:
            transfers.assign(part.data, data)

    def new(self, name: str, owner: type = object, key: Any = None) -> Any:
        """What the file holds for a member that is None now, if anything."""
        field = getattr(owner, "__dataclass_fields__", {}).get(key)
        cls: type[Any] = (declared_type(owner, field)[0] if field else None) or object
        if name in self.source.names:
            stored = self.source.stored(name)
            is_quantity = cls is Quantity or bool(field and "dims" in field.metadata)
            is_array = stored.sizes and not issubclass(cls, (*SCALARS, *_dates(), *_DURATIONS))
            kind = stored.attrs.get("member_type", "Quantity" if is_quantity else is_array and "ndarray")
            if kind in ("Quantity", "ndarray") and stored.dtype.kind in "biufc":
                return self.new_array(name, stored, kind == "Quantity", field.metadata if field else {})
            with _blaming(stored.what):
                return _single(stored, None, cls)
        kind, keys = self.source.structure.get(name) or (None, None)
        if keys is not None:
            items = {key: self.new(f"{name}.{key}") for key in keys}
            return items if kind == "dict" else (list if kind == "list" else tuple)(items.values())
        if kind is None and not any(other.startswith(f"{name}.") for other in self.source.names):
            return None
        if hasattr(cls, "_fields"):
            return cls(*(self.new(f"{name}.{n}") for n in range(len(cls._fields))))
        if not dataclasses.is_dataclass(cls) or kind not in (None, cls.__name__):
            raise ValueError(f"it holds members of '{name}', which is None: allocate it first")
        found = {}
        for inner in dataclasses.fields(cls):
            value = self.new(f"{name}.{inner.name}", cls, inner.name)
            if value is not None or f"{name}.{inner.name}" in self.source.structure:
                found[inner] = value
            elif inner.init and inner.default is inner.default_factory is dataclasses.MISSING:
                raise ValueError(f"it holds only some members of '{name}', which is None: allocate it first")
        made = cls(**{inner.name: value for inner, value in found.items() if inner.init})
        for inner, value in found.items():
            object.__setattr__(made, inner.name, value)
        return made

    def new_array(self, name: str, stored: reading.Stored, is_quantity: bool, declared: Any) -> Any:
        wanted = declared.get("dims", stored.saved_dims or stored.sizes)
        wanted = (wanted,) if isinstance(wanted, str) else tuple(wanted)
        dims = stored.arranged(wanted, is_quantity)
        wanted = wanted if is_quantity else tuple(dims)
        labels.require_units(stored.units, declared.get("units", ""), stored.what)
        extent, origin = [stored.sizes[dim] for dim in dims], [0] * len(dims)
        for n, dim in enumerate(wanted):
            if self.grid is not None and (axis := horizontal(dim)) is not None:
                extent[n], origin[n] = self.grid.extent[axis] + labels.is_interface(dim), self.grid.halo
        before, after = stored.halo(dims) or (origin, origin)
        is_saved = stored.dtype.kind != "f" or stored.attrs.get("member_dtype") == "float16"
        dtype = declared.get(
            "dtype", stored.attrs.get("member_dtype", stored.dtype) if is_saved else stored.dtype
        )
        data = np.zeros([sum(widths) for widths in zip(before, extent, after, strict=True)], dtype)
        attrs = {key: text for key, text in stored.attrs.items() if not key.startswith(("member", "halo_"))}
        quantity = Quantity(
            data, wanted, attrs.pop("units", declared.get("units", "")), before, extent, attrs=attrs
        )
        made = quantity if is_quantity else np.ma.array(data) if f"{name}.mask" in self.source.names else data
        self.fill(name, made, Part.of(quantity, self.grid), stored)
        return made


def _single(stored: reading.Stored, held: Any, cls: Any) -> Any:
    """A value that is no array of numbers. Where the file does not give its class, it gets `cls`."""
    if any(size != 1 for size in stored.sizes.values()):
        raise ValueError(f"it has the sizes {stored.sizes}, but the state's is a single value")
    value, kind = stored.read([])[()], stored.attrs.get("member_type")
    value = value.decode() if isinstance(value, bytes) else str(value) if isinstance(value, str) else value
    if isinstance(value, str) and kind is not None:
        value = values.decode(kind, value, cls)
    elif issubclass(cls, enum.Enum):
        value = cls(value if isinstance(value, str) else value.item())
    elif isinstance(value, str):
        value = cls.fromisoformat(value) if issubclass(cls, dt.date) else value  # as format 1 has dates
    elif issubclass(cls, _dates()):
        value = _date(stored, cls, getattr(held, "tzinfo", None))
    elif issubclass(cls, _DURATIONS):
        span = import_extra("pandas").Timedelta(value.item(), stored.units or "no units")
        value = {dt.timedelta: span.to_pytimedelta(), np.timedelta64: span.asm8}.get(cls, span)
    elif kind == "number" or (kind != "scalar" and not isinstance(held, np.generic)):
        value = value.item()
        is_whole = isinstance(value, int | float) and value % 1 == 0
        if (
            is_whole
            and cls in (bool, int, float)
            and "member_dtype" not in stored.attrs
            and cls(value) == value
        ):
            value = cls(value)
    elif kind != "scalar" or value.dtype.kind != "f" or stored.attrs.get("member_dtype") == "float16":
        value = stored.converted(np.asarray(value), np.dtype(stored.attrs.get("member_dtype", cls)))[()]
    if held is not None and _family(value) != _family(held):
        raise ValueError(f"it is a {values.kind_of(value)}, but the state's is a {values.kind_of(held)}")
    return value


def _dates() -> tuple[type, ...]:
    return dt.date, np.datetime64, import_extra("cftime").datetime


def _date(stored: reading.Stored, cls: type, zone: dt.tzinfo | None) -> Any:
    """A CF time, in that class if it has the file's calendar."""
    is_cftime = issubclass(cls, import_extra("cftime").datetime)
    coder = import_extra("xarray").coders.CFDatetimeCoder(use_cftime=is_cftime or None, time_unit="s")
    date = coder.decode(stored.variable.load()).values.ravel()[0]
    if isinstance(date, np.number):
        raise ValueError(f"it is no date: its units are {stored.units!r}")
    if not isinstance(date, np.datetime64) or cls is np.datetime64:
        return date
    stamp = import_extra("pandas").Timestamp(date)
    if zone:
        stamp = stamp.tz_localize("UTC").tz_convert(zone)
    return stamp.date() if cls is dt.date else stamp.to_pydatetime() if cls is dt.datetime else stamp


def _family(value: Any) -> str:
    """One kind of number may take another's place, as it does while a model runs."""
    kind = values.kind_of(value)
    if isinstance(value, enum.Enum | np.timedelta64) or not isinstance(value, SCALARS):
        return kind
    return "str" if isinstance(value, str) else "number"
