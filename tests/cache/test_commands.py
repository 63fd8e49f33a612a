"""`isotach cache` and `isotach doctor`."""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from isotach import cache
from isotach.cache import Contents, Key, manage
from isotach.cache.disk import Disk
from isotach.tools import doctor

SAMPLES = Path(__file__).parent / "samples"
TUNING = Key("tuning", {"kernel": "flux"})


def kernel(name):
    return Key("kernel", {"source": name}, {"compiler": "gcc", "target": "haswell: avx2"})


def names():
    return sorted(row.name for row in manage.listing())


@pytest.fixture
def filled():
    cache.put_json(TUNING, {"tile": 8}, "tuned")
    ages = {TUNING: 400}
    for name, days in (("old", 40), ("middling", 10), ("new", 1)):
        cache.put(kernel(name), Contents({"kernel.so": bytes(10000)}), name)
        ages[kernel(name)] = days
    for key, days in ages.items():
        os.utime(Path(Disk().folder(key.id), "manifest.json"), (time.time() - days * 86400,) * 2)


@pytest.mark.parametrize("action", ["info", "list", "verify", "prune", "clear"])
def test_commands_leave_an_absent_cache_absent(command, root, action):
    assert command("cache", action)[0] == 0
    assert not root.exists()


def test_info_and_list(command, root, filled):
    status, output = command("cache", "info")
    assert status == 0 and str(root) in output and "4 entries" in output and "normal" in output
    rows = [line.split() for line in command("cache", "list")[1].splitlines()[1:]]
    assert [row[1] for row in rows] == ["middling", "new", "old", "tuned"]
    assert rows[0][-2:] == ["haswell", kernel("middling").id]
    assert len(command("cache", "list", "--kind", "tuning")[1].splitlines()) == 2


def test_verify_names_damage_and_prune_removes_it(command, filled, damage):
    assert command("cache", "verify")[0] == 0
    damage(Path(Disk().folder(kernel("new").id), "kernel.so"))
    status, output = command("cache", "verify")
    assert status == 1 and f"{kernel('new').id}: kernel.so" in output
    command("cache", "prune", "--max-size", "1G")
    assert names() == ["middling", "old", "tuned"]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ([], ["middling", "new", "tuned"]),
        (["--max-age", "1w"], ["new", "tuned"]),
        (["--max-age", "50"], ["middling", "new", "old", "tuned"]),
        (["--max-size", "25kB"], ["middling", "new", "tuned"]),
        (["--max-size", "0"], ["tuned"]),
    ],
)
def test_prune_by_age_and_size_keeps_tuning(command, filled, options, left):
    assert command("cache", "prune", *options)[0] == 0
    assert names() == left


def test_use_saves_an_entry_from_pruning(command, filled):
    cache.get(kernel("old"))
    command("cache", "prune", "--max-size", "15k")
    assert names() == ["old", "tuned"]


@pytest.mark.parametrize("option", ["--max-size=-1", "--max-size=lots", "--max-age=3y", "--max-age=nan"])
def test_prune_refuses_nonsense(command, filled, option):
    with pytest.raises(SystemExit, match="2"):
        command("cache", "prune", option)
    assert len(names()) == 4


def test_clear_removes_only_the_caches_own_files(command, root, filled):
    (root / "thesis.tex").write_text("precious")
    Path(Disk().locks, kernel("dead").id).touch()
    Path(Disk().staging, "half-written").touch()
    assert command("cache", "clear")[0] == 0
    assert [path.name for path in root.rglob("*") if path.is_file()] == ["thesis.tex"]


@pytest.fixture
def bundle(command, filled, tmp_path, monkeypatch):
    """A bundle of the filled cache, with a new and empty cache in force."""
    path = tmp_path / "bundle.tar.gz"
    assert command("cache", "export", path)[0] == 0
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path / "node" / "cache"))
    return path


def test_a_bundle_carries_entries_and_tuning(command, bundle, tmp_path, monkeypatch):
    cache.put_json(TUNING, {"tile": 2})
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    for _ in range(2):
        assert command("cache", "import", bundle)[0] == 0
    assert cache.get(kernel("old")).files == {"kernel.so": bytes(10000)}
    assert cache.get_json(TUNING) == {"tile": 8}
    command("cache", "export", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == bundle.read_bytes()


def test_export_leaves_out_damaged_entries(command, filled, tmp_path):
    Path(Disk().folder(kernel("new").id), "kernel.so").write_text("")
    status, output = command("cache", "export", tmp_path / "bundle")
    assert status == 0 and "Exported 3 entries" in output and "damaged: 1 entry" in output


def test_the_sample_bundle_of_format_1_is_read(command):
    assert command("cache", "import", SAMPLES / "bundle-1.tar.gz")[0] == 0
    assert cache.get_json(TUNING) == {"tile": 8}
    assert cache.get(kernel("sample")).files == {"kernel.c": b"int sample;\n"}


def repack(path, edit):
    with tarfile.open(path) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    edit(members)
    with tarfile.open(path, "w:gz") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


BINARY = f"{kernel('old').id}/kernel.so"


def index(**fields):
    return {"bundle.json": json.dumps({"format": 1, "entries": []} | fields).encode()}


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda members: members.update({BINARY: b"altered"}), "checksum"),
        (lambda members: members.pop(BINARY), "missing"),
        (lambda members: members.pop("bundle.json"), "missing"),
        (lambda members: members.update({"../escaped": b"x"}), "leaves the cache"),
        (lambda members: members.update({f"{BINARY}/../../../escaped": b"x"}), "leaves the cache"),
        (lambda members: members.update({os.environ["ISOTACH_CACHE_DIR"] + "-x": b"x"}), "leaves the cache"),
        (lambda members: members.update({BINARY: "elsewhere"}), "not a plain file"),
        (lambda members: members.update({"stowaway": b"x"}), "no manifest lists"),
        (lambda members: members.update(index(entries=["../up"])), "not the id"),
        (lambda members: members.update(index(format=99)), "format 99"),
        (lambda members: members.update({"bundle.json": b"[1]"}), "cannot be parsed"),
    ],
)
def test_import_refuses_a_bad_bundle_whole(command, bundle, tmp_path, edit, reason):
    repack(bundle, edit)
    status, output = command("cache", "import", bundle)
    assert status == 2 and reason in output
    assert not (tmp_path / "node").exists() and not (tmp_path / "escaped").exists()


def test_import_refuses_a_damaged_file(command, bundle, tmp_path, damage):
    damage(bundle)
    assert command("cache", "import", bundle)[0] == 2
    assert not (tmp_path / "node").exists()


@pytest.mark.parametrize("data", [b"plain text", gzip.compress(b"no tar file" * 100, mtime=0)])
def test_import_refuses_other_files(command, tmp_path, data):
    (tmp_path / "other").write_bytes(data)
    status, output = command("cache", "import", tmp_path / "other")
    assert status == 2 and "not a sound bundle" in output


def test_the_module_runs_as_the_command(root):
    result = subprocess.run(
        [sys.executable, "-m", "isotach", "cache", "info"], capture_output=True, text=True
    )
    assert result.returncode == 0 and str(root) in result.stdout


@pytest.fixture
def no_extras(monkeypatch):
    monkeypatch.setattr(doctor.importlib.util, "find_spec", lambda name: None)


def test_doctor_reports_every_topic_and_how_to_add_extras(command, root, no_extras):
    status, output = command("doctor")
    assert status == 0
    for expected in (
        "C compiler    ok",
        "OpenMP",
        "CPU target    ok",
        str(root),
        "isotach[mpi]",
        "isotach[cuda]",
    ):
        assert expected in output


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("CC", "no-such-cc", "Install gcc or clang"),
        ("CC", "cc 'unclosed", "cannot be split"),
        ("ISOTACH_TARGET", "abacus", "check CC, ISOTACH_CFLAGS and ISOTACH_TARGET"),
        ("ISOTACH_CACHE_MODE", "fast", "unset ISOTACH_CACHE_MODE"),
        ("ISOTACH_CACHE_DIR", f"{__file__}/cache", "Set ISOTACH_CACHE_DIR"),
    ],
)
@pytest.mark.filterwarnings("ignore:Isotach cannot write")
def test_doctor_says_how_to_mend(command, monkeypatch, no_extras, variable, value, remedy):
    monkeypatch.setenv(variable, value)
    status, output = command("doctor", "--check")
    assert status == 1 and remedy in output


def test_doctor_notices_when_openmp_has_been_installed(command, cc, tmp_path, no_extras):
    installed = tmp_path / "libomp"
    if "OpenMP        ok" not in command("doctor")[1]:
        pytest.skip("no OpenMP")
    cc.rewrite(before=f'case "$*" in *-fopenmp*) [ -e {installed} ] || exit 1;; esac')
    assert "libomp-dev" in command("doctor")[1]
    assert not doctor.discovery.current().openmp
    installed.touch()
    assert "OpenMP        ok" in command("doctor")[1]
    assert doctor.discovery.current().openmp


def test_doctor_survives_a_library_that_crashes(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("import os; os._exit(139)")
    (tmp_path / "pyopencl.py").write_text("raise ImportError('no loader')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(doctor.importlib.util, "find_spec", lambda name: name != "mpi4py" or None)
    cuda, opencl = list(doctor.examine())[-2:]
    assert (cuda.status, opencl.status) == ("problem", "problem")
    assert "139" in cuda.summary and "no loader" in opencl.summary
