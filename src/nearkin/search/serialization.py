"""An index as the plain values and arrays of a model file or a pickle, and back.

`docs/model-file.md` specifies the keys. The `storage` and the `ids` are the user's data, and every
later release reads them. The `engine` only saves time: one that has another `layout` is built anew.
"""

from typing import Any

import numpy as np

from nearkin.arrays import Longs, Matrix, is_sparse
from nearkin.kernels.id_table import IdTable
from nearkin.search import saved
from nearkin.search.bit_storage import BitStorage
from nearkin.search.config import IndexConfig
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.id_validation import check_distinct_ids
from nearkin.search.ids import ROW_NUMBERS, RowIds
from nearkin.search.segments import Segment, SegmentSet
from nearkin.search.storage import DenseStorage, SparseStorage, Storage
from nearkin.threads import thread_count

# Raise this with any change to what an engine's arrays, its margins or the table of ids mean.
LAYOUT = 1

_STORAGES: dict[str, type[Storage]] = {
    "dense": DenseStorage,
    "sparse": SparseStorage,
    "bits": BitStorage,
}
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBefd"}


def to_contents(state: SegmentSet, *, to_map: bool = False) -> dict[str, Any]:
    """Describe a set. An engine goes too only if one on the CPU holds exactly its rows.

    A file `to_map` also gets the rows' positions, which each process would otherwise work out.
    """
    config = state.config
    options = {
        "metric": config.given_metric,
        "metric_params": config.metric_params,
        "algorithm": config.algorithm,
        "n_jobs": config.n_jobs,
        "packed": config.metric.packed,
    }
    contents = {"kind": "Index", "options": options, "next_id": state.next_id}
    match state.segments:
        case [Segment(CpuBackend() as backend, ids)] if ids.size == ids.live_count == state.size:
            storage, engine = backend.to_arrays()
            if to_map and storage["name"] == "dense":
                storage["positions"] = backend.engine.storage.positions()
            engine |= {"layout": LAYOUT, "id_slots": ids.table.slots}
            return contents | {"storage": storage, "ids": ids.table.ids, "engine": engine}
    rows = state.rows()
    if is_sparse(rows):
        rows = {
            "data": rows.data,
            "indices": rows.indices,
            "indptr": rows.indptr,
            "shape": rows.shape,
        }
    return contents | {"rows": rows, "ids": state.ids()}


def from_contents(contents: dict[str, Any], device: str, *, mapped: bool = False) -> SegmentSet:
    """Take that back. Of `mapped` arrays, only those that kernels index by are read."""
    options, next_id = contents["options"] | {"device": device}, int(contents["next_id"])
    if "storage" not in contents:
        return _build(_read_rows(contents["rows"]), contents["ids"], next_id, options)
    storage, engine = _read_storage(contents["storage"]), contents["engine"]
    count = storage.row_count
    ids = saved.array(contents, "ids", np.int64, count + 1 if len(contents["ids"]) else 0)
    saved.require(ids[-1] == -1 if len(ids) else count <= next_id, "ids")
    if not mapped:
        storage.verify()
    if device == "cpu" and engine["layout"] == LAYOUT:
        try:
            config, backend = _read_engine(storage, engine, options, mapped=mapped)
        except saved.OtherLayoutError:
            pass
        else:
            slots = saved.array(engine, "id_slots", np.int32, 2 * count if len(ids) else 0)
            row_ids = RowIds.of(IdTable(ids, slots) if len(ids) else ROW_NUMBERS, count)
            if len(ids) and not mapped:
                is_found = np.array_equal(row_ids.find(ids[:-1]), np.arange(count))
                saved.require(is_found and 0 <= ids[:-1].min() <= int(ids.max()) < next_id, "ids")
            return SegmentSet(config, (Segment(backend, row_ids),), count, next_id)
    every_row = np.arange(count)
    return _build(storage.take(every_row), ids[:-1] if len(ids) else every_row, next_id, options)


def _read_storage(fields: dict[str, Any]) -> Storage:
    columns, dtype = int(fields["columns"]), _DTYPES[fields["dtype"]]
    storage = _STORAGES[fields["name"]].from_arrays(fields, columns, dtype)
    saved.require(columns > 0 and storage.position_count > 0, "rows")
    return storage


def _read_engine(
    storage: Storage, engine: dict[str, Any], options: dict[str, Any], *, mapped: bool
) -> tuple[IndexConfig, CpuBackend]:
    """One row is enough to fit the metric, as the engine has what it took from the others."""
    config, _ = IndexConfig.fit(storage.take(np.zeros(1, np.int64)), **options)
    saved.require(
        config.metric.packed == (isinstance(storage, BitStorage) and storage.dtype != bool), "bits"
    )
    if not mapped and not isinstance(storage, BitStorage):
        config.check(storage.table(), "The stored table", thread_count(config.n_jobs))
    metric = config.fit_metric(storage.table()) if storage.name == "sparse" else config.metric
    return config, CpuBackend.from_arrays(engine, storage, metric, mapped=mapped)


def _build(rows: Matrix, ids: Longs, next_id: int, options: dict[str, Any]) -> SegmentSet:
    config, rows = IndexConfig.fit(rows, **options)
    ids = check_distinct_ids(ids, rows.shape[0])
    saved.require(int(ids.max(initial=-1)) < next_id, "ids")
    return SegmentSet.of(config, rows, ids, next_id)


def _read_rows(fields: Any) -> Matrix:
    if not isinstance(fields, dict):
        return fields
    from scipy import sparse

    arrays = fields["data"], fields["indices"], fields["indptr"]
    rows = sparse.csr_array(arrays, tuple(fields["shape"]))
    rows.check_format()
    return rows
