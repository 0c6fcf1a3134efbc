"""Cheaper ways to run a few operators. Each tells whether it could do the work."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from stepwell.torch._dense.access import OffloadedBase, backing, is_run_of_bytes, is_whole, start_of

_aten = torch.ops.aten


def copy_bytes(target: Tensor, source: Tensor, *_: Any) -> bool:
    if not (
        isinstance(target, OffloadedBase)
        and (target.shape, target.dtype) == (source.shape, source.dtype)
        and is_run_of_bytes(target)
        and is_run_of_bytes(source)
        and (isinstance(source, OffloadedBase) or source.is_cpu or source.device == target.device)
    ):
        return False
    own = backing(target)
    if not isinstance(source, OffloadedBase):
        own.store(start_of(target), source, target.nbytes)
    elif backing(source) is not own:
        own.store_from(start_of(target), backing(source), start_of(source), target.nbytes)
    else:
        return start_of(target) == start_of(source)
    return True


def _zero(target: Tensor) -> bool:
    if not is_whole(target):
        return False
    backing(target).zero()
    return True


def _scale_later(target: Tensor, factor: Any) -> bool:
    """So clipping writes nothing: AdamW takes the factor, and any other use applies it first."""
    if not (
        isinstance(target, OffloadedBase)
        and backing(target).role == "gradient"
        and is_whole(target)
    ):
        return False
    if isinstance(factor, Tensor) and factor.dim() == 0 and factor.is_floating_point():
        if not factor.is_cpu and factor.device == target.device:
            backing(target).scale_later(factor.clone())
            return True
        factor = factor.item()
    if not (isinstance(factor, float) and 0 <= factor < math.inf):
        return False
    if factor != 1:
        backing(target).scale_later(factor)
    return True


SHORTCUTS: dict[Any, Any] = {
    _aten.copy_.default: copy_bytes,
    _aten.zero_.default: _zero,
    _aten.mul_.Tensor: _scale_later,
    _aten.mul_.Scalar: _scale_later,
}
