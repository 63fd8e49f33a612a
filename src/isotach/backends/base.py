"""What a compiling back end supplies. Binding, passes, keys and the cache of plans are the runtime's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from isotach.ir import Kernel, Program

if TYPE_CHECKING:
    from isotach.backends.interpreter import Frame, Interpreter
    from isotach.backends.reference.evaluate import Inexact

OUT_OF_MEMORY = -1


class View(NamedTuple):
    """Where an array's elements are. Strides count bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    writeable: bool


def host_view(value: Any) -> View | None:
    """The view of a NumPy array; None for anything else."""
    if not isinstance(value, np.ndarray):
        return None
    address, read_only = value.__array_interface__["data"]
    return View(address, value.shape, value.strides, value.itemsize, not read_only)


class Placement(NamedTuple):
    """How a new array is to lie in `size` bytes, which leave room to align it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    size: int
    # The address of the first element is `phase` modulo `period`.
    phase: int
    period: int

    def offset(self, address: int) -> int:
        return (self.phase - address) % self.period

    def on_host(self, memory: np.typing.NDArray[np.uint8]) -> np.typing.NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, memory, self.offset(memory.ctypes.data), self.strides)


class Code(NamedTuple):
    """The generated code of one kernel. `name` is for messages, and no part of any key."""

    name: str
    text: str
    # What else `build` is to store for `load`, such as launch sizes. It can be written as JSON.
    facts: Mapping[str, Any] = {}
    kind: str = "kernel"


class Binary(Protocol):
    """A built kernel, not yet loaded."""

    @property
    def key(self) -> str: ...


class Launcher(Protocol):
    """A loaded kernel. It gives 0, or `n + 1` for its failure number n, or OUT_OF_MEMORY."""

    def __call__(self, buffers: Sequence[Any], scalars: Sequence[Any]) -> int: ...


# From the values of a host call's operands to one real object.
Rebuild: TypeAlias = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True)
class External:
    """A host call's function, in parts, so that a GPU, export or a derivative can put another in its place.

    The statement has the types of its operands, and says which it writes.
    """

    routine: Callable[..., Any]
    arguments: Rebuild
    # The names of the last arguments.
    keywords: tuple[str, ...] = ()
    # The arrays that receive the routine's results. Without them, those are the statement's.
    outputs: Rebuild | None = None
    # Each array among all these, after the position of its operand, if it looks at no other element.
    views: tuple[tuple[int, Rebuild], ...] | None = None
    # Whether it moves its own data. On a GPU it then gets `Resident` buffers in place of arrays.
    takes_buffers: bool = False

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        values = self.arguments(operands)
        count = len(values) - len(self.keywords)
        return values[:count], dict(zip(self.keywords, values[count:], strict=True))

    def __call__(self, *operands: Any) -> Any:
        args, kwargs = self.split(operands) if self.keywords else (self.arguments(operands), {})
        if self.outputs is None:
            return self.routine(*args, **kwargs)
        outputs = self.outputs(operands)
        if isinstance(self.routine, np.ufunc):
            self.routine(*args, out=outputs, **kwargs)
        else:
            found = self.routine(*args, **kwargs)
            for output, result in zip(outputs, found if isinstance(found, tuple) else (found,), strict=True):
                output[...] = result
        return None


@dataclass(frozen=True)
class KeepsArrays:
    """A host function that only keeps its arrays, so that their contents may stay on a GPU for now."""

    function: Callable[..., Any]

    def __call__(self, *operands: Any) -> Any:
        return self.function(*operands)


class Backend(ABC):
    name: str
    # Whether the C runtime can check its arrays and call its kernels. If not, it calls Python to launch them.
    native = False

    @property
    def knobs(self) -> Mapping[str, tuple[Any, ...]]:
        """For each choice that `generate` takes, the values worth searching; the most promising first."""
        return {}

    def device(self) -> str:
        """The name of the GPU, for the keys of tuning records."""
        return ""

    def synchronize(self) -> None:  # noqa: B027
        """Wait until the kernels that have been launched have ended."""

    def release(self) -> None:  # noqa: B027
        """Give back the device's memory that is kept for later calls, as a variant has gone."""

    def memory(self, size: int) -> np.typing.NDArray[np.uint8]:
        """Zeroed bytes that both NumPy and this back end's kernels can use."""
        return np.zeros(size, np.uint8)

    def zeros(self, placement: Placement) -> Any:
        """An array for `it.storage`, of the kind that users of this back end know."""
        return placement.on_host(self.memory(placement.size))

    @abstractmethod
    def generate(
        self, name: str, program: Program, choices: Mapping[str, Any], labels: Mapping[str, str] = {}
    ) -> Code:
        """Code for an `Outlined.program`. `choices` are a tuning record's; none means the heuristics.

        `labels` says what to call its parameters.
        """

    def schedule(self, program: Program, choices: Mapping[str, Any]) -> str:
        """The schedule that `generate` follows, as text for traces."""
        return f"choices: {sorted(choices.items())}"

    @abstractmethod
    def key_parts(self) -> dict[str, str]:
        """All else that a stored list of `Binary.key`s depends on."""

    @abstractmethod
    def build(self, codes: Iterable[Code], fma: bool) -> Sequence[Binary]:
        """One binary for each code, through the cache. Compiling begins before the last has come."""

    def has(self, codes: Sequence[Code], fma: bool) -> bool:
        """Whether `build` is known to have nothing to compile."""
        return False

    @abstractmethod
    def fetch(self, keys: Sequence[str]) -> Sequence[Binary | None]:
        """The binaries that `build` gave these keys, with None for each that is missing."""

    @abstractmethod
    def load(self, binary: Any) -> Launcher:
        """Make one of this back end's binaries callable."""

    def interpreter(
        self, plan: Program, launch: Callable[[Kernel, Frame], None], inexact: Inexact
    ) -> Interpreter:
        """What runs the outer statements of a plan in Python. A device overrides where buffers live."""
        from isotach.backends.interpreter import Interpreter

        class PlanInterpreter(Interpreter):
            def run_kernel(self, kernel: Kernel, frame: Frame) -> None:
                launch(kernel, frame)

        return PlanInterpreter(plan, inexact)
