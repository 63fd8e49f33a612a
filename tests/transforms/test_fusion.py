"""What shares a kernel and what is skipped, and random array programs of that kind against NumPy."""

import random
import time
from dataclasses import replace

import numpy as np
import pytest

import isotach as it
from benchmarks import generate
from benchmarks.harness import import_text
from isotach.ir import For, Kernel, Store, visit
from isotach.transforms import optimise
from tests.ir.shorthand import LEVELS, ROW, a, each, find, i, k, kernel, out, put, t, table
from tests.seeds import seeds


def kernels(function, *shapes):
    return it.program(function).lower(*map(np.ones, shapes)).kernels


def test_arrays_of_unlike_shapes_share_no_loop():
    def scale_both(density, tracers):
        return density * 2.0, tracers + 1.0

    assert len(kernels(scale_both, (50, 20), (3, 50, 20))) == 2
    assert len(kernels(scale_both, (50, 20, 10), (20, 50, 10))) == 2


@pytest.mark.parametrize(("order", "count"), [("C", 2), ("F", 1)])
def test_contiguous_rows_of_neighbours_stay_out_of_a_sweep_along_them(order, count):
    sweep = For(LEVELS, (each(put(out[i, k], out[i, k - 1] + t[i, k])),))
    code = kernel(each(put(t[i, k], a[table[i], k]), over=(ROW, LEVELS)), sweep)
    turned = (replace(b, order=b.order and b.order[:: 1 if order == "C" else -1]) for b in code.buffers)
    assert len(find(Kernel, optimise(replace(code, buffers=tuple(turned))).body)) == count


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, w: np.polyval([1.0, 2.0, 3.0, 4.0], x),
        lambda x, w: x * x * (w * 0.5)[0] + x * (w + 1.0)[1],
        lambda x, w: (x - 1.0) * x / w.max() + x * w.sum(),
        lambda x, w: x * x + x * np.sort(w)[1] * np.cumsum(w)[2],
    ],
)
def test_a_number_worked_out_in_the_middle_of_a_formula_does_not_cut_it(formula):
    lowered = it.program(formula).lower(np.ones((16, 16, 8)), np.ones(4))
    assert not [b for b in lowered.optimised.buffers if b.kind == "temporary" and b.rank == 3]


def quietly(x, state):
    term = x * x
    with np.errstate(divide="ignore"):
        ratio = term / x
    state["calls"] += 1
    assert state["rate"] > 0.0
    return ratio + term


def stacked(x, state):
    both = np.stack([x * x, x + 1.0], axis=-1)
    return np.max([x * 2.0, both[..., 0], x - 1.0], axis=0) * both.sum(axis=-1)


@pytest.mark.parametrize("function", [quietly, stacked])
def test_everyday_statements_do_not_cut_a_formula(function, compiled_backend):
    program, x = (
        it.program(function, compiled_backend, strict=True),
        np.random.default_rng(0).random((9, 8, 7)),
    )
    for rate in (0.25, 0.75, 0.5):
        ours, theirs = ({"calls": 0, "rate": rate} for _ in range(2))
        assert len(program.lower(x, ours).kernels) == 1
        np.testing.assert_equal((program(x, ours), ours), (function(x, theirs), theirs))


def test_no_work_moves_past_a_clock():
    def timed(x):
        term = x * x
        now = time.perf_counter()
        return term + x, now

    assert len(kernels(timed, (9, 8, 7))) == 2


def pull(u, h, ends):
    u[:1] += 1.0
    u -= 0.5 * (h[ends[:, 1]] - h[ends[:, 0]]) * h[ends[:, 0]]


def test_rows_that_a_table_picks_fuse_with_the_update_that_they_feed():
    lowered = it.program(pull).lower(np.ones((30, 20)), np.ones((12, 20)), np.zeros((30, 2), int))
    assert not [b for b in lowered.optimised.buffers if b.kind == "temporary"]


@pytest.mark.parametrize("index", [-13, -12, -1, 11, 12, 1 << 62, -(1 << 63)])
@pytest.mark.parametrize("cells", [0, 12])
@pytest.mark.parametrize(
    "function", [pull, lambda u, h, ends: (u * h[ends[:, 0]] + h[ends].sum(axis=1)).max(axis=0)]
)
def test_a_bad_row_raises_before_its_statement_writes(function, cells, index, compiled_backend):
    def outcome(run):
        u, h = np.arange(60_000.0).reshape(-1, 20), np.arange(cells * 20.0).reshape(cells, 20)
        ends = np.arange(6000).reshape(-1, 2) % 12
        ends[-1, 1] = index
        try:
            return run(u, h, ends), u
        except IndexError:
            return "IndexError", u

    np.testing.assert_equal(outcome(it.program(function, compiled_backend)), outcome(function))


def interrupted_formulas(rng):
    forms = ["{}", "{}", "{}.max()", "{}[1, 2]", "np.sort({})", "np.cumsum({}, 0)", "{}[:1]", "{}[rows]"]
    forms += ["np.max([a, {}, s], axis=0)", "np.stack([{}, t], -1)[..., 0][rows]", "np.array([b, {}])[1].T"]

    def term(depth):
        name = rng.choice("abcst")
        if not depth:
            return rng.choice([name, name, f"{name}[::-1]"])
        return f"{term(depth - 1)} {rng.choice('+-*')} 0.5 * " + rng.choice(forms).format(
            f"({term(depth - 1)})"
        )

    lines = ["import numpy as np\ndef run(a, b, c, rows):", "s = a * 2.0", "t = b - 1.0"]
    for _ in range(rng.randrange(2, 7)):
        target, other, value = rng.choice("abcst"), rng.choice("abcst"), term(rng.randrange(1, 4))
        statements = [f"{target}[...] = {value}", f"{target} = {value}"] * 2
        statements += [f"{target}[0] -= 1.0", "rows -= 2", f"if {other}[2, 2] > 0.5: {target} *= 0.5"]
        statements += [f"with np.errstate(all='ignore'): {target} = {value}"]
        statements += [f"if {other}[1, 1] > 1.5: raise IndexError"]
        lines.append(rng.choice(statements))
    return "\n    ".join([*lines, "return a + b + c + s + t\n"])


@pytest.mark.parametrize("seed", seeds(8))
def test_terms_that_wait_for_a_number_or_a_library_keep_their_values(seed, compiled_backend, tmp_path):
    run = import_text(f"interrupted{seed}", interrupted_formulas(random.Random(seed)), tmp_path).run

    def outcome(function):
        a, b = np.random.default_rng(seed).random((2, 6, 5))
        rows = np.array([3, -2, 0, 4, 4])
        try:
            return function(a[:-1], b[1:], a[1:] if seed % 2 else b[1:].copy(), rows), a, b, rows
        except IndexError:
            return a, b, rows

    np.testing.assert_equal(outcome(it.program(run, compiled_backend, strict=True)), outcome(run))


def test_a_long_formula_is_one_kernel():
    def formula(x, y):
        terms = [np.sqrt(x + y * float(n)) for n in tuple(range(1, 41))]
        total = x
        for term in terms:
            total = (total + term) * y - x
        for term in terms:
            total = total / (term + 1.0) + y
        return total

    assert len(kernels(formula, (16, 16, 8), (16, 16, 8))) == 1


def test_profiles_numbers_and_short_loops_do_not_cut_a_kernel():
    def slopes(t, depth, out):
        gradient = np.sqrt(t[1:] - t[:-1]) / t[1:]
        for side in range(2):
            weight = np.sqrt(depth + side)[None, None, :]
            out[1:-1, :, :, side] = gradient[side : len(t) - 2 + side] / weight + depth[0]

    found = kernels(slopes, (9, 10, 11), (11,), (9, 10, 11, 2))
    assert [kernel.writes for kernel in found if "t" in kernel.reads] == [("out",)]


def test_swapped_time_levels_need_no_copy():
    def smooth(old, new, steps):
        for _ in range(steps):
            new[1:-1] = 0.5 * (old[2:] + old[:-2])
            old, new = new, old

    assert len(it.program(smooth).lower(np.ones(50), np.ones(50), 7).kernels) == 1


def test_a_long_loop_is_not_unrolled():
    def spread(t, out):
        for tracer in range(5):
            out[tracer] = t * tracer

    optimised = it.program(spread).lower(np.ones((6, 7)), np.ones((5, 6, 7))).optimised
    assert sum(isinstance(stmt, Store | For) for stmt in visit.statements(optimised.body)) <= 2


@pytest.mark.parametrize(("changes", "is_skipped"), [(False, True), (True, False)])
def test_a_rate_that_two_results_share_is_computed_under_their_mask(changes, is_skipped):
    def convert(q, limit, less, more):
        rate = q**0.3 + np.exp(-q)
        if changes:
            limit += rate[::-1]
        less[...] = np.where(q > limit, q - rate, q)
        more[...] = np.where(q > limit, q + rate, q)

    optimised = it.program(convert).lower(*np.ones((4, 6, 7))).optimised
    stores = [stmt for stmt in visit.statements(optimised.body) if isinstance(stmt, Store)]
    assert (stores[0].value.op == "blend") == is_skipped


def test_a_mask_that_is_found_after_a_rate_still_spares_it():
    def adjust(q, limit, less, more):
        rate = q**0.3 + np.exp(-q)
        is_wet = q > np.log(limit)
        less[...] = np.where(is_wet, q - rate, q)
        more[...] = np.where(is_wet, q + rate, q)

    optimised = it.program(adjust).lower(*np.ones((4, 6, 7))).optimised
    stores = [stmt for stmt in visit.statements(optimised.body) if isinstance(stmt, Store)]
    (rate,) = (store for store in stores if any(node.op == "pow" for node in visit.nodes([store])))
    assert rate.value.op == "blend"


FORMULAS = (
    "({0} + {1}) / (2.0 + abs({2}))",
    "np.sqrt(abs({0})) / (1.0 + np.sqrt(abs({1})) / (2.0 + np.sqrt(abs({2}))))",
    "np.where({mask}, {0} - {1}, {2})",
    "np.where({mask}, 1.0, {0} * {1})",
    "np.where({mask}, np.where(b > 0.3, {0}, {1}), 0.0)",
    "{0} * dz[1]",
    "{0} / np.sqrt(1.0 + abs(dz))[None, None, :]",
    "{0} + (dx * dx / 3.0)[:, None, None]",
)


def ocean(seed):
    rng, known, lines = random.Random(seed), ["a", "b", "c"], []

    def value(names):
        mask = rng.choice(["a > 0.6", "a > 0.6", "b < c", f"{rng.choice(names)} > 0.5"])
        return rng.choice(FORMULAS).format(*rng.choices(names[-4:], k=3), mask=mask)

    for number in range(rng.randint(6, 16)):
        chance = rng.random()
        if chance < 0.5:
            lines.append(f"t{number} = a * 0.0 + 1.0" if chance < 0.03 else f"t{number} = {value(known)}")
            known.append(f"t{number}")
        elif chance < 0.6:
            rate, limit = (f"np.sqrt(abs({value(known)}))" for _ in range(2))
            lines += [f"rate = {' / '.join(f'(np.sqrt({n}.0 + {rate}))' for n in range(1, 6))}"]
            lines += [f"wet = {limit} > 0.7", f"t{number} = np.where(wet, rate, a)"]
            lines.append(f"{rng.choice('abc')}[...] = np.where(wet, b, c) + np.where(wet, rate * a, 1.0)")
            known.append(f"t{number}")
        elif chance < 0.7:
            lines.append(f"{rng.choice('abc')}[...] = {value(known)}")
        elif chance < 0.8:
            lines.append(
                rng.choice(["dz[1] = dz[2] + 1.0", "dx += 0.5", "other *= 0.5", "dz[1:] += dz[:-1]"])
            )
        else:
            lines.append(f"for n in {rng.choice(['range(2)', 'range(1, -1, -1)', 'range(1, 2)'])}:")
            lines.append(f"    part = {value([*known, 'parts[..., n]'])}")
            lines.append("    parts[1:-1, :, :, n] = part[n : len(a) - 2 + n] + parts[1:-1, :, :, 1 - n]")
            lines.append(f"    {rng.choice('abc')}[...] += part * n")
            known += ["part"] * (chance > 0.95)
    body = "\n".join(f"    {line}" for line in (*lines, f"return {value(known)}"))
    return f"import numpy as np\ndef step(a, b, c, dx, dz, parts, other):\n{body}\n"


@pytest.mark.parametrize("seed", seeds(8))
def test_random_programs_match_numpy(seed, tmp_path, compiled_backend):
    step = import_text(f"ocean{seed}", ocean(seed), tmp_path).step
    shapes = [*[(7, 5, 19)] * 3, (7,), (19,), (7, 5, 19, 2), (19, 3, 7)]

    def results(function):
        rng = np.random.default_rng(seed)
        arrays = [np.asarray(rng.random(shape), order="CF"[seed % 2]) for shape in shapes]
        return function(*arrays), *arrays

    for got, expected in zip(results(it.program(step, backend=compiled_backend)), results(step), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", seeds(3))
def test_a_slice_has_code_of_its_own_and_the_same_bits(seed, tmp_path, compiled_backend):
    definition = import_text(f"drawn{seed}", generate.stencil(seed), tmp_path).drawn
    stencil, reference = (it.stencil(definition, backend=name) for name in (compiled_backend, "numpy"))
    fields = [np.asarray(x, order="CF"[seed % 2]) for x in np.random.default_rng(seed).random((4, 75, 75, 6))]

    @it.program(backend=compiled_backend)
    def step(a, b, c, out, domain):
        stencil(a, b, c, out, origin=(2, 2, 0), domain=domain)

    domains, programs = [(1, 70, 6), (70, 1, 6), (70, 2, 6), (1, 1, 6)], set()
    for domain in domains:
        direct, inlined, expected = (fields[3].copy("K") for _ in range(3))
        stencil(*fields[:3], direct, origin=(2, 2, 0), domain=domain)
        step(*fields[:3], inlined, domain)
        reference(*fields[:3], expected, origin=(2, 2, 0), domain=domain)
        np.testing.assert_array_equal(direct, inlined)
        np.testing.assert_allclose(direct, expected, rtol=1e-12)
        programs.add(stencil.lower(*fields, origin=(2, 2, 0), domain=domain).fingerprint)
    assert len(programs) == 3
