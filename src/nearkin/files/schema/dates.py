"""The values of texts that have the form of a date or of a duration."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearkin.arrays import Mask
from nearkin.files.schema import forms
from nearkin.files.schema.patterns import as_mask, equal, groups, integers

ZONED = f"(?i:.*{forms.TIME} ?{forms.ZONE})"

_CLOCK = (
    "(?P<hour>[0-9]+):(?P<minute>[0-9]+):?(?P<second>[0-9]*)[.,]?(?P<fraction>[0-9]{0,6})[0-9]*"
    f"[{forms.SPACES}]?(?P<half>[ap]?)[.m]*"
)
_ZONE = " ?(?P<side>[-+]?)(?P<zone_hours>[0-9]{0,2}):?(?P<zone_minutes>[0-9]{0,2})"
_DAY = (
    f"^{forms.WEEKDAY}(?P<first>[0-9]+|[a-z]{{3}})(?:[a-z]*[^0-9a-z]+|st|nd|rd|th)?"
    "(?P<second>[0-9]+|[a-z]{3})[^0-9]*(?P<third>[0-9]*)"
)
_MONTHS = [name[:3] for name in forms.MONTHS.split()]
_SECOND, _DAY_LENGTH = 1_000_000, 86_400_000_000  # in microseconds


def dates_of(texts: pa.Array, form: forms.Form, order: str | None) -> NDArray[np.datetime64]:
    """Return dates of one form, as UTC where they name a zone. An impossible one is NaT.

    Without an `order`, so is one that would be another day if its day and month were swapped.
    """
    if form is forms.ISO:
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):  # Arrow reads a subset of ISO 8601, but much faster
                texts[:1].cast(pa.timestamp("us", zone))  # it is slow to refuse many
                return texts.cast(pa.timestamp("us", zone)).to_numpy()
        texts = pc.replace_substring_regex(texts, "T[0-9]{2}$", r"\0:00")
    parts = groups(pc.utf8_lower(texts), "^(?P<day>.*?)(?:(?:,? +|t)(?P<time>[0-9]+:.*))?$")
    days, times = (parts[name].dictionary_encode() for name in ("day", "time"))
    starts = _days(days.dictionary, form, order).astype("M8[us]")
    return starts[days.indices.to_numpy()] + _times(times.dictionary)[times.indices.to_numpy()]


def _days(texts: pa.Array, form: forms.Form, order: str | None) -> NDArray[np.datetime64]:
    fields = list(groups(texts, _DAY).values())
    fixed = {forms.DAY_AND_NAME: "dmy", forms.NAME_AND_DAY: "mdy"}
    ordered = form.needs or form.doubtful
    layout = (order or "dmy") if ordered else fixed.get(form, "ymd")
    year_text, month_text, day_text = (fields[layout.index(letter)] for letter in "ymd")
    year, day = integers(year_text), integers(day_text) + (form is forms.MONTH)
    if form in fixed:
        month = pc.index_in(month_text, pa.array(_MONTHS, month_text.type)).to_numpy() + 1
    else:
        month = integers(month_text)
    short = pc.binary_length(year_text).to_numpy() <= 2
    year = np.where(short, np.where(year < 50, 2000, 1900) + year, year)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    possible = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    if ordered and order is None:
        possible &= day == month
    return np.where(possible, days, np.datetime64("NaT", "D"))


def _times(texts: pa.Array) -> NDArray[np.timedelta64]:
    """Return times of day, less their offset from UTC. "" is midnight."""
    parts = groups(texts, f"^(?:{_CLOCK}{_ZONE})?")
    hours, minutes, seconds, fraction = _clock(parts)
    offset = integers(parts["zone_hours"]) * 60 + integers(parts["zone_minutes"])
    offset = np.where(equal(parts["side"], "-"), -offset, offset)
    total = ((hours * 60 + minutes - offset) * 60 + seconds) * _SECOND + fraction
    possible = (minutes < 60) & (seconds <= 60) & (hours * 60 + minutes <= 24 * 60)
    return np.where(possible, total.astype("m8[us]"), np.timedelta64("NaT", "us"))


def durations_of(texts: pa.Array, minutes_first: Mask) -> NDArray[np.timedelta64]:
    """Return durations. `1:26` is in hours and minutes, unless marked as `minutes_first`."""
    pattern = f"^(?:(?P<back>-?)(?P<days>[0-9]+) days?,? )?(?P<sign>[-+]?){_CLOCK}"
    parts = groups(pc.utf8_lower(texts), pattern)
    hours, minutes, seconds, fraction = _clock(parts)
    whole = np.where(minutes_first, hours * 60 + minutes, (hours * 60 + minutes) * 60 + seconds)
    time = np.where(equal(parts["sign"], "-"), -1, 1) * (whole * _SECOND + fraction)
    days = np.where(equal(parts["back"], "-"), -1, 1) * integers(parts["days"])
    return (days * _DAY_LENGTH + time).astype("m8[us]")


def _clock(parts: dict[str, pa.Array]) -> tuple[Any, Any, Any, Any]:
    """Return hours on the 24-hour clock, minutes, seconds and microseconds."""
    hours, half = integers(parts["hour"]), parts["half"]
    twelve_hour = as_mask(pc.ascii_is_alpha(half)) & (hours <= 12)
    hours = np.where(twelve_hour, hours % 12 + 12 * equal(half, "p"), hours)
    fraction = integers(pc.ascii_rpad(parts["fraction"], 6, "0"))
    return hours, integers(parts["minute"]), integers(parts["second"]), fraction
