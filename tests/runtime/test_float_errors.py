"""`np.errstate` and `np.seterr` around a call of a program."""

import numpy as np
import pytest

import isotach as it
from isotach.runtime import float_errors


def step(a, b):
    a += 1.0
    b[...] = np.sqrt(b) * b / a
    a += 1.0


@pytest.mark.parametrize(
    ("error", "a", "b"), [("divide", -1, 1), ("invalid", 1, -1), ("over", 1, 1e300), ("under", 1, 1e-300)]
)
def test_an_error_is_raised_where_numpy_raises_it(error, a, b, backend):
    program = it.program(step, backend=backend, strict=True)
    program(np.ones(3), np.ones(3))
    state = np.full(3, float(a)), np.full(3, float(b))
    with np.errstate(**{error: "raise"}), pytest.raises(FloatingPointError, match=error):
        program(*state)
    assert (state[0] == a + 1).all() and (state[1] == b).all()


def test_seterr_and_a_handler_reach_methods():
    class Model:
        @it.program
        def inverse(self, a):
            return 1.0 / a

    seen = []
    with np.errstate(call=lambda kind, _: seen.append(kind)):
        np.seterr(divide="call")
        assert Model().inverse(a=np.zeros(1)).tolist() == [np.inf]
    assert seen == ["divide by zero"]


def test_other_settings_run_compiled_code_and_are_read_once(monkeypatch):
    program = it.program(step)
    with np.errstate(all="ignore"):
        program(np.ones(3), np.ones(3))
        assert len(program.dispatcher._variants) == 1
        monkeypatch.delattr(np, "geterr")
        assert float_errors.traps() is None
