"""Exact nearest-neighbour search over arrays. `docs/architecture.md` follows a query through.

Other packages import only the names below.
"""

from nearkin.search.asking import check_k, check_mask, check_radii
from nearkin.search.index import EstimatorIndex, Index
from nearkin.search.metrics.catalogue import METRIC_NAMES
from nearkin.search.precomputed import Precomputed
from nearkin.search.results import (
    Neighbors,
    leave_out,
    leave_out_own_rows,
    merge_top_k,
    split_by_query,
    top_k_order,
)
from nearkin.search.validation import LARGEST_VALUE, check_nothing_lost, check_rows, check_shape

__all__ = [
    "LARGEST_VALUE",
    "METRIC_NAMES",
    "EstimatorIndex",
    "Index",
    "Neighbors",
    "Precomputed",
    "check_k",
    "check_mask",
    "check_nothing_lost",
    "check_radii",
    "check_rows",
    "check_shape",
    "leave_out",
    "leave_out_own_rows",
    "merge_top_k",
    "split_by_query",
    "top_k_order",
]
