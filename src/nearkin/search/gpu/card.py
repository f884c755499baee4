"""The card in use: its memory, and the tile shapes that suit it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from nearkin.parallel import ForkSafeLock

# Each search may take the card's whole working memory, and the interpreter is not thread-safe.
_in_use = ForkSafeLock()
_ROOMY_SHARED_BYTES = 200_000

SHARES_AT_WORK = 3  # one for a search, one for its queries and answers, one for a visiting part
UNFUSED = {"enable_fp_fusion": False}  # for every launch


class Tiles(NamedTuple):
    """How much one program of each kernel handles."""

    rows: int  # in the direct pass, four to a thread; stored rows are padded to a multiple
    direct_queries: int
    screen_rows: int
    screen_queries: int
    screen_warps: int
    screen_stages: int  # tiles in flight, all of which must fit in shared memory
    pairs: int  # in the second pass


# These are as large as compile without spilling registers.
ROOMY_TILES = Tiles(512, 8, 128, screen_queries=256, screen_warps=8, screen_stages=3, pairs=256)
SMALL_TILES = ROOMY_TILES._replace(screen_queries=128, screen_stages=2)
# The interpreter takes as long over an operation on a small tile as on a large one.
INTERPRETED_TILES = Tiles(1024, 32, 1024, 64, screen_warps=4, screen_stages=1, pairs=1 << 15)


class Card(NamedTuple):
    device: torch.device
    tiles: Tiles
    share: int  # bytes: what one part of the rows may take, and what a search may

    @classmethod
    def named(cls, name: str) -> "Card":
        if triton.knobs.runtime.interpret:
            return cls(torch.device("cpu"), INTERPRETED_TILES, 1 << 27)
        device = torch.empty(0, device=name).device  # with its number
        facts = triton.runtime.driver.active.utils.get_device_properties(device.index)
        tiles = ROOMY_TILES if facts["max_shared_mem"] >= _ROOMY_SHARED_BYTES else SMALL_TILES
        return cls(device, tiles, torch.cuda.get_device_properties(device).total_memory // 8)

    def free_bytes(self) -> int:
        if self.device.type == "cpu":
            return 8 * self.share
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def as_it_stands(self) -> "Card":
        """Work in smaller pieces if little memory is free just now."""
        return self._replace(share=min(self.share, self.free_bytes() // SHARES_AT_WORK))

    def finish(self) -> None:
        """Wait for queued work, so that its results can be read on any stream."""
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold the card. Triton launches on whichever is current, not where the tensors are."""
        number = self.device.index if self.device.type == "cuda" else -1  # -1 changes nothing
        with _in_use, torch.cuda.device(number), np.errstate(all="ignore"):
            yield

    def fetch(self, array: Any, dtype: torch.dtype) -> torch.Tensor:
        """Bring an array here. PyTorch cannot share every NumPy layout, so those are copied."""
        if isinstance(array, np.ndarray):
            array = torch.from_numpy(np.array(array, str(dtype).removeprefix("torch."), order="C"))
        return array.to(self.device, dtype).contiguous()
