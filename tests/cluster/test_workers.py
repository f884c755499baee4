"""Real worker processes, on loopback."""

import contextlib
import gc
import os
import signal
import sys

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from oracle import assert_nearest
from sklearn.dummy import DummyRegressor

import nearkin
import nearkin.distributed

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import a test


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


def die_in_a_search(mark):
    """Make the first search on any worker kill it, without notice."""

    def fatal(self, *args, **options):
        with contextlib.suppress(FileExistsError):
            mark.mkdir()
            os.kill(os.getpid(), signal.SIGKILL)
        return query(self, *args, **options)

    query, nearkin.Index.query = nearkin.Index.query, fatal


def test_a_worker_killed_during_a_query_changes_nothing(client, rng, tmp_path):
    X, Q = rng.integers(0, 20, (60_000, 3)) * 1.0, rng.integers(0, 40, (3000, 3)) / 2
    index = nearkin.distributed.Index(da.from_array(X, (9000, -1)))
    held = client.has_what().values()
    assert all(any("_build_shard" in key for key in keys) for keys in held)
    before = set(client.run(os.getpid).values())
    client.run(die_in_a_search, tmp_path / "died")
    assert_nearest(index.query(Q, 10), nearkin.Index(X).query(Q, 10))
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_a_lazy_answer_outlives_its_index(client, rng):
    X = rng.random((9000, 2))
    rows = da.from_array(X, (3000, -1))
    found = nearkin.distributed.Index(rows).query(rows, 3, allowed=rows[:, 0] >= 0)
    gc.collect()
    assert_nearest(dask.compute(*found), nearkin.Index(X).query(X, 3))


def test_a_model_reaches_each_worker_once(client, tmp_path):
    class Counted(DummyRegressor):
        def __setstate__(self, state):
            vars(self).update(state)
            with open(self.log, "a") as file:
                file.write(f"{os.getpid()}\n")

    table = pd.DataFrame({"x": range(400)})
    model = Counted().fit(table, table.x)
    model.log = tmp_path / "log"
    found = nearkin.distributed.predict(model, dd.from_pandas(table, 40)).compute()
    assert found.tolist() == [199.5] * 400
    arrivals = list(map(int, model.log.read_text().split()))
    assert max(arrivals.count(pid) for pid in client.run(os.getpid).values()) == 1
