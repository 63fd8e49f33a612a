"""What `test_ranks.py` runs on every rank of a job. Rank 0 prints the name of each check that passes."""

import random
import sys
import time

import numpy as np
import pytest
from mpi4py import MPI

from examples import wave_dg
from isotach import lazy
from tests.distributed.ranks import assembled, each_size

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE


def shift(x, tag="edge"):
    ghost = lazy.receive(source=LEFT, tag=tag, shape=(1,), dtype=x.dtype)
    return lazy.send(x[-1:], dest=RIGHT, tag=tag, attach_to=np.concatenate([ghost, x[:-1]]))


def check_ring():
    program = lazy.compile({"y": shift(shift(lazy.placeholder("x", ("n",)), 1), 2)})
    for n in (3, 70_000):
        whole = np.arange(n * SIZE, dtype=float)
        y = program(x=np.split(whole, SIZE)[RANK])["y"]
        np.testing.assert_array_equal(y, np.split(np.roll(whole, 2), SIZE)[RANK])


def random_graph(seed, given):
    """Every rank draws the whole job's graph, computes all of it with NumPy, and records its own share."""
    draw = random.Random(seed)
    values = [[given(rank)] for rank in range(SIZE)]
    own = [lazy.placeholder("x", (6,))]
    carrier = own[0]
    for number in range(60):
        rank, other = draw.randrange(SIZE), draw.randrange(SIZE)
        if draw.random() < 0.4:
            place = draw.randrange(len(values[other]))
            values[rank].append(values[other][place])
            if other == RANK:
                carrier = lazy.send(own[place], rank, ("value", number), carrier)
            if rank == RANK:
                own.append(lazy.receive(other, ("value", number), (6,)))
            continue
        places = [draw.randrange(len(values[rank])) for _ in range(2)]
        function = draw.choice(
            [
                lambda a, b: a - 0.5 * b,
                lambda a, b: np.roll(a, 1) + b.max(),
                lambda a, b: np.concatenate([a[3:], b[::-2]]),
                lambda a, b: np.divmod(a, 3 + abs(b))[1],
                lambda a, b: a.reshape(2, 3).T.ravel(),
                lambda a, b: np.broadcast_to(b[2], (6,)),
            ]
        )
        values[rank].append(function(*(values[rank][place] for place in places)))
        if rank == RANK:
            own.append(function(*(own[place] for place in places)))
    return {"all": np.stack([carrier, *own[1:]])}, np.stack(values[RANK])


def check_random_graphs():
    def given(rank):
        return np.random.default_rng(rank).random(6)

    for seed in range(12):
        outputs, expected = random_graph(seed, given)
        program = lazy.compile(outputs, backend="numpy" if seed else "cpu")
        for late in range(2):
            time.sleep(0.01 * ((RANK + seed + late) % 3))
            np.testing.assert_array_equal(program(x=given(RANK))["all"], expected)


def check_parts_run_as_their_data_arrives():
    """Rank 0 answers ranks 1 and 2. Each in turn does not even call until the other has its answer."""
    x = lazy.placeholder("x", (2,))
    if RANK == 0:
        for other in (1, 2):
            x = lazy.send(lazy.receive(other, "question", (2,)) * 2, other, "answer", x)
    elif RANK in (1, 2):
        x = lazy.send(x, 0, "question", lazy.receive(0, "answer", (2,)))
    program = lazy.compile({"y": x}, backend="numpy")
    for first, second in ((1, 2), (2, 1)):
        if second == RANK:
            WORLD.recv(source=first)
        y = program(x=np.ones(2))["y"]
        if first == RANK:
            WORLD.send(None, dest=second)
        assert y[0] == (2 if RANK in (1, 2) else 1)


def check_faults_raise_on_every_rank():
    x = lazy.placeholder("x", (2,))

    def get(source, tag="a", shape=(2,), dtype=float):
        return lazy.receive(source, tag, shape, dtype)

    faults = [
        ("unmatched.*is sent.*checks.py", lazy.send(x, 1, "a", x), x),
        ("unmatched.*is received", x, get(0)),
        ("duplicate.*sent", lazy.send(x, 1, "a", lazy.send(x + 1, 1, "a", x)), get(0)),
        ("duplicate.*received", lazy.send(x, 1, "a", x), get(0) + get(0)),
        ("mismatched", lazy.send(x, 1, "a", x), get(0, shape=(3,))),
        ("mismatched", lazy.send(x, 1, "a", x), get(0, dtype=np.int64)),
        ("cyclic", lazy.send(get(1, "b"), 1, "a", x), lazy.send(get(0), 0, "b", x)),
        ("'x' is both", x, x[0] + lazy.placeholder("x", (3,))),
    ]
    for message, *graphs in faults:
        with pytest.raises(ValueError, match=message):
            lazy.compile({"y": graphs[RANK] if RANK < 2 else x})


def check_symbolic_sizes_are_compared_on_each_call():
    x = lazy.placeholder("x", ("n",))
    program = lazy.compile({"y": lazy.send(x, RIGHT, 0, lazy.receive(LEFT, 0, x.shape))}, backend="numpy")
    with pytest.raises(ValueError, match="mismatched"):
        program(x=np.ones(4 if RANK == 1 else 3))
    assert program(x=np.full(5, float(RANK)))["y"].tolist() == [LEFT] * 5


def check_a_failed_call_leaves_no_message_for_the_next():
    x, at = lazy.placeholder("x", (3,)), lazy.placeholder("at", (1,), int)
    late = lazy.compile({"y": shift(x)[at]}, backend="numpy")
    early = lazy.compile({"y": shift(x[at])}, backend="numpy")
    for program in (late, early):
        with pytest.raises(IndexError):
            program(x=np.zeros(3), at=np.array([7]))
    assert late(x=np.ones(3), at=np.array([0]))["y"] == [1]
    with pytest.raises(RuntimeError, match="out of step"):
        early(x=np.ones(3), at=np.array([0]))


def check_the_wave_is_the_same_on_any_number_of_ranks():
    results = []
    for comm in each_size((1, 3, 4)):
        state, error = wave_dg.solve(2, 4, end=0.03, comm=comm, backend="numpy")
        results.append(np.concatenate(comm.allgather(state["p"])))
        assert error < 0.1
    for result in results:
        np.testing.assert_array_equal(result, results[0])


CHECKS = {
    name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        CHECKS[name]()
        assembled(WORLD)
        if RANK == 0:
            print(name, flush=True)
