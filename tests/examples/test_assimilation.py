import re

import pytest

pytest.importorskip("scipy")
pytest.importorskip("matplotlib")

from examples import assimilation


def test_the_analysis_is_nearer_the_truth_than_the_first_guess(tmp_path, capsys):
    assimilation.main(["--size", "80", "40", "--iterations", "20", "--output", str(tmp_path)])
    printed = capsys.readouterr().out
    guess, analysis = (
        list(map(float, row)) for row in re.findall(r"error (\S+) m in depth, (\S+) m/s", printed)
    )
    assert analysis[0] < guess[0] and analysis[1] < guess[1] / 2
    assert "iteration  20" in printed and (tmp_path / "assimilation.png").stat().st_size > 10_000
