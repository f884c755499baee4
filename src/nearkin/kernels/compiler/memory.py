"""LLVM code for the raw loads and stores.

Under `NUMBA_BOUNDSCHECK=1`, which checks ordinary indexing too, each of them raises `IndexError`
if it would reach outside its array.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels import simd
from nearkin.kernels.compiler.dot_products import PROCESSOR
from nearkin.kernels.compiler.vectors import (
    INT32,
    Lowering,
    NumbaType,
    Value,
    VectorType,
    call_external,
    concatenate,
    lane_count,
    lowers,
    shuffle,
    type_suffix,
)


def _pointer(
    context: Any, builder: Any, kind: NumbaType, array: Value, offset: Value, count: int
) -> Value:
    """Emit a pointer to `count` elements from `offset` on. A count of 0 is never checked."""
    fields = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK and count:
        for index in offset, builder.add(offset, offset.type(count - 1)):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [offset])


def _load_vector(builder: Any, pointer: Value, count: int) -> Value:
    vector = ir.VectorType(pointer.type.pointee, count)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)


def _shifted_lanes(builder: Any, offsets: Value, shift: Value) -> list[Value]:
    lanes = map(INT32, range(offsets.type.count))
    return [builder.add(shift, builder.extract_element(offsets, lane)) for lane in lanes]


@lowers(simd.read)
def _read(kind: NumbaType, _offset: NumbaType) -> Lowering:
    def emit(context: Any, builder: Any, array: Value, offset: Value) -> Value:
        return builder.load(_pointer(context, builder, kind, array, offset, 1))

    return kind.dtype(kind, types.int64), emit


@lowers(simd.store)
def _store(kind: NumbaType, _offset: NumbaType, given: NumbaType) -> Lowering:
    is_vector = isinstance(given, VectorType)
    if is_vector and given.dtype != kind.dtype:
        raise numba.TypingError(f"A {given} cannot be stored in an array of {kind.dtype}.")

    def emit(context: Any, builder: Any, array: Value, offset: Value, value: Value) -> None:
        pointer = _pointer(context, builder, kind, array, offset, given.count if is_vector else 1)
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)

    return types.void(kind, types.int64, given if is_vector else kind.dtype), emit


@lowers(simd.load_tile)
@lowers(simd.load, literals=True)
def _load(kind: NumbaType, _offset: NumbaType, *lanes: NumbaType) -> Lowering:
    count = lane_count(*lanes) if lanes else PROCESSOR.tile_bytes * 8 // kind.dtype.bitwidth

    def emit(context: Any, builder: Any, array: Value, offset: Value, *_lanes: Value) -> Value:
        return _load_vector(builder, _pointer(context, builder, kind, array, offset, count), count)

    return VectorType(kind.dtype, count)(kind, types.int64, *lanes), emit


@lowers(simd.masked_load)
def _masked_load(kind: NumbaType, _offset: NumbaType, lanes: NumbaType) -> Lowering:
    result = VectorType(kind.dtype, lanes.count)

    def emit(context: Any, builder: Any, array: Value, offset: Value, mask: Value) -> Value:
        if numba.config.BOUNDSCHECK:  # of the first and the last lane that is read
            bits = builder.zext(builder.bitcast(mask, ir.IntType(lanes.count)), offset.type)
            with builder.if_then(cgutils.is_true(builder, bits)):
                last = builder.sub(bits.type(63), builder.ctlz(bits, cgutils.true_bit))
                for lane in builder.cttz(bits, cgutils.true_bit), last:
                    _pointer(context, builder, kind, array, builder.add(offset, lane), 1)
        vector = context.get_value_type(result)
        pointer = _pointer(context, builder, kind, array, offset, 0)
        pointer = builder.bitcast(pointer, vector.as_pointer())
        name = f"llvm.masked.load.{type_suffix(vector)}.p0"
        return call_external(builder, name, vector, pointer, INT32(1), mask, vector(None))

    return result(kind, types.int64, lanes), emit


@lowers(simd.gather)
def _gather(kind: NumbaType, lanes: NumbaType, _shift: NumbaType) -> Lowering:
    """These are separate loads: the gather instruction is slower on most processors."""
    result = VectorType(kind.dtype, lanes.count)

    def emit(context: Any, builder: Any, array: Value, offsets: Value, shift: Value) -> Value:
        values = context.get_value_type(result)(ir.Undefined)
        for lane, offset in enumerate(_shifted_lanes(builder, offsets, shift)):
            value = builder.load(_pointer(context, builder, kind, array, offset, 1))
            values = builder.insert_element(values, value, INT32(lane))
        return values

    return result(kind, lanes, types.int64), emit


@lowers(simd.gather_transposed)
def _gather_transposed(kind: NumbaType, lanes: NumbaType, _shift: NumbaType) -> Lowering:
    """Load a vector at each offset, and transpose that square by rounds of interleaving."""
    size = lanes.count
    interleaved = [lane + side * size for lane in range(size) for side in (0, 1)]
    halves = interleaved[:size], interleaved[size:]

    def emit(context: Any, builder: Any, array: Value, offsets: Value, shift: Value) -> Value:
        rows = [
            _load_vector(builder, _pointer(context, builder, kind, array, offset, size), size)
            for offset in _shifted_lanes(builder, offsets, shift)
        ]
        for _ in range(size.bit_length() - 1):
            pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
            rows = [shuffle(builder, *pair, half) for pair in pairs for half in halves]
        return concatenate(builder, rows)

    return VectorType(kind.dtype, size * size)(kind, lanes, types.int64), emit


@lowers(simd.prefetch)
def _prefetch(kind: NumbaType, _offset: NumbaType) -> Lowering:
    def emit(context: Any, builder: Any, array: Value, offset: Value) -> None:
        pointer = _pointer(context, builder, kind, array, offset, 0)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        hints = map(INT32, (0, 3, 1))  # for reading; keep in every cache; data, not code
        call_external(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    return types.void(kind, types.int64), emit


@lowers(simd.is_set)
def _is_set(kind: NumbaType) -> Lowering:
    def emit(context: Any, builder: Any, flag: Value) -> Value:
        pointer = _pointer(context, builder, kind, flag, ir.IntType(64)(0), 1)
        return cgutils.is_true(builder, builder.load_atomic(pointer, "monotonic", align=1))

    return types.boolean(kind), emit


@lowers(simd.call_pointer)
def _call_pointer(_address: NumbaType, kind: NumbaType, *_numbers: NumbaType) -> Lowering:
    def emit(context: Any, builder: Any, address: Value, array: Value, *numbers: Value) -> None:
        operands = [context.make_array(kind)(context, builder, array).data, *numbers]
        signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(address, signature.as_pointer()), operands)

    return types.void(types.int64, kind, types.int64, types.int64), emit
