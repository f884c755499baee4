"""The default number of threads obeys every limit that a user or a library can set."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from running import python
from threadpoolctl import threadpool_limits

from nearkin import threads
from nearkin.threads import thread_count


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def on_another_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


@pytest.mark.usefixtures("eight_cores")
def test_n_jobs_counts_as_in_scikit_learn_within_the_limits(monkeypatch):
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -2, -20, 3)] == [8, 8, 7, 1, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [thread_count(n_jobs) for n_jobs in (None, -1, 3)] == [2, 2, 3]


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize(("api", "expected"), [(None, 3), ("openmp", 3), ("blas", 8)])
def test_threadpoolctl_limits_the_default_on_every_thread(api, expected):
    with threadpool_limits(3, api):
        assert thread_count(None) == on_another_thread(lambda: thread_count(-1)) == expected
        assert thread_count(5) == 5
    assert thread_count(None) == 8


@pytest.mark.usefixtures("eight_cores")
def test_a_limit_that_another_thread_sets_is_its_own():
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "openmp").result()
        assert (thread_count(None), pool.submit(thread_count, None).result()) == (8, 2)
        pool.submit(limiter.__exit__, None, None, None).result()
        with threadpool_limits(5, "openmp"):
            assert pool.submit(thread_count, None).result() == 5


def test_a_limit_holds_for_the_first_search_of_a_process():
    code = """
        import threading, threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            nearkin.Index(rng.normal(size=(200_000, 3))).query(None, 3)
        print(threading.active_count())
    """
    assert python(code) == "1"


def test_loky_tells_its_workers_their_share():
    code = """
        import joblib

        def count():
            from nearkin import threads
            threads._cores = lambda: 8
            nested = joblib.Parallel(2)([joblib.delayed(threads.thread_count)(None)])
            return threads.thread_count(None), *nested

        with joblib.parallel_config("loky", inner_max_num_threads=3):
            print(*joblib.Parallel(2)([joblib.delayed(count)()]))
    """
    assert python(code) == "(3, 1)"


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "dask"])
def test_workers_that_are_not_told_take_one_thread(backend):
    pytest.importorskip("distributed" if backend == "dask" else "joblib")
    code = f"""
        import joblib
        from nearkin import threads
        threads._cores = lambda: 8
        if {backend == "dask"}:
            import distributed
            client = distributed.Client(processes=False, dashboard_address=None)
        with joblib.parallel_config({backend!r}):
            counts = joblib.Parallel(2)(map(joblib.delayed(threads.thread_count), [None, -1, 5]))
            print(counts, threads.thread_count(None))
    """
    assert python(code, OMP_NUM_THREADS="8") == "[1, 1, 5] 8"


@pytest.mark.usefixtures("eight_cores")
def test_the_default_follows_parallel_config_and_a_sequential_loop_keeps_every_core():
    with joblib.parallel_config(n_jobs=3):
        assert [thread_count(n_jobs) for n_jobs in (None, -1, 5)] == [3, 8, 5]
    assert joblib.Parallel(1)([joblib.delayed(thread_count)(None)]) == [8]


@pytest.mark.skipif(not hasattr(threads.os, "sched_getaffinity"), reason="needs Linux")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    assert threads._cores.__wrapped__() == expected
