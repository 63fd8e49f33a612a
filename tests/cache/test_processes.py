"""Many processes on one cache, and builders that die."""

import shutil

import pytest

BUILDER = """
import ctypes, sys
from isotach.backends.cpu.build import Unit, build

kinds = {1: "runtime", 22: "kernel", 333: "kernel"}
units = [Unit(kind, "f", f"int f(void) {{ return {value}; }}") for value, kind in kinds.items()]
print("ready", flush=True)
input()
print(*[ctypes.CDLL(built.path).f() for built in build(units)])
"""

# Kills a forked builder just before its n-th file operation or compiler run, for every n.
KILLER = """
import ctypes, itertools, os, signal, sys
from isotach.backends.cpu import build, compiler
from isotach.cache import locks, manage

locks.PATIENCE_SECONDS = 1e9
units = [build.Unit("runtime", "f", "int f(void) { return 42; }")]
top = os.environ["ISOTACH_CACHE_DIR"]
EVENTS = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate", "fcntl.flock", "subprocess.Popen")

def build_until(step):
    events = itertools.count()
    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in EVENTS) and next(events) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
    build.build(units)
    os._exit(0)

for step in itertools.count():
    os.environ["ISOTACH_CACHE_DIR"] = f"{top}/{step}"
    if (child := os.fork()) == 0:
        build_until(step)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert not any(manage.verify().values()), step
    assert ctypes.CDLL(build.build(units)[0].path).f() == 42
    if status != -signal.SIGKILL:
        break
print(status, step)
"""


@pytest.fixture
def builder(python):
    return python.write("builder.py", BUILDER)


def test_sixteen_cold_processes_run_the_compiler_as_often_as_one(cc, python, builder, root):
    python.together(1, builder)
    alone = cc.runs()
    shutil.rmtree(root)
    assert [output for output, _ in python.together(16, builder)] == ["1 22 333"] * 16
    assert len(cc.runs()) <= len(alone)


def test_when_the_build_fails_all_report_it(cc, python, builder):
    cc.rewrite(before='case "$*" in *-shared*) sleep 1; echo "kernel.c:1: disk on fire" >&2; exit 1;; esac')
    for output, errors in python.together(8, builder):
        assert output == "" and "BuildError" in errors and "disk on fire" in errors
    assert len(cc.builds()) < 8 * 2


def test_ranks_with_separate_disks_build_for_themselves(python, builder, tmp_path):
    ranks = [python.start(builder, ISOTACH_CACHE_DIR=str(tmp_path / f"disk{n}")) for n in range(2)]
    assert [rank.communicate("go\n")[0] for rank in ranks] == ["ready\n1 22 333\n"] * 2
    first, second = ({path.parent.name for path in disk.rglob("*.so")} for disk in tmp_path.glob("disk*"))
    assert first == second and len(first) == 3


def test_a_builder_killed_at_each_step_leaves_no_partial_entry_and_no_lock(python, tmp_path):
    status, steps = map(int, python.run(python.write("killer.py", KILLER), TMPDIR=str(tmp_path)).split())
    assert status == 0 and steps > 20


def test_a_waiter_takes_over_from_an_owner_killed_while_its_compiler_runs_on(cc, python, builder, tmp_path):
    first, done = tmp_path / "first", tmp_path / "done"
    linger = f"kill -9 $PPID; for i in $(seq 1200); do [ -e {done} ] && break; sleep 0.1; done; exit 1"
    cc.rewrite(before=f'case "$*" in *-shared*) if mkdir {first} 2>&-; then {linger}; fi;; esac')
    results = python.together(3, builder, TMPDIR=str(tmp_path))
    done.touch()
    assert sorted(output for output, _ in results) == ["", "1 22 333", "1 22 333"]
