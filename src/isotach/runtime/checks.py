"""ISOTACH_CHECK: calls that a tool runs in the dispatcher's place. It is loaded only when chosen."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from isotach.runtime.dispatch import Dispatcher

# By id, the quantities of frameworks that pass on bare arrays. A bad number in their halos is not yet used.
quantities: WeakValueDictionary[int, Any] = WeakValueDictionary()


def chosen() -> Callable[[Dispatcher, tuple[Any, ...], dict[str, Any]], Any] | None:
    """What makes each call; None if checking is off."""
    mode = os.environ.get("ISOTACH_CHECK", "")
    return None if mode in ("", "off") else _tool(mode)


@functools.cache
def _tool(mode: str) -> Callable[[Dispatcher, tuple[Any, ...], dict[str, Any]], Any]:
    # The only imports that point up from the runtime. pyproject.toml names both.
    if mode == "nan":
        from isotach.tools import nans

        return nans.call_checked
    if mode == "sums":
        from isotach.tools import sums

        return sums.call_checked
    raise ValueError(f"ISOTACH_CHECK must be 'nan', 'sums' or 'off', not {mode!r}")
