"""Whatever `fit` accepts loads again, with the same cells and so the same answers."""

import collections
import datetime as dt
import enum
import json
import os
import pickle
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nearkin
from nearkin.files.stored_frames import pack_frame, unpack_frame
from nearkin.table.frames import as_frame

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")

Colour = enum.Enum("Colour", "RED GREEN BLUE")
Size = enum.IntEnum("Size", "S M L")
Grade = enum.Enum("Grade", {"A": "a", "B": "b", "C": "c"}, type=str)
Point = collections.namedtuple("Point", "x y")

PARIS = ZoneInfo("Europe/Paris")
# The first two are both 02:30 in Paris, as the clocks go back.
TIMES = pd.to_datetime(["2024-10-27 00:30", "2024-10-27 01:30", "1999-01-01 12:00"])
DAYS = [dt.date(2024, 2, 29), dt.date(1969, 12, 31), dt.date(2001, 1, 1)]
CLOCKS = [dt.time(1, 2), dt.time(23, 59, 59, 5), dt.time(0)]
SPANS = [dt.timedelta(1), dt.timedelta(seconds=-5), dt.timedelta(0)]
WORDS = ["a word longer than twelve bytes", "é\n", "b"]
AMOUNTS = [Decimal("1.50"), Decimal("-2.00"), Decimal("0.25")]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
UNITS = "s", "ms", "us", "ns"
ZONES = {
    "zoneinfo": PARIS,
    "utc": dt.UTC,
    "offset": dt.timezone(dt.timedelta(hours=-3, minutes=-30)),
    "dateutil": tz.gettz("Europe/Paris"),
    "dateutil utc": tz.tzutc(),
    "dateutil offset": tz.tzoffset("odd", 3600),
}


def objects(cells):
    return pd.Series(np.fromiter(cells, object), dtype=object)


def local(zone):
    return [each.to_pydatetime().astimezone(zone) for each in TIMES.tz_localize("UTC")]


# Each sample has three different cells, from which a column draws its rows.
OBJECTS = {
    "str": WORDS,
    "surrogates": ["\udc80", "a\0", "b"],
    "bytes": [b"\xff\0", b"", b"b"],
    "bool": [True, False, True],
    "huge": [2**70, -1, 2**60 + 1],
    "numbers": [1, 2.5, 2**60 + 1],
    "scalars": [np.float32(0.1), np.int8(3), np.longdouble(1) / 3],
    "Decimal": [Decimal("1.50"), Decimal("2"), Decimal("1E+3")],
    "Fraction": [Fraction(1, 3), Fraction(2), Fraction(-5, 7)],
    "UUID": [UUID(int=n) for n in range(3)],
    "Enum": list(Colour),
    "IntEnum": list(Size),
    "text Enum": list(Grade),
    "date": DAYS,
    "time": CLOCKS,
    "zoned time": [each.replace(tzinfo=dt.UTC) for each in CLOCKS],
    "naive": list(TIMES.to_pydatetime()),
    "offsets": [local(zone)[at % 3] for at, zone in enumerate(list(ZONES.values())[1:4])],
    "folds": local(PARIS),
    "Timestamp": list(TIMES.as_unit("ns").tz_localize("UTC").tz_convert(PARIS) + pd.Timedelta(1)),
    "timedelta": SPANS,
    "Timedelta": [pd.Timedelta(n) for n in (1, 2, 10**12)],
    "Period": [pd.Period("2024-01"), pd.Period("2024Q1"), pd.Period("2024-01-01")],
    "Interval": [pd.Interval(0, 1), pd.Interval(0.5, 1, "both"), pd.Interval(*TIMES[:2])],
    "list": [["new"], [], ["new", 1.0, None, (DAYS[0], Colour.RED)]],
    "zoned list": [[each] for each in local(ZONES["dateutil"])],
    "tuple": [(1, "a"), (), ((1,), 2)],
    "named tuple": [Point(1, 2), Point(1, 3), Point("a", None)],
    "set": [{"a", "b", "c"}, set(), {8, 0, 16}],
    "frozenset": [frozenset("abc"), frozenset(), frozenset([1])],
    "dict": [{1: "a", (1, 2): [b"b"]}, {}, {"$member": "0.npy"}],
    "Counter": [collections.Counter(each) for each in ("aab", "b", "")],
    "ndarray": [np.arange(3), np.eye(2, dtype="f4"), np.array(["a", "bb"])],
    "odd ndarray": [np.array([None, "a"]), np.zeros(2, "i4,f4"), TIMES.to_numpy()],
    "mixed": ["x", 7, DAYS[0]],
    "others": [PurePosixPath("a/b"), range(3), 1j],
    "gaps": [pd.NA, pd.NaT, np.nan],
    "none": [None] * 3,
}
ARROW = {
    **{name: pa.array([1, 0, 100], name) for name in INTEGERS},
    **{name: pa.array(WORDS, name) for name in ("string", "large_string", "string_view")},
    **{name: pa.array([b"\xff", b"", b"b"], name) for name in ("binary", "binary_view")},
    **{name: pa.array(DAYS, name) for name in ("date32", "date64")},
    **{f"timestamp {unit}": pa.array(TIMES.as_unit(unit)) for unit in UNITS},
    "zoned": pa.array(TIMES, pa.timestamp("ms", "Europe/Paris")),
    "float": pa.array([0.1, 2, -3], pa.float32()),
    "bool": pa.array([True, False, True]),
    "decimal": pa.array(AMOUNTS),
    "time": pa.array(CLOCKS),
    "duration": pa.array(SPANS),
    "null": pa.nulls(3),
    "dictionary": pa.array(WORDS).dictionary_encode(),
    "ordered": pa.DictionaryArray.from_arrays(pa.array([2, 0, 1], "uint8"), WORDS, ordered=True),
    "dictionary of numbers": pa.array([2**60 + 1, 2, 3]).dictionary_encode(),
    "dictionary of dates": pa.array(DAYS).dictionary_encode(),
    "list": pa.array([[1, 200], [], [2**60 + 1, None]]),
    "list of text": pa.array([WORDS, [], ["b"]], pa.large_list(pa.string())),
    "list of times": pa.array([local(PARIS), [], [None]]),
    "list view": pa.array([[1.5], [], [2, 3]], pa.list_view(pa.float64())),
    "fixed list": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
    "struct": pa.array([{"n": 1, "l": ["a"]}, {"n": None, "l": []}, {"n": 2, "l": None}]),
    "map": pa.array([[("a", 1)], [], [("b", None)]], pa.map_(pa.string(), pa.int32())),
}
POLARS = {
    **{str(kind): pl.Series([1, 0, 100], dtype=kind) for kind in (pl.Int8, pl.UInt32, pl.Int64)},
    "Int128": pl.Series([2**100, 0, -1], dtype=pl.Int128),
    "Float32": pl.Series([0.1, 2.0, -3.0], dtype=pl.Float32),
    "Boolean": pl.Series([True, False, True]),
    "String": pl.Series(WORDS),
    "Binary": pl.Series([b"\xff", b"", b"b"]),
    "Decimal": pl.Series(AMOUNTS),
    "Date": pl.Series(DAYS),
    "Time": pl.Series(CLOCKS),
    "Duration": pl.Series(SPANS),
    "Datetime": pl.Series(local(dt.UTC)).dt.convert_time_zone("Europe/Paris"),
    "Categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "Enum": pl.Series(WORDS, dtype=pl.Enum(["unused", *WORDS[::-1]])),
    "List": pl.Series([[1, 200], [], [3, None]]),
    "List of dates": pl.Series([DAYS, [], DAYS[:1]]),
    "List of Enum": pl.Series([["a"], [], ["b", "a"]], dtype=pl.List(pl.Enum(["b", "a"]))),
    "Array": pl.Series([[1, 2], [3, 4], [5, 6]], dtype=pl.Array(pl.Int16, 2)),
    "Struct": pl.Series([{"n": 1, "t": "a"}, {"n": None, "t": "b"}, {"n": 2, "t": None}]),
    "Null": pl.Series([None] * 3),
    "Object": pl.Series([UUID(int=1), Fraction(1, 3), "a"], dtype=pl.Object),
}
TYPED = {
    **{name: pd.Series([1, 0, 100], dtype=name) for name in INTEGERS},
    **{name: pd.Series([1, 0, 100], dtype=name) for name in ("Int8", "UInt64", "Float32")},
    **{name: pd.Series([0.1, 2, -3], dtype=name) for name in ("f2", "f4", "f8", "longdouble")},
    **{name: pd.Series([True, False, True], dtype=name) for name in ("bool", "boolean")},
    **{name: pd.Series(WORDS, dtype=name) for name in ("str", "string", "string[python]")},
    **{f"naive {unit}": pd.Series(TIMES.as_unit(unit)) for unit in UNITS},
    **{f"span {unit}": pd.Series(SPANS).dt.as_unit(unit) for unit in UNITS},
    **{name: pd.Series(TIMES.tz_localize("UTC").tz_convert(zone)) for name, zone in ZONES.items()},
    "period": pd.Series(pd.period_range("2024-01", periods=3, freq="2M")),
    "interval": pd.Series(pd.interval_range(0, 3, closed="left")),
    "interval of floats": pd.Series(pd.interval_range(0.5, 3.5)),
    "interval of dates": pd.Series(pd.interval_range(pd.Timestamp("2024", tz=PARIS), periods=3)),
    "interval of spans": pd.Series(pd.interval_range(pd.Timedelta(0), periods=3)),
    "sparse": pd.Series([0, 0, 5], dtype=pd.SparseDtype("int32", 0)),
    "sparse floats": pd.Series([1.5, np.nan, 0], dtype="Sparse[float32]"),
    "sparse text": pd.Series(WORDS, dtype=pd.SparseDtype(object, "b")),
    "cut": pd.Series(pd.cut([1, 40, 70], [0, 30, 50, 99, 120])),
    "qcut": pd.Series(pd.qcut([1.5, 40, 70], 3)),
    "cut dates": pd.Series(pd.cut(pd.date_range("2024", periods=3), 3)),
    **{f"object {name}": objects(cells) for name, cells in OBJECTS.items()},
    **{f"arrow {k}": pd.Series(pd.arrays.ArrowExtensionArray(v)) for k, v in ARROW.items()},
}


def categories_of(cells):
    """Return cells as an index of categories, or None if pandas refuses them."""
    try:
        index = pd.Index(cells, dtype=cells.dtype)
        pd.CategoricalDtype(index), set(index), index.get_indexer(index)
    except (TypeError, ValueError, NotImplementedError, pd.errors.InvalidIndexError):
        return None
    return index


INDEXES = {name: index for name in TYPED if (index := categories_of(TYPED[name])) is not None}
PANDAS = TYPED | {
    f"category of {name}": pd.Series(pd.Categorical.from_codes([2, 0, 1], index, bool(at % 2)))
    for at, (name, index) in enumerate(INDEXES.items())
    if not isinstance(index, pd.CategoricalIndex)
}
# `fit` refuses a time of day in a zone, so only its packing is tested.
READABLE = {name: cells for name, cells in PANDAS.items() if name != "object zoned time"}
SAMPLES = {"pandas": READABLE, "pyarrow": ARROW, "polars": POLARS}
EVERY_SAMPLE = [(library, name) for library in SAMPLES for name in SAMPLES[library]]
ROWS = [0, 1, 2, None, 1, 0]


def arrow_rows(sample, rows):
    if sample.type in (pa.string_view(), pa.binary_view()):  # which have no `take`
        return pa.array([None if at is None else sample[at].as_py() for at in rows], sample.type)
    return sample.take(pa.array(rows, pa.int64()))


def column_of(library, name, rows):
    """Pick rows of a sample. None picks a missing cell, if the dtype has one."""
    sample = (PANDAS if library == "pandas" else SAMPLES[library])[name]
    if library == "pyarrow":
        return arrow_rows(sample, rows)
    if library == "polars":
        return sample.gather(pl.Series(rows, dtype=pl.UInt32))
    if isinstance(sample.dtype, pd.ArrowDtype):
        return pd.Series(pd.arrays.ArrowExtensionArray(arrow_rows(pa.array(sample), rows)))
    whole = sample.dtype.kind in "biu" and not hasattr(sample.array, "_mask")
    if whole or name in ("interval", "longdouble"):
        rows = [at or 0 for at in rows]
    return sample.reindex([-1 if at is None else at for at in rows]).reset_index(drop=True)


def table_of(library, names, rows):
    columns = {f"c{at}": column_of(library, name, rows) for at, name in enumerate(names)}
    columns["x"] = np.arange(len(rows)) * 0.37
    return {"pandas": pd.DataFrame, "pyarrow": pa.table, "polars": pl.DataFrame}[library](columns)


def cells_of(column):
    return [(str(cell), bool(gap)) for cell, gap in zip(column, pd.isna(column), strict=True)]


def assert_same_column(found, expected):
    if isinstance(expected.dtype, pd.CategoricalDtype):
        assert_array_equal(found.array.codes, expected.array.codes)
        assert found.dtype.ordered == expected.dtype.ordered
        categories = expected.dtype.categories
        if str(categories.dtype).startswith("dictionary"):
            categories = categories.astype(pd.ArrowDtype(categories.dtype.pyarrow_dtype.value_type))
        assert_same_column(found.dtype.categories, categories)
        return
    assert cells_of(found) == cells_of(expected)
    if isinstance(getattr(expected.dtype, "tz", None), tz.tzoffset):
        assert found.dtype == expected.array.tz_convert(dt.timezone(dt.timedelta(hours=1))).dtype
    else:
        assert found.dtype == expected.dtype


def levels_of(index):
    unnamed = index.set_names([None] * index.nlevels)
    return [unnamed.get_level_values(level) for level in range(index.nlevels)]


def assert_same_table(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        for ours, theirs in zip(found.axes, expected.axes, strict=True):
            assert (ours.names, ours.nlevels) == (theirs.names, theirs.nlevels)
            for pair in zip(levels_of(ours), levels_of(theirs), strict=True):
                assert_same_column(*pair)
        for place in range(expected.shape[1]):
            assert_same_column(found.iloc[:, place], expected.iloc[:, place])
    else:
        assert found.schema == expected.schema
        listed = "to_pylist" if isinstance(expected, pa.Table) else "to_dicts"
        assert str(getattr(found, listed)()) == str(getattr(expected, listed)())


def repacked(frame):
    """Pack a frame and unpack it, with all but its bytes passing through JSON."""
    members = []

    def refer(member):
        members.append(bytes(member))
        return {"at": len(members) - 1}

    header = json.dumps(pack_frame(frame), default=refer)
    packed = json.loads(header, object_hook=lambda d: members[d["at"]] if "at" in d else d)
    return unpack_frame(packed, len(frame)), header.encode() + b"".join(members)


def reloaded(model, folder):
    model.save(folder / "model")
    return nearkin.load(folder / "model")


def assert_same_answers(loaded, model, table):
    ask = "find" if isinstance(model, nearkin.Lookalikes) else "explain"
    for ours, theirs in zip(*(getattr(m, ask)(table[:3]) for m in (loaded, model)), strict=True):
        assert str(ours.prediction) == str(theirs.prediction)
        assert_array_equal(ours.neighbors["distance"], theirs.neighbors["distance"])
        assert_same_table(ours.rows, theirs.rows)


@pytest.mark.parametrize("name", PANDAS)
def test_a_column_keeps_its_dtype_and_cells(name):
    frame = pd.DataFrame(
        {"all": column_of("pandas", name, ROWS), "gaps": column_of("pandas", name, [None] * 6)}
    )
    found = repacked(frame)[0]
    assert_same_table(found, frame)
    assert_same_table(repacked(found)[0], frame)
    assert_same_table(pickle.loads(pickle.dumps(found)), frame)


@pytest.mark.parametrize("name", INDEXES)
def test_labels_keep_their_dtype_and_cells(name):
    index = INDEXES[name].rename(("a", DAYS[0]))
    several = pd.MultiIndex([index, [5, 6]], [[0, 1, 2], [1, -1, 0]], names=[1, 0])
    for labels in index, several, several.droplevel(0), pd.MultiIndex([index], [[2, 1, 0]]):
        frame = pd.DataFrame(np.eye(3), labels, labels)
        assert_same_table(repacked(frame)[0], frame)


@pytest.mark.parametrize(
    "name",
    [
        *("bytes", "huge", "scalars", "Decimal", "Fraction", "UUID", "date", "zoned time", "folds"),
        *("Timestamp", "timedelta", "Timedelta", "Period", "Interval", "tuple", "dict", "mixed"),
    ],
)
def test_objects_of_known_classes_come_back_as_themselves(name):
    cells = repacked(objects(OBJECTS[name]).to_frame())[0][0].tolist()
    assert (cells, repr(cells)) == (OBJECTS[name], repr(OBJECTS[name]))


@pytest.mark.parametrize("name", ["IntEnum", "text Enum", "named tuple", "Counter", "set"])
def test_a_stand_in_equals_the_value_that_it_replaces(name):
    assert repacked(objects(OBJECTS[name]).to_frame())[0][0].tolist() == OBJECTS[name]


def test_categories_that_print_alike_are_merged():
    cells = pd.Categorical.from_codes([1, -1, 0], objects([Colour.RED, "Colour.RED"]))
    assert cells_of(repacked(pd.DataFrame({"a": cells}))[0].a) == cells_of(cells)


@pytest.mark.parametrize(("library", "name"), EVERY_SAMPLE)
def test_a_model_of_each_dtype_loads_again(tmp_path, library, name):
    table = table_of(library, [name], ROWS)
    model = nearkin.Lookalikes().fit(table)
    loaded = reloaded(model, tmp_path)
    assert_same_answers(loaded, model, table)
    for row, why in enumerate(loaded.find(table, 1)):
        expected = as_frame(table)[0] if library == "pandas" else table  # less Arrow's views
        assert_same_table(why.rows, expected[row : row + 1])


@pytest.mark.parametrize(("library", "name"), EVERY_SAMPLE)
def test_a_column_of_each_dtype_is_filled_and_grows(library, name):
    table = table_of(library, [name], ROWS)
    imputer = nearkin.Imputer().fit(table)
    filled = as_frame(imputer.transform(table))[0].c0
    given = as_frame(table)[0].c0
    assert cells_of(filled[given.notna()]) == cells_of(given.dropna())
    assert filled.notna().all() or filled.isna().all()
    model = nearkin.Lookalikes().fit(table[:3]).partial_fit(table[3:4]).partial_fit(table[4:])
    found = model.remove([2]).find(table[5:], 1)[0]
    assert as_frame(found.neighbors)[0].to_numpy().tolist() == [[5, 0]]


@settings(max_examples=60)
@given(data=st.data())
def test_any_table_gives_the_same_answers_after_loading(tmp_path_factory, data):
    library = data.draw(st.sampled_from(list(SAMPLES)))
    names = data.draw(st.lists(st.sampled_from(list(SAMPLES[library])), min_size=1, max_size=3))
    rows = data.draw(st.lists(st.sampled_from([0, 1, 2, None]), min_size=5, max_size=12))
    table = table_of(library, names, rows)[data.draw(st.integers(0, 1)) :]
    if library == "pandas":
        index = INDEXES[data.draw(st.sampled_from(list(INDEXES)))]
        table.index = index[np.arange(len(table)) % 3]
        table.columns = [*[7, ("a", 1), 2.5][: len(names)], "x"]
    model = data.draw(
        st.sampled_from(
            [
                nearkin.Lookalikes(),
                nearkin.Classifier(2, learn=False),
                nearkin.Regressor(2, learn=False),
            ]
        )
    )
    model.fit(table, np.arange(len(table)) % 2)
    assert_same_answers(reloaded(model, tmp_path_factory.mktemp("any")), model, table)


@pytest.mark.parametrize(
    "name",
    [
        *("int8", "UInt64", "boolean", "string", "naive s", "zoneinfo", "span ms", "period"),
        *("cut", "cut dates", "object bytes", "object huge", "object Decimal", "object date"),
        *("object time", "object IntEnum", "arrow dictionary"),
    ],
)
def test_classes_of_any_dtype_load_again(tmp_path, name):
    table, y = pd.DataFrame({"x": np.arange(6.0)}), column_of("pandas", name, [0, 0, 1, 1, 2, 2])
    model = nearkin.Classifier(1, learn=False).fit(table, y)
    loaded = reloaded(model, tmp_path)
    assert loaded.classes_.dtype == model.classes_.dtype
    assert loaded.predict(table).tolist() == model.predict(table).tolist()


def test_a_set_prints_the_same_in_another_process():
    frame = objects([set("abcdefgh"), [frozenset("abcdefgh")]]).to_frame()
    packed = pack_frame(frame)
    for part in packed, packed["labels"]:
        part["table"] = bytes(part["table"])
    script = (
        "import ast, sys; from nearkin.files.stored_frames import unpack_frame;"
        "print(unpack_frame(ast.literal_eval(sys.stdin.read()), 2)[0].tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=repr(packed),
        text=True,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
    )
    assert printed.strip() == str(frame[0].tolist())


SECRET = "a secret that was taken out"
TEXT = pa.array(["kept", SECRET, "also kept, and longer than twelve bytes"])
HIDING = {
    "string": TEXT,
    "string_view": TEXT.cast(pa.string_view()),
    "binary_view": TEXT.cast(pa.binary_view()),
    "dictionary": TEXT.dictionary_encode(),
    "dictionary of views": pa.DictionaryArray.from_arrays([0, 1, 2], TEXT.cast(pa.string_view())),
    "list of dictionary": pa.ListArray.from_arrays([0, 1, 2, 3], TEXT.dictionary_encode()),
    "list view": pa.ListViewArray.from_arrays([0, 1, 2], [1, 1, 1], TEXT),
    "struct of views": pa.StructArray.from_arrays([TEXT.cast(pa.string_view())], ["a"]),
    "map": pa.MapArray.from_arrays([0, 1, 2, 3], TEXT, TEXT.dictionary_encode()),
    "union": pa.UnionArray.from_sparse(pa.array([0, 0, 0], pa.int8()), [TEXT]),
}


@pytest.mark.parametrize("name", HIDING)
@pytest.mark.parametrize("kept", [[0], [2], [0, 2]])
def test_rows_sliced_from_an_arrow_column_are_not_packed(name, kept):
    cells = pa.chunked_array([HIDING[name][at : at + 1] for at in kept])
    frame = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(cells)})
    found, packed = repacked(frame)
    assert cells_of(found.a) == cells_of(frame.a)
    assert b"a se" not in packed


def test_values_under_a_null_or_in_an_unused_level_are_not_packed():
    number = int.from_bytes(b"a secret", sys.byteorder)
    validity = pa.array([True, False, True]).buffers()[1]
    masked = pa.Array.from_buffers(TEXT.type, 3, [validity, *TEXT.buffers()[1:]])
    frame = pd.DataFrame(
        {
            "nullable": pd.arrays.IntegerArray(np.array([1, number, 2]), np.arange(3) == 1),
            "arrow": pd.arrays.ArrowExtensionArray(masked),
            "text": pd.array(masked, "str"),
        },
        pd.MultiIndex([TEXT.to_pylist(), [1]], [[0, 2, 2], [0, 0, 0]]),
    )
    assert b"a se" not in repacked(frame)[1]


@pytest.mark.parametrize("name", ["string_view", "dictionary", "list of dictionary"])
def test_rows_sliced_from_an_arrow_table_are_not_saved(tmp_path, name):
    whole = pa.table({"a": HIDING[name], "x": [1.0, 2, 3]})
    nearkin.Lookalikes().fit(pa.concat_tables([whole[:1], whole[2:]])).save(tmp_path / "model")
    assert b"a se" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("form", [["eval"], ["json", "V8"], ["zoned", "dateutil//no/such/zone"]])
def test_a_form_that_was_never_written_is_refused(form):
    packed = pack_frame(pd.DataFrame({"a": TIMES}))
    packed["forms"][1] = form
    with pytest.raises(ValueError, match=r"unknown form|absolute path"):
        unpack_frame(packed, 3)
