"""Run any fitted model over a Dask collection."""

from collections.abc import Iterable
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Array, is_sparse
from nearkin.distributed.sources import opened, with_lengths
from nearkin.distributed.tasks import constant, keep


def predict(model: Any, X: Any, method: str = "predict") -> Any:
    """Apply a fitted model to each partition of `X`, lazily. Each worker gets the model once.

    Parameters
    ----------
    model : estimator
        A fitted model, from nearkin or with scikit-learn's interface.
    X : Dask frame, Dask array, or the path of a folder of Parquet files
        The rows. One of them is read and predicted at once, to learn the type of the result.
    method : str, default "predict"
        Any method that gives a result for each row, such as "predict_proba", "report",
        "score_samples" or "transform".

    Returns
    -------
    Dask series, frame or array
        A series or a frame has the index of `X`. A Dask array gives a Dask array.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin.distributed import predict
    >>> from nearkin.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1).fit([[0], [3]], [7, 8])
    >>> predict(model, da.arange(4, chunks=2)[:, None]).compute()
    array([7, 7, 8, 8])
    """
    check_is_fitted(model)
    if not hasattr(model, method):
        raise ValueError(f"{type(model).__name__} has no method {method!r}.")
    X = opened(X)
    (held,) = keep([constant(model)])
    # An empty partition gives `meta`. A dict keeps Dask from taking that for more input.
    if isinstance(X, dd.DataFrame):
        heads = (partition.head(1, compute=False).compute() for partition in X.partitions)
        meta = _on_frame(_first_with_rows(heads), model, method, None)[:0]
        return X.map_partitions(_on_frame, held, method, {"meta": meta}, meta=meta)
    if not isinstance(X, da.Array) or X.ndim != 2:
        raise TypeError(f"X must be a Dask frame, a 2-D Dask array or a path; got {type(X)}.")
    X = with_lengths(X).rechunk({1: -1})
    meta = _on_array(_first_with_rows([X[:1].compute()]), model, method, None)[:0]
    flat = {"drop_axis": 1} if meta.ndim == 1 else {}
    chunks = X.chunks[0], *meta.shape[1:]
    return X.map_blocks(_on_array, held, method, {"meta": meta}, chunks=chunks, meta=meta, **flat)


def _first_with_rows(heads: Iterable[Any]) -> Any:
    for head in heads:
        if len(head):
            return head
    raise ValueError("X has no rows.")


def _results(rows: Any, model: Any, method: str) -> Any:
    results = getattr(model, method)(rows)
    if getattr(results, "shape", ())[:1] != (len(rows),) or is_sparse(results):
        raise ValueError(f"{method} does not return a dense array or a frame with a row for each.")
    return results


def _on_array(rows: Array, model: Any, method: str, if_empty: Any) -> Array:
    return np.asarray(_results(rows, model, method)) if len(rows) else if_empty["meta"]


def _on_frame(frame: pd.DataFrame, model: Any, method: str, if_empty: Any) -> Any:
    if len(frame) == 0:
        return if_empty["meta"]
    result = _results(frame, model, method)
    if isinstance(result, pd.DataFrame | pd.Series):
        return result.set_axis(frame.index)
    if np.ndim(result) == 1:
        return pd.Series(result, frame.index, name=method)
    by_class = method in ("predict_proba", "predict_log_proba", "predict_set")
    return pd.DataFrame(result, frame.index, model.classes_ if by_class else None)
