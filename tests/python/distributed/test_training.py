"""Ranks beside DDP compute what one process does with their batches put together."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from tests.python.distributed.team import rank, ranks
from tests.python.distributed.training import (
    PADDING,
    Recipe,
    Run,
    assert_match,
    batch,
    state,
    train,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepwell as sw
import stepwell.torch as swt

ADAGRAD = sw.Adagrad(lr=0.1, initial_accumulator_value=0.01)
ADAM = sw.Adam(lr=0.05, eps=1e-4)
PADDED = {"padding_idx": PADDING}
RECIPES = {
    "embedding": Recipe(),
    "embedding with padding": Recipe(optimizer=ADAM, options=PADDED),
    "sums": Recipe("sum", sw.RowWiseAdagrad(lr=0.1)),
    "means with padding": Recipe("mean", ADAGRAD, PADDED),
    "learned weights": Recipe("weighted", sw.FTRL(lr=0.1), PADDED),
    "collection": Recipe("collection", ADAM),
    "accumulation without sync": Recipe("collection", ADAM, passes=3),
    "prefetch": Recipe("collection", ADAGRAD, {"permit_filter_value": 2}, prefetch=True),
    "empty batches of keys": Recipe(optimizer=ADAM, idle_rank=True, prefetch=True),
    "empty batches of bags": Recipe("weighted", ADAM, idle_rank=True, passes=2),
    "empty batches of features": Recipe("collection", ADAM, idle_rank=True),
}

two_and_three = pytest.mark.parametrize("count", [2, 3])


@two_and_three
@pytest.mark.parametrize("name", RECIPES)
def test_ranks_match_one_process(team, name, count):
    assert_match(team(count).run(train, RECIPES[name]), [train(RECIPES[name])])


@two_and_three
def test_admission_and_expiry_are_exact(team, count):
    recipe = Recipe("sum", ADAGRAD, {"permit_filter_value": 3, "evict_filter_value": 2})
    shards, whole = team(count).run(train, recipe, 12), train(recipe, 12)
    assert_match(shards, [whole])
    for counter in ("pending_keys", "admitted", "expired"):
        total = sum(shard["stats"]["sparse"][counter] for shard in shards)
        assert total == whole["stats"]["sparse"][counter] > 0


@two_and_three
def test_clipping_takes_one_norm_over_all_shards(team, count):
    recipe = Recipe("collection", passes=2, clip=0.2, idle_rank=True)
    shards, whole = team(count).run(train, recipe), train(recipe)
    assert_match(shards, [whole])
    assert min(whole["norms"]) > recipe.clip
    assert all(shard["norms"] == shards[0]["norms"] for shard in shards)
    np.testing.assert_allclose(shards[0]["norms"], whole["norms"], rtol=1e-5)


def train_with_an_overflow():
    run, scaler, scales = Run(Recipe(optimizer=ADAM)), torch.amp.GradScaler("cpu", 1024.0), []

    def spoil(_module, _input, output):
        """One key on the last rank: neither DDP nor most shards get the infinity."""
        first = torch.tensor([0])
        if step == 2 and rank() == ranks() - 1:
            output.register_hook(lambda gradient: gradient.index_fill(0, first, torch.inf))

    run.model.sparse.register_forward_hook(spoil)
    for step in range(5):
        scaler.scale(run.loss(*batch(step))).backward()
        for optimizer in run.optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        scales.append(scaler.get_scale())
    return {**state(run.model), "scales": scales}


@two_and_three
def test_an_overflow_on_one_rank_skips_the_step_on_all(team, count):
    shards = team(count).run(train_with_an_overflow)
    assert_match(shards, [train_with_an_overflow()])
    for shard in shards:
        assert shard["scales"] == [1024, 1024, 512, 512, 512]
        assert shard["stats"]["sparse"]["clock"] == 4


class Towers(nn.Module):
    """Each part of a batch says which tables its loss uses, though it looks keys up in all."""

    def __init__(self):
        super().__init__()
        options = {"optimizer": sw.SGD(lr=0.5), "default_value": sw.Normal(std=1), "sharded": True}
        self.single = swt.Embedding(2, **options)
        self.many = swt.EmbeddingBagCollection({"a": 2, "b": 2, "never": 2}, **options)
        self.before, self.after = nn.Linear(2, 2), nn.Linear(2, 1)
        self.register_buffer("broadcast_by_ddp", torch.zeros(3))

    def forward(self, parts):
        keys = torch.cat([torch.arange(6) + part for part, _ in parts])
        dense = self.before(torch.ones(6, 2))
        rows = {"single": self.single(keys), **self.many(dict.fromkeys(("a", "b", "never"), keys))}
        sums = [
            dense + sum(rows[name][6 * place : 6 * place + 6] for name in used)
            for place, (_, used) in enumerate(parts)
        ]
        return self.after(torch.cat(sums).tanh()).mean()


def train_towers(uses, clip):
    torch.manual_seed(0)
    model = Towers()
    wrapped = nn.parallel.DistributedDataParallel(model) if ranks() > 1 else model
    optimizers = [swt.SparseOptimizer(model), torch.optim.SGD(model.parameters(), 0.1)]
    for _ in range(3):
        wrapped(list(enumerate(uses))[rank() :: ranks()]).backward()
        if clip:
            swt.clip_grad_norm_(model, 0.1)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return state(model)


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(
    "uses",
    [
        [("single", "a", "b"), ("single", "a")],
        [("single",), ("a",), ("b", "single")],
        [(), ("single", "a", "b")],
        [("single", "a", "b"), (), ()],
    ],
    ids=["a feature", "a module", "all on one rank", "all on two ranks"],
)
def test_outputs_may_be_unused_on_some_ranks(team, uses, clip):
    shards = team(len(uses)).run(train_towers, uses, clip)
    assert_match(shards, [train_towers(uses, clip)])
    assert shards[0]["stats"]["many.tables.never"]["clock"] == 0


def accumulate_with_one_rank_out():
    table = swt.Embedding(1, optimizer=sw.SGD(lr=1.0), default_value=0, sharded=True)
    sparse = swt.SparseOptimizer(table)
    for turn in range(2):
        rows = table(torch.arange(8))
        if turn == rank():
            (rows.sum() * (turn + 1)).backward()
    sparse.step()
    return table(torch.arange(8)).flatten().tolist()


def test_a_rank_may_sit_out_a_pass_of_an_accumulation(team):
    assert team(2).run(accumulate_with_one_rank_out) == [[-1.5] * 8] * 2


def train_recomputing(reentrant):
    torch.manual_seed(0)
    table = swt.Embedding(2, optimizer=ADAM, sharded=True)
    sparse, keys = swt.SparseOptimizer(table), torch.arange(12)[rank() :: ranks()] // 2
    for _ in range(2):
        scale = torch.ones(1, requires_grad=True)
        inner = checkpoint(lambda s: (table(keys) * s).exp(), scale, use_reentrant=reentrant)
        (inner * table(keys + 1).exp()).mean().backward()
        sparse.step()
    return state(table)


@pytest.mark.parametrize("reentrant", [False, True])
def test_lookups_may_be_recomputed_in_the_backward_pass(team, reentrant):
    assert_match(team(2).run(train_recomputing, reentrant), [train_recomputing(reentrant)])


def evaluate():
    run = Run(Recipe("mean", options={"permit_filter_value": 2})).train(range(3))
    run.model.eval()
    with torch.no_grad():
        scores = run.model([[-4, -3, 1000], [], [1000, 1001]] * (rank() + 1))
    return {**state(run.model), "scores": scores[:3].numpy()}


@two_and_three
def test_evaluation_reads_all_shards_and_changes_none(team, count):
    shards = team(count).run(evaluate)
    assert_match(shards, [train(Recipe("mean", options={"permit_filter_value": 2}), 3)])
    for shard in shards:
        np.testing.assert_allclose(shard["scores"], evaluate()["scores"], atol=1e-6)


def tune_pretrained(sharded):
    """Each rank has its own keys, and gradients are averaged over the ranks."""
    rows = torch.arange(4091 * 2.0).reshape(-1, 2)
    weights = 1 + torch.arange(4091.0)[:, None] % 7
    options = {"optimizer": sw.SGD(lr=1.0), "sharded": sharded}
    table = swt.Embedding.from_pretrained(rows, freeze=False, **options)
    sparse, own = swt.SparseOptimizer(table), torch.arange(4091)[rank() :: ranks()]
    assert torch.equal(table(own), rows[own])
    (table(own) * weights[own] * ranks()).sum().backward()
    sparse.step()
    assert torch.equal(table(torch.arange(4091)), rows - weights)
    return state(table)


@two_and_three
def test_a_row_count_need_not_divide_by_the_ranks(team, count):
    shards = team(count).run(tune_pretrained, True)
    assert_match(shards, [tune_pretrained(False)], tolerance=0)
    assert all(abs(shard["stats"][""]["rows"] - 4091 / count) < 150 for shard in shards)


def train_in_subgroups(path):
    """Ranks 0 and 2 share a table. Rank 1 has one to itself, and is not warned."""
    pair, alone = dist.new_group([0, 2]), dist.new_group([1])
    if rank() == 1:
        with pytest.raises(TypeError, match="a process group that has this rank"):
            swt.Embedding(1, sharded=pair)
    options = {"optimizer": sw.SGD(lr=1.0), "default_value": 0}
    table = swt.Embedding(1, sharded=alone if rank() == 1 else pair, **options)
    sparse = swt.SparseOptimizer(table)
    (table(torch.arange(20)).sum() * (rank() + 1) ** 2).backward()
    sparse.step()
    if rank() != 1:
        swt.save(path, table)
    return table(torch.arange(20)).unique().tolist(), len(table.table)


def test_a_table_may_be_spread_over_a_subgroup(team, tmp_path):
    first, middle, last = team(3).run(train_in_subgroups, tmp_path)
    assert (first[0], last[0], middle) == ([-5], [-5], ([-4], 20))
    assert first[1] + last[1] == 20 > max(first[1], last[1])
    assert sw.load(tmp_path)["table"].export_data()[1].tolist() == [[-5]] * 20


def measure_traffic(repeats):
    options = {"optimizer": sw.SGD(), "permit_filter_value": 2, "sharded": True}
    tables = swt.EmbeddingBagCollection(dict.fromkeys("abcd", 8), **options)
    sparse = swt.SparseOptimizer(tables)
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as spy:
        sum(
            tables(dict.fromkeys("abcd", torch.arange(50).repeat(repeats))).values()
        ).sum().backward()
        sparse.step()
    return [call.args[1].nbytes for call in spy.call_args_list]


def test_a_key_crosses_once_and_tables_share_their_messages(team):
    once, often = team(2).run(measure_traffic, 1), team(2).run(measure_traffic, 100)
    assert once == often
    assert len(once[0]) == 5
    assert sum(once[0]) > 4 * 50 * 8 * 4


def make_with_own_seeds():
    torch.manual_seed(rank())
    first, second = swt.Embedding(4, sharded=True), swt.Embedding(4, sharded=True)
    return first.table.seed, second.table.seed


def test_the_default_seed_is_the_first_ranks(team):
    seeds = make_with_own_seeds()
    assert team(3).run(make_with_own_seeds) == [seeds] * 3
    assert seeds[0] != seeds[1]
