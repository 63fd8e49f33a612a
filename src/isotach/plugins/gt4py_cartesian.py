"""Importing this registers "isotach:cpu", "isotach:cuda" and "isotach:opencl" with `gt4py.cartesian`.

They serve for stencils and for storage. A definition goes to Isotach's front end, and skips GT4Py's.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import gt4py.storage
from gt4py.__about__ import __version__
from gt4py.cartesian import gtscript
from gt4py.cartesian.backend import base
from gt4py.cartesian.stencil_object import StencilObject
from gt4py.storage.cartesian import layout

from isotach import backends
from isotach.frontend.gtscript import LazyStencil, Stencil, stencil
from isotach.plugins import versions

versions.require("gt4py", __version__, ">=1.0.3,<1.3")

# The options of GT4Py's compiled backends. A model may pass them, and they have no effect.
_IGNORED = (
    *("add_profile_info", "clean", "debug_mode", "device_sync", "extra_opt_flags"),
    *("oir_pipeline", "opt_level", "verbose"),
)
_COMPILED = ("gt:", "dace:", "cuda")
_I_FIRST = layout.layout_maker_factory((2, 1, 0))


class IsotachBackend(base.Backend):  # type: ignore[misc]
    options: ClassVar[dict[str, Any]] = {
        **{name: {"versioning": False} for name in _IGNORED},
        "fma": {"versioning": True, "type": bool},
    }
    name: ClassVar[str]
    # Isotach's own name for it.
    target: ClassVar[str]

    def load(self) -> Callable[[], Stencil]:
        """Isotach has a cache of its own, so for GT4Py every stencil is there already."""
        return self.generate()

    def generate(self) -> Callable[[], Stencil]:
        built = self.prepare()()
        return lambda: built

    def prepare(self) -> Callable[[], Stencil]:
        """What builds the stencil, with the externals and options as they are now."""
        builder, options = self.builder, self.builder.options
        if unknown := sorted(options.backend_opts.keys() - self.options.keys()):
            warnings.warn(
                f"Unknown options {unknown} for backend '{self.name}'", RuntimeWarning, stacklevel=2
            )
        # `builder.definition` would have GT4Py parse it.
        make: Callable[[], Any] = functools.partial(
            stencil,
            builder._definition,
            self.target,
            externals=dict(builder.externals),
            dtypes=dict(builder.dtypes),
            name=options.qualified_name,
            fma=options.backend_opts.get("fma"),
            literal_int_precision=getattr(options, "literal_int_precision", None),
            literal_float_precision=getattr(options, "literal_float_precision", None),
            build_info=options.build_info,
            # Those who run a model that was written for GT4Py seldom own its stencils.
            style_warnings=False,
        )
        return lambda: self._as_stencil_object(make())

    def _as_stencil_object(self, built: Stencil) -> Stencil:
        """Reports are keyed by the class's name, which has to tell the builds of one definition apart."""
        cls, label = type(built), "".join(c for c in self.name if c.isalnum() or c == "_")
        cls.__name__ = cls.__qualname__ = f"{built.__name__}____{label}_{built._gt_id_}"
        built.backend = self.name
        return built


def register(name: str, target: str, storage_info: dict[str, Any] | None = None) -> None:
    """Let this name mean one of Isotach's backends, whether or not it had a meaning."""
    if storage_info is None:
        storage_info = {
            # In elements: a cache line or a warp's segment of doubles.
            "alignment": 16 if target == "cuda" else 8,
            "device": "gpu" if target == "cuda" else "cpu",
            "layout_map": _I_FIRST,
            "is_optimal_layout": layout.layout_checker_factory(_I_FIRST),
        }
    base.REGISTRY.pop(name, None)
    members = {"name": name, "target": target, "storage_info": storage_info}
    base.register(type("IsotachBackend", (IsotachBackend,), members))


def is_ours(name: str) -> bool:
    return issubclass(base.REGISTRY.get(name, object), IsotachBackend)


def take_over(backend: str) -> None:
    """Each compiled backend keeps its order in memory, on which a model's own code may rely."""
    for name, cls in list(base.REGISTRY.items()):
        if name.startswith(_COMPILED):
            register(name, backend, cls.storage_info)
            if backend != "cuda":
                gt4py.storage.register(name, {**cls.storage_info, "device": "cpu"})


class _LazyKind(type):
    """Stands for one of GT4Py's classes of lazy stencil, which run its front end as soon as they are made."""

    theirs: type

    def __call__(cls, builder: Any) -> Any:
        backend = builder.backend
        is_isotachs = isinstance(backend, IsotachBackend)
        return LazyStencil(backend.prepare(), backend.name) if is_isotachs else cls.theirs(builder)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.theirs | LazyStencil)


for _target in ("cpu", *backends.GPUS):
    register(f"isotach:{_target}", _target)
for _name in ("LazyStencil", "DaCeLazyStencil"):
    if hasattr(gtscript, _name):
        setattr(gtscript, _name, _LazyKind(_name, (), {"theirs": getattr(gtscript, _name)}))
StencilObject.register(Stencil)
