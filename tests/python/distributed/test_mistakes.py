"""What goes wrong on one rank is an error on all, after which they are still in step."""

import os
import signal

import pytest
import torch
from tests.python.distributed.team import PATIENCE, Team, rank
from torch import nn

import stepwell as sw
import stepwell.torch as swt

KEYS = torch.arange(10)


def make(kind=swt.Embedding, **options):
    return kind(2, optimizer=sw.SGD(lr=1.0), default_value=0, sharded=True, **options)


def assert_in_step(table):
    sparse, keys = swt.SparseOptimizer(table), KEYS[:, None] - 100
    table(keys).sum().backward()
    sparse.step()
    assert table(keys).unique().tolist() == [-1]


def give_bad_input():
    table, bag, bad = make(key_dtype="int32"), make(swt.EmbeddingBag), rank() == 1
    many = swt.EmbeddingBagCollection({"a": bag})
    for call in (table, table.prefetch, lambda keys: many({"a": keys})):
        with pytest.raises(TypeError, match="must be integers") as caught:
            call(KEYS.float() if bad else KEYS)
        assert bad or "on rank 1" in str(caught.value.__cause__)
    with pytest.raises(ValueError, match="offsets must start at 0"):
        bag(KEYS, torch.tensor([int(bad)]))
    with pytest.raises(ValueError, match="lacks the features"):
        many.prefetch({} if bad else {"a": KEYS})
    too_large = torch.tensor([2**40 if bad else 1])
    table.prefetch(too_large)
    with pytest.raises(ValueError, match="int32"):
        table(too_large)
    assert_in_step(table)
    assert_in_step(bag)


def test_bad_input_on_one_rank_raises_on_all(team):
    team(3).run(give_bad_input)


def spend_a_budget():
    budget = "16MB" if rank() == 1 else "1GB"
    context = sw.Context(offload_cpu_size=budget, offload_disk_size=budget)
    table = swt.EmbeddingBag(1024, optimizer=sw.Adam(), sharded=True, context=context)
    with pytest.raises(sw.BudgetError) as caught, torch.no_grad():
        for first in range(0, 20_000, 1000):
            table(torch.arange(first, first + 1000)[None])
    small = sw.Context(offload_cpu_size="1MB" if rank() == 1 else "1GB", offload_disk_size=0)
    with pytest.raises(sw.BudgetError):
        swt.Embedding.from_pretrained(torch.ones(20_000, 64), sharded=True, context=small)
    assert_in_step(make())
    return first, str(caught.value)


def test_a_spent_budget_on_one_rank_raises_on_all(team):
    first, second = team(2).run(spend_a_budget)
    assert first == second


def come_apart(path):
    one, other = make(), make()
    sparse = swt.SparseOptimizer(one)
    for usual, mistaken in [
        (lambda: one(KEYS), lambda: other(KEYS)),
        (lambda: one(KEYS), lambda: one.prefetch(KEYS)),
        (lambda: one(KEYS), lambda: swt.save(path, one)),
        (lambda: one(KEYS), lambda: swt.clip_grad_norm_(one, 1)),
        (lambda: one(KEYS), lambda: one.eval()(KEYS)),
    ]:
        with pytest.raises(RuntimeError, match="the ranks are out of step"):
            mistaken() if rank() == 1 else usual()
    one.train()(KEYS).sum().backward()
    sparse.zero_grad() if rank() == 1 else sparse.step()
    with pytest.raises(RuntimeError, match=r"out of step.* after 1"):
        one(KEYS)
    assert_in_step(one)


def test_ranks_that_make_different_calls_are_told(team, tmp_path):
    team(3).run(come_apart, tmp_path)


def make_differently():
    with pytest.raises(ValueError, match=r"rank 0 makes .*, but rank 1"):
        swt.Embedding(2 + rank(), sharded=True)
    with pytest.raises(ValueError, match=r"rank 0 makes .*, but rank 1"):
        swt.Embedding(2, optimizer=sw.SGD(lr=1 + rank()), sharded=True)
    with pytest.raises(ValueError, match="value_shape"):
        swt.Embedding(rank(), sharded=True)
    assert_in_step(make())


def test_ranks_must_make_the_same_table(team):
    team(2).run(make_differently)


def fail_in_backward():
    def refuse(_gradient):
        raise ArithmeticError

    table, early = make(), torch.ones(1, requires_grad=True) * 1
    sparse = swt.SparseOptimizer(table)
    early.register_hook(refuse)
    with pytest.raises(ArithmeticError):
        (table(KEYS) * early).sum().backward()
    sparse.zero_grad()
    assert_in_step(table)
    assert table(KEYS).unique().tolist() == [0]


def test_a_backward_pass_that_fails_leaves_no_gradients_for_the_next(team):
    team(2).run(fail_in_backward)


def scale_an_unused_output():
    table, scaler = make(), torch.amp.GradScaler("cpu")
    sparse, rows = swt.SparseOptimizer(table), table(KEYS)
    scaler.scale(rows.sum() if rank() == 0 else torch.ones((), requires_grad=True)).backward()
    if rank() == 0:
        scaler.step(sparse)
    else:
        with pytest.raises(RuntimeError, match="GradScaler has not seen"):
            scaler.step(sparse)


def test_a_scaled_loss_must_use_a_sharded_table_on_every_rank(team):
    team(2).run(scale_an_unused_output)


def look_up_in_a_worker():
    table = make()
    if (child := os.fork()) == 0:
        signal.alarm(PATIENCE // 2)
        try:
            table(KEYS)
        except RuntimeError as error:
            os._exit("forked child" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_in_step(table)


def test_a_forked_worker_is_refused_a_sharded_table_and_the_ranks_stay_in_step(team):
    team(2).run(look_up_in_a_worker)


def train_unsharded():
    model = nn.Sequential(swt.Embedding(2, optimizer=sw.SGD()), nn.Linear(2, 1))
    with pytest.warns(RuntimeWarning, match="DIVERGE.*sharded=True"):
        nn.parallel.DistributedDataParallel(model)(KEYS).sum().backward()
    frozen = swt.Embedding.from_pretrained(torch.ones(10, 2))
    nn.Linear(2, 1)(frozen(KEYS)).sum().backward()


def test_an_unsharded_table_that_trains_in_a_group_warns_and_a_frozen_one_does_not(team):
    team(2).run(train_unsharded)


def test_sharding_under_a_launcher_needs_the_group_first(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group first"):
        make()
    monkeypatch.setenv("WORLD_SIZE", "1")
    assert not make().sharded


def make_before_the_group(store):
    own = rank()
    torch.distributed.barrier()  # Or the other rank may still be connecting.
    torch.distributed.destroy_process_group()
    table = make()
    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=own)
    with pytest.raises(RuntimeError, match="init_process_group first"):
        table(KEYS)
    assert_in_step(make())


def test_a_module_that_is_older_than_its_group_refuses_to_run(tmp_path):
    own = Team(2)
    own.run(make_before_the_group, tmp_path / "store")
    own.close()
