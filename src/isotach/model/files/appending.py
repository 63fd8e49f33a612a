"""Adding to a NetCDF-4 file so that it can be read at every instant, and therefore after a kill.

HDF5 updates a file in order of address, so for a moment its indices point to what is not yet there. A kill
then can make every record unreadable. Here HDF5 writes through a Python file, which orders the updates.
"""

from __future__ import annotations

import io
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from isotach.model.quantity import import_extra

_SUPERBLOCK, _INDEX, _HEADERS = b"\x89HDF", b"TREE", (b"OHDR", b"OCHK")
_SIGNALS = sorted(signal.valid_signals())


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Runs signal handlers after the block. What one raises while HDF5 calls back is lost, and so is data."""
    with ExitStack() as later, ExitStack() as now:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                now.callback(signal.signal, number, handler)
                signal.signal(number, partial(later.callback, cast(Any, handler)))
        yield


@contextmanager
def transaction(path: Path) -> Iterator[Any]:
    """The file, in h5py. What the block appends appears at its end, or never. Readers are not locked out.

    Use it within `uninterrupted`.
    """
    with _Ordered(path, "r+") as raw:
        with import_extra("h5py").File(raw, "r+", rdcc_nbytes=0) as file:
            yield file
        raw.commit()


class _Ordered(io.FileIO):
    """Writes new data at once, since nothing points to it yet, and holds back changes to the structure."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._held: dict[int, bytes] = {}
        self._error: OSError | None = None

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer)
        for offset, data in self._held.items():
            first, last = max(start, offset), min(start + count, offset + len(data))
            if first < last:
                memoryview(buffer)[first - start : last - start] = data[first - offset : last - offset]
        return count

    def write(self, data: Any) -> int:
        offset, data = self.tell(), memoryview(data)
        signature = bytes(data[:4])
        if signature in (_SUPERBLOCK, _INDEX, *_HEADERS) and self.read(4) == signature:
            self._held[offset] = bytes(data)
        else:
            try:
                self._put(offset, data)
            except OSError as error:  # HDF5 cannot close a file that fails, so it is not told
                self._error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        """Never shrinks the file: it may not be shorter than its superblock says."""
        if size and not self._error and size > self.seek(0, io.SEEK_END):
            self._put(size - 1, b"\0")
        return size or 0

    def _put(self, offset: int, data: Any) -> None:
        self.seek(offset)
        while data:
            data = data[super().write(data) :]

    def commit(self) -> None:
        if self._error:
            raise OSError(self._error.errno, self._error.strerror, str(self.name))
        headers = {offset: data for offset, data in self._held.items() if data.startswith(_HEADERS)}
        # First the file's length. Then indices from the root down, so that an entry which moves to a new node
        # can be found there before it leaves the old one. The sixth byte is a node's level.
        rest = [item for item in self._held.items() if item[0] not in headers]
        for offset, data in sorted(rest, key=lambda item: (item[1].startswith(_INDEX), -item[1][5])):
            self._put(offset, data)
        if headers:  # they hold the number of records, which one write changes for all variables
            start = self.seek(min(headers))
            span = bytearray(max(headers) + len(headers[max(headers)]) - start)
            self.readinto(span)
            self._put(start, span)
