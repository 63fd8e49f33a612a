import shutil

import pytest

from tests.gpu import imitation


@pytest.fixture
def cupy(monkeypatch):
    """Backend "cuda" runs on an imitation of CuPy."""
    if shutil.which("c++") is None:
        pytest.skip("there is no C++ compiler to imitate CUDA with")
    return imitation.install(monkeypatch)
