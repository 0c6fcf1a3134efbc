"""Offloaded models train on a device with the bits that they have there without offloading."""

import contextlib
import sys
import threading

import pytest
import torch
from tests.python.device.offloading import (
    ROOMY,
    TIGHT,
    assert_like_plain,
    gradients,
    loss_of,
    tight,
    train,
    weights,
)
from tests.python.device.support import Waits, capturing, context, delay, runtime, side_stream
from tests.python.manual import blocks
from tests.python.offload.support import adamw, assert_same_bits, encoder, llama, mlp, tokens
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepwell as sw
import stepwell.torch as swt


def trains(model, make):
    return train(model, make(model.parameters()))


def test_a_transformer_with_tied_weights_trains_and_generates_at_any_budget(device):
    def run(model, make):
        losses = train(model, make(model.parameters()), 3)
        with torch.inference_mode():
            prompt = tokens(shape=(1, 4)).to(device)
            return losses, model.eval().generate(prompt, max_new_tokens=2, pad_token_id=0)

    assert_like_plain(device, llama, run, budgets=(TIGHT, ROOMY))


@pytest.mark.ascend
@pytest.mark.parametrize("build", [encoder, lambda: mlp(layers=6).bfloat16()])
def test_a_model_trains(device, build):
    assert_like_plain(device, build, trains)


@pytest.mark.parametrize("settings", [{"auto_offload": False}, {"enable_pinned_mem": False}])
def test_settings_change_no_result(device, settings):
    assert_like_plain(device, mlp, trains, budgets=(TIGHT | settings,))


class Repeated(nn.Module):
    def __init__(self, layers, reentrant):
        super().__init__()
        self.layers, self.reentrant = layers, reentrant

    def forward(self, hidden):
        for layer in self.layers:
            hidden = checkpoint(layer, hidden, use_reentrant=self.reentrant)
        return hidden


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_runs_layers_again_on_the_devices_thread(device, reentrant):
    def run(model, make):
        for layer in model[1].layers:
            layer.register_forward_pre_hook(lambda *_: threads.add(threading.get_ident()))
        model[1] = Repeated(model[1].layers, reentrant)
        return train(model, make(model.parameters()), 1)

    threads = set()
    assert_like_plain(device, encoder, run)
    assert len(threads) == 2


def test_lora_is_added_tuned_and_merged(device):
    peft = pytest.importorskip("peft")

    def run(model, make):
        was_offloaded = type(model.lm_head.weight) is not nn.Parameter
        tuned = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj"]))
        losses = train(tuned, make([p for p in tuned.parameters() if p.requires_grad]))
        merged = tuned.merge_and_unload()
        assert {type(p) is not nn.Parameter for p in merged.parameters()} == {was_offloaded}
        return losses

    assert_like_plain(device, llama, run)


def test_autocast_gives_the_same_gradients(device):
    def run(model, _):
        with torch.autocast(device.type, torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        return loss.detach(), gradients(model)

    assert_like_plain(device, mlp, run)


def clip_by_torch(model, max_norm):
    return nn.utils.clip_grad_norm_(model.parameters(), max_norm, foreach=False)


@pytest.mark.parametrize("clip", [swt.clip_grad_norm_, clip_by_torch])
def test_accumulated_and_edited_gradients_are_clipped(device, clip):
    def run(model, _):
        optimizer, norms = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False), []
        for step in range(3):
            for batch in range(1 + step % 2):
                loss_of(model, 2 * step + batch).backward()
            model[1].weight.grad[::2] = 0.01
            model[3].weight.grad.mul_(3.0)
            model[5].weight.grad.zero_()
            norms.append(clip(model, 0.1))
            optimizer.step()
            optimizer.zero_grad(set_to_none=step != 0)
        assert min(norms) > 1
        return norms

    assert_like_plain(device, mlp, run)


@pytest.mark.parametrize("clip", [swt.clip_grad_norm_, clip_by_torch])
def test_a_clipped_step_waits_for_the_device_once_and_not_for_each_gradient(device, clip):
    model, twin = swt.offload(mlp(layers=5), context=tight(device)), mlp(layers=5)
    optimizer, batch = adamw(model.parameters()), tokens().to(device)
    with Waits(device) as waits:
        model(batch).square().sum().backward()
    assert waits.count <= (device.type == "cuda")  # The gradient of PyTorch's embedding may.
    with Waits(device) as waits:
        clip(model, 0.1)
        optimizer.step()
    assert waits.count == 1
    twin(tokens()).square().sum().backward()
    clip_by_torch(twin, 0.1)
    adamw(twin.parameters(), torch.optim.AdamW).step()
    torch.testing.assert_close(weights(model), weights(twin), rtol=1e-4, atol=1e-5)


def test_gradients_do_not_return_to_the_device_for_their_norm(device):
    budgets, moved = tight(device, auto_offload=False), []
    model = swt.offload(mlp(), context=budgets)
    for _ in range(2):
        loss_of(model).backward()
        before = budgets.stats()["bytes_to_device"]
        norm = swt.clip_grad_norm_(model, 0.1)
        moved.append((budgets.stats()["bytes_to_device"] - before, norm.item()))
        model.zero_grad()
    assert moved[0][0] > 0
    assert moved[1] == (0, moved[0][1])


def test_a_gradient_that_is_not_finite_stays_so_when_pytorch_clips_it(device):
    model = swt.offload(nn.Linear(2, 2), context=tight(device))
    (model(torch.ones(2, device=device)).sum() * torch.nan).backward()
    clip_by_torch(model, 1.0)
    adamw(model.parameters()).step()
    assert model.weight.isnan().all()


@pytest.mark.parametrize("unscales", [False, True])
def test_a_grad_scaler_skips_a_step_that_overflows(device, unscales):
    def run(model, make):
        optimizer, scaler = make(model.parameters()), torch.amp.GradScaler(device.type)
        for step, factor in enumerate([torch.inf, 1]):
            scaler.scale(loss_of(model, step) * factor).backward()
            if unscales:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert scaler.get_scale() == 32768
        assert {float(state["step"]) for state in optimizer.state.values()} == {1}

    assert_like_plain(device, mlp, run)


@pytest.mark.ascend
def test_a_step_on_a_late_stream_stores_the_finished_values(device):
    def run(model, make):
        optimizer, losses = make(model.parameters()), []
        for step in range(3):
            with contextlib.nullcontext() if step == 1 else side_stream(device):
                losses += train(model, optimizer, 1, step)
        return losses

    assert_like_plain(device, mlp, run)


class Branching(nn.Module):
    """What it saves on a side stream is made on the outer one, and freed there before the two meet.

    In plain PyTorch the graph would keep it. Each stream also saves its own half of one tensor.
    """

    def __init__(self, forks):
        super().__init__()
        torch.manual_seed(0)
        self.forks = forks
        self.first, self.second = nn.Linear(256, 256), nn.Linear(256, 256)
        self.rest = mlp()

    def forward(self, batch):
        device, hidden = batch.device, self.rest[0](batch)
        streams = runtime(device)
        outer = streams.current_stream(device)
        side = streams.Stream(device) if self.forks else outer
        inner, constant = hidden * 2, hidden.detach() * 3
        halves = hidden.new_ones(*batch.shape, 512)
        side.wait_stream(outer)
        with streams.stream(side):
            delay(device)
            branch = self.first(inner)
            gate = self.second(constant)
            halves[..., 256:].add_(1)
        del inner, constant
        hidden = self.rest[1:3](hidden * 5 * 7 * halves[..., :256])
        with streams.stream(side):
            gate = gate * halves[..., 256:]
        outer.wait_stream(side)
        for each in (branch, gate):
            each.record_stream(outer)
        return self.rest[3:](hidden + branch + gate)


@pytest.mark.parametrize("settings", [TIGHT, ROOMY])
def test_a_side_streams_activations_are_copied_before_their_memory_is_reused(device, settings):
    model = swt.offload(Branching(forks=True), context=context(device, **settings))
    plain = Branching(forks=False).to(device)
    for each in (model, plain):
        loss_of(each).backward()
    assert_same_bits(gradients(model), gradients(plain))


def test_neither_a_pass_nor_a_step_is_captured_in_a_graph(device):
    model, values = swt.offload(nn.Linear(2, 2), context=tight(device)), torch.ones(2).to(device)
    optimizer, before = adamw(model.parameters()), weights(model)
    model(values).sum().backward()
    for call in (lambda: model(values), optimizer.step):
        with capturing(device), pytest.raises(RuntimeError, match="cannot be captured"):
            call()
    assert_same_bits(weights(model), before)
    assert not optimizer.state_dict()["state"]


def test_a_model_is_never_on_the_device_as_a_whole(device):
    model, budgets = mlp(layers=12), tight(device)
    size = sum(parameter.nbytes for parameter in model.parameters())
    runtime(device).reset_peak_memory_stats(device)
    nn.Linear(8, 8).to(device)(torch.ones(8, 8, device=device)).sum().backward()
    # With the workspaces of cuBLAS and cuBLASLt, whether PyTorch keeps them or not.
    before = runtime(device).max_memory_allocated(device)
    train(swt.offload(model, context=budgets), adamw(model.parameters()), 1)
    model.half().state_dict()["1.weight"].cpu()
    outside = runtime(device).max_memory_allocated(device) - before
    assert outside + budgets.stats()["device_peak_bytes"] < size / 2


def test_operators_use_pytorchs_cache_where_that_has_the_rest_of_the_device(device, monkeypatch):
    if device.type != "sim":
        pytest.skip("only the double can be filled at no cost")
    values = swt.offload(nn.ParameterList([torch.ones(1)]), context=context(device))[0]
    cached = [torch.ones(2**20, device=device) for _ in range(2)] + [values + 1, values + 1]
    source = cached.pop(0)
    del cached
    monkeypatch.setenv("CUDA_DOUBLE_FAIL", "cuMemAlloc_v2=2")
    values.data = source
    assert values.data.add_(1).sum().item() == 2**21


def test_a_table_and_offloaded_layers_share_the_devices_budget(device):
    def run(**settings):
        torch.manual_seed(0)
        budgets = context(device, **settings)
        table = swt.Embedding(256, optimizer=sw.Adagrad(lr=0.1), context=budgets)
        model = swt.offload(nn.Sequential(table, *mlp()[1:]), context=budgets)
        optimizers, seen = (swt.SparseOptimizer(model), adamw(model.parameters())), []
        for step in range(3):
            loss_of(model, step).backward()
            seen.append(swt.clip_grad_norm_(model, 0.01))
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        stats = budgets.stats()
        assert stats["device_peak_bytes"] <= stats["device_budget_bytes"]
        return (seen, weights(model)), table.table.digest()

    small, large = run(device_mem_size="1MB", offload_cpu_size="4MB"), run(**ROOMY)
    assert_same_bits(small[0], large[0])
    assert small[1] == large[1]


@pytest.mark.ascend
def test_bytes_in_an_internal_format_are_never_taken_for_the_elements(device, monkeypatch):
    if device.type != "npu":
        pytest.skip("only Ascend has such formats")
    monkeypatch.setattr(sys.modules["torch_npu"], "get_npu_format", lambda _: 29)
    model, twin, budgets = mlp(), mlp().to(device), tight(device)
    loss = loss_of(swt.offload(model, context=budgets))
    assert budgets.stats()["tensor_bytes"] == sum(p.nbytes for p in model.parameters())
    loss.backward()
    assert budgets.stats()["bytes_from_device"] == 0
    loss_of(twin).backward()
    assert_same_bits(gradients(model), gradients(twin))
    with pytest.raises(TypeError, match="allow_internal_format"):
        swt.AdamW(twin.parameters(), context=budgets)


def test_the_manuals_code_for_a_device_trains(device):
    results = []
    for block in blocks("offload.md", "py"):
        names = {"sw": sw, "swt": swt, "model": mlp(layers=1), "device": device}
        exec(block.replace("GB", "MB").replace(".cuda()", ".to(device)"), names)
        results.append(train(names["model"], names["optimizer"]))
    assert_same_bits(*results)
