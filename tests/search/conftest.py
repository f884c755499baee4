import pytest

from nearkin import Index
from nearkin.search import auto
from nearkin.search.engines.direct import DirectScan
from nearkin.search.engines.scores import codings_for
from nearkin.search.engines.screened import ScreenedScan
from nearkin.search.stored import scattered

ENGINES = ["kd_tree", "ball_tree", "direct", "coarsest screen", "finest screen"]


@pytest.fixture(params=[*ENGINES, "numpy", "gpu"])
def build(request, monkeypatch):
    """Make an `Index` on each engine in turn, even where `brute` would take another scan."""
    if request.param == "gpu":
        return request.getfixturevalue("build_on_gpu")
    if request.param == "numpy":
        monkeypatch.setattr("nearkin.search.deferred.ALLOWANCE.left", 1e30)
        return Index
    if request.param.endswith("tree"):
        return lambda X, *args, **options: Index(X, *args, algorithm=request.param, **options)

    def forced_scan(source, metric, work, _codings):
        threads = work.threads
        stored = source.store(scattered(len(source.table)), threads)
        if request.param == "direct":
            return DirectScan(stored, metric, threads)
        codings = codings_for(metric.gauge.estimator, stored.columns)
        if len(codings) < (2 if request.param == "finest screen" else 1):
            pytest.skip("no such screen for this metric on this processor")
        return ScreenedScan(stored, metric, codings[request.param == "finest screen"], threads)

    monkeypatch.setattr(auto, "_build_scan", forced_scan)
    return lambda X, *args, **options: Index(X, *args, algorithm="brute", **options)


@pytest.fixture
def build_on_gpu(gpu):
    def build(X, metric="euclidean", **options):
        if callable(metric) or metric in ("minkowski", "mahalanobis", "haversine"):
            pytest.skip("a GPU has no such metric")
        return Index(X, metric, device=gpu, **options)

    return build
