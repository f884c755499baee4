"""A mapped index is searched where it lies, and damage to its file is never a crash."""

import mmap
import tracemalloc
import zipfile

import numpy as np
import pytest
from inspecting import backend_of
from numpy.testing import assert_array_equal
from oracle import assert_nearest, ranked
from running import python

import nearkin
from nearkin import memory
from nearkin.kernels.registry import processor
from nearkin.kernels.runtime.targets import TARGETS
from nearkin.search import serialization
from nearkin.search.cpu import byte_lists
from nearkin.search.cpu.cascade import CascadeEngine


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


@pytest.mark.parametrize(
    ("dtype", "metric", "most"),
    [
        (np.float32, "euclidean", 2),
        (np.float32, "inner_product", 1.4),
        (np.float16, "cosine", 1.7),
        (np.uint8, "euclidean", 2.3),
        (np.uint8, "manhattan", 2.3),
        (np.int8, "chebyshev", 2.3),
    ],
)
def test_a_file_is_small_and_is_searched_in_place(rng, tmp_path, dtype, metric, most):
    X, path = rng.uniform(0, 100, (30_000, 128)).astype(dtype), tmp_path / "index"
    nearkin.Index(X, metric).save(path)
    assert path.stat().st_size < most * X.nbytes

    def use():
        index = nearkin.load(path, mmap=True)
        index.query(X[:1], 5, allowed=[1, 2, 3]), index.stored_rows([7])
        return index, index.query(X[:3], 5)

    use()  # so that loading kernels is not counted
    tracemalloc.start()
    index, found = use()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.size / 4
    assert_nearest(found, ranked(X, X[:3], metric))
    values = backend_of(index).engine.storage.values.values
    assert is_mapped(values)
    assert values.ctypes.data % 64 == 0


def test_no_batch_makes_a_mapped_index_build_another_engine(rng, tmp_path):
    nearkin.Index(rng.normal(size=(500, 2))).save(tmp_path / "index")
    for mapped in True, False:
        index = nearkin.load(tmp_path / "index", mmap=mapped)
        index.query(rng.normal(size=(100_000, 2)), 1)
        assert index.algorithm == ("brute" if mapped else "kd_tree")


def test_saving_over_a_mapped_file_leaves_its_readers_whole(rng, tmp_path):
    X, path = rng.normal(size=(5000, 20)), tmp_path / "index"
    nearkin.Index(X).save(path)
    reader, writer = nearkin.load(path, mmap=True), nearkin.load(path, mmap=True)
    writer.remove(np.arange(10, len(X)))
    writer.save(path)
    assert len(nearkin.load(path, mmap=True)) == 10
    assert_nearest(reader.query(X[-9:], 4), ranked(X, X[-9:]))


def test_a_removed_row_leaves_the_file(rng, tmp_path):
    X = rng.normal(size=(3000, 1))
    index = nearkin.Index(X)
    index.remove(5), index.update(6, [[0]])
    index.save(tmp_path / "index")
    whole = (tmp_path / "index").read_bytes()
    assert [X[row].tobytes() in whole for row in (4, 5, 6)] == [True, False, False]


def test_any_zip_tool_reads_the_file(rng, tmp_path):
    nearkin.Index(rng.normal(size=(900, 3))).save(tmp_path / "index")
    with zipfile.ZipFile(tmp_path / "index") as archive:
        assert archive.testzip() is None


def test_an_engine_of_another_layout_is_built_again(rng, tmp_path, monkeypatch):
    X, ids = rng.integers(0, 3, (3000, 4), np.uint8), rng.permutation(3000)
    nearkin.Index(X, ids=ids).save(tmp_path / "index")
    monkeypatch.setattr(serialization, "LAYOUT", serialization.LAYOUT + 1)
    monkeypatch.delattr(serialization.CpuBackend, "from_arrays")
    index, (distances, rows) = nearkin.load(tmp_path / "index", mmap=True), ranked(X, X[:9])
    assert_nearest(index.query(X[:9], 99), (distances, ids[rows]))
    assert_array_equal(index.stored_rows(), X, strict=True)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize(
    ("dtype", "metric"), [(np.float16, "cosine"), (np.float32, "inner_product")]
)
def test_another_processor_needs_no_room_for_its_own_codes(
    rng, tmp_path, monkeypatch, dtype, metric, has_room
):
    X = rng.normal(size=(20_000, 64)).astype(dtype)
    other = TARGETS["x86-64-v3" if processor().has_byte_dot_product else "x86-64-v4-vnni"]
    with monkeypatch.context() as patch:
        patch.setattr(byte_lists, "processor", lambda: other)
        patch.setattr(CascadeEngine, "measure_waste", lambda *_: None)
        nearkin.Index(X, metric).save(tmp_path / "index")
    if not has_room:
        monkeypatch.setattr(memory, "_ALWAYS_TRIED", 0)
        monkeypatch.setattr(memory, "available_bytes", lambda: X.size // 2)
    index = nearkin.load(tmp_path / "index", mmap=True)
    assert backend_of(index).engine.name == ("cascade" if has_room else "flat")
    assert_nearest(index.query(X[:5], 5), ranked(X, X[:5], metric))


DAMAGE = """
    import copy, itertools, warnings
    from scipy import sparse
    from nearkin.search import index_from_contents, serialization
    from nearkin.search.cpu import planner
    from nearkin.search.index import state_of
    from inspecting import cascade_on
    warnings.simplefilter("ignore")

    def indexes():
        points, wide = rng.normal(size=(2500, 3)), rng.normal(size=(6000, 40)).astype("f4")
        ids, is_set = rng.permutation(2500), rng.random((2500, 40)) < np.linspace(0.01, 0.2, 40)
        yield nearkin.Index(points, algorithm="kd_tree", ids=ids), points
        yield nearkin.Index(points.round(), "cosine", "ball_tree"), points
        yield nearkin.Index(np.int8(9 * points), "chebyshev", "brute"), points
        yield nearkin.Index(wide, "manhattan"), wide
        yield nearkin.Index(wide, "inner_product"), wide
        yield nearkin.Index(np.float16(wide), "cosine"), wide
        yield nearkin.Index(is_set, "jaccard", ids=ids), is_set
        yield nearkin.Index(sparse.csr_array(is_set * wide[:2500]), "cosine"), is_set
        staged = nearkin.Index(wide)
        backend = state_of(staged).segments[0].backend
        engine = cascade_on(backend.engine.storage, backend.engine.metric, 8, 7)
        backend.plan = planner.Plan(engine)
        yield staged, wide

    def places(node):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, tuple):
                node[key] = value = list(value)
            if isinstance(value, dict | list):
                yield from places(value)
            elif key != "n_jobs":
                yield node, key

    def spoiled(value):
        if not isinstance(value, np.ndarray):
            yield from (-1, 0, 3, 2**31 + 5, 1e300, np.nan, None, "bits", "flat")
            return
        yield from (value[:-1], value[..., 1:], value.astype("f2"), value.ravel()[None])
        for share, fill in itertools.product((0.002, 0.5), (None, 0, 127, 255)):
            changed = value.copy()
            raw = changed.reshape(-1).view(np.uint8).reshape(-1, value.itemsize)
            hit = rng.random(len(raw)) < max(share, 1 / (len(raw) + 1))
            raw[hit] = rng.integers(0, 256, raw[hit].shape) if fill is None else fill
            yield changed
        yield rng.permutation(value.ravel()).reshape(value.shape)

    opened = refused = 0
    for index, Q in indexes():
        contents = copy.deepcopy(serialization.to_contents(state_of(index), to_map=True))
        for node, key in list(places(contents)):
            sound = node[key]
            for node[key] in spoiled(sound):
                try:
                    damaged = index_from_contents(contents, "cpu", mapped=True)
                except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
                    refused += 1
                    continue
                opened += 1
                searches = [
                    lambda: damaged.query(Q[: 1100 if index.algorithm == "kd_tree" else 7], 3),
                    lambda: damaged.query(Q[:1], 40),
                    lambda: damaged.query(Q[:1], 3, allowed=[1, 5, 900]),
                    lambda: damaged.query(Q[:7], 3, allowed=np.arange(2400)),
                    lambda: (damaged.remove([4]), damaged.query(Q[:1], 3)),
                ]
                for search in searches:
                    try:
                        search()
                    except (ValueError, ArithmeticError):
                        pass
            node[key] = sound
    print(opened, refused)
"""


def test_no_damage_to_any_field_is_a_crash():
    """With bounds checked, an access outside an array raises `IndexError`, which fails this."""
    opened, refused = map(int, python(DAMAGE).split())
    assert min(opened, refused) > 500


def test_damage_to_a_mapped_files_bytes_is_named_or_harmless(rng, tmp_path):
    X, path = rng.normal(size=(60, 2)), tmp_path / "index"
    nearkin.Index(X, algorithm="kd_tree", ids=np.arange(60) * 3).save(path)
    whole, outcomes = path.read_bytes(), set()
    for at in range(0, len(whole), 7):
        damaged = tmp_path / str(at)
        damaged.write_bytes(whole[:at] + bytes([whole[at] ^ 0xC1]) + whole[at + 1 :])
        with pytest.raises(ValueError, match=r"altered|not a nearkin"):
            nearkin.load(damaged)
        try:
            outcomes.add(nearkin.load(damaged, mmap=True).query(X, 3).indices.shape)
        except ValueError as error:
            outcomes.add(str(damaged) in str(error))
    assert outcomes == {(60, 3), True}
