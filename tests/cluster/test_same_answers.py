"""Shards give the answers of one index, to the last bit. These run on Dask's local scheduler."""

import pickle
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracle import assert_nearest, assert_within, ranked
from sklearn.linear_model import LinearRegression

import nearkin
from nearkin import distributed, neighbors
from nearkin.distributed.shards import Shard

CHUNKS = (3, 400, 0, 1, 496), -1


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr("nearkin.distributed.shards._MIN_SHARD_ROWS", 1)
    monkeypatch.setattr("nearkin.distributed.shards.thread_total", lambda: 5)
    monkeypatch.setattr("nearkin.distributed.index._MIN_BATCH_QUERIES", 16)
    monkeypatch.setattr("nearkin.distributed.queries._MERGED_AT_ONCE", 3)
    monkeypatch.setattr("nearkin.distributed.partition._BLOCK_ROWS", 100)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=[True, False], ids=["regrouped", "as chunked"])
def spread(request):
    def build(X, *args, **options):
        return distributed.Index(da.from_array(X, CHUNKS), *args, regroup=request.param, **options)

    return build


def assert_same(found, expected):
    for ours, theirs in zip(dask.compute(*found), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        for result, other in zip(ours, theirs, strict=True):
            assert_array_equal(result, other)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("euclidean", {}),
        ("euclidean", {"w": [4, 0, 0.1]}),
        ("manhattan", {}),
        ("cosine", {}),
        ("hamming", {}),
        ("inner_product", {}),
    ],
)
def test_ties_go_by_global_row(spread, rng, metric, params):
    for table in rng.integers(0, 3, (940, 3)), np.sort(rng.normal(size=(940, 3)), axis=0) + 1e6:
        X, Q = table[:900], table[::24]
        index, expected = spread(X, metric, metric_params=params), ranked(X, Q, metric, **params)
        for k in (1, 12, 900):
            assert_nearest(index.query(Q, k), expected)
        assert_within(index.query_radius(Q, expected[0][:, 7]), expected, expected[0][:, 7])


@settings(max_examples=25, phases=[Phase.generate])
@given(st.lists(st.integers(0, 30), min_size=1).filter(sum), st.booleans(), st.integers(0, 99))
def test_any_chunks(small_shards, lengths, regroup, seed):
    rng = np.random.default_rng(seed)
    X, Q = rng.integers(0, 4, (sum(lengths), 2)), rng.integers(0, 4, (5, 2))
    index = distributed.Index(da.from_array(X, (tuple(lengths), 1)), regroup=regroup)
    assert_nearest(index.query(Q, int(rng.integers(len(X))) + 1), ranked(X, Q))


def test_every_kind_of_query(spread, rng):
    X, Q = rng.integers(0, 9, (900, 2)) * 1.0, rng.normal(4, 3, (50, 2))
    index, one = spread(X), nearkin.Index(X)
    allowed, radii = rng.random(900) < 0.1, rng.random(50)
    lazy = da.from_array(Q, ((20, 0, 30), 1))
    assert isinstance(index.query(lazy, 3).indices, da.Array)
    assert isinstance(index.query(Q, 3).indices, np.ndarray)
    assert_same(index.query(None, 20), one.query(None, 20))
    for each in allowed, allowed[:500], [7, 700, 7000]:
        assert_same(index.query(None, 4, allowed=each), one.query(None, 4, allowed=each))
    assert_same(index.query(Q[:0], 3), one.query(Q[:0], 3))
    assert_same(index.query_radius(None, 1), one.query_radius(None, 1))
    assert_same(index.query_radius(Q[:0], 1), one.query_radius(Q[:0], 1))
    for form in np.asarray, da.from_array:
        assert_same(
            index.query(lazy, 9, allowed=form(allowed), max_distance=form(radii)),
            one.query(Q, 9, allowed=allowed, max_distance=radii),
        )
        assert_same(
            index.query_radius(lazy, form(radii), allowed=form(allowed)),
            one.query_radius(Q, radii, allowed=allowed),
        )


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_what_a_metric_estimates_comes_from_all_the_rows(spread, rng, monkeypatch, metric):
    monkeypatch.setattr("nearkin.search.metrics.covariance._BLOCK_VALUES", 512)
    X = np.asfortranarray(
        np.sort(rng.normal(size=(900, 3)), axis=0) * [1, 50, 3] + rng.random((900, 3))
    )
    index, one = spread(X, metric), nearkin.Index(X, metric)
    assert_array_equal(index.metric_params["V"], one.metric_params["V"])
    assert_same(index.query(X[::30], 6), one.query(X[::30], 6))


@numba.njit
def capped(a, b):
    return min(abs(a[0] - b[0]), 1.0) + abs(a[1] - b[1])


@pytest.mark.parametrize("metric", ["canberra", "haversine", capped])
def test_other_metrics(spread, rng, metric):
    X = rng.uniform(-1.5, 1.5, (900, 2))
    assert_same(spread(X, metric).query(X[:40], 5), nearkin.Index(X, metric).query(X[:40], 5))


def test_shards_beyond_the_kth_distance_are_not_searched(rng, monkeypatch):
    X = rng.permutation(np.arange(5000.0))[:, None]
    index, asked, query = distributed.Index(da.from_array(X, 700)), [], nearkin.Index.query

    def counting(self, Q, *args, **options):
        asked.append(len(Q))
        return query(self, Q, *args, **options)

    monkeypatch.setattr(nearkin.Index, "query", counting)
    assert_nearest(index.query([[10.2], [-50]], 5), ranked(X, [[10.2], [-50]]))
    assert asked == [2]
    assert "5 shards" in repr(index)


def test_a_folder_of_parquet_files(rng, tmp_path):
    table = pd.DataFrame({"a": rng.integers(0, 9, 120), "name": "x", "b": rng.random(120)})
    for number in range(12):  # 10 must come after 9, and one file is empty
        table[10 * number :][:10].to_parquet(tmp_path / f"part{number}.parquet")
    table[:0].to_parquet(tmp_path / "part12.parquet")
    X, index = table[["a", "b"]].to_numpy(), distributed.Index(tmp_path, columns=["a", "b"])
    assert_nearest(index.query(table[["b", "name", "a"]], 4), ranked(X, X))
    assert_nearest(dask.compute(*index.query(tmp_path, 4)), ranked(X, X))
    with pytest.raises(ValueError, match="Column 'name' of X holds"):
        distributed.Index(tmp_path)
    with pytest.raises(ValueError, match="Q has no column 'b'"):
        index.query(table[["a"]])
    (tmp_path / "empty").mkdir()
    for name in "absent", "empty":
        with pytest.raises((FileNotFoundError, ValueError), match="not a folder of readable"):
            distributed.Index(tmp_path / name)


def test_a_few_columns_of_a_wide_partitioned_folder(rng, tmp_path):
    table = pd.DataFrame(rng.random((240, 9))).add_prefix("x").assign(part=np.arange(240) // 40)
    table["kind"] = pd.array(rng.integers(0, 3, 240), "Int64")
    table.to_parquet(tmp_path, partition_cols=["part"])
    X, y = table[["x0", "part"]].to_numpy(), table.kind.to_numpy(int)
    model = distributed.KNeighborsClassifier(columns=["x0", "part"]).fit(tmp_path, "kind")
    one = neighbors.KNeighborsClassifier().fit(X, y)
    assert_array_equal(model.predict(tmp_path), one.predict(X))
    assert model.score(tmp_path, "kind") == one.score(X, y)


@pytest.mark.parametrize(
    ("metric", "algorithm"),
    [("euclidean", "kd_tree"), ("cosine", "ball_tree"), ("manhattan", "brute")],
)
def test_a_shard_travels_whole_and_holds_its_rows_once(rng, metric, algorithm):
    X = rng.random((9000, 6))
    pickled = pickle.dumps(Shard(nearkin.Index(X, metric, algorithm), np.arange(9000), None, 0))
    assert len(pickled) < (2.9 if metric == "cosine" else 1.7) * X.nbytes
    assert_nearest(pickle.loads(pickled).index.query(X[:9], 3), ranked(X, X[:9], metric))


def test_no_step_is_done_twice(rng, monkeypatch):
    calls = Counter()

    def count(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: (calls.update([name]), original(*a))[1])

    count(distributed.shards, "_divide")
    count(distributed.queries, "_search_nearest")
    X = rng.random((900, 2))
    distributed.Index(da.from_array(X, 300)).query(X[:10])
    assert calls == {"_divide": 3, "_search_nearest": 2 * 5}


def test_bad_input_names_its_cause():
    X = np.zeros((900, 2))
    index = distributed.Index(da.from_array(X, CHUNKS))
    X = X.copy()
    X[405, 1] = np.nan
    stamps = dd.from_pandas(pd.DataFrame({"t": [2**60 + 1], "x": [0.5]}))
    for job, message in [
        (lambda: distributed.Index(da.from_array(X, CHUNKS)), "from row 404 has NaN at row 1"),
        (lambda: distributed.Index(da.zeros(5)), "must be 2-D"),
        (lambda: distributed.Index(da.zeros((0, 2))), "at least one row"),
        (lambda: distributed.Index(stamps), "Column 't' of X.* has the integer"),
        (lambda: distributed.Index(da.zeros((5, 2)), "cosin"), "Did you mean"),
        (lambda: index.query(da.zeros((5, 3))), "Q has 3 columns"),
        (lambda: index.query(X[400:410]), "Q has NaN at row 5"),
        (lambda: index.query(X[:1], 901), "holds 900 rows"),
        (lambda: index.query_radius(X[:1], None), "r must be a number"),
        (lambda: index.query(X[:1], allowed=[0.5]), "list of ids"),
        (
            lambda: distributed.KNeighborsRegressor(weights="distance", metric="inner_product").fit(
                X, X[:, 0]
            ),
            "never negative",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            job()


@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular"])
def test_votes_are_those_of_one_machine(rng, weights):
    X, Q = rng.integers(0, 9, (900, 2)) * 1.0, rng.integers(0, 18, (60, 2)) / 2
    labels, values = np.array(["a", "bb", "c"])[rng.integers(0, 3, 900)], rng.random(900)
    lazy = da.from_array(Q, ((25, 0, 35), -1))
    for name, y, methods in [
        ("KNeighborsClassifier", labels, ["predict", "predict_proba"]),
        ("KNeighborsRegressor", values, ["predict"]),
    ]:
        one = getattr(neighbors, name)(7, weights=weights).fit(X, y)
        many = getattr(distributed, name)(7, weights=weights)
        many.fit(da.from_array(X, CHUNKS), da.from_array(y, 250))
        for method in methods:
            for ours, theirs in (Q, Q), (lazy, Q), (None, None):
                assert_array_equal(getattr(many, method)(ours), getattr(one, method)(theirs))


def test_a_target_can_be_a_column(rng):
    table = pd.DataFrame({"x": rng.random(90), "kind": rng.choice(["a", "b"], 90)})
    frame = dd.from_pandas(table, 4)
    expected = neighbors.KNeighborsClassifier().fit(table[["x"]], table.kind).predict(table[["x"]])
    for X, y in (frame, "kind"), (frame[["x"]], frame.kind):
        assert_array_equal(distributed.KNeighborsClassifier().fit(X, y).predict(frame), expected)
    with pytest.raises(ValueError, match="X has 90 rows, but y has 5"):
        distributed.KNeighborsRegressor().fit(frame[["x"]], np.zeros(5))
    with pytest.raises(ValueError, match="missing label"):
        distributed.KNeighborsClassifier().fit(frame[["x"]], frame.kind.where(frame.x < 0.9))


@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
def test_any_model_predicts_over_a_frame():
    table = nearkin.read_table("examples/penguins.csv")
    X, model = table.drop(columns="species"), nearkin.Classifier(learn=False)
    model.fit(X, table.species)
    frame = dd.from_pandas(X, 5)
    frame, rows = frame[frame.bill_depth_mm < 15], X[X.bill_depth_mm < 15]  # some parts are empty
    labels, probabilities, report = dask.compute(
        *(distributed.predict(model, frame, m) for m in ("predict", "predict_proba", "report"))
    )
    assert labels.index.tolist() == rows.index.tolist()
    assert labels.tolist() == model.predict(rows).tolist()
    assert_array_equal(probabilities[model.classes_], model.predict_proba(rows))
    assert_array_equal(report.confidence, model.report(rows).confidence)


def test_any_model_predicts_over_an_array(rng):
    X = rng.random((900, 2))
    with pytest.raises(ValueError, match="a row for each"):
        distributed.predict(neighbors.NearestNeighbors().fit(X), da.from_array(X), "kneighbors")
    for y in X[:, 0], X:
        for model in neighbors.KNeighborsRegressor(), LinearRegression():
            found = distributed.predict(model.fit(X, y), da.from_array(X, CHUNKS))
            assert found.shape == y.shape
            np.testing.assert_allclose(found.compute(), model.predict(X), atol=1e-12)
