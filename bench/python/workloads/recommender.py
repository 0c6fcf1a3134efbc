"""The example's DLRM, with tables ten times the budget and with all of them in memory."""

from __future__ import annotations

import runpy
from pathlib import Path

import numpy as np
import torch
from keys import ZIPF, Draws
from options import Options
from race import race
from report import Report
from torch import Tensor

import stepwell as sw
import stepwell.torch as swt

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "dlrm.py"))
FEATURES: list[str] = EXAMPLE["FEATURES"]
ROWS, DIM, KEYS_IN_STEP, STEPS, WARMING_TURNS = 4_000_000, 64, 2048 * len(FEATURES), 12, 2
ROW_BYTES = 2 * 4 * DIM  # With Adagrad's state.
# The keys in a bag, and the hidden layers: the example's, or those of the DLRM paper.
MODELS = {
    "bags of 10": (10, (64,)),
    "single keys": (1, (64,)),
    "single keys, wide": (1, (512, 256)),
}

Turn = list[tuple[Tensor, dict[str, Tensor], Tensor]]


class Trainer:
    def __init__(self, ids: Tensor, hidden: tuple[int, ...], budget: int, prefetches: bool) -> None:
        torch.manual_seed(0)
        self.context = sw.Context(offload_cpu_size=budget, threads=1)
        self.tables = swt.EmbeddingBagCollection(
            dict.fromkeys(FEATURES, DIM), optimizer=sw.Adagrad(), context=self.context
        )
        with torch.no_grad():
            for piece in torch.split(ids, 4096):
                self.tables(dict.fromkeys(FEATURES, piece[None]))
        self.model = EXAMPLE["DLRM"](self.tables, DIM, hidden=hidden)
        self.optimizers = [
            swt.SparseOptimizer(self.model),
            torch.optim.Adagrad(self.model.parameters()),
        ]
        self.prefetches = prefetches

    def train(self, turn: Turn) -> None:
        ahead = swt.prefetch(turn, lambda batch: {self.tables: batch[1]})
        for numbers, features, labels in ahead if self.prefetches else turn:
            logits = self.model(numbers, features)
            torch.autograd.backward(
                torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            )
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()

    def digests(self) -> list[int]:
        return [self.tables[name].table.digest() for name in FEATURES]


def measure(
    draws: Draws, bag: int, hidden: tuple[int, ...], repeats: int
) -> tuple[dict[str, list[float]], float]:
    """Milliseconds a step, and reads a step with prefetch. All must end with the same rows."""
    samples = KEYS_IN_STEP // len(FEATURES) // bag

    def make_turn() -> Turn:
        shape = (STEPS, len(FEATURES), samples, bag)
        keys = torch.from_numpy(draws.ids[draws.take(ZIPF, int(np.prod(shape)))].reshape(shape))
        numbers, labels = torch.rand(samples, EXAMPLE["NUMERIC"]), torch.rand(samples).round()
        return [(numbers, dict(zip(FEATURES, step, strict=True)), labels) for step in keys]

    torch.set_num_threads(1)
    ids = torch.from_numpy(draws.ids)
    table_bytes = len(FEATURES) * len(ids) * ROW_BYTES
    trainers = {
        "All in memory": Trainer(ids, hidden, 2 * table_bytes, prefetches=False),
        "A tenth in memory": Trainer(ids, hidden, table_bytes // 10, prefetches=False),
        "A tenth, with prefetch": Trainer(ids, hidden, table_bytes // 10, prefetches=True),
    }
    contenders = {name: trainer.train for name, trainer in trainers.items()}
    seconds = race(contenders, make_turn, WARMING_TURNS + repeats)
    if len({tuple(trainer.digests()) for trainer in trainers.values()}) != 1:
        raise AssertionError("the tables differ between the budgets")
    steps = {
        name: [s / STEPS * 1e3 for s in taken[WARMING_TURNS:]] for name, taken in seconds.items()
    }
    prefetching = trainers["A tenth, with prefetch"]
    before = prefetching.context.stats()["reads"]
    prefetching.train(make_turn())
    return steps, (prefetching.context.stats()["reads"] - before) / STEPS


def run(options: Options, report: Report) -> None:
    title = "A DLRM step on 1 thread: ms"
    draws = Draws(options.scaled(ROWS, ROWS // 2) // len(FEATURES))
    for column, (bag, hidden) in MODELS.items():
        steps, reads = measure(draws, bag, hidden, options.repeats)
        for name, taken in steps.items():
            report.add((title, name, column), taken)
        report.add((title, "Reads a step, with prefetch", column), [reads])
        memory, _, prefetched = steps.values()
        place = (title, "With prefetch, over all in memory", column)
        report.add_ratio(place, prefetched, memory, at_most=1.5)
