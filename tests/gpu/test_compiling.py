"""The kernels compile for real cards, and the code that comes out is what the design needs."""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

from nearkin.kernels.distances import RESCALE, UNDERFLOW_LIMIT


def test_kernels_compile_to_tensor_cores_and_to_unfused_float64(gpu):
    program = Path(__file__).with_name("compile_for_card.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    cards = json.loads(subprocess.check_output([sys.executable, program], env=environment))
    for card, shared_limit, multiplying in (
        ("hopper", 227 << 10, "wgmma.mma_async"),
        ("ada", 99 << 10, "mma.sync"),
    ):
        for name, built in cards[card].items():
            assert built["shared"] <= shared_limit
            assert built["spilled"] <= 16
            if name.startswith("coarse"):
                assert multiplying in built["ptx"]
            else:  # ".rn" also forbids the assembler to fuse them
                used = set(
                    re.findall(r"\b(?:add|sub|mul|mad|fma|div|rcp|r?sqrt)\S*f64", built["ptx"])
                )
                assert used <= {f"{each}.rn.f64" for each in ("add", "sub", "mul", "div", "sqrt")}
    for constant in RESCALE, 1 / RESCALE, UNDERFLOW_LIMIT:
        spelled = struct.pack(">d", constant).hex().upper()
        assert spelled in cards["hopper"]["euclidean second"]["ptx"]
