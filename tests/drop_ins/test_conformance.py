"""scikit-learn's own contract for estimators."""

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from nearkin import neighbors
from nearkin.impute import KNNImputer
from nearkin.neighbors.prediction import NeighborsPredictor


def with_visible_weights(plain):
    """scikit-learn checks `sample_weight` only if the signature of `fit` shows it."""

    def fit(self, X, y, sample_weight=None):
        return plain.fit(self, X, y, sample_weight)

    return type(plain.__name__, (plain,), {"fit": fit})


NAMES = [name for name in neighbors.__all__ if hasattr(getattr(neighbors, name), "fit")]
ESTIMATORS = [
    *(getattr(neighbors, name)() for name in NAMES if name != "RadiusNeighborsClassifier"),
    # The check of class weights asks about rows with no neighbour within the default radius.
    neighbors.RadiusNeighborsClassifier(outlier_label="most_frequent"),
    neighbors.LocalOutlierFactor(novelty=True),
    neighbors.KNeighborsRegressor(metric="precomputed"),
    KNNImputer(),
]


def expected_failures(estimator):
    if type(estimator).__name__.endswith("NeighborsTransformer"):
        return {"check_methods_sample_order_invariance": "its columns stand for training rows"}
    reason = "a weight multiplies a vote, whereas a repeated row also fills more of the k places"
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


WEIGHTED = [
    with_visible_weights(type(each))(**each.get_params())
    for each in ESTIMATORS
    if isinstance(each, NeighborsPredictor)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", WEIGHTED, ids=repr)
def test_sample_weight_checks(estimator):
    known = expected_failures(estimator)
    names = []
    for instance, check in estimator_checks_generator(estimator):
        name = check.func.__name__
        if name not in known and "sample_weight" in name:
            check(instance)
            names.append(name)
    assert "check_sample_weights_list" in names
