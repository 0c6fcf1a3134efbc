"""Saves of offloaded models, seen from outside: memory, kills, and ranks."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from tests.python.distributed.team import Team, in_new_process, rank
from tests.python.offload.support import (
    MIB,
    adamw,
    assert_same_bits,
    context,
    llama,
    memory,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn

import stepwell as sw
import stepwell.torch as swt

STEPS = 6


def go_through_every_call(folder, layers, width):
    def meta(dtype):
        with torch.device("meta"):
            return nn.Sequential(*(nn.Linear(width, width, False) for _ in range(layers))).to(dtype)

    budgets = context("16MB")
    model = meta(torch.bfloat16)
    for number, layer in enumerate(model):
        nn.init.constant_(layer.to_empty(device="cpu").weight, number)
        swt.offload(layer, context=budgets)
    swt.save_weights(folder / "weights", model, max_shard_size="20MB")
    model = swt.offload(meta(torch.float32), context=budgets, weights=folder / "weights")
    optimizer = swt.AdamW(model.parameters(), lr=0)
    ones = torch.ones(width, width)
    for parameter in model.parameters():
        parameter.grad = ones
    optimizer.step()
    swt.save(folder / "run", model, optimizer)
    model = swt.offload(meta(torch.float32), context=budgets, weights=folder / "run")
    optimizer = swt.AdamW(model.parameters())
    swt.load(folder / "run", model, optimizer)
    last = model[-1].weight
    assert last[-1, -1] == layers - 1
    assert optimizer.state[last]["exp_avg"][-1, -1].item() == pytest.approx(0.1)


def measure_peak(folder):
    go_through_every_call(folder, 2, 8)  # For the code and whatever it imports.
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    go_through_every_call(folder, 64, 512)
    (folder / "growth").write_text(str(memory("VmHWM") - before))


def test_64_mib_of_weights_and_their_state_pass_through_a_16_mib_budget(tmp_path):
    assert in_new_process(measure_peak, tmp_path) == 0
    assert 8 * MIB < int((tmp_path / "growth").read_text()) < (16 + 12) * MIB
    shutil.rmtree(tmp_path / "run")


def die_at_a_new_file(folder):
    """Signal handlers run within a save, once it has written a few megabytes."""
    before = set(os.listdir(folder))

    def look(*_):
        if set(os.listdir(folder)) - before:
            os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 2e-4)


def resume(folder, last_step, killed_in=None):
    torch.set_num_threads(1)
    model = swt.offload(mlp(width=512), context=context("4MB", offload_path=folder / "swap"))
    optimizer = adamw(model.parameters())
    first = swt.load(folder / "run", model, optimizer) if (folder / "run").exists() else 0
    for step in range(first, last_step):
        train(model, optimizer, 1, first=step)
        if step == killed_in:
            die_at_a_new_file(folder / "run")
        swt.save(folder / "run", model, optimizer, incremental=True, extra=step + 1)
    return first, model


def test_of_three_runs_in_one_folder_the_second_is_killed_within_a_save(tmp_path):
    resume(tmp_path, 1)
    files = len(os.listdir(tmp_path / "run"))
    assert in_new_process(resume, tmp_path, 4, 2) == -signal.SIGKILL
    assert len(os.listdir(tmp_path / "run")) > files
    assert os.listdir(tmp_path / "swap") == []
    shutil.rmtree(tmp_path / "swap")
    first, model = resume(tmp_path, 4)
    assert first == 2
    plain = mlp(width=512)
    train(plain, adamw(plain.parameters()), 4)
    assert_same_bits(weights(model), weights(plain))
    assert len(os.listdir(tmp_path / "run")) == files
    assert os.listdir(tmp_path / "swap") == []


def fine_tune(folder, budget, killed_after=None):
    transformers = pytest.importorskip("transformers")
    torch.set_num_threads(1)
    config = transformers.LlamaConfig.from_pretrained(folder / "base")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
    swt.offload(model, context=context(budget), weights=folder / "base")
    optimizer = adamw(model.parameters())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    if (folder / "run").exists():
        scheduler.load_state_dict(swt.load(folder / "run", model, optimizer))
    for step in range(scheduler.last_epoch, STEPS):
        train(model, optimizer, 1, first=step)
        scheduler.step()
        if step == killed_after:
            os.kill(os.getpid(), signal.SIGKILL)
        if step % 2:
            swt.save(
                folder / "run", model, optimizer, incremental=True, extra=scheduler.state_dict()
            )
    swt.save_weights(folder / "tuned", model, max_shard_size="300KB")


def test_a_killed_run_ends_on_the_same_weights_and_from_pretrained_opens_them(tmp_path):
    llama().save_pretrained(tmp_path / "base")
    assert in_new_process(fine_tune, tmp_path, "1MB", 4) == -signal.SIGKILL
    assert (tmp_path / "run").exists()
    fine_tune(tmp_path, "2MB")
    plain = llama().bfloat16()
    optimizer = adamw(plain.parameters())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(STEPS):
        train(plain, optimizer, 1, first=step)
        scheduler.step()
    assert_same_bits(weights(type(plain).from_pretrained(tmp_path / "tuned")), weights(plain))


def make_run(sharded):
    torch.manual_seed(rank())
    model, budgets = mlp(layers=2), context("4MB")
    if sharded is not None:
        model[0] = swt.Embedding(256, sharded=sharded, context=budgets).requires_grad_(False)
        keys = torch.arange(256).numpy()
        own = keys[sw.shard_keys(keys, 2) == rank()]
        model[0].table.put(own, torch.randn(len(own), 256))
    swt.offload(model, context=budgets)
    return model, adamw(model.parameters())


def save_twice_together(folder, sharded):
    model, optimizer = make_run(sharded)
    for step in range(2):
        train(model, optimizer, 1, first=step)
        dist.barrier()
        swt.save(folder / "run", model, optimizer, extra=step)
        dist.barrier()
        swt.save_weights(folder / "weights", model, max_shard_size="300KB")
    with torch.no_grad():
        return model(tokens()).tolist()


def test_two_ranks_save_to_one_path_together_twice_over(tmp_path):
    team = Team(2)
    try:
        for sharded in (True, None):
            folder = tmp_path / str(sharded)
            expected = team.run(save_twice_together, folder, sharded)[0]
            sw.verify(folder / "run")
            model, optimizer = make_run(False if sharded else None)
            assert swt.load(folder / "run", model, optimizer) == 1
            assert model.eval()(tokens()).tolist() == expected
            assert swt.offload(model, weights=folder / "weights")(tokens()).tolist() == expected
    finally:
        team.close()
