"""The budgets hold, come back, and are named when they are too small; the settings have effects."""

import contextlib
import gc
import inspect
import itertools
import re
import sys
import time
from pathlib import Path

import pytest
import torch
from tests.python.core.support import descriptors
from tests.python.distributed.team import result_in_new_process
from tests.python.offload.support import (
    MIB,
    ROOMY,
    adamw,
    assert_same_bits,
    context,
    llama,
    loss_of,
    memory,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn

import stepwell as sw
import stepwell.torch as swt


def accumulate_and_train(model):
    optimizer = adamw(model.parameters())
    for step in range(2):
        for batch in range(2):
            loss_of(model, 2 * step + batch).backward()
        swt.clip_grad_norm_(model, 0.01)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    return weights(model)


def refusal(model, budgets):
    """The settings that the error asks for."""
    with pytest.raises(sw.BudgetError) as error:
        swt.offload(model, context=budgets)
    assert {type(parameter) for parameter in model.parameters()} == {nn.Parameter}
    assert budgets.stats()["tensor_bytes"] == 0
    return dict(re.findall(r"(offload_\w+_size) to at least (\d+ \w+)", str(error.value)))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ({"layers": 1, "width": 1024}, {}),
        ({"layers": 6, "width": 512}, {}),
        ({"layers": 1, "width": 1024}, {"offload_cpu_size": "4MB", "cpu_ratio": 0.5}),
        ({}, {"offload_param": "cpu"}),
        ({}, {"offload_disk_size": 0}),
        ({}, {"offload_disk_size": "512KB"}),
    ],
)
def test_a_model_that_does_not_fit_is_refused_with_sizes_that_suffice(shape, settings):
    settings = {"offload_cpu_size": "1MB", **settings}
    model = mlp(**shape)
    needed = refusal(model, sw.Context(**settings))
    budgets = sw.Context(**settings | needed)
    size = sum(parameter.nbytes for parameter in model.parameters())
    assert (
        budgets.stats()["host_budget_bytes"] < (6 if "offload_disk_size" in settings else 3) * size
    )
    expected = accumulate_and_train(swt.offload(mlp(**shape), context=context(ROOMY)))
    assert_same_bits(accumulate_and_train(swt.offload(model, context=budgets)), expected)
    assert budgets.stats()["host_peak_bytes"] <= budgets.stats()["host_budget_bytes"]


def test_the_refusal_names_the_largest_parameter():
    with pytest.raises(sw.BudgetError, match=r"'1\.weight', has 4,194,304 bytes"):
        swt.offload(mlp(layers=1, width=1024), context=context())


def test_adamw_names_the_size_for_all_of_its_state_and_keeps_none_of_it():
    def first_step(disk):
        budgets = context(offload_disk_size=disk)
        model = swt.offload(mlp(), context=budgets)
        loss_of(model).backward()
        return budgets, adamw(model.parameters())

    budgets, optimizer = first_step("4MB")
    before = budgets.stats()["tensor_bytes"]
    with pytest.raises(sw.BudgetError, match="offload_disk_size to at least") as error:
        optimizer.step()
    assert (budgets.stats()["tensor_bytes"], len(optimizer.state)) == (before, 0)
    first_step(str(error.value).split("at least ")[1])[1].step()


def test_the_size_that_is_named_leaves_room_for_a_table():
    def with_table(**settings):
        budgets = sw.Context(**settings)
        table = sw.Table(16, context=budgets)
        table.get(range(100_000))
        return budgets, table

    model, (budgets, table) = mlp(layers=1, width=1024), with_table(offload_cpu_size="4MB")
    budgets, table = with_table(**refusal(model, budgets))
    accumulate_and_train(swt.offload(model, context=budgets))
    assert len(table) == 100_000


def test_a_layer_still_trains_when_others_hold_the_room_that_it_had():
    budgets = context("2MB")
    model = swt.offload(mlp(layers=1, width=512), context=budgets)
    expected = swt.offload(mlp(layers=1, width=512), context=context(ROOMY))
    with sw.Tensor.empty(MIB // 4, context=budgets).acquire():
        for each in (model, expected):
            accumulate_and_train(each)
            train(each, torch.optim.AdamW(each.parameters(), fused=True), 1)
    assert_same_bits(weights(model), weights(expected))


def test_an_activation_may_be_larger_than_the_budget():
    gradients = []
    for model in (mlp(layers=1), swt.offload(mlp(layers=1), context=context())):
        model(tokens(shape=(64, 32))).square().mean().backward()
        gradients.append([parameter.grad.clone() for parameter in model.parameters()])
    assert_same_bits(*gradients)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_saved_input_moves_though_it_needs_no_gradient(layers):
    budgets, batch = context(), torch.ones(64, 256)
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(layers)))
    swt.offload(model, context=budgets)
    resting = budgets.stats()["tensor_bytes"]
    output = model(batch)
    assert budgets.stats()["tensor_bytes"] - resting == layers * output.nbytes


def test_a_batch_too_large_for_the_disk_is_refused_and_a_smaller_one_trains():
    model = swt.offload(mlp(layers=1), context=context(offload_disk_size="5MB"))
    with pytest.raises(sw.BudgetError, match="offload_disk_size"):
        model(tokens(shape=(128, 32)))
    twin = swt.offload(mlp(layers=1), context=context(ROOMY))
    assert_same_bits(accumulate_and_train(model), accumulate_and_train(twin))


def create_train_and_close(layers, budget, steps):
    with context(budget) as budgets:
        model = nn.Sequential()
        for _ in range(layers):
            swt.offload(model.append(nn.Linear(512, 512)), context=budgets)
        optimizer = swt.AdamW(model.parameters())
        for _ in range(steps):
            model(torch.ones(32, 512)).sum().backward()
            swt.clip_grad_norm_(model, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return budgets.stats()["tensor_bytes"]


def measure():
    torch.set_num_threads(1)
    gc.disable()
    create_train_and_close(2, "4MB", 2)
    gc.collect()
    start = memory("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    size = create_train_and_close(32, "8MB", 1)
    peak, start = memory("VmHWM") - start, memory("VmRSS")
    for _ in range(20):
        create_train_and_close(2, "8MB", 1)
    return {"size": size, "peak": peak, "left": memory("VmRSS") - start}


@pytest.fixture(scope="module")
def measured():
    """How the resident memory of a new process grows."""
    return result_in_new_process(measure)


def test_state_of_eight_times_the_budget_stays_within_it(measured):
    assert measured["size"] * 2 / 3 >= 8 * 8 * MIB
    assert measured["peak"] <= (8 + 8) * MIB


def test_twenty_rounds_of_creating_training_and_closing_leave_no_memory(measured):
    assert measured["left"] <= 4 * MIB


@pytest.fixture
def _no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collector")
def test_a_hundred_forward_passes_without_a_backward_one_leave_nothing():
    budgets = context()
    model = swt.offload(mlp(layers=1), context=budgets)
    resting = budgets.stats()["tensor_bytes"]
    for _ in range(100):
        output = model(tokens(shape=(4, 32)))
        assert budgets.stats()["tensor_bytes"] > resting
        del output
        assert budgets.stats()["tensor_bytes"] == resting
    assert budgets.stats()["disk_peak_bytes"] < 4 * MIB
    del model
    assert (budgets.stats()["tensor_bytes"], budgets.stats()["disk_bytes"]) == (0, 0)


@pytest.mark.usefixtures("_no_collector")
def test_a_dropped_model_and_optimizer_free_their_context():
    before = descriptors()
    model = swt.offload(llama(), context=context())
    train(model, adamw(model.parameters()), 1)
    assert descriptors() > before
    del model
    assert descriptors() == before


def test_a_failed_forward_pass_leaves_no_hooks_or_activations():
    budgets = context()
    model = swt.offload(mlp().append(nn.Unflatten(0, (5, 5))), context=budgets)
    resting = budgets.stats()["tensor_bytes"]
    with pytest.raises(RuntimeError, match="unflatten"):
        loss_of(model)
    loss = loss_of(mlp())
    assert loss.requires_grad
    assert budgets.stats()["tensor_bytes"] == resting
    assert torch.is_autocast_cache_enabled()


def test_ctrl_c_while_a_parameter_is_released_is_not_lost_and_keeps_no_room():
    budgets = context("2MB")
    weight = swt.offload(nn.Linear(512, 512), context=budgets).weight.detach()

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_filename == inspect.getfile(sw.Tensor.read):
            calls[0] -= 1
            if calls[0] == 0:
                raise KeyboardInterrupt

    for first in itertools.count(1):
        calls, interrupted = [first], True
        sys.setprofile(interrupt)
        with contextlib.suppress(KeyboardInterrupt):
            weight.sum()
            interrupted = False
        sys.setprofile(None)
        assert interrupted == (calls[0] == 0)
        with sw.Tensor.empty(MIB // 4, context=budgets).acquire():
            if not interrupted:
                break
    assert first > 1


def steady(work, budget, **settings):
    """How the counters move in a round of `work`, after three others."""
    budgets = context(budget, **settings)
    model = swt.offload(mlp(layers=12), context=budgets)
    optimizer, marks = adamw(model.parameters()), []
    for rounds in (3, 1):
        for _ in range(rounds):
            work(model, optimizer, budgets)
        marks.append(budgets.stats())
    return {k: v - marks[0][k] for k, v in marks[1].items() if not isinstance(v, str)}


def training(model, optimizer, _):
    train(model, optimizer, 1)


def training_with_marks(model, optimizer, budgets):
    train(model, optimizer, 1)
    budgets.step()


def inferring(model, *_):
    with torch.no_grad():
        loss_of(model)


@pytest.mark.parametrize(
    ("work", "budget"), [(training, "8MB"), (training_with_marks, "8MB"), (inferring, "3MB")]
)
def test_auto_offload_foresees_every_use(work, budget):
    planned, unplanned = (steady(work, budget, auto_offload=on) for on in (True, False))
    assert planned["planned_uses"] > 0 == planned["unplanned_uses"] == unplanned["planned_uses"]
    if work is inferring:
        assert 0 < planned["bytes_read"] < 0.9 * unplanned["bytes_read"]


def test_with_room_for_everything_nothing_moves_or_waits():
    moved = steady(training, ROOMY)
    assert (moved["bytes_read"], moved["bytes_written"], moved["stall_seconds"]) == (0, 0, 0)


ROLES = ("parameter", "gradient", "optimizer_state", "activation")


def waited_for(moved):
    return {role for role in ROLES if moved[f"{role}_stall_seconds"] > 0}


@pytest.mark.parametrize(
    ("setting", "role"), [("offload_param", "parameter"), ("offload_checkpoint", "activation")]
)
def test_what_is_told_to_rest_on_disk_is_all_that_moves(setting, role):
    budgets = context(ROOMY, auto_offload=False, **{setting: "disk"})
    model = swt.offload(mlp(layers=12), context=budgets)
    parameters, loss = budgets.stats()["tensor_bytes"], loss_of(model)
    size = parameters if role == "parameter" else budgets.stats()["tensor_bytes"] - parameters
    deadline = time.monotonic() + 60
    while budgets.stats()["bytes_written"] < size:  # They leave in the background.
        assert time.monotonic() < deadline
        time.sleep(0.01)
    loss.backward()
    stats = budgets.stats()
    assert size / 2 < stats["bytes_read"] <= 2 * size
    assert stats["bytes_written"] < 1.1 * size
    assert waited_for(stats) == {role}


@pytest.mark.parametrize(
    ("setting", "role"), [("offload_param", "parameter"), ("offload_checkpoint", "activation")]
)
def test_what_is_told_to_rest_in_memory_is_never_waited_for(setting, role):
    moved = steady(training, "5MB", auto_offload=False, **{setting: "cpu"})
    assert role not in waited_for(moved) != set()


def test_the_statistics_tell_where_a_step_waited():
    moved = steady(training, "2MB", auto_offload=False)
    assert waited_for(moved) == set(ROLES)
    parts = [moved[f"{role}_stall_seconds"] for role in ROLES]
    assert sum(parts) == pytest.approx(moved["stall_seconds"])
    assert waited_for(steady(inferring, "2MB", auto_offload=False)) == {"parameter"}


def test_clipping_writes_no_gradient():
    budgets = context()
    model = swt.offload(mlp(layers=12), context=budgets)
    loss_of(model).backward()
    before = budgets.stats()["bytes_written"]
    assert swt.clip_grad_norm_(model, 1e-3) > 1e-3
    assert budgets.stats()["bytes_written"] - before <= MIB
