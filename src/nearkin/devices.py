"""Check a `device` parameter. A GPU that cannot be used is an error, never a reason to go on."""

import re
from typing import Any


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
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not triton.knobs.runtime.interpret and int(name[5:] or 0) >= cards:
        built = "" if torch.version.cuda else " This build of PyTorch has no CUDA support."
        raise DeviceError(
            f"device={name!r} was asked for, but PyTorch finds {cards} NVIDIA GPUs.{built} Use "
            "device='cpu', which gives the same answers."
        )
    return name


def require_cpu(device: Any, feature: str) -> None:
    if check_device(device) != "cpu":
        raise ValueError(f"{feature} cannot run on a GPU. Use device='cpu'.")
