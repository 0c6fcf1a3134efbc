"""Unmodified models train as in plain PyTorch, and with the same bits at any budget."""

import copy
import functools

import pytest
import torch
from tests.python.offload.support import (
    ROOMY,
    TINY,
    VOCABULARY,
    WIDTH,
    adamw,
    assert_like_plain,
    assert_same_bits,
    context,
    encoder,
    gpt2,
    llama,
    loss_of,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn

import stepwell as sw
import stepwell.torch as swt


def clip_by_torch(model, max_norm, **options):
    return nn.utils.clip_grad_norm_(model.parameters(), max_norm, **options)


def is_plain(model):
    return all(type(parameter) is nn.Parameter for parameter in model.parameters())


def trains(model, make):
    return train(model, make(model.parameters()))


class Recurrent(nn.Module):
    """An LSTM keeps weak references to its weights."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, padding_idx=3)
        self.convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(WIDTH, WIDTH, 3, 1, 1))
        self.norm = nn.BatchNorm1d(WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, 2, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, batch):
        mixed = self.norm(self.convolution(self.embedding(batch).transpose(1, 2)))
        return self.head(self.lstm(mixed.transpose(1, 2))[0])


@pytest.mark.parametrize(
    "build", [llama, functools.partial(llama, tied=False), gpt2, encoder, Recurrent]
)
def test_a_model_trains_and_is_evaluated(build):
    def run(model, make):
        losses = trains(model, make)
        model.eval()
        with torch.no_grad():
            losses.append(loss_of(model).item())
        with torch.inference_mode():
            losses.append(loss_of(model).item())
        return losses

    assert_like_plain(build, run)


@pytest.mark.parametrize("build", [llama, gpt2])
def test_generate_gives_the_same_tokens(build):
    def run(model, _):
        prompt = {"inputs": tokens(shape=(2, 4)), "max_new_tokens": 4, "pad_token_id": 0}
        model.eval()
        greedy = model.generate(**prompt, return_dict_in_generate=True, output_logits=True)
        with torch.inference_mode():
            beams = model.generate(**prompt, num_beams=2)
        return greedy.sequences, greedy.logits, beams, model.generate(**prompt, do_sample=True)

    assert_like_plain(build, run)


def test_tied_weights_stay_one_object_and_are_stored_once():
    model, budgets = llama(), context()
    before = list(model.parameters())
    swt.offload(model, context=budgets)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert all(a is b for a, b in zip(model.parameters(), before, strict=True))
    size = sum(parameter.nbytes for parameter in before)
    assert budgets.stats()["tensor_bytes"] == size
    loss_of(model).backward()
    assert budgets.stats()["tensor_bytes"] == 2 * size


def test_frozen_and_unused_parameters_neither_move_nor_get_state():
    def build():
        model = llama()
        model.unused = nn.Linear(8, 8)
        model.model.layers[0].requires_grad_(False)
        return model

    def run(model, make):
        optimizer, before = make(model.parameters()), weights(model)
        losses = train(model, optimizer, 2)
        for name, parameter in model.named_parameters():
            rests = name.startswith(("unused", "model.layers.0"))
            assert torch.equal(parameter, before[name]) == rests
            assert (parameter not in optimizer.state) == rests
        model.requires_grad_(True)
        return losses + train(model, optimizer, 2)

    assert_like_plain(build, run)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("build", "reentrant"), [(llama, False), (gpt2, False), (gpt2, True)])
def test_gradient_checkpointing_keeps_the_results_and_saves_less(build, reentrant):
    def run(model, make):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return train(model, make(model.parameters()), 2)

    def saved_bytes(model):
        budgets = context()
        swt.offload(model, context=budgets)
        before, loss = budgets.stats()["tensor_bytes"], loss_of(model)
        assert loss.requires_grad
        return budgets.stats()["tensor_bytes"] - before

    assert_like_plain(build, run)
    model = build()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert 0 < saved_bytes(model) < saved_bytes(build()) / 2


@pytest.mark.parametrize(
    ("clip", "set_to_none"), [(swt.clip_grad_norm_, True), (clip_by_torch, False)]
)
def test_four_accumulated_batches_are_clipped_with_one_parameter_unused(clip, set_to_none):
    def build():
        model = llama()
        model.unused = nn.Linear(8, 8)
        return model

    def run(model, make):
        optimizer, norms = make(model.parameters()), []
        for step in range(2):
            for batch in range(4):
                loss_of(model, 4 * step + batch).backward()
            norms.append((clip_by_torch if is_plain(model) else clip)(model, 1.0))
            optimizer.step()
            optimizer.zero_grad(set_to_none)
        assert min(norms) > 2
        return norms

    assert_like_plain(build, run)


@pytest.mark.parametrize("norm_type", [1, 2, "inf"])
def test_the_norm_is_that_of_gradients_as_they_were_last_edited(norm_type):
    def run(model, make):
        clip = clip_by_torch if is_plain(model) else swt.clip_grad_norm_
        optimizer, seen = make(model.parameters()), []
        first, second, third, fourth = (model[i].weight for i in (1, 3, 5, 7))
        first.register_hook(lambda gradient: gradient.clamp(-1e-4, 1e-4))
        second.register_post_accumulate_grad_hook(lambda p: nn.utils.clip_grad_value_(p, 1e-4))
        for step in range(3):
            loss_of(model, step).backward()
            third.grad[::2] = 0.01
            fourth.grad.data.mul_(3.0).mul_(0.7)
            model[-1].weight.grad = model[-1].weight.grad / 2
            seen += [clip(model, 0.005, norm_type=norm_type) for _ in range(2)]
            seen.append(model[0].weight.grad.clone())
            optimizer.step()
            optimizer.zero_grad()
        return seen

    assert_like_plain(mlp, run, rtol=1e-4, atol=1e-6)


def test_hooks_and_gradients_and_an_optimizer_from_before_offloading_stay():
    results = []
    for offloads in (False, True):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        model[1].weight.register_hook(lambda gradient: gradient * 100)
        loss_of(model, 9).backward()
        if offloads:
            swt.offload(model, context=context())
        results.append((train(model, optimizer), weights(model)))
    assert_same_bits(*results)


@pytest.mark.parametrize("schedule", ["cosine", "one_cycle"])
def test_parameter_groups_follow_a_scheduler(schedule):
    def run(model, make):
        matrices = [p for p in model.parameters() if p.dim() > 1]
        rest = [p for p in model.parameters() if p.dim() == 1]
        optimizer = make([{"params": matrices, "weight_decay": 0.5}])
        optimizer.add_param_group({"params": rest, "lr": 0.1, "maximize": True, "weight_decay": 0})
        schedulers = torch.optim.lr_scheduler
        scheduler = (
            schedulers.CosineAnnealingLR(optimizer, 4)
            if schedule == "cosine"
            else schedulers.OneCycleLR(optimizer, [1e-2, 1e-3], total_steps=5)
        )
        for step in range(3):
            train(model, optimizer, 1, step)
            scheduler.step()
        return scheduler.get_last_lr()

    assert_like_plain(mlp, run)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "fused": True}),
        ("AdamW", {}),
        ("AdamW", {"foreach": True}),
        ("AdamW", {"fused": True}),
        ("Adagrad", {}),
        ("RMSprop", {}),
        ("Adafactor", {}),
    ],
)
def test_pytorchs_optimizers_update_offloaded_parameters(name, options):
    def run(model, _):
        return train(model, getattr(torch.optim, name)(model.parameters(), lr=1e-3, **options), 2)

    assert_like_plain(mlp, run, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_model_trains_with_the_same_bits_and_near_float32(dtype):
    results = []
    for budget in (TINY, ROOMY):
        model = swt.offload(llama().to(dtype), context=context(budget))
        results.append((trains(model, adamw), weights(model)))
        assert {parameter.dtype for parameter in model.parameters()} == {dtype}
    assert_same_bits(*results)
    exact = trains(llama(), functools.partial(adamw, kind=torch.optim.AdamW))
    torch.testing.assert_close(results[0][0], exact, rtol=0, atol=0.02)


def test_autocast_gives_plain_pytorchs_gradients():
    def run(model, _):
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        return loss, [parameter.grad.clone() for parameter in model.parameters()]

    assert_like_plain(llama, run, rtol=0, atol=0)


@pytest.mark.parametrize("unscales", [False, True])
def test_a_grad_scaler_skips_a_step_that_overflows(unscales):
    def run(model, make):
        optimizer, scaler, scales = make(model.parameters()), torch.amp.GradScaler("cpu"), []
        for step, factor in enumerate([1, torch.inf, 1]):
            scaler.scale(loss_of(model, step) * factor).backward()
            if unscales:
                scaler.unscale_(optimizer)
                (clip_by_torch if is_plain(model) else swt.clip_grad_norm_)(model, 0.01)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            scales.append(scaler.get_scale())
        assert scales == [65536, 32768, 32768]
        return scales

    assert_like_plain(mlp, run)


def test_a_grad_scaler_saves_float16_gradients_from_vanishing():
    def change(dtype, scaled):
        model = swt.offload(mlp(layers=1).to(dtype), context=context())
        optimizer = swt.AdamW(model.parameters())
        scaler = torch.amp.GradScaler("cpu", 2.0**20, enabled=scaled)
        scaler.scale(loss_of(model) * 1e-7).backward()
        scaler.step(optimizer)
        return optimizer.state[model[1].weight]["exp_avg"].clone()

    exact = change(torch.float32, False)
    assert (change(torch.float16, True) - exact).norm() < exact.norm() / 100
    assert (change(torch.float16, False) - exact).norm() > exact.norm() / 2


def test_graphs_may_be_kept_and_differentiated_again():
    def run(model, _):
        loss = loss_of(model)
        loss.backward(retain_graph=True)
        gradients = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
        sum(gradient.square().sum() for gradient in gradients).backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    assert_like_plain(mlp, run, rtol=0, atol=0)


@pytest.mark.parametrize("last", [False, True])
def test_what_an_operator_fills_after_saving_it_is_saved_filled(last):
    def build():
        model = mlp()
        return model.insert(len(model) if last else 2, nn.RReLU())

    def run(model, _):
        loss_of(model).backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    assert_like_plain(build, run, rtol=0, atol=0)


def test_changing_a_weight_before_its_backward_pass_is_an_error():
    model = swt.offload(mlp(), context=context())
    optimizer = adamw(model.parameters())
    loss_of(model).backward()
    loss = loss_of(model)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_moving_average_and_a_frozen_teacher_share_the_budget():
    def run(model, make):
        teacher = copy.deepcopy(model).requires_grad_(False)
        average = torch.optim.swa_utils.AveragedModel(
            model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.5)
        )
        optimizer = make(model.parameters())
        for step in range(3):
            (model(tokens(step)) - teacher(tokens(step + 1))).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            average.update_parameters(model)
        return weights(teacher), weights(average)

    assert_like_plain(mlp, run)


def test_tables_and_offloaded_layers_train_under_one_budget():
    rows = torch.randn(20_000, 64)

    def run(budgets):
        torch.manual_seed(0)
        dense = [nn.Linear(64, 256), *mlp()[1:]]
        if budgets:
            bags = swt.EmbeddingBag.from_pretrained(
                rows, freeze=False, mode="sum", optimizer=sw.SGD(lr=0.5), context=budgets
            )
            model = swt.offload(nn.Sequential(bags, *dense), context=budgets)
            optimizers = [swt.SparseOptimizer(model), adamw(model.parameters())]
        else:
            bags = nn.EmbeddingBag.from_pretrained(rows.clone(), freeze=False, mode="sum")
            model = nn.Sequential(bags, *dense)
            optimizers = [
                torch.optim.SGD(bags.parameters(), lr=0.5),
                adamw(model[1:].parameters(), torch.optim.AdamW),
            ]
        norms = []
        for step in range(4):
            torch.manual_seed(step)
            model(torch.randint(len(rows), (128, 4))).square().sum().backward()
            norms.append((swt.clip_grad_norm_ if budgets else clip_by_torch)(model, 1.0))
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        table = torch.from_numpy(bags.table.get(range(len(rows)))) if budgets else bags.weight
        return norms, table.detach() - rows, list(weights(model[1:]).values())

    small = context("3MB")
    results = run(small)
    assert_same_bits(results, run(context(ROOMY)))
    torch.testing.assert_close(results, run(None), rtol=1e-4, atol=1e-5)
    assert results[1].abs().max() > 1e-4
    assert small.stats()["host_peak_bytes"] <= 3 * 2**20 < small.stats()["disk_peak_bytes"] / 2
