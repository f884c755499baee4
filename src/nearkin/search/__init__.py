"""Exact nearest-neighbour search over arrays. `docs/architecture.md` follows a query through.

Other packages import only the names below.
"""

from nearkin.search.bounding_box import BoundingBox
from nearkin.search.config import IndexConfig
from nearkin.search.id_validation import check_mask
from nearkin.search.index import (
    EstimatorIndex,
    Index,
    index_from_contents,
    tree_of,
)
from nearkin.search.metrics import covariance
from nearkin.search.metrics.registry import (
    METRIC_NAMES,
    METRICS,
    find_spec,
    is_signed,
    refuse_signed,
)
from nearkin.search.precomputed import Precomputed
from nearkin.search.rehearsal import rehearse
from nearkin.search.results import (
    Hits,
    Neighbors,
    collect_hits,
    leave_out,
    leave_out_own_rows,
    merge_hits,
    merge_top_k,
    split_by_query,
    top_k_order,
)
from nearkin.search.validation import (
    LARGEST_VALUE,
    check_k,
    check_nothing_lost,
    check_radii,
    check_rows,
    check_shape,
)
