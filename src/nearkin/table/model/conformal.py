"""Sets and intervals with a stated coverage, by split conformal prediction.

Each held-out row has a nonconformity score. A new row's score is no higher than the
`ceil((n + 1) * coverage)`-th of those n with probability `coverage` [1].

- For a class, the score is 1 less its probability. The threshold is taken within each class, which
  is Mondrian conformal prediction [1].
- For a number, the score is `|error| / (local spread + least spread)`, so that an interval is wider
  where the neighbours disagree. This is locally weighted conformal inference [2].

[1] Vovk, Gammerman and Shafer (2005), Algorithmic Learning in a Random World, Springer.
[2] Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018), "Distribution-free predictive inference
    for regression", Journal of the American Statistical Association 113(523).
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs, Mask
from nearkin.parameters import number

NO_CLASS = -1
_COVERAGE = number(lambda share: 0 < share < 1, "in (0, 1)")


class Calibration(NamedTuple):
    scores: Floats  # rising
    classes: Longs  # of each score's row, or `NO_CLASS`
    least_spread: float = 0.0  # added to a local spread, which may be 0

    @classmethod
    def of_classes(cls, own_probabilities: Floats, classes: Longs) -> "Calibration":
        order = np.lexsort((classes, -own_probabilities))
        return cls(1 - own_probabilities[order], classes[order])

    @classmethod
    def of_errors(cls, errors: Floats, spreads: Floats, unit: float) -> "Calibration":
        """Score absolute errors. `unit` is the size of the targets.

        A tenth of the mean error is added to every spread, or a row whose neighbours happen to
        agree would get an enormous score, and widen all the intervals.
        """
        least = 0.1 * float(errors.mean()) + 1e-9 * unit
        return cls(np.sort(errors / (spreads + least)), np.full(len(errors), NO_CLASS), least)

    def renumbered(self, numbers: Longs) -> "Calibration":
        """Give each class its new number, and drop the scores of those that have none."""
        classes = np.r_[numbers, NO_CLASS][self.classes]
        kept = (classes != NO_CLASS) | (self.classes == NO_CLASS)
        return self._replace(scores=self.scores[kept], classes=classes[kept])

    def half_widths(self, spreads: Floats, coverage: float) -> Floats:
        """Return half of the width of each interval."""
        return _threshold(self.scores, coverage) * (spreads + self.least_spread)

    def sets(self, probabilities: Floats, coverage: float) -> Mask:
        """Mark the classes in each row's set. The likeliest is always among them."""
        thresholds = self._class_thresholds(probabilities.shape[1], coverage)
        likeliest = probabilities == probabilities.max(axis=1, keepdims=True)
        return (1 - probabilities <= thresholds + 1e-6) | likeliest

    def _class_thresholds(self, count: int, coverage: float) -> Floats:
        """Return each class's threshold.

        Classes with too few scores for one of their own share one, which covers them together.
        It is raised for any of them that had a higher score.
        """
        by_class = [self.scores[self.classes == each] for each in range(count)]
        thresholds = np.array([_threshold(scores, coverage) for scores in by_class])
        scarce = np.isinf(thresholds)
        pooled = _threshold(self.scores[np.r_[scarce, True][self.classes]], coverage)
        highest = np.array([scores.max(initial=0) for scores in by_class])
        return np.where(scarce, np.maximum(pooled, highest), thresholds)


def _threshold(scores: Floats, coverage: float) -> float:
    _COVERAGE.check("coverage", coverage, "this method")
    rank = max(math.ceil((len(scores) + 1) * coverage - 1e-9), 1)  # 20 * 0.95 must give 19
    return float(scores[rank - 1]) if rank <= len(scores) else math.inf
