"""Check PyTorch and CuPy arrays where they are.

These tests only tell that all is plainly well. Anything in doubt is copied to the host, where
`search.validation` decides, and words the error.
"""

from typing import Any

import torch

from nearkin.arrays import on_host
from nearkin.parallel import block_slices
from nearkin.search.validation import EXACT_INTEGERS, LARGEST_VALUE, MOST_ROWS, check_rows

_BLOCK_VALUES = 1 << 24


def check_tensor_rows(given: Any, name: str, allow_nan: bool) -> torch.Tensor:
    """Return a 2-D tensor of real numbers, sharing memory with `given` where it can."""
    if not isinstance(given, torch.Tensor):
        given = torch.from_dlpack(given if given.flags.c_contiguous else given.copy())
    rows = given.detach()
    if rows.layout != torch.strided:
        raise ValueError(f"{name} is a sparse tensor, but a GPU searches dense rows only.")
    shaped = rows.ndim == 2 and max(rows.shape) <= MOST_ROWS and not rows.is_complex()
    if not (shaped and all(map(_is_moderate, _blocks(rows)))):
        check_rows(on_host(rows), name, 1, allow_nan=allow_nan)
    return rows


def has_tiny_values(rows: torch.Tensor) -> bool:
    """Tell whether some row might be too short to have a direction."""
    tiny = ((block != 0) & (block.abs() < 2 / LARGEST_VALUE) for block in _blocks(rows))
    return rows.dtype == torch.float64 and any(marks.any() for marks in tiny)


def _blocks(rows: torch.Tensor) -> list[torch.Tensor]:
    size = _BLOCK_VALUES // max(rows.shape[1], 1)
    return [rows[block] for block in block_slices(len(rows), size)]


def _is_moderate(block: torch.Tensor) -> bool:
    sizes = (block if block.dtype == torch.float32 else block.double()).abs()
    return bool((sizes < EXACT_INTEGERS).all())  # false for NaN
