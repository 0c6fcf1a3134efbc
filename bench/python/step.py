"""Forward, backward and an optimizer's step on bags, in memory, beside PyTorch and FBGEMM."""

from __future__ import annotations

import importlib
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from race import DISTRIBUTIONS, Draws, figure, print_table, race, verdict
from torch import Tensor

import stepwell as sw
import stepwell.torch as swt

DIM, BAG, BAGS, BATCHES, LR, EPS = 64, 10, 4096, 16, 0.05, 1e-8

Turn = list[tuple[Tensor, Tensor]]  # Each batch's row numbers, and their keys.
OFFSETS = torch.arange(BAGS + 1) * BAG


@dataclass
class Contender:
    train: Callable[[Turn], None]
    read: Callable[[Tensor], Tensor]


def loop(step: Callable[[Tensor, Tensor], None]) -> Callable[[Turn], None]:
    def train(turn: Turn) -> None:
        for rows, keys in turn:
            step(rows, keys)

    return train


def stepwell(
    weights: Tensor, ids: Tensor, gradient: Tensor, optimizer: sw.Optimizer, threads: int
) -> Contender:
    bags = swt.EmbeddingBag.from_pretrained(
        weights,
        False,
        keys=ids,
        mode="sum",
        include_last_offset=True,
        optimizer=optimizer,
        context=sw.Context(threads=threads, offload_cpu_size=4 * weights.nbytes + 2**28),
    )
    sparse = swt.SparseOptimizer(bags)

    def step(_rows: Tensor, keys: Tensor) -> None:
        bags(keys, OFFSETS).backward(gradient)
        sparse.step()
        sparse.zero_grad()

    return Contender(loop(step), lambda rows: torch.from_numpy(bags.table.get(ids[rows])))


def pytorch(weights: Tensor, gradient: Tensor) -> Contender:
    bags = torch.nn.EmbeddingBag.from_pretrained(
        weights.clone(), freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    optimizer = torch.optim.Adagrad(bags.parameters(), lr=LR, eps=EPS, initial_accumulator_value=1)

    def step(rows: Tensor, _keys: Tensor) -> None:
        bags(rows, OFFSETS).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return Contender(loop(step), lambda rows: bags.weight.detach()[rows])


def fbgemm(weights: Tensor, gradient: Tensor) -> Contender:
    """It updates in the backward pass, and is spared its check of the row numbers."""
    ops: Any = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    bags = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(len(weights), DIM, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)],
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=EPS,
        stochastic_rounding=False,
        bounds_check_mode=ops.BoundsCheckMode.NONE,
    )
    bags.split_embedding_weights()[0].copy_(weights)
    return Contender(
        loop(lambda rows, _keys: bags(rows, OFFSETS).backward(gradient)),
        lambda rows: bags.split_embedding_weights()[0][rows],
    )


def duel(
    ours: Contender, theirs: Contender, draws: Draws, distribution: str, repeats: int
) -> dict[str, list[float]]:
    """Millions of keys a second. The last turn's rows must then agree."""
    turn: Turn = []

    def make_turn() -> Turn:
        batches = [draws.take(distribution, BAGS * BAG) for _ in range(BATCHES)]
        turn[:] = [(torch.from_numpy(rows), torch.from_numpy(draws.ids[rows])) for rows in batches]
        return turn

    seconds = race({"ours": ours.train, "theirs": theirs.train}, make_turn, repeats)
    for rows, _ in turn:
        torch.testing.assert_close(ours.read(rows), theirs.read(rows), rtol=1e-4, atol=1e-4)
    return {
        name: [BATCHES * BAGS * BAG / s / 1e6 for s in taken] for name, taken in seconds.items()
    }


def run(rows: int, repeats: int) -> None:
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    draws = Draws(rows)
    ids = torch.from_numpy(draws.ids)
    weights, gradient = torch.randn(rows, DIM) * 0.01, torch.randn(BAGS, DIM)
    matches: list[tuple[str, sw.Optimizer, str, Callable[[Tensor, Tensor], Contender], int]] = [
        (
            "Adagrad",
            sw.Adagrad(LR, eps=EPS, initial_accumulator_value=1),
            "`nn.EmbeddingBag`",
            pytorch,
            8,
        ),
        ("row-wise Adagrad", sw.RowWiseAdagrad(LR, eps=EPS), "FBGEMM", fbgemm, 1),
    ]
    cells: dict[str, list[str]] = defaultdict(list)
    for name, optimizer, peer, make_peer, target in matches:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            pair = (
                stepwell(weights, ids, gradient, optimizer, threads),
                make_peer(weights, gradient),
            )
            for distribution in DISTRIBUTIONS:
                rates = duel(*pair, draws, distribution, repeats)
                ratio = statistics.median(rates["ours"]) / statistics.median(rates["theirs"])
                cells[f"Stepwell, {name}"].append(figure(rates["ours"]))
                cells[f"{peer}, {name}"].append(figure(rates["theirs"]))
                cells[f"Stepwell over {peer} (target: at least {target})"].append(
                    verdict(ratio, ratio >= target)
                )
            del pair
    columns = [f"{n}, {d}" for n in ("1 thread", "2 threads") for d in DISTRIBUTIONS]
    print_table("A PyTorch step: M keys/s", columns, cells)
