import pytest
from inspecting import backend_of, cascade_on
from scipy import sparse

from nearkin import Index
from nearkin.arrays import golden_ratio_order
from nearkin.kernels.reduced_distances import NegatedProduct, SumOfAbsolutes, SumOfSquares
from nearkin.search.cpu import planner
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.quantized import QuantizedEngine
from nearkin.search.metrics.registry import find_spec

DENSE_ENGINES = ["kd_tree", "ball_tree", "flat", "quantized", "cascade", "cascade staged"]
CPU_ENGINES = [*DENSE_ENGINES, "inverted"]


@pytest.fixture(params=[*CPU_ENGINES, "gpu"])
def engine(request):
    """Name each way of searching in turn."""
    return request.param


@pytest.fixture
def is_cpu_engine(engine):
    return engine in CPU_ENGINES


@pytest.fixture
def is_dense_engine(engine):
    return engine in DENSE_ENGINES


@pytest.fixture
def build(engine, request, monkeypatch):
    """Make an `Index` on that engine, even where `brute` would take another scan."""
    if engine == "gpu":
        return request.getfixturevalue("build_on_gpu")

    def forced_scan(rows, metric, batch, scans, tree_work):
        storage = rows.store(golden_ratio_order(len(rows.table)), batch.threads)
        reduced = metric.bounds.reduced
        if engine == "flat":
            built = FlatEngine.build(storage, metric, batch.threads)
        elif engine == "quantized" and isinstance(reduced, SumOfSquares | SumOfAbsolutes):
            built = QuantizedEngine.build(storage, metric, batch.threads)
        elif engine.startswith("cascade") and isinstance(reduced, SumOfSquares):
            built = cascade_on(storage, metric, *((8, 7) if "staged" in engine else (0, 1)))
        elif engine == "cascade" and isinstance(reduced, NegatedProduct):
            built = cascade_on(storage, metric)
        else:
            pytest.skip("no such codes for this metric")
        return planner.Plan(built)

    def build(X, metric="euclidean", **options):
        if engine == "inverted":
            if not find_spec(metric).sparse_factory or options.get("metric_params"):
                pytest.skip("sparse rows have no such metric")
            X = sparse.csr_array(X)
        if engine.endswith("tree") and engine not in find_spec(metric).trees:
            pytest.skip("no such tree for this metric")
        index = Index(X, metric, engine if engine.endswith("tree") else "brute", **options)
        assert backend_of(index).engine.name == engine.split()[0]
        return index

    monkeypatch.setattr(planner, "_plan_scan", forced_scan)
    return build


@pytest.fixture
def build_on_gpu(gpu):
    def build(X, metric="euclidean", **options):
        if not find_spec(metric).gpu:
            pytest.skip("a GPU has no such metric")
        return Index(X, metric, device=gpu, **options)

    return build
