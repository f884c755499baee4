"""Survey and read all the columns of some rows.

The distinct texts of many columns are laid end to end in one array, so that a wide table takes no
more calls to Arrow than a long one. Such batches are worked on in threads.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Mask
from nearkin.files import cells as arrow
from nearkin.files.schema import forms
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.conversion import EMPTY, convert, missing_texts, missing_values, not_a
from nearkin.files.schema.inference import Survey
from nearkin.files.schema.patterns import as_mask
from nearkin.files.schema.texts import Texts
from nearkin.files.schema.typed import as_numpy, in_own_type, without_markers
from nearkin.parallel import block_slices, run_tasks

# What a string is in a format: anything, as in CSV; text, as in Parquet; or in a sheet, text or a
# number that is stored as text.
Strings = Literal["untyped", "declared", "sheet"]

_BATCH_CELLS = 1 << 17
_SAMPLED_ROWS = 2048  # which show whether a longer column repeats enough to read each text once
_WHOLE_FORMS = forms.WHOLE, forms.MARKED_WHOLE, forms.PADDED, forms.SPACED[0]
_PANDAS_TEXT = pd.StringDtype("pyarrow", np.nan)


class _Column(NamedTuple):
    name: str
    cells: pa.ChunkedArray
    typed: Any  # this and the next as `split` gives them
    texts: Any
    declared: bool
    extent: slice  # where its texts lie in the batch
    codes: Any  # each row's place in that range, or None if they are in the order of the rows
    repeats: Any  # how many rows have each place

    def spread(self, own: Any) -> Any:
        return own if self.codes is None else own.take(self.codes)


class CellError(ValueError):
    """A cell that contradicts its column's schema."""

    def __init__(self, name: str, line: int, cell: Any, problem: str) -> None:
        self.place = f"line {line}, column {name!r}: {str(cell).strip()[:40]!r}"
        super().__init__(f"{self.place} {problem}")


class Columns:
    """Some rows of a table, with the form of each cell found."""

    def __init__(self, cells: Mapping[str, pa.ChunkedArray], lines: Any, strings: Strings) -> None:
        pairs = list(cells.items())
        parts = [pairs[at] for at in block_slices(len(pairs), _BATCH_CELLS // max(len(lines), 1))]
        self._batches = run_tasks(lambda part: _Batch(part, lines, strings), parts, pa.cpu_count())

    def surveys(self, missing: Sequence[str] = ()) -> dict[str, Survey]:
        """Count each column's forms, leaving out the cells that are spelled as `missing`."""
        parts = [batch.surveys(missing) for batch in self._batches]
        return {name: survey for part in parts for name, survey in part.items()}

    def values(self, schema: Mapping[str, ColumnSchema]) -> dict[str, Any]:
        """Return an array for each column in the schema, or raise a `CellError`."""

        def read(batch: _Batch) -> dict[str, Any] | CellError:
            try:
                return batch.values(schema)
            except CellError as error:  # raised below, in the order of the columns
                return error

        values: dict[str, Any] = {}
        for part in run_tasks(read, self._batches, pa.cpu_count()):
            if isinstance(part, CellError):
                raise part
            values |= part
        return values


class _Batch:
    def __init__(self, pairs: Iterable[tuple[str, Any]], lines: Any, strings: Strings) -> None:
        self.lines, self.strings, self.columns = lines, strings, list[_Column]()
        chunks, start = [pa.array([], arrow.TEXT)], 0
        for name, cells in pairs:
            typed, texts = arrow.split(cells)
            declared = typed is None and _is_declared(texts, strings)
            codes, repeats, own = None, None, [] if texts is None else texts.chunks
            if own and len(texts) > 2 * _SAMPLED_ROWS and _repeats(texts[:_SAMPLED_ROWS]):
                coded = texts.dictionary_encode("encode").chunks  # which share one dictionary
                codes = np.concatenate([chunk.indices.to_numpy() for chunk in coded], dtype=np.intp)
                repeats = np.bincount(codes)
                own = [coded[0].dictionary]
            extent = slice(start, start := start + sum(map(len, own)))
            column = _Column(name, cells, typed, texts, declared, extent, codes, repeats)
            self.columns.append(column)
            chunks += own
        self.given = pa.concat_arrays(chunks)
        self.texts = Texts.of(self.given)

    def surveys(self, missing: Sequence[str]) -> dict[str, Survey]:
        texts, surveys = self.texts, {}
        # A text's key gives its label and its form. Those that are spelled as missing get the last.
        skipped = len(texts.label_names) * len(forms.FORMS)
        keys = texts.labels * len(forms.FORMS) + texts.forms if texts.labels.any() else texts.forms
        keys = np.where(texts.spelled_as(missing), np.int64(skipped), keys) if missing else keys
        for column in self.columns:
            survey = surveys[column.name] = Survey(declared=column.declared)
            totals = np.bincount(keys[column.extent], column.repeats)[:skipped]
            for key in totals.nonzero()[0].tolist():
                label, form = divmod(key, len(forms.FORMS))
                survey.counts[forms.FORMS[form], texts.label_names[label]] = int(totals[key])
            if column.typed is not None:
                count = len(column.typed) - column.typed.null_count
                survey.typed[arrow.kind_of(column.typed.type)] = count
        return surveys

    def values(self, schema: Mapping[str, ColumnSchema]) -> dict[str, Any]:
        alike: dict[ColumnSchema, list[_Column]] = {}
        for column in self.columns:
            if column.name in schema:
                alike.setdefault(schema[column.name], []).append(column)
        values: dict[str, Any] = {}
        for own, columns in alike.items():
            rows = np.concatenate([np.r_[each.extent] for each in columns])
            ends = np.cumsum([each.extent.stop - each.extent.start for each in columns]).tolist()
            extents = map(slice, [0, *ends], ends)
            read = self._reader(self.texts.take(rows), own)
            values |= {
                each.name: read(each, extent)
                for each, extent in zip(columns, extents, strict=False)
            }
        return {each.name: values[each.name] for each in self.columns if each.name in values}

    def _reader(self, texts: Texts, schema: ColumnSchema) -> Callable[[_Column, slice], Any]:
        """Read the texts of some columns, and return what makes one column's values of them."""
        markers = Texts.of(pa.array(schema.missing, arrow.TEXT)) if schema.missing else None
        if schema.kind == "other":
            return lambda column, _: in_own_type(column.cells, markers)
        if schema.kind == "text":
            missing, named = missing_texts(texts, schema)
            trimmed = pc.if_else(missing, None, texts.trimmed) if missing.any() else texts.trimmed

            def read_text(column: _Column, extent: slice) -> Any:
                given, own = self.given[column.extent], trimmed[extent]
                if column.declared:
                    own = pc.if_else(named[extent], None, given) if named[extent].any() else given
                return _texts(column, None if own.equals(given) else own, markers)

            return read_text
        values, problems = convert(texts, schema)
        if markers is not None and schema.kind != "boolean":  # where 0 does not stand for false
            values[np.isin(values, missing_values(markers, schema))] = EMPTY[schema.kind]
        whole = texts.where(lambda form: form in _WHOLE_FORMS)
        whole &= ~texts.labelled(lambda unit: unit == "%") & (values == values)
        if integral := schema.kind == "number" and whole.any():
            whole &= np.abs(values) < 2**53

        def read(column: _Column, extent: slice) -> Any:
            if problems:
                self._refuse(column, [(column.spread(at[extent]), why) for at, why in problems])
            own = values[extent]
            if column.typed is not None:
                return self._with_typed(column, column.spread(own), schema, markers)
            if integral and whole[extent].all():
                own = own.astype(np.int64)
            return _finished(column.spread(own), schema)

        return read

    def _with_typed(self, column: _Column, read: Any, schema: ColumnSchema, markers: Any) -> Any:
        """Join a column's typed cells with the values that were `read` from its texts."""
        typed = column.typed
        if pa.types.is_dictionary(typed.type):
            decoded = typed.cast(typed.type.value_type)
            batch = _Batch([(column.name, decoded)], self.lines, self.strings)
            return batch.values({column.name: schema})[column.name]
        if arrow.kind_of(typed.type) == "other":  # such as periods, which a model can read as dates
            return in_own_type(typed, markers)
        typed = without_markers(arrow.in_usual_type(typed), markers)
        kinds = {arrow.kind_of(typed.type), schema.kind}
        if len(kinds) > 1 and kinds != {"number", "boolean"}:
            present = ~as_mask(typed.is_null(nan_is_null=True))
            self._refuse(column, [(present, not_a(schema.kind))])
            typed = pa.nulls(len(typed), pa.from_numpy_dtype(read.dtype))
        if column.texts is not None and (read == read).any():
            values = np.where(read == read, read, as_numpy(typed, read.dtype))
        elif typed.null_count == 0 or (self.strings == "declared" and schema.kind != "boolean"):
            return in_own_type(typed)
        else:
            values = as_numpy(typed, read.dtype)
        if schema.kind == "number" and self.strings == "sheet" and arrow.fit_integers(values):
            return values.astype(np.int64)
        return _finished(values, schema)

    def _refuse(self, column: _Column, problems: list[tuple[Mask, str]]) -> None:
        if firsts := [(int(marked.argmax()), why) for marked, why in problems if marked.any()]:
            row, why = min(firsts)
            (cell,) = arrow.spelled(column.cells[row : row + 1]).to_pylist()
            raise CellError(column.name, self.lines[row], cell, why)


def _repeats(sample: pa.ChunkedArray) -> bool:
    return len(sample.unique()) < 0.8 * len(sample)


def _is_declared(texts: Any, strings: Strings) -> bool:
    """In a sheet, text that tells 1.1 from 1.10 is not a number that is stored as text."""
    if strings != "sheet":
        return strings == "declared"
    dotted = texts.filter(pc.match_substring(texts, ".")).unique()
    return len(pc.ascii_rtrim(dotted, "0").unique()) < len(dotted)


def _finished(values: Any, schema: ColumnSchema) -> Any:
    if schema.kind == "boolean":
        missing = np.isnan(values)
        return pd.arrays.BooleanArray(values == 1, missing) if missing.any() else values == 1
    return pd.array(values).tz_localize("UTC") if schema.zoned else values


def _texts(column: _Column, trimmed: pa.Array | None, markers: Texts | None) -> Any:
    """Return a column as text. `trimmed` is None if it is the same as the column's own texts."""
    texts = column.texts if trimmed is None else column.spread(trimmed)
    if column.typed is not None:
        if pa.types.is_dictionary(column.typed.type):
            return in_own_type(column.cells, markers)
        spelled = arrow.spelled(without_markers(column.typed, markers))
        texts = spelled if column.texts is None else pc.coalesce(spelled, texts)
    return pd.arrays.ArrowStringArray(texts, dtype=_PANDAS_TEXT)
