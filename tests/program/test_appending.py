"""Lists that a loop appends to: compiled as the rows of an array where nothing can tell, and right always."""

import numpy as np
import pytest

import isotach as it
from tests.derivatives.checks import check as check_derivatives
from tests.program.harness import Examples, check

example = Examples()


@example
def a_trajectory(a, n):
    states, times = [a.copy()], [0.0]
    for step in range(n):
        a += 0.1 * np.roll(a, 1)
        states.append(a.copy())
        times.append((step + 1) * 0.5)
    return np.array(times), np.stack(states, axis=1)


@example
def read_as_it_grows(x, n):
    values, times, pair = [x], [0], [x, 2.0]
    for i in range(n + 20):
        values.append(values[-1] + 0.5 * np.float64(times[i]) - values[0])
        times.append(times[i] + 0.25)
        pair.append(pair[-2] - pair[i + 1] * times[-1])
    return values, np.array(times), pair


@example(callbacks=None)
def read_past_its_end(x, n):
    values = [x]
    for i in range(n + 20):
        values.append(values[2 * i] + 1.0)


@example
def an_item_is_read_and_changed(a, n):
    states = [a.copy()]
    for _ in range(n + 20):
        last = states[-1]
        last[0] = 0.0
        states.append(last + 0.1 * np.roll(last, 1))
    return np.array(states)


@example(callbacks=None)
def the_callers_array_is_read_and_changed(a, n):
    states = [a]
    for _ in range(n + 20):
        states[-1][0] += 1.0
        states.append(states[-1] * 0.5)
    return np.array(states)


@example(callbacks=None)
def read_before_its_items_have_a_type(x, n):
    doubled, after_none = [np.array(x)], [None]
    for _ in range(n + 20):
        doubled.append(doubled[-1] * 2)
    for _ in range(n + 20):
        last = after_none[-1]
        after_none.append(1.0 if last is None else last * 2)
    return doubled[-1], after_none


@example(callbacks=None)
def its_own_item_is_appended(a, n):
    states = [a.copy()]
    for _ in range(n + 20):
        last = states[-1]
        last *= 0.5
        states.append(last)
    return np.array(states)


@example(callbacks=None)
def an_item_is_kept_beside_a_conversion(a, n):
    states, kept = [a.copy()], {}
    for _ in range(n + 20):
        kept["last"] = states[-1]
        states.append(states[-1] + 1.0)
    rows = np.asarray(states)
    rows -= 100.0
    return kept["last"]


@example(callbacks=None)
def two_lists_share_an_item(a, n):
    first, second = [a * 1], [a * 2]
    for step in range(n + 20):
        first.append(second[-1] + 1)
        second.append(first[-1])
        second[-1][0] = step
    return np.array(first), np.array(second)


@example
def a_later_variable_has_a_method_called(a, n):
    sums = []
    for _ in range(n + 20):
        a *= 0.5
        sums.append(a[0])
    found = np.array(sums)
    return found.max()


def integrated(u, steps):
    states, sums = [u], []
    for _ in range(steps):
        states.append(np.sin(states[-1]) * 1.1)
        sums.append(states[-1].sum())
    return states, sums


def states_of(u, steps):
    states, sums = integrated(u, steps)
    return states if len(sums) else None


def only_states(u, steps):
    states = []
    for _ in range(steps):
        u = u * 1.5
        states.append(u)
    return states


@example
def returned_to_a_conversion(a, n):
    return np.array(only_states(a, n + 20))


@example(callbacks=None)
def returned_and_used_as_a_list(a, n):
    states = only_states(a, n + 20)
    states += [a]
    return (
        states,
        type(only_states(a, n + 20)),
        states_of(a * 0, n + 20),
        [len(h) for h in map(only_states, [a], [20])],
    )


def test_the_gradient_of_a_misfit_of_a_returned_trajectory(backend):
    def misfit(u, steps):
        states, sums = integrated(u, steps)
        return sum(np.sum(states[k] ** 2) for k in (0, 3, -1)) + np.mean(sums)

    check_derivatives(misfit, ["u"], backend, u=np.linspace(0.1, 0.3, 5), steps=20)


def test_the_gradient_of_a_sum_over_the_observations_of_a_step(backend):
    def misfit(u, seen, steps):
        total = 0.0
        for step in range(steps):
            u = np.sin(u) * 1.1
            total += sum(np.sum((u - value) ** 2) for time, value in seen if time == step)
        return total

    check_derivatives(misfit, ["u"], backend, u=np.linspace(0.1, 0.3, 5), seen=[(3, 0.5), (7, 0.1)], steps=20)


@example
def comprehensions(a, m):
    slopes = np.array([a[i] - a[i - 1] for i in range(len(a) - 1, 0, -1)])
    rows = np.vstack([row * 2 for row in m])
    return slopes, rows, np.max([row.max() for row in m]), np.asarray([x * x for x in a], np.float32)


@example
def several_numbers(x, n):
    y, points, xs, ys = 1.0, [], [], []
    for _ in range(n):
        x, y = x + y, x - y
        points.append((x, y))
        xs.append(x)
        ys.append(y)
    return np.array(points), np.array([xs, ys])


@example
def read_item_by_item(a, m):
    rows = []
    for k in range(len(m)):
        row = m[k] * a[k]
        rows.append(row)
    total = 0.0
    for ours, seen in zip(rows, m):  # noqa: B905
        total += np.max(ours - seen)
    return total, len(rows), rows[-1] + rows[0], sum(rows)


@example
def numbers_keep_their_types(a, single, n):
    floats, numpys, singles, integers, flags = [None], [], [], [], []
    for i in range(n):
        floats.append(i / 2)
        numpys.append(a[i])
        singles.append(single[i])
        integers.append(i)
        flags.append(i > 0)
    return floats, numpys, singles, integers, flags


@example
def a_new_list_in_each_iteration(m):
    found = np.zeros(len(m))
    for j in range(len(m)):
        terms = []
        for i in range(m.shape[1]):
            terms.append(m[j, i] * i)
        found[j] = np.max(terms)
    return found


@example(callbacks=None)
def no_iteration(a, zero):
    rows, numbers = [], []
    for i in range(zero):
        rows.append(a * i)
        numbers.append(a[i])
    return np.array(rows), np.array(numbers), numbers


@example(callbacks=None)
def one_array_many_times(a, n):
    rows = []
    for _ in range(n):
        a += 1
        rows.append(a)
    return np.array(rows)


@example(callbacks=None)
def changed_after_it_is_appended(a, n):
    rows = []
    for _ in range(n):
        a[0] = -1
        a = a * 2
        rows.append(a)
    return np.array(rows)


@example(callbacks=None)
def a_first_item_that_changes(a, n):
    rows = [a]
    for _ in range(n):
        rows.append(a * 2)
    a += 1
    return np.array(rows)


def keep(holder, value):
    holder["last"] = value
    return value


@example(callbacks=None)
def kept_elsewhere(a, n):
    rows, holder = [], {"last": a.copy()}
    for _ in range(n):
        holder["last"][0] = -1
        rows.append(keep(holder, a * 2))
    return np.array(rows)


@example(callbacks=None)
def seen_during_the_loop(a, n):
    values = []
    other = values
    for i in range(n):
        values.append(a[i] + len(other))
    return np.array(values)


@example(callbacks=None)
def converted_twice(a, n):
    values = []
    for i in range(n):
        values.append(a[i])
    np.asarray(values)[0] = -1
    return np.asarray(values), values[1:], values + values


@example(callbacks=None)
def rows_of_many_lengths(a, n):
    rows = []
    for i in range(n):
        rows.append(a[:i] * 2)
    return [len(row) for row in rows], np.concatenate(rows)


@example(callbacks=None)
def a_first_item_of_another_type(single, n):
    values = [0.1]
    for i in range(n):
        values.append(single[i])
    return np.array(values), values[0]


@example(callbacks=None)
def cut_short(a):
    values = []
    try:
        for i in range(len(a) + 2):
            values.append(a[i])
    except IndexError:
        return values
    return None


@example(callbacks=None)
def skipped(b):
    values = []
    for x in b:
        if x < 0:
            continue
        values.append(x)
    return np.array(values)


@example(callbacks=None)
def around_a_callback(a, n):
    rows = []
    for i in range(n):
        print(i)
        rows.append(a * i)
        print(a)
    return np.array(rows)


@example(callbacks=None)
def too_large_for_the_type(n):
    return np.array([100 * i for i in range(n)], np.int8)


@example
def indexed_by_counters(a, n):
    rows, last = [a.copy()], n - 1
    for step in range(n):
        rows.append(a * step)
    return [rows[k + 1] - rows[k] for k in range(2)], rows[last], np.array(rows, dtype=np.float32)


@example(callbacks=None)
def indexed_by_what_an_array_takes_otherwise(a, n):
    first, second, window, flag = [a[0]], [a[0]], slice(1, 3), True
    for step in range(n):
        first.append(a[1] * step)
        second.append(a[2] * step)
    return first[window] * 2, second[flag]


@example(callbacks=None)
def indexed_in_python(a, n):
    rows, window, flag = [a.copy()], slice(0, 2), False
    for step in range(n):
        rows.append(a * step)
    try:
        rows[flag][0] = float(str(a[1]))
        found = rows[window] * 2, np.vstack(rows), sum(rows), [len(row) for row in rows]
    except ValueError as error:
        found = str(error)
    return found, np.array(rows)


@example(callbacks=None)
def compared_by_identity(a, n):
    rows = [a.copy()]
    for step in range(n):
        rows.append(a * step)
    return sum(row.sum() for row in rows if row is not rows[-1]), rows[0] is rows[0]


@example(callbacks=2)
def items_in_fortrans_order(m, n):
    rows = [m.T * 2]
    for step in range(n):
        rows.append(m.T * step)
    return np.stack(rows).ravel("K"), rows[-1].ravel("K")


@example
def states_that_are_replaced(a, m, n):
    after, before, u = [a], [], a
    for step in range(n):
        before.append(u)
        u = u + 0.1 * np.roll(u, step)
        u[0] = m[0, 0]
        after.append(u)
    return np.array(after), np.mean(before[n // 2 :], axis=0), u


@example
def sliced_and_reversed(a, n):
    rows, total = [a * 2], 0.0
    for step in range(n):
        rows.append(a * step)
    for old, new in zip(rows[:-1], rows[:0:-1], strict=True):
        total = total + (new * old).sum()
    for row in reversed(rows):
        total = 0.5 * total + row[0]
    return total, np.stack(rows[::-2])


@example(callbacks=None)
def an_empty_slice(a, n):
    rows = []
    for step in range(n):
        rows.append(a * step)
    return np.array(rows[n:])


@example(callbacks=None)
def changed_in_the_next_step(a, n):
    rows, u = [], a
    for _ in range(n):
        u[0] = 0
        u = u + 1
        rows.append(u)
    return np.array(rows)


@example(callbacks=None)
def changed_after_the_loop(a, n):
    first, second, u, v = [], [], a, a
    for _ in range(n):
        u, v = u + 1, v * 2
        first.append(u)
        second.append(v)
    u *= 2
    second[-1][0] = 7
    return np.array(first), v


@example(callbacks=None)
def time_levels_that_are_swapped(a, n):
    rows, old, new = [], a * 2, a * 3
    for _ in range(n):
        new[...] = old + 1
        old, new = new, old
        rows.append(old)
    return np.array(rows)


@example(callbacks=None)
def changed_by_a_callback(a, n):
    rows, u = [], a
    for _ in range(n):
        u = u + 1
        rows.append(u)
        it.callback(np.negative)(u, out=u)
    return np.array(rows)


def the_last(u, n):
    rows = []
    for _ in range(n):
        u = u * 2
        rows.append(u)
    return rows[-1], u


@example(callbacks=None)
def an_item_that_is_returned(a, n):
    last, u = the_last(a, n)
    u *= 2
    return last


@example(callbacks=None)
def items_passed_on_to_another_list(a, n):
    first, second, u = [], [], a
    for _ in range(n):
        u = u * 2
        first.append(u)
    for row in first:
        second.append(row)
    u[0] = 0
    return np.array(second)


@example(callbacks=None)
def converted_without_a_copy(a, n):
    rows = []
    for step in range(n):
        rows.append(a * step)
    np.array(rows, copy=None)[:] = 0
    return np.sum(rows)


@example(callbacks=None)
def too_large_for_an_integer(x, n):
    numbers = []
    for step in range(n):
        numbers.append(x * step * 1e30)
    return np.array(numbers, dtype=int)


@example(callbacks=None)
def items_that_are_unlike_rows(a, m, n):
    cells, turned = [], []
    for step in range(n):
        cells.append(np.array(a[1] * step))
        turned.append(m.T * step)
    cell = cells[1]
    cell += 1
    return np.sum(cells), turned[1].ravel("K")


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_example(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def test_one_variant_serves_all_lengths():
    program = it.program(a_trajectory)
    for steps in (3, 0, 40):
        for ours, theirs in zip(program(np.ones(6), steps), a_trajectory(np.ones(6), steps), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    assert program.lower(np.ones(6), 3).program == program.lower(np.ones(6), 40).program


def test_the_gradient_of_a_misfit_along_a_trajectory(backend):
    def misfit(u, seen, steps):
        states = [u.copy()]
        for _ in range(steps):
            u = u + 0.1 * np.roll(u, 1) * u
            states.append(u.copy())
        return np.sum((np.array(states) - seen) ** 2) + np.mean([state[0] ** 2 for state in states])

    check_derivatives(misfit, ["u"], backend, u=np.linspace(0.1, 0.3, 5), seen=np.ones((21, 5)), steps=20)


def test_the_gradient_of_a_misfit_at_given_steps(backend):
    def misfit(u, times, steps):
        states = []
        for _ in range(steps):
            u = np.sin(u) * 1.1
            states.append(u)
        last, total = steps - 1, 0.0
        for k in times:
            total += np.sum(states[k] ** 2)
        for k, state in enumerate(states):
            total += np.sum(state * states[k - 1])
        return total + states[last].sum() + states[times[0]].sum()

    check_derivatives(
        misfit, ["u"], backend, u=np.linspace(1, 2, 6).reshape(2, 3).T, times=np.array([1, 4]), steps=20
    )


def test_an_item_that_is_returned_does_not_keep_the_others_alive(backend):
    def last(u, steps):
        states = []
        for step in range(steps):
            states.append(u * step)
        return states[-1], np.mean(states)

    found, _ = it.program(last, backend=backend, strict=True)(np.ones(3), 50)
    assert found.tolist() == [49] * 3 and getattr(found.base, "size", 3) < 50
