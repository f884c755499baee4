"""Every metric does what its record says, and is refused where it says nothing."""

import contextlib
import pickle

import numpy as np
import pytest
from oracle import assert_nearest
from scipy import sparse

from nearkin import Index
from nearkin.search.index import state_of
from nearkin.search.metrics.registry import METRIC_NAMES, METRICS

pytestmark = pytest.mark.parametrize("spec", METRICS.values(), ids=METRICS)


def refused_unless(ability, message):
    return contextlib.nullcontext() if ability else pytest.raises(ValueError, match=message)


def build(spec, X, **options):
    """Only with another power is "minkowski" a metric of its own."""
    return Index(X, spec.name, p=3 if "p" in spec.parameters else None, **options)


@pytest.fixture
def X(rng):
    return rng.integers(0, 3, (60, 2)) * rng.random((60, 2)) / 2


def test_spellings_are_its_own_and_a_fitted_metric_pickles(spec, X):
    for spelling in [spec.name, *spec.aliases.split()]:
        assert METRIC_NAMES.count(spelling) == 1
        metric = state_of(Index(X, spelling.upper())).config.metric
        assert pickle.loads(pickle.dumps(metric)).spec.name == spec.name


def test_sparse_rows_and_missing_values(spec, X):
    with refused_unless(spec.sparse_factory, f"this is {spec.name}"):
        assert_nearest(build(spec, sparse.csr_array(X)).query(X, 5), build(spec, X).query(X, 5))
    with refused_unless(spec.allows_nan, "has NaN"):
        assert len(build(spec, np.where(X > 0.5, np.nan, X))) == len(X)


def test_a_tree_is_built_only_where_its_bounds_hold(spec, X):
    for tree in "kd_tree", "ball_tree":
        assert build(spec, X, algorithm=tree).algorithm == (tree if tree in spec.trees else "brute")


def test_a_gpu_gives_the_cpus_bits_or_refuses(spec, X, gpu):
    with refused_unless(spec.gpu, "A GPU searches dense rows by these metrics"):
        assert_nearest(build(spec, X, device=gpu).query(X, 5), build(spec, X).query(X, 5))


def test_only_what_it_estimates_appears_among_the_parameters(spec, X):
    shape = {None: (), "variances": (2,), "covariance": (2, 2)}[spec.estimates]
    assert np.shape(build(spec, X).metric_params.get("V")) == shape
