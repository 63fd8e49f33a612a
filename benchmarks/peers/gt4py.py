"""GT4Py, given the same text as Isotach with the imports switched, and built for this processor."""

import os
from pathlib import Path

from benchmarks.harness import import_text

BACKENDS = ("gt:cpu_ifirst", "gt:cpu_kfirst", "dace:cpu")


def load(name, text, folder):
    """Import GTScript source as GT4Py's. The first call chooses the folder that GT4Py builds in."""
    folder = Path(folder) / "gt4py"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["GT_CACHE_ROOT"] = str(folder)
    os.environ["GT4PY_EXTRA_COMPILE_OPT_FLAGS"] = "-march=native"
    return import_text(f"gt4py_{name}", text.replace("from isotach", "from gt4py.cartesian"), folder)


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
