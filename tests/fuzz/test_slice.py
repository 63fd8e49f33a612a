"""A quick slice of each campaign. `python -m tests.fuzz` runs long ones."""

import collections
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import careless, checks, edits
from tests.fuzz.generator import FEATURES, features_of, generate
from tests.gtscript.support import wrap

COMPILED = range(12)


@pytest.mark.parametrize("seed", COMPILED)
def test_backends_agree_with_the_reference(seed, backend):
    if backend == "numpy":
        assert checks.check_passes(generate(seed), seed) == "equal"
    else:
        assert checks.check_backend(generate(seed), seed, backend) == "equal"


def test_the_compiled_slice_has_every_feature():
    assert {feature for seed in COMPILED for feature in features_of(seed)} == set(FEATURES)


def test_the_passes_keep_the_meaning():
    outcomes = collections.Counter(checks.check_passes(generate(seed), seed) for seed in range(100, 150))
    assert outcomes["equal"] >= 45


def test_stencils_mean_the_same_inside_programs():
    outcomes = collections.Counter(
        checks.check_program(generate(seed), seed, "numpy") for seed in range(200, 220)
    )
    assert outcomes["equal"] >= 18


def test_mutants_are_refused_or_right():
    outcomes = collections.Counter(
        checks.check_mutant(edits.mutate(generate(seed), seed), seed) for seed in range(100)
    )
    assert outcomes["refused"] >= 30 and outcomes["equal"] >= 15


def test_a_wrong_result_is_noticed_and_shrunk(monkeypatch):
    source = wrap("t = a[1, 0, 0] * 2\nout = t + a\nout += 123.0") + "OPTIONS = {}\n"
    define, faults = checks.define, {"numpy": "123", "cpu": "124"}
    monkeypatch.setattr(
        checks, "define", lambda text, name: define(text.replace("123", faults[name]), "numpy")
    )

    def fails(text):
        try:
            checks.check_backend(text, 1)
        except Exception as error:
            return isinstance(error, checks.Disagreement)
        return False

    assert fails(source)
    assert "interval(...):\n        out += 123.0\nOPTIONS" in edits.shrink(source, fails)


@pytest.mark.parametrize("peer", ["numpy", "debug"])
def test_against_gt4py(peer):
    pytest.importorskip("gt4py.cartesian")
    outcomes = collections.Counter(checks.check_gt4py(generate(seed, peer), seed, peer) for seed in range(15))
    assert outcomes["equal"] >= 10


def test_what_gt4py_accepts_is_accepted():
    pytest.importorskip("gt4py.cartesian")
    outcomes = collections.Counter(checks.check_refusal(careless.generate(seed), seed) for seed in range(100))
    assert outcomes["refused by both"] >= 20 and outcomes["accepted"] >= 20


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc's sanitizers")
def test_under_the_sanitizers():
    command = [sys.executable, "-m", "tests.fuzz", "4536", "4540", "--sanitize", "--tries", "0"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("seed", range(2600, 2606))
def test_vectors_of_other_widths(seed, monkeypatch):
    monkeypatch.setenv("ISOTACH_CFLAGS", f"-DMOST_VECTOR_BITS={128 << seed % 2}")
    assert checks.check_backend(generate(seed), seed, backend="cpu") == "equal"
