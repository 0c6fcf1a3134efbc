"""Updating the tables in an ordinary training loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import nn

from stepwell._native import refuse_copy
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.scaling import Scaling, ScalingOptimizer
from stepwell.torch._tables.base import table_modules
from stepwell.torch._tables.exchange import exchanges
from stepwell.torch._tables.gradients import take_back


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
