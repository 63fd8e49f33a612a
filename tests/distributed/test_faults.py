"""Ranks that fail, leave, disagree or come late, and messages that are large."""

import os
import textwrap

import pytest

from isotach.backends.cpu import affinity
from tests.distributed.ranks import launch

START = [
    "import os, sys; rank = int(os.environ.get('PMI_RANK') or os.environ['PMIX_RANK'])",
    "from isotach.distributed import Decomposition",
    "from mpi4py import MPI",
    "grid = Decomposition((8, 8))",
]


def job(*lines, ranks=2, **environment):
    """The finished job, which must not have hung."""
    script = "\n".join(map(textwrap.dedent, lines))
    done = launch(ranks, "-c", script, check=False, **{"MPIEXEC_TIMEOUT": "100"} | environment)
    said = (done.stdout + done.stderr).lower()
    assert "timed out" not in said and "time limit" not in said
    return done


@pytest.mark.parametrize("position", [2, 3, 4])
@pytest.mark.parametrize("failure", ["raise KeyError", "sys.exit"])
def test_an_error_on_one_rank_ends_the_job(position, failure):
    fail = f"if rank: {failure}('lost on the way')"
    done = job(*START[:position], fail, *START[position:], "grid.comm.Barrier()")
    assert done.returncode and "lost on the way" in done.stderr
    assert "on rank 1" in done.stderr or position == 2 or failure == "sys.exit"


def test_a_failing_exit_gives_the_job_its_status_and_keeps_what_was_written(tmp_path):
    leave = f"if rank: log = open({str(tmp_path / 'log')!r}, 'w'); log.write('last words'); sys.exit(3)"
    assert job(*START, leave, "grid.sum(grid.zeros())").returncode == 3
    assert (tmp_path / "log").read_text() == "last words"


@pytest.mark.parametrize(
    ("leaving", "call"), [("raise SystemExit(3)", "update_halo"), ("MPI.Finalize(); exit()", "sum")]
)
def test_a_rank_that_leaves_while_others_need_it_ends_the_job(leaving, call):
    done = job(*START, f"if rank: {leaving}", f"grid.{call}(grid.zeros())")
    assert done.returncode and "rank 1 has left" in done.stderr


ONE_WAY = """
    import numpy as np
    from isotach import lazy
    x = lazy.placeholder("x", ({size},), np.uint8)
    y = lazy.send(x, 0, "x", attach_to=x[:1]) if rank else lazy.receive(1, "x", x.shape, np.uint8)[-3:]
"""


@pytest.mark.parametrize(("size", "place"), [("3", 0), ("3", 2), ("'n'", 1)])
def test_a_rank_that_leaves_while_a_lazy_program_needs_it_ends_the_job(size, place):
    """The other rank only receives, and there is no decomposition."""
    steps = ["run = lazy.compile({'y': y}, inputs=[x])", *["run(x=np.zeros(3, np.uint8))"] * 2]
    steps.insert(place, "if rank: raise SystemExit(1)")
    done = job(*START[:3], ONE_WAY.format(size=size), "lazy.compile({'x': x})", *steps)
    assert done.returncode and "rank 1 has left" in done.stderr


def test_a_rank_that_only_sends_may_run_ahead_and_leave():
    script = """
        import time
        run = lazy.compile({"y": y}, inputs=[x])
        time.sleep(0 if rank else 1.5)
        results = [run(x=np.full(3, rank * n, np.uint8))["y"][0] for n in range(5)]
        if not rank:
            time.sleep(1.5)
            print(*results)
    """
    done = job(*START[:3], ONE_WAY.format(size=3), script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0 1 2 3 4\n", "")


def test_exits_that_are_caught_or_clean_let_the_others_finish():
    script = """
        import time
        try:
            sys.exit(3)
        except SystemExit as caught:
            assert caught.code == 3
        part = grid.comm.Split(rank % 2)
        Decomposition((4, 4), comm=part)
        part.Free()
        grid.update_halo(grid.zeros())
        if rank == 1:
            MPI.Finalize()
        if rank:
            sys.exit()
        time.sleep(1.5)
        print("finished")
    """
    done = job(*START, script, ranks=3)
    assert (done.returncode, done.stdout) == (0, "finished\n")


@pytest.mark.parametrize(
    "fields",
    [
        "grid.zeros(1 + rank)",
        "grid.zeros(dtype=['float64', 'int64'][rank])",
        "grid.zeros(2 - rank, dtype=['float32', 'float64'][rank])",
        "*[grid.zeros(), grid.zeros(dtype='float32')][:: 1 - 2 * rank]",
    ],
)
def test_ranks_that_update_different_fields_are_told(fields):
    assert "must update the same fields" in job(*START, f"grid.update_halo({fields})").stderr


def test_a_late_neighbour_does_not_throttle_the_messages():
    """Without single-copy transfers MPI moves one fragment in each poll: there are thousands here."""
    script = """
        import time
        grid = Decomposition((12, 384), periodic=(True, False), layout=(2, 1))
        fields = [grid.zeros(80) for _ in range(20)]
        grid.comm.Barrier()
        time.sleep(0.5 * rank)
        naps, sleep = [], time.sleep
        time.sleep = lambda seconds: (naps.append(seconds), sleep(seconds))
        grid.update_halo(*fields)
        assert len(naps) < 200, len(naps)
    """
    done = job(*START, script, MPIR_CVAR_CH4_CMA_ENABLE="0", OMPI_MCA_smsc="^cma,xpmem,knem,accelerator")
    assert not done.returncode, done.stderr


@pytest.fixture
def small_counts():
    """Before MPI 4, as in Open MPI 5, a count is a 32-bit integer."""
    if pytest.importorskip("mpi4py.MPI").VERSION >= 4:
        pytest.skip("this MPI has large counts")
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16e9:
        pytest.skip("there is too little memory")


def test_a_lazy_message_may_pass_two_gibibytes(small_counts):
    script = """
        data = np.zeros(x.shape, np.uint8)
        data[-3:] = rank * 7
        result = lazy.compile({"y": y}, inputs=[x])(x=data)["y"]
        assert rank or result.tolist() == [7, 7, 7]
    """
    done = job(*START, ONE_WAY.format(size=2**31 + 5), script)
    assert not done.returncode, done.stderr


def test_a_halo_message_may_pass_two_gibibytes(small_counts):
    """Whole fields would take tens of gigabytes, so this sends one row of packed values, one way."""
    script = """
        import numpy as np
        from isotach.distributed.messages import Messages
        class Route:
            rows, spares = {1 - rank: slice(0, 1)}, {}
            sends, receives = (rows, {}) if rank else ({}, rows)
        values = np.zeros((1, 2**31 + 5), np.uint8)
        values[0, -1] = rank * 7
        Messages(grid.comm, (Route,), [values]).deliver([values])
        assert values[0, -1] == 7
    """
    done = job(*START, script)
    assert not done.returncode, done.stderr


def test_a_part_of_more_than_two_gibibytes_is_gathered(small_counts):
    script = """
        import numpy as np
        grid = Decomposition((4200, 2100), halo=0, layout=(2, 1))
        levels = np.arange(61.0)
        whole = grid.gather(np.broadcast_to(levels + rank, (*grid.local_shape, 61)))
        assert rank or (whole[-1, -1] == levels + 1).all()
    """
    done = job(*START, script)
    assert not done.returncode, done.stderr


@pytest.mark.parametrize("asked", [None, "3"])
def test_ranks_on_a_node_share_its_cores(asked):
    script = """
        import numpy as np
        from tests.gtscript.support import build, wrap
        build(wrap("out = a"), "cpu")(np.ones((2, 2, 2)), np.ones((2, 2, 2)))
        from isotach.backends.cpu.affinity import _loaded_openmp
        (count,) = {openmp.omp_get_max_threads() for openmp in _loaded_openmp()}
        print(f"{count} ", end="")
    """
    done = job(script, OMP_NUM_THREADS=asked, PRTE_MCA_hwloc_default_binding_policy="none")
    assert done.stdout.split() == [asked or str(max(affinity.cores() // 2, 1))] * 2, done.stderr


@pytest.mark.parametrize(
    ("own", "variables", "threads"),
    [
        (64, {}, 64),
        (64, {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 8),
        (32, {"MPI_LOCALNRANKS": "8"}, 8),  # bound to a socket
        (8, {"MPI_LOCALNRANKS": "8"}, 8),
        (4, {"MPI_LOCALNRANKS": "8"}, 4),
        (64, {"MPI_LOCALNRANKS": "100"}, 1),
        (64, {"SLURM_STEP_TASKS_PER_NODE": "8(x3),4", "SLURM_NODEID": "3"}, 16),
    ],
)
def test_a_ranks_share_of_a_node_of_64_cores(own, variables, threads, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(affinity, "cores", lambda: own)
    monkeypatch.setattr(affinity, "_cores_of_launcher", lambda: 64)
    assert affinity.threads() == threads
