"""The releases of arraycontext, meshmode and grudge that the context works with."""

from __future__ import annotations

from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from isotach.plugins.versions import UnsupportedVersionError, require

# Each has called itself 2024.0 through years of change, so the names that we rely on are checked too.
_SUPPORTED = ">=2024.0,<2025"


def require_arraycontext() -> None:
    if not is_installed("arraycontext"):
        raise ModuleNotFoundError(
            f"arraycontext is not installed: {_advice('arraycontext')}", name="arraycontext"
        )
    load("arraycontext.context", "CSRMatrix")


@cache
def is_installed(package: str) -> bool:
    """It raises for a version that is not supported. The package is not imported."""
    try:
        require(package, metadata.version(package), _SUPPORTED)
    except metadata.PackageNotFoundError:
        return False
    except UnsupportedVersionError as error:
        raise UnsupportedVersionError(f"{error}; {_advice(package)}") from None
    return find_spec(package) is not None


def load(module: str, *names: str) -> Any:
    package, found = module.partition(".")[0], import_module(module)
    for name in names:
        if not hasattr(found, name):
            raise UnsupportedVersionError(
                f"Isotach does not support this {package} {metadata.version(package)}, "
                f"which has no {module}.{name}; {_advice(package)}"
            )
    return found


def _advice(package: str) -> str:
    return f"take it from https://github.com/inducer/{package}"
