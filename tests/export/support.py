"""Building exported libraries, and calling them through their C interface."""

import ctypes
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it

needs_fortran = pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")
_NUMBERS = {"double": np.float64, "float": np.float32, "bool": np.bool_}
_PROCEDURE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))


def require_library(name):
    if "/" not in run("cc", f"-print-file-name=lib{name}.so"):
        pytest.skip(f"lib{name} is not installed")


def dtype_of(kind):
    return np.dtype(_NUMBERS.get(kind, kind.removesuffix("_t")))


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(target, args, folder, name, kwargs=None, flags="-O1"):
    it.export(target, args, folder, name, kwargs)
    run("make", "-C", folder, f"CFLAGS={flags}")
    return folder


class Library:
    """Takes arrays as they are. A number that is updated or returned is an array without dimensions, and so
    is one that a procedure is given."""

    def __init__(self, folder, target, *args, **kwargs):
        build(target, args, folder, "model", kwargs)
        self.header = (folder / "model.h").read_text()
        self._library = ctypes.CDLL(str(folder / "libmodel.so"))
        self._library.model_message.restype = ctypes.c_char_p
        self._rank = int(re.search(r"shape\[(\d+)\]", self.header)[1])
        members = self.header.split("A number that is left out")[1].split("} model_arguments")[0]
        self.types = {
            name: kind for kind, name in re.findall(r"^    (?:const )?(\w+) \*?(\w+);", members, re.M)
        }

    @property
    def message(self):
        return self._library.model_message().decode()

    def _procedure(self, name, function):
        forms = re.findall(r"(\w+), rank (\d+)", re.search(rf"model_procedure {name};.*", self.header)[0])

        def operand(words, n, kind, rank):
            data, *rest = words[n * (1 + 2 * self._rank) : (n + 1) * (1 + 2 * self._rank)]
            shape, strides = (tuple(rest[start : start + int(rank)]) for start in (0, self._rank))
            form = {"data": (data, False), "shape": shape, "strides": strides, "typestr": dtype_of(kind).str}
            return np.asarray(SimpleNamespace(__array_interface__=form))

        return _PROCEDURE(
            lambda _, words: function(*(operand(words, n, *x) for n, x in enumerate(forms))) or 0
        )

    def status(self, **given):
        assert given.keys() <= self.types.keys()
        words, kept = [], []
        for name, kind in self.types.items():
            value = given.get(name)
            if kind == "model_array":
                lists = ((), ()) if value is None else (value.shape, value.strides)
                words.append(0 if value is None else value.ctypes.data)
                words += [word for items in lists for word in (*items, *[0] * (self._rank - len(items)))]
            elif kind == "model_procedure":
                kept.append(value and self._procedure(name, value))
                words += [ctypes.cast(kept[-1], ctypes.c_void_p).value or 0, 0, 0]
            elif value is None:
                words.append(0)
            else:
                kept.append(np.asarray(value, dtype_of(kind)))
                words.append(kept[-1].ctypes.data)
        return self._library.model_run((ctypes.c_int64 * len(words))(*words))

    def __call__(self, **given):
        assert self.status(**given) == 0, self.message

    def results(self, like, **given):
        """What it returns, by the names of the leaves of `like`."""
        found = {name: np.full_like(leaf, 7) for name, leaf in leaves(like).items()}
        self(**given, **found)
        return found


def leaves(tree, name="result"):
    if not isinstance(tree, tuple | list | dict):
        return {} if tree is None else {name: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    parts = (leaves(item, name + "_" + str(key).replace(".", "_")) for key, item in items)
    return {path: leaf for part in parts for path, leaf in part.items()}
