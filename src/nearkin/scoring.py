"""scikit-learn's `score`, for arrays that may be on a GPU."""

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from nearkin.arrays import on_host


class Classifying(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like or frame
            The rows to predict, as `predict` takes them.
        y : array-like of shape (rows,) or (rows, outputs)
            Their true classes.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts in the score.

        Returns
        -------
        float
            The fraction of rows whose class is predicted rightly, in every output.
        """
        return super().score(*map(on_host, (X, y, sample_weight)))


class Regressing(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the coefficient of determination, of the predictions for `X`.

        Parameters
        ----------
        X : array-like or frame
            The rows to predict, as `predict` takes them.
        y : array-like of shape (rows,) or (rows, outputs)
            Their true targets.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts in the score.

        Returns
        -------
        float
            One less the mean squared error over the variance of `y`, so 1 is perfect.
        """
        return super().score(*map(on_host, (X, y, sample_weight)))
