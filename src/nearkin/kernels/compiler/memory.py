"""LLVM code for the raw loads, stores and calls.

Under `NUMBA_BOUNDSCHECK=1`, which checks ordinary indexing too, each access raises `IndexError`
if it would reach outside its array.
"""

from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels import simd
from nearkin.kernels.compiler import vectors
from nearkin.kernels.compiler.frontend import OPTIONS
from nearkin.kernels.compiler.vectors import INT32, INT64, POINTER, Call, Value, VectorType, lowers
from nearkin.kernels.runtime.blocks import FAILED
from nearkin.kernels.runtime.store import BOUNDS_CHECKED

_CACHE_LINE_BITS = 512


def _element(call: Call) -> Any:
    """Return the LLVM type of the first argument's elements."""
    return call.context.get_data_type(call.signature.args[0].dtype)


def _pointer(call: Call, array: Value, offset: Value, count: int) -> Value:
    """Emit a pointer to `count` elements of the first argument. A count of 0 is never checked."""
    context, builder, signature = call
    if signature.args[0].layout != "C":
        raise numba.TypingError("An offset means nothing in an array that is not contiguous.")
    model = context.data_model_manager[signature.args[0]]
    if BOUNDS_CHECKED and count:
        for index in offset, builder.add(offset, INT64(count - 1)):
            cgutils.do_boundscheck(context, builder, index, model.get(builder, array, "nitems"))
    data = model.get(builder, array, "data")
    data.type = POINTER  # whatever Numba says that it points to; LLVM's pointers are all alike
    return builder.gep(data, [offset], source_etype=_element(call))


def _load_one(call: Call, array: Value, offset: Value) -> Value:
    return call.builder.load(_pointer(call, array, offset, 1), typ=_element(call))


def _load_vector(call: Call, array: Value, offset: Value, count: int) -> Value:
    vector = ir.VectorType(_element(call), count)
    return call.builder.load(_pointer(call, array, offset, count), align=1, typ=vector)


def _shifted_lanes(call: Call, offsets: Value, shift: Value) -> list[Value]:
    shift, lanes = call.as_int64(2, shift), map(INT32, range(offsets.type.count))
    return [call.builder.add(shift, call.builder.extract_element(offsets, lane)) for lane in lanes]


@lowers(simd.read, lambda array, _offset: array.dtype)
def _read(call: Call, array: Value, offset: Value) -> Value:
    return _load_one(call, array, call.as_int64(1, offset))


@lowers(simd.store, lambda *_: types.void)
def _store(call: Call, array: Value, offset: Value, value: Value) -> None:
    kind, _, given = call.signature.args
    is_vector = isinstance(given, VectorType)
    if not is_vector:
        value = call.context.cast(call.builder, value, given, kind.dtype)
    elif given.dtype != kind.dtype:
        raise numba.TypingError(f"A {given} cannot be stored in an array of {kind.dtype}.")
    pointer = _pointer(call, array, call.as_int64(1, offset), given.count if is_vector else 1)
    call.builder.store(value, pointer, align=1)


def _loaded_type(
    array: types.Array, _offset: types.Integer, lanes: types.Type = None
) -> VectorType:
    whole_tile = OPTIONS.get().target.tile_bytes * 8 // array.dtype.bitwidth
    return VectorType(array.dtype, whole_tile if lanes is None else vectors.lane_count(lanes))


@lowers(simd.load_tile, _loaded_type)
@lowers(simd.load, _loaded_type, literals=True)
def _load(call: Call, array: Value, offset: Value, *_lanes: Value) -> Value:
    return _load_vector(call, array, call.as_int64(1, offset), call.result.count)


@lowers(simd.load_as, lambda _array, _offset, like: like)
def _load_as(call: Call, array: Value, offset: Value, _like: Value) -> Value:
    kind, _, like = call.signature.args
    count = like.count * like.dtype.bitwidth // kind.dtype.bitwidth
    loaded = _load_vector(call, array, call.as_int64(1, offset), count)
    return call.builder.bitcast(loaded, call.result)


@lowers(simd.masked_load, _loaded_type)
def _masked_load(call: Call, array: Value, offset: Value, mask: Value) -> Value:
    builder, vector, offset = call.builder, call.result, call.as_int64(1, offset)
    if BOUNDS_CHECKED:  # of the first and the last lane that is read
        bits = vectors.movemask(call, mask)
        with builder.if_then(cgutils.is_true(builder, bits)):
            last = builder.sub(INT64(63), builder.ctlz(bits, cgutils.true_bit))
            for lane in builder.cttz(bits, cgutils.true_bit), last:
                _pointer(call, array, builder.add(offset, lane), 1)
    pointer = _pointer(call, array, offset, 0)
    name = f"llvm.masked.load.{vectors.type_suffix(vector)}.p0"
    return vectors.call_external(builder, name, vector, pointer, INT32(1), mask, vector(None))


@lowers(simd.gather, lambda array, offsets, _shift: VectorType(array.dtype, offsets.count))
def _gather(call: Call, array: Value, offsets: Value, shift: Value) -> Value:
    """These are separate loads: the gather instruction is slower on most processors."""
    values = call.result(ir.Undefined)
    for lane, offset in enumerate(_shifted_lanes(call, offsets, shift)):
        values = call.builder.insert_element(values, _load_one(call, array, offset), INT32(lane))
    return values


@lowers(simd.gather_transposed, lambda array, offsets, _: VectorType(array.dtype, offsets.count**2))
def _gather_transposed(call: Call, array: Value, offsets: Value, shift: Value) -> Value:
    """Load a vector at each offset, and transpose that square by rounds of interleaving."""
    size = offsets.type.count
    interleaved = [lane + side * size for lane in range(size) for side in (0, 1)]
    halves = interleaved[:size], interleaved[size:]
    rows = [_load_vector(call, array, at, size) for at in _shifted_lanes(call, offsets, shift)]
    for _ in range(size.bit_length() - 1):
        pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
        rows = [vectors.shuffle(call.builder, *pair, half) for pair in pairs for half in halves]
    return vectors.concatenate(call.builder, rows)


@lowers(simd.prefetch, lambda *_: types.void)
def _prefetch(call: Call, array: Value, offset: Value) -> None:
    pointer = _pointer(call, array, call.as_int64(1, offset), 0)
    hints = map(INT32, (0, 3, 1))  # for reading; keep in every cache; data, not code
    vectors.call_external(call.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)


@lowers(simd.prefetch_as, lambda *_: types.void)
def _prefetch_as(call: Call, array: Value, offset: Value, _like: Value) -> None:
    kind, _, like = call.signature.args
    for bit in range(0, like.count * like.dtype.bitwidth, _CACHE_LINE_BITS):
        _prefetch(call, array, call.builder.add(offset, INT64(bit // kind.dtype.bitwidth)))


@lowers(simd.is_set, lambda _: types.boolean)
def _is_set(call: Call, flag: Value) -> Value:
    pointer = _pointer(call, flag, INT64(0), 1)
    value = call.builder.load_atomic(pointer, "monotonic", align=1, typ=_element(call))
    return cgutils.is_true(call.builder, value)


@lowers(simd.compare_and_swap, lambda *_: types.boolean)
def _compare_and_swap(call: Call, array: Value, offset: Value, old: Value, new: Value) -> Value:
    """llvmlite's `cmpxchg` wants a typed pointer."""
    pointer = _pointer(call, array, call.as_int64(1, offset), 1)
    pointer.type = INT64.as_pointer()
    return call.builder.extract_value(call.builder.cmpxchg(pointer, old, new, "seq_cst"), 1)


class _Callee(NamedTuple):
    """A pointer to a function, with the signature that an opaque pointer does not carry."""

    pointer: Value
    function_type: Any

    def get_reference(self) -> str:
        return self.pointer.get_reference()


def _call_address(builder: Any, pointer: Value, result: Any, *operands: Value) -> Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(_Callee(pointer, signature), operands)


@lowers(simd.call_pointer, lambda *_: types.void)
def _call_pointer(call: Call, array: Value, address: Value, first: Value, second: Value) -> None:
    operands = _pointer(call, array, INT64(0), 0), call.as_int64(2, first), call.as_int64(3, second)
    _call_address(call.builder, call.builder.inttoptr(address, POINTER), ir.VoidType(), *operands)


@lowers(simd.call_kernel, lambda *_: types.int64)
def _call_kernel(call: Call, bound: Value, *integers: Value) -> Value:
    context, builder, _ = call
    block = builder.inttoptr(bound, POINTER)
    unbound = [call.as_int64(number, value) for number, value in enumerate(integers, 1)]
    result = _call_address(builder, builder.load(block, typ=POINTER), INT64, block, *unbound)
    if BOUNDS_CHECKED:
        with builder.if_then(builder.icmp_signed("==", result, INT64(FAILED))):
            context.call_conv.return_user_exc(builder, IndexError)
    return result
