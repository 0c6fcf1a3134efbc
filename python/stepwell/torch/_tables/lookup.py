"""The forward and backward pass of a batch for each of several tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import KINDS, refuse_capture, serves
from stepwell.torch._common.lending import in_memory
from stepwell.torch._tables.base import TableModule
from stepwell.torch._tables.batch import Batch, host_floats
from stepwell.torch._tables.exchange import Exchange, Route
from stepwell.torch._tables.lookup_gradients import Pass, Rows, new_rows
from stepwell.torch._tables.ranks import refuse_early_module, world_size
from stepwell.torch._tables.watch import warn_of_copies


def _anchors(modules: Sequence[TableModule]) -> list[Tensor]:
    """What ties the results to autograd. None of them gets a gradient from it."""
    return [module._gradients.anchor for module in modules if module._takes_gradients()]


def _results(ctx: Any, modules: Sequence[TableModule], rows: Sequence[Rows]) -> tuple[Tensor, ...]:
    results = tuple(r if isinstance(r, Tensor) else torch.from_numpy(r) for r in rows)
    ctx.learning = [module._takes_gradients() for module in modules]
    ctx.mark_non_differentiable(
        *(r for r, learns in zip(results, ctx.learning, strict=True) if not learns)
    )
    return results


def _read(
    module: TableModule, batch: Batch, weights: NDArray[np.float32] | None, device: torch.device
) -> Any:
    table, count = module.table, batch.keys.size if batch.offsets is None else batch.offsets.size
    out = new_rows(table, count, device) if serves(table, device) else None
    if batch.offsets is None:
        return table.get(batch.keys, module._inserts(), out=out)
    return table.pool(batch.keys, batch.offsets, batch.mode, weights, module._inserts(), out=out)


def _pass_of(batch: Batch, weights: NDArray[np.float32] | None, gradient: Tensor) -> Pass:
    rows = host_floats(gradient) if gradient.is_cpu else in_memory(gradient.detach()).contiguous()
    borrowed = gradient.is_cpu or gradient.is_contiguous()
    return Pass(batch.keys, rows, batch.offsets, batch.mode, weights, borrowed)


class _InProcess(torch.autograd.Function):
    """The tables pool, so no row is copied out."""

    @staticmethod
    def forward(
        ctx: Any,
        modules: Sequence[TableModule],
        batches: Sequence[Batch],
        devices: Sequence[torch.device],
        *_anchors: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.modules, ctx.batches = modules, batches
        ctx.weights = [
            None if b.weights is None else host_floats(b.weights).copy() for b in batches
        ]
        rows = [
            module._gradients.with_room(_read, module, *rest)
            for module, *rest in zip(modules, batches, ctx.weights, devices, strict=True)
        ]
        return _results(ctx, modules, rows)

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        for t, gradient in enumerate(gradients):
            if gradient is not None and ctx.learning[t]:
                ctx.modules[t]._take(_pass_of(ctx.batches[t], ctx.weights[t], gradient))
        return (None,) * (3 + sum(ctx.learning))


class _AcrossRanks(torch.autograd.Function):
    """Gives the rows of each table's distinct keys."""

    @staticmethod
    def forward(
        ctx: Any,
        modules: Sequence[TableModule],
        exchange: Exchange,
        routes: Sequence[Route],
        *_anchors: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.modules, ctx.exchange, ctx.routes = modules, exchange, routes
        return _results(ctx, modules, exchange.look_up(modules, routes))

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        for t, gradient in enumerate(gradients):
            if gradient is not None and ctx.learning[t]:
                ctx.exchange.post(ctx.modules[t], ctx.routes[t], in_memory(gradient))
        return (None,) * (3 + sum(ctx.learning))


def _in_process(
    modules: Sequence[TableModule], batches: Sequence[Batch], devices: Sequence[torch.device]
) -> list[Tensor]:
    """Weights need the rows for their own gradients, so PyTorch pools those bags."""
    learned = [
        b.weights is not None and b.weights.requires_grad and torch.is_grad_enabled()
        for b in batches
    ]
    plain = [Batch(b.keys) if learns else b for b, learns in zip(batches, learned, strict=True)]
    results = _InProcess.apply(modules, plain, devices, *_anchors(modules))  # type: ignore[no-untyped-call]
    return [
        batch.pool(result.to(device), np.arange(batch.keys.size)) if learns else result
        for batch, result, device, learns in zip(batches, results, devices, learned, strict=True)
    ]


def _across_ranks(
    ranks: Exchange,
    modules: Sequence[TableModule],
    batches: Sequence[Batch],
    devices: Sequence[torch.device],
) -> list[Tensor]:
    routes = [Route(batch.keys, ranks.count) for batch in batches]
    rows = _AcrossRanks.apply(modules, ranks, routes, *_anchors(modules))  # type: ignore[no-untyped-call]
    return [batch.pool(rows[t].to(devices[t]), routes[t].index) for t, batch in enumerate(batches)]


def _by_group(modules: Sequence[TableModule]) -> list[tuple[Exchange | None, list[int]]]:
    """The modules' positions, for each set of ranks in order of first use."""
    groups: dict[Exchange | None, list[int]] = {}
    for position, module in enumerate(modules):
        if module._predates_group and world_size() > 1:
            refuse_early_module()
        groups.setdefault(module._ranks, []).append(position)
    return list(groups.items())


def look_up(
    modules: Sequence[TableModule], batches: Sequence[Batch], keys_device: torch.device
) -> list[Tensor]:
    """For each module, a row for each key or bag of its batch."""
    devices = [module._device_for(keys_device) for module in modules]
    for module, device in zip(modules, devices, strict=True):
        module._check_loop()
        module._gradients.expect(device)
        if device.type in KINDS:
            refuse_capture(device)
            warn_of_copies(module.table.context, device)
    results: dict[int, Tensor] = {}
    for ranks, positions in _by_group(modules):
        part: list[Any] = [[each[p] for p in positions] for each in (modules, batches, devices)]
        rows = _in_process(*part) if ranks is None else _across_ranks(ranks, *part)
        results.update(zip(positions, rows, strict=True))
    return [results[p].to(devices[p], module._dtype) for p, module in enumerate(modules)]


def prefetch_keys(modules: Sequence[TableModule], keys: Sequence[NDArray[np.int64]]) -> None:
    for ranks, positions in _by_group(modules):
        if ranks is None:
            for position in positions:
                modules[position].table.prefetch(keys[position])
        else:
            routes = [Route(keys[p], ranks.count) for p in positions]
            ranks.prefetch([modules[p] for p in positions], routes)
