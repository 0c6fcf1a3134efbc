"""Stepwell's modules beside PyTorch's own, which are the oracle."""

import torch
from torch import nn

import stepwell as sw
import stepwell.torch as swt

TINY, ROOMY = "1MB", "256MB"


def context(budget=ROOMY):
    return sw.Context(offload_cpu_size=budget, threads=1)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def integers(limit, *shape, seed=0):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(seed))


def rows(module, count):
    """The rows of the keys from 0 up to `count`."""
    return torch.from_numpy(module.table.get(range(count), insert=False))


def twins(kind, count=10, dim=4, optimizer=None, context=None, **options):
    """Our module and PyTorch's, with the same rows. SGD at a rate of 1 shows the gradients."""
    weight = random(count, dim)
    ours = getattr(swt, kind).from_pretrained(
        weight, freeze=False, optimizer=optimizer or sw.SGD(1.0), context=context, **options
    )
    return ours, getattr(nn, kind).from_pretrained(weight.clone(), freeze=False, **options)


def weighted_sum(output):
    return (output.float() * random(*output.shape, seed=1)).sum()


def assert_same_step(ours, theirs):
    """Both have had the same backward passes."""
    swt.SparseOptimizer(ours).step()
    torch.optim.SGD(theirs.parameters(), lr=1.0).step()
    ours_rows, their_rows = rows(ours, len(theirs.weight)), theirs.weight.detach().float()
    compared = torch.arange(len(their_rows)) != (
        -1 if ours.padding_idx is None else ours.padding_idx
    )
    torch.testing.assert_close(ours_rows[compared], their_rows[compared])


def assert_alike(ours, theirs, run):
    """`run(module)` gives the same output from both, and its backward pass the same step."""
    outputs = run(ours), run(theirs)
    torch.testing.assert_close(*outputs)
    for output in outputs:
        weighted_sum(output).backward()
    assert_same_step(ours, theirs)


class Model(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.head = nn.Linear(embedding.embedding_dim, 1)
        with torch.no_grad():
            self.head.weight.copy_(random(1, embedding.embedding_dim, seed=2) / 4)
            self.head.bias.zero_()

    def forward(self, *inputs):
        return self.head(self.embedding(*inputs).tanh())


def model_twins(kind="EmbeddingBag", **options):
    return tuple(map(Model, twins(kind, **options)))


def assert_same_models(ours, theirs, **tolerances):
    weight = theirs.embedding.weight.detach()
    torch.testing.assert_close(rows(ours.embedding, len(weight)), weight, **tolerances)
    torch.testing.assert_close(ours.head.state_dict(), theirs.head.state_dict(), **tolerances)
