"""A temporary folder private to this process: compilers work there, and binaries are loaded from there."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from isotach.cache.keys import checksum

_ROOM = 8 << 20
_folders: dict[int, str] = {}  # By process id: a forked child makes its own.
_copies: dict[tuple[str, str, str], str] = {}


def folder() -> str:
    process = os.getpid()
    while not os.path.isdir(known := _folders.get(process) or _folders.setdefault(process, _create())):
        _folders.pop(process, None)  # Long jobs outlive the cleaners of /tmp.
    return known


def unique_name() -> str:
    return os.urandom(8).hex()


def private_copy(name: str, data: bytes) -> str:
    """The path of a file that holds `data`, and that nothing done to the cache can change."""
    # Equal contents share a path and so are loaded once; no path is ever given to other contents.
    identity = (folder(), checksum(data), name)
    if not os.path.exists(_copies.get(identity, "")):
        path = os.path.join(folder(), f"{unique_name()}-{name}")
        with open(path, "wb") as file:
            file.write(data)
        _copies[identity] = path
    return _copies[identity]


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which appears at `path` whole or not at all."""
    partial = f"{os.fspath(path)}.{unique_name()}"
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        remove(partial)


def remove(path: str) -> None:
    """Remove a file or a tree as far as possible. Links are not followed."""
    with contextlib.suppress(OSError):
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.unlink(path)


def sweep() -> None:
    """Remove the folders of this user's killed processes, which are known by their free locks."""
    with contextlib.suppress(OSError):
        for item in list(os.scandir(os.path.dirname(folder()))):
            if item.name.startswith(_prefix()) and item.path != folder():
                with contextlib.suppress(OSError):
                    _remove_if_abandoned(item.path)


def _remove_if_abandoned(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        # A very new folder may not be locked yet.
        if status.st_uid == os.geteuid() and time.time() - status.st_mtime > 60:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(path)
    finally:
        os.close(descriptor)


def _prefix() -> str:
    return f"isotach-{os.geteuid()}-{checksum(os.fsencode(os.uname().nodename))[:8]}-"


def _create() -> str:
    places = [os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", os.environ.get("XDG_RUNTIME_DIR")]
    for place in filter(None, places):
        path = os.path.join(os.path.abspath(place), _prefix() + unique_name())
        try:
            if not _can_hold_code(place):
                continue
            os.mkdir(path, 0o700)
        except OSError:
            continue
        with contextlib.suppress(OSError):
            # Never closed: the lock tells `sweep` that the owner lives.
            fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        atexit.register(_remove_at_exit, path, os.getpid())
        return path
    raise OSError("Isotach found no temporary folder with free space from which code may run; set TMPDIR")


def _can_hold_code(place: str) -> bool:
    disk = os.statvfs(place)
    full = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _ROOM
    return not full and not disk.f_flag & getattr(os, "ST_NOEXEC", 0)


def _remove_at_exit(path: str, owner: int) -> None:
    if os.getpid() == owner:
        remove(path)
