"""A C compiler and its flags."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

from isotach import cache, log
from isotach.backends.cpu import target
from isotach.cache.store import PROBE_KIND

INCLUDE = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "codegen", "include")
# Kernels arrive vectorised and optimised, so gcc has little to do. These passes take a third of its time.
_IDLE_PASSES = (
    *(
        "tree-pta",
        "dse",
        "tree-dse",
        "tree-bit-ccp",
        "tree-slsr",
        "tree-sink",
        "tree-reassoc",
        "tree-copy-prop",
    ),
    *(
        "ivopts",
        "ipa-pure-const",
        "ipa-reference",
        "shrink-wrap",
        "cprop-registers",
        "asynchronous-unwind-tables",
    ),
)
_QUICK_FLAGS = (
    *("-O1", "-fipa-ra", "-fira-algorithm=priority", "-fira-region=one", "-fcaller-saves"),
    "-ftrack-macro-expansion=0",
    *(f"-fno-{name}" for name in _IDLE_PASSES),
)
# Kernels get each of these that the compiler takes. gcc 7 lacks the first; the second needs no library.
OPTIONAL_FLAGS = (*["-mprefer-vector-width=512"] * (target.machine() == "x86_64"), "-fopenmp-simd")
RUNTIME_FLAGS = ("-O1",)
# The meaning of generated code rests on these, so they follow the user's flags and overrule them.
SEMANTIC_FLAGS = (
    "-fno-fast-math",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
)

_UNSAFE_FLAGS = (
    "-Ofast",
    "-ffast-math",
    "-funsafe-math-optimizations",
    "-fassociative-math",
    "-freciprocal-math",
    "-ffinite-math-only",
    "-fno-signed-zeros",
    "-fno-honor-",
    "-fapprox-func",
    "-fcx-limited-range",
    "-fsingle-precision-constant",
    "-ffp-contract=fast",
    "-ffp-contract=on",
    "-ffp-model=fast",
    "-ffp-model=aggressive",
    "-fdenormal-fp-math=p",
    "-mdaz-ftz",
    "-mfpmath=387",
)
# Variables that change which compiler a driver or a wrapper runs, or what that can link.
_STEERING = (
    "PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "LIBRARY_PATH",
    "CCC_OVERRIDE_OPTIONS",
    "DEVELOPER_DIR",
    "SDKROOT",
    "OMPI_CC",
    "MPICH_CC",
    "I_MPI_CC",
    "PE_ENV",
    "CRAY_CPU_TARGET",
    "LOADEDMODULES",
)

INSTALL_COMPILER = (
    "Install gcc or clang (apt install gcc, dnf install gcc, xcode-select --install), or set CC to one."
)
INSTALL_OPENMP = (
    "Use gcc (CC=gcc), or install clang's OpenMP library (apt install libomp-dev; on macOS, "
    "brew install gcc and set CC to it), then run `isotach doctor`."
)


class NoCompilerError(RuntimeError):
    """There is no C compiler. The message says so, and how to mend that."""


class Request(NamedTuple):
    """The compiler, flags and target that the environment asks for."""

    command: tuple[str, ...]
    extra_flags: tuple[str, ...]
    target: str

    def key(self, question: str) -> cache.Key:
        """The key under which an answer about this compiler, as it is now, is remembered."""
        parts = {name: os.environ[name] for name in _STEERING if name in os.environ}
        parts |= {
            "question": question,
            "command": shlex.join(self.command),
            "files": "\n".join(map(stamp, programs_in(self.command))),
            "flags": shlex.join([*self.extra_flags, *target.flags_for(self.target)]),
            "processor": target.host().signature,
            "isotach": cache.source_digest(),
        }
        return cache.Key(PROBE_KIND, parts)


class Toolchain(NamedTuple):
    request: Request
    version: str
    identity: str
    cpu: str
    cpu_flags: tuple[str, ...]
    needs: tuple[str, ...]
    openmp: bool

    @property
    def own_flags(self) -> tuple[str, ...]:
        """The kernel flags that only this family of compilers takes."""
        is_quick = self.version.startswith("gcc ") and "avx2" in self.needs
        return _QUICK_FLAGS if is_quick else ("-O2", "-ftree-vectorize")

    def needs_for(self, kind: str) -> tuple[str, ...]:
        """What a machine must have to load a unit of this kind."""
        if kind == "kernel" or chooses_cpu(self.request):
            return self.needs
        return (target.platform(),)

    def parts(self, kind: str) -> dict[str, str]:
        """The toolchain's share in the key of a unit of this kind."""
        parts = {"compiler": self.identity, "target": " ".join(self.needs_for(kind))}
        if kind == "kernel":
            parts["compiler"] = " ".join([self.identity, *self.own_flags])
            parts["target"] = f"{self.cpu}: {parts['target']}"
            parts["OpenMP"] = "yes" if self.openmp else "no"
        return parts

    def command(self, kind: str, flags: Sequence[str], source: str, output: str) -> list[str]:
        if kind == "kernel":
            own = ["-I", INCLUDE, *self.cpu_flags, *self.own_flags, *["-fopenmp"] * self.openmp]
        else:
            own = ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
        files = ["-x", "c", source, "-o", output]  # CC may be a C++ driver.
        return [*self.request.command, *own, *flags, "-pipe", "-shared", "-fPIC", *files, "-lm"]


def flags(kind: str, fma: bool = False) -> list[str]:
    """The flags for a unit that are the same for every compiler and processor."""
    # Compilers contract only from -O2 on.
    level = RUNTIME_FLAGS if kind != "kernel" else ("-O2",) * fma
    return [*level, *words_of("ISOTACH_CFLAGS"), *SEMANTIC_FLAGS, f"-ffp-contract={'fast' if fma else 'off'}"]


def openmp_key(asked: Request, identity: str) -> cache.Key:
    """OpenMP is taken to work until a trial, kept under this key, shows that it does not."""
    # Installing a library rewrites the loader's index, and so brings a new trial.
    return asked.key(f"OpenMP with {identity}, {stamp('/etc/ld.so.cache')}")


def chooses_cpu(asked: Request) -> bool:
    """Whether the user's own flags may widen the instruction set."""
    return any(word.startswith("-m") for word in (*asked.command[1:], *asked.extra_flags))


def programs_in(command: Sequence[str]) -> list[str]:
    """The files that a command such as `ccache gcc` or `sh wrapper.sh` is made of."""
    words = [word for word in command if not word.startswith("-")]
    scripts = [word for word in words if word.endswith((".sh", ".py")) and os.path.isfile(word)]
    return [path for word in words if (path := word if word in scripts else which(word))]


def stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} is absent"
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


def which(program: str) -> str | None:
    for folder in [""] if os.sep in program else os.get_exec_path():
        path = os.path.join(folder, program)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    return None


def words_of(variable: str) -> list[str]:
    """The words of a variable, without flags that would change results."""
    text = os.environ.get(variable, "")
    if variable == "CC" and os.sep in text and os.path.isfile(text):
        return [text]  # A path may hold spaces.
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"{variable}={text!r} cannot be split into words: {error}") from None
    if unsafe := [word for word in words if word.startswith(_UNSAFE_FLAGS)]:
        log.warn_once(
            f"{variable} {unsafe}",
            f"Isotach ignores {' '.join(unsafe)} in {variable}, because fast-math flags change results. "
            "Pass fma=True to allow fused multiply-add.",
        )
    return [word for word in words if word not in unsafe]
