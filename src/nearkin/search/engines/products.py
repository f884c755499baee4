"""Integer dot products of packed codes, in the processor's fastest instruction.

A 32-bit *word* packs two 16-bit codes, or four 8-bit ones. `add_products(totals, words, word)`
adds to each lane of `totals` the dot product of that lane's word with the single `word`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.search.runtime.compiling import CPU_FEATURES
from nearkin.search.runtime.lanes import call_external, shuffle, spread

# Six queries' totals must stay in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
TILE_ROWS = 64 if "avx512bw" in CPU_FEATURES else 16

# Bytes pay only where one instruction multiplies and adds four pairs of them.
_BYTE_LANES = 16 if {"avx512bw", "avx512vnni"} <= CPU_FEATURES else 8 * ("avxvnni" in CPU_FEATURES)
HAS_BYTE_PRODUCTS = _BYTE_LANES > 0


def _short_products(builder: Any, totals: Any, words: Any, repeated: Any) -> Any:
    """Emit plain vector code, which LLVM turns into `vpmaddwd`, `vpdpwssd` or `smlal`."""
    count = 2 * totals.type.count
    shorts, wide = ir.VectorType(ir.IntType(16), count), ir.VectorType(ir.IntType(32), count)
    left, right = (builder.sext(builder.bitcast(side, shorts), wide) for side in (words, repeated))
    products = builder.mul(left, right)
    even, odd = (shuffle(builder, products, products, range(first, count, 2)) for first in (0, 1))
    return builder.add(totals, builder.add(even, odd))


def _byte_products(builder: Any, totals: Any, words: Any, repeated: Any) -> Any:
    """Emit `vpdpbusd`, which takes `words` as unsigned bytes and `repeated` as signed."""
    pieces = []
    for first in range(0, totals.type.count, _BYTE_LANES):
        lanes = range(first, first + _BYTE_LANES)
        operands = [shuffle(builder, whole, whole, lanes) for whole in (totals, words, repeated)]
        name = f"llvm.x86.avx512.vpdpbusd.{32 * _BYTE_LANES}"
        pieces.append(call_external(builder, name, operands[0].type, *operands))
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return pieces[0]


@intrinsic
def add_products(_typing: Any, codes: Any, totals: Any, words: Any, word: Any) -> Any:
    """Add the products of packed codes. The array `codes` is not read: its type says their size."""
    products = _byte_products if codes.dtype == types.int8 else _short_products

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return products(builder, values[1], values[2], spread(context, builder, values[3], word, words))

    return totals(codes, totals, words, word), emit
