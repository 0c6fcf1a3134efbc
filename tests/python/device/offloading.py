"""Budgets that put a small model in all three tiers. Its twin without offloading is the oracle."""

import os

import pytest
import torch
from tests.python.device.support import context
from tests.python.offload.support import adamw, assert_same_bits, tokens
from torch import nn

import stepwell.torch as swt

os.environ["HF_HUB_OFFLINE"] = "1"  # Every model is built here.
if torch.__version__ < "2.8":
    pytest.skip("offloading needs PyTorch 2.8", allow_module_level=True)

# Each model's weights alone are more than the tight device budget, and more than its host budget.
TIGHT = {"device_mem_size": "640KB", "offload_cpu_size": "1MB"}
ROOMY = {"device_mem_size": "32MB", "offload_cpu_size": "64MB"}


def tight(device, **settings):
    return context(device, **{**TIGHT, **settings})


def loss_of(model, seed=0):
    batch = tokens(seed).to(next(model.parameters()).device)
    if hasattr(model, "generate"):
        return model(input_ids=batch, labels=batch).loss
    return nn.functional.cross_entropy(model(batch).flatten(0, 1).float(), batch.roll(1).flatten())


def train(model, optimizer, steps=2, first=0):
    """Returns the losses, and waits for none of them."""
    losses = []
    for step in range(first, first + steps):
        torch.manual_seed(step)
        loss = loss_of(model, step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return losses


def weights(model):
    return {name: p.detach().to("cpu", copy=True) for name, p in model.named_parameters()}


def gradients(model):
    return {name: p.grad.to("cpu", copy=True) for name, p in model.named_parameters()}


def assert_within_budgets(budgets):
    stats = budgets.stats()
    assert 0 < stats["device_peak_bytes"] <= stats["device_budget_bytes"]
    assert stats["host_peak_bytes"] <= stats["host_budget_bytes"]
    assert min(stats["bytes_read"], stats["bytes_to_device"], stats["bytes_from_device"]) > 0


def assert_like_plain(device, build, run, budgets=(TIGHT,)):
    """`run(model, AdamW)` and the weights that it leaves have the same bits with offloading."""

    def results(settings, offloads):
        torch.manual_seed(0)
        own = context(device, **settings)
        model = swt.offload(build(), context=own) if offloads else build().to(device)
        seen = run(model, lambda parameters, **options: adamw(parameters, context=own, **options))
        if settings is TIGHT:
            assert_within_budgets(own)
        return seen, weights(model)

    expected = results(ROOMY, offloads=False)
    for settings in budgets:
        assert_same_bits(results(settings, offloads=True), expected)
