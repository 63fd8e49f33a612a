"""Definitions from text, and small inputs."""

import hashlib
import linecache
import textwrap

import numpy as np

import isotach as it

HEADER = """\
import math
import numpy as np
from {module} import *
from {module} import GlobalTable, lazy_function
F, F32, N, B = Field[np.float64], Field[np.float32], Field[np.int64], Field[bool]
Plane, Column, Levels = Field[IJ, np.float64], Field[K, np.float64], Field[IJ, np.int64]
Vector, Matrix = Field[IJK, (np.float64, (2,))], Field[IJK, (np.float64, (2, 2))]
"""


def load(text, module="isotach.gtscript"):
    """Run `text` as a notebook cell would be, after a header cell; its first line is line 1."""
    text = textwrap.dedent(text).lstrip("\n")
    file = f"<cell-{hashlib.sha1((module + text).encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    namespace = {"__name__": "cell_" + file[6:-1]}
    exec(HEADER.format(module=module), namespace)
    exec(compile(text, file, "exec"), namespace)
    return namespace


def build(text, backend="numpy", **options):
    """The stencil that `text` defines under the name `s`."""
    return it.stencil(load(text)["s"], backend, **options)


def wrap(body, parameters="a: F, out: F", header="computation(PARALLEL), interval(...)", before=""):
    """A definition of one block. Without `before`, the body starts on line 3."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 8)
    return f"{textwrap.dedent(before)}def s({parameters}):\n    with {header}:\n{lines}\n"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def column(*values, dtype=np.float64):
    return np.array(values, dtype).reshape(1, 1, -1)
