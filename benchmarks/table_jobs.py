"""Filling, flagging and auditing on real tables, beside scikit-learn."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn import ensemble, impute, metrics, neighbors
from sklearn.experimental import enable_iterative_imputer  # noqa: F401

import nearkin
from benchmarks import measuring, tables
from benchmarks.fitting import made_up, process_megabytes


def _masked(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.15)


def _by_scikit(imputer: object, incomplete: pd.DataFrame) -> pd.DataFrame:
    """Impute z-scores and one-hot categories, and turn them back."""
    numbers, filled = incomplete.select_dtypes("number"), incomplete.copy()
    levels = {
        name: pd.get_dummies(incomplete[name]) * 1.0
        for name in incomplete.drop(columns=numbers.columns)
    }
    parts = [(numbers - numbers.mean()) / numbers.std()]
    parts += [each.where(incomplete[name].notna(), axis=0) for name, each in levels.items()]
    found = imputer.fit_transform(np.hstack(parts))
    found = np.split(found, np.cumsum([part.shape[1] for part in parts]), axis=1)
    filled[numbers.columns] = found[0] * numbers.std().to_numpy() + numbers.mean().to_numpy()
    for (name, each), votes in zip(levels.items(), found[1:], strict=False):
        filled[name] = each.columns[votes.argmax(axis=1)]
    return filled


def _fill_error(filled: pd.DataFrame, full: pd.DataFrame, missing: pd.DataFrame) -> float:
    errors = []
    for name, truth in full.items():
        found, wanted = filled[name][missing[name]], truth[missing[name]]
        numeric = truth.dtype.kind in "if"
        errors.append(
            ((found - wanted) ** 2).mean() ** 0.5 / truth.std()
            if numeric
            else (found != wanted).mean()
        )
    return float(np.mean(errors))


def _fill_large() -> tuple[float, float]:
    incomplete = _masked(made_up(200_000)[0])
    nearkin.Imputer().fit_transform(incomplete[:1000])
    start = time.perf_counter()
    assert nearkin.Imputer().fit_transform(incomplete).notna().all(axis=None)
    return time.perf_counter() - start, process_megabytes()


def _fill() -> None:
    took, peak = measuring.in_new_process(_fill_large)
    print(
        f"200,000 x 20, with 15% missing: {measuring.seconds(took)}, {peak:,.0f} MB at the peak.\n"
    )
    measuring.print_header("Table", "nearkin", "KNNImputer", "IterativeImputer", "Median and mode")
    for name in ("penguins", "breast_cancer", "Boston", "concrete", "HMDA", "OJ", "diamonds"):
        full = tables.load(name)[0].dropna()
        full = full.sample(min(len(full), 4000), random_state=0)
        incomplete = _masked(full)
        usual = {
            c: v.median() if v.dtype.kind == "f" else v.mode()[0] for c, v in incomplete.items()
        }
        results = (
            nearkin.Imputer().fit_transform(incomplete),
            _by_scikit(impute.KNNImputer(), incomplete),
            _by_scikit(impute.IterativeImputer(random_state=0), incomplete),
            incomplete.fillna(usual),
        )
        measuring.print_row(
            name, *(f"{_fill_error(r, full, incomplete.isna()):.3f}" for r in results)
        )


def _flag() -> None:
    measuring.print_header(
        "Table", "Rare class", "distance", "local", "IsolationForest", "scikit-learn's LOF"
    )
    rare = {
        "breast_cancer": 0,
        "digits": 8,
        "penguins": "Chinstrap",
        "hpc_data": "L",
        "HMDA": "yes",
        "mlc_churn": "yes",
    }
    for name, label in rare.items():
        X, y = tables.load(name)
        odd = y[y == label].sample((y != label).sum() // 33, random_state=0).index
        X = X[(y != label) | y.index.isin(odd)]
        points = tables.encoder(X).fit_transform(X)
        scores = (
            *(
                nearkin.OutlierDetector(method=each).fit(X).scores_
                for each in ("distance", "local")
            ),
            ensemble.IsolationForest(random_state=0).fit(points).score_samples(points),
            neighbors.LocalOutlierFactor().fit(points).negative_outlier_factor_,
        )
        areas = (metrics.roc_auc_score(X.index.isin(odd), -each) for each in scores)
        measuring.print_row(name, label, *(f"{area:.3f}" for area in areas))


def _audit() -> None:
    measuring.print_header("Table", "By suspicion", "By Shapley value")
    for name in ("penguins", "breast_cancer", "digits", "mlc_churn", "hpc_data", "OJ"):
        (X, y), random = tables.load(name), np.random.default_rng(0)
        labels, classes = pd.factorize(y)
        flipped = random.permutation(len(y))[: len(y) // 10]
        labels[flipped] += random.integers(1, len(classes), len(flipped))
        report = nearkin.Classifier().fit(X, labels % len(classes)).audit()
        tops = report[: len(flipped)], report.nsmallest(len(flipped), "shapley")
        measuring.print_row(name, *(f"{top.row.isin(X.index[flipped]).mean():.0%}" for top in tops))


def main() -> None:
    warnings.simplefilter("ignore")
    for part in (_fill, _flag, _audit):
        part()
        print()
