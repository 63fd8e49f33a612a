"""Under a filter that raises or records RuntimeWarning, a program warns when NumPy does, and only then."""

import itertools
import re
import warnings

import numpy as np
import pytest

import isotach as it
from isotach.frontend.array.formulas import FORMULAS
from isotach.gtscript import PARALLEL, Field, computation, interval

SPECIAL = [0.0, -1.0, 0.5, 1.0, 1e30, 1e308, np.inf, -np.inf, np.nan]


def outcome(function, *args, rules=()):
    args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    with warnings.catch_warnings(action="error"):
        for rule in rules:
            warnings.filterwarnings("ignore", **rule)
        try:
            function(*args)
        except RuntimeWarning as warning:
            return re.sub(r".*: | encountered.*", "", str(warning)), repr(args)
    return None, repr(args)


def apply(ufunc, *args):
    return ufunc(*args)


@pytest.mark.parametrize("ufunc", [u for u in FORMULAS if any("d->" in types for types in u.types)], ids=repr)
def test_ufuncs_on_special_values(ufunc):
    program = it.program(apply, backend="numpy", strict=True)
    for values in itertools.product(SPECIAL, repeat=ufunc.nin):
        args = [np.full(1, value) for value in values]
        ours, theirs = outcome(program, ufunc, *args)[0], outcome(apply, ufunc, *args)[0]
        # On some infinite operands, whether NumPy warns depends on the processor and its maths library.
        assert ours == theirs or (ours is None and not np.isfinite(values).all()), values


def formula(a, b):
    a += 1.0
    b[...] = np.sqrt(b) * b / (a - 1.0)
    a += 1.0


def discarded(a, b):
    return np.where(a > 0, np.log(a), 0.0)


def masked(a, b):
    b[a > 0] = np.log(a[a > 0])
    return np.divide(b, a, out=np.zeros_like(a), where=a != 0)


def silenced(a, b):
    with np.errstate(divide="ignore"):
        c = b / a
    return np.isclose(c, c)


def elements(a, b):
    for i in range(len(a)):
        b[i] = np.sqrt(a[i]) if a[i] >= 0 else b[i] / (a[i] + 1.0)


def rows(a, b):
    for i in range(2):
        b[i : i + 2] = np.sqrt(a[i : i + 2]) * 2.0


def totals(a, b):
    return a.sum(), a.cumsum(), a @ b


def statistics(a, b):
    return a.mean(), a.std(), np.diff(a)


def casts(a, b):
    return a.astype(np.float32), a.astype(int)


def integers(a, b):
    return np.arange(3) // (a > 0).astype(int), np.int64(2**62) * (a < 0).sum()


def narrowed(a, b):
    return np.ones(2, np.float32) * float(np.nan_to_num(a).max())


def least_integer(a, b):
    return np.full(3, -128, np.int8) // np.where(a < 0, -1, 1).astype(np.int8)


def negated_byte(a, b):
    return -np.uint8(a[0] < 0)


def size_of_the_least_integer(a, b):
    return abs(np.int8(-128) * (a[0] < 0))


def constant(a, b):
    return a + np.log(0.0) if a[0] < 0 else a


def own_filter(a, b):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return b / a


@it.callback
def unknown(a):
    return eval("a")


def compiled_later(a, b):
    return b / unknown(a)


EXAMPLES = [
    formula,
    discarded,
    masked,
    silenced,
    elements,
    rows,
    totals,
    statistics,
    casts,
    integers,
    narrowed,
    least_integer,
    negated_byte,
    size_of_the_least_integer,
    constant,
]


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize(
    ("function", "backend"),
    [*((f, "numpy") for f in (*EXAMPLES, own_filter, compiled_later)), *((f, "cpu") for f in EXAMPLES[:7])],
)
def test_the_error_and_the_state_are_pythons(function, backend):
    program = it.program(function, backend=backend, strict=function in EXAMPLES)
    rules = [{"category": it.IsotachWarning}]
    for value, other in itertools.product(SPECIAL, (1.0, -np.inf)):
        args = np.array([value, other, value]), np.array([2.0, 0.0, 4.0])
        ours, theirs = outcome(program, *args, rules=rules), outcome(function, *args)
        assert ours == theirs, args


def recorded(function, *args):
    with warnings.catch_warnings(record=True, action="always") as seen:
        function(*(arg.copy() for arg in args))
    return [(re.sub(" encountered.*", "", str(w.message)), w.filename, w.lineno) for w in seen]


def adds_at(a):
    np.add.at(a, np.array([0, 0]), a[1:])


def narrows(a):
    single = np.zeros(3, np.float32)
    single[...] = a
    single.fill(a[0])


def silenced_mean(a):
    with np.errstate(all="ignore"):
        return a[:0].mean(), a.sum()


CALLS = {
    "sums": lambda a: (a.sum(), np.prod(a), a.cumsum(), np.cumprod(a), np.add.reduce(a), np.ptp(a)),
    "moments": lambda a: (a.mean(), np.var(a, ddof=3), a.std(), a[:0].mean(), np.linalg.norm(a)),
    "nans": lambda a: (np.nansum(a), np.nanmean(a[::2]), np.nanmax(a[::2]), np.nan_to_num(a)),
    "products": lambda a: (a @ a, np.dot(a, a), np.outer(a, a), np.cross(a, a[::-1]), np.einsum("i,i", a, a)),
    "calculus": lambda a: (np.diff(a), np.gradient(a, a[1]), np.trapezoid(a), np.polyval(a, a)),
    "others": lambda a: (a.round(2), np.sinc(a), np.isclose(a, -a), np.linspace(a[0], a[1], 3), a.clip(0, 1)),
    "in place": lambda a: np.cumsum(a, out=a),
    "at": adds_at,
    "creation": lambda a: (np.array(a, np.float32), np.float32(a[0]), np.full(2, a[0], np.float32)),
    "stores": narrows,
    "complex": lambda a: a.astype(complex).astype(float),
    "silenced": silenced_mean,
    "ufuncs": lambda a: (np.log(a), 1.0 / a, a * a, a[0] / a[1], a.astype(int)),
}


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "numpy") for name in CALLS), ("in place", "cpu"), ("ufuncs", "cpu")]
)
def test_recorded_warnings_are_numpys(name, backend):
    program = it.program(CALLS[name], backend=backend, strict=True)
    for value, other in itertools.product(SPECIAL, (0.0, 1e308, -np.inf)):
        a = np.array([value, other, value])
        ours, theirs = recorded(program, a), recorded(CALLS[name], a)
        assert [warning[0] for warning in ours] == [warning[0] for warning in theirs], a
        assert name != "ufuncs" or ours == theirs
        assert outcome(program, a)[0] == outcome(CALLS[name], a)[0], a


def retries(a, b):
    try:
        return b / a
    except RuntimeWarning:
        return b


def retries_a_sum(a, b):
    try:
        return (a + 1e308).sum()
    except Exception:
        return b


def counts(a, b):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        b / a
    return len(seen)


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("action", ["error", "ignore"])
@pytest.mark.parametrize("function", [retries, retries_a_sum, counts])
def test_a_program_may_act_on_its_own_warnings(function, action):
    args = np.zeros(3), np.ones(3)
    with warnings.catch_warnings(action=action, category=RuntimeWarning):
        assert repr(it.program(function, backend="numpy")(*args)) == repr(function(*args))


@pytest.mark.parametrize(
    "rule",
    [
        {"message": "divide by zero"},
        {"message": "overflow"},
        {"module": re.escape(__name__)},
        {"module": "scipy"},
    ],
)
def test_narrower_filters_count(rule):
    args = np.zeros(3), np.ones(3)
    program = it.program(formula, backend="numpy")
    assert outcome(program, *args, rules=[rule]) == outcome(formula, *args, rules=[rule])
    program(*args)


def test_stencils_give_no_warnings(backend):
    @it.stencil
    def invert(a: Field[np.float64]):
        with computation(PARALLEL), interval(...):
            a = 1.0 / a

    assert outcome(it.program(lambda a: invert(a), backend=backend), np.zeros((2, 2, 2)))[0] is None
