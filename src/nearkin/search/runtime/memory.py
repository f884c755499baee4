"""Raw access to arrays from kernels.

An offset counts elements from the array's start, whatever its shape. Nothing is checked, and a
negative offset does not wrap: the caller pads its arrays so that whole vectors fit.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from nearkin.search.runtime.compiling import in_both
from nearkin.search.runtime.lanes import (
    LanesType,
    call_external,
    joined,
    lane_count,
    shuffle,
    suffix,
)

_CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def _address(context: Any, builder: Any, array: Any, value: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array)(context, builder, value).data, [offset])


@in_both(operator.getitem)
def read(_typing: Any, array: Any, offset: Any) -> Any:
    """Return the element at `offset`."""
    return array.dtype(array, types.int64), lambda context, builder, _, values: builder.load(
        _address(context, builder, array, *values)
    )


@intrinsic
def write(_typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Put a scalar, or Lanes of the array's own type, at `offset`."""
    if isinstance(value, LanesType) and value.dtype != array.dtype:
        return None

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=1)

    written = value if isinstance(value, LanesType) else array.dtype
    return types.void(array, types.int64, written), emit


def _loading(array: Any, literal: Any, count: int) -> Any:
    lanes = LanesType(array.dtype, count)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1])
        pointer = context.get_value_type(lanes).as_pointer()
        return builder.load(builder.bitcast(address, pointer), align=1)

    return lanes(array, types.int64, literal), emit


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Return the `count` elements from `offset` on, as Lanes."""
    return _loading(array, count, lane_count(count))


@intrinsic(prefer_literal=True)
def load_bytes(_typing: Any, array: Any, offset: Any, size: Any) -> Any:
    """Return as many elements from `offset` on as fill `size` bytes."""
    return _loading(array, size, size.literal_value * 8 // array.dtype.bitwidth)


@intrinsic
def load_where(_typing: Any, array: Any, offset: Any, mask: Any) -> Any:
    """Return the elements from `offset` on where `mask` holds; the rest are zero, and not read."""
    lanes = LanesType(array.dtype, mask.count)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = context.get_value_type(lanes)
        address = _address(context, builder, array, values[0], values[1])
        operands = builder.bitcast(address, vector.as_pointer()), ir.IntType(32)(1), values[2]
        name = f"llvm.masked.load.{suffix(vector)}.p0"
        return call_external(builder, name, vector, *operands, vector(None))

    return lanes(array, types.int64, mask), emit


@intrinsic
def gather(_typing: Any, array: Any, offsets: Any, shift: Any) -> Any:
    """Return the elements at `offsets + shift`, as Lanes.

    These are separate loads: the gather instruction is slower on most processors.
    """
    lanes = LanesType(array.dtype, offsets.count)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        base = _address(context, builder, array, values[0], values[2])
        result = context.get_value_type(lanes)(ir.Undefined)
        for lane in map(ir.IntType(32), range(lanes.count)):
            address = builder.gep(base, [builder.extract_element(values[1], lane)])
            result = builder.insert_element(result, builder.load(address), lane)
        return result

    return lanes(array, offsets, types.int64), emit


@intrinsic
def gather_square(_typing: Any, array: Any, offsets: Any, shift: Any) -> Any:
    """Return what `gather` would for `shift`, `shift + 1` and so on, once for each offset.

    That is a square turned on its side: one load for each offset, and rounds of interleaving.
    """
    size = offsets.count

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        base = _address(context, builder, array, values[0], values[2])
        pointer = context.get_value_type(LanesType(array.dtype, size)).as_pointer()
        starts = (builder.extract_element(values[1], ir.IntType(32)(n)) for n in range(size))
        lines = [
            builder.load(builder.bitcast(builder.gep(base, [s]), pointer), align=1) for s in starts
        ]
        zipped = [lane + side * size for lane in range(size) for side in (0, 1)]
        for _ in range(size.bit_length() - 1):
            pairs = zip(lines[: size // 2], lines[size // 2 :], strict=True)
            halves = zipped[:size], zipped[size:]
            lines = [shuffle(builder, *pair, half) for pair in pairs for half in halves]
        return joined(builder, lines)

    return LanesType(array.dtype, size * size)(array, offsets, types.int64), emit


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at `offset`, which may lie outside the array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, *values)
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        reading, keep_close, data = map(ir.IntType(32), (0, 3, 1))
        call_external(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, reading, keep_close, data
        )

    return types.void(array, types.int64), emit


@intrinsic
def is_raised(_typing: Any, flag: Any) -> Any:
    """Tell whether another thread has set the one-byte array `flag`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, flag, values[0], ir.IntType(64)(0))
        value = builder.load_atomic(address, "monotonic", align=1)
        return builder.icmp_unsigned("!=", value, value.type(0))

    return types.boolean(flag), emit
