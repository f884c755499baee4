"""Compile kernels ahead of their first use, into the cache.

`nearkin compile` calls this. So does the build hook, which then packs that cache into the wheel.
"""

import io
import math
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nearkin.kernels import learning
from nearkin.kernels.registry import KERNELS, Request, processor
from nearkin.kernels.runtime.blocks import TupleType
from nearkin.kernels.runtime.targets import Target, targets_of_this_architecture
from nearkin.search import rehearse
from nearkin.threads import thread_count

# These are built at installation. The last line's share the engines of the others.
COMMON_METRICS = (
    *("euclidean", "cosine", "manhattan", "chebyshev", "minkowski", "hamming", "nan_euclidean"),
    *("inner_product", "jaccard"),
    *("sqeuclidean", "seuclidean", "correlation", "mahalanobis", "haversine"),
)
ANY_FUNCTION = "function"  # stands for every metric of a user's own
_MOST_PROCESSES = 8  # each takes a few hundred MB


class NamedVariant(NamedTuple):
    """A variant as another process can name it."""

    kernel: str
    signature: TupleType


def release_targets() -> list[Target]:
    """Return enough targets to serve every processor of this architecture well."""
    return [each for each in targets_of_this_architecture() if each.name != "x86-64-v2"]


def precompile(metrics: Sequence[str], targets: Sequence[Target] = ()) -> int:
    """Store what `metrics` and the table models need, and return how many objects that is.

    They are made for this processor, and for any other `targets`. Objects that are installed or
    cached already are left as they are.
    """
    processes = min(thread_count(None), _MOST_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _hush) as pool:
        # In opposite orders, the two seldom compile a variant that they share at the same moment.
        singles = pool.submit(find_variants, metrics, np.float32)
        doubles = pool.submit(find_variants, metrics[::-1], np.float64)
        variants = sorted(singles.result() | doubles.result(), key=repr)
        jobs = {
            _request(variant, target).key: (variant, target)
            for target in (processor(), processor().level, *targets)
            for variant in variants
        }
        # A kernel's variants are neighbours, and share most of their helpers within a process.
        list(pool.map(_store, *zip(*jobs.values(), strict=True), chunksize=16))
    return len(jobs)


def _hush() -> None:
    """Keep a worker from advising a terminal to do what is being done. Errors still come back."""
    sys.stderr = io.StringIO()


def _request(variant: NamedVariant, target: Target) -> Request:
    return Request(KERNELS[variant.kernel], variant.signature, target)


def _store(variant: NamedVariant, target: Target) -> None:
    request = _request(variant, target)
    if request.key.read() is None:
        request.key.write(request.compile())


def find_variants(metrics: Sequence[str], dtype: DTypeLike) -> set[NamedVariant]:
    """Load all that the metrics and the table models need, and list what is then loaded."""
    for metric in metrics:
        rehearse(math.dist if metric == ANY_FUNCTION else metric, dtype)
    _rehearse_learning()
    return {
        NamedVariant(name, each) for name, kernel in KERNELS.items() for each in kernel.signatures
    }


def _rehearse_learning() -> None:
    """Load the kernels of the table models, whose own libraries a build does not have."""
    vector, matrix = np.empty(0, np.float32), np.empty((0, 0), np.float32)
    codes = np.empty((0, 0), np.int32)
    rows = learning.VoteRows(vector, codes, codes.ravel(), vector)
    votes = learning.SoftVotes(vector, vector, matrix)
    learning.soft_vote.bind(matrix, rows, rows, vector, vector, vector, True, matrix, votes)
    learning.splines.bind(matrix, codes, matrix, matrix)
    learning.spline_gradients.bind(matrix, codes, matrix, matrix)
