"""Each primitive computes in a kernel what its body says in NumPy."""

import importlib
import pkgutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin.kernels import simd
from nearkin.kernels.registry import KERNELS, dot_product_kernel, inline, kernel, processor
from nearkin.kernels.runtime.targets import runnable_targets


@kernel
def _on_floats(values, out):
    left, right = simd.load(values, 1, 8), simd.load(values, 9, 8)
    lanes = simd.lane_indices(np.int64, 8)
    simd.store(out[0], 0, simd.minimum(left, right) * 3.0 - simd.maximum(left, 0.0) / right)
    simd.store(out[1], 0, simd.where(left < right, simd.sqrt(simd.absolute(left)), np.inf))
    simd.store(out[2], 0, simd.shift_lanes_up(left, -3) + simd.splat(0.5, 8))
    simd.store(out[3], 0, simd.convert(simd.convert(left * 9.0, np.int32), np.float64))
    simd.store(out[4], 0, simd.masked_load(values, len(values) - 3, lanes < 3))
    simd.store(out[5], 0, simd.gather(values, lanes * 5, 2))
    simd.store(out[6], 0, simd.gather_transposed(values, lanes * 5, 2))
    simd.store(out[7], 0, simd.c_math("pow", simd.absolute(left), (1.5,)))
    simd.store(out[8], 0, simd.reinterpret(simd.reinterpret(left, np.int64) & -8, np.float64))
    simd.store(
        out[10], 0, simd.multiply_add(simd.round_to_even(left * 4.0), left * 0.0 + 2.0, right)
    )
    word = simd.movemask(left > right) | 256
    out[9, 0], out[9, 1] = simd.reduce_min(left), simd.reduce_max(left)
    out[9, 2], out[9, 3] = simd.reduce_sum(lanes), simd.read(values, 4)
    out[9, 4], out[9, 5], out[9, 6] = word, simd.popcount(word), simd.trailing_zeros(word)
    out[9, 7] = simd.select(simd.any_lane(left > 1.5) != 0, 3, 4)


@kernel
def _short_products(words, out):
    simd.store(out, 0, simd.add_short_products(*_operands(words)))


@dot_product_kernel
def _byte_products(words, out):
    sums = simd.byte_lanes(simd.read(words, 129))
    query = simd.byte_lanes(simd.read(words, 128))
    rows = simd.load_as(words, 1, sums)
    simd.store(out, 0, simd.reinterpret(simd.add_byte_products(sums, rows, query), np.int32))


@kernel
def _byte_differences(words, out):
    simd.store(out, 0, simd.subtract_byte_differences(*_operands(words)))


@inline
def _operands(words):
    return simd.load_tile(words, 0) & 0xFFFF, simd.load_tile(words, 64), simd.read(words, 128)


def assert_same_in_numpy(compiled, given, shape):
    expected, found = np.zeros((2, *shape), given.dtype)
    compiled.function(given, expected)
    compiled(given, found)
    assert expected.any()
    assert_array_equal(found, expected)


def test_float_primitives(rng):
    for _ in range(50):
        assert_same_in_numpy(_on_floats, rng.normal(size=48), (11, 64))


@pytest.mark.parametrize(
    ("compiled", "dtype"),
    [(_short_products, np.int32), (_byte_products, np.int32), (_byte_differences, np.int64)],
)
def test_arithmetic_on_packed_codes(rng, compiled, dtype):
    for _ in range(50):
        words = np.frombuffer(rng.bytes(1032), dtype).copy()
        if compiled is _byte_products and not processor().has_byte_dot_product:
            words[128:129].view(np.int8)[:] >>= 1
        assert_same_in_numpy(compiled, words, (64,))


@kernel
def _on_bits(words, out):
    total, left, right = simd.load(words, 0, 8), simd.load(words, 8, 8), simd.load(words, 16, 8)
    low, carry = simd.carry_save(total, left, right)
    simd.store(out, 0, low)
    simd.store(out, 8, carry)
    simd.store(out, 16, simd.where(simd.mask_of_bits(words[24]), simd.load(words, 0, 64), 0))


def test_primitives_on_bits(rng):
    for _ in range(50):
        assert_same_in_numpy(_on_bits, np.frombuffer(rng.bytes(512), np.int64).copy(), (80,))


@kernel
def _widens(bits, out):
    for at in range(0, len(bits), 16):
        simd.store(out, at, simd.widen_halves(simd.load(bits, at, 16)))


@pytest.mark.parametrize("target", [processor(), runnable_targets()[0]], ids=lambda each: each.name)
def test_every_half_is_widened_exactly_with_or_without_an_instruction(target, monkeypatch):
    monkeypatch.setattr("nearkin.kernels.registry.processor", lambda: target)
    bits, singles = np.arange(-(2**15), 2**15, dtype=np.int16), np.empty(2**16, np.float32)
    kernel(_widens.function)(bits, singles)
    assert_array_equal(singles, simd.widen_halves(bits))


@kernel
def _swaps(values, out):
    out[0] = simd.compare_and_swap(values, 1, 5, 7)
    out[1] = simd.compare_and_swap(values, 2, 5, 7)
    out[2], out[3] = values[1], values[2]


def test_compare_and_swap_replaces_only_what_is_expected():
    for function in _swaps, _swaps.function:
        function(np.array([5, 5, 6]), out := np.zeros(4, np.int64))
        assert out.tolist() == [1, 0, 7, 6]


def test_every_kernel_is_in_the_package_whose_sources_key_the_cache():
    for module in pkgutil.walk_packages(nearkin.__path__, "nearkin."):
        if ".gpu." not in module.name:
            importlib.import_module(module.name)
    ours = [name for name in KERNELS if name.startswith("nearkin.")]
    assert len(ours) > 15
    assert all(name.startswith("nearkin.kernels.") for name in ours)
