"""Statements that Python runs leave each variable bound or unbound, as they would in the function."""

import contextlib
import json

import numpy as np
import pytest

import isotach as it
from tests.program.harness import check

pytestmark = pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")


@it.callback
def unknowable(value):
    return json.loads(json.dumps(value))


def left_by_try(a, text):
    try:
        x = json.loads(text)
    except ValueError:
        a += 1.0
    return x


def left_by_with(a, text):
    with contextlib.suppress(ValueError):
        x = json.loads(text)
    a += 1.0
    return x


def read_inside(a, text):
    try:
        if text == "2":
            x = 1.0
        x = json.loads(json.dumps(x))
    except ValueError:
        x = 0.0
    return x


def handed_in(a, text):
    if len(text) + a[0] < 2.0:
        x = 1.0
    try:
        return json.dumps(x)
    except NameError:
        return "none"


def deleted(a, text):
    x = 1.0
    with contextlib.suppress(ValueError):
        json.loads(text)
        del x
    return x  # noqa: F821


def name_of_an_exception(a, text):
    error = None
    try:
        error = json.loads(text)
    except ValueError as error:
        print(error)
    return error


def left_by_the_rest_of_a_block(a, text):
    for _ in range(2):
        rate = unknowable(len(text))
        a *= rate
        if rate == 1:
            x = a[1]
    return x


def carried_by_a_loop(a, text):
    for step in range(3):
        try:
            x = json.loads(text if step == 1 else "?")
        except ValueError as error:
            print(error)
            continue
    return x


def changed_after_a_break(a, text):
    x = 0
    for _ in range(3):
        a += 1.0
        try:
            json.loads(text)
            break
        except ValueError:
            pass
        finally:
            x += 1
    return x


def captured(a, text):
    if len(text) + a[0] < 2.0:
        x = 1.0
    return it.callback(lambda get: get())(lambda: x)


@pytest.mark.parametrize(
    "function",
    [
        left_by_try,
        left_by_with,
        read_inside,
        handed_in,
        deleted,
        name_of_an_exception,
        left_by_the_rest_of_a_block,
        carried_by_a_loop,
        changed_after_a_break,
        captured,
    ],
)
@pytest.mark.parametrize("text", ["2", "no number"])
def test_a_variable_has_a_value_only_where_python_gives_it_one(function, text):
    check(function, lambda: [np.arange(3.0), text])
