"""What the contract suite's small tables do not reach: error margins, retries and shards."""

import numpy as np
import pytest
from inspecting import backend_of
from oracle import all_distances, assert_nearest, assert_within, ranked

from nearkin import Index


@pytest.fixture
def passes(gpu, monkeypatch):
    """List each pass that runs, with its number of queries."""
    from nearkin.search.gpu import refine

    log = []

    def watch(name, place):
        def logged(*arguments):
            log.append((name, len(arguments[place])))
            return original(*arguments)

        original = getattr(refine, name)
        monkeypatch.setattr(refine, name, logged)

    for name, place in ("lowest_scores", 3), ("lowest_keys", 4), ("keys_in_groups", 4):
        watch(name, place)
    return log


def changing_devices(monkeypatch, **changes):
    from nearkin.search.gpu.device import Device

    named = Device.named
    monkeypatch.setattr(Device, "named", lambda name: named(name)._replace(**changes))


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


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("columns", [1, 5, 200])
def test_a_lower_bound_is_below_the_distance_however_the_sum_errs(gpu, rng, metric, columns):
    import torch

    for table in hard_tables(rng, 330, columns):
        X, Q = table[30:], np.r_[table[:25], table[-3:], table[:2] * 1e5]
        backend = backend_of(Index(X, metric, device=gpu))
        ((quantizer, rows, biases, rounding),) = (shard.halves for shard in backend.shards)
        encoded = quantizer.encode_queries(backend.device.fetch(Q, torch.float64))
        rows, biases, queries = rows[:300].double(), biases[:300, None], encoded.values.double()
        sizes = biases.clamp(min=0)  # a product's bias is no part of the sum, and may be infinite
        worst = (rows.shape[1] + 1) * 2.0**-23 * (sizes + rows.abs() @ queries.abs().T)
        bounds = quantizer.lower_bounds(biases - rows @ queries.T + worst, encoded, rounding)
        assert (all_distances(X, Q, metric) > bounds.cpu().numpy().T).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_the_coarse_scan_proves_ordinary_data_despite_an_outlier(gpu, rng, passes, metric):
    X, Q = rng.normal(size=(6000, 24)) + 3, rng.normal(size=(20, 24)) + 3
    X[7], X[100:900:8] = 1e40, 0
    assert_nearest(Index(X, metric, device=gpu).query(Q, 10), ranked(X, Q, metric))
    assert passes == [("lowest_scores", 20), ("keys_in_groups", 20)]


def test_a_query_that_needs_more_groups_is_searched_again(gpu, rng, passes):
    X = rng.normal(size=(40_000, 4))
    X[::1000] = X[0] + 1e-9 * X[::1000]  # in more groups than are refined at first
    X[1::50] = X[1] + 1e-9 * X[1::50]  # in more than are ever refined
    assert_nearest(Index(X, device=gpu).query(X[:3], 3), ranked(X, X[:3]))
    assert [count for _, count in passes] == [3, 3, 2, 1, 1]
    assert passes[3][0] == "lowest_keys"


def test_the_best_groups_are_found_among_very_many(gpu, rng):
    X, Q = rng.normal(size=(201_000, 3)), rng.normal(size=(6, 3))
    X[-1] = Q[0]
    assert_nearest(Index(X, device=gpu).query(Q, 2), ranked(X, Q))


@pytest.mark.parametrize("tiles", ["LARGE_TILES", "SMALL_TILES"])
@pytest.mark.parametrize(
    ("metric", "columns"), [("euclidean", 9), ("cosine", 130), ("manhattan", 3)]
)
def test_the_tiles_of_real_cards(gpu, rng, monkeypatch, tiles, metric, columns):
    from nearkin.search.gpu import device

    if tiles == "LARGE_TILES" and device.Device.named(gpu).tiles == device.SMALL_TILES:
        pytest.skip("this card has too little shared memory")
    changing_devices(monkeypatch, tiles=getattr(device, tiles))
    X, Q = rng.normal(size=(2300, columns)), rng.normal(size=(260 if columns < 99 else 5, columns))
    assert_nearest(Index(X, metric, device=gpu).query(Q, 1), ranked(X, Q, metric))


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_rows_that_do_not_fit_are_streamed(gpu, rng, monkeypatch, metric):
    from nearkin.search.gpu.device import Device

    monkeypatch.setattr(Device, "free_bytes", lambda self: 3 << 17)
    X, Q = rng.integers(0, 7, (3075, 4)), rng.integers(0, 7, (12, 4))
    index, expected = Index(X, metric, device=gpu), ranked(X, Q, metric)
    shards = backend_of(index).shards
    assert [(each.panels.device.type, each.is_resident) for each in shards] == [("cpu", False)] * 4
    for k in (5, 1500):
        assert_nearest(index.query(Q, k), expected)
    assert_within(index.query_radius(Q, 1), expected, 1)
    np.testing.assert_array_equal(index.stored_rows(), X)


def running_out(monkeypatch, owner, name, is_too_large):
    """Make a step fail as PyTorch's allocator does, and return the list of its failures."""
    import torch

    step, failures = getattr(owner, name), []

    def limited(*arguments):
        if is_too_large(*arguments):
            failures.append(name)
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return step(*arguments)

    monkeypatch.setattr(owner, name, limited)
    return failures


def test_running_out_of_memory_is_retried_in_smaller_pieces(gpu, rng, monkeypatch):
    from nearkin.search.gpu import refine, shards

    X, Q = rng.normal(size=(4500, 4)), rng.normal(size=(150, 4))
    building = running_out(monkeypatch, shards, "_make_shard", lambda rows, *_: len(rows) > 3100)
    searching = running_out(monkeypatch, refine.ShardSearch, "nearest", lambda _, q, r: len(q) > 99)
    index, expected = Index(X, device=gpu), ranked(X, Q)
    assert_nearest(index.query(Q, 5), expected)
    assert_within(index.query_radius(Q, 0.3), expected, 0.3)
    assert building
    assert searching
    assert len(backend_of(index).shards) > 1


def test_a_shard_on_the_host_visits_in_smaller_pieces_after_running_out(gpu, rng, monkeypatch):
    from nearkin.search.gpu.device import Device
    from nearkin.search.gpu.refine import ShardSearch

    monkeypatch.setattr(Device, "free_bytes", lambda self: 3 << 19)
    X, Q = rng.integers(0, 7, (3500, 4)), rng.integers(0, 7, (12, 4))
    index, allowed = Index(X, device=gpu), np.arange(3500) % 3 > 0
    assert [shard.is_resident for shard in backend_of(index).shards] == [False]
    failures = running_out(monkeypatch, ShardSearch, "nearest", lambda s, *_: s.shard.size > 1024)
    distances, rows = ranked(X[allowed], Q)
    assert_nearest(index.query(Q, 9, allowed=allowed), (distances, np.flatnonzero(allowed)[rows]))
    assert failures


def test_a_full_card_is_a_clear_error(gpu, monkeypatch):
    from nearkin.search.gpu.refine import ShardSearch

    index = Index(np.eye(3), device=gpu)
    running_out(monkeypatch, ShardSearch, "nearest", lambda *_: True)
    with pytest.raises(MemoryError, match="even for the smallest pieces"):
        index.query(None, 1)
