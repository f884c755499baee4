"""`nearkin explain`."""

import json
from typing import Any

from nearkin.cli.options import (
    AsJson,
    Input,
    Learning,
    Lines,
    NewFile,
    ReportFile,
    SourceFile,
    check_apart,
    say,
    show,
)

_BY_DEFAULT = 10


def explain(
    source: SourceFile,
    new: NewFile,
    learning: Learning,
    reading: Input,
    lines: Lines = None,
    as_json: AsJson = False,
    output: ReportFile = None,
) -> None:
    """Show the stored rows behind the predictions for NEW. Rows go by their line in the file.

    Example: nearkin explain penguins.nearkin new.csv --row 2
    """
    from nearkin.cli import models, tables

    if output:
        check_apart(output, source, new)
    model = models.predictor(source, learning, reading)
    (table,) = tables.read_new(model, new, reading, whole=True)
    asked = tables.pick(table, lines)
    if not lines and not as_json and len(asked) > _BY_DEFAULT:
        say(f"Explaining the first {_BY_DEFAULT} of {len(asked):,} rows. Choose others with --row.")
        asked = asked[:_BY_DEFAULT]
    pairs = zip(asked.index, model.explain(asked), strict=True)
    if as_json:
        show("\n".join(json.dumps(_plain(*pair), default=str) for pair in pairs), output)
    else:
        show("\n\n".join(f"Line {line}. {why}" for line, why in pairs), output)


def _plain(line: int, why: Any) -> dict[str, Any]:
    return {
        "row": line,
        "prediction": getattr(why.prediction, "item", lambda: why.prediction)(),
        "unfamiliar": why.unfamiliar,
        "prior": None if why.prior is None else why.prior.tolist(),
        "differences": {str(name): share for name, share in why.differences.items()},
        "neighbors": why._neighbors().to_dict("records"),
    }
