"""Schedulers, closures, clipping and loss scaling."""

import math

import pytest
import torch
from tests.python.torch.support import (
    assert_same_models,
    integers,
    model_twins,
    rows,
    twins,
    weighted_sum,
)
from torch import nn, tensor
from torch.optim import lr_scheduler

import stepwell as sw
import stepwell.torch as swt

KEYS = tensor([[1, 2], [2, 7], [0, 2], [9, 1]])

SCHEDULERS = {
    "step": lambda o: lr_scheduler.StepLR(o, 2, 0.5),
    "warm_up_from_zero": lambda o: lr_scheduler.LambdaLR(o, lambda step: step / 8),
    "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 6),
    "one_cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.3, 8, cycle_momentum=False),
    "plateau": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=1),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_sets_the_tables_rate(name):
    ours, theirs = twins("EmbeddingBag", optimizer=sw.Adagrad(0.3))
    optimizers = swt.SparseOptimizer(ours), torch.optim.Adagrad(theirs.parameters(), 0.3)
    for module, optimizer in zip((ours, theirs), optimizers, strict=True):
        scheduler = SCHEDULERS[name](optimizer)
        for step in range(6):
            optimizer.zero_grad()
            weighted_sum(module(integers(10, 4, 2, seed=step))).backward()
            optimizer.step()
            scheduler.step(*[1.0] * (name == "plateau"))
    assert ours.table.lr != 0.3
    torch.testing.assert_close(rows(ours, 10), theirs.weight.detach())


def test_each_table_has_a_group_and_the_latest_rate_set_anywhere_stands():
    model = nn.ModuleList(swt.Embedding(1, optimizer=o) for o in (sw.SGD(1), None, sw.Adam(2)))
    optimizer = swt.SparseOptimizer(model)
    assert [group["lr"] for group in optimizer.param_groups] == [1, 2]
    model[0].table.lr, optimizer.param_groups[1]["lr"] = 3, tensor(4.0)
    assert [group["lr"] for group in optimizer.state_dict()["param_groups"]] == [3, 4]
    optimizer.step()
    assert (model[0].table.lr, model[2].table.lr) == (3, 4)
    swt.SparseOptimizer(model, lr=5)
    assert (model[0].table.lr, model[2].table.lr) == (5, 5)


def test_a_closure_runs_with_gradients_and_its_loss_is_returned():
    module = swt.Embedding(1, default_value=1, optimizer=sw.SGD(0.25))
    optimizer = swt.SparseOptimizer(module)

    def closure():
        optimizer.zero_grad()
        loss = module(tensor([5])).square().sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert [optimizer.step(closure).item() for _ in range(3)] == [1, 1 / 4, 1 / 16]


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("how", ["optimizer", "to_zeros", "module", "step"])
def test_dropped_or_used_gradients_are_not_applied_later(how, passes):
    module = swt.Embedding(1, default_value=0, optimizer=sw.SGD(1.0))
    optimizer = swt.SparseOptimizer(module)
    for _ in range(passes):
        module(tensor([0])).sum().backward()
    {
        "optimizer": optimizer.zero_grad,
        "to_zeros": lambda: optimizer.zero_grad(set_to_none=False),
        "module": module.zero_grad,
        "step": optimizer.step,
    }[how]()
    module(tensor([1])).sum().backward()
    optimizer.step()
    assert rows(module, 2).tolist() == [[-passes if how == "step" else 0], [-1]]


def make_optimizers(ours, theirs):
    """Two for each model, so that a scaler judges both alike."""
    tables = swt.SparseOptimizer(ours), torch.optim.SGD(theirs.embedding.parameters(), 1.0)
    return [
        (model, (own, torch.optim.SGD(model.head.parameters(), 0.1)))
        for model, own in zip((ours, theirs), tables, strict=True)
    ]


def clip(model, *arguments):
    if isinstance(model.embedding, swt.EmbeddingBag):
        return swt.clip_grad_norm_(model, *arguments)
    return nn.utils.clip_grad_norm_(model.parameters(), *arguments)


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, math.inf, "inf"])
@pytest.mark.parametrize("max_norm", [0, 0.1, 1e6])
def test_clipping_matches_pytorch_even_between_passes(max_norm, norm_type):
    pair, norms = model_twins(), []
    for model, optimizers in make_optimizers(*pair):
        model.unused = nn.Linear(1, 1)
        for keys in KEYS, KEYS.flip(0), KEYS[:2]:
            (30 * model.embedding(keys).sum() + model(keys).sum()).backward()
            norms.append(clip(model, max_norm, norm_type))
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(norms[:3], norms[3:], rtol=1e-5, atol=0)
    assert_same_models(*pair, rtol=1e-5, atol=1e-4)


def test_clipping_takes_pytorchs_own_sparse_gradients_too():
    ours, theirs = twins("Embedding")
    theirs.sparse = True
    model = nn.ModuleList([ours, theirs])
    assert swt.clip_grad_norm_(model, 1) == 0
    (ours(tensor([1, 1])) + theirs(tensor([1, 1]))).sum().backward()
    assert swt.clip_grad_norm_(model, 1).item() == pytest.approx(32**0.5)
    assert swt.clip_grad_norm_(model, 1).item() == pytest.approx(1)


@pytest.mark.parametrize("norm_type", [2, math.inf])
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_norm_that_is_not_finite_is_returned_or_raised(bad, norm_type):
    module, _ = twins("Embedding")
    module(tensor([0, 1])).backward(tensor([[1.0] * 4, [bad] * 4]))
    with pytest.raises(RuntimeError, match=f"norm is {bad}"):
        swt.clip_grad_norm_(module, 1, norm_type, error_if_nonfinite=True)
    assert str(swt.clip_grad_norm_(module, 1, norm_type).item()) == str(bad)
    assert not swt.clip_grad_norm_(module, 1, norm_type).isfinite()


def scaled_step(model, optimizers, scaler, losses, unscale):
    for loss in losses:
        scaler.scale(loss).backward()
    if unscale:
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        clip(model, 0.5)
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("unscale", [False, True])
def test_a_grad_scaler_scales_and_skips_as_for_pytorchs_modules(unscale, passes):
    pair, scales = model_twins(), []
    for model, optimizers in make_optimizers(*pair):
        scaler = torch.amp.GradScaler("cpu", init_scale=1000, growth_interval=2)
        for step, factor in enumerate([1, math.inf, 1, 1, math.nan, 1]):
            keys = integers(10, 4, 2, seed=step)
            losses = [model(keys).square().mean() * f for f in [factor, 1][:passes]]
            scaled_step(model, optimizers, scaler, losses, unscale)
            model.zero_grad()  # A skipped step must drop the table's gradients itself.
            scales.append(scaler.get_scale())
    assert scales == [1000, 500, 500, 1000, 500, 500] * 2
    assert pair[0].embedding.table.clock == 4
    assert_same_models(*pair)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("where", ["table", "head"])
def test_clipping_does_not_spread_one_optimizers_overflow_to_the_other(where, bad):
    pair = model_twins()
    (model, optimizers), _ = make_optimizers(*pair)
    overflowing = model.embedding(KEYS) if where == "table" else model.head.bias
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    scaled_step(model, optimizers, scaler, [model(KEYS).sum() + bad * overflowing.sum()], True)
    assert_same_models(*pair, rtol=0, atol=0)
    assert (model.embedding.table.clock, scaler.get_scale()) == (0, 4)


def test_large_gradients_whose_sum_would_overflow_are_no_reason_to_skip():
    module = swt.Embedding(4, default_value=0, optimizer=sw.SGD(1.0))
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    scaler.scale(module(tensor([0, 1])).sum()).backward()
    scaler.step(swt.SparseOptimizer(module))
    assert (rows(module, 2) == -1).all()


def test_a_scaler_sees_the_tables_gradients_from_compiled_code():
    module = swt.Embedding(4, default_value=0, optimizer=sw.SGD(1.0))
    optimizer, scaler = swt.SparseOptimizer(module), torch.amp.GradScaler("cpu", init_scale=8)
    step = torch.compile(lambda: (scaler.step(optimizer), scaler.update()), backend="eager")
    for factor in 1, math.inf, 1:
        scaler.scale(module(tensor([0])).sum() * factor).backward()
        step()
    assert (rows(module, 1).unique().item(), scaler.get_scale()) == (-2, 4)


def test_a_scaler_steps_past_a_table_without_gradients():
    pair = model_twins()
    (model, optimizers), _ = make_optimizers(*pair)
    scaled_step(model, optimizers, torch.amp.GradScaler("cpu"), [model.head.bias.sum()], False)
    assert model.embedding.table.clock == 0
    assert model.head.bias.item() == pytest.approx(-0.1)


@pytest.mark.parametrize("by_scaler", [False, True])
def test_a_scaled_step_that_fails_is_unscaled_once_when_repeated_and_so_is_the_next(by_scaler):
    module = swt.Embedding(1, default_value=0, optimizer=sw.SGD(1.0))
    optimizer, scaler = swt.SparseOptimizer(module), torch.amp.GradScaler("cpu", init_scale=8)
    scaler.scale(module(tensor([0])).sum()).backward()
    optimizer.param_groups[0]["lr"] = -1.0
    with pytest.raises(ValueError, match="lr"):
        scaler.step(optimizer)
    optimizer.param_groups[0]["lr"] = 1.0
    scaler.step(optimizer) if by_scaler else optimizer.step()
    scaler.update()
    scaler.scale(module(tensor([1])).sum()).backward()
    scaler.step(optimizer)
    assert rows(module, 2).tolist() == [[-1], [-1]]
