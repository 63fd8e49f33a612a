"""Where the arrays of one call are, and the fewest copies that keep host and device in step."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakSet, ref

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from isotach.backends.gpu.device import Bytes, Device, DeviceArray, Pointer
from isotach.backends.gpu.failures import Failures
from isotach.backends.gpu.foreign import dense_strides, describe, is_device_array, reach, shadow_of
from isotach.ir import Buffer

# A copy on the device starts as far into a segment of this size as the original, to be aligned like it.
_SEGMENT = 256


class Residency:
    """The memory of one call."""

    def __init__(self, device: Device) -> None:
        device.check_process()
        self.device = device
        # Whether the device may still be working on memory that the host uses in place.
        self.is_busy = False
        # The mirrors that the host lags behind. They are held even when the program has done with them.
        self.ahead: dict[_Mirror, None] = {}
        self._loans: dict[_Mirror, ref[_Loan]] = {}
        # By size. A loop that takes the same memory in each iteration repeats its launches exactly.
        self._spare: dict[int, list[Any]] = {}
        self.failures: Failures | None = None
        # For kernels to keep what holds until Python next has its turn.
        self.memos: dict[Any, Any] = {}

    @cached_property
    def _mirrors(self) -> WeakSet[_Mirror]:
        return WeakSet()

    @cached_property
    def unordered(self) -> WeakSet[Foreign]:
        """The arrays of libraries that have queues of their own."""
        return WeakSet()

    def take(self, size: int) -> Any:
        if spare := self._spare.get(size := _size_class(size)):
            return spare.pop()
        try:
            return self.device.allocate(size)
        except MemoryError:
            self._spare.clear()
            self.device.submit()
            return self.device.allocate(size)

    def give(self, size: int, memory: Any) -> None:
        """Return what `take` gave. Launches that are queued may still use it."""
        self._spare.setdefault(_size_class(size), []).append(memory)

    def check(self) -> None:
        """Raise the failure of any kernel so far. It waits only if one of them could fail."""
        if failures := self.failures:
            self.failures = None
            failures.check()

    def adopt(self, array: Any) -> Resident:
        """Take in an array of the caller's. Nothing is copied yet."""
        if is_device_array(array):
            return Foreign(self, array, describe(array))
        if array.size and (pointer := self.device.unified_pointer(array.__array_interface__["data"][0])):
            return InPlace(self, array, pointer)
        return Mirrored(self, array)

    def allocate(self, buffer: Buffer, shape: tuple[int, ...], like: type[Resident]) -> Resident:
        """Memory of undefined contents, which Python will see as the kind of array that `like` stands for."""
        dtype = np.dtype(buffer.dtype)
        strides, size = dense_strides(shape, buffer.order or range(buffer.rank), dtype.itemsize)
        if like is Foreign:
            return self.adopt(self.device.array_on(self.device.allocate(size), dtype, shape, strides))
        if like is InPlace:
            return self.adopt(np.ndarray(shape, dtype, self.device.unified_bytes(size), 0, strides))
        return Fresh(self, dtype, shape, strides, size)

    def mirror_for(self, array: NDArray[Any]) -> _Mirror:
        """Arrays that overlap on the host share a mirror, and so overlap in the same way on the device."""
        low, high = byte_bounds(array) if array.size else (0, 0)
        met = [mirror for mirror in self._mirrors if mirror.low < high and low < mirror.high]
        if met and met[0].low <= low and high <= met[0].high:
            return met[0]
        joint = _Mirror(self, min([low, *(m.low for m in met)]), max([high, *(m.high for m in met)]))
        joint.owners = [array, *(owner for mirror in met for owner in mirror.owners)]
        for mirror in met:
            mirror.flush()
            mirror.successor, mirror.memory = joint, None
            self._mirrors.discard(mirror)
        self._mirrors.add(joint)
        return joint

    def lend(self, mirror: _Mirror, array: NDArray[Any]) -> NDArray[Any]:
        """A view of a new array. Once Python has dropped it, its mirror need never be brought back."""
        for dropped in [old for old, loan in self._loans.items() if loan() is None]:
            del self._loans[dropped]
            self.ahead.pop(dropped, None)
        loan = _Loan(array)
        self._loans[mirror] = ref(loan)
        # Only a view of that array could be made writable again, once it had been made read-only.
        return np.asarray(loan)[...]

    def wait(self) -> None:
        if self.is_busy:
            self.device.synchronize()
            self.is_busy = False

    def flush(self) -> None:
        """Bring all that the host can see up to date."""
        self.device.submit()
        for mirror in list(self.ahead):
            mirror.flush()
        self.wait()

    def distrust(self) -> None:
        """The host may have changed anything, even the stream that memory belongs to, and queued work."""
        self.memos.clear()
        self._spare.clear()
        for mirror in self._mirrors:
            mirror.is_current = False
        for array in self.unordered:
            self.device.adopt(describe(array.handle()), array.handle())


def _size_class(size: int) -> int:
    """At most a sixteenth more, so that arrays of nearly one size can take turns."""
    return size + -size % (1 << max(size.bit_length() - 5, 0))


class _Loan:
    """The base of every view that Python has of an array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class _Mirror:
    """A copy on the device of a range of the host's memory."""

    def __init__(self, residency: Residency, low: int, high: int) -> None:
        self._residency, self.low, self.high = residency, low, high
        # The arrays that keep the range allocated.
        self.owners: list[NDArray[Any]] = []
        self.memory: Any = None
        self.lead = low % _SEGMENT
        self.is_current = False
        # The arrays in it that kernels have written, by identity.
        self.written: dict[int, NDArray[Any]] = {}
        # The larger mirror that has taken its place.
        self.successor: _Mirror | None = None

    def pointer(self, address: int) -> Pointer:
        device, size = self._residency.device, self.high - self.low
        if self.memory is None:
            self.memory = device.allocate(self.lead + size + 1)
        if size and not self.is_current:
            device.upload(Pointer(self.memory, self.lead), _bytes_at(self.low, size))
        self.is_current = True
        return Pointer(self.memory, self.lead + address - self.low if size else 0)

    def flush(self) -> None:
        """Only the elements of written arrays go back: what lies between them may be another thread's."""
        device = self._residency.device
        for array in self.written.values():
            low, high = byte_bounds(array)
            if high - low == array.nbytes:
                device.download(self.pointer(low), _bytes_at(low, high - low))
            else:
                np.copyto(array, _downloaded(device, self.pointer(array.ctypes.data), array)[0])
        self.written.clear()
        self._residency.ahead.pop(self, None)


def _bytes_at(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def _downloaded(device: Device, pointer: Pointer, like: Any) -> tuple[NDArray[Any], Bytes, Pointer]:
    """A copy with the same strides, the bytes that it spans, and where those start on the device."""
    before, size = reach(like)
    data = np.empty(size, np.uint8)
    device.download(pointer.plus(-before), data)
    return np.ndarray(like.shape, like.dtype, data, before, like.strides), data, pointer.plus(-before)


class Resident(ABC):
    """What a frame holds for a buffer. NumPy can read it, at the price of a copy."""

    def __init__(
        self, residency: Residency, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        self.residency, self.dtype, self.shape, self.strides = residency, dtype, shape, strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def pointer(self, is_written: bool = False) -> Pointer:
        """Where the first element is, up to date, for a kernel that is about to be launched."""

    @abstractmethod
    def on_host(self) -> NDArray[Any]:
        """The contents, up to date. After changing them, call `host_wrote`."""

    @abstractmethod
    def host_wrote(self) -> None: ...

    @abstractmethod
    def handle(self) -> Any:
        """The array that Python knows it as. It is up to date only after the next flush."""

    def visible(self) -> Any:
        """The array that Python knows it as, up to date."""
        return self.on_host()

    def is_newer_on_device(self) -> bool:
        return True

    def on_device(self, is_written: bool = False) -> Any:
        """The device's own kind of array, for work that is queued at once; None if there can be none."""
        return self.residency.device.array_at(self.pointer(is_written), self)

    def window(self, take: Callable[[NDArray[Any]], Any]) -> Any:
        """The view that `take` makes of an array. If it makes a copy, that is on the host."""
        view = take(shadow := shadow_of(self))
        if isinstance(view, np.ndarray) and np.may_share_memory(view, shadow):
            return _Window(self, take, view, view.ctypes.data - shadow.ctypes.data)
        return take(self.on_host())

    def download_parts(self, shadow: NDArray[Any], views: Sequence[Any]) -> bool:
        """Fill these views of an array with the same layout, unless the whole would cost little more."""
        if not all(isinstance(view, np.ndarray) for view in views):
            return False
        (first, last), spans = byte_bounds(shadow), [byte_bounds(view) for view in views if view.size]
        # A reshape may have made a copy.
        are_inside = all(first <= low and high <= last for low, high in spans)
        if not are_inside or 2 * sum(high - low for low, high in spans) > last - first:
            return False
        for low, high in spans:
            start = self.pointer().plus(low - shadow.ctypes.data)
            self.residency.device.download(start, _bytes_at(low, high - low))
        return True

    def __getitem__(self, subscript: tuple[Any, ...]) -> Any:
        if not (self.is_newer_on_device() and all(isinstance(i, int | np.integer) for i in subscript)):
            return self.on_host()[subscript]
        offset = sum(int(index) * stride for index, stride in zip(subscript, self.strides, strict=True))
        element = np.empty(1, self.dtype)
        self.residency.device.download(self.pointer().plus(offset), element.view(np.uint8))
        return element[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.on_host(), dtype, copy=copy)


class _Window(Resident):
    def __init__(self, whole: Resident, take: Callable[[Any], Any], like: NDArray[Any], offset: int) -> None:
        super().__init__(whole.residency, like.dtype, like.shape, like.strides)
        self._whole, self._take, self._offset = whole, take, offset

    def pointer(self, is_written: bool = False) -> Pointer:
        return self._whole.pointer(is_written).plus(self._offset)

    def on_host(self) -> Any:
        return self._take(self._whole.on_host())

    def host_wrote(self) -> None:
        self._whole.host_wrote()

    def handle(self) -> Any:
        return self._take(self._whole.handle())


class Mirrored(Resident):
    """An array on the host. It goes to the device when a kernel needs it, and back when Python does."""

    def __init__(self, residency: Residency, array: NDArray[Any]) -> None:
        super().__init__(residency, array.dtype, array.shape, array.strides)
        self._array, self._address = array, array.__array_interface__["data"][0]
        self._known = residency.mirror_for(array)

    @property
    def mirror(self) -> _Mirror:
        while self._known.successor:
            self._known = self._known.successor
        return self._known

    def pointer(self, is_written: bool = False) -> Pointer:
        mirror = self.mirror
        pointer = mirror.pointer(self._address)
        if is_written and self.size:
            mirror.written[id(self._array)] = self._array
            self.residency.ahead[mirror] = None
        return pointer

    def on_host(self) -> NDArray[Any]:
        self.mirror.flush()
        return self._array

    def handle(self) -> Any:
        return self._array

    def host_wrote(self) -> None:
        self.mirror.is_current = False

    def is_newer_on_device(self) -> bool:
        return bool(self.mirror.written)


class Fresh(Resident):
    """Memory on the device. If Python asks for it, it becomes the mirror of a new array on the host."""

    # The size of its memory, while nothing else can refer to that.
    _own_bytes = 0

    def __init__(
        self,
        residency: Residency,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        size: int,
    ) -> None:
        super().__init__(residency, dtype, shape, strides)
        self._memory, self._own_bytes = residency.take(size), size
        self.is_written = False
        self._shown: Mirrored | None = None
        # If it has rank 0: its value, from when the host reads it until it is next written.
        self._number: Any = None

    def __del__(self) -> None:
        if self._own_bytes:
            self.residency.give(self._own_bytes, self._memory)

    def become(self, other: Fresh) -> None:
        """Share the memory of one that nothing writes any more."""
        self.__del__()
        self._memory, self._number, self.is_written = other._memory, other._number, other.is_written
        self._own_bytes = other._own_bytes = 0

    def pointer(self, is_written: bool = False) -> Pointer:
        if is_written:
            self.is_written, self._number = True, None
        return Pointer(self._memory) if self._shown is None else self._shown.pointer(is_written)

    def is_newer_on_device(self) -> bool:
        return self.is_written if self._shown is None else self._shown.is_newer_on_device()

    def __getitem__(self, subscript: tuple[Any, ...]) -> Any:
        if self.ndim or self._shown is not None:
            return super().__getitem__(subscript)
        if self._number is None:
            self._number = super().__getitem__(subscript)
        return self._number

    def _show(self) -> Mirrored:
        order = sorted(range(self.ndim), key=lambda dim: -self.strides[dim])
        array = np.empty([self.shape[dim] for dim in order], self.dtype)
        array = array if order == sorted(order) else array.transpose(np.argsort(order))
        self._shown, self._handle = Mirrored(self.residency, array), array
        mirror, self._own_bytes = self._shown.mirror, 0
        mirror.memory, mirror.lead, mirror.is_current = self._memory, 0, self.is_written
        if self.is_written:
            self._shown.pointer(is_written=True)
        return self._shown

    def on_host(self) -> NDArray[Any]:
        (self._shown or self._show()).on_host()
        return self._handle

    def handle(self) -> Any:
        if self._shown is None:
            mirror = self._show().mirror
            self._handle = self.residency.lend(mirror, self._handle)
        return self._handle

    def host_wrote(self) -> None:
        assert self._shown is not None
        self._shown.host_wrote()


class InPlace(Resident):
    """An array in unified memory."""

    def __init__(self, residency: Residency, array: NDArray[Any], pointer: Pointer) -> None:
        super().__init__(residency, array.dtype, array.shape, array.strides)
        self._array, self._pointer = array, pointer

    def pointer(self, is_written: bool = False) -> Pointer:
        self.residency.is_busy = True
        return self._pointer

    def on_host(self) -> NDArray[Any]:
        self.residency.wait()
        return self._array

    def handle(self) -> Any:
        return self._array

    def host_wrote(self) -> None:
        pass

    def is_newer_on_device(self) -> bool:
        return False


class Foreign(Resident):
    """Another library's array on the device."""

    _copy: tuple[Bytes, Pointer] | None = None

    def __init__(self, residency: Residency, given: Any, array: DeviceArray) -> None:
        # Every call makes these, so it takes the shortest way.
        self.residency, self._given = residency, given
        self.dtype, self.shape, self.strides = array.dtype, array.shape, array.strides
        self._pointer = residency.device.adopt(array, given)
        self._must_wait = not residency.device.keeps_order(array)
        if self._must_wait:
            residency.unordered.add(self)

    def pointer(self, is_written: bool = False) -> Pointer:
        if self._must_wait:
            self.residency.is_busy = True
        return self._pointer

    def on_host(self) -> NDArray[Any]:
        if not self.size:
            return np.empty(self.shape, self.dtype)
        array, data, start = _downloaded(self.residency.device, self._pointer, self)
        self._copy = data, start
        return array

    def host_wrote(self) -> None:
        if self._copy is not None:
            (data, start), self._copy = self._copy, None
            self.residency.device.upload(start, data)
            self.residency.device.synchronize()

    def handle(self) -> Any:
        return self._given

    def visible(self) -> Any:
        self.residency.wait()
        return self._given
