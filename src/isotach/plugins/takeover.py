"""Puts each plug-in in place when a script imports its framework, and not before.

NDSL has to configure GT4Py before that is imported, and a script should not pay for a framework that it
does not use.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from isotach.plugins.versions import UnsupportedVersionError

# The module on the left brings in the plug-in on the right, whose `take_over(backend)` is then called.
_PLUGINS: dict[str, str] = {
    "gt4py.cartesian": "gt4py_cartesian",
    "ndsl": "ndsl",
    "gt4py.next": "gt4py_next",
    "icon4py.model.common.model_backends": "icon4py",
}
# Before 1.2, `import gt4py` brings in `gt4py.next`. So a release is refused only once one of these is made.
_FIRST_USES = {
    "gt4py.next": ("gt4py.next.ffront.decorator:Program", "gt4py.next.ffront.decorator:FieldOperator")
}
_WATCHED = (*_PLUGINS, *(f"isotach.plugins.{name}" for name in _PLUGINS.values()))


def install(backend: str) -> None:
    """From now on, the frameworks' compiled backends mean this one of Isotach's."""
    sys.meta_path.insert(0, _Finder(backend))
    for name in [name for name in _WATCHED if name in sys.modules]:
        _imported(name, backend)


def _imported(name: str, backend: str) -> None:
    """A script may import a plug-in itself, which then is only half there when its framework has run."""
    if name in _PLUGINS:
        try:
            import_module(f"isotach.plugins.{_PLUGINS[name]}")
        except UnsupportedVersionError as error:
            if not _refuse_later(_FIRST_USES.get(name, ()), error):
                raise
    else:
        sys.modules[name].take_over(backend)


def _refuse_later(names: Sequence[str], error: Exception) -> bool:
    """Let these classes raise `error` when they are called. False if that cannot be arranged."""

    def refuse(*args: object, **kwargs: object) -> None:
        raise error

    try:
        for name in names:
            pkgutil.resolve_name(name).__init__ = refuse
    except (ImportError, AttributeError):
        return False
    return bool(names)


class _Finder(MetaPathFinder):
    def __init__(self, backend: str) -> None:
        self.backend = backend

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _WATCHED:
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
        _imported(module.__name__, self.backend)
