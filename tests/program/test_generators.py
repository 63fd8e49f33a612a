"""A generator works out each item only when it is wanted, and sees what has changed by then."""

import functools
import itertools

import numpy as np
import pytest

import isotach as it
from tests.program.harness import Examples, Winds, check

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


@example
def a_list_grows_by_what_it_holds(x):
    heights = [0.0]
    heights.extend(map(lambda step: heights[-1] + step * x, range(3)))  # noqa: C417
    return heights


@example
def a_dict_is_updated_from_its_own_values(a):
    levels = {"new": a * 2, "now": a * 3, "old": a * 4}
    levels.update(zip(("now", "old"), levels.values(), strict=False))
    levels.update(((key, levels["now"] * 2) for key in ("now", "old")), extra=0)
    return levels


@example
def the_callers_dict_is_updated_in_a_loop(s, n):
    for _ in range(n):
        s.tracers.update({name: 0.5 * values for name, values in s.tracers.items()})
        s.tracers.update((name, values + 1.0) for name, values in s.tracers.items())


@example(callbacks=None)
def a_dict_grows_under_a_loop(a):
    fields = {"u": a}
    for name, values in fields.items():
        fields[name + "_old"] = values.copy()


@example(callbacks=None)
def a_view_sees_a_later_key(x):
    rates = {"a": x}
    return sum(rates.setdefault("b", 2.0) * rate for rate in itertools.chain([1.0], rates.values()))


@example(callbacks=None)
def a_list_shrinks_under_reversed(x):
    items, total = [x, 2.0, 3.0], 0.0
    for item in reversed(items):
        total += item
        items.clear()
    return total


@example(callbacks=None)
def a_clause_reads_the_variable_of_a_later_one():
    j = 7
    return j, tuple(map(abs, (i + j for i in (1, 2) for j in ((1, 2) if i == 1 else (j * 10,)))))


@example(callbacks=None)
def zip_takes_one_more_from_the_first(a, m):
    for total, row in zip(map(lambda _: bumped(m), a), m, strict=False):  # noqa: C417
        row += total


@example
def pairs_are_unpacked_as_they_come():
    pair = [0, 0]
    return dict(map(lambda k: (pair.__setitem__(0, k), pair)[1], range(3)))


def levels(column, floor):
    for k in range(len(column)):
        if column[k] < floor:
            return
        yield k, column[k]
    yield -1, floor


@example
def a_loop_over_a_generator_function(a, b, x):
    total = 0.0
    for k, value in levels(a, x):
        if k == 2:
            continue
        a[k - 1] += value
        total = 0.5 * total + value
    else:
        total += 1.0
    for k, value in levels(b, -10.0):  # noqa: B007
        if value > 4.5:
            break
    return total, k


@example
def a_generator_steps_a_model(a, n):
    def states(u):
        while True:
            u = 0.5 * (u + np.roll(u, 1))
            yield u

    seen = 0
    for u in states(a):
        seen += 1  # noqa: SIM113
        if seen == n:
            return u


@example(callbacks=None)
def a_generator_cleans_up_after_a_break(a):
    def guarded():
        try:
            yield 1.0
            yield 2.0
        finally:
            a[0] = -1.0

    for value in guarded():
        a += value
        break


@example(callbacks=None)
def a_generator_runs_out_inside_another(a, n):
    def found():
        for i in range(n + 2):
            yield next(j for j in range(n) if j >= i)

    try:
        for j in found():
            a[j] += 1.0
    except StopIteration:
        a[0] = 0.0


@example
def folds_of_any_length(a, b, m, x):
    first = [next((k for k in range(len(row)) if row[k] > 5 * x), -1) for row in (m[0], m[2], b)]
    return (
        first,
        max(u * v for u, v in zip(a, b, strict=True)),
        min(v for v in b if v > x),
        sum((v for v in a), x),
    )


@example(callbacks=None)
def the_least_of_nothing(b):
    return min(v for v in b if v > 100.0)


@example(callbacks=None)
def the_next_of_nothing(b):
    return next(v for v in b if v > 100.0)


@example
def endless_iterators(a, m, x):
    for k, row, scale in zip(itertools.count(1, 2), m, itertools.repeat(x), strict=False):
        row *= k * scale
    for step in itertools.count():  # noqa: B007
        a *= 0.5
        if a.max() < x:
            break
    return step


@example
def a_variable_that_the_first_iteration_binds(m):
    for row in m:
        is_first = True
        for value in row:
            if is_first or value > most:  # noqa: F821
                most = value
            is_first = False
        row -= most


@example(callbacks=None)
def a_variable_that_no_iteration_has_bound(b):
    for value in b:
        if value < 0:
            b[0] = last  # noqa: F821
        if value > 4:
            last = value


@example(callbacks=None)
def the_right_side_removes_the_target(a, s):
    fields, levels = {"u": a * 2}, [a * 3]

    def cleared(container):
        container.clear()
        return 1.0

    fields["u"] += cleared(fields)
    s.tracers["qv"] += cleared(s.tracers)
    s.winds.u += s.levels.pop()
    levels[-1] += (levels.append(a), 1.0)[1]
    return fields, levels


@example(callbacks=None)
def the_right_side_removes_an_attribute(a, s):
    winds = Winds(a * 2, a * 3)
    winds.u += (vars(winds).clear(), 1.0)[1]
    s.t += (delattr(s, "t"), 1.0)[1]
    return winds


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_example(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def raises_a_stop(value):
    if value < 0:
        raise StopIteration
    return value


def runs_out(value):
    return next(value for _ in range(2) if value >= 0)


def raises_an_instance(value):
    error = StopIteration(value)
    if value < 0:
        raise error
    return value


@it.callback
def stops_in_python(value):
    return float(raises_a_stop(value))


@it.callback
def stops_with_any_type(value):
    return {}.get(0, np.float32(raises_a_stop(value)))


def in_a_loop(f, b):
    for value in map(f, b):
        b[5] += value
    else:
        b[4] = 0.0


def under_a_handler(f, b):
    try:
        return list(map(f, (b[0], b[1], b[2])))
    except StopIteration:
        return "escaped"


def as_a_runtime_error(f, b):
    try:
        return sum(f(v) for v in b)
    except StopIteration:
        return "escaped"
    except RuntimeError as error:
        return str(error), type(error.__cause__)


CONSUMERS = {
    "map": lambda f, b: (list(map(f, b)), sum(map(f, (1.0, -1.0, 2.0))), next(map(f, b[1:]), None)),
    "filter": lambda f, b: (list(filter(f, (1.0, 0.0, -1.0, 2.0))), list(filter(f, b))),
    "map in a generator": lambda f, b: sum(v for v in map(f, b)),
    "generator in a map": lambda f, b: list(map(lambda k: sum(f(v) for v in b), (1, 2))),  # noqa: C417
    "sum": lambda f, b: sum(f(v) * b for v in b),
    "short sum": lambda f, b: sum(f(v) for v in (b[0], b[1])),
    "max": lambda f, b: max(f(v) for v in b),
    "all": lambda f, b: all(f(v) > 0 for v in b),
    "next": lambda f, b: next(v for v in b if f(v) > 3),
    "next of nothing": lambda f, b: next(v for v in b if (f(abs(v)) * b).sum() > 1e9),
    "tuple": lambda f, b: tuple(f(v) for v in b),
    "zip": lambda f, b: list(zip((f(v) for v in (b[0], b[1])), "uv", strict=False)),
    "list": lambda f, b: [f(v) for v in b],
    **{function.__name__: function for function in (in_a_loop, under_a_handler, as_a_runtime_error)},
}


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize(
    "function", [raises_a_stop, runs_out, raises_an_instance, stops_in_python, stops_with_any_type]
)
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_stop_iteration_from_within(consumer, function):
    def arguments():
        return [function, np.array([3.0, -1.0, 4.0, -1.5, 5.0, 9.0])]

    is_marked = function in (stops_in_python, stops_with_any_type)
    if is_marked and consumer in ("in_a_loop", "map in a generator"):
        # That of a marked callback is passed on, where Python would end the items.
        with pytest.raises(StopIteration if consumer == "in_a_loop" else RuntimeError):
            it.program(CONSUMERS[consumer])(*arguments())
    else:
        check(CONSUMERS[consumer], arguments)


def test_a_map_that_may_raise_something_else_compiles():
    def checked(value):
        if value > 100:
            raise ValueError(f"{value} is too large")
        return value

    check(lambda b: (list(map(checked, b)), sum(checked(v) for v in b)), callbacks=0)


def test_a_map_of_a_marked_callback_compiles_strictly():
    @it.callback
    def read(value):
        return abs(value)

    def scale(b):
        for factor in map(read, (1.0, -2.0)):
            b *= factor

    b = np.ones(3)
    it.program(scale, strict=True)(b)
    assert b.tolist() == [2.0] * 3
