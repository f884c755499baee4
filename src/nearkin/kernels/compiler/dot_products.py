"""LLVM code for dot products and differences of packed codes, in the fastest instruction."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from nearkin.kernels import simd
from nearkin.kernels.compiler import vectors
from nearkin.kernels.compiler.frontend import OPTIONS
from nearkin.kernels.compiler.vectors import Call, Value, call_external, lowers, shuffle

_PSADBW = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}  # by register bytes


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


def _byte_products(builder: Any, scores: Value, rows: Value, query: Value) -> Value:
    """Emit `vpdpbusd`, which takes the rows' bytes as unsigned and the query's as signed."""
    target = OPTIONS.get().target
    if not target.has_byte_dot_product:  # then no engine has such codes, and LLVM drops the loop
        call_external(builder, "llvm.trap", ir.VoidType())
        return scores
    name = f"llvm.x86.avx512.vpdpbusd.{8 * target.register_bytes}"

    def emit(*operands: Value) -> Value:
        return call_external(builder, name, operands[0].type, *operands)

    return _by_register(builder, emit, scores, rows, query)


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


def _emit(how: Callable[..., Value], call: Call, scores: Value, rows: Value, query: Value) -> Value:
    return how(call.builder, scores, rows, call.as_vector(2, query, call.signature.args[1]))


lowers(simd.add_short_products, lambda scores, *_: scores)(partial(_emit, _short_products))
lowers(simd.add_byte_products, lambda scores, *_: scores)(partial(_emit, _byte_products))
lowers(simd.subtract_byte_differences, lambda scores, *_: scores)(partial(_emit, _byte_differences))
