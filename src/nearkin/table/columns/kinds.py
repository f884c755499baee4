"""One class for each kind of column.

A column in use reads each cell as one float, its *value*, the same way in training and in
queries, and whatever the other cells of the batch are. It also names the features that those
values give.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from nearkin.arrays import Floats, Longs, Mask
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.search import LARGEST_VALUE
from nearkin.table.columns.cells import (
    as_numbers,
    as_seconds,
    as_timestamps,
    distinct,
    is_blank,
    number_text,
    spelling,
    without_type,
)
from nearkin.table.columns.features import PLACE_AXES, Feature
from nearkin.table.columns.text import TextCells
from nearkin.table.frames import listed

AS_ASKED = "as asked"
FEWEST_TO_JUDGE = 10  # cells or distinct values; a pattern in fewer may well be an accident


@dataclass(frozen=True)
class Column:
    """What is done with one of the user's columns, and a note that says why."""

    name: Any
    note: str = ""
    kind: ClassVar[str]


class Ignored(Column):
    """Kept for display, but no part of the distance."""

    kind = "ignored"


@dataclass(frozen=True)
class Constant(Ignored):
    """Has one value in the stored rows, so tells none apart. Another value is unfamiliar."""

    note: str = "constant"


class Groups(Column):
    """Says which rows belong together, such as one customer's. It is no feature."""

    kind = "groups"


class IgnoredGroups(Groups):
    """A repeating identifier that the user ignores. Its rows belong together all the same."""

    kind = "ignored"


class UsedColumn(Column):
    """A column that is part of the distance."""

    def read(self, cells: pd.Series) -> Floats:
        """Return each cell's value."""
        raise NotImplementedError

    def missing(self, cells: pd.Series, values: Floats) -> Mask:
        return np.isnan(values)

    def features(self, positions: Mapping[Any, int]) -> list[Feature]:
        """List the features that it may give. `positions` numbers the columns in use, by name."""
        return [Feature(positions[self.name], part) for part in ("value", "missing")]

    def text(self, value: float) -> str:
        """Spell a value for people."""
        return number_text(value)

    def updated_for(self, cells: pd.Series) -> Self:
        """Return the column for these stored cells, after rows were added or removed."""
        return self


UsedColumns = Sequence[UsedColumn]


@dataclass(frozen=True)
class Quantity(UsedColumn):
    """A column whose values are amounts. NaN is missing, and so is text that cannot be read."""

    from_text: bool = False  # whether its training cells were text, where odd ones are expected
    strict: bool = False  # whether text that cannot be read is an error instead
    schema: ColumnSchema | None = None  # how text is written; if None, as Python writes it
    schema_kind: ClassVar[str] = "number"  # what the file reader calls such a column

    def parse(self, cells: pd.Series) -> Floats:
        """Return each cell's amount, or NaN. Text is read under the schema, if there is one."""
        parser = as_seconds if self.schema_kind == "duration" else as_numbers
        if self.schema is None or cells.dtype.kind in "biufm":
            return parser(cells)
        return TextCells.of(cells).read(self.schema, parser)

    def read(self, cells: pd.Series) -> Floats:
        values = self.parse(cells)
        if (huge := np.abs(values) > LARGEST_VALUE).any():
            raise self._error(cells, huge, "infinite or too large")
        unread = np.isnan(values)
        if self.from_text or cells.dtype.kind in "biuf" or not unread.any():
            return values
        unread[unread] = ~is_blank(cells[unread])
        wrong_column = unread.sum() >= FEWEST_TO_JUDGE and np.isnan(values).all()
        if not (self.strict or wrong_column):
            unread[unread] = [not isinstance(cell, str) for cell in cells[unread]]
        if unread.any():
            raise self._error(cells, unread, f"not a {self.kind}")
        return values

    def updated_for(self, cells: pd.Series) -> Self:
        return replace(self, note=self._text_note(cells)) if self.from_text else self

    def _text_note(self, cells: pd.Series) -> str:
        unread = distinct(cells[np.isnan(self.parse(cells))])[1]
        odd = sorted({spelling(cell, cased=False) for cell in unread} - {""})
        return f"text read as {self.kind}s" + (f"; {listed(odd)} taken as missing" if odd else "")

    def _error(self, cells: pd.Series, marked: Mask, problem: str) -> ValueError:
        row = [int(marked.argmax())]
        return ValueError(
            f"Column {self.name!r} has {listed(cells.iloc[row].astype(str))} in row "
            f"{listed(cells.index[row])}, which is {problem}."
        )


class Number(Quantity):
    kind = "number"

    def as_cells(self, values: Floats, stored: pd.Series) -> Floats:
        """Undo `read`, for numbers that are to stand among the `stored` cells."""
        return values


class BooleanColumn(Number):
    kind = schema_kind = "boolean"


@dataclass(frozen=True)
class Coordinate(Number):
    """Half of a place on the globe, in degrees. Without its partner, it is a plain number."""

    partner: Any = None


class Latitude(Coordinate):
    kind = "latitude"

    def features(self, positions: Mapping[Any, int]) -> list[Feature]:
        if self.partner not in positions:
            return super().features(positions)
        return [Feature(positions[self.name], "missing")]  # the longitude gives the place


@dataclass(frozen=True)
class Longitude(Coordinate):
    """Values are within 180 degrees of a central meridian, so the antimeridian splits no region."""

    kind = "longitude"
    meridian: float = 0.0

    def parse(self, cells: pd.Series) -> Floats:
        degrees = super().parse(cells)
        possible = np.abs(degrees) <= 360  # the rest stay as they are, and so are unfamiliar
        turns = np.floor((np.where(possible, degrees - self.meridian, 0) + 180) / 360)
        return degrees - 360 * turns

    def features(self, positions: Mapping[Any, int]) -> list[Feature]:
        if self.partner not in positions:
            return super().features(positions)
        own, latitude = positions[self.name], positions[self.partner]
        axes = [Feature(own, part, other=latitude, meridian=self.meridian) for part in PLACE_AXES]
        return [*axes, Feature(own, "missing")]

    def as_cells(self, values: Floats, stored: pd.Series) -> Floats:
        lowest = 0 if (as_numbers(stored) > 180).any() else -180
        return values - 360 * np.floor((values - lowest) / 360)

    def text(self, value: float) -> str:
        return number_text((value + 180) % 360 - 180 if abs(value) <= 360 else value)


class Duration(Quantity):
    kind = schema_kind = "duration"

    def text(self, value: float) -> str:
        return str(pd.Timedelta(int(value), "s")).removeprefix("0 days ")


class TimeOfDay(Duration):
    kind = "time"


@dataclass(frozen=True)
class Date(Quantity):
    """Dates, timestamps or periods, as seconds since 1970."""

    kind = schema_kind = "date"
    zoned: bool | None = None  # whether its times have a zone; if unknown, either is taken

    def timestamps(self, cells: pd.Series) -> tuple[Floats, Mask]:
        """Return seconds since 1970, or NaN; and which cells have a time zone."""
        if self.schema is None or cells.dtype.kind == "M":
            return as_timestamps(cells)
        return TextCells.of(cells).timestamps(self.schema)

    def parse(self, cells: pd.Series) -> Floats:
        seconds, zoned = self.timestamps(cells)
        if self.zoned is None or not (unlike := (zoned != self.zoned) & ~np.isnan(seconds)).any():
            return seconds
        if self.zoned:
            problem = "without a time zone, where others have one. Give it its zone"
        else:
            problem = "in a time zone, where others have none. Make it local time without a zone"
        raise self._error(cells, unlike, f"{problem}, as `Series.dt.tz_localize` does")

    def features(self, positions: Mapping[Any, int]) -> list[Feature]:
        cycles = [Feature(positions[self.name], part) for part in ("hour", "weekday", "season")]
        return super().features(positions) + cycles

    def text(self, value: float) -> str:
        return str(np.datetime64(int(value), "s")).replace("T", " ").removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Levelled(UsedColumn):
    """A column whose values are positions in a list of levels."""

    levels: tuple[str, ...] = ()
    cased: bool = False  # whether letter case tells levels apart
    from_text: bool = False  # whether the levels were strings

    def locate(self, cells: pd.Series) -> Longs:
        """Return each cell's position among the levels, or -1.

        A level matches across dtypes, so that `True`, `1.0` and "1" are one. Two strings match
        only by their spelling, so that "1.10" and "1.1" are two.
        """
        codes, uniques = distinct(cells)
        spelled = [*(spelling(cell, self.cased) for cell in uniques), ""]
        found = pd.Index(self.levels, dtype=object).get_indexer(pd.Index(spelled, dtype=object))
        retried = [
            code
            for code in np.flatnonzero(found[:-1] < 0)
            if not (self.from_text and isinstance(uniques[code], str))
        ]
        if retried:
            keys = [without_type(level) for level in self.levels]
            counts = Counter(keys)
            unambiguous = {key: position for position, key in enumerate(keys) if counts[key] == 1}
            found[retried] = [unambiguous.get(without_type(spelled[code]), -1) for code in retried]
        return found[codes]

    def missing(self, cells: pd.Series, values: Floats) -> Mask:
        return is_blank(cells)

    def text(self, value: float) -> str:
        return self.levels[int(value)]

    def _spelled(self, cells: pd.Series) -> set[str]:
        blank = {""} if cells.isna().any() else set()
        return {spelling(cell, self.cased) for cell in distinct(cells)[1]} | blank


class Category(Levelled):
    """Levels in no order. Missing is the level "", and an unseen level has the value -1."""

    kind = "category"

    def read(self, cells: pd.Series) -> Floats:
        return self.locate(cells).astype(np.float64)

    def features(self, positions: Mapping[Any, int]) -> list[Feature]:
        return [Feature(positions[self.name], "level")]

    def updated_for(self, cells: pd.Series) -> Self:
        found = self.locate(cells)
        kept = [self.levels[position] for position in np.unique(found[found >= 0])]
        note = AS_ASKED if self.note.startswith(AS_ASKED) else ""
        new = sorted(self._spelled(cells[found < 0]))
        return replace(self, levels=(*kept, *new), note=note).with_spelling_note(cells)

    def with_spelling_note(self, cells: pd.Series) -> Self:
        """Add to the note which spellings were merged, or that none are."""
        if self.cased:
            note = "letter case tells levels apart"
        else:
            variants: dict[str, set[str]] = {}
            for cell in distinct(cells)[1]:
                variants.setdefault(spelling(cell, cased=False), set()).add(str(cell))
            merged = sorted("/".join(sorted(each)) for each in variants.values() if len(each) > 1)
            note = f"merged {listed(merged)}" if merged else ""
        return replace(self, note="; ".join(filter(None, [self.note, note])))


class Ordered(Levelled):
    """Levels in an order. The value is the rank, and an unseen level is missing."""

    kind = "ordered"

    def read(self, cells: pd.Series) -> Floats:
        found = self.locate(cells)
        return np.where(found < 0, np.nan, found)

    def updated_for(self, cells: pd.Series) -> Self:
        if unseen := sorted(self._spelled(cells[self.locate(cells) < 0]) - {""}):
            raise ValueError(
                f"Column {self.name!r} has no place in its order for {listed(unseen)}. Fit again."
            )
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            return self
        declared = set(self.locate(pd.Series(cells.cat.categories.array, dtype=object)).tolist())
        # A level that has gone keeps its rank, under a name that no cell can have.
        levels = [each if rank in declared else f" {rank}" for rank, each in enumerate(self.levels)]
        return replace(self, levels=tuple(levels))


def in_use(columns: Sequence[Column]) -> list[UsedColumn]:
    return [column for column in columns if isinstance(column, UsedColumn)]


def read_columns(columns: UsedColumns, frame: pd.DataFrame) -> Floats:
    """Return rows x columns, with each column kept together in memory."""
    if absent := [column.name for column in columns if column.name not in frame.columns]:
        raise ValueError(f"The table lacks these training columns: {listed(absent)}.")
    values = np.empty((len(columns), len(frame)))
    for position, column in enumerate(columns):
        values[position] = column.read(frame[column.name])
    return values.T
