"""The `nearkin` command: parsing and printing only."""

import sys

import typer

from nearkin.cli.evaluate import evaluate
from nearkin.cli.predict import predict
from nearkin.files.text import printable

app = typer.Typer(
    help="Predict from a table by its most similar rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(evaluate)
app.command()(predict)


def main() -> None:
    """Run the command, and report bad input in a line instead of a traceback."""
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"nearkin: {printable(error)}")
