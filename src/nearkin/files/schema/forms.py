"""The forms that a cell's text can take, each as a regular expression.

A form says what a cell could be, and never what it is: `1,234` has one form whichever mark its
column uses. The patterns are written for both Python's `re` and Arrow's RE2.
"""

import re
from typing import NamedTuple


class Form(NamedTuple):
    kind: str  # as a column's, or "missing" in any column, or "placeholder" in any but text
    pattern: str
    needs: str = ""  # the one decimal mark, date order or clock under which it can be read
    doubtful: str = ""  # the mark or the order whose meaning the cell alone does not settle
    grouped: bool = False  # whether it has a thousands separator that could be a decimal mark
    sure: bool = True  # whether it is unmistakable enough to speak for other columns


# Numbers

SPACES = " \u00a0\u202f\u2009"
_SIGN, _LEAD, _EXPONENT = "[-+]?", "[1-9][0-9]{0,2}", "[eE][-+]?[0-9]+"
_THOUSANDS = {
    ".": f"(?:{_LEAD}(?:,[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})",  # or lakhs
    ",": f"{_LEAD}(?:[.][0-9]{{3}})+",
}
_SPACED = f"{_LEAD}(?:[{SPACES}'\u2019][0-9]{{3}})+"
_OCTET = "(?:1[0-9][0-9]|2[0-4][0-9]|25[0-5])"


def _decimal(mark: str) -> Form:
    """A mark that cannot be a thousands separator, as in 1.5, 0.125 and 1234.567."""
    other_whole = f"(?:0?|[1-9][0-9]{{3,}})[{mark}][0-9]+"
    other_fraction = f"{_LEAD}[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})"
    scientific = f"(?:0|[1-9][0-9]*)?[{mark}][0-9]+{_EXPONENT}"
    return Form("number", f"{_SIGN}(?:{other_whole}|{other_fraction}|{scientific})", mark)


WHOLE = Form("number", "0|[1-9][0-9]{0,14}|-[0-9]{1,15}|[+][0-9]{1,9}")
# Among other numbers these are negative. By themselves they are more likely periods or labels.
MARKED_WHOLE = Form("number", "[0-9]{1,15}-|[(][0-9]{1,15}[)]")
DECIMALS = [_decimal(mark) for mark in ".,"]
THREE_PLACES = [Form("number", f"{_SIGN}{_LEAD}[{m}][0-9]{{3}}", doubtful=m) for m in ".,"]
SPACED = [Form("number", _SIGN + _SPACED)]
SPACED += [Form("number", f"{_SIGN}{_SPACED}[{mark}][0-9]+", mark) for mark in ".,"]
PADDED = Form("number", "0[0-9]+|[+][0-9]{10,}")  # a postcode or a telephone number
PADDED_DECIMALS = [Form("number", f"{_SIGN}0[0-9]+[{m}][0-9]+", m, sure=False) for m in ".,"]
LONG = Form("number", "-?[0-9]{16,}")  # more digits than a float holds
SCIENTIFIC = Form("number", f"{_SIGN}(?:(?:0|[1-9][0-9]*)[eE][-+]|[1-9]e)[0-9]+")
BARE_EXPONENT = Form("number", f"{_SIGN}[1-9][0-9]*[eE][0-9]{{1,2}}")  # 10E1
ADDRESS = Form("number", f"{_OCTET}(?:[.]{_OCTET}){{3}}", ",", grouped=True, sure=False)
DOTTED = Form("number", _SIGN + _THOUSANDS[","], ",", grouped=True, sure=False)  # 1.234.567
GROUPED = Form("number", f"{_SIGN}{_THOUSANDS['.']}(?:[.][0-9]+)?", ".", grouped=True)
INFINITE = Form("number", f"{_SIGN}(?:inf|Inf|[iI]nfinity)")
NUMBERS = [
    WHOLE,
    *DECIMALS,
    *THREE_PLACES,
    GROUPED,
    Form("number", f"{_SIGN}{_THOUSANDS[',']},[0-9]+", ",", grouped=True),
    *SPACED,
    Form("number", f"{_SIGN}[0-9]+[.](?:{_EXPONENT})?", ".", sure=False),  # or a rank
    PADDED,
    *PADDED_DECIMALS,
    LONG,
    SCIENTIFIC,
    BARE_EXPONENT,
    ADDRESS,
    DOTTED,
    INFINITE,
]

# Dates

MONTHS = "january february march april may june july august september october november december"
_NAMED = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS.split()) + "|sept"
WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.]?,? )?"
ZONE = "(?:z|utc|gmt|[-+][0-9]{2}(?::?[0-9]{2})?)"
_CLOCK = "[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_HALF_DAY = f"[{SPACES}]?[ap][.]?m[.]?"
TIME = f"{_CLOCK}(?:{_HALF_DAY})?"
_TO_12, _TO_31, _OVER_12 = (
    "(?:0?[1-9]|1[0-2])",
    "(?:0?[1-9]|[12][0-9]|3[01])",
    "(?:1[3-9]|2[0-9]|3[01])",
)
_LONG_YEAR = "(?:[12][0-9]{3}|9999|0001)"  # the last two stand for "never" in databases
_DAY, _YEAR = f"{_TO_31}(?:st|nd|rd|th|[.])?", f"(?:{_LONG_YEAR}|[0-9]{{2}})"


def _date(day: str, needs: str = "", doubtful: str = "") -> Form:
    # After a space, 10:00-11:00 is a time slot, and not a time with an offset.
    offset = "(?:z|utc|gmt|[+][0-9]{2}(?::?[0-9]{2})?|-[0-9]{4})"
    spaced = f"{TIME} ?{offset}?|[0-9]{{1,2}}:[0-9]{{2}}:[0-9]{{2}}(?:[.,][0-9]+)? ?{ZONE}"
    return Form("date", f"(?i:(?:{day})(?:t{TIME} ?{ZONE}?|,? +(?:{spaced}))?)", needs, doubtful)


def _year_last(first: str, second: str, short_dotted: str = "") -> str:
    """With dots and a short year, only `dd.mm.yy` is a date: `1.2.10` is a version."""
    spelled = f"{first}[-/]{second}[-/]{_YEAR}|{first}[.]{second}[.]{_LONG_YEAR}"
    return spelled + (f"|{short_dotted}[.](?:0[1-9]|1[0-2])[.][0-9]{{2}}" if short_dotted else "")


_ISO_DAY = "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
ISO = Form("date", f"{_date(_ISO_DAY).pattern}|{_ISO_DAY}T[0-9]{{2}}")
MONTH = Form("date", "(?:19|20)[0-9]{2}-(?:0[1-9]|1[0-2])")  # or a season, as 2010-11 is
YEAR_FIRST = _date(f"{_LONG_YEAR}[-/.]{_TO_12}[-/.]{_TO_31}")
DAY_AND_NAME = _date(f"{WEEKDAY}{_DAY}[- /]?(?:{_NAMED})[.]?,?[- /]?{_YEAR}")
NAME_AND_DAY = _date(f"{WEEKDAY}(?:{_NAMED})[.]?[- ]{_DAY},?[- ]{_YEAR}")
DATES = [
    ISO,
    MONTH,
    YEAR_FIRST,
    DAY_AND_NAME,
    NAME_AND_DAY,
    _date(_year_last(_TO_12, _TO_12, "(?:0[1-9]|1[0-2])"), doubtful="order"),
    _date(_year_last(_OVER_12, _TO_12, _OVER_12), "dmy"),
    _date(_year_last(_TO_12, _OVER_12), "mdy"),
    _date(f"(?:00|3[2-9]|[4-9][0-9])[-/]{_TO_12}[-/]{_TO_31}", "ymd"),
]

# Durations, and times of day

_SIXTY = "[0-5][0-9]"
LAP = Form("duration", f"{_SIGN}[0-9]{{1,4}}:{_SIXTY}[.,][0-9]+", "m:s")
SHORT_CLOCK = Form("duration", f"{_SIGN}(?:[01]?[0-9]|2[0-4]):{_SIXTY}", doubtful="clock")
LONG_CLOCK = Form("duration", f"{_SIGN}[0-9]{{2,6}}:{_SIXTY}", doubtful="clock")
EARLY_CLOCK = Form("duration", f"[12]:{_SIXTY}:{_SIXTY}")  # as a race time may be
FULL_CLOCK = Form(
    "duration",
    f"(?:-?[0-9]{{1,6}} days?,? )?{_SIGN}[0-9]{{1,6}}:{_SIXTY}:{_SIXTY}(?:[.,][0-9]+)?"
    f"|(?i:{_TO_12}:{_SIXTY}(?::{_SIXTY})?{_HALF_DAY})",
)

# Words. Letter case matters in text, where `Na` is sodium and `Nan` and `Null` are names.

BLANK = Form("missing", "")
MARKERS = ["NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "NaT"]
MARKERS += [r"\N", "?"]
MARKER = Form("missing", "|".join(map(re.escape, MARKERS)))
PLACEHOLDER = Form(
    "placeholder",
    "(?i:na|n/a|n[.]a[.]|#n/a|-?nan|null|nat|missing|unknown)"
    "|-{1,3}|[\u2013\u2014\u2026:]|[.]{1,3}|[*]+|0000-00-00(?: 00:00:00)?",
)
BOOLEAN = Form("boolean", "(?i:true|false)")
ANSWER = Form("text", "NO|OK")
TWO_LETTERS = Form("text", "[A-Z]{2}")  # among these or the regions, NA is a place
REGION = Form("text", "EMEA|APAC|LATAM")
TEXT = Form("text", "")

# A cell has the first form that it matches.
MATCHED = [*NUMBERS, MARKER, PLACEHOLDER, BOOLEAN, ANSWER, TWO_LETTERS, REGION, *DATES]
MATCHED += [EARLY_CLOCK, FULL_CLOCK, LAP, SHORT_CLOCK, LONG_CLOCK]
# These match some texts that an earlier form does, as DOTTED matches an ADDRESS.
OVERLAPPING = [GROUPED, BARE_EXPONENT, DOTTED, PLACEHOLDER, TWO_LETTERS, YEAR_FIRST]
OVERLAPPING += [FULL_CLOCK, LONG_CLOCK]
FORMS = [TEXT, BLANK, MARKED_WHOLE, *MATCHED]
NUMBER_OF = {form: number for number, form in enumerate(FORMS)}
