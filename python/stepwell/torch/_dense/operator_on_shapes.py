"""Running the operators that need only an offloaded tensor's shape, by PyTorch's own code.

A back end from outside PyTorch, such as torch_npu, has kernels of its own for them, which take each
storage on its device for one that it has made. There the meta device's kernels do the work.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

_C: Any = torch._C


def _is_on_outside_device(tensor: Tensor) -> bool:
    return not (tensor.is_cpu or tensor.is_cuda)


def run_on_shape(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _C._DisableTorchDispatch():
        if not _is_on_outside_device(args[0]):
            return op(*args, **kwargs)
        if op is torch.ops.aten.is_set_to.default:  # The meta device lacks it.
            return op._op_dk(DispatchKey.CPU, *args, **kwargs)
        # In PyTorch 2.11 the second guard alone leaves the thread on the meta device for good.
        with _C._PreserveDispatchKeyGuard(), _C._IncludeDispatchKeyGuard(DispatchKey.Meta):
            return op(*args, **kwargs)


def make_like(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`zeros_like`, `new_ones` and so on."""
    like, *rest = args
    if not _is_on_outside_device(like):
        return run_on_shape(op, args, kwargs)
    stand_in = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
    return op(stand_in, *rest, **{**kwargs, "device": kwargs.get("device") or like.device})
