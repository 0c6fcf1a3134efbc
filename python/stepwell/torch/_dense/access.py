"""Getting at an offloaded tensor's elements: its backing, and ordinary tensors over that."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from stepwell import _tensor
from stepwell._context import Context
from stepwell.torch._dense.backing import READ, Backing, extent
from stepwell.torch._dense.device_memory import has_plain_format


class OffloadedBase(Tensor):
    """`Offloaded`, as the modules below it know it: a tensor whose storage carries a backing."""

    def _beside(
        self, values: Tensor, role: str | None = None, device: torch.device | None = None
    ) -> Tensor:
        """An offloaded copy of `values` in this context, by default of this role and device."""
        raise NotImplementedError


def backing(tensor: Tensor) -> Backing:
    found: Backing = tensor.untyped_storage()._stepwell  # type: ignore[attr-defined]
    return found


def context_of(tensor: Tensor) -> Context:
    return backing(tensor).tensor.context


def is_whole(tensor: Tensor) -> bool:
    """Whether an offloaded tensor is all of its backing, in order."""
    own = backing(tensor)
    return (
        tensor.nbytes == own.tensor.nbytes
        and tensor.dtype == own.dtype
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg())
    )


def stored(tensor: Tensor) -> _tensor.Tensor | None:
    """The Stepwell tensor that has just the elements of `tensor`, in order, if there is one."""
    if not isinstance(tensor, OffloadedBase) or not is_whole(tensor):
        return None
    own = backing(tensor)
    own.settle()
    return own.tensor if own.tensor.shape == tensor.shape else None


def start_of(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.itemsize


def is_run_of_bytes(tensor: Tensor) -> bool:
    return (
        (isinstance(tensor, OffloadedBase) or type(tensor) in (Tensor, nn.Parameter))
        and tensor.layout == torch.strided
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
        and (isinstance(tensor, OffloadedBase) or has_plain_format(tensor))
    )


def plain(tensor: Tensor, access: int = READ, device: torch.device | None = None) -> Tensor:
    """An ordinary tensor with the same values and strides. They stay acquired while it lives."""
    own, shape, strides = backing(tensor), tensor.shape, tensor.stride()
    device = device or own.device
    count = extent(shape, strides)
    if count == 0:
        return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=device)
    flat = own.elements(int(tensor.storage_offset()), count, tensor.dtype, access, device)
    result = flat.as_strided(shape, strides, flat.numel() - count)
    if tensor.is_conj():
        result = result.conj()
    return torch._neg_view(result) if tensor.is_neg() else result
