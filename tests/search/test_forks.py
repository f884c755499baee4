"""Locks and BLAS limits, under overlapping threads and in forked children."""

import contextlib
import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite.binding import ffi
from numba import njit
from numba.core.compiler_lock import global_compiler_lock
from oracle import assert_nearest, ranked
from threadpoolctl import ThreadpoolController, threadpool_limits

from nearkin import Index
from nearkin.kernels.registry import load_compiler
from nearkin.parallel import ForkSafeLock, one_blas_thread
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.segments import SegmentSet

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork")
PATIENCE = 120  # seconds after which a wait counts as a hang


def holds_in_child(check):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
        child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            status = int(not check())
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@contextlib.contextmanager
def entered_by_another_thread(context):
    """The thread outlives its block, as one of a pool does."""
    with ThreadPoolExecutor(1) as pool:
        stack = contextlib.ExitStack()
        pool.submit(stack.enter_context, context).result()
        try:
            yield lambda: pool.submit(stack.close).result()
        finally:
            pool.submit(stack.close).result()


def can_enter(lock):
    with lock, lock:
        return True


@posix
def test_a_lock_that_another_thread_holds_is_free_in_a_child_only():
    lock = ForkSafeLock()
    with entered_by_another_thread(lock):
        assert holds_in_child(lambda: can_enter(lock))
        assert not lock._lock.acquire(blocking=False)


@posix
def test_the_forking_thread_keeps_its_own_lock():
    lock = ForkSafeLock()

    def leave():
        lock.__exit__()
        return ThreadPoolExecutor(1).submit(can_enter, lock).result()

    with lock:
        assert holds_in_child(leave)


@posix
@pytest.mark.parametrize("sent", [False, True])
@pytest.mark.parametrize(("owner", "step"), [(CostModel, "of"), (SegmentSet, "with_rows")])
def test_a_child_forked_during_an_update_has_the_rows_from_before(
    owner, step, sent, rng, monkeypatch
):
    X, lost, more = rng.normal(size=(3, 50, 3))
    index = Index(X, algorithm="kd_tree")
    index = pickle.loads(pickle.dumps(index)) if sent else index
    reached, resume, original = threading.Event(), threading.Event(), getattr(owner, step)

    def paused(*arguments):
        result = original(*arguments)
        if not reached.is_set():
            reached.set()
            resume.wait()
        return result

    def update():
        ids, rows = index.add(more), np.r_[X, more]
        assert_nearest(index.query(rows, 3), ranked(rows, rows, "euclidean"))
        return ids.tolist() == list(range(50, 100))

    monkeypatch.setattr(owner, step, paused)
    with ThreadPoolExecutor(1) as pool:
        added = pool.submit(index.add, lost)
        try:
            assert reached.wait(PATIENCE)
            assert holds_in_child(update)
        finally:
            resume.set()
        added.result()
    np.testing.assert_array_equal(index.stored_rows(), np.r_[X, lost])


@posix
@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["numba", "llvm"])
def test_a_child_forked_during_a_compile_can_compile(lock):
    load_compiler()
    started = threading.Event()

    def compile_slowly():
        with lock:
            started.set()
            time.sleep(0.3)

    thread = threading.Thread(target=compile_slowly)
    thread.start()
    started.wait()
    assert holds_in_child(lambda: njit(lambda x: x + 1)(1) == 2)
    thread.join()


def blas_threads():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def three_blas_threads():
    """They are set from a thread that ends, so that any other may change them."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 3, "blas").result()
    with limiter:
        if blas_threads() != {3}:
            pytest.skip("this BLAS has no limit for the whole process")
        yield


@pytest.mark.usefixtures("three_blas_threads")
@pytest.mark.parametrize("order", [1, -1])
def test_the_last_thread_to_leave_restores_the_blas_limit(order):
    with (
        entered_by_another_thread(one_blas_thread()) as first,
        entered_by_another_thread(one_blas_thread()) as second,
    ):
        for leave in (first, second)[::order]:
            assert blas_threads() == {1}
            leave()
        assert blas_threads() == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_limits_nest_and_survive_errors():
    with threadpool_limits(2, "blas"):
        with contextlib.suppress(KeyError), one_blas_thread():
            with one_blas_thread():
                pass
            assert blas_threads() == {1}
            raise KeyError
        assert blas_threads() == {2}
    assert blas_threads() == {3}


@posix
@pytest.mark.usefixtures("three_blas_threads")
def test_a_child_gets_back_the_blas_threads_that_its_own_thread_is_not_limiting():
    def after_leaving(stack):
        inside = blas_threads()
        stack.close()
        return (inside, blas_threads()) == ({1}, {3})

    with entered_by_another_thread(one_blas_thread()):
        assert holds_in_child(lambda: blas_threads() == {3})
        with contextlib.ExitStack() as stack:
            stack.enter_context(one_blas_thread())
            assert holds_in_child(lambda: after_leaving(stack))
        assert blas_threads() == {1}
