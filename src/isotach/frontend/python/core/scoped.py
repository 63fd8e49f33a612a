"""Attributes that have a value only while a part of the user's code is being traced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def setting(owner: object, **values: Any) -> Iterator[None]:
    outer = {name: getattr(owner, name) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in outer.items():
            setattr(owner, name, value)
