"""Run code in a new Python process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
TESTS = Path(__file__).parent
PRELUDE = "import numpy as np, nearkin, oracle; rng = np.random.default_rng(0)\n"


def python(code, *paths, prelude=PRELUDE, **environment):
    inherited = os.environ.get("PYTHONPATH")
    path = os.pathsep.join(map(str, filter(None, [*paths, TESTS, inherited])))
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
