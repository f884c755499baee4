"""The *block* of 8-byte slots through which a kernel gets its arguments.

Tuples are flattened, depth first, and every other value takes one slot::

    an integer or a boolean   int64
    a float                   float64
    an array                  the address of its fields in NumPy's `PyArrayObject`
    a bound kernel            the address of its block

Slot 0 holds the address of the kernel's own entry point, so a block is all that a caller needs.
`compiler/entry.py` emits the code that reads the rest.
"""

import ctypes
import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Kinds: TypeAlias = tuple[Any, ...]  # the arguments' Python types, which are quick to look up

FAILED = -(2**63)  # what an entry point returns if its kernel raised an exception

_ARRAY, _SCALARS = np.ndarray, frozenset({bool, int, float})
_OBJECT_HEADER = object.__basicsize__  # an array's fields follow this


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    dimensions: int
    contiguous: bool


class TupleType(NamedTuple):
    tuple_class: type
    fields: tuple[Any, ...]


def type_of(value: Any) -> Any:
    """Describe all that compiled code depends on. Scalars are `bool`, `int` or `float`."""
    if isinstance(value, np.ndarray):
        return ArrayType(value.dtype, value.ndim, value.flags.c_contiguous)
    if isinstance(value, tuple):
        return TupleType(type(value), tuple(map(type_of, value)))
    for kind in bool, int, float, BoundKernel:
        if isinstance(value.item() if isinstance(value, np.generic) else value, kind):
            return kind
    raise TypeError(f"A kernel cannot take a {type(value).__name__}.")


def spell(kind: Any) -> str:
    """Write a type so that no other is written alike, in this process or another."""
    if isinstance(kind, ArrayType):
        return f"{kind.dtype.descr}[{kind.dimensions}{'C' if kind.contiguous else 'A'}]"
    if isinstance(kind, TupleType):
        return f"{spell(kind.tuple_class)}({', '.join(map(spell, kind.fields))})"
    return f"{kind.__module__}.{kind.__qualname__}"


def _slot_codes(kind: Any) -> str:
    if isinstance(kind, TupleType):
        return "".join(map(_slot_codes, kind.fields))
    return "d" if kind is float else "q"


def flatten(values: tuple[Any, ...], kinds: list[Any], slots: list[Any]) -> None:
    """Append the values' kinds and slots. Values of equal kinds have equal types."""
    for value in values:
        kind = type(value)
        if kind is _ARRAY:
            kinds += value.dtype, value.ndim, value.flags.c_contiguous
            slots.append(id(value) + _OBJECT_HEADER)
        elif kind in _SCALARS:
            kinds.append(kind)
            slots.append(value)
        elif isinstance(value, tuple):
            kinds += kind, len(value)
            flatten(value, kinds, slots)
        elif kind is BoundKernel:
            kinds.append(kind)
            slots.append(value.address)
        elif isinstance(value, _ARRAY):  # such as a `memmap`
            kinds += type_of(value)
            slots.append(id(value) + _OBJECT_HEADER)
        else:  # such as a NumPy scalar
            kinds.append(scalar := type_of(value))
            slots.append(scalar(value))


class Variant:
    """A kernel's code for one combination of argument types, linked into this process."""

    def __init__(self, name: str, signature: TupleType, unbound: int, address: int) -> None:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * unbound)
        layout = struct.Struct("q" + _slot_codes(signature))
        self.name = name
        self.address = address
        self.entry_point = prototype(address)  # ctypes releases the interpreter lock
        self.new_block = ctypes.c_char * layout.size
        self.fill_block = layout.pack_into


class BoundKernel:
    """A variant with its block. It keeps the arguments alive, since the block points into them.

    A call passes integers for its last parameters, if any were left unbound. Another kernel calls
    it with `simd.call_kernel`.
    """

    __slots__ = "address", "arguments", "block", "variant"

    def __init__(self, variant: Variant, arguments: tuple[Any, ...], slots: list[Any]) -> None:
        self.variant = variant
        self.arguments = arguments
        self.block = variant.new_block()
        variant.fill_block(self.block, 0, variant.address, *slots)
        self.address = ctypes.addressof(self.block)

    def __call__(self, *integers: int) -> Any:
        result = self.variant.entry_point(self.address, *integers)
        if result == FAILED:
            raise IndexError(f"The kernel {self.variant.name} reached outside an array.")
        return result
