"""The traffic of sharded tables: keys go to their owners, rows come back, and gradients follow."""

from __future__ import annotations

import contextlib
import itertools
import math
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from stepwell._keys import shard_keys
from stepwell.torch._compiling import uncompiled
from stepwell.torch._gradients import Pass, is_finite, with_room
from stepwell.torch._ranks import Array, Errand, Parcel, Ranks

if TYPE_CHECKING:
    from stepwell.torch._base import TableModule


class Route:
    """A batch's distinct keys, in order of owner. `index` leads from each key to its place."""

    def __init__(self, keys: NDArray[np.int64], ranks: int) -> None:
        unique, inverse, occurrences = np.unique(keys, return_inverse=True, return_counts=True)
        owners = shard_keys(unique, ranks).astype(np.uint16)
        order = np.argsort(owners, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(order.size)
        self.index: NDArray[np.int64] = places[inverse]
        self.keys, self.occurrences = unique[order], occurrences[order]
        self.counts = np.bincount(owners, minlength=ranks)
        self.shares = [slice(*pair) for pair in itertools.pairwise([0, *self.counts.cumsum()])]


class _Outbox(list[list[Array]]):
    """For each rank, three arrays from each lookup: a label, keys and gradients."""


def _joined(parcels: Iterable[Parcel], place: int, dtype: type) -> Array:
    return np.concatenate([parcel[place] for parcel in parcels]).view(dtype)


def _serve(module: TableModule, asked: Sequence[Parcel]) -> NDArray[np.float32]:
    """Each occurrence counts towards admission, though a rank sends a key once."""
    table, keys = module.table, _joined(asked, 0, np.int64)
    if not (module._inserts() and module._counts_occurrences):
        return with_room(table, table.get, keys, module._inserts())
    occurrences = _joined(asked, 1, np.int64).clip(max=table.permit_filter_value)
    with_room(table, table.pool, keys.repeat(occurrences), [0])
    return table.get(keys, insert=False)


class Exchange(Ranks):
    """All tables in a call share each message, as do all lookups in a backward pass."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        super().__init__(group)
        self._modules: weakref.WeakValueDictionary[int, TableModule] = weakref.WeakValueDictionary()
        self._outbox: Callable[[], _Outbox | None] | None = None
        self._awaits_gradients = self._came_late = False

    def enrol(self, module: TableModule) -> int:
        """Checks that all ranks made the same table, and returns a number by which they know it."""
        self._awaits_gradients = True
        made = self.gather((secrets.randbits(63), f"{module.table} with {module.table.optimizer}"))
        number, first = made[0]
        for rank, (_, other) in enumerate(made):
            if other != first:
                raise ValueError(
                    f"rank 0 makes {first}, but rank {rank} {other}; make the same sharded "
                    "modules on all ranks, in the same order"
                )
        self._modules[number] = module
        return number

    # Forward

    def _ask(
        self, errand: Errand, modules: Sequence[TableModule], routes: Sequence[Route]
    ) -> list[list[Parcel]]:
        """For each table, from each rank: the keys that it wants here, and perhaps their counts."""
        parcels: list[list[Array]] = [[] for _ in range(self.count)]
        for module, route in zip(modules, routes, strict=True):
            counted = errand == Errand.LOOKUP and module._counts_occurrences
            for parcel, share in zip(parcels, route.shares, strict=True):
                parcel += [route.keys[share], route.occurrences[share if counted else slice(0)]]
        subject = hash(tuple((module._number, module._inserts()) for module in modules))
        asked = self.trade(errand, parcels, subject)
        return [[parcel[2 * t : 2 * t + 2] for parcel in asked] for t in range(len(modules))]

    def prefetch(self, modules: Sequence[TableModule], routes: Sequence[Route]) -> None:
        """A key that its table refuses is left for the lookup, which can tell every rank."""
        for module, asked in zip(modules, self._ask(Errand.PREFETCH, modules, routes), strict=True):
            with contextlib.suppress(ValueError):
                module.table.prefetch(_joined(asked, 0, np.int64))

    def _answer(self, message: Array, sent: Array, received: Array) -> list[Array]:
        """Sizes are by rank, then by part."""
        answer = self.all_to_all(message, sent.sum(1).tolist(), received.sum(1).tolist())
        return np.split(answer, received.cumsum()[:-1])

    def look_up(self, modules: Sequence[TableModule], routes: Sequence[Route]) -> list[Array]:
        """The rows of each route's keys. If any rank cannot serve them, it raises on all."""
        asked = self._ask(Errand.LOOKUP, modules, routes)
        self._awaits_gradients = True
        # An answer's first part is one number, which tells of a failure.
        ones = np.ones(self.count, np.int64)
        widths = [1, *(math.prod(module.table.value_shape) for module in modules)]
        wanted = [[parcel[0].size // 8 for parcel in parcels] for parcels in asked]
        sent = np.column_stack([ones, *wanted]) * widths
        received = np.column_stack([ones, *(route.counts for route in routes)]) * widths
        try:
            rows = [np.zeros(self.count, np.float32), *map(_serve, modules, asked)]
        except BaseException as error:
            self._answer(np.ones(sent.sum(), np.float32), sent, received)
            self.fail(error)
            raise
        by_part = [np.split(r.reshape(-1), sent[:-1, p].cumsum()) for p, r in enumerate(rows)]
        message = np.concatenate([part[rank] for rank in range(self.count) for part in by_part])
        pieces = self._answer(message, sent, received)
        failures, *rows = (np.concatenate(pieces[p :: len(widths)]) for p in range(len(widths)))
        if failures.any():
            self.gather(None)  # Raises the failure.
        return [r.reshape(-1, *m.table.value_shape) for r, m in zip(rows, modules, strict=True)]

    # Backward

    def post(self, module: TableModule, route: Route, gradients: NDArray[np.float32]) -> None:
        """Sends the gradients of a route's keys when this backward pass ends.

        DDP has started all its own collectives by then, so the order is the same on every rank,
        whichever outputs each has used. Only autograd holds the outbox: a pass that fails drops it.
        """
        outbox = self._outbox and self._outbox()
        if outbox is None:
            outbox = _Outbox([] for _ in range(self.count))
            self._outbox = weakref.ref(outbox)
            engine: Any = torch.autograd.Variable._execution_engine
            engine.queue_callback(lambda: self._send(outbox))
        averaged = gradients / np.float32(self.count)
        label = np.array([module._number, is_finite(averaged)], np.int64)
        for parcel, share in zip(outbox, route.shares, strict=True):
            parcel += [label, route.keys[share], averaged[share]]

    @uncompiled
    def _send(self, outbox: _Outbox) -> None:
        self._outbox = None
        self._receive_gradients(self.trade(Errand.BACKWARD, outbox))

    def _receive_gradients(self, parcels: Sequence[Parcel]) -> None:
        """Every rank gets every label, so all shards take the same steps and skip the same."""
        self._awaits_gradients = False
        by_table: dict[int, list[Parcel]] = {}
        for parcel in parcels:
            for first in range(0, len(parcel), 3):
                number = int(parcel[first].view(np.int64)[0])
                by_table.setdefault(number, []).append(parcel[first : first + 3])
        for number, entries in by_table.items():
            module = self._modules[number]
            gradients = _joined(entries, 2, np.float32).reshape(-1, *module.table.value_shape)
            finite = bool(_joined(entries, 0, np.int64)[1::2].all())
            module._take(Pass(_joined(entries, 1, np.int64), gradients), finite)

    def settle(self) -> None:
        """Takes the gradients of a backward pass that this rank has missed. Else it is free."""
        if self._awaits_gradients:
            self.trade(Errand.SETTLE, [[]] * self.count)
            self._came_late |= not self._awaits_gradients

    def begin_step(self, scaled: bool) -> None:
        self.settle()
        self.steps += 1
        came_late, self._came_late = self._came_late, False
        if came_late and scaled:
            raise RuntimeError(
                f"the loss on rank {self.rank} used no sharded table, so GradScaler has not seen "
                "its shards' gradients; add `0 * output.sum()` to that loss"
            )


def exchanges(modules: Iterable[TableModule]) -> list[Exchange]:
    """Each once, in order of first use."""
    return list(dict.fromkeys(module._ranks for module in modules if module._ranks is not None))


@contextlib.contextmanager
def failing_together(modules: Iterable[Any]) -> Iterator[None]:
    """For reading a call's input. The other ranks raise the same error in their own call."""
    try:
        yield
    except Exception as error:
        for exchange in exchanges(modules)[:1]:
            exchange.fail(error)
        raise
