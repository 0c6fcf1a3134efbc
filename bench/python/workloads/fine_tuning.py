"""A fine-tuning step of a pretrained model, in a quarter of its memory and in plain PyTorch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import pretrained
import torch
from apart import Apart, resident_mib
from options import Options
from race import race
from report import Report

import stepwell as sw
import stepwell.torch as swt

BATCH, LENGTH, LR = 4, 512, 2e-5
MOST_REPEATS = 3  # A step is long enough to even out the noise within it.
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


def add_figures(
    trainers: dict[str, Apart], seconds: dict[str, list[float]], report: Report
) -> None:
    title = f"Fine-tuning on {BATCH} sequences of {LENGTH} tokens"
    expected = torch.tensor(trainers[PLAIN].call("history")[0])
    for name, trainer in trainers.items():
        losses, stats, idle_mib = trainer.call("history")
        torch.testing.assert_close(torch.tensor(losses), expected, rtol=1e-4, atol=0)
        report.add((title, "Seconds a step", name), seconds[name])
        place, limit = (title, "Time over plain PyTorch's", name), 1.25 if name == QUARTER else None
        report.add_ratio(place, seconds[name], seconds[PLAIN], at_most=limit)
        a_step = {
            field: (stats[-1][field] - stats[0][field]) / (len(stats) - 1)
            for field in ("bytes_read", "bytes_written", "stall_seconds")
        }
        error = (torch.tensor(losses) / expected - 1).abs().max().item()
        for row, value in {
            "Peak resident MiB": trainer.peak_mib(),
            "Of those, before the model is loaded": idle_mib,
            "Of those, in the budget": stats[-1]["host_peak_bytes"] / 2**20,
            "GiB read a step": a_step["bytes_read"] / 2**30,
            "GiB written a step": a_step["bytes_written"] / 2**30,
            "Seconds waited a step": a_step["stall_seconds"],
            "Largest relative difference from the plain loss": error,
        }.items():
            report.add((title, row, name), [value])


def run(options: Options, report: Report) -> None:
    if (folder := pretrained.download(report)) is None:
        return
    # The weights are a quarter of themselves, their gradients and AdamW's two moments.
    quarter = pretrained.weight_bytes(folder)
    budgets = {PLAIN: None, QUARTER: quarter, ROOMY: 16 * quarter}
    trainers = {name: Apart(Trainer, folder, budget) for name, budget in budgets.items()}
    contenders = {name: stepping(trainer) for name, trainer in trainers.items()}
    seconds = race(contenders, lambda: None, min(options.repeats, MOST_REPEATS))
    add_figures(trainers, seconds, report)
    if trainers[QUARTER].call("digest") != trainers[ROOMY].call("digest"):
        raise AssertionError("the weights differ between the budgets")
    for trainer in trainers.values():
        trainer.close()
