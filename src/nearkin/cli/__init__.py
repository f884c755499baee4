"""The `nearkin` command: parsing and printing only. Libraries load once a command runs."""

import gc
import sys
import warnings

import typer

from nearkin.cli import compiling, model_file, predictions, reports, unsupervised
from nearkin.cli.options import say, with_option_groups

app = typer.Typer(
    help="Predict from a table by its most similar rows, and show them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    reports.evaluate,
    model_file.fit,
    predictions.predict,
    predictions.explain,
    unsupervised.similar,
    unsupervised.impute,
    unsupervised.outliers,
    predictions.audit,
    model_file.add,
    model_file.remove,
    reports.explore,
    compiling.compile,
):
    app.command()(with_option_groups(_command))


def main() -> None:
    """Run a command, and report bad input in a line instead of a traceback."""
    # Importing the libraries, and tearing them down, is mostly the garbage collector's time.
    gc.set_threshold(200_000)
    code = run(sys.argv[1:] or ["--help"])
    gc.freeze()
    sys.exit(code)


def run(words: list[str]) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(str(message))
            code = app(words, "nearkin", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return _fail("There is not enough memory for this table.")
    except Exception as error:
        if hasattr(error, "format_message"):  # a mistake in the words of the command
            return _fail(f"{error.format_message()} See --help.", 2)
        if not isinstance(error, ValueError):
            raise
        return _fail(str(error))
    return code or 0


def _fail(message: str, code: int = 1) -> int:
    say(f"nearkin: {message}")
    return code
