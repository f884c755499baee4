"""scikit-learn's `score`, for arrays that may be on a GPU."""

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from nearkin.arrays import on_host


class Classifying(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose class is predicted rightly."""
        return super().score(*map(on_host, (X, y, sample_weight)))


class Regressing(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the target's variance that the predictions explain."""
        return super().score(*map(on_host, (X, y, sample_weight)))
