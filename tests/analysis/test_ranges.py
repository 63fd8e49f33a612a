"""Comparing and bounding indices, against their values."""

import itertools
import random

from isotach.analysis.ranges import Prover, extreme, hull, margins, negate, not_above, overlap
from isotach.ir import build, substitute

I, J, N = build.var("i"), build.var("j"), build.size("a", 0)


def at(value, **numbers):
    return substitute(value, {name: build.const(number) for name, number in numbers.items()}).value


def triangle():
    """`0 <= j <= i < 8`."""
    prover = Prover()
    prover.confine(I, build.ZERO, build.const(7))
    prover.confine(J, build.ZERO, I)
    return prover


def test_what_is_certain_needs_no_test():
    assert not_above(2, 3) is not_above(N - 1, N) is not_above(build.minimum(N, I), N) is build.TRUE
    assert not_above(3, 2) is build.FALSE
    assert [at(not_above(I, 4), i=i) for i in (4, 5)] == [True, False]


def test_extremes_of_numbers_stay_numbers():
    assert extreme("min", [3, 1, 2]) == 1
    assert at(extreme("max", [3, I, I]), i=5) == 5


def test_an_open_end_gives_way_in_an_overlap_and_wins_in_a_hull():
    assert overlap([(None, N), (build.ONE, N + 1)]) == (build.ONE, N)
    assert hull((None, N), (build.ONE, N + 1)) == (None, N + 1)


def test_margins_and_negations_agree_with_their_comparisons():
    for name, i, j in itertools.product(("eq", "lt", "le", "gt", "ge"), range(3), range(3)):
        test = build.compare(name, I, J)
        assert all(at(margin, i=i, j=j) >= 0 for margin in margins(test)) == at(test, i=i, j=j)
        assert at(negate(test), i=i, j=j) != at(test, i=i, j=j)


def test_an_inner_bound_may_mention_an_outer_variable():
    prover = triangle()
    assert prover.premises(build.compare("ge", I - J, 0)) is not None
    assert prover.premises(build.compare("gt", I - J, 0)) is None
    prover.assumed += margins(build.compare("lt", J, I))
    assert prover.premises(build.compare("gt", I - J, 0)) is not None


def test_whatever_is_proved_holds_at_every_point():
    rng, proved = random.Random(0), 0

    def index(depth):
        if not depth:
            return rng.choice([I, J, build.const(rng.randint(-4, 9))])
        name = rng.choice(["add", "sub", "min", "max", "mul", "floordiv", "mod"])
        is_scaled = name in ("mul", "floordiv", "mod")
        other = build.const(rng.randint(1, 4)) if is_scaled else index(depth - 1)
        return build.op(name, index(depth - 1), other)

    for _ in range(400):
        test = build.compare(rng.choice(["lt", "le", "ne"]), index(2), index(2))
        if triangle().premises(test) is not None:
            proved += 1
            assert all(at(test, i=i, j=j) for i in range(8) for j in range(i + 1)), test
    assert proved > 50
