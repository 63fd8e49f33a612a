"""Where the cache is and what may be done to it. The environment is read at each use."""

from __future__ import annotations

import os

from isotach import log
from isotach.cache import scratch

MODES = ("normal", "readonly", "require")


def mode() -> str:
    chosen = os.environ.get("ISOTACH_CACHE_MODE") or "normal"
    if chosen not in MODES:
        raise ValueError(f"ISOTACH_CACHE_MODE is {chosen!r}, but must be one of {', '.join(MODES)}")
    return chosen


def directory() -> str:
    """The cache's folder, which need not exist yet."""
    if named := os.environ.get("ISOTACH_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(named))
    import platformdirs

    default = platformdirs.user_cache_dir("isotach")
    if _make_private(default):
        return default
    log.warn_once(
        f"cache {default}",
        f"Other users can write to {default}, so Isotach will not load code from it, and keeps nothing "
        "between runs. Remove that folder, or set ISOTACH_CACHE_DIR to one that you trust.",
    )
    return os.path.join(scratch.folder(), "cache")


def create(root: str) -> None:
    """Make the folder. One that the user names follows the umask, so that a team can share it."""
    os.makedirs(root, mode=0o777 if os.environ.get("ISOTACH_CACHE_DIR") else 0o700, exist_ok=True)


def _make_private(folder: str) -> bool:
    """Close an existing folder to other users; False if they can still plant code in it."""
    try:
        status = os.stat(folder)
    except OSError:
        return True
    if status.st_uid not in (os.geteuid(), 0):
        return False
    if status.st_mode & 0o077:
        try:
            os.chmod(folder, status.st_mode & 0o700)
        except OSError:
            return not status.st_mode & 0o022
    return True
