"""Tell dates from other text, and whether the day or the month comes first."""

import warnings
from typing import Any

import pandas as pd

from nearkin.files.numerals import matches

TIME = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY, _YEAR = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?", r"(?:[0-9]{2}){1,2}"
_ZONE = r"(?:z|utc|gmt|[-+][0-9]{2}:?[0-9]{0,2})"
_AT = rf"(?:(?:,? |t){TIME} ?(?:[ap]m)? ?{_ZONE}?)?"
_EITHER_WAY = rf"(?:[0-9]{{1,2}}[-/][0-9]{{1,2}}[-/]{_YEAR}|[0-9]{{1,2}}\.[0-9]{{1,2}}\.[0-9]{{4}}"
_EITHER_WAY += rf"|[0-9]{{2}}\.[0-9]{{2}}\.[0-9]{{2}}){_AT}"
_ONE_WAY = (
    rf"(?:[12][0-9]{{3}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}|(?:[a-z]{{3,9}},? )?"
    rf"(?:{_DAY}[- /]?{_MONTH},?[- /]?{_YEAR}|{_MONTH}[- ]{_DAY},?[- ]{_YEAR})){_AT}"
)


def look_like_dates(texts: pd.Series) -> Any:
    return matches(texts.str.lower(), f"{_ONE_WAY}|{_EITHER_WAY}")


def name_a_zone(texts: pd.Series) -> Any:
    return matches(texts.str.lower(), rf".*{TIME} ?(?:[ap]m)? ?{_ZONE}")


def orders(texts: pd.Series) -> tuple[dict[str, Any], Any]:
    """Mark the dates that each order fits alone, and those that mean another day in the other."""
    either = matches(texts.str.lower(), _EITHER_WAY)
    parts = (
        texts[either].str.extract(r"(\d+)\D(\d+)").astype(int).reindex(texts.index, fill_value=0)
    )
    first, second = parts[0].to_numpy(), parts[1].to_numpy()
    doubtful = (first != second) & (first <= 12) & (second <= 12)
    return {"dmy": first > 12, "mdy": second > 12}, doubtful


def parse_dates(texts: pd.Series, order: str | None) -> pd.Series:
    """Return times in UTC if any names a zone, or else without one; NaT for an impossible date."""
    dayfirst = matches(texts.str.lower(), _EITHER_WAY) & (order == "dmy")
    with warnings.catch_warnings(action="ignore"):
        parts = [
            pd.to_datetime(texts[dayfirst == each], "coerce", each, utc=True, format="mixed")
            for each in (True, False)
        ]
    joined = pd.concat([part.dt.tz_convert(None).dt.as_unit("us") for part in parts])
    joined = joined.reindex(texts.index)
    # The parser puts a two-digit year near today's, which moves. Here 50 to 99 are the 1900s.
    late = (joined.dt.year >= 2050) & ~matches(texts, ".*[2-9][0-9]{3}.*")
    joined[late] -= pd.DateOffset(years=100)
    return joined.dt.tz_localize("UTC") if name_a_zone(texts).any() else joined
