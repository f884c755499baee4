"""An evaluation's figures in words, for the terminal and for the explorer's page."""

from typing import Any


def score_text(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.2g}" if 0 < abs(value) < 1e-3 else f"{value:.3f}"


def with_errors(scored: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Spell each model's scores, with their standard errors."""

    def text(value: float | None, spread: float | None) -> str:
        if value is None or spread is None:
            return score_text(value)
        error = f"{spread:,.0f}" if abs(value) >= 1000 else score_text(spread)
        return f"{score_text(value)} ± {error}"

    return {
        model: {name: text(value, scored["spread"][model][name]) for name, value in own.items()}
        for model, own in scored["scores"].items()
    }


def separate_latest(report: dict[str, Any]) -> dict[str, Any] | None:
    """Return the scores on the latest rows, unless there are none or they are the main ones."""
    latest = report.get("latest")
    return latest if latest and latest["scores"] != report["scores"] else None


def latest_text(latest: dict[str, Any]) -> str:
    by = "time" if latest["column"] is None else repr(latest["column"])
    return (
        f"The latest {latest['test_rows']:,} rows by {by}, predicted from "
        f"{latest['training_rows']:,} earlier ones. Go by these scores if new rows will be later."
    )


def left_out_text(name: Any, note: str) -> str:
    """Say on the command line why a column is no feature."""
    hint = "" if note in ("as asked", "constant") else " --use overrules that."
    return f"Left out {name!r}: {note}.{hint}"
