"""Which device an offloaded tensor may be on, and PyTorch's view of Stepwell's memory there."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stepwell._context import Context
from stepwell._errors import UnavailableError
from stepwell._native import CData, ffi
from stepwell.torch._common.devices import (
    CPU,
    KINDS,
    refuse_capture,
    runtime,
    setting_for,
    setting_of,
)

# Ascend's NCHW, NHWC, ND and NCDHW. In the others, the bytes are not in the order of the strides.
_PLAIN_FORMATS = (0, 1, 2, 30)


def device_of(context: Context) -> torch.device:
    """Where the context's models compute."""
    if (setting := setting_of(context)) is None:
        return CPU
    kind, _, index = setting.partition(":")
    for name in (name for name in KINDS if KINDS[name] == kind):
        if hasattr(torch, name) and getattr(torch, name).is_available():
            return torch.device(name, int(index))
    remedy = "import torch_npu first" if kind == "ascend" else "install a build of it for CUDA"
    raise UnavailableError(
        f"the context's device is {setting}, which PyTorch cannot use; {remedy}, or make the "
        'context with device="none"'
    )


def check_device(device: torch.device, context: Context, what: str) -> None:
    """Any context can serve the CPU."""
    if device.type in ("cpu", "meta"):
        return
    needed, own = setting_for(device), setting_of(context)
    if needed is None:
        raise TypeError(f"{what} is on {device}, which is not supported; keep it on the CPU")
    if needed != own:
        raise ValueError(
            f"{what} is on {device}, but the context has {f'the device {own}' if own else 'none'}; "
            f'use one such as stepwell.Context(device="{needed}")'
        )


def has_plain_format(tensor: Tensor) -> bool:
    """Whether an ordinary tensor's strides tell where its elements are."""
    if tensor.device.type != "npu":
        return True
    return int(sys.modules["torch_npu"].get_npu_format(tensor)) in _PLAIN_FORMATS


def current_stream(device: torch.device) -> Callable[[], int]:
    """What gives the handle of the stream that is current now. Ask it again for each call."""
    refuse_capture(device)
    stream = runtime(device).current_stream(device)
    return functools.partial(getattr, stream, f"{device.type}_stream")


def tensor_over(pointer: CData, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A flat tensor over device memory. `pointer` lives as long as it or any view does."""
    maker: Any = sys.modules["torch_npu"]._C if device.type == "npu" else torch._C
    address = int(ffi.cast("uintptr_t", pointer))
    storage = maker._construct_storage_from_data_pointer(address, device, size)
    storage._stepwell_pointer = pointer
    flat = torch.empty(0, dtype=dtype, device=device)
    return flat.set_(storage, 0, (size // dtype.itemsize,), (1,))


def as_numbers(values: Sequence[float | Tensor]) -> list[float]:
    """Numbers, from tensors of one element too. The host waits once for each device and type."""
    groups: dict[object, dict[int, Tensor]] = {}
    numbers: dict[int, float] = {}
    for index, value in enumerate(values):
        if isinstance(value, Tensor):
            groups.setdefault((value.device, value.dtype), {})[index] = value
        else:
            numbers[index] = value
    for group in groups.values():
        numbers.update(zip(group, torch.stack(list(group.values())).tolist(), strict=True))
    return [numbers[index] for index in range(len(values))]
