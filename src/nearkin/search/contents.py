"""An index as the plain values and arrays of a model file, and back.

Every key here is part of the format that `docs/model-file.md` specifies.
"""

from typing import Any

import numpy as np

from nearkin.search.collecting.batch import Longs
from nearkin.search.validation import is_sparse

_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def pack(options: dict[str, Any], rows: Any, ids: Longs, next_id: int) -> dict[str, Any]:
    rows = {name: getattr(rows, name) for name in _SPARSE_PARTS} if is_sparse(rows) else rows
    return {"kind": "Index", "options": options, "rows": rows, "ids": ids, "next_id": next_id}


def unpack(contents: dict[str, Any]) -> tuple[Any, Longs, int]:
    """Return the rows, their ids and the next id. An empty index gets one stand-in row."""
    rows, ids, next_id = contents["rows"], contents["ids"], int(contents["next_id"])
    zeros: Any = np.zeros
    if isinstance(rows, dict):
        from scipy import sparse

        *arrays, shape = (rows[name] for name in _SPARSE_PARTS)
        rows, zeros = sparse.csr_array(tuple(arrays), tuple(shape)), sparse.csr_array
        rows.check_format()
    if ids.shape != rows.shape[:1] or (np.diff(ids, prepend=-1, append=next_id) < 1).any():
        raise ValueError("its ids do not match its rows")
    return rows if len(ids) else zeros((1, rows.shape[1])), ids, next_id
