"""Puts each plug-in in place when a script imports its framework, and not before.

NDSL has to configure GT4Py before that is imported, and a script should not pay for a framework that it
does not use.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Once the module on the left has run, `take_over(backend)` of the plug-in on the right is called.
_PLUGINS: dict[str, str] = {
    "gt4py.next": "gt4py_next",
}


def install(backend: str) -> None:
    """From now on, the frameworks' compiled backends mean this one of Isotach's."""
    sys.meta_path.insert(0, _Finder(backend))
    for name in _PLUGINS:
        if name in sys.modules:
            _take_over(name, backend)


def _take_over(name: str, backend: str) -> None:
    import_module(f"isotach.plugins.{_PLUGINS[name]}").take_over(backend)


class _Finder(MetaPathFinder):
    def __init__(self, backend: str) -> None:
        self.backend = backend

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PLUGINS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader, self.backend)
                return spec
        return None


class _Loader(Loader):
    def __init__(self, loader: Loader, backend: str) -> None:
        self.loader = loader
        self.backend = backend

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        # Python binds a submodule in its package only after this returns, too late for the plug-in's imports.
        package, _, last = module.__name__.rpartition(".")
        if package:
            setattr(sys.modules[package], last, module)
        _take_over(module.__name__, self.backend)
