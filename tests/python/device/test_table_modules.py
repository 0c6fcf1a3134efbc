"""The embedding modules on a device. The same modules on the CPU are the oracle."""

import itertools
import math
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tests.python.device.support import Waits, capturing, context, delay, runtime, side_stream
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepwell as sw
import stepwell.torch as swt

DIM, BAGS, PADDING = 8, 24, 2
CPU = torch.device("cpu")
KINDS = ["embedding", "sum", "mean", "weighted", "collection", "jagged"]


def host_context():
    return sw.Context(offload_cpu_size="64MB", threads=1, device="none")


def make(kind, ctx, dim=DIM, **options):
    options = {"optimizer": sw.Adam(0.1), "seed": 1, "padding_idx": PADDING, **options}
    if kind == "embedding":
        return swt.Embedding(dim, context=ctx, **options)
    if kind in ("collection", "jagged"):
        tables = {"a": dim, "b": {"embedding_dim": dim, "mode": "mean", "value_dtype": "bfloat16"}}
        features = {"x": "a", "y": "b", "z": "a"}
        return swt.EmbeddingBagCollection(tables, features, context=ctx, **options)
    return swt.EmbeddingBag(dim, mode="sum" if kind == "sum" else "mean", context=ctx, **options)


def inputs(kind, seed, device, spread=40):
    random = np.random.default_rng(seed)
    lengths = torch.from_numpy(random.integers(0, 5, BAGS))
    keys = torch.from_numpy(random.integers(-3, spread, int(lengths.sum())))
    weights = torch.from_numpy(random.standard_normal(len(keys), np.float32)).to(device)
    offsets = (lengths.cumsum(0) - lengths).to(device)
    keys, lengths = keys.to(device), lengths.to(device)
    if kind == "collection":
        return ({"x": (keys, offsets, weights), "y": (keys * 3, offsets), "z": keys[:BAGS].int()},)
    if kind == "jagged":
        parts = {"keys": "xyz", "values": keys, "lengths": lengths, "weights_or_none": weights}
        return (SimpleNamespace(**{name: lambda p=part: p for name, part in parts.items()}),)
    return {"embedding": (keys,), "weighted": (keys, offsets, weights)}.get(kind, (keys, offsets))


def joined(output):
    return torch.cat(list(output.values())) if isinstance(output, dict) else output


def loss_of(rows):
    """Its gradient is the rows themselves, so it has the same bits on any device."""
    return (rows * rows.detach()).sum()


def tables_of(model):
    return [module.table for module in model.modules() if hasattr(module, "table")]


def digests(model):
    return [(table.digest(), len(table), table.clock) for table in tables_of(model)]


def train(kind, module, keys_on, passes=1, clip=None, steps=range(3), spread=40):
    """Gives the outputs and the norms."""
    optimizer, seen = swt.SparseOptimizer(module), []
    for step in steps:
        for one in range(passes):
            rows = joined(module(*inputs(kind, 10 * step + one, keys_on, spread)))
            loss_of(rows).backward()
            seen.append(rows.detach())
            if clip is not None:
                seen.append(swt.clip_grad_norm_(module, *clip))
        optimizer.step()
    return seen


def assert_same_bits(ours, theirs):
    torch.testing.assert_close([each.cpu() for each in ours], theirs, rtol=0, atol=0)


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("keys_on_device", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_training_has_the_cpus_bits(device, kind, keys_on_device, passes):
    ours, theirs = make(kind, context(device)), make(kind, host_context())
    if not keys_on_device:
        ours.to(device)
    with side_stream(device):
        seen = train(kind, ours, device if keys_on_device else CPU, passes)
    assert {each.device for each in seen} == {device}
    assert_same_bits(seen, train(kind, theirs, CPU, passes))
    assert all(table.stats()["device_rows"] == len(table) > 0 for table in tables_of(ours))
    assert digests(ours) == digests(theirs)


@pytest.mark.parametrize("norm_type", [1, 2, math.inf])
@pytest.mark.parametrize("passes", [1, 2])
def test_clipping_has_the_cpus_bits_even_between_passes(device, passes, norm_type):
    ours, theirs = make("collection", context(device)), make("collection", host_context())
    clip = (0.01, norm_type)
    with side_stream(device):
        seen = train("collection", ours.to(device), CPU, passes, clip)
    assert seen[1] > 0.01
    assert_same_bits(seen, train("collection", theirs, CPU, passes, clip))
    assert digests(ours) == digests(theirs)


def test_three_tiers_with_prefetch_and_a_save_in_between_have_the_cpus_bits(device, tmp_path):
    def tight():
        ctx = context(device, offload_cpu_size="2MB", device_mem_size="1MB")
        return make("sum", ctx, dim=256).to(device)

    def run(module, steps):
        optimizer = swt.SparseOptimizer(module)
        loader = [torch.arange(400).reshape(50, 8) + 250 * (step % 6) for step in steps]
        for keys in swt.prefetch(loader, lambda keys: {module: keys}):
            loss_of(module(keys)).backward()
            optimizer.step()

    first, resumed, theirs = tight(), tight(), make("sum", host_context(), dim=256)
    run(first, range(6))
    stats = first.table.stats()
    assert min(stats["device_rows"], stats["host_rows"], stats["disk_rows"]) > 0
    assert first.table.context.stats()["device_peak_bytes"] <= 2**20
    swt.save(tmp_path, first)
    swt.load(tmp_path, resumed)
    run(resumed, range(6, 8))
    run(theirs, range(8))
    assert digests(resumed) == digests(theirs)


@pytest.mark.ascend
@pytest.mark.parametrize(("passes", "clip"), [(1, None), (2, (0.5,))])
@pytest.mark.parametrize("kind", ["embedding", "weighted", "collection"])
def test_training_has_the_cpus_values_to_rounding(device, kind, passes, clip):
    options = {"optimizer": sw.Adagrad(0.1, initial_accumulator_value=1), "default_value": "ones"}
    ours, theirs = make(kind, context(device), **options), make(kind, host_context(), **options)
    with side_stream(device):
        seen = train(kind, ours, device, passes, clip)
    expected = train(kind, theirs, CPU, passes, clip)
    torch.testing.assert_close([each.cpu() for each in seen], expected, rtol=1e-4, atol=1e-4)
    for table, oracle in zip(tables_of(ours), tables_of(theirs), strict=True):
        keys, rows, _ = oracle.export_data()
        assert table.stats()["device_rows"] == len(keys)
        np.testing.assert_allclose(table.get(keys), rows, rtol=1e-4)


@pytest.mark.parametrize("rows", [500, 4000])
def test_gradients_that_wait_are_charged_to_the_device_budget_or_summed_in_it(device, rows):
    ctx = context(device, device_mem_size="4MB")
    module = swt.Embedding(128, default_value=0, optimizer=sw.SGD(1.0), context=ctx).to(device)
    module(torch.zeros(rows, dtype=torch.int64))
    charged, allocated = ctx.stats()["device_bytes"], runtime(device).memory_allocated(device)
    module(torch.zeros(rows, dtype=torch.int64)).sum().backward()
    kept = runtime(device).memory_allocated(device) - allocated
    assert (kept >= rows * 512) == (rows == 500)
    assert ctx.stats()["device_bytes"] - charged >= kept - 4096
    swt.SparseOptimizer(module).step()
    assert (module.table.get([0]) == -rows).all()
    assert runtime(device).memory_allocated(device) == allocated


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("keys_on_device", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_waits_only_for_keys_that_are_on_the_device(device, kind, keys_on_device, passes):
    module = make(kind, context(device)).to(device)
    optimizer = swt.SparseOptimizer(module)
    batch = inputs(kind, 0, device if keys_on_device else CPU)
    with Waits(device) as waits:
        for _ in range(passes):
            loss_of(joined(module(*batch))).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert waits.count == passes * keys_on_device


@pytest.mark.parametrize("clip", [None, (0.01,)])
def test_rows_and_gradients_do_not_pass_through_the_host(device, clip):
    ctx = context(device)
    module = make("sum", ctx, dim=1024).to(device)

    def moved():
        pytorchs = torch.sim.copied_bytes() if device.type == "sim" else 0
        return pytorchs + ctx.stats()["bytes_to_device"] + ctx.stats()["bytes_from_device"]

    for _ in "first", "again":
        before = moved()
        train("sum", module, CPU, passes=1 if clip is None else 2, clip=clip, steps=range(1))
    assert moved() - before < BAGS * 4096 / 2


def test_later_steps_neither_allocate_nor_free_device_memory(device, monkeypatch):
    """On a GPU, either would wait for all its work."""
    if device.type != "sim":
        pytest.skip("only the double can refuse them")
    ctx = context(device)
    module = make("sum", ctx).to(device)
    train("sum", module, CPU, 2, (0.01,), range(2))
    before = ctx.stats()["device_bytes"]
    monkeypatch.setenv("CUDA_DOUBLE_FAIL", "cuMemAlloc_v2=1")
    train("sum", module, CPU, 2, (0.01,), range(2))
    assert ctx.stats()["device_bytes"] == before


@pytest.mark.parametrize("ahead", ["step", "backward"])
def test_the_step_may_be_on_another_stream_than_the_backward_pass(device, ahead):
    """PyTorch orders nothing after a table's gradients, so neither does this."""
    module = swt.Embedding(DIM, default_value=0, optimizer=sw.SGD(1.0), context=context(device))
    optimizer, keys = swt.SparseOptimizer(module.to(device)), torch.arange(BAGS)
    streams = {name: runtime(device).Stream(device) for name in ("step", "backward")}
    for factor in 1, 2, 4:
        with runtime(device).stream(streams["backward"]):
            loss = module(keys).sum() * factor
            delay(device)
            loss.backward()
        with runtime(device).stream(streams["step"]):
            if ahead == "backward":
                delay(device), delay(device)
            optimizer.step()
        with runtime(device).stream(streams["backward"]):
            torch.full((BAGS, DIM), math.nan, device=device)
        streams[ahead].synchronize()
        runtime(device).synchronize(device)
    assert (module.table.get(keys) == -7).all()


def test_a_gradient_may_be_changed_or_strided_once_backward_has_it(device):
    module = swt.Embedding(2, default_value=0, optimizer=sw.SGD(1.0), context=context(device))
    optimizer = swt.SparseOptimizer(module.to(device))
    for view in torch.Tensor.detach, torch.Tensor.t:
        gradient = torch.tensor([[1.0, 2], [3, 4]]).to(device)
        module(torch.tensor([0, 1])).backward(view(gradient))
        gradient.zero_()
        optimizer.step()
    assert module.table.get([0, 1]).tolist() == [[-2, -5], [-5, -8]]


@pytest.mark.parametrize("has_device", [False, True])
@pytest.mark.parametrize("unscale", [False, True])
@pytest.mark.parametrize("passes", [1, 2])
def test_a_grad_scaler_scales_and_skips_as_on_the_cpu(device, passes, unscale, has_device):
    def run(module, where):
        optimizer, scales = swt.SparseOptimizer(module), []
        scaler = torch.amp.GradScaler(where.type, init_scale=1000, growth_interval=2)
        for step, factor in enumerate([1, math.inf, 1, 1, math.nan, 1]):
            for each in [factor, 1][:passes]:
                rows = joined(module(*inputs("collection", step, CPU)))
                scaler.scale(loss_of(rows) * each).backward()
            if unscale:
                scaler.unscale_(optimizer)
                swt.clip_grad_norm_(module, 0.05)
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales

    ours = make("collection", context(device) if has_device else host_context()).to(device)
    theirs = make("collection", host_context())
    with side_stream(device):
        assert run(ours, device) == run(theirs, CPU) == [1000, 500, 500, 1000, 500, 500]
    assert digests(ours) == digests(theirs)
    assert ours["a"].table.clock == 4


def test_a_scaled_step_waits_once_for_all_tables(device):
    module = make("collection", context(device)).to(device)
    optimizer, scaler = swt.SparseOptimizer(module), torch.amp.GradScaler(device.type)
    scaler.scale(loss_of(joined(module(*inputs("collection", 0, CPU))))).backward()
    with Waits(device) as waits:
        scaler.step(optimizer)
    assert (waits.count, module["b"].table.clock) == (1, 1)


@pytest.mark.parametrize("weights_on_device", [False, True])
@pytest.mark.parametrize("how", ["plain", "autocast", "checkpoint", "half"])
def test_a_model_with_learned_weights_trains_as_with_pytorchs_bags(device, how, weights_on_device):
    first, (keys, offsets, weights) = torch.randn(43, DIM), inputs("weighted", 0, CPU)
    keys, options = keys + 3, {"mode": "sum", "padding_idx": PADDING}
    ours = swt.EmbeddingBag.from_pretrained(
        first.to(device), False, optimizer=sw.SGD(0.5), context=context(device), **options
    )
    theirs = nn.EmbeddingBag.from_pretrained(first.to(device), False, **options)
    head, gradients = nn.Linear(DIM, 1).to(device), []
    runs = (ours, keys, offsets), (theirs, keys.to(device), offsets.to(device))
    for (module, *bags), optimizer in zip(
        runs, (swt.SparseOptimizer(ours), torch.optim.SGD(theirs.parameters(), 0.5)), strict=True
    ):
        learned = weights.to(device if weights_on_device else CPU, copy=True).requires_grad_()
        given = learned if module is ours else learned.to(device)
        if how == "half" and module is ours:
            module.half()
        with torch.autocast(device.type, torch.bfloat16, enabled=how == "autocast"):
            if how == "checkpoint":
                rows = checkpoint(module, *bags, given, use_reentrant=False)
            else:
                rows = module(*bags, given)
            assert rows.dtype == (torch.half if how == "half" and module is ours else torch.float)
            head(rows.half().float() if how == "half" else rows).sum().backward()
        optimizer.step()
        gradients.append(learned.grad)
    torch.testing.assert_close(*gradients)
    trained, used = torch.from_numpy(ours.table.get(range(43), False)), torch.arange(43) != PADDING
    assert not torch.equal(trained[used], first[used])
    torch.testing.assert_close(trained[used], theirs.weight.detach().cpu()[used])


def test_a_collection_takes_learned_and_fixed_weights_for_one_table(device):
    ours, theirs = make("collection", context(device)), make("collection", host_context())
    results = []
    for module, where in (ours, device), (theirs, CPU):
        (batch,) = inputs("collection", 0, where)
        keys, offsets, fixed = batch["x"]
        learned = (fixed * 2).requires_grad_()
        rows = joined(module({**batch, "z": (keys, offsets, learned)}))
        loss_of(rows).backward()
        results.append([rows.detach().cpu(), learned.grad.cpu()])
    torch.testing.assert_close(*results)


def test_results_follow_the_module_as_it_is_made_and_moved(device):
    keys, ctx = torch.tensor([1, PADDING]), context(device)
    with device:
        module = make("embedding", ctx)
    expected = module(keys)
    assert expected.device == module.half()(keys).device == device
    assert torch.equal(module.float().cpu()(keys), expected.cpu())
    assert module(keys.to(device)).device == device
    assert module.to(device).eval()(keys[:0]).shape == (0, DIM)


@pytest.mark.parametrize("has", ["no device", "the device cuda:1"])
def test_a_context_without_that_device_copies_and_says_so_once(device, has):
    if has != "no device" and runtime(device).device_count() < 2:
        pytest.skip("needs a second device")
    ctx = sw.Context() if has == "no device" else context(torch.device(device.type, 1))
    ours, theirs = make("collection", ctx), make("collection", host_context())
    with warnings.catch_warnings(record=True) as caught, side_stream(device):
        warnings.simplefilter("always")
        seen = train("collection", ours, device)
    (message,) = (str(warning.message) for warning in caught)
    assert f"its context has {has}" in message
    assert "Context(device='cuda:0')" in message
    assert_same_bits(seen, train("collection", theirs, CPU))
    assert digests(ours) == digests(theirs)


def test_room_that_autograds_thread_set_aside_gives_way_to_a_lookup(device):
    ctx = context(device, offload_cpu_size="4MB", device_mem_size="1MB", offload_disk_size=0)
    module = make("sum", ctx, default_value=0, optimizer=sw.SGD(1.0)).to(device)
    optimizer = swt.SparseOptimizer(module)
    module(torch.zeros(500, 150, dtype=torch.int64)).sum().backward()
    with pytest.raises(sw.BudgetError):
        for first in itertools.count(10, 500):
            module.table.get(np.arange(first, first + 500))
    module(torch.arange(first, first + 500)[None])
    optimizer.step()
    assert (module.table.get([0], False) == -75_000).all()


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_any_shape_of_rows_and_keys_trains_and_is_read_in_inference_mode(device, shape):
    module = make("embedding", context(device), shape, default_value=0, optimizer=sw.SGD(1.0))
    optimizer = swt.SparseOptimizer(module)
    for keys in torch.empty(0, 2, dtype=torch.int64), torch.tensor(3), torch.tensor([[3, PADDING]]):
        module(keys.to(device)).sum().backward()
        norm = swt.clip_grad_norm_(module, 10)
        assert norm.item() == pytest.approx((math.prod(shape) * (keys.numel() > 0)) ** 0.5)
        optimizer.step()
    with torch.inference_mode():
        assert torch.equal(module(keys.to(device))[0, 0].cpu(), torch.full(shape, -2.0))


def test_a_lookup_is_not_captured_in_a_graph(device):
    module = make("embedding", context(device)).to(device)
    with capturing(device), pytest.raises(RuntimeError, match="cannot be captured"):
        module(torch.tensor([1]))
    with capturing(device), pytest.raises(RuntimeError, match="cannot be captured"):
        module.table.get([1], out=torch.empty(1, DIM, device=device))
