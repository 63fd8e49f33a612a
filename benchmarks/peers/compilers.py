"""Numba, JAX and DaCe behind one interface.

Each function takes a program's name, its arguments by name and the build folder. It returns a call that runs
the program on those arguments and gives its results: arrays by parameter name, and "return".
"""

import hashlib
import inspect
import os
from functools import partial

import numpy as np

from benchmarks import kernels


def in_place(call, arguments):
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    return lambda: arrays | {"return": call()}


def _counts(arguments):
    """The integers, which JAX and DaCe may compile in."""
    return {name: value for name, value in arguments.items() if isinstance(value, int)}


def numba(name, arguments, folder):
    os.environ.setdefault("NUMBA_CACHE_DIR", str(folder / "numba"))
    from benchmarks.peers import numba_forms

    return in_place(partial(getattr(numba_forms, name), *arguments.values()), arguments)


def jax(name, arguments, folder):
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    import jax

    from benchmarks.peers import jax_forms

    jax.config.update("jax_enable_x64", True)
    counts = _counts(arguments)
    compiled = jax.jit(partial(getattr(jax_forms, name), **counts))
    values = {key: jax.numpy.array(value) for key, value in arguments.items() if key not in counts}
    return lambda: jax.block_until_ready(compiled(**values))


def dace(name, arguments, folder):
    import dace
    from dace.sdfg.utils import load_precompiled_sdfg
    from dace.transformation.auto.auto_optimize import auto_optimize

    from benchmarks.peers import dace_forms

    function = getattr(dace_forms, name, None) or getattr(kernels, name)
    counts = _counts(arguments)
    shapes = [np.shape(value) for value in arguments.values()]
    identity = repr((inspect.getsource(function), shapes, counts, dace.__version__))
    home = folder / "dace" / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    if not (home / "built").exists():
        function.__annotations__ = dict.fromkeys(counts, dace.compiletime)
        try:
            graph = dace.program(function).to_sdfg(*arguments.values(), simplify=True)
        finally:
            function.__annotations__ = {}
        graph = auto_optimize(graph, dace.DeviceType.CPU)
        graph.build_folder = str(home)
        graph.compile(return_program_handle=False)
        (home / "built").touch()
    compiled = load_precompiled_sdfg(str(home))
    needed = {key: value for key, value in arguments.items() if key in compiled.sdfg.arglist()}

    def call():
        result = compiled(**needed)
        return result[0] if np.shape(result) == (1,) else result

    return in_place(call, arguments)
