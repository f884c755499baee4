"""LLVM code for products, differences and sums of packed codes, in the fastest instruction."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from nearkin.kernels import simd
from nearkin.kernels.compiler import vectors
from nearkin.kernels.compiler.frontend import OPTIONS
from nearkin.kernels.compiler.vectors import Call, Value, VectorType, call_external, lowers, shuffle

# LLVM's names for these, by a register's bytes.
_PSADBW = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}
_PMADDUBSW = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
_ODD, _MAJORITY = 0b10010110, 0b11101000  # truth tables


def _by_register(builder: Any, emit: Callable[..., Value], *operands: Value) -> Value:
    """Apply `emit` to each register's worth of the operands, and join the results."""
    vector = operands[0].type
    size = OPTIONS.get().target.register_bytes * 8 // vector.element.width
    pieces = [
        emit(*(shuffle(builder, whole, whole, range(first, first + size)) for whole in operands))
        for first in range(0, vector.count, size)
    ]
    return vectors.concatenate(builder, pieces)


def _as_codes(builder: Any, words: Value, width: int) -> Value:
    count = words.type.count * words.type.element.width // width
    return builder.bitcast(words, ir.VectorType(ir.IntType(width), count))


def _add_pairs(builder: Any, values: Value) -> Value:
    halves = (shuffle(builder, values, values, range(odd, values.type.count, 2)) for odd in (0, 1))
    return builder.add(*halves)


def _short_products(builder: Any, scores: Value, rows: Value, query: Value) -> Value:
    """Emit plain vector code, which LLVM turns into `vpmaddwd`, `vpdpwssd` or `smlal`."""
    wide = ir.VectorType(ir.IntType(32), 2 * scores.type.count)
    left, right = (builder.sext(_as_codes(builder, side, 16), wide) for side in (rows, query))
    return builder.add(scores, _add_pairs(builder, builder.mul(left, right)))


def _sums_type(_start: Any) -> VectorType:
    target = OPTIONS.get().target
    return VectorType(types.Integer.from_bitwidth(8 * target.lane_bytes), target.byte_panel_rows)


@lowers(simd.byte_lanes, _sums_type)
def _byte_lanes(call: Call, word: Value) -> Value:
    words = VectorType(types.int32, call.result.count * call.result.element.width // 32)
    return call.builder.bitcast(call.as_vector(0, word, words), call.result)


@lowers(simd.add_byte_products, lambda sums, *_: sums)
def _add_byte_products(call: Call, sums: Value, rows: Value, query: Value) -> Value:
    builder, target = call.builder, OPTIONS.get().target

    def emit(total: Value, left: Value, right: Value) -> Value:
        if target.name.endswith("-vnni"):
            name = f"llvm.x86.avx512.vpdpbusd.{8 * target.register_bytes}"
            return call_external(builder, name, total.type, total, left, right)
        sides = _as_codes(builder, left, 8), _as_codes(builder, right, 8)
        if "dotprod" in target.features:
            name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
            return call_external(builder, name, total.type, total, *sides)
        if "ssse3" in target.features:
            name = f"llvm.x86.{_PMADDUBSW[target.register_bytes]}"
            return builder.add(total, call_external(builder, name, total.type, *sides))
        return builder.add(total, _pair_products(builder, left, right))

    return _by_register(builder, emit, sums, rows, query)


def _pair_products(builder: Any, rows: Value, query: Value) -> Value:
    """Emit what `pmaddubsw` does, by two 16-bit products."""
    eight, low_byte = rows.type(8), rows.type(255)
    first = builder.mul(
        builder.and_(rows, low_byte), builder.ashr(builder.shl(query, eight), eight)
    )
    return builder.add(first, builder.mul(builder.lshr(rows, eight), builder.ashr(query, eight)))


def _byte_differences(builder: Any, scores: Value, rows: Value, query: Value) -> Value:
    """Emit `psadbw` on x86, where LLVM does not find it unaided, and plain code elsewhere."""
    target = OPTIONS.get().target

    def emit(total: Value, *sides: Value) -> Value:
        left, right = (_as_codes(builder, side, 8) for side in sides)
        if target.architecture == "x86_64":
            name = f"llvm.x86.{_PSADBW[target.register_bytes]}"
            lowered = builder.sub(total, call_external(builder, name, total.type, left, right))
            # An empty instruction keeps LLVM from regrouping the sums, which spills registers.
            signature = ir.FunctionType(total.type, [total.type])
            return builder.asm(signature, "", "=v,0", [lowered], side_effect=False)
        suffix = vectors.type_suffix(left.type)
        larger = call_external(builder, f"llvm.umax.{suffix}", left.type, left, right)
        smaller = call_external(builder, f"llvm.umin.{suffix}", left.type, left, right)
        sums = builder.sub(larger, smaller)
        for width in (16, 32, 64):
            wide = ir.VectorType(ir.IntType(width), sums.type.count)
            sums = _add_pairs(builder, builder.zext(sums, wide))
        return builder.sub(total, sums)

    return _by_register(builder, emit, scores, rows, query)


@lowers(simd.carry_save, lambda total, *_: types.UniTuple(total, 2))
def _carry_save(call: Call, total: Value, left: Value, right: Value) -> Value:
    """AVX-512 takes any function of three bits as a truth table, which LLVM does not find here."""
    builder, operands = call.builder, (total, left, right)
    if OPTIONS.get().target.register_bytes == 64:
        name = "llvm.x86.avx512.pternlog.q.512"
        low, carry = (
            call_external(builder, name, total.type, *operands, vectors.INT32(table))
            for table in (_ODD, _MAJORITY)
        )
    else:
        either = builder.xor(left, right)
        low = builder.xor(total, either)
        carry = builder.or_(builder.and_(left, right), builder.and_(total, either))
    return call.context.make_tuple(builder, call.signature.return_type, [low, carry])


def _emit(how: Callable[..., Value], call: Call, scores: Value, rows: Value, query: Value) -> Value:
    return how(call.builder, scores, rows, call.as_vector(2, query, call.signature.args[1]))


lowers(simd.add_short_products, lambda scores, *_: scores)(partial(_emit, _short_products))
lowers(simd.subtract_byte_differences, lambda scores, *_: scores)(partial(_emit, _byte_differences))
