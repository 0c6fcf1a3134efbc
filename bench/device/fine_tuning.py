"""Fine-tuning a transformer on a device: in plain PyTorch, with AdamW's state on the host, and
offloaded under a device budget of a quarter of the weights. It needs only torch and stepwell.
"""

from __future__ import annotations

import argparse
import gc
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import stepwell as sw
import stepwell.torch as swt
from stepwell.torch._common.devices import runtime, setting_for

SKIPPED, MIB = 77, 2**20
# The first steps make the optimizer's state, and show the planner their order.
WARM_UP = 3
ROLES = ("parameter", "gradient", "optimizer_state", "activation")
PLAIN, STATE, QUARTER = "Plain PyTorch", "State on the host", "A quarter on the device"
EPS = 1e-6  # With less, a gradient that is all rounding error would make a whole step.


class Size(NamedTuple):
    layers: int
    width: int
    vocabulary: int
    batch: int
    length: int
    steps: int
    lr: float


FULL = Size(layers=12, width=2048, vocabulary=8192, batch=16, length=1024, steps=8, lr=2e-5)
TINY = Size(layers=4, width=128, vocabulary=64, batch=1, length=8, steps=4, lr=1e-3)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.mix, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        heads = self.mix(self.norms[0](hidden)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind()
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = hidden + self.down(nn.functional.gelu(self.up(self.norms[1](hidden))))
        return result


class Transformer(nn.Module):
    """Its blocks are run again in the backward pass, as is usual where memory is short."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size.vocabulary, size.width)
        self.blocks = nn.ModuleList(Block(size.width) for _ in range(size.layers))
        self.norm, self.head = nn.LayerNorm(size.width), nn.Linear(size.width, size.vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.embedding(tokens[:, :-1])
        for block in self.blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False)
        logits = self.head(self.norm(hidden))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class Run(NamedTuple):
    losses: list[float]
    cells: dict[str, str]


def prepare(
    name: str, model: nn.Module, lr: float, device: torch.device
) -> tuple[torch.optim.Optimizer, sw.Context | None]:
    if name == PLAIN:
        return torch.optim.AdamW(model.parameters(), lr, eps=EPS, fused=device.type == "cuda"), None
    weights = sum(parameter.nbytes for parameter in model.parameters())
    context = sw.Context(
        device=setting_for(device),
        device_mem_size=weights // 4,
        offload_cpu_size=7 * weights + 16 * MIB,  # Nothing waits for the disk.
    )
    if name == QUARTER:
        swt.offload(model, context=context)
    return swt.AdamW(model.parameters(), lr, eps=EPS, context=context), context


def describe(before: dict[str, Any], after: dict[str, Any], steps: int) -> dict[str, str]:
    def each_step(field: str) -> float:
        return float(after[field] - before[field]) / steps

    cells = {"Seconds stalled a step": f"{each_step('stall_seconds'):.3f}"}
    for role in ROLES:
        cells[f"  for the role {role}"] = f"{each_step(f'{role}_stall_seconds'):.3f}"
    cells["  on the device's copies"] = f"{each_step('device_stall_seconds'):.3f}"
    for label, field in (
        ("to the device", "bytes_to_device"),
        ("from the device", "bytes_from_device"),
        ("from disk", "bytes_read"),
        ("to disk", "bytes_written"),
    ):
        cells[f"MiB a step {label}"] = f"{each_step(field) / MIB:,.1f}"
    cells["Peak MiB in the device budget"] = f"{after['device_peak_bytes'] / MIB:,.1f}"
    return cells


def train(name: str, size: Size, device: torch.device) -> Run:
    torch.manual_seed(0)
    with device:
        model = Transformer(size)
    # Only an eighth of the tokens occur, so there is something to learn at once.
    shape = (size.steps, size.batch, size.length + 1)
    batches = torch.randint(size.vocabulary // 8, shape).to(device)
    optimizer, context = prepare(name, model, size.lr, device)
    runtime(device).reset_peak_memory_stats(device)
    losses, passes, updates, stats = [], [], [], []
    for batch in batches:
        stats.append(context.stats() if context else {})
        start = time.perf_counter()
        loss = model(batch)
        loss.backward()
        losses.append(loss.item())
        middle = time.perf_counter()
        optimizer.step()
        optimizer.zero_grad()
        runtime(device).synchronize(device)
        passes.append(middle - start)
        updates.append(time.perf_counter() - middle)
    totals = [sum(pair) for pair in zip(passes, updates, strict=True)]
    cells = {
        label: f"{statistics.median(seconds[WARM_UP:]):.3f}"
        for label, seconds in (
            ("Seconds a step", totals),
            ("  forward and backward", passes),
            ("  the optimizer", updates),
        )
    }
    cells["First and last loss"] = f"{losses[0]:.4f}, {losses[-1]:.4f}"
    cells["Peak MiB that PyTorch allocated"] = (
        f"{runtime(device).max_memory_allocated(device) / MIB:,.1f}"
    )
    if context:
        cells |= describe(stats[WARM_UP], context.stats(), size.steps - WARM_UP)
    return Run(losses, cells)


def report(runs: dict[str, Run]) -> None:
    print("| |", " | ".join(runs), "|")
    print("|---" * (len(runs) + 1) + "|")
    for label in runs[QUARTER].cells:
        print(f"| {label} |", " | ".join(run.cells.get(label, "") for run in runs.values()), "|")


def check(runs: dict[str, Run]) -> None:
    """To rounding, since AdamW's and some of PyTorch's own kernels add in another order."""
    for name in (STATE, QUARTER):
        torch.testing.assert_close(runs[name].losses, runs[PLAIN].losses, rtol=1e-3, atol=0)
    same = runs[STATE].losses == runs[QUARTER].losses
    print(f"\nThe losses agree. Stepwell's two runs have {'the same' if same else 'other'} bits.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a model that only tests this script")
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    options = parser.parse_args(arguments)
    size, device = TINY if options.tiny else FULL, options.device
    if torch.__version__ < "2.8" or not runtime(device).is_available():
        print(f"This needs PyTorch 2.8 or later, with {device}.")
        return SKIPPED
    print(f"Fine-tuning in float32, with TF32 products where there are any: {size}\n")
    runs = {}
    for name in (PLAIN, STATE, QUARTER):
        runs[name] = train(name, size, device)
        gc.collect()
        runtime(device).empty_cache()
    report(runs)
    check(runs)
    return 0


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = True
    sys.exit(main())
