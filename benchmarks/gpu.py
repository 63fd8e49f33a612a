"""The six reference stencils on a GPU, beside a copy on the device, CuPy and JAX.

It runs on CUDA where there is a device. ISOTACH_BENCHMARK_GPU=opencl picks OpenCL, which on PoCL checks the
suite itself and says nothing about a GPU.
"""

import os
from functools import partial

import numpy as np

import isotach as it
from benchmarks.harness import Bytes, Share, Table, race, speed_up
from benchmarks.peers import array_stencils
from benchmarks.suites.stencils import ORIGIN, WORKLOADS
from isotach import backends
from isotach.backends.gpu import transfers
from isotach.backends.gpu.device import NoDeviceError

SIZES = {"large": (1024, 1024, 80), "small": (256, 256, 80)}
BANDWIDTH_BOUND = ("triad", "hdiff", "vadv")
# Calls are queued this many at a time, as in a model, so that the wait for the device is paid once.
BATCH = 10


def on_device(backend, array):
    """A copy with I contiguous."""
    if backend == "cuda":
        import cupy

        return cupy.asarray(np.asfortranarray(array))
    import pyopencl.array

    return pyopencl.array.to_device(it.storage.opencl_queue(), np.asfortranarray(array))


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
    fields = {key: on_device(backend, array) for key, array in arrays.items()}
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
        if options.wants(peer, needs=peer):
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
        return
    for size in options.select_sizes(SIZES):
        table = Table(f"Reference stencils on {device} ({backend}) at {'x'.join(map(str, SIZES[size]))}")
        for name in options.select(WORKLOADS):
            measure(name, backend, SIZES[size], options, table)
        if options.wants("jax", needs="jax") and table.rows:
            import jax

            table.notes.append(f"JAX ran on its {jax.default_backend()} backend.")
        shares = [table.rows[name]["of a copy"] for name in BANDWIDTH_BOUND if name in table.rows]
        table.target("Share of a copy's bandwidth, worst", min(shares, default=None), at_least=0.8)
        table.target("Over JAX, worst", table.least("over jax"), at_least=1)
        yield table
