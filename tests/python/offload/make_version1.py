"""The run whose checkpoint is in version1/. Later releases must load that one, so never replace it.

python -m tests.python.offload.make_version1 FOLDER
"""

import json
import math
import sys
from collections import Counter, OrderedDict, deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import stepwell as sw
import stepwell.torch as swt

SAVED_AFTER, STEPS = 3, 6

EVERY_KIND = {
    "plain": [None, True, 2**70, 0.1, math.inf, "é"],
    "tuple": (1, (2,)),
    "size": torch.Size([2, 3]),
    "sets": [{1}, frozenset({"a"})],
    "maps": [{(1, 2): 3}, OrderedDict(b=1, a=2), Counter({5: 2})],
    "deque": deque([1, 2], maxlen=3),
    "bytes": b"\0\xff",
    "scalar": np.float16(1.5),
    "array": np.arange(3, dtype=np.int16),
    "tensor": torch.tensor([[1, 2]], dtype=torch.bfloat16),
}


class Model(nn.Module):
    def __init__(self, context: sw.Context) -> None:
        super().__init__()
        self.users = swt.Embedding(4, optimizer=sw.Adam(lr=0.05), context=context)
        self.bags = swt.EmbeddingBagCollection(
            {"items": 4}, optimizer=sw.Adagrad(lr=0.05), context=context
        )
        self.hidden, self.tied = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
        self.tied.weight = self.hidden.weight
        self.gain = nn.Parameter(torch.ones(4, dtype=torch.bfloat16))
        swt.offload(self, context=context)
        self.head = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1))

    def forward(self, keys: Tensor) -> Tensor:
        rows = self.users(keys[:, 0]) + self.bags["items"](keys)
        return self.head(self.tied(self.hidden(rows).tanh()) * self.gain.float()).squeeze(1)


class Run:
    """The tables and the offloaded layer have Stepwell's optimizers, and the head PyTorch's."""

    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.model = model = Model(sw.Context(offload_cpu_size="8MB", threads=1))
        self.optimizers = [
            swt.SparseOptimizer(model),
            swt.AdamW([*model.hidden.parameters(), model.gain], lr=0.02, eps=1e-3),
            torch.optim.SGD(model.head.parameters(), lr=0.05, momentum=0.9),
        ]
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizers[0], 0.8)

    def step(self, number: int) -> float:
        """Each step has some keys that are new."""
        keys = (torch.arange(16).view(8, 2) * 3 % 7 + number) * 2**40
        loss = (self.model(keys) - torch.linspace(-1, 1, 8)).square().mean()
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.scheduler.step()
        return loss.item()

    def save(self, path: Path) -> None:
        extra = {"scheduler": self.scheduler.state_dict(), "kinds": EVERY_KIND}
        swt.save(path, self.model, self.optimizers, extra=extra)

    def values(self) -> dict[str, Any]:
        model, keys = self.model, np.arange(12) * 2**40
        tables = {"users": model.users.table, "items": model.bags["items"].table}
        values = {name: table.get(keys, insert=False) for name, table in tables.items()}
        values |= dict(model.named_parameters()) | dict(model.named_buffers())
        return {name: each.flatten().tolist() for name, each in values.items()}


def main(folder: Path) -> None:
    run = Run(seed=0)
    for number in range(SAVED_AFTER):
        run.step(number)
    run.save(folder / "run")
    saved, losses = run.values(), [run.step(number) for number in range(SAVED_AFTER, STEPS)]
    known = {"saved": saved, "losses": losses, "final": run.values()}
    (folder / "known.json").write_text(json.dumps(known) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
