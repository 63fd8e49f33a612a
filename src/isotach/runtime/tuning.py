"""Where tuning records supply a kernel's schedule choices: the one other input to code generation."""

from __future__ import annotations

import os
from typing import Any

from isotach import cache, log
from isotach.backends.cpu import target

FORMAT = 1


def size_class(elements: int) -> int:
    """Calls whose largest arrays are within a factor of about eight share their records."""
    return elements.bit_length() // 3


def record_key(backend: str, fingerprint: str, size: int) -> cache.Key:
    """The key of the record for an outlined kernel, a size class and this machine."""
    parts = {"backend": backend, "kernel": fingerprint, "size": str(size), "machine": target.host().signature}
    return cache.Key("tuning", parts)


def choices_for(backend: str, fingerprint: str, size: int) -> dict[str, Any]:
    """The fields of `Choices` that a record sets. No record means none, and so the heuristics."""
    if os.environ.get("ISOTACH_TUNING", "").lower() == "off":
        return {}
    match cache.get_json(record_key(backend, fingerprint, size)):
        case {"format": version, "choices": dict(choices)} if version == FORMAT:
            log.info(f"kernel {fingerprint[:12]} uses the tuning record {choices}")
            return {name: _frozen(value) for name, value in choices.items()}
    return {}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
