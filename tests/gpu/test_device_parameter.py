"""Only a parameter changes, and the answers do not."""

import pickle
import sys
import types
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

import nearkin
from nearkin import neighbors
from nearkin.devices import check_device
from nearkin.impute import KNNImputer


@pytest.fixture
def tensor(gpu):
    import torch

    return lambda array: torch.tensor(array, device="cuda" if torch.cuda.is_available() else "cpu")


def lose_the_gpu(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


def test_tensors_are_answered_in_kind(gpu, tensor, rng):
    X, Q = rng.normal(size=(200, 3)).astype("f2"), rng.normal(size=(9, 3))
    rows, queries, expected = tensor(X), tensor(Q).requires_grad_(), ranked(X, Q)
    index = nearkin.Index(rows, device=gpu)
    rows.zero_()
    assert isinstance(index.query(Q, 2).indices, np.ndarray)
    for asked, wanted in (queries, expected), (None, ranked(X, None)):
        found = index.query(asked, 4, allowed=tensor(np.ones(200, bool)))
        assert found.distances.device == found.indices.device == rows.device
        assert_nearest([each.cpu().numpy() for each in found], wanted)
    within = index.query_radius(queries, 0.6)
    assert within.indices[0].device == rows.device
    assert_within([[line.cpu() for line in each] for each in within], expected, 0.6)


def test_a_tensor_that_numpy_cannot_hold(gpu, tensor, rng):
    rows = tensor(rng.normal(size=(40, 2))).bfloat16().requires_grad_()
    X = rows.detach().float().cpu().numpy()
    assert_nearest(neighbors.KDTree(rows, device=gpu).query(rows, 2), ranked(X, X))
    for model in neighbors.KNeighborsRegressor(1), nearkin.Regressor(1, learn=False):
        assert_array_equal(model.set_params(device=gpu).fit(rows, rows[:, 0]).predict(X), X[:, 0])


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "i4"])
def test_narrow_tensors_are_widened_a_block_at_a_time(gpu, tensor, rng, dtype):
    from nearkin.search.gpu.validation import check_tensor_rows

    X = rng.integers(0, 3, (50, 4)).astype(dtype)
    rows = tensor(X)
    assert check_tensor_rows(rows, "X", False).data_ptr() == rows.data_ptr()
    found = nearkin.Index(rows, device=gpu).query(rows, 3)
    assert_nearest([each.cpu().numpy() for each in found], ranked(X, X))


def test_every_array_argument_may_be_a_tensor(gpu, tensor, rng):
    def held(array):  # which NumPy cannot read, as if it were on a card
        return tensor(array * 1.0).requires_grad_()

    def results(form):
        for kind in (
            neighbors.KNeighborsClassifier,
            neighbors.KNeighborsRegressor,
            nearkin.Regressor,
        ):
            pair = form(X), form(y), form(weights)
            yield kind(3, device=gpu).fit(*pair).score(*pair)
        chooser = neighbors.KNeighborsRegressorCV([1, 3], device=gpu)
        yield chooser.fit(X, y, groups=form(weights)).best_score_
        params = {"V": form(X.var(axis=0))}
        yield nearkin.Index(X, "seuclidean", metric_params=params, device=gpu).query(X, 2)
        yield KNNImputer(device=gpu).fit_transform(form(np.where(X > 1, np.nan, X)))

    X, y, weights = rng.normal(size=(40, 2)), rng.integers(0, 2, 40), rng.integers(1, 4, 40)
    np.testing.assert_equal(list(results(held)), list(results(np.asarray)))
    with pytest.raises(ValueError, match="Expected 2D array"):
        neighbors.NearestNeighbors(device=gpu).fit(held(y))


def test_cupy_arrays_are_answered_in_kind(gpu, tensor, rng, monkeypatch):
    import torch

    class Array:
        """As much of CuPy as nearkin uses."""

        flags, device = types.SimpleNamespace(c_contiguous=True), nullcontext()

        def __init__(self, values):
            self.values = values if isinstance(values, torch.Tensor) else tensor(values)
            self.__dlpack__, self.__dlpack_device__ = (
                self.values.__dlpack__,
                self.values.__dlpack_device__,
            )

        def get(self):
            return self.values.cpu().numpy()

    cupy = types.SimpleNamespace(ndarray=Array, asarray=Array, from_dlpack=Array)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    X = rng.normal(size=(50, 2))
    found = nearkin.Index(Array(X), device=gpu).query(Array(X), 3)
    assert_nearest([each.get() for each in found], ranked(X, X))
    with pytest.raises(ValueError, match="X is on a GPU"):
        nearkin.Index(Array(X))


def test_bad_tensors_get_the_usual_errors(gpu, tensor):
    for rows, metric, message in [
        ([[0, np.nan]], "euclidean", "NaN at row 0, column 1"),
        ([[1e200]], "euclidean", "beyond the limit"),
        ([[2**60 + 1]], "euclidean", "which float64 would round"),
        ([1.0], "euclidean", "must be 2-D"),
        ([[1j]], "euclidean", "real numbers"),
        ([[1e-200]], "cosine", "too short"),
    ]:
        with pytest.raises(ValueError, match=message):
            nearkin.Index(tensor(np.array(rows)), metric, device=gpu)


def test_growing_and_saving(gpu, tensor, rng, tmp_path):
    X = rng.integers(0, 5, (400, 3)) * 1.0
    index, plain = (
        nearkin.Index(tensor(X[:300]), "seuclidean", device=gpu),
        nearkin.Index(X[:300], "seuclidean"),
    )
    for each, form in (index, tensor), (plain, np.asarray):
        each.add(form(X[300:399]))
        each.add(X[399:])
        each.remove([0, 5, 301])
    expected = plain.query(X[:9], 30)
    assert_nearest([each.cpu().numpy() for each in index.query(tensor(X[:9]), 30)], expected)
    index.save(tmp_path / "index")
    copies = [nearkin.load(tmp_path / "index", device) for device in ("cpu", gpu)]
    copies.append(pickle.loads(pickle.dumps(index)))
    assert [copy.device for copy in copies] == ["cpu", gpu, gpu]
    for copy in copies:
        assert_nearest(copy.query(X[:9], 30), expected)


@pytest.mark.parametrize(
    ("name", "options", "method"),
    [
        ("KNeighborsClassifier", {"weights": "distance"}, "predict_proba"),
        ("KNeighborsClassifier", {"p": 1}, "predict"),
        ("RadiusNeighborsRegressor", {"radius": 2}, "predict"),
        ("NearestNeighbors", {"metric": "cosine"}, "kneighbors"),
        ("LocalOutlierFactor", {"novelty": True}, "decision_function"),
        ("KNeighborsRegressorCV", {"n_neighbors": [1, 4]}, "predict"),
    ],
)
def test_drop_ins(gpu, tensor, rng, name, options, method):
    X, y, kind = rng.normal(size=(80, 3)), rng.integers(0, 3, 80), getattr(neighbors, name)
    expected = getattr(kind(**options).fit(X, y), method)(X[:9])
    model = kind(**options, device=gpu)
    assert_array_equal(getattr(model.fit(X, y), method)(X[:9]), expected)
    found = getattr(model.fit(tensor(X), tensor(y)), method)(tensor(X[:9]))
    found = [each.cpu() for each in found] if isinstance(found, tuple) else found.cpu()
    assert_array_equal(found, expected)
    assert getattr(model, "best_estimator_", model).search_.index.device == gpu


def test_the_imputer_graphs_and_trees(gpu, tensor, rng):
    X = rng.normal(size=(70, 3))
    incomplete = np.where(rng.random(X.shape) < 0.4, np.nan, X)
    assert_array_equal(
        KNNImputer(device=gpu).fit_transform(incomplete), KNNImputer().fit_transform(incomplete)
    )
    assert (
        neighbors.kneighbors_graph(tensor(X), 3, device=gpu) != neighbors.kneighbors_graph(X, 3)
    ).nnz == 0
    assert_nearest(neighbors.KDTree(X, device=gpu).query(X, 3), ranked(X, X))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("Classifier", "predict_proba"),
        ("Regressor", "predict"),
        ("OutlierDetector", "score_samples"),
        ("Imputer", "transform"),
    ],
)
@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
def test_table_models_and_their_files(gpu, rng, tmp_path, monkeypatch, name, method):
    table = pd.DataFrame({"a": rng.normal(size=90), "b": rng.choice(["x", "y", None], 90)})
    y, kind = (table.a > 0) * 1, getattr(nearkin, name)
    expected = getattr(kind().fit(table, y), method)(table[:20])
    model = kind(device=gpu).fit(table, y)
    assert_array_equal(getattr(model, method)(table[:20]), expected)
    model.save(tmp_path / "model")
    assert nearkin.load(tmp_path / "model", gpu).device == gpu
    lose_the_gpu(monkeypatch)
    assert_array_equal(getattr(nearkin.load(tmp_path / "model"), method)(table[:20]), expected)


def test_a_pickle_loads_without_a_gpu_and_says_so(gpu, rng, monkeypatch):
    X = rng.normal(size=(30, 2))
    pickled = pickle.dumps(neighbors.NearestNeighbors(device=gpu).fit(X))
    lose_the_gpu(monkeypatch)
    with pytest.warns(UserWarning, match="loaded on the CPU"):
        assert_nearest(pickle.loads(pickled).kneighbors(X), ranked(X, X))


def test_no_gpu_is_an_error(gpu, monkeypatch):
    lose_the_gpu(monkeypatch)
    for make in nearkin.Index, lambda X, **options: nearkin.Lookalikes(**options).fit(X):
        with pytest.raises(RuntimeError, match="finds 0 NVIDIA GPUs"):
            make(np.eye(3), device=gpu)


@pytest.mark.parametrize(("capability", "refused"), [((7, 5), True), ((8, 0), False)])
def test_a_card_older_than_the_a100_is_refused(gpu, monkeypatch, capability, refused):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_capability", {"cuda:1": capability}.get)
    monkeypatch.setattr("torch.cuda.get_device_name", {"cuda:1": "Tesla T4"}.get)
    if refused:
        with pytest.raises(RuntimeError, match=r"Tesla T4, of compute capability 7\.5.*A100"):
            nearkin.Index(np.eye(3), device="cuda:1")
    else:
        assert check_device("cuda:1") == "cuda:1"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RuntimeError, match=r"nearkin\[gpu\]"):
        nearkin.Index(np.eye(3), device="cuda")


def test_what_a_gpu_cannot_search_is_an_error(gpu):
    X = np.eye(3)
    for rows, metric in (X, "canberra"), (X, lambda a, b: 0), (sparse.csr_array(X), "cosine"):
        with pytest.raises(ValueError, match="A GPU searches dense rows by these metrics"):
            nearkin.Index(rows, metric, device=gpu)
    with pytest.raises(ValueError, match="cannot run on a GPU"):
        neighbors.NearestNeighbors(metric="precomputed", device=gpu).fit(X)
