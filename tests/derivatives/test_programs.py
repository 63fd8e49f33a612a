"""Control flow, time levels, objects, aliases and checkpoints."""

import copy
import tracemalloc
from dataclasses import dataclass, field

import numpy as np
import pytest

import isotach as it
from isotach.gtscript import FORWARD, Field, K, computation, interval, sin
from isotach.ir import Accumulate, For, visit
from isotach.ir.verify import verify
from tests.derivatives.checks import Case, check, drawn
from tests.program.harness import Examples

example = Examples()


@dataclass
class Level:
    u: np.ndarray
    time: float = 0.0


@dataclass
class State:
    old: np.ndarray
    new: np.ndarray
    now: Level
    then: Level
    levels: list
    seen: list
    nu: float = 0.1
    total: float = 0.0
    log: list = field(default_factory=list)


def arguments():
    old, new, now, then, first, second, *seen = (
        row.copy() for row in np.random.default_rng(0).uniform(0.5, 1, (12, 7))
    )
    return {"s": State(old, new, Level(now), Level(then), [first, second], seen), "x": 0.3, "n": 5}


def step(old, new, nu):
    new[1:-1] = old[1:-1] + nu * old[1:-1] * (old[2:] - 2 * old[1:-1] + old[:-2])


def stepped(u, nu):
    return u + nu * np.sin(np.roll(u, 1)) * u


@it.callback
def report(log, value):
    log.append(float(np.max(value)))


@example
def reshaped_in_each_step(s, x, n):
    pair = np.stack([s.old, s.new], axis=1)
    for _ in range(n):
        first, second = pair.T
        pair = np.concatenate([first * second, first + x * second]).reshape(2, -1).T
    return pair.sum()


@example
def the_real_part_in_each_step(s, x, n):
    u = s.old
    for _ in range(n):
        u = np.fft.ifft(np.fft.fft(u * u) * x).real
    return u @ u


@example
def slices_and_rows_in_each_step(s, x, n):
    a, b, u = s.old[:3], s.old[3:6], s.new
    for _ in range(n):
        a, b = np.stack([a + x * b, b - x * np.sin(a)])
        u = stepped(np.pad(u, 1), x)[1:-1]
    return a @ b + u @ u


@example
def objects_made_in_each_step(s, x, n):
    state = {"now": Level(s.old, x), "past": [s.new] * 3}
    for _ in range(n):
        now, past = state["now"], state["past"]
        state = {"now": Level(now.u + x * past[2], now.time * x), "past": [np.sin(now.u), *past[:2]]}
    return state["now"].u * state["now"].time


@example
def left_with_a_new_object(s, x, n):
    now = Level(s.old)
    for _ in range(n):
        now = Level(stepped(now.u, x), now.time + 0.1)
        if now.time > 0.35:
            break
    return now.u


@example
def scattered_in_each_step(s, x, n):
    chosen, u = np.where(np.arange(len(s.old)) % 2), s.new
    for _ in range(n):
        u[chosen] = s.old[chosen] * x
        u = stepped(u, x)
    return u @ s.old


@example
def a_number_that_only_kernels_read_is_carried_past_a_break(s, x, n):
    u, scale = s.old, s.old @ s.new
    for _ in range(n):
        u = stepped(u, x) / scale
        norm = u @ u
        if norm < 1e-30:
            break
        scale = np.sqrt(norm)
    return u.sum()


@example
def swapped_names(s, x, n):
    old, new = s.old, s.new
    for _ in range(n):
        step(old, new, x)
        old, new = new, old
    return old @ old


@example
def swapped_attributes(s, x, n):
    for _ in range(n):
        step(s.old, s.new, s.nu)
        s.old, s.new = s.new, s.old
        s.total += x * s.old.sum()
    return s.total


@example
def three_levels(s, x, n):
    older, old, new = s.old.copy(), s.old, s.new
    for _ in range(n):
        new[:] = older + x * np.sin(old)
        older, old, new = old, new, older
    return old


@example
def swapped_until_a_break(s, x, n):
    for count in range(100):
        step(s.old, s.new, x)
        s.old, s.new = s.new, s.old
        if count + s.old[3] > n:
            break
        if count == 1:
            continue
        s.old *= 0.9
    return s.old.sum()


@example
def swapped_objects(s, x, n):
    for _ in range(n):
        step(s.now.u, s.then.u, x)
        s.then.time = s.now.time + 0.5
        s.now, s.then = s.then, s.now
    return s.now.u * s.now.time


@example
def flipping_index(s, x, n):
    now = 0
    for _ in range(n):
        step(s.levels[now], s.levels[1 - now], x)
        now = 1 - now
    return s.levels[now]


@example
def new_arrays_each_step(s, x, n):
    u = s.old
    for _ in range(n):
        u = stepped(u, x)
        s.new = s.new * u
    return np.sum((u - s.old) ** 2)


@example
def observations_in_a_list(s, x, n):
    misfit = 0.0
    for count in range(n):
        s.old[:] = stepped(s.old, x)
        misfit += np.sum((s.old - s.seen[count]) ** 2)
    return misfit


@example
def a_trajectory(s, x, n):
    path = np.zeros((n + 1, len(s.old)))
    path[0] = s.old
    for count in range(n):
        path[count + 1] = stepped(path[count], x)
    return path


@example
def a_list_that_grows(s, x, n):
    path = [s.old]
    for _ in range(3):
        path.append(stepped(path[-1], x))
    return path


@example
def while_with_a_step_that_adapts(s, x, n):
    time = 0.0
    while time < 1.0:
        dt = x / (1 + np.max(s.old))
        s.old[:] = stepped(s.old, dt)
        time += dt
    return time


@example
def nested_loops_and_branches(s, x, n):
    for outer in range(n, 0, -1):
        for _ in range(outer):
            s.old[:] = stepped(s.old, x)
        if s.old[0] > s.old[1]:
            rate = np.cos(s.old)
        else:
            rate = s.new
        s.old *= rate
        x = 0.5 * x + 0.1 * s.old[2]
    return x


@example
def a_chosen_array_is_updated(s, x, n):
    target = s.old if s.old[0] > s.new[0] else s.new
    target *= x * s.old
    return s.old @ s.new


@example
def loops_over_elements(s, x, n):
    a = s.old
    for i in range(1, len(a)):
        for j in range(i):
            a[i] -= x * a[j] * a[i - j]
        while abs(a[i]) > 0.3:
            a[i] *= 0.8 * s.new[i]
        if a[i] < -0.2:
            break
    return a[-1]


@example
def only_numbers(s, x, n):
    y, z = 1.0, s.nu
    for _ in range(10 * n):
        x, y, z = x + 0.01 * (y - x), y + 0.01 * (x * (2 - z) - y), z + 0.01 * (x * y - z)
    return x * y + z


@example
def scatters(s, x, n):
    places = np.arange(7) * 3 % 4
    np.add.at(s.new, places, s.old**2)
    np.multiply.at(s.new, places, s.old)
    s.old[places] = s.new * x
    s.old[s.old > 0.2] *= s.new[0]
    return s.old[places] * np.maximum.accumulate(s.new)


@example
def callbacks_that_only_look(s, x, n):
    for count in range(n):
        step(s.old, s.new, s.nu)
        s.old, s.new = s.new, s.old
        s.total += x * s.old.sum()
        report(s.log, s.old)
        if count % 2:
            print(count, s.total)
    return s.total


WRT = ["s.old", "s.new", "s.now.u", "s.then.u", "s.levels[0]", "s.levels[1]", "s.nu", "s.total", "x"]


@pytest.mark.parametrize(("function", "backend"), [row[:2] for row in example], ids=example.ids())
def test_examples(function, backend):
    assert Case(function, arguments, WRT, backend, it.program(function, backend=backend)).check()


def test_a_derivative_is_never_stale(backend):
    gradient = it.value_and_grad(swapped_attributes, ["s.old", "s.nu"], backend=backend)
    for steps, nu in ((3, 0.1), (0, 0.1), (4, 0.2), (1, 0.0)):
        ours, theirs = ({**arguments(), "n": steps} for _ in range(2))
        ours["s"].nu = theirs["s"].nu = nu
        fresh = it.value_and_grad(swapped_attributes, ["s.old", "s.nu"], backend=backend)
        np.testing.assert_equal(gradient(**ours), fresh(**theirs))


def burgers(u, steps):
    for _ in range(steps):
        u[:] = stepped(u, 0.01)
    return u.sum()


def until(u, steps):
    while steps > 0:
        u[:], steps = stepped(u, 0.01), steps - 1
    return u.sum()


@pytest.mark.parametrize("function", [burgers, until])
@pytest.mark.parametrize("states", [2, 3, 5, 1000])
def test_the_gradient_has_the_same_bits_in_any_memory(function, states):
    u = np.linspace(0.0, 1.0, 9)
    ample, tight = (it.value_and_grad(function, "u", memory=memory) for memory in (None, states * 80))
    for steps in (0, 1, 2, 3, 7, 40, 111):
        np.testing.assert_equal(tight(u.copy(), steps), ample(u.copy(), steps))


def test_checkpoints_keep_to_their_memory_and_to_few_runs():
    calls = []

    @it.custom_derivative(vjp=lambda args, cotangent: (cotangent,))
    @it.callback
    def counted(u):
        calls.append(None)
        return u.copy()

    def model(u, steps):
        for _ in range(steps):
            u[:] = np.sin(counted(u))
        return u.sum()

    u = np.linspace(0.0, 1.0, 10_000)
    gradient = it.value_and_grad(model, "u", memory=11 * u.nbytes, backend="numpy")
    gradient(u, 2)
    calls.clear()
    tracemalloc.start()
    try:
        gradient(u, 286)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Ten states serve C(13, 3) steps with three runs, and each step runs once more for its adjoint.
    assert len(calls) <= 4 * 286
    assert peak < 30 * u.nbytes


def test_too_little_memory_is_refused_before_the_loop():
    u = np.ones(100)
    with pytest.raises(MemoryError, match="two states"):
        it.value_and_grad(burgers, "u", memory=1000)(u, 5)
    assert (u == 1).all()


def two(a, b):
    a[1:] += a[:-1] * b[1:] ** 2
    return a @ b


@pytest.mark.parametrize("pick", [lambda w: (w, w), lambda w: (w[1:], w[:-1]), lambda w: (w[::2], w[3::-1])])
def test_arguments_that_share_memory(pick, backend):
    def make():
        return dict(zip("ab", pick(np.linspace(0.5, 1.0, 8)), strict=True))

    case = Case(two, make, ["a"], backend, it.program(two, backend=backend))
    assert case.check()
    case.make = lambda: copy.deepcopy({name: array.copy() for name, array in make().items()})
    assert case.check()


def test_one_array_that_is_only_read_by_two_names(backend):
    gradient = it.value_and_grad(lambda a, b: a @ b, "a", backend=backend)
    a = np.arange(3.0)
    for _ in range(2):
        assert gradient(a, a.copy())[1]["a"].tolist() == [0, 1, 2]
        assert gradient(a, a)[1]["a"].tolist() == [0, 2, 4]


def test_one_number_by_two_paths(backend):
    gradient = it.value_and_grad(lambda p, q: p.time * q.time, "p.time", backend=backend)
    p = Level(None, 3.0)
    for _ in range(2):
        assert gradient(p, Level(None, 3.0))[1] == {"p.time": 3.0}
        assert gradient(p, p)[1] == {"p.time": 6.0}


@pytest.mark.parametrize("power", [0.5, 1.0, 2.0])
def test_a_number_is_not_compiled_in(power):
    def function(a, p):
        return np.sum(a ** p["power"]) if p["power"] != 1.0 else np.sum(a) * p["power"]

    _, gradients = it.value_and_grad(function, "p['power']")(np.array([2.0]), {"power": power})
    assert gradients["p['power']"] == pytest.approx(2.0 if power == 1.0 else 2**power * np.log(2))


def test_time_levels_along_an_axis_are_checkpointed_like_any_state():
    def leapfrog(q, n):
        for step in range(n):
            q[1:-1, (step + 2) % 3] = (
                q[1:-1, step % q.shape[1]] - q[0, step // 4] * q[2:, (step + 1) % 3] ** 2
            )
        return q.sum()

    with pytest.raises(MemoryError, match="two states"):
        it.value_and_grad(leapfrog, ["q"], backend="numpy", memory=100)(np.ones((50, 3)), 9)


def test_a_break_around_sub_steps_that_replace_an_array():
    def steps(u, v, n):
        for step in range(n):
            for _ in range(n - 2):
                v = 0.5 * u + 0.1 * v
            if step % 2:
                continue
            if v[3] > 100.0:
                break
            u, v = v, u
        return u @ v

    check(steps, u=np.linspace(1.0, 2.0, 5), v=np.ones(5), n=4)


@pytest.mark.parametrize("size", [0, 1, 2048, 5000])
def test_sums_of_long_vectors_have_gathers_for_adjoints(size):
    def misfit(u, w, x):
        return ((np.roll(u, 1) * x - w) ** 2).sum() + u[1:] @ w[:-1] + np.where(u > 0.5, u * w[:1], 0.0).sum()

    u, w = np.random.default_rng(0).random((2, size))
    check(misfit, u=u, w=w, x=0.3, backend="cpu" if size > 2048 else "numpy")
    program = it.value_and_grad(misfit, ["u"]).lower(u, w, 0.3).program
    assert not any(isinstance(stmt, Accumulate) for stmt in visit.statements(program.body))


def test_a_gradient_along_evenly_spaced_coordinates_varies_with_each():
    def shear(u, z):
        return (np.gradient(u, z) ** 2).sum()

    check(shear, u=np.array([1.0, 4.0, 2.0, 8.0, 3.0]), z=np.arange(5.0))


def test_a_level_loop_whose_last_plane_is_read_only_afterwards():
    def column(q, t, out, n):
        for k in range(n):
            q = np.minimum(q, np.roll(out[k], 1, 0)) * t[k]
            last = (t[k] - q) * (t[0] - q)
            out[-1 - k] = last
        return (last * last).sum()

    rng = np.random.default_rng(0)
    given = {"q": rng.random((5, 9)), "t": rng.random((6, 5, 9)), "out": rng.random((6, 5, 9)), "n": 5}
    verify(it.value_and_grad(column, ["q", "t"]).lower(**given).optimised)
    check(column, ["q", "t"], backend="cpu", **given)


def test_an_array_that_grows_is_refused_even_if_only_its_size_is_needed(backend):
    def recorded(u, x, n):
        series = np.array([])
        for _ in range(n):
            u = stepped(u, x)
            series = np.append(series, u[0])
        return series @ series

    with pytest.raises(ValueError, match="changes its shape"):
        it.value_and_grad(recorded, "x", backend=backend)(np.ones(4), 0.1, 20)


def test_a_second_derivative_by_an_attribute():
    gradient = it.value_and_grad(lambda level: level.time**3, "level.time", backend="numpy")
    found = it.jvp(gradient, backend="numpy")(Level(np.ones(1), 2.0), tangents={"level.time": 1.0})[1]
    assert found["return"][1] == {"level.time": 12.0}


def test_a_swap_of_an_array_whose_adjoint_has_been_cleared():
    def cleared(u, n):
        x, y = u * 1.0, np.cos(u)
        for _ in range(n):
            x, y = u * 2.0, u * 3.0
            for _ in range(n):
                x = y[np.array([1, 1, 0])]
        total = x @ x
        y[:] = np.sin(x)
        for _ in range(n):
            y *= x
        return total + y.sum()

    check(cleared, u=np.array([0.3, 0.5, 0.7]), n=3)


def test_a_view_in_place_of_an_array_that_was_never_made_is_refused(backend):
    def chosen(u):
        v = (2.0 * u)[1:]
        if u[0] > 5.0:
            v = np.sin(u[1:])
        return v @ v

    with pytest.raises(it.CompileError, match="'v'"):
        it.jvp(chosen, backend=backend)(np.ones(4), tangents={"u": 1.0})


def forwards(s, u, k, log):
    for t in range(2, len(s) - 1):
        s[t] = np.sin(s[t] * s[t - 1]) + k * s[t - 2] * s[t + 1] + np.cos(np.mean(u)) * 0.5
        s[t] *= s[t]
        u = stepped(u, s[t][0] * k)
        report(log, u)
    return u


def backwards(s, u, k, log):
    for t in range(len(s) - 2, 0, -1):
        if u[0] > 0.6:
            s[t, 1:] = np.cos(s[t + 1, :-1] * s[t, :-1]) * k + s[t - 1, 0] ** 2
        u = stepped(u, s[t, 1] - 0.8)
        report(log, u)
    return u


@pytest.mark.parametrize("function", [forwards, backwards])
@pytest.mark.parametrize("memory", [None, 400])
def test_an_array_with_a_slice_for_each_step_is_never_checkpointed(function, memory, backend):
    def make():
        rng = np.random.default_rng(0)
        return {
            "s": rng.random((14, 2)) * 0.3,
            "u": rng.uniform(0.5, 0.9, (3, 2))[:, 0].copy(),
            "k": 0.3,
            "log": [],
        }

    case = Case(
        function, make, ["s", "u", "k"], backend, it.program(function, backend=backend), memory=memory
    )
    assert case.check()
    names = [buffer.name for buffer in case.vjp.lower(**make(), cotangents={"s": 1.0}).program.buffers]
    assert any("trajectory" in name for name in names)


@it.stencil
def settle(q: Field[np.float64], profile: Field[K, np.float64], rate: float):
    with computation(FORWARD), interval(1, None):
        q = q + rate * q[0, 0, -1] * profile[-1] * sin(q * rate)


def settled(q, profile, rate):
    settle(q, profile, rate)


def by_planes(q, profile, rate):
    for level in range(1, len(profile)):
        if profile[level] > 0.3:
            share = rate * q[:, :, level - 1] * profile[0]
            q[:, :, level] += share * np.sin(q[:, :, level] * rate) * profile[level]


@pytest.mark.parametrize(("function", "dtype"), [(settled, "f8"), (by_planes, "f8"), (by_planes, "f4")])
def test_the_parameters_of_a_sweep_are_summed_after_it(function, dtype, backend):
    rng = np.random.default_rng(0)
    given = {"q": rng.random((3, 4, 6)), "profile": rng.random(6), "rate": 0.3}
    if dtype == "f4":
        given |= {name: given[name].astype(dtype) for name in ("q", "profile")}
        Case(function, lambda: copy.deepcopy(given), list(given), backend).check(1e-5, 0, same_effects=False)
    else:
        check(function, backend=backend, **given)
    wrt = ["q", "rate", *["profile"] * (function is settled)]
    body = it.vjp(function, wrt).lower(**given, cotangents={"q": 1.0}).program.body
    loops = [stmt for stmt in visit.statements(body) if isinstance(stmt, For)]
    assert loops and not any(node.op == "reduce" for node in visit.nodes(tuple(loops)))


def test_a_long_formula_and_its_adjoint_are_one_kernel():
    def written_out(u, v):
        total = u
        for term in tuple(range(80)):
            total = total * total * v + term * u
        return np.sum(total)

    lowered = it.value_and_grad(written_out, ["u", "v"]).lower(np.ones((9, 9)), np.ones((9, 9)))
    assert len(lowered.kernels) == 2


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_slices_whose_lengths_come_from_data_in_a_sweep(dtype, backend):
    def banded(values, offsets, x):
        totals = np.zeros(x.shape)
        for n in range(len(offsets)):
            offset = int(offsets[n])
            start, stop = max(offset, 0), min(len(x) + offset, len(x))
            if start < stop:
                totals[start:stop] += values[n, start:stop, None] * x[start - offset : stop - offset]
        return totals

    offsets = np.array([-1, 0, 2], dtype)
    check(banded, ["values", "x"], backend, values=drawn(3, 9), offsets=offsets, x=drawn(9, 6))
