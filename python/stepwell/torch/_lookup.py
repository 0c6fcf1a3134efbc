"""The forward and backward pass of a batch for each of several tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from stepwell.torch._base import TableModule
from stepwell.torch._batch import Batch, host_floats
from stepwell.torch._compiling import uncompiled
from stepwell.torch._exchange import Exchange, Route
from stepwell.torch._gradients import Pass, is_finite, with_room
from stepwell.torch._ranks import refuse_early_module, world_size


def _anchors(modules: Sequence[TableModule]) -> list[Tensor]:
    """What ties the results to autograd. None of them gets a gradient from it."""
    return [module._gradients.anchor for module in modules if module._takes_gradients()]


def _results(
    ctx: Any, modules: Sequence[TableModule], rows: Sequence[NDArray[np.float32]]
) -> tuple[Tensor, ...]:
    results = tuple(map(torch.from_numpy, rows))
    ctx.learning = [module._takes_gradients() for module in modules]
    ctx.mark_non_differentiable(
        *(r for r, learns in zip(results, ctx.learning, strict=True) if not learns)
    )
    return results


def _read(module: TableModule, batch: Batch, weights: NDArray[np.float32] | None) -> Any:
    if batch.offsets is None:
        return module.table.get(batch.keys, module._inserts())
    return module.table.pool(batch.keys, batch.offsets, batch.mode, weights, module._inserts())


class _InProcess(torch.autograd.Function):
    """The tables pool, so no row is copied out."""

    @staticmethod
    def forward(
        ctx: Any, modules: Sequence[TableModule], batches: Sequence[Batch], *_anchors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.modules, ctx.batches = modules, batches
        ctx.weights = [
            None if b.weights is None else host_floats(b.weights).copy() for b in batches
        ]
        rows = [
            with_room(module.table, _read, module, batch, weights)
            for module, batch, weights in zip(modules, batches, ctx.weights, strict=True)
        ]
        return _results(ctx, modules, rows)

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        for t, gradient in enumerate(gradients):
            if gradient is not None and ctx.learning[t]:
                batch = ctx.batches[t]
                taken = Pass(
                    batch.keys, host_floats(gradient), batch.offsets, batch.mode, ctx.weights[t]
                )
                ctx.modules[t]._take(taken, is_finite(taken.gradients))
        return (None,) * (2 + sum(ctx.learning))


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
                ctx.exchange.post(ctx.modules[t], ctx.routes[t], host_floats(gradient))
        return (None,) * (3 + sum(ctx.learning))


def _in_process(
    modules: Sequence[TableModule], batches: Sequence[Batch], device: torch.device
) -> list[Tensor]:
    """Weights need the rows for their own gradients, so PyTorch pools those bags."""
    learned = [
        b.weights is not None and b.weights.requires_grad and torch.is_grad_enabled()
        for b in batches
    ]
    plain = [Batch(b.keys) if learns else b for b, learns in zip(batches, learned, strict=True)]
    results = _InProcess.apply(modules, plain, *_anchors(modules))  # type: ignore[no-untyped-call]
    return [
        batch.pool(result.to(device), np.arange(batch.keys.size)) if learns else result
        for batch, result, learns in zip(batches, results, learned, strict=True)
    ]


def _across_ranks(
    modules: Sequence[TableModule], batches: Sequence[Batch], device: torch.device, ranks: Exchange
) -> list[Tensor]:
    routes = [Route(batch.keys, ranks.count) for batch in batches]
    rows = _AcrossRanks.apply(modules, ranks, routes, *_anchors(modules))  # type: ignore[no-untyped-call]
    return [batch.pool(rows[t].to(device), routes[t].index) for t, batch in enumerate(batches)]


def _by_group(modules: Sequence[TableModule]) -> list[tuple[Exchange | None, list[int]]]:
    """The modules' positions, for each set of ranks in order of first use."""
    groups: dict[Exchange | None, list[int]] = {}
    for position, module in enumerate(modules):
        if module._predates_group and world_size() > 1:
            refuse_early_module()
        groups.setdefault(module._ranks, []).append(position)
    return list(groups.items())


def look_up(
    modules: Sequence[TableModule], batches: Sequence[Batch], device: torch.device
) -> list[Tensor]:
    """For each module, a row for each key or bag of its batch, on `device`."""
    for module in modules:
        module._check_loop()
    results: dict[int, Tensor] = {}
    for ranks, positions in _by_group(modules):
        part = [modules[p] for p in positions], [batches[p] for p in positions]
        rows = _in_process(*part, device) if ranks is None else _across_ranks(*part, device, ranks)
        results.update(zip(positions, rows, strict=True))
    return [results[p].to(device, module._dtype) for p, module in enumerate(modules)]


def prefetch_keys(modules: Sequence[TableModule], keys: Sequence[NDArray[np.int64]]) -> None:
    for ranks, positions in _by_group(modules):
        if ranks is None:
            for position in positions:
                modules[position].table.prefetch(keys[position])
        else:
            routes = [Route(keys[p], ranks.count) for p in positions]
            ranks.prefetch([modules[p] for p in positions], routes)
