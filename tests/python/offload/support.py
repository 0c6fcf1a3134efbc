"""Small models that are built here, and a training loop for them. Plain PyTorch is the oracle."""

import copy
import functools
from pathlib import Path

import pytest
import torch
from torch import nn

import stepwell as sw
import stepwell.torch as swt

# Each model's weights alone are more than the tiny budget.
TINY, ROOMY = "1MB", "256MB"
MIB = 2**20
VOCABULARY, WIDTH, LAYERS = 256, 128, 2


def context(budget=TINY, **settings):
    return sw.Context(offload_cpu_size=budget, threads=1, **settings)


def memory(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _once(build):
    """Each call gives a copy of one seeded model, since building takes longer."""

    @functools.cache
    def original(**options):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return build(**options)

    return functools.wraps(build)(lambda **options: copy.deepcopy(original(**options)))


@_once
def llama(tied=True):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=tied,
    )
    return transformers.LlamaForCausalLM(config)


@_once
def gpt2():
    """It has dropout, biases, and a head that is tied to its embedding."""
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=64,
        n_embd=WIDTH,
        n_inner=2 * WIDTH,
        n_layer=LAYERS,
        n_head=4,
        bos_token_id=1,
        eos_token_id=2,
    )
    return transformers.GPT2LMHeadModel(config)


@_once
def encoder():
    """nn.MultiheadAttention reads the weights of a child that it never calls."""
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False),
        nn.Linear(WIDTH, VOCABULARY),
    )


@_once
def mlp(layers=3, width=256):
    blocks = [part for _ in range(layers) for part in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))


def tokens(seed=0, shape=(2, 32)):
    return torch.randint(3, VOCABULARY, shape, generator=torch.Generator().manual_seed(seed))


def loss_of(model, seed=0):
    batch = tokens(seed)
    if hasattr(model, "generate"):
        return model(input_ids=batch, labels=batch).loss
    return nn.functional.cross_entropy(model(batch).flatten(0, 1).float(), batch.roll(1).flatten())


def adamw(parameters, kind=swt.AdamW, **options):
    """With the default `eps`, a gradient that is all rounding error would make a whole step."""
    return kind(parameters, **{"lr": 1e-2, "eps": 1e-3, **options})


def train(model, optimizer, steps=3, first=0):
    """Returns the losses."""
    losses = []
    for step in range(first, first + steps):
        torch.manual_seed(step)
        loss = loss_of(model, step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def weights(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters()}


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_like_plain(build, run, **tolerances):
    """`run(model, AdamW)` gives the same at any budget, and plain PyTorch's results to rounding.

    So do the weights that it leaves. Returns the model that had the tiny budget.
    """
    results = {}
    for budget in (None, ROOMY, TINY):
        torch.manual_seed(0)
        model = build()
        if budget:
            budgets = context(budget)
            swt.offload(model, context=budgets)
        kind = swt.AdamW if budget else torch.optim.AdamW
        results[budget] = run(model, functools.partial(adamw, kind=kind)), weights(model)
    assert_same_bits(results[TINY], results[ROOMY])
    torch.testing.assert_close(
        results[TINY], results[None], **{"rtol": 1e-5, "atol": 1e-5, **tolerances}
    )
    stats = budgets.stats()
    assert stats["bytes_read"] > 0
    assert stats["host_peak_bytes"] <= stats["host_budget_bytes"]
    return model
