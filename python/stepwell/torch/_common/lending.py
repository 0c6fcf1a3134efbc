"""NumPy's view of a tensor's memory, which leaves the tensor as it was.

`Tensor.numpy` forbids its storage ever to be resized, and PyTorch leaves a tensor unusable after a
resize that it has refused.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class _Loan:
    """The tensor's own `__dlpack__` takes several times as long."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, *_: Any, **__: Any) -> Any:
        return torch._C._to_dlpack(self._tensor)


def in_memory(tensor: Tensor) -> Tensor:
    """The same values, stored as they read. Autograd makes sparse, lazy and empty gradients."""
    if tensor._is_zerotensor():
        return tensor.clone()
    return tensor.to_dense() if tensor.is_sparse else tensor.resolve_neg()


def lend(tensor: Tensor) -> NDArray[Any]:
    """The values of a tensor of real numbers on the CPU, only to be read."""
    if type(tensor) is not Tensor:
        return tensor.numpy(force=True)
    return np.from_dlpack(_Loan(in_memory(tensor)))
