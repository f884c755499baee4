"""The options that several commands share, in groups."""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from nearkin.files.options import Options
from nearkin.files.text import printable

_NAMED_DELIMITERS: dict[str | None, str] = {"tab": "\t", r"\t": "\t", "space": " "}
_WRITTEN_SUFFIXES = ".csv, .tsv, .xlsx, .parquet, .feather or .jsonl"
_TABLE_SUFFIXES = ".csv .tsv .xlsx .xls .ods .parquet .feather .arrow .gz .zip"


class PredictionTask(StrEnum):
    classification = "classification"
    regression = "regression"


def repeatable(metavar: str, help_text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=f"{help_text} Repeatable.")


def output_option(help_text: str, metavar: str | None = None) -> Any:
    return Option("--output", "-o", metavar=metavar, help=help_text)


TableFile = Annotated[str, Argument(metavar="TABLE", help="A table file, or - for standard input.")]
NewFile = Annotated[str, Argument(metavar="NEW", help="A table of new rows, or -.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `nearkin fit` wrote.")]
SourceFile = Annotated[
    str, Argument(metavar="TABLE_OR_MODEL", help="A table to learn from, or a model file.")
]
Repeated = list[str] | None  # the values of an option that may be given several times
Lines = Annotated[list[int] | None, repeatable("LINE", "Only the row on this line.", "--row")]
Ignored = Annotated[Repeated, repeatable("COLUMN", "Leave a column out.")]
Used = Annotated[Repeated, repeatable("COLUMN", "Use a column that would be left out.")]
Top = Annotated[int | None, Option(min=1, help="Write only this many rows.")]
Folds = Annotated[
    int | None,
    Option(min=1, help="Cross-validate in this many folds. 1 holds out a quarter of the rows."),
]
Seed = Annotated[int, Option(min=0, help="Chooses the rows that are held out.")]
ReportFile = Annotated[Path | None, output_option("Write the report here.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def one_column(help_text: str) -> Any:
    """Return an option that names one column. Parsed as a list, so that a second is refused."""

    def only_one(names: Repeated) -> Repeated:
        if names and len(set(names)) > 1:
            raise BadParameter(f"It takes one column, but got {names[0]!r} and {names[-1]!r}.")
        return names

    return Option(metavar="COLUMN", help=help_text, callback=only_one)


_Task = Annotated[PredictionTask | None, Option(help="Overrule the task inferred from the target.")]
_Group = Annotated[Repeated, one_column("Hold out the rows of each customer, say, together.")]
_KeptOut = Annotated[Repeated, repeatable("COLUMN", "Keep a column out of the model altogether.")]
_Escape = Annotated[bool, Option(help="In CSV, put ' before text that a spreadsheet would run.")]


@dataclasses.dataclass
class ModelOptions:
    target: Annotated[Repeated, one_column("The column to predict.")] = None
    task: _Task = None
    group: _Group = None
    time: Annotated[Repeated, one_column("Predict later rows from earlier ones.")] = None
    ignore: _KeptOut = None
    show: Annotated[Repeated, repeatable("COLUMN", "Store a column only to label the rows.")] = None
    use: Used = None


@dataclasses.dataclass
class InputOptions:
    no_header: Annotated[bool, Option("--no-header", help="The file has no column names.")] = False
    header_line: Annotated[int | None, Option(min=1, help="The line that the names are on.")] = None
    sheet: Annotated[str | None, Option(help="A workbook's sheet: its name or number.")] = None
    encoding: Annotated[str | None, Option(help="Such as utf-8 or cp1250.")] = None
    delimiter: Annotated[str | None, Option(help="One character, tab or space.")] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    dates: Annotated[str | None, Option(metavar="dmy|mdy|ymd", help="The order in dates.")] = None
    missing: Annotated[Repeated, repeatable("VALUE", "A value that means missing.")] = None
    text: Annotated[Repeated, repeatable("COLUMN", "Read a column as text.")] = None
    number: Annotated[Repeated, repeatable("COLUMN", "Read a column as numbers.")] = None

    def options(self) -> Options:
        return Options(
            header=self.header_line or not self.no_header,
            sheet=self.sheet,
            encoding=self.encoding,
            delimiter=_NAMED_DELIMITERS.get(self.delimiter, self.delimiter),
            decimal=self.decimal,
            dates=self.dates,
            missing=self.missing or (),
            text=self.text or (),
            number=self.number or (),
        )


@dataclasses.dataclass
class OutputOptions:
    output: Annotated[Path | None, output_option(f"Write here: {_WRITTEN_SUFFIXES}.")] = None
    json: Annotated[bool, Option("--json", help="Print JSON Lines instead of CSV.")] = False
    escape: _Escape = True

    @property
    def _path(self) -> Path | None:
        """None stands for standard output."""
        return None if str(self.output) == "-" else self.output

    def check(self, *inputs: str | None) -> None:
        """Refuse a bad destination before the work, not after it."""
        from nearkin.files.writing import format_of

        if self._path is not None:
            check_apart(self._path, *inputs)
            format_of(self._path)

    @property
    def is_typed(self) -> bool:
        """Whether the format gives each value a type, as JSON and Parquet do."""
        from nearkin.files.writing import TYPED_FORMATS, format_of

        return self.json if self._path is None else format_of(self._path) in TYPED_FORMATS

    def write(self, blocks: Any) -> None:
        from nearkin.files.writing import write_blocks

        write_blocks(blocks, self._path, as_json=self.json, escape=self.escape)


def show(text: str, output: Path | None) -> None:
    from nearkin.files.atomic import replacing

    if output is None:
        print(text)
        return
    message = "This result is no table. Write it to .txt or, with --json, to .json."
    check_text_output(output, message)
    with replacing(output) as file:
        file.write(f"{text}\n".encode())


def check_text_output(output: Path, message: str) -> None:
    """Refuse to write a report or a page where a table or a model is, or would be looked for."""
    from nearkin.files.archive import is_archive

    if _names_a_table(output):
        raise ValueError(message)
    if output.is_file() and is_archive(output):
        raise ValueError(f"{output} is a model file. Write to another file.")


def check_model_output(output: Path, *inputs: str | None) -> None:
    """Refuse to write a model over anything but another model."""
    from nearkin.files.archive import is_archive

    check_apart(output, *inputs)
    if output.is_file() and output.stat().st_size:
        if not (is_archive(output) or output.suffix == ".nearkin"):
            raise ValueError(f"{output} is not a model file, so it is not replaced with one.")
    elif _names_a_table(output):
        raise ValueError(f"{output} is named as a table. Name the model file with .nearkin.")


def _names_a_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES.split()


def check_apart(output: Path, *inputs: str | None) -> None:
    for given in filter(None, inputs):
        known = os.fstat(0) if given == "-" else os.stat(given)
        if output.exists() and os.path.samestat(output.stat(), known):
            raise ValueError(f"{output} is also an input. Write to another file.")


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a group, and hand the command the group as one argument."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, own in inspect.signature(command).parameters.items():
        if own.annotation in (ModelOptions, InputOptions, OutputOptions):
            groups[name] = own.annotation
            parameters += inspect.signature(own.annotation).parameters.values()
        else:
            parameters.append(own)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        for name, group in groups.items():
            values = [arguments.pop(field.name) for field in dataclasses.fields(group)]
            arguments[name] = group(*values)
        try:
            command(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
