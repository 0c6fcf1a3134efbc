"""swt.AdamW beside torch.optim.AdamW."""

import copy
import resource
import signal
import sys

import pytest
import torch
from tests.python.offload.support import (
    MIB,
    ROOMY,
    adamw,
    assert_same_bits,
    context,
    loss_of,
    mlp,
    train,
    weights,
)
from torch import nn

import stepwell.torch as swt


def stepped(values, kind, offloads=False, steps=3, **settings):
    """The values after steps with seeded gradients, which every type holds exactly."""
    model, budgets = nn.ParameterList([values.clone()]), context(**settings)
    if offloads:
        swt.offload(model, context=budgets)
    options = {"context": budgets} if kind is swt.AdamW else {}
    optimizer = kind(model.parameters(), lr=1e-3, **options)
    for step in range(steps):
        gradient = torch.randint(1, 9, values.shape, generator=torch.Generator().manual_seed(step))
        model[0].grad = gradient.to(values.dtype)
        optimizer.step()
    return model[0].detach().clone()


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("count", [0, 1, 16384 - 1, 16384 + 1, 5 * 16384])
def test_sizes_around_the_block_and_the_request_are_stepped_whole(count, offloads):
    values = torch.randn(count)
    ours = stepped(values, swt.AdamW, offloads, host_mem_block_size="64KB", aio_block_size="64KB")
    torch.testing.assert_close(ours, stepped(values, torch.optim.AdamW))


def test_an_ordinary_parameter_may_be_strided_and_larger_than_the_budget():
    values = torch.randn(1000, 5 * MIB // 4000).T
    torch.testing.assert_close(stepped(values, swt.AdamW), stepped(values, torch.optim.AdamW))


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_master_weights_keep_updates_that_16_bits_would_round_away(dtype, offloads):
    values = torch.linspace(5, 7, 1000).to(dtype)
    ours = stepped(values, swt.AdamW, offloads, steps=40)
    exact = stepped(values.float(), torch.optim.AdamW, steps=40)
    assert (ours == exact.to(dtype)).float().mean() > 0.99
    assert (ours < values).all()
    assert torch.equal(stepped(values, torch.optim.AdamW, steps=40), values)


@pytest.mark.parametrize("kinds", [(swt.AdamW, torch.optim.AdamW), (torch.optim.AdamW, swt.AdamW)])
def test_state_passes_to_and_from_pytorchs_adamw(kinds):
    model, plain = swt.offload(mlp(), context=context()), mlp()
    first, second = (adamw(model.parameters(), kind) for kind in kinds)
    train(model, first, 2)
    second.load_state_dict(first.state_dict())
    train(model, second, 2, first=2)
    train(plain, adamw(plain.parameters(), torch.optim.AdamW), 4)
    torch.testing.assert_close(weights(model), weights(plain))


def test_loaded_state_keeps_its_master_weights_in_float32():
    model = swt.offload(mlp(layers=1).bfloat16(), context=context())
    optimizer = adamw(model.parameters())
    train(model, optimizer, 2)
    twin = copy.deepcopy(model)
    resumed = adamw(twin.parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert train(model, optimizer, 2) == train(twin, resumed, 2)
    assert_same_bits(resumed.state_dict()["state"], optimizer.state_dict()["state"])


def test_hooks_on_loading_see_and_change_the_whole_state():
    def loaded(kind):
        model = mlp(layers=0, width=8)
        optimizer, seen = adamw(model.parameters(), kind), []
        train(model, optimizer, 1)
        optimizer.state[model[0].weight]["visits"] = torch.ones(3)
        optimizer.state["epoch"] = 7
        optimizer.register_load_state_dict_pre_hook(lambda _, given: given["wrapped"])
        optimizer.register_load_state_dict_post_hook(
            lambda own: seen.append(copy.deepcopy(own.state_dict()["state"]))
        )
        optimizer.load_state_dict({"wrapped": optimizer.state_dict()})
        return seen

    torch.testing.assert_close(loaded(swt.AdamW), loaded(torch.optim.AdamW))


def fail_a_scaled_step():
    weight, scaler = nn.Parameter(torch.ones(1)), torch.amp.GradScaler("cpu", init_scale=8)
    optimizer = swt.AdamW([weight], betas=(0.0, 0.0), context=context())
    scaler.scale(3 * weight).backward()
    optimizer.param_groups[0]["lr"] = -1.0
    with pytest.raises(ValueError, match="lr"):
        scaler.step(optimizer)
    optimizer.param_groups[0]["lr"] = 0.1
    return weight, optimizer, scaler


@pytest.mark.parametrize("by_scaler", [False, True])
def test_a_scaled_step_that_fails_is_unscaled_once_when_repeated_and_so_is_the_next(by_scaler):
    weight, optimizer, scaler = fail_a_scaled_step()
    scaler.step(optimizer) if by_scaler else optimizer.step()
    assert optimizer.state[weight]["exp_avg"].item() == 3
    scaler.update()
    optimizer.zero_grad()
    scaler.scale(5 * weight).backward()
    scaler.step(optimizer)
    assert optimizer.state[weight]["exp_avg"].item() == 5


def test_the_scale_of_a_failed_step_goes_with_its_gradients():
    weight, optimizer, _ = fail_a_scaled_step()
    optimizer.zero_grad()
    (5 * weight).backward()
    optimizer.step()
    assert optimizer.state[weight]["exp_avg"].item() == 5


def test_a_step_that_is_interrupted_as_its_update_returns_is_not_taken_twice():
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    optimizer = swt.AdamW([weight], lr=0.5, weight_decay=0, context=context())

    def interrupt(*_):
        if weight.item() != 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        try:
            optimizer.step()
        finally:
            sys.setprofile(None)
    optimizer.step()
    assert weight.item() == pytest.approx(-0.5)
    assert optimizer.state[weight]["step"] == 1


def test_a_gradient_may_be_zeros_without_memory():
    weight = nn.Parameter(torch.ones(4))
    weight.sgn().sum().backward()
    swt.AdamW([weight], lr=0.5, weight_decay=1, context=context()).step()
    assert weight.tolist() == [0.5] * 4


def test_a_closure_is_run_and_its_loss_returned():
    model, twin = (swt.offload(mlp(), context=context()) for _ in range(2))

    def closure():
        loss = loss_of(model)
        loss.backward()
        return loss

    assert [adamw(model.parameters()).step(closure)] == train(twin, adamw(twin.parameters()), 1)
    assert_same_bits(weights(model), weights(twin))


@pytest.mark.parametrize("looks", [False, True])
def test_a_step_that_fills_the_disk_is_finished_by_the_next_call(looks):
    model, twin = (swt.offload(mlp(), context=context(b)) for b in ("2MB", ROOMY))
    optimizer = adamw(model.parameters())
    for each in (model, twin):
        loss_of(each).backward()
        assert swt.clip_grad_norm_(each, 0.1) > 0.1
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, limits[1]))
    try:
        with pytest.raises(OSError):
            optimizer.step()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    with pytest.raises(RuntimeError, match=r"call step\(\) again"):
        optimizer.state_dict()
    if looks:
        assert swt.clip_grad_norm_(model, 1.0) == pytest.approx(0.1, rel=1e-4)
    optimizer.step()
    adamw(twin.parameters()).step()
    assert_same_bits(weights(model), weights(twin))


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize(("stale", "rows"), [("state", 3), ("gradient", 400)])
def test_a_resized_parameter_is_refused_and_left_alone(offloads, stale, rows):
    model, budgets = nn.ParameterList([torch.ones(100, 256)]), context()
    if offloads:
        swt.offload(model, context=budgets)
    optimizer = swt.AdamW(model.parameters(), context=budgets)
    model[0].grad = torch.ones(100, 256)
    if stale == "state":
        optimizer.step()
    model[0].data = torch.ones(rows, 256)
    if stale == "state":
        model[0].grad = torch.ones(rows, 256)
    with pytest.raises(ValueError, match=rf"resized, but its {stale} .* \(100, 256\)"):
        optimizer.step()
    assert (model[0] == 1).all()


def test_pytorchs_choices_of_implementation_are_taken_and_change_nothing():
    model, twin = (swt.offload(mlp(layers=1), context=context()) for _ in range(2))
    train(model, adamw(model.parameters(), fused=True, foreach=False), 1)
    train(twin, adamw(twin.parameters()), 1)
    assert_same_bits(weights(model), weights(twin))


def test_bad_arguments_are_named():
    model = swt.offload(mlp(layers=1), context=context())
    for options, message in [
        ({"lr": -1}, "lr is -1"),
        ({"betas": (0.9, 1)}, "betas"),
        ({"amsgrad": True}, "amsgrad"),
    ]:
        with pytest.raises(ValueError, match=message):
            swt.AdamW(model.parameters(), **options)
    with pytest.raises(TypeError, match=r"'weight' is of torch\.float64"):
        swt.AdamW(nn.Linear(2, 2).double().named_parameters())
    loss_of(model).backward()
    with pytest.raises(ValueError, match="another context"):
        swt.AdamW(model.parameters(), context=context()).step()
    with pytest.raises(ValueError, match="groups have"):
        adamw(model.parameters()).load_state_dict(adamw(mlp().parameters()).state_dict())


def test_a_sparse_gradient_is_for_pytorchs_optimizers():
    plain = nn.Embedding(10, 4, sparse=True)
    model = swt.offload(copy.deepcopy(plain), context=context())
    for each in (model, plain):
        each(torch.tensor([1, 1, 5])).square().sum().backward()
        swt.clip_grad_norm_(each, 1.0)
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    assert_same_bits(weights(model), weights(plain))
    with pytest.raises(TypeError, match="sparse"):
        swt.AdamW(model.parameters()).step()
