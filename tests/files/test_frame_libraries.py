"""Polars and Arrow tables are read cell by cell, and go back in types that hold their values."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nearkin
from nearkin.table.frames import as_frame

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")

NOON = dt.datetime(2024, 1, 1, 12)


def filled(stored, batch):
    """Fill the last cell of `batch` from a table whose last rows have the second stored value."""
    make = pl.DataFrame if isinstance(batch, pl.Series) else pa.table
    train = make({"x": np.r_[0:10, 50:60] + 0.5, "a": [stored[0]] * 10 + [stored[1]] * 10})
    imputer = nearkin.Imputer(3).fit(train)
    return imputer.transform(make({"x": [55.0] * len(batch), "a": batch}))["a"]


@pytest.mark.parametrize(
    ("stored", "batch", "dtype"),
    [
        (["small", "big"], pl.Series([None]), pl.String),
        ([1, 2], pl.Series([None]), pl.Int64),
        ([False, True], pl.Series([None]), pl.Boolean),
        ([dt.date(2020, 1, 1), NOON.date()], pl.Series([None]), pl.Date),
        ([[1], [2, 3]], pl.Series([None]), pl.List(pl.Int64)),
        ([1.0, 2.0], pl.Series([1, None], dtype=pl.Int8), pl.Int8),
        ([1.0, 2.5], pl.Series([1, None], dtype=pl.Int8), pl.Float64),
        ([1.0, 2.5], pl.Series([1, None], dtype=pl.Int64), pl.Float64),
        ([1.0, 2.5], pl.Series([1, None], dtype=pl.Int128), pl.Float64),
        ([1, 300], pl.Series([1, None], dtype=pl.Int8), pl.Int64),
        ([1, -2], pl.Series([1, None], dtype=pl.UInt64), pl.Int64),
        ([1.0, 0.5], pl.Series([None], dtype=pl.Boolean), pl.Float64),
        ([1.0, 2.5], pl.Series([1, None], dtype=pl.Float32), pl.Float32),
        ([dt.datetime(2020, 1, 1), NOON], pl.Series([None], dtype=pl.Date), pl.Datetime("us")),
        (["a", "b"], pl.Series(["a", None], dtype=pl.Enum(["b", "a"])), pl.Enum(["b", "a"])),
        (["a", "b"], pl.Series(["a", None], dtype=pl.Enum(["a"])), pl.Categorical),
        (["a", "b"], pl.Series([None], dtype=pl.Categorical), pl.Categorical),
        (["a", "b"], pl.Series([None], dtype=pl.Float64), pl.String),
    ],
)
def test_a_filled_polars_column_keeps_its_type_if_that_holds_the_value(stored, batch, dtype):
    cells = filled(stored, batch)
    assert (cells.dtype, cells.to_list()) == (dtype, [*batch[:-1], stored[1]])


@pytest.mark.parametrize(
    ("stored", "batch", "kind"),
    [
        ([1.0, 2.5], pa.nulls(1), pa.float64()),
        ([1.0, 2.5], pa.array([1, None], pa.int32()), pa.float64()),
        ([1.0, 2.5], pa.array([Decimal("1.0"), None]), pa.decimal128(2, 1)),
        ([1.0, 2.25], pa.array([Decimal("1.0"), None]), pa.float64()),
        (["a", "b"], pa.array(["a", None], pa.string_view()), pa.string_view()),
        (["a", "b"], pa.array(["a", None]).dictionary_encode(), pa.dictionary("int32", "string")),
    ],
)
def test_a_filled_arrow_column_keeps_its_type_if_that_holds_the_value(stored, batch, kind):
    cells = filled(stored, batch)
    assert (cells.type, cells.to_pylist()) == (kind, [*batch[:-1].to_pylist(), stored[1]])


def test_a_dictionary_that_outgrows_its_codes_gets_wider_ones():
    frame, origin = as_frame(pa.table({"a": pa.array(["x"], pa.dictionary("int8", "string"))}))
    frame = pd.DataFrame({"a": pd.Categorical(map(str, range(200)))})
    assert origin.rows(frame)["a"].to_pylist() == frame.a.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([20240101, None], pa.int32()),
        pa.array([200, None], pa.uint8()),
        pa.array([2**60 + 1, None]),
        pa.array([2**60 + 1, None]).dictionary_encode(),
        pa.array([True, None]),
        pa.array([[1, 200], [None]]),
        pa.array([[[1], [2]], [[None]]]),
        pa.array([{"n": 1, "t": "a"}, {"n": None, "t": "b"}]),
        pa.array([{"n": 1}, None]),
        pa.array([[("a", 1)], [("a", None)]], pa.map_(pa.string(), pa.int64())),
    ],
    ids=lambda cells: str(cells.type),
)
def test_a_null_in_another_row_does_not_change_how_a_cell_reads(cells):
    alone = pa.array(cells[:1].to_pylist(), cells.type)
    first, second = (as_frame(pa.table({"a": each}))[0].a.iloc[0] for each in (alone, cells))
    assert str(first) == str(second)


@pytest.mark.parametrize(
    "table",
    [
        [[2**60 + 1, "a"], [np.nan, "b"]],
        [[2**60 + 1, "a"], [0.5, "b"]],
        np.ma.array([[2**60 + 1], [0]], mask=[[False], [True]]),
    ],
)
def test_another_row_does_not_round_an_integer_in_an_array(table):
    assert str(as_frame(table)[0].iloc[0, 0]) == str(2**60 + 1)


def test_a_date_written_as_an_integer_is_read_beside_a_null():
    table = pl.DataFrame({"day": pl.Series([20240101, 20240301, None], dtype=pl.Int32)})
    model = nearkin.Lookalikes(columns={"day": "date"}).fit(table[:2])
    assert model.find(table, 1)[1].neighbors.rows() == [(1, 0.0)]


def test_a_dictionary_may_have_null_and_repeated_values():
    cells = pa.DictionaryArray.from_arrays([2, 1, 0, 3], ["a", None, "a", "b"])
    frame, origin = as_frame(pa.table({"a": cells}))
    assert origin.rows(frame)["a"].to_pylist() == ["a", None, "a", "b"]


def test_polars_objects_are_read_as_themselves_and_not_as_addresses():
    table = pl.DataFrame({"a": pl.Series([Decimal(1), "b"], dtype=pl.Object)})
    assert as_frame(table)[0].a.tolist() == [Decimal(1), "b"]


def test_donors_that_arrow_cannot_hold_are_shown_as_text():
    cells = pl.Series([Decimal(1), "b", None], dtype=pl.Object)
    table = pl.DataFrame({"a": cells, "x": [1.0, 2.0, 3.0]})
    assert set(nearkin.Imputer(2).fit(table).donors(table, 2, "a")["value"]) == {"1", "b"}
