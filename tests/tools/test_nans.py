"""`find_nan` and ISOTACH_CHECK=nan."""

import copy
import importlib.util
import random
from unittest import mock

import numpy as np
import pytest

import isotach as it
from isotach import lazy, mesh
from isotach.gtscript import FORWARD, PARALLEL, Field, computation, interval, log, sqrt
from isotach.mesh import Dimension, DimensionKind, Dims, FieldOffset, neighbor_sum
from isotach.runtime import checks
from isotach.tools.nans import find_nan, reach, replay, runs, stretches
from isotach.tools.nans.boxes import Boxes, Memory
from tests.distributed.ranks import launch
from tests.fuzz import checks as fuzz
from tests.fuzz.generator import generate
from tests.fuzz.inputs import Caller
from tests.gpu.conftest import cupy  # noqa: F401
from tests.tools import models

F = Field[np.float64]
SHAPE = (6, 5, 4)


def source_of(found):
    return found.location.text.strip()


def logarithm(q: F, out: F):
    with computation(PARALLEL), interval(...):
        unused = 1.0 / (q - q)
        inner = log(q - 0.5)
        out = inner[-1, 0, 0] + inner if q > -9.0 else unused


def test_a_finding_names_the_line_the_point_and_the_operands(backend):
    q, out = np.ones(SHAPE), np.zeros(SHAPE)
    stencil, where = it.stencil(logarithm, backend=backend), {"origin": (2, 1, 0), "domain": (3, 3, 4)}
    q[0] = -1.0
    assert find_nan(stencil, (q, out), where) is None
    q[3, 2, 1] = 0.25
    found = find_nan(stencil, (q, out), where)
    assert (source_of(found), found.index, found.rank) == ("inner = log(q - 0.5)", (3, 2, 1), 0)
    assert found.operands == {"q[3, 2, 1]": 0.25}
    assert "log(-0.25) gives nan" in str(found) and not out.any()
    assert np.isnan(found.cutout.run()["out"][3, 2, 1])
    # The NaNs of an earlier run hide nothing.
    stencil(q, out, **where)
    before = out.tobytes()
    assert find_nan(stencil, (q, out), where).index == (3, 2, 1) and out.tobytes() == before


def decay(h, rate):
    h[...] = np.sqrt(h) * np.sqrt(h) - rate


def stepping(h, steps):
    for _ in range(steps):
        decay(h, 1.0)


def test_the_variable_raises_with_the_loop_count_and_the_call_chain(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    step, h = it.program(stepping, backend=backend), np.array([9.5, 2.5, 9.5])
    step(h, 1)
    with pytest.raises(FloatingPointError, match=r"(?s)called from.*decay\(h, 1.0\).*iteration 2 ") as caught:
        step(h, 9)
    assert caught.value.finding.index == (1,)
    monkeypatch.setenv("ISOTACH_CHECK", "nans")
    with pytest.raises(ValueError, match="ISOTACH_CHECK must be"):
        step(h, 1)


def guarded(x, out):
    logs = np.log(x)
    models.note(models.patch(2), 0)
    out[...] = np.where(x > 0, logs, 0.0)
    ratio = 1.0 / x
    ratio[x == 0] = 0.0
    return ratio + np.where(x > 5, np.inf, 0.0)


def test_what_is_not_used_or_not_made_here_raises_no_alarm(backend):
    x = np.array([np.nan, 1.0, 0.0, -1.0, 6.0, np.inf])
    assert find_nan(it.program(guarded, backend=backend), (x, np.full(6, np.nan))) is None


def through_blas(a, b):
    roots = np.sqrt(a)
    return float((roots @ b).sum())


@pytest.mark.filterwarnings("ignore:overflow")
def test_origins_pass_through_blas_and_sums(backend):
    step, a, b = it.program(through_blas, backend=backend), np.ones((40, 40)), np.ones((40, 40))
    assert find_nan(step, (a, b)) is None
    assert "@ b" in source_of(find_nan(step, (a, b * 1e308)))
    assert "sum of finite terms" in str(find_nan(step, (a, b * 1e306)))
    a[7, 3] = -4.0
    found = find_nan(step, (a, b))
    assert (source_of(found), found.index) == ("roots = np.sqrt(a)", (7, 3))


def fill(q: F, scratch: F):
    with computation(PARALLEL), interval(1, None):
        scratch = sqrt(q)


def integrate(scratch: F, out: F):
    with computation(FORWARD), interval(...):
        out = 2.0 * scratch


def test_a_local_may_be_fresh_but_not_read_unwritten(backend):
    scratch = it.Local(np.full(SHAPE, np.nan), ("i", "j", "k"))
    q, out = np.ones(SHAPE), np.zeros(SHAPE)
    first, second = it.stencil(fill, backend=backend), it.stencil(integrate, backend=backend)

    def both(q, scratch, out):
        first(q, scratch)
        second(scratch, out)

    assert find_nan(first, (q, scratch)) is None
    for found in find_nan(second, (scratch, out)), find_nan(it.program(both, backend), (q, scratch, out)):
        assert (source_of(found), found.index) == ("out = 2.0 * scratch", (0, 0, 0))
        assert "Local" in str(found)


def invert(q: F, out: F):
    with computation(PARALLEL), interval(...):
        out = 1.0 / q


def from_the_west(q: F, out: F):
    with computation(PARALLEL), interval(...):
        out = q[-1, 0, 0]


def test_a_nan_in_a_halo_counts_when_a_later_call_uses_it(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    q, inverse, out = with_halo(), with_halo(), with_halo()
    q.data[0, 2, 3] = 0.0
    it.stencil(invert, backend=backend)(q, inverse, origin=(0, 0, 0), domain=SHAPE)
    it.stencil(integrate, backend=backend)(inverse, out)
    with pytest.raises(FloatingPointError, match=r"(?s)out = 1.0 / q.*index \(0, 2, 3\)"):
        it.stencil(from_the_west, backend=backend)(inverse, out)


def with_halo():
    return it.Quantity(np.ones(SHAPE), ("i", "j", "k"), "", (1, 1, 0), (4, 3, 4))


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_transposed_quantity_has_its_halo(name, request, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    put = request.getfixturevalue("cupy").asarray if name == "cuda" else np.asarray

    def transposed(values):
        return it.Quantity(put(values.T.copy()), ("k", "j", "i"), "", (0, 1, 1), (4, 3, 4))

    q, inverse = np.ones(SHAPE), transposed(np.ones(SHAPE))
    q[0, 2, 3] = 0.0
    it.stencil(invert, backend=name)(q, inverse, origin=(0, 0, 0), domain=SHAPE)
    with pytest.raises(FloatingPointError, match=r"(?s)out = 1.0 / q.*index \(0, 2, 3\)"):
        it.stencil(from_the_west, backend=name)(inverse, transposed(np.ones(SHAPE)))


def look_up(q, table):
    q[:] = np.log(q)
    q[:] = table[q.astype(np.int64)]


def substeps(q, table):
    q[:] = np.log(q)
    for _ in range(int(q.min())):
        q += table[0]


@pytest.mark.parametrize(("model", "kind"), [(look_up, IndexError), (substeps, OverflowError)])
def test_an_error_tells_of_the_bad_number_before_it(backend, model, kind):
    q = np.array([1.0, 0.0])
    with pytest.raises(kind) as raised:
        find_nan(it.program(model, backend), (q, np.ones(4)))
    (note,) = raised.value.__notes__
    assert "log(0.0) gives -inf" in note and "q[1] = 0.0" in note and q.tolist() == [1.0, 0.0]


def test_an_error_of_lapack_tells_of_the_bad_number_before_it(backend):
    with pytest.raises(np.linalg.LinAlgError) as raised:
        find_nan(it.program(lambda a: np.linalg.eigvalsh(np.log(a)), backend), (np.eye(3),))
    assert "log(0.0) gives -inf" in raised.value.__notes__[0]


def total_through_another_view(part, whole):
    part[:] = np.log(part)
    total = whole.sum()
    part[:] = 0.0
    return total


def product_through_another_view(part, whole):
    part[:] = np.log(part)
    product = whole @ whole.T
    part[:] = 0.0
    return product


@pytest.mark.parametrize("model", [total_through_another_view, product_through_another_view])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bad_number_is_followed_through_views_that_overlap(backend, model, dtype):
    whole = np.ones((3, 4), dtype)
    whole[2, 1] = 0.0
    found = find_nan(it.program(model, backend), (whole[::-1, 1], whole))
    assert (found.cause, found.index) == ("log(0.0) gives -inf", (0,))


def test_views_of_a_device_array_overlap_in_a_replay(cupy):  # noqa: F811
    whole = cupy.asarray(np.array([[1.0, 1.0], [1.0, 0.0]]))
    found = find_nan(it.program(total_through_another_view, "cuda"), (whole[::-1, 1], whole))
    assert (found.cause, found.index) == ("log(0.0) gives -inf", (0,))


def test_a_bad_number_in_a_halo_is_followed_into_a_view_of_it(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    q, inverse = np.ones(SHAPE), with_halo()
    q[0, 1, 3] = q[0, 2, 3] = 0.0
    it.stencil(invert, backend=backend)(q, inverse, origin=(0, 0, 0), domain=SHAPE)
    doubled = it.program(lambda a: 2.0 * a, backend)
    doubled(inverse.data[1:, :, 3])
    with pytest.raises(FloatingPointError, match=r"(?s)out = 1.0 / q.*index \(0, 2, 3\)"):
        doubled(inverse.data[::-1, 2:, 3])


def test_the_compilers_own_names_are_not_given_as_operands(backend):
    def stretch(t, s):
        t[:] = (t + 1.0) * s

    found = find_nan(it.program(stretch, backend), (np.full(2, 1e300), np.full(2, 1e10)))
    assert found.operands == {"<intermediate>[0]": 1e300, "s[0]": 1e10}


def test_an_error_of_finite_numbers_has_no_note(backend):
    with pytest.raises(IndexError) as raised:
        find_nan(it.program(look_up, backend), (np.array([1.0, 1e9]), np.ones(4)))
    assert not hasattr(raised.value, "__notes__")


def test_padding_that_is_bad_at_every_step_is_not_replayed(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    q, inverse, out = with_halo(), with_halo(), with_halo()
    # As a framework does that passes on bare arrays.
    monkeypatch.setitem(checks.quantities, id(inverse), inverse)
    q.data[0, 2, 3] = 0.0
    step = it.stencil(invert, backend=backend).freeze(origin=(0, 0, 0), domain=SHAPE)
    with mock.patch.object(replay.Checkpoint, "replay", side_effect=AssertionError):
        step(q=q.data, out=inverse.data)
        with mock.patch.object(runs, "Run", side_effect=AssertionError):
            for _ in range(3):
                step(q=q.data, out=inverse.data)
    q.data[0, 1, 1] = 0.0
    step(q=q.data, out=inverse.data)
    q.data[...] = 1.0
    with pytest.raises(FloatingPointError, match=r"(?s)1.0 / 0.0 gives inf.*index \(0, 1, 1\)"):
        it.stencil(from_the_west, backend=backend)(inverse, out)
    q.data[1, 1, 1] = 0.0
    with pytest.raises(FloatingPointError, match=r"index \(1, 1, 1\)"):
        step(q=q.data, out=inverse.data)


def test_an_origin_outlasts_a_long_chain_of_halos(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    q, everywhere = with_halo(), {"origin": (0, 0, 0), "domain": SHAPE}
    q.data[0, 2, 3] = 0.0
    it.stencil(invert, backend=backend)(q, q := with_halo(), **everywhere)
    step = it.stencil(integrate, backend=backend)
    for _ in range(150):
        step(q, q := with_halo(), **everywhere)
    with pytest.raises(FloatingPointError, match=r"(?s)out = 1.0 / q.*index \(0, 2, 3\)"):
        it.stencil(from_the_west, backend=backend)(q, with_halo())


def test_a_given_nan_hides_none_that_is_later_made_in_its_place(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    step, q, out = it.stencil(fill, backend=backend), np.ones(SHAPE), np.ones(SHAPE)
    q[2, 2, 2] = np.nan
    for _ in range(3):
        step(q, out)
    q[2, 2, 2] = -9.0
    with pytest.raises(FloatingPointError, match=r"sqrt\(-9.0\)"):
        step(q, out)
    # One array under both names.
    with pytest.raises(FloatingPointError, match=r"sqrt\(-9.0\)"):
        step(q, q)


def test_a_bad_halo_hides_nothing_inside_it(backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    step, q, out = it.stencil(invert, backend=backend), with_halo(), with_halo()
    q.data[0, 2, 3], out.data[3, 2, 3] = 0.0, np.inf
    step(q, out, origin=(0, 0, 0), domain=(1, 5, 4))
    q.data[3, 2, 3] = 0.0
    with pytest.raises(FloatingPointError, match=r"index \(3, 2, 3\)"):
        step(q, out, origin=(0, 0, 0), domain=SHAPE)


ON_RANKS = """
import numpy as np
import isotach as it
from isotach.distributed import Decomposition

@it.program
def smooth(grid, a):
    for _ in range(4):
        grid.update_halo(a)
        a[1:-1, 1:-1] = np.sqrt(a[1:-1, 1:-1]) + 0.0 * (a[2:, 1:-1] + a[:-2, 1:-1]) - 1.0
    return grid.sum(a)

grid = Decomposition((4, 3), halo=1, layout=(2, 1))
a = grid.zeros() + 1e9
a[1, 2] = 1e9 if grid.rank == 0 else 0.25
found = it.find_nan(smooth, (grid, a))
facts = grid.comm.gather(found and (found.rank, found.cause, found.loops[0].done, float(a[1, 2])))
if grid.rank == 0:
    print(facts)
"""


def test_only_the_rank_that_made_a_nan_reports_it(tmp_path):
    (script := tmp_path / "model.py").write_text(ON_RANKS)
    assert launch(2, str(script)).stdout.strip() == "[None, (1, 'sqrt(-0.5) gives nan', 1, 0.25)]"


def swapping(q, steps):
    spare, floor = np.zeros_like(q), 1.0
    for step in range(steps):
        if step == 2:
            floor = floor + q[0]
        spare[...] = np.sqrt(q - floor)
        q, spare = spare, q
    return q


def test_origins_follow_swaps_and_numbers(backend):
    step = it.program(swapping, backend=backend)
    assert find_nan(step, (np.array([26.0, 101.0]), 2)) is None
    found = find_nan(step, (np.array([26.0, 101.0]), 9))
    assert (found.cause, found.index, found.loops[0].done) == ("sqrt(-1.0) gives nan", (0,), 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_boxes_are_scanned_and_saved_in_any_layout(dtype):
    rng = np.random.default_rng(5)
    for _ in range(150):
        shape = rng.choice([1, 2, 7, 33], rng.integers(4)) if rng.random() < 0.9 else [3, 20011]
        array = np.full(shape, np.finfo(dtype).max, dtype).transpose(rng.permutation(len(shape)))
        array = array[*(slice(None, None, rng.choice([1, 1, 1, -1, 2])) for _ in shape), ...]
        box = tuple(slice(rng.integers(min(n, 2)), None) for n in array.shape)
        point = tuple(rng.choice([0, n - 1, rng.integers(n)]) for n in array.shape)
        array[point] = rng.choice([np.nan, np.inf, -np.inf, -0.0])
        arrays, memory = [np.arange(3.0), array], Memory()
        boxes = Boxes(arrays, [(0, (slice(0, 3),)), (1, box)], may_compile=True)
        assert boxes.scan(arrays) == ([] if np.isfinite(array[box]).all() else [1])
        boxes.save(arrays, memory)
        copies, expected = [np.zeros_like(each) for each in arrays], np.zeros_like(array)
        boxes.restore(arrays, memory, copies)
        expected[box] = array[box]
        np.testing.assert_array_equal(copies[1], expected)


def compare_with_whole_arrays(seed, backend):
    """The finding in a random stencil, which must be that of a search that scans and saves everything."""
    source = generate(seed)
    oracle = fuzz.define(source, "numpy")
    caller = Caller(oracle, seed)
    try:
        call, _ = fuzz.fitting_call(caller, oracle, caller.domains()[0][0])
        rng = np.random.default_rng(seed)
        for array in call.arguments.values():
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.flags.writeable:
                array[rng.random(array.shape) < 0.2] = np.finfo(array.dtype).max
        found = find_nan(fuzz.define(source, backend), (), call.arguments | call.options)
    except ValueError as error:
        assert fuzz.is_refused_sharing(error, caller)
        return None
    with (
        mock.patch.object(reach, "span", return_value=None),
        mock.patch.object(stretches, "_overwritten", lambda body, _: set(stretches.buffers_in(body))),
    ):
        expected = find_nan(oracle, (), call.arguments | call.options)
    assert (found is None) == (expected is None)
    if found:
        assert (found.location.line, found.cause) == (expected.location.line, expected.cause)
        assert (found.index, repr(found.operands)) == (expected.index, repr(expected.operands))
    return found


def test_scanning_and_saving_less_changes_no_finding():
    assert sum(compare_with_whole_arrays(seed, "numpy") is not None for seed in range(20)) >= 5


Cell, Edge, K = Dimension("Cell"), Dimension("Edge"), Dimension("K", DimensionKind.VERTICAL)
C2EDim = Dimension("C2E", DimensionKind.LOCAL)
C2E = FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))


@mesh.field_operator
def spread(f: mesh.Field[Dims[Edge, K], float]):
    inverse = 1.0 / f
    total = neighbor_sum(inverse(C2E), axis=C2EDim)
    root = mesh.sqrt(total)
    return root + 1.0


def test_mesh_operators():
    table = mesh.as_connectivity([Cell, C2EDim], Edge, np.array([[0, 1, 2], [2, 3, -1]]))
    f, out = mesh.ones({Edge: 5, K: 3}), mesh.zeros({Cell: 2, K: 3})
    keywords = {"out": out, "offset_provider": {"C2E": table}}
    f.ndarray[4] = 0.0
    assert find_nan(spread, (f,), keywords) is None
    f.ndarray[3, 2] = 0.0
    found = find_nan(spread, (f,), keywords)
    assert source_of(found) == "inverse = 1.0 / f" and found.operands == {"f[3, 2]": 0.0}
    f.ndarray[3, 2] = -0.5
    found = find_nan(spread, (f,), keywords)
    assert (source_of(found), found.index) == ("root = mesh.sqrt(total)", (1, 2))


def test_lazy_programs(backend):
    x = lazy.placeholder("x", (4,), np.float64)
    step = lazy.compile({"y": np.log(x - 2.0) + 1.0}, backend=backend)
    assert find_nan(step, (), {"x": np.arange(4.0) + 3}) is None
    assert find_nan(step, (), {"x": np.array([3.0, 4.0, 1.0, 5.0])}).index == (2,)


def test_a_checked_call_does_what_an_unchecked_one_does(backend, monkeypatch):
    plain, checked = models.patch(), models.patch()
    it.program(models.nested, backend=backend)(plain, 3, 0.5)
    step = it.program(models.nested, backend=backend)
    before = copy.deepcopy(checked)
    assert find_nan(step, (checked, 3, 0.5)) is None
    np.testing.assert_array_equal(models.arrays_of(checked), models.arrays_of(before))
    monkeypatch.setenv("ISOTACH_CHECK", "nan")
    step(checked, 3, 0.5)
    np.testing.assert_array_equal(models.arrays_of(checked), models.arrays_of(plain))
    assert checked.time == plain.time


def random_source(rng, is_stencil):
    """Each statement reads the one before, and takes a root of its own field, where a NaN can be planted."""
    count, prefix = rng.randint(2, 5), "" if is_stencil else "np."
    fields = ", ".join(f"{name}: F" for name in ["out", *(f"p{n}" for n in range(count))])
    lines = ["import numpy as np", "from isotach.gtscript import *", "F = Field[np.float64]"]
    lines += [f"def model({fields}):"]
    order = rng.choice(["PARALLEL", "FORWARD", "BACKWARD"])
    lines += [f"    with computation({order}), interval(...):" if is_stencil else "    for _ in range(9):"]
    last = "out"
    for n in range(count):
        earlier = rng.choice(["out", *(f"t{m}" for m in range(n))])
        decoy = f"{prefix}log({earlier} - {earlier} - 1.0)"
        choice = f"({decoy} if p{n} > 5.0 else 1.0)" if is_stencil else f"np.where(p{n} > 5.0, {decoy}, 1.0)"
        other = rng.choice([earlier, f"{prefix}sin({earlier})", choice])
        root = f"{prefix}{rng.choice(['sqrt', 'log'])}(p{n})"
        lines.append(f"        t{n} = 0.25 * ({last} {rng.choice('+-')} {other}) {rng.choice('+-*')} {root}")
        last = f"t{n}"
    lines.append(f"        out{'' if is_stencil else '[...]'} = {last}")
    return lines, count


@pytest.mark.parametrize("seed", range(8))
def test_a_planted_nan_is_found(seed, backend, tmp_path):
    rng = random.Random(seed)
    lines, count = random_source(rng, is_stencil=seed % 2)
    (path := tmp_path / "planted.py").write_text("\n".join(lines) + "\n")
    spec = importlib.util.spec_from_file_location("planted", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    step = (it.stencil if seed % 2 else it.program)(module.model, backend=backend)
    out, *fields = (0.5 + models.numbers(*SHAPE, seed=n) for n in range(count + 1))
    assert find_nan(step, (out, *fields)) is None
    for _ in range(5):
        n, point = rng.randrange(count), tuple(map(rng.randrange, SHAPE))
        planted = [field.copy() for field in fields]
        planted[n][point] = -2.0
        found = find_nan(step, (out, *planted))
        assert (found.location.line, found.index) == (6 + n, point)
        assert list(found.operands.values()) == [-2.0]
