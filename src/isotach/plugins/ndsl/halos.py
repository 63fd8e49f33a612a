"""Halo updates. NDSL's own code to pack, rotate and unpack is compiled, so its messages stay the same."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ndsl.halo.data_transformer import HaloDataTransformerCPU
from ndsl.halo.updater import HaloUpdater

from isotach.frontend.python import Program, program
from isotach.frontend.python.hooks import changes_only_arrays
from isotach.plugins.ndsl.naming import target_of


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    # One program for each kind of exchange, as a program tries its variants one by one.
    programs: dict[Any, Program] = {}

    @functools.wraps(function)
    def transform(self: Any, quantities: Any, *more: Any) -> None:
        if not quantities or not _is_ours(quantities[0].metadata):
            return function(self, quantities, *more)
        kind = *[each.dims for each in quantities], *[each.pack_clockwise_rotation for each in self._infos_x]
        if kind not in programs:
            # Arrays on a GPU have another transformer, whose kernels are NDSL's.
            programs[kind] = program(function, backend="cpu")
        programs[kind](self, quantities, *more)

    return transform


def _is_ours(metadata: Any) -> bool:
    backend = getattr(metadata, "backend", None) or getattr(metadata, "gt4py_backend", None)
    return backend is not None and target_of(backend) is not None


def install() -> None:
    for name in ("_pack_scalar", "_pack_vector", "_unpack_scalar", "_unpack_vector"):
        setattr(HaloDataTransformerCPU, name, _compiled(getattr(HaloDataTransformerCPU, name)))
    for method in (HaloUpdater.start, HaloUpdater.wait):
        changes_only_arrays(method)
