"""Boolean rows, at one bit for each value."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Integers, Longs, aligned_empty
from nearkin.kernels.bit_slices import (
    GROUP_ROWS,
    SLICE_ROWS,
    SLICE_WORDS,
    join_groups,
    slice_groups,
)
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.storage import BLOCK_VALUES, NO_DUPLICATES, DenseStorage, Storage


@dataclass(frozen=True, eq=False)
class BitStorage(DenseStorage):
    """Rows in the user's order, as the panels of `kernels.bit_slices`. `rows` is left empty.

    They came as booleans or, if `dtype` is uint8, packed. `columns` counts them as they came.
    """

    name = "bits"
    count: int = 0

    @classmethod
    def of(cls, table: Array, threads: int) -> Self:
        count, columns = table.shape
        slices = aligned_empty(_shape(count, columns, table.dtype), np.int64)
        slices[:, -1] = 0

        def fill(block: slice) -> None:
            rows = table[block.start * SLICE_ROWS : block.stop * SLICE_ROWS]
            rows = np.packbits(rows, axis=1) if rows.dtype == bool else rows
            if spare := -len(rows) % SLICE_ROWS:
                rows = np.concatenate([rows, np.zeros((spare, rows.shape[1]), np.uint8)])
            groups = rows.reshape(-1, GROUP_ROWS, rows.shape[1]).swapaxes(1, 2).copy()
            slice_groups(groups.view(np.int8), slices[block])

        run_tasks(fill, block_slices(len(slices), 4 * BLOCK_VALUES // slices[0].nbytes), threads)
        return cls(slices, columns, table.dtype, NO_DUPLICATES, count=count)

    @property
    def position_count(self) -> int:
        return self.count

    def positions(self) -> Integers:
        return np.arange(self.count, dtype=np.int32)

    def table(self) -> Array:
        """Unlike the others, this is a copy."""
        return self.take(np.arange(self.count))

    def take(self, rows: Longs) -> Array:
        """A group is unsliced once for each run of its rows, so rising rows are the quickest."""
        taken, width = np.empty((len(rows), self.columns), self.dtype), self.values.shape[1] // 8
        for block in block_slices(len(rows), max(BLOCK_VALUES // width, GROUP_ROWS)):
            numbers, members = np.divmod(rows[block], GROUP_ROWS)
            is_first = np.r_[True, numbers[1:] != numbers[:-1]]
            groups = np.empty((np.count_nonzero(is_first), width, GROUP_ROWS), np.int8)
            join_groups(self.values, numbers[is_first], groups)
            packed = groups.view(np.uint8)[np.cumsum(is_first) - 1, :, members]
            if self.dtype == bool:
                packed = np.unpackbits(packed, axis=1, count=self.columns).view(bool)
            taken[block] = packed
        return taken

    def to_arrays(self) -> dict[str, Any]:
        return Storage.to_arrays(self) | {"slices": self.values, "count": self.count}

    @classmethod
    def from_arrays(cls, fields: dict[str, Any], columns: int, dtype: np.dtype[Any]) -> Self:
        count = int(fields["count"])
        saved.require(dtype.char in "?B", "bits")
        slices = saved.array(fields, "slices", np.int64, *_shape(count, columns, dtype))
        return cls(saved.on_cache_lines(slices), columns, dtype, NO_DUPLICATES, count=count)

    def verify(self) -> None:
        saved.require(not self.values[:, -1].any(), "slices of zeros")


def _shape(count: int, columns: int, dtype: np.dtype[Any]) -> tuple[int, int, int]:
    width = columns if dtype == np.uint8 else -(-columns // 8)
    return -(-count // SLICE_ROWS), 8 * width + 1, SLICE_WORDS
