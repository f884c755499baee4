"""Run any fitted model over a Dask collection."""

from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from nearkin.distributed.sources import opened, with_lengths
from nearkin.distributed.tasks import constant, keep
from nearkin.search.validation import is_sparse


def predict(model: Any, X: Any, method: str = "predict") -> Any:
    """Apply a fitted model to each partition of `X`, lazily. Each worker gets the model once.

    Parameters
    ----------
    model : a fitted nearkin or scikit-learn estimator
    X : Dask frame, Dask array, or the path of a folder of Parquet files
    method : str, default "predict"
        Any method that gives a result for each row, such as "predict_proba", "report",
        "score_samples" or "transform".

    Returns
    -------
    A Dask series or frame with the index of `X`, or for a Dask array, a Dask array. One row is
    read and predicted at once, to learn its type.
    """
    check_is_fitted(model)
    if not hasattr(model, method):
        raise ValueError(f"{type(model).__name__} has no method {method!r}.")
    X, (held,) = opened(X), keep([constant(model)])
    if isinstance(X, dd.DataFrame):
        heads = (partition.head(1, compute=False).compute() for partition in X.partitions)
        like = _on_frame(_first_of(heads), model, method, None)[:0]
        return X.map_partitions(_on_frame, held, method, {"like": like}, meta=like)
    if not isinstance(X, da.Array) or X.ndim != 2:
        raise TypeError(f"X must be a Dask frame, a 2-D Dask array or a path; got {type(X)}.")
    X = with_lengths(X).rechunk({1: -1})
    like = _on_array(_first_of([X[:1].compute()]), model, method, None)[:0]
    flat = {"drop_axis": 1} if like.ndim == 1 else {}
    chunks = X.chunks[0], *like.shape[1:]
    return X.map_blocks(_on_array, held, method, {"like": like}, chunks=chunks, meta=like, **flat)


def _first_of(heads: Any) -> Any:
    for head in heads:
        if len(head):
            return head
    raise ValueError("X has no rows.")


def _results(rows: Any, model: Any, method: str) -> Any:
    results = getattr(model, method)(rows)
    if getattr(results, "shape", ())[:1] != (len(rows),) or is_sparse(results):
        raise ValueError(f"{method} does not return a dense array or a frame with a row for each.")
    return results


def _on_array(rows: Any, model: Any, method: str, empty: Any) -> Any:
    return np.asarray(_results(rows, model, method)) if len(rows) else empty["like"]


def _on_frame(frame: pd.DataFrame, model: Any, method: str, empty: Any) -> Any:
    if len(frame) == 0:
        return empty["like"]
    result = _results(frame, model, method)
    if isinstance(result, pd.DataFrame | pd.Series):
        return result.set_axis(frame.index)
    if np.ndim(result) == 1:
        return pd.Series(result, frame.index, name=method)
    by_class = method in ("predict_proba", "predict_log_proba", "predict_set")
    return pd.DataFrame(result, frame.index, model.classes_ if by_class else None)
