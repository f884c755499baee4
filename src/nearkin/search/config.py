"""What an index fixes when it is made, and from that, how it checks rows and builds on them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nearkin.arrays import Matrix, library_of, on_host
from nearkin.devices import check_device
from nearkin.search.backend import Backend
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.metrics.metric import Metric, MetricSpec
from nearkin.search.metrics.registry import find_spec, fit_metric
from nearkin.search.storage import DenseStorage, Storage, storage_for
from nearkin.search.validation import check_rows
from nearkin.threads import check_n_jobs, thread_count

ALGORITHMS = ("auto", "kd_tree", "ball_tree", "brute")
_BUFFER_NANOSECONDS = 150e3  # by `CostModel.exact`, which whole panels beat several times over


@dataclass(eq=False)
class IndexConfig:
    """The metric is frozen, so that later rows change no distance. Only `n_jobs` may be set."""

    given_metric: str | Callable[..., float]
    metric: Metric
    algorithm: str
    n_jobs: int | None
    device: str
    columns: int
    storage: type[Storage]
    _buffer_capacity: int | None = None  # not a `cached_property`, whose lock a fork can leave held

    @classmethod
    def fit(
        cls,
        X: Any,
        metric: str | Callable[..., float],
        algorithm: str,
        n_jobs: int | None,
        device: str = "cpu",
        p: float | None = None,
        metric_params: Mapping[str, Any] | None = None,
    ) -> tuple["IndexConfig", Matrix]:
        """Check the parameters of `Index`, and fit the metric. Returns the checked rows too."""
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {ALGORITHMS}; got {algorithm!r}.")
        check_n_jobs(n_jobs)
        spec = find_spec(metric)
        device = check_device(device)
        rows = _check_values(X, "X", spec, device, thread_count(n_jobs))
        if 0 in rows.shape:
            raise ValueError(
                f"X needs at least one row and one column, but has shape {tuple(rows.shape)}."
            )
        # A GPU needs no more of a metric than its formula, and so of the rows than their shape.
        sample = rows[:1] if library_of(rows) and not spec.estimates else rows
        fitted = fit_metric(metric, on_host(sample), metric_params, p)
        _check_domain(rows, "X", spec)
        config = cls(metric, fitted, algorithm, n_jobs, device, rows.shape[1], storage_for(rows))
        return config, rows

    @property
    def metric_params(self) -> dict[str, Any]:
        return copy.deepcopy(self.metric.params)

    def check(self, given: Any, name: str, threads: int = 1) -> Matrix:
        """Check queries, or more rows."""
        rows = _check_values(given, name, self.metric.spec, self.device, threads)
        if rows.shape[1] != self.columns:
            raise ValueError(
                f"{name} has {rows.shape[1]} columns, but the index was built on {self.columns}."
            )
        _check_domain(rows, name, self.metric.spec)
        return rows

    def build(self, rows: Matrix, *, refit: bool = True) -> Backend:
        """Build on checked rows. Error bounds depend on the rows, so new ones need a `refit`."""
        if self.device != "cpu":
            from nearkin.search.gpu.backend import GpuBackend  # PyTorch is slow, and may be absent

            return GpuBackend.build(rows, self.metric, self.device)
        metric = fit_metric(self.given_metric, rows, self.metric.params) if refit else self.metric
        threads = 1 if metric.holds_gil else thread_count(self.n_jobs)
        return CpuBackend.build(rows, metric, self.algorithm, threads)

    def buffer_capacity(self) -> int:
        """Return how many added rows are better scanned in a write buffer than built on."""
        if self.storage is not DenseStorage or self.device != "cpu":
            return 0
        if self._buffer_capacity is None:
            costs = CostModel.of(self.metric, self.storage.zeros(1, self.columns))
            self._buffer_capacity = int(_BUFFER_NANOSECONDS / costs.exact)
        return self._buffer_capacity


def _check_values(given: Any, name: str, spec: MetricSpec, device: str, threads: int) -> Matrix:
    if device != "cpu" and library_of(given):
        from nearkin.search.gpu.validation import check_tensor_rows

        return check_tensor_rows(given, name, spec.allows_nan)
    return check_rows(given, name, threads, allow_nan=spec.allows_nan)


def _check_domain(rows: Matrix, name: str, spec: MetricSpec) -> None:
    if spec.check is None:
        return
    if library_of(rows):
        from nearkin.search.gpu.validation import has_tiny_values

        if not has_tiny_values(rows):
            return
    spec.check(on_host(rows), name)
