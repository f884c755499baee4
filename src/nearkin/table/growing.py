"""Add and remove stored rows, and keep the levels of categories in step with them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearkin.table.columns import Column, spelling, spellings
from nearkin.table.frames import listed
from nearkin.table.memory import Rows, in_use
from nearkin.table.space import Space


def joined(rows: Rows, more: Rows) -> Rows:
    """Append rows. If their labels are only a frame's own row numbers, they count on."""
    old, new = rows.frame, more.frame.reindex(columns=rows.frame.columns)
    labels = new.index
    if old.index.dtype.kind in "iu" and _are_row_numbers(labels, old.index):
        start = max(rows.counted, int(old.index.max()) + 1)
        new.index = pd.RangeIndex(start, start + len(new), name=labels.name)
    old = old.copy(deep=False)
    for name, cells in rows.frame.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            unseen = pd.Index(new[name].dropna().astype(object).unique()).difference(
                cells.cat.categories, sort=False
            )
            old[name] = cells.cat.add_categories(unseen)
            new[name] = new[name].astype(object).astype(old[name].dtype)
    targets = None if rows.targets is None else _joined_targets(rows.targets, more.targets)
    frame, weights = pd.concat([old, new]), np.r_[rows.weights, more.weights]
    highest = int(new.index.max()) + 1 if new.index.dtype.kind in "iu" else 0
    return Rows(frame, rows.origin, targets, weights, max(rows.counted + len(new), highest))


def _are_row_numbers(labels: pd.Index, taken: pd.Index) -> bool:
    """Filtering or shuffling a frame leaves its numbers unnamed, and they clash with others."""
    unnamed = labels.name is None and labels.dtype.kind in "iu"
    return labels.equals(pd.RangeIndex(len(labels))) or (unnamed and labels.isin(taken).any())


def _joined_targets(old: Any, new: Any) -> Any:
    if (old.dtype.kind in "OU") != (new.dtype.kind in "OU"):
        raise ValueError(f"New targets such as {listed(new[:1])} are unlike {listed(old[:1])}.")
    return np.concatenate([old, new])


def positions_of(index: pd.Index, labels: Any) -> Any:
    """Return where the rows with one label, or with each of several, are."""
    several = pd.api.types.is_list_like(labels) and not isinstance(labels, tuple)
    labels = (
        list(labels) if several or (isinstance(labels, tuple) and index.nlevels == 1) else [labels]
    )
    if any(isinstance(label, bool | np.bool_) for label in labels):
        raise ValueError("Give the labels of rows, not a mask.")
    flat, wanted = index.to_flat_index(), pd.Index(labels, tupleize_cols=False)
    positions, absent = flat.get_indexer_non_unique(wanted)
    if len(absent):
        raise ValueError(f"No row is labelled {listed(wanted[absent])}.")
    return positions


def without(rows: Rows, labels: Any) -> Rows:
    """Drop every row with one of these labels, and any category that only those had."""
    index, gone = rows.frame.index, np.zeros(len(rows.frame), bool)
    gone[positions_of(index, labels)] = True
    if gone.all():
        raise ValueError("That would remove every row.")
    kept = rows.take(~gone)
    frame, origin = kept.frame.copy(deep=False), rows.origin
    for name, cells in kept.frame.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            lost = set(rows.frame[name][gone].dropna()) - set(cells.dropna().unique())
            frame[name] = cells.cat.remove_categories(list(lost))
            origin = origin.undeclared(name) if lost else origin
    if isinstance(index, pd.MultiIndex):
        frame.index = frame.index.remove_unused_levels()
    elif isinstance(index, pd.CategoricalIndex):
        frame.index = frame.index.remove_unused_categories()
    return kept._replace(frame=frame, origin=origin)


def with_levels_of(frame: pd.DataFrame, columns: list[Column]) -> list[Column]:
    """Give the categories exactly the levels that `frame` has."""
    return [_levelled(column, frame[column.name]) for column in columns]


def relevelled(space: Space, before: list[Column], after: list[Column]) -> Space:
    """Fit the tables to changed levels. A new one starts as if unseen."""
    before, after, own, lines = in_use(before), in_use(after), list(space.own), []
    for number, feature in enumerate(space.features):
        kept = np.arange(len(own[number]))
        if feature.part == "level":
            known = pd.Index(before[feature.column].levels, dtype=object)
            kept = np.r_[0, known.get_indexer(after[feature.column].levels) + 1]
        own[number] = own[number][kept]
        lines.append(kept + space.starts[number])
    taken = np.concatenate(lines)
    guide = None if space.guide is None else space.guide[taken]
    return replace(space, own=own, shared=space.shared[taken], guide=guide)


def _levelled(column: Column, cells: pd.Series) -> Column:
    if column.kind not in ("category", "ordered"):
        return column
    codes, keys = spellings(cells, column.cased)
    present, known = {keys[code] for code in np.unique(codes)}, set(column.levels)
    if column.kind == "ordered":
        declared = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else known
        kept = {spelling(level, column.cased) for level in declared}
        if unseen := sorted(present - known - {""}):
            raise ValueError(
                f"Column {column.name!r} has no place in its order for {listed(unseen)}. Fit again."
            )
        # A level that has gone keeps its place in the order, under a name that no cell can have.
        order = [each if each in kept else f" {at}" for at, each in enumerate(column.levels)]
        return replace(column, levels=tuple(order))
    levels = (*(level for level in column.levels if level in present), *sorted(present - known))
    return replace(column, levels=levels, note=column.note if known <= present else "")
