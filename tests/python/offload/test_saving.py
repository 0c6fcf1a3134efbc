"""`swt.save` and `swt.load` of offloaded models."""

import copy
import gc
import os
import shutil
import types

import pytest
import torch
from tests.python.core.support import descriptors
from tests.python.offload.support import (
    ROOMY,
    TINY,
    adamw,
    assert_same_bits,
    context,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn

import stepwell as sw
import stepwell.torch as swt


def scrambled(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    return model


def start(budget, kind=swt.AdamW, dtype=torch.float32, model=None):
    """A model with a tied head, and an optimizer with two groups."""
    model = (model or mlp(layers=2)).to(dtype)
    model[-1].weight = model[0].weight
    model.register_buffer("seen", torch.randint(1000, (3,)))
    if budget:
        swt.offload(model, context=context(budget))
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == 2]},
        {"params": [p for p in model.parameters() if p.dim() == 1], "lr": 0.1},
    ]
    return model, adamw(groups, kind)


def everything(model, optimizer):
    state = optimizer.state_dict()["state"]
    own = {f"{n}.{key}": t.clone() for n, each in state.items() for key, t in each.items()}
    return {**weights(model), **own, "seen": model.seen.clone()}


def is_offloaded(tensor):
    return type(tensor) not in (torch.Tensor, nn.Parameter)


def files_of(folder):
    return {path.name: path.stat().st_size for path in folder.glob("*.safetensors")}


@pytest.mark.parametrize(
    ("before", "after", "kind", "dtype"),
    [
        (TINY, ROOMY, swt.AdamW, torch.bfloat16),
        (ROOMY, TINY, swt.AdamW, torch.float32),
        (None, TINY, swt.AdamW, torch.bfloat16),
        (TINY, None, swt.AdamW, torch.float32),
        (TINY, None, torch.optim.AdamW, torch.float32),
        (None, TINY, torch.optim.RMSprop, torch.float32),
    ],
)
def test_a_run_resumes_bit_for_bit_offloaded_or_not(tmp_path, before, after, kind, dtype):
    model, optimizer = start(before, kind, dtype)
    train(model, optimizer, 2)
    optimizer.param_groups[0]["lr"] = 0.003
    swt.save(tmp_path, model, optimizer, extra={"step": 2})
    resumed = start(after, kind, dtype, scrambled(mlp(layers=2)))
    assert swt.load(tmp_path, *resumed) == {"step": 2}
    assert_same_bits(everything(*resumed), everything(model, optimizer))
    assert train(*resumed, 2, first=2) == train(model, optimizer, 2, first=2)
    assert_same_bits(everything(*resumed), everything(model, optimizer))
    assert resumed[0][-1].weight is resumed[0][0].weight
    assert {is_offloaded(p) for p in resumed[0].parameters()} == {after is not None}


@pytest.mark.parametrize("kinds", [(swt.AdamW, torch.optim.AdamW), (torch.optim.AdamW, swt.AdamW)])
def test_the_two_adamws_take_each_others_state(tmp_path, kinds):
    first, second = (start(TINY if kind is swt.AdamW else None, kind) for kind in kinds)
    train(*first, 2)
    swt.save(tmp_path, *first)
    swt.load(tmp_path, *second)
    assert_same_bits(everything(*second), everything(*first))
    torch.testing.assert_close(train(*second, 2, first=2), train(*first, 2, first=2))


def test_what_a_hook_keeps_beside_adamws_state_is_resumed(tmp_path):
    saved, resumed = start(TINY), start(TINY)
    train(*saved, 1)
    saved[1].state[saved[0][0].weight]["visits"] = torch.arange(3.0)
    swt.save(tmp_path, *saved)
    swt.load(tmp_path, *resumed)
    assert_same_bits(everything(*resumed), everything(*saved))


@pytest.mark.parametrize("budget", [None, TINY])
def test_values_take_the_types_of_the_model(tmp_path, budget):
    model = swt.offload(mlp(layers=1, width=640), context=context(ROOMY))
    swt.save(tmp_path, model)
    narrow = scrambled(mlp(layers=1, width=640)).bfloat16()
    swt.load(tmp_path, swt.offload(narrow, context=context("2MB")) if budget else narrow)
    assert_same_bits(weights(narrow), weights(mlp(layers=1, width=640).bfloat16()))


def test_a_run_rolls_back_with_no_room_for_a_second_copy(tmp_path):
    model = mlp()
    size = sum(p.nbytes for p in model.parameters())
    swt.offload(model, context=context(offload_disk_size=int(4.5 * size)))
    optimizer = adamw(model.parameters())
    train(model, optimizer, 1)
    swt.save(tmp_path, model, optimizer)
    losses = train(model, optimizer, 2, first=1)
    swt.load(tmp_path, model, optimizer)
    assert train(model, optimizer, 2, first=1) == losses


def test_tables_and_offloaded_layers_share_one_checkpoint(tmp_path):
    def make(seed):
        torch.manual_seed(seed)
        shared = context("4MB")
        model = scrambled(mlp(layers=1))
        model[0] = swt.Embedding(256, optimizer=sw.Adagrad(lr=0.1), context=shared)
        swt.offload(model, context=shared)
        return model, [swt.SparseOptimizer(model), adamw(model.parameters())]

    def step(model, optimizers, seed):
        model(tokens(seed)).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    first, second = make(1), make(2)
    step(*first, 0)
    swt.save(tmp_path, *first)
    swt.load(tmp_path, *second)
    for run in (first, second):
        step(*run, 1)
    assert second[0][0].table.digest() == first[0][0].table.digest()
    assert_same_bits(weights(second[0]), weights(first[0]))


@pytest.mark.parametrize("budget", [None, TINY])
def test_tied_weights_are_stored_once(tmp_path, budget):
    model, _ = start(budget)
    swt.save(tmp_path, model)
    size = sum(p.nbytes for p in model.parameters())
    assert size < sum(files_of(tmp_path).values()) < size + model[0].weight.nbytes / 4
    untied = scrambled(mlp(layers=2))
    untied.register_buffer("seen", torch.zeros(3, dtype=torch.int64))
    swt.load(tmp_path, untied)
    assert_same_bits(untied[-1].weight, model[0].weight.clone())


def test_offloaded_tensors_in_extra_come_back_offloaded(tmp_path):
    model, _ = start(TINY)
    average = copy.deepcopy(model)
    extra = {"average": average.state_dict(), "view": model[1].weight.T[:5], "plain": torch.ones(2)}
    swt.save(tmp_path, model, extra=extra)
    loaded = swt.load(tmp_path, model)
    assert_same_bits(loaded, extra)
    assert is_offloaded(loaded["average"]["1.weight"]) and not is_offloaded(loaded["plain"])


@pytest.mark.parametrize(("frozen_layers", "moves"), [(3, False), (1, True)])
def test_increments_leave_frozen_weights_where_they_are(tmp_path, frozen_layers, moves):
    def make():
        model = swt.offload(mlp(layers=3), context=context())
        model[: 2 * frozen_layers].requires_grad_(False)
        return model, adamw(model.parameters())

    def new_bytes(run, step):
        train(*run, 1, first=step)
        before = files_of(tmp_path)
        swt.save(tmp_path, *run, incremental=True)
        return sum(size for name, size in files_of(tmp_path).items() if name not in before)

    run = make()
    frozen = sum(p.nbytes for p in run[0].parameters() if not p.requires_grad)
    trained = 3 * sum(p.nbytes for p in run[0].parameters() if p.requires_grad)
    expected = [trained + frozen, trained + frozen * moves, trained]
    assert [new_bytes(run, step) for step in range(3)] == pytest.approx(expected, abs=65536)
    resumed = make()
    swt.load(tmp_path, *resumed)
    assert new_bytes(resumed, 3) == pytest.approx(trained, abs=65536)
    train(*run, 1, first=3)
    plain = mlp(layers=3)
    swt.load(tmp_path, plain)
    assert_same_bits(weights(plain), weights(run[0]))


def wider():
    return start(TINY, model=mlp(layers=2, width=264))


def reordered():
    model, optimizer = start(TINY)
    optimizer.param_groups[0]["params"].reverse()
    return model, optimizer


def tied_further():
    model = mlp(layers=2)
    model[3].weight = model[1].weight
    return start(TINY, model=model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (wider, r"shape of 0\.weight is \(256, 256\)"),
        (reordered, r"parameter 0 of AdamW is 0\.weight .* 3\.weight here"),
        (tied_further, r"3\.weight is unlike 1\.weight .* tied to it here"),
        (lambda: start(TINY, model=mlp(layers=1)), r"lacks \['5\.bias'"),
        (lambda: start(TINY, torch.optim.Adam), "optimizers.*AdamW.*Adam"),
    ],
)
def test_a_mismatch_names_itself_and_changes_nothing(tmp_path, make, message):
    saved, run = start(TINY), make()
    train(*saved, 2)
    train(*run, 1)
    swt.save(tmp_path, *saved)
    before = everything(*run)
    with pytest.raises(ValueError, match=message):
        swt.load(tmp_path, *run)
    assert_same_bits(everything(*run), before)


def test_a_tensor_that_torchrec_has_sharded_is_refused_by_name(tmp_path):
    model = nn.Linear(2, 2)
    sharded = types.SimpleNamespace(local_shards=list)
    model.register_state_dict_post_hook(lambda _, state, *__: state.update(weight=sharded))
    with pytest.raises(ValueError, match="weight is spread over ranks, as by TorchRec"):
        swt.save(tmp_path, model)


def test_amsgrad_state_is_refused_before_anything_changes(tmp_path):
    saved = mlp(layers=1)
    swt.save(tmp_path, saved, torch.optim.AdamW(saved.parameters(), amsgrad=True))
    model = swt.offload(scrambled(mlp(layers=1)), context=context())
    before = weights(model)
    with pytest.raises(ValueError, match="amsgrad"):
        swt.load(tmp_path, model, adamw(model.parameters()))
    assert_same_bits(weights(model), before)


def test_damage_in_any_file_changes_nothing(tmp_path):
    run = start(TINY)
    train(*run, 1)
    swt.save(tmp_path, *run)
    train(*run, 1, first=1)
    before = everything(*run)
    assert len(files_of(tmp_path)) == 2
    for path in tmp_path.glob("*.safetensors"):
        whole = path.read_bytes()
        at = len(whole) * 3 // 4
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(sw.CorruptError, match=path.name):
            swt.load(tmp_path, *run)
        assert_same_bits(everything(*run), before)
        path.write_bytes(whole)


def test_a_budget_too_small_for_the_state_changes_nothing_and_keeps_no_share(tmp_path):
    saved = mlp()
    optimizer = adamw(saved.parameters(), torch.optim.AdamW)
    train(saved, optimizer, 1)
    swt.save(tmp_path, saved, optimizer)
    size = sum(p.nbytes for p in saved.parameters())
    budgets = context(offload_disk_size=2 * size)
    model = swt.offload(mlp(), context=budgets)
    with pytest.raises(sw.BudgetError, match="offload_disk_size") as raised:
        swt.load(tmp_path, model, adamw(model.parameters()))
    assert_same_bits(weights(model), weights(mlp()))
    sw.Tensor.empty(size * 3 // 4, "uint8", context=budgets)
    assert raised.value.__traceback__ is not None


def test_200_rounds_of_save_and_delete_keep_no_descriptor_or_space(tmp_path):
    budgets = context(offload_path=tmp_path / "swap")
    model = swt.offload(mlp(layers=0, width=8), context=budgets)
    optimizer = adamw(model.parameters())
    train(model, optimizer, 1)

    def one_round(number):
        swt.save(tmp_path / "saved", model, optimizer)
        if number % 20 == 0:
            swt.load(tmp_path / "saved", model, optimizer)
            swt.save_weights(tmp_path / "saved", model, max_shard_size="8KB")
        shutil.rmtree(tmp_path / "saved")
        stats = budgets.stats()
        return descriptors(), stats["disk_bytes"], stats["host_bytes"], os.listdir(tmp_path)

    gc.collect()  # What earlier tests have left would close its descriptors midway.
    first = one_round(0)
    assert [one_round(number) for number in range(1, 200)] == [first] * 199
