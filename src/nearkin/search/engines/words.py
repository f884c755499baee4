"""Arithmetic on packed codes, in the processor's fastest instruction.

A *word* packs a few of one point's codes. Each function here takes a tile's running scores, one
word of each of its rows, and the matching word of one query.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.extending import intrinsic

from nearkin.search.runtime.compiling import CPU_FEATURES
from nearkin.search.runtime.lanes import call_external, joined, shuffle, spread, suffix

_WIDE = "avx512bw" in CPU_FEATURES
REGISTER_BYTES = 64 if _WIDE else 32 if "avx2" in CPU_FEATURES else 16

# Six queries' scores must stay in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
TILE_BYTES = 256 if _WIDE else 64

# Bytes pay only where one instruction multiplies and adds four pairs of them.
HAS_BYTE_PRODUCTS = ("avx512vnni" if _WIDE else "avxvnni") in CPU_FEATURES

_PSADBW = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}[REGISTER_BYTES]
_X86 = binding.get_process_triple().startswith("x86_64")


def _by_register(builder: Any, emit: Callable[..., Any], *operands: Any) -> Any:
    """Apply `emit` to each register's worth of the operands, and join the results."""
    vector = operands[0].type
    size = REGISTER_BYTES * 8 // vector.element.width
    pieces = [
        emit(*(shuffle(builder, whole, whole, range(first, first + size)) for whole in operands))
        for first in range(0, vector.count, size)
    ]
    return joined(builder, pieces)


def _as_codes(builder: Any, words: Any, width: int) -> Any:
    count = words.type.count * words.type.element.width // width
    return builder.bitcast(words, ir.VectorType(ir.IntType(width), count))


def _add_pairs(builder: Any, values: Any) -> Any:
    halves = (shuffle(builder, values, values, range(odd, values.type.count, 2)) for odd in (0, 1))
    return builder.add(*halves)


def _short_products(builder: Any, scores: Any, rows: Any, query: Any) -> Any:
    """Emit plain vector code, which LLVM turns into `vpmaddwd`, `vpdpwssd` or `smlal`."""
    wide = ir.VectorType(ir.IntType(32), 2 * scores.type.count)
    left, right = (builder.sext(_as_codes(builder, side, 16), wide) for side in (rows, query))
    return builder.add(scores, _add_pairs(builder, builder.mul(left, right)))


def _byte_products(builder: Any, scores: Any, rows: Any, query: Any) -> Any:
    """Emit `vpdpbusd`, which takes the rows' bytes as unsigned and the query's as signed."""
    name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"

    def emit(*operands: Any) -> Any:
        return call_external(builder, name, operands[0].type, *operands)

    return _by_register(builder, emit, scores, rows, query)


def _byte_differences(builder: Any, scores: Any, rows: Any, query: Any) -> Any:
    """Emit `psadbw` on x86, where LLVM does not find it unaided, and plain code elsewhere."""

    def emit(total: Any, *sides: Any) -> Any:
        left, right = (_as_codes(builder, side, 8) for side in sides)
        if _X86:
            sums = call_external(builder, f"llvm.x86.{_PSADBW}", total.type, left, right)
            # An empty instruction keeps LLVM from regrouping the sums, which spills registers.
            kept, signature = builder.sub(total, sums), ir.FunctionType(total.type, [total.type])
            return builder.asm(signature, "", "=v,0", [kept], side_effect=False)
        larger, smaller = (
            call_external(builder, f"llvm.{name}.{suffix(left.type)}", left.type, left, right)
            for name in ("umax", "umin")
        )
        sums = builder.sub(larger, smaller)
        for width in (16, 32, 64):
            wide = ir.VectorType(ir.IntType(width), sums.type.count)
            sums = _add_pairs(builder, builder.zext(sums, wide))
        return builder.sub(total, sums)

    return _by_register(builder, emit, scores, rows, query)


def _operation(instructions: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_typing: Any, scores: Any, rows: Any, word: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            query = spread(context, builder, values[2], word, rows)
            return instructions(builder, values[0], values[1], query)

        return scores(scores, rows, word), emit

    return apply


add_short_products = _operation(_short_products)
add_byte_products = _operation(_byte_products)
subtract_byte_differences = _operation(_byte_differences)
