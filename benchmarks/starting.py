"""The first minute: whole processes, from start to finish."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.measuring import print_header, print_row, seconds

_DROP_IN = """
from sklearn.datasets import load_iris
from {}.neighbors import KNeighborsClassifier
X, y = load_iris(return_X_y=True)
assert KNeighborsClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
"""
_README = "import doctest; assert not doctest.testfile('README.md', False).failed"
_LARGE = "import nearkin, numpy; nearkin.Index(numpy.random.rand(10**5, {})).query(None, 5)"


def _run(code: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)
    return time.perf_counter() - start


def _cold(code: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        return _run(code, NUMBA_CACHE_DIR=empty)


def main() -> None:
    print_header("Process", "Time")
    warm = {
        "Python alone": "pass",
        "`import nearkin`": "import nearkin",
        "A small script, with scikit-learn": _DROP_IN.format("sklearn"),
        "The same, with nearkin": _DROP_IN.format("nearkin"),
    }
    turns = [list(map(_run, warm.values())) for _ in range(5)]
    for name, times in zip(warm, zip(*turns, strict=True), strict=True):
        print_row(name, seconds(min(times)))
    for name, code in {
        "The README's example": _README,
        "A first large search with a tree": _LARGE.format(3),
        "A first large search with a scan": _LARGE.format(32),
    }.items():
        print_row(f"{name}, with an empty compile cache", seconds(_cold(code)))
