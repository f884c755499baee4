"""scikit-learn's neighbours estimators, on nearkin's search."""

from nearkin.neighbors.predicting import KNeighborsClassifier, KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor"]
