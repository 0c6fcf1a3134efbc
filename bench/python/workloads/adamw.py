"""AdamW's step: in memory beside PyTorch and DeepSpeed, and with its state on disk beside fio."""

from __future__ import annotations

import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from options import Options
from peers import deepspeed_operator, fio_rate, fio_settings
from race import race, threads_label
from report import Report

import stepwell as sw
import stepwell.torch as swt

# A transformer's block of width 1,024.
BLOCK = [(1024, 1024)] * 4 + [(4096, 1024)] * 2 + [(1024,)] * 4
BLOCK_VALUES = sum(torch.Size(shape).numel() for shape in BLOCK)
BLOCKS = 10
STATE_BYTES_A_VALUE = 8
OPTIONS: dict[str, Any] = {"lr": 1e-3, "weight_decay": 0.01}
STEPS, WARMING_STEPS = 3, 2


def parameters(blocks: int) -> list[torch.nn.Parameter]:
    torch.manual_seed(0)
    made = [torch.nn.Parameter(torch.randn(shape)) for shape in BLOCK * blocks]
    for parameter in made:
        parameter.grad = torch.randn_like(parameter)
    return made


def check_equal(ours: torch.optim.Optimizer, theirs: torch.optim.Optimizer) -> None:
    pairs = zip(ours.param_groups[0]["params"], theirs.param_groups[0]["params"], strict=True)
    for one, other in pairs:
        torch.testing.assert_close(one, other, rtol=1e-5, atol=1e-5)


def stepping(optimizer: torch.optim.Optimizer) -> Callable[[None], object]:
    return lambda _: [optimizer.step() for _ in range(STEPS)]


def in_memory(blocks: int, repeats: int, report: Report) -> None:
    title = "AdamW in memory: billion values/s"
    peers: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "`torch.optim.AdamW(fused=True)`": lambda p, **o: torch.optim.AdamW(p, fused=True, **o)
    }
    if deepspeed_operator("CPUAdamBuilder"):
        peers["DeepSpeed's CPU Adam"] = importlib.import_module(
            "deepspeed.ops.adam"
        ).DeepSpeedCPUAdam
    else:
        place = (title, "DeepSpeed's CPU Adam", threads_label(1))
        report.add_missing(place, "DeepSpeed does not load")
    values = blocks * BLOCK_VALUES
    for threads in (1, 2):
        torch.set_num_threads(threads)
        context = sw.Context(threads=threads, offload_cpu_size=2 * STATE_BYTES_A_VALUE * values)
        field = {name: make(parameters(blocks), **OPTIONS) for name, make in peers.items()}
        field = {"Stepwell": swt.AdamW(parameters(blocks), context=context, **OPTIONS), **field}
        seconds = race({n: stepping(o) for n, o in field.items()}, lambda: None, repeats)
        column = threads_label(threads)
        for name, taken in seconds.items():
            report.add((title, name, column), [STEPS * values / s / 1e9 for s in taken])
        for name in peers:
            check_equal(field["Stepwell"], field[name])
            place = (title, f"Stepwell over {name}", column)
            report.add_ratio(place, seconds[name], seconds["Stepwell"], at_least=1)
        del field


def moved_bytes(context: sw.Context) -> int:
    stats = context.stats()
    return int(stats["bytes_read"] + stats["bytes_written"])


def rates_beside_fio(
    blocks: int, budget: int, repeats: int, fio: Callable[[], float]
) -> tuple[list[float], list[float], list[float]]:
    """Stepwell's seconds a step, and its and fio's bytes a second."""
    context = sw.Context(offload_cpu_size=budget)
    ours = swt.AdamW(parameters(blocks), context=context, **OPTIONS)
    theirs = torch.optim.AdamW(parameters(blocks), fused=True, **OPTIONS)
    turns = []
    for _ in range(WARMING_STEPS + repeats):
        before, start = moved_bytes(context), time.perf_counter()
        ours.step()
        seconds = time.perf_counter() - start
        moved = moved_bytes(context) - before
        context.step()
        theirs.step()
        turns.append((seconds, moved / seconds, fio()))
    check_equal(ours, theirs)
    steps, rates, fio_rates = map(list, zip(*turns[WARMING_STEPS:], strict=True))
    return steps, rates, fio_rates


def on_disk(blocks: int, repeats: int, path: str, report: Report) -> None:
    state_bytes = STATE_BYTES_A_VALUE * blocks * BLOCK_VALUES
    size = -(-state_bytes // 2**26) * 2**26
    fio_rate(path, size, "write", ["--bs=4M"])
    settings = fio_settings(path, size)
    tries = {n: [fio_rate(path, size, "rw", f) for _ in range(3)] for n, f in settings.items()}
    best = max(tries, key=lambda name: statistics.median(tries[name]))

    report.add_fact("fio's best", best)

    title = f"AdamW with {state_bytes / 2**20:.0f} MiB of state on disk"
    for budget in (state_bytes // 4, state_bytes // 8):
        steps, ours, theirs = rates_beside_fio(
            blocks, budget, repeats, lambda: fio_rate(path, size, "rw", settings[best])
        )
        column = f"a budget of {budget / 2**20:.0f} MiB"
        report.add((title, "Seconds a step", column), steps)
        report.add((title, "GiB/s read and written", column), [rate / 2**30 for rate in ours])
        report.add((title, "The same for fio", column), [rate / 2**30 for rate in theirs])
        report.add_ratio((title, "Stepwell over fio", column), ours, theirs, at_least=0.8)


def run(options: Options, report: Report) -> None:
    blocks = options.scaled(BLOCKS)
    in_memory(blocks, options.repeats, report)
    with tempfile.TemporaryDirectory(dir=sw.get_offload_context()["offload_path"]) as scratch:
        on_disk(blocks, options.repeats, os.path.join(scratch, "data"), report)
