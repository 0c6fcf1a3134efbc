"""swt.AdamW on a device's ordinary parameters. The same update on the CPU is the oracle."""

import pytest
import torch
from tests.python.device.offloading import tight, train, weights
from tests.python.device.support import Waits, context, runtime, side_stream
from tests.python.offload.support import adamw, assert_same_bits, mlp
from torch import nn

import stepwell as sw
import stepwell.torch as swt


def stepped(parameters, budgets):
    """Their values after steps with seeded gradients, which are late and freed early."""
    optimizer, numbers = adamw(parameters, context=budgets), torch.Generator().manual_seed(0)
    for _ in range(3):
        for parameter in parameters:
            gradient = torch.randn(parameter.shape, generator=numbers).to(parameter.dtype)
            parameter.grad = torch.zeros_like(parameter).add_(gradient.to(parameter.device))
        optimizer.step()
        optimizer.zero_grad()
    return [parameter.detach().to("cpu", copy=True) for parameter in parameters]


@pytest.mark.ascend
def test_parameters_of_every_kind_in_one_optimizer_get_the_cpus_bits(device):
    values = [
        torch.randn(700, 1000),  # Larger than the budgets.
        torch.randn(300, 100).T,
        torch.randn(70_001).bfloat16(),
        torch.randn(()).half(),
        torch.randn(0),
        *torch.randn(3, 5000).unbind(),
    ]
    budgets = tight(device)
    ordinary = [nn.Parameter(each.to(device)) for each in values[:-2]]
    offloaded = swt.offload(nn.ParameterList([values[-2].clone()]), context=budgets)[0]
    with side_stream(device):
        ours = stepped([*ordinary, offloaded, nn.Parameter(values[-1].clone())], budgets)
    assert_same_bits(
        ours, stepped([nn.Parameter(v.clone()) for v in values], sw.Context(threads=1))
    )
    assert budgets.stats()["bytes_written"] > 0


def test_a_model_trains_as_with_pytorchs_adamw_and_has_no_state_on_the_device(device):
    model, twin, budgets = mlp().to(device), mlp().to(device), context(device)
    expected = train(twin, adamw(twin.parameters(), torch.optim.AdamW), 3)
    optimizer, size = adamw(model.parameters(), context=budgets), mlp()[1].weight.nbytes
    before = runtime(device).memory_allocated(device)
    torch.testing.assert_close(train(model, optimizer, 3), expected)
    torch.testing.assert_close(weights(model), weights(twin), rtol=1e-4, atol=1e-5)
    assert runtime(device).memory_allocated(device) - before < size
    assert all(state["exp_avg"].is_cpu for state in optimizer.state.values())
    stats, total = budgets.stats(), sum(parameter.nbytes for parameter in model.parameters())
    assert stats["bytes_to_device"] == 3 * total


@pytest.mark.parametrize("kinds", [(swt.AdamW, torch.optim.AdamW), (torch.optim.AdamW, swt.AdamW)])
def test_state_passes_to_and_from_pytorchs_adamw(device, kinds):
    model, plain = swt.offload(mlp(layers=1), context=tight(device)), mlp(layers=1)
    first, second = (adamw(model.parameters(), kind) for kind in kinds)
    train(model, first, 1)
    second.load_state_dict(first.state_dict())
    train(model, second, 1, first=1)
    train(plain, adamw(plain.parameters(), torch.optim.AdamW), 2)
    torch.testing.assert_close(weights(model), weights(plain), rtol=1e-4, atol=1e-5)


def test_a_rate_that_is_on_the_device_is_waited_for_once(device):
    parameters = [nn.Parameter(torch.zeros(1, device=device)) for _ in range(3)]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer = swt.AdamW(parameters, torch.tensor(0.5).to(device), context=context(device))
    with Waits(device) as waits:
        optimizer.step()
    assert waits.count == 1
    assert torch.cat(parameters).tolist() == pytest.approx([-0.5] * 3)


def test_a_context_without_the_device_is_refused_with_the_remedy(device):
    parameter = nn.Parameter(torch.ones(3, device=device))
    parameter.grad = torch.ones_like(parameter)
    optimizer = swt.AdamW([parameter], context=sw.Context(threads=1))
    with pytest.raises(ValueError, match=r'has none; .*Context\(device="cuda:0"\)'):
        optimizer.step()
    assert parameter.tolist() == [1, 1, 1]
    assert not optimizer.state
