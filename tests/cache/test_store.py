"""Keys, entries, modes and locks, with no compiler involved."""

import errno
import fcntl
import json
import os
import shutil
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from isotach import cache
from isotach.cache import Contents, Key, locks, scratch
from isotach.cache.disk import Disk
from isotach.cache.keys import checksum, family_of
from isotach.cache.source import tree_digest
from isotach.errors import BuildError, CacheMissError, IsotachWarning

KEY = Key("kernel", {"source": "a = 1\nb = 2.5\nc = 3", "flags": "-O2"}, {"compiler": "gcc 12"})
OTHER = Key("kernel", {"source": "something else"})
FILES = {"code.so": b"machine code", "code.c": b"source code"}


class Maker:
    calls = 0

    def __call__(self):
        self.calls += 1
        return Contents(FILES, {"needs": ["avx2"]})


@pytest.fixture
def make():
    return Maker()


def folder(key=KEY):
    return Path(Disk().folder(key.id))


def snapshot(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def test_keys_are_fixed_by_their_parts_alone():
    assert Key("kernel", dict(reversed(KEY.parts.items())), KEY.toolchain).id == KEY.id
    assert KEY.id == "kernel-daa85e86d06c858f17c99d77f51a585b-e544466000f6d8a4"


def test_parts_are_labelled_and_delimited():
    spellings = [{"a": "xy", "b": ""}, {"a": "x", "b": "y"}, {"a": "y", "b": "x"}, {"a": "xy"}, {"ax": "y"}]
    assert len({Key("plan", parts).id for parts in spellings}) == len(spellings)
    assert Key("plan", {"a": "x"}) != Key("tuning", {"a": "x"})


def test_entries_that_differ_only_in_toolchain_are_variants(make):
    clang = Key("kernel", KEY.parts, {"compiler": "clang 14"})
    for key in (KEY, clang, OTHER):
        cache.obtain(key, make)
    assert family_of(clang.id) == family_of(KEY.id)
    assert {entry.key for entry in cache.variants(KEY.id)} == {KEY, clang}


def test_names_cannot_leave_the_cache():
    with pytest.raises(ValueError, match="kind"):
        Key("../up", {})
    with pytest.raises(ValueError, match="not the id"):
        cache.get("../../etc")
    with pytest.raises(ValueError, match="cannot name a file"):
        cache.put(KEY, Contents({"../up": b""}))
    with pytest.raises(TypeError, match="'size' must be text"):
        Key("plan", {"size": 3})


def test_source_digest_follows_contents_not_times_or_places(tmp_path):
    first = tmp_path / "first"
    (first / "passes" / "__pycache__").mkdir(parents=True)
    (first / "passes" / "fuse.py").write_text("limit = 1")
    (first / "runtime.c").write_text("int x;")
    digests = [tree_digest(str(first))]
    moved = shutil.copytree(first, tmp_path / "moved", copy_function=shutil.copy)
    (moved / "passes" / "__pycache__" / "fuse.pyc").write_text("anything")
    assert tree_digest(str(moved)) == digests[0]
    for name in ("passes/fuse.py", "runtime.c"):
        (moved / name).write_text("limit = 2")
        digests.append(tree_digest(str(moved)))
    assert len(set(digests)) == 3


@pytest.mark.parametrize(("age", "is_remembered"), [(0, False), (60, True)])
def test_a_remembered_source_digest_is_never_stale(tmp_path, monkeypatch, age, is_remembered):
    file = tmp_path / "package" / "fuse.py"
    file.parent.mkdir()
    file.write_text("limit = 1")
    before = file.stat()
    monkeypatch.setattr(time, "time", lambda: before.st_ctime + age)
    first = tree_digest(str(file.parent))
    assert bool(list(Disk().ids("probe"))) == is_remembered
    assert tree_digest(str(file.parent)) == first
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("limit = 2")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = tree_digest(str(file.parent))
    file.rename(file.with_name("merge.py"))
    assert len({first, second, tree_digest(str(file.parent))}) == 3


def test_an_entry_is_made_once(make):
    first, second = cache.obtain(KEY, make, "flux"), cache.obtain(KEY, make, "renamed")
    assert make.calls == 1
    assert first == second == (KEY, "flux", FILES, {"needs": ["avx2"]})


@pytest.mark.parametrize("file", [*FILES, "manifest.json"])
def test_a_damaged_entry_is_rebuilt(make, damage, file):
    cache.obtain(KEY, make)
    damage(folder() / file)
    assert cache.get(KEY) is None
    assert f"damaged: {file}" in cache.explain(KEY)
    assert cache.obtain(KEY, make).files == FILES
    assert cache.get(KEY).files == FILES
    assert make.calls == 2


def test_every_byte_of_the_manifest_is_checked(make):
    cache.obtain(KEY, make)
    manifest = folder() / "manifest.json"
    sound = manifest.read_bytes()
    for position in range(len(sound)):
        manifest.write_bytes(sound[:position] + bytes([sound[position] ^ 2]) + sound[position + 1 :])
        assert cache.get(KEY) is None, position


@pytest.mark.parametrize(
    "forge",
    [
        lambda fields: fields.pop("checksum"),
        lambda fields: fields.pop("files"),
        lambda fields: fields["files"].pop("code.so"),
        lambda fields: fields["files"].update({"code.so": "0" * 64}),
        lambda fields: fields["files"].update({"code.so": None}),
        lambda fields: fields["facts"].update(needs=[]),
        lambda fields: fields.update(format=2),
        lambda fields: fields.update(parts=[1]),
    ],
)
def test_a_removed_or_false_checksum_is_a_miss(make, forge):
    cache.obtain(KEY, make)
    manifest = folder() / "manifest.json"
    fields = json.loads(manifest.read_text())
    forge(fields)
    manifest.write_text(json.dumps(fields, sort_keys=True) + "\n")
    assert cache.get(KEY) is None


def test_an_edited_file_with_a_matching_checksum_is_still_a_miss(make):
    cache.obtain(KEY, make)
    manifest = folder() / "manifest.json"
    (folder() / "code.so").write_bytes(b"edited")
    manifest.write_text(manifest.read_text().replace(checksum(FILES["code.so"]), checksum(b"edited")))
    assert cache.get(KEY) is None


def test_a_sound_entry_under_another_key_is_a_miss(make):
    cache.obtain(KEY, make)
    shutil.copytree(folder(), folder(OTHER))
    assert cache.get(OTHER) is None


def test_a_file_in_place_of_an_entry_is_replaced(make):
    folder().parent.mkdir(parents=True)
    folder().write_text("junk")
    cache.obtain(KEY, make)
    assert Disk().read(KEY.id).files == FILES


def test_what_is_loaded_is_what_was_verified(make, root):
    cache.obtain(KEY, make)
    entry = cache.get(KEY)
    (folder() / "code.so").write_bytes(b"swapped after the check")
    path = Path(entry.path("code.so"))
    assert path.read_bytes() == FILES["code.so"]
    assert root not in path.parents
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_records_are_replaced_by_key_and_never_required(monkeypatch):
    key = Key("tuning", {"kernel": "abc"})
    cache.put_json(key, {"tile": 8})
    cache.put_json(key, {"tile": 16})
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    assert cache.get_json(key) == {"tile": 16}
    assert cache.get_json(Key("tuning", {"kernel": "other"})) is None


def test_readonly_builds_once_and_writes_nothing(make, root, monkeypatch):
    cache.obtain(KEY, make)
    os.utime(folder() / "manifest.json", (0, 0))
    before = snapshot(root)
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "readonly")
    for key in (KEY, OTHER, OTHER):
        assert cache.obtain(key, make).files == FILES
    assert make.calls == 2
    assert snapshot(root) == before


def test_require_runs_hits_and_says_what_changed(make, root, monkeypatch):
    cache.obtain(OTHER, make, "other")
    cache.obtain(KEY, make, "flux")
    before = snapshot(root)
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    assert cache.obtain(KEY, make).files == FILES
    edited = Key("kernel", KEY.parts | {"source": "a = 1\nb = 2.75\nc = 3"}, KEY.toolchain)
    with pytest.raises(
        CacheMissError, match=r"(?s)'flux', differs in source\n.*- b = 2.5\n +\+ b = 2.75\nHint"
    ):
        cache.obtain(edited, make, "renamed")
    with pytest.raises(CacheMissError, match=r"(?s)differs in compiler\n.*- gcc 12.*\+ gcc 13"):
        cache.obtain(Key("kernel", KEY.parts, {"compiler": "gcc 13"}), make)
    assert make.calls == 2
    assert snapshot(root) == before


def test_a_difference_deep_in_a_long_line_is_shown():
    cache.put_json(Key("plan", {"ir": "x" * 5000 + " 0.25 " + "y" * 5000}), {})
    explanation = cache.explain(Key("plan", {"ir": "x" * 5000 + " 0.75 " + "y" * 5000}))
    assert "0.25" in explanation and "0.75" in explanation and len(explanation) < 1000


def test_the_log_says_what_is_built_and_why(make, monkeypatch, capsys):
    cache.obtain(KEY, make, "flux")
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("ISOTACH_LOG", "info")
    cache.obtain(KEY, make, "flux")
    assert capsys.readouterr().err == ""
    cache.obtain(Key("kernel", KEY.parts | {"flags": "-O3"}, KEY.toolchain), make, "flux")
    said = capsys.readouterr().err
    assert "compiling kernel 'flux'" in said and "differs in flags" in said and "+ -O3" in said


def test_an_unknown_mode_is_refused(make, monkeypatch):
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "requier")
    with pytest.raises(ValueError, match="normal, readonly, require"):
        cache.obtain(KEY, make)


def test_an_unwritable_cache_warns_once(make, root):
    root.write_text("a file is in the way")
    with pytest.warns(IsotachWarning, match="ISOTACH_CACHE_DIR") as warnings:
        for key in (KEY, OTHER, KEY):
            assert cache.obtain(key, make).files == FILES
    assert (len(warnings), make.calls) == (1, 2)


@pytest.mark.parametrize("files_that_fit", [0, 1, 2])
def test_a_full_disk_leaves_no_partial_entry(make, root, monkeypatch, files_that_fit):
    room = [files_that_fit]

    def limited_open(path, mode, **options):
        if "w" in mode:
            room[0] -= 1
            if room[0] < 0:
                Path(path).touch()
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode, **options)

    monkeypatch.setattr("isotach.cache.disk.open", limited_open, raising=False)
    with pytest.warns(IsotachWarning, match="No space left") as warnings:
        assert [cache.obtain(key, make).files for key in (KEY, OTHER)] == [FILES, FILES]
    assert len(warnings) == 1
    assert [path for path in root.rglob("*") if path.is_file()] == []


@pytest.fixture
def default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("ISOTACH_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    return Path(cache.directory())


def test_the_default_folder_is_private(make, default_folder, tmp_path):
    cache.obtain(KEY, make)
    assert tmp_path in default_folder.parents
    assert stat.S_IMODE(default_folder.stat().st_mode) == 0o700
    default_folder.chmod(0o777)
    cache.get(KEY)
    assert stat.S_IMODE(default_folder.stat().st_mode) == 0o700


def test_a_default_folder_of_another_user_is_not_trusted(make, default_folder, monkeypatch):
    cache.obtain(KEY, make)
    if os.geteuid() == 0:
        os.chown(default_folder, 12345, -1)
    else:
        scratch.folder()
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.warns(IsotachWarning, match="Other users"):
        assert cache.get(KEY) is None


def hold(pool, make):
    """Start to build KEY in another thread, and stall until the returned event is set."""
    started, finish = threading.Event(), threading.Event()

    def slowly():
        started.set()
        finish.wait(60)
        return make()

    future = pool.submit(cache.obtain, KEY, slowly)
    assert started.wait(60)
    return finish, future


def test_a_held_lock_blocks_only_its_own_key(make):
    with ThreadPoolExecutor() as pool:
        finish, owner = hold(pool, make)
        assert cache.try_obtain(KEY, make) is None
        assert cache.obtain(OTHER, make).files == FILES
        waiter = pool.submit(cache.obtain, KEY, make)
        finish.set()
        assert waiter.result() == owner.result()
    assert make.calls == 2
    assert os.listdir(Disk().locks) == []


def test_nobody_waits_for_ever_on_a_stuck_owner(make, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", 0.01)
    with ThreadPoolExecutor() as pool:
        finish, owner = hold(pool, make)
        assert cache.obtain(KEY, make).files == FILES
        finish.set()
        assert owner.result().files == FILES


def test_waiters_get_the_owners_failure_and_later_runs_try_again(make, monkeypatch):
    def fail():
        raise BuildError("out of registers")

    with ThreadPoolExecutor() as pool:
        finish, owner = hold(pool, fail)
        monkeypatch.setattr(locks.time, "sleep", lambda seconds: finish.set())
        with pytest.raises(BuildError, match="out of registers"):
            cache.obtain(KEY, make)
        assert isinstance(owner.exception(), BuildError)
    assert make.calls == 0
    assert cache.obtain(KEY, make).files == FILES


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_without_locks_work_is_repeated_but_never_corrupted(monkeypatch, code):
    def no_locks(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    all_building = threading.Barrier(6, timeout=60)

    def make():
        stamp = bytes([all_building.wait()]) * 10000
        return Contents({"a": stamp, "b": stamp})

    with ThreadPoolExecutor(6) as pool:
        entries = list(pool.map(lambda _: cache.obtain(KEY, make), range(6)))
    assert Disk().read(KEY.id) in entries
    assert os.listdir(Disk().staging) == []


def test_an_entry_that_shows_up_late_is_built_again_and_left_sound(make, monkeypatch):
    cache.obtain(KEY, make)
    with monkeypatch.context() as late:
        late.setattr("isotach.cache.store.get", lambda key: None)
        assert cache.obtain(KEY, make).files == FILES
    assert make.calls == 2
    assert Disk().read(KEY.id).files == FILES


def test_scratch_folders_go_with_their_owners(python, tmp_path):
    script = python.write(
        "scratch.py",
        """
        from isotach.cache import scratch
        print(scratch.folder(), flush=True)
        scratch.sweep()
        input()
        """,
    )
    live, killed = (python.start(script, TMPDIR=str(tmp_path)) for _ in range(2))
    folders = [Path(process.stdout.readline().strip()) for process in (live, killed)]
    killed.kill()
    killed.communicate()
    for path in folders:
        os.utime(path, (0, 0))
    python.start(script, TMPDIR=str(tmp_path)).communicate("\n")
    assert list(tmp_path.glob("isotach-*")) == folders[:1]
    live.communicate("\n")
    assert list(tmp_path.glob("isotach-*")) == []
