"""One contract for every engine: the oracle's answer, to the last bit."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from inspecting import backend_of
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

import nearkin

WEIGHTS = np.array([1, 0, 3, 0.25, 1e-3, 40])
METRICS = {
    "euclidean": ("euclidean", {}),
    "weighted euclidean": ("euclidean", {"w": WEIGHTS}),
    "sqeuclidean": ("sqeuclidean", {}),
    "seuclidean": ("seuclidean", {"V": WEIGHTS + 0.5}),
    "manhattan": ("manhattan", {}),
    "weighted manhattan": ("manhattan", {"w": WEIGHTS}),
    "chebyshev": ("chebyshev", {}),
    "weighted chebyshev": ("chebyshev", {"w": WEIGHTS}),
    "p=0.4": ("minkowski", {"p": 0.4}),
    "weighted p=0.7": ("minkowski", {"p": 0.7, "w": WEIGHTS}),
    "weighted p=3": ("minkowski", {"p": 3, "w": WEIGHTS}),
    "p=9.5": ("minkowski", {"p": 9.5}),
    "cosine": ("cosine", {}),
    "hamming": ("hamming", {}),
    "inner product": ("inner_product", {}),
    "jaccard": ("jaccard", {}),
    "dice": ("dice", {}),
}


def awkward_tables(rng, rows, columns):
    normal = rng.normal(size=(rows, columns))
    yield normal
    yield rng.integers(-1, 2, normal.shape) * 1.0  # ties, duplicates and rows of zeros
    yield np.round(normal * 0.3 + 5, 1)  # sums that differ only in their last bits
    yield normal + np.r_[1.7e9, np.zeros(columns - 1)]
    yield normal[rng.integers(0, 5, rows)] + 1e-9 * normal
    yield np.r_[normal[1:], np.full((1, columns), 1e12)]
    yield np.r_[1e7 * normal[:10], normal[10:]]
    yield np.exp(4 * normal)
    yield np.sort(normal, axis=0)


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_on_awkward_data(build, rng, name):
    metric, params = METRICS[name]
    for table in awkward_tables(rng, 720, 6):
        X, Q = table[20:], np.r_[table[:20], table[-3:]]
        index, expected = build(X, metric, metric_params=params), ranked(X, Q, metric, **params)
        for k in (1, 16, 17, 130, len(X)):
            assert_nearest(index.query(Q, k), expected)
        radii = expected[0][np.arange(len(Q)), np.arange(len(Q)) * 20]
        assert_within(index.query_radius(Q, radii), expected, radii)


@pytest.mark.parametrize(
    "name", ["euclidean", "weighted euclidean", "weighted manhattan", "cosine", "inner product"]
)
def test_float32_rows_with_float64_queries(build, rng, name):
    metric, params = METRICS[name]
    for table in awkward_tables(rng, 900, 6):
        X, Q = table[20:].astype(np.float32), table[:20]
        found = build(X, metric, metric_params=params).query(Q, 7)
        assert_nearest(found, ranked(X, Q, metric, **params))


def narrow_tables(rng, dtype, shape):
    if dtype == np.float16:
        yield rng.normal(size=shape)
        yield rng.normal(size=shape) * 1e-6  # subnormal
        yield 60_000 + 32 * rng.integers(-9, 9, shape)
        yield np.clip(np.exp(4 * rng.normal(size=shape)), 0, 65_504) * rng.choice([-1, 1], shape)
    else:
        yield rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    yield rng.integers(0, 2, shape) * (rng.random((shape[0], 1)) < 0.5)  # masses of zero rows


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
@pytest.mark.parametrize(
    "name", ["euclidean", "weighted euclidean", "manhattan", "chebyshev", "cosine", "inner product"]
)
def test_narrow_rows_keep_their_dtype_and_their_answers(build, engine, rng, name, dtype):
    if engine == "inverted":
        pytest.skip("sparse rows are float32 or float64")
    metric, params = METRICS[name]
    for table in narrow_tables(rng, dtype, (1400, 6 if params else 37)):
        X = table[20:].astype(dtype)
        Q = np.r_[table[:10].astype(dtype), table[10:20] * 1.01 + 1e-7]
        index, expected = build(X, metric, metric_params=params), ranked(X, Q, metric, **params)
        for k in (1, 40):
            assert_nearest(index.query(Q, k), expected)
        assert_nearest(index.query(Q[:10].astype(dtype), 7), [part[:10] for part in expected])
        assert_array_equal(index.stored_rows(), X, strict=True)


@pytest.mark.parametrize("longer", [50, 1e4, 1e30])
def test_inner_products_after_longer_rows_are_added(build, engine, rng, longer):
    X = rng.normal(size=(3000, 24)) * np.exp(rng.normal(size=(3000, 1))) + 1
    X[-3:] *= longer
    Q = rng.normal(size=(30, 24)) * 10.0 ** rng.integers(-9, 9, (30, 1))
    Q[0], Q[1], Q[2], Q[3] = 0, 1e-200 * Q[1], 1e80 * Q[2], -1
    index, expected = build(X[:-3], "inner_product"), ranked(X, Q, "inner_product")
    index.add(sparse.csr_array(X[-3:]) if engine == "inverted" else X[-3:])
    for each in index, build(X, "inner_product"):
        assert_nearest(each.query(Q[:9], 10), [part[:9] for part in expected])
        assert_nearest(each.query(Q, 10), expected)


@pytest.mark.parametrize("columns", [1, 2, 3, 7, 8, 9, 33, 130])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product"])
def test_any_width(build, rng, metric, columns):
    for table in awkward_tables(rng, 2500, columns):
        X, Q = table[13:], table[:13]
        index, expected = build(X, metric), ranked(X, Q, metric)
        assert_nearest(index.query(Q, 5), expected)
        assert_nearest(index.query(Q, 40), expected)


def test_haversine_at_the_poles_and_across_the_date_line(build, rng):
    globe = np.c_[np.arcsin(rng.uniform(-1, 1, 400)), rng.uniform(-np.pi, np.pi, 400)]
    edges = [[np.pi / 2, 0], [np.pi / 2, 2], [-np.pi / 2, 1], [0, np.pi], [0, -np.pi], [0, 0]]
    X = np.r_[edges, globe, globe[0] + 1e-10 * rng.normal(size=(200, 2))]
    index, expected = build(X, "haversine"), ranked(X, X[:30], "haversine")
    assert_nearest(index.query(X[:30], 9), expected)
    for radius in (0, 0.3, np.pi, 10):
        assert_within(index.query_radius(X[:30], radius), expected, radius)


def test_mahalanobis(build, rng):
    inverse = np.linalg.inv(np.cov(rng.normal(size=(6, 12))))
    for table in awkward_tables(rng, 700, 6):
        X, Q = table[20:], table[:20]
        distances, rows = build(X, "mahalanobis", metric_params={"VI": inverse}).query(Q, len(X))
        assert_allclose(distances, ranked(X, Q, "mahalanobis", VI=inverse)[0], rtol=1e-12)
        few = build(X, "mahalanobis", metric_params={"VI": inverse}).query(Q, 6)
        assert_nearest(few, (distances, rows))


@pytest.mark.parametrize("p", [20, 100, 5000])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_large_powers_neither_overflow_nor_underflow(build, rng, p, scale):
    X, Q = rng.normal(size=(300, 4)) * scale, rng.normal(size=(9, 4)) * scale
    sizes = np.abs(X - Q[:, None])
    largest = sizes.max(axis=2)
    expected = largest * ((sizes / largest[..., None]) ** p).sum(axis=2) ** (1 / p)
    distances, rows = build(X, "minkowski", p=p).query(Q, 4)
    assert_array_equal(rows, np.argsort(expected, axis=1)[:, :4])
    assert_allclose(distances, np.sort(expected, axis=1)[:, :4], rtol=1e-13)


def test_differences_whose_squares_underflow(build):
    X = [[1e-200], [2e-200], [4e-200], [1.0]]
    distances, rows = build(X).query([[3.5e-200]], 3)
    assert rows.tolist() == [[2, 1, 0]]
    assert_allclose(distances, [[0.5e-200, 1.5e-200, 2.5e-200]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_a_self_query_leaves_out_its_own_row_and_not_its_duplicates(build, rng, metric):
    for X in (rng.normal(size=(300, 3)), rng.integers(0, 2, (1100, 2)) * 1.0):
        index, expected = build(X, metric), ranked(X, None, metric)
        for k in (1, 15, 16, len(X) - 1):
            assert_nearest(index.query(None, k), expected)
        assert_within(index.query_radius(None, 0.5), expected, 0.5)


def test_masses_of_duplicates_are_stored_once_and_answered_by_row(build, is_dense_engine, rng):
    X = np.r_[rng.integers(0, 3, (9000, 2)), rng.normal(size=(300, 2))][rng.permutation(9300)]
    Q = np.r_[X[:5], [[0.5, 0.5], [1.5, 1]]]
    index, expected = build(X), ranked(X, Q)
    if is_dense_engine:
        assert len(backend_of(index).engine.storage.rows) == 309
    for k in (3, 2500, len(X)):
        assert_nearest(index.query(Q, k), expected)
    assert_within(index.query_radius(Q, 1), expected, 1)


def test_threads_batches_and_query_order_change_nothing(build, rng):
    X, Q = rng.normal(size=(40_000, 3)), rng.normal(size=(2500, 3))
    alone, shared = build(X, n_jobs=1).query(Q, 6), build(X, n_jobs=5)
    assert_nearest(shared.query(Q, 6), alone)
    assert_nearest(shared.query(Q[7:8], 6), (alone[0][7:8], alone[1][7:8]))
    assert_nearest((alone[0][:40], alone[1][:40]), ranked(X, Q[:40]))


def test_a_few_queries_share_out_the_rows(build, is_cpu_engine, rng, monkeypatch):
    if not is_cpu_engine:
        pytest.skip("only the CPU's kernels share work among threads")
    monkeypatch.setattr("nearkin.search.cpu.backend.WORTH_A_THREAD", 1)
    X = rng.integers(0, 4, (9000, 8)) * 1.0
    Q = np.r_[X[:2] + 0.5, [[1e9] * 8]]
    index, expected = build(X, n_jobs=3), ranked(X, Q)
    engine = backend_of(index).engine
    shares, search = [], engine.search
    monkeypatch.setattr(engine, "search", lambda task: (shares.append(task.share), search(task)))
    assert_nearest(index.query(Q, 20), expected)
    assert sorted(shares) == [(0, 3), (1, 3), (2, 3)]
    assert_within(index.query_radius(Q, 1.5), expected, 1.5)


def test_radius_answers_of_very_different_sizes(build, rng, monkeypatch):
    monkeypatch.setattr("nearkin.search.radius._ROUND_RESULTS", 1 << 12)
    X = np.r_[rng.normal(size=(900, 2)) * 1e-3, rng.uniform(1, 9, (900, 2))]
    Q = np.r_[rng.uniform(-9, 9, (300, 2)), X[:3]]
    assert_within(build(X).query_radius(Q, 0.2), ranked(X, Q), 0.2)


@pytest.mark.parametrize(
    "name", ["euclidean", "weighted euclidean", "manhattan", "cosine", "inner product", "jaccard"]
)
def test_an_engine_takes_back_its_arrays_and_builds_nothing(
    build, is_cpu_engine, rng, name, monkeypatch, tmp_path
):
    metric, params = METRICS[name]
    for table in *awkward_tables(rng, 1300, 6), rng.integers(0, 256, (1300, 6), np.uint8):
        X, Q = table[20:], table[:20]
        index = build(X, metric, metric_params=params)
        index.save(tmp_path / "index")
        with monkeypatch.context() as patch:
            if is_cpu_engine:
                patch.delattr("nearkin.search.cpu.backend.plan_index")
                patch.setattr(type(backend_of(index).engine), "build", None)
            copies = [pickle.loads(pickle.dumps(index))]
            copies += [
                nearkin.load(tmp_path / "index", index.device, mmap=m) for m in (False, True)
            ]
        for copy in copies:
            assert_nearest(copy.query(Q, 9), ranked(X, Q, metric, **params))
        assert_array_equal(copy.add(index.stored_rows()[:2]), [1280, 1281])
        assert_nearest(copy.query(Q, 9), ranked(np.r_[X, X[:2]], Q, metric, **params))


def test_removed_rows_are_never_found(build, engine, rng):
    """A few queries look tombstones up, and many get a mask."""
    for X in rng.normal(size=(4000, 3)), rng.integers(0, 3, (4000, 3)) * 1.0:
        index, alive, Q = (
            build(X),
            np.ones(len(X), bool),
            rng.normal(size=(30 if engine == "gpu" else 1100, 3)),
        )
        for _ in range(3):
            gone = np.unique(index.query(Q[:3], 150).indices)
            index.remove(gone)
            alive[gone] = False
            distances, rows = ranked(X[alive], Q[:20])
            expected = distances, np.flatnonzero(alive)[rows]
            for count, k in (1, 5), (1, 40), (3, 700), (len(Q), 5):
                found = [part[:20] for part in index.query(Q[:count], k)]
                assert_nearest(found, [part[:count] for part in expected])


def test_no_queries(build):
    index = build(np.eye(3))
    assert index.query(np.empty((0, 3)), 2).indices.shape == (0, 2)
    assert len(index.query_radius(np.empty((0, 3)), 1).indices) == 0


VALUES = st.one_of(
    st.integers(-2, 2).map(float),
    st.floats(-1e30, 1e30).filter(lambda value: value == 0 or abs(value) > 1e-30),
)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@settings(max_examples=40)
@given(data=st.data())
def test_any_table(build, metric, data):
    shape = data.draw(st.integers(1, 200)), data.draw(st.integers(1, 10))
    X = data.draw(arrays(float, shape, elements=VALUES))
    Q = np.r_[X[:2], data.draw(arrays(float, (3, shape[1]), elements=VALUES))]
    k = data.draw(st.integers(1, len(X)))
    index, expected = build(X, metric), ranked(X, Q, metric)
    assert_nearest(index.query(Q, k), expected)
    assert_within(index.query_radius(Q, expected[0][:, k - 1]), expected, expected[0][:, k - 1])
