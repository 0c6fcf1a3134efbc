"""What happens around an offloaded model's forward pass: activations move, and steps are marked."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from copy import deepcopy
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


class Forward:
    """Stands in for a module's `forward`, since hooks miss direct calls and interrupts.

    It refers to the module weakly, so that a dropped model gives its budget back at once.
    """

    def __init__(self, module: nn.Module, steps: Steps, replaced: Any) -> None:
        self._module = weakref.ref(module)
        self._steps = steps
        self._replaced = replaced

    @property
    def __self__(self) -> nn.Module:
        module = self._module()
        if module is None:
            raise ReferenceError("the module of this forward is gone; keep a reference to it")
        return module

    @property
    def __wrapped__(self) -> Any:
        """The module's own, whose signature `inspect` then gives."""
        if self._replaced is not None:
            return self._replaced
        module = self.__self__
        return type(module).forward.__get__(module)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__", "__func__"):
            return getattr(self.__wrapped__, name)
        if name == "__globals__":  # torch.jit.script asks for it first.
            raise AttributeError(
                "TorchScript of an offloaded module is not supported; run it as is"
            )
        raise AttributeError(name)

    @uncompiled
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module, own = self.__self__, self.__wrapped__
        _refuse_sharding(module)
        if isinstance(module, nn.RNNBase):
            own = functools.partial(run_recurrent, module, own)
        outer = _running.steps
        if outer is self._steps:
            return own(*args, **kwargs)
        forward = functools.partial(own, *args, **kwargs)
        caching = torch.is_autocast_cache_enabled()
        try:
            _running.steps = self._steps
            torch.set_autocast_cache_enabled(False)  # It would keep a copy of every weight.
            return forward() if in_backward() else _run_pass(self._steps, module, forward)
        finally:
            torch.set_autocast_cache_enabled(caching)
            _running.steps = outer

    def __deepcopy__(self, memo: dict[int, Any]) -> Forward:
        return Forward(deepcopy(self.__self__, memo), self._steps, deepcopy(self._replaced, memo))

    def __reduce__(self) -> Any:
        """A pickled model has ordinary parameters, and needs nothing of this package."""
        if self._replaced is not None:
            return functools.partial, (self._replaced,)
        return getattr, (self.__self__, "forward")


def follow_passes(model: nn.Module, context: Context) -> None:
    """Any module with parameters may be the outermost that is called."""
    steps = Steps.of(context)
    for module in model.modules():
        own = vars(module).get("forward")
        if not isinstance(own, Forward) and next(module.parameters(), None) is not None:
            vars(module)["forward"] = Forward(module, steps, own)
