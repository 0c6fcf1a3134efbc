"""The double's device shows the mistakes that the other tests count on it to show."""

import ctypes
import os
import signal

import pytest
import torch
from tests.python.device.support import Waits, side_stream
from torch import nn


@pytest.fixture
def sim(device):
    if device.type != "sim":
        pytest.skip("the device is real")
    return torch.sim


@pytest.mark.ascend
def test_a_model_trains_as_on_the_cpu_on_a_side_stream(device):
    def train(where):
        torch.manual_seed(0)
        layers = nn.EmbeddingBag(9, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)
        model = nn.Sequential(*layers).to(where)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        for _ in range(3):
            keys, labels = torch.randint(9, (5, 2)).to(where), torch.randint(3, (5,)).to(where)
            nn.functional.cross_entropy(model(keys), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return [parameter.detach().cpu() for parameter in model.parameters()]

    with side_stream(device):
        trained = train(device)
    torch.testing.assert_close(trained, train("cpu"), atol=1e-4, rtol=1e-4)


def test_waits_are_counted(device):
    pinned = torch.ones(4).pin_memory()
    with Waits(device) as none:
        values = pinned.to(device, non_blocking=True).cumsum(0).softmax(0) * 2
    with Waits(device) as four:
        values.cpu(), values[0].item(), values.nonzero(), pinned.to(device)
    assert (none.count, four.count) == (0, 4)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_host_cannot_touch_device_memory(device, sim):
    values = torch.ones(4, device=device)
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        ctypes.string_at(values.data_ptr(), 4)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGSEGV


def test_host_and_device_tensors_do_not_mix(device):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(4, device=device).index_select(0, torch.tensor([1]))


def test_a_stream_that_does_not_wait_reads_too_early(device, sim):
    values = torch.zeros(4).to(device).add_(1)
    with sim.stream(sim.Stream(device)):
        assert values.sum().item() == 0
    assert values.sum().item() == 4


@pytest.mark.parametrize("recorded", [False, True])
def test_memory_that_is_freed_under_another_stream_is_lost_unless_recorded(device, sim, recorded):
    values = torch.ones(4, device=device)
    side = sim.Stream(device)
    side.wait_stream(sim.current_stream())
    with sim.stream(side):
        doubled = values * 2
    if recorded:
        values.record_stream(side)
    del values
    torch.zeros(4, device=device).cpu()
    side.synchronize()
    assert (doubled.tolist() == [2] * 4) == recorded


def test_a_copy_to_pinned_memory_is_late(device, sim):
    pinned = torch.zeros(4).pin_memory()
    pinned.copy_(torch.ones(4, device=device), non_blocking=True)
    assert not pinned.any()
    sim.synchronize()
    assert pinned.all()
