"""Offloading each gradient of an offloaded parameter as soon as it is complete."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._dense.access import OffloadedBase
from stepwell.torch._dense.gradient_norms import note_norm


@uncompiled
def _move_gradient(parameter: Any) -> None:
    gradient = parameter.grad
    # One that is sparse, or part of a graph, stays as it is.
    if type(gradient) is Tensor and not gradient.is_sparse and not gradient.requires_grad:
        parameter.grad = parameter._beside(gradient, "gradient")
    note_norm(parameter, gradient)


def offload_gradients(parameter: Tensor) -> None:
    """Has an offloaded parameter's gradients offloaded too, even if it is frozen for now."""
    hooks = parameter._post_accumulate_grad_hooks or {}
    may_learn = parameter.is_floating_point() or parameter.is_complex()
    if not may_learn:
        return
    learns = parameter.requires_grad
    parameter.requires_grad_()
    if hooks:  # After `swap_tensors` they are still listed, but autograd has lost them.
        parameter._post_accumulate_grad_hooks = hooks
    if _move_gradient not in hooks.values():
        parameter.register_post_accumulate_grad_hook(_move_gradient)  # type: ignore[no-untyped-call]
    parameter.requires_grad_(learns)
    _move_gradient(parameter)


def keep_gradients_ordinary(parameter: Tensor) -> None:
    """Undoes `offload_gradients`."""
    hooks = parameter._post_accumulate_grad_hooks or {}
    for key in [key for key, hook in hooks.items() if hook is _move_gradient]:
        del hooks[key]
    if isinstance(parameter.grad, OffloadedBase):
        parameter.grad = parameter.grad.clone()
