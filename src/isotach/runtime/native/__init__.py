"""The C runtime: ../core, and Python's binding to it. One small unit, built once through the cache."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from isotach.backends.base import Code
from isotach.runtime.binder import equal

# What `dispatch` gives when no variant's binding holds.
MISSED = object()
HEAD_WORDS = object.__basicsize__ // struct.calcsize("P")
# All that the unit's source takes from the interpreter at hand.
FLAVOUR = f"#define HEAD_WORDS {HEAD_WORDS}"

# Set by `load`. See the end of dispatch.c.
dispatch: Callable[..., Any]
_library: ctypes.PyDLL | None = None


@functools.cache
def code() -> Code:
    return Code("runtime", f"{FLAVOUR}\n{amalgamation('dispatch.c')}", kind="runtime")


def amalgamation(name: str, folder: str = os.path.dirname(__file__)) -> str:
    """A C file, with our own files that it includes written out."""
    path = os.path.join(folder, name)
    with open(path, encoding="utf-8") as file:
        text = file.read()
    return re.sub(r'#include "(.*)"', lambda match: amalgamation(match[1], os.path.dirname(path)), text)


@functools.cache
def enumeration(name: str) -> dict[str, int]:
    """The members of one of the runtime's enums, so that their numbers stand in one place."""
    members = code().text.partition(f"enum {name} {{")[2].partition("}")[0]
    return {member: number for number, member in enumerate(re.findall(r"\w+", re.sub(r"/\*.*", "", members)))}


def load(built: Any) -> ctypes.PyDLL:
    """Load the runtime, unless this process has it already."""
    global dispatch, _library
    if _library is None:
        library = ctypes.PyDLL(built.path)
        start = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(("isotach_start", library))
        dispatch = start(np.ndarray, equal, MISSED)
        _library = library
    return _library
