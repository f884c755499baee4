"""Keep an encoder in step with added and removed rows, without learning again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.features import (
    Feature,
    Interpolation,
    between_knots,
    evenly_picked,
    knots_for_constant,
)
from nearkin.table.columns.kinds import Category, UsedColumn
from nearkin.table.model.rows import StoredTable

_MOST_NEW_KNOTS = 8  # at each end of a feature in one update, so that the tables stay small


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
        sources = between_knots(old, knots, clamped=True)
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
        sources = between_knots(feature.knots, knots, clamped=clamped)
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
