"""The first minute: whole processes, from start to finish, each with an empty cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.measuring import print_header, print_row, seconds

_TURNS = 5
_GRID = """
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from {}.neighbors import KNeighborsClassifier
grid = GridSearchCV(KNeighborsClassifier(), dict(n_neighbors=range(1, 21), p=[1, 2]))
print(grid.fit(*load_digits(return_X_y=True)).best_score_)
"""
_IRIS = """
from sklearn.datasets import load_iris
from {}.neighbors import KNeighborsClassifier
X, y = load_iris(return_X_y=True)
print(KNeighborsClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]))
"""
_SEARCHES = {  # each leaves the distances in `D`
    "nearkin": "import nearkin; D, _ = nearkin.Index(X).query(Q, 10)",
    "pykdtree": "from pykdtree.kdtree import KDTree; D, _ = KDTree(X).query(Q, 10)",
    "FAISS": "import faiss; D = faiss.knn(Q, X, 10)[0] ** 0.5",
}
_DATA = {"cities": "pykdtree", "surface": "pykdtree", "SIFT": "FAISS", "words": "FAISS"}


def _run(code: str, installed: Path | None) -> tuple[float, float]:
    """Return the time, and the number that the code prints."""
    with tempfile.TemporaryDirectory() as empty:
        settings = {"NEARKIN_CACHE_DIR": empty, "PYTHONPATH": str(installed or "")}
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings)
        return time.perf_counter() - start, float(printed)


def _scripts(folder: Path) -> dict[str, tuple[str, str, str]]:
    """Name each job, and give its peer, its script and the peer's."""
    scripts = {}
    for name, peer in _DATA.items():
        np.savez(path := folder / f"{name}.npz", *datasets.CASES[name]())
        reading = f"import numpy; X, Q = numpy.load({str(path)!r}).values()\n"
        both = (f"{reading}{_SEARCHES[who]}\nprint(D[:100].sum())" for who in ("nearkin", peer))
        scripts[f"Search {name}"] = peer, *both
    for name, code in {"Score iris": _IRIS, "Grid search on digits": _GRID}.items():
        scripts[name] = "scikit-learn", code.format("nearkin"), code.format("sklearn")
    return scripts


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        installed, start = Path(folder, "installed"), time.perf_counter()
        pip = sys.executable, "-m", "pip", "install", "-q", "--no-deps"
        subprocess.run([*pip, "--target", installed, "."], check=True)
        print(f"Installing took {seconds(time.perf_counter() - start)}.\n")
        print_header("Script", "nearkin", "Peer", "Its time", "Time ratio", "Nothing built ahead")
        for name, (peer, ours, theirs) in _scripts(Path(folder)).items():
            turns = np.array([[_run(ours, installed), _run(theirs, None)] for _ in range(_TURNS)])
            np.testing.assert_allclose(turns[:, 0, 1], turns[:, 1, 1], rtol=2e-3)
            own, other = turns[:, :, 0].min(axis=0)
            cold, _ = _run(ours, None)  # the checkout itself, which has no objects
            print_row(name, seconds(own), peer, seconds(other), f"{other / own:.1f}", seconds(cold))
