"""PyTorch's recurrent layers, which keep lists of their weights and want their addresses."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from stepwell.torch._dense.offloaded import Offloaded


def _is_offloaded_on_device(weight: object) -> bool:
    return isinstance(weight, Offloaded) and not weight.is_cpu


@contextlib.contextmanager
def without_recurrent_references(model: nn.Module) -> Iterator[None]:
    """An RNN refers to its weights weakly too, and makes those references anew on request."""
    recurrent = [module for module in model.modules() if isinstance(module, nn.RNNBase)]
    try:
        for module in recurrent:
            module._flat_weight_refs = []
        yield
    finally:
        for module in recurrent:
            if any(map(_is_offloaded_on_device, module.parameters())):
                # It would join the weights for cuDNN. This does nothing, and can be pickled.
                vars(module)["flatten_parameters"] = tuple
            module._init_flat_weights()


def run_recurrent(
    module: nn.RNNBase, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """cuDNN's layers open their weights' storage before any operator runs, so they get copies."""
    module._update_flat_weights()
    own: list[Any] = module._flat_weights
    try:
        module._flat_weights = [w.clone() if _is_offloaded_on_device(w) else w for w in own]
        return forward(*args, **kwargs)
    finally:
        module._flat_weights = own
