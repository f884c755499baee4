"""Read numbers, dates and durations that a frame holds as text, as the file reader reads them."""

import datetime
from collections.abc import Callable
from dataclasses import replace
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.arrays import Floats, Longs, Mask
from nearkin.files.cells import TEXT
from nearkin.files.options import Options
from nearkin.files.schema.batches import Columns
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.conversion import convert
from nearkin.files.schema.inference import gather_evidence, judge, settle
from nearkin.files.schema.texts import ZONE, Texts
from nearkin.table.columns.cells import as_timestamps, distinct, unpacked

MOST_UNREAD = 0.1  # of a column's cells: room for typos and notes, but not for a column of codes
_TYPED = {"number": Number, "date": datetime.date, "duration": datetime.timedelta}


class TextCells(NamedTuple):
    """A column's cells, as its distinct strings and its other cells."""

    cells: pd.Series
    codes: Longs  # each cell's position among the `texts`, or -1
    texts: pa.Array

    @classmethod
    def of(cls, cells: pd.Series) -> "TextCells":
        codes, uniques = distinct(cells)
        strings = np.array([*(isinstance(cell, str) for cell in uniques), False])
        codes_among_strings = np.where(strings, np.cumsum(strings) - 1, -1)
        encoded = [cell.encode(errors="replace") for cell in uniques if isinstance(cell, str)]
        return cls(unpacked(cells), codes_among_strings[codes], pa.array(encoded, TEXT))

    def schema(self) -> ColumnSchema | None:
        """Return how nearly all of the cells are written, or None if they are text."""
        column = pa.chunked_array([self.texts.take(self.codes[self.codes >= 0])])
        survey = Columns({"": column}, range(len(column)), "untyped").surveys()[""]
        for cell in self.cells[self.codes < 0].dropna().tolist():
            if kind := next((kind for kind, of in _TYPED.items() if isinstance(cell, of)), None):
                survey.typed[kind] += 1
        if (kind := judge(survey, MOST_UNREAD, months=True).kind) == "text":
            return None
        schema = settle(ColumnSchema(kind), survey, Options(), gather_evidence([(survey, kind)]))
        if kind == "number" and not survey.tally(kind, lambda form, _: form.doubtful):
            return replace(schema, decimal=schema.decimal or ".")
        return replace(schema, zoned=None)  # the model's own message about zones suits a frame

    def read(self, schema: ColumnSchema, read_typed: Callable[[pd.Series], Floats]) -> Floats:
        """Return numbers, or seconds; and NaN for text that does not fit the schema."""
        values = self._values(Texts.of(self.texts), schema)
        if (typed := self._typed()).any():
            values[typed] = read_typed(self.cells[typed])
        return values

    def timestamps(self, schema: ColumnSchema) -> tuple[Floats, Mask]:
        """Return what `as_timestamps` does, with the texts read under the schema."""
        texts = Texts.of(self.texts)
        seconds = self._values(texts, schema)
        zoned = np.append(texts.labelled(ZONE.__eq__), False)[self.codes]
        if (typed := self._typed()).any():
            seconds[typed], zoned[typed] = as_timestamps(self.cells[typed])
        return seconds, zoned

    def _values(self, texts: Texts, schema: ColumnSchema) -> Floats:
        values = convert(texts, schema).values
        if values.dtype.kind in "mM":
            values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
        return np.append(values, np.nan)[self.codes]

    def _typed(self) -> Mask:
        return (self.codes < 0) & self.cells.notna().to_numpy()
