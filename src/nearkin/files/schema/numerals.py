"""Numbers as people type them: with either decimal mark, grouped digits, a currency or a unit."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Floats, Mask
from nearkin.files.schema.forms import SPACES
from nearkin.files.schema.patterns import as_mask, matches
from nearkin.files.schema.plain import bytes_of

_CURRENCY = "(?:[A-Z]{0,2}[$]|[€£¥￥₹₩₽₺₪฿₫]|USD|EUR|GBP|CHF|JPY|kr[.]?|zł)"
_RARER_CURRENCY = "(?:CAD|AUD|NZD|INR|CNY|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR)"  # AUD001 is a code
_SAME_UNITS = {"EUR": "€", "GBP": "£", "US$": "USD", "kr.": "kr"}
_LETTER = "[A-Za-zµÀ-ÖØ-öø-ӿΩ℃一-鿿]"
_MEASURE = f"(?:{_LETTER}{{1,8}}[²³]?(?:/{_LETTER}{{1,3}}[²³]?)?|°[CF]?)"
# Other short suffixes, as in 12A and 21st, make codes.
_SYMBOLS = re.compile(
    "%|[kcmn]?m|[km]?g|[md]?[lL]|m?s|h|hr|yr|lb|oz|ft|in|yd|mi|ha|cc|hp|px|pt|Hz|[kM]W|Wh|Nm|Pa|dB|"
    "kcal|(?:year|day|hour)s?|sec|min|[kKMGT]B|HP|CC|MPG|MPH|RPM|PSI|°[CF]?|"
    f"{_LETTER}{{1,4}}(?:[²³]|/{_LETTER}{{1,3}}[²³23]?)"
)
_MINUS = "-\u2212\u2013"
_GAP, _SIGN = f"[{SPACES}]*", f"[{_MINUS}+]"
_DIGITS = f"[.,]?[0-9](?:[0-9.,'\u2019{SPACES}]*[0-9])?(?:[eE][-+][0-9]+)?"
_PREFIX = f"(?:{_CURRENCY}{_GAP}|{_RARER_CURRENCY}[{SPACES}]+)"
_AMOUNT = f"(?:{_PREFIX}{_DIGITS}|{_DIGITS}(?:{_GAP}(?:{_CURRENCY}|%|{_MEASURE}))?)"
_ZERO = f"[$€£¥]{_GAP}-|-{_GAP}€"  # as accounting formats show it
AMOUNT = (
    f'"?(?:{_SIGN}?{_GAP}{_AMOUNT}|{_AMOUNT}-|[(]{_AMOUNT}[)]|{_ZERO}'
    f'|{_PREFIX}(?:{_SIGN}{_DIGITS}|[(]{_DIGITS}[)]))"?'
)
_AROUND = f'{SPACES}{_MINUS}+()"'
_ANY_AMOUNT = re.compile(AMOUNT)


def is_currency(unit: str) -> bool:
    return re.fullmatch(f"{_CURRENCY}|{_RARER_CURRENCY}", unit) is not None


def same_unit(one: str, other: str | None) -> bool:
    """Tell whether two spellings are of one unit, as `day` and `days`, or `€` and `EUR`, are."""

    def usual(unit: str) -> str:
        return _SAME_UNITS.get(unit, unit.removesuffix("s") if len(unit) > 2 else unit)

    return other is not None and usual(one) == usual(other)


def is_unit_symbol(text: str) -> bool:
    """Tell text that is a unit and could hardly be anything else, such as kg or m/s."""
    return _SYMBOLS.fullmatch(text) is not None or is_currency(text)


def is_unit(unit: str) -> bool:
    """Tell a currency, a percent sign or a unit of measure from the letters of a code."""
    word = (len(unit) > 2 and not unit.isupper()) or not unit.isascii()
    return word or is_unit_symbol(unit)


def is_plain_amount(text: str) -> bool:
    """Tell a number, perhaps with a currency or a percent sign, that no spreadsheet would run."""
    if len(text) > 100 or not _ANY_AMOUNT.fullmatch(text := text.strip()):
        return False
    unit = text.strip(f"{_AROUND}0123456789.,'\u2019")
    return unit in ("", "%", "e", "E") or is_currency(unit)


def take_apart(amounts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the signed digits and the unit of texts that match `AMOUNT`.

    >>> [each.to_pylist() for each in take_apart(pa.array(["($1,200)", "3.5 kg", "7-"]))]
    [['-1,200', '3.5', '-7'], ['$', 'kg', '']]
    """
    if (zero := matches(amounts, _ZERO)).any():
        amounts = pc.if_else(zero, pc.replace_substring_regex(amounts, "-", "0"), amounts)
    bare = pc.utf8_trim(amounts, f"{_AROUND}0123456789.,'\u2019")
    if (scientific := as_mask(pc.match_substring_regex(bare, "^[eE](?:$|[-+][0-9])"))).any():
        without = pc.replace_substring_regex(bare, f"^[eE](?:[-+][0-9]+{_GAP})?", "")
        bare = pc.if_else(scientific, without, bare)
    around = _AROUND + "".join(set("".join(bare.unique().to_pylist())))
    digits = pc.utf8_rtrim(pc.utf8_ltrim(amounts, around), around + ".")
    if as_mask(pc.starts_with(amounts, "kr.")).any():  # whose point is no decimal mark
        crowns = pc.utf8_ltrim(digits, around + ".")
        digits = pc.if_else(pc.match_substring_regex(amounts, "kr[.].*[0-9]"), crowns, digits)
    negative = matches(amounts, f'[^0-9]*[{_MINUS}(].*|.*-"?')
    sign, nothing = pa.scalar("-", digits.type), pa.scalar("", digits.type)
    return pc.binary_join_element_wise(pc.if_else(negative, sign, nothing), digits, nothing), bare


def ungrouped(digits: pa.Array, decimal: str) -> pa.Array:
    data = bytes_of(digits)[0].tobytes()
    for separator in f"{',' if decimal == '.' else '.'}{SPACES}'\u2019":
        if separator.encode() in data:
            digits = pc.replace_substring(digits, separator, "")
    return digits


def values_of(digits: pa.Array, decimal: str, percent: Mask) -> Floats:
    """Return ungrouped digits as floats, rounded once: 45.1% is exactly the float 0.451."""
    if decimal == ",":
        data, starts = bytes_of(digits)
        pointed = data + (data == ord(",")) * np.uint8(ord(".") - ord(","))
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(pointed)]
        digits = pa.Array.from_buffers(digits.type, len(digits), buffers)
    if not percent.any():
        return digits.cast(pa.float64()).to_numpy()
    scientific = as_mask(pc.match_substring(digits, "e", ignore_case=True))
    shift, nothing = pa.scalar("e-2", digits.type), pa.scalar("", digits.type)
    ends = pc.if_else(percent & ~scientific, shift, nothing)
    values = pc.binary_join_element_wise(digits, ends, nothing).cast(pa.float64()).to_numpy()
    return np.where(percent & scientific, values / 100, values)
