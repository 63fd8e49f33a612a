"""The tracer makes up functions and variables. None of their names may mean anything to the user's code."""

import numpy as np
import pytest

import isotach as it
from tests.program.harness import check
from tests.program.random_programs import load

NAMES = ["_result_", "_rows_", "_item_", "_key_", "_is_empty_", "_items_", "_more_", "result", "ITEM", "OWN"]
NAMES += ["TARGET", "ValueError", "StopIteration", "__last_is_bound__", "__import__"]

PROGRAMS = {
    "outside": """
def f(a, x):
    NAME = 2 * x
    rows = np.array([NAME * v for v in a]), [NAME * k for k in (1, 2)], {k: NAME for k in "uv"}
    folds = sum(NAME * v for v in a), max(NAME * v for v in a), next(NAME * v for v in a if v > 1.5)
    return rows, folds, list(enumerate(NAME * k for k in (1, 2)))
""",
    "as a target": """
def f(a):
    folds = sum(NAME for NAME in a), min(NAME for NAME in a), next((NAME for NAME in a if NAME > 9), 0)
    return folds, [NAME for NAME in (1, 2)], list(enumerate(NAME + k for NAME in (1, 2) for k in (3, 4)))
""",
    "least of nothing": """
def f(a):
    NAME = KeyError
    return min(v for v in a if v > 9), NAME
""",
    "next of nothing": """
def f(a):
    NAME = KeyError
    return next(v for v in a if v > 9), NAME
""",
    "in Python": """
def f(a, x):
    NAME = 2 * x
    if a[0] > 1.5:
        last = 1.0
    try:
        last = float(str(NAME))
    except ArithmeticError:
        pass
    return last
""",
}


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("place", PROGRAMS)
@pytest.mark.parametrize("name", NAMES)
def test_a_variable_may_have_any_name(name, place):
    text = "import numpy as np\n" + PROGRAMS[place].replace("NAME", name)
    check(load(text, f"<{name} {place}>")["f"], callbacks=None if place == "in Python" else 0)


@it.callback
def rate(step):
    return {0: 0.5}.get(step, np.float32(0.25))


@pytest.mark.parametrize("floor", [0.0, 1.2, 9.0])
def test_a_deferred_block_may_leave_a_variable_unbound(floor):
    def damp(a, n):
        for step in range(n):
            factor = rate(step)
            a[1:] *= factor
            if a[1] + step > floor:
                last = a[1]
        return last

    check(damp)
