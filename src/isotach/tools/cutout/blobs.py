"""Captured arrays wait on disk, and equal contents are kept once."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import tempfile
import weakref
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from isotach.cache import scratch

Array: TypeAlias = np.ndarray[Any, Any]

_WORTH_MAPPING = 1 << 16
# Python's own mmap keeps a descriptor open for each mapping, and a model has more arrays than that allows.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Stored(NamedTuple):
    """An array in a blob store, whose dimensions lie there in `order`."""

    blobs: BlobStore
    start: int
    dtype: str
    shape: tuple[int, ...]
    order: tuple[int, ...]

    def load(self) -> Array:
        """A private copy, which takes no memory until it is used."""
        shape = [self.shape[dim] for dim in self.order]
        memory = self.blobs.read(self.start, int(np.prod(shape)) * np.dtype(self.dtype).itemsize)
        return np.ndarray(shape, self.dtype, memory).transpose(np.argsort(self.order))


class BlobStore:
    """A nameless temporary file, which goes with the last cutout that uses it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch.folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: dict[bytes, int] = {}
        self._end = 0

    def add(self, array: Array) -> Stored:
        order = tuple(sorted(range(array.ndim), key=lambda dim: -abs(array.strides[dim])))
        data = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8).data
        digest = hashlib.sha256(data).digest()
        if digest not in self._starts:
            start = self._end + -self._end % (
                mmap.ALLOCATIONGRANULARITY if len(data) >= _WORTH_MAPPING else 1
            )
            try:
                self._file.seek(start)
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"cutouts keep their arrays in {scratch.folder()}: {error.strerror}. Set TMPDIR to a "
                    "folder with more room, or pick fewer kernels with `match`",
                ) from None
            self._starts[digest], self._end = start, start + len(data)
        return Stored(self, self._starts[digest], array.dtype.name, array.shape, order)

    def read(self, start: int, size: int) -> Any:
        if size < _WORTH_MAPPING:
            self._file.seek(start)
            return bytearray(self._file.read(size))
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, size, access, mmap.MAP_PRIVATE, self._file.fileno(), start)
        if address == -1:
            raise MemoryError(f"a cutout's array of {size} bytes cannot be mapped")
        memory = (ctypes.c_ubyte * size).from_address(address)
        weakref.finalize(memory, _libc.munmap, address, size).atexit = False
        return memory
