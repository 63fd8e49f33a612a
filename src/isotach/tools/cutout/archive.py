"""Cutout files: zip archives of `cutout.json` and `.npy` arrays. docs/tools.md describes the format."""

from __future__ import annotations

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import repeat
from math import prod
from typing import IO, Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from isotach import backends
from isotach.cache import scratch
from isotach.errors import Location
from isotach.ir import Allocate, Assign, Expr, Kernel, Program, Require, serial, visit
from isotach.ir.types import BOOL, DTYPES, FLOATS, ITEMSIZE, integer_limits
from isotach.runtime import layout
from isotach.runtime.plan import with_locations
from isotach.tools.cutout.blobs import BlobStore, Stored
from isotach.tools.cutout.reproducer import Reproducer, Slot, block_sizes

FORMAT = "isotach-cutout"
VERSION = 1
MANIFEST = "cutout.json"

_T = TypeVar("_T")
_DOUBLE = struct.Struct(">d")
_LARGEST_MANIFEST = 1 << 26
_LARGEST_HEADER = 1 << 12
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, RuntimeError),
    *(KeyError, TypeError, ValueError, OverflowError, OSError),
)


class _Refusal(Exception):
    """A sound file that cannot be used."""


def write(reproducer: Reproducer, path: str | os.PathLike[str]) -> None:
    members = dict.fromkeys([*reproducer.before.values(), *reproducer.after.values()])
    files = {stored: f"arrays/{number}.npy" for number, stored in enumerate(members)}
    manifest = _manifest(reproducer, files)
    with scratch.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest), zipfile.ZIP_DEFLATED)
        for stored, name in files.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, stored.load(), allow_pickle=False)


def _manifest(reproducer: Reproducer, files: Mapping[Stored, str]) -> dict[str, Any]:
    def file(values: Mapping[str, Stored], path: str) -> str | None:
        return files[values[path]] if path in values else None

    place = reproducer.location
    return {
        "format": FORMAT,
        "version": VERSION,
        "location": place and [place.file, place.line],
        "backend": reproducer.backend,
        "fma": reproducer.fma,
        "size_class": reproducer.size_class,
        "scalars": {
            name: _DOUBLE.pack(value).hex() if type(value) is float else value
            for name, value in reproducer.scalars.items()
        },
        "arrays": [
            slot._asdict()
            | {"before": file(reproducer.before, slot.path), "after": file(reproducer.after, slot.path)}
            for slot in reproducer.slots
        ],
        "program": serial.to_data(reproducer.program),
    }


def read(path: str | os.PathLike[str], max_bytes: int | None) -> Reproducer:
    """Sizes are checked against the manifest and the limit before any array is unpacked."""
    if max_bytes is None:
        max_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, max_bytes)
        except _Refusal as refusal:
            raise ValueError(f"{os.fspath(path)} {refusal}") from None
        except _UNREADABLE as error:
            why = f"{error} is missing" if type(error) is KeyError else str(error) or "it ends too soon"
            raise ValueError(f"{os.fspath(path)} is damaged, or is no cutout: {why}") from None


def _read(archive: zipfile.ZipFile, max_bytes: int) -> Reproducer:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if sizes[MANIFEST] > _LARGEST_MANIFEST:
        raise _Refusal(f"is too large: its {MANIFEST} has {sizes[MANIFEST]:,} bytes")
    with archive.open(MANIFEST) as stream:
        manifest = _typed(json.loads(stream.read(_LARGEST_MANIFEST + 1)), dict)
    _expect(manifest.get("format") == FORMAT, f"{MANIFEST} describes something else")
    if type(manifest["version"]) is not int or manifest["version"] != VERSION:
        raise _Refusal(
            f"is a cutout of version {manifest['version']!r}; this Isotach reads version {VERSION}"
        )
    rows = [_typed(row, dict) for row in _typed(manifest["arrays"], list)]
    slots = tuple(map(_slot, rows))
    needed = max(sum(sizes.values()), sum(block_sizes(slots).values()))
    if needed > max_bytes:
        raise _Refusal(
            f"is too large: it needs {needed:,} bytes, and the limit is {max_bytes:,}. "
            "Raise that with max_bytes, or --max-size."
        )
    uses = [
        (side, slot, row[side]) for slot, row in zip(slots, rows, strict=True) for side in ("before", "after")
    ]
    uses = [(side, slot, _typed(name, str)) for side, slot, name in uses if name is not None]
    for _, slot, name in uses:
        header = sizes[name] - prod(slot.stored_shape) * ITEMSIZE[slot.dtype]
        _expect(
            0 < header <= _LARGEST_HEADER,
            f"{name} has the wrong size, {sizes[name]:,} bytes, for '{slot.path}'",
        )
    for name in sizes.keys() - {MANIFEST, *(name for _, _, name in uses)}:
        _expect(name.endswith("/"), f"{MANIFEST} does not list {name!r}")
    reproducer = _described(manifest, slots)
    blobs = BlobStore()
    values: dict[str, dict[str, Stored]] = {"before": {}, "after": {}}
    for side, slot, name in uses:
        with archive.open(name) as stream:
            values[side][slot.path] = blobs.add(_array(stream, name, slot))
    return reproducer._replace(before=values["before"], after=values["after"])


def _expect(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _typed(value: Any, kind: type[_T]) -> _T:
    _expect(type(value) is kind, f"{MANIFEST} has {type(value).__name__} in place of {kind.__name__}")
    return value  # type: ignore[no-any-return]


def _slot(row: dict[str, Any]) -> Slot:
    path, buffer = _typed(row["path"], str), row["buffer"]
    shape, strides = (tuple(_typed(n, int) for n in _typed(row[key], list)) for key in ("shape", "strides"))
    _expect(row["dtype"] in DTYPES, f"'{path}' has an unknown dtype")
    _expect(len(shape) == len(strides) and min(shape, default=0) >= 0, f"'{path}' has no valid shape")
    where = _typed(row["block"], int), _typed(row["offset"], int)
    slot = Slot(path, None if buffer is None else _typed(buffer, str), row["dtype"], shape, strides, *where)
    _expect(min(slot.offset, layout.span(slot.view)[0]) >= 0, f"'{path}' starts before its memory")
    return slot


def _described(manifest: dict[str, Any], slots: tuple[Slot, ...]) -> Reproducer:
    program = serial.from_data(manifest["program"])
    _check_fit(program, slots)
    place, size_class = manifest["location"], manifest["size_class"]
    location = None
    if place is not None:
        file, line = place
        location = Location(_typed(file, str), _typed(line, int))
    _expect(manifest["backend"] in backends.NAMES, "it names an unknown backend")
    saved = _typed(manifest["scalars"], dict)
    return Reproducer(
        replace(program, body=with_locations(program.body, repeat(location))),
        location,
        manifest["backend"],
        _typed(manifest["fma"], bool),
        None if size_class is None else _typed(size_class, int),
        slots,
        {var.value: _number(var, saved[var.value]) for var in program.scalars},
        {},
        {},
    )


def _check_fit(program: Program, slots: tuple[Slot, ...]) -> None:
    plain = all(isinstance(stmt, Kernel | Assign | Allocate | Require) for stmt in program.body)
    _expect(plain and not program.objects, "its program holds more than kernels")
    _expect(len({slot.path for slot in slots}) == len(slots), "two arrays have one path")
    wanted = {buffer.name: buffer for buffer in program.buffers if buffer.kind == "argument"}
    bound = [slot for slot in slots if slot.buffer is not None]
    _expect(sorted(str(slot.buffer) for slot in bound) == sorted(wanted), "its arrays are not its program's")
    touched = set(visit.buffers_accessed(program.body))
    for slot in bound:
        buffer = wanted[str(slot.buffer)]
        fits = (buffer.dtype, buffer.rank) == (slot.dtype, len(slot.shape))
        if fits and buffer.dense and buffer.order and buffer.name in touched:
            fits = layout.is_dense(slot.view, buffer.order)
        _expect(fits, f"'{slot.path}' does not fit the program")


def _number(var: Expr, saved: Any) -> bool | int | float:
    if var.dtype in FLOATS:
        return float(_DOUBLE.unpack(bytes.fromhex(_typed(saved, str)))[0])
    if var.dtype == BOOL:
        return _typed(saved, bool)
    low, high = integer_limits(var.dtype)
    _expect(low <= _typed(saved, int) <= high, f"'{var.value}' does not fit {var.dtype}")
    return int(saved)


def _array(stream: IO[bytes], name: str, slot: Slot) -> np.ndarray[Any, Any]:
    _expect(npy.read_magic(stream) == (1, 0), f"{name} has an unknown version of the .npy format")
    try:
        shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
    except Exception:
        raise ValueError(f"{name} has no valid header") from None
    _expect((shape, dtype.name) == (slot.stored_shape, slot.dtype), f"{name} does not hold '{slot.path}'")
    size = prod(shape) * dtype.itemsize
    # Reading on to the end is what makes the archive compare its checksum.
    data = stream.read(size + 1)
    _expect(len(data) == size, f"{name} has the wrong size")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
    return array.astype(slot.dtype, copy=False)
