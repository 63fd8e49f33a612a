"""What both GPU back ends are to the runtime. The code generator is imported only when there is a miss."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach import cache
from isotach.backends.base import Backend, Code
from isotach.backends.cpu.build import workers
from isotach.backends.gpu.device import Device, NoDeviceError
from isotach.backends.gpu.launcher import Launcher
from isotach.backends.gpu.plans import DeviceInterpreter
from isotach.cache.keys import family_of, is_id, variant_id
from isotach.ir import Kernel, Program

if TYPE_CHECKING:
    from isotach.backends.interpreter import Frame
    from isotach.backends.reference.evaluate import Inexact


class Built(NamedTuple):
    entry: cache.Entry

    @property
    def key(self) -> str:
        return self.entry.key.id


class GpuBackend(Backend):
    @abstractmethod
    def open(self) -> Device:
        """The device to run on. Raises NoDeviceError."""

    @abstractmethod
    def toolchain(self) -> dict[str, str]:
        """The compiler and the target, as parts of a key. Raises NoDeviceError."""

    @abstractmethod
    def compile(self, code: Code, fma: bool, toolchain: Mapping[str, str]) -> cache.Contents:
        """Raises BuildError."""

    @property
    def knobs(self) -> Mapping[str, tuple[Any, ...]]:
        from isotach.schedule.gpu.functions import KNOBS

        return KNOBS

    def device(self) -> str:
        try:
            return self.open().name
        except NoDeviceError:
            # Code can be generated and compiled all the same.
            return "no device"

    def synchronize(self) -> None:
        self.open().synchronize()

    def memory(self, size: int) -> np.typing.NDArray[np.uint8]:
        """Zeroed bytes on the host, which the device uses in place if it can."""
        device = self.open()
        if not device.has_unified_memory:
            return np.zeros(size, np.uint8)
        device.check_process()
        memory = device.unified_bytes(size)
        # The pool may hand out memory that queued kernels still use.
        device.synchronize()
        memory.fill(0)
        return memory

    def generate(
        self, name: str, program: Program, choices: Mapping[str, Any], labels: Mapping[str, str] = {}
    ) -> Code:
        from isotach.codegen.gpu import LANGUAGES, generate
        from isotach.schedule.gpu.functions import Choices

        return Code(name, *generate(program, Choices(**choices), LANGUAGES[self.name], labels))

    def key_parts(self) -> dict[str, str]:
        return {"isotach": cache.source_digest()}

    def _key(self, code: Code, fma: bool, toolchain: Mapping[str, str]) -> cache.Key:
        parts = {"source": code.text, "launches": json.dumps(code.facts), "flags": f"{self.name} fma={fma}"}
        return cache.Key("kernel", parts | self.key_parts(), toolchain)

    def build(self, codes: Iterable[Code], fma: bool) -> Sequence[Built]:
        toolchain = self.toolchain()

        def obtain(code: Code) -> Built:
            def make() -> cache.Contents:
                files, facts = self.compile(code, fma, toolchain)
                return cache.Contents(files, {**facts, "recipe": code.facts})

            return Built(cache.obtain(self._key(code, fma, toolchain), make, code.name))

        with workers() as pool:
            return list(pool.map(obtain, codes))

    def has(self, codes: Sequence[Code], fma: bool) -> bool:
        return all(self.fetch([self._key(code, fma, {}).id for code in codes]))

    def fetch(self, keys: Sequence[str]) -> Sequence[Built | None]:
        toolchain = self.toolchain()
        entries = (cache.get(variant_id(family_of(key), toolchain)) if is_id(key) else None for key in keys)
        return [entry and Built(entry) for entry in entries]

    def load(self, binary: Built) -> Launcher:
        return Launcher(self.open, binary.entry)

    def interpreter(
        self, plan: Program, launch: Callable[[Kernel, Frame], None], inexact: Inexact
    ) -> DeviceInterpreter:
        return DeviceInterpreter(plan, launch, inexact, self.open())
