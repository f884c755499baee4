"""Keep an encoder in step with added and removed rows, without learning again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.features import Feature, between_knots, knots_for_constant, look_up
from nearkin.table.columns.kinds import Levelled
from nearkin.table.learning.splines import evenly_picked
from nearkin.table.model.rows import StoredTable

_MOST_NEW_KNOTS = 8  # at each end of a feature, in one update


class _Lines(NamedTuple):
    """A feature's new lines, each as a mix of two old ones."""

    feature: Feature
    lines: Longs
    onward: Floats
    rises: Any = 0.0  # added to its own axes


class Update(NamedTuple):
    before: StoredTable
    after: StoredTable
    removed: Floats  # the values of the rows that have gone

    def applied_to(self, encoder: Encoder) -> Encoder:
        used = self.before.used, self.after.used
        encoder = _redrawn(encoder, lambda feature, _: _relevelled(feature, *used))
        if len(self.removed):
            return _redrawn(encoder, lambda feature, _: self._forgetting(feature, encoder))
        return _redrawn(encoder, self._extended) if encoder.clamped else encoder

    def _extended(self, feature: Feature, own: Floats) -> _Lines | None:
        """Add knots for the added rows that lie beyond the ends, so that they are told apart.

        The feature's own axis goes on at its mean slope, and then ever more slowly, so that one
        wild value does not swamp the other axes. The shared axes stay level.
        """
        if feature.part in ("level", "missing"):
            return None
        added, old = feature.present(self.after.values[len(self.before.values) :]), feature.knots
        ends = np.unique(added[added < old[0]]), np.unique(added[added > old[-1]])
        if not any(map(len, ends)):
            return None
        picked = (evenly_picked(end, _MOST_NEW_KNOTS) for end in ends if len(end))
        knots = np.unique(np.concatenate([old, *picked]))
        beyond = (knots - np.clip(knots, old[0], old[-1])) / (old[-1] - old[0])
        rises = np.outer(np.sign(beyond) * np.log1p(np.abs(beyond)), own[-1] - own[0])
        positions = between_knots(old, knots, clamped=True)
        return _Lines(feature._replace(knots=knots), *positions, rises)

    def _forgetting(self, feature: Feature, encoder: Encoder) -> _Lines | None:
        """Move each knot that only removed rows had to the nearest value that is still stored."""
        if feature.part in ("level", "missing"):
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
        positions = between_knots(feature.knots, knots, clamped=encoder.clamped)
        return _Lines(feature._replace(knots=knots, fill=float(marks[-1])), *positions)


def _relevelled(feature: Feature, before: list[Any], after: list[Any]) -> _Lines | None:
    """Give each level its line. A new level starts as an unseen one."""
    old, new = before[feature.column], after[feature.column]
    if feature.part != "level" or not isinstance(old, Levelled) or old.levels == new.levels:
        return None
    known = {level: line for line, level in enumerate(old.levels, 1)}
    lines = np.array([0, *(known.get(level, 0) for level in new.levels)])
    return _Lines(feature, lines, np.zeros(len(lines)))


def _redrawn(encoder: Encoder, redraw: Callable[[Feature, Floats], _Lines | None]) -> Encoder:
    """Return the encoder with new lines for some features. None leaves one as it is."""
    changes = [redraw(*pair) for pair in zip(encoder.features, encoder.own, strict=True)]
    if not any(changes):
        return encoder

    def mixed(tables: list[Floats]) -> list[Floats]:
        return [
            table if change is None else look_up(table, change.lines, change.onward)
            for table, change in zip(tables, changes, strict=True)
        ]

    def mixed_whole(joined: Floats) -> Floats:
        return np.concatenate(mixed(np.split(joined, encoder.starts[1:-1])))

    features, own = list(encoder.features), mixed(encoder.own)
    for number, change in enumerate(changes):
        if change is not None:
            features[number], own[number] = change.feature, own[number] + change.rises
    baseline = None if encoder.baseline is None else mixed_whole(encoder.baseline)
    shared = mixed_whole(encoder.shared)
    return replace(encoder, features=features, own=own, shared=shared, baseline=baseline)
