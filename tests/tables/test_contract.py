"""scikit-learn's own contract for estimators."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin

NAMES = ("Classifier", "Regressor", "Imputer", "OutlierDetector", "Lookalikes")
REPEATS = {"check_sample_weight_equivalence_on_dense_data": "a weight only multiplies a vote"}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [getattr(nearkin, name)() for name in NAMES], expected_failed_checks=lambda _: REPEATS
)
def test_estimator_checks(estimator, check):
    check(estimator)
