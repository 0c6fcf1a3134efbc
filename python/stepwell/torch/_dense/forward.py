"""Wrapping an offloaded model's forward pass, so that activations move and steps are marked."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from stepwell._context import Context
from stepwell.torch._common.backward import in_backward
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._dense.activations import ActivationPacker, unpack
from stepwell.torch._dense.gradient_hooks import keep_gradients_ordinary
from stepwell.torch._dense.recurrent import run_recurrent
from stepwell.torch._dense.stand_in import StandIn
from stepwell.torch._dense.steps import Steps

_autograd: Any = torch._C._autograd


class _Running(threading.local):
    steps: Steps | None = None


_running = _Running()


def _may_pack() -> bool:
    """Hooks that are there already, such as checkpointing's, must stay in force."""
    return bool(
        torch.is_grad_enabled()
        and _autograd._saved_tensors_hooks_is_enabled()
        and _autograd._top_saved_tensors_default_hooks(True) is None
    )


def _refuse_sharding(module: nn.Module) -> None:
    """Nothing is told when an offloaded model is sharded, so its next pass finds out."""
    if "_is_fsdp_managed_module" in vars(module):
        other = "FSDP"
    elif any(type(each).__name__ == "DTensor" for each in module._parameters.values()):
        other = "DTensor"
    else:
        return
    raise TypeError(
        f"an offloaded {type(module).__name__} has been sharded by {other}, which is not "
        "supported; use one or the other"
    )


def _yield_gradients_to_ddp() -> None:
    """DDP needs their addresses, and has all of them in its own memory in any case."""
    parallel = DistributedDataParallel._get_active_ddp_module()  # type: ignore[no-untyped-call]
    if parallel is not None:
        for parameter in parallel.parameters():
            keep_gradients_ordinary(parameter)


def _run_pass(steps: Steps, module: nn.Module, forward: Callable[[], Any]) -> Any:
    _yield_gradients_to_ddp()
    steps.begin_pass(module)
    if not _may_pack():
        steps.end_pass(module, torch.is_grad_enabled())
        return forward()
    packer = ActivationPacker(steps.context, steps.device)
    try:
        with torch.autograd.graph.saved_tensors_hooks(packer.pack, unpack):
            result = forward()
        packer.move_waiting()
        return result
    finally:
        packer.finish()
        steps.end_pass(module, packer.saved_any)


class _Forward(StandIn):
    """Hooks would miss direct calls and interrupts. What it shares is its context's `Steps`."""

    method = "forward"

    @uncompiled
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module, own, steps = self.__self__, self.__wrapped__, self._shared
        _refuse_sharding(module)
        if isinstance(module, nn.RNNBase):
            own = functools.partial(run_recurrent, module, own)
        outer = _running.steps
        if outer is steps:
            return own(*args, **kwargs)
        forward = functools.partial(own, *args, **kwargs)
        caching = torch.is_autocast_cache_enabled()
        try:
            _running.steps = steps
            torch.set_autocast_cache_enabled(False)  # It would keep a copy of every weight.
            return forward() if in_backward() else _run_pass(steps, module, forward)
        finally:
            torch.set_autocast_cache_enabled(caching)
            _running.steps = outer


def follow_passes(model: nn.Module, context: Context) -> None:
    """Any module with parameters may be the outermost that is called."""
    steps = Steps.of(context)
    for module in model.modules():
        if next(module.parameters(), None) is not None:
            _Forward.install(module, steps)
