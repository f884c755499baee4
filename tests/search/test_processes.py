"""Threads, forks, Ctrl-C, other processors and the compile cache."""

import os
import shutil
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from nearkin.kernels.compiler.dispatch import CPU_FEATURES
from oracle import assert_nearest

import nearkin
from nearkin import Index
from nearkin.parallel import run_tasks
from nearkin.threads import thread_count

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
TESTS = Path(__file__).parents[1]


def python(code, *paths, **environment):
    path = os.pathsep.join(map(str, [*paths, TESTS]))
    prelude = "import numpy as np, nearkin, oracle; rng = np.random.default_rng(0)\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_n_jobs_counts_as_in_scikit_learn_within_the_limits(monkeypatch):
    monkeypatch.setattr("nearkin.parallel._cores", lambda: 8)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -2, -20, 3)] == [8, 8, 7, 1, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [thread_count(n_jobs) for n_jobs in (None, -1, 3)] == [2, 2, 3]


def test_joblib_workers_limit_the_threads():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(thread_count)(None) for _ in range(2)) == [1, 1]


def test_tasks_run_on_as_many_threads_as_asked_and_errors_come_back():
    barrier = threading.Barrier(3, timeout=60)
    idents = run_tasks(lambda _: (barrier.wait(), threading.get_ident())[1], range(6), 3)
    assert len(set(idents)) == 3
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda number: 1 / number, range(9), 3, np.zeros(1, np.uint8), brief=False)


def test_threads_share_one_index(build, rng):
    X = rng.normal(size=(5000, 6))
    index = build(X)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.query(X, 3), range(4)):
            assert_nearest(found, index.query(X, 3))


@posix
def test_a_forked_child_searches_on_threads_of_its_own():
    assert (
        python("""
        import os
        X = rng.normal(size=(50_000, 3))
        index = nearkin.Index(X, n_jobs=2)
        expected = index.query(X, 3)
        if os.fork() == 0:
            oracle.assert_nearest(index.query(X, 3), expected)
            os._exit(0)
        print(os.wait()[1])
    """)
        == "0"
    )


@posix
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_ctrl_c_ends_a_search_and_its_threads_and_the_index_still_works(algorithm):
    assert (
        python(f"""
        import os, signal, threading, time
        from nearkin import parallel as threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = rng.normal(size=(200_000, 40))
        index = nearkin.Index(X, algorithm="{algorithm}")
        before = index.query(X[:3], 2)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.query(np.broadcast_to(X[0] * 0, (20_000_000, 40)), 1)
        except KeyboardInterrupt:
            print("interrupted")
        while len(threads._idle) < sum(one.name == "nearkin" for one in threading.enumerate()):
            time.sleep(0.01)
        oracle.assert_nearest(index.query(X[:3], 2), before)
    """)
        == "interrupted"
    )


def test_working_memory_does_not_grow_with_the_batch(rng, monkeypatch):
    monkeypatch.setattr("nearkin.search.cpu.backend._ROUND_QUERIES", 1 << 14)
    index = Index(rng.normal(size=(50_000, 3)), n_jobs=1)

    def working(count):
        Q = rng.normal(size=(count, 3)).astype(np.float32)
        tracemalloc.start()
        found = index.query(Q, 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - found.distances.nbytes - found.indices.nbytes

    working(1 << 14)
    assert working(1 << 19) - working(1 << 15) < 1 << 18  # under a byte for each added query


EVERY_KERNEL = """
    from inspecting import backend_of
    from nearkin.kernels.compiler import dot_products
    dot_products._X86 = {x86}
    X, Q = rng.normal(size=(20_000, 21)), np.r_[rng.normal(size=(8, 21)), [[1e9] * 21]]
    for metric, algorithm in {cases}:
        index = nearkin.Index(X, metric, algorithm)
        assert algorithm != "brute" or backend_of(index).engine.name == "quantized"
        oracle.assert_nearest(index.query(Q, 20), oracle.ranked(X, Q, metric))
    print("exact")
"""


def test_a_generic_processor(tmp_path):
    cases = [("euclidean", "kd_tree"), ("euclidean", "brute"), ("manhattan", "brute")]
    code = EVERY_KERNEL.format(x86=False, cases=cases)
    assert python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "exact"


@pytest.mark.parametrize("features", ["avx2", "avx2,avxvnni"])
def test_narrower_x86_processors(features):
    if not set(features.split(",")) <= CPU_FEATURES:
        pytest.skip("this processor lacks those instructions")
    code = EVERY_KERNEL.format(x86=True, cases=[("euclidean", "brute"), ("manhattan", "brute")])
    enabled = ",".join(f"+{name}" for name in features.split(","))
    assert python(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=enabled) == "exact"


COUNT_COMPILES = """
    from nearkin.kernels.flat_scan import scan_panels
    assert nearkin.Index([[0.0], [2.0]], "jaccard").query([[1.5]], 1).indices.item() == 1
    print(len(scan_panels.dispatcher.stats.cache_misses))
"""


@pytest.fixture
def installed(tmp_path):
    source = Path(nearkin.__file__).parent
    shutil.copytree(source, tmp_path / "nearkin", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_kernels_compile_once_and_again_when_a_helper_changes(installed):
    assert [python(COUNT_COMPILES, installed) for _ in range(2)] == ["1", "0"]
    with (installed / "nearkin/kernels/distances.py").open("a") as helper:
        helper.write("# changed\n")
    assert python(COUNT_COMPILES, installed) == "1"
    (installed / "nearkin/kernels/more").mkdir()
    (installed / "nearkin/kernels/more/helper.py").write_text("# in a folder of any name\n")
    assert python(COUNT_COMPILES, installed) == "1"


def test_no_writable_cache_folder(installed):
    """Files stand where each folder would go, which stops even the root user."""
    for package in installed.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    nowhere = str(installed / "nearkin/__pycache__/below")
    places = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": nowhere}
    assert python(COUNT_COMPILES, installed, **places) == "1"
    assert not list(installed.rglob("*.nbi"))


def test_importing_nearkin_and_searching_a_small_table_load_no_compiler():
    code = """
        import sys
        nearkin.Index(rng.normal(size=(300, 4))).query(None, 3)
        print(sorted({"numba", "llvmlite", "sklearn"} & set(sys.modules)))
    """
    assert python(code) == "[]"


@posix
def test_a_child_forked_while_the_compiler_is_being_imported_can_search():
    code = """
        import os, signal, sys, threading, time, warnings
        X, Index = rng.normal(size=(100, 2)), nearkin.Index
        thread = threading.Thread(target=Index, args=(X, "euclidean", "kd_tree"))
        thread.start()
        while "numba" not in sys.modules:
            time.sleep(0.001)
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            signal.alarm(300)
            oracle.assert_nearest(Index(X, algorithm="kd_tree").query(X, 2), oracle.ranked(X, X))
            os._exit(0)
        print(os.wait()[1])
    """
    assert python(code) == "0"


def test_raw_loads_and_stores_can_be_bounds_checked():
    code = """
        from nearkin.kernels import simd
        from nearkin.kernels.registry import kernel

        @kernel
        def touch(array, offset, way):
            lanes = simd.lane_indices(np.int64, 4)
            if way == 0:
                simd.store(array, 0, simd.read(array, offset))
            elif way == 1:
                simd.store(array, offset, 1.0)
            elif way == 2:
                simd.store(array, 0, simd.load(array, offset, 4))
            elif way == 3:
                simd.store(array, offset, simd.splat(1.0, 4))
            elif way == 4:
                simd.store(array, 0, simd.masked_load(array, offset, lanes < 2))
            elif way == 5:
                simd.store(array, 0, simd.gather(array, lanes * 2, offset))
            else:
                simd.store(array, 0, simd.gather_transposed(array, lanes, offset))

        def allowed(way, offset):
            try:
                touch(np.zeros(40)[10:30], offset, way)
            except IndexError:
                return False
            return True

        for way in range(7):
            offsets = [offset for offset in range(-5, 25) if allowed(way, offset)]
            print(offsets[0], offsets[-1], end="; ")
    """
    expected = "0 19; 0 19; 0 16; 0 16; 0 18; 0 13; 0 13;"
    assert python(code, NUMBA_BOUNDSCHECK="1") == expected


@posix
def test_a_terminal_is_told_of_a_compile_once_and_small_jobs_need_none(tmp_path):
    said = python(
        """
        import os, pty, sys
        reader, writer = pty.openpty()
        sys.stderr = open(writer, "w")
        nearkin.Index(rng.normal(size=(300, 4))).query(None, 3)
        print("small", file=sys.stderr)
        for _ in range(2):
            nearkin.Index(np.eye(3), algorithm="kd_tree")
        print("done", file=sys.stderr, flush=True)
        with open(reader) as terminal:
            print(*iter(terminal.readline, "done\\n"), sep="")
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert said == "small\nnearkin is compiling for this processor. This happens once."
