import json
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from isotach import cache, log, transforms
from isotach.backends.cpu.backend import CpuBackend
from isotach.errors import Location
from isotach.ir import Buffer, HostCall, Program, build
from isotach.runtime import tuning
from isotach.schedule.choices import Choices
from tests.runtime.support import F64, HERE, Fixed, at, axpy, each_point, numbers, smooth_kernel

SAMPLE = Path(__file__).with_name("lowered-v1.json")


def arguments():
    return {"a": numbers(3, 4), "b": numbers(3, 4), "out": np.zeros((3, 4)), "factor": 2.0}


def check(run):
    given = arguments()
    run(**given)
    assert_array_equal(given["out"], 2 * given["a"] + given["b"])


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path / "cache"))


def forbid_passes(monkeypatch):
    monkeypatch.setattr(transforms, "optimise", lambda *_: pytest.fail("a pass ran"))


def test_lower_shows_the_program_and_touches_nothing(backend, empty_cache, tmp_path):
    given = arguments()
    low = axpy(backend).lower(**given)
    assert low.kernels == [("axpy", HERE, ("a", "b"), ("out",))]
    assert low.callbacks == []
    assert "kernel axpy" in str(low)
    assert ("work(Worker" in low.source) == (backend == "cpu")
    assert low.fingerprint == axpy("numpy").lower(**given).fingerprint
    assert low.is_built() == (backend == "numpy")
    assert not given["out"].any() and not list(tmp_path.rglob("*.so"))


def test_json_gives_an_equal_program(backend):
    low = axpy(backend).lower(**arguments())
    again = it.from_json(low.to_json())
    assert again == low and hash(again) == hash(low)
    assert (again.to_json(), again.source) == (low.to_json(), low.source)
    assert [kernel[2:] for kernel in again.kernels] == [kernel[2:] for kernel in low.kernels]
    assert low != axpy(backend).lower(**{**arguments(), "a": numbers(4, 3).T})


def test_the_saved_sample_still_loads():
    assert it.from_json(SAMPLE.read_text()) == axpy().lower(**arguments())


@pytest.mark.parametrize(
    "change",
    [{"version": 2}, {"format": "x"}, {"backend": "os"}, {"fma": 1}, {"program": None}],
)
def test_damaged_json_is_refused(change):
    for text in (json.dumps(json.loads(SAMPLE.read_text()) | change), SAMPLE.read_text()[:-9], "[" * 10**5):
        with pytest.raises(ValueError, match="saved"):
            it.from_json(text)


def test_callbacks_are_listed_and_users_text_stays_text():
    name = "<script>&\0"
    body = (HostCall("callback", 0, name, reason="it prints", loc=HERE), smooth_kernel(name, "b"))
    run = Fixed(Program(name, (Buffer(name, F64, 1), Buffer("b", F64, 1)), (), body), functions=[print])
    low = run.lower(**{name: numbers(3), "b": numbers(3)})
    assert low.callbacks == [(name, HERE, "it prints")]
    texts = [node.text for node in ElementTree.fromstring(low._repr_svg_()).findall(".//{*}text")]
    assert texts.count("<script>&?") == 3 and "smooth" in texts


WARM_START = """
import sys
from tests.runtime.support import axpy, numbers
out = numbers(3, 4)
axpy()(a=numbers(3, 4), b=numbers(3, 4), out=out, factor=2.0)
assert (out == 2 * numbers(3, 4) + numbers(3, 4)).all()
heavy = "isotach.transforms", "isotach.schedule", "isotach.codegen"
print([name for name in sys.modules if name.startswith(heavy)])
"""


def test_compile_fills_the_cache_and_a_warm_start_imports_no_pass(empty_cache):
    low = axpy().lower(**arguments())
    low.compile()
    assert low.is_built() and axpy(name="renamed").lower(**arguments()).is_built()
    environment = os.environ | {"ISOTACH_CACHE_MODE": "require"}
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", WARM_START], env=environment, cwd=root, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_a_cached_plan_points_at_where_the_source_is_now(monkeypatch):
    def gather(location):
        kernel = each_point(
            "g", "b", 1, lambda i: at("a", build.checked(i, build.size("a", 0), "a")), location
        )
        return Fixed(Program("g", (Buffer("a", F64, 1), Buffer("b", F64, 1)), (), (kernel,)))

    gather(None)(a=numbers(3), b=numbers(3))
    forbid_passes(monkeypatch)
    with pytest.raises(IndexError, match=r"moved\.py:99"):
        gather(Location("moved.py", 99))(a=numbers(2), b=numbers(3))


def test_equal_kernels_are_generated_once():
    body = (smooth_kernel("a", "b"), HostCall("callback", 0, "tick"), smooth_kernel("b", "a"))
    run = Fixed(Program("twice", (Buffer("a", F64, 1), Buffer("b", F64, 1)), (), body), functions=[print])
    low = run.lower(a=numbers(5), b=numbers(5))
    assert (len(low.kernels), len(low.codes)) == (2, 1)


def test_tuning_records_reach_the_generator_and_the_key(empty_cache, monkeypatch):
    seen, generate = [], CpuBackend.generate
    monkeypatch.setattr(CpuBackend, "generate", lambda *args: (seen.append(args[-1]), generate(*args))[1])
    check(axpy())
    (unit,) = axpy().lower(**arguments()).compilation.lowering().fingerprints
    first = fields(Choices)[0].name
    choices = {first: getattr(Choices(), first)}
    record = {"format": tuning.FORMAT, "choices": choices}
    cache.put_json(tuning.record_key("cpu", unit, tuning.size_class(12)), record)
    check(axpy())
    assert seen == [{}, choices]
    forbid_passes(monkeypatch)
    check(axpy())
    monkeypatch.setenv("ISOTACH_TUNING", "off")
    check(axpy())


def test_without_a_compiler_the_reference_runs_but_not_in_mode_require(empty_cache, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    log.forget_warnings()
    run = axpy()
    with pytest.warns(it.IsotachWarning, match="Install gcc") as caught:
        for runner in (run, run, axpy()):
            check(runner)
    assert len(caught) == 1
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    with pytest.raises(it.CacheMissError, match="axpy"):
        check(axpy())


def test_a_trace_has_every_stage_even_on_a_warm_cache(tmp_path, monkeypatch):
    check(axpy())
    monkeypatch.setenv("ISOTACH_TRACE_DIR", str(tmp_path))
    check(axpy())
    (file,) = tmp_path.rglob("*.jsonl")
    stages = [json.loads(line).get("stage") for line in file.read_text().splitlines()[1:]]
    assert stages == ["front end", *(step.__name__ for step in transforms.PASSES), "schedule", "source"]
