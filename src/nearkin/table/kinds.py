"""Decide what each training column holds, and whether it belongs in the distance."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearkin.files.options import MOST_COLUMNS
from nearkin.table.columns import Column, as_numbers, distinct, spelling, spellings
from nearkin.table.frames import listed

KINDS = ("number", "category", "date", "ignored")

_BY_CONTENT = {
    "boolean": "boolean",
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
    "decimal": "number",
    "floating": "number",
    "integer": "number",
    "mixed-integer-float": "number",
    "time": "time",
    "timedelta": "duration",
    "timedelta64": "duration",
}
_FEWEST_TO_JUDGE = _MOST_NUMBERED_CLASSES = 10
_NAMES_AN_ID = re.compile(
    r"(^|[\W_])(id|uuid|key|index|no|nr|number|row|rownames|order)$|^(id[\W_]|unnamed: 0$)", re.I
)
_NAMES_A_TIME = re.compile(r"time|date|year|month|week|day|hour|period|^t$|^ts$", re.I)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDED = re.compile(r"0\d|\d{16,}$")
_GENOTYPE = re.compile(r"(([a-z])\2)+", re.I)


def profile(
    frame: pd.DataFrame, overruled: Mapping[Any, Any], plain: bool, keep_constants: bool
) -> list[Column]:
    """Describe every column. Those of a `plain` array are all used, and so is a table's last."""
    if not 0 < frame.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"The table has {frame.shape[1]:,} columns; 1 to {MOST_COLUMNS:,} work.")
    if unknown := [name for name in overruled if name not in frame.columns]:
        raise ValueError(f"columns names {listed(unknown)}, which the table does not have.")
    usable = [_describe(name, cells, overruled.get(name)) for name, cells in frame.items()]
    reasons = [
        "" if plain or column.name in overruled else _reason_to_ignore(column, frame[column.name])
        for column in usable
    ]
    if keep_constants:  # an imputer can fill those, unless they are empty
        varied = frame.notna().any().tolist()
        reasons = [
            why * (why != "constant" or not some) for why, some in zip(reasons, varied, strict=True)
        ]
    offered = [why for why, each in zip(reasons, usable, strict=True) if each.kind != "ignored"]
    if not offered:
        raise ValueError("columns leaves no column to measure a distance by.")
    if all(offered):
        better = set(offered) != {"constant"}
        reasons = [why if better and why == "constant" else "" for why in reasons]
    return [
        Column(column.name, "ignored", why) if why else column
        for column, why in zip(usable, reasons, strict=True)
    ]


def looks_like_classes(target: pd.Series) -> bool:
    """Tell a target of text, or of a few whole numbers, from one of amounts."""
    few = target.nunique() <= min(_MOST_NUMBERED_CLASSES, max(len(target) / 3, 2))
    return target.dtype.kind not in "iuf" or bool(few and (target % 1 == 0).all())


def _describe(name: Any, cells: pd.Series, asked: Any) -> Column:
    if asked is not None:
        return _as_asked(name, cells, asked)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        ordered = cells.cat.ordered
        return _ordered(name, cells.cat.categories) if ordered else describe_category(name, cells)
    if cells.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    content = "floating" if cells.dtype.kind in "iuf" else pd.api.types.infer_dtype(cells.dropna())
    if content in _BY_CONTENT:
        return Column(name, _BY_CONTENT[content])
    return _written_out(name, cells) or describe_category(name, cells)


def _as_asked(name: Any, cells: pd.Series, asked: Any) -> Column:
    if isinstance(asked, list | tuple):
        column = _ordered(name, asked)
        if len(odd := cells[np.isnan(column.read(cells))].dropna()):
            raise ValueError(f"Column {name!r} has {listed(odd.unique())}, outside its order.")
    elif asked in KINDS:
        column = describe_category(name, cells) if asked == "category" else Column(name, asked)
    else:
        raise ValueError(
            f"columns[{name!r}] must be one of {KINDS}, or its levels in order; got {asked!r}."
        )
    return replace(column, note="; ".join(filter(None, ["as asked", column.note])))


def _ordered(name: Any, levels: Any) -> Column:
    cased = len({spelling(level, cased=False) for level in levels}) < len(levels)
    keys = tuple(dict.fromkeys(spelling(level, cased) for level in levels))
    return Column(name, "ordered", levels=keys, cased=cased)


def _written_out(name: Any, cells: pd.Series) -> Column | None:
    """Recognise text that is nearly all numbers or ISO dates. `007` is no number."""
    codes, keys = spellings(cells, cased=False)
    if any(map(_PADDED.match, keys)) and not _ISO_DATE.match(keys[0]):
        return None
    present = np.array([key != "" for key in keys])[codes]
    kind = "date" if any(map(_ISO_DATE.match, keys[:50])) else "number"
    unread = as_numbers(cells, kind)[1] & present
    blanks = sorted({keys[code] for code in np.unique(codes[unread])})
    # Among a few levels, such as 1, 2, 3 and "4+", one that is no number is a level too.
    few = len(set(keys)) - 1 < _FEWEST_TO_JUDGE * len(blanks)
    if not present.any() or few or unread.sum() > 0.1 * present.sum():
        return None
    note = f"text read as {kind}s" + (f"; {listed(blanks)} taken as missing" if blanks else "")
    return Column(name, kind, note, blanks=tuple(blanks))


def describe_category(name: Any, cells: pd.Series) -> Column:
    codes, uniques = distinct(cells)
    counts = np.bincount(codes % (len(uniques) + 1), minlength=len(uniques) + 1).tolist()
    variants: dict[str, dict[str, int]] = {}
    for cell, count in zip([*uniques, ""], counts, strict=True):
        if count:
            variants.setdefault(spelling(cell, cased=False), {})[str(cell)] = count
    cased = _case_matters([each for key, each in variants.items() if key], len(cells))
    totals: dict[str, int] = {}
    for cell, count in zip([*uniques, ""], counts, strict=True):
        if count:
            totals[spelling(cell, cased)] = totals.get(spelling(cell, cased), 0) + count
    merged = sorted("/".join(sorted(each)) for each in variants.values() if len(each) > 1)
    note = "letter case tells levels apart" if cased else f"merged {listed(merged)}" * bool(merged)
    levels = sorted(totals, key=lambda key: (-totals[key], key))
    return Column(name, "category", note, tuple(levels), cased)


def _case_matters(variants: list[dict[str, int]], rows: int) -> bool:
    """Tell whether case is all that separates common levels, or they are genotypes like `Aa`."""
    clashes = []
    for each in variants:
        common = {spelling(cell, True) for cell, count in each.items() if count > rows / 100}
        if len(common) > 1:
            clashes.append(common.pop())
    return bool(clashes) and (len(variants) == 1 or all(map(_GENOTYPE.fullmatch, clashes)))


def _reason_to_ignore(column: Column, cells: pd.Series) -> str:
    if column.kind == "category":
        count = len(column.levels)
        unique = count >= _FEWEST_TO_JUDGE and count > 0.6 * len(cells)
        return "constant" if count < 2 else "nearly unique text" * unique
    values = np.unique(column.read(cells))
    if len(values) < 2:
        return "constant"
    whole = column.kind == "number" and len(values) >= _FEWEST_TO_JUDGE and not (values % 1).any()
    return _reason_to_call_an_id(str(column.name), values, len(cells)) if whole else ""


def _reason_to_call_an_id(name: str, values: Any, rows: int) -> str:
    """Judge distinct whole numbers. Measurements this closely packed would have repeated."""
    if len(values) >= 0.95 * rows and _NAMES_AN_ID.search(re.sub("([a-z])([A-Z])", r"\1_\2", name)):
        return "an identifier"
    low, high = values[0], values[-1]
    # Years, or seconds or milliseconds since 1970.
    eras = (1500, 2200), (3e8, 4.2e9), (3e11, 4.2e12)
    timely = _NAMES_A_TIME.search(name) or any(start <= low and high <= end for start, end in eras)
    density = rows / (high - low + 1)
    packed = density >= 0.1 and (rows * density >= 20 or (density == 1 and low in (0, 1)))
    return "a row number" if len(values) == rows and packed and not timely else ""
