"""Check a `device` parameter. A GPU that cannot be used is an error, never a reason to go on."""

import re
from typing import Any

_OLDEST_CAPABILITY = 8  # Ampere; Triton supports nothing older
_USE_THE_CPU = "Use device='cpu', which gives the same answers."


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used here."""


def check_device(device: Any) -> str:
    """Return "cpu", "cuda" or "cuda:N", from that text or from a `torch.device`."""
    name = str(device)
    if name == "cpu":
        return name
    if not re.fullmatch(r"cuda(:\d+)?", name):
        raise ValueError(f"device must be 'cpu', 'cuda', or such as 'cuda:1'; got {device!r}.")
    try:
        import torch
        import triton
    except ImportError as error:
        raise DeviceError(
            f"device={name!r} needs PyTorch and Triton. "
            'Install them with: pip install "nearkin[gpu]"'
        ) from error
    if triton.knobs.runtime.interpret:
        return name
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(name.partition(":")[2] or 0) >= count:
        built = "" if torch.version.cuda else " This build of PyTorch has no CUDA support."
        raise DeviceError(
            f"device={name!r} was asked for, but PyTorch finds {count} NVIDIA GPUs.{built} "
            + _USE_THE_CPU
        )
    major, minor = torch.cuda.get_device_capability(name)
    if major < _OLDEST_CAPABILITY:
        raise DeviceError(
            f"device={name!r} is a {torch.cuda.get_device_name(name)}, of compute capability "
            f"{major}.{minor}. nearkin needs {_OLDEST_CAPABILITY}.0 or later: an A100, an RTX 30 "
            f"series card or newer. {_USE_THE_CPU}"
        )
    return name


def require_cpu(device: Any, feature: str) -> None:
    if check_device(device) != "cpu":
        raise ValueError(f"{feature} cannot run on a GPU. Use device='cpu'.")
