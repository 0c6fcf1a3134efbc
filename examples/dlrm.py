"""Trains a DLRM (Naumov et al., 2019) on a click log, with embeddings that may outgrow memory.

    python dlrm.py                              # a generated log
    python dlrm.py day_0.tsv --save run         # Criteo's layout; add --resume to go on
    torchrun --nproc-per-node 2 dlrm.py         # the table sharded, and the rest under DDP
    python dlrm.py --device cuda                # the hottest rows and the dense part on a GPU

Budgets come from the environment, such as STEPWELL_OFFLOAD_CPU_SIZE=2GB.
"""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

import stepwell as sw
import stepwell.torch as swt

NUMERIC = 13
FEATURES = [f"C{number}" for number in range(1, 27)]


@dataclass(frozen=True)
class Clicks:
    """Some rows of a log. `keys` has a column for each of FEATURES."""

    labels: Tensor
    numbers: Tensor
    keys: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> Clicks:
        return Clicks(self.labels[rows], self.numbers[rows], self.keys[rows])

    def numbers_on(self, device: torch.device) -> Clicks:
        """The keys stay on the host, where the table's index is."""
        return Clicks(self.labels.to(device), self.numbers.to(device), self.keys)

    def features(self) -> dict[str, Tensor]:
        return dict(zip(FEATURES, self.keys.unbind(1), strict=True))


def parse(lines: Iterable[str]) -> Clicks:
    """A line has a label, 13 numbers and 26 categories, between tabs. Cells may be empty."""
    numbers, names = [], []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        cells = line.rstrip("\r\n").split("\t")
        if len(cells) != 1 + NUMERIC + len(FEATURES) or cells[0] not in ("0", "1"):
            raise ValueError(f"line {number} is not a label and 39 cells, between tabs")
        numbers.append([float(cell or 0) for cell in cells[: 1 + NUMERIC]])
        # With its column's name in a key, all columns can share one table.
        names.append(
            [f"{f}={cell}" for f, cell in zip(FEATURES, cells[1 + NUMERIC :], strict=True)]
        )
    values = torch.tensor(numbers).reshape(-1, 1 + NUMERIC)
    return Clicks(
        values[:, 0], values[:, 1:].clamp(min=0).log1p(), torch.tensor(sw.hash_keys(names))
    )


def generate(rows: int) -> Iterator[str]:
    """A log with skewed ids, in which a number and four categories decide the chance of a click."""
    random = np.random.default_rng(0)
    numbers = random.poisson(3, (rows, NUMERIC))
    ids = random.zipf(1.3, (rows, len(FEATURES)))
    logits = 0.3 * numbers[:, 0] + np.sin(2.0 * ids[:, :4]).sum(1) - 2
    labels = random.logistic(size=rows) < logits
    for row in np.column_stack([labels, numbers, ids]).tolist():
        yield "\t".join(map(str, row))


def perceptron(*widths: int) -> nn.Sequential:
    layers = [m for pair in itertools.pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class DLRM(nn.Module):
    """`embeddings` takes a dict of features, and gives a row for each feature and sample."""

    def __init__(
        self,
        embeddings: nn.Module,
        dim: int,
        features: int = len(FEATURES),
        hidden: tuple[int, ...] = (64,),
    ) -> None:
        super().__init__()
        self.embeddings = embeddings
        self.bottom = perceptron(NUMERIC, *hidden, dim)
        first, second = torch.triu_indices(features + 1, features + 1, offset=1)
        self.pairs = nn.Buffer(first * (features + 1) + second, persistent=False)
        self.top = perceptron(dim + len(first), *hidden, 1)

    def forward(self, numbers: Tensor, features: object) -> Tensor:
        """The logit of a click."""
        dense = self.bottom(numbers)
        vectors = torch.stack([dense, *self.embeddings(features).values()], dim=1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        logits: Tensor = self.top(torch.cat([dense, products], dim=1))
        return logits.squeeze(1)


def auc(scores: Tensor, labels: Tensor) -> float:
    """The chance that a click scores above another row. A tie counts half."""
    others, clicks = scores[labels == 0].sort().values, scores[labels == 1]
    below = torch.searchsorted(others, clicks) + torch.searchsorted(others, clicks, right=True)
    return float(below.double().mean() / (2 * len(others)))


def evaluate(model: DLRM, log: Clicks) -> float:
    model.eval()
    batches = (log[first : first + 4096] for first in range(0, len(log), 4096))
    with torch.no_grad():
        scores = torch.cat([model(batch.numbers, batch.features()) for batch in batches])
    return auc(scores.cpu(), log.labels.cpu())


def train_epoch(
    model: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    batches: Iterable[Clicks],
    size: float,
) -> None:
    """`size` is a rank's share of a full batch. Its last batch may be shorter, or empty."""
    model.train()
    for batch in batches:
        logits = model(batch.numbers, batch.features())
        loss = nn.functional.binary_cross_entropy_with_logits(logits, batch.labels, reduction="sum")
        torch.autograd.backward(loss / size)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def read_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", nargs="?", type=Path, help="its last fifth is the test")
    parser.add_argument("--rows", type=int, default=20_000, help="of the generated log")
    parser.add_argument("--dim", type=int, default=16)
    parser.add_argument("--batch", type=int, default=128, help="rows in a step, over all ranks")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--lr", type=float, default=0.02, help="for both Adagrads")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--save", type=Path, help="a folder to save to after each epoch")
    parser.add_argument("--resume", action="store_true", help="start from what --save holds")
    options = parser.parse_args(arguments)
    if options.resume and options.save is None:
        parser.error("--resume needs --save")
    return options


def use_device(name: str) -> torch.device:
    """Under torchrun, each rank takes the GPU of its own number."""
    device = torch.device(name)
    if device.type == "cpu":
        return device
    index = int(os.environ.get("LOCAL_RANK", device.index or 0))
    sw.set_offload_context({"device": f"cuda:{index}"})
    getattr(torch, device.type).set_device(index)
    return torch.device(device.type, index)


def make_model(dim: int, lr: float) -> DLRM:
    torch.manual_seed(0)
    embeddings = swt.EmbeddingBagCollection(
        {"ids": dim}, dict.fromkeys(FEATURES, "ids"), optimizer=sw.Adagrad(lr=lr), sharded=True
    )
    return DLRM(embeddings, dim)


def run(options: argparse.Namespace, rank: int = 0, ranks: int = 1) -> None:
    device = use_device(options.device)
    log = parse(options.log.read_text().splitlines() if options.log else generate(options.rows))
    log = log.numbers_on(device)
    train, test = log[: len(log) * 4 // 5], log[len(log) * 4 // 5 :]
    firsts = range(0, len(train), options.batch)
    batches = [train[first + rank : first + options.batch : ranks] for first in firsts]

    model = make_model(options.dim, options.lr).to(device)
    optimizers = [swt.SparseOptimizer(model), torch.optim.Adagrad(model.parameters(), options.lr)]
    done = swt.load(options.save, model, optimizers)["epoch"] if options.resume else 0
    wrapped = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    loader = swt.prefetch(batches, lambda batch: {model.embeddings: batch.features()})

    for epoch in range(done + 1, options.epochs + 1):
        train_epoch(wrapped, optimizers, loader, options.batch / ranks)
        if options.save:
            swt.save(options.save, model, optimizers, incremental=True, extra={"epoch": epoch})
        score = evaluate(model, test)
        if rank == 0:
            print(f"epoch {epoch}: test AUC {score:.4f}", flush=True)


def main() -> None:
    options = read_arguments()
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo" if options.device == "cpu" else "cpu:gloo,cuda:nccl")
        run(options, dist.get_rank(), dist.get_world_size())
        dist.destroy_process_group()
    else:
        run(options)


if __name__ == "__main__":
    main()
