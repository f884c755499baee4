"""One record for each metric, and the lookup that checks its parameters."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from math import inf
from typing import Any

import numpy as np

from nearkin.arrays import Matrix, is_sparse
from nearkin.kernels import distances
from nearkin.search.metrics import factories
from nearkin.search.metrics.metric import Metric, MetricSpec
from nearkin.search.metrics.parameters import check_power
from nearkin.search.metrics.user_defined import user_metric
from nearkin.search.validation import check_directions, check_radians

_BALL_TREE = ("ball_tree",)

# Metrics whose reduced distance goes axis by axis.
_by_axes = partial(MetricSpec, trees=("kd_tree", "ball_tree"))
_minkowski = partial(_by_axes, factory=factories.minkowski, parameters=("w",))
_sparse_too = partial(_minkowski, sparse_factory=factories.sparse_minkowski)
_angular = partial(_by_axes, check=check_directions)


def _by_formula(name: str, formula: distances.Formula, **abilities: Any) -> MetricSpec:
    """Describe a metric that has nothing cheaper than its exact distance."""
    return MetricSpec(name, partial(factories.exact_only, formula), **abilities)


def _boolean(
    name: str, formula: distances.Boolean, discount: float | None = None, **abilities: Any
) -> MetricSpec:
    """Describe a metric on sets. With the `discount` of an `UnsharedFraction`, it can be sparse."""
    sparse = None if discount is None else partial(factories.sparse_sets, formula, discount)
    return _by_formula(name, formula, counts_bits=True, sparse_factory=sparse, **abilities)


_SPECS = [
    _sparse_too("euclidean", aliases="l2 euclid eu e", power=2.0, gpu="euclidean"),
    _sparse_too("sqeuclidean", aliases="sqeuclid sqe", power=2.0, gpu="sqeuclidean"),
    _sparse_too("manhattan", aliases="l1 cityblock cblock cb c", power=1.0, gpu="manhattan"),
    _minkowski("chebyshev", aliases="infinity chebychev cheby cheb ch", power=inf, gpu="chebyshev"),
    _minkowski("minkowski", aliases="p pnorm mi m", parameters=("p", "w"), column_cost=20),
    _by_axes(
        "seuclidean",
        factories.standardized,
        aliases="se s",
        parameters=("V",),
        estimates="variances",
        gpu="euclidean",
    ),
    _by_axes(
        "mahalanobis",
        factories.mahalanobis,
        aliases="mahal mah",
        parameters=("V", "VI"),
        estimates="covariance",
        column_cost=0.0,
        product_cost=0.25,
    ),
    _angular("cosine", factories.cosine, factories.sparse_cosine, aliases="cos", gpu="cosine"),
    _angular("correlation", partial(factories.cosine, centred=True), aliases="co"),
    MetricSpec(
        "inner_product",
        factories.inner_product,
        factories.inner_product,
        signed=True,
        gpu="inner_product",
    ),
    _by_axes(
        "hamming", factories.hamming, aliases="matching hamm ha h", counts_bits=True, gpu="hamming"
    ),
    _by_axes("haversine", factories.haversine, check=check_radians, column_cost=25),
    _by_formula("canberra", distances.Canberra(), trees=_BALL_TREE),
    _by_formula("braycurtis", distances.BrayCurtis()),
    _by_formula("nan_euclidean", distances.NanEuclidean(), allows_nan=True, gpu="nan_euclidean"),
    _boolean("jaccard", distances.JACCARD, 0.5, aliases="tanimoto jacc ja j", trees=_BALL_TREE),
    _boolean("dice", distances.DICE, 0.0),
    _boolean("sokalsneath", distances.SOKAL_SNEATH, trees=_BALL_TREE),
    _boolean(
        "rogerstanimoto", distances.ROGERS_TANIMOTO, aliases="sokalmichener", trees=_BALL_TREE
    ),
    _boolean("russellrao", distances.RUSSELL_RAO, trees=_BALL_TREE),
    _boolean("yule", distances.YULE),
]
METRICS = {spec.name: spec for spec in _SPECS}
_USER_DEFINED = MetricSpec("user-defined", user_metric, trees=_BALL_TREE)
_BY_SPELLING = {name: spec for spec in _SPECS for name in [spec.name, *spec.aliases.split()]}
_BY_POWER = {METRICS[name].power: METRICS[name] for name in ("euclidean", "manhattan", "chebyshev")}
METRIC_NAMES = tuple(_BY_SPELLING)


def find_spec(metric: str | Callable[..., float]) -> MetricSpec:
    """Return the record for any spelling of a metric, or for a function."""
    if callable(metric):
        return _USER_DEFINED
    spelling = metric.lower() if isinstance(metric, str) else ""
    if spelling not in _BY_SPELLING:
        close = get_close_matches(spelling, _BY_SPELLING, n=1)
        close = ["inner_product"] if spelling.startswith(("ip", "dot", "mips")) else close
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(METRICS)}."
        raise ValueError(f"Unknown metric {metric!r}. {hint}")
    return _BY_SPELLING[spelling]


def is_signed(metric: object) -> bool:
    """Tell whether a parameter names a metric whose distances can be negative."""
    spec = _BY_SPELLING.get(metric.lower()) if isinstance(metric, str) else None
    return spec is not None and spec.signed


def refuse_signed(metric: object, user: str) -> None:
    """Refuse a metric whose distances can be negative, for a `user` that cannot take those."""
    if is_signed(metric):
        raise ValueError(
            f"{user} needs distances that are never negative, and those of the {metric} metric "
            "can be. Use metric='cosine' to compare directions, or nearkin.Index for the products."
        )


def fit_metric(
    metric: str | Callable[..., float],
    rows: Matrix,
    params: Mapping[str, Any] | None,
    p: Any = None,
    *,
    packed: bool = False,
) -> Metric:
    """Look a metric up, check its parameters, and estimate from `rows` any that are missing."""
    spec = find_spec(metric)
    if packed:
        if not spec.counts_bits:
            names = ", ".join(name for name, each in METRICS.items() if each.counts_bits)
            raise ValueError(f"Packed bits take these metrics: {names}. This is {spec.name}.")
        unpacked = np.zeros((1, 8 * rows.shape[1]), bool)
        return replace(fit_metric(metric, unpacked, params, p), packed=True)
    if callable(metric):
        if p is not None or is_sparse(rows):
            raise ValueError("A callable metric takes dense rows, and no p but in metric_params.")
        return spec.factory(spec, metric, copy.deepcopy(params or {}), rows.shape[1])
    given = _checked_keys(spec, params, p)
    if "p" in spec.parameters:  # for p = 1, 2 or infinity, it can do all that the named metric can
        given["p"] = check_power(given.get("p", 2.0), rows.shape[1])
        spec = replace(_BY_POWER.get(given["p"], spec), name=spec.name)
    if not is_sparse(rows):
        return spec.factory(spec, rows, **given)
    if spec.sparse_factory is None or "w" in given:
        *others, last = (name for name, each in METRICS.items() if each.sparse_factory)
        raise ValueError(
            f"Sparse rows can be searched by the {', '.join(others)} or {last} metric, without "
            f"weights; this is {spec.name}. Make the rows dense for the others."
        )
    return spec.sparse_factory(spec, rows, **given)


def _checked_keys(
    spec: MetricSpec, params: Mapping[str, Any] | None, p: float | None
) -> dict[str, Any]:
    given = {key: value for key, value in dict(params or {}).items() if value is not None}
    if p is not None and given.setdefault("p", p) is not p and given["p"] != p:
        raise ValueError(f"p={p!r} contradicts p={given['p']!r} in metric_params. Give only one.")
    if spec.power is not None and given.get("p") == spec.power:
        del given["p"]  # it only repeats what the name says
    for key in given.keys() - set(spec.parameters):
        takes = " and ".join(spec.parameters) or "none"
        hint = " For another power, use metric='minkowski'." if key == "p" else ""
        raise ValueError(
            f"The {spec.name} metric has no parameter {key!r}. It takes {takes}.{hint}"
        )
    return given if spec.power is None else given | {"p": spec.power}
