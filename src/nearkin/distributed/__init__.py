"""Exact search, and prediction, over rows that are spread across a Dask cluster.

This only builds task graphs. Dask schedules them, and recomputes what a lost worker held.
"""

from importlib.util import find_spec

if find_spec("dask") is None or find_spec("distributed") is None:
    raise ImportError(
        'nearkin.distributed needs Dask. Install it with: pip install "nearkin[dask]"'
    )

from nearkin.distributed.estimators import KNeighborsClassifier, KNeighborsRegressor
from nearkin.distributed.index import Index
from nearkin.distributed.prediction import predict

__all__ = ["Index", "KNeighborsClassifier", "KNeighborsRegressor", "predict"]
