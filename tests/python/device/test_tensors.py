"""sw.Tensor with arrays on a device. NumPy and PyTorch are the oracles."""

import time

import ml_dtypes
import numpy as np
import pytest
import torch
from tests.python.device.support import context, side_stream

import stepwell as sw


def as_tensor(view, device):
    """As `torch.as_tensor(view)`, which takes the array interface only on CUDA."""
    if device.type == "cuda":
        return torch.as_tensor(view, device=device)
    interface = view.__cuda_array_interface__
    kind, shape = np.dtype(interface["typestr"]), interface["shape"]
    size = int(np.prod(shape)) * kind.itemsize
    storage = torch._C._construct_storage_from_data_pointer(interface["data"][0], device, size)
    return torch.empty(0, dtype=getattr(torch, kind.name), device=device).set_(storage).view(shape)


def test_a_tensor_moves_through_the_three_tiers(device):
    values = np.arange(100_000, dtype=np.float32)
    tensor = sw.Tensor(values, context=context(device))
    for tier in ("device", "disk", "device", "cpu"):
        tensor.offload(tier)
        assert tensor.tier == tier
    np.testing.assert_array_equal(tensor.read(), values)


def test_a_prefetch_spares_the_acquire_its_copy(device):
    budgets = context(device)
    tensor = sw.Tensor(np.ones((100, 1000), np.float32), context=budgets)
    tensor.offload("disk")
    tensor.prefetch("device")
    for _ in range(60_000):  # Only a prefetch that never arrives uses them up.
        if tensor.tier == "device":
            break
        time.sleep(0.001)
    assert tensor.tier == "device"
    with tensor.acquire_on_device() as view:
        assert as_tensor(view, device).sum().item() == 100_000
    assert budgets.stats()["bytes_to_device"] == tensor.nbytes <= tensor.stats()["device_bytes"]


@pytest.mark.ascend
def test_arrays_beyond_the_budgets_are_written_and_read_in_their_streams_order(device):
    budgets = context(device, device_mem_size="512KB", offload_cpu_size="1MB")
    values = torch.randn(1500, 1000).bfloat16()
    there, back = values.to(device), torch.zeros_like(values, device=device)
    with side_stream(device) as side:
        tensor = sw.Tensor(there * 2, context=budgets)
        tensor.write(there[:10] * 3, start=700)
        back.fill_(1)
    tensor.read_to_device(back[5:], start=5, stream=side)
    side.synchronize()
    expected = values * 2
    expected[700:710] = values[:10] * 3
    assert tensor.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(tensor.read().astype(np.float32), expected.float())
    expected[:5] = 1
    assert torch.equal(back.cpu(), expected)
    assert budgets.stats()["bytes_written"] > 0


@pytest.mark.parametrize(("dtype", "seen"), [("int64", torch.int64), ("bfloat16", torch.int16)])
def test_a_change_to_a_view_on_a_late_stream_is_kept(device, dtype, seen):
    tensor = sw.Tensor.empty((50, 7), dtype, context=context(device))
    tensor.write(np.ones((50, 7), int))
    with (
        side_stream(device) as side,
        tensor.acquire_on_device(True, start=10, stop=20, stream=side) as view,
    ):
        assert as_tensor(view, device).dtype == seen
        as_tensor(view, device).view(getattr(torch, dtype)).add_(2)
        assert view.__cuda_array_interface__["stream"] == getattr(side, f"{device.type}_stream")
    tensor.offload("disk")
    assert tensor.read().astype(int).sum(1).tolist() == [7] * 10 + [21] * 10 + [7] * 30
    with pytest.raises(ValueError, match="released"):
        _ = view.__cuda_array_interface__  # `torch.as_tensor` takes any error for its absence.


def test_mistakes_are_named(device):
    budgets, array = context(device, device_mem_size="512KB"), torch.ones(4, 2, device=device)
    tensor, hosted = (
        sw.Tensor(array, context=budgets),
        sw.Tensor.empty((4, 2), context=sw.Context()),
    )
    large = sw.Tensor.empty(2**20, context=budgets)
    for kind, message, call in [
        (TypeError, "own float32", lambda: tensor.write(array.half())),
        (ValueError, "shape", lambda: tensor.read_to_device(array[:3])),
        (ValueError, "contiguous", lambda: tensor.write(array.new_ones(2, 4).T)),
        (ValueError, "conjugate", lambda: sw.Tensor(array.cfloat().conj(), context=budgets)),
        (TypeError, "use read", lambda: tensor.read_to_device(np.ones((4, 2)))),
        (ValueError, "stream", lambda: tensor.write(np.ones((4, 2)), stream=0)),
        (ValueError, "'cpu' or 'device'", lambda: tensor.prefetch("disk")),
        (ValueError, "no device", lambda: hosted.write(array)),
        (ValueError, "no device", lambda: hosted.offload("device")),
        (ValueError, "no device", hosted.acquire_on_device().__enter__),
        (sw.BudgetError, "device_mem_size", large.acquire_on_device().__enter__),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert tensor.read().tolist() == array.tolist()
