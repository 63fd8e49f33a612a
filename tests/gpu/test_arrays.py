"""Arrays that are already on the device are used in place, by every front end."""

from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from benchmarks.stencils import triad
from isotach import backends, lazy, log, mesh
from isotach.backends.gpu import foreign, transfers
from tests.gpu.support import assert_same_bits, on_device, traffic
from tests.gpu.test_programs import numbers, smooth
from tests.model.states import Bag

SHAPE = (4, 5, 6)
Cell = mesh.Dimension("Cell")


def no_copies(counts):
    return counts["upload"] == counts["download"] == 0 < counts["launch"]


def test_a_stencil_takes_device_and_host_arrays_together(gpu):
    a, b, out = numbers(*SHAPE), numbers(*SHAPE, seed=1), on_device(gpu, np.zeros(SHAPE))
    quantity = it.Quantity(on_device(gpu, a), ("i", "j", "k"), "m")
    with traffic(gpu) as counts:
        it.stencil(triad, gpu)(quantity, b, out, s=0.5)
    assert (counts["upload"], counts["download"]) == (b.nbytes, 0)
    assert_same_bits(out, a + 0.5 * b)


def test_a_program_swaps_device_arrays_and_hands_them_to_callbacks(gpu):
    seen = []

    def steps(state):
        smooth(state, 3)
        it.callback(seen.append)(state.old)
        smooth(state, 2)

    expected = SimpleNamespace(old=numbers(500), new=np.zeros(500))
    state = SimpleNamespace(**{name: on_device(gpu, array) for name, array in vars(expected).items()})
    second = state.new
    with traffic(gpu) as counts:
        # The second time, the runtime has seen the arrays.
        for _ in range(2):
            it.program(steps, backend=gpu)(state)
    assert no_copies(counts)
    assert seen[0] is second is state.new
    smooth(expected, 10)
    assert_same_bits(state.old, expected.old)


@pytest.mark.parametrize("kind", ["foreign", "storage"])
def test_results_stay_where_the_inputs_are(gpu, kind):
    if kind == "storage" and not backends.load(gpu).open().has_unified_memory:
        pytest.skip("the device has no unified memory")
    x = lazy.placeholder("x", (300,), np.float64)
    double = lazy.compile({"y": x * 2}, backend=gpu)
    start = (
        on_device(gpu, numbers(300))
        if kind == "foreign"
        else it.storage.from_array(numbers(300), backend=gpu)
    )
    with traffic(gpu) as counts:
        result = double(x=double(x=start)["y"])["y"]
    assert no_copies(counts)
    assert type(result) is type(start)
    assert_same_bits(result, numbers(300) * 4)


def test_blas_takes_device_arrays_through_the_host(gpu):
    def chain(a, b):
        return np.linalg.solve(a, b * 2) - 1

    a, b = numbers(20, 20), numbers(20, 3)
    result = it.program(chain, backend=gpu)(on_device(gpu, a), on_device(gpu, b))
    assert foreign.is_device_array(result)
    assert_same_bits(result, chain(a, b))


@mesh.field_operator
def doubled(a: mesh.Field[[Cell], np.float64]) -> mesh.Field[[Cell], np.float64]:
    return a * 2.0


def test_a_mesh_operator_takes_device_arrays(gpu):
    a, out = (mesh.as_field([Cell], on_device(gpu, array)) for array in (numbers(300), np.zeros(300)))
    with traffic(gpu) as counts:
        mesh.compile(doubled, backend=gpu)(a, out=out, offset_provider={})
    assert no_copies(counts)
    assert_same_bits(out.ndarray, numbers(300) * 2)


def test_storage_outlives_its_first_array_and_rows_start_segments(gpu):
    row = it.storage.ones((37, 5, 3), backend=gpu, aligned_index=(3, 0, 0))[3:, 2:, 1:]
    others = [it.storage.zeros((37, 5, 3), backend=gpu)[3:, 2:, 1:] for _ in range(2)]
    it.stencil(triad, gpu)(others[0], row, others[1], s=2.0)
    assert foreign.view_on(gpu, row).address % 128 == row.strides[1] % 128 == 0
    assert_same_bits(others[1], np.full(row.shape, 2.0))


class Producer:
    """Another library's array, whose contents arrive on stream 7 only when something waits for that."""

    def __init__(self, cupy, values, read_only=False):
        self.array, self.stream, self.read_only = cupy.asarray(values * np.nan), cupy.streams[7], read_only
        self.stream.work.append(lambda: np.copyto(self.array.contents, values))
        self.shape = values.shape


class WithInterface(Producer):
    @property
    def __cuda_array_interface__(self):
        data = self.array.contents.ctypes.data, self.read_only
        return self.array.__cuda_array_interface__ | {"stream": 7, "data": data}


class WithDlpack(Producer):
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.stream.synchronize()
        return self.array


class WithVersionedDlpack(WithDlpack):
    """NumPy makes its capsule. The imitation of CuPy takes the array itself."""

    copies = False

    def __dlpack__(self, stream, max_version=None):
        if max_version is None:
            return super().__dlpack__(stream)
        pytest.importorskip("numpy", "2.1")
        view = self.array.contents.view()
        view.flags.writeable = not self.read_only
        return view.__dlpack__(max_version=max_version, copy=self.copies)


class WithOldInterface(Producer):
    @property
    def __cuda_array_interface__(self):
        return self.array.contents.__array_interface__ | {"version": 2}


class Tensor(WithOldInterface, WithDlpack):
    """As PyTorch's: it has both, and only DLPack tells of its stream."""

    dtype = "torch.float64"


@pytest.mark.parametrize("kind", [WithInterface, WithDlpack, WithVersionedDlpack, WithOldInterface, Tensor])
def test_other_libraries_streams_are_honoured(cupy, kind):
    a, out = numbers(*SHAPE), kind(cupy, np.zeros(SHAPE))
    it.stencil(triad, "cuda")(kind(cupy, a), kind(cupy, a), out, s=1.0)
    assert_same_bits(out.array.contents, a + a)


@pytest.mark.parametrize("kind", [WithInterface, WithDlpack, WithOldInterface, Tensor])
def test_a_program_waits_for_what_a_callback_queues_on_another_stream(cupy, kind):
    @it.callback
    def nudge(a):
        a.stream.queue(lambda: np.add(a.array.contents, 1.0, out=a.array.contents))

    def step(a):
        a *= 2.0
        nudge(a)
        a *= 2.0

    it.program(step, "cuda")(a := kind(cupy, np.ones(3)))
    assert_same_bits(a.array.contents, np.full(3, 6.0))


def test_a_tensor_serves_mesh_operators_and_the_search_for_nan(cupy):
    @mesh.field_operator(backend="cuda")
    def inverse(a: mesh.Field[mesh.Dims[Cell], float]):
        return 1.0 / a

    inverse(Tensor(cupy, np.full(3, 2.0)), out=(out := Tensor(cupy, np.ones(3))), offset_provider={})
    assert_same_bits(out.array.contents, np.full(3, 0.5))
    arrays = [Tensor(cupy, np.full(SHAPE, 1e308)) for _ in range(3)]
    assert it.find_nan(it.stencil(triad, "cuda"), arrays, {"s": 1.0}).cause == "1e+308 + 1e+308 gives inf"


def test_a_call_on_cupys_arrays_is_queued_on_its_current_stream(cupy):
    cupy.current = cupy.streams[7]
    a, out = cupy.asarray(numbers(*SHAPE)), cupy.asarray(np.zeros(SHAPE))
    it.stencil(triad, "cuda")(a, a, out, s=1.0)
    assert (len(cupy.streams[0].work), len(cupy.streams[7].work)) == (0, 1)
    assert_same_bits(out.get(), a.get() * 2)


@pytest.mark.parametrize(
    ("kind", "flag"),
    [(WithInterface, "read_only"), (WithVersionedDlpack, "read_only"), (WithVersionedDlpack, "copies")],
)
def test_a_read_only_device_array_is_no_output(cupy, kind, flag):
    a = numbers(*SHAPE)
    setattr(given := kind(cupy, a), flag, True)
    with pytest.raises(ValueError, match=r"'out'.*read-only"):
        it.stencil(triad, "cuda")(a, a, given, s=1.0)
    it.stencil(triad, "cuda")(given, a, out := np.zeros(SHAPE), s=1.0)
    assert_same_bits(out, a + a)


@pytest.mark.parametrize("name", ["cpu", "numpy", "opencl"])
def test_a_cuda_array_on_another_back_end_is_refused(cupy, name):
    a = cupy.asarray(numbers(*SHAPE))
    with pytest.raises(TypeError, match=r"on a GPU.*backend='cuda'"):
        it.stencil(triad, name)(a, a, np.zeros(SHAPE), s=1.0)


def test_files_take_and_restore_device_arrays(gpu, tmp_path):
    pytest.importorskip("h5py")
    values = numbers(*SHAPE)
    saved, fresh = (Bag({"q": it.Quantity(on_device(gpu, a), ("i", "j", "k"))}) for a in (values, 0 * values))
    for write in (saved.to_netcdf, lambda path: it.History(path).write(saved, 0)):
        write(tmp_path / "file.nc")
        transfers.assign(fresh.items["q"].data, 0)
        fresh.update_from_netcdf(tmp_path / "file.nc")
        assert_same_bits(fresh.items["q"].data, values)


def test_mesh_fields_for_cuda_are_cupys(cupy):
    a, out = mesh.as_field([Cell], numbers(300), allocator="cuda"), mesh.ones({Cell: 300}, allocator="cuda")
    assert type(a.ndarray) is type(out.ndarray) is cupy.ndarray
    mesh.compile(doubled, backend="cuda")(a, out=out, offset_provider={})
    out[:10], out[10:20] = np.arange(10), a[10:20]
    assert_same_bits(out.asnumpy(), np.concatenate([np.arange(10), numbers(20)[10:], numbers(300)[20:] * 2]))
    with pytest.raises(TypeError, match="on a GPU"):
        np.add.accumulate(a, out=out)


def test_a_dtype_that_cupy_lacks_goes_in_managed_memory(cupy):
    log.forget_warnings()
    with pytest.warns(UserWarning, match="Unsupported dtype"):
        array = it.storage.zeros((3, 4), np.longdouble, backend="cuda")
    assert array.sum() == 0 and array.__cuda_array_interface__["data"][0] == array.ctypes.data


def test_managed_storage_is_numpys_and_cupy_sees_it_in_place(cupy, monkeypatch):
    monkeypatch.setenv("ISOTACH_CUDA_MEMORY", "managed")
    state = SimpleNamespace(old=it.storage.from_array(numbers(500), backend="cuda"))
    state.new, expected = it.storage.zeros((500,), backend="cuda"), numbers(500)
    with traffic("cuda") as counts:
        it.program(smooth, "cuda", strict=True)(state, 1)
    assert no_copies(counts)
    assert_same_bits(state.old[1:-1], 0.5 * (expected[2:] + expected[:-2]))
    for array in (state.old[3:], mesh.zeros({Cell: 3}, allocator="cuda").ndarray):
        assert array.__cuda_array_interface__["data"][0] == array.ctypes.data
        assert not hasattr(array.copy(), "__cuda_array_interface__")
