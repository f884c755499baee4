"""The GPU beside chunked `torch.cdist` with `topk`, and beside cuVS and certex if installed.

Rows and queries are already on the card, and so are the answers. Building is timed apart.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

import nearkin
from benchmarks.measuring import CHECKED, best_time, print_header, print_row, seconds

QUERIES, K = 10_000, 10
CASES = ((1_000_000, 32), (1_000_000, 128), (1_000_000, 768), (10_000_000, 128))
_CHUNK_PAIRS = 1 << 30


def _time(job: Callable[[], Any]) -> tuple[float, Any]:
    def finished() -> Any:
        result = job()
        torch.cuda.synchronize()
        return result

    finished()  # compiles
    return best_time(finished)


def _peak_flops(size: int = 8192) -> float:
    left, right = torch.randn((2, size, size), dtype=torch.float16, device="cuda")
    return 2 * size**3 / _time(lambda: left @ right)[0]


def _by_torch(X: torch.Tensor, Q: torch.Tensor) -> torch.Tensor:
    chunks = Q.split(max(_CHUNK_PAIRS // len(X), 1))
    return torch.cat([torch.cdist(chunk, X).topk(K, largest=False).indices for chunk in chunks])


def _cuvs_search(X: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    from cuvs.neighbors import brute_force

    index = brute_force.build(X)
    return lambda Q: torch.as_tensor(brute_force.search(index, Q, K)[1], device="cuda")


def _certex_search(X: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    import certex

    index = certex.Index(dim=X.shape[1])
    index.add(X)
    return lambda Q: index.search(Q, k=K)[1]


def run_case(X: torch.Tensor, Q: torch.Tensor, peak: float) -> None:
    build, index = _time(lambda: nearkin.Index(X, device="cuda"))
    ours, found = _time(lambda: index.query(Q, K))
    on_cpu = nearkin.Index(X.cpu().numpy()).query(Q[:CHECKED].cpu().numpy(), K)
    np.testing.assert_equal([each[:CHECKED].cpu().numpy() for each in found], list(on_cpu))
    label, share = "{:,} x {}".format(*X.shape), 2 * X.numel() * len(Q) / ours / peak
    print_row(
        label,
        "nearkin",
        seconds(build),
        seconds(ours),
        f"{len(Q) / ours:,.0f}",
        "1.0",
        f"{share:.0%}",
        "100%",
    )
    peers = {"torch.cdist": lambda queries: _by_torch(X, queries)}
    if find_spec("cuvs"):
        peers["cuVS"] = _cuvs_search(X)
    if find_spec("certex"):
        peers["certex"] = _certex_search(X)
    for name, search in peers.items():
        theirs, rows = _time(lambda: search(Q))
        agreeing = float((rows == found.indices).all(1).float().mean())
        rate, ratio = f"{len(Q) / theirs:,.0f}", f"{theirs / ours:.1f}"
        print_row("", name, "", seconds(theirs), rate, ratio, "", f"{agreeing:.1%}")


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This suite needs an NVIDIA GPU.")
    torch.manual_seed(0)
    peak = _peak_flops()
    print(f"{torch.cuda.get_device_name()}: {peak / 1e12:.0f} TFLOP/s in half precision\n")
    print_header(
        "Data", "Contender", "Build", "Query", "Queries/s", "Time ratio", "Of peak", "Agree"
    )
    for rows, columns in CASES:
        run_case(*(torch.randn((n, columns), device="cuda") for n in (rows, QUERIES)), peak)
