"""Read texts under a column's schema. A cell's value depends on nothing but the two."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from nearkin.arrays import Mask
from nearkin.files.options import option
from nearkin.files.schema import dates, forms, numerals
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.patterns import equal
from nearkin.files.schema.texts import ZONE, Texts

_ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}
EMPTY = {
    "number": np.float64("nan"),
    "boolean": np.float64("nan"),
    "date": np.datetime64("NaT", "us"),
    "duration": np.timedelta64("NaT", "us"),
}


class Converted(NamedTuple):
    values: Any  # an array that holds `EMPTY` where a text is missing or has a problem
    problems: list[tuple[Mask, str]]  # texts that contradict the schema, with the reason


class _Reading:
    """The texts that are still to be read, and the reasons why the others were refused."""

    def __init__(self, texts: Texts, schema: ColumnSchema) -> None:
        self.texts, self.schema = texts, schema
        self.left = ~texts.where(lambda form: form.kind in ("missing", "placeholder"))
        self.left &= ~texts.spelled_as(schema.missing)
        self.values = np.full(len(self.left), EMPTY[schema.kind])
        self.problems: list[tuple[Mask, str]] = []

    def refuse(self, marked: Mask, reason: str) -> None:
        if (marked := marked & self.left).any():
            self.problems.append((marked, reason))
            self.left &= ~marked
            self.values[marked] = EMPTY[self.schema.kind]

    def read(self, marked: Any, reader: Callable[[Texts], Any]) -> None:
        if (marked := self.left & marked).all() and len(marked):
            self.values[:] = reader(self.texts)
        elif len(rows := np.flatnonzero(marked)):
            self.values[rows] = reader(self.texts.take(rows))


def convert(texts: Texts, schema: ColumnSchema) -> Converted:
    """Read numbers, booleans (as 0 and 1), dates or durations."""
    reading = _Reading(texts, schema)
    _READERS[schema.kind](reading)
    return Converted(reading.values, reading.problems)


def missing_texts(texts: Texts, schema: ColumnSchema) -> tuple[Mask, Mask]:
    """Mark the missing cells of a column of text, and those of them that the user has named."""
    kept = texts.labelled(lambda spelling: spelling in schema.keeps)
    named = texts.spelled_as(schema.missing) & ~kept
    return named | (texts.where(lambda form: form.kind == "missing") & ~kept), named


def missing_values(markers: Texts, schema: ColumnSchema) -> Any:
    """Return the values that the `markers` have in a column, so that -99.9 finds -99.90."""
    plain = replace(schema, missing=(), zoned=None, decimal=schema.decimal or ".")
    values = convert(markers, plain).values
    if schema.kind != "number":
        return values
    other = replace(plain, decimal="," if plain.decimal == "." else ".", unit=None)
    return np.where(np.isnan(values), convert(markers, other).values, values)


def not_a(kind: str) -> str:
    fixes = option("missing", "VALUE"), option("text", "COLUMN")
    return f"is not a {kind}, as the rest of its column is. Mend it, or use {' or '.join(fixes)}."


def _numbers(reading: _Reading) -> None:
    texts, schema = reading.texts, reading.schema
    mark, unit = schema.decimal, schema.unit
    reading.refuse(texts.where(lambda form: form.kind != "number"), not_a("number"))
    if mark is None:
        reading.refuse(
            texts.where(lambda form: form.doubtful),
            "may have a decimal mark or a thousands separator. Name the decimal mark with "
            f"{option('decimal', '. or ,')}.",
        )
    reading.refuse(
        texts.where(lambda form: form.needs not in ("", mark or ".")),
        f"does not fit the decimal mark {mark or '.'!r} that other numbers have.",
    )
    percent = texts.labelled(lambda name: name == "%")
    if texts.labels.any():
        other = texts.labelled(lambda name: name and not numerals.same_unit(name, unit))
        other = other & ~(percent & (schema.points > 0))
        if unit and numerals.is_currency(unit):
            money = texts.labelled(numerals.is_currency)
            reading.refuse(other & money, f"is in another currency than others, which have {unit}.")
        reading.refuse(other & texts.labelled(lambda u: not numerals.is_unit(u)), not_a("number"))
        reading.refuse(other, f"has another unit than others, which have {unit or 'none'}.")
    reading.read(True, lambda own: _amounts(own, mark or ".", own.labelled("%".__eq__)))
    if schema.points:
        as_typed = percent & (np.abs(reading.values) * 100 <= schema.points)
        reading.read(
            as_typed, lambda own: _amounts(own, mark or ".", np.zeros(len(own.forms), bool))
        )
    elif unit == "%":
        reading.refuse(
            ~percent & (np.abs(reading.values) > 1),
            "has no % sign, where others have one. Give it one, or write it as a fraction.",
        )


def _amounts(texts: Texts, mark: str, as_fractions: Mask) -> Any:
    grouped = texts.where(
        lambda form: form.grouped or form in forms.SPACED or form.doubtful not in ("", mark)
    )
    digits = numerals.ungrouped(texts.digits, mark) if grouped.any() else texts.digits
    return numerals.values_of(digits, mark, as_fractions)


def _booleans(reading: _Reading) -> None:
    digit = equal(reading.texts.trimmed, "0") | equal(reading.texts.trimmed, "1")
    worded = reading.texts.where(lambda form: form is forms.BOOLEAN)
    reading.refuse(~(worded | digit), not_a("boolean"))
    reading.read(True, lambda own: pc.match_substring_regex(own.trimmed, "^[tT1]").to_numpy(False))


def _dates(reading: _Reading) -> None:
    texts, order, zoned = reading.texts, reading.schema.order, reading.schema.zoned
    reading.refuse(texts.where(lambda form: form.kind != "date"), not_a("date"))
    if zoned is not None:
        reading.refuse(
            texts.labelled(lambda name: (name == ZONE) != zoned),
            "is without a time zone, where the other times have one."
            if zoned
            else "has a time zone, where the other times have none.",
        )
    for number in np.flatnonzero(np.bincount(texts.forms[reading.left])):
        form, rows = forms.FORMS[number], texts.forms == number
        # 15/01/24 can only be day first, unless the year is first, which only the user can say.
        if form.needs and form.needs != order and (form.needs, order) != ("dmy", "ymd"):
            unlike = f"does not fit the order {order} of the other dates" if order else "is unusual"
            fix = f"If every {_ORDERS[form.needs]} comes first, use {option('dates', form.needs)}"
            reading.refuse(rows, f"{unlike}. {fix}.")
        reading.read(rows, lambda own, form=form: dates.dates_of(own.trimmed, form, order))  # type: ignore[misc]
        doubt = f"may have its day or month first. Say which: {option('dates', 'dmy or mdy')}."
        impossible = doubt if form.doubtful and not order else "is no date in the calendar."
        reading.refuse(rows & np.isnat(reading.values), impossible)


def _durations(reading: _Reading) -> None:
    texts, minutes_first = reading.texts, reading.schema.order == "m:s"
    seconds = texts.where(is_seconds) & (texts.labels == 0) & minutes_first  # 59.5 among laps
    clock = texts.where(lambda form: form.kind == "duration")
    reading.refuse(~(clock | seconds), not_a("duration"))
    reading.read(
        seconds, lambda own: (own.digits.cast("float64").to_numpy() * 1e6).round().astype("m8[us]")
    )
    reading.read(
        clock,
        lambda own: dates.durations_of(
            own.trimmed, own.where(lambda form: form.needs or (form.doubtful and minutes_first))
        ),
    )


def is_seconds(form: forms.Form) -> bool:
    return form in (forms.DECIMALS[0], forms.THREE_PLACES[0])


_READERS = {"number": _numbers, "boolean": _booleans, "date": _dates, "duration": _durations}
