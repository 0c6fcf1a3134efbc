"""Forward, backward and an optimizer's step on bags, in memory, beside PyTorch and FBGEMM."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from keys import DISTRIBUTIONS, Draws, all_distributions
from options import Options
from race import race, threads_label
from report import Report
from torch import Tensor

import stepwell as sw
import stepwell.torch as swt

ROWS, DIM, BAG, BAGS, BATCHES, LR, EPS = 4_000_000, 64, 10, 4096, 16, 0.05, 1e-8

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


@dataclass
class Match:
    optimizer_name: str
    optimizer: sw.Optimizer
    peer: str
    make_peer: Callable[[Tensor, Tensor], Contender]
    target: float  # On one thread.

    def add(
        self, rates: dict[str, list[float]], threads: int, distribution: str, report: Report
    ) -> None:
        title = f"A PyTorch step on {threads_label(threads)}: M keys/s"
        report.add((title, f"Stepwell, {self.optimizer_name}", distribution), rates["ours"])
        report.add((title, f"{self.peer}, {self.optimizer_name}", distribution), rates["theirs"])
        report.add_ratio(
            (title, f"Stepwell over {self.peer}", distribution),
            rates["ours"],
            rates["theirs"],
            at_least=self.target if threads == 1 and distribution in DISTRIBUTIONS else None,
        )


def matches(report: Report) -> list[Match]:
    adagrad = sw.Adagrad(LR, eps=EPS, initial_accumulator_value=1)
    found = [Match("Adagrad", adagrad, "`nn.EmbeddingBag`", pytorch, 10)]
    try:
        importlib.import_module("fbgemm_gpu")
    except (ImportError, OSError):
        place = ("A PyTorch step on 1 thread: M keys/s", "Stepwell over FBGEMM", DISTRIBUTIONS[0])
        report.add_missing(place, "FBGEMM does not load")
        return found
    row_wise = sw.RowWiseAdagrad(LR, eps=EPS)
    return [*found, Match("row-wise Adagrad", row_wise, "FBGEMM", fbgemm, 1.5)]


def run(options: Options, report: Report) -> None:
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    draws = Draws(options.shortened(ROWS, BAGS))
    ids = torch.from_numpy(draws.ids)
    weights, gradient = torch.empty(len(ids), DIM).uniform_(-0.02, 0.02), torch.randn(BAGS, DIM)
    for match in matches(report):
        for threads in (1,) if options.headline else (1, 2):
            torch.set_num_threads(threads)
            ours = stepwell(weights, ids, gradient, match.optimizer, threads)
            theirs = match.make_peer(weights, gradient)
            for distribution in all_distributions(options) if threads == 1 else DISTRIBUTIONS:
                rates = duel(ours, theirs, draws, distribution, options.repeats)
                match.add(rates, threads, distribution, report)
            del ours, theirs
