"""Listing, verifying and thinning the cache. These act in every mode, and are safe while jobs run."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from isotach.cache import scratch
from isotach.cache.disk import Disk, names_in
from isotach.cache.entry import DamagedEntry
from isotach.cache.keys import kind_of
from isotach.cache.locks import KeyLock
from isotach.errors import BuildError

# Users spent machine time on these, and no run would make them again.
KEPT_KINDS = ("tuning",)
_ABANDONED_AFTER_SECONDS = 3600


class Listing(NamedTuple):
    id: str
    kind: str
    name: str
    size: int
    last_used: float
    toolchain: dict[str, str]


def listing(kind: str | None = None) -> list[Listing]:
    """The entries, by kind and name. Their files are not verified."""
    disk = Disk()
    rows = [_describe(disk, entry_id) for entry_id in disk.ids(kind)]
    return sorted(rows, key=lambda row: (row.kind, row.name, row.id))


def verify() -> dict[str, str | None]:
    """For each entry, what is wrong with it, or None."""
    disk = Disk()
    faults: dict[str, str | None] = {}
    for entry_id in disk.ids():
        try:
            disk.read(entry_id)
            faults[entry_id] = None
        except DamagedEntry as damage:
            if os.path.lexists(disk.folder(entry_id)):
                faults[entry_id] = str(damage)
    return faults


def prune(max_size: int | None = None, max_age: float | None = None) -> list[Listing]:
    """Remove damaged entries, those unused for `max_age` seconds, then the least recently used down
    to `max_size` bytes. Sound tuning records stay. Returns what was removed."""
    disk = Disk()
    faults = verify()
    rows = sorted(listing(), key=lambda row: (not faults.get(row.id), row.last_used))
    total = sum(row.size for row in rows)
    removed = []
    for row in rows:
        too_old = max_age is not None and time.time() - row.last_used > max_age
        too_big = max_size is not None and total > max_size
        if faults.get(row.id) or ((too_old or too_big) and row.kind not in KEPT_KINDS):
            disk.discard(row.id)
            total -= row.size
            removed.append(row)
    _remove_leftovers(disk)
    return removed


def clear() -> list[Listing]:
    """Remove every entry, tuning records too, and nothing else that the folder holds."""
    disk = Disk()
    rows = listing()
    for row in rows:
        disk.discard(row.id)
    scratch.remove(disk.staging)  # A builder that loses its stage keeps its result in memory.
    _remove_leftovers(disk)
    return rows


def _describe(disk: Disk, entry_id: str) -> Listing:
    folder = disk.folder(entry_id)
    size = 0
    for name in names_in(folder):
        with contextlib.suppress(OSError):
            size += os.path.getsize(os.path.join(folder, name))
    manifest = disk.manifest(entry_id)
    name, toolchain = (manifest.name, manifest.key.toolchain) if manifest else ("(damaged)", {})
    return Listing(entry_id, kind_of(entry_id), name, size, disk.last_used(entry_id), toolchain)


def _remove_leftovers(disk: Disk) -> None:
    """Remove what killed builders left behind."""
    for name in names_in(disk.staging):
        path = os.path.join(disk.staging, name)
        with contextlib.suppress(OSError):
            if time.time() - os.lstat(path).st_mtime > _ABANDONED_AFTER_SECONDS:
                scratch.remove(path)
    for name in names_in(disk.locks):
        lock = KeyLock(os.path.join(disk.locks, name))
        with contextlib.suppress(BuildError):
            if lock.acquire(wait=False):
                lock.release()
    scratch.sweep()
