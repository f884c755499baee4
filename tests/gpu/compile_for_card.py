"""Compile each launch of the GPU kernels for a card that need not be there, and print the results.

It runs as a program, since a process that has Triton's interpreter on cannot compile.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from nearkin.search.gpu import coarse_scan, device, distances
from nearkin.search.metrics.registry import METRICS

launched = []
run = triton.JITFunction.run
triton.JITFunction.run = lambda *args, **options: launched.append(
    run(*args, **options | {"warmup": True})  # which compiles, and stops there
)


def pretend(capability, tiles):
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    return device.Device(torch.device("cpu"), tiles, 0)


def last_launch():
    built = launched[-1]
    with tempfile.NamedTemporaryFile() as file:
        file.write(built.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    spilled = int(re.search(r"STACK:(\d+)", usage)[1])
    return {"shared": built.metadata.shared, "spilled": spilled, "ptx": built.asm["ptx"]}


def coarse_scans(pretended):
    for width, group in (16, 32), (32, 64), (128, 128), (768, 32):
        halves = torch.zeros((512, width), dtype=torch.float16)
        coarse_scan.lowest_scores(pretended, halves, torch.zeros(512), halves[:1], group)
        yield f"coarse {width}", last_launch()


def exact_kernels(pretended):
    queries = torch.zeros((1, 1), dtype=torch.float64)
    for number, kind in enumerate(dict.fromkeys(spec.gpu for spec in METRICS.values() if spec.gpu)):
        formula = distances.GpuFormula(
            kind, queries[0] if kind in ("euclidean", "chebyshev") else None
        )
        panels = torch.zeros((16, 1, 32), dtype=(torch.float32, torch.float64)[number % 2])
        stored, group = (
            (pretended, formula, panels, torch.ones(512, dtype=torch.bool)),
            32 << number % 3,
        )
        distances.lowest_keys(*stored, queries, group)
        yield f"{kind} first", last_launch()
        distances.keys_in_groups(*stored, queries, queries.long(), group)
        yield f"{kind} second", last_launch()


hopper = pretend(90, device.LARGE_TILES)
results = {"hopper": dict([*coarse_scans(hopper), *exact_kernels(hopper)])}
results["ada"] = dict(coarse_scans(pretend(89, device.SMALL_TILES)))
json.dump(results, sys.stdout)
