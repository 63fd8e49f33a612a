"""Rows in vectors against the reference, where values might wrongly be shared or moved across masks."""

import numpy as np
import pytest

import isotach as it
from isotach.backends.interpreter import Frame, Interpreter
from isotach.ir import build
from isotach.schedule.choices import Choices
from tests.ir.shorthand import Array, a, above, b, c, costly, each, i, kernel, n, out, put, real, table, wet
from tests.transforms.running import Compiled, assert_same

r = build.var("%r")
GUARDED = build.select(wet[i], c[i], real(0))
FAR = 1 << 40
FAR_INDEX = build.select(wet[i], Array("far", "int64")[i], build.const(FAR)) - FAR
VALUES = {
    "an index that a select finds in a costly side": build.blend(
        above(a[i], 0.5), costly(b[FAR_INDEX]), a[i]
    ),
    "a select that the cheap sides of two blends share": build.blend(
        above(a[i], 0.5), GUARDED + real(1), costly(a[i])
    )
    + build.blend(above(b[i], 0.5), GUARDED + real(2), costly(b[i])),
    "a sum in lanes that is the same for all points": a[i] * build.reduce("add", "%r", 0, n, a[r], lanes=16),
    "an index that is reduced once for all points": costly(a[i])
    * b[build.reduce("max", "%r", 0, n, table[r])],
}


def outcome(runner, length):
    rng = np.random.default_rng(length)
    arrays = {name: rng.random(length) for name in ("a", "b", "c", "out")}
    arrays |= {"wet": rng.random(length) < 0.5, "table": rng.permutation(length)}
    arrays["far"] = arrays["table"] + FAR
    runner.run(Frame(dict(arrays), {"n": length}))
    return arrays


@pytest.mark.parametrize("name", VALUES)
def test_a_row_agrees_with_the_reference(name):
    program = kernel(each(put(out[i], VALUES[name])))
    compiled = Compiled(program, Choices(), 1)
    for length in (0, 1, 7, 16, 37):
        assert_same(outcome(compiled, length), outcome(Interpreter(program), length))


def test_a_load_stays_behind_the_check_of_its_index():
    @it.program(strict=True)
    def scaled(x, y, at):
        result = np.zeros(len(x))
        for point in range(len(x)):
            result[point] = x[point] * x[point] + y[at[0]]
        return result

    with pytest.raises(IndexError):
        scaled(np.ones(20), np.ones(3), np.array([FAR]))


def test_both_forms_of_a_reshaped_row_have_their_own_variables():
    def chosen(x, mask, result):
        flat = x.reshape(-1)
        for point in range(len(mask)):
            if mask[point]:
                value = flat[point]
            else:
                value = 2.0
            result[point] = value * value

    x, mask, result = np.arange(40.0).reshape(5, 8), np.arange(20) % 3 == 0, np.zeros(20)
    it.program(chosen, strict=True)(x, mask, result)
    np.testing.assert_array_equal(result, np.where(mask, np.arange(20.0) ** 2, 4))
