"""A lock per key that dies with its owner, and that tells those who wait when the owner's build fails.

Locks only save work: entries are safe without them. So where a file system has none, or an owner
seems stuck, `acquire` lets the caller go ahead.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time

from isotach.errors import BuildError

PATIENCE_SECONDS = 300.0


class KeyLock:
    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, wait: bool) -> bool:
        """False if another holds the lock and `wait` is off. Raises the error of an owner that failed."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        pause = 0.002
        try:
            while not self._try():
                if not wait or time.monotonic() > deadline:
                    self._close()
                    return wait
                time.sleep(pause)
                pause = min(pause * 1.3, 0.05)
        except OSError:
            self._close()
        except BaseException:
            self._close()
            raise
        return True

    def release(self, failure: str = "") -> None:
        if self._descriptor is None:
            return
        # Unlinked first, so that only those who already wait read the failure; later runs try afresh.
        with contextlib.suppress(OSError):
            os.unlink(self._path)
            os.write(self._descriptor, failure.encode(errors="replace"))
        with contextlib.suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
        self._close()

    def _try(self) -> bool:
        while True:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), os.stat(self._path)):
                    os.ftruncate(self._descriptor, 0)
                    return True
            if failure := os.pread(self._descriptor, 1 << 16, 0):
                raise BuildError(f"{failure.decode(errors='replace')}\n(from the process that built it)")
            self._close()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def locks_work(path: str) -> bool:
    """Whether the file system that holds this file, which nobody else uses, grants locks."""
    with open(path, "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
