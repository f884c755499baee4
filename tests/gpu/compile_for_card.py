"""Compile the GPU kernels for a card that need not be there, and print what came out as JSON.

It runs as a program, since a process that has Triton's interpreter on cannot compile.
"""

import json
import re
import subprocess
import sys
import tempfile

import triton
from triton.backends.compiler import GPUTarget

from nearkin.search.gpu import card, formulas, screen


def compiled(kernel, capability, pointers, constants, **options):
    signature = dict.fromkeys(kernel.arg_names, "i32") | pointers
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    built = triton.compile(source, GPUTarget("cuda", capability, 32), options | card.UNFUSED)
    with tempfile.NamedTemporaryFile() as file:
        file.write(built.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
        machine_code = subprocess.check_output([tool, "-sass", file.name], text=True)
    return {
        "shared": built.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "ptx": built.asm["ptx"],
        "machine_code": machine_code,
    }


def screens(capability, tiles):
    pointers = {"halves": "*fp16", "starts": "*fp32", "queries": "*fp16", "scores": "*fp32"}
    for width, step, group in (32, 32, 64), (128, 128, 128), (768, 64, 32):
        shape = {"tile_queries": tiles.screen_queries, "tile_rows": tiles.screen_rows}
        constants = {"width": width, "step": step, "group": group, **shape}
        options = {"num_warps": tiles.screen_warps, "num_stages": tiles.screen_stages}
        built = compiled(screen.lowest_scores_kernel, capability, pointers, constants, **options)
        yield f"screen {width}", built


def exact_kernels(capability, tiles):
    shared = {"panels": "*fp32", "is_open": "*i1", "queries": "*fp64", "keys": "*i64"}
    for kind in formulas.KINDS.values():
        weighted = kind in ("euclidean", "chebyshev")
        pointers = shared | ({"weights": "*fp64"} if weighted else {})
        constants = {"kind": kind, "group": 32} | ({} if weighted else {"weights": None})
        first = constants | {"tile_queries": tiles.direct_queries, "tile_rows": tiles.rows}
        second = constants | {"tile_groups": tiles.pairs // 32}
        for name, *specified in [
            ("first", formulas.lowest_keys_kernel, capability, pointers, first),
            (
                "second",
                formulas.keys_in_groups_kernel,
                capability,
                pointers | {"groups": "*i64"},
                second,
            ),
        ]:
            yield f"{kind} {name}", compiled(*specified)


if __name__ == "__main__":
    hopper = [*screens(90, card.ROOMY_TILES), *exact_kernels(90, card.ROOMY_TILES)]
    json.dump({"hopper": dict(hopper), "ada": dict(screens(89, card.SMALL_TILES))}, sys.stdout)
