"""Programs in Fortran and C that link to exported libraries."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from examples import moist_transport_export
from tests.export.support import build, needs_fortran, run

HERE = Path(__file__).parent
FORTRAN = ("gfortran", "-std=f2018", "-fopenmp", "-fcheck=bounds", "-ffpe-trap=invalid,zero,overflow")
SANITIZE = "-fsanitize=address"


@pytest.fixture(scope="module")
def moist(tmp_path_factory):
    """One build under AddressSanitizer serves both hosts."""
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    folder = tmp_path_factory.mktemp("moist")
    moist_transport_export.main(folder, (13, 9), 7, 50)
    run("make", "-C", folder, "CC=gcc", f"CFLAGS=-O1 {SANITIZE}", "libmoist.a")
    return folder


@needs_fortran
def test_the_fortran_example_has_pythons_bits(moist):
    example = HERE.parents[1] / "examples" / "moist_transport.f90"
    run(*FORTRAN, SANITIZE, "moist.f90", example, "libmoist.a", "-o", "cloud", cwd=moist)
    # Fortran does not free the main program's arrays.
    printed = run(moist / "cloud", moist / "air.bin", env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"})
    assert "every bit is as in Python" in printed


def test_c_has_pythons_bits_under_a_sanitizer(moist):
    run("gcc", SANITIZE, "-fopenmp", "-I.", HERE / "host.c", "libmoist.a", "-lm", "-o", "host", cwd=moist)
    run(moist / "host", moist / "air.bin")


@it.program
def ratios(a, b):
    b[...] = np.where(a > 0.0, 1.0 / a, -1.0)


@it.program
def awkward(size, status, int, d):
    size *= status
    return d["x */ '\"??/\\"].sum() + d["X"].sum() if int else np.float64(0.0)


@needs_fortran
def test_two_libraries_under_traps_and_threads(tmp_path):
    a = np.ones((3, 3, 3), order="F")
    build(ratios, (a, a.copy("F")), tmp_path / "ratios", "ratios")
    tables = {"x */ '\"??/\\": np.ones(2), "X": np.ones(2)}
    build(awkward, (np.ones(3, np.float32), 2, True, tables), tmp_path / "awkward", "awkward")
    sources = "ratios/ratios.f90", "awkward/awkward.f90", HERE / "host.f90"
    libraries = "ratios/libratios.a", "awkward/libawkward.a"
    run(*FORTRAN, *sources, *libraries, "-o", "host", cwd=tmp_path)
    printed = run(tmp_path / "host", env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert printed == "1 'a' and 'b' share memory, and one is written\n"


@needs_fortran
@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_cmake(tmp_path):
    it.export(ratios, (np.ones(3), np.ones(3)), tmp_path / "ratios")
    (tmp_path / "main.f90").write_text(
        "use ratios\nreal(c_double) :: b(2)\ninteger :: status\n"
        "call ratios_run([4d0, 0d0], b, status)\nprint '(i0, 2f6.2)', status, b\nend\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(host Fortran)\nadd_subdirectory(ratios)\n"
        "add_executable(host main.f90)\ntarget_link_libraries(host ratios)\n"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "host").split() == ["0", "0.25", "-1.00"]


@it.callback
def wrap(q, width):
    q[:width] = q[-2 * width : -width]


@it.callback
def everywhere(part) -> float:
    return 2.0 * float(part)


@it.program
def ring(state, steps):
    for _ in range(steps):
        wrap(state.q, 1)
        state.new[1:] = 0.5 * (state.q[1:] + state.q[:-1])
        state.q, state.new = state.new, state.q
        state.time += 0.25
    return everywhere(float(state.q.sum())) + state.time


@needs_fortran
def test_the_hosts_procedures_stand_for_callbacks(tmp_path):
    example = SimpleNamespace(q=np.ones((5, 3), order="F"), new=np.ones((5, 3), order="F"), time=0.0)
    build(ring, (example, 1), tmp_path, "ring")
    run(*FORTRAN, "ring.f90", HERE / "ring.f90", "libring.a", "-o", "host", cwd=tmp_path)
    store = (np.arange(1.0, 49.0) ** 2).reshape(24, 2, order="F")
    state = SimpleNamespace(q=store[::2].copy(), new=np.zeros((12, 2)), time=0.0)
    total = ring(state, 3)
    store[::2] = state.q
    expected = [total, state.time, *store.ravel("F"), *state.new.ravel("F")]
    assert list(map(float, run(tmp_path / "host").split())) == expected
