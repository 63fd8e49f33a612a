"""A GPU's tests, its calls' time on the host, and the six reference stencils beside a copy, CuPy and JAX.

It runs on CUDA. ISOTACH_BENCHMARK_GPU=opencl picks OpenCL, which on PoCL checks the suite itself and says
nothing about a GPU. Without a device only the host's time is measured, on a driver that does nothing.
"""

import os
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec

import numpy as np

import isotach as it
from benchmarks.harness import ROOT, Bytes, Seconds, Share, Table, race, speed_up, threads
from benchmarks.peers import array_stencils
from benchmarks.stencils import triad
from benchmarks.suites.stencils import ORIGIN, WORKLOADS
from isotach import backends
from isotach.backends.gpu import transfers
from isotach.backends.gpu.device import NoDeviceError

# A large field is three times the last cache of an H100. A small one is a rank's tile.
SIZES = {"large": (512, 512, 80), "small": (48, 48, 80)}
BANDWIDTH_BOUND = ("triad", "hdiff", "vadv")
# Calls are queued this many at a time, as in a model, so that the wait for the device is paid once.
BATCH = 10
TEST_SECONDS = 330


def tests(backend):
    table, start = Table(f"Tests on {backend}"), time.perf_counter()
    command = [sys.executable, "-m", "pytest", "tests/gpu", "-q", "--backend", backend]
    # A fallback would hide that graphs or CuPy's libraries do not work.
    command += ["-W", "error:CUDA graphs", "-W", "error:CuPy cannot"]
    command += ["-n", str(min(threads(), 8))] * (threads() > 1)
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired:
        table.failures.append(f"they did not end in {TEST_SECONDS} s")
        return table
    if done.returncode:
        table.failures.append((done.stdout + done.stderr)[-4000:])
    else:
        table.add(
            "tests/gpu",
            {"outcome": done.stdout.splitlines()[-1], "time": Seconds(time.perf_counter() - start)},
        )
    return table


def relax(a, b, steps):
    for _ in range(steps):
        b[1:-1] = 0.5 * (a[2:] + a[:-2])
        a[1:-1] = 0.5 * (b[2:] + b[:-2])


def host_times(backend, title, options):
    """The arrays are so small that the device keeps up."""
    a, b, out = (on_device(backend, np.ones((8, 8, 8))) for _ in range(3))
    stencil, loop = it.stencil(triad, backend), it.program(relax, backend, strict=True)
    frozen = stencil.freeze(origin=(0, 0, 0), domain=a.shape)
    calls = {
        "direct call": partial(stencil, a, b, out, s=2.0),
        "frozen call": partial(frozen, a=a, b=b, out=out, s=2.0),
        "launch in a loop": partial(loop, a, b, 500),
    }
    for call in calls.values():
        call()
    table = Table(title)
    for name, seconds in race(calls, options).items():
        table.add(name, {"host": Seconds(seconds / (1000 if "loop" in name else 1))})
    backends.load(backend).synchronize()
    table.target("A direct call", table.rows.get("direct call", {}).get("host"), at_most=20e-6)
    return table


def host_times_without_a_driver(options):
    import pytest

    from tests.gpu import imitation

    with pytest.MonkeyPatch.context() as patch:
        imitation.install(patch)._function = lambda library, name: lambda grid, block, arguments: None
        return host_times("cuda", "Isotach's own time on the host, without CuPy's or a driver's", options)


def on_device(backend, array):
    """A copy with I contiguous."""
    if backend == "cuda":
        import cupy

        return cupy.asarray(np.asfortranarray(array))
    import pyopencl.array

    return pyopencl.array.to_device(it.storage.opencl_queue(), np.asfortranarray(array))


def stored(backend, array):
    """Aligned, if `it.storage` is on the device."""
    if backend != "cuda":
        return on_device(backend, array)
    return it.storage.from_array(array, backend=backend, aligned_index=ORIGIN[: array.ndim])


def batched(call, wait):
    def run():
        for _ in range(BATCH):
            result = call()
        wait(result)

    return run


def copier(backend, array):
    source, target = on_device(backend, array), on_device(backend, array)
    if backend == "cuda":
        import cupy

        return partial(cupy.copyto, target, source)
    import pyopencl

    return partial(pyopencl.enqueue_copy, it.storage.opencl_queue(), target.data, source.data)


def with_cupy(form, inputs, scalars):
    import cupy

    fields = {name: cupy.asarray(array) for name, array in inputs.items()}
    call = partial(form, cupy, array_stencils.loop_scan(cupy), **fields, **scalars)
    return call, lambda result: cupy.cuda.get_current_stream().synchronize(), cupy.asnumpy


def with_jax(form, inputs, scalars):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(partial(form, jax.numpy, jax.lax.scan))
    return partial(compiled, **jax.device_put(inputs), **scalars), jax.block_until_ready, np.asarray


def measure(name, backend, domain, options, table):
    workload, device = WORKLOADS[name], backends.load(backend)
    case, arrays = workload.case, workload.case.arrays(domain)
    arrays = {key: np.asfortranarray(array) for key, array in arrays.items()}
    fields = {key: stored(backend, array) for key, array in arrays.items()}
    placed = {"origin": ORIGIN, "domain": domain, **case.scalars}
    ours = partial(it.stencil(case.definition, backend), **fields, **placed)
    ours()
    it.stencil(case.definition)(**arrays, **placed)
    table.check(
        name, [transfers.to_host(fields[key]) for key in case.outputs], [arrays[k] for k in case.outputs]
    )
    expected = [array_stencils.inner(arrays[key].T) for key in case.outputs]
    whole = arrays[next(iter(case.inputs))]
    calls = {"isotach": ours, "copy": copier(backend, whole)}
    contenders = {who: batched(call, lambda result: device.synchronize()) for who, call in calls.items()}
    inputs = {key: np.ascontiguousarray(arrays[key].T) for key in case.inputs}
    for peer, make in {"cupy": with_cupy, "jax": with_jax}.items():
        if options.wants(peer, needs=peer) and (peer, backend) != ("cupy", "opencl"):
            with table.attempt(f"{name}, {peer}"):
                call, wait, fetch = make(getattr(array_stencils, name), inputs, case.scalars)
                if table.check(f"{name}, {peer}", list(map(fetch, call())), expected, workload.tolerance):
                    contenders[peer] = batched(call, wait)
    times = {who: type(seconds)(seconds / BATCH) for who, seconds in race(contenders, options).items()}
    if times:
        traffic = sum(array.itemsize * np.prod(domain[: array.ndim]) for array in arrays.values())
        rate, copied = traffic / times["isotach"], 2 * whole.nbytes / times["copy"]
        ratios = {f"over {peer}": speed_up(times, "isotach", [peer]) for peer in ("cupy", "jax")}
        table.add(name, times | {"per second": Bytes(rate), "of a copy": Share(rate / copied)} | ratios)


def run(options):
    backend = os.environ.get("ISOTACH_BENCHMARK_GPU", "cuda")
    try:
        device = backends.load(backend).open().name
    except NoDeviceError as error:
        yield Table("Reference stencils on a GPU", notes=[f"Not run: {error}"])
        if options.select(["calls"]) and find_spec("pytest"):
            yield host_times_without_a_driver(options)
        return
    if options.select(["tests"]):
        yield tests(backend)
    if options.select(["calls"]):
        yield host_times(backend, f"Time on the host for {device} ({backend})", options)
    for size in options.select_sizes(SIZES):
        table = Table(f"Reference stencils on {device} ({backend}) at {'x'.join(map(str, SIZES[size]))}")
        for name in options.select(WORKLOADS):
            measure(name, backend, SIZES[size], options, table)
        if options.wants("jax", needs="jax") and table.rows:
            import jax

            table.notes.append(f"JAX ran on its {jax.default_backend()} backend.")
        table.with_geometric_mean()
        if size == "large":
            shares = [table.rows[name]["of a copy"] for name in BANDWIDTH_BOUND if name in table.rows]
            table.target("Share of a copy's bandwidth, worst", min(shares, default=None), at_least=0.8)
            table.target("Over JAX, mean", table.mean("over jax"), at_least=2)
        yield table
