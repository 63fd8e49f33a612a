"""Nests over elements and columns, which run in vectors and on threads, against plain Python."""

import math
import random

import numpy as np
import pytest

import isotach as it
from isotach.ir import Parallel, visit
from tests.program.harness import outcome
from tests.program.random_programs import load
from tests.seeds import seeds


class Writer:
    """Column physics in exact arithmetic, with jumps, work arrays, and checks that a few inputs fail."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.has_checks, self.has_work = rng.random() < 0.7, rng.random() < 0.5
        self.has_totals, self.count = rng.random() < 0.3, 0

    def pick(self, *options):
        return self.rng.choice(options)

    def value(self, k, depth=2):
        if not depth or self.rng.random() < 0.2:
            shifted = self.pick(f"a[{k}, j, (i + 1) % nx]", f"b[{k}, j - 1, i]", f"a[{k}, j, (i - 2) % nx]")
            own = [f"out[{k}, j, i]", f"out[{k} - 1, j, i]", "top[j, i]"]
            own += [f"w[{k}]", f"w[{k}]", f"w[{k} - 1]", f"w[{k} + 1]"] * self.has_work
            return self.pick(f"a[{k}, j, i]", f"b[{k}, j, i]", shifted, "x", "y", "f", self.pick(*own))
        p, q = self.value(k, depth - 1), self.value(k, depth - 1)
        forms = [f"({p} + {q})", f"0.5 * ({p} - {q})", f"{p} / (1.0 + abs({q}))", f"min({p}, {q})"]
        if self.has_checks:
            risky = f"b[{k}, j, i]"
            forms += [
                f"math.sqrt({risky} + abs({p}))",
                f"float({p}) / float({risky})",
                f"a[int({risky} * 2), j, i]",
                f"a[{k}, j, math.floor({risky} * 9 + i) % nx]",
            ]
        return self.pick(*forms)

    def test(self, k):
        return f"{self.pick('a', 'b')}[{k}, j, i] {self.pick('> 0.8', '< 0.3', '> abs(x)')}"

    def store(self, k):
        if self.has_totals and self.rng.random() < 0.3:
            term = self.value(k)
            updates = [f"total += {term}"], [f"most = max(most, {term})"], ["count += 1"], ["y += total"]
            return self.pick(*updates[:3] * 3, updates[3], ["if x > most:", "    most, count = x, i"])
        targets = ["x", "y", f"out[{k}, j, i]", f"out[{k}, j, i]", "top[j, i]"] + [f"w[{k}]"] * self.has_work
        return [f"{self.pick(*targets)} {self.pick('=', '=', '+=')} {self.value(k)}"]

    def block(self, k, depth, jumps):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(k, depth, jumps)]

    def statement(self, k, depth, jumps):
        kind = self.rng.random()
        if not depth or kind < 0.4:
            return self.store(k)
        if kind < 0.5:
            return [f"if {self.test(k)}:", *indented([*self.store(k), self.pick(*jumps)])]
        if kind < 0.53 and self.has_checks:
            column = f"a[:, j, int(b[{k}, j, i] * 5)]"
            return [f"out[:, j, i] {self.pick('=', '+=')} {column} * math.sqrt(b[{k}, j, i])"]
        if kind < 0.57 and self.has_checks:
            error = self.pick("ValueError('bad')", "KeyError(i, j)", "ValueError(f'bad at {i}')")
            return [f"if b[{k}, j, i] > 1e6:", f"    raise {error}"]
        if kind < 0.7:
            other = ["else:", *indented(self.block(k, depth - 1, jumps))] * self.pick(0, 1)
            return [f"if {self.test(k)}:", *indented(self.block(k, depth - 1, jumps)), *other]
        self.count += 1
        n = f"n{self.count}"
        body = indented(self.block(n, depth - 1, ("break", "continue")))
        if kind < 0.77:
            head = self.pick(f"{n} < nz - 1", f"{n} < nz - 1 and a[{n}, j, i] < 0.9")
            return [f"{n} = 0", f"while {head}:", f"    {n} += 1", *body]
        levels = self.pick("nz", "1, nz", "1, nz", "nz - 2, -1, -1", "int(a[0, j, i] * 3), nz")
        after = [f"x += {n}"] * (levels == "nz" and self.rng.random() < 0.3)
        if not after and any(line.strip() == "break" for line in body) and self.rng.random() < 0.3:
            after = ["else:", "    " + self.pick("y = 0.5", "raise ValueError('not found')")]
        return [f"for {n} in range({levels}):", *body, *after]

    def module(self):
        made = self.pick("before", "before", "inside") if self.has_work else None
        fill = self.pick("0, nz + 1", "1, nz", "1, nz", "2, nz")
        column = ["w = np.zeros(nz + 1)"] * (made == "inside") + ["x = a[0, j, i]", "y = a[1, j, i]"]
        if self.has_work:
            level = self.pick("a[m - 1, j, i]", "0.5 * w[m - 1] + x", "w[m] + y")
            column += ["w[0] = x"] * self.pick(0, 1) + [f"for m in range({fill}):", f"    w[m] = {level}"]
        column += [*self.block("1", 3, ("continue",)), *self.block("2", 2, ("continue",)), "top[j, i] += x"]
        row = ["f = a[2, j, 0] * 2.0"]
        head = [
            "nz, ny, nx = a.shape",
            "total, most, count = a[0, 0, 0], a[0, 0, 1], 0",
            *["w = np.ones(nz + 1)"] * (made == "before"),
        ]
        head, row = self.pick((head, row), ([*head, "f = a[2, 0, 0]"], []), ([*head, "f = a[0, 0, 0]"], []))
        nest = ["for j in range(ny):", *indented([*row, "for i in range(nx):", *indented(column)])]
        nest = ["for _ in range(2):", *indented(nest)] if self.rng.random() < 0.2 else nest
        lines = [
            "import math",
            "import numpy as np",
            "def main(a, b, out, top):",
            *indented([*head, *nest, "return total, most, count"]),
        ]
        return "\n".join(lines) + "\n"


def indented(lines):
    return [f"    {line}" for line in lines]


def fields(seed, order):
    """Two in three have a value somewhere that some check refuses."""
    rng = np.random.default_rng(seed)
    shape = 5, rng.integers(3, 9), rng.integers(9, 24)
    a, b, out = rng.random((3, *shape))
    for _ in range(seed % 3 * 2):
        b[tuple(rng.integers(shape))] = rng.choice([-9.0, 0.0, 1e7, np.nan, np.inf])
    return [np.array(array, order=order) for array in (a, b, out, out[0])]


@pytest.mark.parametrize("seed", seeds(12))
def test_random_nests(seed):
    text = Writer(seed).module()
    main = load(text, f"<random nest {seed}>")["main"]
    program, order = it.program(main), "CF"[seed % 4 == 3]
    for state in range(9):
        assert outcome(program, fields(state, order)) == outcome(main, fields(state, order)), text


def saturate(a, b, out, top):
    for k in range(a.shape[0]):
        for j in range(a.shape[1]):
            for i in range(a.shape[2]):
                if a[k, j, i] < 0.1:
                    continue
                x = a[k, j, i]
                for _ in range(50):
                    step = (x * x - math.sqrt(b[k, j, i])) / (2.0 * x)
                    x -= step
                    if abs(step) < 1e-9:
                        break
                else:
                    raise RuntimeError(f"no convergence at {i}")
                out[k, j, i] += x


def diffuse(a, b, out, top):
    nz, ny, nx = a.shape
    flux = np.zeros(nz + 1)
    for j in range(ny):
        for i in range(nx):
            for k in range(1, nz):
                flux[k] = 0.5 * flux[k - 1] + b[k, j, i] * (a[k, j, i] - a[k - 1, j, i])
            for k in range(nz):
                out[k, j, i] += flux[k + 1] - flux[k]


def rotate(a, b, out, top):
    for j in range(a.shape[1]):
        f = 2.0 * a[0, j, 0]
        for i in range(a.shape[2]):
            top[j, i] = f * b[1, j, i]


def refuse(a, b, out, top):
    for j in range(a.shape[1]):
        for i in range(a.shape[2]):
            total = 0.0
            for k in range(a.shape[0]):
                if not b[k, j, i] >= 0:
                    raise ValueError(f"negative at {k}, {j}, {i}")
                total += math.sqrt(b[k, j, i])
                out[k, j, i] = total


def search(a, b, out, top):
    for j in range(a.shape[1]):
        for i in range(a.shape[2]):
            for k in range(a.shape[0]):
                if a[k, j, i] < 0.2:
                    break
            top[j, i] = np.sqrt(abs(b[k, j, i]))


def add_up(a, b, out, top):
    total, wet = 0.0, 0
    for j in range(a.shape[1]):
        for i in range(a.shape[2]):
            rate = math.sqrt(b[0, j, i]) / (1.0 + a[0, j, i]) / (1.0 + math.sqrt(a[1, j, i]))
            top[j, i] -= rate
            total += rate
            if rate > 0.3:
                wet += 1
    return total, wet


@pytest.mark.parametrize("function", [saturate, diffuse, rotate, refuse, search, add_up])
def test_a_nest_runs_in_parallel_and_fails_in_order(function, compiled_backend):
    program = it.program(function, backend=compiled_backend, strict=True)
    for state in range(12):
        assert outcome(program, fields(state, "C")) == outcome(function, fields(state, "C"))
    body = program.lower(*fields(0, "C")).optimised.body
    nests = [stmt for stmt in visit.statements(body) if isinstance(stmt, Parallel) and len(stmt.axes) > 1]
    assert {"a", "b"} & set(visit.buffers_read(nests))


def test_a_point_after_the_one_that_fails_may_not_end():
    def relax(q, speed, out):
        for j in range(q.shape[1]):
            for i in range(q.shape[2]):
                if speed[j, i] < 0:
                    raise ValueError("the wind is negative")
                level, step = int(q[0, j, i] * 4), 1.0 / speed[j, i]
                for k in range(q.shape[0]):
                    time = 0.0
                    while time < 1.0:
                        out[k, j, i] += step * q[level, j, i]
                        time += step

    def blown_up():
        q, _, out, speed = fields(0, "C")
        speed[1, 2], speed[2, 3], q[0, 2, 5] = -1.0, np.inf, 1e12
        return q, speed + 0.5, out

    assert outcome(it.program(relax), blown_up()) == outcome(relax, blown_up())


def test_a_column_whose_check_fails_touches_no_memory():
    def drift(q, out):
        for i in range(q.shape[1]):
            out[:, 3 * i] = np.sqrt(q[:, int(q[0, i])]) / q[:, i]

    program, q = it.program(drift), np.ones((50, 60))
    for last in (1.0, 1e12):
        wholes, q[0, -1] = np.zeros((2, 50, 300)), last
        assert outcome(program, (q, wholes[0, :, :100])) == outcome(drift, (q, wholes[1, :, :100]))
        np.testing.assert_array_equal(*wholes)


def test_all_pairs_take_no_more_memory_than_the_points():
    def potential(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(len(x)):
                total += np.sqrt(abs(x[i] - x[j])) / (1.0 + x[j])
        return total

    program = it.program(potential)
    for size, stores_terms in ((100, True), (1000, False)):
        moved = sum(k.bytes for k in it.profile(program, (np.linspace(0.0, 1.0, size),)).kernels if k.calls)
        assert (moved > 8 * size**2) == stores_terms


def gather_rows(a, out, index):
    for j in range(1, len(a)):
        out[j] = out[j - 1] + a[j][:, index[j]]


def scatter_rows(a, out, index):
    for j in range(len(a)):
        out[j][:, index[j]] = a[j]


def scatter_apart(a, out, index):
    new = np.zeros(a.shape)
    for j in range(len(a)):
        new[j][:, index[j]] = a[j]
    return new


def scatter_after_checks(a, out, index):
    row = np.zeros(a.shape[1:])
    for j in range(1, len(a)):
        for k in range(a.shape[1]):
            for i in range(a.shape[2]):
                x = out[j - 1, k, i]
                row[k, i] = math.sqrt(x) / (1 + x) / (2 + x) / (3 + x) / (4 + x) / (5 + x) / (6 + x)
        out[j][:, index[j]] = row


@pytest.mark.parametrize("function", [gather_rows, scatter_rows, scatter_apart, scatter_after_checks])
def test_no_column_goes_past_an_iteration_that_fails(function, compiled_backend):
    program, a = it.program(function, backend=compiled_backend), np.random.default_rng(0).random((9, 12, 700))
    for bad in (3, 10**11):
        outs, index = np.ones((2, *a.shape)), np.tile(np.arange(700), (9, 1))
        index[4, 500] = bad
        results = outcome(program, (a, outs[0], index)), outcome(function, (a, outs[1], index))
        if function is gather_rows and bad > 700:
            # The statement that fails may have written part of its output.
            np.testing.assert_array_equal(*np.delete(outs, 4, axis=1))
        else:
            assert results[0] == results[1]


def test_a_work_array_of_a_row_carries_values_between_its_columns():
    def smooth(a, b, out, top):
        for j in range(a.shape[1]):
            work = np.empty(len(a))
            for i in range(a.shape[2]):
                total = 0.0
                for k in range(len(a)):
                    total += a[k, j, i]
                    work[k] = total if i == 0 else 0.5 * work[k] + total
                    out[k, j, i] = work[k]

    assert outcome(it.program(smooth), fields(0, "C")) == outcome(smooth, fields(0, "C"))


def test_a_point_that_has_failed_does_not_iterate_to_a_far_limit():
    def roots(a, out, most):
        for i in range(len(a)):
            square, x = math.sqrt(a[i]), 1.0
            for _ in range(most):
                last, x = x, 0.5 * (x + square / x) + 0.0 / (1.0 + x * x) / (2.0 + x)
                if abs(x - last) < 1e-9:
                    break
            out[i] = x

    def arguments():
        return np.linspace(3.0, -1.0, 200), np.zeros(200), 10**12

    assert outcome(it.program(roots), arguments()) == outcome(roots, arguments())


def test_an_array_that_grows_until_a_break_is_not_sized_by_the_bound():
    def series(out, most):
        for i in range(most):
            out[i] = np.cumsum(np.ones(i + 1))[i]
            if i > 20:
                break

    assert outcome(it.program(series), (np.zeros(30), 10**13)) == outcome(series, (np.zeros(30), 10**13))
