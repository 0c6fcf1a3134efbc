"""The norms of dense gradients, for clipping."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from stepwell.torch._dense.access import OffloadedBase, backing, is_whole
from stepwell.torch._dense.backing import DEVICE_ALIGNMENT
from stepwell.torch._dense.device_memory import as_numbers


def _norm(values: Tensor, norm_type: float) -> Tensor:
    dtype = torch.promote_types(values.dtype, torch.float32)
    norm: Tensor = torch.linalg.vector_norm(values, norm_type, dtype=dtype)
    return norm


def _notes(gradient: Tensor | None) -> dict[float, Tensor] | None:
    return (
        backing(gradient).norms
        if isinstance(gradient, OffloadedBase) and is_whole(gradient)
        else None
    )


def note_norm(parameter: Tensor, values: Tensor) -> None:
    """Takes the norm that clipping took last time, while the gradient's values are on the device.

    They need not return there for it later.
    """
    norm_type, notes = backing(parameter).gradient_norm_type, _notes(parameter.grad)
    if norm_type is None or notes is None or parameter.is_cpu or values.numel() == 0:
        return
    # Laid out otherwise than the offloaded copy, they might be added in another order.
    if isinstance(values, OffloadedBase) or (
        values.is_contiguous() and values.data_ptr() % DEVICE_ALIGNMENT == 0
    ):
        notes[norm_type] = _norm(values.detach(), norm_type)


def gradient_norms(parameters: Iterable[Tensor], norm_type: float) -> list[float]:
    """Of each that has a gradient with elements. The host does not wait for each in turn."""
    norms = []
    for parameter in parameters:
        if (gradient := parameter.grad) is None:
            continue
        if isinstance(parameter, OffloadedBase):
            backing(parameter).gradient_norm_type = norm_type
        values = gradient.coalesce().values() if gradient.is_sparse else gradient
        if (noted := (_notes(gradient) or {}).get(norm_type)) is not None:
            norms.append(noted)
        elif values.numel() > 0:
            norms.append(_norm(values, norm_type))
    return as_numbers(norms)
