"""Explaining a miss by a diff with the nearest entry."""

from __future__ import annotations

import difflib
import os
from collections import Counter

from isotach.cache.disk import Disk
from isotach.cache.entry import DamagedEntry, Manifest
from isotach.cache.keys import Key

_CANDIDATES = 500
_LINES_SHOWN = 12
_WIDTH = 200
_TITLES = {"isotach": "Isotach's own source"}


def explain_miss(disk: Disk, key: Key, name: str) -> str:
    if os.path.lexists(disk.folder(key.id)):
        try:
            disk.read(key.id)
        except DamagedEntry as damage:
            return f"its entry is damaged: {damage}"
    nearest = _nearest(disk, key, name)
    if nearest is None:
        return f"the cache holds no {key.kind} entry to compare it with"
    stored, wanted = nearest.key.labelled, key.labelled
    labels = _differing(stored, wanted)
    titles = ", ".join(_TITLES.get(label, label) for label in labels)
    lines = [f"the nearest entry, {nearest.name or nearest.key.id!r}, differs in {titles}"]
    for label in labels:
        lines.append(f"  {label} (- cached, + wanted):")
        lines += [f"    {line}" for line in _difference(stored.get(label, ""), wanted.get(label, ""))]
    return "\n".join(lines)


def _differing(stored: dict[str, str], wanted: dict[str, str]) -> list[str]:
    return [label for label in sorted(stored | wanted) if stored.get(label) != wanted.get(label)]


def _nearest(disk: Disk, key: Key, name: str) -> Manifest | None:
    wanted = key.labelled

    def distance(manifest: Manifest) -> tuple[bool, int]:
        stored = manifest.key.labelled
        differing = _differing(stored, wanted)
        lines = sum(_lines_apart(stored.get(label, ""), wanted.get(label, "")) for label in differing)
        # An entry is a relative if it has the same name, or if only one-line parts differ.
        stranger = manifest.name != name and any("\n" in wanted.get(label, "") for label in differing)
        return stranger, lines

    for ids in (disk.family(key.id), None):
        candidates = disk.recent(key.id, _CANDIDATES) if ids is None else ids
        manifests = [found for other in candidates if other != key.id and (found := disk.manifest(other))]
        if manifests:
            return min(manifests, key=distance)
    return None


def _lines_apart(first: str, second: str) -> int:
    counts = Counter(first.splitlines())
    counts.subtract(second.splitlines())
    return max(1, sum(map(abs, counts.values())))


def _difference(stored: str, wanted: str) -> list[str]:
    old, new = stored.splitlines(), wanted.splitlines()
    lines = []
    for tag, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            continue
        removed, added = old[old_start:old_end], new[new_start:new_end]
        column = _first_difference(removed[0], added[0]) if removed and added else 0
        for sign, group in (("-", removed), ("+", added)):
            lines += [f"{sign} {_around(line, column)}" for line in group[: _LINES_SHOWN // 2]]
            lines += [f"{sign} ..."] * (len(group) > _LINES_SHOWN // 2)
    return lines if len(lines) <= _LINES_SHOWN + 2 else [*lines[:_LINES_SHOWN], "..."]


def _around(line: str, column: int) -> str:
    """A long line cut down to the place where it starts to differ."""
    start = max(0, min(column - _WIDTH // 2, len(line) - _WIDTH))
    return "..." * (start > 0) + line[start : start + _WIDTH].strip() + "..." * (start + _WIDTH < len(line))


def _first_difference(first: str, second: str) -> int:
    unequal = (column for column, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unequal, min(len(first), len(second)))
