"""An index as the plain values and arrays of a model file, and back.

The keys are part of the format that `docs/model-file.md` specifies, but for `backend`. That stands
in place of `rows` and holds a built engine, for another process that runs the same release.
"""

from typing import Any

import numpy as np

from nearkin.arrays import Matrix, is_sparse
from nearkin.search.config import IndexConfig
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.segments import Segment, SegmentSet
from nearkin.search.storage import Storage, storage_for


def to_contents(state: SegmentSet, *, with_engine: bool = False) -> dict[str, Any]:
    """Describe a flushed set. An engine goes too only if one on the CPU holds exactly its rows."""
    config = state.config
    options = {
        "metric": config.given_metric,
        "metric_params": config.metric_params,
        "algorithm": config.algorithm,
        "n_jobs": config.n_jobs,
    }
    contents = {"kind": "Index", "options": options}
    match state.segments:
        case [Segment(CpuBackend() as backend, ids, tombstones=None)] if with_engine:
            return contents | {"backend": backend.to_arrays(), "ids": ids, "next_id": state.next_id}
    rows = state.rows()
    if is_sparse(rows):
        rows = {
            "data": rows.data,
            "indices": rows.indices,
            "indptr": rows.indptr,
            "shape": rows.shape,
        }
    return contents | {"rows": rows, "ids": state.ids(), "next_id": state.next_id}


def from_contents(contents: dict[str, Any], device: str) -> SegmentSet:
    ids, next_id = contents["ids"], int(contents["next_id"])
    options = contents["options"] | {"device": device}
    if "backend" in contents:
        storage = Storage.from_arrays(contents["backend"]["storage"])
        config, _ = IndexConfig.fit(storage.table(), **options)
        backend = CpuBackend.from_arrays(contents["backend"], storage, config.metric)
        return SegmentSet.of(config, [Segment.of(backend, ids)], next_id)
    rows = _read_rows(contents["rows"])
    if ids.shape != rows.shape[:1] or (np.diff(ids, prepend=-1, append=next_id) < 1).any():
        raise ValueError("its ids do not match its rows")
    if len(ids) == 0:  # a metric needs one row to be fitted to
        config, _ = IndexConfig.fit(storage_for(rows).zeros(1, rows.shape[1]), **options)
        return SegmentSet.of(config, [], next_id)
    config, rows = IndexConfig.fit(rows, **options)
    return SegmentSet.of(config, [Segment.of(config.build(rows, refit=False), ids)], next_id)


def _read_rows(saved: Any) -> Matrix:
    if not isinstance(saved, dict):
        return saved
    from scipy import sparse

    arrays = saved["data"], saved["indices"], saved["indptr"]
    rows = sparse.csr_array(arrays, tuple(saved["shape"]))
    rows.check_format()
    return rows
