"""Message tags as text that is the same in every process: equal tags give equal text."""

from __future__ import annotations

import dataclasses
from enum import Enum
from typing import Any

import numpy as np


def canonical_tag(tag: Any) -> str:
    try:
        hash(tag)
    except TypeError:
        raise TypeError(f"a tag must be hashable, and {tag!r} is not") from None
    return _text(tag)


def _text(tag: Any) -> str:
    if isinstance(tag, Enum):
        plain = isinstance(tag, int | float | str | bytes)
        return _text(tag.value) if plain else f"{_text(type(tag))}.{tag.name or tag.value}"
    if isinstance(tag, np.number | np.bool_ | np.str_ | np.bytes_):
        tag = tag.item()
    if isinstance(tag, complex) and not tag.imag:
        tag = tag.real
    if isinstance(tag, int) or (isinstance(tag, float) and tag.is_integer()):
        return repr(int(tag))
    if tag is None or type(tag) in (str, bytes, float, complex, range):
        return repr(tag)
    if isinstance(tag, tuple):
        return f"({', '.join(map(_text, tag))}{',' * (len(tag) == 1)})"
    if isinstance(tag, frozenset):
        return f"{{{', '.join(sorted(map(_text, tag)))}}}"
    if isinstance(tag, type):
        return f"{tag.__module__}.{tag.__qualname__}"
    if dataclasses.is_dataclass(tag):
        fields = (field.name for field in dataclasses.fields(tag) if field.compare)
        return _text(type(tag)) + _text(tuple(getattr(tag, name) for name in fields))
    raise TypeError(
        f"a tag cannot hold a {type(tag).__name__}, which other ranks could not recognise; use numbers, "
        "strings, enum members or classes, or tuples, frozensets or frozen dataclasses of them"
    )
