"""Arguments reach a kernel through its block as they are, and mistakes are errors."""

import gc
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from running import python

from nearkin.kernels import simd
from nearkin.kernels.registry import kernel


class Nothing(NamedTuple):
    pass


class Nested(NamedTuple):
    flag: bool
    nothing: Nothing
    pair: tuple
    table: np.ndarray


@kernel
def _echo(nested, number, out):
    integer, real = nested.pair
    out[0], out[1], out[2] = nested.flag, real, number
    rows, columns = nested.table.shape
    for row in range(rows):
        for column in range(columns):
            out[3 + row * columns + column] = nested.table[row, column]
    return integer


@given(
    st.booleans(),
    st.integers(-(2**63) + 1, 2**63 - 1),
    st.floats(),
    arrays(st.sampled_from(["f8", "i2"]), st.tuples(st.integers(0, 4), st.integers(0, 4))),
    st.sampled_from([np.asarray, np.asfortranarray, lambda table: table[::-1, ::2]]),
)
def test_every_value_arrives_in_any_layout(flag, integer, real, table, lay_out):
    table = lay_out(table)
    out = np.empty(3 + table.size)
    assert _echo(Nested(flag, Nothing(), (integer, real), table), 7, out) == integer
    assert_array_equal(out, [flag, real, 7, *table.ravel()])


@kernel
def _scale(values, factor, count):
    for at in range(count):
        values[at] *= factor


def test_numpy_scalars_and_mapped_arrays_share_the_plain_variant(tmp_path):
    mapped = np.memmap(tmp_path / "values", np.float64, "w+", shape=3)
    mapped[:] = 1
    _scale(np.ones(3), 2.0, 3)
    _scale(mapped, np.float32(2.5), np.uint8(2))
    assert mapped.tolist() == [2.5, 2.5, 1]
    assert len(_scale.signatures) == 1


@kernel
def _sum_between(values, start, stop):
    total = 0
    for at in range(start, stop):
        total += simd.read(values, at)
    return total


@kernel
def _call_twice(summing):
    return simd.call_kernel(summing, 0, 2) * 1000 + simd.call_kernel(summing, 2, 5)


def test_one_variant_calls_bound_kernels_of_any_type_which_keep_their_arguments():
    for dtype in np.int16, np.int64:
        summing = _sum_between.bind(np.arange(1, 6, dtype=dtype))
        gc.collect()
        np.zeros(5, dtype)  # which would reuse that array's memory, had it been freed
        assert _call_twice(summing) == _call_twice.function(summing) == 3012
    assert len(_call_twice.signatures) == 1


def test_mistaken_calls_are_refused():
    with pytest.raises(TypeError, match="cannot take a list"):
        _sum_between([1], 0, 1)
    with pytest.raises(TypeError, match="takes at least 3 arguments"):
        _sum_between(np.arange(3))
    with pytest.raises(numba.TypingError, match="not contiguous"):
        _sum_between(np.arange(9)[::2], 0, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux puts mappings")
def test_code_reaches_its_constants_in_a_process_whose_free_pages_are_far_apart():
    """Huge arrays leave such gaps. An offset in the code reaches only 2 GB."""
    code = """
        import ctypes, mmap
        from nearkin.kernels.registry import Request, kernel, processor
        from nearkin.kernels.runtime import blocks, loader

        scaled = kernel(lambda value: int(value * 1234.5))
        signature = blocks.type_of((2.0,))
        emitted = Request(scaled, signature, processor()).code()
        loader.link(emitted)

        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_long
        def reserve(size):
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            return libc.mmap(None, ctypes.c_long(size), 0, flags, -1, ctypes.c_long(0))
        start = reserve(16 << 32)
        while reserve(mmap.PAGESIZE) > start:
            pass
        for number in range(1, 16):
            libc.munmap(ctypes.c_long(start + (number << 32)), ctypes.c_long(mmap.PAGESIZE))

        variant = blocks.Variant("scaled", signature, 0, loader.link(emitted))
        print(blocks.BoundKernel(variant, (), [2.0])())
    """
    assert python(code) == "2469"


def test_raw_loads_and_stores_can_be_bounds_checked():
    code = """
        from nearkin.kernels import simd
        from nearkin.kernels.registry import kernel

        @kernel
        def touch(array, offset, way):
            lanes = simd.lane_indices(np.int64, 4)
            if way == 0:
                simd.store(array, 0, simd.read(array, offset))
            elif way == 1:
                simd.store(array, offset, 1.0)
            elif way == 2:
                simd.store(array, 0, simd.load(array, offset, 4))
            elif way == 3:
                simd.store(array, offset, simd.splat(1.0, 4))
            elif way == 4:
                simd.store(array, 0, simd.masked_load(array, offset, lanes < 2))
            elif way == 5:
                simd.store(array, 0, simd.gather(array, lanes * 2, offset))
            else:
                simd.store(array, 0, simd.gather_transposed(array, lanes, offset))

        def allowed(way, offset):
            try:
                touch(np.zeros(40)[10:30], offset, way)
            except IndexError:
                return False
            return True

        for way in range(7):
            offsets = [offset for offset in range(-5, 25) if allowed(way, offset)]
            print(offsets[0], offsets[-1], end="; ")
    """
    expected = "0 19; 0 19; 0 16; 0 16; 0 18; 0 13; 0 13;"
    assert python(code, NUMBA_BOUNDSCHECK="1") == expected


def test_a_bounds_error_passes_through_a_calling_kernel():
    code = """
        import pytest
        from nearkin.kernels import simd
        from nearkin.kernels.registry import kernel

        inner = kernel(lambda values, at: values[at])
        outer = kernel(lambda bound, at: simd.call_kernel(bound, at) + 1)
        print(outer(inner.bind(np.arange(3)), 2))
        pytest.raises(IndexError, outer, inner.bind(np.arange(3)), 3)
    """
    assert python(code, NUMBA_BOUNDSCHECK="1") == "3"
