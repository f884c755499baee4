import os
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

if not shutil.which("nvidia-smi"):  # without a card, GPU kernels run in Triton's interpreter
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def kernels_from_the_start(monkeypatch):
    """Or a test's engine would depend on which tests ran before it."""
    monkeypatch.setattr("nearkin.search.deferred.ALLOWANCE.left", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def gpu():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    return "cuda"
