"""Emit a kernel's entry point, `int64 entry(int64 *block, int64 unbound...)`.

It reads the arguments from the block that `runtime/blocks.py` lays out, and calls the kernel.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels.compiler.frontend import CONTEXT, Unit
from nearkin.kernels.compiler.vectors import INT64, POINTER, NumbaType, Value
from nearkin.kernels.runtime.blocks import FAILED, ArrayType, BoundKernel, TupleType
from nearkin.kernels.runtime.loader import ENTRY_POINT

_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64, BoundKernel: types.int64}
# Where `PyArrayObject` has these, in slots after the object header. They are part of NumPy's ABI.
_DATA, _SHAPE, _STRIDES = 0, 2, 3


def numba_type(kind: Any) -> NumbaType:
    """Translate a result of `blocks.type_of`."""
    if isinstance(kind, ArrayType):
        layout = "C" if kind.contiguous else "A"
        return types.Array(numba.from_dtype(kind.dtype), kind.dimensions, layout)
    if isinstance(kind, TupleType):
        return types.BaseTuple.from_types(list(map(numba_type, kind.fields)), kind.tuple_class)
    return _SCALARS[kind]


def entry_point(kernel: Any, bound: int) -> Unit:
    """Wrap a lowered kernel, the first `bound` of whose arguments are in the block."""
    unit = Unit(ENTRY_POINT)
    module = unit.create_ir_module(ENTRY_POINT)
    kinds, returned = kernel.signature.args, kernel.signature.return_type
    signature = ir.FunctionType(INT64, [POINTER, *[INT64] * (len(kinds) - bound)])
    function = ir.Function(module, signature, ENTRY_POINT)
    builder = ir.IRBuilder(function.append_basic_block())
    block, *unbound = function.args
    slots = itertools.count(1)
    values = [_read(builder, block, slots, kind) for kind in kinds[:bound]] + unbound
    status, result = CONTEXT.call_internal_no_propagate(
        builder, kernel.fndesc, kernel.signature, values
    )
    is_void = returned == types.none
    result = INT64(0) if is_void else CONTEXT.cast(builder, result, returned, types.int64)
    builder.ret(builder.select(status.is_error, INT64(FAILED), result))
    unit.add_ir_module(module)
    unit.add_linking_library(kernel.library)
    return unit


def _load(builder: Any, pointer: Value, slot: int, kind: Any) -> Value:
    """No slot changes during a call. Saying so lets LLVM read one again, rather than spill it."""
    value = builder.load(builder.gep(pointer, [INT64(slot)], source_etype=INT64), typ=kind)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _read(builder: Any, block: Value, slots: Iterator[int], kind: NumbaType) -> Value:
    if isinstance(kind, types.BaseTuple):
        fields = [_read(builder, block, slots, field) for field in kind]
        return CONTEXT.make_tuple(builder, kind, fields)
    if isinstance(kind, types.Array):
        return _read_array(builder, _load(builder, block, next(slots), POINTER), kind)
    if kind == types.boolean:
        return builder.icmp_unsigned("!=", _load(builder, block, next(slots), INT64), INT64(0))
    return _load(builder, block, next(slots), CONTEXT.get_value_type(kind))


def _read_array(builder: Any, fields: Value, kind: NumbaType) -> Value:
    def by_dimension(field: int) -> list[Value]:
        values = _load(builder, fields, field, POINTER)
        return [_load(builder, values, number, INT64) for number in range(kind.ndim)]

    shape = by_dimension(_SHAPE)
    item_size = INT64(CONTEXT.get_abi_sizeof(CONTEXT.get_data_type(kind.dtype)))
    if kind.layout == "C":  # NumPy's own stride means nothing where a dimension has length 1
        strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=item_size))[::-1]
    else:
        strides = by_dimension(_STRIDES)
    model = CONTEXT.data_model_manager[kind]
    members = {
        "nitems": functools.reduce(builder.mul, shape),
        "itemsize": item_size,
        "data": _load(builder, fields, _DATA, POINTER),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    array = model.get_value_type()(None)
    for name, value in members.items():
        array = model.set(builder, array, value, name)
    return array
