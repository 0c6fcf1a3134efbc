"""All ranks save one checkpoint, and any number of ranks load it."""

import os
import resource
import signal
import threading
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from tests.python.core.support import in_soak
from tests.python.distributed.team import rank
from tests.python.distributed.training import Recipe, Run, assert_match, state, train
from torch.distributed.fsdp import fully_shard

import stepwell as sw
import stepwell.torch as swt
from stepwell._files import commit

FILTERS = {"permit_filter_value": 2, "evict_filter_value": 3}
RECIPE = Recipe("collection", sw.Adam(lr=0.05, eps=1e-4), FILTERS)
EXTREMES = [0, -1, -2, -5, -7, -(2**63), 2**63 - 1]


def on(team, count, function, *arguments):
    return [function(*arguments)] if count == 1 else team(count).run(function, *arguments)


def train_and_save(path, steps, incremental=False):
    """Goes on from the checkpoint, if there is one, and saves after each step."""
    done = 0
    run = Run(RECIPE, seed=int(path.exists()))
    if path.exists():
        done = swt.load(path, run.wrapped, run.optimizers)["done"]
    for step in range(done, steps):
        run.train(range(step, step + 1))
        swt.save(
            path, run.wrapped, run.optimizers, incremental=incremental, extra={"done": step + 1}
        )
    return state(run.model)


@pytest.mark.parametrize(
    ("count", "incremental"), [(1, False), (3, True), in_soak(1, True), in_soak(3, False)]
)
def test_a_run_saved_on_two_ranks_resumes_on_another_number(team, tmp_path, count, incremental):
    path = tmp_path / "run"
    team(2).run(train_and_save, path, 3, incremental)
    assert_match(on(team, count, train_and_save, path, 6, incremental), [train(RECIPE, 6)])
    assert_match(team(2).run(train_and_save, path, 8, incremental), [train(RECIPE, 8)])
    sw.verify(path)


def test_a_run_resumes_bit_for_bit_on_the_same_ranks(team, tmp_path):
    team(2).run(train_and_save, tmp_path / "run", 3, True)
    resumed = team(2).run(train_and_save, tmp_path / "run", 6, True)
    assert_match(resumed, team(2).run(train, RECIPE, 6), tolerance=0)


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_four_shards_load_as_any_number_with_their_optimizer_state(team, tmp_path, count):
    path = tmp_path / "run"
    saved = team(4).run(train_and_save, path, 2)
    assert_match(on(team, count, train_and_save, path, 2), saved, tolerance=0)
    assert_match(on(team, count, train_and_save, path, 4), [train(RECIPE, 4)])


def train_on_a_schedule(path, steps):
    run = Run(RECIPE)
    scheduler = torch.optim.lr_scheduler.StepLR(run.optimizers[0], 1, 0.5)
    if path.exists():
        scheduler.load_state_dict(swt.load(path, run.wrapped, run.optimizers))
    for step in range(scheduler.last_epoch, steps):
        run.train(range(step, step + 1))
        scheduler.step()
        swt.save(path, run.wrapped, run.optimizers, incremental=True, extra=scheduler.state_dict())
    return state(run.model)


def test_a_save_may_follow_a_schedulers_step(team, tmp_path):
    team(2).run(train_on_a_schedule, tmp_path / "shared", 2)
    resumed = team(3).run(train_on_a_schedule, tmp_path / "shared", 4)
    assert_match(resumed, [train_on_a_schedule(tmp_path / "alone", 4)])


def train_extreme_keys(path):
    def make():
        return swt.Embedding(1, optimizer=sw.SGD(lr=1.0), default_value=0, sharded=True)

    table, loaded, keys = make(), make(), torch.tensor(EXTREMES)
    sparse = swt.SparseOptimizer(table)
    (table(keys)[:, 0] * torch.arange(1, 8)).sum().backward()
    sparse.step()
    swt.save(path, table)
    swt.load(path, loaded)
    return loaded.eval()(keys).flatten().tolist(), len(loaded.table)


@pytest.mark.parametrize("count", [1, 4])
def test_negative_and_extreme_keys_keep_rows_of_their_own(team, tmp_path, count):
    rows, sizes = zip(*on(team, count, train_extreme_keys, tmp_path), strict=True)
    assert list(rows) == [[-1, -2, -3, -4, -5, -6, -7]] * count
    assert sum(sizes) == 7


def large(value):
    rows = torch.full((4000, 64), float(value))
    return swt.Embedding.from_pretrained(rows, False, optimizer=sw.SGD(lr=1.0), sharded=True)


def save_a_small_change(path):
    table = large(1)
    sparse = swt.SparseOptimizer(table)
    swt.save(path, table, incremental=True)
    files = set(path.iterdir())
    full = sum(file.stat().st_size for file in files)
    table(torch.arange(10)).sum().backward()
    sparse.step()
    swt.save(path, table, incremental=True)
    return sum(file.stat().st_size for file in set(path.iterdir()) - files) / full


def test_an_increment_holds_only_each_shards_changes(team, tmp_path):
    assert 0 < team(2).run(save_a_small_change, tmp_path)[0] < 0.05
    rows = sw.load(tmp_path)["table"].get(range(4000))
    assert (rows[:10] == 0).all() and (rows[10:] == 1).all()


def keep_extra(path, save):
    table = swt.Embedding(2, sharded=True)
    if save:
        swt.save(path, table, extra={"rank": rank(), "random": torch.full((2,), rank())})
    extra = swt.load(path, table)
    return extra["rank"], extra["random"].tolist()


def test_each_rank_gets_its_own_extra_or_after_resharding_the_first_ranks(team, tmp_path):
    assert team(2).run(keep_extra, tmp_path, True) == [(0, [0, 0]), (1, [1, 1])]
    assert team(3).run(keep_extra, tmp_path, False) == [(0, [0, 0])] * 3


def save_large(path, value):
    swt.save(path, large(value), extra=value)


def assert_holds(path, value):
    sw.verify(path)
    table = swt.Embedding(64)
    assert swt.load(path, table) == value
    assert len(table.table) == 4000
    assert (table.table.export_data()[1] == value).all()


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def die_in_a_save(path, victim, message):
    """Before that message, or for 0 while it writes. Two share the parts, and two the commit."""
    table, before, send, sent = large(2), set(path.iterdir()), dist.all_to_all_single, []

    def die_at_a_new_file():
        while set(path.iterdir()) == before:
            pass
        os.kill(os.getpid(), signal.SIGKILL)

    def send_or_die(*arguments):
        sent.append(None)
        return die_at_a_new_file() if len(sent) >= message else send(*arguments)

    dist.barrier()
    if rank() == victim and message == 0:
        threading.Thread(target=die_at_a_new_file).start()
    with mock.patch.object(dist, "all_to_all_single", send_or_die if rank() == victim else send):
        swt.save(path, table, extra=2)


@pytest.mark.parametrize(
    ("victim", "message", "kept"), [(1, 0, 1), (0, 0, 1), (1, 1, 1), (0, 2, 1), (0, 3, 2)]
)
def test_a_rank_that_dies_in_a_save_leaves_a_whole_checkpoint(
    team, tmp_path, victim, message, kept
):
    team(2).run(save_large, tmp_path, 1)
    before = set(tmp_path.iterdir())
    failures = [text for _, text in team(2).attempt(die_in_a_save, tmp_path, victim, message)]
    assert failures[victim] == f"it died with status {-signal.SIGKILL}"
    assert "RuntimeError" in failures[1 - victim]
    assert set(tmp_path.iterdir()) != before
    assert_holds(tmp_path, kept)
    team(2).run(save_large, tmp_path, 3)
    assert_holds(tmp_path, 3)
    assert len(list(tmp_path.iterdir())) == len(before)


def fail_to_save(path):
    table, failing = large(1), rank() == 1
    swt.save(path, table, extra=1)
    keys = table.table.export_data()[0]
    table.table.put(keys, torch.full((len(keys), 64), 2.0))
    with pytest.raises(TypeError, match="cannot save"):
        swt.save(path, table, incremental=True, extra=object() if failing else 2)
    with pytest.raises(TypeError, match="a list of optimizers"):
        swt.save(path, table, [None] if failing else [])
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    limit_files(2**16 if failing else limit)
    with pytest.raises(OSError, match="too large"):
        swt.save(path, table, incremental=True, extra=2)
    limit_files(limit)
    with pytest.raises(sw.CorruptError, match=r"one folder that they all see.*missing"):
        swt.save(path / "elsewhere" if failing else path, table, incremental=True, extra=2)
    assert_holds(path, 1)
    dist.barrier()
    swt.save(path, table, incremental=True, extra=2)


def test_a_save_that_fails_on_one_rank_raises_on_all_and_loses_no_change(team, tmp_path):
    team(3).run(fail_to_save, tmp_path)
    assert_holds(tmp_path, 2)


def save_around_a_compaction(path):
    def compact_and_commit(*arguments):
        sw.compact(path)
        commit(*arguments)

    with mock.patch("stepwell.torch._files.save.commit", compact_and_commit):
        save_large(path, 2)


def test_a_compaction_between_the_parts_and_their_commit_does_not_spoil_a_save(team, tmp_path):
    team(2).run(save_large, tmp_path, 1)
    team(2).run(save_around_a_compaction, tmp_path)
    assert_holds(tmp_path, 2)


def save_under_fsdp(path):
    model = torch.nn.Sequential(large(1), torch.nn.Linear(64, 2))
    swt.save(path, model)
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
    for call in swt.save, swt.load:
        with pytest.raises(ValueError, match=r"1\.weight is spread over ranks.*use DDP"):
            call(path, model)


def test_dense_weights_that_are_spread_over_ranks_are_refused(team, tmp_path):
    team(2).run(save_under_fsdp, tmp_path)


def fail_to_load(folder):
    save_large(folder / "0", 1)
    save_large(folder / "1", 2)
    table = large(5)
    with pytest.raises(FileNotFoundError):
        swt.load(folder / ("0", "absent")[rank()], table)
    with pytest.raises(ValueError, match="different checkpoints"):
        swt.load(folder / str(rank()), table)
    return table(torch.arange(4000)).unique().tolist()


def test_a_load_that_fails_on_one_rank_changes_none(team, tmp_path):
    assert team(2).run(fail_to_load, tmp_path) == [[5], [5]]
