"""The cache's promises from a stencil's definition to its result, with compiler runs counted from outside."""

import dataclasses
import itertools
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from isotach import transforms
from isotach.backends.cpu import target
from isotach.cache import manage
from isotach.errors import IsotachWarning
from isotach.ir import Kernel

FILES = {
    "constants.py": "import numpy as np\nSCALE = 0.1\nUNUSED = 1\n",
    "helpers.py": """
        from isotach import gtscript
        from constants import SCALE

        @gtscript.function
        def scaled(q):
            return SCALE * q

        def unrelated():
            return 1
        """,
    "model.py": """
        import numpy as np
        import isotach as it
        from isotach.gtscript import PARALLEL, Field, computation, interval
        from helpers import scaled

        REAL = np.float64

        def smooth(q: Field[REAL], out: Field[REAL]):
            with computation(PARALLEL), interval(...):
                flux = scaled(q)
                if flux > 1.0:
                    flux = 1.0
                out = flux[1, 0, 0] * flux

        def arguments(size=4):
            q = np.arange(size * 6, dtype=REAL).reshape(size, 2, 3)
            return q, np.zeros_like(q)

        def result(size=4):
            q, out = arguments(size)
            it.stencil(smooth)(q, out)
            return out
        """,
    "main.py": """
        import json, sys
        import model
        if "--together" in sys.argv:
            print("ready", flush=True)
            input()
        print(json.dumps(model.result().tolist()))
        """,
}


def expected(scale=0.1, size=4, dtype=np.float64):
    flux = np.minimum(scale * np.arange(size * 6.0).reshape(size, 2, 3), 1.0)
    out = np.zeros_like(flux)
    out[:-1] = flux[1:] * flux[:-1]
    return out.astype(dtype)


class Project:
    """A model in three files, which can be edited, and run here or in a process of its own."""

    def __init__(self, python):
        self.python = python
        self.folder = python.folder / "project"
        for name, text in FILES.items():
            python.write(f"project/{name}", text)
        self.main = self.folder / "main.py"

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def load(self):
        sys.path.insert(0, str(self.folder))
        try:
            return runpy.run_path(str(self.folder / "model.py"))
        finally:
            sys.path.remove(str(self.folder))
            del sys.modules["helpers"], sys.modules["constants"]

    def result(self, size=4):
        return self.load()["result"](size)

    def run(self, **environment):
        return json.loads(self.python.run(self.main, **environment))


@pytest.fixture
def project(python, monkeypatch):
    # Python's own cache misses an edit of equal length within one second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Project(python)


@pytest.fixture
def no_passes(monkeypatch):
    def refuse(program):
        raise AssertionError("a pass ran")

    return lambda: monkeypatch.setattr(transforms, "PASSES", (refuse,))


def kernel_builds(cc):
    return [run for run in cc.builds() if "kernel.c" in run]


@pytest.mark.parametrize(
    ("first", "edit", "scale"),
    [
        ("0.1", ("constants.py", "0.1", "0.2"), 0.2),
        ("0.1", ("constants.py", "0.1", repr(0.1 + 2.0**-56)), 0.1 + 2.0**-56),
        ("0.1", ("constants.py", "0.1", "np.float32(0.1)"), np.float32(0.1)),
        ("0.0", ("constants.py", "0.0", "-0.0"), -0.0),
        ("0.1", ("helpers.py", "SCALE * q", "2.0 * SCALE * q"), 0.2),
    ],
    ids=["constant", "last bit", "width", "sign of zero", "helper"],
)
def test_an_edit_two_imports_away_rebuilds_within_one_process(project, cc, first, edit, scale):
    project.edit("constants.py", "0.1", first)
    project.result()
    cc.runs()
    project.edit(*edit)
    assert project.result().tobytes() == expected(scale).tobytes()
    assert kernel_builds(cc)


def test_a_changed_annotation_rebuilds(project, cc):
    project.result()
    cc.runs()
    project.edit("model.py", "np.float64", "np.float32")
    np.testing.assert_allclose(project.result(), expected(dtype=np.float32), rtol=1e-6, strict=True)
    assert kernel_builds(cc)


def test_touching_moving_and_unrelated_edits_run_no_pass_and_no_compiler(project, cc, no_passes):
    project.result()
    cc.runs()
    no_passes()
    project.edit("helpers.py", "return 1", "return 2")
    project.edit("constants.py", "UNUSED = 1", "UNUSED = 2")
    project.edit("model.py", "def smooth", "# A comment moves every line.\n\ndef smooth")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    assert np.array_equal(project.result(), expected())
    assert np.array_equal(project.result(size=9), expected(size=9))
    assert cc.runs() == []


def test_renaming_changes_no_kernels_key(project, cc):
    project.result()
    cc.runs()
    project.edit("model.py", "flux", "a_temporary")
    project.edit("model.py", "smooth", "diffuse")
    project.edit("model.py", "out", "answer")
    assert np.array_equal(project.result(), expected())
    assert cc.runs() == []


def test_an_edit_to_our_own_pass_rebuilds_and_a_moved_checkout_does_not(project, cc, tmp_path):
    project.run()
    cc.runs()
    moved = shutil.copytree(Path(it.__file__).parent, tmp_path / "checkout" / "isotach")
    assert project.run(PYTHONPATH=str(moved.parent)) == expected().tolist()
    assert cc.runs() == []
    with (moved / "transforms" / "__init__.py").open("a") as file:
        file.write("# edited\n")
    assert project.run(PYTHONPATH=str(moved.parent)) == expected().tolist()
    assert kernel_builds(cc)


def test_each_file_damaged_in_turn_gives_the_right_answer(project, root, damage):
    project.result()
    files = sorted(path for path in root.rglob("*") if path.is_file() and "runtime" not in path.parts)
    assert {"kernel", "plan"} <= {path.parts[-4] for path in files}
    for path in files:
        damage(path)
        assert np.array_equal(project.result(), expected())
        # With the plan at hand, nothing reads the entry of a unit, and so nothing mends it.
        assert not any(damage for key, damage in manage.verify().items() if not key.startswith("unit"))


def test_sixteen_cold_processes_and_then_a_warm_one(project, cc, python, root):
    project.run()
    alone = cc.runs()
    shutil.rmtree(root)
    for output, errors in python.together(16, project.main, "--together"):
        assert output and json.loads(output) == expected().tolist(), errors
    assert len(cc.runs()) <= len(alone)
    assert project.run() == expected().tolist()
    assert cc.runs() == []


def test_require_answers_without_running_and_names_the_constant(project, cc, monkeypatch):
    def compile_only():
        model = project.load()
        q, out = model["arguments"]()
        it.stencil(model["smooth"]).lower(q, out).compile()
        assert not out.any()

    compile_only()
    cc.runs()
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    compile_only()
    assert project.run() == expected().tolist()
    project.edit("constants.py", "0.1", "0.375")
    for attempt in (compile_only, project.result):
        with pytest.raises(it.CacheMissError, match=r"(?s)smooth.*- .*0\.1\b.*\+ .*0\.375"):
            attempt()
    assert cc.runs() == []


def test_a_frozen_stencil_is_memoised_and_starts_warm(project, cc, no_passes):
    def run_frozen():
        model = project.load()
        stencil = it.stencil(model["smooth"])
        frozen = stencil.freeze(origin=(0, 0, 0), domain=(3, 2, 3))
        assert stencil.freeze(origin=(0, 0, 0), domain=(3, 2, 3)) is frozen
        assert stencil.freeze(origin=(0, 0, 0), domain=(2, 2, 3)) is not frozen
        q, out = model["arguments"]()
        frozen(q=q, out=out)
        assert np.array_equal(out, expected())

    run_frozen()
    cc.runs()
    no_passes()
    run_frozen()
    assert cc.runs() == []


def test_a_login_node_builds_for_a_node_without_a_compiler(project, python, command, tmp_path, monkeypatch):
    script = python.write(
        "project/build.py",
        "import isotach, model\nisotach.stencil(model.smooth).lower(*model.arguments()).compile()",
    )
    python.run(script, ISOTACH_TARGET={"x86_64": "x86-64", "aarch64": "armv8-a"}.get(target.machine(), ""))
    assert command("cache", "export", tmp_path / "bundle")[0] == 0
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path / "node"))
    assert command("cache", "import", tmp_path / "bundle")[0] == 0
    assert project.run(CC="", PATH="/nowhere", ISOTACH_CACHE_MODE="require") == expected().tolist()


def test_without_a_compiler_one_warning_and_numpy_unless_required(project, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.warns(IsotachWarning, match="Install gcc") as warnings:
        assert np.array_equal(project.result(), expected())
        assert np.array_equal(project.result(), expected())
    assert len(warnings) == 1
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    with pytest.raises(it.CacheMissError):
        project.result()


def test_a_pass_that_differs_between_runs_is_named(project, command, tmp_path, monkeypatch):
    numbers = itertools.count()

    def careless_names(program):
        """Takes names from a counter that outlives the compilation."""
        body = [
            dataclasses.replace(stmt, name=f"{stmt.name}_{next(numbers)}")
            if isinstance(stmt, Kernel)
            else stmt
            for stmt in program.body
        ]
        return dataclasses.replace(program, body=tuple(body))

    for run in ("a", "b"):
        monkeypatch.setenv("ISOTACH_TRACE_DIR", str(tmp_path / run))
        project.result()
    assert command("diff", tmp_path / "a", tmp_path / "b")[0] == 0
    monkeypatch.setattr(
        transforms, "PASSES", (*transforms.PASSES[:1], careless_names, *transforms.PASSES[1:])
    )
    for run in ("c", "d"):
        monkeypatch.setenv("ISOTACH_TRACE_DIR", str(tmp_path / run))
        assert np.array_equal(project.result(), expected())
    status, output = command("diff", tmp_path / "c", tmp_path / "d")
    assert status == 1 and "first stage that differs is 'careless_names'" in output
    assert "model.py:" in output


def test_ranks_that_differ_in_their_own_code_are_shown_the_line(project, command, tmp_path, monkeypatch):
    project.edit("constants.py", "0.1", "0.25 + int(__import__('os').environ['OMPI_COMM_WORLD_RANK'])")
    monkeypatch.setenv("ISOTACH_TRACE_DIR", str(tmp_path / "run"))
    for rank in "01":
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", rank)
        project.result()
    status, output = command("diff", tmp_path / "run")
    assert status == 1 and "'front end'" in output and "0.25" in output and "1.25" in output
    assert "return SCALE * q" in output or "flux = scaled(q)" in output


SIX_STENCILS = """
import hashlib, json, sys
import isotach as it
from benchmarks.stencils import CASES

report = {}
for name in sys.argv[1:]:
    case, domain = CASES[name], (5, 4, 6)
    arguments = case.arrays(domain) | case.scalars | {"origin": (3, 3, 0), "domain": domain}
    stencil = it.stencil(case.definition)
    stencil(**arguments)
    report[name] = [hashlib.sha256(arguments[output].tobytes()).hexdigest() for output in case.outputs]
ran_passes = "isotach.transforms" in sys.modules
for name in sys.argv[1:]:
    case = CASES[name]
    lowered = it.stencil(case.definition).lower(
        **case.arrays(domain), **case.scalars, origin=(3, 3, 0), domain=domain
    )
    reloaded = it.from_json(lowered.to_json())
    assert (reloaded.to_json(), reloaded.source) == (lowered.to_json(), lowered.source), name
    report[name] += [lowered.fingerprint, lowered.to_json(), lowered.source]
print(json.dumps([ran_passes, report]))
"""


def test_six_stencils_give_the_same_bytes_whatever_the_seed_place_rank_and_history(
    cc, python, command, tmp_path
):
    names = ["triad", "hdiff", "vadv", "ppm", "condense", "sediment"]

    def run(place, order, rank, **environment):
        folder = tmp_path / place
        script = python.write(f"{place}/six.py", SIX_STENCILS)
        python.write(f"{place}/benchmarks/__init__.py", "")
        shutil.copy(Path(__file__).parents[2] / "benchmarks" / "stencils.py", folder / "benchmarks")
        environment |= {"PYTHONHASHSEED": str(rank + 1), "PMI_RANK": str(rank), "cwd": folder}
        return json.loads(python.run(script, *order, **environment))

    traced = {"ISOTACH_TRACE_DIR": str(tmp_path / "trace")}
    _, first = run("here", names, 0, **traced)
    keys = [row.id for row in manage.listing()]
    cc.runs()
    assert run("some/where/else", names[::-1], 1, **traced)[1] == first
    assert run("warm", names[3:] + names[:3], 2) == [False, first]
    assert cc.runs() == []
    assert [row.id for row in manage.listing()] == keys
    assert command("diff", tmp_path / "trace")[0] == 0
