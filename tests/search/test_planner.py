"""The planner follows the data's shape, and quantized scans know when they are beaten."""

import pickle

import numpy as np
import pytest
from inspecting import backend_of, engine_for
from oracle import assert_nearest, ranked

from nearkin import Index
from nearkin.kernels.reduced_distances import approximate_power
from nearkin.kernels.registry import kernel, processor
from nearkin.kernels.runtime.targets import TARGETS
from nearkin.kernels.simd import load, store
from nearkin.kernels.tree_build import MAX_DEPTH
from nearkin.search.cpu import byte_lists, cascade, quantized, self_join
from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.cascade_trial import choose_stages
from nearkin.search.cpu.cost_model import Workload
from nearkin.search.cpu.encoding import encode_rows
from nearkin.search.cpu.engine import Task
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.partition import partition
from nearkin.search.cpu.planner import plan_filter
from nearkin.search.cpu.quantized import QuantizedEngine
from nearkin.search.cpu.tree import KdTreeEngine
from nearkin.search.cpu.tree_trial import estimate_tree_work
from nearkin.search.metrics.registry import fit_metric
from nearkin.search.metrics.transforms import Transform
from nearkin.search.query import Query


def test_the_same_width_gets_a_tree_on_a_sheet_and_a_scan_on_a_cloud(rng):
    sheet = rng.normal(size=(100_000, 2)) @ rng.normal(size=(2, 24))
    assert Index(sheet).algorithm == "kd_tree"
    assert Index(rng.normal(size=sheet.shape)).algorithm == "brute"


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "cosine"])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_trial_tells_a_sheet_from_a_cloud_in_any_metric_and_units(rng, metric, scale):
    sheet = rng.normal(size=(30_000, 2)) @ rng.normal(size=(2, 24))
    tables = (np.float32(each * scale) for each in (sheet, rng.normal(size=sheet.shape)))
    few, many = (estimate_tree_work(X, fit_metric(metric, X, None)) for X in tables)
    assert few < 500 < 5000 < many


def test_queries_are_put_in_order_unless_they_follow_a_path(rng):
    path = rng.normal(size=(100_000, 3)).cumsum(axis=0)
    engine = backend_of(Index(path)).engine
    assert engine.best_order(Query(path)) is None
    assert sorted(engine.best_order(Query(rng.permutation(path)))) == list(range(len(path)))


def test_a_batch_that_repays_it_gets_the_other_engine(rng):
    X, Q = rng.normal(size=(500, 2)), rng.normal(size=(100_000, 2))
    index = Index(X)
    assert isinstance(engine_for(backend_of(index), 10, k=1), FlatEngine)
    assert isinstance(engine_for(backend_of(index), len(Q), k=1), KdTreeEngine)
    found = index.query(Q, 1)
    assert_nearest((found[0][:200], found[1][:200]), ranked(X, Q[:200]))


def test_a_batch_that_repays_it_gets_codes(rng):
    X, Q = rng.normal(size=(400, 300)), rng.normal(size=(5000, 300))
    index = Index(X)
    assert isinstance(engine_for(backend_of(index), 10, k=1), FlatEngine)
    assert isinstance(engine_for(backend_of(index), len(Q), k=1), CascadeEngine | QuantizedEngine)
    assert_nearest([each[:20] for each in index.query(Q, 1)], ranked(X, Q[:20]))


def test_heavy_tails_in_many_columns_keep_their_codes(rng):
    table = rng.standard_t(1.5, (6000, 400))
    table[-1] *= 1e3  # beyond the ball in most columns at once
    X, Q = table[10:], np.r_[table[:10], table[-1:] * 0.9, table[:2] * 50]
    index = Index(X)
    assert isinstance(backend_of(index).engine, CascadeEngine | QuantizedEngine)
    assert_nearest(index.query(Q, 5), ranked(X, Q))


def test_near_duplicates_get_no_codes(rng):
    X = rng.normal(size=(2, 30))[rng.integers(0, 2, 20_000)] + 1e-9 * rng.normal(size=(20_000, 30))
    assert isinstance(backend_of(Index(X, algorithm="brute")).engine, FlatEngine)


@pytest.mark.parametrize(("metric", "module"), [("euclidean", cascade), ("manhattan", quantized)])
def test_one_outlier_leaves_the_codes_sharp_and_only_far_queries_take_the_flat_scan(
    rng, monkeypatch, metric, module
):
    X, Q = rng.normal(size=(20_000, 30)), rng.normal(size=(50, 30))
    X[0], Q[[3, 17]] = 1e12, 1e6 * Q[[3, 17]]
    handed, scan = [], module.scan_without_panels

    def spy(engine, batch, chosen, start, stop):
        handed.extend(batch.queries.destinations[chosen])
        scan(engine, batch, chosen, start, stop)

    monkeypatch.setattr(module, "scan_without_panels", spy)
    assert_nearest(Index(X, metric, "brute", n_jobs=1).query(Q, 5), ranked(X, Q, metric))
    assert handed == [3, 17]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_codes_from_another_kind_of_processor_are_made_again(rng, monkeypatch, metric):
    X, Q = rng.normal(size=(20_000, 30)), rng.normal(size=(9, 30))
    other = TARGETS["x86-64-v3" if processor().register_bytes == 64 else "x86-64-v4-vnni"]
    with monkeypatch.context() as patch:
        for module in quantized, byte_lists:
            patch.setattr(module, "processor", lambda: other)
        for engine in QuantizedEngine, CascadeEngine:
            patch.setattr(engine, "measure_waste", lambda *_: None)
        sent = pickle.dumps(Index(X, metric, "brute"))
    index = pickle.loads(sent)
    engine = backend_of(index).engine
    if metric == "manhattan":
        assert engine.codes.biases[0].nbytes == processor().tile_bytes
    else:
        assert engine.lists.members.shape[1] == processor().byte_panel_rows
    assert_nearest(index.query(Q, 5), ranked(X, Q, metric))


def sheet_in_noise(rng, rows, rank, columns):
    sheet = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns)) / rank**0.5
    return np.float32(sheet + 0.05 * rng.normal(size=sheet.shape))


def stages_of(X):
    engine = backend_of(Index(X, algorithm="brute", n_jobs=1)).engine
    return engine.projection is not None, len(engine.lists.centres) > 1


def test_each_stage_is_taken_only_on_data_that_has_its_structure(rng):
    noise = rng.standard_normal((40_000, 128), np.float32)
    assert stages_of(noise) == (False, False)
    assert stages_of(sheet_in_noise(rng, 40_000, 20, 128))[0]
    assert stages_of(noise + 5 * noise[rng.integers(0, 150, 40_000)]) == (False, True)


def test_a_stage_that_only_a_large_batch_repays_is_built_for_it_and_kept(rng):
    table = sheet_in_noise(rng, 43_000, 12, 400)
    X, Q = table[:3000], table[3000:]
    index = Index(X, algorithm="brute", n_jobs=2)
    plain = backend_of(index).engine
    assert plain.projection is None
    found = index.query(Q, 3)
    assert_nearest((found[0][:20], found[1][:20]), ranked(X, Q[:20]))
    kept = backend_of(index).engine
    assert kept.projection is not None
    assert kept.fine.codes is plain.fine.codes
    index.query(Q, 3)
    assert backend_of(index).engine is kept


def test_few_wide_rows_and_a_huge_batch_get_no_more_axes_than_the_sample_has(rng):
    engine = backend_of(Index(sheet_in_noise(rng, 600, 60, 2000), algorithm="brute")).engine
    codes = encode_rows(engine.storage.table(), engine.metric, threads=1).codes
    projection, _ = choose_stages(codes, engine.costs, Workload(10**9, 1, 1))
    assert 60 < len(projection.directions) <= 300


def test_ties_and_hidden_rows_do_not_flood_the_second_stage(rng):
    X, Q = np.float32(rng.random((20_000, 64)) < 0.5), np.float32(rng.random((60, 64)) < 0.5)
    engine = backend_of(Index(X)).engine
    for each in engine, engine.restricted(np.arange(len(X)) % 2 == 0):
        task = Task.alone(Query(Q, 10))
        scan = each.bind_scan(each.make_batch(task, each.metric), task.share)
        scan.run()
        assert scan.asked.measured.max() < 400


def test_a_filtered_self_query_answers_for_the_hidden_rows_too(rng, monkeypatch):
    monkeypatch.setattr(self_join, "pays", lambda *_: True)
    X = rng.standard_normal((12_000, 48), np.float32)
    index, allowed = Index(X, algorithm="brute"), np.arange(len(X)) < 3000
    assert plan_filter(backend_of(index).engine, 3000, Workload(len(X), 4, 1)) == "copy"
    distances, rows = index.query(None, 3, allowed=allowed)
    assert_nearest((distances[-20:], rows[-20:]), ranked(X[allowed], X[-20:]))


def test_an_engine_is_kept_only_if_it_holds_every_row(rng):
    X, Q = rng.normal(size=(500, 2)), rng.normal(size=(100_000, 2))
    index = Index(X)
    index.query(Q, 1, allowed=np.arange(500) > 299)
    assert isinstance(backend_of(index).engine, FlatEngine)
    index.query(Q, 1)
    assert isinstance(backend_of(index).engine, KdTreeEngine)
    assert_nearest(index.query(X, 2), ranked(X, X))


def test_a_large_self_query_filters_each_pair_once(rng, monkeypatch):
    X = rng.standard_normal((30_000, 256), np.float32)
    index, scans, bind = Index(X), [], CascadeEngine.bind_scan
    engine = backend_of(index).engine
    monkeypatch.setattr(CascadeEngine, "bind_scan", lambda *a: scans.append(bind(*a)) or scans[-1])
    distances, rows = index.query(None, 3)
    assert self_join.pays(engine, 4)
    assert sum(scan.work.scanned[0] for scan in scans) < 0.55 * len(X) * len(engine.lists.members)
    expected = ranked(X, X[:10])
    assert_nearest((distances[:10], rows[:10]), (expected[0][:, 1:], expected[1][:, 1:]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [5, 9, 12, 17, 100])
def test_a_scan_stays_within_two_and_a_half_times_the_data(rng, columns, dtype):
    X = rng.standard_normal((30_000, columns), dtype)
    assert len(pickle.dumps(Index(X, algorithm="brute"))) <= 2.5 * X.nbytes


@pytest.mark.parametrize(
    "table", [1.3 ** np.arange(800.0)[:, None], np.eye(400), np.ones((999, 2))]
)
def test_lopsided_data_makes_a_tree_of_bounded_depth(table):
    points, order, cuts = partition(table, Transform(table.dtype), 32, 1)
    assert (table[order] == points[:, : len(table)].T).all()
    assert sorted(order) == list(range(len(table)))
    assert np.diff(np.r_[0, np.flatnonzero(cuts), len(table)]).max() <= 32
    assert cuts.max() < MAX_DEPTH


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, lambda X: X[::-1, ::-1], np.float32]
)
def test_a_large_table_is_dealt_into_buckets_in_any_layout(rng, form):
    normal = rng.normal(size=(150_000, 3))
    for table in normal, normal.round() * [1, 0, 0], np.sort(np.exp(5 * normal), axis=0):
        X = form(table)
        points, order, cuts = partition(X, Transform(X.dtype), 32, 3)
        assert (X[order] == points[:, : len(X)].T).all()
        assert (np.sort(order) == np.arange(len(X))).all()
        assert np.diff(np.r_[0, np.flatnonzero(cuts), len(X)]).max() <= 32
        assert_nearest(Index(X).query(normal[:5], 4), ranked(X, normal[:5]))


def test_a_walk_resumes_when_its_work_budget_is_spent(rng, monkeypatch):
    monkeypatch.setattr("nearkin.search.cpu.tree._BUDGET_NANOSECONDS", 1000)
    X = rng.normal(size=(2000, 3))
    assert_nearest(Index(X).query(X[:200], 4), ranked(X, X[:200]))


@kernel
def _approximate_powers(values, p):
    for at in range(0, len(values), 8):
        store(values, at, approximate_power(load(values, at, 8), p))


@pytest.mark.parametrize("p", [0.05, 0.5, 1.5, 3.0, 32.0])
def test_the_approximate_power_is_within_its_stated_error(p):
    values = 2.0 ** np.linspace(-20, 20, 400_000)
    approximate = values.copy()
    _approximate_powers(approximate, p)
    assert np.abs(np.log2(approximate) - p * np.log2(values)).max() <= p * 0.0011 + 0.00023
