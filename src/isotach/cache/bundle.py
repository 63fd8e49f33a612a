"""Bundles: cache entries in one file, for carrying builds to machines that have no compiler.

A bundle is a gzipped tar file: `bundle.json` (format and ids), then `ID/FILE` for each file of each entry.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import tarfile
import zlib
from collections.abc import Iterator, Mapping

from isotach.cache import entry, scratch
from isotach.cache.disk import Disk
from isotach.cache.entry import DamagedEntry, Entry
from isotach.cache.keys import FORMAT, is_id
from isotach.cache.source import source_digest

INDEX = "bundle.json"
_LARGEST_FILE = 1 << 28


class BadBundle(ValueError):
    """A file is no sound bundle. Nothing was imported."""


def export_bundle(path: str | os.PathLike[str]) -> list[str]:
    """Write every sound entry to `path`, and return their ids. Equal caches give equal bytes."""
    disk = Disk()
    entries = [found for entry_id in disk.ids() if (found := disk.find(entry_id))]
    ids = [each.key.id for each in entries]
    with (
        scratch.replacing(path) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        _add(archive, INDEX, json.dumps({"format": FORMAT, "entries": ids}).encode())
        for each in entries:
            for name, data in sorted(entry.encode(each).items()):
                _add(archive, f"{each.key.id}/{name}", data)
    return ids


def import_bundle(path: str | os.PathLike[str]) -> list[str]:
    """Check the whole bundle, then add its entries to the cache. Returns their ids."""
    try:
        entries = _entries(dict(_members(path)))
    except (BadBundle, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadBundle(
            f"{os.fspath(path)} is not a sound bundle, so nothing was imported: {error}"
        ) from None
    disk = Disk()
    for each in entries:
        disk.publish(each)
    source_digest()  # The job that follows may not write, and each of its ranks would read all our source.
    return [each.key.id for each in entries]


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


def _members(path: str | os.PathLike[str]) -> Iterator[tuple[str, bytes]]:
    """Names and contents. Nothing is unpacked to disk, so no name is ever used as a path."""
    with gzip.open(path) as packed, tarfile.open(fileobj=packed, mode="r|") as archive:
        for member in archive:
            if member.name.startswith("/") or ".." in member.name.split("/"):
                raise BadBundle(f"the path {member.name!r} leaves the cache")
            if member.isdir():
                continue
            stream = archive.extractfile(member) if member.isreg() else None
            if stream is None or member.size > _LARGEST_FILE:
                raise BadBundle(f"{member.name!r} is not a plain file of a reasonable size")
            yield member.name.removeprefix("./"), stream.read()
        while packed.read(1 << 20):
            pass  # gzip compares its own checksum at the very end.


def _entries(members: dict[str, bytes]) -> list[Entry]:
    def take(name: str) -> bytes:
        if name not in members:
            raise BadBundle(f"{name} is missing")
        return members.pop(name)

    def decode(entry_id: str) -> Entry:
        try:
            return entry.decode(entry_id, lambda file: take(f"{entry_id}/{file}"))
        except DamagedEntry as damage:
            raise BadBundle(f"in {entry_id}, {damage}") from None

    entries = [decode(entry_id) for entry_id in _listed_ids(take(INDEX))]
    if members:
        raise BadBundle(f"no manifest lists {min(members)!r}")
    return entries


def _listed_ids(data: bytes) -> list[str]:
    try:
        index = json.loads(data)
    except (ValueError, RecursionError):
        index = None
    if not isinstance(index, Mapping) or not isinstance(ids := index.get("entries"), list):
        raise BadBundle(f"{INDEX} cannot be parsed")
    if index.get("format") != FORMAT:
        raise BadBundle(f"it has format {index.get('format')!r}, and this Isotach reads format {FORMAT}")
    for entry_id in ids:
        if not isinstance(entry_id, str) or not is_id(entry_id):
            raise BadBundle(f"{entry_id!r} is not the id of an entry")
    return ids
