"""What moves numbers between lanes, at each width and each count of points, against the reference."""

import numpy as np
import pytest

from isotach.backends.interpreter import Frame, Interpreter
from isotach.codegen.cpu import generate
from isotach.ir import Assign, Axis, For, If, build
from isotach.schedule.choices import Choices
from isotach.transforms import outline
from tests.ir.shorthand import ROW, Array, each, i, kernel, put, table, wet
from tests.transforms.running import Compiled

widths = pytest.mark.parametrize("bits", [128, 256, None])
r = build.var("%r")


def source(program):
    return generate(outline(program.body[0], program.buffer_table()).program, Choices())


def check(program, bits, inputs):
    compiled = Compiled(program, Choices(vector_bits=bits), 1)
    for length in (*range(1, 35), 200):
        arrays = inputs(np.random.default_rng(length), length)
        found, expected = ({name: array.copy() for name, array in arrays.items()} for _ in range(2))
        compiled.run(Frame(found, {"n": length}))
        Interpreter(program).run(Frame(expected, {"n": length}))
        for name in arrays:
            for ours, theirs in ((part(found[name]), part(expected[name])) for part in (np.real, np.imag)):
                np.testing.assert_array_equal(ours, theirs, name)
                assert (np.signbit(ours) == np.signbit(theirs))[ours == 0].all(), name


@widths
@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
def test_a_reduction_keeps_its_order_and_the_signs_of_its_zeros(bits, dtype):
    terms, zeros, totals = (Array(name, dtype) for name in ("terms", "zeros", "totals"))
    forms = [("add", terms, build.TRUE), ("mul", terms, wet[r]), ("max", terms, wet[r])]
    forms += [("min", zeros, build.TRUE), ("max", zeros, wet[r])]
    sums = (build.reduce(op, r.value, 0, i + 1, array[r], mask, 16) for op, array, mask in forms)
    program = kernel(each(*(put(totals[row, i], total) for row, total in enumerate(sums))))

    def inputs(rng, length):
        values = rng.normal(size=length) * 2
        values[rng.integers(length)] = np.nan if dtype != "int32" and length % 3 == 0 else 1
        return {
            "terms": values.astype(dtype),
            "zeros": rng.choice([0.0, -0.0], length).astype(dtype),
            "wet": rng.random(length) < 0.7,
            "totals": np.zeros((len(forms), length), dtype),
        }

    assert ("EACH_VECTOR" if dtype == "int32" else "ENQUEUE") in source(program)
    check(program, bits, inputs)


@widths
@pytest.mark.parametrize(("dtype", "is_indexed"), [("complex128", 1), ("complex64", 1), ("complex64", 0)])
def test_complex_numbers_run_in_vectors(bits, dtype, is_indexed):
    z, w, some, scattered = (Array(name, dtype) for name in ("z", "w", "some", "scattered"))
    carried = build.var("%z", dtype)

    def product(x, y):
        (a, b), (c, d) = ((build.real(each), build.imag(each)) for each in (x, y))
        return build.complex_(a * c - b * d, a * d + b * c)

    body = [
        Assign(carried.value, build.select(wet[i], z[i + 1], z[0])),
        For(Axis("%k", build.ZERO, build.const(2)), (Assign(carried.value, product(carried, w[i])),)),
        put(w[i], carried),
        If(wet[i], (put(some[i], z[i]),)),
    ]
    body += [put(scattered[table[i]], product(z[table[i]], carried))] * is_indexed
    program = kernel(each(*body))

    def inputs(rng, length):
        names = "z", "w", "some", "scattered"
        arrays = {name: (rng.normal(size=(length + 17, 2)) @ [1, 1j]).astype(dtype) for name in names}
        return arrays | {"wet": rng.random(length) < 0.7, "table": rng.permutation(length)}

    assert "STORE_COMPLEX" in source(program)
    check(program, bits, inputs)


def random_nest(rng, leaves, depth):
    if not depth or rng.random() < 0.15:
        return leaves[rng.integers(len(leaves))]
    name = rng.choice(["min", "max", "min", "max", "sub", "mul", "abs", "neg"])
    return build.op(
        name, *(random_nest(rng, leaves, depth - 1) for _ in range(1 + (name not in ("abs", "neg"))))
    )


@widths
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_nests_of_extremes_keep_every_nan_and_the_signs_of_zeros(bits, dtype):
    rng, given, found = np.random.default_rng(0), Array("given", dtype), Array("found", dtype)
    leaves = [*(given[row, i] for row in range(5)), build.const(0, dtype), build.const(1, dtype)]
    nests = [random_nest(rng, leaves, 4) for _ in range(40)]
    last = Axis("%i", build.ZERO, build.ONE)
    rows = (
        each(*(put(found[n, i], nest) for n, nest in enumerate(nests)), over=(axis,)) for axis in (ROW, last)
    )
    program = kernel(*rows)

    def inputs(rng, length):
        values = rng.choice([0.0, -0.0, 1.0, -2.0, 0.5, 3.0, np.inf, np.nan], (5, length))
        return {"given": values.astype(dtype), "found": np.zeros((len(nests), length), dtype)}

    with np.errstate(all="ignore"):
        check(program, bits, inputs)


@widths
@pytest.mark.parametrize("update", ["itself", "another", "later"])
def test_the_last_vector_of_a_row_repeats_no_update(bits, update):
    field, other = Array("field"), Array("other")
    first = {"itself": other[i] + field[1, i], "another": field[1, i], "later": field[0, i]}[update]
    program = kernel(each(put(other[i], first), put(field[0, i], other[i] + other[i])))
    check(program, bits, lambda rng, length: {"field": rng.random((2, length)), "other": rng.random(length)})
