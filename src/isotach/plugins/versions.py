"""Refuses a release of another package that a plug-in was not written for."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet


class UnsupportedVersionError(RuntimeError):
    """Not an ImportError, which frameworks take for an absent option and carry on without."""


def require(package: str, version: str, supported: str) -> None:
    """`supported` is written as for pip, such as ">=1.2,<1.3"."""
    if not SpecifierSet(supported).contains(version, prereleases=True):
        raise UnsupportedVersionError(
            f"Isotach does not support {package} {version}: install '{package}{supported}'"
        )
