"""Warnings of mistakes in a loop that would else leave a table wrongly trained, in silence."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable

import torch
from torch import nn

from stepwell._context import Context
from stepwell._device import setting_for
from stepwell.torch._common.backward import in_backward

# More backward passes than any loop accumulates for one step.
_PATIENCE = 500

_NO_OPTIMIZER = (
    "a table without an optimizer is in a model that trains, and will not learn. Make it with one, "
    "such as optimizer=stepwell.Adagrad(lr=0.05); or call its module's requires_grad_(False)"
)
_NO_SPARSE_OPTIMIZER = (
    "a table has gradients that nothing will apply, since it is not among model.parameters(). Make "
    "swt.SparseOptimizer(model) and call its step(); or call the module's requires_grad_(False)"
)
_NO_STEP = (
    f"a table has had {_PATIENCE} backward passes and no update; call its SparseOptimizer's step()"
)
_NOT_DROPPED = (
    "the model's gradients were dropped, but a table's still wait for a step: model.zero_grad() "
    "does not reach them. To drop those too, call the SparseOptimizer's zero_grad()"
)
_NOT_FROZEN = (
    "a table is learning inside a module whose parameters are all frozen: a parent's "
    "requires_grad_ does not reach it. Call requires_grad_ on the table's own module, with False "
    "to freeze it or True if it is to learn"
)
_NOT_TRAINING = (
    "a table in eval() mode has gradients for keys without a row, which will not learn: only "
    "training mode inserts keys. Call the model's train()"
)
_UNSHARDED = (
    "an unsharded table is training in a group of {} processes. DDP does not see it, so EACH "
    "RANK'S COPY WILL DIVERGE; make the module with sharded=True"
)

_THROUGH_THE_HOST = (
    "a table's results are wanted on {}, but its context has {}, so all rows and gradients are "
    "copied through the host. Make the module with context=stepwell.Context(device={!r}); or with "
    "device='none' there, to go on so without this warning"
)


def warn_of_copies(context: Context, device: torch.device) -> None:
    """Once for a context, however many tables it has."""
    wanted = setting_for(device)
    if wanted not in (None, context._device) and not context._copies_knowingly:
        context._copies_knowingly = True
        has = "no device" if context._device == "none" else f"the device {context._device}"
        warnings.warn(_THROUGH_THE_HOST.format(device, has, wanted), RuntimeWarning, stacklevel=1)


def _dropped_gradients(model: nn.Module) -> bool:
    gradients = [p.grad for p in model.parameters() if p.requires_grad]
    return bool(gradients) and all(gradient is None for gradient in gradients)


class Watch:
    """Follows one table through the loop, and gives each warning once."""

    def __init__(self) -> None:
        self.unstepped = False
        self._rounds = 0
        self._model: weakref.ref[nn.Module] | None = None
        self._given: set[str] = set()

    def _warn(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def optimized_with(self, model: nn.Module) -> None:
        self._model = weakref.ref(model)

    def backward(self, unsharded_copies: int) -> None:
        self.unstepped = True
        if unsharded_copies > 1:
            self._warn(_UNSHARDED.format(unsharded_copies))

    def backward_in_evaluation(self, all_have_rows: Callable[[], object]) -> None:
        if _NOT_TRAINING not in self._given and not all_have_rows():
            self._warn(_NOT_TRAINING)

    def step(self) -> None:
        self.unstepped, self._rounds = False, 0

    def forward_before_step(self, gradients_wait: bool) -> None:
        if in_backward():
            return
        self.unstepped = False
        self._rounds += 1
        if self._model is None:
            self._warn(_NO_SPARSE_OPTIMIZER)
        elif self._rounds >= _PATIENCE:
            self._warn(_NO_STEP)
        elif gradients_wait and (model := self._model()) is not None and _dropped_gradients(model):
            self._warn(_NOT_DROPPED)

    def forward_without_optimizer(self) -> None:
        self._warn(_NO_OPTIMIZER)

    def in_frozen_parent(self) -> None:
        self._warn(_NOT_FROZEN)
