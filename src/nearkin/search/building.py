"""What an index fixes when it is made, and from that, how it checks rows and builds on them."""

import copy
import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin.arrays import library_of, on_host
from nearkin.devices import check_device
from nearkin.parallel import check_n_jobs, thread_count
from nearkin.search import auto
from nearkin.search.deferred import ALLOWANCE, deferring
from nearkin.search.engines.costs import Costs
from nearkin.search.metrics.catalogue import make_metric, standard_name
from nearkin.search.metrics.metric import Metric
from nearkin.search.searcher import Searcher
from nearkin.search.validation import check_rows, is_sparse

_RECENT_NANOSECONDS = 150e3  # in `Costs.measuring`, which panels beat several times over


class Builder:
    """`start` must come first. It freezes the metric, so later rows change no distance."""

    metric: Metric
    columns: int
    sparse: bool
    _room: int | None = None  # not a `cached_property`, whose lock a fork can leave held

    def __init__(self, metric: Any, algorithm: str, n_jobs: int | None, device: Any) -> None:
        if algorithm not in auto.ALGORITHMS:
            raise ValueError(f"algorithm must be one of {auto.ALGORITHMS}; got {algorithm!r}.")
        check_n_jobs(n_jobs)
        self.name = metric if callable(metric) else standard_name(metric)
        self.algorithm, self.n_jobs, self.device = algorithm, n_jobs, check_device(device)

    def start(self, given: Any, p: float | None, params: Mapping[str, Any] | None) -> Any:
        """Fit the metric to the first rows, and return them checked."""
        rows = self._as_rows(given, "X", thread_count(self.n_jobs))
        if 0 in rows.shape:
            raise ValueError(
                f"X needs at least one row and one column, but has shape {tuple(rows.shape)}."
            )
        self.columns, self.sparse = rows.shape[1], is_sparse(rows)
        # On a GPU, only this metric needs more of the rows than their type and width.
        few = library_of(rows) and self.name != "seuclidean"
        self.metric = make_metric(self.name, p, params, on_host(rows[:1] if few else rows))
        self._check_domain(rows, "X")
        return rows

    def checked(self, given: Any, name: str, threads: int) -> Any:
        """Check queries, or more rows."""
        rows = self._as_rows(given, name, threads)
        if rows.shape[1] != self.columns:
            raise ValueError(
                f"{name} has {rows.shape[1]} columns, but the index was built on {self.columns}."
            )
        self._check_domain(rows, name)
        return rows

    def first(self, rows: Any) -> Searcher:
        """Build on the rows that `start` returned."""
        if self.device != "cpu":
            return _gpu("scan").GpuScan.of(rows, self.metric, self.device)
        return self._on_cpu(rows, self.metric)

    def __call__(self, rows: Any) -> Searcher:
        """Build on other rows. Error margins depend on the rows, but distances do not."""
        if self.device != "cpu":
            return self.first(rows)
        return self._on_cpu(rows, make_metric(self.name, None, self.metric.params, rows))

    def frozen_params(self) -> dict[str, Any]:
        return copy.deepcopy(self.metric.params)

    def recent_room(self) -> int:
        """Return how many added rows are better measured one by one than built on."""
        if self.sparse or self.device != "cpu" or ALLOWANCE.left > 0:
            return 0
        if self._room is None:
            self._room = int(_RECENT_NANOSECONDS / Costs.of(self.metric, self.zeros(1)).measuring)
        return self._room

    def zeros(self, rows: int) -> Any:
        if not self.sparse:
            return np.zeros((rows, self.columns))
        from scipy import sparse

        return sparse.csr_array((rows, self.columns))

    def _on_cpu(self, rows: Any, metric: Metric) -> Searcher:
        if self.algorithm.endswith("tree"):
            return self._engine(rows, metric)
        return deferring(rows, metric, self._engine)

    def _engine(self, rows: Any, metric: Metric) -> Searcher:
        threads = 1 if metric.holds_the_lock else thread_count(self.n_jobs)
        return auto.choose_engine(self.algorithm, rows, metric, threads)

    def _as_rows(self, given: Any, name: str, threads: int) -> Any:
        allow_nan = self.name == "nan_euclidean"
        if self.device != "cpu" and library_of(given):
            return _gpu("intake").as_tensor_rows(given, name, allow_nan)
        return check_rows(given, name, threads, allow_nan=allow_nan)

    def _check_domain(self, rows: Any, name: str) -> None:
        if self.metric.check is None:
            return
        if not library_of(rows) or _gpu("intake").has_tiny_values(rows):
            self.metric.check(on_host(rows), name)


def _gpu(module: str) -> Any:
    """PyTorch is slow to import, and may be absent."""
    return importlib.import_module(f"nearkin.search.gpu.{module}")
