"""Building exported libraries, and calling them through their C interface."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

import isotach as it

needs_fortran = pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")
_NUMBERS = {"double": np.float64, "float": np.float32, "bool": np.bool_}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(target, args, folder, name, kwargs=None, flags="-O1"):
    it.export(target, args, folder, name, kwargs)
    run("make", "-C", folder, f"CFLAGS={flags}")
    return folder


class Library:
    """Takes arrays as they are. A number that is updated or returned is an array without dimensions."""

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

    def status(self, **given):
        assert given.keys() <= self.types.keys()
        words, kept = [], []
        for name, kind in self.types.items():
            value = given.get(name)
            if kind == "model_array":
                lists = ((), ()) if value is None else (value.shape, value.strides)
                words.append(0 if value is None else value.ctypes.data)
                words += [word for items in lists for word in (*items, *[0] * (self._rank - len(items)))]
            elif value is None:
                words.append(0)
            else:
                kept.append(np.asarray(value, _NUMBERS.get(kind, kind.removesuffix("_t"))))
                words.append(kept[-1].ctypes.data)
        return self._library.model_run((ctypes.c_int64 * len(words))(*words))

    def __call__(self, **given):
        assert self.status(**given) == 0, self.message
