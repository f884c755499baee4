"""The one entrance for rows, queries and their options: refuse what cannot be searched."""

import math
import operator
import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from nearkin.arrays import Array, Floats, Matrix, is_on_gpu, is_sparse, on_host
from nearkin.parallel import block_slices, run_tasks

LARGEST_VALUE = 1e100  # weighted squares of differences stay far inside float64
MOST_ROWS = 2**31 - 2**10  # positions are 32-bit, with room for padding
EXACT_INTEGERS = 2**53
_EXACT_SQUARES = float(EXACT_INTEGERS) ** 2
FEW_VALUES = 1 << 13  # for more, a dot product would wake threads of its own
_BLOCK_BYTES = 1 << 19  # fits in a core's cache, so that two passes cost one trip to memory


def check_rows(given: Any, name: str, threads: int, *, allow_nan: bool = False) -> Matrix:
    """Return `given` as a 2-D array of finite real numbers, without copying where possible.

    Its dtype and layout are left alone, so that a large input is converted a block at a time.
    A sparse matrix becomes a CSR array with sorted columns, no repeats and no stored zeros.
    """
    if type(given) is np.ndarray and given.ndim == 2 and _are_few_and_fine(given):
        return given
    rows = _as_sparse(given, name) if is_sparse(given) else _as_numbers(given, name)
    if rows is not given and not is_sparse(rows) and _are_few_and_fine(rows):
        return rows
    find = _too_large if allow_nan else _unusable_floats
    if rows.dtype.kind != "f":
        if rows.dtype.itemsize < 8:  # float64 holds every such integer
            return rows
        find = _inexact_integers
    if cell := _first_cell(rows, find, threads):
        raise ValueError(_describe(rows[cell], cell, name))
    return rows


def is_plainly_fine(floats: Array) -> bool:
    """Pass a few ordinary numbers at once. The full checks take longer than their search."""
    return float(np.vdot(floats, floats)) < _EXACT_SQUARES  # False for NaN


def _are_few_and_fine(array: Array) -> bool:
    return array.size <= FEW_VALUES and array.dtype.char in "df" and is_plainly_fine(array)


def check_shape(array: Any, name: str, *, limited: bool = True) -> None:
    if array.ndim != 2:
        problem = f"{name} must be 2-D, rows x columns, but has shape {array.shape}."
        hint = " For one row, pass [row]; for one column, reshape(-1, 1)."
        if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]) == 1:
            hint = f" For a column of vectors, pass numpy.stack({name})."
        raise ValueError(problem + hint if array.ndim == 1 else problem)
    if limited and max(array.shape) > MOST_ROWS:
        raise ValueError(
            f"{name} has shape {array.shape}, but the limit is {MOST_ROWS:,} each way."
        )
    if array.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, but its type is {array.dtype}.")


def _as_sparse(given: Any, name: str) -> Any:
    from scipy import sparse

    check_shape(given, name)
    rows = sparse.csr_array(given, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def float_dtype(rows: Matrix) -> np.dtype[Any]:
    """Return the narrowest of float32 and float64 that holds `rows` without loss."""
    return np.dtype(np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)


def storage_dtype(rows: Matrix) -> np.dtype[Any]:
    """Return the dtype in which an index keeps `rows`, and gives them back."""
    is_narrow = rows.dtype.char in "?bBe" and not is_sparse(rows)
    return np.dtype(rows.dtype.char) if is_narrow else float_dtype(rows)


def narrowed(rows: Array, dtype: np.dtype[Any]) -> Array:
    """Return `rows` as `dtype`, if they would otherwise be kept wider and that loses nothing."""
    if np.can_cast(rows.dtype, dtype):
        return rows
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = rows.astype(dtype)
    return narrow if np.array_equal(narrow, rows, equal_nan=True) else rows


def check_packed(rows: Matrix, name: str) -> Array:
    """Return checked rows as the bytes that `numpy.packbits` makes."""
    if is_sparse(rows) or rows.dtype.kind not in "iu":
        kind = "sparse" if is_sparse(rows) else rows.dtype
        raise ValueError(
            f"With packed=True, {name} must hold bytes, as from numpy.packbits(bits, axis=1), but "
            f"it is {kind}."
        )
    if rows.dtype != np.uint8 and (cell := _first_cell(rows, lambda b: (b < 0) | (b > 255), 1)):
        raise ValueError(
            f"With packed=True, {name} must hold bytes, but has {rows[cell]} at row {cell[0]}, "
            f"column {cell[1]}. For other words of bits, pass {name}.view(numpy.uint8)."
        )
    return rows.astype(np.uint8, copy=False)


def _as_numbers(given: Any, name: str) -> Array:
    if is_on_gpu(given):
        raise ValueError(f"{name} is on a GPU. Search it there, with device='cuda', or move it.")
    given = on_host(given)
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must have the same number of values in every row.") from error
    check_shape(array, name)
    check_nothing_lost(given, array, name)
    return _from_objects(array, name) if array.dtype.kind == "O" else array


def check_nothing_lost(given: Any, array: Array, name: str) -> None:
    """Refuse what NumPy drops unsaid in making `array`: a mask, or an integer's last digits."""
    # NumPy imports `ma` on first use, which is slow, and leaves a lock held if a thread forks then.
    if (
        "numpy.ma" in sys.modules
        and isinstance(given, np.ma.MaskedArray)
        and np.ma.is_masked(given)
    ):
        row, column = np.argwhere(np.ma.getmaskarray(given))[0]
        raise ValueError(f"{name} has a masked cell at row {row}, column {column}. {_FILL_IT}")
    if is_sparse(array) or array.dtype != np.float64 or getattr(given, "dtype", None) == np.float64:
        return
    # A list or a frame may have mixed in integers.
    if not _are_few_and_fine(array) and _first_cell(array, _beyond_exact, 1):
        cells = given.rows() if hasattr(given, "rows") else given
        cells = np.asarray(cells.astype(object) if hasattr(cells, "astype") else cells, object)
        for row, column in np.argwhere(np.abs(array) >= EXACT_INTEGERS):
            value = cells[row, column]
            if isinstance(value, Integral) and int(value) != int(array[row, column]):
                raise ValueError(_describe(value, (row, column), name))


def _from_objects(cells: Array, name: str) -> Array:
    array = np.empty(cells.shape)
    for (row, column), value in np.ndenumerate(cells):
        try:
            number = math.nan if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if math.isnan(number) or (isinstance(value, Integral) and int(number) != int(value)):
            raise ValueError(_describe(value, (row, column), name))
        array[row, column] = number
    return array


def _first_cell(
    array: Any, find: Callable[[Array], Array | None], threads: int
) -> tuple[int, int] | None:
    """Return the first (row, column) that `find`, given a block of rows, marks."""
    if is_sparse(array):
        entry = _first_cell(array.data[:, None], find, threads)
        if entry is None:
            return None
        at, _ = entry
        return int(np.searchsorted(array.indptr, at, "right")) - 1, int(array.indices[at])

    def search(block: slice) -> tuple[int, int] | None:
        marked = find(array[block])
        if marked is None or not marked.any():
            return None
        row, column = np.argwhere(marked)[0]
        return block.start + int(row), int(column)

    blocks = block_slices(len(array), _BLOCK_BYTES // array[0].nbytes) if array.size else []
    return next(filter(None, run_tasks(search, blocks, threads)), None)


def _within(block: Array, limit: float) -> bool:
    return -limit < float(block.min()) and float(block.max()) < limit  # False if there is a NaN


def _unusable_floats(block: Array) -> Array | None:
    if block.dtype == np.float16:  # NumPy compares those slowly, and the bits tell enough
        return (block.view(np.int16) & 0x7FFF) >= 0x7C00
    if _within(block, LARGEST_VALUE):
        return None
    return ~(np.abs(block) <= np.float64(LARGEST_VALUE))


def _too_large(block: Array) -> Array | None:
    return np.abs(block) > np.float64(LARGEST_VALUE)


def _beyond_exact(block: Array) -> Array | None:
    return None if _within(block, EXACT_INTEGERS) else np.abs(block) >= EXACT_INTEGERS


def _inexact_integers(block: Array) -> Array | None:
    if _within(block, EXACT_INTEGERS):
        return None
    rounded = block.astype(np.float64)
    overflows = rounded >= float(np.iinfo(block.dtype).max)
    return overflows | (np.where(overflows, 0, rounded).astype(block.dtype) != block)


_FILL_IT = "Fill it in or drop the row; nearkin.Classifier and Regressor accept missing values."


def _describe(value: Any, cell: tuple[int, int], name: str) -> str:
    place = f"at row {cell[0]}, column {cell[1]}"
    if isinstance(value, Integral):
        return (
            f"{name} has the integer {value} {place}, which float64 would round, and so merge "
            "with nearby integers. Subtract an offset or use coarser units."
        )
    if not isinstance(value, Real):
        return f"{name} has {value!r} {place}, which is not a number."
    if math.isnan(value):
        return f"{name} has NaN {place}. {_FILL_IT}"
    if math.isinf(value):
        return f"{name} has infinity {place}. Replace it or drop the row."
    return (
        f"{name} has {value} {place}, beyond the limit of {LARGEST_VALUE:g}. Rescale the column, "
        "or drop the row if that value stands for a missing one."
    )


def check_radians(rows: Array, name: str) -> None:
    """Refuse anything but (latitude, longitude) in radians."""
    if rows.shape[1] != 2:
        raise ValueError(
            f"The haversine metric needs 2 columns, latitude then longitude in radians, but "
            f"{name} has {rows.shape[1]}."
        )
    limits = np.array([np.pi / 2, 2 * np.pi]) * (1 + 1e-6)  # float32 rounds pi upwards
    if cell := _first_cell(rows, lambda block: (block > limits) | (block < -limits), 1):
        row, column = cell
        what = "longitude, beyond ±2π" if column else "latitude, beyond ±π/2"
        raise ValueError(
            f"The haversine metric needs radians, but {name} has {rows[cell]:g} at row {row}, "
            f"column {column} ({what}). Convert degrees with numpy.radians, and put latitude first."
        )


def check_directions(rows: Any, name: str) -> None:
    """Refuse a row so short that its length, and so its cosine, would underflow."""

    def too_short(block: Array) -> Array:
        short = np.einsum("ij,ij->i", block, block) < LARGEST_VALUE**-2
        return (block != 0) & short[:, None] if short.any() else short

    if rows.dtype.kind != "f" or rows.dtype.itemsize <= 4:
        return
    largest = abs(rows).max(axis=1).toarray().reshape(-1, 1) if is_sparse(rows) else rows
    if cell := _first_cell(largest, too_short, 1):
        raise ValueError(
            f"Row {cell[0]} of {name} is shorter than {1 / LARGEST_VALUE:g}, too short for the "
            "cosine metric. Scale the row up."
        )


def check_k(k: Any, available: int, *, own_row_left_out: bool) -> int:
    """Check the number of neighbours asked for."""
    if type(k) is not int and (isinstance(k, bool) or not isinstance(k, Integral)):
        raise ValueError(f"k must be a whole number of neighbours; got {k!r}.")
    count = operator.index(k)
    if count < 1:
        raise ValueError(f"k must be at least 1; got {count}.")
    if count > (available - 1 if own_row_left_out else available):
        own = ", and each leaves itself out" if own_row_left_out else ""
        raise ValueError(
            f"k={count} is more than there are: the index holds {available} rows{own}."
        )
    return count


def check_radii(r: Any, queries: int, name: str = "r", *, signed: bool = False) -> Floats:
    """Return a radius for each query, from one number or one per query.

    Only a `signed` metric has negative distances.
    """
    radii = np.asarray(on_host(r))
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (queries,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {queries} queries; got {r!r}."
        )
    if not (is_usable := radii >= (-np.inf if signed else 0)).all():
        wanted = "a number" if signed else "0 or more"
        raise ValueError(f"{name} must be {wanted}; got {radii[~is_usable].flat[0]}.")
    return np.broadcast_to(radii.astype(np.float64, copy=False), (queries,))
