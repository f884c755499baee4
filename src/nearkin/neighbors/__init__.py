"""scikit-learn's neighbours, on nearkin's search. `docs/scikit-learn.md` lists the differences."""

from nearkin.neighbors.choosing import KNeighborsClassifierCV, KNeighborsRegressorCV
from nearkin.neighbors.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from nearkin.neighbors.graphs import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from nearkin.neighbors.outliers import LocalOutlierFactor
from nearkin.neighbors.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from nearkin.neighbors.trees import BallTree, KDTree

__all__ = [
    "BallTree",
    "KDTree",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
