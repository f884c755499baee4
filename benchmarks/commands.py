"""How long the command takes to start, and its time and memory as the table to predict grows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import best_time, seconds

_PENGUINS = Path(__file__).parents[1] / "examples/penguins.csv"
_WIDE_ROWS = 2_000


def _run(*words: object) -> float:
    """Return the process's peak megabytes, on Linux."""
    command = [Path(sys.executable).with_name("nearkin"), *map(str, words)]
    installed = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=installed, **quiet)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return usage.ru_maxrss / 1024


def main() -> None:
    measuring.print_header("Command", "Time", "Peak MB")
    for name, *words in (
        ["`--help`", "--help"],
        ["`evaluate`, penguins", "evaluate", _PENGUINS, "--target", "species"],
    ):
        _run(*words)
        took, peak = best_time(lambda: _run(*words), 5)
        measuring.print_row(name, seconds(took), f"{peak:.0f}")
    header, *lines = _PENGUINS.read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        model, new, out = (Path(folder, name) for name in ("m.nearkin", "new.csv", "out.csv"))
        _run("fit", _PENGUINS, "--target", "species", "-o", model)
        for rows in (500_000, 5_000_000):
            with new.open("w") as file:
                file.write(header)
                file.writelines(lines[row % len(lines)] for row in range(rows))
            _time_predict(f"{rows:,} rows", model, new, out, rows)
        for columns in 200, 2_000, 20_000:
            # In a process of its own, or each command would inherit this one's peak.
            measuring.in_new_process(_write_wide, columns, new, train := Path(folder, "train.csv"))
            _run("fit", train, "--target", "y", "-o", model)
            _time_predict(f"{_WIDE_ROWS:,} x {columns:,}", model, new, out, _WIDE_ROWS)


def _write_wide(columns: int, new: Path, train: Path) -> None:
    import pandas as pd

    values = np.random.default_rng(0).normal(size=(100 + _WIDE_ROWS, columns - 1)).round(4)
    table = pd.DataFrame(values).add_prefix("c")
    table[:100].assign(y=table.c0 + table.c1).to_csv(train, index=False)
    table[100:].to_csv(new, index=False)


def _time_predict(size: str, model: Path, new: Path, out: Path, rows: int) -> None:
    start, peak = time.perf_counter(), _run("predict", model, new, "-o", out)
    took = time.perf_counter() - start
    with out.open() as file:
        assert sum(1 for _ in file) == rows + 1
    measuring.print_row(f"`predict`, {size}", seconds(took), f"{peak:.0f}")
