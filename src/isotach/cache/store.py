"""Finding, building and keeping entries, as the cache's mode allows."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from isotach import log
from isotach.cache.disk import Disk
from isotach.cache.entry import Contents, Entry
from isotach.cache.keys import Key, family_of
from isotach.cache.locks import KeyLock
from isotach.cache.settings import directory, mode
from isotach.errors import BuildError, CacheMissError

_RECORD = "record.json"
# What is learnt about a compiler or our own source is no build: mode `require` allows it; the log skips it.
PROBE_KIND = "probe"

_unpublished: dict[tuple[str, str], dict[str, Entry]] = {}


def _in_memory() -> dict[str, Entry]:
    """What this process built but could not, or might not, write to the cache."""
    return _unpublished.setdefault((directory(), mode()), {})


def get(key: Key | str) -> Entry | None:
    """The verified entry for a key or id. A damaged entry is a miss, and no miss raises."""
    entry_id = key if isinstance(key, str) else key.id
    if kept := _in_memory().get(entry_id):
        return kept
    disk = Disk()
    found = disk.find(entry_id)
    if found is not None and mode() == "normal":
        disk.mark_used(entry_id)
    return found


def variants(entry_id: str) -> list[Entry]:
    """The verified entries that differ from this one in toolchain at most."""
    kept = [other for other in list(_in_memory()) if family_of(other) == family_of(entry_id)]
    return [entry for other in dict.fromkeys(Disk().family(entry_id) + kept) if (entry := get(other))]


def put(key: Key, contents: Contents, name: str = "") -> Entry:
    """Store an entry, in place of any other under its key. Where that fails it lasts for this process."""
    entry = Entry(key, name, dict(contents.files), dict(contents.facts))
    if mode() == "normal":
        disk = Disk()
        try:
            disk.publish(entry)
        except OSError as error:
            _in_memory()[key.id] = entry
            log.warn_once(
                f"cache {disk.root}",
                f"Isotach cannot write to its cache in {disk.root} ({error.strerror or error}), so what "
                "it builds now must be built again by the next run. Make room (isotach cache prune), "
                "or set ISOTACH_CACHE_DIR to a writable folder.",
            )
        else:
            _in_memory().pop(key.id, None)
    else:
        _in_memory()[key.id] = entry
    return entry


def get_json(key: Key) -> Any:
    """The record that `put_json` stored, or None, in every mode."""
    entry = get(key)
    return json.loads(entry.files[_RECORD]) if entry and _RECORD in entry.files else None


def put_json(key: Key, record: object, name: str = "") -> None:
    put(key, Contents({_RECORD: json.dumps(record).encode()}), name)


def obtain(key: Key, make: Callable[[], Contents], name: str = "") -> Entry:
    """The entry for `key`. On a miss one process calls `make`, and the others share its result or BuildError.

    `name` labels the entry in lists and messages. In mode `require` a miss raises CacheMissError.
    """
    entry = get(key) or _build(key, make, name, wait=True)
    assert entry is not None
    return entry


def try_obtain(key: Key, make: Callable[[], Contents], name: str = "") -> Entry | None:
    """As `obtain`, but None where that would wait for another builder."""
    return get(key) or _build(key, make, name, wait=False)


def _build(key: Key, make: Callable[[], Contents], name: str, wait: bool) -> Entry | None:
    if mode() == "require" and key.kind != PROBE_KIND:
        raise miss_error(key, name)
    disk = Disk()
    lock = KeyLock(os.path.join(disk.locks, key.id))
    if mode() == "normal":
        with contextlib.suppress(OSError):
            disk.create()
        if not lock.acquire(wait):
            return None
    failure = ""
    try:
        if built_meanwhile := get(key):
            return built_meanwhile
        if log.enabled() and key.kind != PROBE_KIND:
            log.info(f"compiling {_title(key, name)}; cache miss: {explain(key, name)}")
        return put(key, make(), name)
    except BuildError as error:
        failure = str(error)
        raise
    finally:
        lock.release(failure)


def explain(key: Key, name: str = "") -> str:
    """Why `key` misses: the damage to its entry, or how it differs from the nearest one."""
    from isotach.cache.misses import explain_miss

    return explain_miss(Disk(), key, name)


def miss_error(key: Key, name: str = "", remark: str = "") -> CacheMissError:
    lines = [
        f"{_title(key, name)} is not in the cache at {directory()}, and ISOTACH_CACHE_MODE=require "
        f"forbids building it: {explain(key, name)}",
        remark,
        "Hint: build it once with ISOTACH_CACHE_MODE=normal, or import a bundle that holds it.",
    ]
    return CacheMissError("\n".join(filter(None, lines)))


def _title(key: Key, name: str) -> str:
    return f"{key.kind} {name!r}" if name else key.id
