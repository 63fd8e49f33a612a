"""The six reference stencils as scheduled by hand in by_hand.c, and the machine's memory bandwidth."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import race

FLAGS = ["-O2", "-ftree-vectorize", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fopenmp"]
NATIVE = (
    ["-march=native", "-mprefer-vector-width=512"] if platform.machine() == "x86_64" else ["-mcpu=native"]
)
LINE = 8  # doubles in a cache line

# In place, so that every byte that moves is counted: a store to a fresh line would read it first, unseen.
UPDATE = """
void update(long n, double *restrict a, double *restrict b) {
  _Pragma("omp parallel for simd") for (long i = 0; i < n; i++) a[i] += 0.5 * b[i];
}
"""


def _library(source, folder):
    command = [
        *shlex.split(os.environ.get("CC") or "cc"),
        *FLAGS,
        *NATIVE,
        "-shared",
        "-fPIC",
        "-x",
        "c",
        "-",
    ]
    digest = hashlib.sha256(repr((source, command, platform.node())).encode()).hexdigest()[:16]
    path = Path(folder) / "by_hand" / f"{digest}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", partial_path, "-lm"], input=source.encode(), check=True)
        partial_path.replace(path)
    return ctypes.CDLL(str(path))


def stored(array, halo):
    """A copy with I contiguous, and the first interior point of every row on a cache line's boundary."""
    shape = (*array.shape[:0:-1], -(-array.shape[0] // LINE) * LINE)
    memory = np.zeros(np.prod(shape) + LINE)
    start = (-memory.ctypes.data // 8 - halo) % LINE
    view = memory[start : start + np.prod(shape)].reshape(shape).T[: array.shape[0]]
    view[...] = array
    return view


def stencil(name, fields, scalar, halo, domain, folder):
    """A call of the named stencil on `stored` fields, given in the order of its parameters."""
    function = getattr(_library((Path(__file__).parent.parent / "by_hand.c").read_text(), folder), name)
    sizes = [ctypes.c_long(n) for n in (*domain, *(stride // 8 for stride in fields[0].strides[1:]))]
    origins = [field[halo:, halo:].ctypes.data_as(ctypes.c_void_p) for field in fields]
    return partial(function, *sizes, ctypes.c_double(scalar), *origins)


def bandwidth(options, points=32_000_000):
    """Bytes a second to and from main memory, on all threads."""
    a, b = np.ones(points), np.ones(points)
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (a, b)]
    update = partial(_library(UPDATE, options.folder).update, ctypes.c_long(points), *pointers)
    seconds = race({"update": update}, options).get("update")
    return seconds and 3 * a.nbytes / seconds
