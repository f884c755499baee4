"""Files of version 2 keep opening, whole. Never write these files again: add others.

Their codes were laid out for AVX2, so another processor lays them out anew.
"""

from pathlib import Path

import numpy as np
import pytest
from inspecting import backend_of
from numpy.testing import assert_array_equal
from oracle import assert_nearest, ranked
from scipy import sparse

import nearkin

FILES = Path(__file__).parent / "version-2"
NUMBERS = np.arange(120 * 16).reshape(120, 16) ** 2 * 7919 % 251
OWN_IDS = np.arange(120) * 37 % 121 * 10**10
BITS, REALS = NUMBERS < 60, (NUMBERS - 100) / 7
# Each file's engine, metric and rows.
INDEXES = {
    "kd-tree": ("kd_tree", "euclidean", REALS[[*range(120), *[5] * 1100], :3]),  # merged copies
    "ball-tree": ("ball_tree", "cosine", np.float32(REALS[:, :3])),
    "flat-bytes": ("flat", "chebyshev", np.uint8(NUMBERS)),
    "quantized": ("quantized", "manhattan", np.int8(NUMBERS - 125)),
    "staged-cascade": ("cascade", "euclidean", np.float32(REALS)),
    "halves": ("cascade", "cosine", np.float16(REALS)),
    "products": ("cascade", "inner_product", np.float32(REALS)),
    "sparse": ("inverted", "cosine", REALS * BITS),
    "booleans": ("bits", "hamming", BITS[:, :13]),
    "packed": ("bits", "jaccard", BITS),
    "no-engine": ("flat", "euclidean", np.float32(REALS)),
}


def ids_of(name):
    rows = len(INDEXES[name][2])
    return OWN_IDS if name in ("ball-tree", "products", "packed", "no-engine") else np.arange(rows)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", INDEXES)
def test_an_index_opens_whole(name, mmap):
    (engine, metric, X), ids = INDEXES[name], ids_of(name)
    given = np.packbits(X, axis=1) if name == "packed" else X
    index = nearkin.load(FILES / f"{name}.nearkin", mmap=mmap)
    assert backend_of(index).engine.name == engine
    assert_array_equal(index.ids, ids)
    stored = index.stored_rows(ids[::-1])
    assert sparse.issparse(stored) == (name == "sparse")
    assert_array_equal(stored.toarray() if name == "sparse" else stored, given[::-1], strict=True)
    distances, rows = ranked(X, X[:120], metric)
    for k in 2, 15:
        assert_nearest(index.query(given[:120], k), (distances, ids[rows]))
    assert index.add(stored[:1]).tolist() == [ids.max() + 1]
