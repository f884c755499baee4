"""Inner products serve wherever only the order matters, and are refused elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin import neighbors

X, Y = np.array([[1.0, 0], [9, 0], [0, 1], [0, 7]]), np.array([0, 1, 2, 3])
PRODUCT = {"metric": "inner_product"}


def test_neighbours_and_plain_votes_go_by_the_largest_product():
    model = neighbors.NearestNeighbors(n_neighbors=1, **PRODUCT).fit(X)
    assert_array_equal(model.kneighbors([[1, 0], [0, 1]]), [[[-9], [-7]], [[1], [3]]])
    assert model.kneighbors_graph(X).indices.tolist() == [1, 1, 3, 3]
    for weights in "uniform", lambda distances: np.exp(-distances):
        voter = neighbors.KNeighborsClassifier(1, weights=weights, **PRODUCT).fit(X, Y)
        assert voter.predict(X).tolist() == [1, 1, 3, 3]


def test_a_negative_radius_asks_for_products_of_at_least_its_size():
    model = neighbors.NearestNeighbors(radius=-5, **PRODUCT).fit(X)
    assert model.radius_neighbors([[1, 1]])[1][0].tolist() == [1, 3]
    assert neighbors.RadiusNeighborsRegressor(-5, **PRODUCT).fit(X, Y).predict([[1, 1]]) == [2]
    with pytest.raises(ValueError, match="from 0 up"):
        neighbors.NearestNeighbors(radius=-5).fit(X)


def fitted():
    return neighbors.NearestNeighbors(n_neighbors=1, **PRODUCT).fit(X)


@pytest.mark.parametrize(
    "use",
    [
        lambda: neighbors.KNeighborsClassifier(1, weights="distance", **PRODUCT).fit(X, Y),
        lambda: neighbors.RadiusNeighborsRegressor(weights="gaussian", **PRODUCT).fit(X, Y),
        lambda: (
            neighbors.KNeighborsRegressor(1, **PRODUCT)
            .fit(X, Y)
            .set_params(weights="distance")
            .predict(X)
        ),
        lambda: neighbors.KNeighborsRegressorCV(**PRODUCT).fit(X, Y),
        lambda: neighbors.LocalOutlierFactor(1, **PRODUCT).fit(X),
        lambda: neighbors.LocalOutlierFactor(1).fit(fitted()),
        lambda: neighbors.KNeighborsTransformer(n_neighbors=1, **PRODUCT).fit_transform(X),
        lambda: neighbors.KNeighborsTransformer(n_neighbors=1, **PRODUCT).fit(X).transform(X),
        lambda: neighbors.RadiusNeighborsTransformer(**PRODUCT).fit_transform(X),
        lambda: neighbors.kneighbors_graph(X, 1, mode="distance", **PRODUCT),
        lambda: neighbors.radius_neighbors_graph(X, 1, mode="distance", **PRODUCT),
        lambda: neighbors.BallTree(X, **PRODUCT),
    ],
)
def test_what_needs_distances_from_zero_up_refuses_them(use):
    with pytest.raises(ValueError, match=r"never negative.*inner_product"):
        use()


@pytest.mark.parametrize("model", [nearkin.Classifier, nearkin.OutlierDetector])
def test_the_table_models_have_no_such_metric(model):
    with pytest.raises(ValueError, match="metric"):
        model(**PRODUCT).fit(X, Y)
