"""Updating and clipping the tables' gradients in an ordinary training loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from stepwell._native import refuse_copy
from stepwell.torch._base import TableModule, table_modules
from stepwell.torch._compiling import uncompiled
from stepwell.torch._devices import send
from stepwell.torch._exchange import exchanges
from stepwell.torch._gradients import take_back
from stepwell.torch._norms import gradient_norms
from stepwell.torch._scaling import Scaling, ScalingOptimizer


def _check_freezing(model: nn.Module) -> None:
    for parent in model.modules():
        learning = [parameter.requires_grad for parameter in parent.parameters()]
        if learning and not any(learning):
            for module in table_modules(parent):
                if module._learns and module._frozen is None:
                    module._watch.in_frozen_parent()


class SparseOptimizer(ScalingOptimizer):
    """Updates the model's tables, each by its own optimizer. A step uses the gradients up.

    It has a parameter group for each table that has an optimizer, whose "lr" a scheduler can
    change. `lr` replaces the tables' own rates.
    """

    def __init__(self, model: nn.Module, lr: float | None = None) -> None:
        modules = [module for module in table_modules(model) if module._learns]
        if not modules:
            raise ValueError(
                "the model has no table with an optimizer; make its embeddings with one, "
                "such as optimizer=stepwell.Adagrad(lr=0.05)"
            )
        self._exchanges = exchanges(modules)
        self._gradients = [module._gradients for module in modules]
        self._watches = [module._watch for module in modules]
        self._unchecked: nn.Module | None = model
        for watch in self._watches:
            watch.optimized_with(model)
        if lr is not None:
            for gradients in self._gradients:
                gradients.table.lr = lr
        self._rates = [gradients.table.lr for gradients in self._gradients]
        groups = [{"params": [g.anchor], "lr": g.table.lr} for g in self._gradients]
        super().__init__(groups, {"lr": self._rates[0]})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._gradients):
            raise ValueError(
                "a SparseOptimizer updates only tables; give parameters another optimizer"
            )
        super().add_param_group(param_group)

    def _pass_rates_on(self) -> None:
        """A rate that was set on the table itself stands until the group's changes."""
        for number, group in enumerate(self.param_groups):
            if float(group["lr"]) != self._rates[number]:
                self._gradients[number].table.lr = float(group["lr"])
            group["lr"] = self._rates[number] = self._gradients[number].table.lr

    def _update(self, scaling: Scaling) -> None:
        for exchange in self._exchanges:
            exchange.begin_step(scaled=scaling.found_inf is not None)
        if self._unchecked is not None:
            model, self._unchecked = self._unchecked, None
            _check_freezing(model)
        for watch in self._watches:
            watch.step()
        found_inf, loss_scale = take_back(self._gradients, scaling)
        if found_inf is not None and (found_inf or any(g.overflowed() for g in self._gradients)):
            self.zero_grad()
            return
        self._pass_rates_on()
        for gradients in self._gradients:
            if loss_scale is not None:
                gradients.scale(1 / float(loss_scale))
            gradients.apply()

    @uncompiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Makes one update to each table that has gradients."""
        with self._scaling() as scaling:
            with torch.enable_grad():
                loss = None if closure is None else closure()
            self._update(scaling)
        return loss

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that wait. The model's own `zero_grad` does not reach them."""
        self._failed_scaling = Scaling()
        for gradients in self._gradients:
            gradients.clear()

    def state_dict(self) -> dict[str, Any]:
        """The groups and their rates. The rows' state is in the tables, which `swt.save` saves."""
        self._pass_rates_on()
        return super().state_dict()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        refuse_copy(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the groups and their rates. The rows' state is in the tables."""
        super().load_state_dict(state_dict)
        self._rates = [math.nan] * len(self._rates)
        self._pass_rates_on()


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
