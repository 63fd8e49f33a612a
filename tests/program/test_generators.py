"""A generator works out each item only when it is wanted, and sees what has changed by then."""

import functools
import itertools

import numpy as np
import pytest

from tests.program.harness import Examples, check

example = Examples()


def bumped(x):
    x += 1
    return x.sum()


@example
def a_loop_changes_the_next_item(a):
    first, second = a.copy(), a * 2
    for field, tendency in zip((second, first), (0.5 * x for x in (first, second)), strict=True):
        field += tendency
    return first, second


@example
def a_loop_changes_a_variable(a, x):
    total, scale = 0.0, x * 2
    for term in (scale * a[k] + x for k in range(3)):
        if term > 1e9:
            continue
        total += term
        scale = term
    return total


@example
def a_variable_that_only_the_generator_reads(a, x):
    scale, total = a * x, 0.0
    for term in (scale * k for k in (1, 2, 3)):
        for value in term:
            total += value
        if total > 1e9:
            break
    return total


@example
def a_comprehension_changes_the_next_item(a):
    return [bumped(a) + total for total in (a.sum() * k for k in (1, 2))]


@example
def taken_whole(a):
    b = a * 2
    first, second = (bumped(x) for x in (a, b))
    return first, second, tuple(bumped(x) for x in (a, b)), max(*(bumped(x) for x in (a, b)))


@example
def with_library_calls(a):
    return max(np.sort(a * k)[0] for k in (1, -1))


@example
def a_choice_of_names(a):
    fields = {"u": a, "v": a * 2, "mask": a * 3}
    for name in (name for name in fields if name != "mask"):
        fields[name][...] += 1
    return fields["v"], fields["mask"]


@example
def terms_in_one_work_array(a):
    work = np.empty_like(a)

    def term(k):
        work[...] = a * k
        return work

    return sum(term(k) for k in (1, 2)), functools.reduce(lambda x, y: x + y, map(term, (1, 2)), 0.0)


@example
def chained_and_sliced(a):
    total = 0.0
    for value in itertools.chain((1.0,), (a.sum() * k for k in (1, 2))):
        a *= 2
        total += value
    for value in itertools.islice((a.sum() * k for k in (1, 2, 3, 4)), 1, 3):
        a *= 2
        total += value
    return total


@example(callbacks=None)
def stopped_early(a):
    b, c, d, e, f = (a * k for k in range(5))
    found = any(map(bumped, (a, b))), (a.sum() + len(a)) in map(bumped, (a, c))
    return (
        found,
        list(zip(map(bumped, (a, d)), [1], strict=False)),
        list(itertools.islice(map(bumped, (e, f)), 1)),
        b,
        c,
        d,
        e,
        f,
    )


@example
def pairs_of_what_changes(a):
    total = 0.0
    for left, right in itertools.pairwise(a):
        a *= 2
        total += left * right
    return total


@example
def left_unfinished(a):
    b = a * 2
    return next(bumped(x) for x in (a, b)), b


@example
def a_loop_changes_the_filter(a):
    ready, seen = {"first": True, "second": False}, []
    for name in (name for name in ("first", "second") if ready[name]):
        ready["second"] = True
        seen.append(name)
    for total in (a.sum() * k for k in (1, 2, 3) if k > 1):
        a += total
    return seen


@example
def items_that_are_dropped(a):
    kept = list(itertools.islice((bumped(a) + k for k in range(5)), 2, None, 2))
    return kept, list(zip((bumped(a) for _ in range(3)), [1], strict=False))


@example
def several_clauses(a, m):
    out, found = np.zeros((2, 3)), []
    for row, column in ((i, j) for i in range(2) for j in range(i, 3) if j != 1):
        out[row, column] = a[row] + out.sum()
    for value in (v * k for v in (a, None, m) if v is not None for k, _ in enumerate("ab")):
        found.append(value.sum())
        a += 1
    return out, found


@example
def a_list_that_reads_itself(x):
    powers = [x]
    powers.extend(powers[-1] * 2 for _ in range(3))
    return powers


@example(callbacks=None)
def an_item_that_would_raise(a, n):
    for value in (a[n * k] for k in (0, 100) if k >= 0):
        first = value
        break
    return first, any(map(lambda k: a[n * k] > 0, (0, 100)))  # noqa: C417


@example(callbacks=None)
def functions_that_see_the_last_item(x):
    return [f() for f in [f for f in (lambda: k * x for k in (1, 2, 3))]]  # noqa: B023, C416


@example
def keywords_come_before_a_lone_star(a):
    def packed(*items, last):
        return items

    held = [a[0]]
    return packed(*(a.sum() * k for k in (1, 2)), last=bumped(a)), packed(*held, last=held.append(2.0))


@example
def the_right_side_replaces_the_target(a):
    fields = {"u": a * 2}

    def tendency():
        fields["u"] = fields["u"] * 3
        return 1.0

    fields["u"] += tendency()
    return fields["u"]


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_example(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)
