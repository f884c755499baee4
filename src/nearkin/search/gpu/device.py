"""The GPU in use: its memory, and the tile shapes that suit it."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import triton

from nearkin.arrays import Matrix
from nearkin.parallel import ForkSafeLock

# Each search may take all of the working memory, and Triton's interpreter is not thread-safe.
_in_use = ForkSafeLock()
_LARGE_SHARED_BYTES = 200_000  # what `LARGE_TILES` need; an H100 has it, and an A100 does not
_LEAST_BUDGET = 1 << 16  # bytes; a GPU that cannot spare a few times this is full

BUDGETS_AT_WORK = 3  # one for a search, one for its queries and answers, one for a visiting shard
UNFUSED = {"enable_fp_fusion": False}  # for every launch


class Tiles(NamedTuple):
    """How much one program of each kernel handles."""

    rows: int  # in the exact scan, four to a thread; stored rows are padded to a multiple
    exact_queries: int
    coarse_rows: int
    coarse_queries: int
    coarse_warps: int
    coarse_stages: int  # tiles in flight, all of which must fit in shared memory
    pairs: int  # in refining


# These are as large as compile without spilling registers.
LARGE_TILES = Tiles(512, 8, 128, coarse_queries=256, coarse_warps=8, coarse_stages=3, pairs=256)
SMALL_TILES = LARGE_TILES._replace(coarse_queries=128, coarse_stages=2)
# The interpreter takes as long over an operation on a small tile as on a large one.
INTERPRETED_TILES = Tiles(1024, 32, 1024, 64, coarse_warps=4, coarse_stages=1, pairs=1 << 15)


class Device(NamedTuple):
    torch_device: torch.device
    tiles: Tiles
    budget: int  # bytes: what one shard of the rows may take, and what a search may

    @classmethod
    def named(cls, name: str) -> "Device":
        if triton.knobs.runtime.interpret:
            return cls(torch.device("cpu"), INTERPRETED_TILES, 1 << 27)
        device = torch.empty(0, device=name).device  # with its number
        facts = triton.runtime.driver.active.utils.get_device_properties(device.index)
        tiles = LARGE_TILES if facts["max_shared_mem"] >= _LARGE_SHARED_BYTES else SMALL_TILES
        return cls(device, tiles, torch.cuda.get_device_properties(device).total_memory // 8)

    def free_bytes(self) -> int:
        device = self.torch_device
        if device.type == "cpu":
            return 8 * self.budget
        free, _ = torch.cuda.mem_get_info(device)
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)

    def within_free_memory(self) -> "Device":
        """Work in smaller pieces if little memory is free just now."""
        return self._replace(budget=min(self.budget, self.free_bytes() // BUDGETS_AT_WORK))

    def after_running_out(self) -> "Device":
        """Halve the pieces, for another try. Another process may have taken memory meanwhile.

        Call this outside the `except` block, whose traceback keeps the failed try's tensors alive.
        """
        if self.budget < _LEAST_BUDGET:
            raise MemoryError(
                f"The GPU {self.torch_device} is out of memory, even for the smallest pieces of "
                "work. Free some, ask for fewer neighbours, or use device='cpu'."
            )
        return self._replace(budget=self.budget // 2)

    def whole_tiles(self, rows: int) -> int:
        """Round a number of rows down to whole tiles, but keep one."""
        return max(rows // self.tiles.rows, 1) * self.tiles.rows

    def synchronize(self) -> None:
        """Wait for queued work, so that its results can be read on any stream."""
        if self.torch_device.type == "cuda":
            torch.cuda.current_stream(self.torch_device).synchronize()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold the GPU. Triton launches on whichever is current, not where the tensors are."""
        device = self.torch_device
        number = device.index if device.type == "cuda" else -1  # -1 changes nothing
        with _in_use, torch.cuda.device(number), np.errstate(all="ignore"):
            yield

    def fetch(self, array: Matrix, dtype: torch.dtype) -> torch.Tensor:
        """Bring an array here. PyTorch cannot share every NumPy layout, so those are copied."""
        if isinstance(array, np.ndarray):
            array = torch.from_numpy(np.array(array, str(dtype).removeprefix("torch."), order="C"))
        return array.to(self.torch_device, dtype).contiguous()
