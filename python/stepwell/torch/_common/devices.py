"""PyTorch's devices and streams, and copies that make the host wait as seldom as can be."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from stepwell._context import Context
from stepwell._device import KINDS as KINDS
from stepwell._device import refuse_capture as refuse_capture
from stepwell._device import runtime as runtime
from stepwell._device import setting_for as setting_for
from stepwell._device import stream_handle as stream_handle
from stepwell._table import Table

CPU = torch.device("cpu")


def indexed(device: torch.device) -> torch.device:
    """An accelerator without a number is the current one."""
    if device.type in KINDS and device.index is None:
        return torch.device(device.type, runtime(device).current_device())
    return device


def setting_of(context: Context) -> str | None:
    """The context's device, with its number, or None if it has none."""
    return None if context._device == "none" else context._device


def serves(table: Table, device: torch.device) -> bool:
    """Whether the table takes and gives rows in that accelerator's memory."""
    return table._device == setting_for(device)


def send(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """The values on `device`. Only a copy from pinned memory does not wait for the stream."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if not tensor.is_cpu or device.type not in KINDS or tensor.requires_grad:
        return tensor.to(device)
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU, pin_memory=True)
    return pinned.copy_(tensor).to(device, non_blocking=True)


def fetch(values: Sequence[Any]) -> list[Any]:
    """The values, with each tensor that is on an accelerator copied to the host.

    It takes one copy for each type and one wait. Tensors that learn stay where they are.
    """
    fetched, learning = list(values), torch.is_grad_enabled()
    alike: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for place, value in enumerate(values):
        is_away = isinstance(value, Tensor) and not value.is_cpu and value.device.type in KINDS
        if is_away and not value.is_nested and not (learning and value.requires_grad):
            alike.setdefault((value.device, value.dtype), []).append(place)
    for (_, dtype), places in alike.items():
        flat = [values[place].reshape(-1) for place in places]
        joined = torch.cat(flat) if len(flat) > 1 else flat[0]
        pinned = torch.empty(len(joined), dtype=dtype, device=CPU, pin_memory=True)
        pieces = pinned.copy_(joined, non_blocking=True).split_with_sizes([*map(len, flat)])
        for place, piece in zip(places, pieces, strict=True):
            fetched[place] = piece.view(values[place].shape)
    for device in {device for device, _ in alike}:
        runtime(device).current_stream(device).synchronize()
    return fetched


class Handover:
    """Keeps device tensors in order as their work passes from one stream to another.

    Autograd does that for parameters' gradients, and knows nothing of a table's.
    """

    def __init__(self) -> None:
        self._stream: Any = None

    def to_current(self, device: torch.device, tensors: Iterable[object]) -> None:
        """The current stream goes on from the last one, with those that are tensors."""
        current = runtime(device).current_stream(device)
        if self._stream is not None and self._stream != current:
            current.wait_stream(self._stream)
            for tensor in tensors:
                if isinstance(tensor, Tensor) and tensor.device == device:
                    tensor.record_stream(current)
        self._stream = current
