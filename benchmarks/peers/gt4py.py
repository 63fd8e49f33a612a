"""GT4Py, given the same text as Isotach with the imports switched, and built for this processor."""

import os
from pathlib import Path

from benchmarks.harness import import_text, write_module

BACKENDS = ("gt:cpu_ifirst", "gt:cpu_kfirst", "dace:cpu")


def environment(cache):
    return {"GT_CACHE_ROOT": str(cache), "GT4PY_EXTRA_COMPILE_OPT_FLAGS": "-march=native"}


def _ported(name, text, folder):
    return f"gt4py_{name}", text.replace("from isotach", "from gt4py.cartesian"), Path(folder) / "gt4py"


def write(name, text, folder):
    """Save GTScript source as GT4Py's, for another process. Returns the module's name and folder."""
    path = write_module(*_ported(name, text, folder))
    return path.stem, path.parent


def load(name, text, folder):
    """Import GTScript source as GT4Py's. The first call chooses the folder that GT4Py builds in."""
    os.environ.update(environment(Path(folder) / "gt4py"))
    return import_text(*_ported(name, text, folder))


def stencil(definition, backend, **options):
    from gt4py.cartesian import gtscript

    return gtscript.stencil(backend, definition, **options)


def stored(array, backend, halo):
    """A copy in the backend's own layout."""
    import gt4py.storage

    return gt4py.storage.from_array(
        array,
        array.dtype,
        backend=backend,
        aligned_index=(halo, halo, 0)[: array.ndim],
        dimensions=("I", "J", "K")[: array.ndim],
    )
