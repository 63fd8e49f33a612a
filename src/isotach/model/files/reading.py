"""A NetCDF file's variables, as xarray decodes them. Our attributes only add what the file leaves open."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from isotach import labels
from isotach.model.files import classic, netcdf
from isotach.model.files.parts import Part
from isotach.model.quantity import import_extra


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    classic.require_whole(path)
    try:
        file = import_extra("netCDF4").Dataset(path)
    except OSError as error:
        if (error.errno or 0) > 0:  # the system's, not the library's
            raise
        raise ValueError(f"it is truncated, damaged or not NetCDF ({error.strerror})") from None
    with file:
        yield Source(file)


class Source:
    def __init__(self, file: Any) -> None:
        self.version = vars(file).get(netcdf.RESTART_FORMAT)
        if self.version not in (None, 1, netcdf.RESTART_VERSION):
            raise ValueError(
                f"it has format {self.version}, and this Isotach reads up to {netcdf.RESTART_VERSION}"
            )
        self.structure: dict[str, Any] = json.loads(vars(file).get(netcdf.STRUCTURE, "{}"))
        self._file = file
        self._store = import_extra("xarray").backends.NetCDF4DataStore(file)
        # The variables that may be each member. Names come first: xarray copies `member` to its results.
        self.names: dict[str, list[str]] = {}
        for name, variable in file.variables.items():
            member = str(vars(variable).get("member", name))
            self.names.setdefault(member if netcdf.is_spelling(name, member) else name, []).append(name)

    def stored(self, member: str) -> Stored:
        names = [member] if member in self.names[member] else self.names[member]
        if len(names) > 1:
            raise ValueError(f"it is ambiguous which of the variables {names} is '{member}'")
        raw = self._file.variables[names[0]]
        rim = self._file[netcdf.HALOS].variables.get(raw.name) if netcdf.HALOS in self._file.groups else None
        for variable in (raw, rim):
            if variable is not None and isinstance(variable.chunking(), list):
                variable.set_var_chunk_cache(1)  # the caches would add up to many fields
        # Each is decoded alone, so that an unrelated one cannot get in the way.
        decoded = import_extra("xarray").conventions.decode_cf_variable(
            raw.name,
            self._store.open_store_variable(raw.name, raw),
            decode_times=False,
            decode_timedelta=False,
        )
        return Stored(member, decoded, raw, rim)


class Stored:
    """One variable, which is read only where it is needed."""

    def __init__(self, member: str, variable: Any, raw: Any, rim: Any) -> None:
        self.variable, self.attrs, self._raw, self._rim = variable, variable.attrs, raw, rim
        self.what = f"'{member}' in the file"
        self.units = str(self.attrs.get("units", ""))
        self.has_fill = any(key in variable.encoding for key in ("_FillValue", "missing_value"))
        self.saved_dims = str(self.attrs.get("member_dims", "")).splitlines()
        self._is_half = self.attrs.get("member_dtype") == "float16"
        self._is_packed = any(key in variable.encoding for key in ("scale_factor", "add_offset"))
        variable.dims = dims = tuple(self._meaning(n, dim) for n, dim in enumerate(variable.dims))
        if len({*dims}) < len(dims):
            raise ValueError(f"{self.what} is ambiguous: its dimensions {dims} name one twice")
        self.sizes: dict[str, int] = dict(variable.sizes)
        self._is_complex = bool(self.sizes.pop(netcdf.REAL_IMAG, 0))
        self.dtype = self._numbers(np.empty((0, 2), variable.dtype)).dtype

    def _meaning(self, place: int, dim: str) -> str:
        """The name that a dimension stands for, where it had to be spelt otherwise."""
        known = [*self.saved_dims, netcdf.REAL_IMAG]
        options = [name for name in (*known[place : place + 1], *known) if netcdf.is_spelling(dim, name)]
        return dim if dim in known or not options else options[0]

    def _numbers(self, values: Any) -> Any:
        """The reverse of `storable`."""
        if self._is_half and values.dtype == np.int16:  # format 1 stored the bits
            return values.view(np.float16)
        if self._is_complex:
            pairs = np.ascontiguousarray(values, np.result_type(values.dtype, np.float32))
            return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]
        return values

    def halo(self, dims: list[str]) -> tuple[list[int], ...] | None:
        """The widths of the halo that the file has for it, unless it has been rearranged or packed since."""
        if self._rim is None or dims != self.saved_dims or self._is_packed or "halo_before" not in self.attrs:
            return None
        return tuple(np.ravel(self.attrs[key]).tolist() for key in ("halo_before", "halo_after"))

    def arranged(self, wanted: tuple[str, ...], is_named: bool) -> list[str]:
        """Its dimensions in the order wanted, less others of length one. A bare array may go by position."""
        for names in (wanted, self.saved_dims):
            known = {*map(labels.canonical, names)}
            dims = [dim for dim, size in self.sizes.items() if size != 1 or labels.canonical(dim) in known]
            if is_named or (len(names) == len(wanted) and known == {*map(labels.canonical, dims)}):
                if len(dims) > len(wanted):
                    raise ValueError(
                        f"{self.what} is ambiguous: it has the sizes {self.sizes}, for the dims {wanted}"
                    )
                return [dims[n] for n in labels.axis_order(dims, names, self.what)]
        dims = list(self.sizes)
        while len(dims) > len(wanted) and self.sizes[dims[0]] == 1:
            del dims[0]
        return [dims[n] for n in labels.axis_order(dims, wanted, self.what, is_strict=False)]

    def read(self, dims: list[str], box: tuple[slice, ...] | None = None) -> Any:
        spans = dict(zip(dims, box or [slice(None)] * len(dims), strict=True))
        chosen = self.variable.isel({dim: spans.get(dim, 0) for dim in self.sizes})
        order = [chosen.dims.index(dim) for dim in dims + [netcdf.REAL_IMAG] * self._is_complex]
        return self._numbers(chosen.values.transpose(order))

    def pieces(self, part: Part, dims: list[str]) -> Iterator[tuple[Any, Any]]:
        """What the file has for a rank's part: indices into that, and values."""
        if self.halo(dims) == part.halo and self._rim.shape[0] == part.rim_size:
            self._rim.set_auto_maskandscale(False)
            indices, places = part.rim()
            rim = self._numbers(self._rim[...])[places]
            yield indices, rim.astype(bool) if self.dtype.kind == "b" else rim
        for runs in itertools.product(*(axis.taken() for axis in part.axes)):
            yield (*(here for here, _ in runs), ...), self.read(dims, tuple(whole for _, whole in runs))

    def converted(self, values: Any, dtype: Any) -> Any:
        """In the state's dtype, if that loses nothing that the file has."""
        if values.dtype == dtype:
            return values
        stored = np.dtype(self._raw.dtype) if values.dtype.kind in "iuf" else values.dtype
        if stored.kind in "fc" and dtype.kind in "fc" and np.can_cast(stored, dtype):
            return values.astype(dtype)
        # xarray chooses the type of unpacked values, and may narrow or widen integers as it writes.
        if stored.kind in "iu" or (self._is_half and dtype == np.float16):
            with np.errstate(all="ignore"):
                result = values.astype(dtype)
                is_exact = np.array_equal(result.real.astype(values.dtype), values, equal_nan=True)
            is_rounded = self._is_packed and dtype.kind == "f" and np.can_cast(stored, dtype)
            if is_rounded or (is_exact and np.array_equal(result.real < 0, values < 0)):
                return result
            raise TypeError(f"{self.what} has values that are missing or do not fit in the state's {dtype}")
        raise TypeError(f"{self.what} is {values.dtype}, but the state's is {dtype}")
