"""The Numba type of SIMD vectors, and LLVM code for their operators and the scalar primitives."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from nearkin.kernels import simd

NumbaType: TypeAlias = Any
Value: TypeAlias = Any  # an LLVM value
# A signature, and a function `emit(context, builder, *values)` that returns the result's value.
Lowering: TypeAlias = tuple[Any, Callable[..., Value]]

INT32 = ir.IntType(32)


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


def lowers(primitive: Callable[..., Any], *, literals: bool = False) -> Callable[[Any], Any]:
    """Implement a primitive by a function from its arguments' types to a `Lowering`.

    With `literals`, the type of a constant argument carries its value.
    """

    def define(definition: Callable[..., Lowering]) -> Any:
        class Typing(AbstractTemplate):
            key = staticmethod(primitive)
            prefer_literal = literals

            def generic(self, arguments: Any, _keywords: Any) -> Any:
                return definition(*arguments)[0]

        @lower_builtin(primitive, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Value:
            return definition(*signature.args)[1](context, builder, *values)

        infer_global(primitive, types.Function(Typing))
        return definition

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


def broadcast(context: Any, builder: Any, value: Value, kind: NumbaType, to: VectorType) -> Value:
    """Emit `value`, whose type is `kind`, as a vector, repeating it if it is a scalar."""
    if isinstance(kind, VectorType):
        return value
    blank = context.get_value_type(to)(ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, to.dtype), INT32(0))
    return shuffle(builder, first, blank, [0] * to.count)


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
        pairs = zip(values, signature.args, strict=True)
        operands = [broadcast(context, builder, value, kind, vector) for value, kind in pairs]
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
    operator.lshift: ("", "shl"),
    operator.rshift: ("", "lshr"),
}.items():
    _binary(_operation, partial(_arithmetic, _names))
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
for _name, _symbol in _COMPARISONS.items():
    _binary(getattr(operator, _name), partial(_compare, _symbol), compares=True)


@lowers(simd.splat, literals=True)
def _splat(value: NumbaType, lanes: NumbaType) -> Lowering:
    vector = VectorType(types.unliteral(value), lane_count(lanes))

    def emit(context: Any, builder: Any, scalar: Value, _lanes: Value) -> Value:
        return broadcast(context, builder, scalar, value, vector)

    return vector(value, lanes), emit


@lowers(simd.lane_indices, literals=True)
def _lane_indices(dtype: NumbaType, lanes: NumbaType) -> Lowering:
    vector = VectorType(dtype.dtype, lane_count(lanes))
    indices = list(range(vector.count))
    return vector(dtype, lanes), lambda context, *_: context.get_value_type(vector)(indices)


@lowers(simd.where)
def _where(mask: NumbaType, chosen: NumbaType, other: NumbaType) -> Lowering:
    vector = _shared_vector_type(chosen, other) or VectorType(types.float64, mask.count)

    def emit(context: Any, builder: Any, condition: Value, if_true: Value, if_false: Value) -> Any:
        if_true = broadcast(context, builder, if_true, chosen, vector)
        if_false = broadcast(context, builder, if_false, other, vector)
        return builder.select(condition, if_true, if_false)

    return vector(mask, chosen, other), emit


@lowers(simd.any_lane)
@lowers(simd.movemask)
def _movemask(mask: NumbaType) -> Lowering:
    def emit(_context: Any, builder: Any, value: Value) -> Value:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit


@lowers(simd.convert)
def _convert(vector: NumbaType, dtype: NumbaType) -> Lowering:
    source, target = vector.dtype, dtype.dtype
    result = VectorType(target, vector.count)
    wider = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        name = ("fpext" if wider else "fptrunc") if isinstance(target, types.Float) else "fptosi"
    else:
        name = "sitofp" if isinstance(target, types.Float) else ("sext" if wider else "trunc")

    def emit(context: Any, builder: Any, value: Value, _dtype: Value) -> Value:
        cast = getattr(builder, name)
        return value if source == target else cast(value, context.get_value_type(result))

    return result(vector, dtype), emit


@lowers(simd.reinterpret)
def _reinterpret(kind: NumbaType, dtype: NumbaType) -> Lowering:
    result = VectorType(dtype.dtype, kind.count) if isinstance(kind, VectorType) else dtype.dtype

    def emit(context: Any, builder: Any, value: Value, _dtype: Value) -> Value:
        return builder.bitcast(value, context.get_value_type(result))

    return result(kind, dtype), emit


@lowers(simd.shift_lanes_up)
def _shift_lanes_up(vector: NumbaType) -> Lowering:
    lanes = range(vector.count - 1, 2 * vector.count - 1)
    return vector(vector), lambda _, builder, value: shuffle(
        builder, value.type(None), value, lanes
    )


def _reduce(combine: Callable[..., Value], vector: NumbaType) -> Lowering:
    """Fold the upper half of the lanes onto the lower, down to one."""

    def emit(_context: Any, builder: Any, value: Value) -> Value:
        while (half := value.type.count // 2) > 0:
            lower = shuffle(builder, value, value, range(half))
            upper = shuffle(builder, value, value, range(half, 2 * half))
            value = combine(builder, isinstance(vector.dtype, types.Float), lower, upper)
        return builder.extract_element(value, INT32(0))

    return vector.dtype(vector), emit


def _elementwise(name: str, vector: NumbaType) -> Lowering:
    def emit(_context: Any, builder: Any, value: Value) -> Value:
        return call_external(builder, f"llvm.{name}.{type_suffix(value.type)}", value.type, value)

    return vector(vector), emit


lowers(simd.reduce_min)(partial(_reduce, partial(_pick, "<")))
lowers(simd.reduce_max)(partial(_reduce, partial(_pick, ">")))
lowers(simd.reduce_sum)(partial(_reduce, partial(_arithmetic, ("fadd", "add"))))
lowers(simd.absolute)(partial(_elementwise, "fabs"))
lowers(simd.sqrt)(partial(_elementwise, "sqrt"))


@lowers(simd.c_math, literals=True)
def _c_math(name: NumbaType, vector: NumbaType, constants: NumbaType) -> Lowering:
    def emit(_context: Any, builder: Any, _name: Value, values: Value, packed: Value) -> Value:
        others = cgutils.unpack_tuple(builder, packed, len(constants))
        for lane in map(INT32, range(vector.count)):
            value = builder.extract_element(values, lane)
            value = call_external(builder, name.literal_value, value.type, value, *others)
            values = builder.insert_element(values, value, lane)
        return values

    return vector(name, vector, constants), emit


@lowers(simd.select)
def _select(*_: NumbaType) -> Lowering:
    def emit(_context: Any, builder: Any, *values: Value) -> Value:
        selection = builder.select(*values)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    return types.int64(types.boolean, types.int64, types.int64), emit


@lowers(simd.trailing_zeros)
def _trailing_zeros(_word: NumbaType) -> Lowering:
    return types.int64(types.int64), lambda _, builder, word: builder.cttz(word, cgutils.true_bit)


@lowers(simd.popcount)
def _popcount(_word: NumbaType) -> Lowering:
    return types.int64(types.int64), lambda _, builder, word: builder.ctpop(word)
