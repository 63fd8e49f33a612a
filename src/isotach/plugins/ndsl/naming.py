"""NDSL's names for Isotach's backends, and the checks of GT4Py's cache that go with a name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ndsl
from gt4py.cartesian.backend import base
from ndsl.dsl import stencil_config
from ndsl.dsl.dace import build

from isotach import backends
from isotach.plugins import gt4py_cartesian

# Until 2026 a backend was a name of GT4Py's, and only one with "dace" in it could be orchestrated.
_HAS_BACKEND_CLASS = hasattr(ndsl, "Backend")
_TARGETS = ("cpu", *backends.GPUS)


def _name(target: str, orchestrate: bool) -> str:
    if not _HAS_BACKEND_CLASS:
        return f"isotach:{target}" + ":for-dace" * orchestrate
    framework = "isotach-opencl" if target == "opencl" else "isotach"
    return f"{'orch' if orchestrate else 'st'}:{framework}:{'gpu' if target == 'cuda' else 'cpu'}:KJI"


def backend(target: str, orchestrate: bool) -> Any:
    name = _name(target, orchestrate)
    return ndsl.Backend(name) if _HAS_BACKEND_CLASS else name


def target_of(backend: Any) -> str | None:
    """Which of Isotach's backends one of NDSL's means, if any."""
    name = backend.as_gt4py() if hasattr(backend, "as_gt4py") else backend
    return base.REGISTRY[name].target if gt4py_cartesian.is_ours(name) else None


def install() -> None:
    (_extend_table if _HAS_BACKEND_CLASS else _register_orchestrated_names)()
    # In its mode "Run", NDSL insists on the folders that GT4Py and DaCe would have built in.
    build.set_distributed_caches = _unless_ours(build.set_distributed_caches, lambda c: c.get_backend())
    stencil_config.set_distributed_caches = _unless_ours(
        stencil_config.set_distributed_caches, lambda c: c.backend
    )


def _extend_table() -> None:
    from ndsl.config.backend import _NDSL_TO_GT4PY_BACKEND_NAMING, BackendFramework

    for target in _TARGETS:
        for orchestrate in (False, True):
            name = _name(target, orchestrate)
            _NDSL_TO_GT4PY_BACKEND_NAMING[name] = f"isotach:{target}"
            # NDSL asks only whether the framework is DaCe.
            BackendFramework._value2member_map_[name.split(":")[1]] = BackendFramework.GRIDTOOLS


def _register_orchestrated_names() -> None:
    names = [_name(target, orchestrate=True) for target in _TARGETS]
    for name, target in zip(names, _TARGETS, strict=True):
        gt4py_cartesian.register(name, target)
    theirs = ndsl.DaceConfig.is_dace_orchestrated
    ndsl.DaceConfig.is_dace_orchestrated = lambda config: config.get_backend() in names or theirs(config)


def _unless_ours(function: Callable[..., None], backend_of: Callable[[Any], Any]) -> Callable[..., None]:
    @functools.wraps(function)
    def checked(config: Any, *args: Any, **kwargs: Any) -> None:
        if target_of(backend_of(config)) is None:
            function(config, *args, **kwargs)

    return checked
