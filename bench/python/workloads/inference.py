"""A forward pass with most weights on disk, beside accelerate's disk offload."""

from __future__ import annotations

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pretrained
import torch
from options import Options
from race import race
from report import Report
from torch import Tensor

import stepwell as sw

TITLE = "A forward pass with memory for a third of the weights: ms"
LENGTHS = (1, 128, 1024)
SHARE_IN_MEMORY = 1 / 3


def forget_pages(*folders: str) -> None:
    """The page cache is memory beyond the budget. What a process has mapped stays."""
    for path in (p for folder in folders for p in Path(folder).rglob("*") if p.is_file()):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_from_disk() -> int:
    """By the kernel's count, for this process."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["read_bytes"])


def last_logits(model: Any, tokens: Tensor) -> Tensor:
    logits: Tensor = model(tokens[None], use_cache=False, logits_to_keep=1).logits
    return logits


@torch.no_grad()
def measure(folder: str, scratch: str, repeats: int, report: Report) -> None:
    budget = int(pretrained.weight_bytes(folder) * SHARE_IN_MEMORY)
    weights = os.path.join(scratch, "weights")
    plain = pretrained.in_memory(folder)
    plain.save_pretrained(weights)
    models = {
        "Stepwell": pretrained.offloaded(weights, sw.Context(offload_cpu_size=budget)),
        "accelerate": pretrained.in_memory(
            weights,
            device_map="auto",
            max_memory={"cpu": budget},
            offload_folder=os.path.join(scratch, "offload"),
        ),
        "All in memory": plain,
    }
    text = pretrained.tokens(folder)
    for length in LENGTHS:
        tokens, column = text[:length], f"{length:,} token{'s' * (length > 1)}"

        def make_turn(tokens: Tensor = tokens) -> Tensor:
            forget_pages(scratch)
            return tokens

        read = {}
        expected = last_logits(plain, tokens)
        for name, model in models.items():
            last_logits(model, make_turn())
            tokens, before = make_turn(), bytes_from_disk()
            torch.testing.assert_close(last_logits(model, tokens), expected, rtol=0, atol=1e-3)
            read[name] = (bytes_from_disk() - before) / 2**20
        field: dict[str, Callable[[Tensor], object]] = {
            name: functools.partial(last_logits, model) for name, model in models.items()
        }
        seconds = race(field, make_turn, repeats)
        for name, taken in seconds.items():
            report.add((TITLE, name, column), [s * 1e3 for s in taken])
        place = (TITLE, "Stepwell's speed over accelerate's", column)
        report.add_ratio(place, seconds["accelerate"], seconds["Stepwell"], at_least=1.5)
        for name, mebibytes in read.items():
            report.add((TITLE, f"{name}: MiB read", column), [mebibytes])


def run(options: Options, report: Report) -> None:
    if importlib.util.find_spec("accelerate") is None:
        report.add_missing((TITLE, "accelerate", "1 token"), "accelerate is not installed")
        return
    if (folder := pretrained.download(report)) is None:
        return
    with tempfile.TemporaryDirectory(dir=sw.get_offload_context()["offload_path"]) as scratch:
        measure(folder, scratch, options.repeats, report)
