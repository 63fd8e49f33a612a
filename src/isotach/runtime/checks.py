"""ISOTACH_CHECK: calls that a tool runs in the dispatcher's place. It is loaded only when chosen."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isotach.runtime.call import Call
    from isotach.runtime.dispatch import Dispatcher

# The module whose `run_checked` serves each mode.
_MODES = {"nan": "isotach.tools.nans", "sums": "isotach.tools.sums"}


def chosen() -> Callable[[Dispatcher, Call], Any] | None:
    """What runs each call; None if checking is off."""
    mode = os.environ.get("ISOTACH_CHECK", "")
    if mode in ("", "off"):
        return None
    if mode not in _MODES:
        raise ValueError(f"ISOTACH_CHECK must be {', '.join(map(repr, _MODES))} or 'off', not {mode!r}")
    run: Callable[[Dispatcher, Call], Any] = import_module(_MODES[mode]).run_checked
    return run
