"""Building C through the cache, with compiler runs counted by a wrapper."""

import ctypes
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from isotach import cache
from isotach.backends.cpu import build as build_module
from isotach.backends.cpu import discovery, target
from isotach.backends.cpu.build import NoCompilerError, Unit, build, fetch, is_built, toolchain_parts
from isotach.cache import manage
from isotach.errors import BuildError, CacheMissError, IsotachWarning

x86_only = pytest.mark.skipif(target.machine() != "x86_64", reason="names x86-64 targets")
REFUSE_OPENMP = 'case "$*" in *-fopenmp*) echo "unsupported option" >&2; exit 1;; esac'
ARITHMETIC = "double answer(double a, double b, double c) { return a * b + c; }"


def unit(value=42, kind="kernel", name="answer"):
    return Unit(kind, name, f"int answer(void) {{\n  return {value};\n}}\n")


def answer(built):
    return ctypes.CDLL(built.path).answer()


def rounding_error(built):
    function = ctypes.CDLL(built.path).answer
    function.argtypes, function.restype = [ctypes.c_double] * 3, ctypes.c_double
    return function(0.1, 10.0, -1.0)


@pytest.fixture
def remove_compiler(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("CC", str(tmp_path / "no-such-cc"))


@pytest.fixture
def old_cpu(monkeypatch):
    return lambda: monkeypatch.setattr(target, "host", lambda: target.Processor("old", ("sse", "sse2")))


@pytest.mark.filterwarnings("ignore:.*has no OpenMP")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_both_compilers_build_and_fuse_only_on_request(compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    monkeypatch.setenv("CC", f"{compiler} -DUNUSED='a b'")
    plain, fused = build([Unit("kernel", "f", ARITHMETIC), Unit("kernel", "f", ARITHMETIC, fma=True)])
    assert rounding_error(plain) == 0.0
    if "fma" in target.host().features or target.machine() == "aarch64":
        assert rounding_error(fused) == 2.0**-54


def test_equal_units_compile_once_after_one_probe(cc):
    built = build([unit(1), unit(2), unit(1, name="twin"), unit(3, "runtime")])
    assert [answer(each) for each in built] == [1, 2, 1, 3]
    assert built[0].key == built[2].key
    runs = cc.runs()
    if discovery.current().openmp:
        assert len(runs) == 4
    (runtime,) = [run for run in runs if "runtime.c" in run]
    assert "-O1" in runtime and "openmp" not in runtime and "native" not in runtime


def test_misses_compile_side_by_side(cc, tmp_path, monkeypatch):
    monkeypatch.setattr(build_module, "cores", lambda: 2)
    build([unit(0)])
    order = tmp_path / "order"
    meet = f'[ "$(wc -l < {order})" -ge 2 ] && break; sleep 0.05'
    record = f'for a; do case $a in *.c) grep return "$a" >> {order};; esac; done'
    cc.rewrite(before=f'case "$*" in *-shared*) {record}; for i in $(seq 600); do {meet}; done;; esac')
    build([unit(value) for value in (1, 333, 22)])
    assert sorted(order.read_text().split()[:4]) == ["1;", "333;", "return", "return"]


def test_a_second_process_runs_no_compiler_and_imports_little(cc, python):
    keys = [each.key for each in build([unit(), unit(7, "runtime")])]
    cc.runs()
    script = python.write(
        "warm.py",
        """
        import ctypes, sys
        import isotach
        before = dict(sys.modules)
        from isotach.backends.cpu.build import fetch
        print(*[ctypes.CDLL(each.path).answer() for each in fetch(sys.argv[1:])])
        heavy = "filelock rich subprocess tarfile concurrent logging tempfile difflib shutil".split()
        assert not [name for name in heavy if name in sys.modules and name not in before]
        """,
    )
    assert python.run(script, *keys) == "42 7"
    assert cc.runs() == []


def test_fetch_finds_only_what_the_present_toolchain_built(cc):
    keys = [each.key for each in build([unit(1), unit(2)])]
    assert [each.key for each in fetch(keys)] == keys
    cc.rewrite(after="-O0")
    assert fetch(keys) == [None, None]
    build([unit(1)])
    assert fetch(keys)[1] is None
    assert fetch(keys[:1])[0].key not in keys
    assert is_built([unit(1)]) and not is_built([unit(1), unit(2)])
    assert fetch(["../nonsense"]) == [None]


def test_each_file_of_the_cache_damaged_in_turn(cc, root, damage):
    build([unit()])
    files = sorted(path for path in root.rglob("*") if path.is_file())
    assert len(files) >= 4
    for path in files:
        cc.runs()
        damage(path)
        assert answer(build([unit()])[0]) == 42
        assert cc.runs(), path
        assert not any(manage.verify().values())


def test_a_loaded_library_survives_damage_to_the_cache(root):
    library = ctypes.CDLL(build([unit(5)])[0].path)
    next(root.rglob("kernel.so")).write_bytes(b"")
    manage.clear()
    assert library.answer() == 5


@pytest.mark.parametrize(
    ("change", "explanation"),
    [
        (lambda cc, patch: patch.setenv("ISOTACH_CFLAGS", "-g"), r"(?s)differs in flags\n.*\+ .* -g "),
        (lambda cc, patch: patch.setenv("CC", f"{cc.path} -D X"), r"(?s)differs in compiler\n.*-D X"),
        (lambda cc, patch: cc.rewrite(after="-O0"), "differs in compiler\n"),
        (lambda cc, patch: patch.setattr(cache, "source_digest", lambda: "new"), "in Isotach's own source\n"),
        pytest.param(
            lambda cc, patch: patch.setenv("ISOTACH_TARGET", "x86-64"),
            r"(?s)differs in (compiler, )?target\n.*\+ x86-64",  # gcc has flags of its own for AVX-512
            marks=x86_only,
        ),
    ],
)
def test_a_changed_toolchain_rebuilds_and_is_named(cc, monkeypatch, change, explanation):
    (before,) = build([unit()])
    change(cc, monkeypatch)
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    cc.runs()
    with pytest.raises(CacheMissError, match=explanation):
        build([unit()])
    assert cc.builds() == []
    monkeypatch.delenv("ISOTACH_CACHE_MODE")
    (after,) = build([unit()])
    assert cc.builds() and after.key != before.key and answer(after) == 42


def test_a_touched_compiler_is_examined_again_but_builds_nothing(cc):
    build([unit()])
    cc.runs()
    os.utime(cc.path, (1, 1))
    build([unit()])
    (probe,) = cc.runs()
    assert "-shared" not in probe


def test_an_upgrade_behind_an_unchanged_wrapper_rebuilds(cc, tmp_path):
    inner = tmp_path / "cc1"
    inner.write_text("version 1")
    cc.rewrite(before=f'echo " {inner} -E -march=some" >&2')
    (before,) = build([unit()])
    inner.write_text("version 2.0")
    (after,) = build([unit()])
    assert after.key != before.key
    cc.runs()
    assert build([unit()])[0].key == after.key
    assert cc.runs() == []


def test_plans_depend_on_flags_but_need_no_compiler(monkeypatch, remove_compiler):
    parts = toolchain_parts()
    remove_compiler()
    assert toolchain_parts() == parts
    monkeypatch.setenv("ISOTACH_CFLAGS", "-g")
    assert toolchain_parts() != parts


def test_binaries_do_not_depend_on_where_they_are_built(tmp_path, monkeypatch):
    (first,) = build([unit()])
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.chdir(tmp_path)
    (second,) = build([unit(name="other")])
    assert first.key == second.key
    assert Path(first.path).read_bytes() == Path(second.path).read_bytes()


@pytest.mark.parametrize("variable", ["ISOTACH_CFLAGS", "CC"])
def test_fast_math_flags_are_dropped_aloud(cc, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{os.environ.get(variable, '')} -Ofast -ffp-contract=fast -ffast-math")
    with pytest.warns(IsotachWarning, match=f"ignores -Ofast .* in {variable}"):
        (built,) = build([Unit("kernel", "f", ARITHMETIC)])
    assert rounding_error(built) == 0.0
    assert not any("-Ofast" in run or " -ffast-math" in run for run in cc.runs())


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"after": "-ffast-math"}, "insists on fast-math"),
        ({"after": "-U__GNUC__ -U__clang__"}, "lacks the extensions of gcc 7"),
        ({"before": 'case "$*" in *-fwrapv*) echo "Unknown switch" >&2; exit 1;; esac'}, "Unknown switch"),
    ],
)
def test_an_unsuitable_compiler_gives_way_to_a_usual_one(cc, monkeypatch, flaw, reason):
    cc.rewrite(**flaw)
    with pytest.warns(IsotachWarning, match=f"(?s)in place of {cc.path}.*{reason}"):
        assert answer(build([unit()])[0]) == 42
    assert cc.builds() == []
    assert answer(build([unit(43)])[0]) == 43
    assert cc.runs() == []
    monkeypatch.setattr(discovery, "_USUAL_COMPILERS", ("no-such-cc", "false"))
    with pytest.raises(BuildError, match=reason):
        build([unit(44)])


def test_a_driver_for_cpp_builds_c(monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("no c++")
    monkeypatch.setenv("CC", "c++")
    assert answer(build([unit()])[0]) == 42


def test_without_openmp_there_is_one_warning_and_it_is_remembered(cc):
    cc.rewrite(before=REFUSE_OPENMP)
    with pytest.warns(IsotachWarning, match="one thread.*libomp") as caught:
        assert [answer(each) for each in build([unit(1), unit(2)])] == [1, 2]
    assert len(caught) == 1
    cc.runs()
    assert [answer(each) for each in build([unit(1), unit(3)])] == [1, 3]
    assert len(cc.runs()) == 1


def test_one_failure_is_not_taken_for_a_lack_of_openmp(cc, tmp_path):
    flag = tmp_path / "failed"
    cc.rewrite(
        before=f'case "$*" in *-shared*) mkdir {flag} 2>&- && echo "out of memory" >&2 && exit 1;; esac'
    )
    if subprocess.run(["cc", "-fopenmp", "-E", "-x", "c", os.devnull], capture_output=True).returncode:
        pytest.skip("no OpenMP")
    with pytest.raises(BuildError, match="out of memory"):
        build([unit()])
    with warnings.catch_warnings(action="error"):
        assert answer(build([unit()])[0]) == 42


def test_a_compile_error_names_the_unit_and_stores_nothing():
    with pytest.raises(BuildError, match=r"(?s)kernel 'broken'.*undeclared"):
        build([unit("nonsense", name="broken")])
    assert manage.listing("kernel") == []


def test_output_cut_short_is_never_stored(cc):
    output = 'for a; do case $a in *.so) head -c 4000 "$a" > "$a.cut"; mv "$a.cut" "$a"; exit 0;; esac; done'
    cc.rewrite(before=f'case "$*" in *-shared*) cc "$@"; {output};; esac')
    if sys.platform != "linux":
        pytest.skip("reads ELF headers")
    with pytest.raises(BuildError, match="no whole library"):
        build([unit(kind="runtime")])
    assert manage.listing("runtime") == []


@pytest.mark.parametrize("setting", [{"CC": "no-such-cc"}, {"CC": "false"}, {"CC": "", "PATH": "/nowhere"}])
def test_without_a_compiler_stored_entries_serve(monkeypatch, setting):
    (stored,) = build([unit()])
    for name, value in setting.items():
        monkeypatch.setenv(name, value)
    assert answer(build([unit()])[0]) == answer(fetch([stored.key])[0]) == 42
    with pytest.raises(NoCompilerError, match="Install gcc or clang"):
        build([unit(43)])
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    assert answer(build([unit()])[0]) == 42
    with pytest.raises(CacheMissError, match=r"(?s)- return 42;.*\+ return 43;"):
        build([unit(43)])


def test_without_a_compiler_other_flags_do_not_serve(remove_compiler):
    build([unit()])
    remove_compiler()
    with pytest.raises(NoCompilerError):
        build([unit()._replace(fma=True)])


def test_a_broken_compiler_is_an_error_not_a_fallback(cc):
    cc.rewrite(before='echo "licence expired" >&2; exit 1')
    with pytest.raises(BuildError, match="licence expired"):
        build([unit()])


@x86_only
def test_code_for_another_cpu_is_built_but_never_loaded(monkeypatch, old_cpu, remove_compiler):
    old_cpu()
    monkeypatch.setenv("ISOTACH_TARGET", "haswell")
    kernel, runtime = build([unit(), unit(7, "runtime")])
    assert answer(runtime) == 7
    with pytest.raises(BuildError, match=r"haswell.*lacks .*avx2"):
        answer(kernel)
    remove_compiler()
    assert fetch([kernel.key]) == [None]
    with pytest.raises(NoCompilerError, match=r"haswell.*lacks .*avx2"):
        build([unit()])


@x86_only
def test_each_cpu_gets_the_best_entry_that_suits_it(monkeypatch, old_cpu, remove_compiler):
    (native,) = build([unit()])
    monkeypatch.setenv("ISOTACH_TARGET", "x86-64")
    (baseline,) = build([unit()])
    remove_compiler()
    assert build([unit()])[0].key == native.key
    old_cpu()
    assert build([unit()])[0].key == baseline.key


@x86_only
def test_features_switched_on_by_flags_are_needed_too(monkeypatch, old_cpu):
    old_cpu()
    monkeypatch.setenv("ISOTACH_CFLAGS", "-mavx2")
    with pytest.raises(BuildError, match=r"lacks .*avx2"):
        answer(build([unit(kind="runtime")])[0])


def test_a_bad_target_is_named(monkeypatch):
    monkeypatch.setenv("ISOTACH_TARGET", "abacus")
    with pytest.raises(BuildError, match=r"(?s)abacus.*ISOTACH_TARGET"):
        build([unit()])


def test_arm_targets(monkeypatch):
    monkeypatch.setattr(target, "machine", lambda: "aarch64")
    monkeypatch.setattr(target, "host", lambda: target.Processor("N1", ("asimd", "atomics")))
    assert target.flags_for("native") == ("-mcpu=native",)
    assert target.flags_for("armv8.2-a+sve") == ("-march=armv8.2-a+sve",)
    macros = {"__ARM_FEATURE_SVE": "1", "__ARM_FEATURE_ATOMICS": "1", "__aarch64__": "1"}
    assert target.lacking(target.needs_of(macros, native=False)) == ["sve"]
    assert target.lacking(["plan9-x86_64"]) == ["plan9-x86_64"]
    # What only the compiler sees in this CPU binds the code to CPUs just like it.
    needs = target.needs_of(macros, native=True)
    assert target.lacking(needs) == []
    monkeypatch.setattr(target, "host", lambda: target.Processor("other", ("asimd", "atomics")))
    assert target.lacking(needs) != []
