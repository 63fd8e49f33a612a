"""Cutout files, and `isotach replay`."""

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from tests.tools import models

SAMPLE = Path(__file__).parent / "samples" / "version-1.cutout"


@pytest.fixture(scope="module")
def cut():
    return it.cutouts(it.stencil(models.smooth), models.smoothing(), {"weight": 0.25})[0]


@pytest.fixture
def saved(cut, tmp_path):
    cut.save(tmp_path / "smooth.cutout")
    return tmp_path / "smooth.cutout"


def repack(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("cutout.json"))
    edit(manifest, members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in ({"cutout.json": json.dumps(manifest)} | members).items():
            archive.writestr(name, data)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def test_the_sample_of_version_1_replays(backend, command):
    """It is `a[1:] += weight * b[:-1]`, with `b` a shifted view of `a`, as two kernels."""
    sample = it.load_cutout(SAMPLE)
    a, b = sample.inputs["a"], sample.inputs["b"]
    assert np.shares_memory(a, b)
    assert np.array_equal(sample.run(backend)["a"][1:], a[1:] + sample.inputs["weight"] * b[:-1])
    status, output = command("replay", SAMPLE, "--backend", backend, "--seconds", 0)
    assert status == 0 and "bit for bit" in output and "a call" in output


def test_a_file_is_json_and_npy_and_saves_again_to_the_same_bytes(cut, saved, tmp_path):
    with np.load(saved, allow_pickle=False) as archive:
        row = next(row for row in json.loads(archive["cutout.json"])["arrays"] if row["path"] == "out")
        assert np.array_equal(archive[row["after"]], cut.expected["out"])
    loaded = it.load_cutout(saved)
    assert (loaded.name, str(loaded), str(loaded.location)) == (cut.name, str(cut), str(cut.location))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(cut, saved, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    old = saved.read_bytes()
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match=r"No space left.*smooth\.cutout"):
        cut.save(saved)
    assert saved.read_bytes() == old and os.listdir(saved.parent) == [saved.name]


def test_one_wrong_bit_is_a_mismatch(saved, command):
    loaded = it.load_cutout(saved)
    loaded.expected["out"].view(np.int64)[3, 4, 5] ^= 1
    loaded.save(saved)
    status, output = command("replay", saved, "--seconds", 0)
    assert status == 1 and "MISMATCH in out: 1 of 720 elements differ; at [3, 4, 5]" in output


def grow(out, a):
    out[...] = np.exp(a) ** 0.3


def test_numpys_own_exp_may_differ_by_rounding_and_no_more(command, tmp_path):
    (cut,) = it.cutouts(it.program(grow), (np.zeros(500), models.numbers(500)))
    for error, status in [(1e-15, 0), (1e-9, 1)]:
        cut.expected["out"] *= 1 + error
        cut.save(tmp_path / "cut")
        assert command("replay", tmp_path / "cut", "--backend", "numpy", "--seconds", 0)[0] == status
        assert command("replay", tmp_path / "cut", "--seconds", 0)[0] == 1


def test_any_cut_or_altered_byte_is_refused_or_harmless(cut, saved):
    data, rng = saved.read_bytes(), np.random.default_rng(0)
    for length in (0, 3, len(data) // 2, len(data) - 1):
        saved.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"smooth\.cutout is damaged"):
            it.load_cutout(saved)
    refused = 0
    for position in [*range(0, 900, 7), *rng.integers(len(data), size=50), *range(-300, 0)]:
        altered = bytearray(data)
        altered[position] ^= 1 << rng.integers(8)
        saved.write_bytes(altered)
        try:
            loaded = it.load_cutout(saved)
        except ValueError:
            refused += 1
        else:
            assert str(loaded) == str(cut) and np.array_equal(loaded.inputs["q"], cut.inputs["q"])
            models.assert_same_bits(loaded.expected, cut.expected)
    assert refused > 200


FAULTS = {
    "version 2": lambda manifest, members: manifest.update(version=2),
    "something else": lambda manifest, members: manifest.update(format="other"),
    "'arrays/0.npy' is missing": lambda manifest, members: members.pop("arrays/0.npy"),
    "does not list 'extra'": lambda manifest, members: members.update(extra=b""),
    "wrong size": lambda manifest, members: members.update({"arrays/0.npy": bytes(1 << 22)}),
    "does not hold": lambda manifest, members: members.update({"arrays/0.npy": npy(np.zeros(720))}),
    "too large": lambda manifest, members: manifest["arrays"][0].update(shape=[1 << 40, 10, 6]),
    "starts before": lambda manifest, members: manifest["arrays"][0].update(offset=-8),
    "does not fit": lambda manifest, members: manifest["arrays"][0].update(strides=[960, 96, 16]),
    "not its program's": lambda manifest, members: manifest["arrays"][0].update(buffer="other"),
    "unknown backend": lambda manifest, members: manifest.update(backend="os"),
    "program is damaged": lambda manifest, members: manifest["program"]["nodes"].pop(),
    "in place of": lambda manifest, members: manifest.update(arrays=None),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_file_that_contradicts_itself_is_refused(saved, command, reason):
    repack(saved, FAULTS[reason])
    with pytest.raises(ValueError, match=reason):
        it.load_cutout(saved)
    status, output = command("replay", saved)
    assert status == 2 and reason in output


def test_an_array_of_objects_is_never_unpickled(saved):
    pickled = npy(np.full((12, 10, 6), None)).ljust(128 + 720 * 8)
    repack(saved, lambda manifest, members: members.update({"arrays/0.npy": pickled}))
    with pytest.raises(ValueError, match="does not hold"):
        it.load_cutout(saved)


def test_limits_and_missing_files(saved, command, tmp_path):
    with pytest.raises(ValueError, match=r"too large.*limit is 1,000"):
        it.load_cutout(saved, max_bytes=1000)
    assert command("replay", saved, "--max-size", "1k")[0] == 2
    assert command("replay", saved, "--backend", "abacus")[0] == 2
    assert command("replay", tmp_path / "absent")[0] == 2
