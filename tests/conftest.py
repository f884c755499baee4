import os
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from nearkin.devices import DeviceError, check_device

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


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail unless a real GPU is usable")


def pytest_configure(config):
    if config.getoption("--require-gpu"):
        os.environ["TRITON_INTERPRET"] = "0"
        try:
            check_device("cuda")
        except DeviceError as error:
            raise pytest.UsageError(f"These tests need a real GPU. {error}") from error


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def gpu():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    return "cuda"
