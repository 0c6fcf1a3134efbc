"""A table's gradients, from the backward pass to the optimizer's step, within the budgets."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from stepwell._errors import BudgetError
from stepwell._native import check, lib
from stepwell._optimizers import SGD
from stepwell._table import Table

T = TypeVar("T")

_ONE_BAG = np.zeros(1, np.int64)
_SLICE_BYTES = 2**19


@dataclass(frozen=True)
class Pass:
    """What one lookup's backward pass gave: a gradient for each key, or for each bag."""

    keys: NDArray[np.int64]
    gradients: NDArray[np.float32]
    offsets: NDArray[np.int64] | None = None
    mode: str = "sum"
    weights: NDArray[np.float32] | None = None

    def size(self) -> int:
        arrays = (self.keys, self.gradients, self.offsets, self.weights)
        return sum(array.nbytes for array in arrays if array is not None)

    def apply(self, table: Table) -> None:
        if self.offsets is None:
            table.apply_gradients(self.keys, self.gradients)
        else:
            table.apply_pooled_gradients(
                self.keys, self.offsets, self.gradients, self.mode, self.weights
            )


def is_finite(values: NDArray[np.float32]) -> bool:
    """By NumPy, since PyTorch's threads would go on spinning while the table's need the CPUs."""
    return math.isfinite(values.min(initial=0)) and math.isfinite(values.max(initial=0))


class _Charges(threading.local):
    """The gradients for which this thread has had memory set aside."""

    def __init__(self) -> None:
        self.holders: weakref.WeakSet[Gradients] = weakref.WeakSet()


_charges = _Charges()


def with_room(table: Table, call: Callable[..., T], *arguments: object) -> T:
    """Makes a call that may meet a spent budget. What was set aside only for speed gives way."""
    try:
        return call(*arguments)
    except BudgetError:
        holders = [g for g in _charges.holders if g.table in table.context._residents]
        if not holders:
            raise
    for gradients in holders:
        gradients._discharge()
    for gradients in holders:
        if gradients._held is not None:
            gradients._sum()
    return call(*arguments)


class Gradients:
    """A step usually has one pass, which waits as it is, charged to the host budget.

    Further passes, and one that the budget has no room for, are summed by key in a second table,
    which spills as any does. A sum that starts at -0.0 has the bits of its first term, so where a
    pass waited never shows in the result.

    `anchor` stands for the table wherever PyTorch wants a parameter. Its gradient is two numbers: a
    factor on all that waits, and one that is finite only if all that is. So whatever scales or
    inspects an optimizer's gradients, as GradScaler does, acts on the table's.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.anchor = torch.zeros(2, dtype=torch.float32, device="cpu", requires_grad=True)
        self._held: Pass | None = None
        self._charged = 0
        self._sums: Table | None = None

    def _factor(self) -> float:
        """Also notices that the anchor's gradient was set to None."""
        if self.anchor.grad is None:
            self.clear()
            return 1.0
        return float(self.anchor.grad[0])

    def _charge(self, size: int) -> bool:
        """The charge stays between steps, or rows would leave memory and return in each."""
        if size > self._charged:
            try:
                check(lib.sw_table_hold_bytes(self.table._open(), size + size // 8))
            except BudgetError:
                return False
            self._charged = size + size // 8
            _charges.holders.add(self)
        return True

    def _discharge(self) -> None:
        check(lib.sw_table_hold_bytes(self.table._open(), 0))
        self._charged = 0
        _charges.holders.discard(self)

    def _add_to_sums(self, new: Pass | None) -> Table:
        if self._sums is None:
            self._sums = Table(
                self.table.value_shape,
                default_value=-0.0,
                optimizer=SGD(lr=1.0, maximize=True),
                context=self.table.context,
            )
        for one in self._held, new:
            if one is not None:
                self._sums.pool(one.keys, _ONE_BAG)
                one.apply(self._sums)
                self._held = None
        return self._sums

    def _sum(self, new: Pass | None = None) -> Table:
        return with_room(self.table, self._add_to_sums, new)

    def _slices(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
        for keys, sums, _ in self._sum().export_slices(reset=False, slice_size=_SLICE_BYTES):
            yield keys.astype(np.int64, copy=False), sums

    def add(self, new: Pass, finite: bool) -> None:
        factor = self._factor()
        if factor == 0:
            self.clear()
        elif factor != 1:
            for keys, sums in self._slices():
                self._sum().put(keys, sums * np.float32(factor))
        if self.anchor.grad is None and self._charge(new.size()):
            self._held = replace(new, gradients=new.gradients.copy())
        else:
            self._sum(new)
        finite = finite and not self.overflowed()
        self.anchor.grad = self.anchor.new_tensor([1.0, 0.0 if finite else math.nan])

    def power_sum(self, norm_type: float) -> float:
        """The sum of the magnitudes to that power, or for infinity the largest magnitude."""
        factor = abs(self._factor())
        if self.anchor.grad is None:
            return 0.0
        magnitudes = (np.abs(s.reshape(len(s), -1), dtype=np.float64) for _, s in self._slices())
        if norm_type == math.inf:
            return factor * float(np.max([0.0, *(piece.max() for piece in magnitudes)]))
        # Rows come in no fixed order, and only an exact sum does not depend on it.
        rows = (row for piece in magnitudes for row in (piece**norm_type).sum(1).tolist())
        return math.pow(factor, norm_type) * math.fsum(rows)

    def scale(self, factor: float) -> None:
        if self.anchor.grad is not None:
            self.anchor.grad[0] *= factor

    def mark_overflow(self) -> None:
        if self.anchor.grad is not None:
            self.anchor.grad[1] = math.nan

    def overflowed(self) -> bool:
        return self.anchor.grad is not None and not math.isfinite(self.anchor.grad[1])

    def apply(self) -> None:
        """One update, if any pass waits. They are gone afterwards, even after a failure."""
        factor = self._factor()
        try:
            if self._held is not None and factor == 1:
                self._held.apply(self.table)
            elif self.anchor.grad is not None:
                check(lib.sw_table_apply_sums(self.table._open(), self._sum()._open(), factor))
        finally:
            self.clear()

    def clear(self) -> None:
        if self._sums is not None:
            self._sums.close()
        self._held = self._sums = self.anchor.grad = None
