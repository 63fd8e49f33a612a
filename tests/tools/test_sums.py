"""ISOTACH_CHECK=sums, and what `isotach diff` makes of it."""

import numpy as np
import pytest

import isotach as it
from tests.tools import models


def blur(a, b):
    b[1:-1] = 0.5 * (a[2:] + a[:-2])


def heat(a, b, source, step):
    a[...] = b + np.where(step == 2, source, 0.0)


def model(a, b, source, first, last):
    for step in range(first, last):
        blur(a, b)
        heat(a, b, source, step)
    return a + b


@pytest.fixture
def record(tmp_path, monkeypatch):
    def run(folder, backend="cpu", order="C", source=1.0, first=0, check="sums"):
        a, b = np.array(models.numbers(8, 5), order=order), np.zeros((8, 5), order=order)
        model(a, b, source, 0, first)
        monkeypatch.setenv("ISOTACH_CHECK", check)
        monkeypatch.setenv("ISOTACH_TRACE_DIR", str(tmp_path / folder))
        expected = model(a.copy(), b.copy(), source, first, 4)
        np.testing.assert_array_equal(it.program(model, backend=backend)(a, b, source, first, 4), expected)
        return tmp_path / folder

    return run


def test_layouts_and_back_ends_are_no_divergence(record, command, backend):
    first, second = record("a"), record("b", backend, order="F")
    assert command("diff", first, second) == (0, "The traces agree (pairs of ranks: 1, checksums: 9).\n")
    assert command("diff", first, second, "--code")[0] == 1


def test_the_first_kernel_and_field_that_differ_are_named(record, command):
    status, output = command("diff", record("a"), record("b", source=1.0 + 1e-15))
    assert status == 1 and "those of 'a', after kernel 'heat'" in output
    assert "at write 3 by heat" in output and "a[...] = b + np.where" in output


def test_a_restart_is_set_against_the_end_of_the_whole_run(record, command):
    whole, restart = record("a"), record("b", first=2)
    assert command("diff", whole, restart)[0] == 1
    assert command("diff", whole, restart, "--tail")[0] == 0


def test_mistakes_are_explained(record, command, monkeypatch):
    assert command("diff", record("a"), record("b", check="off"))[0] == 2
    monkeypatch.setenv("ISOTACH_CHECK", "sums")
    monkeypatch.delenv("ISOTACH_TRACE_DIR")
    with pytest.raises(ValueError, match="needs ISOTACH_TRACE_DIR"):
        it.program(blur)(np.ones(4), np.ones(4))
