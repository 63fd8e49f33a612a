"""Recording traces, and `isotach diff`."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from isotach.errors import IsotachWarning, Location
from isotach.runtime import trace

SAMPLES = Path(__file__).parent / "samples"
STAGES = {"front end": "out = 2 * q", "inline": "out = q + q", "fuse": "fused", "source": "int x;"}


@pytest.fixture
def record(tmp_path, monkeypatch):
    def run(folder, rank=0, programs=("flux",), stages=STAGES, line=2):
        source = tmp_path / folder / "model.py"
        source.parent.mkdir(exist_ok=True)
        source.write_text("\n" * (line - 1) + "    out = factor * q\n")
        monkeypatch.setenv("ISOTACH_TRACE_DIR", str(tmp_path / folder))
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))
        for program in programs:
            recording = trace.start(program)
            for stage, text in stages.items():
                recording.stage(stage, [(f"program {program}", None), (text, Location(str(source), line))])
        source.unlink()
        return tmp_path / folder

    return run


def test_nothing_is_recorded_when_tracing_is_off():
    assert trace.start("flux") is None


def test_places_and_the_order_of_programs_are_no_divergence(record, command):
    first, second = record("a", programs=["f", "g"]), record("b", programs=["g", "f"], line=9)
    status, output = command("diff", first, second)
    assert status == 0 and "agree" in output


def test_the_first_stage_that_differs_is_shown_beside_the_source(record, command):
    changed = STAGES | {"inline": "out = q * 2", "fuse": "otherwise", "source": "int y;"}
    status, output = command("diff", record("a"), record("b", stages=changed))
    assert status == 1
    assert "first stage that differs is 'inline', in 'flux'" in output
    assert "- out = q + q" in output and "+ out = q * 2" in output
    assert "model.py:2: out = factor * q" in output
    assert "fuse" not in output


def test_ranks_are_compared_with_each_other(record, command):
    for rank in (0, 1):
        run = record("run", rank)
    assert command("diff", run)[0] == 0
    record("run", 10, stages=STAGES | {"front end": "out = 3 * q"})
    assert command("diff", run / "rank-0", run / "rank-1")[0] == 0
    for arguments in ([run], [run / "rank-0", run / "rank-10"]):
        status, output = command("diff", *arguments)
        assert status == 1 and "'front end'" in output and "rank-10" in output and "own code" in output


def test_runs_are_compared_rank_by_rank(record, command):
    for run in "ab":
        record(run, 0), record(run, 1, programs=["edge"])
    first, second = record("a", 2), record("b", 2)
    assert command("diff", first, second)[0] == 0
    record("b", 3)
    status, output = command("diff", first, second)
    assert status == 1 and "has rank-3" in output


def test_a_program_on_one_side_only_is_a_divergence(record, command):
    first, second = record("a"), record("b", programs=["extra", "flux"])
    for pair in ((first, second), (second, first)):
        status, output = command("diff", *pair)
        assert status == 1 and "compiles 'extra'" in output and "model.py:2" in output


def test_a_trace_cut_by_a_crash_is_a_divergence(record, command):
    first, second = record("a"), record("b")
    (file,) = second.rglob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-10])
    status, output = command("diff", first, second)
    assert status == 1 and "'source'" in output and "ends" in output


def test_bad_traces_are_errors_not_agreement(record, command, tmp_path):
    good, bad = record("a"), record("b")
    (tmp_path / "empty").mkdir()
    assert command("diff", tmp_path / "empty", tmp_path / "empty")[0] == 2
    assert command("diff", good, tmp_path / "absent")[0] == 2
    assert command("diff", good)[0] == 2
    for text in ("", "junk\n", "[]\n", '{"format": 9}\n', '{"format": 1, "program": "f"}\n{"stage": 1}\n'):
        next(bad.rglob("*.jsonl")).write_text(text)
        assert command("diff", good, bad)[0] == 2


def test_the_sample_trace_of_format_1_is_read(record, command):
    assert command("diff", SAMPLES / "trace-1.jsonl", record("a"))[0] == 0


def test_a_programs_name_cannot_leave_the_folder(record):
    run = record("a", programs=["../../<lambda>/é"])
    assert [path.parent for path in run.rglob("*.jsonl")] == [run / "rank-0"]


def test_a_new_run_replaces_an_old_one_but_not_a_live_one(python, tmp_path):
    script = python.write(
        "traced.py",
        """
        import sys
        from isotach.runtime import trace
        trace.start(sys.argv[1]).stage("front end", "text")
        print(flush=True)
        input()
        """,
    )
    run = tmp_path / "run"
    settings = {"ISOTACH_TRACE_DIR": str(run), "OMPI_COMM_WORLD_RANK": "3"}
    python.together(1, script, "old", **settings)
    python.together(2, script, "new", **settings)
    files = sorted(str(path.relative_to(run)) for path in run.rglob("*.jsonl"))
    assert files == ["rank-3.1/0001-new.jsonl", "rank-3/0001-new.jsonl"]


def test_the_rank_comes_from_a_running_mpi_or_the_launcher(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.delitem(sys.modules, "mpi4py.MPI", raising=False)
    assert trace.rank() == 0
    os.environ.update(SLURM_PROCID="0", PMI_RANK="5")
    assert trace.rank() == 5
    world = SimpleNamespace(Get_rank=lambda: 7, Get_size=lambda: 8)
    mpi = SimpleNamespace(Is_initialized=lambda: True, Is_finalized=lambda: False, COMM_WORLD=world)
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", mpi)
    assert trace.rank() == 7


def test_an_unwritable_folder_warns_and_does_not_stop_the_run(monkeypatch):
    monkeypatch.setenv("ISOTACH_TRACE_DIR", f"{__file__}/trace")
    with pytest.warns(IsotachWarning, match="ISOTACH_TRACE_DIR"):
        assert trace.start("flux") is None
