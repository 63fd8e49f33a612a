"""Kernels cut out of a program, with the inputs and outputs that they had."""

from __future__ import annotations

import difflib
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np

from isotach import backends
from isotach.errors import IsotachWarning, Location
from isotach.ir import Kernel, printer
from isotach.runtime.contract import access_path
from isotach.tools.cutout import archive
from isotach.tools.cutout.blobs import Array, BlobStore, Stored
from isotach.tools.cutout.capture import capture
from isotach.tools.cutout.reproducer import Reproducer, Slot, differing, place
from isotach.tools.kernel_names import stem
from isotach.tools.subject import Subject

__all__ = ["Cutout", "cutouts", "load_cutout"]

# Generated variables, and the numbers that only say where a stencil runs.
_NO_INPUTS = ("%", "origin[", "domain[")
_NAMES_SHOWN = 8


class Cutout:
    """A kernel as a program of its own. `run` and `save` see any edits to `inputs` and `expected`."""

    def __init__(self, reproducer: Reproducer) -> None:
        self._captured = reproducer

    @property
    def name(self) -> str:
        return self._captured.program.name

    @property
    def location(self) -> Location | None:
        return self._captured.location

    @property
    def backend(self) -> str:
        """The back end that gave `expected`."""
        return self._captured.backend

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The arrays and the user's numbers before the kernel ran, by access path."""
        scalars = self._captured.scalars
        numbers = {path: scalars[name] for path, name in self._scalar_names().items()}
        return self._shown(self._captured.before) | numbers

    @cached_property
    def expected(self) -> dict[str, Array]:
        """The arrays that the kernel changes, as it left them."""
        return self._shown(self._captured.after)

    def run(self, backend: str | None = None) -> dict[str, Array]:
        """Run on copies of the inputs, and give the arrays that `expected` names."""
        reproducer = self._reproducer()
        subject, arrays = reproducer.subject(backend and backends.canonical(backend))
        subject.run()
        return {path: arrays[path] for path in reproducer.after}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that replays without the model. It appears whole or not at all."""
        reproducer = self._reproducer()
        if "expected" in vars(self):
            reproducer = reproducer._replace(
                after=self._stored(reproducer.after, self.expected, "expected", [])
            )
        archive.write(reproducer, path)

    def __str__(self) -> str:
        return printer.format_program(self._captured.program)

    def __repr__(self) -> str:
        return f"<Cutout {self.name!r}" + (f" at {self.location}>" if self.location else ">")

    def _scalar_names(self) -> dict[str, str]:
        names = [name for name in self._captured.scalars if not name.startswith(_NO_INPUTS)]
        paths = Counter(map(access_path, names))
        return {access_path(name) if paths[access_path(name)] == 1 else name: name for name in names}

    def _shown(self, stored: Mapping[str, Stored]) -> dict[str, Array]:
        slots = [slot for slot in self._captured.slots if slot.path in stored]
        # Paths to one view get one array, which can stay on disk. Other overlaps are laid out in memory.
        views = {slot[2:]: slot for slot in reversed(slots)}
        arrays = {slot.path: stored[slot.path].load() for slot in views.values()}
        arrays |= place(_entangled(list(views.values())), arrays)
        return {slot.path: arrays[views[slot[2:]].path] for slot in slots}

    def _reproducer(self) -> Reproducer:
        """The cutout with its inputs as they are now."""
        reproducer = self._captured
        if "inputs" in vars(self):
            before = self._stored(reproducer.before, self.inputs, "inputs", list(self._scalar_names()))
            reproducer = reproducer._replace(before=before, scalars=self._scalars())
        return reproducer

    def _stored(
        self, captured: Mapping[str, Stored], shown: Mapping[str, Any], side: str, others: list[str]
    ) -> dict[str, Stored]:
        for path in sorted(shown.keys() ^ {*captured, *others}):
            raise ValueError(f"'{path}' has been added to or removed from the cutout's {side}")
        slots = [slot for slot in self._captured.slots if slot.path in captured]
        values = {}
        for slot in slots:
            array = np.asarray(shown[slot.path])
            if array.shape != slot.shape or array.dtype != np.dtype(slot.dtype):
                raise ValueError(f"'{slot.path}' must keep its dtype {slot.dtype} and its shape {slot.shape}")
            values[slot.path] = array[slot.distinct]
        if side == "inputs":
            for path, array in place(_entangled(slots), values).items():
                if differing(array, np.asarray(shown[path])).any():
                    raise ValueError(
                        f"'{path}' shares its memory, and so cannot be replaced. Edit it in place."
                    )
        blobs = BlobStore()
        return {path: blobs.add(array) for path, array in values.items()}

    def _scalars(self) -> dict[str, Any]:
        scalars = dict(self._captured.scalars)
        for path, name in self._scalar_names().items():
            if type(scalars[name]) is float:
                scalars[name] = float(self.inputs[path])
            elif self.inputs[path] != scalars[name]:
                raise ValueError(f"'{path}' cannot be changed: the kernel's bounds may depend on it")
        return scalars


def _entangled(slots: Sequence[Slot]) -> list[Slot]:
    """Those that share elements with another, or among their own."""
    sizes = Counter(slot.block for slot in slots)
    return [slot for slot in slots if sizes[slot.block] > 1 or slot.shape != slot.stored_shape]


def cutouts(
    program: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    match: str | Sequence[str] = "*",
    together: bool = False,
) -> list[Cutout]:
    """Run the program once, put its state back, and give a cutout of each kernel at its first run.

    `match` picks kernels by name, with one or more shell patterns. With `together`, each run of neighbouring
    kernels that match becomes one cutout.
    """
    patterns = [match] if isinstance(match, str) else match
    if not isinstance(patterns, list | tuple) or not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"match must be a pattern such as 'flux*', or a list of them, not {match!r}")

    def wanted(kernel: Kernel) -> bool:
        return any(_matches(kernel, pattern) for pattern in patterns)

    subject = Subject.of("cutouts", program, args, kwargs)
    kernels = [site for site in subject.sites if isinstance(site, Kernel)]
    for pattern in patterns:
        if pattern != "*" and not any(_matches(kernel, pattern) for kernel in kernels):
            warnings.warn(_no_match(subject.name, pattern, kernels), IsotachWarning, stacklevel=2)
    found, _ = capture(subject, wanted, together)
    return [Cutout(captured.reproducer) for captured in found]


def _matches(kernel: Kernel, pattern: str) -> bool:
    # A fused kernel has the names of all that is in it.
    names = kernel.name, stem(kernel.name), *stem(kernel.name).split("+")
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _no_match(program: str, pattern: str, kernels: Sequence[Kernel]) -> str:
    names = list(dict.fromkeys(part for kernel in kernels for part in stem(kernel.name).split("+")))
    nearest = difflib.get_close_matches(pattern, names, _NAMES_SHOWN, cutoff=0)
    hint = f"The nearest names are {', '.join(nearest)}." if names else "It has no kernels."
    return f"No kernel of {program} matches {pattern!r}. {hint}"


def load_cutout(path: str | os.PathLike[str], *, max_bytes: int | None = None) -> Cutout:
    """Read a saved cutout. A damaged file raises ValueError, as does one over `max_bytes` when unpacked.

    The default limit is half of this machine's memory.
    """
    return Cutout(archive.read(path, max_bytes))


def subject_of(tool: str, target: Any, args: Any, kwargs: Any, afresh: bool = False) -> Subject:
    """The call that a tool is to study, which may be a cutout's."""
    if not isinstance(target, Cutout):
        return Subject.of(tool, target, args, kwargs, afresh)
    if len(args) or kwargs:
        raise TypeError(f"a cutout brings its own inputs, so {tool} takes no arguments for it")
    return target._reproducer().subject()[0]
