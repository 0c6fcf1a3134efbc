"""Sharded tables on NCCL, or on its stand-in. One process on the CPU is the oracle.

A group of one has no shards. Here it is made to, so that a single GPU runs every collective too.
"""

import dataclasses
import functools
import math
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from tests.python.device.sim import collectives
from tests.python.device.support import Waits, context, find_device, runtime, side_stream
from tests.python.distributed.team import Team, rank, ranks
from tests.python.distributed.training import Recipe, Run, assert_match, state, train
from tests.python.manual import blocks

import stepwell as sw
import stepwell.torch as swt
from stepwell.torch._tables.exchange import Exchange

BOTH_GROUPS = pytest.mark.parametrize("group", ["device", "device and host"])


def start(own):
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    kind = find_device().type
    getattr(torch, kind).set_device(own)
    Exchange.of = classmethod(
        lambda cls, sharded, ctx: cls.of_group(None if sharded is True else sharded, ctx)
    )
    return "nccl" if kind == "cuda" else collectives.register()


def own_device():
    return torch.device(find_device().type, rank())


@functools.cache
def group_named(name):
    if name == "device":
        return True
    return dist.new_group(backend=f"cpu:gloo,{dist.get_backend_config()}")


@pytest.fixture(scope="module")
def teams():
    made = {}
    yield made
    for each in made.values():
        each.close()


@pytest.fixture(params=[1, 2], ids=["one rank", "two ranks"])
def team(request, teams, device):
    count = request.param
    if count > runtime(device).device_count():
        pytest.skip("needs a device for each rank")
    if count not in teams or teams[count].closed:
        teams[count] = Team(count, start)
    return teams[count]


def placed(recipe, group, has_device=True):
    ctx = context(own_device()) if has_device else sw.Context(device="none", threads=1)
    options = {**recipe.options, "context": ctx, "sharded": group_named(group)}
    return dataclasses.replace(recipe, options=options)


def train_there(recipe, group, has_device):
    with side_stream(own_device()):
        return train(placed(recipe, group, has_device), 3, own_device())


RECIPES = {
    "embedding": Recipe(options={"padding_idx": 2, "permit_filter_value": 2}, idle_rank=True),
    "weighted": Recipe("weighted", sw.Adagrad(0.3), passes=2, clip=0.05),
    "collection": Recipe("collection", sw.Adam(0.1), prefetch=True),
}


@BOTH_GROUPS
@pytest.mark.parametrize(
    ("name", "has_device"), [*((name, True) for name in RECIPES), ("collection", False)]
)
def test_the_ranks_train_as_one_process_does(team, name, group, has_device):
    shards, expected = (
        team.run(train_there, RECIPES[name], group, has_device),
        train(RECIPES[name], 3),
    )
    assert_match(shards, [expected], 1e-4)
    assert shards[0]["norms"] == pytest.approx(expected["norms"], 1e-4)
    for stats in (stats for shard in shards for stats in shard["stats"].values()):
        assert stats["device_rows"] == (stats["rows"] if has_device else 0)


def save_and_resume(group, path):
    recipe = RECIPES["collection"]
    first = Run(placed(recipe, group), device=own_device()).train(range(2))
    swt.save(path, first.model, first.optimizers)
    resumed = Run(placed(recipe, group), seed=1, device=own_device())
    swt.load(path, resumed.model, resumed.optimizers)
    return state(resumed.train(range(2, 3)).model)


def test_a_checkpoint_has_the_rows_that_are_on_the_devices(team, tmp_path):
    shards = team.run(save_and_resume, "device", tmp_path)
    assert_match(shards, [train(RECIPES["collection"], 3)], 1e-4)


def make(group, dim=1, **options):
    options = {"optimizer": sw.SGD(1.0), "default_value": 0, **options}
    options.setdefault("context", context(own_device()))
    module = swt.Embedding(dim, sharded=group_named(group), **options).to(own_device())
    return module, swt.SparseOptimizer(module)


def measure_a_step(group):
    module, optimizer = make(group, 256)
    theirs = collectives.Group.waits
    with (
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as spy,
        Waits(own_device()) as waits,
    ):
        module(torch.arange(50)).sum().backward()
        optimizer.step()
    messages = [call.args[1] for call in spy.call_args_list]
    large = [message.device == own_device() for message in messages if message.nbytes > 4096]
    return large, waits.count - (collectives.Group.waits - theirs), len(messages)


@BOTH_GROUPS
def test_rows_go_device_to_device_and_only_keys_are_waited_for(team, group):
    expected = ([True, True], 5 if group == "device" else 0, 7)
    assert team.run(measure_a_step, group) == [expected] * team.count


def overflow_on_the_last_rank(group):
    (module, optimizer), scales = make(group), []
    scaler = torch.amp.GradScaler(own_device().type, init_scale=8)
    for factor in math.inf, 1:
        loss = module(torch.tensor([7])).sum() * (factor if rank() == ranks() - 1 else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return scales, module.table.clock, module(torch.tensor([7])).item()


@BOTH_GROUPS
def test_an_overflow_on_one_rank_skips_the_step_on_all(team, group):
    assert team.run(overflow_on_the_last_rank, group) == [([4, 4], 1, -1)] * team.count


def backward_on_the_first_rank_alone(group):
    module, optimizer = make(group)
    with side_stream(own_device()):
        loss = module(torch.arange(20)).sum() * ranks()
    if rank() == 0:
        loss.backward()
    optimizer.step()
    return module(torch.arange(20)).unique().tolist()


@BOTH_GROUPS
def test_a_rank_that_missed_the_backward_pass_gets_its_gradients(team, group):
    assert team.run(backward_on_the_first_rank_alone, group) == [[-1]] * team.count


def fail_on_one_owner(group):
    module, _ = make(group, key_dtype="int32", default_value=3)
    with pytest.raises(ValueError, match="int32"):
        module(torch.tensor([2**40]))
    return module(torch.arange(20)).unique().tolist()


@BOTH_GROUPS
def test_a_lookup_that_fails_on_one_rank_raises_on_all_and_they_go_on(team, group):
    assert team.run(fail_on_one_owner, group) == [[3]] * team.count


def look_up_from_a_thread_that_is_on_the_first_device():
    with runtime(own_device()).device(0):
        module, _ = make("device", default_value=5)
        return module(torch.arange(20)).unique().tolist()


def test_messages_use_the_contexts_device_where_none_was_made_current(team):
    assert team.run(look_up_from_a_thread_that_is_on_the_first_device) == [[5]] * team.count


def run_the_manuals_code():
    (block,), kind = blocks("distributed.md", "py"), find_device().type
    names = {"torch": torch, "dist": dist, "nn": torch.nn, "sw": sw, "swt": swt}
    with (
        mock.patch.dict(os.environ, LOCAL_RANK=str(rank())),
        mock.patch.object(dist, "init_process_group"),  # The team has its group.
    ):
        exec(block.replace("cuda", kind), names)
    names["model"](torch.arange(100).reshape(20, 5)).sum().backward()
    swt.SparseOptimizer(names["model"]).step()
    return names["bags"].table.stats()["device_rows"]


def test_the_manuals_shards_are_on_the_devices(team):
    assert sum(team.run(run_the_manuals_code)) == 100
