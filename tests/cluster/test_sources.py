"""Rows keep their targets through a shuffle, and their values through a folder of mixed types."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

from nearkin import distributed, neighbors

ROWS = 600
KEYS = pd.DataFrame({"key": np.arange(7), "extra": 1.0})
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "shuffle": lambda frame: frame.shuffle("key").repartition(npartitions=3),
    "chosen method": lambda frame: frame.shuffle("key", shuffle_method="disk"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, 3), on="key", broadcast=False),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(KEYS, 2), on="key", broadcast=True),
}


@pytest.fixture(scope="module", params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield
        return
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        yield


@pytest.fixture
def table(rng):
    x = rng.permutation(ROWS) * 1.0
    return pd.DataFrame({"key": rng.integers(0, 7, ROWS), "x": x, "label": 2 * x, "spare": -x})


@pytest.fixture
def frame(table, tmp_path):
    """Dask joins small files, more of them the fewer columns are read."""
    dd.from_pandas(table, 8).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("how", SHUFFLES)
@pytest.mark.parametrize("named", [True, False], ids=["column name", "series"])
def test_targets_stay_with_their_rows_after_a_shuffle(table, frame, how, named):
    shuffled = SHUFFLES[how](frame)
    X, y = (shuffled, "label") if named else (shuffled[["x"]], shuffled.label + 0)
    model = distributed.KNeighborsRegressor(1, columns=["x"]).fit(X, y)
    assert_array_equal(model.predict(table), table.label)
    assert model.score(X, y) == 1


@pytest.mark.usefixtures("scheduler")
def test_arrays_cut_from_one_shuffled_array_stay_paired(table, frame):
    both = frame.shuffle("key")[["x", "label"]].to_dask_array(lengths=True)
    model = distributed.KNeighborsClassifier(1).fit(both[:, :1], both[:, 1] % 3)
    assert_array_equal(model.predict(table[["x"]].to_numpy()), table.label % 3)


def test_score_weights_stay_with_their_rows_after_a_shuffle(table, frame):
    model = distributed.KNeighborsClassifier(1).fit(table[["x"]], table.x < 100)
    shuffled = frame.shuffle("key")
    assert model.score(shuffled[["x"]], shuffled.x >= 0, sample_weight=shuffled.x < 100) == 1


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("how", ["set_index", "chosen method"])
def test_a_shuffled_row_keeps_one_id(frame, how):
    index = distributed.Index(SHUFFLES[how](frame), columns=["x"])
    id_of_value = index.query(np.arange(ROWS)[:, None], 1).indices[:, 0]
    value_of_id = np.argsort(id_of_value)
    found = index.query(None, 1)
    assert (found.distances.compute() == 1).all()
    assert (abs(value_of_id[found.indices.compute()[:, 0]] - value_of_id) == 1).all()


def test_a_sorted_frame_keeps_its_order(frame):
    index = distributed.Index(frame.sort_values("x")[["x"]])
    assert_array_equal(index.query(np.arange(ROWS)[:, None], 1).indices[:, 0], np.arange(ROWS))


def test_a_persisted_shuffle_gives_predictions_in_its_own_order(frame):
    shuffled = frame.shuffle("key").persist()
    labels = shuffled.label.compute()
    model = distributed.KNeighborsRegressor(1).fit(shuffled[["x"]], labels.to_numpy())
    assert_array_equal(model.predict(shuffled), labels)


def test_targets_from_another_run_of_a_shuffle_are_warned_of(frame):
    shuffled = frame.shuffle("key")
    for y in shuffled.label.compute(), shuffled.label.to_dask_array(lengths=True):
        with pytest.warns(UserWarning, match="not come from the same Dask shuffle"):
            distributed.KNeighborsRegressor(1).fit(shuffled[["x"]].to_dask_array(lengths=True), y)


@pytest.mark.parametrize("layout", ["{}.parquet", "part={}/0.parquet"], ids=["flat", "hive"])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (np.float32([0, 1]), 1e8 + np.arange(3)),
        (np.float32([0, 1]), 2**24 + np.arange(3, dtype=np.int32)),
        (np.int64([0, 1]), [2.25, 2.5, 2.75]),
        (np.int8([0, 1]), 10**12 + np.arange(3)),
        (np.uint8([0, 1]), np.int8([-3, -2, -1])),
        ([False, True], [2, 3, 4]),
        (pd.array([0, 1], "Int64"), [2.25, 2.5, 2.75]),
        (pd.array([0, 1], "Float32"), 1e8 + np.arange(3)),
        (pd.array([0, 1], "float[pyarrow]"), 1e8 + np.arange(3)),
        (pd.Categorical([0, 1]), [2.25, 2.5, 2.75]),
        (pd.array([], object), [2.25, 2.5, 2.75]),
    ],
)
def test_a_folder_is_read_in_types_that_hold_every_file(tmp_path, layout, first, later):
    for number, (values, note) in enumerate([(first, "text"), (later, 1.5)]):
        path = tmp_path / layout.format(number)
        path.parent.mkdir(exist_ok=True)
        pd.DataFrame({"x": values, "y": values}).assign(note=note).to_parquet(path)
    values = np.r_[np.asarray(first, float), later]
    model = distributed.KNeighborsRegressor(1, columns=["x"]).fit(tmp_path, "y")
    assert not model.kneighbors(values[:, None]).distances.any()
    assert_array_equal(model.predict(values[:, None]), values)
    assert_array_equal(model.predict(tmp_path), values)


def test_a_widened_folder_keeps_its_labels_index_and_folder_columns(tmp_path):
    pieces = [
        pd.DataFrame(
            {"x": np.float32([0]), "kind": pd.Categorical(["a"])}, pd.Index([5], name="i")
        ),
        pd.DataFrame({"x": [1e8 + 1, 1e8 + 2], "kind": ["b", "c"]}, pd.Index([6, 7], name="i")),
    ]
    for number, piece in enumerate(pieces):
        (tmp_path / f"part={number}").mkdir()
        piece.to_parquet(tmp_path / f"part={number}" / "0.parquet")
    model = distributed.KNeighborsClassifier(1).fit(tmp_path, "kind")
    assert model.predict(tmp_path).compute().tolist() == ["a", "b", "c"]
    assert model.kneighbors(np.array([[1e8 + 2, 1]])).distances.item() == 0
    numeric = tmp_path / "numeric"
    numeric.mkdir()
    for number, piece in enumerate(pieces):
        piece[["x"]].to_parquet(numeric / f"{number}.parquet")
    local = neighbors.KNeighborsRegressor(1).fit(pd.concat(pieces)[["x"]], [1, 2, 3])
    (found,) = dask.compute(distributed.predict(local, str(numeric / "*.parquet")))
    assert found.to_dict() == {5: 1, 6: 2, 7: 3}


def test_integers_that_a_widened_column_would_round_are_refused(tmp_path):
    pd.DataFrame({"x": [0.5]}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"x": [2**60 + 1]}).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(ValueError, match=str(2**60 + 1)):
        distributed.Index(tmp_path)


def test_a_frame_is_not_rounded_to_its_first_partition():
    columns = [np.float32([0, 1]), 1e8 + np.arange(3)]
    frame = dd.from_map(lambda values: pd.DataFrame({"x": values, "y": values}), columns)
    values = np.concatenate(columns)
    model = distributed.KNeighborsRegressor(1).fit(frame, "y")
    assert_array_equal(model.predict(values[:, None]), values)
    assert model.score(frame, "y") == 1
