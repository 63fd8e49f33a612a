"""A clock that stands still while Isotach compiles, for judging where a running program's time goes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class _Lost(threading.local):
    seconds = 0.0


_lost = _Lost()


def now() -> float:
    return perf_counter() - _lost.seconds


def lost() -> float:
    """For how many seconds it has stood still."""
    return _lost.seconds


@contextmanager
def stopped() -> Iterator[None]:
    start = now()
    try:
        yield
    finally:
        _lost.seconds = perf_counter() - start
