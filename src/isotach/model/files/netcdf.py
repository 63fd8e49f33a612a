"""What restarts and histories share: how members become variables, and how a file takes another's place."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from isotach.model.members import Member

RESTART_FORMAT, RESTART_VERSION = "isotach_format", 2
# The group that holds what surrounds each interior, flattened; the attribute that lists containers and Nones.
HALOS, STRUCTURE = "halos", "isotach_structure"
REAL_IMAG = "real_imag"
_CHUNK_BYTES = 1 << 20
# These say how values were stored in some other file. Copied to ours, they would change what is read.
_ENCODING = re.compile(
    r"_.*|member(_.*)?|halo_(before|after)|scale_factor|add_offset|missing_value|valid_(min|max|range)"
    r"|dtype|coordinates|NAME|CLASS|(DIMENSION|REFERENCE)_LIST"
)


def destination(path: str | os.PathLike[str]) -> Path:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {target}: it is not a regular file")
    return target


@contextmanager
def published(target: Path) -> Iterator[Path]:
    """A sibling to write, which takes the file's place and permissions once it is safely on disk."""
    draft = target.with_name(f".{secrets.token_hex(8)}.nc.partial")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb") as written:
            if target.exists():
                for owners in ((-1, target.stat().st_gid), (target.stat().st_uid, -1)):
                    with suppress(OSError):  # not everyone may give a file away
                        os.chown(draft, *owners)
                shutil.copystat(target, draft)  # with access lists
                os.utime(draft)
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _legal(name: str) -> str:
    return re.sub(r"^\W|[^\w.+-]", "_", name).encode()[:200].decode(errors="ignore") or "_"


def is_spelling(name: str, wanted: str) -> bool:
    """Whether `name` may be what `wanted` had to be called in a file. Format 1 kept to ASCII."""
    spellings = unicodedata.normalize("NFC", wanted), re.sub(r"[^\0-\x7f]", "_", wanted)
    return any(name.rstrip("_") == _legal(spelling).rstrip("_") for spelling in spellings)


def free_name(wanted: str, file: Any) -> str:
    name = _legal(unicodedata.normalize("NFC", wanted))
    while name in file.variables or name in file.dimensions or name in file.groups:
        name += "_"
    return name


def dimension(file: Any, wanted: str, size: int) -> str:
    for name, held in file.dimensions.items():
        if name.rstrip("_") == _legal(wanted).rstrip("_") and len(name) >= len(wanted) and len(held) == size:
            return str(name)
    return str(file.createDimension(free_name(wanted, file), size).name)


def chunk_shape(shape: Sequence[int], dtype: Any) -> tuple[int, ...]:
    """The pieces in which a field is stored, and in which it travels between ranks."""
    room, chunks = _CHUNK_BYTES // dtype.itemsize, []
    for size in reversed(shape):
        count = max(-(-size // room), 1)
        chunks.append(max(-(-size // count), 1))
        room = room // chunks[-1] if count == 1 else 1
    return tuple(reversed(chunks))


def storable(values: Any) -> Any:
    """In a dtype that NetCDF has. Complex numbers gain a last dimension."""
    dtype = {"bool": "i1", "float16": "f4"}.get(values.dtype.name, values.dtype.name)
    values = np.asarray(values, dtype, order="C")
    return values[..., None].view(values.real.dtype) if values.dtype.kind == "c" else values


def define(
    file: Any, name: str, sizes: dict[str, int], dtype: Any, records: tuple[str, ...] = (), **options: Any
) -> Any:
    """A variable for `storable` values, after any dimension of records."""
    chunks = (*(1 for _ in records), *chunk_shape(list(sizes.values()), dtype))
    if dtype.kind == "c":
        sizes, chunks = sizes | {REAL_IMAG: 2}, (*chunks, 2)
    dims = (*records, *(dimension(file, dim, size) for dim, size in sizes.items()))
    stored = storable(np.empty(0, dtype)).dtype
    # A cache for each variable would add up to many fields.
    layout = {"chunksizes": chunks, "chunk_cache": 1, **options} if sizes else {}
    name = name if dims == (name,) and name not in file.variables else free_name(name, file)
    variable = file.createVariable(
        name, stored, dims, **layout | {"fill_value": options.get("fill_value", False)}
    )
    variable.set_auto_maskandscale(False)
    if dtype.kind == "b":
        variable.setncattr("dtype", "bool")  # xarray's convention
    return variable


def description(member: Member) -> dict[str, Any]:
    """The attributes of a member's variable."""
    attrs = {key: value for key, value in member.attrs.items() if key == _legal(str(key))}
    return {
        key: value
        for key, value in attrs.items()
        if not _ENCODING.fullmatch(key)
        if isinstance(value, str | float | np.integer | np.float32) or type(value) is int
    } | {"member": member.name}
