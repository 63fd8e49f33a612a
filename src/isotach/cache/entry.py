"""One entry: its files, and the manifest that vouches for them."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from isotach.cache import scratch
from isotach.cache.keys import FORMAT, Key, checksum

MANIFEST = "manifest.json"


class DamagedEntry(ValueError):
    """What is stored is not what the manifest describes."""


class Contents(NamedTuple):
    """What a build yields: files by name, and facts about them that can be written as JSON."""

    files: Mapping[str, bytes]
    facts: Mapping[str, Any] = {}


class Entry(NamedTuple):
    """An entry in memory. The bytes are those that were verified, whatever happens on disk later."""

    key: Key
    name: str
    files: Mapping[str, bytes]
    facts: Mapping[str, Any]

    def path(self, file: str) -> str:
        """A private copy of one file, for loaders that need a path."""
        return scratch.private_copy(file, self.files[file])


class Manifest(NamedTuple):
    key: Key
    name: str
    checksums: Mapping[str, str]
    facts: Mapping[str, Any]


def encode(entry: Entry) -> dict[str, bytes]:
    """All the files of an entry as they are stored, the manifest among them."""
    for file in entry.files:
        if not _is_file_name(file):
            raise ValueError(f"{file!r} cannot name a file of a cache entry")
    checksums = {file: checksum(data) for file, data in entry.files.items()}
    manifest = Manifest(entry.key, entry.name, checksums, entry.facts)
    return {**entry.files, MANIFEST: _encode_manifest(manifest)}


def decode(entry_id: str, read: Callable[[str], bytes]) -> Entry:
    """The entry whose files `read` gives, checked against its stored checksums and against its id."""
    manifest = decode_manifest(entry_id, read(MANIFEST))
    files = {file: read(file) for file in manifest.checksums}
    for file, data in files.items():
        if checksum(data) != manifest.checksums[file]:
            raise DamagedEntry(f"{file} does not match its checksum")
    return Entry(manifest.key, manifest.name, files, manifest.facts)


def decode_manifest(entry_id: str, data: bytes) -> Manifest:
    try:
        fields = json.loads(data)
        version = fields["format"]
        key = Key(fields["kind"], fields["parts"], fields["toolchain"])
        manifest = Manifest(key, str(fields["name"]), dict(fields["files"]), dict(fields["facts"]))
        # The manifest holds its own checksum, so writing it out again checks every byte.
        intact = _encode_manifest(manifest) == data
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise DamagedEntry(f"{MANIFEST} cannot be parsed") from None
    if version != FORMAT:
        raise DamagedEntry(f"{MANIFEST} has format {version!r}, not {FORMAT}")
    if not intact:
        raise DamagedEntry(f"{MANIFEST} does not match its checksum")
    if key.id != entry_id:
        raise DamagedEntry(f"{MANIFEST} belongs to another key")
    if not all(map(_is_file_name, manifest.checksums)):
        raise DamagedEntry(f"{MANIFEST} names a path that leaves the entry")
    return manifest


def _encode_manifest(manifest: Manifest) -> bytes:
    fields = {
        "format": FORMAT,
        "kind": manifest.key.kind,
        "parts": manifest.key.parts,
        "toolchain": manifest.key.toolchain,
        "name": manifest.name,
        "files": dict(manifest.checksums),
        "facts": dict(manifest.facts),
    }
    fields["checksum"] = checksum(json.dumps(fields, sort_keys=True).encode())
    return json.dumps(fields, sort_keys=True).encode() + b"\n"


def _is_file_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and name != MANIFEST
        and name.isascii()
        and name[:1].isalnum()
        and all(letter.isalnum() or letter in "._-" for letter in name)
    )
