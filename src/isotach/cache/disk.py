"""The cache's folder: where entries lie, and how they appear and vanish in one step."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from isotach.cache import entry, scratch, settings
from isotach.cache.entry import MANIFEST, DamagedEntry, Entry, Manifest
from isotach.cache.keys import FORMAT, family_of, is_id, kind_of


class Disk:
    """Entries lie in `ROOT/v1/KIND/XX/ID/`. Nothing outside `v1` is ever touched."""

    def __init__(self, root: str | None = None) -> None:
        self.root = root or settings.directory()
        self.top = os.path.join(self.root, f"v{FORMAT}")
        self.locks = os.path.join(self.top, "_locks")
        self.staging = os.path.join(self.top, "_staging")

    def folder(self, entry_id: str) -> str:
        if not is_id(entry_id):
            raise ValueError(f"{entry_id!r} is not the id of a cache entry")
        kind, family, _ = entry_id.split("-")
        return os.path.join(self.top, kind, family[:2], entry_id)

    def create(self) -> None:
        settings.create(self.root)
        os.makedirs(self.locks, exist_ok=True)
        os.makedirs(self.staging, exist_ok=True)

    def ids(self, kind: str | None = None) -> Iterator[str]:
        for each_kind in [kind] if kind else names_in(self.top):
            for shard in names_in(os.path.join(self.top, each_kind)):
                for name in names_in(os.path.join(self.top, each_kind, shard)):
                    if is_id(name) and name.startswith(f"{each_kind}-{shard}"):
                        yield name

    def family(self, entry_id: str) -> list[str]:
        """The ids of the entries that differ from this one in toolchain at most."""
        names = names_in(os.path.dirname(self.folder(entry_id)))
        return [name for name in names if is_id(name) and family_of(name) == family_of(entry_id)]

    def read(self, entry_id: str) -> Entry:
        """The verified entry. Raises DamagedEntry, also for one that is absent."""
        return entry.decode(entry_id, lambda file: self._read_file(entry_id, file))

    def find(self, entry_id: str) -> Entry | None:
        try:
            return self.read(entry_id)
        except DamagedEntry:
            return None

    def manifest(self, entry_id: str) -> Manifest | None:
        try:
            return entry.decode_manifest(entry_id, self._read_file(entry_id, MANIFEST))
        except DamagedEntry:
            return None

    def _read_file(self, entry_id: str, file: str) -> bytes:
        try:
            with open(os.path.join(self.folder(entry_id), file), "rb", buffering=0) as stream:
                return stream.read()
        except OSError as error:
            raise DamagedEntry(f"{file} cannot be read ({error.strerror})") from None

    def publish(self, new: Entry) -> None:
        """Make the whole entry visible at once, in place of any other under its id."""
        files = entry.encode(new)
        target = self.folder(new.key.id)
        self.create()
        stage = os.path.join(self.staging, scratch.unique_name())
        try:
            os.mkdir(stage)
            # No fsync: what a power cut leaves behind fails its checksum, and is rebuilt.
            for file, data in files.items():
                with open(os.path.join(stage, file), "wb") as stream:
                    stream.write(data)
            self._move_in(stage, target, new)
        finally:
            scratch.remove(stage)

    def _move_in(self, stage: str, target: str, new: Entry) -> None:
        # Without locks others may publish or prune at the same moment, hence several attempts.
        for attempts_left in reversed(range(8)):
            try:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.rename(stage, target)
                return
            except OSError:
                present = self.find(new.key.id)
                if present is not None and (present.files, present.facts) == (new.files, new.facts):
                    return
                if not attempts_left:
                    raise
            self.discard(new.key.id)

    def discard(self, entry_id: str) -> None:
        """Remove an entry in one step. Processes that use it have their own copies."""
        self.create()
        grave = os.path.join(self.staging, scratch.unique_name())
        with contextlib.suppress(FileNotFoundError):
            os.rename(self.folder(entry_id), grave)
        scratch.remove(grave)

    def last_used(self, entry_id: str) -> float:
        try:
            return os.stat(os.path.join(self.folder(entry_id), MANIFEST)).st_mtime
        except OSError:
            return 0.0

    def mark_used(self, entry_id: str) -> None:
        # Seldom, so that a thousand ranks do not send a thousand writes to the file server.
        if time.time() - self.last_used(entry_id) > 60:
            with contextlib.suppress(OSError):
                os.utime(os.path.join(self.folder(entry_id), MANIFEST))

    def recent(self, entry_id: str, limit: int) -> list[str]:
        """The ids of the most recently used entries of the same kind."""
        return sorted(self.ids(kind_of(entry_id)), key=self.last_used, reverse=True)[:limit]


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
