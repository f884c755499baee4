"""`read_table` beside pandas, which is told each file's dialect and which columns are dates."""

import csv
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import nearkin
from benchmarks import measuring
from benchmarks.measuring import best_time, seconds

_PENGUINS = Path(__file__).parents[1] / "examples/penguins.csv"
_DAY_FIRST = "%d/%m/%Y %H:%M:%S"


def _cases(path: Path) -> Iterator[tuple[str, Callable[[], pd.DataFrame]]]:
    """Write each file to `path`, and yield pandas' way to read it."""
    rng = np.random.default_rng(0)
    penguins = pd.read_csv(_PENGUINS)
    mixed = penguins.sample(400_000, replace=True, random_state=0, ignore_index=True)
    mixed["bill_length_mm"] += rng.random(len(mixed))
    floats = pd.DataFrame(rng.normal(size=(200_000, 10))).add_prefix("c")
    wide = pd.DataFrame(rng.normal(size=(300, 2_000))).add_prefix("c")
    words = np.array(["a", "fine,", "poor", '"new"', "book\n", "but", "the", "plot"])
    reviews = pd.DataFrame(
        {"text": [f"So {' '.join(rng.choice(words, 80))}." for _ in range(40_000)]}
    )
    times = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 10**8, 200_000), "s")
    dated = pd.DataFrame({"at": times, "n": rng.integers(0, 10**6, len(times))})

    for name, table, dialect in (
        ("CSV, penguins", penguins, {}),
        ("CSV, mixed", mixed, {}),
        ("CSV, mixed, all quoted", mixed, {"quoting": csv.QUOTE_ALL}),
        ("CSV, mixed, decimal commas", mixed, {"sep": ";", "decimal": ","}),
        ("CSV, floats", floats, {}),
        ("CSV, wide floats", wide, {}),
        ("CSV, text of many lines", reviews.assign(stars=3), {}),
    ):
        table.to_csv(path, index=False, **dialect)
        yield name, lambda: pd.read_csv(path, **dialect)
    for name, form in ("CSV, ISO times", None), ("CSV, day-first times", _DAY_FIRST):
        dated.to_csv(path, index=False, date_format=form)
        yield name, lambda: pd.read_csv(path, parse_dates=["at"], date_format=form)
    mixed.to_parquet(path)
    yield "Parquet", lambda: pd.read_parquet(path)
    mixed[:100_000].to_json(path, orient="records", lines=True)
    yield "JSON Lines", lambda: pd.read_json(path, lines=True)
    with path.open("wb") as file:
        mixed[:50_000].to_excel(file, index=False, engine="openpyxl")
    for engine in "openpyxl", "calamine":
        yield f"xlsx, beside {engine}", lambda: pd.read_excel(path, engine=engine)


def main() -> None:
    measuring.print_header("File", "Size", "nearkin", "pandas", "Time ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        for name, with_pandas in _cases(path):
            ours, found = best_time(lambda: nearkin.read_table(path))
            theirs, expected = best_time(with_pandas)
            pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9)
            size = "{:,} x {:,}".format(*found.shape)
            measuring.print_row(name, size, seconds(ours), seconds(theirs), f"{theirs / ours:.2f}")
