"""Halo updates. NDSL's own code to pack, rotate and unpack is compiled, so its messages stay the same."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from ndsl.comm.communicator import Communicator
from ndsl.halo.data_transformer import HaloDataTransformerCPU
from ndsl.halo.updater import HaloUpdater

from isotach.frontend.python import Program, program
from isotach.frontend.python.hooks import changes_only_arrays, differentiate_as
from isotach.plugins.ndsl.naming import target_of

# The transformers of updaters that serve one exchange, as in a model's set-up. Tracing would never pay.
_disposable: weakref.WeakSet[Any] = weakref.WeakSet()


def _compiled(function: Callable[..., None], rotates: bool) -> Callable[..., None]:
    # One program for each kind of exchange, as a program tries its variants one by one.
    programs: dict[Any, Program] = {}

    @functools.wraps(function)
    def transform(self: Any, quantities: Any, *more: Any) -> None:
        if self in _disposable or not quantities or not _is_ours(quantities[0].metadata):
            return function(self, quantities, *more)
        rotations = [each.pack_clockwise_rotation for each in self._infos_x] if rotates else ()
        kind = *[each.dims for each in quantities], *rotations
        if kind not in programs:
            # Arrays on a GPU have another transformer, whose kernels are NDSL's.
            programs[kind] = program(function, backend="cpu")
        programs[kind](self, quantities, *more)

    differentiate_as(transform, function)
    return transform


def _noting_disposal(function: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(function)
    def force_finalize_on_wait(self: Any) -> None:
        _disposable.update(self._transformers.values())
        function(self)

    return force_finalize_on_wait


def _is_ours(metadata: Any) -> bool:
    backend = getattr(metadata, "backend", None) or getattr(metadata, "gt4py_backend", None)
    return backend is not None and target_of(backend) is not None


def install() -> None:
    for name in ("_pack_scalar", "_pack_vector", "_unpack_scalar", "_unpack_vector"):
        compiled = _compiled(getattr(HaloDataTransformerCPU, name), rotates=name.startswith("_pack"))
        setattr(HaloDataTransformerCPU, name, compiled)
    HaloUpdater.force_finalize_on_wait = _noting_disposal(HaloUpdater.force_finalize_on_wait)
    for method in (HaloUpdater.start, HaloUpdater.wait, Communicator.synchronize_vector_interfaces):
        changes_only_arrays(method)
