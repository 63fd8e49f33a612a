"""Checking what Isotach needs from a machine, and saying how to mend what is missing."""

from __future__ import annotations

import ctypes
import importlib.metadata
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from isotach import backends, cache
from isotach.backends.cpu import affinity, compiler, discovery, target, toolchain
from isotach.backends.cpu.toolchain import NoCompilerError, Toolchain
from isotach.cache import manage, scratch
from isotach.cache.disk import Disk
from isotach.cache.locks import locks_work
from isotach.errors import BuildError

# Each prints one line. They run in child processes, because a broken driver may crash or hang.
_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(f"mpi4py {mpi4py.__version__} with", " ".join(MPI.Get_library_version().splitlines()[0].split()))
"""
_GPU = "from isotach.tools.doctor import try_gpu; try_gpu({!r})"
_MPI_REMEDY = "Load your cluster's MPI module and reinstall mpi4py, or `pip install mpich`."
# For each GPU back end: its topic, the package that it needs, and what to do if that does not work.
_GPUS = {
    "cuda": ("GPU (CUDA)", "cupy", "Check that `nvidia-smi` sees a GPU, and that CuPy suits the driver."),
    "opencl": ("GPU (OpenCL)", "pyopencl", "Install your GPU's OpenCL driver, or PoCL to run on the CPU."),
}


class Finding(NamedTuple):
    topic: str
    status: Literal["ok", "absent", "problem"]  # "absent" is for what is optional.
    summary: str
    remedy: str = ""


def examine() -> Iterator[Finding]:
    ours, numpy = _version("isotach"), _version("numpy")
    yield Finding("Isotach", "ok", f"{ours} on Python {platform.python_version()}, NumPy {numpy}")
    yield from _toolchain()
    yield _cache()
    yield _mpi()
    yield from map(examine_gpu, _GPUS)


def examine_gpu(name: str) -> Finding:
    topic, module, remedy = _GPUS[name]
    return _optional(topic, module, name, _GPU.format(name), remedy)


def _trial(a: Any, b: Any) -> Any:
    a[1:] += b[:-1] / a[1:]
    return (a * b + a).sum(axis=1)


def try_gpu(name: str) -> None:
    """Run a small program on a GPU back end, and print a line or exit with one. The cache is left alone."""
    from isotach import labels, storage
    from isotach.backends.gpu.backend import GpuBackend
    from isotach.backends.gpu.device import NoDeviceError
    from isotach.frontend.python import program

    os.environ["ISOTACH_CACHE_MODE"] = "readonly"
    backend = backends.load(name)
    assert isinstance(backend, GpuBackend)
    try:
        device, compiler_name = backend.open(), backend.toolchain()["compiler"]
    except NoDeviceError as error:
        sys.exit(" ".join(str(error).split()))
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 40, 100))
    found = program(_trial, backend=name)(storage.from_array(a, backend=name), b)
    if not np.array_equal(labels.on_host(found), program(_trial, backend="numpy")(a, b)):
        sys.exit(f"a trial program gives wrong results on {device.name}")
    memory = "unified memory" if device.has_unified_memory else "no unified memory"
    print(f"{device.name} ({compiler_name}; {memory}) gives the reference's bits in a trial")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _toolchain() -> list[Finding]:
    try:
        tools = discovery.current()
        tools = tools._replace(openmp=compiler.openmp_works(tools))
    except (NoCompilerError, BuildError, ValueError, OSError) as error:
        without = "uses its slow NumPy backend" if isinstance(error, NoCompilerError) else "raises this error"
        return [
            Finding("C compiler", "problem", str(error), f"Until then Isotach {without} on a cache miss."),
            Finding("OpenMP", "problem", "unknown without a working C compiler"),
            Finding("CPU target", "ok", f"{target.host().model} ({target.platform()})"),
        ]
    # The verdict replaces the remembered one: the user may just have installed the library.
    key = toolchain.openmp_key(tools.request, tools.identity)
    cache.put(key, cache.Contents({}, {"works": tools.openmp}), "OpenMP")
    command = shlex.join([*tools.request.command, *tools.request.extra_flags])
    return [Finding("C compiler", "ok", f"{tools.version} ({command})"), _openmp(tools), _target(tools)]


def _openmp(tools: Toolchain) -> Finding:
    if not tools.openmp:
        return Finding("OpenMP", "problem", "missing, so kernels run on one thread", toolchain.INSTALL_OPENMP)
    if target.lacking(tools.needs):
        return Finding("OpenMP", "ok", "compiles; not run, because the target is another CPU")
    try:
        binary = compiler.compile_openmp_trial(tools)
        affinity.share_cores()
        threads = ctypes.CDLL(scratch.private_copy("trial.so", binary)).threads()
    except (BuildError, OSError) as error:
        remedy = "Add the folder of the compiler's OpenMP library to LD_LIBRARY_PATH."
        return Finding("OpenMP", "problem", f"compiles but does not load: {error}", remedy)
    return Finding("OpenMP", "ok", f"{threads} thread{'s' * (threads != 1)} (set by OMP_NUM_THREADS)")


def _target(tools: Toolchain) -> Finding:
    notable = [name for name in ("avx2", "avx512f", "fma", "sve", "sve2") if name in tools.needs]
    summary = f"{tools.cpu} ({', '.join([tools.request.target, target.platform(), *notable])})"
    if lacking := target.lacking(tools.needs):
        summary += f"; this CPU lacks {', '.join(lacking)}, so it can build kernels but not run them"
        return Finding("CPU target", "problem", summary, "To run here, unset ISOTACH_TARGET.")
    return Finding("CPU target", "ok", summary)


def _cache() -> Finding:
    try:
        mode = cache.mode()
    except ValueError as error:
        return Finding("Cache", "problem", str(error), "Correct or unset ISOTACH_CACHE_MODE.")
    disk = Disk()
    rows = manage.listing()
    summary = f"{disk.root}: {len(rows)} entries, {sum(row.size for row in rows) / 1e6:.1f} MB, mode {mode}"
    if mode != "normal":
        return Finding("Cache", "ok", summary)
    trial = os.path.join(disk.staging, scratch.unique_name())
    try:
        disk.create()
        with open(trial, "wb") as file:
            file.write(bytes(1 << 16))
        locking = locks_work(trial)
    except OSError as error:
        remedy = "Set ISOTACH_CACHE_DIR to a writable folder, or make room with `isotach cache prune`."
        return Finding("Cache", "problem", f"{summary}; cannot be written ({error.strerror})", remedy)
    finally:
        scratch.remove(trial)
    if not locking:
        remedy = "Ranks may repeat each other's builds. Fill the cache with one process first."
        return Finding("Cache", "problem", f"{summary}; its file system has no locks", remedy)
    return Finding("Cache", "ok", summary)


def _mpi() -> Finding:
    finding = _optional("MPI", "mpi4py", "mpi", _MPI, _MPI_REMEDY)
    if finding.status != "ok":
        return finding
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    launchers = (shutil.which(name, path=folders) for name in ("mpiexec", "mpirun", "srun"))
    if launcher := next(filter(None, launchers), None):
        return finding._replace(summary=f"{finding.summary} ({launcher})")
    return Finding("MPI", "problem", f"{finding.summary}; no mpiexec, mpirun or srun on PATH", _MPI_REMEDY)


def _optional(topic: str, module: str, extra: str, script: str, remedy: str) -> Finding:
    if importlib.util.find_spec(module) is None:
        return Finding(topic, "absent", f"{module} is not installed", f"pip install 'isotach[{extra}]'")
    try:
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except subprocess.TimeoutExpired:
        return Finding(topic, "problem", f"{module} does not answer", remedy)
    if result.returncode == 0:
        return Finding(topic, "ok", result.stdout.replace("\0", "").strip())
    reason = (result.stderr.strip().splitlines() or [f"exit status {result.returncode}"])[-1]
    return Finding(topic, "problem", f"{module} is installed but does not work: {reason}", remedy)
