"""`nearkin explain`."""

import json

from nearkin.cli import options
from nearkin.cli.options import InputOptions, ModelOptions, check_apart, say, show

_BY_DEFAULT = 10  # rows; each takes about ten lines of the screen


def explain(
    source: options.SourceFile,
    new: options.NewFile,
    learning: ModelOptions,
    reading: InputOptions,
    lines: options.Lines = None,
    as_json: options.AsJson = False,
    output: options.ReportFile = None,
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
        records = ({"row": line} | why.to_dict() for line, why in pairs)
        show("\n".join(json.dumps(record, default=str) for record in records), output)
    else:
        show("\n\n".join(f"Line {line}. {why}" for line, why in pairs), output)
