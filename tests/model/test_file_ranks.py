import pytest

from tests.distributed.ranks import launch


def test_one_file_serves_any_number_of_ranks(tmp_path):
    pytest.importorskip("h5py")
    assert launch(6, "-m", "tests.model.file_ranks", tmp_path).stdout.count("done") == 6
