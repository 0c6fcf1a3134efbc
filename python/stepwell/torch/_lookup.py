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
from stepwell.torch._exchange import Exchange
from stepwell.torch._gradients import Pass, is_finite
from stepwell.torch._ranks import Ranks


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
            module.table.get(batch.keys, module._inserts())
            if batch.offsets is None
            else module.table.pool(
                batch.keys, batch.offsets, batch.mode, weights, module._inserts()
            )
            for module, batch, weights in zip(modules, batches, ctx.weights, strict=True)
        ]
        return _results(ctx, modules, rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        for t, gradient in enumerate(gradients):
            if gradient is not None and ctx.learning[t]:
                batch = ctx.batches[t]
                taken = Pass(
                    batch.keys, host_floats(gradient), batch.offsets, batch.mode, ctx.weights[t]
                )
                ctx.modules[t]._take(taken, is_finite(gradient))
        return (None,) * (2 + sum(ctx.learning))


def _serve(module: TableModule, keys: NDArray[np.int64], occurrences: Any) -> NDArray[np.float32]:
    """Each occurrence counts towards admission, though a rank sends a key once."""
    table = module.table
    if not (module._inserts() and module._counts_occurrences):
        return table.get(keys, module._inserts())
    table.pool(keys.repeat(occurrences.clip(max=table.permit_filter_value)), [0])
    return table.get(keys, insert=False)


class _AcrossRanks(torch.autograd.Function):
    """Gives the rows of each table's distinct keys."""

    @staticmethod
    def forward(
        ctx: Any,
        modules: Sequence[TableModule],
        ranks: Ranks,
        exchange: Exchange,
        *_anchors: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.modules, ctx.ranks, ctx.exchange = modules, ranks, exchange
        counted = any(module._counts_occurrences for module in modules)
        occurrences = exchange.occurrences() if counted else [None] * len(modules)
        rows = list(map(_serve, modules, exchange.asked, occurrences))
        return _results(ctx, modules, exchange.from_owners(rows))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        ranks, exchange = ctx.ranks, ctx.exchange
        owned = exchange.to_owners([host_floats(g) / np.float32(ranks.count) for g in gradients])
        # Every rank must skip the same steps, and scale its loss alike.
        finite = ranks.all(all(map(is_finite, gradients)))
        for t, module in enumerate(ctx.modules):
            if ctx.learning[t]:
                module._take(Pass(exchange.asked[t], owned[t]), finite)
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
    modules: Sequence[TableModule], batches: Sequence[Batch], device: torch.device, ranks: Ranks
) -> list[Tensor]:
    exchange = Exchange(ranks, [batch.keys for batch in batches])
    rows = _AcrossRanks.apply(modules, ranks, exchange, *_anchors(modules))  # type: ignore[no-untyped-call]
    return [batch.pool(rows[t].to(device), exchange.index[t]) for t, batch in enumerate(batches)]


def _by_group(modules: Sequence[TableModule]) -> list[tuple[Ranks | None, list[int]]]:
    """The modules' positions, for each set of ranks in order of first use."""
    groups: dict[object, tuple[Ranks | None, list[int]]] = {}
    for position, module in enumerate(modules):
        ranks = module._ranks
        groups.setdefault(False if ranks is None else ranks.group, (ranks, []))[1].append(position)
    return list(groups.values())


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
        own = [keys[p] for p in positions]
        for position, wanted in zip(
            positions, own if ranks is None else Exchange(ranks, own).asked, strict=True
        ):
            modules[position].table.prefetch(wanted)
