"""What happens where a package, a driver or a device is missing; compiling ahead; the cache."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from benchmarks.stencils import triad
from isotach import backends, cache
from isotach.backends.gpu.device import NoDeviceError
from isotach.errors import BuildError
from isotach.tools import doctor
from tests.gpu.support import on_device

ARRAYS = [np.ones((2, 3, 4)) for _ in range(3)]


@pytest.fixture
def unopened(monkeypatch):
    monkeypatch.setattr(backends.load("opencl"), "_device", None)
    monkeypatch.setattr(backends.load("cuda"), "_devices", {})
    monkeypatch.delenv("ISOTACH_CUDA_ARCH", raising=False)


@pytest.mark.parametrize(("name", "package"), [("cuda", "cupy"), ("gt:gpu", "cupy"), ("opencl", "pyopencl")])
def test_a_missing_package_is_named(unopened, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    remedy = rf"pip install 'isotach\[{backends.canonical(name)}\]'"
    stencil = it.stencil(triad, name)
    assert "isotach_0" in stencil.lower(*ARRAYS, s=1.0).source
    with pytest.raises(NoDeviceError, match=remedy):
        stencil(*ARRAYS, s=1.0)
    with pytest.raises(NoDeviceError, match=remedy):
        it.storage.zeros((2, 2, 2), backend=name)
    with pytest.raises(NoDeviceError, match=remedy):
        it.program(lambda x: x + 1, backend=name)(1)


def test_a_missing_cuda_driver_is_named(cupy):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    cupy.cuda.runtime.getDevice = fail
    with pytest.raises(NoDeviceError, match=r"cudaErrorInsufficientDriver.*nvidia-smi"):
        it.stencil(triad, "cuda")(*ARRAYS, s=1.0)


def test_a_missing_opencl_driver_is_named(unopened, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("pyopencl"), "get_platforms", list)
    with pytest.raises(NoDeviceError, match="pocl-opencl-icd"):
        it.stencil(triad, "opencl")(*ARRAYS, s=1.0)


@pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
def test_an_opencl_device_is_chosen_by_name_or_number(gpu, monkeypatch):
    backend = backends.load(gpu)
    name = backend.device()
    for wanted in (name[:7].upper(), "no such card", "99"):
        monkeypatch.setattr(backend, "_device", None)
        monkeypatch.setenv("ISOTACH_OPENCL_DEVICE", wanted)
        if wanted == name[:7].upper():
            assert backend.open().name == name
        else:
            with pytest.raises(NoDeviceError, match=r"names none of the OpenCL devices \(0: "):
                backend.open()


@pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
def test_an_array_of_another_opencl_context_is_refused(gpu):
    import pyopencl as cl

    own = on_device(gpu, ARRAYS[0])
    other = cl.array.to_device(cl.CommandQueue(cl.Context([own.queue.device])), ARRAYS[0])
    with pytest.raises(ValueError, match="opencl_queue"):
        it.stencil(triad, gpu)(other, other, own, s=1.0)


def test_a_forked_child_is_told_to_spawn(gpu, monkeypatch):
    stencil = it.stencil(triad, gpu)
    stencil(*ARRAYS, s=0.0)
    monkeypatch.setattr(backends.load(gpu).open(), "_process", os.getpid() + 1)
    with pytest.raises(NoDeviceError, match="spawn"):
        stencil(*ARRAYS, s=0.0)


def test_cuda_compiles_for_a_named_architecture_without_a_device(nvrtc, unopened, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path))
    keys = set()
    for architecture, fma in (("sm_80", False), ("sm_90", False), ("sm_90", True)):
        monkeypatch.setenv("ISOTACH_CUDA_ARCH", architecture)
        fields = [it.storage.zeros((8, 8, 8), backend="cuda") for _ in range(3)]
        stencil = it.stencil(triad, "cuda", fma=fma)
        low = stencil.lower(*fields, s=1.0)
        assert not low.is_built()
        assert low.compile().is_built()
        (binary,) = low.compilation.build().binaries
        assert binary.entry.files["kernel.cubin"].startswith(b"\x7fELF")
        keys.add(binary.entry.files["kernel.cubin"])
    assert len(keys) == 3
    with pytest.raises(NoDeviceError, match="CuPy"):
        stencil(*fields, s=1.0)
    monkeypatch.setenv("ISOTACH_CUDA_ARCH", "sm_7")
    with pytest.raises(NoDeviceError, match=r"cannot compile for 'sm_7'.*sm_80"):
        stencil.lower(*fields, s=1.0).compile()


def test_a_kernel_for_another_architecture_is_not_loaded(cupy, monkeypatch):
    monkeypatch.setattr(
        backends.load("cuda"), "toolchain", lambda: {"compiler": "imitation", "target": "sm_90"}
    )
    with pytest.raises(NoDeviceError, match="built for sm_90, but Imitation is sm_80"):
        it.stencil(triad, "cuda")(*ARRAYS, s=1.0)


def test_nvrtc_says_what_is_wrong(nvrtc):
    with pytest.raises(BuildError, match=r"(?s)'broken' for sm_80.*undefined"):
        nvrtc.compile_source("__global__ void f() { g(); }", "sm_80", name="broken")


WARM = """
import json, sys
import numpy as np, isotach as it
from benchmarks.stencils import triad
a, out = np.ones((2, 3, 4)), np.zeros((2, 3, 4))
it.stencil(triad, "opencl")(a, a, out, s=2.0)
loaded = [name for name in sys.modules if name.startswith(("isotach.transforms", "isotach.schedule"))]
print(json.dumps([out.sum(), loaded]))
"""


@pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
def test_another_process_builds_nothing_and_runs_no_pass(gpu):
    it.stencil(triad, gpu)(*ARRAYS, s=0.0)
    environment = os.environ | {"ISOTACH_CACHE_MODE": "require", "ISOTACH_CACHE_DIR": cache.directory()}
    done = subprocess.run([sys.executable, "-c", WARM], env=environment, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [72, []], done.stderr


@pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
def test_the_doctor_runs_a_kernel(gpu):
    finding = doctor.examine_gpu("opencl")
    assert finding.status == "ok"
    assert backends.load(gpu).device() in finding.summary


@pytest.fixture
def nvrtcs(unopened, monkeypatch):
    """Pretend that these major versions of NVRTC, and this driver, are installed."""
    from isotach.backends.gpu import nvrtc

    known = {12: ("sm_70", "sm_80", "sm_90"), 13: ("sm_80", "sm_90", "sm_110")}

    def toolchain(installed, driver, device):
        libraries = tuple(nvrtc._Library(None, (major, 0), known[major]) for major in installed)
        monkeypatch.setattr(nvrtc, "_libraries", lambda: libraries)
        monkeypatch.setattr(nvrtc, "_driver", lambda: driver)
        monkeypatch.setattr(backends.load("cuda"), "open", lambda: SimpleNamespace(architecture=device))
        return backends.load("cuda").toolchain()["compiler"]

    return toolchain


def test_the_nvrtc_is_one_that_suits_the_driver_and_the_device(nvrtcs):
    assert nvrtcs([13, 12], 12, "sm_90") == nvrtcs([13, 12], 13, "sm_70") == "NVRTC 12.0"
    assert nvrtcs([12, 13], 13, "sm_110") == nvrtcs([13], 13, "sm_90") == "NVRTC 13.0"
    for setup, remedy in {
        ((13,), 13, "sm_70"): "an older NVRTC",
        ((12,), 13, "sm_110"): "a newer NVRTC",
        ((13,), 12, "sm_90"): "Update the driver",
    }.items():
        with pytest.raises(NoDeviceError, match=remedy):
            nvrtcs(*setup)


def test_each_rank_of_a_node_takes_its_own_gpu_in_every_thread(cupy, monkeypatch):
    cupy.device_count = 4
    monkeypatch.setenv("SLURM_LOCALID", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "6")
    assert backends.load("cuda").open().number == 2
    cupy.device, cupy.has_context = 0, False  # as a new thread finds it
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(backends.load("cuda").open).result().number == 2


def test_a_gpu_that_the_user_has_chosen_is_kept(cupy, monkeypatch):
    cupy.device_count = 4
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "1")
    cupy.cuda.runtime.setDevice(3)
    assert backends.load("cuda").open().number == 3
