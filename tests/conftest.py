"""`pytest --backend opencl` runs every test that takes a back end on that one, and no other tests.

On a GPU back end, NVRTC then also compiles each kernel for the architectures in `ARCHITECTURES`.
"""

import gc
import os
import tempfile

import pytest

# Set before anything loads OpenMP: test workers and MPI ranks outnumber the cores, and spinning starves them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# PoCL would compile each kernel a second time, for its block size.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

ARCHITECTURES = ("sm_80", "sm_90")
_DEFAULTS = {"backend": ["numpy", "cpu"], "compiled_backend": ["cpu"], "gpu": ["opencl", "cuda", "imitation"]}


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["cpu", "opencl", "cuda"],
        help="run only the tests that take a back end, on this",
    )
    parser.addoption("--update-golden", action="store_true", help="rewrite the files in tests/codegen/golden")


def pytest_configure(config):
    """Keep the suite out of the user's own cache. Workers inherit the folder, and so share their builds."""
    if "ISOTACH_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="isotach-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["ISOTACH_CACHE_DIR"] = folder.name
        os.environ.setdefault("POCL_CACHE_DIR", os.path.join(folder.name, "pocl"))


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("backend")
    marks = metafunc.definition.iter_markers("parametrize")
    names = (mark.args[0].split(",") if isinstance(mark.args[0], str) else mark.args[0] for mark in marks)
    own = {name.strip() for some in names for name in some}
    for fixture, defaults in _DEFAULTS.items():
        if fixture in metafunc.fixturenames and fixture not in own:
            suits = chosen and (fixture != "gpu" or chosen in defaults)
            metafunc.parametrize(fixture, [chosen] if suits else defaults, indirect=True)


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("backend"):
        kept, dropped = [], []
        for item in items:
            given = getattr(getattr(item, "callspec", None), "params", {})
            (kept if any(given.get(fixture) == chosen for fixture in _DEFAULTS) else dropped).append(item)
        config.hook.pytest_deselected(items=dropped)
        items[:] = kept


@pytest.fixture(autouse=True, scope="module")
def _young_heap():
    """Spare each collection the walk over all that earlier modules have left, which takes seconds."""
    gc.collect()
    gc.freeze()


def _usable(request):
    from isotach import backends

    name = request.param
    if name in backends.GPUS:
        from isotach.backends.gpu.device import NoDeviceError

        try:
            backends.load(name).open()
        except NoDeviceError as error:
            if request.config.getoption("backend"):
                raise
            pytest.skip(str(error).partition(". ")[0])
        if request.config.getoption("backend"):
            request.getfixturevalue("also_for_cuda")
    return name


@pytest.fixture
def backend(request):
    """Each back end that can run here. Tests that take this must hold on all of them."""
    return _usable(request)


@pytest.fixture
def compiled_backend(request):
    """Like `backend`, for tests that compare with the reference themselves."""
    return _usable(request)


@pytest.fixture
def gpu(request):
    """Each GPU back end, skipped if it has no device here; and "cuda" on an imitation of CuPy."""
    if request.param == "imitation":
        request.getfixturevalue("cupy")
        return "cuda"
    return _usable(request)


@pytest.fixture
def nvrtc():
    from isotach.backends.gpu import nvrtc
    from isotach.backends.gpu.device import NoDeviceError

    try:
        nvrtc.version()
    except NoDeviceError:
        pytest.skip("NVRTC is not installed")
    return nvrtc


_compiled_for_cuda = set()


@pytest.fixture
def also_for_cuda(nvrtc, monkeypatch):
    """Every kernel that the test generates for OpenCL must compile as CUDA too."""
    from isotach import backends

    opencl, cuda, sources = backends.load("opencl"), backends.load("cuda"), []
    generate = opencl.generate

    def both(name, program, choices, *labels):
        sources.append(cuda.generate(name, program, choices).text)
        return generate(name, program, choices, *labels)

    monkeypatch.setattr(opencl, "generate", both)
    yield
    for source in sources:
        if source not in _compiled_for_cuda:
            for architecture in ARCHITECTURES:
                assert nvrtc.compile_source(source, architecture).cubin
            _compiled_for_cuda.add(source)
