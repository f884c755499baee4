"""The instruction sets that kernels are compiled for, and the choice of one for this process.

On x86-64 they are the levels of the System V psABI. Two of those, and arm64, also come with an
instruction that multiplies and adds four pairs of bytes at once: VNNI's `vpdpbusd`, or `sdot`.
"""

import os
import platform
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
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
        return self.level is not self

    @property
    def lane_bytes(self) -> int:
        """The width of a sum of products of bytes, which is also how many it adds at once."""
        return 4 if self.has_byte_dot_product else 2

    @property
    def byte_panel_rows(self) -> int:
        """The rows in a panel of bytes. Six queries' sums take 12 of 16 registers, or 24 of 32."""
        has_few_registers = self.architecture == "x86_64" and self.register_bytes < 64
        return min(self.register_bytes * (2 if has_few_registers else 4) // self.lane_bytes, 64)

    @property
    def row_offset(self) -> int:
        """What is added to each of a row's bytes. Only `sdot` takes them signed."""
        return 0 if "dotprod" in self.features else 128

    @property
    def level(self) -> "Target":
        """The same without a byte dot product. Its objects serve all kernels that have none."""
        name = self.name.removesuffix("-vnni").removesuffix("-dotprod")
        return self if name == self.name else TARGETS[name]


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
} | {
    "arm64": Target("arm64", "aarch64", "generic"),
    "arm64-dotprod": Target("arm64-dotprod", "aarch64", "generic", frozenset({"dotprod"})),
}


def targets_of_this_architecture() -> list[Target]:
    """Return the targets for this kind of processor, the slowest first."""
    architecture = binding.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    known = [target for target in TARGETS.values() if target.architecture == architecture]
    return known or [Target(platform.machine(), architecture, "generic")]


def _host_features(architecture: str) -> set[str]:
    if architecture == "x86_64":
        return {name for name, present in binding.get_host_cpu_features().items() if present}
    # On Linux, LLVM does not look for Arm's dot product.
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    present = [*extensions.get("baseline", ()), *extensions.get("found", ())]
    return {"dotprod"} if "ASIMDDP" in present else set()


def runnable_targets() -> list[Target]:
    """Return the targets that this processor can run and `NEARKIN_CPU` allows, slowest first."""
    targets = targets_of_this_architecture()
    usable = _host_features(targets[0].architecture)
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
