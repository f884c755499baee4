"""What the contract suite's small tables do not reach: the screen's margin, room, and parts."""

import numpy as np
import pytest
from oracle import all_distances, assert_nearest, assert_within, ranked

from nearkin import Index


@pytest.fixture
def passes(gpu, monkeypatch):
    """List each pass that runs, with its number of queries."""
    from nearkin.search.gpu import settling

    log = []

    def watch(name, place):
        def logged(*arguments):
            log.append((name, len(arguments[place])))
            return original(*arguments)

        original = getattr(settling, name)
        monkeypatch.setattr(settling, name, logged)

    for name, place in ("lowest_scores", 3), ("lowest_keys", 4), ("keys_in_groups", 4):
        watch(name, place)
    return log


def changing_cards(monkeypatch, **changes):
    from nearkin.search.gpu.card import Card

    named = Card.named
    monkeypatch.setattr(Card, "named", lambda name: named(name)._replace(**changes))


def hard_tables(rng, rows, columns):
    normal = rng.normal(size=(rows, columns))
    yield normal
    yield normal * 1e90
    yield normal * 1e-90
    yield normal + 1e9
    yield np.exp(3 * normal)
    yield np.r_[normal[1:], np.full((1, columns), 1e30)]
    yield normal * (rng.random((rows, 1)) < 0.7)
    yield normal[rng.integers(0, 9, rows)] + 1e-4 * normal


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("columns", [1, 5, 200])
def test_a_floor_is_below_the_distance_however_the_sum_errs(gpu, rng, metric, columns):
    import torch

    for table in hard_tables(rng, 330, columns):
        X, Q = table[30:], np.r_[table[:25], table[-3:], table[:2] * 1e5]
        scan = Index(X, metric, device=gpu)._holdings.segments[0].whole
        (part,), distances = scan.parts, all_distances(X, Q, metric)
        coded = part.frame.encode(scan.card.fetch(Q, torch.float64))
        rows, queries, starts = part.halves[:300].double(), coded.values.double(), part.starts[:300]
        worst = (rows.shape[1] + 1) * 2.0**-23 * (starts[:, None] + rows.abs() @ queries.abs().T)
        scores = starts[:, None] - rows @ queries.T + worst
        floors = part.frame.floors(scores, coded, part.rounding).cpu().numpy().T
        assert (floors < distances).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_screen_settles_ordinary_data_despite_a_wild_row(gpu, rng, passes, metric):
    X, Q = rng.normal(size=(6000, 24)) + 3, rng.normal(size=(20, 24)) + 3
    X[7], X[100:900:8] = 1e40, 0
    assert_nearest(Index(X, metric, device=gpu).query(Q, 10), ranked(X, Q, metric))
    assert passes == [("lowest_scores", 20), ("keys_in_groups", 20)]


def test_a_query_that_overflows_its_room_is_searched_again(gpu, rng, passes):
    X = rng.normal(size=(40_000, 4))
    X[::1000] = X[0] + 1e-9 * X[::1000]  # in more groups than the room
    X[1::50] = X[1] + 1e-9 * X[1::50]  # in more than any room
    assert_nearest(Index(X, device=gpu).query(X[:3], 3), ranked(X, X[:3]))
    assert [count for _, count in passes] == [3, 3, 2, 1, 1]
    assert passes[3][0] == "lowest_keys"


def test_the_best_groups_are_found_among_very_many(gpu, rng):
    X, Q = rng.normal(size=(201_000, 3)), rng.normal(size=(6, 3))
    X[-1] = Q[0]
    assert_nearest(Index(X, device=gpu).query(Q, 2), ranked(X, Q))


@pytest.mark.parametrize("tiles", ["ROOMY_TILES", "SMALL_TILES"])
@pytest.mark.parametrize(
    ("metric", "columns"), [("euclidean", 9), ("cosine", 130), ("manhattan", 3)]
)
def test_the_tiles_of_real_cards(gpu, rng, monkeypatch, tiles, metric, columns):
    from nearkin.search.gpu import card

    if tiles == "ROOMY_TILES" and card.Card.named(gpu).tiles == card.SMALL_TILES:
        pytest.skip("this card has too little shared memory")
    changing_cards(monkeypatch, tiles=getattr(card, tiles))
    X, Q = rng.normal(size=(2300, columns)), rng.normal(size=(260 if columns < 99 else 5, columns))
    assert_nearest(Index(X, metric, device=gpu).query(Q, 1), ranked(X, Q, metric))


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_rows_that_do_not_fit_are_streamed(gpu, rng, monkeypatch, metric):
    from nearkin.search.gpu.card import Card

    monkeypatch.setattr(Card, "free_bytes", lambda self: 3 << 17)
    X, Q = rng.integers(0, 7, (3075, 4)), rng.integers(0, 7, (12, 4))
    index, expected = Index(X, metric, device=gpu), ranked(X, Q, metric)
    parts = index._holdings.segments[0].whole.parts
    assert [part.panels.device.type for part in parts] == ["cpu"] * 4
    for k in (5, 1500):
        assert_nearest(index.query(Q, k), expected)
    assert_within(index.query_radius(Q, 1), expected, 1)
    np.testing.assert_array_equal(index.stored_rows(), X)
