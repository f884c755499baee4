"""Numbers as people type them: with either decimal mark, grouped digits, currency or percent."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Written for both Python's `re` and Arrow's RE2.
_SPACE = " \u00a0\u202f\u2009"
_CURRENCY = "(?:[A-Z]{0,2}[$]|[€£¥₹₩₽₺₪฿₫]|USD|EUR|GBP|CHF|JPY|kr\\.?|zł)"
_SIGNS = "-+\u2212\u2013"


def _pattern(decimal: str) -> str:
    group = f"[{',' if decimal == '.' else '.'}{_SPACE}'\u2019]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    gap, sign = f"[{_SPACE}]?", f"[{_SIGNS}]"
    amount = f"(?:{_CURRENCY}{gap})?{digits}(?:{gap}(?:{_CURRENCY}|%))?"
    signed = f"{sign}?{gap}{amount}|{_CURRENCY}{gap}{sign}{digits}|{amount}-"
    return f'"?(?:{signed}|(?:{_CURRENCY}{gap})?[(]{amount}[)])"?'


_PATTERNS = {mark: _pattern(mark) for mark in ".,"}
_EITHER = re.compile("|".join(_PATTERNS.values()))
_UNIT = re.compile(r"[-+]?(?!0\d)[\d.,]+\s?([^\W\d_]{1,6}(?:/[^\W\d_]{1,3})?|°[CF]?)")
_PLAIN = "-?[0-9]+(?:[.][0-9]+)?"


def is_numeral(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 100 and _EITHER.fullmatch(cell.strip()) is not None
    return isinstance(cell, int | float) and not isinstance(cell, bool)


class Survey(NamedTuple):
    """Masks over some stripped texts."""

    fits: dict[str, Any]  # by decimal mark: whether it is a number with that mark
    marked: Any  # whether it has a point or a comma, and so depends on which is the mark

    @property
    def numeric(self) -> Any:
        return self.fits["."] | self.fits[","]

    def votes(self) -> dict[str, int]:
        """Count the texts that can be read in one way only."""
        return {
            ".": int((self.fits["."] & ~self.fits[","]).sum()),
            ",": int((self.fits[","] & ~self.fits["."]).sum()),
        }

    def ambiguous(self) -> Any:
        return self.fits["."] & self.fits[","] & self.marked


def matches(texts: pd.Series, pattern: str) -> Any:
    return texts.str.fullmatch(f"(?:{pattern})").to_numpy(bool, na_value=False)


def survey(texts: pd.Series) -> Survey:
    fits = {mark: matches(texts, pattern) for mark, pattern in _PATTERNS.items()}
    return Survey(fits, matches(texts, ".*[0-9][.,].*|.*[.,][0-9].*"))


def common_unit(texts: pd.Series) -> str | None:
    """Return the unit that all of these texts end in, as `39.1 mm` and `40mm` do."""
    found = _UNIT.fullmatch(texts.iloc[0]) if len(texts) else None
    if found is None or re.fullmatch(_CURRENCY, found[1]):
        return None
    return found[1] if texts.str.endswith(found[1]).all() else None


def currencies(texts: pd.Series) -> list[str]:
    priced = texts[matches(texts, f".*{_CURRENCY}.*")]
    return sorted(set(priced.str.extract(f"({_CURRENCY})", expand=False)))


def values_of(texts: pd.Series, decimal: str) -> Any:
    """Return numerals as floats. A percentage keeps the number that was typed."""
    if decimal == "," or not matches(texts, _PLAIN).all():
        negative = matches(texts, '[^0-9]*[-(\u2212\u2013].*|.*-"?')
        digits = texts.str.replace(_CURRENCY, "", regex=True)
        digits = digits.str.replace(f"^[^0-9{decimal}]+|[^0-9]+$", "", regex=True)
        digits = digits.str.replace(f"[^-0-9eE{decimal}]", "", regex=True).str.replace(",", ".")
        return np.where(negative, -1, 1) * digits.astype("float64[pyarrow]").to_numpy(float)
    return texts.astype("float64[pyarrow]").to_numpy(float)
