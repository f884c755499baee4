"""Add and remove stored rows, and keep the encoder in step with them without learning again.

`calls_for_relearning` tells when that is no longer enough.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.files.stored_columns import without_hidden_values
from nearkin.table.columns import kinds
from nearkin.table.columns.cells import distinct, is_blank
from nearkin.table.columns.duplicates import number_copies
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.features import Feature, Interpolation, evenly_picked, knots_for_constant
from nearkin.table.columns.inference import categorical_codes, category
from nearkin.table.columns.kinds import AS_ASKED, Category, Constant, UsedColumn
from nearkin.table.columns.names import names_an_identifier
from nearkin.table.frames import listed
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.ordering import number_equal

# Shares of the rows that were learned from. As they are shares, learning grows rarer with size.
_ENOUGH_ADDED = 0.5  # so all the learning together costs at most 3 times the last
_ENOUGH_NOVEL = 0.02  # lower, since the distance knows nothing of novel rows
_FEWEST_NOVEL = 5  # so that a stray row or two in a small table does not set learning off
_MOST_NEW_KNOTS = 8  # at each end of a feature in one update, so that the tables stay small


def with_rows(rows: Rows, more: Rows) -> Rows:
    """Append rows. If their labels are only a frame's own row numbers, they count on."""
    old, new = rows.frame, more.frame.reindex(columns=rows.frame.columns)
    labels = new.index
    if old.index.dtype.kind in "iu" and _are_row_numbers(labels, old.index):
        start = max(rows.next_label, int(old.index.max()) + 1)
        new.index = pd.RangeIndex(start, start + len(new), name=labels.name)
    categoricals = {
        name: _joined_categorical(cells, new[name])
        for name, cells in old.items()
        if isinstance(cells.dtype, pd.CategoricalDtype)
    }
    frame = pd.concat([part.drop(columns=list(categoricals)) for part in (old, new)])
    frame = frame.reindex(columns=old.columns)
    for name, cells in categoricals.items():
        frame[name] = cells
    highest = int(new.index.max()) + 1 if len(new) and new.index.dtype.kind in "iu" else 0
    return rows._replace(
        frame=frame,
        weights=np.r_[rows.weights, more.weights],
        next_label=max(rows.next_label + len(new), highest),
        targets=None if rows.targets is None else _joined_targets(rows.targets, more.targets),
        groups=_joined_series(rows.groups, more.groups, len(old), len(new)),
        times=_joined_series(rows.times, more.times, len(old), len(new)),
    )


def _are_row_numbers(labels: pd.Index, taken: pd.Index) -> bool:
    """Filtering or shuffling a frame leaves its numbers unnamed, and they clash with others."""
    unnamed = labels.name is None and labels.dtype.kind in "iu"
    return labels.equals(pd.RangeIndex(len(labels))) or (unnamed and labels.isin(taken).any())


def _joined_categorical(old: pd.Series, new: pd.Series) -> pd.Categorical:
    codes, categories = categorical_codes(new, old)
    return pd.Categorical.from_codes(np.r_[old.cat.codes, codes], categories, old.cat.ordered)


def _joined_targets(old: Array, new: Array) -> Array:
    if len(new) and (old.dtype.kind in "OU") != (new.dtype.kind in "OU"):
        raise ValueError(f"New targets such as {listed(new[:1])} are unlike {listed(old[:1])}.")
    return np.concatenate([old, new])


def _joined_series(old: pd.Series | None, new: pd.Series | None, *lengths: int) -> pd.Series | None:
    """Join groups or times. Rows that were given none are missing."""
    if old is None and new is None:
        return None
    parts = [
        pd.Series(None, range(rows), object) if part is None else part
        for part, rows in zip((old, new), lengths, strict=True)
    ]
    return pd.concat(parts, ignore_index=True).rename(None if old is None else old.name)


def positions_of(index: pd.Index, labels: Any) -> Longs:
    """Return where the rows with one label, or with each of several, are."""
    is_one_tuple = isinstance(labels, tuple) and index.nlevels > 1
    labels = list(labels) if pd.api.types.is_list_like(labels) and not is_one_tuple else [labels]
    if any(isinstance(label, bool | np.bool_) for label in labels):
        raise ValueError("Give the labels of rows, not a mask.")
    wanted = pd.Index(labels, tupleize_cols=False)
    positions, absent = index.to_flat_index().get_indexer_non_unique(wanted)
    if len(absent):
        raise ValueError(f"No row is labelled {listed(wanted[absent])}.")
    return positions


def without_rows(rows: Rows, gone: Mask) -> Rows:
    """Drop these rows, and any category that only they had."""
    if gone.all():
        raise ValueError("That would remove every row.")
    kept = rows.take(~gone)
    frame = kept.frame.copy(deep=False)
    origin = rows.origin
    for name, cells in kept.frame.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            frame[name] = _without_lost_categories(rows.frame[name], gone)
            if len(frame[name].cat.categories) < len(cells.cat.categories):
                origin = origin.undeclared(name)
        elif isinstance(cells.dtype, pd.ArrowDtype):
            frame[name] = pd.arrays.ArrowExtensionArray(without_hidden_values(pa.array(cells)))
    if isinstance(frame.index, pd.MultiIndex):
        frame.index = frame.index.remove_unused_levels()
    elif isinstance(frame.index, pd.CategoricalIndex):
        frame.index = frame.index.remove_unused_categories()
    groups, times = (_without_lost_categories(each, gone) for each in (rows.groups, rows.times))
    return kept._replace(frame=frame, origin=origin, groups=groups, times=times)


def _without_lost_categories(cells: pd.Series | None, gone: Mask) -> pd.Series | None:
    if cells is None or not isinstance(cells.dtype, pd.CategoricalDtype):
        return None if cells is None else cells[~gone]
    codes = cells.cat.codes.to_numpy()
    kept = np.ones(len(cells.cat.categories), bool)
    kept[np.setdiff1d(codes[gone], np.r_[codes[~gone], -1])] = False
    renumbered = np.r_[np.cumsum(kept) - 1, -1][codes[~gone]]
    left = pd.Categorical.from_codes(renumbered, cells.cat.categories[kept], cells.cat.ordered)
    return pd.Series(left, cells.index[~gone], name=cells.name)


def reread(table: StoredTable, rows: Rows) -> StoredTable:
    """Return a table of these rows, with its columns of the same kinds as before."""
    columns = [
        column.updated_for(rows.frame[column.name]) if isinstance(column, UsedColumn) else column
        for column in table.columns
    ]
    return StoredTable.of(rows, columns)


def calls_for_relearning(table: StoredTable) -> bool:
    """Judge all the rows that were added since the model learned, as `docs/jobs.md` lists."""
    known = table.rows.learned
    frame = table.rows.frame
    if len(frame) - known >= _ENOUGH_ADDED * known:
        return True
    if any(_varies(frame[each.name]) for each in table.columns if isinstance(each, Constant)):
        return True
    novel = np.zeros(len(frame) - known, bool)
    for column, values in zip(table.used, table.values.T, strict=True):
        old, new = values[:known], values[known:]
        low, high = np.fmin.reduce(old), np.fmax.reduce(old)
        if isinstance(column, Category):
            beyond = ~np.isin(new, old)
        else:
            beyond = ~((low <= new) & (new <= high)) & ~(np.isnan(new) & np.isnan(old).any())
        if not low < high and (beyond & ~np.isnan(new)).any():  # it was constant, or empty
            return True
        novel |= beyond
    for each in table.columns:
        if type(each) is kinds.Ignored and each.note != AS_ASKED and names_an_identifier(each.name):
            codes = distinct(frame[each.name])[0]
            novel |= ((codes >= 0) & pd.Index(codes).duplicated())[known:]
    if table.rows.classifying:
        targets = table.rows.coded_targets()
        novel |= ~np.isin(targets[known:], targets[:known])
    return bool(novel.sum() >= max(_ENOUGH_NOVEL * known, _FEWEST_NOVEL))


def _varies(cells: pd.Series) -> bool:
    """Tell whether a column that was constant, or empty, has gained a value."""
    values = set(category(cells.name, cells).levels) - {""}
    return len(values) > (0 if is_blank(cells[:1])[0] else 1)


def count_repeated(table: StoredTable, added: int) -> int:
    """Count how many of the last rows are copies of earlier ones."""
    known = len(table.values) - added
    targets = table.rows.coded_targets()
    equal = number_equal([*table.values.T] if targets is None else [*table.values.T, targets])
    repeated = np.isin(equal[known:], equal[:known])
    if not repeated.any():
        return 0
    # However few the distinct rows are, chance does not repeat many of them in order.
    if added >= 2 * kinds.FEWEST_TO_JUDGE and equal[known:].tobytes() in equal[:known].tobytes():
        return added
    copies = number_copies(table.used, table.values, targets)
    return int(np.isin(copies[known:], copies[:known]).sum())


class _NewSlots(NamedTuple):
    """A changed feature, and where its slots fall in its old lookup tables."""

    feature: Feature
    sources: Interpolation
    rises: Floats | float = 0.0  # added to its own axes


class TableUpdate(NamedTuple):
    before: StoredTable
    after: StoredTable
    removed: Floats  # the values of the rows that have gone

    def applied_to(self, encoder: Encoder) -> Encoder:
        before, after = self.before.used, self.after.used
        encoder = _changed(encoder, [_new_levels(each, before, after) for each in encoder.features])
        if len(self.removed):
            changes = [self._moved_knots(each, encoder.learned) for each in encoder.features]
            return _changed(encoder, changes)
        if encoder.learned:
            return _changed(encoder, list(map(self._new_knots, encoder.features, encoder.own)))
        return encoder

    def _new_knots(self, feature: Feature, own: Floats) -> _NewSlots | None:
        """Add knots for the added rows that lie beyond the ends, so that they are told apart.

        The feature's own axis goes on at its mean slope, and then logarithmically, so that one
        wild value does not swamp the other axes. The shared axes stay level.
        """
        if not feature.is_amount:
            return None
        old = feature.knots
        added = feature.present(self.after.values[len(self.before.values) :])
        ends = np.unique(added[added < old[0]]), np.unique(added[added > old[-1]])
        if not any(map(len, ends)):
            return None
        picked = (evenly_picked(end, _MOST_NEW_KNOTS) for end in ends if len(end))
        knots = np.unique(np.concatenate([old, *picked]))
        beyond = (knots - np.clip(knots, old[0], old[-1])) / (old[-1] - old[0])
        rises = np.outer(np.sign(beyond) * np.log1p(np.abs(beyond)), own[-1] - own[0])
        sources = Interpolation.of(old, knots, clamped=True)
        return _NewSlots(feature._replace(knots=knots), sources, rises)

    def _moved_knots(self, feature: Feature, clamped: bool) -> _NewSlots | None:
        """Move a knot or fill that is a removed row's value to the nearest value still stored.

        Otherwise that row's cell could be read from the model file.
        """
        if not feature.is_amount:
            return None
        marks = np.r_[feature.knots, feature.fill]
        lost = np.isin(marks, feature.present(self.removed))
        if not lost.any():
            return None
        kept = np.unique(feature.present(self.after.values))
        kept = kept if len(kept) else np.zeros(1)
        marks[lost] = kept[np.searchsorted(kept[:-1] + np.diff(kept) / 2, marks[lost])]
        knots = np.unique(marks[:-1])
        knots = knots if len(knots) > 1 else knots_for_constant(knots[0])
        sources = Interpolation.of(feature.knots, knots, clamped=clamped)
        return _NewSlots(feature._replace(knots=knots, fill=float(marks[-1])), sources)


def _new_levels(
    feature: Feature, before: list[UsedColumn], after: list[UsedColumn]
) -> _NewSlots | None:
    """Give each level its slot. A new level starts as an unseen one."""
    old, new = before[feature.column], after[feature.column]
    if not (isinstance(old, Category) and isinstance(new, Category)) or old.levels == new.levels:
        return None
    known = {level: slot for slot, level in enumerate(old.levels, 1)}
    slots = np.array([0, *(known.get(level, 0) for level in new.levels)])
    return _NewSlots(feature, Interpolation(slots, np.zeros(len(slots))))


def _changed(encoder: Encoder, changes: list[_NewSlots | None]) -> Encoder:
    """Return the encoder with new slots for some features. None leaves one as it is."""
    if not any(changes):
        return encoder

    def resampled(joined: Floats) -> Floats:
        tables = zip(np.split(joined, encoder.starts[1:-1]), changes, strict=True)
        return np.concatenate([new.sources.look_up(old) if new else old for old, new in tables])

    features, own = list(encoder.features), list(encoder.own)
    for position, change in enumerate(changes):
        if change is not None:
            features[position] = change.feature
            own[position] = change.sources.look_up(own[position]) + change.rises
    baseline = None if encoder.baseline is None else resampled(encoder.baseline)
    shared = resampled(encoder.shared)
    return replace(encoder, features=features, own=own, shared=shared, baseline=baseline)
