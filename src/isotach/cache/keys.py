"""Keys made of labelled parts."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping

FORMAT = 1
_FAMILY_DIGITS = 32
_VARIANT_DIGITS = 16


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest(value: object) -> str:
    return checksum(json.dumps(value, sort_keys=True).encode())


class Key:
    """All that an entry depends on, as text under labels, so that a miss can be shown as a diff.

    `parts` say what is built; `toolchain` says with what and for which processor. The id is
    `kind-family-variant`: entries that differ only in toolchain share a family.
    """

    __slots__ = ("id", "kind", "parts", "toolchain")

    def __init__(
        self, kind: str, parts: Mapping[str, str], toolchain: Mapping[str, str] | None = None
    ) -> None:
        if not _is_kind(kind):
            raise ValueError(f"a kind of cache entry is one lower-case word, not {kind!r}")
        self.kind = kind
        self.parts = dict(parts)
        self.toolchain = dict(toolchain or {})
        for label, text in [*self.parts.items(), *self.toolchain.items()]:
            if not isinstance(text, str):
                raise TypeError(f"the key part {label!r} must be text, not {type(text).__name__}")
        family = _digest([FORMAT, kind, self.parts])[:_FAMILY_DIGITS]
        self.id = variant_id(f"{kind}-{family}", self.toolchain)

    @property
    def labelled(self) -> dict[str, str]:
        return self.parts | self.toolchain

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Key {self.id}>"


def kind_of(entry_id: str) -> str:
    return entry_id.partition("-")[0]


def family_of(entry_id: str) -> str:
    return entry_id.rpartition("-")[0]


def variant_id(family: str, toolchain: Mapping[str, str]) -> str:
    """The id of the member of `family` that `toolchain` builds."""
    return f"{family}-{_digest(dict(toolchain))[:_VARIANT_DIGITS]}"


def is_id(text: str) -> bool:
    """Whether `text` is spelt like an id, and so is safe as the name of a folder."""
    kind, *digests = text.split("-")
    return (
        _is_kind(kind)
        and [len(digest) for digest in digests] == [_FAMILY_DIGITS, _VARIANT_DIGITS]
        and not "".join(digests).strip("0123456789abcdef")
    )


def _is_kind(text: str) -> bool:
    return text.isascii() and text.isalnum() and text.islower()
