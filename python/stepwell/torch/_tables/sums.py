"""Gradients summed by key, in a table of their own, which spills as any does."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stepwell._optimizers import SGD
from stepwell._table import Table
from stepwell.torch._tables.lookup_gradients import Pass, Rows, new_rows

_HOST_SLICE_BYTES = 2**19
_DEVICE_SLICE_BYTES = 2**25
# A device adds up each bag in order, so one long bag would be slow.
_DEVICE_BAG = 256


def admit(table: Table, keys: NDArray[np.int64], device: torch.device | None) -> None:
    """An inserting lookup whose result nobody wants."""
    if device is None:
        table.pool(keys, [0])
    else:
        offsets = np.arange(0, keys.size, _DEVICE_BAG)
        table.pool(keys, offsets, out=new_rows(table, offsets.size, device))


class Sums:
    """A sum starts at -0.0, and so has the bits of its first term."""

    def __init__(self, like: Table) -> None:
        optimizer = SGD(lr=1.0, maximize=True)
        self.table = Table(
            like.value_shape, default_value=-0.0, optimizer=optimizer, context=like.context
        )
        # It may outlast a step, and must not keep the default context from being replaced.
        self.table.context._residents.discard(self.table)
        self._device: torch.device | None = None
        self._is_empty = True

    def emptied(self) -> Sums | None:
        """Gives the table up, unless it has device memory, whose freeing waits for the device."""
        if self._device is None:
            self.table.close()
            return None
        if not self._is_empty:
            self.table.clear()
            self._is_empty = True
        return self

    def add(self, new: Pass) -> None:
        self._device, self._is_empty = new.device or self._device, False
        admit(self.table, new.keys, new.device)
        new.apply(self.table)

    def _host_slices(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
        for keys, sums, _ in self.table.export_slices(reset=False, slice_size=_HOST_SLICE_BYTES):
            yield keys.astype(np.int64, copy=False), sums

    def _device_slices(self, device: torch.device) -> Iterator[tuple[NDArray[np.int64], Tensor]]:
        """In order of key, so that a sum over them does not depend on where the rows are."""
        with self.table._export(incremental=False, reset=False) as export:
            keys = export.take_keys()
        keys.sort()
        most = max(_DEVICE_SLICE_BYTES // (4 * math.prod(self.table.value_shape)), 1)
        for first in range(0, keys.size, most):
            some = keys[first : first + most]
            yield some, self.table.get(some, False, out=new_rows(self.table, some.size, device))

    def scale(self, factor: float) -> None:
        slices: Iterator[tuple[NDArray[np.int64], Rows]] = (
            self._host_slices() if self._device is None else self._device_slices(self._device)
        )
        for keys, sums in slices:
            self.table.put(keys, sums * factor)

    def _power_sum_on(self, device: torch.device, norm_type: float) -> Tensor:
        dtype = torch.float32 if device.type == "npu" else torch.float64  # Ascend has no float64.
        norms = [
            torch.linalg.vector_norm(sums, norm_type, dtype=dtype)
            for _, sums in self._device_slices(device)
        ]
        stacked = torch.stack([torch.zeros((), dtype=dtype, device=device), *norms])
        return stacked.max() if norm_type == math.inf else stacked.pow(norm_type).sum()

    def power_sum(self, norm_type: float) -> float | Tensor:
        """The sum of the magnitudes to that power, or for infinity the largest magnitude."""
        if self._device is not None:
            return self._power_sum_on(self._device, norm_type)
        magnitudes = (
            np.abs(sums.reshape(len(sums), -1), dtype=np.float64) for _, sums in self._host_slices()
        )
        if norm_type == math.inf:
            return float(np.max([0.0, *(piece.max() for piece in magnitudes)]))
        # Rows come in no fixed order, and only an exact sum does not depend on it.
        return math.fsum(row for piece in magnitudes for row in (piece**norm_type).sum(1).tolist())
