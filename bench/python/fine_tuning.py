"""A fine-tuning step of a pretrained model, in a quarter of its memory and in plain PyTorch."""

from __future__ import annotations

import hashlib
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pretrained
import torch
from apart import Apart, resident_mib
from race import figure, print_table, race, verdict

import stepwell as sw
import stepwell.torch as swt

BATCH, LENGTH, LR = 4, 512, 2e-5
PLAIN, QUARTER, ROOMY = "Plain PyTorch", "Stepwell, a quarter", "Stepwell, roomy"


class Trainer:
    def __init__(self, folder: str, budget: int | None) -> None:
        self.batches = pretrained.tokens(folder).unfold(0, BATCH * LENGTH, BATCH * LENGTH)
        self.losses: list[float] = []
        self.idle_mib = resident_mib("VmRSS")
        self.context = sw.Context(offload_cpu_size=budget or "64MB")
        self.optimizer: torch.optim.Optimizer
        if budget is None:
            self.model = pretrained.in_memory(folder)
            self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=LR, fused=True)
        else:
            self.model = pretrained.offloaded(folder, self.context)
            self.optimizer = swt.AdamW(self.model.parameters(), lr=LR)
        self.stats: list[dict[str, Any]] = []

    def step(self) -> None:
        batch = self.batches[len(self.losses) % len(self.batches)].view(BATCH, LENGTH)
        loss = self.model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(loss.item())
        self.stats.append(self.context.stats())

    def history(self) -> tuple[list[float], list[dict[str, Any]], float]:
        return self.losses, self.stats, self.idle_mib

    def digest(self) -> str:
        digest = hashlib.sha256()
        for parameter in self.model.parameters():
            digest.update(parameter.detach().numpy())
        return digest.hexdigest()


def stepping(trainer: Apart) -> Callable[[None], object]:
    return lambda _: trainer.call("step")


def report(title: str, trainers: dict[str, Apart], seconds: dict[str, list[float]]) -> None:
    cells: dict[str, list[str]] = defaultdict(list)
    expected = torch.tensor(trainers[PLAIN].call("history")[0])
    for name, trainer in trainers.items():
        losses, stats, idle_mib = trainer.call("history")
        torch.testing.assert_close(torch.tensor(losses), expected, rtol=1e-4, atol=0)
        ratio = statistics.median(seconds[name]) / statistics.median(seconds[PLAIN])
        cells["Seconds a step"].append(figure(seconds[name]))
        cells["Over plain PyTorch (target for a quarter: at most 1.25)"].append(
            verdict(ratio, ratio <= 1.25) if name == QUARTER else f"{ratio:.2f}"
        )
        cells["Peak resident MiB"].append(f"{trainer.peak_mib():.0f}")
        cells["Of those, before the model is loaded"].append(f"{idle_mib:.0f}")
        cells["Of those, in the budget"].append(f"{stats[-1]['host_peak_bytes'] / 2**20:.0f}")
        for label, field, unit in (
            ("GiB read a step", "bytes_read", 2**30),
            ("GiB written a step", "bytes_written", 2**30),
            ("Seconds waited a step", "stall_seconds", 1),
        ):
            total = stats[-1][field] - stats[0][field]
            cells[label].append(f"{total / unit / (len(stats) - 1):.2f}")
        cells["First and last loss"].append(f"{losses[0]:.5f}, {losses[-1]:.5f}")
        error = (torch.tensor(losses) / expected - 1).abs().max()
        cells["Largest relative difference from the plain loss"].append(f"{error:.1e}")
    print_table(title, list(trainers), cells)


def run(_rows: int, repeats: int) -> None:
    if (model := pretrained.download()) is None:
        return
    name, folder = model
    # The weights are a quarter of themselves, their gradients and AdamW's two moments.
    quarter = pretrained.weight_bytes(folder)
    budgets = {PLAIN: None, QUARTER: quarter, ROOMY: 16 * quarter}
    trainers = {title: Apart(Trainer, folder, budget) for title, budget in budgets.items()}
    seconds = race({title: stepping(t) for title, t in trainers.items()}, lambda: None, repeats)
    report(f"Fine-tuning {name}, {repeats + 1} steps", trainers, seconds)
    if trainers[QUARTER].call("digest") != trainers[ROOMY].call("digest"):
        raise AssertionError("the weights differ between the budgets")
    for trainer in trainers.values():
        trainer.close()
