"""Equal graphs give equal bytes in every run, and `isotach diff` explains those that are not equal."""

import json

from isotach import cli
from tests.cache.conftest import Wrapper
from tests.distributed.ranks import launch


def test_shuffled_runs_are_one_program(tmp_path, capsys):
    cc = Wrapper(tmp_path / "counting-cc")
    settings = {"CC": str(cc.path), "ISOTACH_CACHE_DIR": str(tmp_path / "cache")}
    digests, builds = [], []
    for seed in range(3):
        run = {"PYTHONHASHSEED": str(seed), "ISOTACH_TRACE_DIR": str(tmp_path / f"run{seed}")}
        digests.append(json.loads(launch(4, "-m", "tests.lazy.shuffled_wave", **settings, **run).stdout))
        builds.append(len(cc.runs()))
        assert cli.main(["diff", str(tmp_path / "run0"), run["ISOTACH_TRACE_DIR"]]) == 0
        assert "pairs of ranks: 4" in capsys.readouterr().out
    assert digests == digests[:1] * 3
    assert builds[0] and not any(builds[1:])


SET_ORDER = """\
import numpy as np
from isotach import distributed, lazy

comm = distributed.comm.communicator()
x = lazy.placeholder("x", (8,))
sides = {"north": 1, "south": -1, "east": 2, "west": -2}
ghosts = {}
for side, step in sides.items():
    ghosts[side] = 0.25 * step * lazy.receive(1 - comm.rank, side, (8,))
    x = lazy.send(np.roll(x, step), 1 - comm.rank, side, x)
total = x * x
for side in set(sides):
    total = total + ghosts[side]
lazy.compile({"y": np.sqrt(total)}).lower(x=np.ones(8)).source
"""


def test_diff_names_a_sum_in_set_order(tmp_path, capsys):
    script = tmp_path / "neighbours.py"
    script.write_text(SET_ORDER)
    for seed in "12":
        launch(2, script, PYTHONHASHSEED=seed, ISOTACH_TRACE_DIR=str(tmp_path / seed))
    assert cli.main(["diff", str(tmp_path / "1"), str(tmp_path / "2")]) == 1
    places = [line for line in capsys.readouterr().out.splitlines() if "neighbours.py" in line]
    assert places and all(line.endswith("neighbours.py:13: total = total + ghosts[side]") for line in places)
