"""The digest of Isotach's own source, which is in every key, so that editing a pass needs no version bump."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from collections.abc import Iterator

from isotach.cache import store
from isotach.cache.keys import Key, checksum

_DIGITS = 32
# Some file systems count in seconds, so a file that is younger may change again and keep its time stamps.
_SETTLING_SECONDS = 2
# Reproducible images give every version of a file one fixed date, such as 1970 or 1980.
_YEAR_2000 = 946_684_800


@functools.cache
def source_digest() -> str:
    return tree_digest(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def tree_digest(folder: str) -> str:
    """A digest of the names and contents of the source files below `folder`.

    The cache keeps it under their sizes and time stamps, so that a warm start opens none of them. An edit
    that restores the time of modification still moves the time of the last change of status.
    """
    files = dict(_source_files(folder, ""))
    stamps = [(name, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for name, file in files.items()]
    key = Key(store.PROBE_KIND, {"folder": folder, "stamps": checksum(ascii(stamps).encode())})
    if remembered := store.get_json(key):
        return str(remembered)
    is_settled = _YEAR_2000 < max(file.st_ctime for file in files.values()) < time.time() - _SETTLING_SECONDS
    total = hashlib.sha256()
    for name in files:
        with open(os.path.join(folder, name), "rb", buffering=0) as stream:
            data = stream.read()
        total.update(os.fsencode(f"{name}\0{len(data)}\0") + data)
    digest = total.hexdigest()[:_DIGITS]
    if is_settled:
        store.put_json(key, digest, "Isotach's source")
    return digest


def _source_files(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    for item in sorted(os.scandir(os.path.join(folder, prefix)), key=lambda item: item.name):
        if item.name.startswith((".", "__pycache__")):
            continue
        if item.is_dir():
            yield from _source_files(folder, f"{prefix}{item.name}/")
        elif item.name.endswith((".py", ".c", ".h")):
            yield prefix + item.name, item.stat()
