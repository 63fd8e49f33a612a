"""Keeping Python's cycle collector out of compilations."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 2000


@contextmanager
def collector_paused(keeps_all: bool = True) -> Iterator[None]:
    """A compilation makes millions of objects and few cycles, so looking for those is wasted time.

    Work whose garbage may hold the user's arrays passes `keeps_all=False`, so that they are freed soon.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
                if not keeps_all:
                    gc.collect(0)
                # This moves the new objects to the oldest generation without looking at them.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
