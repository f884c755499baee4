"""The rows that an index holds, in its engine's order, with identical rows kept once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import reinterpret

Rows = NDArray[Any]
Integers = NDArray[np.int32]

NO_TWINS = np.empty(0, np.int32)
BLOCK_VALUES = 1 << 17  # rows are converted in blocks that stay in a core's cache
_SAMPLING = 61  # prime, so that it seldom falls in step with a pattern in the rows
_MASS = 4  # this many equal rows in the sample stand for hundreds in all


class Stored(NamedTuple):
    """The user's values by *position*, which is an engine's own order."""

    values: Rows  # flat: position p, column c is at p * row_step + c * column_step
    row_step: int
    column_step: int
    columns: int
    rows: Integers  # the user's row number at each position; the lowest, if it has twins
    twins: Integers  # by row number: the next identical row, or -1. Empty if none are merged.
    masked: bool = False  # whether any of `rows` is -1, which hides that position from searches

    @property
    def row_count(self) -> int:
        return len(self.twins) or len(self.rows)

    def table(self) -> Rows:
        """View the values as positions x columns."""
        steps = self.row_step * self.values.itemsize, self.column_step * self.values.itemsize
        return as_strided(self.values, (len(self.rows), self.columns), steps, writeable=False)

    def positions(self) -> Integers:
        """Return the position of each row number."""
        positions = np.empty(self.row_count, np.int32)
        positions[self.rows] = np.arange(len(self.rows), dtype=np.int32)
        if len(self.twins):
            _pass_to_twins(self.twins, positions)
        return positions


class Csr(NamedTuple):
    """A sparse matrix, row by row, with each row's columns in order."""

    starts: NDArray[np.int64]
    columns: Integers
    values: Rows  # with one spare, so that a merge may read just past the last row


def as_csr(matrix: Any) -> Csr:
    """Copy the arrays of a SciPy matrix in canonical form."""
    values = np.append(matrix.data, matrix.dtype.type(0))
    return Csr(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), values)


class SparseStored(NamedTuple):
    """Sparse rows, in the user's order, with what searches need of `Stored`."""

    matrix: Csr
    columns: int
    rows: Integers
    twins: Integers = NO_TWINS
    masked: bool = False

    @property
    def row_count(self) -> int:
        return len(self.rows)

    def table(self) -> Any:
        from scipy import sparse

        starts, columns, values = self.matrix
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts  # or SciPy widens all
        return sparse.csr_array((values[:-1], columns, starts), (len(self.rows), self.columns))

    def positions(self) -> Integers:
        return np.arange(len(self.rows), dtype=np.int32)


def hide_rows(stored: Any, allowed: NDArray[np.bool_]) -> Any:
    """Return the same values, with only the `allowed` row numbers open to searches."""
    if len(stored.twins) == 0:
        rows = np.where(allowed[stored.rows], stored.rows, np.int32(-1))
        return stored._replace(rows=rows, masked=True)
    twins = stored.twins.copy()
    _skip_hidden(twins, allowed)
    rows = np.where(allowed[stored.rows], stored.rows, twins[stored.rows])
    return stored._replace(rows=rows, twins=twins, masked=True)


class Source(NamedTuple):
    """What an engine is built from: distinct rows, in any dtype and layout."""

    table: Rows
    dtype: np.dtype[Any]  # how to store them
    rows: Integers | None = None  # their row numbers, unless those are 0, 1, 2 ...
    twins: Integers = NO_TWINS

    def row_numbers(self, order: Integers) -> Integers:
        return order if self.rows is None else self.rows[order]

    def store(self, order: Integers, threads: int) -> Stored:
        """Copy the rows `order`, one after another."""
        columns = self.table.shape[1]
        values = np.empty((len(order), columns), self.dtype)
        direct = self.table.dtype == self.dtype and self.table.flags.c_contiguous

        def copy(block: slice) -> None:
            if direct:  # "clip" spares NumPy a buffer; every index is in range
                np.take(self.table, order[block], 0, values[block], "clip")
            else:
                values[block] = self.table[order[block]]

        run_tasks(copy, block_slices(len(order), BLOCK_VALUES // columns), threads)
        return Stored(values.ravel(), columns, 1, columns, self.row_numbers(order), self.twins)


def scattered(count: int, taken: int | None = None) -> Integers:
    """Return the first `taken` of a fixed permutation whose every prefix is evenly spread.

    It steps through the rows by the golden ratio of their count.
    """
    step = int(count * 0.6180339887498949) or 1
    while np.gcd(step, count) != 1:
        step += 1
    return (np.arange(count if taken is None else min(taken, count)) * step % count).astype(
        np.int32
    )


def distinct_rows(table: Rows, dtype: np.dtype[Any]) -> Source:
    """Merge identical rows, if a sample shows masses of them.

    Every copy of a row ties with the others, so a search would have to look at them all.
    """
    if len(table) < _SAMPLING * _MASS:
        return Source(table, dtype)
    sample = table[::_SAMPLING]
    prints = np.einsum("ij,j->i", sample, factors := np.sqrt(np.arange(table.shape[1]) + np.pi))
    if np.isnan(prints).any():
        prints = np.einsum("ij,j->i", np.nan_to_num(sample), factors)
    prints.sort()
    if not (prints[_MASS - 1 :] == prints[: 1 - _MASS]).any():
        return Source(table, dtype)
    table = np.require(table, dtype, ["C", "A"]).view()
    table.flags.writeable = False  # one compiled kernel, whichever the caller's array is
    twins, slots = np.empty(len(table), np.int32), np.full(2 * len(table), -1, np.int32)
    for block in reversed(block_slices(len(table), 8 * BLOCK_VALUES // table.shape[1])):
        _link_twins(table, block.start, block.stop, slots, twins)
    firsts = np.sort(slots[slots >= 0])
    return Source(table[firsts], dtype, firsts, twins)


@inline
def _bits(value: float) -> np.uint64:
    return reinterpret(np.float64(value), np.uint64)


@inline
def _hash(row: Rows) -> np.uint64:
    state = np.uint64(0)
    for value in row:
        state = (state ^ _bits(value)) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return (state * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32)


@inline
def _same(first: Rows, second: Rows) -> bool:
    column = 0
    while column < len(first) and _bits(first[column]) == _bits(second[column]):
        column += 1
    return column == len(first)


@kernel
def _link_twins(table: Rows, start: int, stop: int, slots: Integers, twins: Integers) -> None:
    """Enter rows into a hash table from the last, so each slot ends with its lowest row."""
    for row in range(stop - 1, start - 1, -1):
        slot: Any = np.int64((_hash(table[row]) * np.uint64(len(slots))) >> np.uint64(32))
        while slots[slot] >= 0 and not _same(table[slots[slot]], table[row]):
            slot = slot + 1 if slot + 1 < len(slots) else 0
        twins[row] = slots[slot]
        slots[slot] = row


@kernel
def _skip_hidden(twins: Integers, allowed: NDArray[np.bool_]) -> None:
    for row in range(len(twins) - 1, -1, -1):
        if twins[row] >= 0 and not allowed[twins[row]]:
            twins[row] = twins[twins[row]]


@kernel
def _pass_to_twins(twins: Integers, positions: Integers) -> None:
    for row in range(len(twins)):
        if twins[row] >= 0:
            positions[twins[row]] = positions[row]
