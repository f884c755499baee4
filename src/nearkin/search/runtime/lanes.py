"""SIMD values for kernels, and their operators.

A `Lanes` value is a fixed number of floats, integers or booleans, held as one LLVM vector. LLVM
splits it over whatever registers the processor has, so one kernel serves AVX-512, AVX2, NEON and
plain SSE2. Operators work lane by lane, and a scalar operand stands for itself in every lane::

    gaps = load(column, start, 8) - 3.0
    near = bits(gaps * gaps <= cutoff)  # bit i is set where lane i passed

Each float operation rounds once, as its scalar form does; a multiply and an add are never fused.
The functions that formulas use also work on NumPy arrays, outside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from nearkin.search.runtime.compiling import in_both

Lanes = Any  # how kernels annotate a value of LanesType


class LanesType(types.Type):
    """The Numba type of `count` values of `dtype` side by side."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def lane_count(count: Any) -> int:
    """Read a number of lanes from a constant, or from Lanes that have as many."""
    return count.count if isinstance(count, LanesType) else count.literal_value


def call_external(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call to an LLVM intrinsic or to the C library."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def suffix(vector: Any) -> str:
    """Spell a vector type as the names of LLVM's intrinsics do: `v8f64`."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    """Emit the vector of lanes `picks` of `first` followed by `second`."""
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(picks))(picks))


def joined(builder: Any, pieces: list[Any]) -> Any:
    """Emit one vector of the lanes of several, whose number is a power of two."""
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return pieces[0]


def spread(context: Any, builder: Any, value: Any, kind: Any, lanes: LanesType) -> Any:
    """Emit `value` as `lanes`, repeating it if it is a scalar."""
    if isinstance(kind, LanesType):
        return value
    blank = context.get_value_type(lanes)(ir.Undefined)
    scalar = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return shuffle(builder, first, blank, [0] * lanes.count)


def _common(*kinds: Any) -> Any:
    found = {kind for kind in kinds if isinstance(kind, LanesType)}
    return found.pop() if len(found) == 1 else None


def _define(operation: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    """Give `operation` a meaning for two Lanes, or Lanes and a scalar on either side."""

    @infer_global(operation)
    class _Typing(AbstractTemplate):
        def generic(self, kinds: Any, _keywords: Any) -> Any:
            lanes = _common(*kinds)
            if lanes is None or len(kinds) != 2:
                return None
            return (LanesType(types.boolean, lanes.count) if compares else lanes)(*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _common(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        operands = [spread(context, builder, value, kind, lanes) for value, kind in pairs]
        return emit(builder, isinstance(lanes.dtype, types.Float), *operands)

    for kinds in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(operation, *kinds)(lower)


def _instruction(for_floats: str, for_integers: str) -> Callable[..., Any]:
    return lambda builder, floats, *operands: getattr(
        builder, for_floats if floats else for_integers
    )(*operands)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, floats, left, right: (
        builder.fcmp_ordered if floats else builder.icmp_signed
    )(symbol, left, right)


def _choice(symbol: str) -> Callable[..., Any]:
    return lambda builder, floats, left, right: builder.select(
        _comparison(symbol)(builder, floats, left, right), left, right
    )


def minimum(left: Lanes, right: Lanes) -> Lanes:
    """Return the smaller value in each lane, or `right` where either is NaN."""
    return np.where(left < right, left, right)


def maximum(left: Lanes, right: Lanes) -> Lanes:
    """Return the larger value in each lane, or `right` where either is NaN."""
    return np.where(left > right, left, right)


_define(minimum, _choice("<"))
_define(maximum, _choice(">"))
for _operation, _names in {
    operator.add: ("fadd", "add"),
    operator.iadd: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", "sdiv"),
    operator.and_: ("", "and_"),
    operator.or_: ("", "or_"),
    operator.lshift: ("", "shl"),
    operator.rshift: ("", "lshr"),
}.items():
    _define(_operation, _instruction(*_names))
for _operation, _symbol in {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}.items():
    _define(_operation, _comparison(_symbol), compares=True)


@intrinsic(prefer_literal=True)
def splat(_typing: Any, value: Any, count: Any) -> Any:
    """Return `value` in each of `count` lanes."""
    lanes = LanesType(types.unliteral(value), count.literal_value)
    return lanes(value, count), lambda context, builder, _, values: spread(
        context, builder, values[0], value, lanes
    )


@intrinsic(prefer_literal=True)
def lane_numbers(_typing: Any, dtype: Any, count: Any) -> Any:
    """Return 0, 1, 2 ... in `count` lanes."""
    lanes = LanesType(dtype.dtype, lane_count(count))
    return lanes(dtype, count), lambda context, *_: context.get_value_type(lanes)(
        list(range(lanes.count))
    )


@in_both(np.where)
def where(_typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes where `mask` holds, and `other` elsewhere."""
    lanes = _common(chosen, other) or LanesType(types.float64, mask.count)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(
            values[0],
            spread(context, builder, values[1], chosen, lanes),
            spread(context, builder, values[2], other, lanes),
        )

    return lanes(mask, chosen, other), emit


@in_both(np.any)
def bits(_typing: Any, mask: Any) -> Any:
    """Pack a mask of up to 64 lanes into an integer, lane 0 in the lowest bit.

    In NumPy, it only tells whether any is set.
    """

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def convert(_typing: Any, lanes: Any, dtype: Any) -> Any:
    """Return the same numbers as another type. Floats become integers by truncation."""
    source, target = lanes.dtype, dtype.dtype
    result = LanesType(target, lanes.count)
    wider = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        name = ("fpext" if wider else "fptrunc") if isinstance(target, types.Float) else "fptosi"
    else:
        name = "sitofp" if isinstance(target, types.Float) else ("sext" if wider else "trunc")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if source == target:
            return values[0]
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(lanes, dtype), emit


@intrinsic
def reinterpret(_typing: Any, value: Any, dtype: Any) -> Any:
    """Return the same bits, of Lanes or of a scalar, as another type of the same width."""
    result = LanesType(dtype.dtype, value.count) if isinstance(value, LanesType) else dtype.dtype
    return result(value, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@intrinsic
def shift_up(_typing: Any, lanes: Any) -> Any:
    """Move each value one lane up; lane 0 becomes zero and the last value is lost."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        picks = range(lanes.count - 1, 2 * lanes.count - 1)
        return shuffle(builder, values[0].type(None), values[0], picks)

    return lanes(lanes), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    """Make a function that folds the upper half of the lanes onto the lower, down to one."""

    @intrinsic
    def reduce(_typing: Any, lanes: Any) -> Any:
        def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector, floats = values[0], isinstance(lanes.dtype, types.Float)
            while (half := vector.type.count // 2) > 0:
                lower = shuffle(builder, vector, vector, range(half))
                upper = shuffle(builder, vector, vector, range(half, 2 * half))
                vector = combine(builder, floats, lower, upper)
            return builder.extract_element(vector, ir.IntType(32)(0))

        return lanes.dtype(lanes), emit

    return reduce


lowest = _reduction(_choice("<"))
highest = _reduction(_choice(">"))
lane_sum = _reduction(_instruction("fadd", "add"))


def _vector_function(name: str) -> Any:
    @in_both(getattr(np, name))
    def apply(_typing: Any, lanes: Any) -> Any:
        def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector = values[0].type
            return call_external(builder, f"llvm.{name}.{suffix(vector)}", vector, values[0])

        return lanes(lanes), emit

    return apply


absolute = _vector_function("fabs")
square_root = _vector_function("sqrt")


@intrinsic(prefer_literal=True)
def c_math(_typing: Any, name: Any, lanes: Any, constants: Any) -> Any:
    """Call a function of the C library on each float64 lane: `c_math("pow", lanes, (p,))`."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        result, rest = values[1], cgutils.unpack_tuple(builder, values[2], len(constants))
        for lane in map(ir.IntType(32), range(lanes.count)):
            value = builder.extract_element(values[1], lane)
            value = call_external(builder, name.literal_value, value.type, value, *rest)
            result = builder.insert_element(result, value, lane)
        return result

    return lanes(name, lanes, constants), emit
