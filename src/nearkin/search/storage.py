"""How rows are stored: one interface, with a class for dense rows and one for sparse ones.

The class also handles the plain matrices that its rows come from and go back to.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nearkin.arrays import Array, Integers, Mask, Matrix, as_dense, is_sparse, on_host
from nearkin.kernels import duplicates
from nearkin.kernels.exact import DenseRows, SparseRows
from nearkin.parallel import block_slices, run_tasks

NO_DUPLICATES = np.empty(0, np.int32)
BLOCK_VALUES = 1 << 17  # rows are converted in blocks that stay in a core's cache
_SAMPLE_STEP = 61  # prime, so that it seldom falls in step with a pattern in the rows
_MASS = 4  # this many equal rows in the sample stand for hundreds in all


@dataclass(frozen=True, eq=False)
class Storage(ABC):
    """The user's values by *position*, which is an engine's own order."""

    name: ClassVar[str]

    values: Any  # as `kernels.exact` reads them
    columns: int
    rows: Integers  # the row number at each position; the lowest, if it has duplicates
    next_duplicate: Integers = field(default_factory=lambda: NO_DUPLICATES)
    masked: bool = False  # whether any of `rows` is -1, which hides that position from searches

    @property
    def row_count(self) -> int:
        return len(self.next_duplicate) or len(self.rows)

    def positions(self) -> Integers:
        """Return the position of each row number."""
        positions = np.empty(self.row_count, np.int32)
        positions[self.rows] = np.arange(len(self.rows), dtype=np.int32)
        if len(self.next_duplicate):
            duplicates.propagate(self.next_duplicate, positions)
        return positions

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
        return vars(self) | {"name": self.name, "values": self.values._asdict()}

    @staticmethod
    def from_arrays(arrays: dict[str, Any]) -> "Storage":
        fields = dict(arrays)
        kind, record = _KINDS[fields.pop("name")]
        return kind(record(**fields.pop("values")), **fields)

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

    def table(self) -> Array:
        values, row_step, column_step, _ = self.values
        strides = row_step * values.itemsize, column_step * values.itemsize
        return as_strided(values, (len(self.rows), self.columns), strides, writeable=False)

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


class SparseStorage(Storage):
    """Rows in the user's order. SciPy is slow to import, so that waits until it is needed."""

    name = "sparse"

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        """Copy a CSR array in canonical form."""
        count, columns = matrix.shape
        return cls(_as_sparse_rows(matrix), columns, np.arange(count, dtype=np.int32))

    def table(self) -> Matrix:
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


_KINDS: dict[str, Any] = {"dense": (DenseStorage, DenseRows), "sparse": (SparseStorage, SparseRows)}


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
        for block in reversed(block_slices(len(table), 8 * BLOCK_VALUES // table.shape[1])):
            duplicates.link(table, block.start, block.stop, slots, next_duplicate)
        firsts = np.sort(slots[slots >= 0])
        return cls(table[firsts], dtype, firsts, next_duplicate)

    def store(self, order: Integers, threads: int) -> DenseStorage:
        """Copy the rows `order`, one after another."""
        columns = self.table.shape[1]
        values = np.empty((len(order), columns), self.dtype)
        is_direct = self.table.dtype == self.dtype and self.table.flags.c_contiguous

        def copy(block: slice) -> None:
            if is_direct:  # "clip" spares NumPy a buffer; every index is in range
                np.take(self.table, order[block], axis=0, out=values[block], mode="clip")
            else:
                values[block] = self.table[order[block]]

        run_tasks(copy, block_slices(len(order), BLOCK_VALUES // columns), threads)
        return self.stored_as(DenseRows(values.ravel(), columns, 1, columns), order)

    def stored_as(self, values: DenseRows, order: Integers) -> DenseStorage:
        """Describe `values` that already hold the rows `order`."""
        rows = order if self.rows is None else self.rows[order]
        return DenseStorage(values, values.columns, rows, self.next_duplicate)


def _has_masses(sample: Array) -> bool:
    """Compare rows by a projection onto irrational factors, which seldom merges different ones."""
    factors = np.sqrt(np.arange(sample.shape[1]) + np.pi)
    projections = np.einsum("ij,j->i", sample, factors)
    if np.isnan(projections).any():
        projections = np.einsum("ij,j->i", np.nan_to_num(sample), factors)
    projections.sort()
    return bool((projections[_MASS - 1 :] == projections[: 1 - _MASS]).any())
