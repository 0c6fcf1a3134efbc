"""PyTorch's devices and streams, in Stepwell's terms."""

from __future__ import annotations

from typing import Any

import torch

from stepwell._context import Context

# PyTorch's name for each kind of accelerator, and a context's. ROCm calls itself "cuda" too.
KINDS = {"npu": "ascend"} if torch.version.hip else {"cuda": "cuda", "npu": "ascend"}


def runtime(device: torch.device) -> Any:
    """`torch.cuda`, or its like."""
    return getattr(torch, device.type)


def indexed(device: torch.device) -> torch.device:
    """An accelerator without a number is the current one."""
    if device.type in KINDS and device.index is None:
        return torch.device(device.type, runtime(device).current_device())
    return device


def setting_for(device: torch.device) -> str | None:
    """The `device` setting that names it, or None if Stepwell cannot drive it."""
    return f"{KINDS[device.type]}:{indexed(device).index}" if device.type in KINDS else None


def setting_of(context: Context) -> str | None:
    """The context's device, with its number, or None if it has none."""
    kind, _, index = str(context.settings.get("device", "none")).partition(":")
    return None if kind == "none" else f"{kind}:{int(index or 0)}"


def stream_handle(device: torch.device) -> int:
    """The runtime's own handle of the current stream.

    Ask again for each call: torch_npu queues its launches on the host, and hands them to the
    stream when it is asked for this.
    """
    return int(getattr(runtime(device).current_stream(device), f"{device.type}_stream"))
