"""Where tuning records supply a kernel's schedule choices: the one other input to code generation."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from isotach import backends, cache, log
from isotach.backends.cpu import target
from isotach.backends.cpu.affinity import threads

FORMAT = 1

# The values worth trying for each field of `schedule.choices.Choices`, the most promising first.
_CPU_KNOBS: dict[str, tuple[Any, ...]] = {
    "threaded": (True, False),
    "streaming": (True, False),
    "prefetch": (False, True),
    "vector_bits": (256, 512),
    "row_work": (50, 220, 1000, 25),
    "pieces": (False, True),
    "recompute": (24, 80),
    "fuse": (False,),
    "swap_loops": (True,),
    "column_tile": (8, 32, 2),
    "row_tile": (64, 32, 256, 8, 1024),
}


def size_class(elements: int) -> int:
    """Calls whose largest arrays are within a factor of about eight share their records."""
    return elements.bit_length() // 3


def machine(backend: str) -> str:
    """The device, or the processor and its threads: the best schedule for one thread is not that for many."""
    return backends.load(backend).device() or f"{target.host().signature} threads={threads()}"


def search_space(backend: str) -> Mapping[str, Sequence[Any]]:
    """For each choice that a back end offers, the values that tuning tries."""
    return backends.load(backend).knobs or _CPU_KNOBS


def record_key(backend: str, fingerprint: str, size: int) -> cache.Key:
    """The key of the record for an outlined kernel, a size class and this machine."""
    parts = {"backend": backend, "kernel": fingerprint, "size": str(size), "machine": machine(backend)}
    return cache.Key("tuning", parts)


def read_record(backend: str, fingerprint: str, size: int) -> dict[str, Any]:
    """The choices of a record. One that another version wrote in terms unknown to this one has none."""
    match cache.get_json(record_key(backend, fingerprint, size)):
        case None:
            return {}
        case {"format": version, "choices": dict(saved)} if version == FORMAT:
            choices = {name: _frozen(value) for name, value in saved.items()}
            if all(_is_offered(search_space(backend).get(name), value) for name, value in choices.items()):
                return choices
    log.info(f"kernel {fingerprint[:12]} has a tuning record that this version cannot use")
    return {}


def write_record(
    backend: str, fingerprint: str, size: int, name: str, choices: Mapping[str, Any], **seconds: float
) -> None:
    """Store a kernel's choices, with the times that were measured for whoever reads the record."""
    record = {"format": FORMAT, "choices": dict(sorted(choices.items())), "seconds": seconds}
    cache.put_json(record_key(backend, fingerprint, size), record, name)


def choices_for(backend: str, fingerprint: str, size: int) -> dict[str, Any]:
    """The choices that code generation is to follow. No record means none, and so the heuristics."""
    if os.environ.get("ISOTACH_TUNING", "").lower() == "off":
        return {}
    if choices := read_record(backend, fingerprint, size):
        log.info(f"kernel {fingerprint[:12]} uses the tuning record {choices}")
    return choices


def _is_offered(values: Sequence[Any] | None, value: Any) -> bool:
    if values is None:
        return False
    return value is None or (type(value) in map(type, values) and not (type(value) is int and value < 0))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
