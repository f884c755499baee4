"""A request that cannot fit in memory is refused before it is begun, with its size."""

import sys

import numpy as np
import psutil
import pytest

import nearkin
from nearkin import memory
from nearkin.neighbors import NearestNeighbors


def test_requests_beyond_any_machine():
    endless, points = np.broadcast_to(np.float32(1), (2 * 10**9, 4000)), np.arange(3e6)[:, None]
    index = nearkin.Index(points)
    for request, message in [
        (lambda: nearkin.Index(endless), "2,000,000,000 x 4,000 rows would take 40,000.0 GB"),
        (lambda: nearkin.Index(endless[:1]).add(endless), "40,000.0 GB"),
        (
            lambda: index.query(points, 10**6),
            "3,000,000 x 1,000,000 neighbours would take 48,000.0",
        ),
        (lambda: index.query(np.broadcast_to(np.nan, (10**9, 1)), 10**4), "160,000.0 GB"),
        (lambda: index.query(points[:1], allowed=range(10**13)), "ids would take 80,000.0 GB"),
        (lambda: NearestNeighbors().fit(points).kneighbors(points, 10**6), "48,000.0 GB"),
        (lambda: index.query_radius(points, 1e5), "or more rows within these radii would take"),
    ]:
        with pytest.raises(MemoryError, match=message):
            request()


@pytest.fixture
def little_memory(monkeypatch):
    def limit(size):
        monkeypatch.setattr(memory, "_ALWAYS_TRIED", 0)
        monkeypatch.setattr(memory, "available_bytes", lambda: size)

    return limit


def test_an_index_larger_than_memory_can_be_mapped_but_not_read(rng, tmp_path, little_memory):
    X, path = rng.standard_normal((40_000, 64), np.float32), tmp_path / "index"
    nearkin.Index(X).save(path)
    little_memory(X.nbytes // 4)
    with pytest.raises(MemoryError, match="mmap=True"):
        nearkin.load(path)
    index = nearkin.load(path, mmap=True)
    index.update([3], X[4:5])
    assert index.query(X[4:5], 2).indices.tolist() == [[4, 3]]
    for request in (
        index.stored_rows,
        lambda: index.remove(np.arange(21_000)),
        lambda: index.save(path),
    ):
        with pytest.raises(MemoryError, match="rows would take"):
            request()
    index.remove([4])
    assert (len(index), index.query(X[5:6], 1).indices.item()) == (39_999, 5)


@pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux's")
def test_a_container_limits_what_is_available(tmp_path, monkeypatch):
    own = psutil.Process().memory_info()
    limit = own.rss - own.shared + 10**8
    (tmp_path / "v2").write_text("max\n"), (tmp_path / "v1").write_text(f"{limit}\n")
    monkeypatch.setattr(
        memory, "_CONTAINER_LIMITS", [tmp_path / name for name in ("v2", "v1", "no")]
    )
    assert memory.available_bytes() == pytest.approx(10**8, rel=0.1)
