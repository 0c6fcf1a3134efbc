"""Warnings of habits that take more memory outside a context than its whole host budget.

Each comes before most of that memory is taken, since the kernel kills a process without a word.
"""

from __future__ import annotations

import functools
import warnings
import weakref

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from stepwell._context import Context
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._dense.access import OffloadedBase, context_of

_MIB = 1 << 20
# Less than this is small beside PyTorch itself, whatever the budget.
_LEAST_BYTES = 32 * _MIB


def _limit(context: Context) -> int:
    return max(int(context.stats()["host_budget_bytes"]), _LEAST_BYTES)


@uncompiled
def _check_adam(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if not isinstance(optimizer, torch.optim.Adam) or optimizer.state:
        return
    offloaded = [
        parameter
        for group in optimizer.param_groups
        for parameter in group["params"]
        if isinstance(parameter, OffloadedBase) and parameter.is_cpu and parameter.grad is not None
    ]
    size = 2 * sum(parameter.nbytes for parameter in offloaded)
    if offloaded and size > _limit(context_of(offloaded[0])):
        warnings.warn(
            f"torch.optim.{type(optimizer).__name__} keeps its {size // _MIB:,} MiB of state in "
            "memory, outside the budget of this offloaded model. Use swt.AdamW; give it to a "
            "Trainer as optimizers=(optimizer, None)",
            RuntimeWarning,
            stacklevel=1,
        )


@functools.cache
def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_check_adam)


class _PickledCopies:
    """Counts the ordinary copies that pickling has made, for as long as it keeps them."""

    def __init__(self) -> None:
        self._bytes = 0

    def _forget(self, size: int) -> None:
        self._bytes -= size

    def note(self, copy: Tensor, context: Context) -> None:
        before, self._bytes = self._bytes, self._bytes + copy.nbytes
        weakref.finalize(copy.untyped_storage(), self._forget, copy.nbytes)
        if before <= _limit(context) < self._bytes:
            warnings.warn(
                "torch.save and pickle copy all offloaded tensors into memory at once, outside "
                "the budget. Use swt.save; with a Trainer, set save_only_model=True",
                RuntimeWarning,
                stacklevel=1,
            )


note_pickled = _PickledCopies().note
