"""Isotach as NDSL's backend: for each stencil, or for whole orchestrated methods."""

from __future__ import annotations

from importlib import metadata
from typing import Any

from isotach.runtime.collector import collector_paused

# NDSL has to be imported first, since it configures GT4Py. It brings two thousand modules and little garbage.
with collector_paused():
    import ndsl

from isotach import backends
from isotach.plugins import versions
from isotach.plugins.ndsl import derivatives, halos, naming, orchestration, quantities

__all__ = ["backend"]


def backend(name: str = "cpu", orchestrate: bool = False) -> Any:
    """What NDSL takes as its backend. With `orchestrate`, each orchestrated method is one program."""
    if name not in ("cpu", *backends.GPUS):
        raise ValueError(f"unknown backend {name!r}: choose one of cpu, {', '.join(backends.GPUS)}")
    return naming.backend(name, orchestrate)


def take_over(backend: str) -> None:
    """Nothing is left to do: all that is installed here serves any name that GT4Py takes to mean Isotach."""


def _install() -> None:
    try:
        version = metadata.version("ndsl")
    except metadata.PackageNotFoundError:  # a checkout on the path, which is judged by what it has
        version = "0"
    # A checkout without its tags calls itself 0.1.
    if not version.startswith("0"):
        versions.require("NDSL", version, ">=2025.1,<2026.6")
    try:
        naming.install()
        orchestration.install()
        halos.install()
        derivatives.install()
        quantities.install()
    except (AttributeError, ImportError) as error:
        message = f"Isotach does not support the NDSL in {ndsl.__path__[0]} ({error})"
        raise versions.UnsupportedVersionError(f"{message}: use one from 2025.01 to 2026.04") from error


_install()
