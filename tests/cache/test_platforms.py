"""Other compilers, bound threads and shared file systems."""

import ctypes.util
import os
import sys

import pytest

from isotach.cache import bundle, manage
from isotach.cache.disk import Disk

BUMP = """
import numpy as np
import isotach as it

@it.program
def bump(a):
    a += 1
    return a

assert bump(np.zeros(4)).tolist() == [1] * 4
"""
BINDING = {"OMP_NUM_THREADS": "2", "OMP_PLACES": "threads", "OMP_PROC_BIND": "close"}


def refusing(flag):
    return f'for word; do case "$word" in {flag}) echo "error: unknown option $word" >&2; exit 1;; esac; done'


def test_a_warm_start_does_not_read_all_of_isotachs_source(python, tmp_path):
    """Each of thousands of ranks would open hundreds more files on the shared file system."""
    listen = """
import sys
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
"""
    count = """
loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
print(len({p for p in opened if p.startswith(it.__path__[0]) and p.endswith(".py") and p not in loaded}))
"""
    script = python.write("script.py", listen + BUMP + count)
    python.run(script)
    assert python.run(script) == "0"
    for row in manage.listing("probe"):
        Disk().discard(row.id)
    bundle.export_bundle(tmp_path / "bundle")
    elsewhere = {"ISOTACH_CACHE_DIR": str(tmp_path / "elsewhere")}
    python.run("-m", "isotach", "cache", "import", tmp_path / "bundle", **elsewhere)
    assert python.run(script, ISOTACH_CACHE_MODE="require", **elsewhere) == "0"


@pytest.mark.parametrize("loaded_before", [False, True])
def test_binding_openmp_threads_leaves_builds_all_their_cores(python, cc, tmp_path, loaded_before):
    """Loading libgomp pins the main thread to one place, which the count of cores and compilers inherit."""
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2 or not ctypes.util.find_library("gomp"):
        pytest.skip("this needs two cores, Linux and libgomp")
    cores, seen = len(os.sched_getaffinity(0)), tmp_path / "seen"
    cc.rewrite(before=f"OMP_NUM_THREADS= nproc >> {seen}")
    load = "import ctypes; ctypes.CDLL('libgomp.so.1')\n"
    again = """
import os
from isotach.backends.cpu.affinity import cores
bump(np.zeros((4, 4), np.float32))
print(cores(), len(os.sched_getaffinity(0)))
"""
    script = python.write("script.py", load * loaded_before + BUMP + load + again)
    assert python.run(script, **BINDING) == f"{cores} 1"
    assert set(seen.read_text().split()) == {str(cores)}


def test_a_compiler_without_a_preferred_vector_width_still_builds(python, cc):
    """gcc 7 lacks that tuning flag, and needs nothing else."""
    cc.rewrite(before=refusing("-mprefer-vector-width=*"))
    python.run(python.write("script.py", BUMP))
    assert [line for line in cc.builds() if "kernel.so" in line and "vector-width" not in line]


def test_a_compiler_without_openmp_still_gets_the_simd_pragmas(python, cc):
    """Apple's clang rejects -fopenmp, but -fopenmp-simd needs no library."""
    cc.rewrite(before=refusing("-fopenmp"))
    python.run(python.write("script.py", BUMP))
    flags = [line for line in cc.builds() if "kernel.so" in line][-1].split()
    assert "-fopenmp-simd" in flags and "-fopenmp" not in flags
