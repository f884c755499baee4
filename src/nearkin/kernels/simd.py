"""The primitives that kernels are written with: SIMD vectors, and raw access to arrays.

A `Vector` is a fixed number of floats, integers or booleans, one to a *lane*. LLVM splits it over
whatever registers the processor has, so one kernel serves AVX-512, AVX2, NEON and plain SSE2.
Operators work lane by lane, and a scalar operand stands for itself in every lane::

    gaps = load(column, start, 8) - 3.0
    near = movemask(gaps * gaps <= threshold)  # bit i is set where lane i passed

Each float operation rounds once, as its scalar form does; only `multiply_add` is ever fused.
A number of lanes is a constant, or a vector that has as many.

An offset counts elements from the start of a contiguous array, whatever its shape, and the caller
pads its arrays so that whole vectors fit. Offsets are checked only under `NUMBA_BOUNDSCHECK=1`.

The bodies here say in NumPy what each primitive means, and the tests hold the compiled code to
them. In a kernel, `compiler` puts LLVM instructions in their place.
"""

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.registry import processor
from nearkin.kernels.runtime.blocks import BoundKernel

Vector: TypeAlias = Any


def splat(value: Any, lanes: int) -> Vector:
    """Return `value` in every lane."""
    return np.full(lanes, value)


def lane_indices(dtype: Any, lanes: int) -> Vector:
    """Return 0, 1, 2 and so on."""
    return np.arange(lanes, dtype=dtype)


def where(mask: Vector, chosen: Vector, other: Vector) -> Vector:
    """Return `chosen` in the lanes where `mask` holds, and `other` elsewhere."""
    return np.where(mask, chosen, other)


def minimum(left: Vector, right: Vector) -> Vector:
    """Return the smaller value in each lane, or `right` where either is NaN."""
    return np.where(left < right, left, right)


def maximum(left: Vector, right: Vector) -> Vector:
    """Return the larger value in each lane, or `right` where either is NaN."""
    return np.where(left > right, left, right)


def absolute(vector: Vector) -> Vector:
    return np.fabs(vector)


def sqrt(vector: Vector) -> Vector:
    return np.sqrt(vector)


def multiply_add(left: Vector, right: Vector, addend: Vector) -> Vector:
    """Return `left * right + addend`, rounded once or twice. No exact distance may use it."""
    return left * right + addend


def round_to_even(vector: Vector) -> Vector:
    """Round each lane to the nearest whole number."""
    return np.rint(vector)


def c_math(name: str, vector: Vector, constants: tuple[float, ...]) -> Vector:
    """Call a function of the C library on each float64 lane: `c_math("pow", vector, (p,))`."""
    return np.array([getattr(math, name)(value, *constants) for value in vector])


def convert(vector: Vector, dtype: Any) -> Vector:
    """Return the same numbers as another type. Floats become integers by truncation."""
    return vector.astype(dtype)


def reinterpret(value: Vector, dtype: Any) -> Vector:
    """Return the same bits as another type. A vector gets as many lanes as they then fill."""
    return value.view(dtype)


def widen_halves(bits: Vector) -> Vector:
    """Return as float32 the float16 whose bits are in each int16 lane. Numba has no such type."""
    return bits.view(np.float16).astype(np.float32)


def shift_lanes_up(vector: Vector, first: int) -> Vector:
    """Move each value one lane up. Lane 0 becomes `first`, and the last value is lost."""
    return np.insert(vector[:-1], 0, first)


def reduce_min(vector: Vector) -> Any:
    return vector.min()


def reduce_max(vector: Vector) -> Any:
    return vector.max()


def reduce_sum(vector: Vector) -> Any:
    """Add the lanes, in an order that no exact distance may rely on."""
    return vector.sum()


def any_lane(mask: Vector) -> bool:
    return bool(np.any(mask))


def any_above(integers: Vector, limit: Vector) -> bool:
    """Tell whether any lane exceeds a limit that is the same in all. It takes one comparison."""
    return bool(np.any(integers > limit))


def movemask(mask: Vector) -> int:
    """Pack a mask of up to 64 lanes into an integer, lane 0 in the lowest bit."""
    return int((mask << np.arange(len(mask))).sum())


def mask_of_bits(word: int) -> Vector:
    """Undo `movemask`, for 64 lanes."""
    return (np.int64(word) >> np.arange(64)) & 1 == 1


def trailing_zeros(word: int) -> int:
    """Return the place of the lowest set bit of a word that is not zero."""
    return (word & -word).bit_length() - 1


def popcount(word: int) -> int:
    """Return how many of a word's 64 bits are set."""
    return (word % 2**64).bit_count()


def select(condition: Any, chosen: int, other: int) -> int:
    """Pick one of two integers without a branch, for a condition that cannot be predicted."""
    return chosen if condition else other


def read(array: Array, offset: int) -> Any:
    """Return the element at `offset`."""
    return array.flat[offset]


def store(array: Array, offset: int, value: Any) -> None:
    """Put a scalar, or a vector of the array's own type, at `offset`."""
    array.flat[offset : offset + np.size(value)] = value


def load(array: Array, offset: int, lanes: Any) -> Vector:
    """Return the elements from `offset` on."""
    return array.flat[offset : offset + (len(lanes) if np.ndim(lanes) else lanes)]


def load_tile(array: Array, offset: int) -> Vector:
    """Return as many elements from `offset` on as fill `Target.tile_bytes`."""
    return load(array, offset, processor().tile_bytes // array.itemsize)


def load_as(array: Array, offset: int, like: Vector) -> Vector:
    """Return the bits from `offset` on, as a vector of the same type as `like`."""
    return load(array, offset, like.nbytes // array.itemsize).view(like.dtype)


def masked_load(array: Array, offset: int, mask: Vector) -> Vector:
    """Return the elements from `offset` on where `mask` holds. The rest are zero, and not read."""
    return np.where(mask, array.take(offset + np.arange(len(mask)), mode="clip"), 0)


def gather(array: Array, offsets: Vector, shift: int) -> Vector:
    """Return the elements at `offsets + shift`."""
    return array.take(offsets + shift)


def gather_transposed(array: Array, offsets: Vector, shift: int) -> Vector:
    """Join what `gather` returns for `shift`, `shift + 1` and so on, once for each offset."""
    return array.take(offsets + shift + np.arange(len(offsets))[:, None]).ravel()


def prefetch(array: Array, offset: int) -> None:
    """Start fetching the cache line at `offset`, which may lie outside the array."""


def prefetch_as(array: Array, offset: int, like: Vector) -> None:
    """Start fetching all that `load_as` would read."""


def is_set(flag: Array) -> bool:
    """Tell whether another thread has set the one-byte array `flag`."""
    return bool(flag[0])


def compare_and_swap(array: Array, offset: int, expected: int, value: int) -> bool:
    """Replace an int64 if it is still `expected`, in one step for all threads. Tell if it was."""
    is_expected = array.flat[offset] == expected
    if is_expected:
        array.flat[offset] = value
    return bool(is_expected)


def call_pointer(array: Array, address: int, first: int, second: int) -> None:
    """Call the C function `void f(T *array, int64_t first, int64_t second)` at `address`."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    signature(address)(array.ctypes.data, first, second)


def call_kernel(bound: BoundKernel, *integers: int) -> int:
    """Call another kernel through its block, with `integers` for its unbound parameters.

    The caller's code does not depend on the callee's types, so one variant serves them all.
    """
    return bound.variant.entry_point(bound.address, *integers)


def carry_save(total: Vector, left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """Add three bits in each place of eight int64 lanes. Return the low bits and the carries."""
    return total ^ left ^ right, (left & right) | (total & (left ^ right))


def add_short_products(scores: Vector, rows: Vector, query: Any) -> Vector:
    """Add the dot product of the two int16 codes in each 32-bit lane with those of `query`."""
    products = _codes(rows, rows, np.int16) * _codes(query, rows, np.int16)
    return scores + products.sum(axis=1).astype(scores.dtype)


def byte_lanes(word: int) -> Vector:
    """Repeat a 32-bit word over a lane of `Target.lane_bytes` for each row of a panel of bytes.

    For 16-bit lanes the word should hold its value twice. Broadcasting 32 bits takes only a load,
    where 16 take a shuffle too. Only a `dot_product_kernel` may reach this and the next.
    """
    rows, size = processor().byte_panel_rows, processor().lane_bytes
    return np.full(rows * size // 4, word).astype(np.int32).view(f"i{size}")


def add_byte_products(sums: Vector, rows: Vector, query: Vector) -> Vector:
    """Add the dot product of the bytes in each lane of `rows` and `query`. The sums wrap around.

    The query's bytes are signed, and in 16-bit lanes at most 64 in size. The rows' are unsigned if
    the target has a `row_offset`.
    """
    codes = _codes(rows, rows, np.uint8 if processor().row_offset else np.int8)
    return sums + (codes * _codes(query, rows, np.int8)).sum(axis=1).astype(sums.dtype)


def subtract_byte_differences(scores: Vector, rows: Vector, query: int) -> Vector:
    """Subtract the Manhattan distance from the eight uint8 codes in each lane to `query`'s."""
    return scores - np.abs(_codes(rows, rows, np.uint8) - _codes(query, rows, np.uint8)).sum(axis=1)


def _codes(words: Any, like: Vector, dtype: Any) -> Array:
    return np.array(words, like.dtype).reshape(-1, 1).view(dtype).astype(np.int64)
