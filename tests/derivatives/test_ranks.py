import numpy as np

from tests.distributed.ranks import launch


def test_any_number_of_ranks_gives_the_same_derivatives(tmp_path):
    launch(4, "-m", "tests.derivatives.on_ranks", tmp_path, "numpy")
    alone, *others = (dict(np.load(tmp_path / f"{ranks}.npz")) for ranks in (1, 2, 4))
    for found in (alone, *others):
        assert np.isclose(found["product"], found["change"], rtol=1e-11, atol=0)
        assert found["change"] == alone["change"] and (found["changes"] == alone["changes"]).all()
        for name in ("by dt", "by h"):
            assert abs(found[name] - alone[name]).max() < 1e-11 * abs(alone[name]).max()
