"""Multiply many 16-bit codes by a few, with `kernels.products`."""

import numpy as np

from nearkin.arrays import Array, Integers, aligned_empty
from nearkin.kernels.products import Factors, multiply
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.quantizer import ShortProducts
from nearkin.kernels.registry import processor


def make_factors(codes: Array, biases: Array | int = 0) -> Factors:
    """Lay a few codes out in panels."""
    (count, axes), width = codes.shape, processor().tile_bytes // 4
    panels = -(-count // width)
    padded, starts = np.zeros((panels * width, axes), np.int16), np.zeros(panels * width, np.int32)
    padded[:count], starts[:count] = codes, biases
    words = aligned_empty((panels, axes // 2, width), np.int32)
    words[:] = padded.view(np.int32).reshape(panels, width, -1).swapaxes(1, 2)
    return Factors(ShortProducts(), words, starts)


def products_with(codes: Array, factors: Factors) -> Integers:
    """Return codes x factors, with further columns up to a whole panel."""
    count = len(codes)
    if count < TILE_QUERIES:
        codes = np.resize(codes, (TILE_QUERIES, codes.shape[1]))
    products = np.empty((len(codes), len(factors.biases)), np.int32)
    multiply(codes.view(np.int32), factors, products)
    return products[:count]


def squared_lengths(codes: Array) -> Array:
    return np.einsum("ij,ij->i", codes, codes, dtype=np.int64)
