import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("recommender", r"prefers genre (\d+)\.\n.*genres \[\1, \1, \1.*\n.*\n.* 99000"),
        ("fingerprints", r"series (\d+)\.\n.*\[\1, \1, \1, \1, \1\].*\n.*\n(\d+) have.* \2 others"),
        ("documents", r"^\S+  KNNImputer"),
        ("images", r"A 3, and its lookalikes: \[3, 3, 3, 3, 3\]"),
    ],
)
def test_examples_find_what_they_should(capsys, name, expected):
    runpy.run_path(str(Path(__file__).parents[1] / f"examples/{name}.py"))
    assert re.search(expected, capsys.readouterr().out)
