"""`nearkin evaluate`."""

from pathlib import Path

from nearkin.cli.training import Target, TaskOption, load_training
from nearkin.files.text import printable


def evaluate(table: Path, target: Target, task: TaskOption = None) -> None:
    """Score the model on a quarter of TABLE that it was not fitted on.

    Example: nearkin evaluate examples/penguins.csv --target species
    """
    from sklearn import dummy, metrics
    from sklearn.base import is_classifier
    from sklearn.model_selection import train_test_split

    model, X, y = load_training(table, target, task)
    train, test, train_y, test_y = train_test_split(X, y, test_size=0.25, random_state=0)
    if is_classifier(model):
        baseline, scores = dummy.DummyClassifier(), {"accuracy": metrics.accuracy_score}
    else:
        baseline = dummy.DummyRegressor()
        scores = {"MAE": metrics.mean_absolute_error, "RMSE": metrics.root_mean_squared_error}
    ours, trivial = (each.fit(train, train_y).predict(test) for each in (model, baseline))
    print(f"Held out {len(test):,} of {len(X):,} rows; k = {model.k_}.")
    for name, score in scores.items():
        print(f"{name}: {score(test_y, ours):.4g} (trivial baseline: {score(test_y, trivial):.4g})")
    for column, reason in model.columns_.query("kind == 'ignored'").note.items():
        print(f"Left out {printable(column)}: {reason}.")
