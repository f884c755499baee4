"""The Numba type of SIMD vectors, and LLVM code for their operators and the scalar primitives."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from nearkin.kernels import simd
from nearkin.kernels.compiler.frontend import OPTIONS

NumbaType: TypeAlias = Any
Value: TypeAlias = Any  # an LLVM value

INT32, INT64, POINTER = ir.IntType(32), ir.IntType(64), ir.PointerType()


class VectorType(types.Type):
    """The Numba type of `count` values of `dtype` side by side."""

    def __init__(self, dtype: NumbaType, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


class Call(NamedTuple):
    """One call of a primitive, for which code is being emitted."""

    context: Any
    builder: Any
    signature: Any

    @property
    def result(self) -> Any:
        """The LLVM type of the result."""
        return self.context.get_value_type(self.signature.return_type)

    def as_int64(self, number: int, value: Value) -> Value:
        """Emit the `value` of argument `number`, widened."""
        return self.context.cast(self.builder, value, self.signature.args[number], types.int64)

    def as_vector(self, number: int, value: Value, to: VectorType) -> Value:
        """Emit the `value` of argument `number` as a vector, repeating it if it is a scalar."""
        kind = self.signature.args[number]
        if isinstance(kind, VectorType):
            return value
        blank = self.context.get_value_type(to)(ir.Undefined)
        scalar = self.context.cast(self.builder, value, kind, to.dtype)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return shuffle(self.builder, first, blank, [0] * to.count)


def lowers(
    primitive: Callable[..., Any], returns: Callable[..., NumbaType], *, literals: bool = False
) -> Callable[[Any], Any]:
    """Implement a primitive by a function from a `Call` and the arguments' values to its value.

    `returns` gives the result's type from the arguments' types. With `literals`, the type of a
    constant argument carries its value.
    """

    class Typing(AbstractTemplate):
        key = staticmethod(primitive)
        prefer_literal = literals

        def generic(self, kinds: Any, _keywords: Any) -> Any:
            return returns(*kinds)(*kinds)

    def define(emit: Callable[..., Value]) -> Any:
        @lower_builtin(primitive, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Value:
            return emit(Call(context, builder, signature), *values)

        infer_global(primitive, types.Function(Typing))
        return emit

    return define


def lane_count(lanes: NumbaType) -> int:
    """Read a number of lanes from a constant, or from a vector that has as many."""
    return lanes.count if isinstance(lanes, VectorType) else lanes.literal_value


def call_external(builder: Any, name: str, result: Any, *operands: Value) -> Value:
    """Emit a call to an LLVM intrinsic or to the C library."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def type_suffix(kind: Any) -> str:
    """Spell an LLVM type as the names of intrinsics do: `f64`, or `v8f64` for a vector."""
    is_vector = isinstance(kind, ir.VectorType)
    return f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name


def shuffle(builder: Any, first: Value, second: Value, lanes: Iterable[int]) -> Value:
    """Emit the vector of these `lanes` of `first` followed by `second`."""
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(picks))(picks))


def concatenate(builder: Any, pieces: list[Value]) -> Value:
    """Emit one vector of the lanes of several, whose number is a power of two."""
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return pieces[0]


def _shared_vector_type(*kinds: NumbaType) -> Any:
    found = {kind for kind in kinds if isinstance(kind, VectorType)}
    return found.pop() if len(found) == 1 else None


def _binary(operation: Any, emit: Callable[..., Value], *, compares: bool = False) -> None:
    """Give `operation` a meaning for two vectors, or a vector and a scalar on either side."""

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, _keywords: Any) -> Any:
            vector = _shared_vector_type(*kinds)
            if vector is None or len(kinds) != 2:
                return None
            return (VectorType(types.boolean, vector.count) if compares else vector)(*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Value:
        vector = _shared_vector_type(*signature.args)
        call = Call(context, builder, signature)
        operands = [call.as_vector(number, value, vector) for number, value in enumerate(values)]
        return emit(builder, isinstance(vector.dtype, types.Float), *operands)

    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(operation, *kinds)(lower)


def _arithmetic(names: tuple[str, str], builder: Any, floats: bool, *operands: Value) -> Value:
    for_floats, for_integers = names
    return getattr(builder, for_floats if floats else for_integers)(*operands)


def _compare(symbol: str, builder: Any, floats: bool, left: Value, right: Value) -> Value:
    return (builder.fcmp_ordered if floats else builder.icmp_signed)(symbol, left, right)


def _pick(symbol: str, builder: Any, floats: bool, left: Value, right: Value) -> Value:
    return builder.select(_compare(symbol, builder, floats, left, right), left, right)


_binary(simd.minimum, partial(_pick, "<"))
_binary(simd.maximum, partial(_pick, ">"))
for _operation, _names in {
    operator.add: ("fadd", "add"),
    operator.iadd: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", "sdiv"),
    operator.and_: ("", "and_"),
    operator.or_: ("", "or_"),
    operator.xor: ("", "xor"),
    operator.lshift: ("", "shl"),
    operator.rshift: ("", "lshr"),
}.items():
    _binary(_operation, partial(_arithmetic, _names))
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
for _name, _symbol in _COMPARISONS.items():
    _binary(getattr(operator, _name), partial(_compare, _symbol), compares=True)


def _retyped(kind: NumbaType, dtype: NumbaType) -> NumbaType:
    return VectorType(dtype.dtype, kind.count)


def _reinterpreted(kind: NumbaType, dtype: NumbaType) -> NumbaType:
    if not isinstance(kind, VectorType):
        return dtype.dtype
    return VectorType(dtype.dtype, kind.count * kind.dtype.bitwidth // dtype.dtype.bitwidth)


def _chosen_type(mask: NumbaType, *choices: NumbaType) -> NumbaType:
    return _shared_vector_type(*choices) or VectorType(types.float64, mask.count)


@lowers(simd.splat, lambda kind, n: VectorType(types.unliteral(kind), lane_count(n)), literals=True)
def _splat(call: Call, scalar: Value, _lanes: Value) -> Value:
    return call.as_vector(0, scalar, call.signature.return_type)


@lowers(simd.lane_indices, lambda dtype, n: VectorType(dtype.dtype, lane_count(n)), literals=True)
def _lane_indices(call: Call, *_: Value) -> Value:
    return call.result(list(range(call.result.count)))


@lowers(simd.where, _chosen_type)
def _where(call: Call, mask: Value, chosen: Value, other: Value) -> Value:
    vector = call.signature.return_type
    choices = call.as_vector(1, chosen, vector), call.as_vector(2, other, vector)
    return call.builder.select(mask, *choices)


@lowers(simd.any_lane, lambda _: types.int64)
@lowers(simd.movemask, lambda _: types.int64)
def movemask(call: Call, mask: Value) -> Value:
    return call.builder.zext(call.builder.bitcast(mask, ir.IntType(mask.type.count)), INT64)


@lowers(simd.mask_of_bits, lambda _: VectorType(types.boolean, 64))
def _mask_of_bits(call: Call, word: Value) -> Value:
    return call.builder.bitcast(call.as_int64(0, word), call.result)


@lowers(simd.convert, _retyped)
def _convert(call: Call, vector: Value, _dtype: Value) -> Value:
    source, target = (kind.dtype for kind in call.signature.args)
    wider = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        name = ("fpext" if wider else "fptrunc") if isinstance(target, types.Float) else "fptosi"
    else:
        name = "sitofp" if isinstance(target, types.Float) else ("sext" if wider else "trunc")
    return vector if source == target else getattr(call.builder, name)(vector, call.result)


@lowers(simd.reinterpret, _reinterpreted)
def _reinterpret(call: Call, value: Value, _dtype: Value) -> Value:
    return call.builder.bitcast(value, call.result)


@lowers(simd.widen_halves, lambda bits: VectorType(types.float32, bits.count))
def _widen_halves(call: Call, bits: Value) -> Value:
    """Without an instruction for it, LLVM would call a function that the C library lacks."""
    builder, target, count = call.builder, OPTIONS.get().target, bits.type.count
    if "f16c" in target.features or target.architecture == "aarch64":
        halves = builder.bitcast(bits, ir.VectorType(ir.HalfType(), count))
        return builder.fpext(halves, call.result)
    words = ir.VectorType(INT32, count)
    wide = builder.sext(bits, words)
    sign, size = builder.and_(wide, words(-(2**31))), builder.and_(wide, words(0x7FFF))
    is_finite = builder.icmp_signed("<", size, words(0x7C00))
    exponent_gap = builder.select(is_finite, words((127 - 15) << 23), words((255 - 31) << 23))
    normal = builder.add(builder.shl(size, words(13)), exponent_gap)
    subnormal = builder.fmul(builder.sitofp(size, call.result), call.result(2.0**-24))
    is_subnormal = builder.icmp_signed("<", size, words(0x400))
    size = builder.select(is_subnormal, builder.bitcast(subnormal, words), normal)
    return builder.bitcast(builder.or_(sign, size), call.result)


@lowers(simd.shift_lanes_up, lambda vector, _first: vector)
def _shift_lanes_up(call: Call, vector: Value, first: Value) -> Value:
    count, filling = vector.type.count, call.as_vector(1, first, call.signature.return_type)
    return shuffle(call.builder, filling, vector, range(count - 1, 2 * count - 1))


def _reduce(combine: Callable[..., Value], call: Call, vector: Value) -> Value:
    """Fold the upper half of the lanes onto the lower, down to one."""
    floats = isinstance(call.signature.return_type, types.Float)
    while (half := vector.type.count // 2) > 0:
        lower = shuffle(call.builder, vector, vector, range(half))
        upper = shuffle(call.builder, vector, vector, range(half, 2 * half))
        vector = combine(call.builder, floats, lower, upper)
    return call.builder.extract_element(vector, INT32(0))


@lowers(simd.any_above, lambda *_: types.boolean)
def _any_above(call: Call, vector: Value, limit: Value) -> Value:
    builder, lanes = (
        call.builder,
        OPTIONS.get().target.register_bytes * 8 // vector.type.element.width,
    )
    pieces = [
        shuffle(builder, vector, vector, range(at, at + lanes))
        for at in range(0, vector.type.count, lanes)
    ]
    highest = reduce(partial(_pick, ">", builder, False), pieces)
    above = builder.icmp_signed(">", highest, shuffle(builder, limit, limit, range(lanes)))
    return cgutils.is_true(builder, movemask(call, above))


def _elementwise(name: str, call: Call, *values: Value) -> Value:
    kind = values[0].type
    return call_external(call.builder, f"llvm.{name}.{type_suffix(kind)}", kind, *values)


_element = operator.attrgetter("dtype")
lowers(simd.reduce_min, _element)(partial(_reduce, partial(_pick, "<")))
lowers(simd.reduce_max, _element)(partial(_reduce, partial(_pick, ">")))
lowers(simd.reduce_sum, _element)(partial(_reduce, partial(_arithmetic, ("fadd", "add"))))
lowers(simd.absolute, lambda vector: vector)(partial(_elementwise, "fabs"))
lowers(simd.round_to_even, lambda vector: vector)(partial(_elementwise, "rint"))
lowers(simd.multiply_add, lambda vector, *_: vector)(partial(_elementwise, "fmuladd"))
lowers(simd.sqrt, lambda vector: vector)(partial(_elementwise, "sqrt"))


@lowers(simd.c_math, lambda _name, vector, _constants: vector, literals=True)
def _c_math(call: Call, _name: Value, vector: Value, constants: Value) -> Value:
    name = call.signature.args[0].literal_value
    others = cgutils.unpack_tuple(call.builder, constants)
    for lane in map(INT32, range(vector.type.count)):
        value = call.builder.extract_element(vector, lane)
        value = call_external(call.builder, name, value.type, value, *others)
        vector = call.builder.insert_element(vector, value, lane)
    return vector


@lowers(simd.select, lambda *_: types.int64)
def _select(call: Call, condition: Value, chosen: Value, other: Value) -> Value:
    selection = call.builder.select(condition, call.as_int64(1, chosen), call.as_int64(2, other))
    selection.set_metadata("unpredictable", call.builder.module.add_metadata([]))
    return selection


@lowers(simd.trailing_zeros, lambda _: types.int64)
def _trailing_zeros(call: Call, word: Value) -> Value:
    return call.builder.cttz(call.as_int64(0, word), cgutils.true_bit)


@lowers(simd.popcount, lambda _: types.int64)
def _popcount(call: Call, word: Value) -> Value:
    return call.builder.ctpop(call.as_int64(0, word))
