"""What an index fixes when it is made, and from that, how it checks rows and builds on them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.arrays import Matrix, is_sparse, library_of, on_host
from nearkin.devices import check_device
from nearkin.kernels.bit_scan import MOST_BITS
from nearkin.memory import check_fits
from nearkin.search.backend import Backend
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.metrics.metric import Metric, MetricSpec
from nearkin.search.metrics.registry import find_spec, fit_metric
from nearkin.search.storage import DenseStorage, Storage, storage_for
from nearkin.search.validation import check_packed, check_rows, check_shape, narrowed, storage_dtype
from nearkin.threads import check_n_jobs, thread_count

ALGORITHMS = ("auto", "kd_tree", "ball_tree", "brute")
_FEW_TO_STORE = 1 << 20  # values
_LEAST_GROWTH = 1.25  # no engine takes less memory than this, beside its rows'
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
    dtype: np.dtype[Any]  # of the first rows, as stored. Later ones take it, if that loses nothing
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
        packed: bool = False,
    ) -> tuple["IndexConfig", Matrix]:
        """Check the parameters of `Index`, and fit the metric. Returns the checked rows too."""
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {ALGORITHMS}; got {algorithm!r}.")
        check_n_jobs(n_jobs)
        spec = find_spec(metric)
        device = check_device(device)
        if packed and device != "cpu":
            raise ValueError("A GPU does not search packed bits. Use device='cpu'.")
        if device == "cpu" and isinstance(X, np.ndarray):  # before reading it all
            check_shape(X, "X")
            _check_index_fits(X, spec)
        rows = _check_values(X, "X", spec, device, thread_count(n_jobs))
        count, columns = rows.shape
        if columns == 0:
            raise ValueError(f"X needs at least one column, but has shape {tuple(rows.shape)}.")
        if packed and 8 * columns > MOST_BITS:
            raise ValueError(f"X has {8 * columns:,} bits in a row; the limit is {MOST_BITS:,}.")
        storage = storage_for(rows)
        if count == 0:
            _check_nothing_to_estimate(spec, metric_params)
        elif packed:
            rows = check_packed(rows, "X")
        # A GPU needs no more of a metric than its formula, and so of the rows than their shape.
        sample = on_host(rows[:1] if library_of(rows) and not spec.estimates else rows)
        dtype = np.dtype(np.uint8) if packed else storage_dtype(sample)
        sample = sample if count else storage.zeros(1, columns)
        fitted = fit_metric(metric, sample, metric_params, p, packed=bool(packed))
        _check_domain(rows, "X", spec)
        return cls(metric, fitted, algorithm, n_jobs, device, columns, storage, dtype), rows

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
        return check_packed(rows, name) if self.metric.packed and rows.shape[0] else rows

    def check_added(self, given: Any) -> Matrix:
        """Check more rows, and give them the dtype of the first if they can take it."""
        if self.device == "cpu" and isinstance(given, np.ndarray) and given.size >= _FEW_TO_STORE:
            check_shape(given, "X")
            _check_index_fits(given, self.metric.spec)
        rows = self.check(given, "X")
        if storage_for(rows) is not self.storage:
            kind = self.storage.name
            raise ValueError(f"The index was started with {kind} rows, so X must be {kind} too.")
        return narrowed(rows, self.dtype) if isinstance(rows, np.ndarray) else rows

    def build(self, rows: Matrix, *, refit: bool = True) -> Backend:
        """Build on checked rows. Error bounds depend on the rows, so new ones need a `refit`."""
        if self.device != "cpu":
            from nearkin.search.gpu.backend import GpuBackend  # PyTorch is slow, and may be absent

            return GpuBackend.build(rows, self.metric, self.device)
        _check_index_fits(rows, self.metric.spec)
        metric = self.fit_metric(rows) if refit else self.metric
        threads = 1 if metric.holds_gil else thread_count(self.n_jobs)
        return CpuBackend.build(rows, metric, self.algorithm, threads)

    def fit_metric(self, rows: Matrix) -> Metric:
        """Return the same metric, with error bounds for these rows."""
        return fit_metric(self.given_metric, rows, self.metric.params, packed=self.metric.packed)

    def buffer_capacity(self) -> int:
        """Return how many added rows are better scanned in a write buffer than built on."""
        if self.storage is not DenseStorage or self.device != "cpu" or self.metric.packed:
            return 0
        if self._buffer_capacity is None:
            costs = CostModel.of(self.metric, self.storage.zeros(1, self.columns))
            self._buffer_capacity = int(_BUFFER_NANOSECONDS / costs.exact)
        return self._buffer_capacity


def _check_index_fits(rows: Matrix, spec: MetricSpec) -> None:
    """Count the least that the index can take, so that nothing that would fit is refused."""
    if rows.size < _FEW_TO_STORE or rows.dtype.kind not in "biuf":
        return
    count, columns = rows.shape
    value_bytes = _LEAST_GROWTH * storage_dtype(rows).itemsize
    if is_sparse(rows):
        value_bytes = rows.dtype.itemsize + 4 + 8
    elif spec.counts_bits and rows.dtype.char in "?B":
        value_bytes = 1 / 8 if rows.dtype == bool else 1
    what = f"An index of {count:,} x {columns:,} rows"
    check_fits(rows.size * value_bytes, what, "Use a narrower dtype, or `nearkin.distributed`.")


def _check_nothing_to_estimate(spec: MetricSpec, params: Mapping[str, Any] | None) -> None:
    if spec.estimates and all(value is None for value in (params or {}).values()):
        raise ValueError(
            f"X has no rows to estimate the {spec.estimates} of the {spec.name} metric from. "
            "Pass V in metric_params, or start with some rows."
        )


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
