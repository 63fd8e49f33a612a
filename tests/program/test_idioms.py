"""What frameworks put around their stencils: `try`, hooks, local classes, markers and loggers."""

import contextlib
import inspect
import logging
import random
import sys

import numpy as np
import pytest

import isotach as it
from tests.program.harness import SCALE, Examples, check

example = Examples()
LOGGER = logging.getLogger("isotach.tests.idioms")


def dace_inhibitor(function):
    return function


class Boxed:
    dims = ("x",)

    def __init__(self, array):
        self.array = array

    @property
    def refusing(self):
        raise AttributeError("not today")


class Forgiving(Boxed):
    def __getattr__(self, name):
        if name == "refusing":
            return 7.0
        raise AttributeError(name)


def unbox(items):
    for place, item in enumerate(items):
        try:
            item.dims  # noqa: B018
            items[place] = item.array
        except AttributeError:
            pass


@example
def probes_attributes(a, b, x):
    items = [Boxed(a), b, x, None, "text"]
    unbox(items)
    items[0] += items[1] * items[2]


@example
def labels_what_takes_a_label(a, x):
    items = [Boxed(a), 2 * a, a, x, a.sum()]
    for item in items:
        try:
            item.name = "wind"
        except AttributeError:
            a += 1
    return items


@example(callbacks=None)
def labels_an_array(a):
    a += 1
    a.size = 3


@pytest.mark.filterwarnings("ignore:.*compiles to no kernel")
def test_the_label_of_a_mapped_array_is_left_to_python(tmp_path):
    def label(a):
        try:
            a.name = "wind"
        except AttributeError:
            a += 1

    mapped = np.memmap(tmp_path / "a", float, "w+", shape=3)
    program = it.program(label, backend="numpy")
    assert not program.lower(np.zeros(3)).callbacks
    assert program.lower(mapped).callbacks


def test_a_namespace_that_python_chooses_is_compiled_once_it_is_known():
    namespaces = iter([np] * 4)

    def step(a):
        xp = next(namespaces)
        return xp.where(a > 1.5, 2 * xp.sqrt(a), 0.0)

    callbacks = check(step).lower(np.ones(3)).callbacks
    assert [callback.name for callback in callbacks] == ["next", "block"]


@example
def keeps_what_was_done_before_the_exception(a, s):
    try:
        a += 1
        s.count += 1
        a += s.missing
        a += 100
    except (TypeError, AttributeError):
        a *= 2
    else:
        a[:] = 0


@example
def takes_the_first_clause_that_fits(a, s):
    try:
        try:
            a += s.tracers["absent"]
        except AttributeError:
            a += 1
    except IndexError:
        a += 2
    except LookupError:
        a += 3
    try:
        a += s.levels[5]
    except IndexError:
        a += (1.0, 2.0)[1]


@example
def runs_else_and_finally(a, s):
    try:
        step = s.time + 1.0
    except AttributeError:
        step = 0.0
    else:
        step *= 2
    finally:
        s.count += 1
    a += step


@example
def does_not_catch_what_else_raises(a, s):
    try:
        try:
            a += 1
        except AttributeError:
            a += 10
        else:
            a += s.missing
    except AttributeError:
        a += 100


def checked(x):
    if x > 1.5:
        raise ValueError(f"too large: {x}")
    return x


@example
def catches_a_raise_that_depends_on_data(a, b):
    for i in range(len(a)):
        try:
            b[i] = checked(a[i])
        except ValueError:
            b[i] = -1.0
            continue
        b[i] *= 2


@example
def a_property_may_raise(a):
    try:
        a += Boxed(a).refusing
    except AttributeError:
        a += 1
    a += getattr(Boxed(a), "refusing", 2.0) + Forgiving(a).refusing + hasattr(Forgiving(a), "other")


@example
def calls_a_method_that_is_missing(a, s):
    try:
        s.missing(a.fill(0.0))
    except AttributeError:
        a += 1


@example(callbacks=1)
def python_catches_what_a_kernel_may_raise(a, b):
    try:
        a[int(b[5])] = 1.0
    except IndexError:
        a[0] = -1.0


@example(callbacks=1)
def python_catches_a_division_by_zero(a):
    try:
        a[0] = 1.0 / float(a[1] - a[1])
    except ZeroDivisionError:
        a[0] = -1.0


@example(callbacks=1)
def python_shows_the_exception(s):
    try:
        return s.missing
    except AttributeError as error:
        return str(error)


def shown():
    return type(sys.exception()).__name__


@example(callbacks=1)
def python_runs_a_handler_that_calls_python(s):
    try:
        return s.missing
    except AttributeError:
        return shown()


class Records:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self.log.append(kind)


@example(callbacks=1)
def a_block_sees_the_exception_that_leaves_it(s, log):
    try:
        with Records(log):
            s.missing  # noqa: B018
    except AttributeError:
        log.append("caught")


class labelled(property):
    label = None


class doubling(property):
    def __get__(self, instance, owner=None):
        return 2 * self.fget(instance)


class Pair:
    def __init__(self, now):
        self._now = now

    @labelled
    def now(self):
        return self._now

    @now.setter
    def now(self, value):
        self._now = value + 1

    @doubling
    def twice(self):
        return self._now


@example
def uses_a_subclass_of_property(a):
    pair = Pair(a)
    pair.now[:] = 2.0 * pair.now
    pair.now = a
    return pair.now


@example(callbacks=None)
def honours_a_property_with_its_own_getter(a):
    return Pair(a).twice


def scaled_by(factor, log):
    class Scaling:
        """Doubles on the way in."""

        offset = 0.5

        def __init__(self, field):
            self.field = field

        def __enter__(self):
            self.field *= factor
            return self

        def __exit__(self, kind, error, trace):
            self.field += self.offset if log is None else len(log)

        def __call__(self, more):
            return factor + more + self.offset

    return Scaling


@example
def defines_classes(a, x):
    first, second = scaled_by(x, None), scaled_by(2.0, None)
    a += first(a)(1.0) + second(a)(1.0) + first.offset
    return first is second, type(first(a)) is first


def timing(field, factor):
    class Clock:
        def __init__(self):
            self.count = 1

        def __enter__(self):
            field[:] *= factor

        def __exit__(self, kind, error, trace):
            field[:] += self.count

    return Clock()


@example
def enters_a_local_class_in_a_loop(a, n):
    for step in range(n):
        with timing(a, 1.0 + step), timing(a, 0.5):
            a += 1


@it.callback
def describe(thing):
    cls = type(thing)
    cls.offset = 4.0
    return cls.__name__, cls.__qualname__, cls.__module__, cls.__doc__, thing(1.0)


@example(callbacks=None)
def hands_a_local_class_to_python(a, n):
    kept = []
    for step in range(n):
        thing = scaled_by(1.0 + step, None)(a)
        kept.append(thing)
        a += describe(thing)[-1] + thing.offset + kept[0](0.0)
    return describe(kept[0]), type(kept[0]) is type(kept[-1]), isinstance(thing, type(thing))


@example(callbacks=None)
def changes_a_local_class(a):
    cls = scaled_by(2.0, None)
    thing = cls(a)
    cls.offset = 3.0
    a += thing(0.0)

    class Child(cls):
        def __call__(self, more):
            return super().__call__(more) + 1

    return Child(a)(1.0)


@example(callbacks=2)
def calls_the_marked_methods_of_a_local_class(a, log):
    class Clock:
        @dace_inhibitor
        def __enter__(self):
            log.append(a.sum())

        @dace_inhibitor
        def __exit__(self, kind, error, trace):
            log.append(a.sum())

    with Clock():
        a[:] += 1


def nounroll(generator):
    """As DaCe's."""
    yield from generator


@example
def loops_over_what_a_generator_passes_on(a, n, s):
    for step in nounroll(range(n)):
        a += 1.0 if step == 0 else 0.25
    for name in nounroll(s.tracers):
        a += s.tracers[name]
    return sum(nounroll((1, 2, n)))


@example(callbacks=None)
def a_generator_is_used_up(a):
    numbers = nounroll(range(3))
    for _ in range(2):
        for number in numbers:
            a += number


@example
def logs_nothing(a, n):
    for step in range(n):
        a += 1
        LOGGER.debug("step %d", step)
        logging.getLogger("isotach.tests.other").info(f"step {step}")
        if LOGGER.isEnabledFor(logging.DEBUG):
            print(a)


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_does_what_python_does(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def test_a_read_only_array_reaches_the_handler():
    @it.program
    def assign(target, source):
        try:
            target[:] = source
        except ValueError:
            return False
        return True

    target = np.zeros(3)
    assert assign(target, np.ones(3)) and not assign.lower(target, np.ones(3)).callbacks
    assert not assign(target, np.ones(4))
    target.flags.writeable = False
    assert not assign(target, np.ones(3))


def test_an_attribute_that_appears_later_is_seen():
    @it.program(strict=True)
    def value(thing):
        try:
            return thing.extra
        except AttributeError:
            return 0.0

    thing = Boxed(None)
    assert value(thing) == 0.0
    thing.extra = 2.0
    assert value(thing) == 2.0


def random_block(rng, depth, in_loop=False):
    """Statements that raise for certain, by the data, or inside a kernel."""
    simple = [
        "a += 1.0",
        "s.count += 1",
        "x = x * 2.0",
        "a += s.missing",
        "a += s.tracers['absent']",
        "x = checked(float(a[0]))",
        "x = checked(x)",
        "a[0] = b[int(a[1])]",
        "a *= Boxed(a).refusing",
        "return x",
        *["break", "continue"] * in_loop,
    ]
    errors = ["AttributeError", "KeyError", "LookupError", "ValueError", "(ValueError, AttributeError)"]
    lines = []

    def nested(header, in_loop=in_loop):
        lines.extend([header, *(f"    {line}" for line in random_block(rng, depth - 1, in_loop))])

    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["simple", "simple", "try", "try", "if", "for"]) if depth else "simple"
        if kind == "simple":
            lines.append(rng.choice(simple[:3] * 2 + simple))
        elif kind == "if":
            nested(rng.choice(["if a[0] > 2.5:", "if s.damp:", "if x > 1.0:"]))
        elif kind == "for":
            nested("for _ in range(n):", True)
        else:
            nested("try:")
            for error in rng.sample(errors, rng.randint(1, 3)):
                nested(f"except {error}:")
            if rng.random() < 0.3:
                nested("else:")
            if rng.random() < 0.2:
                lines.extend(["finally:", "    s.time += 1.0"])
    return lines


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("seed", [*range(40 * SCALE), 337, 830])
def test_random_exceptions(seed, tmp_path):
    body = "\n    ".join(random_block(random.Random(seed), 3))
    file = tmp_path / "generated.py"
    file.write_text(f"def generated(a, b, s, x, n):\n    {body}\n    return x\n")
    names = {"checked": checked, "Boxed": Boxed}
    exec(compile(file.read_text(), file, "exec"), names)
    check(names["generated"], calls=3)


class Guarded:
    """Lets only its own methods see `scratch`, as NDSL's components do with their locals."""

    is_model = True

    def __init__(self):
        self.scratch = np.zeros(4)
        self.factor = 2.0

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        if name == "scratch":
            caller = inspect.currentframe().f_back
            if not caller or "self" not in caller.f_locals or caller.f_locals["self"] is not self:
                raise RuntimeError("scratch is private")
        return found

    def stage(self, q):
        self.scratch[:] = q + self.factor
        q[:] = self.scratch

    def peek(self, other):
        return other.scratch.sum()


class Nosy(Guarded):
    def __getattribute__(self, name):
        caller = sys._getframe(1)
        if name == "scratch" and (caller.f_lineno < 0 or caller.f_locals.get("self") is not self):
            raise RuntimeError("scratch is private")
        return object.__getattribute__(self, name)


def test_a_hook_sees_the_frame_of_its_caller(backend):
    check(Guarded.stage, lambda: [Guarded(), np.ones(4)], backend, callbacks=0)
    check(Guarded.peek, lambda: [Guarded(), Guarded()], backend)
    check(Guarded.peek, lambda: [Guarded()] * 2, backend, callbacks=0)
    check(lambda other: other.scratch.sum(), lambda: [Guarded()], backend)


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
def test_a_hook_that_must_run_in_python_still_finds_its_caller():
    check(Nosy.stage, lambda: [Nosy(), np.ones(4)])
    check(Nosy.peek, lambda: [Nosy(), Nosy()])


class Component:
    def __init__(self, inner=None):
        self.inner = inner

    def __call__(self, q, n):
        for _ in range(n):
            q += 1.0
            if self.inner is not None:
                self.inner(q, n)


def test_components_that_share_their_code_do_not_recurse():
    check(Component.__call__, lambda: [Component(Component(Component())), np.zeros(3), 2], callbacks=0)


def chatty(q):
    q += 1.0
    LOGGER.debug("half way, at %s", q)
    q *= 2.0


class Winds:
    def __init__(self, u):
        self.u = u

    def __rmul__(self, factor):
        return Winds(factor * self.u), type(factor)


class Deferring(Winds):
    __array_ufunc__ = None


@pytest.mark.parametrize("cls", [Winds, Deferring])
def test_numpy_hands_an_operator_to_an_object(cls):
    def scaled(single):
        winds, kind = single.astype(float).max() * cls(single)
        return winds.u, kind is float

    check(scaled, callbacks=0)


def test_a_branch_on_a_coefficient_leaves_a_time_loop_compiled():
    def stepped(u, weights, steps):
        for _ in range(steps):
            slopes = [u * 2, u * 3, -u]
            u += sum([weight * k for weight, k in zip(weights, slopes, strict=True) if weight])

    program = check(stepped, lambda: [np.ones(3), (0.5, 0.0, 0.25), 4], callbacks=0)
    program(u := np.ones(1), (0.0, 1.0, 0.0), 2)
    assert u == 16


ALBEDO, DOWNHILL = {1: 0.1, 2: 0.25, 4: 1}, {1: (0, 1), 2: (1, 0), 4: (-1, -1)}


def looks_up(codes, m):
    for k, code in enumerate(codes):
        di, dj = DOWNHILL[code]
        m[1 + di, 1 + dj] += (
            ALBEDO[code] + ALBEDO.get(k, 0.5) + (k in ALBEDO) + ((1, 2.0), (3, 4.0))[k % 4 - 2][1]
        )


@pytest.mark.parametrize("codes", [[1, 4, 2, 2, 1], [2, 3, 1]])
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_table_with_a_key_from_the_data(codes, backend):
    ours, theirs, program = np.zeros((3, 3)), np.zeros((3, 3)), it.program(looks_up, backend, strict=True)
    for function, m in ((program, ours), (looks_up, theirs)):
        with pytest.raises(KeyError) if 3 in codes else contextlib.nullcontext():
            function(np.array(codes), m)
    assert ours.tolist() == theirs.tolist()


def by_number(codes):
    for k, code in enumerate(codes):
        codes[k] = ALBEDO[code]


def by_position(codes):
    for k in range(1, len(codes)):
        codes[k] = DOWNHILL[k][0]


def by_word(codes):
    for k, code in enumerate(codes):
        codes[k] = {"snow": 1, "rain": 5}["snow" if code < 3 else "rain" if code > 3 else "hail"]


def by_none(codes):
    return {"snow": 1}["snow" if codes[0] < 3 else None]


def past_a_handler(codes):
    try:
        by_number(codes)
    except ZeroDivisionError:
        codes[0] = 0


@pytest.mark.parametrize("function", [by_number, by_position, by_word, by_none, past_a_handler])
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_the_error_of_a_table_has_the_key(function, backend):
    def failure(run):
        with pytest.raises(KeyError) as caught:
            run(codes := np.array([4, 2, 3, 1, 1], np.int32))
        return repr(caught.value.args), codes.tolist()

    assert failure(it.program(function, backend, strict=True)) == failure(function)


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_a_loop_replaces_the_state_that_it_was_given(steps):
    def run(state, n):
        for _ in range(n):
            state = {name: 0.5 * values + state["u"] for name, values in state.items()}
        return state

    check(run, lambda: [{"u": np.ones(3), "v": np.arange(3.0)}, steps], callbacks=0 if steps else None)


def test_a_loop_over_numbers_that_keeps_calling_python_stays_there():
    def walk(x):
        random.seed(0)
        for k in range(1, len(x)):
            x[k] = 0.9 * x[k - 1] + random.random()
        x *= 2

    program = check(walk, lambda: [np.zeros(9)])
    _, loop = program.lower(np.zeros(9)).callbacks
    assert (loop.name, loop.reason) == ("for statement", "random.random has no compiled form")


def test_a_logger_that_is_off_parts_no_kernel_and_can_be_switched_on(caplog):
    program, q = it.program(chatty), np.zeros(3)
    assert len(program.lower(q).kernels) == 1
    program(q)
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, LOGGER.name):
        program(q)
    assert [record.msg for record in caplog.records] == ["half way, at %s"]
    program(q)
    assert len(caplog.records) == 1 and q.tolist() == [14, 14, 14]


@it.callback
def become_chatty():
    LOGGER.setLevel(logging.DEBUG)


@pytest.mark.parametrize("through_a_callback", [False, True])
def test_a_logger_may_be_switched_on_in_mid_call(caplog, through_a_callback):
    @it.program
    def run(q):
        for step in range(3):
            chatty(q)
            if step == 1:
                become_chatty() if through_a_callback else LOGGER.setLevel(logging.DEBUG)

    try:
        run(np.zeros(3))
    finally:
        LOGGER.setLevel(logging.NOTSET)
    assert len(caplog.records) == 1


def test_an_early_return_on_a_float_needs_no_other_variant():
    def rate(y, dt):
        if dt > 0.5:
            return y * y
        return y * dt

    program = it.program(lambda y, dt: y + rate(y, dt))
    assert program.lower(np.ones(3), 0.25).fingerprint == program.lower(np.ones(3), 0.75).fingerprint
