"""The instruction sets that kernels are compiled for, and the choice of one for this process.

On x86-64 they are the levels of the System V psABI, two of which also come with VNNI, the
instructions that multiply and add four pairs of bytes at once.
"""

import os
import platform
from collections.abc import Collection
from typing import NamedTuple

from llvmlite import binding


class Target(NamedTuple):
    name: str
    architecture: str  # as an LLVM triple starts
    cpu: str  # LLVM's name for the level
    features: frozenset[str] = frozenset()  # what a processor needs, in LLVM's words

    @property
    def register_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def tile_bytes(self) -> int:
        """The width of a panel of codes.

        Six queries' scores must stay in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
        """
        return 256 if self.register_bytes == 64 else 64

    @property
    def has_byte_dot_product(self) -> bool:
        return self.name.endswith("-vnni")

    @property
    def level(self) -> "Target":
        """The same without VNNI, whose objects serve all kernels that have no dot products."""
        return TARGETS.get(self.name.removesuffix("-vnni"), self)


_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_X86 = {  # the slowest first
    "x86-64": set[str](),
    "x86-64-v2": _V2,
    "x86-64-v3": _V3,
    "x86-64-v3-vnni": _V3 | {"avxvnni"},
    "x86-64-v4": _V4,
    "x86-64-v4-vnni": _V4 | {"avx512vnni"},
}
TARGETS = {
    name: Target(name, "x86_64", name.removesuffix("-vnni"), frozenset(features))
    for name, features in _X86.items()
} | {"arm64": Target("arm64", "aarch64", "generic")}


def targets_of_this_architecture() -> list[Target]:
    """Return the targets for this kind of processor, the slowest first."""
    architecture = binding.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    known = [target for target in TARGETS.values() if target.architecture == architecture]
    return known or [Target(platform.machine(), architecture, "generic")]


def runnable_targets() -> list[Target]:
    """Return the targets that this processor can run and `NEARKIN_CPU` allows, slowest first."""
    targets = targets_of_this_architecture()
    usable = set[str]()
    if len(targets) > 1:  # LLVM cannot list the features of every architecture
        usable = {name for name, present in binding.get_host_cpu_features().items() if present}
    if cap := os.environ.get("NEARKIN_CPU"):
        caps = {target.name: target for target in targets}
        if cap not in caps:
            raise ValueError(f"NEARKIN_CPU must be one of {', '.join(caps)}; got {cap!r}.")
        usable &= caps[cap].features
    return [target for target in targets if target.features <= usable]


def choose_target(installed: Collection[str]) -> Target:
    """Take the fastest runnable target that has objects `installed`, or else the fastest of all.

    So an installation that has moved to a newer processor still starts without compiling.
    """
    runnable = runnable_targets()
    return ([target for target in runnable if target.name in installed] or runnable)[-1]
