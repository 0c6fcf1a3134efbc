"""One lookup's gradients, in host memory or on the table's device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepwell._table import Table

Rows: TypeAlias = NDArray[np.float32] | Tensor
"""Float32: an array on the host, or a contiguous tensor on an accelerator."""

Probe: TypeAlias = float | Tensor
"""A number that is 0 if some values are all finite, and else NaN. Probes combine by adding."""


def probe_of(values: Rows) -> Probe:
    """On the host by NumPy, since PyTorch's threads would spin while the table's need the CPUs."""
    if isinstance(values, np.ndarray):
        finite = math.isfinite(values.min(initial=0)) and math.isfinite(values.max(initial=0))
        return 0.0 if finite else math.nan
    if values.numel() == 0:
        return values.new_zeros(())
    return (torch.stack(torch.aminmax(values)) * 0).sum()


def new_rows(table: Table, count: int, device: torch.device) -> Tensor:
    return torch.empty((count, *table.value_shape), dtype=torch.float32, device=device)


@dataclass(frozen=True)
class Pass:
    """A gradient for each key, or for each bag. It is `borrowed` if others may change it."""

    keys: NDArray[np.int64]
    gradients: Rows
    offsets: NDArray[np.int64] | None = None
    mode: str = "sum"
    weights: NDArray[np.float32] | None = None
    borrowed: bool = False

    @property
    def device(self) -> torch.device | None:
        return self.gradients.device if isinstance(self.gradients, Tensor) else None

    def host_bytes(self) -> int:
        arrays = (self.keys, self.gradients, self.offsets, self.weights)
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    def device_bytes(self) -> int:
        return self.gradients.nbytes if isinstance(self.gradients, Tensor) else 0

    def owned(self) -> Pass:
        if not self.borrowed:
            return self
        gradients = self.gradients
        copy = gradients.clone() if isinstance(gradients, Tensor) else gradients.copy()
        return Pass(self.keys, copy, self.offsets, self.mode, self.weights)

    def apply(self, table: Table) -> None:
        if self.offsets is None:
            table.apply_gradients(self.keys, self.gradients)
        else:
            table.apply_pooled_gradients(
                self.keys, self.offsets, self.gradients, self.mode, self.weights
            )
