"""Data made to break each cheap bound: rows exactly on a boundary, and sums at their limits."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from inspecting import backend_of, cascade_on
from oracle import assert_nearest, assert_within, ranked

from nearkin import Index
from nearkin.arrays import golden_ratio_order
from nearkin.kernels import packet_search
from nearkin.kernels.products import HIGHEST_CODE, LONGEST_CODE, squared_distance
from nearkin.kernels.registry import kernel
from nearkin.search.cpu import planner, self_join, tree
from nearkin.search.cpu.projection import Projection

USUAL_VISIT_COST = packet_search._LEAST_VISIT_COST


@pytest.fixture
def cascade(monkeypatch):
    def cascade(X, axes=0, lists=1, metric="euclidean", **options):
        def forced_scan(rows, fitted, batch, *_):
            storage = rows.store(golden_ratio_order(len(rows.table)), batch.threads)
            return planner.Plan(cascade_on(storage, fitted, axes, lists))

        monkeypatch.setattr(planner, "_plan_scan", forced_scan)
        return Index(X, metric, "brute", **options)

    return cascade


def assert_boundaries_hold(index, X, Q, rng, most_rank=40):
    """A largest distance that is exactly some row's leaves a bound nothing to spare."""
    expected = ranked(X, Q, index.metric)
    assert_nearest(index.query(Q, 3), expected)
    radii = expected[0][np.arange(len(Q)), rng.integers(0, most_rank, len(Q))]
    assert_within(index.query_radius(Q, radii), expected, radii)


def at_the_limits(rng, columns):
    """Each table is symmetric about zero, so that a row's residual is the row itself."""
    signs = rng.choice([-1.0, 1.0], (200, columns))
    yield signs  # every code at its longest, and every axis rounded the same way
    yield np.abs(signs) * rng.uniform(0.9, 1, (200, 1))  # all of one sign, as the offset is
    yield np.eye(columns // 2).repeat(2, axis=1)[rng.integers(0, columns // 2, 200)]  # one pair
    yield signs * (np.arange(columns) >= columns - 8)  # all in the last section
    yield signs * np.geomspace(1e-3, 1, 200)[:, None]


@pytest.mark.parametrize("columns", [8, 24, 128, 136, 264, 1032])
def test_sums_of_bytes_neither_wrap_nor_saturate(cascade, rng, columns):
    for half in at_the_limits(rng, columns):
        X = np.r_[half, -half] * (1 + 1e-3 * rng.random((400, 1)))
        Q = np.r_[X[::7], X[:9] * 1.5, X[:9] / 50]
        assert_boundaries_hold(cascade(X), X, Q, rng)


@pytest.mark.parametrize(("axes", "lists"), [(0, 1), (0, 9), (8, 1), (16, 9)])
@pytest.mark.parametrize("columns", [1, 2, 20, 300])
def test_on_a_line_every_rounding_error_points_at_the_query(cascade, rng, columns, axes, lists):
    """The triangle inequality is then an equality, for rings, bytes and projections alike."""
    for direction in np.eye(columns)[0], np.ones(columns), rng.normal(size=columns):
        X, Q = (rng.uniform(-1, 1, (count, 1)) * direction for count in (700, 400))
        index = cascade(X, min(axes, -(-columns // 8) * 8), lists)
        assert_boundaries_hold(index, X, np.r_[Q, Q[:30] * 3], rng)


def test_rows_near_the_centre_and_queries_far_from_it(cascade, rng):
    """Here the bound by Cauchy-Schwarz is the sharper one."""
    for columns in 2, 40, 300:
        X = rng.normal(size=(900, columns)) * np.geomspace(1e-3, 1, 900)[:, None]
        Q = rng.normal(size=(200, columns))
        assert_boundaries_hold(cascade(X), X, Q, rng, most_rank=600)


@pytest.mark.parametrize("columns", [1, 2, 20, 136, 300])
def test_products_on_a_line_and_at_the_limits(cascade, rng, columns):
    """On a line, Cauchy-Schwarz is an equality. Short rows show the rounding to 16 bits."""
    lengths = rng.choice([-1, 1], (700, 1)) * np.geomspace(1e-5, 1, 700)[:, None]
    for direction in np.eye(columns)[0], np.ones(columns), rng.normal(size=columns):
        for offset in 0, 1e3, 1e13:
            X, Q = lengths * direction + offset, rng.uniform(-1, 1, (200, 1)) * direction
            assert_boundaries_hold(cascade(X, metric="inner_product"), X, Q, rng, most_rank=690)
    for half in at_the_limits(rng, max(columns, 8)):
        X = np.r_[half, -half] * (1 + 1e-3 * rng.random((400, 1)))
        assert_boundaries_hold(cascade(X, metric="inner_product"), X, X[::7], rng, most_rank=390)


def test_products_that_a_querys_rounding_decides(cascade, rng):
    """Rows are whole numbers, which bytes hold exactly, and a query's small values round to 0."""
    X = np.c_[np.zeros(700), rng.choice([-1, 1], (700, 1)).repeat(63, axis=1)]
    X[:, 1:] *= rng.random((700, 63)) < 0.9
    for small in 2e-5, 3e-3:
        Q = np.c_[np.ones(100), small * rng.uniform(0.9, 1, (100, 63))]
        assert_boundaries_hold(cascade(X, metric="inner_product"), X, Q, rng, most_rank=300)


def test_products_of_rows_that_codes_clip_or_that_cancel(cascade, rng):
    X, Q = rng.normal(size=(2000, 16)), rng.normal(size=(100, 16))
    X[::40, 0] *= 1e6  # clipping then turns these rows
    Q[::2, 0] *= 1e-4
    assert_boundaries_hold(cascade(X, metric="inner_product"), X, Q, rng)
    X[:, 0], X[:, -1], Q[:, 0], Q[:, -1] = 1e15, -1e15, 1, 1
    for index in Index(X, "inner_product"), cascade(X, metric="inner_product"):
        assert_boundaries_hold(index, X, Q, rng)


def test_narrow_rows_whose_distances_float32_cannot_tell_apart(cascade, rng):
    X = np.float16(2000 + 2 * rng.integers(0, 2, (900, 70)))
    for Q in 2001 + 1e-5 * rng.normal(size=(60, 70)), 2000 + 40 * rng.random((60, 1)).repeat(70, 1):
        assert_boundaries_hold(cascade(X), X, Q + 1e-9 * rng.normal(size=Q.shape), rng)
    X = np.float16(X - 2001) * np.float16(300.25)
    assert_boundaries_hold(cascade(X), X, np.float32(1e-5 * rng.normal(size=(60, 70))), rng)


def test_cosines_of_narrow_rows_that_cancel(cascade, rng):
    X = np.float16(1000 + rng.integers(0, 2, (900, 40)) * (rng.random((900, 40)) < 0.05) / 2)
    X[:400] = np.arange(1, 41) * np.arange(1, 41).repeat(10)[:, None]  # all in one direction
    Q = np.r_[X[::9], X[:30] * (1 + 1e-9 * rng.normal(size=(30, 40)))]
    assert_boundaries_hold(cascade(X, metric="cosine"), X, Q, rng)


def test_neighbours_that_differ_only_off_the_principal_axes(cascade, rng):
    main = np.c_[rng.normal(size=(40, 7)) * 10, np.zeros((40, 33))]
    off = np.r_[np.zeros(7), rng.normal(size=33)]
    X, Q = (main[rng.integers(0, 40, n)] + rng.normal(size=(n, 1)) * off / 9 for n in (900, 200))
    for lists in 1, 12:
        assert_boundaries_hold(cascade(X, 8, lists), X, Q, rng)


@kernel
def _square_between(codes):
    return squared_distance(codes, 0, codes, 1)


@pytest.mark.parametrize("axes", [8, 32, 40, 4096])
def test_the_farthest_codes_are_measured_without_wrapping(axes):
    spikes = np.r_[[HIGHEST_CODE] * 3, np.zeros(axes - 3)]
    for code in spikes, spikes[::-1], np.full(axes, np.ceil(LONGEST_CODE / axes**0.5)):
        codes = np.array([code, -code - 1]).astype(np.int16)
        assert _square_between(codes) == ((2 * code + 1) ** 2).sum()


@settings(max_examples=40)
@example(
    axes=np.eye(7, 16),
    codes=np.int16(np.tril(np.ones((7, 16))) * [[1], [-2], [3], [5], [1], [2], [1]]),
)
@given(
    axes=arrays(float, (7, 16), elements=st.floats(-1, 1)),
    codes=arrays(np.int16, (12, 16), elements=st.integers(-8000, 8000)),
)
def test_a_projection_onto_any_axes_lengthens_no_distance(axes, codes):
    projection = Projection.onto(axes)
    before, after = (
        np.linalg.norm(points[:, None] - points.astype(float), axis=2)
        for points in (codes, projection.apply(codes, threads=1))
    )
    assert (after <= before + projection.error).all()


def joinable_tables(rng):
    normal = rng.normal(size=(1500, 12))
    yield normal
    yield normal * np.geomspace(1e-3, 1, 1500)[:, None]  # a few rows are everyone's neighbours
    yield rng.integers(0, 3, (1500, 6)) * 1.0  # ties at every distance
    yield np.r_[normal[:1200], normal[:1].repeat(1200, axis=0)]  # copies, which are stored once
    yield np.r_[normal[:-3], normal[-3:] * [[30], [1e3], [1e12]]]  # rows that codes cannot hold
    yield normal[rng.integers(0, 30, 1500)] + 1e-4 * normal
    yield normal[:, :1] * normal[0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("axes", [0, 8])
def test_a_self_join_loses_no_neighbour(cascade, rng, monkeypatch, metric, axes):
    monkeypatch.setattr(self_join, "pays", lambda *_: True)
    monkeypatch.setattr(self_join, "_MOST_LEFT", 1)
    monkeypatch.setattr("nearkin.search.cpu.cascade.CascadeEngine.most_queries", 40)
    for X in joinable_tables(rng):
        index, expected = cascade(X, axes, 1, metric, n_jobs=3), ranked(X, None, metric)
        for k in 1, 10, 40:
            assert_nearest(index.query(None, k), expected)


@pytest.fixture
def packets(monkeypatch):
    """Make a kd-tree that tries every query in a packet, and counts those that packets answer."""
    answered, search = [], tree.search_packets

    class Spy:
        def bind(self, batch, *others):
            bound = search.bind(batch, *others)
            return lambda: (answered.append(len(batch.queries.points) - (left := bound())), left)[1]

    def packets(X, *arguments, **options):
        return Index(X, *arguments, algorithm="kd_tree", **options)

    monkeypatch.setattr(tree, "LEAST_FOR_PACKETS", 1)
    monkeypatch.setattr(tree, "search_packets", Spy())
    monkeypatch.setattr(packet_search, "_LEAST_VISIT_COST", -9.0)
    packets.answered = answered
    return packets


def clouds(rng, columns):
    normal = rng.normal(size=(1900, columns))
    yield normal
    yield np.round(normal * 6)  # ties and duplicates
    yield normal + 4e9  # beyond float32's digits
    yield normal[rng.integers(0, 9, 1900)] + 1e-6 * normal  # near rows, and members far apart
    yield np.round(normal * 6) + 1e-7 * normal  # ties in float32 only
    yield np.exp(8 * normal)
    for scale in 1e-45, 1e-20, 1e17, 3e18, 1e60:  # squares underflow and overflow float32
        yield normal * scale


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_packets_lose_nothing_to_float32(packets, rng, columns):
    for table in clouds(rng, columns):
        X, Q = table[300:], table[:301]
        index, expected = packets(X), ranked(X, Q)
        for k in 1, 2, 10, 64:
            assert_nearest(index.query(Q, k), expected)
        radii = expected[0][np.arange(len(Q)), np.arange(len(Q)) % 20]
        assert_within(index.query_radius(Q, radii), expected, radii)
    assert sum(packets.answered) > 3000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("metric", "params"),
    [("euclidean", {"w": [3, 1e-3]}), ("sqeuclidean", {}), ("cosine", {}), ("haversine", {})],
)
def test_packets_serve_transformed_and_hidden_rows(packets, rng, metric, params, dtype):
    X, Q = rng.uniform(-1.5, 1.5, (900, 2)).astype(dtype), rng.uniform(-1.5, 1.5, (203, 2))
    index = packets(X, metric, metric_params=params)
    assert_nearest(index.query(Q, 5), ranked(X, Q, metric, **params))
    for share in 0.5, 0.003:
        allowed = np.arange(900) < 900 * share
        distances, rows = index.query(Q, 5, allowed=allowed)
        found = min(allowed.sum(), 5)
        expected = ranked(X[allowed], Q, metric, **params)
        assert_nearest((distances[:, :found], rows[:, :found]), expected)
        assert (rows[:, found:] == -1).all()
    assert sum(packets.answered) > 200
    assert backend_of(index).engine.name == "kd_tree"


@settings(max_examples=60)
@given(data=st.data())
def test_packets_on_any_table(packets, data):
    values = st.one_of(st.integers(-3, 3).map(float), st.floats(-(2.0**70), 2.0**70, width=32))
    columns = data.draw(st.integers(1, 3))
    X = data.draw(arrays(float, (data.draw(st.integers(1, 150)), columns), elements=values))
    Q = data.draw(arrays(float, (11, columns), elements=values))
    k = data.draw(st.integers(1, len(X)))
    assert_nearest(packets(X).query(Q, k), ranked(X, Q))


def test_packets_are_given_up_where_queries_share_no_leaves(packets, rng, monkeypatch):
    monkeypatch.setattr(packet_search, "_LEAST_VISIT_COST", USUAL_VISIT_COST)
    X = rng.random((200_000, 3))
    index = packets(X, n_jobs=1)
    index.query(rng.random((2000, 3)), 5)
    assert sum(packets.answered) < 200
    packets.answered.clear()
    index.query(X[np.linalg.norm(X - 0.5, axis=1) < 0.2], 5)
    assert sum(packets.answered) > 6000
