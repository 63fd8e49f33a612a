import numpy as np
import pytest

from isotach import ir
from isotach.backends.interpreter import Frame, Interpreter
from isotach.errors import InternalError, Location
from isotach.ir import build as b

pytestmark = pytest.mark.filterwarnings("error")

I, J, N = b.var("%i"), b.var("%j"), b.var("%n")
HERE = Location("model.py", 12)


def run(body, extra=(), functions=(), **arrays):
    buffers = [ir.Buffer(name, array.dtype.name, array.ndim) for name, array in arrays.items()]
    program = ir.Program("test", (*buffers, *extra), (), tuple(body))
    return Interpreter(program).run(Frame(dict(arrays), functions=functions))


def axis(name, start, stop):
    return ir.Axis(name, b.index(start), b.index(stop))


def over(start, stop, *body):
    return [ir.Kernel("k", (ir.Parallel((axis("%i", start, stop),), body),))]


def real(name, *indices):
    return b.load(name, "float64", indices)


def whole(name, *indices):
    return b.load(name, "int64", indices)


def less(x, y):
    return b.compare("lt", x, y)


@pytest.mark.parametrize(
    ("target", "source"), [(I + 1, I), (I, I + 1), (2 * I, I), (9 - I, I), (I, 8 - 2 * I)], ids=str
)
def test_a_statement_reads_before_it_writes(target, source):
    a = np.arange(10.0)
    expected = a.copy()
    for i in range(5):
        to, at = (ir.substitute(index, {"%i": b.const(i)}).value for index in (target, source))
        expected[to] = at
    run(over(0, 5, ir.Store("a", (target,), real("a", source))), a=a)
    assert a.tolist() == expected.tolist()


def test_variables_and_conditions_keep_what_they_read():
    a, flag = np.arange(4.0), np.array([True, False, True, False])
    clear = ir.Store("flag", (I,), b.FALSE)
    body = (
        ir.Assign("%x", real("a", I)),
        ir.Store("a", (I,), b.const(-1, "float64")),
        ir.If(b.load("flag", "bool", [I]), (clear, ir.Store("a", (I,), b.var("%x", "float64")))),
    )
    run(over(0, 4, *body), a=a, flag=flag)
    assert a.tolist() == [0, -1, 2, -1]


def test_transposes_broadcasts_and_diagonals():
    a, out = np.arange(16.0).reshape(4, 4), np.zeros((3, 4, 2))
    value = real("a", J, I) + real("a", I, I) + real("a", 1, J)
    box = ir.Parallel((axis("%j", 0, 4), axis("%i", 0, 3)), (ir.Store("out", (I, J, b.ONE), value),))
    run([ir.Kernel("k", (box,))], a=a, out=out)
    assert np.array_equal(out[..., 1], a.T[:3] + a.diagonal()[:3, None] + a[1])


def test_the_last_point_wins():
    out, one = np.zeros(5, np.int64), np.zeros((), np.int64)
    stores = (ir.Store("out", (I + J,), 10 * I + J), ir.Store("one", (), 10 * I + J))
    run([ir.Kernel("k", (ir.Parallel((axis("%i", 0, 3), axis("%j", 0, 3)), stores),))], out=out, one=one)
    assert (out.tolist(), one) == ([0, 10, 20, 21, 22], 22)


def test_a_masked_store_may_be_out_of_bounds_elsewhere():
    out = np.zeros(3, np.int64)
    run(over(0, 5, ir.If(less(1, I), (ir.Store("out", (I - 2,), I),))), out=out)
    assert out.tolist() == [2, 3, 4]


@pytest.mark.parametrize("backward", [False, True])
def test_each_point_leaves_a_loop_when_it_is_done(backward):
    total = b.var("%total")
    odd = b.op("eq", b.op("mod", N + I, b.const(3)), b.ZERO)
    body = (
        ir.If(odd, (ir.Continue(),)),
        ir.If(less(total, 50), (ir.Assign("%total", total * 2 + N),), (ir.Break(),)),
        ir.Assign("%total", total + 1),
    )
    loop = ir.For(axis("%n", b.op("floordiv", I, b.const(4)), I), body, backward)
    out = np.zeros(14, np.int64)
    run(over(0, 14, ir.Assign("%total", b.ZERO), loop, ir.Store("out", (I,), total)), out=out)
    for i in range(14):
        expected = 0
        for n in range(i // 4, i)[:: -1 if backward else 1]:
            if (n + i) % 3 == 0:
                continue
            if expected >= 50:
                break
            expected = expected * 2 + n + 1
        assert out[i] == expected


def test_masked_points_neither_run_a_while_nor_keep_it_alive():
    a = np.array([3, -1, 2, -5])
    count = ir.Store("a", (I,), whole("a", I) - 1)
    loop = ir.While(b.op("ne", whole("a", I), b.ZERO), (count,))
    run(over(0, 4, ir.If(less(0, whole("a", I)), (loop,))), a=a)
    assert a.tolist() == [0, -1, 0, -5]


@pytest.mark.parametrize("level", [-1, 3, 10**9])
def test_a_checked_index_names_buffer_and_line(level):
    read = real("a", b.checked(whole("k", I), b.size("a", 0), "a"))
    arrays = {"a": np.arange(3.0), "k": np.array([2, level]), "out": np.zeros(2)}
    with pytest.raises(IndexError, match=r"model\.py:12: an index into 'a' is out of range"):
        run(over(0, 2, ir.Store("out", (I,), read, loc=HERE)), **arrays)
    guarded = b.select(less(I, 1), read, b.const(7, "float64"))
    run(over(0, 2, ir.Store("out", (I,), guarded)), **arrays)
    assert arrays["out"].tolist() == [2, 7]


def test_guards_and_promises():
    read, zero, guard = real("a", I - 1), b.const(0, "float64"), less(0, I)
    arrays = {"a": np.arange(1.0, 4), "out": np.zeros(3)}
    store = ir.Store("out", (I,), read)
    for fine in (ir.Store("out", (I,), b.select(guard, read, zero)), ir.If(guard, (store,))):
        run(over(0, 3, fine), **arrays)
        assert arrays["out"].tolist() == [0, 1, 2]
    broken = (
        store,
        ir.Store("a", (I + 1,), zero),
        ir.Store("out", (I,), b.blend(guard, read, zero)),
        ir.If(guard, (store,), eager=True),
        ir.If(less(5, I), (store,), eager=True),
    )
    for stmt in broken:
        with pytest.raises(InternalError, match="'a' is out of bounds"):
            run(over(0, 3, stmt), **arrays)


@pytest.mark.parametrize("lanes", [1, 2, 8])
@pytest.mark.parametrize(("rows", "count"), [(1, 0), (1, 5), (3, 77), (300, 19), (2, 70001)])
def test_sums_follow_their_lanes(lanes, rows, count):
    a = np.random.default_rng(0).normal(size=(rows, count + 3)).astype(np.float32)
    out = np.ones(rows, np.float32)
    total = b.reduce("add", "%n", b.const(3), b.size("a", 1), b.load("a", "float32", [I, N]), lanes=lanes)
    run(over(0, rows, ir.Store("out", (I,), total)), a=a, out=out)
    totals = np.zeros((lanes, rows), np.float32)
    for n in range(count):
        totals[n % lanes] += a[:, n + 3]
    while len(totals) > 1:
        totals = totals[: len(totals) // 2] + totals[len(totals) // 2 :]
    assert np.array_equal(out, totals[0])


def test_masked_ragged_and_nested_reductions():
    table, a, out = np.array([[0, -1, 2], [-1, -1, -1], [1, 2, 99]]), np.array([1.0, 2, 4]), np.zeros(3)
    present = less(-1, whole("table", I, N))
    stop = b.minimum(4 - I, 3)
    neighbours = b.reduce("add", "%n", b.ZERO, stop, real("a", whole("table", I, N)), present)
    run(over(0, 3, ir.Store("out", (I,), neighbours)), table=table, a=a, out=out)
    assert out.tolist() == [5, 0, 6]
    most = b.reduce("max", "%i", b.ZERO, b.const(3), neighbours)
    assert run([ir.Return(most)], table=table, a=a) == 6
    unguarded = b.reduce("add", "%n", b.ZERO, b.const(3), real("a", N + 1))
    with pytest.raises(InternalError):
        run([ir.Return(unguarded)], a=a)


def test_cost_follows_nodes_and_chains_may_be_deep():
    value = real("a", I)
    for step in range(3000):
        value = b.select(less(I, step % 3), value, b.op("max", value, real("a", 0)))
    a = np.array([2.0, 1, 3])
    run(over(0, 3, ir.Store("a", (I,), value)), a=a)
    assert a.tolist() == [2, 2, 3]


def test_unwritten_points_of_a_temporary_are_junk():
    out = np.zeros(2)
    (kernel,) = over(0, 2, ir.Store("out", (I,), real("%t", I)))
    run([ir.Allocate("%t", (b.const(2),)), kernel], [ir.Buffer("%t", "float64", 1, "temporary")], out=out)
    assert np.isnan(out).all()


def test_outer_loops_swaps_calls_and_returns():
    seen = []

    def watch(step, array):
        seen.append((step, array.tolist()))
        return step >= 2, "token"

    done = b.var("%done", "bool")
    step = (
        *over(0, 2, ir.Store("new", (I,), real("old", I) * 2)),
        ir.Rebind(("old", "new"), ("new", "old")),
        ir.HostCall("callback", 0, "watch", (N, ir.BufferRef("old")), (done, ir.ObjectRef("%token"))),
        ir.If(done, (ir.Return(ir.ObjectRef("%token")),)),
    )
    assert run([ir.For(axis("%n", 0, 9), step)], (), [watch], old=np.ones(2), new=np.zeros(2)) == "token"
    assert seen == [(0, [2, 2]), (1, [4, 4]), (2, [8, 8])]
    assert type(seen[0][0]) is int


def test_fetch_and_require():
    dt = b.var("dt", "float32")
    positive = b.op("gt", dt, b.const(0, "float32"))
    body = (ir.Fetch(1, scalars=(dt,)), ir.Require(positive, "ValueError", "bad step"), ir.Return(dt))
    interpreter = Interpreter(ir.Program("test", (), (), body))
    assert interpreter.run(Frame(fetch=lambda _, frame: frame.variables.update(dt=0.1))) == np.float32(0.1)
    with pytest.raises(ValueError, match="bad step"):
        interpreter.run(Frame(fetch=lambda _, frame: frame.variables.update(dt=-1)))


def test_rows_are_gathered_and_shared_values_survive_reuse_of_memory():
    a, table, out = np.arange(12.0).reshape(3, 4), np.array([[2, 0], [1, 1], [0, 2]]), np.zeros((3, 3))
    twice = real("a", I, J) + real("a", I, J)
    term = (twice * twice - real("a", whole("table", I, N), 3 - J)) * twice
    store = ir.Store("out", (I, J), b.reduce("add", "%n", b.ZERO, b.const(2), term) + twice)
    run(
        [ir.Kernel("k", (ir.Parallel((axis("%i", 0, 3), axis("%j", 0, 3)), (store,)),))],
        a=a,
        table=table,
        out=out,
    )
    x = 2 * a[:, :3]
    assert np.array_equal(out, sum((x * x - a[table[:, n], :0:-1]) * x for n in range(2)) + x)
