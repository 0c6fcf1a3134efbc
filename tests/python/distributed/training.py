"""One training run, whose batches any number of ranks share, or one process takes whole."""

import contextlib
from dataclasses import dataclass, field

import numpy as np
import torch
from tests.python.distributed.team import rank, ranks
from torch import nn

import stepwell as sw
import stepwell.torch as swt

DIM = 4
SAMPLES = 12
PADDING = 2


@dataclass(frozen=True)
class Recipe:
    kind: str = "embedding"
    optimizer: sw.Optimizer = field(default_factory=lambda: sw.SGD(lr=0.5))
    options: dict = field(default_factory=dict)
    passes: int = 1
    clip: float | None = None
    prefetch: bool = False
    idle_rank: bool = False


def as_bags(bags):
    lengths = torch.tensor([len(bag) for bag in bags], dtype=torch.int64)
    keys = torch.tensor([key for bag in bags for key in bag], dtype=torch.int64)
    return keys, lengths.cumsum(0) - lengths


class Model(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.kind = recipe.kind
        options = {"optimizer": recipe.optimizer, "sharded": True, **recipe.options}
        options["default_value"] = sw.Normal(std=0.5)
        if self.kind == "embedding":
            self.sparse = swt.Embedding(DIM, **options)
        elif self.kind == "collection":
            tables = {"users": DIM, "things": {"embedding_dim": 3, "mode": "mean"}}
            features = {"seen": "users", "bought": "things", "last": "users"}
            self.sparse = swt.EmbeddingBagCollection(tables, features, **options)
        else:
            self.sparse = swt.EmbeddingBag(
                DIM, mode="mean" if self.kind == "mean" else "sum", **options
            )
        self.weights = nn.Parameter(torch.rand(3)) if self.kind == "weighted" else None
        self.head = nn.Linear(2 * DIM + 3 if self.kind == "collection" else DIM, 1)

    def keys(self, bags):
        keys, offsets = as_bags(bags)
        last = torch.tensor([bag[-1] if bag else PADDING for bag in bags], dtype=torch.int64)
        if self.kind == "collection":
            return {"seen": (keys, offsets), "bought": (keys * 3, offsets), "last": last}
        return last if self.kind == "embedding" else keys

    def forward(self, bags):
        if self.kind == "collection":
            rows = torch.cat(list(self.sparse(self.keys(bags)).values()), 1)
        elif self.kind == "embedding":
            rows = self.sparse(self.keys(bags))
        else:
            keys, offsets = as_bags(bags)
            weights = None if self.weights is None else self.weights[keys % 3]
            rows = self.sparse(keys, offsets, weights)
        return self.head(rows.tanh())[:, 0]


def batch(number, idle_rank=False):
    """This rank's bags and targets. Keys repeat within a rank and across ranks."""
    random = np.random.default_rng(number)
    bags = [(random.zipf(1.4, n) % 40 - 5).tolist() for n in random.integers(0, 5, SAMPLES)]
    targets = torch.from_numpy(random.standard_normal(SAMPLES, np.float32))
    working = [
        r for r in range(ranks()) if not (idle_rank and ranks() > 1 and r == number % ranks())
    ]
    own = slice(working.index(rank()), None, len(working)) if rank() in working else slice(0)
    return bags[own], targets[own]


class Run:
    def __init__(self, recipe, seed=0, device="cpu"):
        torch.manual_seed(seed)
        self.recipe, self.model = recipe, Model(recipe).to(device)
        self.wrapped = self.model
        if ranks() > 1:
            self.wrapped = nn.parallel.DistributedDataParallel(self.model)
        dense = torch.optim.SGD(self.model.parameters(), 0.1, momentum=0.5)
        self.optimizers = [swt.SparseOptimizer(self.wrapped), dense]
        self.norms = []

    def loss(self, bags, targets):
        """Its average over the ranks is the whole batch's mean."""
        outputs = self.wrapped(bags)
        return (outputs - targets.to(outputs.device)).square().sum() * ranks() / SAMPLES

    def train(self, steps):
        recipe = self.recipe
        numbers = range(steps.start * recipe.passes, steps.stop * recipe.passes)
        batches = [batch(number, recipe.idle_rank) for number in numbers]
        if recipe.prefetch:
            batches = swt.prefetch(batches, lambda b: {self.model.sparse: self.model.keys(b[0])})
        for done, (bags, targets) in enumerate(batches, 1):
            more = done % recipe.passes != 0
            with self.wrapped.no_sync() if more and ranks() > 1 else contextlib.nullcontext():
                self.loss(bags, targets).backward()
            if not more:
                self.step()
        return self

    def step(self):
        if self.recipe.clip is not None:
            self.norms.append(float(swt.clip_grad_norm_(self.wrapped, self.recipe.clip)))
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()


def state(model):
    """What this rank holds of the model."""
    tables = {name: m.table for name, m in model.named_modules() if hasattr(m, "table")}
    return {
        "dense": [parameter.detach().cpu().numpy().copy() for parameter in model.parameters()],
        "rows": {name: table.export_data(reset=False)[:2] for name, table in tables.items()},
        "stats": {name: table.stats() for name, table in tables.items()},
    }


def train(recipe, steps=6, device="cpu"):
    run = Run(recipe, device=device).train(range(steps))
    return {**state(run.model), "norms": run.norms}


def _whole(shards, name):
    keys, rows = (np.concatenate([s["rows"][name][part] for s in shards]) for part in (0, 1))
    order = keys.argsort()
    return keys[order], rows[order]


def assert_match(shards, expected, tolerance=1e-5):
    """Both are lists of each rank's state. Counts are exact, and numbers agree to rounding."""
    close = {"rtol": tolerance, "atol": tolerance}
    for name, stats in expected[0]["stats"].items():
        (keys, rows), (expected_keys, expected_rows) = _whole(shards, name), _whole(expected, name)
        assert expected_keys.size > 0
        np.testing.assert_array_equal(keys, expected_keys)
        np.testing.assert_allclose(rows, expected_rows, **close)
        pending = [
            sum(s["stats"][name]["pending_keys"] for s in side) for side in (shards, expected)
        ]
        assert pending[0] == pending[1]
        for own, shard in enumerate(shards):
            assert (sw.shard_keys(shard["rows"][name][0], len(shards)) == own).all()
            assert shard["stats"][name]["clock"] == stats["clock"]
    for shard in shards:
        for got, wanted in zip(shard["dense"], expected[0]["dense"], strict=True):
            np.testing.assert_allclose(got, wanted, **close)
