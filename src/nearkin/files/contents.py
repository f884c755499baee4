"""Tell what each column of cells holds, and read it so."""

import datetime
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.files import dates, numerals
from nearkin.files.numerals import matches
from nearkin.files.options import Options, Say, option
from nearkin.files.text import name_key

_MISSING = {"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "nat", r"\n"}
# These also stand for a missing number or date, but may be real levels of a category.
_NO_VALUE = {"-", "--", "\u2013", "\u2014", ".", "..", "none", "missing", "unknown"}
_REGIONS = {"EU", "EMEA", "APAC", "LATAM"}
_FEW_BAD = 0.05


class Reading(NamedTuple):
    """How a column was read, so that more of it can be read the same way."""

    kind: str  # "text", "number", "boolean", "date" or "time"
    convention: str | None = None  # the decimal mark, or the order in dates, if it showed one
    keeps_na: bool = False  # whether `NA` is a code, as it is for Namibia
    typical: float | None = None  # the size of its numbers, which tells 45% from 0.45
    unit: str | None = None  # that followed its numbers


class _Cells:
    """A column's distinct cells: the texts, and those that their format has already typed."""

    def __init__(
        self, name: str, cells: pd.Series, options: Options, known: Reading | None
    ) -> None:
        self.name, self.lines = name, cells.index
        if pd.api.types.infer_dtype(cells) != "string":
            cells = cells.map(_as_scalar)
        self.codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        self.given = np.asarray(distinct, object)
        self.typed = np.array([not isinstance(cell, str) for cell in self.given], bool)
        texts = pd.Series(np.where(self.typed, "", self.given), dtype="string[pyarrow]")
        self.texts, self.counts = texts.str.strip(), np.bincount(self.codes, minlength=len(texts))
        self.lower = self.texts.str.lower()
        markers = _MISSING | {marker.strip().lower() for marker in options.missing}
        self.missing = self.lower.isin(markers).to_numpy(bool) & ~self.typed
        self.valued = ~self.missing & ~self.lower.isin(_NO_VALUE).to_numpy(bool)
        self.unit = known.unit if known else numerals.common_unit(self.texts[self.valued])
        self.amounts = (
            self.texts.str.removesuffix(self.unit).str.rstrip() if self.unit else self.texts
        )
        self.survey = numerals.survey(self.amounts)
        dated = np.array([isinstance(cell, datetime.date) for cell in self.given[self.typed]], bool)
        self.kinds = {
            "number": self.survey.numeric | self.typed,
            "date": dates.look_like_dates(self.texts),
            "boolean": self.lower.isin(["true", "false"]).to_numpy(bool),
            "time": matches(self.texts, dates.TIME),
        }
        self.kinds["date"] = self.kinds["date"].copy()
        self.kinds["number"][self.typed], self.kinds["date"][self.typed] = ~dated, dated

    def error(self, marked: Any, problem: str) -> ValueError:
        row = int(marked[self.codes].argmax())
        cell = str(self.given[self.codes[row]]).strip()[:40]
        return ValueError(f"line {self.lines[row]}, column {self.name!r}: {cell!r} {problem}")

    def spread(self, values: Any) -> pd.Series:
        return pd.Series(values.take(self.codes), self.lines)


def _as_scalar(cell: Any) -> Any:
    """Keep text, numbers and dates. The rest, whole numbers too, become the text that they show."""
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    if isinstance(cell, float) and not cell.is_integer():
        return cell
    return (
        cell
        if isinstance(cell, datetime.date)
        else str(int(cell) if isinstance(cell, float) else cell)
    )


def read_contents(
    cells: pd.DataFrame,
    options: Options,
    say: Say,
    delimiter: str,
    known: Mapping[str, Reading],
    shown: set[str],
) -> tuple[pd.DataFrame, dict[str, Reading]]:
    """Read the columns, as `known` says where it does.

    `shown` gathers the decimal marks and date orders that this file has shown beyond doubt.
    """
    columns = {
        name: _Cells(name, own, options, known.get(name))
        for name, own in cells.items()
        if own.dtype == object or isinstance(own.dtype, pd.StringDtype)
    }
    as_text = set(map(name_key, options.text))
    readings = {
        name: known.get(name) or _judge(column, say, as_text=name_key(name) in as_text)
        for name, column in columns.items()
    }
    evidence = {name: _evidence(columns[name], reading.kind) for name, reading in readings.items()}
    shown.update(filter(None, evidence.values()))
    values = dict(cells.items())
    for name, column in columns.items():
        reading = readings[name]
        if reading.kind == "text":
            absent = column.missing & ~(reading.keeps_na & (column.texts == "NA").to_numpy(bool))
            texts = column.texts.mask(
                column.typed, pd.Series(column.given, dtype=object).astype(str)
            )
            values[name] = (
                column.spread(texts.mask(absent).array).astype("str").mask(absent[column.codes])
            )
            continue
        if (odd := column.valued & ~column.kinds[reading.kind]).any():
            raise column.error(odd, _not_a(reading.kind))
        pair = (".", ",") if reading.kind == "number" else ("dmy", "mdy")
        asked = options.decimal if reading.kind == "number" else options.dates
        elsewhere = (shown & set(pair)).pop() if len(shown & set(pair)) == 1 else None
        convention = asked or evidence[name] or elsewhere or reading.convention
        values[name], readings[name] = _READERS[reading.kind](
            column, reading._replace(convention=convention), delimiter
        )
    return pd.DataFrame(values, cells.index), readings


def _not_a(kind: str) -> str:
    fixes = option("missing", "VALUE"), option("text", "COLUMN")
    return f"is not a {kind}, as the rest of its column is. Mend it, or use {' or '.join(fixes)}."


def _judge(column: _Cells, say: Say, *, as_text: bool) -> Reading:
    levels = column.texts[~column.missing]
    codes = matches(levels, "[A-Z]{2}") & ~levels.isin(["NO", "OK"]).to_numpy(bool)
    text = Reading(
        "text", keeps_na=bool(codes.sum() > len(codes) / 2 or levels.isin(_REGIONS).any())
    )
    # Leading zeros, or more digits than a float holds, mark an identifier.
    if as_text or matches(levels, "0[0-9]+|[0-9]{16,}").any():
        return text
    present = column.counts[column.valued].sum()
    for kind, fitting in column.kinds.items():
        odd = column.valued & ~fitting
        bad, good = column.counts[odd].sum(), int((column.valued & fitting).sum())
        if bad == 0 and (present or column.missing.all()):
            return Reading(kind, unit=column.unit)
        if 2 * bad < present and kind in ("number", "date"):
            if bad <= max(1, _FEW_BAD * present) or (odd.sum() == 1 and good >= 10):
                raise column.error(odd, _not_a(kind))
            problem = f"and {bad - 1:,} more are not {kind}s, so it is read as text."
            say(str(column.error(odd, problem)))
    return text


def _evidence(column: _Cells, kind: str) -> str | None:
    if kind not in ("number", "date"):
        return None
    votes = (
        column.survey.votes()
        if kind == "number"
        else {order: int(marked.sum()) for order, marked in dates.orders(column.texts)[0].items()}
    )
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _numbers(column: _Cells, reading: Reading, delimiter: str) -> tuple[pd.Series, Reading]:
    written, mark = column.valued & ~column.typed, reading.convention
    doubtful = column.survey.ambiguous()
    if delimiter != ";":  # where 1.234 is ordinary
        doubtful = doubtful & matches(column.texts, ".*,.*")
    if mark is None and doubtful.any():
        raise column.error(
            doubtful,
            "may have a decimal mark or a thousands separator. Name the decimal mark with "
            f"{option('decimal', '. or ,')}.",
        )
    if (odd := written & ~column.survey.fits[mark or "."]).any():
        raise column.error(odd, f"does not fit the decimal mark {mark!r} that other numbers have.")
    if len(signs := numerals.currencies(column.texts[written])) > 1:
        second = column.texts.str.contains(signs[1], regex=False).to_numpy(bool)
        raise column.error(second, f"is in another currency than others, which have {signs[0]}.")
    values = np.full(len(written), np.nan)
    values[written] = numerals.values_of(column.amounts[written], mark or ".")
    values[column.typed] = column.given[column.typed].astype(float)
    percent = matches(column.texts, ".*%.*")
    typical = _typical(values[~percent]) or reading.typical
    if typical and _typical(values[percent]) > 10 * typical:  # among fractions, 45% is 0.45
        values[percent] /= 100
    whole = column.valued.all() and not (column.survey.marked | column.typed).any()
    whole = whole and bool(((values % 1 == 0) & (np.abs(values) < 2**53)).all())
    reading = reading._replace(typical=reading.typical or float(f"{_typical(values):.1g}"))
    return column.spread(values.astype(np.int64) if whole else values), reading


def _typical(values: Any) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _dates(column: _Cells, reading: Reading, _delimiter: str) -> tuple[pd.Series, Reading]:
    only, doubtful = dates.orders(column.texts)
    if reading.convention is None and doubtful.any():
        raise column.error(
            doubtful,
            f"may have its day or month first. Say which: {option('dates', 'dmy or mdy')}.",
        )
    if (odd := only["dmy" if reading.convention == "mdy" else "mdy"]).any():
        raise column.error(odd, f"does not fit the order {reading.convention} of the other dates.")
    texts = column.texts.mask(column.typed, pd.Series(column.given, dtype=object).astype(str))
    zoned = dates.name_a_zone(texts) & column.valued
    if zoned.any() and (naive := column.valued & ~zoned).any():
        if column.counts[zoned].sum() < column.counts[naive].sum():
            raise column.error(zoned, "has a time zone, where the other times have none.")
        raise column.error(naive, "has no time zone, where the other times have one.")
    values = dates.parse_dates(texts.where(column.valued), reading.convention)
    if (odd := column.valued & values.isna().to_numpy()).any():
        raise column.error(odd, "is no date in the calendar.")
    return column.spread(values.array), reading


def _booleans(column: _Cells, reading: Reading, _delimiter: str) -> tuple[pd.Series, Reading]:
    values = (column.lower == "true").astype("boolean").where(column.valued)
    return column.spread(values.to_numpy(bool) if column.valued.all() else values.array), reading


def _times(column: _Cells, reading: Reading, _delimiter: str) -> tuple[pd.Series, Reading]:
    texts = column.texts.str.replace(r"^([0-9]+:[0-9]+)$", r"\1:00", regex=True)
    return column.spread(pd.to_timedelta(texts.where(column.valued)).array), reading


_READERS = {"number": _numbers, "date": _dates, "boolean": _booleans, "time": _times}
