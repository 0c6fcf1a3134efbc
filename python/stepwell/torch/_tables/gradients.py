"""A table's gradients, from the backward pass to the optimizer's step, within the budgets."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from stepwell._errors import BudgetError
from stepwell._native import check, lib
from stepwell._table import Table
from stepwell.torch._common.backward import in_backward
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import CPU, Handover, fetch, send
from stepwell.torch._tables.lookup_gradients import Pass, Probe, probe_of
from stepwell.torch._tables.sums import Sums

T = TypeVar("T")


class _Charges(threading.local):
    """The gradients for which this thread has had memory set aside."""

    def __init__(self) -> None:
        self.holders: weakref.WeakSet[Gradients] = weakref.WeakSet()


_charges = _Charges()


class _Anchor(Tensor):
    """Stands for a table wherever PyTorch wants a parameter.

    Its gradient is two numbers: a factor on all that waits, and one that is finite only if all that
    is. So whatever scales or inspects an optimizer's gradients, as GradScaler does, acts on the
    table's. It is made when it is asked for, so that other loops neither check nor wait.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _owner: Callable[[], Gradients | None]

    @property
    @uncompiled
    def grad(self) -> Tensor | None:
        gradients = self._owner()
        return None if gradients is None else gradients.show()

    @grad.setter
    @uncompiled
    def grad(self, value: Tensor | None) -> None:
        if (gradients := self._owner()) is not None:
            gradients.assign(value)


class Gradients:
    """A step usually has one pass, which waits as it is, charged to the budgets.

    Further passes, and one that a budget has no room for, are summed by key. Where a pass waited
    never shows in the result.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        two = torch.zeros(2, dtype=torch.float32, device=CPU)
        self.anchor: _Anchor = Tensor._make_subclass(_Anchor, two, True)
        self.anchor._owner = weakref.ref(self)
        self._loop_device = CPU
        self._peers: weakref.WeakSet[Gradients] | None = None
        self._charged = {"sw_table_hold_bytes": 0, "sw_table_hold_device_bytes": 0}
        self._held: Pass | None = None
        self._sums: Sums | None = None
        self.waiting = False
        # The anchor's gradient while a pass waits. None stands for (1, 0), as most loops leave it.
        self._numbers: Tensor | None = None
        # What its second number has yet to take in: a probe, and perhaps the held pass.
        self._probe: Probe = 0.0
        self._held_unprobed = False
        self._device: torch.device | None = None
        self._handover = Handover()

    def expect(self, device: torch.device) -> None:
        """Learns from a forward pass where its results are, and which thread trains."""
        if torch.is_grad_enabled():
            self._loop_device = CPU if device.type == "meta" else device
        if (torch.is_grad_enabled() or self._peers is None) and not in_backward():
            self._peers = _charges.holders

    # Room

    def _holders(self) -> weakref.WeakSet[Gradients]:
        """An accelerator's backward pass runs on a thread of autograd's."""
        return self._peers if self._peers is not None and in_backward() else _charges.holders

    def with_room(self, call: Callable[..., T], *arguments: object) -> T:
        """Makes a call that may meet a spent budget. What is set aside only for speed gives way."""
        try:
            return call(*arguments)
        except BudgetError:
            holders = [g for g in self._holders() if g.table in self.table.context._residents]
            if not holders:
                raise
        for gradients in holders:
            gradients._discharge()
            self._holders().discard(gradients)
        for gradients in holders:
            if gradients._held is not None:
                gradients._sum()
        return call(*arguments)

    def _charge(self, new: Pass) -> bool:
        """The charge stays between steps, or rows would leave memory and return in each."""
        for hold, size in zip(self._charged, (new.host_bytes(), new.device_bytes()), strict=True):
            if size > self._charged[hold]:
                try:
                    check(getattr(lib, hold)(self.table._open(), size + size // 8))
                except BudgetError:
                    return False
                self._charged[hold] = size + size // 8
                self._holders().add(self)
        return True

    def _discharge(self) -> None:
        for hold, size in self._charged.items():
            if size > 0:
                check(getattr(lib, hold)(self.table._open(), 0))
                self._charged[hold] = 0

    # Passes

    def _use_current_stream(self) -> None:
        if self._device is not None:
            held = None if self._held is None else self._held.gradients
            self._handover.to_current(self._device, (held, self._probe, self._numbers))

    def _probe_held(self) -> None:
        if self._held is not None and self._held_unprobed:
            self._probe = self._probe + probe_of(self._held.gradients)
        self._held_unprobed = False

    def _add_to_sums(self, new: Pass | None) -> Sums:
        self._use_current_stream()
        self._probe_held()
        if self._sums is None:
            self._sums = Sums(self.table)
        for one in self._held, new:
            if one is not None:
                self._sums.add(one)
                self._held = None
        return self._sums

    def _sum(self, new: Pass | None = None) -> Sums:
        return self.with_room(self._add_to_sums, new)

    def add(self, new: Pass, probe: Probe | None = None) -> None:
        """`probe` stands in for that of the pass itself."""
        factor = self.factor()
        if factor == 0:
            self.clear()
        elif factor != 1:
            self._sum().scale(factor)
        self._device = new.device or self._device
        self._use_current_stream()
        if not self.waiting and self._charge(new):
            self._held, self._held_unprobed = new.owned(), probe is None
        else:
            self._sum(new)
            probe = probe_of(new.gradients) if probe is None else probe
        if probe is not None:
            self._probe = self._probe + probe
        finite = self._numbers is None or math.isfinite(self._numbers[1])
        self.waiting, self._numbers = True, None
        if not finite:
            self.mark_overflow()

    def power_sum(self, norm_type: float) -> float | Tensor:
        """As `Sums.power_sum`, without the factor."""
        return self._sum().power_sum(norm_type) if self.waiting else 0.0

    def apply(self) -> None:
        """One update, if any pass waits. They are gone afterwards, even after a failure."""
        try:
            factor = self.factor()
            if self._held is not None and factor == 1:
                self._use_current_stream()
                self._held.apply(self.table)
            elif self.waiting:
                sums = self._sum().table
                check(lib.sw_table_apply_sums(self.table._open(), sums._open(), factor))
        finally:
            self.clear()

    def clear(self) -> None:
        sums, self._sums = self._sums, None
        self._held = self._numbers = self._device = None
        self.waiting = False
        self._probe, self._handover = 0.0, Handover()
        if sums is not None:
            self._sums = sums.emptied()

    # The anchor's gradient

    def _made(self) -> Tensor:
        if self._numbers is None:
            with torch.inference_mode(False):
                self._numbers = torch.tensor([1, 0], dtype=torch.float32, device=CPU)
        return self._numbers

    def show(self) -> Tensor | None:
        """Beside the results, since GradScaler does not wait for its own copies to the host."""
        if not self.waiting:
            return None
        self._use_current_stream()
        self._probe_held()
        self._numbers = send(self._made(), self._loop_device)
        probe, self._probe = self._probe, 0.0
        if isinstance(probe, Tensor):
            self._numbers[1].add_(probe.to(self._loop_device))
        elif probe != 0:
            self._numbers[1].add_(probe)
        return self._numbers

    def assign(self, numbers: Tensor | None) -> None:
        if numbers is None:
            self.clear()
        elif self.waiting:
            self._numbers = numbers

    def _on_host(self) -> Tensor | None:
        if self._numbers is not None and not self._numbers.is_cpu:
            take_back([self], [])
        return self._numbers

    def factor(self) -> float:
        numbers = self._on_host()
        return 1.0 if numbers is None else float(numbers[0])

    def scale(self, factor: float) -> None:
        if self.waiting:
            self._on_host()
            self._made()[0] *= factor

    def mark_overflow(self) -> None:
        if self.waiting:
            self._on_host()
            self._made()[1] = math.nan

    def overflowed(self) -> bool:
        """As far as is known since the last `show`."""
        numbers = self._on_host()
        return numbers is not None and not math.isfinite(numbers[1])


def take_back(tables: Sequence[Gradients], others: Sequence[Any]) -> list[Any]:
    """Brings the anchors' gradients and the other values to the host, with at most one wait."""
    for gradients in tables:
        gradients._use_current_stream()
    with torch.no_grad():
        values = fetch([*(gradients._numbers for gradients in tables), *others])
    for gradients, numbers in zip(tables, values, strict=False):
        gradients._numbers = None if numbers is None else numbers.cpu()
    return values[len(tables) :]
