import itertools
import math

import pytest

from isotach.backends import interpreter
from isotach.frontend.python.memory import polls


@pytest.fixture(autouse=True)
def _look_for_other_threads_at_every_iteration(monkeypatch):
    """No example runs for 50 ms, and none may mistake its own changes for another thread's."""
    monkeypatch.setattr(interpreter, "_tick", itertools.count().__next__)
    monkeypatch.setattr(polls, "_SHARE_OF_TIME", math.inf)
