"""What this processor can run, and what a compiler's output will need."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from isotach.cache.keys import checksum

# Predefined macros, and what Linux calls the feature. Extensions that a compiler uses only through
# intrinsics (AES, SGX, ...) are left out: virtual machines often hide them, and kernels never use them.
_FEATURES = {
    "__SSE3__": "pni",
    "__SSSE3__": "ssse3",
    "__SSE4_1__": "sse41",
    "__SSE4_2__": "sse42",
    "__SSE4A__": "sse4a",
    "__POPCNT__": "popcnt",
    "__LZCNT__": "abm",
    "__MOVBE__": "movbe",
    "__BMI__": "bmi1",
    "__BMI2__": "bmi2",
    "__ADX__": "adx",
    "__TBM__": "tbm",
    "__F16C__": "f16c",
    "__FMA__": "fma",
    "__FMA4__": "fma4",
    "__XOP__": "xop",
    "__GFNI__": "gfni",
    "__APX_F__": "apx",
    "__ARM_FEATURE_ATOMICS": "atomics",
    "__ARM_FEATURE_QRDMX": "asimdrdm",
    "__ARM_FEATURE_DOTPROD": "asimddp",
    "__ARM_FEATURE_COMPLEX": "fcma",
    "__ARM_FEATURE_RCPC": "lrcpc",
    "__ARM_FEATURE_FRINT": "frint",
    "__ARM_FEATURE_FP16_VECTOR_ARITHMETIC": "asimdhp",
    "__ARM_FEATURE_MATMUL_INT8": "i8mm",
    "__ARM_FEATURE_SHA3": "sha3",
    "__ARM_FEATURE_MOPS": "mops",
    "__ARM_FEATURE_CSSC": "cssc",
    "__ARM_FEATURE_SVE": "sve",
    "__ARM_FEATURE_SVE2": "sve2",
}
_MACOS_X86_NAMES = {"sse3": "pni", "avx10": "avx", "lzcnt": "abm"}  # "AVX1.0" is plain AVX.
_MACOS_ARM_NAMES = {
    "LSE": "atomics",
    "RDM": "asimdrdm",
    "DotProd": "asimddp",
    "FCMA": "fcma",
    "LRCPC": "lrcpc",
    "FRINTTS": "frint",
    "FP16": "asimdhp",
    "I8MM": "i8mm",
    "SHA3": "sha3",
    "CSSC": "cssc",
}
_MODEL_FIELDS = ("model name", "cpu", "uarch", "CPU implementer", "CPU part")


class Processor(NamedTuple):
    model: str
    features: tuple[str, ...]

    @property
    def signature(self) -> str:
        """A feature that only processors just like this one have."""
        return "cpu:" + checksum(" ".join([self.model, *self.features]).encode())[:12]


def machine() -> str:
    name = os.uname().machine
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def platform() -> str:
    return f"{sys.platform}-{machine()}"


@functools.cache
def host() -> Processor:
    model, features = _macos_processor() if sys.platform == "darwin" else _linux_processor()
    return Processor(model or machine(), tuple(sorted(features)))


def lacking(needs: Iterable[str]) -> list[str]:
    """Those of a binary's needs that this machine does not meet."""
    processor = host()
    present = {platform(), processor.signature, *processor.features}
    return [need for need in needs if need not in present]


def flags_for(target: str) -> tuple[str, ...]:
    """The compiler flags for "native", or for a processor by the compiler's name for it."""
    if machine() == "x86_64":
        return (f"-march={target}",)
    return (f"-march={target}" if target.startswith(("armv", "rv64")) else f"-mcpu={target}",)


def needs_of(macros: Mapping[str, str], native: bool) -> tuple[str, ...]:
    """What code needs that was compiled under these macros; `native` if they describe this very CPU."""
    needs = sorted({_feature(macro) for macro in macros} - {""})
    unlisted = lacking(needs)
    if native and (unlisted or machine() not in ("x86_64", "aarch64")):
        # The compiler sees features here that the system does not list, so only a twin is known to suit.
        needs = [need for need in needs if need not in unlisted] + [host().signature]
    return (platform(), *needs)


def _feature(macro: str) -> str:
    if macro.startswith("__AVX") and not macro.startswith("__AVX10"):  # AVX10 implies its AVX-512 parts.
        return _plain(macro)
    return _FEATURES.get(macro, "")


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace(".", "")


def _linux_processor() -> tuple[str, list[str]]:
    fields: dict[str, str] = {}
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            for line in lines:
                label, colon, value = line.partition(":")
                if not colon and fields:
                    break  # The first core will do; listing hundreds is slow.
                fields[label.strip()] = value.strip()
    except OSError:
        pass
    model = " ".join(fields[label] for label in _MODEL_FIELDS if label in fields)
    features = fields.get("flags") or fields.get("Features") or fields.get("isa", "")
    return model, [_plain(name) for name in features.split()]


def _macos_processor() -> tuple[str, list[str]]:
    import ctypes

    def sysctl(name: str) -> str:
        buffer = ctypes.create_string_buffer(4096)
        size = ctypes.c_size_t(len(buffer))
        ctypes.CDLL(None).sysctlbyname(name.encode(), buffer, ctypes.byref(size), None, ctypes.c_size_t(0))
        return buffer.value.decode(errors="replace")

    lists = [sysctl(f"machdep.cpu.{name}") for name in ("features", "leaf7_features", "extfeatures")]
    features = [_MACOS_X86_NAMES.get(name, name) for name in _plain(" ".join(lists)).split()]
    features += [ours for name, ours in _MACOS_ARM_NAMES.items() if sysctl(f"hw.optional.arm.FEAT_{name}")]
    return sysctl("machdep.cpu.brand_string"), features
