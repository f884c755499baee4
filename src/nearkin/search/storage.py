"""How rows are stored: one interface, with a class for dense rows and one for sparse ones.

The class also handles the plain matrices that its rows come from and go back to. `bit_storage`
has a third.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nearkin.arrays import (
    Array,
    Floats,
    Integers,
    Longs,
    Mask,
    Matrix,
    aligned_empty,
    as_dense,
    is_sparse,
    on_host,
)
from nearkin.kernels import duplicates, narrow
from nearkin.kernels.distances import Formula
from nearkin.kernels.exact import REFINED_AT_ONCE, VALUES_AT_ONCE, DenseRows, SparseRows, measure
from nearkin.kernels.narrow import NarrowRows
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved

NO_DUPLICATES = np.empty(0, np.int32)
BLOCK_VALUES = 1 << 17  # rows are converted in blocks that stay in a core's cache
_NARROW_KINDS = {"b": narrow.SIGNED, "B": narrow.UNSIGNED, "?": narrow.UNSIGNED, "e": narrow.HALF}
_SAMPLE_STEP = 61  # prime, so that it seldom falls in step with a pattern in the rows
_MASS = 4  # this many equal rows in the sample stand for hundreds in all


@dataclass(frozen=True, eq=False)
class Storage(ABC):
    """The user's values by *position*, which is an engine's own order."""

    name: ClassVar[str]

    values: Any  # as kernels read them
    columns: int
    dtype: np.dtype[Any]  # as they are given back
    rows: Integers  # the row number at each position; the lowest, if it has duplicates
    next_duplicate: Integers = field(default_factory=lambda: NO_DUPLICATES)
    masked: bool = False  # whether any of `rows` is -1, which hides that position from searches
    _positions: list[Integers] = field(default_factory=list)  # once they are known

    @property
    def position_count(self) -> int:
        return len(self.rows)

    @property
    def row_count(self) -> int:
        return len(self.next_duplicate) or self.position_count

    @property
    def is_by_row(self) -> bool:
        """Whether rows lie one after another. A tree's may lie a column at a time."""
        return True

    def positions(self) -> Integers:
        """Return the position of each row number."""
        if not self._positions:
            self._positions.append(self._find_positions())
        return self._positions[0]

    def _find_positions(self) -> Integers:
        positions = np.zeros(self.row_count, np.int32)
        positions[self.rows] = np.arange(len(self.rows), dtype=np.int32)
        if len(self.next_duplicate):
            duplicates.propagate(self.next_duplicate, positions)
        return positions

    def take(self, rows: Longs) -> Matrix:
        """Copy some rows out."""
        return self.table()[self.positions()[rows]].astype(self.dtype, copy=False)

    def bind_measure(
        self, formula: Formula, queries: Any, entries: Integers, distances: Floats
    ) -> BoundKernel:
        """Bind the kernel that gives a query's exact `distances` to the positions in `entries`."""
        return measure.bind(formula, self.values, queries, entries, (distances, np.empty(0)))

    def verify(self) -> None:
        """Check what no kernel indexes by: that every row is held, and held once."""
        held = np.concatenate([self.rows, self.next_duplicate[self.next_duplicate >= 0]])
        saved.require((np.bincount(held, minlength=self.row_count) == 1).all(), "row numbers")
        for positions in self._positions:
            saved.require(np.array_equal(positions, self._find_positions()), "positions")

    def restricted(self, allowed: Mask) -> Self:
        """Return the same values, with only the `allowed` row numbers visible."""
        next_duplicate = self.next_duplicate
        substitutes: Any = np.int32(-1)
        if len(next_duplicate):
            next_duplicate = next_duplicate.copy()
            duplicates.skip_hidden(next_duplicate, allowed)
            substitutes = next_duplicate[self.rows]
        rows = np.where(allowed[self.rows], self.rows, substitutes)
        return replace(self, rows=rows, next_duplicate=next_duplicate, masked=True)

    def to_arrays(self) -> dict[str, Any]:
        """Give up the arrays and plain values that `from_arrays` takes back."""
        return {"name": self.name, "columns": self.columns, "dtype": self.dtype.name}

    @classmethod
    @abstractmethod
    def from_arrays(cls, fields: dict[str, Any], columns: int, dtype: np.dtype[Any]) -> Self:
        """Take those back, and check all that a kernel will index by."""

    @abstractmethod
    def table(self) -> Matrix:
        """View the values as positions x columns."""

    @staticmethod
    @abstractmethod
    def as_queries(matrix: Matrix) -> tuple[Matrix, Any]:
        """Convert any queries to this kind of matrix in float64, and to what kernels read."""

    @staticmethod
    @abstractmethod
    def zeros(rows: int, columns: int) -> Matrix: ...

    @staticmethod
    @abstractmethod
    def concatenate(matrices: list[Matrix]) -> Matrix: ...


class DenseStorage(Storage):
    name = "dense"

    @property
    def is_by_row(self) -> bool:
        return isinstance(self.values, NarrowRows) or self.values.column_step == 1

    def table(self) -> Array:
        if isinstance(self.values, NarrowRows):
            return (
                self.values.values[: -narrow.SPARE_BYTES].view(self.dtype).reshape(-1, self.columns)
            )
        values, row_step, column_step, _ = self.values
        strides = row_step * values.itemsize, column_step * values.itemsize
        return as_strided(values, (len(self.rows), self.columns), strides, writeable=False)

    def bind_measure(
        self, formula: Formula, queries: Any, entries: Integers, distances: Floats
    ) -> BoundKernel:
        if isinstance(self.values, DenseRows):
            return _bind_dense_measure(formula, self.values, queries, entries, distances)
        padded = self.columns + -self.columns % VALUES_AT_ONCE
        singles, own = np.empty((REFINED_AT_ONCE, padded), np.float32), np.empty(REFINED_AT_ONCE)
        staged = DenseRows(singles.ravel(), padded, 1, self.columns)
        in_order = np.arange(REFINED_AT_ONCE, dtype=np.int32).reshape(1, 1, -1)
        inner = _bind_dense_measure(formula, staged, queries, in_order, own)
        staging = narrow.Staging(singles, inner, own)
        return narrow.measure_narrow.bind(self.values, staging, entries, distances)

    def to_arrays(self) -> dict[str, Any]:
        values = self.values.values
        if not self.is_by_row:
            values = values.reshape(self.columns, -1)
        order = {"rows": self.rows, "next_duplicate": self.next_duplicate}
        return super().to_arrays() | order | {"values": values}

    @classmethod
    def from_arrays(cls, fields: dict[str, Any], columns: int, dtype: np.dtype[Any]) -> Self:
        links = saved.array(fields, "next_duplicate", np.int32, None)
        size = len(fields["rows"])
        count = len(links) or size
        rows = saved.offsets(fields, "rows", np.int32, range(count), size)
        known = []
        if "positions" in fields:
            known.append(saved.offsets(fields, "positions", np.int32, range(size), count))
        is_later = (links > np.arange(len(links), dtype=np.int32)) & (links < count)
        saved.require((is_later | (links == -1)).all(), "duplicates")  # so no chain is endless
        floats = np.promote_types(dtype, np.float32)
        if np.ndim(fields["values"]) == 2:
            by_column = saved.array(fields, "values", floats, columns, None)
            saved.require(by_column.shape[1] >= size, "values")
            values = DenseRows(by_column.ravel(), 1, by_column.shape[1], columns)
        elif dtype == floats:
            values = dense_rows(
                saved.array(fields, "values", dtype, size * columns), dtype, columns
            )
        else:
            length = size * columns * dtype.itemsize + narrow.SPARE_BYTES
            values = dense_rows(saved.array(fields, "values", np.int8, length), dtype, columns)
        return cls(values, columns, dtype, rows, links, _positions=known)

    @staticmethod
    def as_queries(matrix: Matrix) -> tuple[Array, Array]:
        values = np.asarray(as_dense(matrix), np.float64, "C")
        values = values if values.flags.aligned else values.copy()
        return values, values

    @staticmethod
    def zeros(rows: int, columns: int) -> Array:
        return np.zeros((rows, columns))

    @staticmethod
    def concatenate(matrices: list[Matrix]) -> Matrix:
        return matrices[0] if len(matrices) == 1 else np.concatenate(list(map(on_host, matrices)))


@dataclass(frozen=True, eq=False)
class SparseStorage(Storage):
    """Rows in the user's order. SciPy is slow to import, so that waits until it is needed."""

    name = "sparse"
    _table: list[Matrix] = field(default_factory=list)  # once it is made, which reads every start

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        """Copy a CSR array in canonical form."""
        count, columns = matrix.shape
        return cls(_as_sparse_rows(matrix), columns, matrix.dtype, np.arange(count, dtype=np.int32))

    def to_arrays(self) -> dict[str, Any]:
        return super().to_arrays() | dict(
            zip(("indptr", "indices", "data"), self.values, strict=True)
        )

    @classmethod
    def from_arrays(cls, fields: dict[str, Any], columns: int, dtype: np.dtype[Any]) -> Self:
        indices = saved.offsets(fields, "indices", np.int32, range(columns), None)
        starts = saved.array(fields, "indptr", np.int64, None)
        is_rising = (
            starts[0] == 0 and starts[-1] == len(indices) and (starts[1:] >= starts[:-1]).all()
        )
        saved.require(is_rising and dtype.itemsize >= 4, "row starts")
        values = SparseRows(starts, indices, saved.array(fields, "data", dtype, len(indices) + 1))
        return cls(values, columns, dtype, np.arange(len(starts) - 1, dtype=np.int32))

    def verify(self) -> None:
        saved.require(self.table().has_canonical_format, "columns")

    def table(self) -> Matrix:
        if not self._table:
            self._table.append(self._as_matrix())
        return self._table[0]

    def _as_matrix(self) -> Matrix:
        starts, columns, values = self.values
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts  # or SciPy widens all
        return _scipy().csr_array((values[:-1], columns, starts), (len(self.rows), self.columns))

    @staticmethod
    def as_queries(matrix: Matrix) -> tuple[Matrix, SparseRows]:
        given = matrix if is_sparse(matrix) else np.asarray(matrix, np.float64)
        values = _scipy().csr_array(given).astype(np.float64)
        return values, _as_sparse_rows(values)

    @staticmethod
    def zeros(rows: int, columns: int) -> Matrix:
        return _scipy().csr_array((rows, columns))

    @staticmethod
    def concatenate(matrices: list[Matrix]) -> Matrix:
        return matrices[0] if len(matrices) == 1 else _scipy().vstack(matrices, "csr")


def empty_dense_rows(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Array]:
    """Allocate values as kernels read them, and view them in a `shape` to be filled."""
    if dtype.char not in _NARROW_KINDS:
        table = aligned_empty(shape, dtype)
        return dense_rows(table.ravel(), dtype, shape[-1]), table
    values = aligned_empty((math.prod(shape) * dtype.itemsize + narrow.SPARE_BYTES,), np.int8)
    values[-narrow.SPARE_BYTES :] = 0
    table = values[: -narrow.SPARE_BYTES].view(dtype).reshape(shape)
    return dense_rows(values, dtype, shape[-1]), table


def dense_rows(values: Array, dtype: np.dtype[Any], columns: int) -> Any:
    """Describe rows that lie one after another in flat `values`, which are bytes if narrow."""
    if dtype.char in _NARROW_KINDS:
        return NarrowRows(values, _NARROW_KINDS[dtype.char], columns)
    return DenseRows(values, columns, 1, columns)


def _bind_dense_measure(
    formula: Formula, rows: DenseRows, queries: Any, entries: Integers, distances: Floats
) -> BoundKernel:
    empty = aligned_empty if rows.columns > 16 else np.empty  # aligning takes a moment
    panel = empty((rows.columns * REFINED_AT_ONCE,), rows.values.dtype)
    return measure.bind(formula, rows, queries, entries, (distances, panel))


def storage_for(matrix: Matrix) -> type[Storage]:
    return SparseStorage if is_sparse(matrix) else DenseStorage


def _scipy() -> Any:
    from scipy import sparse

    return sparse


def _as_sparse_rows(matrix: Matrix) -> SparseRows:
    values = np.append(matrix.data, matrix.dtype.type(0))
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), values)


class DistinctRows(NamedTuple):
    """What a dense engine is built from, in any dtype and layout."""

    table: Array
    dtype: np.dtype[Any]  # how to store them
    rows: Integers | None = None  # their row numbers, unless those are 0, 1, 2 and so on
    next_duplicate: Integers = NO_DUPLICATES

    @classmethod
    def of(cls, table: Array, dtype: np.dtype[Any]) -> "DistinctRows":
        """Merge identical rows, if a sample shows masses of them.

        Every copy of a row ties with the others, so a search would have to look at them all.
        """
        if len(table) < _SAMPLE_STEP * _MASS or not _has_masses(table[::_SAMPLE_STEP]):
            return cls(table, dtype)
        table = np.require(table, dtype, ["C", "A"])
        next_duplicate = np.empty(len(table), np.int32)
        slots = np.full(2 * len(table), -1, np.int32)  # a hash table at most half full
        bits = table.view(np.int8) if dtype.char in _NARROW_KINDS else table
        for block in reversed(block_slices(len(table), 8 * BLOCK_VALUES // table.shape[1])):
            duplicates.link(bits, block.start, block.stop, slots, next_duplicate)
        firsts = np.sort(slots[slots >= 0])
        return cls(table[firsts], dtype, firsts, next_duplicate)

    def store(self, order: Integers, threads: int) -> DenseStorage:
        """Copy the rows `order`, one after another."""
        columns = self.table.shape[1]
        stored, values = empty_dense_rows((len(order), columns), self.dtype)
        is_direct = self.table.dtype == self.dtype and self.table.flags.c_contiguous

        def copy(block: slice) -> None:
            if is_direct:  # "clip" spares NumPy a buffer; every index is in range
                np.take(self.table, order[block], axis=0, out=values[block], mode="clip")
            else:
                values[block] = self.table[order[block]]

        run_tasks(copy, block_slices(len(order), BLOCK_VALUES // columns), threads)
        return self.stored_as(stored, order)

    def stored_as(self, values: DenseRows | NarrowRows, order: Integers) -> DenseStorage:
        """Describe `values` that already hold the rows `order`."""
        rows = order if self.rows is None else self.rows[order]
        return DenseStorage(values, values.columns, self.dtype, rows, self.next_duplicate)


def _has_masses(sample: Array) -> bool:
    """Compare rows by a projection onto irrational factors, which seldom merges different ones."""
    factors = np.sqrt(np.arange(sample.shape[1]) + np.pi)
    projections = np.einsum("ij,j->i", sample, factors)
    if np.isnan(projections).any():
        projections = np.einsum("ij,j->i", np.nan_to_num(sample), factors)
    projections.sort()
    return bool((projections[_MASS - 1 :] == projections[: 1 - _MASS]).any())
