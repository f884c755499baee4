"""Decide which training columns belong in the distance, and why the others do not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Array, Floats
from nearkin.files.options import MOST_COLUMNS
from nearkin.table.columns import kinds
from nearkin.table.columns.duplicates import number_copies
from nearkin.table.columns.inference import asked_kind, infer_kind
from nearkin.table.columns.kinds import Category, Column, Constant, Ignored, UsedColumn
from nearkin.table.columns.names import names_a_counter, names_a_measure, names_an_identifier
from nearkin.table.columns.places import with_places
from nearkin.table.frames import listed
from nearkin.table.ordering import first_rows

_UNIQUE_TEXT = 0.6  # distinct levels per row, above which a new row rarely has a stored level
_UNIQUE_NUMBERS = 0.95  # distinct values per row in an identifier, which may have a few repeats


def choose_columns(
    frame: pd.DataFrame,
    asked: Mapping[Any, Any],
    targets: Array | None = None,
    *,
    keep_all: bool = False,
    keep_constants: bool = False,
    earlier: Sequence[Column] = (),
) -> tuple[list[Column], Floats]:
    """Describe every column, and return the values of those in use.

    Parameters
    ----------
    asked : dict
        The `columns` parameter, which is always obeyed.
    targets : array, optional
        Class numbers or floats. They help to tell copies of a row, which count once here.
    keep_all : bool
        Whether to use every column, as for an array, which has no names to judge by.
    keep_constants : bool
        Whether to use columns of one value, as an imputer does to fill them.
    earlier : list of Column
        What was decided before the table grew.
    """
    if not 0 < frame.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"The table has {frame.shape[1]:,} columns; 1 to {MOST_COLUMNS:,} work.")
    if unknown := [name for name in asked if name not in frame.columns]:
        raise ValueError(f"columns names {listed(unknown)}, which the table does not have.")
    earlier_dates = (each for each in earlier if isinstance(each, kinds.Date))
    dates = {each.name: each.updated_for(frame[each.name]) for each in earlier_dates}
    columns = [
        dates.get(name)
        or (asked_kind(name, cells, asked[name]) if name in asked else infer_kind(name, cells))
        for name, cells in frame.items()
    ]
    columns = [
        kinds.IgnoredGroups(column.name, column.note)
        if isinstance(column, Ignored) and is_repeating_identifier(frame[column.name])
        else column
        for column in with_places(columns, frame, asked)
    ]
    usable = kinds.in_use(columns)
    if not usable:
        raise ValueError("columns leaves no column to measure a distance by.")
    values = kinds.read_columns(usable, frame)
    if keep_all:
        return columns, values

    # Added rows may lack a column that was left out, and that must not bring it into use.
    optional = {column.name for column in earlier if not isinstance(column, UsedColumn)}
    originals = np.zeros(len(frame), bool)
    originals[first_rows(number_copies(usable, values, targets))] = True
    left_out: dict[Any, Column] = {}
    for column, own in zip(usable, values.T, strict=True):
        if column.name in asked:
            continue
        present = ~column.missing(frame[column.name], own)
        judged = originals & present if column.name in optional else originals
        reason: Column | None = _as_ignored(column, own[judged])
        if is_repeating_identifier(frame[column.name]):
            note = "a repeating identifier, so its rows are held out together"
            reason = kinds.Groups(column.name, note)
        was_empty = column.name in optional and not present[0]
        wanted = isinstance(reason, Constant) and present.any() and (keep_constants or was_empty)
        if reason is not None and not wanted:
            left_out[column.name] = reason
    left_out = _without_essential(left_out, usable)
    used = [column.name not in left_out for column in usable]
    values = values if all(used) else values.T[used].T
    return [left_out.get(column.name, column) for column in columns], values


def _without_essential(left_out: dict[Any, Column], usable: list[UsedColumn]) -> dict[Any, Column]:
    """Bring back any half of a place. If no column is left, bring back those that vary, or all."""
    left_out = {
        column.name: left_out[column.name]
        for column in usable
        if column.name in left_out
        and not (isinstance(column, kinds.Coordinate) and column.partner not in left_out)
    }
    if len(left_out) < len(usable):
        return left_out
    constants: dict[Any, Column] = {k: v for k, v in left_out.items() if isinstance(v, Constant)}
    return constants if len(constants) < len(usable) else {}


def is_repeating_identifier(cells: pd.Series) -> bool:
    """Tell a column such as `customer_id`. One with few values is only a code for a category."""
    if not names_an_identifier(cells.name):
        return False
    column = infer_kind(cells.name, cells)
    values = column.read(cells)
    present = values[~column.missing(cells, values)]
    repeats = kinds.FEWEST_TO_JUDGE <= len(np.unique(present)) < len(present)
    return repeats and _could_identify(column, present)


def _could_identify(column: UsedColumn, values: Floats) -> bool:
    whole_numbers = type(column) is kinds.Number and not (values % 1 > 0).any()
    return whole_numbers or isinstance(column, Category)


def _as_ignored(column: UsedColumn, values: Floats) -> Ignored | None:
    """Return why to ignore a column with these values, if there is a reason."""
    name = column.name
    distinct = np.unique(values)
    if len(distinct) < 2:
        return Constant(name)
    if len(distinct) < kinds.FEWEST_TO_JUDGE or not _could_identify(column, distinct):
        return None
    if isinstance(column, Category):
        nearly_unique = len(distinct) > _UNIQUE_TEXT * len(values)
        return Ignored(name, "nearly unique text") if nearly_unique else None
    rows = np.count_nonzero(~np.isnan(values))
    distinct = distinct[~np.isnan(distinct)]
    if len(distinct) >= _UNIQUE_NUMBERS * rows and names_a_counter(name):
        return Ignored(name, "an identifier")
    if len(distinct) == rows and _counts_rows(distinct) and not names_a_measure(name):
        return Ignored(name, "a row number")
    return None


def _counts_rows(distinct: Floats) -> bool:
    """Tell whether distinct whole numbers are 0 or 1, 2, 3 and so on, or a sample of those."""
    low, high = distinct[0], distinct[-1]
    density = len(distinct) / (high - low + 1)
    # Measurements this closely packed would have repeated.
    packed = density == 1 or (density >= 0.1 and len(distinct) * density >= 20)
    # A sample this dense would rarely miss all the numbers from 1 up to its lowest.
    from_one = low in (0, 1) or (low > 1 and (1 - density) ** (low - 1) > 1e-3)
    return bool(packed and from_one)
