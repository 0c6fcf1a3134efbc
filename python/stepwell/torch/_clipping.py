"""One norm over the gradients of parameters and tables."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import send
from stepwell.torch._dense.gradient_norms import gradient_norms
from stepwell.torch._tables.base import TableModule, table_modules
from stepwell.torch._tables.exchange import exchanges
from stepwell.torch._tables.gradients import take_back


def _total(powers: list[float], norm_type: float) -> float:
    return float(np.max([0.0, *powers])) if norm_type == math.inf else math.fsum(powers)


def _table_powers(modules: list[TableModule], norm_type: float, exponent: float) -> list[float]:
    """The tables' shares of the norm, before its root is taken."""
    tables = [module._gradients for module in modules]
    shares = take_back(tables, [table.power_sum(norm_type) for table in tables])
    own = {
        module: math.pow(abs(module._gradients.factor()), exponent) * float(share)
        for module, share in zip(modules, shares, strict=True)
    }
    powers = [own[module] for module in modules if module._ranks is None]
    for ranks in exchanges(modules):
        powers += ranks.gather(_total([own[m] for m in modules if m._ranks is ranks], norm_type))
    return powers


@uncompiled
@torch.no_grad()
def clip_grad_norm_(
    model: nn.Module, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """As `nn.utils.clip_grad_norm_`, with one norm over the model's parameters and tables.

    Returns the norm, on the device of the first dense gradient if there is one. If it is not
    finite, the finite gradients become zeros, and GradScaler skips the tables' step. With sharded
    tables, all ranks must call it.
    """
    norm_type = float(norm_type)
    if not norm_type > 0:
        raise ValueError(f"norm_type is {norm_type}; use a positive number or inf")
    exponent = 1.0 if norm_type == math.inf else norm_type
    modules = table_modules(model)
    for exchange in exchanges(modules):
        exchange.settle()
    dense = [p.grad for p in model.parameters() if p.grad is not None]
    norms = gradient_norms(model.parameters(), norm_type)
    powers = [float(np.float64(norm) ** exponent) for norm in norms]
    powers += _table_powers(modules, norm_type, exponent)

    norm = torch.tensor(
        _total(powers, norm_type) ** (1 / exponent), dtype=torch.float32, device="cpu"
    )
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"the gradients' norm is {float(norm)}, so they cannot be clipped")
    # GradScaler has judged each optimizer by now, so one's NaN must not spread to another's.
    finite = math.isfinite(norm)
    factor = float((max_norm / (norm + 1e-6)).clamp(max=1.0)) if finite else 0.0
    if factor != 1:
        for gradient in dense:
            gradient.mul_(factor)
        for module in modules:
            module._gradients.scale(factor)
            if not finite:
                module._gradients.mark_overflow()
    return send(norm, dense[0].device) if dense else norm
