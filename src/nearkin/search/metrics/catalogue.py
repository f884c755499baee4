"""Every metric by name, with its spellings and its parameters."""

import copy
import math
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any

from nearkin.search.metrics import makers, parameters, unbounded
from nearkin.search.metrics.callables import callable_metric
from nearkin.search.metrics.metric import Metric
from nearkin.search.validation import Rows, is_sparse

_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf, "sqeuclidean": 2.0}

# name: (maker, its parameters, the other spellings that scikit-learn and SciPy accept)
_MAKERS: dict[str, tuple[Callable[..., Metric], tuple[str, ...], str]] = {
    "euclidean": (makers.minkowski, ("w",), "l2 euclid eu e"),
    "sqeuclidean": (partial(makers.minkowski, squared=True), ("w",), "sqeuclid sqe"),
    "manhattan": (makers.minkowski, ("w",), "l1 cityblock cblock cb c"),
    "chebyshev": (makers.minkowski, ("w",), "infinity chebychev cheby cheb ch"),
    "minkowski": (makers.minkowski, ("p", "w"), "p pnorm mi m"),
    "seuclidean": (makers.standardised, ("V",), "se s"),
    "mahalanobis": (makers.mahalanobis, ("V", "VI"), "mahal mah"),
    "cosine": (makers.cosine, (), "cos"),
    "hamming": (makers.hamming, (), "matching hamm ha h"),
    "haversine": (makers.haversine, (), ""),
    "correlation": (partial(makers.cosine, centred=True), (), "co"),
    "canberra": (partial(makers.by_columns, unbounded.Canberra, True), (), ""),
    "braycurtis": (partial(makers.by_columns, unbounded.BrayCurtis, False), (), ""),
    "nan_euclidean": (partial(makers.by_columns, unbounded.NanEuclidean, False), (), ""),
    "jaccard": (partial(makers.boolean, unbounded.JACCARD), (), "jacc ja j"),
    "dice": (partial(makers.boolean, unbounded.DICE), (), ""),
    "sokalsneath": (partial(makers.boolean, unbounded.SOKAL_SNEATH), (), ""),
    "rogerstanimoto": (partial(makers.boolean, unbounded.ROGERS_TANIMOTO), (), "sokalmichener"),
    "russellrao": (partial(makers.boolean, unbounded.RUSSELL_RAO), (), ""),
    "yule": (partial(makers.boolean, unbounded.YULE), (), ""),
}
_SPELLINGS = {
    spelling: name for name, entry in _MAKERS.items() for spelling in [name, *entry[2].split()]
}
METRIC_NAMES = tuple(_SPELLINGS)


def make_metric(name: Any, p: float | None, params: Mapping[str, Any] | None, rows: Rows) -> Metric:
    """Look a metric up, check its parameters, and estimate from `rows` any that are missing."""
    if callable(name):
        if p is not None or is_sparse(rows):
            raise ValueError("A callable metric takes dense rows, and no p but in metric_params.")
        return callable_metric(name, copy.deepcopy(params or {}), rows.shape[1])
    name = standard_name(name)
    maker, accepted, _ = _MAKERS[name]
    given = {key: value for key, value in dict(params or {}).items() if value is not None}
    if p is not None:
        given["p"] = parameters.agreed_power(p, given.get("p"))
    if name in _POWERS and given.get("p") == _POWERS[name]:
        del given["p"]  # it only repeats what the name says
    for key in given.keys() - set(accepted):
        takes = f"It takes {' and '.join(accepted)}." if accepted else "It takes none."
        hint = " For another power, use metric='minkowski'." if key == "p" else ""
        raise ValueError(f"The {name} metric has no parameter {key!r}. {takes}{hint}")
    if name in _POWERS:
        given["p"] = _POWERS[name]
    return makers.sparse_metric(rows, name, **given) if is_sparse(rows) else maker(rows, **given)


def standard_name(name: Any) -> str:
    """Return our name for any spelling of a metric."""
    spelling = name.lower() if isinstance(name, str) else ""
    if spelling not in _SPELLINGS:
        close = get_close_matches(spelling, _SPELLINGS, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(_MAKERS)}."
        raise ValueError(f"Unknown metric {name!r}. {hint}")
    return _SPELLINGS[spelling]
