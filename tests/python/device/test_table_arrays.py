"""sw.Table with arrays on the device. A table on the host is the oracle."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tests.python.device.support import context, runtime, side_stream

import stepwell as sw
from stepwell.torch._common.devices import stream_handle

KEYS = np.array([5, -1, 2**40, 5, 9, 9, 9, 0])
OFFSETS, WEIGHTS = [0, 0, 3, 4], np.linspace(-1, 2, 8, dtype=np.float32)
SHAPE = (2, 3)


class Foreign:
    """As an array of CuPy or Numba shows itself."""

    def __init__(self, tensor, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": "<f4",
            "data": (tensor.data_ptr(), False),
            "strides": tuple(4 * stride for stride in tensor.stride()),
            "stream": stream_handle(tensor.device) or 1,
            **changes,
        }


@pytest.fixture
def tables(device):
    options = {"optimizer": sw.Adam(0.1), "seed": 3}
    return sw.Table(SHAPE, context=context(device), **options), sw.Table(SHAPE, **options)


@pytest.mark.parametrize("dress", [lambda tensor: tensor, Foreign], ids=["tensor", "interface"])
def test_every_call_has_the_hosts_bits_on_the_arrays_stream(device, tables, dress):
    ours, oracle = tables
    values = torch.randn(8, *SHAPE)
    halves = (values / 2).to(device)
    with side_stream(device):
        rows, bags = torch.empty(2, 4, *SHAPE, device=device), torch.empty(4, *SHAPE, device=device)
        ours.put(KEYS[:3], dress(halves[:3] * 2))
        ours.get(KEYS.reshape(2, 4), out=dress(rows))
        ours.apply_gradients(KEYS, dress(halves * 2))
        ours.apply_pooled_gradients(KEYS, OFFSETS, dress(halves[4:] * 2), "mean", WEIGHTS)
        given = dress(bags)
        assert ours.pool(KEYS, OFFSETS, "mean", WEIGHTS, out=given) is given
        rows, bags = rows.clone(), bags.clone()
    oracle.put(KEYS[:3], values[:3])
    np.testing.assert_array_equal(rows.cpu(), oracle.get(KEYS.reshape(2, 4)))
    oracle.apply_gradients(KEYS, values)
    oracle.apply_pooled_gradients(KEYS, OFFSETS, values[4:], "mean", WEIGHTS)
    np.testing.assert_array_equal(bags.cpu(), oracle.pool(KEYS, OFFSETS, "mean", WEIGHTS))
    assert ours.stats()["device_rows"] == len(oracle) == 5
    assert ours.digest() == oracle.digest()
    np.testing.assert_array_equal(ours.get(KEYS), oracle.get(KEYS))


@pytest.mark.parametrize(
    "name",
    [
        lambda stream, handle: stream,
        lambda stream, handle: handle,
        lambda stream, handle: SimpleNamespace(native_handle=handle),
        lambda stream, handle: SimpleNamespace(ptr=handle),
        lambda stream, handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ],
    ids=["pytorch", "handle", "torch.Stream", "cupy", "cuda.core"],
)
def test_a_named_stream_wins_over_the_current_one(device, tables, name):
    table, outer = tables[0], runtime(device).current_stream(device)
    values = torch.ones(1, *SHAPE).to(device)
    with side_stream(device) as side:
        named = name(side, stream_handle(device))
        values.mul_(7)
        with runtime(device).stream(outer):
            table.put([1], values, stream=named)
    assert (table.get([1]) == 7).all()


def test_no_keys_are_no_error(device, tables):
    nothing = torch.empty(0, *SHAPE, device=device)
    tables[0].apply_gradients([], tables[0].get([], out=nothing))
    assert not tables[0].pool([], [0], out=torch.ones(1, *SHAPE, device=device)).any()
    assert tables[0].clock == 1


WRONG = {
    "float32, not float16": (TypeError, lambda good: good.half()),
    "float32, not >f4": (TypeError, lambda good: Foreign(good, typestr=">f4")),
    r"shape \(8, 2, 3\), not \(7, 2, 3\)": (ValueError, lambda good: good[:7]),
    "contiguous": (ValueError, lambda good: good[:1].expand(8, *SHAPE)),
    "C's order": (ValueError, lambda good: Foreign(good, strides=(24, 4, 8))),
    "mask": (ValueError, lambda good: Foreign(good, mask=good)),
    "aligned": (ValueError, lambda good: Foreign(good, data=(good.data_ptr() + 2, False))),
    "no memory": (ValueError, lambda good: Foreign(good, data=(0, False))),
    "negation": (ValueError, torch._neg_view),
    "is on meta": (ValueError, lambda good: good.to("meta")),
}


@pytest.mark.parametrize("message", WRONG)
def test_an_array_that_does_not_suit_is_refused_and_nothing_changes(device, tables, message):
    (kind, spoil), table = WRONG[message], tables[0]
    wrong = spoil(torch.zeros(8, *SHAPE, device=device))
    for call in (lambda keys, out: table.get(keys, out=out), table.put, table.apply_gradients):
        with pytest.raises(kind, match=message):
            call(KEYS, wrong)
    assert (len(table), table.clock) == (0, 0)


def test_a_read_only_array_is_read_but_not_written(device, tables):
    ones = torch.ones(8, *SHAPE, device=device)
    frozen = Foreign(ones, data=(ones.data_ptr(), True))
    with pytest.raises(ValueError, match="out is read-only"):
        tables[0].get(KEYS, out=frozen)
    tables[0].put(KEYS, frozen)
    assert (tables[0].get(KEYS) == 1).all()


def test_autograd_notices_that_a_saved_tensor_was_filled(device, tables):
    rows = torch.ones(1, *SHAPE, device=device)
    loss = (rows * torch.ones_like(rows, requires_grad=True)).sum()
    tables[0].put([1], rows)
    loss.backward(retain_graph=True)
    tables[0].get([2], out=rows)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_array_on_another_device_than_the_contexts_is_refused(device, tables):
    good = torch.zeros(8, *SHAPE, device=device)
    for given in good, Foreign(good):
        with pytest.raises(ValueError, match=r"the context has no device.*Context\(device="):
            tables[1].put(KEYS, given)
    elsewhere = Foreign(good)
    elsewhere.__dlpack_device__ = lambda: (2, 1)
    with pytest.raises(ValueError, match="is on cuda:1, but the context has the device cuda:0"):
        tables[0].put(KEYS, elsewhere)


def test_a_context_takes_pytorchs_name_of_a_device(device):
    last = runtime(device).device_count() - 1
    with runtime(device).device(last):
        given = device, torch.device(device.type), torch.device("cpu")
        settings = [sw.Context(device=each).settings["device"] for each in given]
    assert settings == ["cuda:0", f"cuda:{last}", "none"]
    with pytest.raises(ValueError, match='cannot be "meta"'):
        sw.Context(device=torch.device("meta"))


def test_a_context_shows_its_device(device):
    ctx = context(device, device_mem_size="8MB")
    sw.Table(4, context=ctx).get([1], out=torch.empty(1, 4, device=device))
    assert (ctx.settings["device"], ctx.stats()["device_budget_bytes"]) == ("cuda:0", 8 * 2**20)
    assert 0 < ctx.stats()["device_peak_bytes"] <= 8 * 2**20
    assert "device='cuda:0', device_mem_size=8388608" in repr(ctx)
