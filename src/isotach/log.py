"""Messages for ISOTACH_LOG, and warnings that are given once."""

from __future__ import annotations

import os
import sys
import warnings

from isotach.errors import IsotachWarning, Location

_warned: dict[str, object] = {}


def enabled() -> bool:
    """Whether `info` prints. Ask before working out a costly message."""
    return os.environ.get("ISOTACH_LOG", "").lower() in ("info", "debug")


def info(message: str) -> None:
    if enabled():
        # One write, so that the lines of threads and ranks do not mix.
        sys.stderr.write(f"isotach: {message}\n")
        sys.stderr.flush()


def warn_once(topic: str, message: str, place: Location | None = None) -> None:
    """Warn, unless this process has already warned about `topic`."""
    claim = object()
    if _warned.setdefault(topic, claim) is not claim:
        return
    if place is None:
        warnings.warn(message, IsotachWarning, stacklevel=2)
    else:
        warnings.warn_explicit(message, IsotachWarning, place.file, place.line)


def forget_warnings() -> None:
    """Let every topic warn again."""
    _warned.clear()
