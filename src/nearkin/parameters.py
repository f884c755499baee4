"""What each estimator parameter may be. A name means the same in every estimator."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_sample_weight

from nearkin.arrays import Array, Floats, on_host
from nearkin.voting import WEIGHTINGS


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. scikit-learn's own error is both kinds, too."""


class Rule(NamedTuple):
    """A constraint on a parameter: a test of its value, and the words for what is wanted."""

    holds: Callable[[Any], Any]
    wanted: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.holds(value) or other.holds(value),
            f"{self.wanted}, or {other.wanted}",
        )

    def check(self, name: str, value: object, owner: str) -> None:
        if not self.holds(value):
            raise ParameterError(
                f"The {name!r} parameter of {owner} must be {self.wanted}. Got {value!r} instead."
            )


def one_of(*names: str) -> Rule:
    return Rule(lambda value: isinstance(value, str) and value in names, f"one of {names}")


def number(holds: Callable[[Any], Any], wanted: str) -> Rule:
    return Rule(lambda value: isinstance(value, Real) and holds(value), f"a number {wanted}")


NONE = Rule(lambda value: value is None, "None")
FUNCTION = Rule(callable, "a function")
MAPPING = Rule(lambda value: isinstance(value, Mapping), "a dict")
FLAG = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
COUNT = Rule(lambda value: isinstance(value, Integral) and int(value) > 0, "a whole number above 0")

RULES = {
    "add_indicator": FLAG,
    "algorithm": one_of("auto", "kd_tree", "ball_tree", "brute"),
    "class_weight": one_of("balanced")
    | Rule(lambda value: isinstance(value, dict | list), "a dict for each output")
    | NONE,
    "contamination": one_of("auto") | number(lambda value: 0 < value <= 0.5, "in (0, 0.5]"),
    "copy": FLAG,
    "include_self": FLAG | one_of("auto"),
    "keep_empty_features": FLAG,
    "leaf_size": COUNT,
    "metric_params": MAPPING | NONE,
    "mode": one_of("connectivity", "distance"),
    "n_neighbors": COUNT | NONE,
    "novelty": FLAG,
    "p": number(lambda value: value > 0, "above 0") | NONE,
    "radius": number(lambda value: value >= 0, "from 0 up") | NONE,
    "weights": one_of(*WEIGHTINGS) | FUNCTION | NONE,
}


def check_parameters(estimator: object, **own_rules: Rule) -> None:
    """Refuse a parameter that breaks its rule. The search checks those that have none here."""
    rules = RULES | own_rules
    for name, value in vars(estimator).items():
        if name in rules:
            rules[name].check(name, value, type(estimator).__name__)


def as_row_weights(sample_weight: Any, rows: int) -> Floats | None:
    """Check and copy the sample weights, which are one number or one for each row."""
    if sample_weight is None:
        return None
    sample_weight = on_host(sample_weight)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} rows.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves no row to learn from.")
    return weights


def with_class_weights(weights: Floats | None, class_weight: Any, y: Array) -> Floats | None:
    """Multiply each row's sample weight by the weight of its class, in every output.

    "balanced" gives a class the weight (mean class total) / (its own total). The totals are sums
    of sample weights, which scikit-learn's `compute_sample_weight` does not take into account.
    """
    if class_weight is None:
        return weights
    given = np.ones(len(y)) if weights is None else weights
    if not isinstance(class_weight, str):
        return as_row_weights(given * compute_sample_weight(class_weight, y), len(y))
    weights = given.copy()
    for output in y.reshape(len(y), -1).T:
        labels = np.unique(output, return_inverse=True)[1]
        totals = np.bincount(labels, given)
        weights *= totals[totals > 0].mean() / np.where(totals > 0, totals, 1)[labels]
    return weights
