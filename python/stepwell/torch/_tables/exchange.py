"""The traffic of sharded tables: keys go to their owners, rows come back, and gradients follow.

Keys are needed on the host. Rows and gradients that go by device have a message of their own.
"""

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
from torch import Tensor

from stepwell._keys import shard_keys
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import Handover, send, serves
from stepwell.torch._tables.batch import host_floats
from stepwell.torch._tables.lookup_gradients import Pass, Probe, Rows, new_rows, probe_of
from stepwell.torch._tables.ranks import Array, Errand, Parcel, Ranks
from stepwell.torch._tables.sums import admit

if TYPE_CHECKING:
    from stepwell.torch._tables.base import TableModule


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


_NO_ROWS = np.empty(0, np.float32)


class _Outbox:
    def __init__(self, ranks: int) -> None:
        # For each rank, three arrays from each lookup: a label, keys and gradients.
        self.parcels: list[list[Array]] = [[] for _ in range(ranks)]
        # And from each lookup that goes by device, two tensors: its probe, and those gradients.
        self.pieces: list[list[Tensor]] = [[] for _ in range(ranks)]
        self._handover = Handover()

    def use_current_stream(self, device: torch.device) -> None:
        """All ranks' pieces are views of the tensors that the first's are."""
        self._handover.to_current(device, self.pieces[0])


def _width(module: TableModule) -> int:
    return math.prod(module.table.value_shape)


def _joined(parcels: Iterable[Parcel], place: int, dtype: type) -> Array:
    return np.concatenate([parcel[place] for parcel in parcels]).view(dtype)


def _serve(module: TableModule, asked: Sequence[Parcel], device: torch.device | None = None) -> Any:
    """Each occurrence counts towards admission, though a rank sends a key once."""
    table, keys, inserts = module.table, _joined(asked, 0, np.int64), module._inserts()
    if inserts and module._counts_occurrences:
        occurrences = _joined(asked, 1, np.int64).clip(max=table.permit_filter_value)
        module._gradients.with_room(admit, table, keys.repeat(occurrences), device)
        inserts = False
    out = None if device is None else new_rows(table, keys.size, device)
    return module._gradients.with_room(lambda: table.get(keys, inserts, out=out))


class Exchange(Ranks):
    """All tables in a call share each message, as do all lookups in a backward pass."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        super().__init__(group)
        self._modules: weakref.WeakValueDictionary[int, TableModule] = weakref.WeakValueDictionary()
        self._outbox: Callable[[], _Outbox | None] | None = None
        self._awaits_gradients = self._came_late = False

    def enrol(self, module: TableModule) -> tuple[int, bool]:
        """Checks that all ranks made the same table.

        Returns a number by which they know it, and whether its rows go by device.
        """
        self._awaits_gradients = True
        table = module.table
        by_device = serves(table, self.device) or not self.takes_host_tensors
        made = self.gather((secrets.randbits(63), f"{table} with {table.optimizer}", by_device))
        number, first, _ = made[0]
        for rank, (_, other, _) in enumerate(made):
            if other != first:
                raise ValueError(
                    f"rank 0 makes {first}, but rank {rank} {other}; make the same sharded "
                    "modules on all ranks, in the same order"
                )
        self._modules[number] = module
        return number, any(by_device for *_, by_device in made)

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

    def look_up(self, modules: Sequence[TableModule], routes: Sequence[Route]) -> list[Rows]:
        """The rows of each route's keys. If any rank cannot serve them, it raises on all."""
        asked = self._ask(Errand.LOOKUP, modules, routes)
        self._awaits_gradients = True
        by_device = any(module._sent_by_device for module in modules)
        rows = (self._rows_by_device if by_device else self._rows_by_host)(modules, routes, asked)
        return [r.reshape(-1, *m.table.value_shape) for r, m in zip(rows, modules, strict=True)]

    def _any_failed(self, failed: bool) -> bool:
        each = [1] * self.count
        return bool(self.all_to_all(np.full(self.count, failed, np.int64), each, each).any())

    def _serve_on_device(self, module: TableModule, asked: Sequence[Parcel]) -> Sequence[Tensor]:
        """Each rank's rows, flat."""
        rows = _serve(module, asked, self.device if serves(module.table, self.device) else None)
        sizes = [parcel[0].size // 8 * _width(module) for parcel in asked]
        return send(rows, self.device).reshape(-1).split_with_sizes(sizes)

    def _rows_by_device(
        self, modules: Sequence[TableModule], routes: Sequence[Route], asked: list[list[Parcel]]
    ) -> Sequence[Rows]:
        """Failures are told apart from the rows, so that nobody has to wait for those."""
        try:
            by_table = list(map(self._serve_on_device, modules, asked))
        except BaseException as error:
            self._any_failed(True)
            self.fail(error)
            raise
        if self._any_failed(False):
            self.gather(None)  # Raises the failure.
        sizes = np.column_stack([route.counts for route in routes]) * [*map(_width, modules)]
        by_rank = self.swap_on_device(list(zip(*by_table, strict=True)), sizes.tolist())
        return [torch.cat(pieces) for pieces in zip(*by_rank, strict=True)]

    def _rows_by_host(
        self, modules: Sequence[TableModule], routes: Sequence[Route], asked: list[list[Parcel]]
    ) -> Sequence[Rows]:
        # An answer's first part is one number, which tells of a failure.
        ones = np.ones(self.count, np.int64)
        widths = [1, *map(_width, modules)]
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
        return rows

    # Backward

    def post(self, module: TableModule, route: Route, gradients: Tensor) -> None:
        """Sends the gradients of a route's keys when this backward pass ends.

        DDP has started all its own collectives by then, so the order is the same on every rank,
        whichever outputs each has used. Only autograd holds the outbox: a pass that fails drops it.
        """
        outbox = self._outbox and self._outbox()
        if outbox is None:
            outbox = _Outbox(self.count)
            self._outbox = weakref.ref(outbox)
            engine: Any = torch.autograd.Variable._execution_engine
            engine.queue_callback(lambda: self._send(outbox))
        if module._sent_by_device:
            outbox.use_current_stream(self.device)
            on_device = send(gradients, self.device).contiguous() / self.count
            probe = torch.as_tensor(probe_of(on_device)).reshape(1)
            for pieces, share in zip(outbox.pieces, route.shares, strict=True):
                pieces += [probe, on_device[share].reshape(-1)]
            averaged = _NO_ROWS
        else:
            averaged = host_floats(gradients) / np.float32(self.count)
        label = np.array([module._number, probe_of(averaged) == 0], np.int64)
        for parcel, share in zip(outbox.parcels, route.shares, strict=True):
            parcel += [label, route.keys[share], averaged[share]]

    @uncompiled
    def _send(self, outbox: _Outbox) -> None:
        self._outbox = None
        parcels = self.trade(Errand.BACKWARD, outbox.parcels)
        if outbox.pieces[0]:
            outbox.use_current_stream(self.device)
        self._receive_gradients(parcels, outbox.pieces)

    def _receive_gradients(
        self, parcels: Sequence[Parcel], pieces: Sequence[Sequence[Tensor]] | None = None
    ) -> None:
        """Every rank gets every label, so all shards take the same steps and skip the same."""
        self._awaits_gradients = False
        entries: dict[TableModule, list[Parcel]] = {}
        awaited: list[TableModule] = []
        sizes: list[list[int]] = [[] for _ in parcels]
        for parcel, own in zip(parcels, sizes, strict=True):
            for first in range(0, len(parcel), 3):
                module = self._modules[int(parcel[first].view(np.int64)[0])]
                entries.setdefault(module, []).append(parcel[first : first + 3])
                if module._sent_by_device:
                    awaited += [module, module]
                    own += [1, parcel[first + 1].size // 8 * _width(module)]
        arrived: dict[TableModule, list[Tensor]] = {}
        if awaited:
            by_rank = self.swap_on_device(pieces or [[]] * self.count, sizes)
            for module, piece in zip(awaited, itertools.chain(*by_rank), strict=True):
                arrived.setdefault(module, []).append(piece)
        for module, its_own in entries.items():
            self._hand_over(module, its_own, arrived.get(module))

    def _hand_over(
        self, module: TableModule, entries: Sequence[Parcel], pieces: Sequence[Tensor] | None
    ) -> None:
        gradients: Rows
        probe: Probe
        if pieces is None:
            gradients = _joined(entries, 2, np.float32)
            probe = 0.0 if _joined(entries, 0, np.int64)[1::2].all() else math.nan
        else:
            gradients, probe = torch.cat([*pieces[1::2]]), torch.cat([*pieces[::2]]).sum()
            if not serves(module.table, self.device):
                gradients, probe = host_floats(gradients), float(probe)
        shaped = gradients.reshape(-1, *module.table.value_shape)
        module._take(Pass(_joined(entries, 1, np.int64), shaped), probe)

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
