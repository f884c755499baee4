"""Objects come from the package, or else from the cache, or else from the compiler."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from running import posix, python

import nearkin

ONE_KERNEL = """
    import sys
    from nearkin.kernels.duplicates import propagate
    values = np.arange(3, dtype=np.int32)
    propagate(np.int32([2, -1, -1]), values)
    assert values.tolist() == [0, 1, 0]
    print("compiled" if "numba" in sys.modules else "loaded")
"""


def copy_sources(folder):
    leftovers = shutil.ignore_patterns("__pycache__", "objects")
    return shutil.copytree(Path(nearkin.__file__).parent, folder / "nearkin", ignore=leftovers)


@pytest.fixture(scope="module", autouse=True)
def nothing_built_ahead(tmp_path_factory):
    """After a plain install, the package's own objects would serve every test here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(copy_sources(tmp_path_factory.mktemp("bare")).parent))
        yield


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert python(ONE_KERNEL, NEARKIN_CACHE_DIR=str(folder)) == "compiled"
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


@pytest.fixture
def package(tmp_path):
    """A copy that a test may change."""
    return copy_sources(tmp_path)


def run(cache, package=None, code=ONE_KERNEL, **environment):
    paths = [package.parent] if package else []
    return python(code, *paths, NEARKIN_CACHE_DIR=str(cache), **environment)


def test_a_change_to_any_source_of_the_kernels_compiles_again(cache, package):
    assert run(cache, package) == "loaded"
    with (package / "kernels/distances.py").open("a") as helper:
        helper.write("# changed\n")
    assert [run(cache, package) for _ in range(2)] == ["compiled", "loaded"]
    (package / "kernels/more").mkdir()
    (package / "kernels/more/helper.py").write_text("# in a folder of any name\n")
    assert run(cache, package) == "compiled"


def test_nothing_is_cached_by_a_process_whose_sources_changed_under_it(package, tmp_path):
    editing = f"""
    import nearkin.kernels.duplicates
    open({str(package / "kernels/duplicates.py")!r}, "a").write("# changed")
    """
    assert run(tmp_path / "cache", package, editing + ONE_KERNEL) == "compiled"
    assert not (tmp_path / "cache").exists()


def test_installed_objects_need_no_cache_and_a_damaged_one_is_replaced_there(
    cache, package, tmp_path
):
    (installed,) = cache.rename(package / "objects").rglob("*.bin")
    assert run(cache, package) == "loaded"
    assert not cache.exists()
    installed.write_bytes(b"")
    assert [run(cache, package) for _ in range(2)] == ["compiled", "loaded"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda whole: bytes(len(whole)),
        lambda whole: whole[:-1],
        lambda whole: whole[:99] + bytes([whole[99] ^ 1]) + whole[100:],
    ],
    ids=["empty", "zeroed", "cut short", "one bit"],
)
def test_a_damaged_object_is_compiled_again(cache, damage):
    (path,) = cache.rglob("*.bin")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(cache) for _ in range(2)] == ["compiled", "loaded"]


def test_a_whole_object_for_other_types_is_not_taken(cache):
    (path,) = cache.rglob("*.bin")
    assert run(cache, code=ONE_KERNEL.replace("int32", "int64")) == "compiled"
    (other,) = set(cache.rglob("*.bin")) - {path}
    other.replace(path)
    assert run(cache) == "compiled"


def test_checked_objects_are_kept_apart(cache):
    assert run(cache, NUMBA_BOUNDSCHECK="1") == "compiled"
    assert len(list(cache.rglob("*.bin"))) == 2


def test_an_unusable_cache_only_costs_compiling(cache):
    """A file stands for a folder, and a folder for a file, which stops even the root user."""
    (path,) = cache.rglob("*.bin")
    assert run(path / "below") == "compiled"
    path.unlink()
    path.mkdir()
    assert run(cache) == "compiled"


@posix
def test_a_user_without_a_home_can_compile(tmp_path):
    homeless = f"""
    import os, pwd
    os.chdir({str(tmp_path)!r})
    for name in "HOME", "XDG_CACHE_HOME":
        os.environ.pop(name, None)
    pwd.getpwuid = {{}}.__getitem__
    """
    assert run("", code=homeless + ONE_KERNEL) == "compiled"
    assert not list(tmp_path.iterdir())


def test_compiling_works_while_a_user_has_numba_switched_off(tmp_path):
    code = "print(nearkin.Index([[0], [5]]).query([[4]], 1).indices.item())"
    assert run(tmp_path, code=code, NUMBA_DISABLE_JIT="1") == "1"


def test_cold_processes_can_share_a_cache(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert "compiled" in set(pool.map(run, [tmp_path] * 4))
    assert [path.suffix for path in tmp_path.rglob("*") if path.is_file()] == [".bin"]
    assert run(tmp_path) == "loaded"


@posix
def test_a_terminal_is_told_once_why_it_waits_and_if_it_will_again(tmp_path):
    code = """
        import pty, sys
        from nearkin.kernels.duplicates import propagate
        reader, writer = pty.openpty()
        sys.stderr = open(writer, "w")
        for dtype in np.int32, np.int64:
            propagate(np.empty(0, dtype), np.empty(0, dtype))
        print("done", file=sys.stderr, flush=True)
        with open(reader) as terminal:
            print(*iter(terminal.readline, "done\\n"), sep="")
    """
    (waiting,) = run(tmp_path, code=code).splitlines()
    assert waiting.startswith("nearkin is compiling")
    assert run(tmp_path, code=code) == ""
    (tmp_path / "file").touch()
    again, advice = run(tmp_path / "file", code=code).splitlines()
    assert again == waiting
    assert "Set NEARKIN_CACHE_DIR" in advice


@posix
def test_a_child_forked_while_the_compiler_is_being_imported_can_search(tmp_path):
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
    assert run(tmp_path, code=code) == "0"


def test_a_scan_compiles_once_and_nothing_of_a_tree(tmp_path):
    code = """
        from inspecting import backend_of
        X = rng.normal(size=(100_000, 32))
        print(backend_of(nearkin.Index(X)).engine.name)
    """
    assert run(tmp_path, code=code) == "cascade"
    kernels = [path.name.partition("-")[0] for path in tmp_path.rglob("*.bin")]
    assert kernels.count("byte_filter.filter_tile") == 1
    assert not [name for name in kernels if name.startswith(("tree", "flat", "quantized_scan"))]
