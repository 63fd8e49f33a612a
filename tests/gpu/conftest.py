import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from isotach import backends, cache
from tests.gpu import imitation


@pytest.fixture
def cupy(monkeypatch):
    """Backend "cuda" runs on an imitation of CuPy."""
    if shutil.which("c++") is None:
        pytest.skip("there is no C++ compiler to imitate CUDA with")

    def compile_for_host(code, fma, toolchain):
        with tempfile.TemporaryDirectory() as folder:
            return cache.Contents({"kernel.cubin": imitation.compile_for_host(code.text, Path(folder))})

    library, backend = imitation.Cupy(), backends.load("cuda")
    monkeypatch.setitem(sys.modules, "cupy", library)
    monkeypatch.setattr(backend, "_devices", {})
    monkeypatch.setattr(backend, "toolchain", lambda: {"compiler": "imitation", "target": "sm_80"})
    monkeypatch.setattr(backend, "compile", compile_for_host)
    return library
