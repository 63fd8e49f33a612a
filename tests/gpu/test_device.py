"""What an imitation cannot show: real streams, graphs and managed memory, and other libraries' own arrays."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from benchmarks.stencils import CASES, triad
from tests.gpu.support import assert_same_bits, traffic
from tests.gpu.test_launches import forced, relax
from tests.gpu.test_programs import numbers, smooth

pytestmark = pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
SHAPE = (40, 50, 6)
# Long enough that work which is not ordered after it overtakes it.
DELAY_CYCLES = 50_000_000


@pytest.fixture
def cp(gpu):
    import cupy

    return cupy


def delay(cp):
    source = 'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }'
    cp.RawKernel(source, "spin")((1,), (1,), (DELAY_CYCLES,))


def test_a_call_follows_the_work_of_cupys_current_stream(cp):
    stencil, values = it.stencil(triad, "cuda"), numbers(*SHAPE)
    a, out = cp.asarray(values), cp.zeros(SHAPE)
    for scale in (2.0, 4.0, 8.0):
        with cp.cuda.Stream(non_blocking=True) as stream:
            delay(cp)
            a *= 2.0
            stencil(a, a, out, s=1.0)
            out *= 0.5
            stream.synchronize()
        assert_same_bits(out, scale * values)


def test_a_call_follows_the_work_of_pytorchs_stream(gpu):
    torch = pytest.importorskip("torch")
    stencil, values = it.stencil(triad, "cuda"), numbers(*SHAPE)
    a, out = torch.tensor(values, device="cuda"), torch.zeros(SHAPE, dtype=torch.float64, device="cuda")
    torch.cuda.synchronize()
    for scale in (2.0, 4.0, 8.0):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(DELAY_CYCLES)
            a *= 2.0
            stencil(a, a, out, s=1.0)
            assert_same_bits((0.5 * out).cpu().numpy(), scale * values)


def test_a_program_updates_views_of_a_tensor(gpu):
    torch = pytest.importorskip("torch")
    expected = numbers(30, 2)
    found = torch.tensor(expected, device="cuda")
    it.program(relax, "cuda", strict=True)(found[:, 0], found[:, 1], 0.5, 40)
    relax(expected[:, 0], expected[:, 1], 0.5, 40)
    assert_same_bits(found.cpu().numpy(), expected)


def test_jaxs_arrays_are_inputs_and_never_outputs(cp, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX is not built for CUDA")
    values = numbers(*SHAPE).astype(np.float32)
    a, out = jax.numpy.asarray(values) * 2, cp.zeros(SHAPE, np.float32)

    @it.program(backend="cuda", strict=True)
    def add(a, out):
        out += a

    add(a, out)
    assert_same_bits(out, values * 2)
    with pytest.raises(ValueError, match="read-only"):
        add(out, a)


def test_graphs_follow_arrays_scalars_and_streams(cp):
    program, rng = it.program(relax, "cuda", strict=True), np.random.default_rng(0)
    hosts = [numbers(size, seed=n) for n, size in enumerate((20, 20, 20, 3300, 3300))]
    devices, streams = list(map(cp.asarray, hosts)), [cp.cuda.Stream.null, cp.cuda.Stream(non_blocking=True)]
    for _ in range(60):
        pair, rate = rng.choice([(0, 1), (1, 0), (0, 2), (3, 4)]), float(rng.choice([0.5, 0.49]))
        with streams[rng.integers(2)] as stream:
            program(*(devices[n] for n in pair), rate, steps := int(rng.choice([3, 40])))
            stream.synchronize()
        relax(*(hosts[n] for n in pair), rate, steps)
        for found, expected in zip(devices, hosts, strict=True):
            assert_same_bits(found, expected)


def test_threads_with_streams_of_their_own_share_a_program(cp):
    program = it.program(forced, "cuda", strict=True)

    def run(seed):
        with cp.cuda.Stream(non_blocking=True):
            found = cp.asarray(numbers(900, seed=seed))
            for _ in range(5):
                program(found, 0.0, 40)
            return found.get()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, range(8)))
    for seed, found in enumerate(results):
        it.program(forced)(expected := numbers(900, seed=seed), 0.0, 200)
        assert_same_bits(found, expected)


@pytest.mark.parametrize("levels", [3, 80, 137])
@pytest.mark.parametrize("name", CASES)
def test_many_blocks_give_the_cpus_bits(cp, name, levels):
    case, domain = CASES[name], (131, 67, levels)
    hosts = case.arrays(domain, smooth=False)
    for order in "CF":
        devices = {key: cp.array(array, order=order) for key, array in hosts.items()}
        for backend, arrays in (("cuda", devices), ("cpu", hosts)):
            it.stencil(case.definition, backend)(**arrays, **case.scalars, origin=(3, 3, 0), domain=domain)
        for key in case.outputs:
            assert_same_bits(devices[key], hosts[key])


def test_managed_storage_is_up_to_date_when_a_call_returns(cp, monkeypatch):
    monkeypatch.setenv("ISOTACH_CUDA_MEMORY", "managed")
    expected = SimpleNamespace(old=numbers(5000), new=np.zeros(5000))
    state = SimpleNamespace(
        **{k: it.storage.from_array(a, backend="cuda") for k, a in vars(expected).items()}
    )
    for _ in range(3):
        delay(cp)
        it.program(smooth, "cuda", strict=True)(state, 50)
        smooth(expected, 50)
        assert_same_bits(state.old, expected.old)
    assert cp.asarray(state.old).data.ptr == state.old.ctypes.data


def test_products_and_transforms_stay_on_the_device(cp):
    def advance(a, b, steps):
        for _ in range(steps):
            a[...] = np.fft.irfft(0.25 * np.fft.rfft(a @ b))

    found, expected, b = cp.asarray(numbers(6, 8)), numbers(6, 8), numbers(8, 8)
    with traffic("cuda") as counts:
        it.program(advance, "cuda", strict=True)(found, cp.asarray(b), 9)
    assert counts["upload"] == counts["download"] == 0
    advance(expected, b, 9)
    np.testing.assert_allclose(found.get(), expected, 1e-12)


def test_a_program_written_with_cupy_compiles_whole(cp):
    def step(xp, a):
        b = xp.where(a > 0.5, xp.sqrt(a), xp.zeros_like(a))
        return xp.maximum(xp.roll(b, 1, axis=0), xp.clip(a, 0.1, 0.7)) - xp.max(b)

    found = it.program(step, "cuda", strict=True)(cp, cp.asarray(a := numbers(9, 7)))
    assert type(found) is cp.ndarray
    assert_same_bits(found, step(np, a))


def test_a_full_device_raises_a_memory_error_and_goes_on(cp):
    @it.program(backend="cuda", strict=True)
    def spread(a, n):
        wide = np.cumsum(np.ones(n))
        a[:] = wide[::-1][: a.size]

    with pytest.raises(MemoryError):
        spread(a := cp.zeros(3), 1 << 40)
    spread(a, 5)
    assert_same_bits(a, np.array([5.0, 4.0, 3.0]))
