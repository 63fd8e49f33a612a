"""An unsupported release of arraycontext, meshmode or grudge gives one clear error."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

MAKE = "from isotach.plugins.arraycontext import IsotachArrayContext; IsotachArrayContext()"


def installed(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def install(folder, package, version, **modules):
    (folder / package).mkdir()
    for name, text in ({"__init__": ""} | modules).items():
        (folder / package / f"{name}.py").write_text(text)
    record = folder / f"{package}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")


def refusal(folder, code=MAKE):
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode and done.stderr.count("Traceback") == 1, done.stderr
    return done.stderr.splitlines()[-1]


@pytest.mark.skipif(installed("arraycontext") != "2021.1", reason="needs the arraycontext of PyPI")
def test_the_release_on_pypi_is_refused(tmp_path):
    error = refusal(tmp_path)
    assert "UnsupportedVersionError: Isotach does not support arraycontext 2021.1" in error
    assert "github.com/inducer/arraycontext" in error


def test_a_later_release_is_refused_before_it_is_imported(tmp_path):
    install(tmp_path, "arraycontext", "2031.1", __init__="raise SystemExit")
    assert "UnsupportedVersionError: Isotach does not support arraycontext 2031.1" in refusal(tmp_path)


def test_an_early_commit_of_the_supported_version_is_refused(tmp_path):
    install(tmp_path, "arraycontext", "2024.0", context="class ArrayContext: ...")
    assert "has no arraycontext.context.CSRMatrix" in refusal(tmp_path)


@pytest.mark.skipif(installed("arraycontext") != "2024.0", reason="needs a supported arraycontext")
@pytest.mark.parametrize("package", ["grudge", "meshmode"])
def test_old_companions_are_refused(tmp_path, package):
    install(tmp_path, package, "2021.1")
    assert f"UnsupportedVersionError: Isotach does not support {package} 2021.1" in refusal(tmp_path)
