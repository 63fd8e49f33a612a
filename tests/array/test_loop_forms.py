"""Programs that the passes and the schedule reshape the most, against the `numpy` backend.

ISOTACH_TEST_SEEDS=start:stop runs more random ones.
"""

import random

import numpy as np
import pytest

import isotach as it
from isotach.ir import For, visit
from isotach.runtime import tuning
from tests.array.harness import as_function, leaves
from tests.math.harness import differing
from tests.seeds import seeds

SEEDS = seeds(12)
SHAPES = ((3, 5), (37, 19), (9, 300), (2, 1), (6, 530))


def arrays(shape, seed=0, dtype=np.float64):
    """`front` is negative in long stretches, so that whole pieces of a row take one side of a blend."""
    rng = np.random.default_rng(seed)
    n, m = shape
    a, b, c = rng.uniform(-2, 2, (3, n, m)).astype(dtype)
    front = np.where(rng.random((n, m)) < rng.choice([0, 0.003, 0.5, 1], (n, 1)), 1.0, -1.0).astype(dtype)
    z = (a + 1j * b).astype(np.result_type(dtype, np.complex64))
    square = rng.uniform(-1, 1, (m, m)).astype(dtype)
    steps = int(rng.choice([0, 1, 5, 33, 70]))
    return {
        "a": a,
        "b": b,
        "c": c,
        "front": front,
        "z": z,
        "square": square,
        "steps": steps,
        "x": 0.75,
        "m": m,
    }


def outcome(program, parameters, inputs):
    given = {name: inputs[name] for name in parameters}
    with np.errstate(all="ignore"):
        try:
            result = program(**given)
        except (IndexError, ValueError) as error:
            result = type(error).__name__
    return [np.asarray(value) for value in (*leaves(result), *given.values()) if value is not None]


def assert_same_bits(source, first, second, cases):
    _, parameters = as_function(source, arrays((1, 1)))
    for case in cases:
        ours, theirs = (outcome(program, parameters, arrays(*case)) for program in (first, second))
        for got, expected in zip(ours, theirs, strict=True):
            assert got.shape == expected.shape and not differing(got, expected).any(), (case, source)


def compiled(source, backend):
    return it.program(as_function(source, arrays((1, 1)))[0], backend=backend, strict=True)


def check(source, backend, shapes=SHAPES, dtype=np.float64):
    cases = [(shape, seed, dtype) for seed, shape in enumerate(shapes)]
    assert_same_bits(source, compiled(source, backend), compiled(source, "numpy"), cases)


EXACT = (
    "np.sqrt(np.abs({}) + 0.5)",
    "({} / (1.5 + np.abs({})))",
    "np.sqrt(np.sqrt(np.abs({})) / 7.0 + 1.0) / 1.3",
    "({} - {}) / 6",
    "({} * {})",
    "np.maximum({}, {})",
    "np.where(front > 0, np.sqrt(np.abs({})) / (1.0 + np.sqrt(np.abs({}))), {})",
    "np.where(front < 0, {}, np.sqrt(np.abs({}) / 1.7) / 1.1)",
    "np.where(np.sqrt(np.abs({})) / 1.1 > 1.2, np.sqrt(np.abs({}) / 1.7) / 1.1, {})",
)
INEXACT = (
    *EXACT,
    *(
        "np.sin({})",
        "np.cos({})",
        "np.arctan2({}, {})",
        "np.arcsin({} / 3)",
        "np.tanh({})",
        "np.arctan2({}, x)",
    ),
    *("np.exp(-np.abs({}))", "np.log(np.abs({}))", "np.abs({}) ** 0.286", "{} ** -3.0", "np.abs({}) ** x"),
    "np.where(front > 0, np.exp(np.sin({})), {})",
)


def random_source(seed, forms):
    rng, names = random.Random(seed), ["a", "b", "c"]

    def value(depth):
        if not depth or rng.random() < 0.1:
            name = rng.choice(names)
            return rng.choice([name] * 8 + [f"np.roll({name}, 1, axis=1)", f"{name}[:1]", f"{name}[:, :1]"])
        form = rng.choice(forms)
        return f"({form.format(*(value(depth - rng.randint(1, depth)) for _ in range(form.count('{}'))))})"

    lines = []
    for number in range(rng.randint(1, 5)):
        target = rng.choice(["a[:]", "b[:]", f"t{number}", f"t{number}"])
        lines.append(f"{target} = {value(rng.randint(1, 3))}" + " + 0.0 * c" * (target[0] == "t"))
        names += [target] * (target[0] == "t")
    lines.append(f"a[:] = {value(2)} + {names[-1]}")
    if rng.random() < 0.4:
        lines = ["for step in range(steps):", *(f"    {line}" for line in lines), "    b += step % 3"]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", SEEDS)
def test_costly_rows_have_the_references_bits(seed, compiled_backend):
    check(random_source(seed, EXACT), compiled_backend, dtype=np.float64 if seed % 4 else np.float32)


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_in_pieces_have_the_bits_of_whole_ones(seed, monkeypatch):
    source = random_source(seed, INEXACT)

    def with_pieces(pieces):
        program = compiled(source, "cpu")

        def call(**arguments):
            monkeypatch.setattr(tuning, "choices_for", lambda *_: {"pieces": pieces, "threaded": True})
            return program(**arguments)

        return call

    dtype = np.float64 if seed % 4 else np.float32
    assert_same_bits(source, with_pieces(True), with_pieces(False), [(s, seed, dtype) for s in SHAPES])


PRODUCTS = "out = np.zeros((m, m))\nfor i in range({}):\n    {}\nout"


@pytest.mark.parametrize(
    "source",
    [
        PRODUCTS.format("m", "out[i, i:] = a[:, i] @ a[:, i:] / 3.0; out[i:, i] = out[i, i:]"),
        PRODUCTS.format("steps", "out[i, i:] = a[:, i] @ b[:, i:]; out[i:, i] = out[i, i:]"),
        PRODUCTS.format("1, m", "out[i] = square @ square[i - 1] + out[i - 1, ::-1]"),
        PRODUCTS.format("1, m", "k = i - 1; out[i] = square[k] @ square + out[k, ::-1]"),
        PRODUCTS.format("1, m", "out[i] = out[i - 1] @ square / m + square[i]"),
        PRODUCTS.format("m", "out[i] = square[i] @ square; square[:, i] = 0.5"),
        PRODUCTS.format("m - 1", "out[i, i + 1 :] = out[i + 1 :, i] = a[:, i] @ a[:, i + 1 :]"),
        "a.sum(axis=0), (a * b).sum(axis=0), a.max(axis=0), (a > 0).sum(axis=0)",
        "a.ravel() * b.T.flatten(), a.ravel() @ b.ravel(), a[:, 1:].flatten() + 1, a[::2].flatten()",
        "flat = a.reshape(-1)\nflat[1:] += flat[:-1] * b.ravel()[1:]\nflat *= 2",
        "d = np.stack([a, b, c]) * 2\nd.ravel() + 1, d.reshape(3, -1) - c.ravel(), d[:, :, 1:].flatten()",
        "a[:] = a + (square.T @ b.T).T\nsquare + square.T",
        "a[1:] += b[:-1] * x\nb[:, 1:] -= c[:, 1:]\nc[::2] *= 2\na * np.arange(m), a * b[0], a[:, ::-1] + c",
        "for i in range(1, a.shape[0]):\n    a[i] = a[i - 1] * 0.5 + b[i]\n    c[0] += b[i]",
        "for i in range(a.shape[0]):\n    a[i] = b[i] * i\nfor i in range(a.shape[0]):\n    c[0] = b[i]",
        "total = a.sum(axis=0)\n(a - total).sum(axis=0), total",
        "d = a[:, :1].T - a[:, :1]\n(d * d) @ b[:, 0], d * b[:, -1]",
        "a[:, 0] += 1\nd = a[:, 0] * b[:, :1]\na[:, 0] *= 2\nd + a[:, 0]",
        "a.sum(axis=1), (a * x).max(axis=1), (a * b[0]).min(axis=1), (a / 4 + 1).prod(axis=1)",
        "w = z.copy()\nfor i in range(steps):\n    inside = np.abs(w) < 2.0\n    a[inside] = i\n"
        "    w[inside] = w[inside] ** 2 + z[inside]\nw.real + w.imag",
    ],
)
def test_products_columns_and_complex_loops(source, compiled_backend, monkeypatch):
    monkeypatch.setenv("ISOTACH_CUDA_LIBRARIES", "0")  # cuBLAS has other last bits
    check(source, compiled_backend, shapes=((3, 5), (37, 19), (17, 40), (2, 1), (0, 6), (41, 70)))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_magnitude_compares_as_its_rounded_value_does(dtype, compiled_backend):
    def compare(z, limit):
        return np.abs(z) < limit, np.abs(z) >= limit, limit >= np.abs(z)

    rng, real = np.random.default_rng(0), np.finfo(dtype)
    ours, theirs = (it.program(compare, backend=name, strict=True) for name in (compiled_backend, "numpy"))
    edges = np.array([0, 1, np.inf, np.nan, real.max, real.tiny, real.smallest_subnormal])
    for limit in (2.0, 0.3, 0.0, -1.0, np.inf, np.nan, float(real.max) / 4, float(real.tiny) * 4):
        with np.errstate(all="ignore"):
            near = limit * (1 + real.eps * rng.integers(-90, 90, 2000)) * np.exp(7j * rng.random(2000))
            grid = [complex(re, im) for re in edges for im in edges]
            z = np.concatenate([near, grid, rng.normal(size=600) * (1 + 1j)]).astype(dtype)
            np.testing.assert_array_equal(ours(z, limit), theirs(z, limit))


def random_solver(seed):
    """Sweeps that reuse their work arrays, and that may or may not set all that they read."""
    rng, lines = random.Random(seed), ["p = a * 2.0", "q = b * 3.0"]
    in_loop = rng.random() < 0.6
    lines += ["for step in range(3):"] * in_loop
    for _ in range(rng.randint(1, 3)):
        dim, way, lag = rng.randint(0, 1), rng.choice([1, -1]), rng.choice([1, 1, 2])
        size, target = f"a.shape[{dim}]", rng.choice("pq")

        def at(name, index, dim=dim, across=rng.choice([":", "1:-1"])):  # noqa: B008
            across = across if rng.random() < 0.93 else ":" if across == ":" else "2:"
            return f"{name}[{across}, {index}]" if dim else f"{name}[{index}, {across}]"

        edges = [n if way > 0 else -1 - n for n in range(lag) if rng.random() < 0.85]
        span = f"{lag + (rng.random() < 0.15)}, {size}" if way > 0 else f"{size} - {lag + 1}, -1, -1"
        body = [f"{at(target, edge)} = {at('c', edge)}" for edge in edges]
        body += [f"for i in range({span}):"]
        body += [
            f"    {at(target, 'i')} = 0.5 * {at(target, f'i - {way * lag}')} + {at(rng.choice('abpq'), 'i')}"
        ]
        part = rng.choice(["[:]", "[:]", "[1:-1, 1:-1]"])
        body += [f"{rng.choice('ab')}{part} = {target}{part} * 0.5 + c{part}"]
        lines += ["    " * in_loop + line for line in body]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", SEEDS)
def test_solvers_that_reuse_work_arrays(seed, compiled_backend):
    check(random_solver(seed), compiled_backend, shapes=((4, 5), (37, 19), (2, 2), (150, 140)))


def random_relaxation(seed):
    """Loops over points, and perhaps whole rows, that read neighbours on every side of what they write."""
    rng = random.Random(seed)

    def element():
        return f"{rng.choice('aaabc')}[i + {rng.randint(-2, 2)}, j + {rng.randint(-2, 2)}]"

    def row(name=None):
        shift = rng.randint(-2, 2) * (name is None)
        return f"{name or rng.choice('aabc')}[i + {rng.randint(-1, 1)}, {2 + shift} : m - {2 - shift}]"

    lines = ["total = 0.0", "for i in range(2, a.shape[0] - 2):"]
    lines += [
        f"    {row(rng.choice('ab'))} += {row()} * 0.25 - {row()} / 8" for _ in range(rng.randint(0, 2))
    ]
    lines += ["    for j in range(2, m - 2):", f"        near = a[i, j - 1] + {element()} - {element()}"]
    lines += [f"        if {element()} > 0:\n            b[i, j] = near / 3.0"] * (rng.random() < 0.3)
    lines += [f"        a[i, j] = (near + {element()}) / 5.0"]
    lines += ["        total = total * 0.5 + near"] * (rng.random() < 0.15)
    return "\n".join(["m = a.shape[1]", *lines, "total"])


@pytest.mark.parametrize("seed", SEEDS)
def test_relaxation_sweeps(seed, compiled_backend):
    check(random_relaxation(seed), compiled_backend, shapes=((5, 5), (23, 7), (14, 26), (4, 9)))


def random_recurrence(seed):
    """A loop along either axis that replaces one or two planes in each turn."""
    rng = random.Random(seed)
    at = rng.choice(["[k]", "[:, k]"])
    start = rng.choice(["a{}", "(a{} * 2.0)", "np.zeros_like(a{})"]).format(at.replace("k", "0"))
    length = f"a.shape[{int(at != '[k]')}]"
    span = rng.choice([f"range({length})", f"range({length} - 1, 0, -1)", f"range(2, {length})"])
    update = rng.choice(
        ["flux = new", "old, flux = flux, new", "flux, old = new, new * 0.5", "flux, old = old, new"]
    )
    lines = [f"flux, old = {start}.copy(), c{at.replace('k', '0')} + 1.0", f"for k in {span}:"]
    lines += [
        f"    new = np.minimum(flux * 0.5 + a{at}, old * c{at})",
        f"    b{at} = new - flux",
        f"    {update}",
    ]
    return "\n".join([*lines, rng.choice(["b", "flux", "flux, old", "flux + old"])])


@pytest.mark.parametrize("seed", SEEDS)
def test_recurrences_that_replace_their_planes(seed, compiled_backend):
    check(random_recurrence(seed), compiled_backend, shapes=((5, 5), (23, 37), (2, 2)))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("levels", [0, 1, 7])
def test_a_recurrence_is_one_sweep_and_leaves_its_first_plane_alone(levels, order):
    def fall(top, t):
        flux, out = top, np.empty_like(t)
        for k in range(len(t)):
            kept = flux * t[k]
            out[k], flux = kept - flux, kept + 1.0
        return out, flux

    rng, program = np.random.default_rng(0), it.program(fall)
    top, t = np.array(rng.random((5, 9)), order=order), np.array(rng.random((levels, 5, 9)), order=order)
    before, (out, flux) = top.copy(), program(top, t)
    assert (flux is top) == (levels == 0) and (top == before).all()
    for ours, theirs in zip((out, flux), fall(top, t), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    outer = visit.outer_statements(program.lower(top, t).optimised.body)
    assert levels < 2 or not any(isinstance(stmt, For) for stmt in outer)


def test_a_time_loop_with_a_seasonal_forcing_stays_where_it_can_be_interrupted():
    def relax(u, forcing, steps):
        for step in range(steps):
            u = u + 0.01 * (forcing[step % 12] - u)
        return u

    optimised = it.program(relax).lower(np.zeros((5, 5)), np.ones((12, 5, 5)), 9).optimised
    assert any(isinstance(stmt, For) for stmt in visit.outer_statements(optimised.body))
