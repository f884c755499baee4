"""Say which rows are held out together, and which come first in time.

A score describes new cases only if no row is judged by its own copy, or by another row of the same
customer or patient. So copies, the user's `groups` and repeating identifiers all link rows.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.arrays import Array, Floats, Longs, on_host
from nearkin.table.columns.cells import spellings
from nearkin.table.columns.duplicates import connected_rows, number_copies
from nearkin.table.columns.inference import infer_kind
from nearkin.table.columns.kinds import AS_ASKED, Category, Column, Groups, Ignored, UsedColumn
from nearkin.table.columns.selection import choose_columns
from nearkin.table.frames import listed
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.ordering import are_classes


class Grouping(NamedTuple):
    numbers: Longs  # by row, from 0
    columns: list[Any]  # the names of those that link rows
    copies: int  # how many rows repeat another


def with_groups_and_times(rows: Rows, groups: Any, time: Any) -> Rows:
    """Attach what `fit` was given: column names, arrays or None."""
    groups = _by_row(groups, rows.frame, "groups")
    return rows._replace(groups=groups, times=_by_row(time, rows.frame, "time"))


def grouped_table(
    rows: Rows, asked: Mapping[Any, Any] | None, earlier: Sequence[Column] = ()
) -> tuple[StoredTable, Grouping]:
    """Decide what each column of some labelled rows is, and which rows are held out together."""
    asked = dict(asked or {})
    if rows.groups is not None and rows.groups.name is not None:
        asked.setdefault(rows.groups.name, "groups")
    targets, is_array = rows.coded_targets(), rows.origin.is_array
    columns, values = choose_columns(rows.frame, asked, targets, keep_all=is_array, earlier=earlier)
    grouping = group_rows(StoredTable(rows, columns, values))
    return StoredTable(rows, without_unused_groups(columns, grouping.columns), values), grouping


def _by_row(given: Any, frame: pd.DataFrame, parameter: str) -> pd.Series | None:
    """Return `groups` or `time` for each row. The result has a name only if it is a column."""
    if given is None:
        return None
    if isinstance(given, Hashable) and not isinstance(given, range) and given in frame.columns:
        return frame[given].reset_index(drop=True)
    if not pd.api.types.is_list_like(given) and not hasattr(given, "__array__"):
        raise ValueError(f"{parameter} names {given!r}, which the table does not have.")
    given = given.to_pandas() if hasattr(given, "to_pandas") else on_host(given)
    if np.shape(given) != (len(frame),):
        shape = np.shape(given)
        raise ValueError(f"{parameter} has shape {shape}, but there are {len(frame)} rows.")
    cells = pd.Series(given, copy=True).reset_index(drop=True).rename(None)
    if cells.isna().any():
        raise ValueError(f"{parameter} is missing in rows {listed(frame.index[cells.isna()])}.")
    return cells.rename(_column_holding(cells, frame) if parameter == "groups" else None)


def _column_holding(cells: pd.Series, frame: pd.DataFrame) -> Any:
    """Name the column that an array was taken from, as in `groups=X.customer`."""
    first_row = frame.iloc[:1].astype(object).iloc[0]
    for name in frame.columns[[str(cell) == str(cells.iloc[0]) for cell in first_row]]:
        if frame[name].astype(object).reset_index(drop=True).equals(cells.astype(object)):
            return name
    return None


def is_incomplete(given: pd.Series | None) -> bool:
    """Tell whether groups or times came as arrays, and not for all the rows."""
    return given is not None and given.name is None and bool(given.hasnans)


def continue_groups_and_times(rows: Rows, more: Rows, groups: Any, time: Any) -> tuple[Rows, Rows]:
    """Return the stored rows and some added ones, with the groups and times of both."""
    old_groups, new_groups = _continued(rows.groups, groups, rows.frame, more.frame, "groups")
    old_times, new_times = _continued(rows.times, time, rows.frame, more.frame, "time")
    if old_times is not None and new_times is None:
        raise ValueError("The model was fitted with time, so the added rows need a time too.")
    if old_times is None and new_times is not None:
        raise ValueError("The stored rows have no time. Name a column as the time, or fit again.")
    if old_times is not None and new_times is not None:
        old, new = (_time_column(each).kind for each in (old_times, new_times))
        if old != new:
            raise ValueError(f"Each stored row's time is a {old}, but the added rows give a {new}.")
    stored = rows._replace(groups=old_groups, times=old_times)
    return stored, more._replace(groups=new_groups, times=new_times)


def _continued(
    stored: pd.Series | None, given: Any, old: pd.DataFrame, new: pd.DataFrame, parameter: str
) -> tuple[pd.Series | None, pd.Series | None]:
    if given is None and stored is not None:
        given = stored.name
    added = _by_row(given, new, parameter)
    lacking = stored is None or is_incomplete(stored)
    if lacking and added is not None and added.name is not None and added.name in old:
        stored = _by_row(added.name, old, parameter)
    return stored, added


def read_times(cells: pd.Series | None, labels: pd.Index) -> Floats | None:
    """Return a number for each row that rises with its time."""
    if cells is None:
        return None
    column = _time_column(cells)
    times = column.read(cells.set_axis(labels))
    if np.isnan(times).any():
        raise ValueError(
            f"{column.name!r} is missing in rows {listed(labels[np.isnan(times)])}, so they have "
            "no place in time. Drop those rows, or fill it in."
        )
    return times


def _time_column(cells: pd.Series) -> UsedColumn:
    name = "time" if cells.name is None else cells.name
    column = infer_kind(name, cells)
    if isinstance(column, Category):
        column = infer_kind(name, cells.astype(object))
    if isinstance(column, Category):
        raise ValueError(
            f"The time must be dates or numbers, but {name!r} has {listed(cells[:1].astype(str))}."
        )
    return column


def group_rows(table: StoredTable) -> Grouping:
    """Link the labelled rows that must be held out together."""
    rows = table.rows
    targets = rows.coded_targets()
    numbers = np.arange(len(rows.frame))
    names = []
    if rows.groups is not None:
        numbers = connected_rows([_label_numbers(rows.groups)])
        if rows.groups.name is not None:
            names.append(rows.groups.name)
        if numbers.max() == 0:
            raise ValueError("All rows are in one group, so none is left to check them against.")
    identifiers = {
        column.name: _label_numbers(rows.frame[column.name])
        for column in table.columns
        if isinstance(column, Groups) and column.name not in names
    }
    ranked = list(identifiers)
    if len(ranked) > 1:
        alike = {name: _intraclass_correlation(identifiers[name], targets) for name in ranked}
        ranked.sort(key=lambda name: (-alike[name], str(name)))
    for name in ranked:
        if (joined := _linked_further(numbers, identifiers[name])) is not None:
            numbers = joined
            names.append(name)
    copies = number_copies(table.used, table.values, targets, numbers)
    repeats = len(copies) - int(copies.max()) - 1
    if repeats and (joined := _linked_further(numbers, copies)) is not None:
        numbers = joined
    return Grouping(numbers, names, repeats)


def without_unused_groups(columns: list[Column], used: Collection[Any]) -> list[Column]:
    """Describe the repeating identifiers that hold no rows together as merely ignored."""
    return [
        Ignored(column.name, AS_ASKED if column.note == AS_ASKED else "a repeating identifier")
        if isinstance(column, Groups) and column.name not in used
        else column
        for column in columns
    ]


def _intraclass_correlation(labels: Longs, targets: Array) -> float:
    """Return how much alike the targets of rows with one label are.

    That is `1 - (variance within labels) / (total variance)`, as in a one-way analysis of variance.
    Of two identifiers that cannot both be held out, the one that says more of the target wins.
    """
    labels, targets = labels[labels >= 0], targets[labels >= 0]
    sizes = np.bincount(labels)
    if are_classes(targets):  # the sum of squares of one-hot classes
        pairs, counts = np.unique(np.column_stack([labels, targets]), axis=0, return_counts=True)
        within = len(labels) - (counts**2 / sizes[pairs[:, 0]]).sum()
        total = len(labels) - (np.bincount(targets) ** 2).sum() / max(len(labels), 1)
    else:
        within = ((targets - (np.bincount(labels, targets) / sizes)[labels]) ** 2).sum()
        total = len(labels) * targets.var() if len(labels) else 0
    if not total or len(sizes) == len(labels):
        return 0.0
    return round(float(1 - within / (len(labels) - len(sizes)) / (total / (len(labels) - 1))), 6)


def _linked_further(numbers: Longs, labels: Longs) -> Longs | None:
    """Link more rows, unless that chains most of them together, as customers and products do."""
    joined = connected_rows([numbers, labels])
    largest = max(np.bincount(each[each >= 0]).max(initial=0) for each in (numbers, labels))
    chained = np.bincount(joined).max() > max(len(joined) / 2, largest)
    return None if chained or joined.max() == 0 else joined


def _label_numbers(cells: pd.Series) -> Longs:
    """Number the labels. A row without one gets -1, and is a group of its own."""
    if cells.dtype.kind in "biufmM":
        return pd.factorize(cells)[0]
    codes, levels = spellings(cells, cased=False)
    return pd.factorize(np.array([level or None for level in levels], object))[0][codes]
