"""Decide what kind each training column is, from its dtype and its cells."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Longs
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.table.columns import kinds
from nearkin.table.columns.cells import distinct, is_text, spelling, spellings, unpacked
from nearkin.table.columns.kinds import AS_ASKED, Category, Date, Duration, Number, Quantity
from nearkin.table.columns.text import MOST_UNREAD, TextCells
from nearkin.table.frames import listed

KINDS = ("number", "category", "date", "latitude", "longitude", "groups", "ignored")

_BY_CONTENT: dict[str, type[Quantity]] = {  # by what `pandas.api.types.infer_dtype` says
    "boolean": kinds.BooleanColumn,
    "time": kinds.TimeOfDay,
    **dict.fromkeys(["date", "datetime", "datetime64", "period"], Date),
    **dict.fromkeys(["decimal", "floating", "integer", "mixed-integer-float"], Number),
    **dict.fromkeys(["timedelta", "timedelta64"], Duration),
}
_MOST_NUMBERED_CLASSES = 10  # enough for digits and ratings; more whole numbers are amounts
_GENOTYPE = re.compile(r"(([a-z])\2)+", re.I)


def infer_kind(name: Any, cells: pd.Series) -> kinds.UsedColumn:
    """Return the column that reads these cells, whether or not it is worth using."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _ordered(name, cells.cat.categories) if cells.cat.ordered else category(name, cells)
    cells = unpacked(cells)
    if cells.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    content = "floating" if cells.dtype.kind in "iuf" else pd.api.types.infer_dtype(cells.dropna())
    if content in _BY_CONTENT:
        return _date(name, cells) if _BY_CONTENT[content] is Date else _BY_CONTENT[content](name)
    return _quantity_in_text(name, cells) or category(name, cells)


def asked_kind(name: Any, cells: pd.Series, asked: object) -> kinds.Column:
    """Return the column that an item of the `columns` parameter asks for.

    A latitude or a longitude is a number until `with_places` pairs it.
    """
    if isinstance(asked, list | tuple):
        column = replace(_ordered(name, asked), note=AS_ASKED)
        if len(odd := cells[np.isnan(column.read(cells))].dropna()):
            raise ValueError(f"Column {name!r} has {listed(odd.unique())}, outside its order.")
        return column
    if asked not in KINDS:
        raise ValueError(
            f"columns[{name!r}] must be one of {KINDS}, or its levels in order; got {asked!r}."
        )
    if asked == "category":
        return category(name, cells, AS_ASKED)
    if asked == "date":
        date = _date(name, cells, _declared_schema(cells, asked))
        return replace(date, note=AS_ASKED, strict=True)
    if asked in ("ignored", "groups"):
        return kinds.Ignored(name, AS_ASKED) if asked == "ignored" else kinds.Groups(name, AS_ASKED)
    return Number(name, AS_ASKED, strict=True, schema=_declared_schema(cells, "number"))


def category(name: Any, cells: pd.Series, note: str = "") -> Category:
    """Return the category of these cells, with its commonest levels first."""
    codes, uniques = distinct(cells)
    counts = np.bincount(codes % (len(uniques) + 1), minlength=len(uniques) + 1).tolist()
    counted = [(cell, count) for cell, count in zip([*uniques, ""], counts, strict=True) if count]
    cased = _case_matters(counted, len(cells))
    totals: Counter[str] = Counter()
    for cell, count in counted:
        totals[spelling(cell, cased)] += count
    levels = tuple(sorted(totals, key=lambda level: (-totals[level], level)))
    return Category(name, note, levels, cased, is_text(cells)).with_spelling_note(cells)


def categorical_codes(cells: pd.Series, categorical: pd.Series) -> tuple[Longs, pd.Index]:
    """Return codes for cells in a categorical, and its categories with any that they add.

    A cell takes the category that it equals, or else the one that it matches as a level.
    """
    categories = categorical.cat.categories
    codes, uniques = distinct(cells)
    known = {cell: code for code, cell in enumerate(categories)}
    old = pd.Series(categories.array, dtype=object)
    column = category(categorical.name, old)
    by_level = {level: code for code, level in enumerate(column.locate(old).tolist())}
    levels = column.locate(pd.Series(uniques, dtype=object))
    found: list[int] = []
    added: list[Any] = []
    for cell, level in zip(uniques, levels.tolist(), strict=True):
        found.append(known.get(cell, by_level.get(level, len(categories) + len(added))))
        if found[-1] >= len(categories):
            added.append(cell)
    if added:
        categories = pd.Index([*categories, *added], tupleize_cols=False)
    return np.array([*found, -1])[codes], categories


def looks_like_classes(target: pd.Series) -> bool:
    """Tell a target of text, or of a few whole numbers, from one of amounts."""
    few = target.nunique() <= min(_MOST_NUMBERED_CLASSES, max(len(target) / 3, 2))
    return target.dtype.kind not in "iuf" or bool(few and (target % 1 == 0).all())


def _date(name: Any, cells: pd.Series, schema: ColumnSchema | None = None) -> Date:
    """Most cells say whether the column has a time zone. Reading it refuses the rest."""
    column = Date(name, schema=schema)
    seconds, zoned = column.timestamps(cells)
    zoned = zoned[~np.isnan(seconds)]
    return replace(column, zoned=bool(zoned.mean() >= 0.5) if len(zoned) else None)


def _ordered(name: Any, levels: Any) -> kinds.Ordered:
    cased = len({spelling(level, cased=False) for level in levels}) < len(levels)
    spelled = tuple(dict.fromkeys(spelling(level, cased) for level in levels))
    return kinds.Ordered(name, "", spelled, cased, all(isinstance(level, str) for level in levels))


def _quantity_in_text(name: Any, cells: pd.Series) -> Quantity | None:
    """Recognise text that is nearly all numbers, dates or durations. `007` is no number."""
    if (schema := TextCells.of(cells).schema()) is None:
        return None
    by_schema: dict[str, type[Quantity]] = {"date": Date, "duration": Duration}
    column = by_schema.get(schema.kind, Number)(name, schema=schema)
    codes, levels = spellings(cells, cased=False)
    present = np.array([level != "" for level in levels])[codes]
    unread = present & np.isnan(column.parse(cells))
    odd = {levels[code] for code in np.unique(codes[unread])}
    # Among a few levels, such as 1, 2, 3 and "4+", one that is no number is a level too.
    few = len(set(levels)) - 1 < kinds.FEWEST_TO_JUDGE * len(odd)
    if not present.any() or few or unread.sum() > MOST_UNREAD * present.sum():
        return None
    column = _date(name, cells, schema) if schema.kind == "date" else column
    return replace(column, from_text=True).updated_for(cells)


def _declared_schema(cells: pd.Series, kind: str) -> ColumnSchema | None:
    schema = TextCells.of(cells).schema() if cells.dtype.kind not in "biufmM" else None
    return schema if schema and schema.kind == kind else None


def _case_matters(counted: list[tuple[Any, int]], rows: int) -> bool:
    """Tell whether case is all that separates common levels, or they are genotypes like `Aa`."""
    common: dict[str, set[str]] = {}
    for cell, count in counted:
        if level := spelling(cell, cased=False):
            variants = common.setdefault(level, set())
            if count > rows / 100:
                variants.add(spelling(cell, cased=True))
    clashes = [level for level, variants in common.items() if len(variants) > 1]
    return bool(clashes) and (len(common) == 1 or all(map(_GENOTYPE.fullmatch, clashes)))
