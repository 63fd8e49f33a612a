"""Running the C compiler. Imported only when the cache misses."""

from __future__ import annotations

import os
import re
import shlex
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isotach.backends.cpu import affinity, target, toolchain
from isotach.backends.cpu.toolchain import NoCompilerError, Request, Toolchain
from isotach.cache import scratch
from isotach.cache.keys import checksum
from isotach.errors import BuildError

_OPENMP_TRIAL = """
int threads(void) {
  int count = 0;
#pragma omp parallel reduction(+ : count)
  count += 1;
  return count;
}
"""
_FAST_MATH_MACROS = (
    "__FAST_MATH__",
    "__FINITE_MATH_ONLY__",
    "__ASSOCIATIVE_MATH__",
    "__RECIPROCAL_MATH__",
    "__NO_SIGNED_ZEROS__",
)
# A compiler lives so briefly that growing its heap page by page takes a twentieth of its time.
_FEWER_PAGE_FAULTS = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16000000"
_OLDEST_GCC = 7
_OUTPUT_SHOWN = 4000


def compile_source(tools: Toolchain, kind: str, flags: Sequence[str], source: str, name: str) -> bytes:
    """The shared object that `source` compiles to."""
    folder = os.path.join(scratch.folder(), scratch.unique_name())
    source_path, output_path = os.path.join(folder, f"{kind}.c"), os.path.join(folder, f"{kind}.so")
    command = tools.command(kind, flags, source_path, output_path)
    try:
        os.mkdir(folder)
        Path(source_path).write_bytes(source.encode())
        result = _run(command)
        if result.returncode != 0:
            raise BuildError(_report(f"The C compiler failed on {kind} {name!r}", result))
        binary = Path(output_path).read_bytes() if os.path.isfile(output_path) else b""
        if not _is_whole(binary):
            raise BuildError(_report(f"The C compiler wrote no whole library for {kind} {name!r}", result))
        return binary
    except OSError as error:
        raise BuildError(f"Cannot compile {kind} {name!r} in {folder}: {error}") from error
    finally:
        scratch.remove(folder)


def _is_whole(binary: bytes) -> bool:
    """A checksum would vouch for ever for a file that was already cut short, and loading one crashes."""
    if len(binary) >= 64 and binary.startswith(b"\x7fELF\x02\x01"):
        sections_at, section_size, sections = struct.unpack_from("<Q10xHH", binary, 0x28)
        return bool(sections_at + section_size * sections <= len(binary))
    return len(binary) >= 64


def compile_openmp_trial(tools: Toolchain) -> bytes:
    """A library whose `threads()` counts the threads of a parallel region."""
    return compile_source(tools, "kernel", toolchain.flags("kernel"), _OPENMP_TRIAL, "OpenMP trial")


def openmp_works(tools: Toolchain) -> bool:
    """Try a small parallel program. Raises BuildError if it fails without OpenMP too."""
    try:
        compile_openmp_trial(tools._replace(openmp=True))
    except BuildError:
        compile_openmp_trial(tools._replace(openmp=False))
        return False
    return True


def examine(asked: Request) -> dict[str, Any]:
    """Learn from the preprocessor what the compiler is, and what its target resolves to.

    For one that works but cannot build our code, the fact "unsuitable" says why.
    """
    cpu_flags, result = _accepted_flags(asked)
    rejection = ""
    if result.returncode != 0:
        rejection = _report("The C compiler rejects Isotach's flags", _without_chatter(result))
        result = _preprocess(asked, ["-v"])
        if result.returncode != 0:
            raise _unusable(asked, result)
    macros = dict(re.findall(r"^#define (\w+) (.*)$", result.stdout, re.MULTILINE))
    # With -v a driver shows the command of the compiler proper, even through a wrapper.
    inner = re.search(r'^ +"?(/[^"\n]*?)"? (?:-E|-cc1) .*$', result.stderr, re.MULTILINE)
    behind = {inner[1]: toolchain.stamp(inner[1])} if inner else {}
    if reason := rejection or _objection(asked, macros):
        return {"unsuitable": reason, "behind": behind}
    cpus = re.findall(r"(?:-march=|-mcpu=|-target-cpu )([\w.-]+)", inner[0] if inner else "")
    version = _version(macros)
    builds = checksum(b"".join(map(_fingerprint, [*toolchain.programs_in(asked.command), *behind])))
    options = [word for word in asked.command[1:] if not toolchain.programs_in([word])]
    options += os.environ.get("CCC_OVERRIDE_OPTIONS", "").split()
    native = asked.target == "native" and not toolchain.chooses_cpu(asked)
    return {
        "version": version,
        "identity": " ".join([version, *options, f"(build {builds[:16]})"]),
        "behind": behind,
        "cpu": cpus[-1] if cpus else asked.target,
        "cpu_flags": list(cpu_flags),
        "needs": list(target.needs_of(macros, native)),
    }


def _accepted_flags(asked: Request) -> tuple[Sequence[str], subprocess.CompletedProcess[str]]:
    """The target's flags and the optional ones that the compiler takes, and its answer to them."""

    def attempt(flags: Sequence[str]) -> subprocess.CompletedProcess[str]:
        return _preprocess(asked, [*flags, *toolchain.flags("kernel"), "-v", "-dM", "-x", "c"])

    chosen = target.flags_for(asked.target)
    if (result := attempt(everything := (*chosen, *toolchain.OPTIONAL_FLAGS))).returncode == 0:
        return everything, result
    result = attempt(chosen)
    if result.returncode != 0 and asked.target == "native" and re.search("error.*native", result.stderr):
        result = attempt(chosen := ())
    if result.returncode == 0:
        chosen += tuple(flag for flag in toolchain.OPTIONAL_FLAGS if attempt([flag]).returncode == 0)
    return chosen, result


def _preprocess(asked: Request, flags: Sequence[str]) -> subprocess.CompletedProcess[str]:
    # Only gcc's kin take a file that is not named *.c.
    empty = scratch.private_copy("empty.c", b"")
    try:
        return _run([*asked.command, "-E", *flags, empty])
    except OSError as error:
        raise NoCompilerError(
            f"The C compiler {asked.command[0]} cannot be run: {error.strerror}. {toolchain.INSTALL_COMPILER}"
        ) from None


def _unusable(asked: Request, result: subprocess.CompletedProcess[str]) -> Exception:
    """Tell a stand-in for a compiler (`false`, an empty wrapper, Apple's stub) from one that fails."""
    program = asked.command[0]
    if os.path.basename(program) == "false" or result.returncode == 127 or "xcode-select" in result.stderr:
        return NoCompilerError(f"No C compiler was found: {program} is not one. {toolchain.INSTALL_COMPILER}")
    report = _report("The C compiler failed on an empty file", _without_chatter(result))
    return BuildError(f"{report}\nHint: check CC.")


def _without_chatter(result: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    """Of all that -v prints, keep the complaints."""
    if complaints := re.findall(r"^.*(?:error|note):.*$", result.stderr, re.MULTILINE):
        result.stderr = "\n".join(complaints)
    return result


def _objection(asked: Request, macros: dict[str, str]) -> str:
    """Why a compiler that takes the flags cannot build our code, if it cannot."""
    compiler = f"The C compiler {shlex.join(asked.command)}"
    if "__clang__" not in macros and int(macros.get("__GNUC__", 0)) < _OLDEST_GCC:
        return f"{compiler} lacks the extensions of gcc {_OLDEST_GCC} and clang."
    active = [name for name in _FAST_MATH_MACROS if macros.get(name, "0") != "0"]
    if macros.get("__FLT_EVAL_METHOD__") in ("1", "2"):
        active.append("__FLT_EVAL_METHOD__")
    if active:
        return (
            f"{compiler} insists on fast-math or excess precision (it sets {', '.join(active)}), which "
            "would change results. Take that flag out of its wrapper."
        )
    return ""


def _version(macros: dict[str, str]) -> str:
    if "__clang_version__" in macros:
        return "clang " + macros["__clang_version__"].strip('" ')
    imitates_gcc = "__INTEL_COMPILER" in macros or "__NVCOMPILER" in macros
    return ("gcc " if "__GNUC__" in macros and not imitates_gcc else "") + macros.get(
        "__VERSION__", "unknown"
    ).strip('" ')


def _fingerprint(path: str) -> bytes:
    """Tells builds of a program apart, wherever they lie. The head of a binary holds its build id."""
    try:
        with open(path, "rb") as file:
            return f"{os.path.getsize(path)}:".encode() + file.read(1 << 20)
    except OSError:
        return os.fsencode(toolchain.stamp(path))


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    environment = {
        "GLIBC_TUNABLES": _FEWER_PAGE_FAULTS,
        **os.environ,
        "TMPDIR": scratch.folder(),
        "LC_ALL": "C",
    }
    if "san." in environment.get("LD_PRELOAD", ""):
        del environment["LD_PRELOAD"]  # A sanitizer is meant for the kernels, not for the compiler.
    with affinity.unbound():
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
        )


def _report(headline: str, result: subprocess.CompletedProcess[str]) -> str:
    output = (result.stderr.strip() or result.stdout.strip())[:_OUTPUT_SHOWN]
    return f"{headline} (exit status {result.returncode}):\n  {shlex.join(result.args)}\n{output}".rstrip()
